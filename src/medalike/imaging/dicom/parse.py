"""Reads a DICOM file up to its pixel data, with or without preamble and file meta."""

from typing import BinaryIO

from pydicom import Dataset, uid
from pydicom.filereader import read_dataset, read_preamble

from medalike.errors import ImageError
from medalike.imaging.dicom.elements import code
from medalike.imaging.dicom.pixel_data import UNDEFINED_LENGTH, PixelElement
from medalike.imaging.inflate import RAW, inflated
from medalike.imaging.limits import CUT_SHORT

_PIXEL_KEYWORDS = {0x7FE00008: "FloatPixelData", 0x7FE00009: "DoubleFloatPixelData", 0x7FE00010: "PixelData"}
_ROWS = 0x00280010
_MAX_ELEMENT_BYTES = 256 << 20
_NOT_IMAGES = {
    "1.2.840.10008.1.3.10": "the index of a disc (DICOMDIR)",
    "1.2.840.10008.5.1.4.1.1.4.2": "a spectrum",
    "1.2.840.10008.5.1.4.1.1.9.": "a waveform",
    "1.2.840.10008.5.1.4.1.1.11.": "a presentation state",
    "1.2.840.10008.5.1.4.1.1.88.": "a structured report",
    "1.2.840.10008.5.1.4.1.1.104.": "a document",
    "1.2.840.10008.5.1.4.1.1.481.3": "a set of contours",
    "1.2.840.10008.5.1.4.1.1.481.5": "a treatment plan",
}


def parse(file: BinaryIO, size: int) -> tuple[Dataset, uid.UID, PixelElement]:
    """The header, the transfer syntax and the place of the pixels.

    `dcmread` will not do: it inflates a deflated file whole, and does not say where the pixels are.
    """
    read_preamble(file, force=True)
    meta = read_dataset(file, False, True, stop_when=lambda tag, vr, length: tag >> 16 != 2)
    syntax = uid.UID(code(meta, "TransferSyntaxUID") or _guess_syntax(file))
    is_deflated = syntax == uid.DeflatedExplicitVRLittleEndian
    stream = inflated(file, RAW) if is_deflated else file
    found: list[PixelElement] = []
    has_rows = False

    def is_end(tag: int, vr: str | None, length: int) -> bool:
        nonlocal has_rows
        tag = int(tag)  # pydicom's tags compare slowly
        has_rows = has_rows or tag == _ROWS
        if keyword := _PIXEL_KEYWORDS.get(tag):
            found.append(
                PixelElement(keyword, vr, stream, None if is_deflated else size, stream.tell(), length)
            )
            return True
        return _MAX_ELEMENT_BYTES < length < UNDEFINED_LENGTH or (tag >> 16 > 0x0029 and not has_rows)

    is_implicit, is_little = syntax == uid.ImplicitVRLittleEndian, syntax != uid.ExplicitVRBigEndian
    dataset = read_dataset(stream, is_implicit, is_little, stop_when=is_end)
    if found:
        return dataset, syntax, found[0]
    sop_class = code(meta, "MediaStorageSOPClassUID") or code(dataset, "SOPClassUID")
    for prefix, kind in _NOT_IMAGES.items():
        if sop_class.startswith(prefix):
            raise ImageError(f"This DICOM file is {kind}, not an image; use the image files beside it.")
    if has_rows:
        raise ImageError(CUT_SHORT)
    raise ImageError("This DICOM file holds no pixels; if it should be an image, copy or export it again.")


def _guess_syntax(file: BinaryIO) -> str:
    """By the first group's number. pydicom tells implicit from explicit VR itself."""
    start = file.tell()
    is_big_endian = file.read(2) == b"\0\x08"
    file.seek(start)
    return uid.ExplicitVRBigEndian if is_big_endian else uid.ImplicitVRLittleEndian
