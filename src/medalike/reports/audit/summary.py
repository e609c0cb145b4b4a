"""The names and counts that the terminal and the page share."""

from collections import Counter
from typing import NamedTuple

from medalike.audit.records import Audit, Group
from medalike.reports.wording import counted


class Tally(NamedTuple):
    key: str
    name: str
    found: int | None
    """None if the check was not made."""
    detail: str


def tallies(audit: Audit) -> list[Tally]:
    def of_groups(key: str, name: str, groups: list[Group] | None) -> Tally:
        if groups is None:
            return Tally(key, name, None, "needs --split-column")
        ties = Counter(group.tie for group in groups)
        files = len({path for group in groups for image in group.images for path in image.paths})
        kinds = "" if key == "look_alikes" else ", ".join(f"{tie} {count:,}" for tie, count in ties.items())
        detail = f"{'group' if len(groups) == 1 else 'groups'} of {counted(files, 'file')}; {kinds}"
        return Tally(key, name, len(groups), detail.removesuffix("; ") if groups else "")

    agreement = f"of {audit.labels_checked:,}; the model agrees with {audit.agreement or 0:.0%}"
    return [
        of_groups("leaks", "Leaks", audit.leaks),
        of_groups("conflicts", "Conflicting labels", audit.conflicts),
        of_groups("duplicates", "Duplicates", audit.duplicates),
        of_groups("look_alikes", "Look-alikes", audit.look_alikes),
        Tally("doubts", "Doubtful labels", None, "too few labels")
        if audit.doubts is None
        else Tally("doubts", "Doubtful labels", len(audit.doubts), agreement),
        Tally("outliers", "Outliers", None, "too few patients")
        if audit.outliers is None
        else Tally("outliers", "Outliers", len(audit.outliers), "unlike any other patient's images"),
    ]


def scope(audit: Audit) -> str:
    split = f", split by {audit.split_column}" if audit.split_column else ""
    return f"{counted(audit.images, 'image')}, method {audit.method}{split}"
