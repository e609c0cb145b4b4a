"""The images that a search chooses from."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from medalike.arrays import Floats, Ints, Mask, Picture
from medalike.descriptors import Descriptions


def in_chunks(rows: Ints, size: int = 512) -> Iterator[Ints]:
    return (rows[start : start + size] for start in range(0, len(rows), size))


def sample(rows: Ints, most: int) -> Ints:
    """At most `most` of the rows, in order; always the same ones."""
    return rows if len(rows) <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


@dataclass(frozen=True)
class Findings:
    """Image `rows[i]` has the diagnosis `names[classes[i]]`. Sorted by row; unknown rows are absent."""

    names: list[str]
    rows: Ints
    classes: Ints

    @classmethod
    def of(cls, pairs: Iterable[tuple[int, str]]) -> Self:
        ordered = sorted(set(pairs))
        names = sorted({name for _, name in ordered})
        numbers = {name: number for number, name in enumerate(names)}
        rows = np.array([row for row, _ in ordered], np.int64)
        return cls(names, rows, np.array([numbers[name] for _, name in ordered], np.int64))

    @cached_property
    def labelled(self) -> Ints:
        return np.unique(self.rows)

    @property
    def are_exclusive(self) -> bool:
        """Whether no image has more than one."""
        return len(self.labelled) == len(self.rows)

    def table(self, rows: Ints) -> Floats:
        """Ones where each of the sorted `rows` has each diagnosis."""
        table = np.zeros((len(rows), len(self.names)), np.float32)
        among = np.isin(self.rows, rows)
        table[np.searchsorted(rows, self.rows[among]), self.classes[among]] = 1
        return table


@dataclass(frozen=True)
class Gallery:
    stored: Descriptions
    groups: Ints
    """Images that may be of one patient share a number, from 0 up."""
    findings: Findings
    series: Ints | None = None
    """Slices of one series share a number, from 0 up. By default each group is one series."""
    preview: Callable[[int], Picture] | None = None
    slices_in_order: Callable[[int], Ints] | None = None
    """The rows of a row's series. By default they lie in order."""

    def series_around(self, row: int) -> Ints:
        if self.slices_in_order:
            return self.slices_in_order(row)
        return np.flatnonzero(self.series_of_rows == self.series_of_rows[row])

    @property
    def series_of_rows(self) -> Ints:
        return self.groups if self.series is None else self.series

    @cached_property
    def is_labelled(self) -> Mask:
        return np.isin(np.arange(len(self.groups)), self.findings.rows)

    @cached_property
    def supporters(self) -> tuple[Ints, Ints]:
        """The distinct pairs of group and diagnosis, as two columns."""
        count = max(len(self.findings.names), 1)
        pairs = np.unique(self.groups[self.findings.rows].astype(np.int64) * count + self.findings.classes)
        return pairs // count, pairs % count

    def patients_by_diagnosis(self, leaving_out: Iterable[int] = ()) -> Ints:
        groups, classes = self.supporters
        return np.bincount(classes[~np.isin(groups, list(leaving_out))], minlength=len(self.findings.names))
