"""Keeps what libraries say about a file, which can quote its header, from the user's screen and logs."""

import errno
import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from medalike.errors import ImageError, UnreachableImageError

_LOGGERS = [logging.getLogger(name) for name in ("pydicom", "nibabel", "PIL", "imagecodecs")]


class _Silence:
    """Warning filters belong to the process: the first thread in sets them, and the last out resets them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._readers = 0
        self._undo = ExitStack()
        self._sink = logging.NullHandler()

    def __enter__(self) -> None:
        with self._lock:
            self._readers += 1
            if self._readers > 1:
                return
            self._undo.enter_context(warnings.catch_warnings(action="ignore"))
            for logger in _LOGGERS:
                self._undo.callback(setattr, logger, "propagate", logger.propagate)
                self._undo.callback(logger.removeHandler, self._sink)
                logger.propagate = False
                logger.addHandler(self._sink)

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._readers -= 1
            if not self._readers:
                self._undo.close()


_SILENCE = _Silence()


@contextmanager
def explained(damage: str) -> Iterator[None]:
    """Silence the libraries, and turn whatever they raise into an ImageError, by default `damage`."""
    try:
        with _SILENCE:
            yield
    except (ImageError, ImportError):
        raise
    except Exception as error:
        reason = _system_reason(error)
        raise (UnreachableImageError(reason) if reason else ImageError(damage)) from None


def _system_reason(error: Exception) -> str | None:
    match error:
        case FileNotFoundError() | NotADirectoryError():
            return "The file does not exist; check its path."
        case PermissionError():
            return "The file may not be read; check its permissions."
        case MemoryError():
            return "There is not enough memory to decode the file; free some, or scale the image down."
        case OSError(errno=int(code), strerror=str(cause)) if code != errno.EINVAL:  # not a bad offset
            return f"The file cannot be read ({cause.lower()}); check it and the disk that holds it."
    return None
