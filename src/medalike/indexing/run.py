"""One pass over the sources: scans them, reads what is new or changed, and commits it batch by batch."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path

from medalike.imaging.containers import is_named_as_container
from medalike.imaging.source import header_beside
from medalike.indexing import mending
from medalike.indexing.labelling import apply_arrays
from medalike.indexing.pacs import PacsFetcher, PacsJob
from medalike.indexing.reading import Entry, Reader, SourceFile
from medalike.indexing.report_files import Pacs, ReportReader, is_forgotten_report
from medalike.indexing.selection import SourceSelection
from medalike.records import IndexReport, OnProgress, Progress
from medalike.sources import folders
from medalike.sources.pacs import connect
from medalike.store import (
    Database,
    adaptations,
    checkpoints,
    locations,
    perceptual_hashes,
    reports,
    scrubbing,
)
from medalike.store.entries import Location, SkippedEntry
from medalike.store.erasure import erasing, kind_names, tombstones
from medalike.store.ingest import files, redrawing, scans

_SCAN_REPORT_EVERY = 500
_PACS_FILES_ASSUMED = 128
"""Sizes the pool and its batches, since a PACS is read before its number of new files is known."""
_LOST_SOURCE = "the source {} is gone or empty; mount it, or follow it with 'medalike relocate'"
_LABEL_CHANGE_MESSAGES = {
    "overwritten": "Labelled files that now hold other pixels: {:,}. Their labels were not carried over; "
    "run 'medalike label' again.",
    "carried": "Files that now have other UIDs or another patient id: {:,}. They keep the labels of their "
    "former series, study and patient.",
    "lost": "Changed files that no longer have the labels of their former series, study or patient: {:,}; "
    "run 'medalike label' again.",
}


@dataclass(frozen=True, kw_only=True)
class Job:
    """What a run reads, with what, and into which embedding spaces."""

    selection: SourceSelection
    spaces: list[int]
    read: Reader
    """Embeds each image once for each of the spaces, in their order."""
    retry_skipped: bool
    include_forgotten: bool
    prune: bool
    on_progress: OnProgress


def run(database: Database, job: Job) -> tuple[IndexReport, list[str]]:
    """Indexes the job's sources. Returns the report, and a sentence for each thing that could not be done."""
    state = _Run(database, job)
    state.read_folders()
    for scope in job.selection.scopes:
        state.read_pacs(scope)
    return state.finish()


class _Run:
    """The state of one run, as it goes through the folders and then each PACS."""

    def __init__(self, database: Database, job: Job) -> None:
        self._database = database
        self._job = job
        self._report = IndexReport()
        self._label_changes: Counter[str] = Counter()
        self._patient_changes = mending.PatientChanges()
        self._forgotten: list[str] = []
        self._slide_labels = self._forgotten_reports = 0
        self._reports = ReportReader(database, job.on_progress)
        self._checked = self._redrawn = self._withdrawn = 0
        self._incomplete = {scope: reason for scope, reason in job.selection.unapproved.items() if reason}
        self._pruning_obstacles = list(map(_LOST_SOURCE.format, job.selection.offline))
        with database.writing():
            redrawing.adopt_reading_version(database)
            self._scan = scans.Scan(database, job.spaces, retry_skipped=job.retry_skipped)
            self._may_reduce = perceptual_hashes.may_reduce(database)
            self._had_lost_adaptation = adaptations.was_lost(database)
            self._overwritten_before = files.drop_overwritten(database)

    def read_folders(self) -> None:
        roots, note = self._job.selection.roots, partial(locations.add_mount_point, self._database)
        containers: list[str] = []
        walked = (found for root in roots for found in folders.walk(root, note, containers.append))
        with self._database.writing():
            self._scan.add_all(self._readable(walked))
            # A volume has changed if its data file has.
            for header in list(filter(None, (header_beside(each.path) for each in self._scan.to_read()))):
                self._scan.read_again(header)
            for root in roots:
                locations.add_source(self._database, root)
        # First, so that a new namesake meets the people who are there. Again, for files that have moved.
        self._mend()
        with self._database.translating_errors():
            self._read(map(SourceFile, self._scan.to_read()), self._scan.count_to_read())
        if self._report.files:
            self._mend()
        with self._database.writing():
            self._scan.note_missing(roots)
        self._report.messages += apply_arrays(self._database, containers)

    def read_pacs(self, scope: locations.PacsScope) -> None:
        self._scan.next_round()
        job = self._job
        purpose = repr((job.spaces, job.retry_skipped, job.include_forgotten))
        pacs_job = PacsJob(scope=scope, purpose=purpose, prune=job.prune, on_progress=job.on_progress)
        with connect(scope.root) as connection, self._database.translating_errors():
            fetcher = PacsFetcher(self._database, self._scan, connection, pacs_job)
            self._mend(fetcher.fetch_stored)
            self._read(fetcher.source_files(), None, fetcher.note_stored)
            self._reports.read(Pacs(scope.root, self._scan.listed_sop_class, fetcher.fetch_stored))
            fetcher.finish()
        listing = fetcher.listing
        if fetcher.problem:
            self._incomplete[scope] = fetcher.problem
        elif listing.warning:
            self._report.messages.append(f"Of the PACS {scope}: {listing.warning}.")
        if reason := listing.problem or listing.warning:
            self._pruning_obstacles.append(f"the listing of the PACS {scope} may be short: {reason}")

    def finish(self) -> tuple[IndexReport, list[str]]:
        """Prunes if that was asked for, and completes the report."""
        report, scan = self._report, self._scan
        problems = [
            f"The PACS {scope} is incomplete: {reason}." for scope, reason in self._incomplete.items()
        ]
        report.complete = not problems
        self._reports.read()
        report.reports = self._reports.stored
        with self._database.writing():
            report.forgotten = len(self._forgotten) + self._forgotten_reports
            report.messages += erasing.erase_locations(self._database, self._forgotten)
            report.messages += self._reports.messages()
            self._label_changes["overwritten"] = (
                files.drop_overwritten(self._database) - self._overwritten_before
            )
            if self._job.prune:
                problems += self._prune()
            report.unchanged, report.skipped = scan.count_unchanged() + self._checked, scan.count_skipped()
            report.missing = scan.count_missing()
            if adaptations.was_lost(self._database) and not self._had_lost_adaptation:
                report.messages.append(
                    "The adapted weights were erased, since an image that shaped them is gone or replaced; "
                    "'medalike adapt' trains new ones."
                )
        if self._slide_labels:
            report.messages.append(
                f"Images of slide labels that were erased, since they can show names: {self._slide_labels:,}."
            )
        if self._redrawn:
            report.messages.append(
                f"Files that are now drawn otherwise, and were redone with their labels: {self._redrawn:,}."
            )
        if self._withdrawn:
            report.messages.append(
                f"Stored masks, dose grids and reduced slides that were taken out: {self._withdrawn:,}."
            )
        report.messages += [
            text.format(count)
            for kind, text in _LABEL_CHANGE_MESSAGES.items()
            if (count := self._label_changes[kind]) > 0
        ]
        report.messages += self._patient_changes.messages()
        return report, problems

    def _mend(self, fetch: mending.Fetch | None = None) -> None:
        mending.mend(self._database, self._patient_changes, self._job.on_progress, fetch)

    def _readable(self, walked: Iterable[folders.FoundFile]) -> Iterator[tuple[str, int, int]]:
        """Yields the path, size and time of each file, and notes what could not be opened or listed."""
        for count, (path, size, modified, problem) in enumerate(walked):
            if not count % _SCAN_REPORT_EVERY:
                self._job.on_progress(Progress("Looking for files", count, None))
            if problem:
                self._scan.add(location := Location(path, size, modified), readable=False)
                self._store(SkippedEntry(location, problem, is_transient=True))
            else:
                yield path, size, modified
            if is_named_as_container(path) and reports.neighbours(self._database, path + os.sep, 1):
                self._pruning_obstacles.append(f"the files in {path} could not be listed; copy it again")
            if problem and problem != folders.HIDDEN and not self._pruning_obstacles:
                self._pruning_obstacles.append(f"{path} could not be read; check it and its permissions")

    def _read(
        self,
        source_files: Iterable[SourceFile],
        total: int | None,
        on_stored: Callable[[int], None] | None = None,
    ) -> None:
        """Reads the files and stores them, one transaction for each batch, in which it calls `on_stored`."""
        job, done, waiting = self._job, 0, map(self._with_embedded, source_files)
        if not (first := next(waiting, None)):
            return
        job.on_progress(Progress("Indexing", done, total))
        with closing(job.read(chain([first], waiting), total or _PACS_FILES_ASSUMED)) as batches:
            for batch in batches:
                with self._database.writing():
                    for entry in batch:
                        self._store(entry)
                    if on_stored:
                        on_stored(len(batch))
                done += len(batch)
                job.on_progress(Progress("Indexing", done, total))
        if total is None:
            job.on_progress(Progress("Indexing", done, done))

    def _with_embedded(self, source_file: SourceFile) -> SourceFile:
        embedded = redrawing.embedded_drawings(self._database, source_file.location, self._job.spaces)
        return replace(source_file, embedded=embedded, may_reduce=self._may_reduce)

    def _store(self, entry: Entry) -> None:
        database = self._database
        if isinstance(entry, SkippedEntry) and is_forgotten_report(
            database, entry.location.path, include_forgotten=self._job.include_forgotten
        ):
            self._forgotten_reports += 1
            return
        if not tombstones.may_index(database, entry, include_forgotten=self._job.include_forgotten):
            self._forgotten.append(entry.location.path)
            return
        if isinstance(entry, SkippedEntry):
            if entry.is_slide_label:
                self._slide_labels += erasing.erase_slide_label(database, entry.location.path)
            if entry.is_overlay:
                self._withdrawn += redrawing.withdraw(database, entry.location)
            files.store_skipped(database, entry)
            return
        entry = files.match_stored_instance(database, perceptual_hashes.join_copies(database, entry))
        stored = files.store_file(database, entry, self._job.spaces)
        self._report.images += stored.new_images
        self._report.files += not stored.is_unchanged
        self._checked += stored.is_unchanged
        self._redrawn += stored.is_redrawn
        self._label_changes.update(stored.carry_over)
        self._patient_changes.dropped += stored.dropped

    def _prune(self) -> list[str]:
        """Prunes, unless missing files may only be out of reach. In that case it returns the reason."""
        reason = next(iter(self._pruning_obstacles), None)
        if reason := reason or _lost_source(self._database, self._scan, self._job.selection.roots):
            return [f"Nothing was pruned, since {reason}."]
        self._report.pruned = prune(self._database, self._scan)
        selection = self._job.selection
        roots = [*selection.roots, *(scope.root for scope in selection.scopes)]
        if dropped := reports.drop_missing(self._database, roots):
            self._report.pruned += dropped
            scrubbing.require(self._database)
        return []


def _lost_source(database: Database, scan: scans.Scan, roots: Sequence[str]) -> str | None:
    """Returns a reason not to prune if a scanned source, or a disk mounted in one, has lost all its files.

    A source inside another counts too, since an unmounted share leaves an empty folder, or none.
    """
    scanned = set(map(Path, roots))
    for source in locations.sources(database):
        is_nested = not scanned.isdisjoint(Path(source).parents)
        is_scanned = Path(source) in scanned or (is_nested and not scan.was_file(source))
        if is_scanned and scan.has_lost_all(source):
            return _LOST_SOURCE.format(source)
    for folder in scan.folders_with_missing():
        if (
            locations.was_mount_point(database, folder)
            and Path(folder).is_dir()
            and scan.has_lost_all(folder)
        ):
            return f"the disk or share at {folder} shows no images; mount it, or remove that folder"
    return None


def prune(database: Database, scan: scans.Scan) -> int:
    """Drops the missing locations, and returns their number. A file that also lies elsewhere is kept.

    What was dropped stays in the archive's bytes until the scrub that this asks for.
    """
    count = scan.drop_missing()
    if count:
        checkpoints.clear_all(database)
        files.drop_overwritten(database)
        kind_names.erase(database)
        scrubbing.require(database)
    return count
