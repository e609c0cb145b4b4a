"""Compares what a scan sees with what is stored. The lists lie on disk, so memory stays flat."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from medalike.store.database import Database
from medalike.store.entries import Location

_PAGE = 1000
_UNDER = "(path = ?1 OR (path > ?2 AND path < ?3))"
_VANISHED = f"{_UNDER} AND path NOT IN (SELECT path FROM seen)"


def sources(database: Database) -> list[str]:
    return [os.fsdecode(root) for root in database.column("SELECT root FROM sources ORDER BY root")]


def add_source(database: Database, root: str) -> None:
    database.execute("INSERT OR IGNORE INTO sources VALUES (?)", os.fsencode(root))


def _bounds(root: str) -> tuple[bytes, bytes, bytes]:
    folder = os.fsencode(root.rstrip(os.sep))
    return os.fsencode(root), folder + os.sep.encode(), folder + bytes([ord(os.sep) + 1])


class Scan:
    """The files seen in one run, and which of them need reading to fill `spaces`."""

    def __init__(self, database: Database, spaces: Sequence[int], *, retry_skipped: bool) -> None:
        self._database = database
        self._spaces = spaces
        self._retry_skipped = retry_skipped
        database.execute("DROP TABLE IF EXISTS temp.seen")
        database.execute("CREATE TEMP TABLE seen (path BLOB UNIQUE, size, modified, to_read)")

    def see(self, location: Location, *, readable: bool = True) -> None:
        path, to_read = os.fsencode(location.path), readable and self._needs_reading(location)
        self._database.execute("INSERT OR IGNORE INTO seen VALUES (?, ?, ?, ?)", path, *location[1:], to_read)

    def count_to_read(self) -> int:
        return int(self._database.value("SELECT count(*) FROM seen WHERE to_read"))

    def count_unchanged(self) -> int:
        return self._count("NOT to_read AND skipped IS NULL")

    def count_skipped(self) -> int:
        return self._count("skipped IS NOT NULL")

    def to_read(self) -> Iterator[Location]:
        last = 0
        query = f"SELECT rowid, path, size, modified FROM seen WHERE to_read AND rowid > ? LIMIT {_PAGE}"
        while page := self._database.execute(query, last).fetchall():
            last = page[-1][0]
            yield from (Location(os.fsdecode(path), size, modified) for _, path, size, modified in page)

    def settle(self, roots: Sequence[str]) -> int:
        """Counts the indexed files that have vanished, which stay. To be called once the rest are read.

        A vanished place is forgotten if it held no image, or if its file is elsewhere in that source.
        """
        missing, named = 0, set(map(Path, roots))
        for root in roots:
            elsewhere = (
                f"SELECT file FROM locations JOIN seen USING (path) WHERE {_UNDER} AND skipped IS NULL"
            )
            self._database.execute(
                f"DELETE FROM locations WHERE {_VANISHED} AND (file IS NULL OR file IN ({elsewhere}))",
                *_bounds(root),
            )
            if named.isdisjoint(Path(root).parents):
                missing += self._database.value(
                    f"SELECT count(*) FROM locations WHERE {_VANISHED}", *_bounds(root)
                )
        return missing

    def _count(self, condition: str) -> int:
        return int(
            self._database.value(f"SELECT count(*) FROM seen JOIN locations USING (path) WHERE {condition}")
        )

    def _needs_reading(self, location: Location) -> bool:
        stored = self._database.execute(
            "SELECT skipped, (SELECT count(*) FROM vectors WHERE space IN (SELECT value FROM json_each(?)) "
            "AND image = (SELECT min(id) FROM images WHERE images.file = locations.file)) "
            "FROM locations WHERE path = ? AND size = ? AND modified = ?",
            *(json.dumps(self._spaces), os.fsencode(location.path), location.size, location.modified),
        ).fetchone()
        if stored is None:
            return True
        skipped, spaces_filled = stored
        return self._retry_skipped if skipped else bool(spaces_filled < len(self._spaces))
