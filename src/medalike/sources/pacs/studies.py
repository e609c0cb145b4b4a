"""Finds every study of a PACS that may cap its answers without saying so.

No answer is longer than the cap, so one that is shorter than the first is whole. Any other is asked again
in parts: by date, and within a day by time. If the parts hold more than the first answer, there is a cap.
"""

import re
import string
from dataclasses import dataclass, replace
from datetime import date, timedelta

from medalike.sources.narrowing import Narrowing
from medalike.sources.pacs.client import Row
from medalike.sources.pacs.connection import Connection


@dataclass(frozen=True)
class Studies:
    rows: list[Row]
    is_capped: bool
    is_short: bool
    """Capped, and some part could not be made small enough."""
    is_unsure: bool
    """No smaller query could show whether there is a cap."""


@dataclass(frozen=True)
class _Span:
    """Both ends count, and an empty one is open."""

    first_day: str
    last_day: str
    first_time: str = ""
    last_time: str = ""

    def query(self) -> dict[str, str]:
        ranges = {
            "StudyDate": f"{self.first_day.replace('-', '')}-{self.last_day.replace('-', '')}",
            "StudyTime": f"{self.first_time}-{self.last_time}",
        }
        return {key: value for key, value in ranges.items() if value != "-"}

    def parts(self, rows: list[Row]) -> list["_Span"]:
        """Cut at the middle one of the studies in `rows`. Empty if they give nothing to cut at."""
        if self.first_day and self.first_day == self.last_day:
            return self._parts_of_day(rows)
        days = sorted(day for day in map(day_of, rows) if day)
        if not days or days[0] < self.first_day or days[-1] > (self.last_day or days[-1]):
            return []
        middle = days[len(days) // 2]
        parts = [_Span(middle, middle)]
        if middle not in (self.first_day, date.min.isoformat()):
            parts.append(_Span(self.first_day, _shifted(middle, -1)))
        if middle not in (self.last_day, date.max.isoformat()):
            parts.append(_Span(_shifted(middle, 1), self.last_day))
        return parts

    def _parts_of_day(self, rows: list[Row]) -> list["_Span"]:
        """These overlap, since a time can be written to any precision."""
        times = sorted(row["StudyTime"] for row in rows if _is_timed(row))
        inner = [time for time in times if self.first_time < time < (self.last_time or "3")]
        if not inner:
            return []
        middle = inner[len(inner) // 2]
        return [replace(self, last_time=middle), replace(self, first_time=middle)]


def find_studies(connection: Connection, narrowing: Narrowing) -> Studies:
    """Modality is left to the caller: some servers filter by it after their cap, which hides the cap."""
    whole = _Span(narrowing.since, narrowing.until)
    first = connection.find("STUDY", whole.query())
    found, waiting = _by_uid(first.rows), [(whole, first)]
    size, crowded, has_strays = len(found), [], False
    while waiting:
        span, matches = waiting.pop()
        found |= _by_uid(matches.rows)
        if not matches.is_cut and len(matches.rows) < max(size, 2):
            continue
        if not (parts := span.parts(matches.rows)):
            crowded.append(span)
        elif span.first_day and span.first_day == span.last_day:
            has_strays |= not all(map(_is_timed, matches.rows))
        else:
            has_strays |= not all(map(day_of, matches.rows))
        waiting += [(part, connection.find("STUDY", part.query())) for part in parts]
    is_unsettled, is_unsure = bool(crowded or has_strays), False
    if is_unsettled and not first.is_cut and len(found) == size:
        by_patient = _by_patient_id(connection, whole)
        is_unsure = not by_patient.keys() >= found.keys()
        found |= by_patient
    is_capped = first.is_cut or len(found) > size
    return Studies([found[uid] for uid in sorted(found)], is_capped, is_capped and is_unsettled, is_unsure)


def _by_patient_id(connection: Connection, span: _Span) -> dict[str, Row]:
    """Anonymised studies often share one date and time. The ends of their ids show if there are more."""
    found: dict[str, Row] = {}
    for character in string.digits + string.ascii_uppercase:
        found |= _by_uid(connection.find("STUDY", span.query() | {"PatientID": f"*{character}"}).rows)
    return found


def day_of(study: Row) -> str:
    """YYYY-MM-DD, or empty."""
    digits = re.sub(r"[.-]", "", study["StudyDate"])
    try:
        return date.fromisoformat(digits).isoformat() if digits.isdigit() else ""
    except ValueError:
        return ""


def _is_timed(study: Row) -> bool:
    return re.fullmatch(r"[0-2]\d(\d\d){0,2}(\.\d{1,6})?", study["StudyTime"]) is not None


def _shifted(day: str, days: int) -> str:
    return (date.fromisoformat(day) + timedelta(days)).isoformat()


def _by_uid(rows: list[Row]) -> dict[str, Row]:
    return {row["StudyInstanceUID"]: row for row in rows}
