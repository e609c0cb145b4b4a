"""Opens a file of any known format, recognised by its content."""

import hashlib
import stat
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from io import BufferedReader, BytesIO
from pathlib import Path
from typing import BinaryIO, Self

from medalike.errors import ImageError
from medalike.imaging.failures import explained
from medalike.imaging.frame import Frame
from medalike.imaging.inflate import GZIP, inflated
from medalike.imaging.raster import RasterReader, raster_format
from medalike.imaging.reader import Reader

_HEAD_BYTES = 352
_BAD_HEADER = "The file's header is damaged or cut short; copy or export it again."
_BAD_PIXELS = "The file's pixels are damaged or cut short; copy or export it again."


class ImageFile:
    """An open image file, for one thread at a time. Frames count from 0 and are decoded on request."""

    def __init__(self, file: BufferedReader | BytesIO, reader: Reader) -> None:
        self._file = file
        self._reader = reader
        self.header = reader.header
        self.frame_count = reader.frame_count
        self.default_frame = reader.default_frame

    @cached_property
    def frames_to_index(self) -> Sequence[int]:
        """Every slice of a volume, but only a few frames of a loop or a slide; always the default frame."""
        with explained(_BAD_HEADER):
            return self._reader.frames_to_index()

    def frame(self, number: int) -> Frame:
        if not 0 <= number < self.frame_count:
            last = self.frame_count - 1
            valid = f"choose one from 0 to {last}" if last else "its only frame is 0"
            raise ImageError(f"The file has no frame {number}; {valid}.")
        with explained(_BAD_PIXELS):
            return self._reader.frame(number)

    def position(self, number: int) -> float | None:
        """A frame's `position`, without decoding it."""
        with explained(_BAD_HEADER):
            return self._reader.position(number)

    def digest(self) -> bytes:
        """The SHA-256 of the whole file."""
        with explained(_BAD_PIXELS):
            place = self._file.tell()
            self._file.seek(0)
            digest = hashlib.file_digest(self._file, "sha256").digest()
            self._file.seek(place)
            return digest

    def close(self) -> None:
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def open_image(path: Path) -> ImageFile:
    """Read a file's header. Every failure, now or in decoding a frame, is an ImageError."""
    with explained(_BAD_HEADER), ExitStack() as on_failure:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            raise ImageError("This is a folder; give one of the files in it.")
        if not stat.S_ISREG(status.st_mode):  # opening a pipe would wait for ever
            raise ImageError("This is a pipe, socket or device; save the image to a file first.")
        if not status.st_size:
            raise ImageError("The file is empty; copy or export it again.")
        file = on_failure.enter_context(path.open("rb"))
        image = ImageFile(file, _reader_for(file, status.st_size))
        on_failure.pop_all()
        return image


def open_bytes(content: bytes) -> ImageFile:
    """Like `open_image`, for a file that is only in memory."""
    with explained(_BAD_HEADER):
        file = BytesIO(content)
        return ImageFile(file, _reader_for(file, len(content)))


def _reader_for(file: BinaryIO, size: int | None) -> Reader:
    head = _head(file)
    # DICOM's preamble may hold anything, even a TIFF header.
    has_preamble = head[128:132] == b"DICM"
    if not has_preamble and (name := raster_format(head)):
        return RasterReader(file, name)
    is_gzip = not has_preamble and head.startswith(b"\x1f\x8b")
    if is_gzip:
        file, size = inflated(file, GZIP), None
        head = _head(file)
    if head[128:132] == b"DICM" or _is_bare_dicom(head):
        from medalike.imaging.dicom import DicomReader

        return DicomReader(file, size)
    if head[344:348] == b"n+1\0" or head[4:8] == b"n+2\0":
        from medalike.imaging.nifti import NiftiReader

        return NiftiReader(file, size, version=2 if head[4:8] == b"n+2\0" else 1)
    if head[344:348] == b"ni1\0" or head[4:8] == b"ni2\0":
        raise ImageError("This is the header of a two-file NIfTI volume; save the volume as one .nii file.")
    if is_gzip or head.startswith(b"PK\x03\x04"):
        raise ImageError("This is a compressed file; if it holds images, unpack it first.")
    raise ImageError("This is not a DICOM, NIfTI, PNG, JPEG, TIFF, BMP or PGM image; convert it to one.")


def _head(file: BinaryIO) -> bytes:
    head = file.read(_HEAD_BYTES)
    file.seek(0)
    return head


def _is_bare_dicom(head: bytes) -> bool:
    """Without a preamble, DICOM opens with an early element of group 2 or 8, then its VR or its length."""
    if len(head) < 16:
        return False
    has_vr = head[4:6].isalpha() and head[4:6].isupper()
    if head[:2] in (b"\x02\0", b"\x08\0"):
        return head[3] == 0 and (has_vr or int.from_bytes(head[4:8], "little") < 256)
    return head[:3] == b"\0\x08\0" and has_vr
