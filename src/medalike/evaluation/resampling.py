"""The bootstrap over patients. A figure is an array whose last axis holds it as measured, then resampled."""

import numpy as np
from scipy.sparse import csr_array

from medalike.arrays import Floats, Ints, Mask
from medalike.evaluation.records import Estimate

RESAMPLES = 1000


class Resamples:
    """How often each query counts in each resample. All methods share them, so differences are paired."""

    def __init__(self, patients: Ints, seed: int) -> None:
        distinct, patient_of = np.unique(patients, return_inverse=True)
        count, random = len(distinct), np.random.default_rng(seed)
        draws = np.ones((count, 1 + RESAMPLES), np.float32)
        for draw in draws.T[1:]:
            draw[:] = np.bincount(random.integers(count, size=count), minlength=count)
        self._weights = draws[patient_of]
        self.queries: Floats = self._weights.sum(axis=0, dtype=float)

    def total(self, values: Floats | Mask) -> Floats:
        """The sum over the queries, which are the first axis of `values`."""
        return np.asarray(values.T.astype(np.float32, copy=False) @ self._weights, float)

    def mean(self, values: Floats | Mask) -> Floats:
        return self.total(values) / self.queries

    def total_by(self, bins: Ints, count: int, values: Floats | Mask) -> Floats:
        """The sum of `values` in each of `count` bins."""
        table = csr_array((values.astype(np.float32), (bins, np.arange(len(bins)))), (count, len(bins)))
        table.eliminate_zeros()
        return np.asarray(table @ self._weights, float)


def ratio(above: Floats, below: Floats) -> Floats:
    """NaN where there is nothing to divide by."""
    return np.asarray(above / np.where(below > 0, below, np.nan))


def mean_of_defined(figures: Floats) -> Floats:
    return ratio(np.nansum(figures, axis=0), np.isfinite(figures).sum(axis=0))


def estimate(figure: Floats) -> Estimate | None:
    """The percentile interval, stretched to the measured value where resampling is biased away from it."""
    if np.isnan(value := figure[0]):
        return None
    low, high = np.percentile(figure[np.isfinite(figure)], [2.5, 97.5])
    return Estimate(*(round(float(each), 6) + 0.0 for each in (value, min(low, value), max(high, value))))
