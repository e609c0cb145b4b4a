"""Which part of a PACS is wanted."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Self

from medalike.errors import SourceError


@dataclass(frozen=True)
class Narrowing:
    """Dates are YYYY-MM-DD, and both ends count. What is empty does not narrow."""

    modalities: tuple[str, ...] = ()
    since: str = ""
    until: str = ""

    @classmethod
    def parse(cls, modalities: Sequence[str], since: str | date | None, until: str | date | None) -> Self:
        names = {name.strip().upper() for names in modalities for name in names.split(",")}
        if not all(re.fullmatch(r"[A-Z0-9_]{1,16}", name) for name in names):
            raise SourceError("A modality is one of DICOM's codes; write it like CT, MR or DX.")
        narrowing = cls(tuple(sorted(names)), _day(since), _day(until))
        if narrowing.until and narrowing.since > narrowing.until:
            raise SourceError("--since lies after --until, so nothing can match; swap them.")
        return narrowing

    def __bool__(self) -> bool:
        return bool(self.modalities or self.since or self.until)

    def __str__(self) -> str:
        options = [("modality", ",".join(self.modalities)), ("since", self.since), ("until", self.until)]
        return " ".join(f"--{name} {value}" for name, value in options if value)

    def has_modality(self, modality: str) -> bool:
        return not self.modalities or modality.upper() in self.modalities

    def has_day(self, day: str) -> bool:
        """An undated study lies in no range."""
        return self.since <= day <= (self.until or day) if day else not (self.since or self.until)

    def covers(self, other: "Narrowing") -> bool:
        if self.modalities and not (other.modalities and set(other.modalities) <= set(self.modalities)):
            return False
        return self.since <= other.since and (not self.until or "" < other.until <= self.until)


def _day(given: str | date | None) -> str:
    try:
        day = date.fromisoformat(given) if isinstance(given, str) else given
    except ValueError:
        raise SourceError(f"'{given}' is not a date; write it like 2024-01-31.") from None
    return day.isoformat()[:10] if day else ""
