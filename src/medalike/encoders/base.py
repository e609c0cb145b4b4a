"""A descriptor whose work comes apart: processors frame the pictures, and a GPU describes them."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from medalike.arrays import Picture
from medalike.descriptors import Descriptions, Descriptor
from medalike.descriptors.descriptions import whole
from medalike.encoders.cuda import Card
from medalike.encoders.framing import pattern
from medalike.errors import DeviceError
from medalike.records import Box

_MOST_ERROR = 0.01
"""Of a vector's length."""


class Framed(NamedTuple):
    """The part in `box` of a picture of this `shape`, stretched to the network's square."""

    pixels: Picture
    box: Box
    shape: tuple[int, ...]


Describe = Callable[[Sequence[Framed]], list[Descriptions]]


class Encoder(Descriptor):
    @abstractmethod
    def framed(self, picture: Picture) -> Framed:
        """Loads no network."""

    @abstractmethod
    def _load_on(self, card: Card) -> Describe: ...

    def on_card(self, card: Card) -> Describe:
        """Gives what `description` would, to within rounding. That is checked, so the fingerprint holds."""
        card.check()
        self.prepare()
        unchecked = self._load_on(card)
        wrong = (
            f"The GPU {card} gives other vectors than the processor, and none of those is stored; update its "
            "driver and onnxruntime-gpu, or give --device cpu."
        )

        def describe(pictures: Sequence[Framed]) -> list[Descriptions]:
            with np.errstate(all="ignore"):
                descriptions = unchecked(pictures)
            if not all(np.isfinite(whole(each.vectors)).all() for each in descriptions):
                raise DeviceError(wrong)
            return descriptions

        grey = pattern(200)
        probes = [grey, np.dstack([grey.T, grey, 255 - grey])]
        for probe, found in zip(probes, describe([*map(self.framed, probes)]), strict=True):
            expected = self.describe(probe)
            if np.linalg.norm(whole(found.vectors)[0] - expected) > _MOST_ERROR * np.linalg.norm(expected):
                raise DeviceError(wrong)
        return describe
