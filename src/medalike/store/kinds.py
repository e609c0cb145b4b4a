"""The kinds of image as they are stored: what was found for each image, and the names that users gave.

A correction, or a table's column, is a value of the field `kind` among the labels, and hides what was found.
Renaming changes neither. It records the name under which a value is shown, so two values with one name are
merged, and stay so when the kinds are found again.
"""

import json
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from medalike.errors import QueryError
from medalike.store.database import Database
from medalike.store.fields import KIND, renamed_kinds, stated_values

MAX_NAME_LENGTH = 300

_STATE = "kinds"


class State(NamedTuple):
    """The revision for which kinds were last found, and the images changed since all of them were."""

    revision: str
    changed: int


def state(database: Database) -> State:
    return State(*json.loads(database.setting(_STATE) or '["", 0]'))


def mark_current(database: Database, changed: int) -> None:
    database.set_setting(_STATE, json.dumps(State(database.revision, changed)))


def found(database: Database) -> Iterator[tuple[int, str]]:
    """Yields (image, kind) as it was found, before any correction or renaming."""
    return database.execute("SELECT image, found FROM image_kinds JOIN kinds ON id = kind")


def name_sources(database: Database) -> dict[str, list[str]]:
    """Returns the kinds that no header or table named, each with the words that its name is made from."""
    rows = database.execute("SELECT found, made_from FROM kinds WHERE made_from IS NOT NULL")
    return {name: json.loads(words) for name, words in rows}


def stated(database: Database) -> tuple[dict[int, str], dict[int, str]]:
    """Returns the kinds that tables gave to images, and those that corrections did."""
    query = (
        "SELECT image, value FROM labels CROSS JOIN hierarchy ON {0} = target AND level = '{0}' "
        "WHERE field = ? AND origin IN (SELECT '#' || id FROM label_changes WHERE edited IS NOT NULL)"
    )
    edited = {pair for level in ("image", "series") for pair in database.execute(query.format(level), KIND)}
    pairs = list(stated_values(database, KIND))
    return dict(pair for pair in pairs if pair not in edited), dict(pair for pair in pairs if pair in edited)


def headers(database: Database) -> Iterator[tuple[int, str, str]]:
    """Yields (image, modality, body part) as the files themselves give them."""
    query = "SELECT image, modality, body_part FROM hierarchy JOIN series ON id = series WHERE modality != ''"
    return database.execute(query)


def first_path(database: Database, image: int) -> str:
    query = "SELECT min(path) FROM images JOIN locations USING (file) WHERE id = ?"
    return os.fsdecode(database.value(query, image))


def store_found(database: Database, kinds: Iterable[tuple[int, str]], sources: dict[str, list[str]]) -> None:
    """Stores new kinds of images, where "" stands for none. `sources` is as `name_sources` returns it."""
    kinds = list(kinds)
    database.execute_many(
        "INSERT OR IGNORE INTO kinds VALUES (NULL, ?1, ?1, ?2)",
        [
            (name, json.dumps(sources[name]) if name in sources else None)
            for name in sorted({name for _, name in kinds} - {""})
        ],
    )
    database.execute_many("DELETE FROM image_kinds WHERE image = ?", [pair[:1] for pair in kinds])
    database.execute_many("INSERT INTO image_kinds SELECT ?, id FROM kinds WHERE found = ?", kinds)
    drop_unused(database)
    database.record_changes((image for image, _ in kinds), [KIND])


def checked_name(name: str, known: Iterable[str]) -> str:
    """Returns a name with its spacing tidied, in the spelling of a known kind if it is one."""
    name = " ".join(name.split())
    if not name or len(name) > MAX_NAME_LENGTH or not name.isprintable():
        raise QueryError(f"A kind needs a name; give 1 to {MAX_NAME_LENGTH} printable characters.")
    spellings = [each for each in known if each.casefold() == name.casefold()]
    return name if name in spellings or not spellings else spellings[0]


def value_shown_as(database: Database, name: str) -> str:
    """Returns the value to store for an image to have the kind that is shown under this name."""
    if name not in (renamed := renamed_kinds(database)):
        return name
    return next((value for value, shown in renamed.items() if shown == name), name)


def rename(database: Database, old: str, new: str) -> None:
    """Shows under `new` whatever is shown as `old`. The caller records which images changed."""
    database.execute("INSERT OR IGNORE INTO kinds VALUES (NULL, ?1, ?1, NULL)", old)
    database.execute("UPDATE kinds SET name = ? WHERE name = ?", new, old)


def inherit_name(database: Database, kind: str, name: str) -> None:
    """Shows a found kind under this name, unless a user has renamed it."""
    database.execute("UPDATE kinds SET name = ? WHERE found = ? AND name = found", name, kind)
    database.record_changes(
        (image for image, value in stated_values(database, KIND) if value == kind), [KIND]
    )


def drop_unused(database: Database) -> None:
    """Deletes the kinds that no image has, with the names that users gave them."""
    database.execute(
        "DELETE FROM kinds WHERE NOT EXISTS (SELECT 1 FROM image_kinds WHERE kind = id) "
        "AND found NOT IN (SELECT value FROM labels WHERE field = ?)",
        KIND,
    )
