"""Tells label tables what the archive holds, and stores what they say."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from medalike.labels import IdentifierKind, Labelling, Level, Match, Target
from medalike.labels.findings import common_spellings, is_blank, tidy
from medalike.store import changes, identities, scans
from medalike.store.database import Database
from medalike.store.succession import CARRIED

_FINDERS: dict[IdentifierKind, tuple[Level, str]] = {
    "id": ("image", "SELECT image, patient FROM images JOIN lineage ON image = id WHERE public_id = ?"),
    "series": (
        "series",
        "SELECT series.id, patient FROM series JOIN studies ON studies.id = study WHERE series.uid = ?",
    ),
    "study": ("study", "SELECT id, patient FROM studies WHERE uid = ?"),
    "accession": ("study", "SELECT id, patient FROM studies WHERE accession = ?"),
    "patient": (
        "patient",
        "SELECT id, id FROM patients WHERE key = ? "
        "AND (EXISTS (SELECT 1 FROM studies WHERE patient = patients.id) "
        "OR EXISTS (SELECT 1 FROM stated_patients WHERE patient = patients.id))",
    ),
}


class StoredCatalogue:
    """The archive, as `medalike.labels` asks about it."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def sources(self) -> list[str]:
        return scans.sources(self._database)

    def located_images(self) -> Iterator[tuple[str, int, int]]:
        rows = self._database.execute("SELECT path, frame, id FROM locations JOIN images USING (file)")
        return ((os.fsdecode(path), frame, image) for path, frame, image in rows)

    def skipped_paths(self) -> Iterator[str]:
        return map(os.fsdecode, self._database.column("SELECT path FROM locations WHERE file IS NULL"))

    def find(self, kind: IdentifierKind, text: str) -> list[Match]:
        level, query = _FINDERS[kind]
        key = identities.hashed(self._database, kind, text) if kind in ("patient", "accession") else text
        return [Match(Target(level, row), owner) for row, owner in self._database.execute(query, key) if text]

    def findings(self) -> list[str]:
        return self._database.column("SELECT DISTINCT value FROM labels WHERE field = 'label'")


def store_labelling(database: Database, labelling: Labelling, origin: str) -> None:
    """Replaces the fields that the labelling sets, and leaves all others."""
    changed = _drop_carried(database, labelling)
    changed |= {
        key[0] for key, values in labelling.values.items() if _set_field(database, *key, values, origin)
    }
    retied = [
        target for target, named in labelling.patients.items() if _state_patients(database, target, named)
    ]
    _record_disputes(database, labelling)
    changes.record(database, _images_of(database, changed), labels_only=True)
    changes.record(database, _images_of(database, retied))


def _images_of(database: Database, targets: Iterable[Target]) -> Iterator[int]:
    for level, row in targets:
        view = "owners" if level == "patient" else "lineage"
        yield from (
            [row] if level == "image" else database.column(f"SELECT image FROM {view} WHERE {level} = ?", row)
        )


def _drop_carried(database: Database, labelling: Labelling) -> set[Target]:
    """An image's own label would otherwise hide a correction to its series, study or patient."""
    carried = database.execute(
        "SELECT labels.rowid, target, field, series, study, owners.patient FROM labels "
        "CROSS JOIN lineage ON level = 'image' AND target = lineage.image "
        f"LEFT JOIN owners ON owners.image = lineage.image WHERE origin = '{CARRIED}'"
    )
    levels: tuple[Level, ...] = ("series", "study", "patient")
    outdated = {
        row: Target("image", image)
        for row, image, field, *above in carried
        if any((target, field) in labelling.values for target in map(Target, levels, above))
    }
    database.execute_many("DELETE FROM labels WHERE rowid = ?", zip(outdated))
    return set(outdated.values())


def _record_disputes(database: Database, labelling: Labelling) -> None:
    """Kept for `audit` until a later labelling speaks of the same field."""
    cells = (*labelling.values, *labelling.disputes)
    database.execute_many(
        "DELETE FROM disputes WHERE image = ? AND field = ?",
        ((target.id, field) for target, field in cells if target.level == "image"),
    )
    database.execute_many(
        "INSERT OR IGNORE INTO disputes VALUES (?, ?, ?)",
        (
            (target.id, field, "; ".join(values))
            for (target, field), rivals in labelling.disputes.items()
            for values in rivals
            if target.level == "image" and field != "notes"
        ),
    )


def set_image_labels(database: Database, image: int, labels: Sequence[str], origin: str) -> None:
    """Spelt as the archive already spells them. With none, the series', study's or patient's apply again."""
    given = [label for label in map(tidy, labels) if not is_blank(label)]
    spelt = common_spellings(Counter(given), StoredCatalogue(database).findings())
    database.execute("DELETE FROM disputes WHERE image = ? AND field = 'label'", image)
    if _set_field(database, Target("image", image), "label", tuple(spelt[each] for each in given), origin):
        changes.record(database, [image], labels_only=True)


def _set_field(database: Database, target: Target, field: str, values: tuple[str, ...], origin: str) -> bool:
    cell = "labels WHERE level = ? AND target = ? AND field = ?"
    if set(database.column(f"SELECT value FROM {cell}", *target, field)) == set(values):
        return False
    database.execute(f"DELETE FROM {cell}", *target, field)
    rows = [(*target, field, value, origin) for value in values]
    database.execute_many("INSERT OR IGNORE INTO labels VALUES (?, ?, ?, ?, ?)", rows)
    return True


def _state_patients(database: Database, target: Target, named: set[tuple[str, str]]) -> bool:
    named = {(issuer, patient) for issuer, patient in named if not identities.names_nobody(patient)}
    images = database.execute(
        f"SELECT image, key FROM lineage LEFT JOIN patients ON id = patient WHERE {target.level} = ?",
        target.id,
    ).fetchall()
    changed = False
    for image, header_key in images if named else []:
        # A table that repeats the header's id without its issuer names the same person, not a second one.
        patients = {
            identities.patient_row(database, issuer, patient)
            for issuer, patient in named
            if issuer or identities.hashed(database, "patient", patient) != header_key
        }
        if patients != set(database.column("SELECT patient FROM stated_patients WHERE image = ?", image)):
            database.execute("DELETE FROM stated_patients WHERE image = ?", image)
            database.execute_many("INSERT INTO stated_patients VALUES (?, ?)", [(image, p) for p in patients])
            changed = True
    return changed
