"""What has been said of each field of each target, and which of it is in effect.

A *statement* gives values to one field of one image, series, study or patient. It is made by a *change*: one
run of a table or of labels from folders, or one edit. Of the statements that cover an image and were not
undone, the one of the highest *rank* wins, which is the newest. Among equals the most specific wins.
Labels derived from reports rank below everything that a person or a table has said.

The table `labels` holds the outcome, so that reading need not know of statements: a value that a newer and
broader one overrules is not in it. `label_history` holds all the statements of a field, but only once its
rows in `labels` no longer tell the whole story. The first table of a million rows thus adds no history.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache, partial
from typing import Literal, NamedTuple, get_args

from medalike.labels import Level
from medalike.labels.labelling import PATIENT, Values
from medalike.store.database import Database, in_list
from medalike.store.fields import MAX_DERIVED_RANK

Place = Literal[Level, "stated"]
"""A level, or "stated" for the patients that tables give to an image. Their values are patients' row ids."""
Key = tuple[Place, int, str]
"""A level, a target's row id, and a field."""

LEVELS: tuple[Level, ...] = get_args(Level)
OLD_EDIT_RANK = 0
"""The rank of an edit made before format 3. Tables of that time rank below it, in the order of their rows."""

_OLDEST_RANK = -(2**62)
DEFAULT_RANK = _OLDEST_RANK - 1
"""The rank of values that yield to all others, such as the splits that folders name."""
_OLD_BULK_ORIGINS = ("table", "folders", "carried")
_BATCH_SIZE = 2000


class Origin(NamedTuple):
    """What is known of the change that made a statement. One made before format 3 has the number 0."""

    change: int
    rank: int
    is_edit: bool
    is_undone: bool


class Statement(NamedTuple):
    """Sorts by precedence. Without values, it lets those of a broader level apply."""

    rank: int
    change: int
    origin: str
    """As stored: `reference(change)`, or a word such as "table" if it was made before format 3."""
    values: Values
    """Sorted."""

    @property
    def is_derived(self) -> bool:
        """Whether rules read it from a report."""
        return self.rank <= MAX_DERIVED_RANK


def reference(change: int) -> str:
    """Returns how the column `origin` names a change."""
    return f"#{change}"


def _origin(database: Database, text: str) -> Origin:
    query = "SELECT id, rank, edited IS NOT NULL, undone IS NOT NULL FROM label_changes WHERE id = ?"
    if text.startswith("#") and (row := database.execute(query, text[1:]).fetchone()):
        return Origin._make(row)
    is_edit = text not in _OLD_BULK_ORIGINS
    return Origin(0, OLD_EDIT_RANK if is_edit else _OLDEST_RANK, is_edit, False)


def in_batches(ids: Iterable[int]) -> Iterator[list[int]]:
    """Yields row ids in their order, as many at a time as `Statements` should hold."""
    ordered = sorted(ids)
    return (ordered[first : first + _BATCH_SIZE] for first in range(0, len(ordered), _BATCH_SIZE))


def _view(level: Level) -> str:
    return "image_patients" if level == "patient" else "hierarchy"


def images_of(database: Database, level: Place, targets: Iterable[int]) -> list[int]:
    """Returns the images that some targets cover."""
    if level == "image" or level == "stated":
        return list(targets)
    query = f"SELECT image FROM {_view(level)} WHERE {level}"
    return [row for each in in_batches(targets) for row in database.column(f"{query} {in_list(each)}", *each)]


class Statements:
    """The statements that bear on a batch of targets, in memory: theirs, and those above and below them.

    Add to them, `settle` which are in effect, and `save` the result.
    """

    def __init__(
        self, database: Database, level: Place, targets: Sequence[int], fields: Collection[str] | None
    ) -> None:
        """Loads the statements about these fields, or about all."""
        self._database = database
        self._fields = fields
        self.origin = cache(partial(_origin, database))
        self.made: dict[Key, list[Statement]] = {}
        """Every statement, undone ones included."""
        self.in_effect: dict[Key, Statement] = {}
        self.changed_fields: set[str] = set()
        self._stored: dict[Key, Statement] = {}
        self._in_history: dict[Key, int] = {}
        self._settled: set[Key] = set()
        self._covering: dict[int, list[tuple[Level, int]]] = {}
        self._covered: dict[tuple[Place, int], list[int]] = defaultdict(list)
        self._load(level, targets)
        if level != "stated" and (others := [each for each in LEVELS if each != level and self._uses(each)]):
            self._load_other_levels(level, targets, others)
        self.in_effect.update(self._stored)

    def standing(self, key: Key) -> list[Statement]:
        """Returns the statements about a key that were not undone."""
        return [each for each in self.made.get(key, ()) if not self.origin(each.origin).is_undone]

    def add(self, key: Key, statement: Statement) -> None:
        self.made.setdefault(key, []).append(statement)

    def above(self, image: int, field: str) -> list[Key]:
        """Returns the keys that can give an image a field, the most specific first."""
        return [(level, target, field) for level, target in self._covering.get(image) or [("image", image)]]

    def below(self, key: Key) -> set[Key]:
        """Returns a key, and the more specific keys of its images that have statements."""
        level, target, field = key
        found = {key}
        for image in self._covered.get((level, target), ()):
            for each in self.above(image, field):
                if each[0] == level:
                    break
                if each in self.made:
                    found.add(each)
        return found

    def deciding(self, image: int, field: str) -> list[Key]:
        """Returns the keys that give an image its values. Only an image with several patients has several."""
        keys = [key for key in self.above(image, field) if key in self.in_effect]
        return [key for key in keys if key[0] == keys[0][0]]

    def values(self, image: int, field: str) -> Values:
        """Returns the values that an image has."""
        deciding = self.deciding(image, field)
        return tuple(sorted({value for key in deciding for value in self.in_effect[key].values}))

    def disagreeing(self, key: Key, values: Values) -> Iterable[int]:
        """Returns the images of a key's target that do not have these values."""
        level, target, field = key
        agrees = (own := self.in_effect.get(key)) is not None and own.values == values
        if (level, target) not in self._covered:
            return () if agrees else images_of(self._database, level, [target])
        return [
            image
            for image in self._covered[level, target]
            if all(self.in_effect[each].values != values for each in self.deciding(image, field))
        ]

    def settle(self, keys: Iterable[Key]) -> None:
        """Works out what is in effect, at and below the keys whose statements have changed."""
        for key in set().union(*map(self.below, keys)) if self._covering else keys:
            self._settled.add(key)
            winner = max(self.standing(key), default=None)
            if winner and self._is_blank_cell(winner):
                winner = max((each for each in self.standing(key) if each.is_derived), default=None)
            if winner and winner.values and not (self._covering and self._is_overruled(key, winner)):
                self.in_effect[key] = winner
            else:
                self.in_effect.pop(key, None)

    def save(self) -> list[int]:
        """Writes what was settled, and returns the images whose values may have changed."""
        history: list[tuple[object, ...]] = []
        removed, added = [], []
        changed: dict[Place, set[int]] = defaultdict(set)
        for key in sorted(self._settled):
            made, old, new = self.made.get(key, []), self._stored.get(key), self.in_effect.get(key)
            if key[0] == "stated" or not self._is_plain(made, new):
                for each in made[self._in_history.get(key, 0) :]:
                    history += [(*key, each.origin, value, each.rank) for value in each.values or ("",)]
            if old == new:
                continue
            if old:
                removed.append(key)
            if new:
                added += [(*key, value, new.origin) for value in new.values]
            if not (old and new and old.values == new.values):
                changed[key[0]].add(key[1])
                self.changed_fields.add(key[2])
        write = self._database.execute_many
        write("INSERT OR IGNORE INTO label_history VALUES (?, ?, ?, ?, ?, ?)", history)
        if any(key[0] == "stated" for key in self._settled):
            write("DELETE FROM stated_patients WHERE image = ?", [key[1:2] for key in removed])
            write("INSERT INTO stated_patients VALUES (?, ?)", [(row[1], row[3]) for row in added])
        else:
            write("DELETE FROM labels WHERE level = ? AND target = ? AND field = ?", removed)
            write("INSERT INTO labels VALUES (?, ?, ?, ?, ?)", added)
        return [image for level in changed for image in images_of(self._database, level, changed[level])]

    def _is_blank_cell(self, statement: Statement) -> bool:
        """A table that knows no label leaves room for a derived one. An edit that removes it does not."""
        return not (statement.values or statement.is_derived or self.origin(statement.origin).is_edit)

    def _is_plain(self, made: list[Statement], in_effect: Statement | None) -> bool:
        """Returns whether a field's rows in `labels` tell its whole history."""
        return made == [in_effect] and made[0].rank == self.origin(made[0].origin).rank

    def _is_overruled(self, key: Key, statement: Statement) -> bool:
        """Returns whether each image of the key's target has a newer statement at a broader level."""
        level, target, field = key

        def has_newer(image: int) -> bool:
            keys = self.above(image, field)
            broader = (each for each in keys[keys.index(key) :] if each[0] != level)
            others = (other for each in broader for other in self.standing(each))
            if statement.is_derived:
                last = (max(self.standing(each), default=None) for each in broader)
                others = (other for other in last if other and not self._is_blank_cell(other))
            return any(other.rank > statement.rank for other in others)

        images = self._covered.get((level, target), [])
        return bool(images) and all(map(has_newer, images))

    def _uses(self, level: Level) -> bool:
        """Returns whether a level may hold any statement about the fields. Most archives use one level."""
        value = self._database.value
        if self._fields is None or value("SELECT 1 FROM label_history WHERE level = ? LIMIT 1", level):
            return True
        query = "SELECT 1 FROM labels WHERE field = ? AND level = ? LIMIT 1"
        return any(value(query, field, level) for field in self._fields)

    def _load_other_levels(self, level: Level, targets: Sequence[int], others: list[Level]) -> None:
        self._load_hierarchy(images_of(self._database, level, targets))
        if level == "patient" and ("series" in others or "study" in others):
            # A table may have given the patient only some of a study's images.
            studies = [target for each, target in self._covered if each == "study"]
            self._load_hierarchy(images_of(self._database, "study", studies))
        loaded = {(level, target) for target in targets}
        for other in [level, *others]:
            self._load(other, [each[1] for each in self._covered if each[0] == other and each not in loaded])

    def _load_hierarchy(self, images: Iterable[int]) -> None:
        for chunk in in_batches(set(images) - self._covering.keys()):
            rows = self._database.execute(
                "SELECT image, series, study, hierarchy.patient, stated.patient FROM hierarchy "
                f"LEFT JOIN stated_patients stated USING (image) WHERE image {in_list(chunk)}",
                *chunk,
            )
            for image, series, study, *patients in rows:
                covering = self._covering.setdefault(
                    image, [("image", image), ("series", series), ("study", study)]
                )
                covering += [
                    ("patient", row)
                    for row in patients
                    if row is not None and ("patient", row) not in covering
                ]
            for image in chunk:
                for target in self._covering.get(image, ()):
                    self._covered[target].append(image)

    def _load(self, level: Place, targets: Iterable[int]) -> None:
        for chunk in in_batches(targets):
            where = f"WHERE level = '{level}' AND target {in_list(chunk)}"
            history = f"SELECT target, field, origin, value, rank FROM label_history {where}"
            stored = f"SELECT target, field, origin, value, rowid FROM labels {where}"
            if level == "stated":
                stored = (
                    f"SELECT image, '{PATIENT}', 'table', CAST(patient AS TEXT), 0 FROM stated_patients "
                    f"WHERE image {in_list(chunk)}"
                )
            for key, origin, values, rank in self._read(level, history, chunk):
                self.add(key, Statement(rank, self.origin(origin).change, origin, values))
                self._in_history[key] = len(self.made[key])
            for key, origin, values, row in self._read(level, stored, chunk):
                change, rank, _, _ = self.origin(origin)
                statement = Statement(rank + row if rank == _OLDEST_RANK else rank, change, origin, values)
                if made := self.made.get(key):
                    same = (each for each in made if each.origin == origin and each.values == values)
                    statement = next(same, statement)
                else:
                    self.made[key] = [statement]
                self._stored[key] = statement

    def _read(self, level: Place, query: str, targets: list[int]) -> Iterator[tuple[Key, str, Values, int]]:
        """Gathers rows of one value each into (key, origin, values, the last column)."""
        found: dict[tuple[int, str, str], tuple[Values, int]] = {}
        for target, field, origin, value, number in self._database.execute(query, *targets):
            if self._fields is None or field in self._fields:
                values: Values = (value,) if value else ()
                if earlier := found.get(name := (target, field, origin)):
                    values = tuple(sorted(earlier[0] + values))
                found[name] = values, number
        for (target, field, origin), (values, number) in found.items():
            yield (level, target, field), origin, values, number
