"""One image's way through an index. Every similarity that it gives is exact; it may only miss a row."""

from typing import NamedTuple

import numpy as np

from medalike.arrays import Floats, Ints, Mask, distinct
from medalike.methods.rankers import lengths, unit_rows
from medalike.search.comparison import Comparison
from medalike.search.gallery import Subset, in_chunks
from medalike.search.index import BITS, Index, Pool, codes_of
from medalike.search.query import MOST_GUESSED, Scope
from medalike.search.ranking import best, best_of_each_group

MOST_HITS = 1000
"""For more, reading every row is as quick."""


class _Effort(NamedTuple):
    codes: int
    """How many are read, at least."""
    slack: int
    """A row is compared if it is within so many bits of the last one wanted. Codes err by about 10."""


_FOR_HITS = _Effort(24_000, 26)
_FOR_THE_JUDGE = _Effort(4_000, 12)
_CODES_A_HIT = 40
_FEW_ROWS = 2000
_SLIGHT_BONUS = 0.005
_UNKNOWN = -2


class Lookup(Comparison):
    def __init__(self, index: Index, features: Floats) -> None:
        super().__init__(index.gallery, np.full((1, len(index.codes)), _UNKNOWN, np.float32))
        self._index = index
        self._query = unit_rows(features)
        self._code = codes_of(index.fitted, self._query)
        self._cells = np.argsort(-(index.fitted["centres"] @ self._query))

    def shortlist(self, subset: Subset, eligible: Mask, count: int, groups: Ints | None = None) -> Ints:
        return self._nearest(self._index.pool(subset), eligible, count, groups, _FOR_THE_JUDGE)

    def contenders(self, scope: Scope, eligible: Mask, bonus: Floats | None, copies: Ints) -> Ints:
        """Diagnoses are searched in the order of their bonus, for as long as one could still give a hit."""
        copies = self._compared(copies)
        if np.count_nonzero(eligible) <= _FEW_ROWS:
            return self._compared(np.flatnonzero(eligible))
        groups = None if scope.same_patient else self.gallery.groups
        found, floor = [copies[eligible[copies]]], -np.inf

        def search(subset: Subset, gain: float, count: int, groups: Ints | None) -> Ints:
            if floor - gain >= 1:
                return copies[:0]
            pool = self._index.pool(subset, scope.allowed)
            found.append(self._nearest(pool, eligible, count, groups, _FOR_HITS, max(floor - gain, -1)))
            return found[-1]

        if bonus is not None:
            for diagnosis in best(bonus, np.flatnonzero(bonus > _SLIGHT_BONUS), len(bonus)).tolist():
                rows = search(diagnosis, bonus[diagnosis], scope.k, groups)
                if len(leaders := _leaders(self.similarity, rows, groups, scope.k)) == scope.k:
                    floor = max(floor, self.similarity[leaders[-1]] + bonus[diagnosis])
            guessed = search("unlabelled", bonus.max(), MOST_GUESSED, None)
            if len(guessed):  # guessing a diagnosis is slow
                found[-1] = guessed[self.similarity[guessed] + bonus.max() >= floor]
        search("all", _SLIGHT_BONUS, scope.k, groups)
        return distinct(np.concatenate(found))

    def _nearest(
        self, pool: Pool, eligible: Mask, count: int, groups: Ints | None, effort: _Effort, least: float = -1
    ) -> Ints:
        """Rows that are less alike than `least` are not wanted."""
        codes = max(effort.codes, _CODES_A_HIT * count)
        while True:
            rows = pool.first(self._cells, codes)
            rows = rows[eligible.take(rows)]
            closeness = -self._distances(rows)
            leaders = _leaders(
                closeness, np.arange(len(rows)), None if groups is None else groups.take(rows), count
            )
            if len(leaders) == count or codes >= len(pool.rows):
                break
            codes *= 4
        limit = BITS * np.arccos(least) / np.pi
        if len(leaders) == count:
            limit = min(limit, -closeness[leaders[-1]])
        return self._compared(np.sort(rows[-closeness <= limit + effort.slack]))

    def _distances(self, rows: Ints) -> Floats:
        """In bits. NumPy is quick on one long row, and slow on many short ones."""
        codes = self._index.codes.take(rows, axis=0)
        differing = np.bitwise_count(codes.ravel() ^ np.tile(self._code, len(rows)))
        return np.asarray(differing.reshape(codes.shape) @ np.ones(codes.shape[1], np.float32))

    def _compared(self, rows: Ints) -> Ints:
        for some in in_chunks(rows[self.similarity[rows] == _UNKNOWN], 256):
            stored = self._index.features.take(some, axis=0)
            self.similarity[some] = stored @ self._query / np.maximum(lengths(stored), 1e-12)
        return rows


def _leaders(scores: Floats, rows: Ints, groups: Ints | None, count: int) -> Ints:
    return best(scores, rows, count) if groups is None else best_of_each_group(scores, rows, groups, count)
