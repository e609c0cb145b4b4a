"""Labels from the names of folders."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from medalike.errors import TableError
from medalike.labels.catalogue import Catalogue, Target
from medalike.labels.findings import common_spellings, is_blank, tidy
from medalike.labels.labelling import LABEL, Labelling, LabelReport, Problem
from medalike.labels.paths import indexed_files
from medalike.labels.pathtext import as_folder, folders_above

_NOT_A_LABEL = re.compile(
    r"(train(ing)?|test(ing)?|val(id(ation)?)?|dev|holdout)([ _-]?(set|data|images))?|(fold|split)[ _-]?\d+"
    r"|images?|imgs?|data(set)?|dicom",
    re.IGNORECASE,
)


def from_folders(catalogue: Catalogue, roots: Sequence[Path]) -> Labelling:
    """Labels each file by the first folder below its root that is not a split or a wrapper such as images/.

    Raises `TableError` if that gives no file a label.
    """
    folders = {as_folder(Path(root).resolve()) for root in roots}
    files = indexed_files(catalogue)
    labels = {}
    for path in files:
        if root := next((folder for folder in folders_above(path) if folder in folders), None):
            labels[path] = _label(path[len(root) :].split("/")[:-1])
    used = Counter(label for label in labels.values() if label)
    if not used:
        raise TableError(
            "No indexed image lies in a folder that could name its label: "
            "index the folder that holds one folder for each label."
        )

    spelling = common_spellings(used, catalogue.findings())
    given: dict[int, set[str]] = {}
    for path, label in labels.items():
        for image in files[path].values() if label else ():
            given.setdefault(image, set()).add(spelling[label])
    conflicts = Counter(tuple(sorted(names)) for names in given.values() if len(names) > 1)
    report = LabelReport(
        rows=len(labels),
        matched=len(labels),
        blank_labels=len(labels) - used.total(),
        problems=tuple(_conflict(names, count) for names, count in sorted(conflicts.items())),
    )
    values = {
        (Target("image", image), LABEL): tuple(names) for image, names in given.items() if len(names) == 1
    }
    disputes: dict[tuple[Target, str], set[tuple[str, ...]]] = {
        (Target("image", image), LABEL): {(name,) for name in names}
        for image, names in given.items()
        if len(names) > 1
    }
    return Labelling(values=values, patients={}, disputes=disputes, report=report)


def _label(folders: list[str]) -> str:
    name = tidy(next((name for name in folders if not _NOT_A_LABEL.fullmatch(name)), ""))
    return "" if is_blank(name) else name


def _conflict(names: tuple[str, ...], images: int) -> Problem:
    folders = " and ".join(f"'{name}'" for name in names)
    message = (
        f"{folders} hold identical files, so no label was set for {images:,} of the images: keep one copy."
    )
    return Problem(None, "conflicting", f"Folders {message}")
