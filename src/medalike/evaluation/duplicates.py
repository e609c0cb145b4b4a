"""Finds pictures that are nearly the same, by their pixels alone, so every method gets the same split."""

from collections.abc import Callable

import numpy as np
from PIL import Image
from scipy.ndimage import laplace
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from medalike.arrays import Floats, Ints

_SIDE = 24
SIGNATURE_SIZE = _SIDE**2
_ALIKE = 0.7
_MOST_CELLS = 16_000_000


def signature(picture: Image.Image) -> Floats:
    """A unit vector of where a thumbnail is lighter or darker than its surroundings; zero if it is blank.

    Thumbnails themselves will not do: any two knees or retinas correlate by their outline alone.
    """
    picture.draft("L", (4 * _SIDE, 4 * _SIDE))
    small = picture.convert("F").resize((_SIDE + 2, _SIDE + 2), Image.Resampling.BILINEAR)
    texture = np.tanh(laplace(np.asarray(small))[1:-1, 1:-1]).ravel()
    texture -= texture.mean()
    return np.asarray(texture / max(float(np.linalg.norm(texture)), 1), np.float32)


def with_near_duplicates(
    groups: Ints, signatures: Floats, loose: Ints, on_progress: Callable[[int], object] = lambda done: None
) -> Ints:
    """`groups`, after each of the `loose` rows has been joined to every picture that is nearly the same."""
    order = np.r_[loose, np.setdiff1d(np.arange(len(groups)), loose)]
    signatures, step = signatures[order], max(1, _MOST_CELLS // len(groups))
    for start in range(0, len(loose), step):
        block = signatures[start : min(start + step, len(loose))]
        ones, others = np.divmod(np.flatnonzero(block @ signatures[start:].T > _ALIKE), len(groups) - start)
        groups = joined(groups, order[start + ones], order[start + others])
        on_progress(start + len(block))
    return groups


def joined(groups: Ints, ones: Ints, others: Ints) -> Ints:
    """`groups`, numbered from 0 without gaps, with rows `ones[i]` and `others[i]` in the same one."""
    numbers, groups = np.unique(groups, return_inverse=True)
    links = coo_array((np.ones(len(ones), bool), (groups[ones], groups[others])), (len(numbers),) * 2)
    return np.asarray(connected_components(links, directed=False)[1][groups], np.int64)
