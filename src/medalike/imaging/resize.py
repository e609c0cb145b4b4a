"""Smaller copies of pictures."""

import numpy as np
from PIL import Image

from medalike.arrays import Picture


def shrink(picture: Picture, longest_side: int) -> Picture:
    """Scale down, antialiased and in proportion. A picture that already fits is returned as it is."""
    rows, columns = picture.shape[:2]
    scale = longest_side / max(rows, columns)
    if scale >= 1:
        return picture
    size = max(1, round(columns * scale)), max(1, round(rows * scale))
    return np.array(Image.fromarray(picture).resize(size, Image.Resampling.BICUBIC, reducing_gap=2.0))
