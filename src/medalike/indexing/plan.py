"""What one `index` command does, in order: check, describe, label, fit."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from medalike.answering.choice import Choice, choose, default_names
from medalike.errors import SourceError, TableError
from medalike.indexing.labelling import apply_folders, apply_table, refit
from medalike.indexing.run import Job, run
from medalike.labels import LabelTable
from medalike.records import IndexReport, Progress
from medalike.sources import folders
from medalike.store import Database, scans
from medalike.store.spaces import add_space


@dataclass(frozen=True, kw_only=True)
class Plan:
    sources: Sequence[str | os.PathLike[str]]
    table: LabelTable | None
    labels_from_folders: bool
    methods: Sequence[str]
    encoder: str | None
    workers: int | None
    retry_skipped: bool
    on_progress: Callable[[Progress], object]


def check_labels(from_table: bool, from_folders: bool) -> None:
    if from_table and from_folders:
        raise TableError("Labels can come from a table or from folders, not both at once; choose one.")


def index(database: Database, plan: Plan) -> IndexReport:
    check_labels(bool(plan.table), plan.labels_from_folders)
    roots, offline = _roots(database, plan)
    names = plan.methods or default_names(database, plan.encoder)
    choices = [choose(database, name, plan.encoder) for name in names]
    with database.sole_writer():
        for choice in choices:
            choice.method.descriptor.prepare()
        with database.writing():
            spaces = {
                add_space(database, c.method.descriptor, c.name, c.encoder): c.method.descriptor
                for c in choices
            }
            if not database.setting("encoder"):
                _adopt_encoder(database, choices)
        job = Job(
            roots=roots,
            descriptors=spaces,
            workers=plan.workers,
            retry_skipped=plan.retry_skipped,
            on_progress=plan.on_progress,
        )
        report = run(database, job)
        with database.writing():
            _adopt_encoder(database, choices)  # a new one takes over only once its vectors are there
        report.messages += [
            f"The source {root} cannot be reached; its images stay searchable." for root in offline
        ]
        try:
            if plan.table:
                report.messages += apply_table(database, plan.table, dry_run=False).summary()
            elif plan.labels_from_folders:
                report.messages += apply_folders(database, list(map(Path, roots))).summary()
        except TableError as error:
            raise TableError(f"The images are indexed, but not labelled. {error}") from None
        plan.on_progress(Progress("Fitting the search", 0, None))
        refit(database, choices)
    return report


def _roots(database: Database, plan: Plan) -> tuple[list[str], list[str]]:
    """The sources to scan, and those that are out of reach. With none named, all of the archive's."""
    if plan.sources:
        return list(dict.fromkeys(map(folders.resolve, plan.sources))), []
    with database.reading():
        known = scans.sources(database)
    if not known:
        raise SourceError("The archive has no sources yet; name a folder or a file to index.")
    offline = [root for root in known if not os.access(root, os.R_OK)]
    return [root for root in known if root not in offline], offline


def _adopt_encoder(database: Database, choices: Sequence[Choice]) -> None:
    for encoder in {choice.encoder for choice in choices if choice.encoder}:
        database.set("encoder", encoder)
