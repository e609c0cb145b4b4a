"""The values of fields: the label, the notes, header values, and the columns kept from label tables.

A value can be recorded for an image, a series, a study or a patient. For each field, an image takes the
values of the most specific of those levels that has any, and the DICOM header counts last. So does the
kind of image that was found for it.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple, TypeVar, get_args

from medalike.records import SUGGESTED, Unit
from medalike.store.database import Database, field_values_query, in_list

KIND = "kind"
HEADER_FIELDS = (KIND, "modality", "body_part", "study_date", "series_description")
DETAIL_FIELDS = ("age", "sex", "plane", "manufacturer")
"""Header values that archives of 0.2.0 lack. Cases and exports show them among the kept columns."""
DERIVED_RANK = -(2**62) - 2**61
"""Labels that are derived from reports rank from here up, and so below all others."""
MAX_DERIVED_RANK = DERIVED_RANK + 2**60
_HEADER_DISTANCE = 4
_MARKS = f"rank <= {MAX_DERIVED_RANK}, origin = '{SUGGESTED}'"
_Key = TypeVar("_Key")


class LabelMarks(NamedTuple):
    """The attributes of a `Case` that say where its labels came from."""

    labels_derived: bool = False
    labels_suggested: bool = False


def field_names(database: Database) -> list[str]:
    """Returns the fields that can be filtered on: the label, the header fields, then the kept columns."""
    kept = [""]
    while field := database.value("SELECT min(field) FROM labels WHERE field > ?", kept[-1]):
        kept.append(field)
    names = dict.fromkeys(["label", *HEADER_FIELDS, *sorted([*DETAIL_FIELDS, *kept[1:]])])
    return [field for field in names if field != "notes"]


def field_values(
    database: Database, field: str, images: list[int] | None = None
) -> Iterator[tuple[int, str]]:
    """Yields (image, value) for one field, in the order of the images, for these images or else all."""
    rows, ids = ("field_values", []) if images is None else (f"({_of_some()})", [json.dumps(images)])
    query = f"SELECT image, distance, value FROM {rows} WHERE field = ? ORDER BY image, distance"
    values = _most_specific(database.execute(query, *ids, field))
    if field != KIND or not (renamed := renamed_kinds(database)):
        return values
    return ((image, renamed.get(value, value)) for image, value in values)


def stated_values(database: Database, field: str) -> Iterator[tuple[int, str]]:
    """As `field_values`, but only what tables and edits gave, and as they gave it."""
    query = "SELECT image, distance, value FROM field_values WHERE field = ? AND distance < ? ORDER BY 1, 2"
    is_stated = database.value("SELECT 1 FROM labels WHERE field = ? LIMIT 1", field)
    return _most_specific(database.execute(query, field, _HEADER_DISTANCE) if is_stated else ())


def renamed_kinds(database: Database) -> dict[str, str]:
    """Returns the name that users gave to each kind of image that they renamed or merged."""
    return dict(database.execute("SELECT found, name FROM kinds WHERE name != found"))


def fields_of(
    database: Database, images: Sequence[int], *, with_headers: bool = True
) -> dict[int, dict[str, list[str]]]:
    """Returns the sorted values of every field, for each of the images."""
    rows = database.execute(f"{_of_some()} ORDER BY 1, 2, 3, 4", json.dumps(list(images)))
    keyed = ((row[:2], row[2], row[3]) for row in rows if with_headers or row[2] < _HEADER_DISTANCE)
    fields: dict[int, dict[str, list[str]]] = {image: {} for image in images}
    renamed = renamed_kinds(database) if with_headers else {}
    for (image, field), value in _most_specific(keyed):
        fields[image].setdefault(field, []).append(renamed.get(value, value) if field == KIND else value)
    return fields


def label_marks(database: Database, images: Sequence[int]) -> dict[int, LabelMarks]:
    """Returns the marks of a few hundred images' labels. One that no change has labelled is absent."""
    stated = "(SELECT patient FROM stated_patients stated WHERE stated.image = hierarchy.image)"
    targets = [*((level, f"hierarchy.{level}") for level in get_args(Unit)), ("patient", stated)]
    origins = ", ".join(
        f"(SELECT origin FROM labels WHERE level = '{level}' AND target = {target} AND field = 'label')"
        for level, target in targets
    )
    query = (
        f"SELECT image, {_MARKS} FROM hierarchy CROSS JOIN label_changes "
        f"ON id = CAST(substr(coalesce({origins}), 2) AS INTEGER) WHERE image {in_list(images)}"
    )
    return {image: LabelMarks(*map(bool, marks)) for image, *marks in database.execute(query, *images)}


def marks_in_use(database: Database) -> list[str]:
    """Returns the names of the marks that some change has given."""
    given = database.execute(f"SELECT DISTINCT {_MARKS} FROM label_changes").fetchall()
    return [name for place, name in enumerate(LabelMarks._fields) if any(row[place] for row in given)]


def derived_origins(database: Database) -> set[str]:
    """Returns how `labels.origin` names the changes that derived labels from reports."""
    return set(database.column("SELECT '#' || id FROM label_changes WHERE rank <= ?", MAX_DERIVED_RANK))


def _of_some() -> str:
    """Returns the query of the view `field_values`, for the images in a parameter that is a JSON array."""
    # The view would join each image to its series and study once for every level. From version 3.35 on,
    # SQLite computes a common table expression only once.
    some = "SELECT * FROM temp.hierarchy WHERE image IN (SELECT value FROM json_each(?))"
    return f"WITH hierarchy AS ({some}) {field_values_query('CROSS JOIN')}"


def _most_specific(rows: Iterable[tuple[_Key, int, str]]) -> Iterator[tuple[_Key, str]]:
    """Of sorted rows of (key, distance, value), yields each key's distinct values at its least distance."""
    for key, group in groupby(rows, itemgetter(0)):
        _, nearest = next(groupby(group, itemgetter(1)))
        for value in dict.fromkeys(row[2] for row in nearest):
            yield key, value
