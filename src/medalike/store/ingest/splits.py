"""Stores a split that medalike drew, as one change, and tells it from a split that the user gave."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Literal

from medalike.store.database import Database
from medalike.store.ingest import history
from medalike.store.ingest.statements import Place, Statement, Statements, in_batches, reference

ORIGIN = "split"


def source_of(database: Database, field: str, request: str) -> Literal["this request", "another", "the user"]:
    """Returns who gave the field its values. If it has none, that is `request`, as nothing else did."""
    sources = database.execute(
        "SELECT changes.origin, path FROM (SELECT DISTINCT origin FROM labels WHERE field = ?) given "
        "LEFT JOIN label_changes changes ON '#' || id = given.origin",
        field,
    ).fetchall()
    if any(origin != ORIGIN for origin, _ in sources):
        return "the user"
    own = database.keyed_hash(ORIGIN, request)
    return "this request" if all(path == own for _, path in sources) else "another"


def store_split(
    database: Database, field: str, request: str, sides: Mapping[int, str], *, clear_others: bool
) -> int | None:
    """Gives each image its side, where "" is none. Returns the change's number, or None if it is empty."""
    stated: dict[Place, dict[int, str]] = defaultdict(dict)
    if clear_others:
        for level, target in database.execute("SELECT level, target FROM labels WHERE field = ?", field):
            stated[level][target] = ""
    stated["image"].update(sides)
    change = history.new_change(database, ORIGIN)
    change.path = database.keyed_hash(ORIGIN, request)
    change.size = change.made = sum(map(len, stated.values()))
    if not change.made:
        return None
    history.record(database, change)
    changed = []
    for level, given in stated.items():
        for batch in in_batches(given):
            statements = Statements(database, level, batch, [field])
            for target in batch:
                values = (given[target],) if given[target] else ()
                statements.add(
                    (level, target, field), Statement(change.rank, change.id, reference(change.id), values)
                )
            statements.settle((level, target, field) for target in batch)
            changed += statements.save()
    database.record_changes(changed, [field])
    return change.id
