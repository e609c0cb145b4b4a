"""From sources to the store: scan, read what is new or changed, and commit it batch by batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from medalike.descriptors import Descriptor
from medalike.indexing.workers import Workers, default_worker_count
from medalike.records import IndexReport, Progress
from medalike.sources import folders
from medalike.store import Database, files, scans
from medalike.store.entries import FileEntry, Location, SkippedEntry

_SCAN_REPORT_EVERY = 500


@dataclass(frozen=True, kw_only=True)
class Job:
    roots: Sequence[str]
    descriptors: dict[int, Descriptor]
    """By the space that each fills."""
    workers: int | None
    retry_skipped: bool
    on_progress: Callable[[Progress], object]


def run(database: Database, job: Job) -> IndexReport:
    report = IndexReport()
    with database.writing():
        scan = _scan(database, job)
        report.unchanged = scan.count_unchanged()
        total, kept_before = scan.count_to_read(), files.drop_overwritten(database)
    if total:
        with database.explaining():
            _read(database, job, scan, total, report)
    with database.writing():
        report.missing = scan.settle(job.roots)
        report.skipped = scan.count_skipped()
        if (lost := files.drop_overwritten(database) - kept_before) > 0:
            report.messages.append(
                f"Labelled files that now hold other pixels: {lost:,}. Their labels were not carried over; "
                "run 'medalike label' again."
            )
    return report


def _scan(database: Database, job: Job) -> scans.Scan:
    scan = scans.Scan(database, list(job.descriptors), retry_skipped=job.retry_skipped)
    everything = (found for root in job.roots for found in folders.walk(root))
    for count, found in enumerate(everything):
        location = Location(found.path, found.size, found.modified)
        scan.see(location, readable=not found.problem)
        if found.problem:
            files.store_skipped(database, SkippedEntry(location, found.problem, may_pass=True))
        if not count % _SCAN_REPORT_EVERY:
            job.on_progress(Progress("Looking for files", count, None))
    for root in job.roots:
        scans.add_source(database, root)
    return scan


def _read(database: Database, job: Job, scan: scans.Scan, total: int, report: IndexReport) -> None:
    done = 0
    job.on_progress(Progress("Indexing", done, total))
    with Workers(
        list(job.descriptors.values()), min(job.workers or default_worker_count(), total)
    ) as workers:
        for batch in workers.read(scan.to_read(), total):
            with database.writing():
                for entry in batch:
                    if isinstance(entry, FileEntry):
                        report.images += files.store_file(database, entry, list(job.descriptors))
                        report.files += 1
                    else:
                        files.store_skipped(database, entry)
            done += len(batch)
            job.on_progress(Progress("Indexing", done, total))
