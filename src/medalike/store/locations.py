"""Where files lie: their paths or URLs, the indexed sources, and the indexed parts of each PACS.

Paths are stored as bytes, since a file name need not be valid text. In byte order, everything under a folder
is one range of the index.
"""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from medalike.imaging import containers
from medalike.sources import addresses
from medalike.sources.addresses import QueryFilter, is_url
from medalike.store.database import Database

EXTENSIONS = re.compile(r"(\.(dcm|jpe?g|nii|ome|png|tiff?))?(\.[a-z]\w{0,4})?(\.gz)?$", re.IGNORECASE)
"""What follows a file's stem. Other words between dots belong to it, as in `Smith.John.jpg`."""

_VIEWER = "viewer_url"


class PacsScope(NamedTuple):
    """A PACS, or the part of one that a filter selects."""

    root: str
    query_filter: QueryFilter

    def __str__(self) -> str:
        return f"{self.root} {self.query_filter}".strip()

    @property
    def _row(self) -> tuple[str, str, str, str]:
        root, query = self
        return root, ",".join(query.modalities), query.since, query.until


def pacs_scopes(database: Database) -> dict[PacsScope, str | None]:
    """Returns each indexed part of a PACS, with the reason why it is incomplete, or None."""
    rows = database.execute("SELECT root, modalities, since, until, problem FROM pacs_scopes")
    return {
        PacsScope(root, QueryFilter(tuple(filter(None, modalities.split(","))), since, until)): problem
        for root, modalities, since, until, problem in rows
    }


def record_pacs_scope(database: Database, scope: PacsScope, problem: str | None) -> None:
    """Records how indexing a part of a PACS ended. A complete part replaces the narrower ones in it."""
    for other in [] if problem else pacs_scopes(database):
        if other.root == scope.root and scope.query_filter.covers(other.query_filter):
            query = "DELETE FROM pacs_scopes WHERE (root, modalities, since, until) = (?, ?, ?, ?)"
            database.execute(query, *other._row)
    database.execute("INSERT OR REPLACE INTO pacs_scopes VALUES (?, ?, ?, ?, ?)", *scope._row, problem)


def set_viewer(database: Database, template: str) -> None:
    """Stores the template of the links that open a case in the user's own viewer."""
    database.set_setting(_VIEWER, template)


def viewer_template(database: Database) -> str | None:
    return database.setting(_VIEWER)


def viewer_url(database: Database, template: str, file: int) -> str | None:
    """Returns the viewer link for the first of a file's locations that has one."""
    links = (addresses.viewer_url(template, location) for location in paths_of(database, file))
    return next(filter(None, links), None)


def is_unchanged_pacs_copy(database: Database, path: str) -> bool:
    """Returns whether a file that a PACS also holds still has its indexed size and modification time.

    Such a file may be stored under the digest of the PACS's copy, so its own digest cannot be checked.
    """
    try:
        status = containers.file_status(path)
    except OSError:
        return False
    file = database.value(
        "SELECT file FROM locations WHERE path = ? AND size = ? AND modified = ? AND skipped IS NULL",
        *(os.fsencode(path), *status),
    )
    return file is not None and any(map(is_url, paths_of(database, file)))


def paths_of(database: Database, file: int) -> list[str]:
    """Returns the sorted paths and URLs of a file."""
    paths = database.column("SELECT path FROM locations WHERE file = ? ORDER BY path", file)
    return list(map(os.fsdecode, paths))


def prefix_range(prefix: str) -> tuple[bytes, bytes]:
    """Returns the half-open range of the stored paths that start with `prefix`."""
    # No file name is as long as the bytes that are added.
    return os.fsencode(prefix), os.fsencode(prefix) + b"\xff" * 256


def subtree(path: str) -> tuple[bytes, bytes, bytes]:
    """Returns the parameters with which `in_subtree` selects a path and everything under it."""
    return os.fsencode(path), *prefix_range(path.rstrip(_separator(path)) + _separator(path))


def in_subtree(column: str = "path") -> str:
    """Returns an SQL condition on a column of paths, whose parameters come from `subtree`."""
    return f"({column} = ?1 OR ({column} >= ?2 AND {column} < ?3))"


def is_recorded(database: Database, path: str) -> bool:
    """Returns whether a file at this path is indexed, or listed as skipped."""
    return bool(database.value("SELECT 1 FROM locations WHERE path = ?", os.fsencode(path)))


def holds_images(database: Database, path: str) -> bool:
    """Returns whether an indexed file lies at this path or under it."""
    query = f"SELECT 1 FROM locations WHERE {in_subtree()} AND +file IS NOT NULL LIMIT 1"
    return bool(database.value(query, *subtree(path)))


def path_and_parents(path: str) -> Iterator[str]:
    """Yields the path, then each folder above it. The folders of a URL include its series and study."""
    while path:
        yield path
        path = path.rpartition(_separator(path))[0]


def sources(database: Database) -> list[str]:
    """Returns the sorted folders and files that were given to `index`."""
    return [os.fsdecode(root) for root in database.column("SELECT root FROM sources ORDER BY root")]


def add_source(database: Database, root: str) -> None:
    database.execute("INSERT OR IGNORE INTO sources VALUES (?)", os.fsencode(root))


def add_mount_point(database: Database, folder: str) -> None:
    database.execute("INSERT OR IGNORE INTO mount_points VALUES (?)", database.keyed_hash("folder", folder))


def was_mount_point(database: Database, folder: str) -> bool:
    query = "SELECT 1 FROM mount_points WHERE folder = ?"
    return bool(database.value(query, database.keyed_hash("folder", folder)))


def _separator(path: str) -> str:
    return "/" if is_url(path) else os.sep
