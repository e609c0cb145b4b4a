"""Registers pairs of stored images. That takes milliseconds a pair, so it is shared out and remembered."""

from contextlib import closing
from functools import cache, partial

import numpy as np

from medalike.arrays import Floats, Ints, in_chunks
from medalike.imaging.matching import MIN_AGREEMENT, Template, agreements
from medalike.indexing.workers import default_worker_count, map_in_workers
from medalike.records import OnProgress, Progress
from medalike.store import Database
from medalike.store.cache import columns
from medalike.store.cache.derived import Derived
from medalike.store.read import previews

COPY_AGREEMENT = 0.87
"""Below this lie second views of one scene, such as two photographs of an eye."""
_ANGLES = (0, -4, 4, -8, 8)
_PAIRS_PER_TASK = 16
_PAIRS_PER_WORKER = 100
"""Fewer take less time than a worker's start."""


def best_agreements(
    database: Database, first: Ints, second: Ints, derived: Derived, version: str, on_progress: OnProgress
) -> Floats:
    """Return how well each pair of images agrees. What `derived` holds of this `version` is used again."""
    hierarchy, saved = columns.hierarchy(database), derived.latest("agreements")
    keys = hierarchy.key[np.searchsorted(hierarchy.image, np.c_[first, second])]
    pairs = list(map(tuple, keys.tolist()))
    known: dict[tuple[int, ...], float] = {}
    if saved and saved["revision"] == version:
        known = dict(zip(map(tuple, saved["pairs"].tolist()), saved["agreements"].tolist(), strict=True))
    new = np.flatnonzero([pair not in known for pair in pairs])

    def templates(numbers: Ints) -> list[tuple[Template, Template]]:
        read = cache(partial(previews.detached_template, database))
        return [(read(int(first[number])), read(int(second[number]))) for number in numbers]

    chunks = list(in_chunks(new, _PAIRS_PER_TASK))
    workers = min(default_worker_count(), len(new) // _PAIRS_PER_WORKER)
    with closing(map_in_workers(_register_all, map(templates, chunks), workers)) as results:
        for chunk, found in zip(chunks, results, strict=True):
            known.update(zip((pairs[number] for number in chunk), found, strict=True))
            done = int(np.searchsorted(new, chunk[-1])) + 1
            on_progress(Progress("Finding cropped and turned copies", done, len(new)))
    if len(new):
        arrays = {"pairs": np.array([*known], np.uint64), "agreements": np.array([*known.values()])}
        derived.save("agreements", version, arrays)
    return np.array([known[pair] for pair in pairs])


def _register_all(pairs: list[tuple[Template, Template]]) -> list[float]:
    return [_register(*pair) for pair in pairs]


def _register(one: Template, other: Template) -> float:
    best = 0.0
    for agreement in agreements(one, other, thorough=True, angles=_ANGLES):
        best = max(best, agreement)
        # A registration that fails gives 0. If one converges and disagrees, the others would too.
        if best > COPY_AGREEMENT or 0 < best < MIN_AGREEMENT:
            break
    return best
