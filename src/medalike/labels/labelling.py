"""The result of a join: the values to store, and the report for the user."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from medalike.labels.catalogue import Level

LABEL = "label"
NOTES = "notes"
PATIENT = "patient"
SPLIT = "split"

Values = tuple[str, ...]
"""The values of one field for one target. A blank cell has none."""
ProblemKind = Literal["unmatched", "ambiguous", "conflicting", "damaged", "forgotten"]


class Problem(NamedTuple):
    """The reason why a row of a table was not used, in whole or in part.

    Attributes:
        line: The row's line, counted from 1 as an editor or a spreadsheet shows it. It is None if no single
            line is at fault.
        kind: "unmatched" if nothing stored has the key, "ambiguous" if the key fits different files or
            patients, "conflicting" if rows contradict each other or a header, "damaged" if a spreadsheet has
            altered an identifier, or "forgotten" if images were given to a patient who had been erased.
        message: The cause and the remedy. It never quotes the key, which could identify a patient.
    """

    line: int | None
    kind: ProblemKind
    message: str

    def __str__(self) -> str:
        return self.message if self.line is None else f"Line {self.line}: {self.message}"


@dataclass(frozen=True, kw_only=True)
class LabelReport:
    """How much of a label table was used, and why the rest was not. `Archive.label` returns one.

    Attributes:
        rows: The number of non-empty rows under the header. With labels from folders, the number of files.
        matched: The number of rows whose key was found in the archive.
        blank_labels: The number of matched rows that give no label.
        problems: A `Problem`, with its `line`, `kind` and `message`, for each row or cell that was not used.
        key_kind: What the rows were joined on: "path", "id", "series", "study", "accession" or "patient".
            It is None when labels come from folders.
        key_column: The heading of the key column, or None when labels come from folders.
        columns: For each field that was read ("label", "patient", "notes" and any kept column), the heading
            of its column.
        uncertain: The number of findings that matched rows mark as uncertain, with -1. They give no label.
        disagreements: The number of images that keep a later correction in place of the value given here.
        disagreeing: The ids of the first 100 of those images.

    Example:
        >>> report = LabelReport(rows=3, matched=3, blank_labels=1, key_kind="path", key_column="file")
        >>> report.summary()
        ["Matched 3 of 3 rows by path (column 'file'); 1 with no label."]
    """

    rows: int
    matched: int
    blank_labels: int
    problems: tuple[Problem, ...] = ()
    key_kind: str | None = None
    key_column: str | None = None
    columns: dict[str, str] = field(default_factory=dict)
    uncertain: int = 0
    disagreements: int = 0
    disagreeing: tuple[str, ...] = ()

    def summary(self, examples: int = 3) -> list[str]:
        """Describes the report in words, as `medalike label` prints it.

        Args:
            examples: The most problems of each kind to show. The others are only counted.

        Returns:
            Lines of text: the totals, the columns that were read, and the problems by kind.
        """
        lines = [self._totals()]
        if self.columns:
            used = (f"{name} from '{heading}'" for name, heading in self.columns.items())
            lines.append(f"Read {', '.join(used)}.")
        if self.uncertain:
            lines.append(f"Findings marked as uncertain, which give no label: {self.uncertain:,}.")
        for kind, count in Counter(problem.kind for problem in self.problems).items():
            lines.append(f"{count:,} {kind}:")
            shown = [problem for problem in self.problems if problem.kind == kind][:examples]
            lines.extend(f"  {problem}" for problem in shown)
            if count > len(shown):
                lines.append(f"  and {count - len(shown):,} more.")
        if self.disagreements:
            source = "the folders" if self.key_kind is None else "the table"
            lines.append(
                f"Images whose later correction disagrees with {source}, and stands: {self.disagreements:,}, "
                f"such as {self.disagreeing[0]}. 'medalike history ID' shows why."
            )
        return lines

    def _totals(self) -> str:
        if self.key_kind is None:
            return f"Folders name a label for {self.matched - self.blank_labels:,} of {self.rows:,} files."
        blank = f"; {self.blank_labels:,} with no label" if self.blank_labels else ""
        key = f"{self.key_kind} (column '{self.key_column}')"
        return f"Matched {self.matched:,} of {self.rows:,} rows by {key}{blank}."


@dataclass(frozen=True, kw_only=True)
class Labelling:
    """The values to store. Targets are identified by their row ids in the archive, and share one level."""

    level: Level
    fields: dict[str, dict[int, Values]]
    """For each field, the values of each target. Only "label" can have several.

    No values withdraw what an earlier run of the same table gave.
    """
    patients: dict[int, tuple[Values, ...]]
    """Each target's (issuer, patient id) pairs, not yet hashed. The issuer is "" if the table has none."""
    disputes: dict[str, dict[int, set[Values]]]
    """For each field, the conflicting values of each image whose identical files were given several."""
    report: LabelReport
    is_default: bool = False
    """Whether the values yield to every table and edit, even an older one."""
    patients_are_default: bool = False
    """The same for the patients."""
