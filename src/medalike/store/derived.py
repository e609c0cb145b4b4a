"""Search files and fitted models: plain arrays made from the database, and made again when stale."""

import os
import re
import secrets
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote

import numpy as np

from medalike.arrays import Arrays, Floats

FOLDER_NAME = "derived"
_OWN_NAME = re.compile(r"\w+-[0-9a-f]{16}\.(npy|npz|[0-9a-f]{8}\.part)")


def clear(archive: Path) -> int:
    """Removes every derived file, unfinished ones too, and counts them."""
    top, count = archive / FOLDER_NAME, 0
    # The folder may be a link to a faster disk, or in someone else's archive, to files of the user's.
    is_ours = _OWN_NAME.fullmatch if top.is_symlink() else bool
    for folder, _, names in os.walk(top, topdown=False, onerror=_raise_unless_gone):
        for name in filter(is_ours, names):
            Path(folder, name).unlink(missing_ok=True)
            count += 1
        if not top.is_symlink():
            with suppress(OSError):  # a search may be filling it again
                Path(folder).rmdir()
    return count


def _raise_unless_gone(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        raise error


class Derived:
    """One method's files. Where they cannot be written, as on read-only media, they are held in memory.

    Use it only inside the transaction that read the revision: `forget` waits for older transactions to
    end before it clears the files, and that is what keeps erased data from being written here again.
    """

    def __init__(self, archive: Path, method_key: str) -> None:
        self._folder = archive / FOLDER_NAME / method_key

    def arrays(self, name: str, revision: str, make: Callable[[], Arrays]) -> Arrays:
        path = self._path(name, revision, "npz")
        # NumPy and zipfile raise errors of many kinds on a damaged file, and the cure is the same.
        with suppress(Exception), path.open("rb") as file:
            return dict(np.load(file, allow_pickle=False))
        arrays = make()
        with suppress(OSError):
            self._save(path, lambda file: np.savez(file, allow_pickle=False, **arrays))
        return arrays

    def matrix(self, name: str, revision: str, rows: int, make: Callable[[], Iterable[Floats]]) -> Floats:
        """A memory-mapped float32 matrix, written in the pieces that `make` gives."""
        path = self._path(name, revision, "npy")

        def write(file: BinaryIO) -> None:
            for number, piece in enumerate(make()):
                if not number:
                    header = {"descr": "<f4", "fortran_order": False, "shape": (rows, piece.shape[1])}
                    np.lib.format.write_array_header_1_0(file, header)
                file.write(piece.astype("<f4").tobytes())

        with suppress(Exception):
            if len(matrix := np.load(path, mmap_mode="r", allow_pickle=False)) == rows:
                return np.asarray(matrix)
        with suppress(OSError):
            self._save(path, write)
            return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
        return np.concatenate(list(make()))

    def _path(self, name: str, revision: str, suffix: str) -> Path:
        # The revision comes from the archive, which may be someone else's.
        return self._folder / f"{name}-{quote(revision, safe='')}.{suffix}"

    def _save(self, path: Path, write: Callable[[BinaryIO], None]) -> None:
        for folder in (self._folder.parent, self._folder):
            folder.mkdir(mode=0o700, exist_ok=True)
        unfinished = path.with_suffix(f".{secrets.token_hex(4)}.part")
        try:
            with unfinished.open("wb") as file:
                write(file)
                file.flush()
                os.fsync(file.fileno())
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)
        for stale in self._folder.glob(f"{path.name.partition('-')[0]}-*"):
            if not stale.name.startswith(path.stem):
                stale.unlink(missing_ok=True)
