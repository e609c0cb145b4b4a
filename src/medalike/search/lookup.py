"""One image's way through an index. Every similarity that it gives is exact; it may only miss a row."""

import math
from typing import NamedTuple

import numpy as np

from medalike.arrays import Floats, Ints, Mask, distinct
from medalike.methods.rankers import unit_rows
from medalike.search.comparison import Comparison
from medalike.search.gallery import Subset, in_chunks
from medalike.search.index import BITS, Index, Pool, codes_of
from medalike.search.query import MOST_GUESSED, Scope
from medalike.search.ranking import best, best_of_each_group
from medalike.search.walk import CODES_AT_ONCE, Walk

MOST_HITS = 1000
"""For more, reading every row is as quick."""


class _Effort(NamedTuple):
    codes: int
    """So many are read first, to learn how near the last row wanted lies."""
    reach: float
    """Then every cell is read whose centre is less alike than that row by at most about this."""
    slack: int
    """A row is compared if it is within so many bits of the last one wanted. Codes err by about 10."""


_CAREFUL = _Effort(2000, 0.35, 24)
_ROUGH = _Effort(1000, 0.0, 14)
_CODES_A_ROW_WANTED = 4
_LEAST_DEPTH = 10
_FEW_ROWS = 2000
_SLIGHT_BONUS = 0.005


class Lookup(Comparison):
    """A row's similarity is unset until it is compared, since a million would flush the processor's cache."""

    is_exact = False

    def __init__(self, index: Index, features: Floats) -> None:
        super().__init__(index.gallery, np.empty((1, len(index.features)), np.float32))
        self._is_known = np.zeros(len(index.features), bool)
        self._index = index
        self._query = features / max(float(features @ features), 1e-12)  # all rows are as long as it is
        self._repeated_code = np.tile(codes_of(index.fitted, self._query), CODES_AT_ONCE)
        self._to_centres = index.fitted["centres"] @ unit_rows(features)
        self._cells = np.argsort(-self._to_centres)
        self._walks: dict[int, Walk] = {}

    def shortlist(
        self, subset: Subset, eligible: Mask, count: int, groups: Ints | None, *, roughly: bool
    ) -> Ints:
        effort = _ROUGH if roughly else _CAREFUL
        return self._nearest(self._index.pool(subset), eligible, count, groups, effort)

    def contenders(self, scope: Scope, eligible: Mask, bonus: Floats | None, copies: Ints) -> Ints:
        """Diagnoses are searched in the order of their bonus, for as long as one could still give a hit."""
        copies = self._compared(copies)
        if np.count_nonzero(eligible) <= _FEW_ROWS:
            return self._compared(np.flatnonzero(eligible))
        groups = None if scope.same_patient else self.gallery.groups
        found, floor = [copies[eligible[copies]]], -math.inf

        def search(subset: Subset, gain: float, count: int, groups: Ints | None) -> Ints:
            """Its nearest rows that could reach the floor with this gain."""
            if (least := max(floor - gain, -1)) >= 1:
                return copies[:0]
            pool = self._index.pool(subset, scope.allowed)
            rows = self._nearest(pool, eligible, max(count, _LEAST_DEPTH), groups, _CAREFUL, least)
            return rows[self.similarity[rows] >= least]

        if bonus is not None:
            for diagnosis in best(bonus, np.flatnonzero(bonus > _SLIGHT_BONUS), len(bonus)).tolist():
                rows = search(diagnosis, bonus[diagnosis], scope.k, groups)
                found.append(leaders := best_of_each_group(self.similarity, rows, groups, scope.k))
                if len(leaders) == scope.k:
                    floor = max(floor, self.similarity[leaders[-1]] + bonus[diagnosis])
            found.append(search("unlabelled", bonus.max(), MOST_GUESSED, None))
        found.append(search("all", _SLIGHT_BONUS, scope.k, groups))
        return distinct(np.concatenate(found))

    def copy_of_similarity(self) -> Floats:
        copy, rows = np.empty_like(self.similarity), np.flatnonzero(self._is_known)
        copy[rows] = self.similarity[rows]
        return copy

    def _nearest(
        self, pool: Pool, eligible: Mask, count: int, groups: Ints | None, effort: _Effort, least: float = -1
    ) -> Ints:
        """Rows that are less alike than `least` are not wanted."""
        if id(pool) not in self._walks:
            self._walks[id(pool)] = Walk(self._index, pool, self._cells, self._repeated_code)
        walk, limit = self._walks[id(pool)], BITS * (math.acos(least) / math.pi)
        walk.read_codes(max(effort.codes, _CODES_A_ROW_WANTED * count))
        # With no bound to go by, the walk goes on until it has enough rows to give one.
        while (limit := walk.enough_within(limit, eligible, count, groups)) == BITS and not walk.is_over:
            walk.read_codes(4 * len(walk.rows))
        if effort.reach:
            angle = math.pi * limit / BITS  # the wider it is, the less a centre says of its rows
            lowest = math.cos(angle) - effort.reach * (0.2 + math.sin(angle) ** 2)
            if walk.read_cells(int(np.count_nonzero(self._to_centres >= lowest))):
                limit = walk.enough_within(limit, eligible, count, groups)
        rows = walk.rows[walk.distances <= limit + effort.slack]
        return self._compared(np.sort(rows[eligible.take(rows)]))

    def _compared(self, rows: Ints) -> Ints:
        for some in in_chunks(rows[~self._is_known.take(rows)], 128):
            self._is_known[some] = True
            self.similarity[some] = self._index.features.take(some, axis=0) @ self._query
        return rows
