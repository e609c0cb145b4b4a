"""Overwrites the unused bytes of a SQLite file with zeros, where they lie.

`secure_delete` zeroes a row when it is deleted. But a b-tree moves rows between its pages as it grows and
shrinks, and the copies that this leaves behind outlive the row. VACUUM removes them by writing the whole file
twice. This reads the pages instead, and writes only those that need it, as SQLite's own `scrub.c` does to a
copy. It follows https://www.sqlite.org/fileformat.html, and changes no byte that SQLite reads, so readers are
not disturbed and a kill does no harm.

It runs as a script, with the standard library alone: a process that closes a file loses all its POSIX locks
on it, SQLite's among them.

    python free_space.py FILE URI [ROOT PAGE OF A TREE WHOSE LEAVES ARE LEFT UNREAD]...
"""

import os
import sqlite3
import struct
import sys
from collections.abc import Collection, Iterator
from contextlib import closing
from io import FileIO
from pathlib import Path

DAMAGED = 3
"""The exit status if a page is not as the format says. That page is left as it is."""

_FILE_HEADER_BYTES = 100
_HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}
"""By the type of page: interior and leaf pages, of an index and of a table."""
_LEAF_HEADER_BYTES = 8
_PAGES_AHEAD = 256
_PAGE_HEADER = struct.Struct(">BHHH")


class DamagedPageError(Exception):
    """A page is not as the format says, so its unused bytes cannot be told from the rest."""


class _Pages:
    """The pages of a file, numbered from 1. Each may be met only once."""

    def __init__(self, file: FileIO) -> None:
        self._file = file
        size, self._first_trunk = struct.unpack(">16xH14xI", file.read(36))
        self._size = 65536 if size == 1 else size
        self._is_met = bytearray(os.fstat(file.fileno()).st_size // self._size + 1)
        self._zeros = bytes(self._size)

    def zero_tree(self, root: int, *, with_leaves: bool) -> None:
        """Goes down a b-tree level by level, each in the order of the file. All leaves are equally deep."""
        level = [root]
        while level:
            first, *rest = sorted(level)
            level = self._zero_page(first)
            if level or with_leaves:
                level += [child for number in self._prefetched(rest) for child in self._zero_page(number)]
            else:
                for number in rest:
                    self._meet(number)

    def zero_freelist(self) -> None:
        """Call it last. It finds work only if another program has deleted rows without `secure_delete`."""
        trunk = self._first_trunk
        while trunk:
            page = self._read(trunk)
            following, count = struct.unpack_from(">II", page)
            leaves = struct.unpack_from(f">{count}I", page, 8)
            self._zero(trunk, page, [(8 + 4 * count, self._size)])
            for leaf in sorted(leaves):
                self._zero(leaf, self._read(leaf), [(0, self._size)])
            trunk = following

    def _prefetched(self, numbers: list[int]) -> Iterator[int]:
        """Yields pages that the disk was asked for beforehand. They lie too far apart for its read-ahead."""
        for start in range(0, len(numbers), _PAGES_AHEAD):
            if hasattr(os, "posix_fadvise"):
                for number in numbers[start + _PAGES_AHEAD : start + 2 * _PAGES_AHEAD]:
                    offset = (number - 1) * self._size
                    os.posix_fadvise(self._file.fileno(), offset, self._size, os.POSIX_FADV_WILLNEED)
            yield from numbers[start : start + _PAGES_AHEAD]

    def _zero_page(self, number: int) -> list[int]:
        """Zeroes the unallocated region and the freeblocks of a b-tree page, and returns its children."""
        page, start = self._read(number), _FILE_HEADER_BYTES if number == 1 else 0
        kind, freeblock, count, content = _PAGE_HEADER.unpack_from(page, start)
        if kind not in _HEADER_BYTES:
            raise DamagedPageError
        pointers, content = start + _HEADER_BYTES[kind], content or 65536
        unused = [(pointers + 2 * count, content), *self._freeblocks(page, freeblock, content)]
        is_leaf, is_clean = _HEADER_BYTES[kind] == _LEAF_HEADER_BYTES, self._is_clean(page, unused)
        if is_leaf and is_clean:
            return []
        cells = struct.unpack_from(f">{count}H", page, pointers)
        if not is_clean:
            if any(first <= cell < end for first, end in unused for cell in cells):
                raise DamagedPageError
            self._zero(number, page, unused)
        return [] if is_leaf else [int.from_bytes(page[at : at + 4]) for at in (*cells, pointers - 4)]

    def _freeblocks(self, page: bytes, start: int, earliest: int) -> Iterator[tuple[int, int]]:
        while start:
            following, size = struct.unpack_from(">HH", page, start)
            if start < earliest:
                raise DamagedPageError
            yield start + 4, (earliest := start + size)
            start = following

    def _is_clean(self, page: bytes, unused: list[tuple[int, int]]) -> bool:
        if not all(first <= end <= self._size for first, end in unused):
            raise DamagedPageError
        return all(self._zeros.startswith(page[first:end]) for first, end in unused)

    def _zero(self, number: int, page: bytes, unused: list[tuple[int, int]]) -> None:
        for first, end in unused:
            if not self._is_clean(page, [(first, end)]):
                self._file.seek((number - 1) * self._size + first)
                if self._file.write(self._zeros[first:end]) != end - first:
                    raise OSError("a write was cut short")

    def _read(self, number: int) -> bytes:
        self._meet(number)
        self._file.seek((number - 1) * self._size)
        return self._file.read(self._size)

    def _meet(self, number: int) -> None:
        if not 0 < number < len(self._is_met) or self._is_met[number]:
            raise DamagedPageError
        self._is_met[number] = True


def zero_unused(path: str, uri: str, without_leaves: Collection[int]) -> None:
    """Holds SQLite's write lock itself, so that it stays safe if the process that started it is killed."""
    with FileIO(path, "r+") as file, closing(sqlite3.connect(uri, uri=True)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        if (log := Path(f"{path}-wal")).exists() and log.stat().st_size:
            raise OSError("another program is writing to it")
        roots = [root for (root,) in connection.execute("SELECT rootpage FROM sqlite_master WHERE rootpage")]
        pages = _Pages(file)
        for root in (1, *roots):
            pages.zero_tree(root, with_leaves=root not in without_leaves)
        pages.zero_freelist()
        os.fsync(file.fileno())


if __name__ == "__main__":
    try:
        zero_unused(sys.argv[1], sys.argv[2], set(map(int, sys.argv[3:])))
    except (DamagedPageError, struct.error):
        sys.exit(DAMAGED)
    except (OSError, sqlite3.Error) as error:
        sys.exit(getattr(error, "strerror", None) or str(error))
