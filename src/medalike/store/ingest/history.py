"""The changes that made the labels: recording them, listing them and undoing them.

`statements.py` says what a change and a statement are.
"""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import cast

from medalike.errors import QueryError
from medalike.records import LabelChange, LabelStatement
from medalike.store.database import Database
from medalike.store.ingest.statements import Place, Statements, in_batches, reference

_MAX_ID = 2**63 - 1


@dataclass(kw_only=True)
class Change:
    """A change that is being made. The schema describes its attributes."""

    id: int
    origin: str
    rank: int
    edited: int | None = None
    name: str | None = None
    path: bytes | None = None
    digest: bytes | None = None
    follows: int | None = None
    size: int = 0
    made: int = 0


def new_change(database: Database, origin: str) -> Change:
    number = (database.value("SELECT max(id) FROM label_changes") or 0) + 1
    return Change(id=number, origin=origin, rank=number)


def record(database: Database, change: Change) -> None:
    """Stores a change, or what has since become known of it."""
    row = vars(change) | {"time": _now()}
    query = f"INSERT OR REPLACE INTO label_changes ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
    database.execute(query, *row.values())


def runs_up_to(database: Database, change: int | None) -> set[int]:
    """Returns a run of a table, with the earlier runs of the same table and of those it was copied from."""
    query = (
        "WITH RECURSIVE runs (run) AS "
        "(SELECT ? UNION SELECT follows FROM label_changes JOIN runs ON id = run) "
        "SELECT run FROM runs WHERE run IS NOT NULL"
    )
    return set(database.column(query, change))


def changes(database: Database, limit: int | None, *, up_to: int = _MAX_ID) -> list[LabelChange]:
    """Returns the changes that stated anything, the newest first."""
    rows = database.execute(
        "SELECT label_changes.id, time, origin, name, made, undone, edited, public_id FROM label_changes "
        "LEFT JOIN images ON images.id = edited WHERE made AND label_changes.id <= ? ORDER BY 1 DESC LIMIT ?",
        *(up_to, -1 if limit is None else min(limit, _MAX_ID)),
    )
    found = []
    for number, time, origin, name, made, undone, edited, public_id in rows.fetchall():
        said = Statements(database, "image", [edited], None).made if public_id else {}
        edit = {key: each.values for key in said for each in said[key] if each.change == number}
        found.append(
            LabelChange(
                id=number,
                time=time,
                origin=origin,
                table=name,
                count=made,
                image=public_id if made == 1 else None,
                level=next((key[0] for key in edit), None),
                values={key[2]: list(values) for key, values in edit.items()},
                verdict=database.value("SELECT verdict FROM decisions WHERE change = ? LIMIT 1", number),
                undone=undone,
            )
        )
    return found


def of_image(database: Database, image: int) -> list[LabelStatement]:
    """Returns every statement about an image, its series, its study and its patients, the newest first."""
    statements = Statements(database, "image", [image], None)
    query = "SELECT time, origin, name, made, undone FROM label_changes WHERE id = ?"
    found = []
    for field in sorted({key[2] for key in statements.made}):
        deciding = statements.deciding(image, field)
        for key in statements.above(image, field):
            for each in sorted(statements.made.get(key, ()), reverse=True):
                change = database.execute(query, each.change).fetchone()
                time, origin, name, made, undone = change or (None, each.origin, None, None, None)
                statement = LabelStatement(
                    change=each.change or None,
                    time=time,
                    origin=origin,
                    table=name,
                    count=made,
                    level=key[0],
                    field=field,
                    values=list(each.values),
                    in_effect=key in deciding and each == statements.in_effect[key],
                    undone=undone,
                )
                found.append(statement)
    return sorted(found, key=lambda statement: -(statement.change or 0))


def undo(database: Database, number: int | None) -> LabelChange:
    """Withdraws a change's statements, by default the last one's. Whatever was said since then stays."""
    if number is None:
        number = database.value("SELECT max(id) FROM label_changes WHERE made AND undone IS NULL")
        if number is None:
            raise QueryError("There is no table or edit to undo; 'medalike history' lists the changes.")
    found = changes(database, 1, up_to=number) if 0 < number <= _MAX_ID else []
    if not found or found[0].id != number:
        raise QueryError(f"There is no change {number}; 'medalike history' lists the changes.")
    if found[0].undone:
        raise QueryError(f"Change {number} is undone already; to have it back, make it again.")
    database.execute("UPDATE label_changes SET undone = ? WHERE id = ?", _now(), number)
    keys: dict[tuple[Place, str], set[int]] = {}
    for table in ("labels", "label_history"):
        query = f"SELECT level, field, target FROM {table} WHERE origin = ?"
        for level, field, target in database.execute(query, reference(number)):
            keys.setdefault((cast(Place, level), field), set()).add(target)
    # Patients come first, since they decide whose labels cover an image.
    for level, field in sorted(keys, key=lambda each: each[0] != "stated"):
        changed = []
        for batch in in_batches(keys[level, field]):
            statements = Statements(database, level, batch, [field])
            statements.settle((level, target, field) for target in batch)
            changed += statements.save()
        database.record_changes(changed, None if level == "stated" else [field])
    return changes(database, 1, up_to=number)[0]


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
