"""The functional groups of enhanced files, where each frame can have its own attributes."""

import struct
from typing import BinaryIO

from pydicom import Dataset
from pydicom.filereader import read_sequence_item

from medalike.imaging.dicom.elements import UNDEFINED_LENGTH, codes, items, numbers

_ITEM = 0xFFFE, 0xE000


class FrameGroups:
    """The per-frame sequence at the stream's position, parsed a frame at a time. Moves the stream past it.

    pydicom would hold every item at once: gigabytes for the thousands of frames of a functional MR run.
    """

    def __init__(self, stream: BinaryIO, length: int, *, is_implicit: bool, is_little: bool) -> None:
        self._stream = stream
        self._encoding = is_implicit, is_little
        self._starts: list[int] = []
        self._latest: tuple[int, Dataset | None] = (-1, None)
        end = stream.tell() + length
        while length == UNDEFINED_LENGTH or stream.tell() < end:
            start = stream.tell()
            group, element, size = struct.unpack("<HHL" if is_little else ">HHL", stream.read(8))
            if (group, element) != _ITEM:
                break
            self._starts.append(start)
            if size == UNDEFINED_LENGTH:
                self._parse(start)
            else:
                stream.seek(start + 8 + size)
        if length != UNDEFINED_LENGTH:
            stream.seek(end)

    def get(self, frame: int) -> Dataset | None:
        if self._latest[0] != frame:
            self._latest = frame, self._parse(self._starts[frame]) if frame < len(self._starts) else None
        return self._latest[1]

    def _parse(self, start: int) -> Dataset | None:
        self._stream.seek(start)
        return read_sequence_item(self._stream, *self._encoding, "latin_1")


class Groups:
    """Finds where a frame's attributes are: its own functional group, the shared one, or the top level."""

    def __init__(self, dataset: Dataset, per_frame: FrameGroups | None) -> None:
        self.dataset = dataset
        self._shared = items(dataset, "SharedFunctionalGroupsSequence")[:1]
        self.per_frame = per_frame

    def places(self, frame: int, macro: str) -> list[Dataset]:
        """The datasets that may hold the attributes of the sequence `macro`, in order of precedence."""
        own = self.per_frame.get(frame) if self.per_frame else None
        groups = [own, *self._shared] if own else self._shared
        return [*(item for group in groups for item in items(group, macro)[:1]), self.dataset]

    def numbers(self, frame: int, macro: str, keyword: str) -> list[float]:
        return next(filter(None, (numbers(place, keyword) for place in self.places(frame, macro))), [])

    def frame_type(self, frame: int) -> list[str]:
        for macro in "CTImageFrameTypeSequence", "MRImageFrameTypeSequence":
            if values := codes(self.places(frame, macro)[0], "FrameType"):
                return values
        return codes(self.dataset, "ImageType")
