"""Lookup tables in a header: modality, VOI and palette."""

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, FileMetaDataset
from pydicom.pixels.processing import apply_color_lut
from pydicom.uid import ExplicitVRLittleEndian

from medalike.errors import ImageError
from medalike.imaging.contrast import Table
from medalike.imaging.dicom.elements import binary, items, raw

_CHANNELS = "Red", "Green", "Blue"


def grey_table(dataset: Dataset, sequence: str, *, signed: bool) -> Table | None:
    """The first table of a modality or VOI sequence. `signed` says whether its input can be negative."""
    for item in items(dataset, sequence)[:1]:
        descriptor = binary(item, "LUTDescriptor", "u2").tolist()
        if len(descriptor) == 3 and (entries := _entries(item, "LUTData", descriptor)).size > 1:
            first = descriptor[1] - 65536 if signed and descriptor[1] > 32767 else descriptor[1]
            return Table(first, entries.astype(np.float64))
    return None


def full_scale(highest_entry: float) -> int:
    """The entry that means white. Declared depths are often wrong, so the entries themselves tell."""
    return (1 << max(8, int(highest_entry).bit_length())) - 1


def read_palette(dataset: Dataset) -> NDArray[np.uint8]:
    """An RGB row for every stored value, from 0."""
    descriptor = binary(dataset, "RedPaletteColorLookupTableDescriptor", "u2").tolist()
    if len(descriptor) != 3:
        raise ImageError("The image needs a colour palette that the file lacks; export it again.")
    if raw(dataset, "RedPaletteColorLookupTableData"):
        channels = [_entries(dataset, f"{name}PaletteColorLookupTableData", descriptor) for name in _CHANNELS]
        entries = np.stack(channels, axis=-1)
    else:
        entries = _segmented(dataset, descriptor)
    colours = np.rint(entries * (255 / full_scale(entries.max()))).astype(np.uint8)
    return np.pad(colours, ((descriptor[1], 0), (0, 0)), mode="edge")


def _entries(dataset: Dataset, keyword: str, descriptor: list[int]) -> NDArray[np.uint16]:
    count, bits = descriptor[0] or 65536, descriptor[2]
    words = binary(dataset, keyword, "u2").astype("<u2")
    is_packed = bits <= 8 and words.size < count
    return (words.view(np.uint8) if is_packed else words)[:count].astype(np.uint16)


def _segmented(dataset: Dataset, descriptor: list[int]) -> NDArray[np.uint16]:
    """pydicom expands the segments, from a little-endian copy: it misreads big-endian tables."""
    palette = Dataset()
    palette.file_meta = FileMetaDataset()
    palette.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    palette.RedPaletteColorLookupTableDescriptor = [descriptor[0], 0, descriptor[2]]
    for name in _CHANNELS:
        keyword = f"Segmented{name}PaletteColorLookupTableData"
        setattr(palette, keyword, binary(dataset, keyword, "u2").astype("<u2").tobytes())
    return apply_color_lut(np.arange(descriptor[0] or 65536, dtype=np.uint16), palette).astype(np.uint16)
