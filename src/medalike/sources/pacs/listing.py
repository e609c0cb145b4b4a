"""Lists the instances of a PACS, and checks each answer against the server's own counts."""

from collections.abc import Iterator

from medalike.sources.addresses import Instance
from medalike.sources.narrowing import Narrowing
from medalike.sources.pacs.client import KEYS, FailedError, Level, RefusedError, Row
from medalike.sources.pacs.connection import Connection
from medalike.sources.pacs.studies import day_of, find_studies

_CAPPED = "it caps its answers, and smaller queries could not find all that it holds; have its limit raised"
_EMPTY = "it lists no studies at all; check that this account or AE title may query it"
_NO_MATCH = "it lists nothing that matches; if it should, check that this account or AE title may query it"
_UNDATED = "it caps its answers, so it was listed by date, which finds no undated studies that it may hold"
_INSEPARABLE = "its studies cannot be asked for in parts, so a silent cap on them would go unnoticed"
_UNCOUNTED = "it does not count its series or instances, so a silent cap on those would go unnoticed"


class Listing:
    """What was found is used even if it is not all. Both `problem` and `doubt` are clauses about "it"."""

    def __init__(self, connection: Connection, narrowing: Narrowing) -> None:
        self._connection = connection
        self._narrowing = narrowing
        self.has_answered = False
        self.problem: str | None = None
        """Why the list is known to be short."""
        self.doubt: str | None = None
        """Why it cannot be shown to be whole."""

    def __iter__(self) -> Iterator[tuple[Instance, str]]:
        """Each instance with its SOP class."""
        is_empty = True
        try:
            self._connection.check()
            for study in self._studies():
                for found in self._instances(study):
                    is_empty = False
                    yield found
        except (RefusedError, FailedError) as error:
            self.problem = str(error)
        if is_empty and self._narrowing:
            self.doubt = _NO_MATCH
        elif is_empty:
            self.problem = self.problem or _EMPTY

    def _studies(self) -> Iterator[Row]:
        narrowing = self._narrowing
        studies = find_studies(self._connection, narrowing)
        self.has_answered = True
        if studies.is_short:
            self.problem = _CAPPED
        elif studies.is_unsure:
            self.doubt = _INSEPARABLE
        elif studies.is_capped and not (narrowing.since or narrowing.until):
            self.doubt = _UNDATED
        for study in studies.rows:
            modalities = study["ModalitiesInStudy"].split("\\")
            may_match = "" in modalities or any(map(narrowing.has_modality, modalities))
            if may_match and narrowing.has_day(day_of(study)):
                yield study

    def _instances(self, study: Row) -> Iterator[tuple[Instance, str]]:
        in_study = {"StudyInstanceUID": study["StudyInstanceUID"]}
        if not study["StudyInstanceUID"]:
            self.problem = "it lists a study without a UID, which cannot be fetched; see its log"
            return
        for series_uid, series in self._children("SERIES", in_study, study["NumberOfStudyRelatedSeries"]):
            if self._narrowing.has_modality(series["Modality"]):
                in_series = in_study | {"SeriesInstanceUID": series_uid}
                for uid, row in self._children("IMAGE", in_series, series["NumberOfSeriesRelatedInstances"]):
                    yield Instance(study["StudyInstanceUID"], series_uid, uid), row["SOPClassUID"]

    def _children(self, level: Level, parent: dict[str, str], count: str) -> list[tuple[str, Row]]:
        """If the answer is capped, they are asked for number by number."""
        expected = int(count) if count.isdecimal() else None
        key, numbered = KEYS[level][0], "SeriesNumber" if level == "SERIES" else "InstanceNumber"
        found: dict[str, Row] = {}
        try:
            first = self._connection.find(level, parent, expected)
            found = {row[key]: row for row in first.rows}
            for number in range(expected + 1) if expected and found else ():
                if len(found) >= (expected or 0):
                    break
                rows = self._connection.find(level, parent | {numbered: str(number)}, 1).rows
                if len(rows) > 1 and rows == first.rows:  # the server ignores the number
                    break
                found |= {row[key]: row for row in rows}
        except FailedError as error:
            self.problem = str(error)
        else:
            if found.pop("", None) or (first.is_cut if expected is None else len(found) < expected):
                self.problem = _CAPPED
            elif expected is None:
                self.doubt = _UNCOUNTED
        return sorted((uid, row) for uid, row in found.items() if uid)
