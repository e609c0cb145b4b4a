"""How far an archive has moved since it was fitted, and so which parts of that fit still serve.

A small archive is fitted again after any change. In a large one, a few new images or labels would hardly
alter what was learned. So each part of a fit gets a budget of changes, and serves until that is spent.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from medalike.arrays import Floats, Ints
from medalike.search import Findings

MIN_IMAGES = 5000
"""A smaller archive gets no budget."""
_IMAGE_SHARE = 0.1
_LABEL_SHARE = 0.02
_DIAGNOSIS_SHARE = 0.25
_GROUP_SHARE = 0.02


@dataclass(frozen=True)
class Snapshot:
    """What an archive held at one revision. Each array but `group_of_image` has a row for each image."""

    images: Ints
    """The row ids of the images that have an embedding, ascending."""
    keys: Ints
    """Their public ids as numbers, salted if redrawn. A restored backup may reuse a row id."""
    groups: Ints
    series: Ints
    findings: Findings
    kinds: Ints
    kind_names: list[str]
    bags: Ints | None
    slice_ranks: Ints | None
    group_of_image: Ints
    """By row id, for every stored image."""
    not_embedded: int


@dataclass(frozen=True)
class LabelBudget:
    """How many more changes the diagnosis model tolerates, under the conditions that it was fitted in."""

    labels: float
    labels_by_diagnosis: Floats
    regrouped_images: float
    """Images that get another patient or another kind."""
    conditions: Ints


def new_image_budget(now: Snapshot) -> float:
    """Return how many images may come or go before the features are fitted again."""
    return _IMAGE_SHARE * len(now.images) * (len(now.images) >= MIN_IMAGES)


def new_label_budget(now: Snapshot, conditions: Ints) -> LabelBudget:
    classes, is_large = now.findings.classes, len(now.images) >= MIN_IMAGES
    return LabelBudget(
        labels=_LABEL_SHARE * len(classes) * is_large,
        labels_by_diagnosis=_DIAGNOSIS_SHARE * np.bincount(classes),
        regrouped_images=_GROUP_SHARE * len(now.images) * is_large,
        conditions=conditions,
    )


class Staleness:
    """Compares two snapshots by content, so the earlier may be of any revision."""

    def __init__(self, last: Snapshot, now: Snapshot, last_training_folds: Ints) -> None:
        self._last = last
        self._now = now
        self._last_folds = last_training_folds
        rows = np.searchsorted(last.images, now.images).clip(max=len(last.images) - 1)
        self.earlier_rows: Ints = np.where(last.keys[rows] == now.keys, rows, -1)
        """The row that each image had in the last fit, or -1."""
        self._stayed = np.flatnonzero(self.earlier_rows >= 0)
        self._earlier_groups = last.groups[self.earlier_rows[self._stayed]]

    @cached_property
    def training_folds(self) -> Ints:
        """For each of today's groups, the bits of the folds in which the last fit had its images."""
        folds = np.zeros(self._now.groups.max() + 1, self._last_folds.dtype)
        np.bitwise_or.at(folds, self._now.groups[self._stayed], self._last_folds[self._earlier_groups])
        return folds

    @cached_property
    def _regrouped(self) -> int:
        """The number of images that have moved to another group or kind, however those are numbered."""
        now, earlier_kinds = self._now, self._last.kinds[self.earlier_rows[self._stayed]]
        return _moved(self._earlier_groups, now.groups[self._stayed]) + _moved(
            earlier_kinds, now.kinds[self._stayed]
        )

    def spend_images(self, budget: float) -> float | None:
        """Return what is left of the budget, or None if the features are to be fitted again."""
        left = budget - (len(self._last.images) + len(self._now.images) - 2 * len(self._stayed))
        left -= self._regrouped  # the whitening learns from patients
        return left if left >= 0 else None

    def spend_labels(self, budget: LabelBudget, conditions: Ints) -> LabelBudget | None:
        """Return what is left of the budget, or None if the diagnosis model is to be fitted again."""
        last, now, earlier = self._last, self._now, self.earlier_rows
        before, after = last.findings, now.findings
        if before.names != after.names or last.kind_names != now.kind_names:
            return None
        if not np.array_equal(budget.conditions, conditions):
            return None
        # A training image might come back under another patient, and get its own label.
        has_left = np.delete(self._last_folds[last.groups], earlier[self._stayed]).any()
        # No classifier lacks two folds, so none could answer for patients who have become one.
        if has_left or np.bitwise_count(self.training_folds).max() > 1:
            return None
        count = len(after.names)
        rows = np.where(earlier < 0, len(last.images) + np.arange(len(earlier)), earlier)
        changed = np.setxor1d(
            before.rows.astype(np.int64) * count + before.classes,
            rows[after.rows] * count + after.classes,
            assume_unique=True,
        )
        left = LabelBudget(
            budget.labels - len(changed),
            budget.labels_by_diagnosis - np.bincount(changed % max(count, 1), minlength=count),
            budget.regrouped_images - self._regrouped,
            conditions,
        )
        return left if min(left.labels, left.regrouped_images, *left.labels_by_diagnosis) >= 0 else None


def _moved(before: Ints, after: Ints) -> int:
    """Count the items that were split from the most of their class, or merged into a larger one.

    Example:
        >>> [_moved(np.array([0, 0, 0, 1, 1]), np.array(each)) for each in ([1, 1, 1, 0, 0], [1, 0, 0, 1, 1])]
        [0, 1]
    """
    if np.array_equal(before, after):
        return 0
    pairs, overlaps = np.unique(before.astype(np.int64) << 32 | after, return_counts=True)
    stayed = []
    for classes in pairs >> 32, pairs & 0xFFFFFFFF:
        np.maximum.at(largest := np.zeros(classes.max() + 1, np.int64), classes, overlaps)
        stayed.append(int(largest.sum()))
    return len(before) - min(stayed)
