"""Finds the reports among the files that `index` passed over, and stores each with the images it is about.

A Structured Report names its study. A text file is known by its name: that of an image or a folder beside it,
an accession number or study UID, or a word such as "report" in the folder of one study.
"""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from hashlib import sha256
from io import BytesIO
from pathlib import Path

from medalike.errors import ImageError, UnreachableImageError
from medalike.imaging import containers
from medalike.imaging.failures import as_image_error
from medalike.records import OnProgress, Progress
from medalike.sources.addresses import is_url
from medalike.store import Database, locations, reports
from medalike.store.erasure import tombstones
from medalike.store.read.identifiers import identifiers_in
from medalike.store.reports import Candidate, Neighbour, Subjects

MAX_TEXT_BYTES = 1 << 20

_BATCH_SIZE = 500
_MAX_STUDY_FILES = 50_000
_MAX_PICTURES_OF_A_SOURCE = 8
"""A source with more pictures, none of which names its study, is a collection and not one case."""
_REPORT_WORD = re.compile(
    r"[ _.-]*(reports?|findings|impression|befund|bericht|informe|referto|rapport|laudo|verslag)[ _.-]*",
    re.IGNORECASE,
)
_WORD = re.compile(r"[^\W\d_]{2}")


@dataclass(frozen=True)
class Pacs:
    """How to fetch the Structured Reports of one server."""

    root: str
    sop_class: Callable[[str], str | None]
    fetch: Callable[[str], bytes | None]


class ReportReader:
    """Reads the reports of one run, and counts them."""

    def __init__(self, database: Database, on_progress: OnProgress) -> None:
        self._database = database
        self._on_progress = on_progress
        self._unmatched: list[str] = []
        self.stored = 0
        self._is_complete = True

    def read(self, pacs: Pacs | None = None) -> None:
        """Reads those on disks, or those of a PACS. It does nothing if no image or candidate has changed."""
        database = self._database
        with database.reading():
            found = [
                each
                for each in reports.candidates(database)
                if (
                    each.location.path.startswith(f"{pacs.root}/") if pacs else not is_url(each.location.path)
                )
            ]
            setting = f"reports of {database.keyed_hash('folder', pacs.root if pacs else '').hex()}"
            stamp = sha256(ascii([database.linkage_revision, *(each.location for each in found)]).encode())
            if not found or database.setting(setting) == stamp.hexdigest():
                return
            sources = set(locations.sources(database))
        self._is_complete = True
        for first in range(0, len(found), _BATCH_SIZE):
            self._on_progress(Progress("Reading reports", first, len(found)))
            with database.writing():
                batch = found[first : first + _BATCH_SIZE]
                changed = [image for each in batch for image in self._read(each, pacs, sources)]
                database.record_changes(changed, [reports.FIELD])
        if self._is_complete:
            with database.writing():
                database.set_setting(setting, stamp.hexdigest())

    def messages(self) -> list[str]:
        """A forgotten patient's reports fit no image either, but their locations are erased by now."""
        if not (count := sum(locations.is_recorded(self._database, path) for path in self._unmatched)):
            return []
        return [
            f"Reports that fit no stored image, or several patients', and were left out: {count:,}. Name a "
            "text file after its image or accession number, and index the study of a Structured Report."
        ]

    def _read(self, candidate: Candidate, pacs: Pacs | None, sources: set[str]) -> list[int]:
        """Stores one report, if it is one. Returns the images whose reports have changed."""
        database, path = self._database, candidate.location.path
        try:
            if not candidate.is_structured:
                subjects = _subjects_by_name(database, Path(path), sources)
                if candidate.is_stored:
                    if not subjects or subjects == (before := reports.subjects_of(database, path)):
                        return []
                    if not reports.are_one_case(database, before, subjects):
                        self._unmatched.append(path)
                        return reports.set_aside(database, path)
                text = _read_text(Path(path)) if subjects else ""
            elif candidate.is_stored:
                return []
            else:
                text, subjects = _read_structured(database, path, pacs)
        except UnreachableImageError:
            self._is_complete = False
            return []
        except ImageError as error:
            return reports.set_aside(database, path, str(error))
        if not subjects:
            if candidate.is_structured or _REPORT_WORD.search(" ".join(Path(path).parts[-2:])):
                self._unmatched.append(path)
            return reports.drop(database, [path])
        self.stored += 1
        return reports.store(database, candidate.location, text, subjects)


def is_forgotten_report(database: Database, path: str, *, include_forgotten: bool) -> bool:
    """Returns whether a skipped file is a forgotten report. `include_forgotten` removes its tombstones."""
    if tombstones.is_empty(database):
        return False
    by_name = list(map(tombstones.report_name, identifiers_in(database, path)))
    if path.lower().endswith(".txt"):
        by_name += [tombstones.report_name(database.keyed_hash("accession", n)) for n in _names(Path(path))]
    if include_forgotten:
        tombstones.remove(database, [tombstones.report(path), *by_name])
    if tombstones.contains_any(database, [tombstones.report(path)]):
        return True
    # Numbers repeat, so the name bars no report that is about a stored image.
    return tombstones.contains_any(database, by_name) and not _subjects_by_name(database, Path(path), set())


def _read_structured(database: Database, path: str, pacs: Pacs | None) -> tuple[str, Subjects]:
    from medalike.imaging.dicom import structured_report

    if pacs and not structured_report.may_be_written(pacs.sop_class(path) or ""):
        raise ImageError(structured_report.NOT_A_REPORT)
    if not (
        content := pacs.fetch(path) if pacs else _read_start(Path(path), 2 * structured_report.MAX_BYTES)
    ):
        raise UnreachableImageError("The report did not arrive.")
    text, uid, accession, patient_id = structured_report.read_structured_report(BytesIO(content))
    return text, reports.studies_with(database, uid=uid, accession=accession, patient_id=patient_id)


def _read_start(path: Path, size: int) -> bytes:
    with as_image_error("This report cannot be read; copy it again."):
        file, length = containers.open_file(path)
        with file:
            return file.read(min(size, length))


def _read_text(path: Path) -> str:
    """Reads UTF-8, UTF-16 with a byte order mark, or else Windows' Western encoding."""
    if len(content := _read_start(path, MAX_TEXT_BYTES + 1)) > MAX_TEXT_BYTES:
        raise ImageError(
            f"This text file has over {MAX_TEXT_BYTES >> 20} MB, which is too long for a report."
        )
    try:
        text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError:
        text = content.decode("cp1252", "replace")
    # Boxes for a detector lie beside their images in files of numbers.
    if "\0" in text or not _WORD.search(text):
        raise ImageError("This text file holds no words; if it is a report, save it as UTF-8.")
    return "\n".join(text.splitlines()).strip()


def _names(path: Path) -> list[str]:
    """Returns a text file's stem, and that without a word such as "report"."""
    return list(filter(None, dict.fromkeys([path.stem, _REPORT_WORD.sub("", path.stem, count=1)])))


def _subjects_by_name(database: Database, path: Path, sources: set[str]) -> Subjects:
    """Returns what a text file is about, going by its name."""
    for name in _names(path):
        prefix = f"{path.parent}{os.sep}{name}"
        beside = reports.neighbours(database, f"{prefix}.", _MAX_STUDY_FILES)
        beside += reports.neighbours(database, prefix, 1)
        if beside := [each for each in beside if locations.EXTENSIONS.fullmatch(each.path, len(prefix))]:
            return Subjects(files=frozenset(each.file for each in beside))
        folders = [Path(prefix + suffix) for suffix in ("", ".zip", ".ZIP")] if name.strip(".") else []
        numbered = reports.studies_with(database, uid=name if name.isascii() else "", accession=name)
        for folder in folders:
            if inside := _images_in(database, folder):
                # The folder may be named by a patient's id that is also someone else's accession number.
                within = numbered.studies & {each.study for each in inside}
                return _one_study(inside, folder, sources) or Subjects(within)
        if numbered:
            return numbered
    bare = _REPORT_WORD.sub("", path.stem, count=1)
    is_generic = bare != path.stem and re.fullmatch(r"\d{0,2}", bare)
    return _one_study(_images_in(database, path.parent), path.parent, sources) if is_generic else Subjects()


def _images_in(database: Database, folder: Path) -> list[Neighbour]:
    return reports.neighbours(database, f"{folder}{os.sep}", _MAX_STUDY_FILES)


def _one_study(inside: list[Neighbour], folder: Path, sources: set[str]) -> Subjects:
    """Returns the studies of the images in a folder, if they can be those of one examination."""
    uids, patients = {each.study_uid for each in inside} - {""}, {each.patient for each in inside} - {None}
    if len(uids) > 1 or len(patients) > 1 or len(inside) == _MAX_STUDY_FILES:
        return Subjects()
    if not uids and not _may_be_one_case(inside, folder, sources):
        return Subjects()
    return Subjects(studies=frozenset(each.study for each in inside))


def _may_be_one_case(pictures: list[Neighbour], folder: Path, sources: set[str]) -> bool:
    if str(folder) in sources and len(pictures) > _MAX_PICTURES_OF_A_SOURCE:
        return False
    return all(Path(each.path).parent == folder for each in pictures)
