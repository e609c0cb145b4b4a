"""Names for the kinds of array that pass between packages."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Picture: TypeAlias = NDArray[np.uint8]
"""What a viewer shows: rows x columns for grey, rows x columns x 3 for RGB."""

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]
Bytes: TypeAlias = NDArray[np.uint8]

Arrays: TypeAlias = dict[str, NDArray[Any]]
"""A fitted model: plain named arrays, which can be stored and loaded without running code."""
