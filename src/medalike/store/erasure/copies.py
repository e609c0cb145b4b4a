"""Finds the altered copies that an erasure leaves, such as JPEG files and screenshots without identifiers.

The stored vectors name the candidates, and `imaging.matching` decides. No method is loaded or fitted, so
nothing here can keep an erasure from going ahead.
"""

import json
from collections.abc import Callable, Iterator
from functools import lru_cache, partial

import numpy as np

from medalike.arrays import Floats, Ints, distinct, in_chunks, l2_normalise, sample
from medalike.imaging.matching import are_copies
from medalike.store.database import IN_IDS, Database
from medalike.store.read import previews
from medalike.store.spaces import Space, all_spaces, embedded_images, stored_vectors, thinned_vectors

_COMPARISONS, _MIN_CANDIDATES = 1000, 3
"""The erased images share so many comparisons of pixels, and each has at least so many."""
_SHORTLIST, _MIN_SHORTLIST, _ROUGH_WIDTH = 20_000, 100, 192
"""In a larger archive they first share a shortlist of so many images, found by so many of their values."""
_ROWS_AT_ONCE, _ROWS_READ_AT_ONCE = 2048, 256  # larger blocks would each be mapped anew by the allocator
_KEPT_TEMPLATES = 128


def likely_copies(database: Database, files: set[int]) -> list[int]:
    """Returns the images outside these files and their series that are likely copies of an image in them."""
    return list(_likely_copies(database, database.linkage_revision, frozenset(files)))


@lru_cache(1)
def _likely_copies(database: Database, _revision: str, files: frozenset[int]) -> list[int]:
    """It reads every vector, and an erasure usually follows its dry run, so the last result is kept."""
    spaces = [(space, embedded_images(database, space)) for space in all_spaces(database)]
    if not (files and spaces):
        return []
    space, images = max(spaces, key=lambda each: (len(each[1]), bool(each[0].encoder)))
    ids, series = json.dumps(list(files)), f"SELECT series FROM files WHERE id {IN_IDS}"
    own = database.column(f"SELECT id FROM images WHERE file {IN_IDS}", ids)
    near = database.column(
        f"SELECT images.id FROM files JOIN images ON file = files.id WHERE series IN ({series})", ids
    )
    erased, others = images[np.isin(images, own)], images[~np.isin(images, near)]
    if not (len(erased) and len(others)):
        return []
    template = lru_cache(_KEPT_TEMPLATES)(partial(previews.template, database))
    found: set[int] = set()
    for image, candidates in _nearest(database, space, erased, others):
        for rank, other in enumerate(candidates):
            if other not in found and are_copies(template(image), template(other), thorough=rank == 0):
                found.add(other)
    return sorted(found)


def settled_duplicates(database: Database, files: set[int]) -> list[int]:
    """Returns the images of other files that a standing decision calls duplicates of an image in these."""
    return database.column(
        f"WITH own AS (SELECT id FROM images WHERE file {IN_IDS}) "
        "SELECT DISTINCT image FROM decisions CROSS JOIN hierarchy USING (image) "
        "WHERE image NOT IN own AND change IN (SELECT change FROM decisions CROSS JOIN label_changes "
        "ON id = change WHERE image IN own AND verdict = 'keep' AND undone IS NULL)",
        json.dumps(list(files)),
    )


def _nearest(database: Database, space: Space, erased: Ints, others: Ints) -> Iterator[tuple[int, list[int]]]:
    """Yields each erased image with its nearest others."""
    if len(others) > _SHORTLIST:
        rough = partial(thinned_vectors, database, space, width=_ROUGH_WIDTH)
        share = max(_MIN_SHORTLIST, _SHORTLIST // len(erased))
        others = distinct(_ranked(rough, erased, others, share).ravel())
    count = max(_MIN_CANDIDATES, _COMPARISONS // len(erased))
    ranked = _ranked(partial(stored_vectors, database, space), erased, others, count)
    return zip(erased.tolist(), ranked.tolist(), strict=True)


def _ranked(vectors_of: Callable[[Ints], Floats], erased: Ints, others: Ints, count: int) -> Ints:
    """Returns a row of the nearest others for each erased image, by the cosine of standardised vectors."""
    typical = vectors_of(np.r_[erased[:1], sample(others, _ROWS_AT_ONCE)])
    mean, spread = typical.mean(axis=0), typical.std(axis=0) + 1e-6

    def features(images: Ints) -> Floats:
        blocks = in_chunks(images, _ROWS_READ_AT_ONCE)
        return l2_normalise((np.concatenate([*map(vectors_of, blocks)]) - mean) / spread)

    ranked = []
    for queries in in_chunks(erased, _ROWS_AT_ONCE):
        own = features(queries)
        scores: Floats = np.empty((len(own), 0), np.float32)
        nearest: Ints = np.empty((len(own), 0), others.dtype)
        for chunk in in_chunks(others, _ROWS_AT_ONCE):
            scores = np.hstack([scores, own @ features(chunk).T])
            nearest = np.hstack([nearest, np.broadcast_to(chunk, (len(own), len(chunk)))])
            kept = np.argpartition(-scores, min(count, scores.shape[1]) - 1)[:, :count]
            scores, nearest = np.take_along_axis(scores, kept, 1), np.take_along_axis(nearest, kept, 1)
        ranked.append(np.take_along_axis(nearest, np.argsort(-scores), 1))
    return np.concatenate(ranked)
