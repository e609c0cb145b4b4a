"""The outcome of a join: what to store, and what to tell the user."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from medalike.labels.catalogue import Level

LABEL = "label"
NOTES = "notes"
PATIENT = "patient"

Values = tuple[str, ...]
ProblemKind = Literal["unmatched", "ambiguous", "conflicting", "damaged", "forgotten"]


class Problem(NamedTuple):
    """Why a row was not used, in whole or in part. The message never quotes a key."""

    line: int | None
    """Counted from 1, as an editor or a spreadsheet shows it. None if no one line is at fault."""
    kind: ProblemKind
    message: str

    def __str__(self) -> str:
        return self.message if self.line is None else f"Line {self.line}: {self.message}"


@dataclass(frozen=True, kw_only=True)
class LabelReport:
    rows: int
    """Rows that are not empty; with labels from folders, files."""
    matched: int
    blank_labels: int
    """Matched rows that give no label."""
    problems: tuple[Problem, ...] = ()
    key_kind: str | None = None
    """None when labels come from folders."""
    key_column: str | None = None
    columns: dict[str, str] = field(default_factory=dict)
    """The heading of the column that gave each field ("label", "patient", "notes" and those kept)."""

    def summary(self, examples: int = 3) -> list[str]:
        """Lines for a terminal, with at most ``examples`` problems of each kind."""
        lines = [self._totals()]
        if self.columns:
            used = (f"{name} from '{heading}'" for name, heading in self.columns.items())
            lines.append(f"Read {', '.join(used)}.")
        for kind, count in Counter(problem.kind for problem in self.problems).items():
            lines.append(f"{count:,} {kind}:")
            shown = [problem for problem in self.problems if problem.kind == kind][:examples]
            lines.extend(f"  {problem}" for problem in shown)
            if count > len(shown):
                lines.append(f"  and {count - len(shown):,} more.")
        return lines

    def _totals(self) -> str:
        if self.key_kind is None:
            return f"Folders name a label for {self.matched - self.blank_labels:,} of {self.rows:,} files."
        blank = f"; {self.blank_labels:,} with no label" if self.blank_labels else ""
        key = f"{self.key_kind} (column '{self.key_column}')"
        return f"Matched {self.matched:,} of {self.rows:,} rows by {key}{blank}."


@dataclass(frozen=True, kw_only=True)
class Labelling:
    """Targets are known by their rows in the archive, and are all of one level."""

    level: Level
    fields: dict[str, dict[int, Values]]
    """Each field's values for each target. Only "label" can have several, and none is empty."""
    patients: dict[int, tuple[Values, ...]]
    """Pairs of issuer and patient id, in clear. The issuer is "" if the table gives none."""
    disputes: dict[str, dict[int, set[Values]]]
    """For each field, what identical files were given where they disagree."""
    report: LabelReport
