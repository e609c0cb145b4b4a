"""What each format's reader provides."""

from collections.abc import Sequence
from typing import Protocol

from medalike.imaging.frame import Frame
from medalike.imaging.header import Header

LOOP_FRAMES = 5


class Reader(Protocol):
    header: Header
    frame_count: int
    default_frame: int

    def frames_to_index(self) -> Sequence[int]: ...

    def position(self, number: int) -> float | None: ...

    def frame(self, number: int) -> Frame: ...


def spread(count: int, wanted: int) -> list[int]:
    """The middles of `wanted` equal runs of frames. An odd number includes the middle of them all."""
    return sorted({(2 * run + 1) * count // (2 * wanted) for run in range(wanted)})
