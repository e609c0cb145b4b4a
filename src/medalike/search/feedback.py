"""Moves a search towards the images that the user liked, and away from the others."""

import numpy as np

from medalike.arrays import Floats, Ints

_RIDGE = 0.5
_UNLIKED = -0.5


def refine(scores: Floats | None, marked: Ints, to_marked: Floats, liked: int) -> Floats:
    """Adds to the query the blend of marked images that brings their own scores nearest to the marks.

    This is kernel ridge regression with the query as its prior, so a mark counts as much as it surprises.
    `to_marked` holds each marked row's similarity to every row. The first `liked` are the liked ones.
    """
    targets = np.where(np.arange(len(marked)) < liked, 1.0, _UNLIKED)
    prior = np.zeros(to_marked.shape[1], np.float32) if scores is None else scores
    weights = np.linalg.solve(to_marked[:, marked] + _RIDGE * np.eye(len(marked)), targets - prior[marked])
    return np.asarray(prior + weights @ to_marked, np.float32)
