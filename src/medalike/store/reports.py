"""Report files: their stored text, and the studies and files that each is about.

Text is stored only once a report is linked to something, so that `forget` can always reach it.
"""

import json
import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from medalike.store import locations
from medalike.store.database import IN_IDS, Database, in_list
from medalike.store.entries import Location
from medalike.store.identity import header_id

NOT_STORED = "path NOT IN (SELECT path FROM reports)"
"""SQL that tells the skipped locations that were of no use from those that are reports."""
FIELD = "report files"
"""The field that holds the texts of report files. No kept column can be called so, as it has a space."""
TEXTS = (
    "SELECT DISTINCT image, text FROM hierarchy CROSS JOIN report_links link "
    "ON link.study = hierarchy.study OR link.file = hierarchy.file JOIN reports ON reports.id = report "
    "WHERE {} ORDER BY image, path"
)
"""SQL for the reports of images. The `{}` takes a condition on `image`."""

_IS_GONE = "path NOT IN (SELECT path FROM locations)"
_STRUCTURED = "%is a structured report, not an image%"
_OUTDATED = (
    "The images of this report were replaced; if it is about the new ones, save it again or give "
    "--retry-skipped."
)


class Candidate(NamedTuple):
    """A skipped file that may be a report."""

    location: Location
    is_structured: bool
    is_stored: bool
    """Whether its text is stored as it is now."""


class Subjects(NamedTuple):
    """The row ids of what a report is about."""

    studies: frozenset[int] = frozenset()
    files: frozenset[int] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.studies or self.files)


class Neighbour(NamedTuple):
    """An indexed file near a report."""

    path: str
    file: int
    study: int
    study_uid: str
    patient: int | None


def candidates(database: Database) -> list[Candidate]:
    """Returns the text files and Structured Reports that `index` has passed over."""
    rows = database.execute(
        "SELECT path, locations.size, locations.modified, skipped LIKE ?1, "
        "(reports.size, reports.modified) IS (locations.size, locations.modified) "
        "FROM locations LEFT JOIN reports USING (path) WHERE skipped IS NOT NULL AND +file IS NULL "
        "AND locations.size IS NOT NULL AND (skipped LIKE ?1 OR CAST(path AS TEXT) LIKE '%.txt') "
        "AND skipped != ?2 ORDER BY path",
        _STRUCTURED,
        _OUTDATED,
    )
    return [Candidate(Location(os.fsdecode(row[0]), *row[1:3]), bool(row[3]), bool(row[4])) for row in rows]


def neighbours(database: Database, prefix: str, limit: int) -> list[Neighbour]:
    """Returns up to `limit` of the indexed files whose paths start with `prefix`."""
    rows = database.execute(
        "SELECT path, file, study, studies.uid, coalesce(studies.patient, (SELECT min(stated.patient) "
        "FROM images JOIN stated_patients stated ON image = images.id WHERE images.file = files.id)) "
        "FROM locations CROSS JOIN files ON files.id = file JOIN series ON series.id = series "
        "JOIN studies ON studies.id = study WHERE path >= ? AND path < ? LIMIT ?",
        *(*locations.prefix_range(prefix), limit),
    )
    return [Neighbour(os.fsdecode(row[0]), *row[1:]) for row in rows]


def studies_with(database: Database, *, uid: str = "", accession: str = "", patient_id: str = "") -> Subjects:
    """Returns the studies with this UID or else this accession number, if they are one patient's.

    Real UIDs and numbers repeat, so a study under another id than `patient_id` does not count.
    """
    key = database.keyed_hash("patient", patient_id) if header_id(patient_id) else None
    number = database.keyed_hash("accession", accession) if header_id(accession) else None
    query = (
        "SELECT studies.id, patient, accession FROM studies LEFT JOIN patients ON patients.id = patient "
        "WHERE {} = ?1 AND (?2 IS NULL OR key IS NULL OR key = ?2)"
    )
    found = database.execute(query.format("uid"), uid or None, key).fetchall()
    found = [row for row in found if row[2] == number] or found
    found = found or database.execute(query.format("accession"), number, key).fetchall()
    return Subjects(frozenset(row[0] for row in found if len({row[1] for row in found}) == 1))


def subjects_of(database: Database, path: str) -> Subjects:
    query = "SELECT study, file FROM reports JOIN report_links ON report = id WHERE path = ?"
    rows = database.execute(query, os.fsencode(path)).fetchall()
    return Subjects(*(frozenset(row[n] for row in rows) - {None} for n in range(2)))


def store(database: Database, location: Location, text: str, subjects: Subjects) -> list[int]:
    """Stores a report in place of any from that path, and returns the images whose reports changed.

    It also replaces a report on the same subjects whose file has gone, as after a move.
    """
    links = [*((study, None) for study in subjects.studies), *((None, file) for file in subjects.files)]
    gone = database.column(
        "SELECT path FROM report_links JOIN reports ON id = report WHERE (study = ? OR file = ?) "
        f"AND {_IS_GONE}",
        *links[0],
    )
    changed = drop(database, [location.path, *map(os.fsdecode, gone)])
    report = database.insert(
        "INSERT INTO reports VALUES (NULL, ?, ?, ?, ?)", os.fsencode(location.path), *location[1:], text
    )
    database.execute_many(f"INSERT INTO report_links VALUES ({report}, ?, ?)", links)
    return changed + images_of(database, subjects)


def drop(database: Database, paths: Iterable[str]) -> list[int]:
    """Deletes the reports from these paths, and returns the images that they were about."""
    images = []
    for path in paths:
        if subjects := subjects_of(database, path):
            images += images_of(database, subjects)
            database.execute("DELETE FROM reports WHERE path = ?", os.fsencode(path))
    return images


def drop_shared(database: Database) -> int:
    """Deletes the reports of folders that turn out to hold several patients, and returns their number."""
    query = (
        "SELECT path FROM reports WHERE id IN (SELECT report FROM report_links GROUP BY report "
        "HAVING count(study) > 1) AND 1 < (SELECT count(DISTINCT coalesce(patient, "
        "(SELECT min(stated.patient) FROM stated_patients stated WHERE stated.image = hierarchy.image))) "
        "FROM report_links CROSS JOIN hierarchy USING (study) WHERE report = reports.id)"
    )
    paths = list(map(os.fsdecode, database.column(query)))
    database.record_changes(drop(database, paths), [FIELD])
    return len(paths)


def are_one_case(database: Database, one: Subjects, other: Subjects) -> bool:
    """Returns whether the two share a picture or a header's patient. Overwritten files count too."""
    query = (
        "SELECT pixel_hash, patient FROM studies JOIN series ON study = studies.id "
        "JOIN files ON series = series.id JOIN images ON file = files.id WHERE {}.id " + IN_IDS
    )
    first, second = (
        {
            value
            for table, rows in (("studies", each.studies), ("files", each.files))
            for row in database.execute(query.format(table), json.dumps(list(rows)))
            for value in row
        }
        for each in (one, other)
    )
    return bool(first & second - {None})


def set_aside(database: Database, path: str, reason: str = _OUTDATED) -> list[int]:
    """Records why a file is no report on the stored images, and drops any earlier text of it."""
    database.execute("UPDATE locations SET skipped = ? WHERE path = ?", reason, os.fsencode(path))
    return drop(database, [path])


def drop_missing(database: Database, roots: Sequence[str]) -> int:
    """Deletes the reports under `roots` whose files the last scan did not find, and returns their number."""
    query = f"SELECT path FROM reports WHERE {locations.in_subtree()} AND {_IS_GONE}"
    paths = {os.fsdecode(path) for root in roots for path in database.column(query, *locations.subtree(root))}
    database.record_changes(drop(database, paths), [FIELD])
    return len(paths)


def images_of(database: Database, subjects: Subjects) -> list[int]:
    return [
        image
        for level, rows in (("study", subjects.studies), ("file", subjects.files))
        for row in rows
        for image in database.column(f"SELECT image FROM hierarchy WHERE {level} = ?", row)
    ]


def texts_of(database: Database, images: Sequence[int]) -> dict[int, list[str]]:
    """Returns the reports of those of a few hundred images that have any."""
    found: dict[int, list[str]] = {}
    for image, text in database.execute(TEXTS.format(f"image {in_list(images)}"), *images):
        found.setdefault(image, []).append(text)
    return found


def paths_about(database: Database, files: set[int], studies: set[int]) -> set[bytes]:
    """Returns the paths of the reports on these files, on their studies, or on these studies."""
    theirs = f"SELECT study FROM files JOIN series ON series.id = series WHERE files.id {IN_IDS}"
    query = "SELECT path FROM report_links JOIN reports ON id = report WHERE {} " + IN_IDS
    studies = studies | database.values_for(theirs, files)
    return database.values_for(query.format("file"), files) | database.values_for(
        query.format("study"), studies
    )


def erase_traces(database: Database, paths: set[bytes]) -> list[str]:
    """Deletes the locations of those of these reports that went with their subjects. Returns their paths."""
    gone = [(path,) for path in paths if not database.value("SELECT 1 FROM reports WHERE path = ?", path)]
    database.execute_many("DELETE FROM locations WHERE path = ? AND file IS NULL", gone)
    database.execute_many("DELETE FROM sources WHERE root = ?", gone)
    return [os.fsdecode(path) for (path,) in gone]
