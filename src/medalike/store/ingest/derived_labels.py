"""Gathers the reports of each case, and stores the labels that were derived from them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from medalike.labels import Level
from medalike.labels.labelling import LABEL, NOTES, Values
from medalike.store import reports
from medalike.store.cache import columns
from medalike.store.database import Database
from medalike.store.fields import DERIVED_RANK, derived_origins
from medalike.store.ingest import history
from medalike.store.ingest.statements import Statement, Statements, in_batches, reference

ORIGIN = "derived"
Target = tuple[Level, int]


class Reported(NamedTuple):
    """An image, series or study with notes or reports. `id` is that of its first image."""

    target: Target
    id: str
    images: list[int]
    texts: tuple[str, ...]


def reported(database: Database) -> Iterator[Reported]:
    """Yields the cases that have any text, each at the most specific level that was given one.

    A patient's notes count for each of their studies.
    """
    own = set(database.execute(f"SELECT level, target FROM labels WHERE field = '{NOTES}'"))
    files = set(database.column("SELECT file FROM report_links"))
    texts: dict[int, list[str]] = defaultdict(list)
    for column in (columns.field_column(database, field) for field in (NOTES, reports.FIELD)):
        for image, code in zip(column.images.tolist(), column.codes.tolist(), strict=True):
            texts[image].append(column.categories[code])
    table, cases = columns.hierarchy(database), {}
    rows = np.flatnonzero(np.isin(table.image, list(texts)))
    parts = (table.image, table.file_id, table.series, table.study, table.key)
    for image, file, series, study, key in zip(*(each[rows].tolist() for each in parts), strict=True):
        target: Target = ("series", series) if ("series", series) in own else ("study", study)
        if ("image", image) in own or file in files:
            target = ("image", image)
        if target not in cases:
            cases[target] = Reported(target, f"{key:016x}", [], tuple(texts[image]))
        cases[target].images.append(image)
    yield from cases.values()


def store(
    database: Database, labels: Mapping[Target, Values], *, dry_run: bool
) -> tuple[int | None, set[int]]:
    """Replaces all derived labels. Returns the change, if any, and the images that have a person's labels."""
    change = history.new_change(database, ORIGIN)
    change = replace(change, rank=DERIVED_RANK + change.id, size=len(labels))
    wanted: dict[Level, dict[int, Values]] = defaultdict(dict)
    for (level, target), values in (dict.fromkeys(_derived_before(database), ()) | dict(labels)).items():
        wanted[level][target] = tuple(sorted(values))
    changed: list[int] = []
    overruled: set[int] = set()
    if not dry_run:
        history.record(database, change)
    for level, given in wanted.items():
        for batch in in_batches(given):
            statements = Statements(database, level, batch, [LABEL])
            added = []
            for key in ((level, target, LABEL) for target in batch):
                before = max((each for each in statements.standing(key) if each.is_derived), default=None)
                if given[key[1]] != (before.values if before else ()):
                    statements.add(
                        key, Statement(change.rank, change.id, reference(change.id), given[key[1]])
                    )
                    added.append(key)
            statements.settle(added)
            change.made += len(added)
            for key in ((level, target, LABEL) for target in batch if given[target]):
                overruled.update(statements.disagreeing(key, given[key[1]]))
            if not dry_run:
                changed += statements.save()
    if dry_run:
        return None, overruled
    history.record(database, change)
    database.execute("DELETE FROM label_changes WHERE id = ? AND NOT made", change.id)
    database.record_changes(changed, [LABEL])
    return change.id if change.made else None, overruled


def _derived_before(database: Database) -> Iterator[Target]:
    if origins := derived_origins(database):
        for table in ("labels", "label_history"):
            rows = database.execute(f"SELECT level, target, origin FROM {table} WHERE field = '{LABEL}'")
            yield from ((level, target) for level, target, origin in rows if origin in origins)
