"""Which of the archive's own kinds of patch an image holds. Pooling blurs small findings; this does not."""

from dataclasses import dataclass

import numpy as np

from medalike.arrays import Arrays, Bytes, Floats
from medalike.descriptors.patches import CHANNELS, Patches
from medalike.methods.rankers import lengths, unit_rows

_DEEP = -1
_IMAGES_AT_ONCE = 8  # their tokens fit the processor's cache
_TOKENS_A_WORD = 64
_ROUNDS = 4


@dataclass(frozen=True)
class Vocabulary:
    """Spherical k-means finds the kinds, without labels. An image scores its best match to each."""

    words: int = 256
    weight: float = 0.8
    """Beside the projected vector, whose length is 1."""

    most_images = 512

    def fit(self, codes: Bytes) -> Arrays:
        random = np.random.default_rng(0)
        centre, scale = (moment[_DEEP] for moment in Patches(codes).moments())
        fitted = {"centre": centre, "scale": scale}
        each = -(-self.words * _TOKENS_A_WORD // len(codes))
        tokens = []
        for code in codes:
            of_image = Patches(code[None]).tokens(_DEEP, centre, scale)[0]
            tokens.append(of_image[random.permutation(len(of_image))[:each]])
        sample = unit_rows(random.permutation(np.concatenate(tokens)))
        words = sample[: max(1, min(self.words, 2 * len(sample) // _TOKENS_A_WORD))]
        for _ in range(_ROUNDS):
            members = (sample @ words.T).argmax(axis=1) == np.arange(len(words))[:, None]
            words = unit_rows(members.astype(np.float32) @ sample + 1e-3 * words)
        fitted["words"] = words
        presence = _presence(fitted, codes)
        return fitted | {"mean": presence.mean(axis=0), "deviation": presence.std(axis=0) + 0.01}

    def apply(self, fitted: Arrays, codes: Bytes) -> Floats:
        return self.weight * unit_rows((_presence(fitted, codes) - fitted["mean"]) / fitted["deviation"])


def _presence(fitted: Arrays, codes: Bytes) -> Floats:
    presence = []
    for start in range(0, len(codes), _IMAGES_AT_ONCE):
        patches = Patches(codes[start : start + _IMAGES_AT_ONCE])
        tokens = patches.tokens(_DEEP, fitted["centre"], fitted["scale"])
        matches = (tokens.reshape(-1, CHANNELS) @ fitted["words"].T).reshape(*tokens.shape[:2], -1)
        matches /= lengths(tokens)[..., None] + 1e-6
        presence.append(matches.max(axis=1))
    return np.concatenate(presence)
