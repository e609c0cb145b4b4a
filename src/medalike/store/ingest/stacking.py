"""Makes one series of a folder's numbered pictures, and parts them again.

A picture has no header that names its series, so it is stored with a series and a study of its own. Stacked
pictures share the first one's, and have their number as their instance number.
"""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from medalike.store.database import IN_IDS, Database
from medalike.store.ingest.patients import copy_labels, delete_if_empty
from medalike.store.locations import prefix_range

_STATE = "stacks"
_PICTURES = (
    "images JOIN files ON files.id = images.file JOIN series ON series.id = files.series "
    "JOIN studies ON studies.id = series.study JOIN locations ON locations.file = files.id"
)
_IS_BARE = "frame_count = 1 AND series.uid || studies.uid || modality = '' AND patient IS NULL"


class Picture(NamedTuple):
    """A stored file of one frame, whose header says nothing of its series. All numbers are row ids."""

    path: str
    image: int
    file: int
    series: int
    is_stacked: bool
    is_generic: bool
    size: tuple[int, int]
    patients: frozenset[str]
    """Those whom label tables name."""


def changed_folders(database: Database) -> list[str]:
    """Returns the folders whose pictures have come, gone or got other patients since `mark_current`."""
    if (seen := database.setting(_STATE)) == database.linkage_revision:
        return []
    spans = database.changes_since(seen) if seen else None
    query = f"SELECT path FROM {_PICTURES} WHERE images.id BETWEEN ? AND ? AND {_IS_BARE}"
    spans = [(0, 2**62)] if spans is None else spans
    paths = (path for span in spans for (path,) in database.execute(query, *span))
    return sorted(map(os.fsdecode, set(map(os.path.dirname, paths))))


def mark_current(database: Database) -> None:
    database.set_setting(_STATE, database.linkage_revision)


def pictures_in(database: Database, folder: str) -> Iterator[Picture]:
    """Yields the pictures that lie directly in a folder. One that has copies counts at its first path."""
    start, end = prefix_range(os.path.join(folder, ""))  # noqa: PTH118
    rows = database.execute(
        "SELECT path, images.id, files.id, series.id, instance_number NOT NULL, is_generic, width, height, "
        "(SELECT group_concat(patient) FROM stated_patients WHERE image = images.id) "
        f"FROM {_PICTURES} WHERE path >= ?1 AND path < ?2 AND {_IS_BARE} "
        "AND NOT instr(substr(path, length(?1) + 1), ?3) "
        "AND path = (SELECT min(path) FROM locations other WHERE other.file = files.id)",
        *(start, end, os.fsencode(os.sep)),
    )
    for path, image, file, series, is_stacked, is_generic, *size, patients in rows:
        named = frozenset(patients.split(",") if patients else ())
        yield Picture(os.fsdecode(path), image, file, series, is_stacked, is_generic, tuple(size), named)


def stack(database: Database, pictures: Sequence[Picture], numbers: Iterable[int]) -> None:
    """Puts unstacked pictures in the first one's series and study, with what was said of their own."""
    series, study = pictures[0].series, _study_of(database, pictures[0].series)
    database.execute_many(
        "UPDATE files SET series = ?, instance_number = ? WHERE id = ?",
        [(series, number, each.file) for each, number in zip(pictures, numbers, strict=True)],
    )
    for each in pictures[1:]:
        own_study = _study_of(database, each.series)
        copy_labels(database, "series", each.series, series)
        copy_labels(database, "study", own_study, study)
        database.execute("UPDATE report_links SET study = ? WHERE study = ?", study, own_study)
        delete_if_empty(database, "series", each.series)
        delete_if_empty(database, "studies", own_study)
    database.record_changes(each.image for each in pictures)


def unstack(database: Database, series: int) -> None:
    """Gives each picture of a stack a series and a study of its own again, with the stack's labels."""
    files = database.column("SELECT id FROM files WHERE series = ? ORDER BY id", series)
    study = _study_of(database, series)
    database.execute("UPDATE files SET instance_number = NULL WHERE series = ?", series)
    for file in files[1:]:
        own_study = database.insert("INSERT INTO studies (uid, date) VALUES ('', '')")
        own_series = database.insert("INSERT INTO series VALUES (NULL, ?, '', '', '', '')", own_study)
        copy_labels(database, "series", series, own_series)
        copy_labels(database, "study", study, own_study)
        database.execute(
            "INSERT INTO report_links SELECT DISTINCT report, ?, NULL FROM report_links WHERE study = ?",
            *(own_study, study),
        )
        database.execute("UPDATE files SET series = ? WHERE id = ?", own_series, file)
    database.record_changes(database.column(f"SELECT id FROM images WHERE file {IN_IDS}", json.dumps(files)))


def _study_of(database: Database, series: int) -> int:
    return int(database.value("SELECT study FROM series WHERE id = ?", series))
