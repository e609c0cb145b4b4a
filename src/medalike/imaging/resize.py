"""Smaller copies of pictures."""

import numpy as np
from PIL import Image

from medalike.arrays import Picture

PREVIEW_SIDE = 448

# Above this many pixels, Pillow's copy of a colour picture, at four bytes a pixel, is worth avoiding.
_CHANNEL_BY_CHANNEL = 1 << 24


def shrink(picture: Picture, longest_side: int) -> Picture:
    """Scale down, antialiased and in proportion. A picture that already fits is returned as it is."""
    rows, columns = picture.shape[:2]
    scale = longest_side / max(rows, columns)
    if scale >= 1:
        return picture
    if picture.ndim == 3 and rows * columns > _CHANNEL_BY_CHANNEL:
        return np.stack([shrink(picture[..., channel], longest_side) for channel in range(3)], axis=-1)
    size = max(1, round(columns * scale)), max(1, round(rows * scale))
    return np.array(Image.fromarray(picture).resize(size, Image.Resampling.BICUBIC, reducing_gap=2.0))
