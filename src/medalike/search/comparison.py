"""Compares a query with a gallery, and generates the candidates that are then re-ranked.

A series is scored by late interaction (MaxSim; Khattab and Zaharia, "ColBERT", SIGIR 2020): each query
slice takes its best match in a stored series, and the series gets the mean of those.
"""

from dataclasses import dataclass

import numpy as np

from medalike.arrays import Floats, Ints, Mask, sample
from medalike.methods import Ranker
from medalike.search.gallery import Gallery, Subset
from medalike.search.query import Scope
from medalike.search.ranking import best_of_each_group
from medalike.threads import thread_pool

SLICE_TIE_BREAK = 1e-3
"""Slices of one series differ in score by about this much, so that the best of them stands for it."""
_SAMPLED_SLICES = 7
_ROWS_AT_ONCE = 2048  # they stay in the processor's cache between the product and the norms
_MIN_ROWS_FOR_THREADS = 20_000


def similarities(
    ranker: Ranker,
    queries: Floats,
    stored: Floats,
    columns: Ints | None = None,
    weights: Floats | None = None,
) -> Floats:
    """Return a matrix of queries x stored rows. With `columns`, only those features are compared.

    With `weights`, it has one row: the weighted sum of the queries' rows, which could take gigabytes.
    """
    selected = slice(None) if columns is None else columns
    found = np.empty((len(queries) if weights is None else 1, len(stored)), np.float32)

    def compare(start: int) -> None:
        rows = slice(start, start + _ROWS_AT_ONCE)
        chunk = ranker.similarities(queries[:, selected], stored[rows][:, selected])
        found[:, rows] = chunk if weights is None else weights @ chunk

    with thread_pool() as threads:
        each = threads.map if len(stored) >= _MIN_ROWS_FOR_THREADS else map
        list(each(compare, range(0, len(stored), _ROWS_AT_ONCE)))
    return found


class Comparison:
    """An exhaustive comparison. The subclasses in `ann` set the similarity only of rows that they return."""

    def __init__(self, gallery: Gallery, by_slice: Floats) -> None:
        self.gallery = gallery
        self.by_slice = by_slice
        """The similarity of each query slice to each row."""
        self.similarity = late_interaction(by_slice, gallery.series_of_rows)

    def shortlist(
        self,
        subset: Subset,
        eligible: Mask,
        count: int,
        groups: Ints | None,
        *,
        allowed: Mask | None = None,
        roughly: bool = False,
    ) -> Ints:
        """Return the subset's eligible and allowed rows, ascending, or enough of them to hold the nearest.

        Args:
            subset: The rows to choose from.
            eligible: The rows that this query may meet.
            count: How many of the nearest rows are wanted.
            groups: If given, the nearest rows of `count` groups are wanted.
            allowed: A filter that many queries share, so that an index can prepare for it.
            roughly: Whether rows that are almost as near would do.
        """
        rows = self.gallery.rows_in(subset)
        return rows[eligible[rows] if allowed is None else eligible[rows] & allowed[rows]]

    def candidates(self, scope: Scope, eligible: Mask, kind: int | None, count: int, copies: Ints) -> Ints:
        """Return eligible rows, ascending, that hold the hits and the kind's `count` nearest patients."""
        return np.flatnonzero(eligible)

    def compare(self, rows: Ints) -> Ints:
        """Make sure that the rows' similarity is set, and return them."""
        return rows

    def copy_of_similarity(self) -> Floats:
        return self.similarity.copy()


@dataclass(frozen=True)
class QueryContext:
    """A query's embeddings and features, with its comparison to other patients' images."""

    vectors: Floats
    features: Floats
    comparison: Comparison
    other_patients: Mask
    """The rows that are neither in the query's own groups nor its copies."""
    own_groups: Ints

    def nearest_patients(
        self, subset: Subset, count: int, *, allowed: Mask | None = None, roughly: bool = False
    ) -> Ints:
        """Return the most similar row of each of the `count` nearest other patients, nearest first."""
        comparison, groups = self.comparison, self.comparison.gallery.groups
        rows = comparison.shortlist(
            subset, self.other_patients, count, groups, allowed=allowed, roughly=roughly
        )
        return best_of_each_group(comparison.similarity, rows, groups, count)


def sampled_slices(count: int) -> Ints:
    """Return the few of a query's slices whose nearest rows are looked for."""
    return sample(np.arange(count), _SAMPLED_SLICES)


def late_interaction(by_slice: Floats, series: Ints) -> Floats:
    """Give each row its series' score. The row that best matches the middle slice wins the tie."""
    if len(by_slice) == 1:
        return np.asarray(by_slice[0])
    total, middle = sum(_best_in_series(each, series) for each in by_slice), by_slice[len(by_slice) // 2]
    behind = _best_in_series(middle, series)[series] - middle
    return np.asarray(np.take(total, series) / len(by_slice) - SLICE_TIE_BREAK * behind)


def _best_in_series(similarity: Floats, series: Ints) -> Floats:
    best = np.full(int(series.max()) + 1, -1, np.float32)
    np.maximum.at(best, series, similarity.astype(np.float32, copy=False))
    return best
