"""Fits a method's selector and classifier: once on all labels, and once without each fifth of the patients.

The five partial models score the patients whom they have not seen. That calibrates the whole one, and
lets a stored patient be asked about without help from their own labels.
"""

import numpy as np

from medalike.arrays import Arrays, Floats, Ints
from medalike.methods import Classifier, Examples, Method
from medalike.search import calibration
from medalike.search.gallery import Gallery, in_chunks, sample
from medalike.search.parts import nested, part

FOLDS = 5
WHOLE = FOLDS
"""The number of the model that saw every fold."""

FEWEST_PATIENTS = 4
MOST_DIAGNOSES = 500
_MOST_CALIBRATION_ROWS = 20_000
_MOST_CALIBRATION_CELLS = 400_000
_MOST_SELECTION_ROWS = 5000


def can_learn(gallery: Gallery) -> bool:
    """Whether two diagnoses recur, and most patients have one that does."""
    patients = gallery.patients_by_diagnosis()
    recurring = patients[patients >= FEWEST_PATIENTS]
    return len(recurring) >= 2 and len(patients) <= MOST_DIAGNOSES and 2 * recurring.sum() >= patients.sum()


def fold_of_group(groups: Ints) -> Ints:
    """Labels play no part in it, so a patient's own cannot sway which model answers for them."""
    return np.random.default_rng(0).permutation(int(groups.max()) + 1) % FOLDS


class Model:
    """One fitted selector and classifier, with its calibration."""

    def __init__(self, method: Method, fitted: Arrays, diagnoses: int) -> None:
        self._classifier = method.classifier
        self._fitted = fitted
        self._diagnoses = diagnoses
        self.calibration = part("calibration", fitted)

    def select(self, features: Floats) -> Floats:
        return features[..., self._fitted["columns"]] if "columns" in self._fitted else features

    def scores(self, features: Floats) -> Floats:
        """NaN for the diagnoses that this model never saw."""
        scores = np.full((len(features), self._diagnoses), np.nan, np.float32)
        if self._classifier:
            seen = self._classifier.scores(part("classifier", self._fitted), self.select(features))
            scores[:, self._fitted["classes"]] = np.nan_to_num(seen, neginf=-1e6, posinf=1e6)
        return scores

    def chances(self, features: Floats) -> Floats:
        if not len(features):
            return np.zeros((0, self._diagnoses))
        return calibration.probabilities(self.calibration, self.scores(features))


def fit_models(method: Method, gallery: Gallery, features: Floats) -> Arrays:
    """Empty if there is nothing to learn, or too few labels to learn it from."""
    if not (method.classifier or method.selector) or not can_learn(gallery):
        return {}
    findings = gallery.findings
    folds = fold_of_group(gallery.groups)[gallery.groups]
    lessons = [np.flatnonzero(folds[findings.rows] != fold) for fold in range(FOLDS + 1)]
    if any(len(np.unique(findings.classes[lesson])) < 2 for lesson in lessons):
        return {}
    models = [_fit_model(method, gallery, features, lesson) for lesson in lessons]
    if method.classifier:
        _calibrate(method, gallery, features, models, folds)
    return {
        key: array for fold, model in enumerate(models) for key, array in nested(str(fold), model).items()
    }


def _calibrate(method: Method, gallery: Gallery, features: Floats, models: list[Arrays], folds: Ints) -> None:
    """Adds to each model a calibration from the held-out scores of the patients whom it may see."""
    findings, diagnoses = gallery.findings, len(gallery.findings.names)
    rows = sample(findings.labelled, min(_MOST_CALIBRATION_ROWS, _MOST_CALIBRATION_CELLS // diagnoses))
    truth, groups, folds = findings.table(rows), gallery.groups[rows], folds[rows]
    scores, chances = np.empty_like(truth), np.empty_like(truth)
    for fold in range(FOLDS):
        for places in in_chunks(np.flatnonzero(folds == fold)):
            scores[places] = Model(method, models[fold], diagnoses).scores(features[rows[places]])
    links = []
    for fold in range(FOLDS + 1):
        seen = folds != fold
        links.append(
            calibration.calibrate(scores[seen], truth[seen], groups[seen], exclusive=findings.are_exclusive)
        )
        chances[~seen] = calibration.probabilities(links[fold], scores[~seen])
    # Probabilities that a calibration was fitted to would make the conformal sets too small.
    for fold, (model, link) in enumerate(zip(models, links, strict=True)):
        seen = folds != fold
        model |= nested(
            "calibration", link | calibration.conformal_floor(chances[seen], truth[seen], groups[seen])
        )


def _fit_model(method: Method, gallery: Gallery, features: Floats, lesson: Ints) -> Arrays:
    """`lesson` holds the places, among the gallery's findings, of those to learn from."""
    fitted: Arrays = {"classes": np.unique(gallery.findings.classes[lesson])}

    def examples(most: int) -> Examples:
        chosen = lesson[_evenly(gallery.findings.classes[lesson], most)]
        rows = gallery.findings.rows[chosen]
        classes = np.searchsorted(fitted["classes"], gallery.findings.classes[chosen])
        return Examples(Model(method, fitted, 0).select(features[rows]), classes, gallery.groups[rows])

    if method.selector:
        fitted["columns"] = method.selector.choose(examples(_MOST_SELECTION_ROWS))
    classifier: Classifier | None = method.classifier
    return fitted | (
        nested("classifier", classifier.fit(examples(classifier.most_rows))) if classifier else {}
    )


def _evenly(classes: Ints, most: int) -> Ints:
    """The places of at most `most` rows, thinning the commonest diagnoses first."""
    if len(classes) <= most:
        return np.arange(len(classes))
    order = np.lexsort((np.random.default_rng(0).random(len(classes)), classes))
    turn = np.arange(len(order)) - np.searchsorted(classes[order], classes[order])
    return np.sort(order[np.argsort(turn, kind="stable")[:most]])
