"""Joins a label table to an archive: matches each row's key, then resolves rows that overlap.

Each field is resolved on its own. The most specific row wins: a frame's over its file's, and a file's over
its folder's. If equally specific rows disagree, the field is left unset and the conflict is reported.
Only identical files in different splits get a value all the same, or they would be in none.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple, TypeVar

from medalike.errors import TableError
from medalike.labels.catalogue import Catalogue, Target
from medalike.labels.keys import settle_keys
from medalike.labels.labelling import LABEL, PATIENT, SPLIT, Labelling, LabelReport, Problem, Values
from medalike.labels.marks import NONE_PRESENT, pooled
from medalike.labels.matching import KEY_NOUNS, Matcher, Miss, Occurrence, Scope, matcher_for
from medalike.labels.paths.splitnames import held_out, split_named
from medalike.labels.table import PATIENT_FOLDERS, LabelTable
from medalike.labels.text.characters import plain
from medalike.labels.text.damage import DamageCheck
from medalike.labels.text.findings import in_canonical_spelling

_NO_KEY = Miss("unmatched", "This row has no key: fill it in, or delete the row.")
_SEVERAL_IMAGES = Miss(
    "ambiguous", "This path has several images: name one file, and one of its frames in a column 'frame'."
)
_CONFLICT = -1
_IDENTICAL_FILE = "an identical file"
_Key = TypeVar("_Key")


class _Matches(NamedTuple):
    """The matched rows and their scopes, as parallel lists. A row with several scopes is repeated."""

    rows: list[int]
    scopes: list[Scope]
    occurrences: list[Occurrence]
    """Sorted by target."""


def join(table: LabelTable, catalogue: Catalogue) -> Labelling:
    """Works out which values a table gives to which stored images, series, studies or patients.

    Args:
        table: The result of `read_table`.
        catalogue: The archive to match it against.

    Returns:
        The values to store, and a report of the rows that were not used.

    Raises:
        TableError: No row matches.
    """
    table = settle_keys(table, catalogue)
    problems = list(table.problems)
    matched, matches = _match(table, matcher_for(table, catalogue), problems)

    columns = dict(table.fields)
    if LABEL in columns:
        # A patient's rows are more likely to be visits, whose findings do not apply to each other's images.
        if table.has_row_per_finding and table.key_kind != "patient":
            columns[LABEL] = pooled(list(zip(table.keys, table.frames, strict=True)), columns[LABEL])
        columns[LABEL] = _in_canonical_spelling(columns[LABEL], catalogue)
    fields, disputes = {}, {}
    for name, column in columns.items():
        fields[name], disputes[name] = _FieldResolver(name, column, table.lines, problems).resolve(matches)
    for target, findings in fields.get(LABEL, {}).items():
        if findings == NONE_PRESENT:
            fields[LABEL][target] = ()

    patients: dict[int, tuple[Values, ...]] = {}
    if PATIENT in table.columns:
        column = _patients(table, catalogue, matched, problems)
        # An image filed under two patients links them, so identical files may name different patients.
        for target, row in _FieldResolver(PATIENT, column, table.lines, problems).assignments(matches):
            if row != _CONFLICT and column[row] not in (named := patients.get(target, ())):
                patients[target] = (*named, column[row])

    labels = columns.get(LABEL)
    report = LabelReport(
        rows=len(table.lines),
        matched=len(matched),
        blank_labels=sum(not (labels and any(labels[row])) for row in matched),
        problems=tuple(sorted(problems, key=lambda problem: problem.line or 0)),
        key_kind=table.key_kind,
        key_column=table.key_column,
        columns=table.columns,
        uncertain=sum(table.uncertain[row] for row in matched) if table.uncertain else 0,
    )
    level = first.level if isinstance(first := matches.scopes[0], Target) else "image"
    return Labelling(
        level=level,
        fields=fields,
        patients=patients,
        disputes=disputes,
        report=report,
        patients_are_default=table.columns.get(PATIENT) == PATIENT_FOLDERS,
    )


def images_of_rows(table: LabelTable, catalogue: Catalogue) -> tuple[dict[int, int], list[Problem]]:
    """Maps each row that names exactly one stored image to that image, and lists the other rows' problems.

    Raises:
        TableError: No row does.
    """
    if table.key_kind not in ("path", "id"):
        raise TableError(f"{table.path.name} must name each image: give it a column 'path' or 'id'.")
    problems: list[Problem] = []
    _, matches = _match(table, matcher_for(table, catalogue), problems)
    covered: dict[Scope, set[int]] = defaultdict(set)
    for image, *scopes in matches.occurrences:
        for scope in scopes:
            covered[scope].add(image)
    images = {}
    for row, scope in zip(matches.rows, matches.scopes, strict=True):
        if len(covered[scope]) == 1:
            [images[row]] = covered[scope]
        else:
            problems.append(Problem(table.lines[row], *_SEVERAL_IMAGES))
    if not images:
        raise TableError(_why_nothing_matched(table, problems))
    return images, sorted(problems, key=lambda problem: problem.line or 0)


def _match(table: LabelTable, matcher: Matcher, problems: list[Problem]) -> tuple[list[int], _Matches]:
    """Returns the rows that match and what they cover, and appends a problem for each other row."""
    matched: list[int] = []
    rows: list[int] = []
    scopes: list[Scope] = []
    for row, found in enumerate(_match_rows(table, matcher)):
        if isinstance(found, Miss):
            problems.append(Problem(table.lines[row], *found))
            continue
        matched.append(row)
        rows += [row] * len(found)
        scopes += found
    if not matched:
        raise TableError(_why_nothing_matched(table, problems[len(table.problems) :]))
    return matched, _Matches(
        rows, scopes, sorted(matcher.occurrences(dict.fromkeys(scopes)), key=itemgetter(0))
    )


def _match_rows(table: LabelTable, matcher: Matcher) -> Iterator[list[Scope] | Miss]:
    """Yields each row's scopes, or why it has none, checking its key for spreadsheet damage."""
    damage = DamageCheck(table.keys, KEY_NOUNS[table.key_kind])

    def match(key: str, frame: int | None, issuer: str) -> list[Scope] | Miss:
        if not key:
            return _NO_KEY
        if cause := damage.lost_digits(key):
            return Miss("damaged", cause)
        found = matcher.match(key, frame, issuer)
        if not isinstance(found, Miss):
            cause = damage.cause_of_ambiguity(key, matcher.exists)
        elif found.kind == "unmatched":
            cause = damage.cause_of_miss(key, matcher.exists)
        return Miss("damaged", cause) if cause else found

    # A number costs a look-up for each width it might have been padded to, so it is matched once.
    seen: dict[tuple[str, type, int | None, str], list[Scope] | Miss] = {}
    for key, frame, issuer in zip(table.keys, table.frames, table.issuers, strict=True):
        if not key.isdecimal():
            yield match(key, frame, issuer)
            continue
        if (cell := (key, type(key), frame, issuer)) not in seen:
            seen[cell] = match(key, frame, issuer)
        yield seen[cell]


def _why_nothing_matched(table: LabelTable, problems: list[Problem]) -> str:
    # Damage or ambiguity in any row says more than the many rows that are simply not there.
    informative = [problem for problem in problems if problem.kind != "unmatched"] or problems
    message = Counter(problem.message for problem in informative).most_common(1)[0][0]
    line = next(problem.line for problem in informative if problem.message == message)
    hint = (
        f" (or, if these are file names, give --key 'path={table.key_column}')"
        if table.key_kind == "id"
        else ""
    )
    return (
        f"No row of {table.path.name} matches the archive by column '{table.key_column}'; "
        f"on line {line}, {message[0].lower()}{message[1:-1]}{hint}."
    )


def _in_canonical_spelling(labels: list[Values], catalogue: Catalogue) -> list[Values]:
    used = Counter(finding for findings in labels for finding in findings)
    respelled = in_canonical_spelling(set(labels), used, catalogue.findings())
    return [respelled[findings] for findings in labels]


def _patients(
    table: LabelTable, catalogue: Catalogue, matched: list[int], problems: list[Problem]
) -> list[Values]:
    """Returns each row's (issuer, patient id). Rounded ids are left out, since they would merge patients.

    An id that may have lost its zeros is only reported, since it still keeps its own rows together.
    """
    damage = DamageCheck(table.patients, KEY_NOUNS["patient"])
    column: list[Values] = [()] * len(table.lines)
    pairs: dict[Values, Values] = {}
    for row in matched:
        if cause := damage.lost_digits(patient := table.patients[row]):
            problems.append(Problem(table.lines[row], "damaged", cause))
        elif patient:
            pair = str(table.issuers[row]), str(plain(patient))
            if pair not in pairs and (cause := damage.lost_zeros(pair[1], catalogue.is_header_id)):
                problems.append(Problem(table.lines[row], "damaged", cause))
            column[row] = pairs.setdefault(pair, pair)
    return column


class _FieldResolver:
    """Resolves one field. A value is represented by the index of a row that has it, or by `_CONFLICT`."""

    def __init__(
        self, name: str, column: list[Values], lines: Sequence[int], problems: list[Problem]
    ) -> None:
        self._name = name
        self._column = column
        self._lines = lines
        self._problems = problems
        self._reported: set[int] = set()

    def assignments(self, matches: _Matches) -> Iterator[tuple[int, int]]:
        """Yields (target, row) for each occurrence, from its most specific scope that is not blank."""
        scoped_rows = zip(matches.scopes, matches.rows, strict=True)
        by_scope = self._agreed_rows(
            (assignment for assignment in scoped_rows if self._column[assignment[1]]), "the same key"
        )
        for occurrence in matches.occurrences:
            for scope in occurrence[1:]:
                if (row := by_scope.get(scope)) is not None:
                    yield occurrence[0], row
                    break

    def resolve(self, matches: _Matches) -> tuple[dict[int, Values], dict[int, set[Values]]]:
        """Returns the value of each target whose identical files agree, and the values of the others."""
        agreed: dict[int, Values] = {}
        conflicts: dict[int, set[Values]] = {}
        for target, group in groupby(self.assignments(matches), itemgetter(0)):
            assignments = list(group)
            row = (
                assignments[0][1]
                if len(assignments) == 1
                else self._agreed_rows(assignments, _IDENTICAL_FILE)[target]
            )
            if row != _CONFLICT:
                agreed[target] = self._column[row]
            elif len(given := {self._column[row] for _, row in assignments if row != _CONFLICT}) > 1:
                conflicts[target] = given
                if self._is_split:
                    agreed[target] = (held_out(name for (name,) in given),)
        return agreed, conflicts

    @cached_property
    def _is_split(self) -> bool:
        names = (name for values in self._column for name in values)
        return self._name in (SPLIT, "fold") or (self._name != LABEL and all(map(split_named, names)))

    def _agreed_rows(self, assignments: Iterable[tuple[_Key, int]], what_is_shared: str) -> dict[_Key, int]:
        """Maps each key to its first row, or to `_CONFLICT` if its rows disagree, which is reported."""
        first_rows: dict[_Key, int] = {}
        disputed: dict[_Key, int] = {}
        for key, row in assignments:
            if row == _CONFLICT:
                disputed[key] = _CONFLICT
            elif self._column[first := first_rows.setdefault(key, row)] != self._column[row]:
                disputed[key] = _CONFLICT
                self._report(first, row, what_is_shared)
                self._report(row, first, what_is_shared)
        first_rows.update(disputed)
        return first_rows

    def _report(self, row: int, other_row: int, what_is_shared: str) -> None:
        if row not in self._reported:
            self._reported.add(row)
            remedy = "make them agree"
            if self._name == LABEL:
                remedy += ", or put both findings in one cell, with | between them"
            is_placed = what_is_shared == _IDENTICAL_FILE and self._is_split
            outcome = "the image is only in the split that is held out" if is_placed else "it was not set"
            message = (
                f"Field '{self._name}' differs on line {self._lines[other_row]}, for {what_is_shared}, "
                f"so {outcome}: {remedy}."
            )
            self._problems.append(Problem(self._lines[row], "conflicting", message))
