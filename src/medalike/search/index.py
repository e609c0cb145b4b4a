"""Finds a large gallery's nearest rows without reading them all.

The rows are dealt into cells by k-means, and each has a sign code: one bit for its side of each of 512
planes. A query reads the codes in its nearest cells, and the features of the rows whose codes come close.
"""

from typing import NamedTuple

import numpy as np

from medalike.arrays import Arrays, Floats, Ints, Mask
from medalike.methods import Method
from medalike.methods.encoder import MainAxes
from medalike.methods.rankers import LeadingDiagnosis, unit_rows
from medalike.search.gallery import Gallery, Subset, in_chunks, sample

FEWEST_ROWS = 50_000
"""Below this, reading every row takes a few milliseconds."""

BITS = 512

_LEAST_WIDTH = 40
"""A row of fewer features is hardly longer than its code, which would tell less."""

_ROWS_A_CELL = 32
"""In the sample that the cells are fitted on."""
_ROUNDS = 6


def serves(method: Method, rows: int, width: int) -> bool:
    """Sign codes stand for the cosine of features that lie around 0, which is how the default compares."""
    is_like_the_default = (type(method.projection), type(method.ranker)) == (MainAxes, LeadingDiagnosis)
    return rows >= FEWEST_ROWS and width >= _LEAST_WIDTH and is_like_the_default and not method.selector


def fit_index(features: Floats) -> Arrays:
    random, (count, width) = np.random.default_rng(0), features.shape
    cells = round(count**0.5)
    rows = unit_rows(features[sample(np.arange(count), cells * _ROWS_A_CELL)])
    centres = rows[random.permutation(len(rows))[:cells]]
    for _ in range(_ROUNDS):
        nearest = np.concatenate(
            [cells_of({"centres": centres}, rows[some]) for some in in_chunks(np.arange(len(rows)))]
        )
        sums = 1e-3 * centres
        np.add.at(sums, nearest[:, 0], rows)
        centres = unit_rows(sums)
    # Planes at right angles say more than independent ones.
    planes = np.linalg.qr(random.standard_normal((max(width, BITS),) * 2)).Q[:width, :BITS]
    return {"centres": centres, "planes": planes.astype(np.float32)}


def cells_of(fitted: Arrays, features: Floats) -> Ints:
    """As one column."""
    return np.asarray((features @ fitted["centres"].T).argmax(axis=1, keepdims=True), np.uint16)


def codes_of(fitted: Arrays, features: Floats) -> Ints:
    return np.packbits(features @ fitted["planes"] > 0, axis=-1).view(np.uint64)


class Pool(NamedTuple):
    """Some rows, sorted by cell. Cell n has those from `starts[n]` up to `starts[n + 1]`."""

    rows: Ints
    starts: Ints


class Index:
    """Threads may share it."""

    def __init__(self, gallery: Gallery, features: Floats, fitted: Arrays, cells: Ints, codes: Ints) -> None:
        self.gallery = gallery
        self.features = features
        self.fitted = fitted
        self.codes = codes
        self._cells = cells[:, 0]
        self._pools: dict[Subset, Pool] = {}
        self._filtered: tuple[Mask | None, dict[Subset, Pool]] = None, {}

    def pool(self, subset: Subset, allowed: Mask | None = None) -> Pool:
        """Each filter has its own, so a narrow one costs no accuracy. Those of the last filter are kept."""
        if allowed is None:
            if subset not in self._pools:
                rows = self.gallery.rows_in(subset)
                self._pools[subset] = self._pool(rows[np.argsort(self._cells[rows], kind="stable")])
            return self._pools[subset]
        mask, pools = self._filtered
        if mask is not allowed:
            _, pools = self._filtered = allowed, {}
        if subset not in pools:
            rows = self.pool(subset).rows
            pools[subset] = self._pool(rows[allowed[rows]])
        return pools[subset]

    def _pool(self, rows: Ints) -> Pool:
        sizes = np.bincount(self._cells[rows], minlength=len(self.fitted["centres"]))
        return Pool(rows, np.r_[0, np.cumsum(sizes)])
