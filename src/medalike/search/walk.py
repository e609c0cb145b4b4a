"""Reads a pool's sign codes, cell after cell, and keeps their distances from a query's."""

import numpy as np

from medalike.arrays import Floats, Ints, Mask, runs
from medalike.search.gallery import in_chunks
from medalike.search.index import BITS, Index, Pool
from medalike.search.ranking import best_of_each_group

CODES_AT_ONCE = 2048  # they fit the processor's cache


class Walk:
    def __init__(self, index: Index, pool: Pool, cells: Ints, repeated_query: Ints) -> None:
        """`cells` are nearest first. `repeated_query` is the query's code, CODES_AT_ONCE times over."""
        self._index, self._pool, self._repeated_query = index, pool, repeated_query
        self._starts, self._stops = pool.starts[cells], pool.starts[cells + 1]
        self._totals = np.cumsum(self._stops - self._starts)
        self._cells_read = 0
        self.rows = index.rows[:0]
        self.distances = np.empty(0, np.float32)

    @property
    def is_over(self) -> bool:
        return len(self.rows) == len(self._pool.places)

    def enough_within(self, limit: float, eligible: Mask, count: int, groups: Ints | None) -> float:
        """The least distance, up to `limit`, within which it has met `count` eligible rows, or groups."""
        near = np.flatnonzero(self.distances <= limit)
        near = near[eligible.take(self.rows.take(near))]
        closeness = -self.distances.take(near)
        of_near = None if groups is None else groups.take(self.rows.take(near))
        leaders = best_of_each_group(closeness, np.arange(len(near)), of_near, count)
        return -float(closeness[leaders[-1]]) if len(leaders) == count else limit

    def read_codes(self, count: int) -> None:
        self.read_cells(int(self._totals.searchsorted(count)) + 1)

    def read_cells(self, count: int) -> bool:
        """Returns whether any of the first `count` were unread."""
        if count <= self._cells_read:
            return False
        cells, self._cells_read = slice(self._cells_read, count), count
        places = self._pool.places.take(runs(self._starts[cells], self._stops[cells]))
        self.rows = np.concatenate([self.rows, self._index.rows.take(places)])
        self.distances = np.concatenate(
            [self.distances, *map(self._measure, in_chunks(places, CODES_AT_ONCE))]
        )
        return True

    def _measure(self, places: Ints) -> Floats:
        codes = self._index.codes.take(places, axis=0)
        # NumPy is quick on one long row, and slow on many short ones.
        differing = np.bitwise_count(codes.ravel() ^ self._repeated_query[: codes.size])
        return np.asarray(differing.reshape(codes.shape).astype(np.float32) @ np.ones(BITS // 64, np.float32))
