"""Fits a method's selector and classifier to the labels, by nested cross-validation over patients.

The patients are dealt into five folds. Besides the classifier of all labels there is one without each
fold, which answers for that fold's patients. Each is calibrated on scores from classifiers that lack one
more fold, so nothing about it depends on the labels of the patients that it answers for.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import combinations
from typing import TypeVar

import numpy as np

from medalike.arrays import Arrays, Bytes, Floats, Ints, in_chunks, places_in_runs, sample
from medalike.methods import Classifier, Examples, Method
from medalike.search.bags import Layout
from medalike.search.diagnosis.calibration import Calibration, HeldOut, calibrate
from medalike.search.diagnosis.evidence import Combination, Evidence, Scan, Sources
from medalike.search.gallery import Findings, Gallery
from medalike.search.ranking import best
from medalike.threads import thread_pool

FOLDS = 5
MIN_PATIENTS = 4
MAX_DIAGNOSES = 500
_MAX_CALIBRATION_ROWS = 10_000
_MAX_CALIBRATION_SCORES = 200_000
_MAX_TRAINING_ROWS = 100_000
_MAX_INNER_TRAINING_ROWS = 15_000
_MIN_TRAINING_ROWS = 4000
_MAX_SELECTION_ROWS = 5000
_MAX_SCORE_GAP = 30
"""Between two scores of one image. Some log-likelihoods run to millions, and would swamp the calibration."""
_Fit = TypeVar("_Fit")


@dataclass(frozen=True)
class ClassifierState:
    """What a selector and a classifier learned from one set of training rows."""

    classes: Ints
    """The classes that it saw."""
    columns: Ints | None
    """The features that the selector chose, if there is one."""
    parameters: Arrays
    calibration: Calibration | None = None
    """None for one that lacks two folds, and for a method that has a selector alone."""
    sources: Sources | None = None
    """Set if it learned from bags. The calibration is then that of a bag's pooled scores."""
    combination: Combination | None = None
    """Set if it is calibrated, and its sources include patch detectors."""


@dataclass(frozen=True)
class FittedClassifier:
    """Applies a `ClassifierState`."""

    classifier: Classifier | None
    state: ClassifierState
    classes: int

    @property
    def columns(self) -> Ints | None:
        return self.state.columns

    def scores(self, features: Floats) -> Floats:
        """Return rows x classes, with NaN for the classes that it never saw."""
        scores = self._own_scores(features)
        return self.state.sources.of_classifier(scores) if self.state.sources else scores

    def _own_scores(self, features: Floats) -> Floats:
        scores = np.full((len(features), self.classes), np.nan, np.float32)
        if self.classifier and len(features):
            selected = features if self.columns is None else features[:, self.columns]
            raw = self.classifier.scores(self.state.parameters, selected)
            raw = raw if np.isfinite(raw).all() else np.nan_to_num(raw)
            scores[:, self.state.classes] = np.maximum(raw, raw.max(axis=1, keepdims=True) - _MAX_SCORE_GAP)
        return scores

    def probabilities(self, features: Floats) -> Floats:
        assert self.state.calibration
        return self.state.calibration.probabilities(self.scores(features))

    def combined_scores(self, features: Floats, patches: Bytes | None) -> tuple[Floats, Calibration]:
        """Return the scores with whatever patch detectors add, and the calibration that goes with them."""
        sources, combination = self.state.sources, self.state.combination
        if patches is None or not (sources and sources.detectors and combination):
            assert self.state.calibration
            return self.scores(features), self.state.calibration
        stacked = sources.stack(self._own_scores(features), sources.detectors.scores(patches))
        return np.tensordot(combination.weights, stacked, 1), combination.calibration

    def of_bags(self, features: Floats, layout: Layout) -> Floats:
        """Return each bag's probabilities. It must have learned from bags, and does without the patches."""
        assert self.state.sources
        assert self.state.calibration
        pooled = self.state.sources.with_normal(layout.pool(self.scores(features)))
        return self.state.calibration.probabilities(pooled)

    def evidence(self, scan: Scan) -> Evidence:
        """If it learned from single images, a scan's probabilities are the mean of its slices'."""
        (scores, calibration), layout = self.combined_scores(scan.features, scan.patches), scan.layout
        if not (sources := self.state.sources):
            by_slice = calibration.probabilities(scores)
            return Evidence(by_slice.mean(axis=0), by_slice, layout, calibration)
        pooled, by_slice = (
            calibration.probabilities(sources.with_normal(each))
            for each in (layout.pool(scores), layout.smooth(scores))
        )
        return Evidence(pooled[0], by_slice, layout, calibration)


@dataclass(frozen=True)
class CrossFitted:
    """The classifiers of one kind of image, as one query may use them."""

    classifier: Classifier | None
    states: dict[int, ClassifierState]
    class_of_diagnosis: Ints
    """For each of the gallery's diagnoses; -1 if the kind lacks it."""
    training_folds: Ints
    own_folds: int = 0
    """The bits of the folds that hold the query's own labels."""

    @property
    def learned_from_bags(self) -> bool:
        return any(state.sources for state in self.states.values())

    def without(self, folds: int = 0) -> FittedClassifier | None:
        """Return a classifier that saw neither the query's patient nor the folds with these bits."""
        if not (state := self.states.get(self.own_folds | folds)):
            return None
        # Those that lack two folds were never calibrated, and borrow from one that lacks the given fold.
        if not state.calibration and (lender := self.states.get(folds or self.own_folds & -self.own_folds)):
            state = replace(state, calibration=lender.calibration, combination=lender.combination)
        return FittedClassifier(self.classifier, state, int(self.class_of_diagnosis.max()) + 1)


def pool_rare_diagnoses(patients: Ints) -> Ints:
    """Return each diagnosis's class, given its number of patients; -1 for one that has none.

    Each common diagnosis is a class. The rare ones share the last, so that a long tail of them neither
    outweighs the others nor gives each a classifier that was learned from one patient.
    """
    common = np.sort(best(patients.astype(float), np.flatnonzero(patients >= MIN_PATIENTS), MAX_DIAGNOSES))
    classes = np.where(patients > 0, len(common), -1)
    classes[common] = np.arange(len(common))
    return classes


def can_learn(patients: Ints) -> bool:
    """Whether two classes, of which one may be the pooled rare diagnoses, each have enough patients."""
    classes = pool_rare_diagnoses(patients)
    sizes = np.bincount(classes[classes >= 0], patients[classes >= 0])
    return bool(np.count_nonzero(sizes >= MIN_PATIENTS) >= 2)


def fold_of_group(groups: Ints) -> Ints:
    """Labels play no part in it, so a patient's own cannot sway which classifier answers for them."""
    return np.random.default_rng(0).permutation(int(groups.max()) + 1) % FOLDS


def training_folds(gallery: Gallery) -> Ints:
    """Returns, for each group, a bit for the fold that its labels are in; 0 if it has none."""
    bits, labelled = np.zeros(gallery.groups.max() + 1, np.uint8), gallery.groups[gallery.findings.labelled]
    bits[labelled] = 1 << fold_of_group(gallery.groups)[labelled]
    return bits


def fit_classifiers(
    method: Method, findings: Findings, groups: Ints, features: Floats, share: float = 1.0
) -> dict[int, ClassifierState]:
    """Return the classifiers, each under the bits of the folds that it never saw: none, one or two.

    One is absent if it would have fewer than two classes. `share` scales the limits on training rows, so
    that all of an archive's kinds together take no longer than one would.
    """
    if not (method.classifier or method.selector):
        return {}
    classes, fold_bits = len(findings.names), 1 << fold_of_group(groups)[groups]
    checked = sample(findings.labelled, min(_MAX_CALIBRATION_ROWS, _MAX_CALIBRATION_SCORES // classes))

    def fit_without(left_out: int) -> ClassifierState | None:
        training = np.flatnonzero(fold_bits[findings.rows] & left_out == 0)
        limit = max(round(share * training_limit(left_out)), _MIN_TRAINING_ROWS)
        training = training[balanced_sample(findings.classes[training], limit)]
        return fit_one(method, features, findings.rows[training], findings.classes[training], groups)

    folds = [1 << fold for fold in range(FOLDS)]
    wanted = [0, *folds, *(map(sum, combinations(folds, 2)) if method.classifier else ())]
    fitted = zip(wanted, map_fits(method, fit_without, wanted), strict=True)
    states = {left_out: state for left_out, state in fitted if state}

    def calibrated(left_out: int) -> ClassifierState:
        rows = checked[fold_bits[checked] & left_out == 0]
        scores = np.full((len(rows), classes), np.nan, np.float32)
        for fold in folds:
            if inner := states.get(left_out | fold):
                classifier = FittedClassifier(method.classifier, inner, classes)
                for positions in in_chunks(np.flatnonzero(fold_bits[rows] == fold)):
                    scores[positions] = classifier.scores(features[rows[positions]])
        held_out = HeldOut(scores, findings.table(rows), groups[rows], fold_bits[rows])
        return replace(states[left_out], calibration=calibrate(held_out, exclusive=findings.are_exclusive))

    outer = [left_out for left_out in (0, *folds) if left_out in states] if method.classifier else []
    return states | {left_out: calibrated(left_out) for left_out in outer}


def map_fits(method: Method, fit: Callable[[int], _Fit], folds: Iterable[int]) -> list[_Fit]:
    """Call `fit` with each of the folds, in threads if the method's stages allow that."""
    with thread_pool() as threads:
        return list((threads.map if method.learns_in_threads else map)(fit, folds))


def training_limit(left_out: int) -> int:
    """The ten classifiers that lack two folds would otherwise take most of a large archive's time."""
    return _MAX_INNER_TRAINING_ROWS if left_out.bit_count() > 1 else _MAX_TRAINING_ROWS


def fit_one(
    method: Method, features: Floats, rows: Ints, labels: Ints, groups: Ints, weights: Floats | None = None
) -> ClassifierState | None:
    """Learn from the `rows`, which have these classes and weights. Return None if they have only one."""
    if len(classes := np.unique(labels)) < 2:
        return None

    def examples(max_rows: int, columns: Ints | None = None) -> Examples:
        chosen = balanced_sample(labels, max_rows)
        selected = features[rows[chosen]] if columns is None else features[rows[chosen]][:, columns]
        numbers, patients = np.searchsorted(classes, labels[chosen]), groups[rows[chosen]]
        return Examples(selected, numbers, patients, None if weights is None else weights[chosen])

    columns = method.selector.choose(examples(_MAX_SELECTION_ROWS)) if method.selector else None
    classifier = method.classifier
    parameters = classifier.fit(examples(classifier.max_rows, columns)) if classifier else {}
    return ClassifierState(classes, columns, parameters)


def balanced_sample(classes: Ints, max_rows: int) -> Ints:
    """Return the positions of at most `max_rows` rows, thinning the commonest diagnoses first."""
    if len(classes) <= max_rows:
        return np.arange(len(classes))
    order = np.lexsort((np.random.default_rng(0).random(len(classes)), classes))
    rank_in_class = places_in_runs(classes[order])
    return np.sort(order[np.argsort(rank_in_class, kind="stable")[:max_rows]])
