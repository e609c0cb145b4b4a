"""The options of a search, parsed and checked."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypedDict

from medalike.errors import QueryError
from medalike.imaging import Window
from medalike.records import Box
from medalike.store.read.filters import Where

MAX_HITS = 10_000
MAX_MARKS = 200
_MAX_DESCRIPTION_LENGTH = 2000


class SearchOptions(TypedDict, total=False):
    """The keywords of `Archive.search`, which documents them."""

    k: int
    where: Where | None
    same_patient: bool
    patient: str | None
    visual: bool
    exact: bool
    frame: int | None
    slices: str | tuple[int, int] | None
    series: str | int | None
    window: str | None
    box: str | Sequence[int] | None
    text: str | None
    looks_like: str | None
    like: str | Sequence[str]
    unlike: str | Sequence[str]
    wait_for_fit: bool


@dataclass(frozen=True, kw_only=True)
class Request:
    """`SearchOptions` with their defaults. Its properties give the parsed values."""

    k: int = 10
    where: Where | None = None
    same_patient: bool = False
    patient: str | None = None
    visual: bool = False
    exact: bool = False
    frame: int | None = None
    slices: str | tuple[int, int] | None = None
    series: str | int | None = None
    window: str | None = None
    box: str | Sequence[int] | None = None
    text: str | None = None
    looks_like: str | None = None
    like: str | Sequence[str] = ()
    unlike: str | Sequence[str] = ()
    wait_for_fit: bool = True

    def __post_init__(self) -> None:
        """Whatever is wrong for every query is refused before any is read."""
        if not 1 <= self.k <= MAX_HITS:
            raise QueryError(f"k cannot be {self.k}; ask for 1 to {MAX_HITS:,} hits.")
        if not isinstance(self.patient, str | None):
            raise QueryError("A patient id is text; give it as a string, with any leading zeros.")
        if both := set(self.liked) & set(self.unliked):
            raise QueryError(f"{min(both)} is both liked and unliked; give it once.")
        if len(self.liked) + len(self.unliked) > MAX_MARKS:
            raise QueryError(f"At most {MAX_MARKS} images can be liked or unliked; give the clearest ones.")
        if self.slice_range and self.frame is not None and not self.region:
            raise QueryError("--frame asks about one slice and --slices about several; give one of them.")
        if (words := self.looks_like) is not None and not 0 < len(words.strip()) <= _MAX_DESCRIPTION_LENGTH:
            raise QueryError("--looks-like takes a few words, such as 'chest x-ray'; give some, and no more.")
        _ = self.region, self.viewing_window

    @property
    def concerns_an_image(self) -> bool:
        return self.concerns_one_series or self.window is not None

    @property
    def concerns_one_series(self) -> bool:
        return any(each is not None for each in (self.frame, self.slices, self.series, self.box))

    @cached_property
    def liked(self) -> list[str]:
        return _ids(self.like)

    @cached_property
    def unliked(self) -> list[str]:
        return _ids(self.unlike)

    @cached_property
    def viewing_window(self) -> Window | None:
        return None if self.window is None else Window.parse(self.window)

    @cached_property
    def slice_range(self) -> range | None:
        if self.slices is None:
            return None
        text = self.slices if isinstance(self.slices, str) else "-".join(map(str, self.slices))
        ends = re.fullmatch(r"\s*(\d{1,9})\s*(?:-|:|\.\.)\s*(\d{1,9})\s*", text)
        if not ends or int(ends[1]) > int(ends[2]):
            raise QueryError(f"'{text}' is no range of slices; give the first and the last, as in 10-25.")
        return range(int(ends[1]), int(ends[2]) + 1)

    @cached_property
    def region(self) -> Box | None:
        if self.box is None:
            return None
        try:
            box = Box(
                *(round(float(n)) for n in (self.box.split(",") if isinstance(self.box, str) else self.box))
            )
        except (TypeError, ValueError, OverflowError):
            box = None
        if box is None or min(box.width, box.height) < 1:
            raise QueryError(f"'{self.box}' is no box; give X,Y,WIDTH,HEIGHT in pixels, from the top left.")
        return box


def _ids(given: str | Sequence[str]) -> list[str]:
    return list(
        dict.fromkeys(each.strip().lower() for each in ([given] if isinstance(given, str) else given))
    )
