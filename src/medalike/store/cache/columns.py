"""What the database says of every visible image, cached as NumPy columns that are sorted by image id.

These are materialised views with incremental maintenance: after a change, only the images that the journal
lists are read again. The names of the files and of their arrays are those of released archives.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np

from medalike.arrays import Arrays, Floats, Ints, Mask, packed, runs, unpacked
from medalike.store import reports
from medalike.store.cache.derived import Derived
from medalike.store.database import Database, Span
from medalike.store.fields import field_values

_WITH_FILES = "hierarchy JOIN images ON images.id = image JOIN files ON files.id = images.file"
_MAX_SHARE_TO_UPDATE = 0.25


class Hierarchy(NamedTuple):
    """The row ids of each image's file, series and study, and a `key` that changes only if it is redrawn."""

    image: Ints
    file_id: Ints
    series: Ints
    study: Ints
    key: Ints


class SlicePositions(NamedTuple):
    """What orders the images of a series. An unknown value is minus infinity, so that it sorts first."""

    image: Ints
    position: Floats
    instance: Floats
    frame: Ints


class SeriesTraits(NamedTuple):
    """How each image was made. A text is given by its `hash64`, which is 0 if it is unknown."""

    image: Ints
    modality: Ints
    plane: Ints
    technique: Ints
    is_enhanced: Mask
    is_scout: Mask


class LinkageKeys(NamedTuple):
    """64-bit hashes of each image's pixels and UIDs. A missing UID is 0."""

    image: Ints
    is_generic: Mask
    pixels: Ints
    series_uid: Ints
    study_uid: Ints


class ImagePatients(NamedTuple):
    """One row for each patient of each image. A stated patient comes from a label table, not a header."""

    image: Ints
    patient: Ints
    is_stated: Mask


class FieldColumn(NamedTuple):
    """A dictionary-encoded field: image `images[i]` has the value `categories[codes[i]]`.

    An image has one row for each of its values. The categories are sorted, and all are in use.
    """

    images: Ints
    codes: Ints
    categories: list[str]


def hierarchy(database: Database) -> Hierarchy:
    query = (
        "SELECT image, hierarchy.file, hierarchy.series, study, public_id, coalesce(salt, 0) "
        f"FROM {_WITH_FILES} LEFT JOIN redrawn USING (image) WHERE {{}}"
    )
    types = {"file_id": "i4", "series": "i4", "study": "i4", "key": "u8"}
    table = _table(database, "lineage", query, types, lambda row: (*row[:4], int(row[4], 16) ^ row[5]))
    return Hierarchy(*table)


def public_id_numbers(database: Database, images: Ints, keys: Ints) -> Ints:
    """Returns the public ids, as numbers, of the ascending `images`, which have these `Hierarchy` keys."""
    rows = database.execute("SELECT image, salt FROM redrawn ORDER BY image")
    redrawn, numbers = np.fromiter(rows, [("image", "i4"), ("salt", "u8")]), keys.copy()
    numbers[np.isin(images, redrawn["image"])] ^= redrawn["salt"][np.isin(redrawn["image"], images)]
    return numbers


def series_of(database: Database, images: Ints) -> Ints:
    """Numbers the series of the ascending `images` from 0. An image without a series is one of its own."""
    table = hierarchy(database)
    series = table.series[np.searchsorted(table.image, images)]
    return np.asarray(np.cumsum(np.bincount(series) > 0, dtype=np.int32)[series] - 1)


def slice_positions(database: Database) -> SlicePositions:
    query = (
        "SELECT image, coalesce(position, -1e999), coalesce(instance_number, -1e999), frame "
        f"FROM {_WITH_FILES} WHERE {{}}"
    )
    types = {"position": "f8", "instance": "f8", "frame": "i4"}
    return SlicePositions(*_table(database, "places", query, types))


def series_traits(database: Database) -> SeriesTraits:
    query = (
        "SELECT image, modality, plane, technique, is_enhanced IS true, is_scout FROM hierarchy "
        "JOIN files ON files.id = file JOIN series ON series.id = hierarchy.series "
        "LEFT JOIN file_details USING (file) WHERE {}"
    )
    types = {"modality": "u8", "plane": "u8", "technique": "u8", "is_enhanced": "?", "is_scout": "?"}
    table = _table(database, "traits", query, types, lambda row: (row[0], *map(hash64, row[1:4]), *row[4:]))
    return SeriesTraits(*table)


def studies_of(database: Database, images: Ints, groups: Ints) -> Ints:
    """Numbers the studies of the ascending `images` from 0, given their patient groups.

    The files of a patient whose headers name no study, such as the volumes of a data set, make up one.
    """
    table = hierarchy(database)
    rows = np.searchsorted(table.image, images)
    studies = np.where(linkage_keys(database).study_uid[rows] != 0, table.study[rows], -1 - groups)
    return np.unique(studies, return_inverse=True)[1].astype(np.int32)


def linkage_keys(database: Database) -> LinkageKeys:
    def convert(row: Any) -> tuple[Any, ...]:
        return *row[:2], int.from_bytes(row[2][:8]), hash64(row[3]), hash64(row[4])

    query = (
        "SELECT image, is_generic, pixel_hash, series.uid, studies.uid FROM hierarchy "
        "JOIN images ON images.id = image JOIN series ON series.id = hierarchy.series "
        "JOIN studies ON studies.id = hierarchy.study WHERE {}"
    )
    types = {"is_generic": "?", "pixels": "u8", "series_uid": "u8", "study_uid": "u8"}
    return LinkageKeys(*_table(database, "marks", query, types, convert))


def image_patients(database: Database) -> ImagePatients:
    query = "SELECT image, patient, is_stated FROM image_patients WHERE {}"
    return ImagePatients(*_table(database, "owners", query, {"patient": "i4", "is_stated": "?"}))


def images_in_space(database: Database, space: int) -> Ints:
    """Returns the ids of the images that have an embedding in this space."""
    query = f"SELECT image FROM hierarchy JOIN vectors USING (image) WHERE space = {int(space)} AND {{}}"
    return _table(database, f"space{int(space)}", query, {})[0]


def field_column(database: Database, field: str) -> FieldColumn:
    """Returns the values of the label, the notes, a header field, a kept column, or `reports.FIELD`."""

    def update(cached: Arrays, spans: list[Span] | None) -> Arrays:
        codes = {text: code for code, text in enumerate(unpacked(cached["texts"]))} if cached else {}
        pairs = (
            (image, codes.setdefault(text, len(codes))) for image, text in _values_in(database, field, spans)
        )
        table = _spliced(cached, np.fromiter(pairs, [("image", "i4"), ("number", "i4")]), spans)
        texts = list(codes)
        used = sorted(np.flatnonzero(np.bincount(table["number"])).tolist(), key=texts.__getitem__)
        recoded = np.zeros(len(texts), np.int32)
        recoded[used] = np.arange(len(used))
        return table | {"number": recoded[table["number"]], "texts": packed([texts[n] for n in used])}

    table = _cached_table(database, f"field{hash64(field):x}", update, [field])
    return FieldColumn(table["image"], table["number"], unpacked(table["texts"]))


@lru_cache(1024)
def hash64(text: str) -> int:
    """Returns a 64-bit BLAKE2b hash of a text, or 0 if it is empty."""
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest()) if text else 0


def _values_in(database: Database, field: str, spans: list[Span] | None) -> Iterable[tuple[int, str]]:
    if field == reports.FIELD:
        has_any = database.value("SELECT 1 FROM reports LIMIT 1")
        return _rows(database, reports.TEXTS, spans) if has_any else ()
    images = None if spans is None else [image for first, last in spans for image in range(first, last + 1)]
    return field_values(database, field, images)


def _table(
    database: Database,
    name: str,
    query: str,
    types: dict[str, str],
    convert: Callable[[Any], tuple[Any, ...]] = tuple,
) -> list[np.ndarray]:
    """Returns `image` and the columns in `types`. The `{}` in `query` takes a condition on `image`."""
    record = np.dtype([("image", "i4"), *types.items()])

    def update(cached: Arrays, spans: list[Span] | None) -> Arrays:
        return _spliced(cached, np.fromiter(map(convert, _rows(database, query, spans)), record), spans)

    table = _cached_table(database, name, update, [])
    return [table[column] for column in ("image", *types)]


def _rows(database: Database, query: str, spans: list[Span] | None) -> Iterator[Any]:
    if spans is None:
        yield from database.execute(query.format("true"))
    for span in spans or ():
        yield from database.execute(query.format("image BETWEEN ?1 AND ?2"), *span)


def _cached_table(
    database: Database, name: str, update: Callable[[Arrays, list[Span] | None], Arrays], fields: list[str]
) -> Arrays:
    """Returns a table at the current revision, updating or rebuilding its file if that is stale.

    `update` gets the cached table and the spans that have changed since, or {} and None for a rebuild.
    `fields` are those whose values it holds.
    """
    derived = Derived(database.folder, "tables")
    revision = database.revision if fields else database.linkage_revision
    cached = derived.latest(name)
    if cached and cached["revision"] == revision:
        return cached
    spans = database.changes_since(str(cached["revision"]), fields) if cached else None
    max_changed = _MAX_SHARE_TO_UPDATE * (database.value("SELECT max(id) FROM images") or 0)
    if spans is None or sum(last - first + 1 for first, last in spans) > max_changed:
        cached, spans = {}, None
    return derived.save(name, revision, update(cached, spans))


def _spliced(cached: Arrays, fresh: np.ndarray, spans: list[Span] | None) -> Arrays:
    """Returns the cached rows outside the spans together with the fresh rows, sorted by image."""
    table = {name: fresh[name] for name in fresh.dtype.names or ()}
    if spans is not None:
        stays = np.ones(len(cached["image"]), bool)
        firsts, lasts = np.array(spans, np.int32).reshape(-1, 2).T
        stays[runs(np.searchsorted(cached["image"], firsts), np.searchsorted(cached["image"], lasts + 1))] = (
            False
        )
        table = {name: np.concatenate([cached[name][stays], column]) for name, column in table.items()}
    if (np.diff(table["image"]) >= 0).all():
        return table
    order = np.argsort(table["image"], kind="stable")
    return {name: column[order] for name, column in table.items()}
