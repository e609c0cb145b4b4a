"""Splits an archive into shares, such as training and test images, with patients and copies on one side.

The split is stored in a field. Asked for again, it stays as it is, and only new images are placed.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from medalike.arrays import Ints, Mask
from medalike.audit.drawing import draw
from medalike.audit.inventory import Inventory, read_inventory, selected_images
from medalike.audit.pairs import find_groups
from medalike.audit.records import Side, SplitReport
from medalike.errors import OutputError, SplitError
from medalike.evaluation.splits import strata_of_groups
from medalike.indexing.labelling import refitting
from medalike.labels.columns import field_key
from medalike.labels.labelling import LABEL, NOTES, PATIENT
from medalike.labels.text.sheets import table_writer
from medalike.models.findings import findings_of
from medalike.models.fitted import space_of
from medalike.models.resolving import MethodChoice, resolve_method
from medalike.records import Duplicates, OnProgress
from medalike.store import Database
from medalike.store.cache import columns
from medalike.store.cache.derived import rebuilding
from medalike.store.fields import DETAIL_FIELDS, HEADER_FIELDS, field_names
from medalike.store.ingest import splits
from medalike.store.read.filters import Where
from medalike.store.read.linkage import patient_groups
from medalike.store.settled import Settled

_TAKEN_FIELDS = ("", LABEL, NOTES, PATIENT, *HEADER_FIELDS, *DETAIL_FIELDS)
_NOTABLE_GAP = 0.03
_NOT_STORED = (
    "The field '{}' holds values that you gave, so this split is not stored. Set --existing to keep or "
    "replace them, or set --field to another name."
)


@dataclass(frozen=True, kw_only=True)
class SplitOptions:
    """The arguments of `Archive.split`."""

    shares: Mapping[str, float]
    output: Path | None
    seed: int
    stratify: Sequence[str]
    where: Where | None
    duplicates: Duplicates
    field: str
    existing: Literal["keep", "replace"] | None
    dry_run: bool
    method: MethodChoice | None
    on_progress: OnProgress

    @property
    def request(self) -> str:
        """What must be equal for two runs to be of the same split."""
        where = [self.where] if isinstance(self.where, str) else self.where or None
        return repr((sorted(self.shares.items()), self.seed, sorted(self.stratify), where))


@dataclass(frozen=True)
class _Plan:
    """A split that is drawn, but neither stored nor written."""

    revision: str
    report: SplitReport
    files: dict[str, str]
    """Each path's side, or "" if it is left out."""
    to_store: dict[int, str] | None
    """The sides to give to images. None if the field is to be left alone."""
    is_anew: bool


def split(database: Database, options: SplitOptions) -> SplitReport:
    """Draw the split, store it and write its table. If either of those fails, neither is done."""
    options = replace(options, field=field_key(options.field), stratify=[*map(field_key, options.stratify)])
    _check(options)
    with database.reading():
        plan = rebuilding(lambda: _plan(database, options))
    with ExitStack() as writing:
        report = plan.report
        if plan.to_store is not None:
            writing.enter_context(refitting(database, options.method))
            if database.revision != plan.revision:  # the search for copies holds no lock, as it may be long
                plan = rebuilding(lambda: _plan(database, options))
        if plan.to_store is not None:
            change = splits.store_split(
                database, options.field, options.request, plan.to_store, clear_others=plan.is_anew
            )
            report = replace(plan.report, field=options.field, change=change)
        if options.output:
            _write_table(options.output, plan.files)
    return report


def _check(options: SplitOptions) -> None:
    if options.field in _TAKEN_FIELDS:
        raise SplitError(
            f"A split cannot be stored in the field '{options.field}'; give --field another name."
        )
    if options.existing not in (None, "keep", "replace"):
        raise SplitError(f"'{options.existing}' says nothing of an existing split; choose keep or replace.")
    if not (output := options.output):
        return
    if output.suffix.lower() != ".csv":
        raise OutputError("The output is a .csv file; give a name that ends in .csv.")
    if output.exists():
        raise OutputError(f"{output} exists, and a split replaces no file; give a new name.")


def _write_table(path: Path, files: Mapping[str, str]) -> None:
    try:
        # Training code reads it, and Python's csv module would take a byte order mark for part of 'path'.
        with table_writer(path, encoding="utf-8") as write:
            for row in [("path", "split"), *sorted(files.items())]:
                write(row)
    except OSError as error:
        raise OutputError(
            f"{path} cannot be written ({error.strerror or 'it exists'}); choose another place."
        ) from None


def _plan(database: Database, options: SplitOptions) -> _Plan:
    method, names = resolve_method(database, options.method, None), sorted(options.shares)
    space_of(database, method)  # refuses an archive that lacks the method's vectors
    if unknown := sorted(set(options.stratify) - set(known := field_names(database))):
        raise SplitError(f"There is no field '{unknown[0]}' to stratify by; choose from {', '.join(known)}.")
    source = splits.source_of(database, options.field, options.request)
    is_protected = source == "the user" and not options.existing
    if is_protected and not (options.output or options.dry_run):
        raise SplitError(_NOT_STORED.format(options.field))
    is_anew = options.existing == "replace" or (not options.existing and source != "this request")

    inventory = read_inventory(database, selected_images(database, options.where), None)
    # A patient's own copies fall on one side anyway, so they matter only if some are to be left out.
    found = find_groups(
        database,
        method,
        inventory,
        Settled(database),
        options.on_progress,
        within_patients=options.duplicates == "one",
    )
    groups, is_in = found.split_groups(), ~found.to_leave_out(options.duplicates)
    sizes, shares = np.bincount(groups, is_in).astype(int), np.array([options.shares[name] for name in names])
    if np.count_nonzero(sizes) < len(names):
        raise SplitError(
            f"{len(names)} shares need as many patients or sets of copies, and there are only "
            f"{np.count_nonzero(sizes)}; ask for fewer shares, or index more."
        )
    before, placed = np.full(len(groups), -1), np.full(len(sizes), -1)
    if not is_anew:
        before, placed = _existing_sides(database, options, names, inventory.images, groups, is_in)
    strata = _strata(database, options.stratify, inventory.images, groups, is_in)
    sides = np.where(
        is_in, draw(shares, _names(inventory, groups), sizes, strata, placed, options.seed)[groups], -1
    )

    texts = np.array([*names, ""], object)[sides]
    files: dict[str, str] = {}
    for entry, side in zip(inventory.entries, texts, strict=True):
        files |= {path: side or files.get(path, "") for path in entry.paths}
    report = SplitReport(
        sides=[_side(inventory, groups, sides == names.index(name), name) for name in options.shares],
        seed=options.seed,
        kept=int(np.count_nonzero((before >= 0) & (sides == before))),
        moved=int(np.count_nonzero((before >= 0) & is_in & (sides != before))),
        left_out=int(np.count_nonzero(~is_in)),
        messages=[],
    )
    messages = list(_messages(report, options.shares, inventory, int(sizes.max())))
    is_stored = not (is_protected or options.dry_run)
    unlabelled = sum(not inventory.entries[row].labels for row in np.flatnonzero(is_in))
    if is_stored and unlabelled and LABEL in options.stratify:
        messages.append(
            f"Images without a label: {unlabelled:,}. They keep their side once they get one; to share out "
            "those labels too, split again then, and set --existing to replace."
        )
    if is_protected:
        messages.append(_NOT_STORED.format(options.field))
    elif is_anew and source != "this request" and not options.dry_run:
        messages.append(
            f"This replaces the earlier values of '{options.field}'; 'medalike undo' restores them."
        )
    changed = np.flatnonzero(sides != before)
    to_store = dict(zip(inventory.images[changed].tolist(), texts[changed], strict=True))
    return _Plan(
        database.revision, replace(report, messages=messages), files, to_store if is_stored else None, is_anew
    )


def _existing_sides(
    database: Database, options: SplitOptions, names: list[str], images: Ints, groups: Ints, is_in: Mask
) -> tuple[Ints, Ints]:
    """Return the side that each image has now, and the one that this binds each group to, with -1 for none.

    A patient's images outside the filter bind too. A group on several sides goes to the largest of them,
    since whatever has been trained on can no longer be tested.
    """
    having, codes, values = columns.field_column(database, options.field)
    numbers = {name.casefold(): number for number, name in enumerate(names)}
    if strange := [value for value in values if value.casefold() not in numbers]:
        raise SplitError(
            f"The field '{options.field}' has the value '{strange[0]}', which is none of the shares; give it "
            "a share, or set --existing to replace it."
        )
    sides, patients = (
        np.array([numbers[value.casefold()] for value in values], int)[codes],
        patient_groups(database),
    )
    of_image, group_of_patient = np.full(len(patients), -1), np.full(len(patients), -1)
    of_image[having], group_of_patient[patients[images]] = sides, groups
    binds = (group_of_patient[patients[having]] >= 0) & ~np.isin(having, images[~is_in])
    placed = np.full(groups.max() + 1, -1)
    for side in sorted(range(len(names)), key=lambda side: options.shares[names[side]]):
        placed[group_of_patient[patients[having[binds & (sides == side)]]]] = side
    return of_image[images], placed


def _strata(database: Database, fields: Sequence[str], images: Ints, groups: Ints, is_in: Mask) -> Ints:
    """Number each combination of the fields' strata."""
    count = int(groups.max()) + 1
    each = [
        strata_of_groups(findings_of(database, images[is_in], field), groups[is_in], count)
        for field in fields
    ]
    return np.asarray(np.unique([np.zeros(count, int), *each], axis=1, return_inverse=True)[1].ravel())


def _names(inventory: Inventory, groups: Ints) -> list[str]:
    """Name each group by the least of its images' ids, which come from the files' contents."""
    ids = np.array([entry.id for entry in inventory.entries])
    order = np.argsort(ids)
    names: list[str] = ids[order[np.unique(groups[order], return_index=True)[1]]].tolist()
    return names


def _side(inventory: Inventory, groups: Ints, rows: Mask, name: str) -> Side:
    labels = Counter(label for row in np.flatnonzero(rows) for label in inventory.entries[row].labels)
    return Side(name, int(rows.sum()), len(np.unique(groups[rows])), dict(labels.most_common()))


def _messages(
    report: SplitReport, shares: Mapping[str, float], inventory: Inventory, largest: int
) -> Iterator[str]:
    total = sum(side.images for side in report.sides)
    if without_id := np.count_nonzero(inventory.lacks_patient_id):
        yield (
            f"Images without a patient id: {without_id:,}. Only their copies and look-alikes are kept with "
            "them, so one person may be on two sides; 'medalike label TABLE --patient-column COLUMN' gives "
            "them ids."
        )
    if report.moved:
        yield f"Images that changed sides, to join their patient or their copies: {report.moved:,}."
    if report.left_out:
        yield f"Duplicates that are left out, and have no side: {report.left_out:,}."
    if any(abs(side.images / total - shares[side.name]) > _NOTABLE_GAP for side in report.sides):
        kept = f", and {report.kept:,} images kept the side that they had" if report.kept else ""
        yield f"The shares are only roughly met: the largest group has {largest:,} of {total:,} images{kept}."
    counts = Counter(label for side in report.sides for label in side.labels)
    if rare := sorted(label for label, count in counts.items() if count < len(shares)):
        yield f"Labels that some side lacks: {len(rare):,}, such as '{rare[0]}'."
