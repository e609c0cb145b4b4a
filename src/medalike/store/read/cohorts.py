"""Cohorts: the stored images that meet a filter, grouped into entries by image, series, study or patient."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, get_args

import numpy as np

from medalike.arrays import Arrays, Ints, Mask, first_of_each
from medalike.errors import QueryError
from medalike.records import Case, Cohort, CohortEntry, Unit
from medalike.store.cache import columns
from medalike.store.cache.derived import Derived
from medalike.store.database import Database
from medalike.store.fields import field_values
from medalike.store.read import lookup
from medalike.store.read.filters import Where, matching
from medalike.store.read.linkage import patient_groups

if TYPE_CHECKING:
    from medalike.store.read.text import TextSearch

_ENTRIES_AT_ONCE = 200


@dataclass(frozen=True)
class CohortImages:
    """The images of a cohort, ordered so that those of one entry are adjacent."""

    by: Unit
    rows: Arrays
    """For each of the levels image, series, study and patient, every image's id at that level."""
    bounds: Ints
    """Entry n has the rows from `bounds[n]` up to `bounds[n + 1]`."""
    words: "TextSearch | None"

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @property
    def images(self) -> Ints:
        return self.rows["image"]

    def by_image(self) -> "CohortImages":
        """Returns the same images with one entry each."""
        return CohortImages("image", self.rows, np.arange(len(self.images) + 1), self.words)

    def only(self, kept: Mask) -> "CohortImages":
        """Returns the cohort of some of its rows."""
        rows = {level: column[kept] for level, column in self.rows.items()}
        return CohortImages(self.by, rows, _bounds(rows[self.by]), self.words)

    def span(self, number: int) -> slice:
        """Returns the rows of one entry."""
        return slice(self.bounds[number], self.bounds[number + 1])


class CohortCache:
    """Selects cohorts and caches the last one, so that paging through it filters the archive only once."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._last: tuple[str, CohortImages] | None = None

    def select(self, where: Where | None, words: str | None, by: Unit) -> CohortImages:
        lexicon = None
        if words:
            from medalike.store.read.text import LEXICON_SETTING

            lexicon = self._database.setting(LEXICON_SETTING)
        request, last = repr((self._database.revision, where, words, lexicon, by)), self._last
        if last is None or last[0] != request:
            last = self._last = request, _select(self._database, where, words, by)
        return last[1]


def _select(database: Database, where: Where | None, words: str | None, by: Unit) -> CohortImages:
    if by not in get_args(Unit):
        raise QueryError(f"A cohort cannot be by '{by}'; choose from {', '.join(get_args(Unit))}.")
    derived = Derived(database.folder, "tables")
    table = derived.arrays("order", database.linkage_revision, lambda: _sorted_images(database))
    chosen = np.ones(len(table["image"]), bool)
    if where:
        chosen &= matching(database, where, table["image"])
    search = None
    if words is not None:
        from medalike.store.read.text import TextSearch

        search = TextSearch(database, words, is_ranking=False)
        chosen &= search.matches(table["image"]).complete
    matches = np.flatnonzero(chosen)
    if by != "image":
        matches = matches[np.argsort(table[by][matches], kind="stable")]
    rows = {level: table[level][matches] for level in get_args(Unit)}
    return CohortImages(by, rows, _bounds(rows[by]), search)


def _bounds(entry_of_row: Ints) -> Ints:
    return np.flatnonzero(np.diff(entry_of_row, prepend=-1, append=-2))


def page(database: Database, selection: CohortImages, offset: int, limit: int | None) -> Cohort:
    """Returns up to `limit` entries from `offset` on, with the totals of the whole cohort."""
    if offset < 0 or (limit or 0) < 0:
        raise QueryError("The offset and the limit cannot be negative; count from 0.")
    numbers = range(len(selection))[offset:][:limit]
    return Cohort(
        by=selection.by,
        total=len(selection),
        images=len(selection.images),
        offset=offset,
        entries=list(entries(database, selection, numbers)),
    )


def entries(
    database: Database, selection: CohortImages, numbers: range | None = None
) -> Iterator[CohortEntry]:
    """Yields the entries with these numbers, or all. Their cases are read many at a time."""
    numbers = range(len(selection)) if numbers is None else numbers
    for start in range(0, len(numbers), _ENTRIES_AT_ONCE):
        spans = [selection.span(number) for number in numbers[start : start + _ENTRIES_AT_ONCE]]
        shown = [span.start + _middle_of_largest(selection.rows["series"][span]) for span in spans]
        cases = lookup.cases(database, images := selection.images[shown].tolist())
        for span, row, image in zip(spans, shown, images, strict=True):
            yield _entry(database, selection, span, row, cases[image])


def _middle_of_largest(series: Ints) -> int:
    """An entry is shown by the middle image of its largest series."""
    if len(series) == 1:
        return 0
    _, firsts, sizes = np.unique(series, return_index=True, return_counts=True)
    return int(firsts[sizes.argmax()] + sizes.max() // 2)


def _entry(database: Database, selection: CohortImages, span: slice, shown: int, case: Case) -> CohortEntry:
    rows = {level: column[span] for level, column in selection.rows.items()}
    series_uid, study_uid = database.execute(
        "SELECT series.uid, studies.uid FROM series JOIN studies ON studies.id = study WHERE series.id = ?",
        int(selection.rows["series"][shown]),
    ).fetchone()
    return CohortEntry(
        case=case,
        labels=case.labels if len(rows["image"]) == 1 else _labels(database, rows["image"]),
        images=len(rows["image"]),
        series=len(set(rows["series"].tolist())),
        studies=len(set(rows["study"].tolist())),
        group=int(selection.rows["patient"][shown]),
        series_uid=series_uid,
        study_uid=study_uid,
        mentions=selection.words.mentions(case.notes) if selection.words else [],
    )


def _labels(database: Database, images: Ints) -> list[str]:
    return sorted({label for _, label in field_values(database, "label", images.tolist())})


def _sorted_images(database: Database) -> Arrays:
    """Returns every image with its series, study and patient group, sorted by series and slice."""
    hierarchy, slices = columns.hierarchy(database), columns.slice_positions(database)
    order = np.lexsort((slices.frame, hierarchy.file_id, slices.instance, slices.position, hierarchy.series))
    table = {level: getattr(hierarchy, level)[order] for level in ("image", "series", "study")}
    # A patient group is numbered by its earliest image, so it keeps its number as the archive grows.
    return table | {"patient": first_of_each(patient_groups(database))[table["image"]]}
