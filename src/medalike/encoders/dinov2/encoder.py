"""DINOv2 as a `Descriptor`: crops and resizes a picture, runs the network, and pools its patch tokens."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np

from medalike.arrays import Floats, Picture
from medalike.encoders.descriptor import Descriptor, EmbedBatch, Embeddings, Precision, Preprocessed, Stage
from medalike.encoders.dinov2.network import (
    DEPTHS,
    GRAPH_VERSION,
    SIDE,
    graph_file,
    load_network,
    preload_network,
)
from medalike.encoders.dinov2.tuner import Dinov2Tuner
from medalike.encoders.dinov2.weights import Weights
from medalike.encoders.patches import PatchGrid
from medalike.encoders.preprocessing import content_box, resize_square
from medalike.encoders.runtime import Gpu
from medalike.records import Box

CHANNELS = 384
"""How many channels are kept of each layer. It is the width of the small model."""

_TOP_K = 4
_CENTRE_SIGMA = 0.18
"""The width of the Gaussian weights, as a share of the picture's side."""


@dataclass(frozen=True)
class Dinov2(Descriptor):
    """A DINOv2 checkpoint, and the precision in which it is run."""

    weights: Weights
    compute_precision: Precision = "int8"

    precision = "float16"  # five pools of CHANNELS values take 3,840 bytes
    patch_grid = PatchGrid(side=12, channels=CHANNELS * len(DEPTHS))
    runs_on_gpu = True
    is_thread_safe = True
    compute_precisions = ("int8", "float32")

    def with_precision(self, precision: Precision) -> Self:
        return replace(self, compute_precision=precision)

    @property
    def fingerprint(self) -> str:
        version = f"v{GRAPH_VERSION}.{self.version}"
        return f"dinov2 {self.weights.identity} {self.compute_precision} {version} float16"

    @property
    def input_side(self) -> int:
        return SIDE

    @property
    def tuner(self) -> Dinov2Tuner:
        return Dinov2Tuner(self.weights, self.compute_precision)

    def prepare(self) -> None:
        load_network(self.weights, self.compute_precision)

    def preload(self) -> None:
        preload_network(self.weights, self.compute_precision)

    def describe(self, picture: Picture) -> Floats:
        return pool_tokens(self.patch_tokens(picture, content_box(picture)))

    def embed(self, picture: Picture) -> Embeddings:
        box = content_box(picture)
        return self._embeddings(self.patch_tokens(picture, box), box, picture.shape)

    def preprocess(self, picture: Picture) -> Preprocessed:
        box = content_box(picture)
        return Preprocessed(resize_square(picture[box.slices], SIDE, None), box, picture.shape)

    def patch_tokens(self, picture: Picture, box: Box) -> Floats:
        network = load_network(self.weights, self.compute_precision)
        return _subsample_channels(network.tokens(resize_square(picture[box.slices], SIDE)))

    def stages(self, picture: Picture) -> list[Stage]:
        box = content_box(picture)
        middle, deep = self.patch_tokens(picture, box)
        return [
            Stage.of_image(f"Borders cropped, {SIDE} px", resize_square(picture[box.slices], SIDE)),
            Stage.of_image("Middle-layer patches (alike in colour)", _pca_colours(middle)),
            Stage.of_image("Deep-layer patches (alike in colour)", _pca_colours(deep)),
            *super().stages(picture),
        ]

    def _load_on_gpu(self, gpu: Gpu) -> EmbedBatch:
        run = gpu.load(graph_file(self.weights, "batched"))

        def embed_batch(pictures: Sequence[Preprocessed]) -> list[Embeddings]:
            layers = run(np.stack([resize_square(each.pixels, SIDE) for each in pictures]))
            return [
                self._embeddings(_subsample_channels(np.stack(tokens)[:, 1:]), picture.box, picture.shape)
                for picture, *tokens in zip(pictures, *layers, strict=True)
            ]

        return embed_batch

    def _embeddings(self, tokens: Floats, box: Box, shape: tuple[int, ...]) -> Embeddings:
        """Pools and quantises the tokens of the part in `box` of a picture of this shape."""
        patches = self.patch_grid.encode(np.hstack(list(tokens)), box, shape)
        return Embeddings(pool_tokens(tokens).astype(self.precision)[None], patches[None])


def _subsample_channels(tokens: Floats) -> Floats:
    """Keeps `CHANNELS` evenly spaced channels, so that a wider model takes no more room in the store."""
    width = tokens.shape[-1]
    return tokens if width == CHANNELS else tokens[..., np.arange(CHANNELS) * width // CHANNELS]


def pool_tokens(tokens: Floats) -> Floats:
    """Pools the patch tokens of the middle and the deep layer into one vector.

    A centre-weighted average of each layer says what the picture shows. Top-k pooling, the mean of each
    channel's few largest values, keeps small findings that an average would blur; the deep layer also gives
    its few smallest. WELDON pools both extremes in this way (Durand, Thome and Cord, CVPR 2016).
    """
    middle, deep = tokens
    centre = _centre_weights(len(deep))
    middle_sorted, deep_sorted = np.sort(np.ascontiguousarray(tokens.transpose(0, 2, 1)))
    return np.concatenate(
        [
            centre @ middle,
            middle_sorted[:, -_TOP_K:].mean(axis=1),
            centre @ deep,
            deep_sorted[:, -_TOP_K:].mean(axis=1),
            deep_sorted[:, :_TOP_K].mean(axis=1),
        ]
    )


@cache
def _centre_weights(patches: int) -> Floats:
    """Returns a Gaussian weight for each patch of a square grid. The weights sum to 1."""
    grid = round(patches**0.5)
    gaussian = np.exp(-0.5 * (((np.arange(grid) + 0.5) / grid - 0.5) / _CENTRE_SIGMA) ** 2)
    return np.asarray(np.outer(gaussian, gaussian).ravel() / gaussian.sum() ** 2, np.float32)


def _pca_colours(tokens: Floats) -> Floats:
    """Returns an image of the patches, with their first three principal components as red, green and blue."""
    components = np.linalg.svd(tokens - tokens.mean(axis=0), full_matrices=False).U[:, :3]
    grid = round(len(tokens) ** 0.5)
    scaled = (components - components.min(axis=0)) / (np.ptp(components, axis=0) + 1e-9)
    return np.asarray(scaled.reshape(grid, grid, 3))
