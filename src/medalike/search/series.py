"""Late interaction: each query slice takes its best match in a stored series, and the series their mean."""

import numpy as np

from medalike.arrays import Floats, Ints

_TIE_BREAK = 1e-3


def series_similarity(by_slice: Floats, series: Ints) -> Floats:
    """Each row gets its series' score, less a trifle unless it is the one that matches the middle best."""
    if len(by_slice) == 1:
        return np.asarray(by_slice[0])
    bests = [_best_in_series(similarity, series) for similarity in by_slice]
    middle = len(by_slice) // 2
    return np.asarray(
        np.mean(bests, axis=0)[series] - _TIE_BREAK * (bests[middle][series] - by_slice[middle])
    )


def are_tied(score: float, other: float) -> bool:
    """Whether two slices of a series differ by no more than that trifle."""
    return abs(score - other) <= 2 * _TIE_BREAK


def _best_in_series(similarity: Floats, series: Ints) -> Floats:
    best = np.full(int(series.max()) + 1, -1, np.float32)
    np.maximum.at(best, series, similarity.astype(np.float32, copy=False))
    return best
