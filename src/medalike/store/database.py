"""The archive's SQLite file: connections, transactions, format upgrades, and the change journal.

The file is in write-ahead-log mode, so any number of readers work beside one writer. Each change starts a new
revision, and the journal lists the images that changed in it. A derived file can therefore be updated from
those images alone.
"""

import hmac
import json
import os
import secrets
import sqlite3
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence, Sized
from contextlib import closing, contextmanager
from functools import cache, cached_property
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import quote

import numpy as np

from medalike import private
from medalike.errors import ArchiveError

if TYPE_CHECKING:
    from filelock import BaseFileLock

FORMAT = 3
FILE_NAME = "archive.sqlite"
IN_IDS = "IN (SELECT value FROM json_each(?1))"
"""SQL that tests membership of the JSON array given as the first parameter, which may have any length."""
FILE_TREE = "files JOIN series ON series.id = files.series JOIN studies ON studies.id = series.study"
"""SQL that joins each file to its series and study. Unlike the view `hierarchy`, it has overwritten ones."""

Span = tuple[int, int]
"""An inclusive range of image ids."""

_MIN_SQLITE = (3, 34)
_MAX_JOURNAL_SPANS = 20_000
_MAX_JOURNAL_ROWS = 100_000
_APPLICATION_ID = int.from_bytes(b"MdLk")
_SQL = Path(__file__).parent
_PAGE_BYTES = 16_384
_BUSY_SECONDS = 30
_PRAGMAS = (
    "cache_size = -16384",
    "foreign_keys = ON",
    "synchronous = NORMAL",
    "trusted_schema = OFF",
    "secure_delete = ON",
)


class Database:
    """The SQLite file in an archive's folder. Threads may share it: each gets its own connection."""

    def __init__(self, folder: Path, *, create: bool) -> None:
        if sqlite3.sqlite_version_info < _MIN_SQLITE:
            raise ArchiveError(
                f"This Python has SQLite {sqlite3.sqlite_version}, and medalike needs 3.34 or later; install "
                "it with a Python from uv, conda-forge or python.org."
            )
        self.folder = Path(os.path.realpath(folder))
        self._file = self.folder / FILE_NAME
        self._local = threading.local()
        self._connections: list[sqlite3.Connection] = []
        with self.translating_errors():
            if not self._file.exists():
                if not create:
                    raise ArchiveError(
                        f"There is no archive at {folder}; make one with 'medalike index', or give -a DIR."
                    )
                self._create()
            try:
                self._connect()
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        while self._connections:
            self._connections.pop().close()
        self._local = threading.local()

    def execute(self, sql: str, *parameters: object) -> sqlite3.Cursor:
        return self._connect().execute(sql, parameters)

    def execute_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        self._connect().executemany(sql, rows)

    def insert(self, sql: str, *parameters: object) -> int:
        """Inserts one row and returns its id, or 0 if `OR IGNORE` left it out."""
        cursor = self.execute(sql, *parameters)
        return (cursor.rowcount and cursor.lastrowid) or 0

    def column(self, sql: str, *parameters: object) -> list[Any]:
        """Returns the first column of every row."""
        return [row[0] for row in self.execute(sql, *parameters)]

    def value(self, sql: str, *parameters: object) -> Any:
        """Returns the first column of the first row, or None if there is no row."""
        return next(iter(self.column(sql, *parameters)), None)

    def values_for(self, sql: str, ids: Iterable[object]) -> set[Any]:
        """Returns the distinct values of the first column, with `IN_IDS` in the query standing for `ids`."""
        return set(self.column(sql, json.dumps(list(ids))))

    def setting(self, name: str) -> str | None:
        """Returns one of the archive's settings, or None if it is not set."""
        return cast(str | None, self.value("SELECT value FROM settings WHERE name = ?", name))

    def set_setting(self, name: str, value: str) -> None:
        self.execute("INSERT OR REPLACE INTO settings VALUES (?, ?)", name, value)

    @cached_property
    def secret(self) -> bytes:
        """The key of this archive's keyed hashes."""
        return bytes.fromhex(str(self.setting("secret")))

    def keyed_hash(self, kind: str, identifier: str) -> bytes:
        """Returns the form in which an identifier is stored: HMAC-SHA-256 (RFC 2104), cut to 16 bytes."""
        message = f"{kind}:{identifier.strip()}".encode(errors="surrogatepass")
        return hmac.digest(self.secret, message, "sha256")[:16]

    @property
    def revision(self) -> str:
        """A token that changes whenever anything that a search depends on changes."""
        return str(self.setting("revision"))

    @property
    def linkage_revision(self) -> str:
        """A token that changes with the images and their patients, but not with their labels."""
        return self.setting("ties revision") or self.revision

    def record_changes(self, images: Iterable[int], fields: Collection[str] | None = None) -> None:
        """Notes in the journal that these images changed, and starts a new revision.

        Call it whenever images become visible or hidden, or get other embeddings, patients or values. Give
        `fields` if nothing changed but the values of those.
        """
        if not (spans := _merge_spans([(image, image) for image in images])):
            return
        ended, labels_only = self.revision, fields is not None
        rows = [(ended, *span, labels_only) for span in spans]
        self.execute_many("INSERT INTO changes VALUES (NULL, ?, ?, ?, ?)", rows)
        self.execute("DELETE FROM changes WHERE id <= (SELECT max(id) FROM changes) - ?", _MAX_JOURNAL_ROWS)
        self.execute_many(
            "INSERT INTO changed_fields VALUES (?, ?)", [(ended, each) for each in fields or ()]
        )
        self._start_revision(labels_only)

    def record_everything_changed(self) -> None:
        """Empties the journal and starts a new revision, so that every derived file is rebuilt in full."""
        self.execute("DELETE FROM changes")
        self._start_revision(labels_only=False)

    def changes_since(self, revision: str, fields: Collection[str] = ()) -> list[Span] | None:
        """Returns ascending spans that cover each image changed since `revision`, or None if unknown.

        New values count only in these `fields`.
        """
        start = self.value("SELECT min(id) FROM changes WHERE revision = ?", revision)
        # The oldest revision may have lost some of its rows.
        if start is None or 1 < start == self.value("SELECT min(id) FROM changes"):
            return None
        # A revision that names no field was recorded in format 2, and may have changed any.
        in_fields = (
            f"(SELECT coalesce(max(field {in_list(fields)}), true) FROM changed_fields "
            "WHERE revision = changes.revision)"
        )
        query = f"SELECT first, last FROM changes WHERE id >= ? AND (NOT labels_only OR ? AND {in_fields})"
        return _merge_spans(self.execute(query, start, bool(fields), *fields).fetchall())

    @property
    def in_transaction(self) -> bool:
        return self._connect().in_transaction

    def checkpoint(self, wait_seconds: float) -> bool:
        """Moves the write-ahead log into the file. Returns False if a reader prevents that for too long."""
        self.execute(f"PRAGMA busy_timeout = {int(1000 * wait_seconds)}")
        try:
            return not self.value("PRAGMA main.wal_checkpoint(TRUNCATE)")
        finally:
            self.execute(f"PRAGMA busy_timeout = {1000 * _BUSY_SECONDS}")

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Opens a read transaction: a snapshot of the archive, which concurrent writes do not change."""
        with self._transaction("BEGIN"):
            yield

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Takes the write lock, upgrades an older format, and opens a write transaction."""
        with self.write_lock():
            with self.translating_errors():
                _upgrade(self._connect())
            with self._transaction("BEGIN IMMEDIATE"):
                yield

    @cached_property
    def _lock(self) -> "BaseFileLock":
        from filelock import FileLock

        lock = FileLock(self.folder / "writer.lock", mode=private.FILE_MODE)
        return cast("BaseFileLock", vars(self).setdefault("_lock", lock))  # threads may race here

    @contextmanager
    def write_lock(self) -> Iterator[None]:
        """Keeps other writers out. The operating system frees the lock if its holder is killed."""
        from filelock import Timeout

        with self.translating_errors():
            try:
                held = self._lock.acquire(timeout=1)
            except Timeout:
                raise ArchiveError(
                    "Another medalike command is writing to this archive; try again when it has finished."
                ) from None
        with held:
            yield

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        """Turns damage, a full disk and other failures of the storage into an `ArchiveError`."""
        try:
            yield
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise ArchiveError(f"{self._file} is damaged; restore a backup, or index anew.") from error
            if isinstance(error, sqlite3.OperationalError) and code != sqlite3.SQLITE_ERROR:
                raise self._unusable(str(error)) from error
            raise
        except BrokenPipeError:
            raise  # the reader of standard output has closed it, which is no fault of the archive
        except OSError as error:
            raise self._unusable(error.strerror or str(error)) from error

    def _start_revision(self, labels_only: bool) -> None:
        # Not a counter: a restored backup would count to the same number with other contents.
        revision = secrets.token_hex(8)
        self.set_setting("revision", revision)
        if not labels_only:
            self.set_setting("ties revision", revision)

    def _unusable(self, cause: str) -> ArchiveError:
        return ArchiveError(
            f"The archive {self.folder} cannot be used ({cause}); see that its disk is local, writable and "
            "not full, then run the command again, which keeps what was stored."
        )

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[None]:
        """Opens a transaction, or joins the one that this thread already has open."""
        with self.translating_errors():
            connection = self._connect()
            if connection.in_transaction:
                yield
                return
            connection.execute(begin)
            with connection:
                if self._local.has_stand_ins and _format(connection) >= FORMAT:
                    # Statements that were prepared before the upgrade would go on reading the stand-ins.
                    connection.execute("COMMIT")
                    connection.execute("DETACH stand_in")
                    self._local.has_stand_ins = False
                    connection.execute(begin)
                yield

    def _connect(self) -> sqlite3.Connection:
        """Returns this thread's connection, and opens it on first use."""
        connection: sqlite3.Connection | None = getattr(self._local, "connection", None)
        if connection is None:
            # A write-ahead log cannot be opened on read-only media, where nothing can change anyway.
            is_immutable = not os.access(self.folder, os.W_OK) and not Path(f"{self._file}-wal").exists()
            address = f"{file_uri(self._file)}?{'immutable=1' if is_immutable else 'mode=rw'}"
            connection = sqlite3.connect(
                address, _BUSY_SECONDS, uri=True, isolation_level=None, check_same_thread=False
            )
            self._connections.append(connection)
            self._check_format(connection)
            for pragma in _PRAGMAS:
                connection.execute(f"PRAGMA {pragma}")
            self._local.has_stand_ins = _format(connection) < FORMAT
            if self._local.has_stand_ins:
                connection.executescript(_stand_ins())
            connection.executescript(_views())
            self._local.connection = connection
        return connection

    def _check_format(self, connection: sqlite3.Connection) -> None:
        if connection.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise ArchiveError(f"{self._file} is not a medalike archive; give another folder with -a.")
        if (found := _format(connection)) > FORMAT:
            raise ArchiveError(
                f"This archive has format {found}, and this medalike reads up to {FORMAT}; upgrade medalike."
            )

    def _create(self) -> None:
        """Creates the file atomically, readable by its owner alone."""
        private.make_folder(self.folder)
        with self.write_lock():
            if self._file.exists():
                return
            temporary = self._file.with_suffix(".new")
            temporary.unlink(missing_ok=True)
            private.open_file(temporary).close()
            connection = sqlite3.connect(temporary, isolation_level=None)
            try:
                connection.executescript(
                    f"""PRAGMA page_size = {_PAGE_BYTES}; PRAGMA journal_mode = MEMORY;
                    PRAGMA application_id = {_APPLICATION_ID};"""
                )
                _upgrade(connection)
                connection.executescript(
                    f"""INSERT INTO settings VALUES ('secret', '{secrets.token_hex(32)}'), ('revision', '0');
                    PRAGMA journal_mode = WAL;"""
                )
            finally:
                connection.close()
            temporary.replace(self._file)


def file_uri(path: PurePath) -> str:
    """Returns an absolute path as a URI. SQLite refuses the host that `Path.as_uri` makes of a UNC path."""
    text = quote(os.fsencode(path.as_posix()), safe="/:")
    return f"file://{text}" if text.startswith("/") else f"file:///{text}"


def in_list(values: Sized) -> str:
    """Returns `IN (?, ?, ...)`. With a subquery instead, SQLite would compute the whole of a view first."""
    return f"IN ({', '.join('?' * len(values))})"


@cache
def field_values_query(join: str) -> str:
    """Returns the query of the view `field_values`, with this kind of join."""
    return (_SQL / "field_values.sql").read_text("utf-8").format(join=join)


@cache
def _views() -> str:
    field_values = f"CREATE TEMP VIEW field_values AS {field_values_query('JOIN')};"
    return (_SQL / "views.sql").read_text("utf-8") + field_values


@cache
def _stand_ins() -> str:
    """Returns SQL that attaches an empty copy of every table, which serves where the file lacks its own."""
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as blank:
        _upgrade(blank)
        tables = blank.execute(
            "SELECT sql FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
        )
        creations = "".join(sql.replace("TABLE ", "TABLE stand_in.", 1) + ";" for (sql,) in tables)
    return f"ATTACH ':memory:' AS stand_in; {creations}"


def _format(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def _upgrade(connection: sqlite3.Connection) -> None:
    """Applies the migrations that the file lacks, each in one transaction."""
    for number in range(_format(connection) + 1, FORMAT + 1):
        script = (_SQL / "formats" / f"{number}.sql").read_text("utf-8")
        with connection:
            connection.executescript(f"BEGIN IMMEDIATE; {script}; PRAGMA user_version = {number};")


def _merge_spans(spans: Sequence[Span]) -> list[Span]:
    """Merges overlapping and adjacent spans. If too many remain, the narrowest gaps are closed too."""
    if len(spans) < 2:
        return list(spans)
    firsts, lasts = np.sort(np.array(spans), axis=0).T
    gaps = firsts[1:] - lasts[:-1]
    widest = np.argsort(-gaps, kind="stable")[: _MAX_JOURNAL_SPANS - 1]
    cuts = np.sort(widest[gaps[widest] > 1])
    return list(zip(firsts[np.r_[0, cuts + 1]].tolist(), lasts[np.r_[cuts, -1]].tolist(), strict=True))
