"""A frame in the form that lets a viewer window it without decoding it again."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from medalike.arrays import Picture
from medalike.imaging.resize import shrink

LEVELS = 1 << 14


@dataclass(frozen=True, kw_only=True)
class Levels:
    width: int
    height: int
    """The image's own size; `pixels` may be smaller."""
    pixels: NDArray[Any]
    """8-bit RGB, or 16-bit levels. Level 0 is padding, and level n stands for `lowest + (n - 1) * step`."""
    greys: Picture = field(default_factory=lambda: np.zeros(0, np.uint8))
    """How each level is shown until a window is chosen. Empty for colour."""
    lowest: float = 0.0
    step: float = 1.0
    inverted: bool = False
    is_hounsfield: bool = False

    def within(self, longest_side: int) -> Self:
        if self.pixels.ndim == 3:
            return replace(self, pixels=shrink(self.pixels, longest_side))
        if max(self.pixels.shape) <= longest_side:
            return self
        # Averaging cannot overshoot the table of greys, as a sharper filter would.
        size = [max(1, side * longest_side // max(self.pixels.shape)) for side in self.pixels.shape[::-1]]
        smaller = Image.fromarray(self.pixels).resize((size[0], size[1]), Image.Resampling.BOX)
        return replace(self, pixels=np.asarray(smaller))
