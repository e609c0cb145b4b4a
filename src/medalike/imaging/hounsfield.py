"""CT: the one grey curve that descriptors see it through, and how to know it without a header."""

from collections.abc import Callable

import numpy as np

from medalike.arrays import Floats
from medalike.imaging.pixels import Pixels, sample

# Every tissue keeps some contrast, and the order of greys is that of any viewer's window.
_UNITS, _GREYS = zip(
    (-1000, 0),  # air
    (-650, 42),  # aerated lung
    (-120, 64),  # ground glass, up to fat
    (0, 84),  # water
    (80, 188),  # brain, organs and blood: the steepest part
    (300, 224),  # contrast medium and spongy bone
    (1500, 255),  # dense bone
    strict=True,
)


def ct_curve(units: Floats) -> Floats:
    """Map Hounsfield units to brightness, from 0 to 1."""
    return np.asarray(np.interp(units, _UNITS, _GREYS) / 255)


def ct_units(greys: Floats) -> Floats:
    """Undo the curve, for greys from 0 to 255."""
    return np.asarray(np.interp(greys, _GREYS, _UNITS))


def looks_like_ct(pixels: Pixels, to_units: Callable[[Floats], Floats] = np.asarray) -> bool:
    """Whether values peak at both air and soft tissue, as signed maps such as phase or flow do not."""
    values = to_units(sample(pixels, 1 << 14).astype(np.float64))

    def share(low: int, high: int) -> float:
        return np.count_nonzero((values >= low) & (values <= high)) / values.size

    between = share(-600, -350)
    return bool(min(share(-1050, -800), share(-150, 100)) > max(0.02, 2 * between))
