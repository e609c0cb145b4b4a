"""What one `index` command does, in order: check, describe, label, fit."""

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from medalike.answering.choice import Choice, choose, default_names
from medalike.errors import ClusterError, SourceError, TableError
from medalike.indexing.cluster import cluster_reader
from medalike.indexing.labelling import apply_folders, apply_table, refit, refresh_tables
from medalike.indexing.reading import Reader
from medalike.indexing.run import Job, run
from medalike.indexing.selection import select
from medalike.indexing.workers import read_locally
from medalike.labels import LabelTable
from medalike.records import IndexReport, Progress
from medalike.sources.addresses import check_viewer_template
from medalike.sources.narrowing import Narrowing
from medalike.store import Database, erasure, pacs
from medalike.store.spaces import add_space, fingerprint


@dataclass(frozen=True, kw_only=True)
class Plan:
    sources: Sequence[str | os.PathLike[str]]
    narrowing: Narrowing
    viewer_url: str | None
    prune: bool
    table: LabelTable | None
    labels_from_folders: bool
    methods: Sequence[str]
    encoder: str | None
    workers: int | None
    scheduler: str | None
    retry_skipped: bool
    include_forgotten: bool
    on_progress: Callable[[Progress], object]


class IncompleteError(SourceError):
    """`index` stored what it could, as `report` tells, but a PACS fell short or pruning was refused."""

    def __init__(self, message: str, report: IndexReport) -> None:
        super().__init__(message)
        self.report = report


def check_labels(from_table: bool, from_folders: bool) -> None:
    if from_table and from_folders:
        raise TableError("Labels can come from a table or from folders, not both at once; choose one.")


def index(database: Database, plan: Plan) -> IndexReport:
    check_labels(bool(plan.table), plan.labels_from_folders)
    if plan.viewer_url:
        check_viewer_template(plan.viewer_url)
    with database.reading():
        selection = select(database, plan.sources, plan.narrowing)
    if plan.labels_from_folders and not selection.roots:
        raise TableError("No folder is being indexed that could name labels; give a table with --labels.")
    names = plan.methods or default_names(database, plan.encoder)
    choices = [choose(database, name, plan.encoder) for name in names]
    distinct = list({fingerprint(choice.method.descriptor): choice for choice in choices}.values())
    with database.sole_writer(), ExitStack() as reading:
        read = reading.enter_context(_reader(plan, distinct))
        for choice in choices:
            choice.method.descriptor.prepare()
        with database.writing():
            spaces = [add_space(database, c.method.descriptor, c.name, c.encoder) for c in distinct]
            if not database.setting("encoder"):
                _adopt_encoder(database, choices)
            if plan.viewer_url is not None:
                pacs.set_viewer(database, plan.viewer_url)
        job = Job(
            selection=selection,
            prune=plan.prune,
            spaces=spaces,
            read=read,
            retry_skipped=plan.retry_skipped,
            include_forgotten=plan.include_forgotten,
            on_progress=plan.on_progress,
        )
        report, shortfalls = run(database, job)
        reading.close()
        with database.writing():
            _adopt_encoder(database, choices)  # a new one takes over only once its vectors are there
        report.messages += selection.messages()
        try:
            report.messages += _label(database, plan, selection.roots)
        except TableError as error:
            if not shortfalls:
                raise TableError(f"The images are indexed, but not labelled. {error}") from None
            report.messages.append(f"The images are not labelled. {error}")
        finally:
            report.messages += erasure.settle_after_index(database, include_forgotten=plan.include_forgotten)
        plan.on_progress(Progress("Fitting the search", 0, None))
        refit(database, choices)
        refresh_tables(database)
    if shortfalls:
        raise IncompleteError(" ".join(shortfalls), report)
    return report


def _reader(plan: Plan, choices: Sequence[Choice]) -> AbstractContextManager[Reader]:
    if plan.scheduler is None:
        return nullcontext(partial(read_locally, [c.method.descriptor for c in choices], plan.workers))
    if plan.workers is not None:
        raise ClusterError("A scheduler brings its own workers; give it or their number, not both.")
    return cluster_reader(plan.scheduler, choices)


def _label(database: Database, plan: Plan, roots: Sequence[str]) -> Sequence[str]:
    if plan.table:
        return apply_table(database, plan.table, dry_run=False).summary()
    return apply_folders(database, list(map(Path, roots))).summary() if plan.labels_from_folders else []


def _adopt_encoder(database: Database, choices: Sequence[Choice]) -> None:
    for encoder in {choice.encoder for choice in choices if choice.encoder}:
        database.set("encoder", encoder)
