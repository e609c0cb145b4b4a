"""Runs every check of an audit on an archive, and notes what could not be checked."""

from collections.abc import Iterator

import numpy as np

from medalike.arrays import Mask
from medalike.audit.embedded import read_embedded
from medalike.audit.inventory import Inventory, read_inventory, selected_images
from medalike.audit.label_check import LabelCheck, check_labels
from medalike.audit.outliers import find_outliers
from medalike.audit.pairs import find_groups
from medalike.audit.records import Audit, SettledFinding
from medalike.errors import AuditError
from medalike.models.fitted import space_of
from medalike.models.resolving import ResolvedMethod
from medalike.records import OnProgress, Progress
from medalike.search.diagnosis import classifiers, familiarity
from medalike.store import Database
from medalike.store.read.filters import Where
from medalike.store.settled import Settled
from medalike.threads import one_blas_thread

_POOR_AGREEMENT = 0.7


@one_blas_thread()
def audit(
    database: Database,
    choice: ResolvedMethod,
    where: Where | None,
    split_column: str | None,
    on_progress: OnProgress,
) -> Audit:
    """Audit the stored images that meet `where`. Call it inside a transaction."""
    space_of(database, choice)  # refuses an archive that lacks the method's vectors
    inventory, settled = (
        read_inventory(database, selected_images(database, where), split_column),
        Settled(database),
    )
    groups = find_groups(database, choice, inventory, settled, on_progress)
    if groups.is_left_out.all():
        raise AuditError(
            "Every image that meets the filter is a duplicate that was left out; widen the filter."
        )
    embedded = read_embedded(database, choice, inventory, groups, on_progress)
    on_progress(Progress("Checking labels", 0, None))
    check, outliers = check_labels(embedded, settled.confirmed), find_outliers(embedded, on_progress)
    notes = list(_inventory_notes(inventory, groups.is_left_out))
    if not_embedded := int(np.count_nonzero(~groups.is_left_out)) - len(embedded.entries):
        notes.append(
            f"Images that lack the method's vector were checked only for duplicates: {not_embedded:,}. "
            f"{choice.command} adds them."
        )
    notes += _label_notes(check)
    if outliers is None:
        notes.append(f"Outliers were not sought: that takes {familiarity.MIN_PATIENTS} patients.")
    return Audit(
        images=len(inventory.images),
        left_out=int(groups.is_left_out.sum()),
        labels_checked=check.images + check.bags,
        scans_checked=check.bags,
        agreement=check.agreement,
        method=choice.name,
        split_column=split_column,
        duplicates=groups.duplicates(),
        look_alikes=groups.look_alikes(),
        leaks=groups.leaks() if split_column else None,
        conflicts=groups.conflicts(),
        doubts=check.issues,
        outliers=outliers,
        settled=list(_settled_findings(inventory, settled)),
        notes=notes,
    )


def _settled_findings(inventory: Inventory, settled: Settled) -> Iterator[SettledFinding]:
    entries = dict(zip(inventory.images.tolist(), inventory.entries, strict=True))
    for change, verdict, _, images in reversed(settled.decisions):
        if audited := [entries[image] for image in images if image in entries]:
            yield SettledFinding(change, verdict, audited)


def _inventory_notes(inventory: Inventory, is_left_out: Mask) -> Iterator[str]:
    if without_id := np.count_nonzero(inventory.lacks_patient_id):
        yield (
            f"Images without a patient id: {without_id:,}. One person's may cross a split unseen, or vouch "
            "for each other's labels; 'medalike label TABLE --patient-column COLUMN' gives them ids."
        )
    is_placed = np.array(list(map(bool, inventory.splits)))
    if is_placed.any() and (unplaced := np.count_nonzero(~is_placed & ~is_left_out)):
        yield f"Images that the split column does not place: {unplaced:,}."


def _label_notes(check: LabelCheck) -> Iterator[str]:
    if check.agreement is None:
        yield (
            f"Labels were not checked: that takes two diagnoses of {classifiers.MIN_PATIENTS} patients each."
        )
        return
    if check.bags:
        yield (
            "Series, studies or patients that were labelled as a whole, and are checked as one: "
            f"{check.bags:,}. Their single slices are not checked."
        )
    if check.unchecked_bags:
        yield f"Whole series, studies or patients whose label is too rare to check: {check.unchecked_bags:,}."
    if check.unchecked_images:
        yield f"Images whose label is too rare to check: {check.unchecked_images:,}."
    if check.agreement < _POOR_AGREEMENT:
        yield (
            f"The model agrees with only {check.agreement:.0%} of the labels, so many doubts will be its own "
            "mistakes, and many wrong labels will pass."
        )
