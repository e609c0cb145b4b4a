"""CT: the one grey curve that descriptors see it through, and how to know it without a header."""

import numpy as np

from medalike.arrays import Floats

# Every tissue keeps some contrast, and the order of greys is that of any viewer's window.
_UNITS, _GREYS = zip(
    (-1000, 0),  # air
    (-700, 30),  # aerated lung
    (-120, 60),  # ground glass, up to fat
    (0, 92),  # water
    (80, 172),  # brain, organs and blood: one grey level a unit
    (300, 220),  # contrast medium and spongy bone
    (1500, 255),  # dense bone
    strict=True,
)


def ct_curve(units: Floats) -> Floats:
    """Map Hounsfield units to brightness, from 0 to 1."""
    return np.interp(units, _UNITS, _GREYS) / 255


def looks_like_ct(values: Floats) -> bool:
    """Whether values peak at both air and soft tissue, as signed maps such as phase or flow do not."""

    def share(low: int, high: int) -> float:
        return np.count_nonzero((values >= low) & (values <= high)) / values.size

    between = share(-600, -350)
    return min(share(-1050, -800), share(-150, 100)) > max(0.02, 2 * between)
