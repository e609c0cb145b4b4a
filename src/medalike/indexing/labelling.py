"""Stores labels in an archive, and refits its models to them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from medalike.errors import ArchiveError, ImageError, MethodError
from medalike.indexing.stacks import update_stacks
from medalike.labels import LabelReport, LabelTable, from_arrays, from_folders, join, splits_from_folders
from medalike.labels.labelling import LABEL, SPLIT, Problem, ProblemKind
from medalike.models.fitted import fit_to_archive
from medalike.models.kinds import update_kinds
from medalike.models.resolving import MethodChoice, ResolvedMethod, resolve_method
from medalike.queries.linking import stored_image
from medalike.records import LabelChange, OnProgress, Progress, Unit, ignore_progress
from medalike.store import Database, reports
from medalike.store.cache import columns
from medalike.store.erasure import tombstones
from medalike.store.fields import field_names
from medalike.store.ingest import edits, exported, history
from medalike.store.ingest.labelling import StoredCatalogue, store_labelling
from medalike.store.ingest.patients import count_contradicted, count_undecided
from medalike.store.read import text

_UNDECIDED = (
    "Images whose patient id several people have, and which were given to none of them: {:,}. Add a column "
    "'issuer' with the IssuerOfPatientID or InstitutionName of the one you mean."
)
_CONTRADICTED = (
    "Images that the table gives to another stored patient than their headers do: {:,}. The two now count as "
    "one person; if they are not, correct the table's patient ids and apply it again."
)
_SHARED_REPORTS = (
    "Reports that are now left out, since their folders hold several patients: {:,}. Name each after its "
    "image."
)
_FORGOTTEN_PATIENT = Problem(
    None,
    "forgotten",
    "Some images now belong to a patient who was forgotten: 'medalike forget' erases them, and so will "
    "the next 'medalike index' unless it is given --include-forgotten.",
)


def label(database: Database, table: LabelTable, on_progress: OnProgress, *, dry_run: bool) -> LabelReport:
    """Runs the `label` command: applies a table, and then refits the default method."""
    on_progress(Progress("Matching the table", 0, None))
    report = apply_table(database, table, dry_run=dry_run)
    with database.reading():
        if tombstones.returned_patients(database):
            report = replace(report, problems=(*report.problems, _FORGOTTEN_PATIENT))
    if not dry_run:
        update_stacks(database)
        update_kinds(database)
        with suppress(MethodError):  # labels are stored even if the encoder cannot be loaded
            refit(database, [resolve_method(database, None, None)], on_progress)
        refresh_columns(database, on_progress)
    return report


def set_field(
    database: Database,
    public_id: str,
    field: str,
    values: Sequence[str],
    origin: str,
    method: MethodChoice | None,
    *,
    fit: bool = True,
) -> None:
    """Sets one field of one image, such as its labels."""
    with refitting(database, method, fit=fit):
        edits.set_values(database, stored_image(database, public_id), field, values, origin)


def edit_labels(
    database: Database,
    public_id: str,
    add: Sequence[str],
    remove: Sequence[str],
    origin: str,
    method: MethodChoice | None,
    *,
    fit: bool = True,
) -> None:
    """Adds and removes single labels of one image."""
    with refitting(database, method, fit=fit):
        edits.edit_values(database, stored_image(database, public_id), LABEL, add, remove, origin)


def label_images(
    database: Database,
    public_ids: Sequence[str],
    labels: Sequence[str],
    by: Unit,
    origin: str,
    method: MethodChoice | None,
    *,
    fit: bool = True,
) -> LabelChange:
    """Labels a selection of images, or their series, studies or patients, as one change."""
    with refitting(database, method, fit=fit):
        images = [stored_image(database, each) for each in public_ids]
        number = edits.label_images(database, images, labels, by, origin)
        return history.changes(database, 1, up_to=number)[0]


def undo(
    database: Database, change: int | None, method: MethodChoice | None, *, fit: bool = True
) -> LabelChange:
    """Undoes a table or an edit, by default the last."""
    with refitting(database, method, fit=fit):
        undone = history.undo(database, change)
        if not (undone.values or undone.verdict):
            update_stacks(database)
            update_kinds(database)
        return undone


@contextmanager
def refitting(database: Database, method: MethodChoice | None, *, fit: bool = True) -> Iterator[None]:
    """Opens a write, and refits before it commits, so that searches meanwhile use the last fit."""
    with database.writing():
        yield
        if fit:
            with suppress(MethodError):
                refit(database, [resolve_method(database, method, None)])


def apply_table(database: Database, table: LabelTable, *, dry_run: bool) -> LabelReport:
    """Matches a table's rows to the stored images and, unless this is a dry run, stores its labels."""
    with database.reading() if dry_run else database.writing():
        labelling = join(table, StoredCatalogue(database))
        exported.drop_repeats(database, labelling, marks_derived=table.marks_derived)
        report = store_labelling(database, labelling, table, dry_run=dry_run)
        if dry_run or not labelling.patients:
            return report
        named = set().union(*labelling.patients.values())
        counts: list[tuple[ProblemKind, str, int]] = [
            ("ambiguous", _UNDECIDED, count_undecided(database, named)),
            ("conflicting", _CONTRADICTED, count_contradicted(database, named)),
            ("ambiguous", _SHARED_REPORTS, reports.drop_shared(database)),
        ]
    problems = (Problem(None, kind, text.format(count)) for kind, text, count in counts if count)
    return replace(report, problems=(*report.problems, *problems))


def apply_folders(database: Database, roots: Sequence[Path]) -> LabelReport:
    """Labels the files under `roots` by the names of their folders."""
    with database.writing():
        return store_labelling(database, from_folders(StoredCatalogue(database), roots), None)


def apply_arrays(database: Database, containers: Sequence[str]) -> list[str]:
    """Stores the labels that NumPy data sets hold, and returns what to tell the user."""
    messages, labelled, disputed = [], 0, 0
    for path in containers:
        try:
            with database.writing():
                if labelling := from_arrays(StoredCatalogue(database), path):
                    store_labelling(database, labelling, None)
                    labelled += sum(map(bool, labelling.fields[LABEL].values()))
                    disputed += len(labelling.disputes[LABEL])
        except ImageError as error:
            messages.append(f"The images of {path} are not labelled. {error}")
    if labelled:
        messages.append(f"Images that have labels in their .npz file: {labelled:,}.")
    if disputed:
        messages.append(f"Images that it holds twice with different labels, which get none: {disputed:,}.")
    return messages


def apply_splits(database: Database, roots: Sequence[Path]) -> list[str]:
    """Stores the splits that the folders under `roots` name, and returns what to tell the user."""
    with database.writing():
        if not (labelling := splits_from_folders(StoredCatalogue(database), roots)):
            return []
        store_labelling(database, labelling, None)
    counts = Counter(name for names in labelling.fields[SPLIT].values() for name in names)
    listed = ", ".join(f"{count:,} {name}" for name, count in counts.most_common())
    messages = [f"Folders name the field 'split' of these images: {listed}."] if counts else []
    if leaks := len(labelling.disputes[SPLIT]):
        messages.append(
            f"Images with copies in the folders of different splits: {leaks:,}. Each is in test if a copy "
            "is, and else in val. 'medalike audit --split-column split' lists them."
        )
    return messages


def refresh_columns(database: Database, on_progress: OnProgress) -> None:
    """Brings the cached columns up to date, so that the first filter or cohort need not."""
    with database.reading():
        columns.slice_positions(database)
        for field in field_names(database):
            columns.field_column(database, field)
        text.refresh(database, on_progress)


def refit(
    database: Database, methods: Sequence[ResolvedMethod], on_progress: OnProgress = ignore_progress
) -> None:
    """Fits the methods now, so that the first search need not."""
    for method in methods:
        with database.reading(), suppress(ArchiveError):  # there may be nothing to fit yet
            fit_to_archive(database, method, on_progress)
