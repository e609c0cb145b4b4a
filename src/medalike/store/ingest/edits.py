"""Edits: what a person says of some images, or of their series, studies or patients, without a table."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from medalike.errors import QueryError
from medalike.labels import Level
from medalike.labels.labelling import LABEL, Values
from medalike.labels.text.findings import canonical_spellings, is_blank, normalize_label, spelling_key
from medalike.store.database import IN_IDS, Database, in_list
from medalike.store.fields import fields_of
from medalike.store.ingest import history
from medalike.store.ingest.labelling import StoredCatalogue
from medalike.store.ingest.statements import (
    LEVELS,
    Key,
    Statement,
    Statements,
    images_of,
    in_batches,
    reference,
)


def set_values(
    database: Database, image: int, field: str, values: Sequence[str], origin: str, *, of_series: bool = False
) -> None:
    """Sets one field of an image or its series, unless that would change nothing.

    With no values, those of its series, study or patient apply again.
    """
    wanted = _spelled(database, field, values)
    database.execute("DELETE FROM disputes WHERE image = ? AND field = ?", image, field)
    level: Level = "series" if of_series else "image"
    [target] = _targets(database, [image], level)[level]
    statements = Statements(database, level, [target], [field])
    own = statements.in_effect.get((level, target, field))
    is_said = wanted == (own.values if own else ()) and not (own and own.is_derived)
    if not is_said or (wanted and wanted != statements.values(image, field)):
        _state(database, image, {level: {target}}, field, wanted, origin)


def edit_values(
    database: Database, image: int, field: str, add: Sequence[str], remove: Sequence[str], origin: str
) -> None:
    """Adds single values to those that an image has now, and removes others."""
    _refuse_blanks(add)
    now = fields_of(database, [image], with_headers=False)[image].get(field, [])
    unwanted = set(map(spelling_key, remove))
    wanted = [*(value for value in now if spelling_key(value) not in unwanted), *add]
    if set(map(spelling_key, wanted)) != set(map(spelling_key, now)):
        set_values(database, image, field, wanted, origin)


def label_images(
    database: Database, images: Sequence[int], labels: Sequence[str], by: Level, origin: str
) -> int:
    """Gives labels to images or to all that they belong to at some level. Returns the change's number."""
    if by not in LEVELS:
        raise QueryError(f"Labels cannot be given by '{by}'; choose from {', '.join(LEVELS)}.")
    if not images:
        raise QueryError("No image is selected; give the id of at least one.")
    _refuse_blanks(labels)
    targets = _targets(database, images, by)
    covered = [image for level in targets for image in images_of(database, level, targets[level])]
    database.execute(f"DELETE FROM disputes WHERE image {IN_IDS} AND field = ?2", json.dumps(covered), LABEL)
    return _state(database, images[0], targets, LABEL, _spelled(database, LABEL, labels), origin)


def _refuse_blanks(labels: Sequence[str]) -> None:
    if blanks := list(filter(is_blank, map(normalize_label, labels))):
        raise QueryError(
            f"'{blanks[0]}' stands for a missing label, so it is not stored; name a finding, such as "
            "'indeterminate' or 'normal', or leave the case without a label."
        )


def _spelled(database: Database, field: str, values: Sequence[str]) -> Values:
    """Returns values as they are stored. Labels take the archive's existing spellings."""
    given = [value for value in map(normalize_label, values) if not is_blank(value)]
    if field == LABEL:
        given = list(canonical_spellings(Counter(given), StoredCatalogue(database).findings()).values())
    return tuple(sorted(set(given)))


def _targets(database: Database, images: Sequence[int], by: Level) -> dict[Level, set[int]]:
    """Returns what the images belong to. The study stands for a patient who is not known."""
    targets: dict[Level, set[int]] = {by: set()}
    view = "image_patients" if by == "patient" else "hierarchy"
    for batch in in_batches(images):
        found = database.execute(f"SELECT image, {by} FROM {view} WHERE image {in_list(batch)}", *batch)
        rows = found.fetchall()
        targets[by].update(target for _, target in rows)
        if others := set(batch).difference(image for image, _ in rows):
            targets.setdefault("study", set()).update(_targets(database, list(others), "study")["study"])
    return targets


def _state(
    database: Database,
    image: int,
    targets: Mapping[Level, set[int]],
    field: str,
    values: Values,
    origin: str,
) -> int:
    """Makes one change that gives every target the values, and returns its number. It is shown by `image`."""
    count = sum(map(len, targets.values()))
    change = replace(history.new_change(database, origin), edited=image, size=count, made=count)
    history.record(database, change)
    changed = []
    for level in targets:
        for batch in in_batches(targets[level]):
            statements = Statements(database, level, batch, [field])
            keys: list[Key] = [(level, target, field) for target in batch]
            for key in keys:
                statements.add(key, Statement(change.rank, change.id, reference(change.id), values))
            statements.settle(keys)
            changed += statements.save()
    database.record_changes(changed, [field])
    return change.id
