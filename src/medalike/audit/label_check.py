"""Finds likely label errors from out-of-fold probabilities.

This is a classification filter (Brodley and Friedl, 1999, "Identifying mislabeled training data", JAIR): each
case is classified by a model that was fitted without its fold, and confident disagreements are flagged. The
threshold is fixed, unlike the class thresholds of confident learning.

A case is an image or, where a series, study or patient was labelled as a whole, that bag of slices. Most of
a bag's slices may not show its finding, so bags get the multiple-instance models that a search uses.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from medalike.arrays import Floats, Ints, Mask, distinct, in_chunks, sample
from medalike.audit.embedded import EmbeddedImages
from medalike.audit.records import Entry, LabelIssue
from medalike.methods.ridge import KernelRidge
from medalike.records import Unit
from medalike.search import Findings
from medalike.search.bags import Layout, is_normal
from medalike.search.diagnosis import classifiers
from medalike.search.diagnosis.calibration import HeldOut, calibrate
from medalike.search.diagnosis.classifiers import FittedClassifier
from medalike.search.diagnosis.evidence import Scan
from medalike.search.diagnosis.multiple_instance import TrainingBags, fit_to_bags
from medalike.search.ranking import best

MIN_ODDS_RATIO = 3
"""A label is flagged if another has a probability above one half, and is this many times as likely."""

_MAX_ISSUES_WITH_CLOSEST = 1000
_MAX_CALIBRATION_ROWS, _MAX_CALIBRATION_SCORES = 10_000, 200_000


class Judged(NamedTuple):
    """The cases that were checked. Each is shown by one row: the image itself, or a key slice of the bag."""

    rows: Ints
    given: Floats
    """The probability of its own label."""
    best_other: Floats
    suggested: Ints
    """The gallery's diagnosis that has the probability `best_other`."""


class LabelCheck(NamedTuple):
    """How many images and bags were checked and not, the share that the model agrees with, and the issues."""

    images: int
    bags: int
    unchecked_images: int
    unchecked_bags: int
    agreement: float | None
    issues: list[LabelIssue] | None
    """None, like the agreement, if nothing could be checked."""


def check_labels(embedded: EmbeddedImages, confirmed: Mapping[int, list[str]]) -> LabelCheck:
    """Check every label that enough patients have. Those that a person has `confirmed` are not flagged."""
    method = replace(embedded.method, classifier=embedded.method.classifier or KernelRidge())
    embedded, gallery = replace(embedded, method=method), embedded.gallery
    bags = np.full(len(gallery.groups), -1) if gallery.bags is None else gallery.bags
    by_image, by_bag = _judge_images(embedded, bags < 0), _judge_bags(embedded, bags >= 0)
    rows, given, best_other, suggested = _joined([by_image, by_bag])

    candidates = np.flatnonzero(np.isin(embedded.images, list(confirmed))).tolist()
    vouched = [row for row in candidates if confirmed[embedded.images[row]] == embedded.entries[row].labels]
    is_settled = np.isin(rows, vouched) | ((bags[rows] >= 0) & np.isin(bags[rows], bags[vouched]))
    flagged = np.flatnonzero((best_other > 0.5) & (best_other >= MIN_ODDS_RATIO * given) & ~is_settled)
    flagged = flagged[np.argsort(given[flagged] / best_other[flagged], kind="stable")]
    first = flagged[:_MAX_ISSUES_WITH_CLOSEST]
    closest = _closest(embedded, rows[first], suggested[first])
    issues = [
        LabelIssue(
            image=embedded.entries[rows[case]],
            by=_extent(embedded, bags, rows[case]),
            probability=float(given[case]),
            suggested=gallery.findings.names[suggested[case]],
            suggested_probability=float(best_other[case]),
            closest=closest[rank] if rank < len(closest) else None,
        )
        for rank, case in enumerate(flagged)
    ]
    return LabelCheck(
        len(by_image.rows),
        len(by_bag.rows),
        int(np.count_nonzero(gallery.is_labelled & (bags < 0))) - len(by_image.rows),
        len(distinct(bags[bags >= 0])) - len(by_bag.rows),
        float(np.mean(given >= best_other)) if len(rows) else None,
        issues if len(rows) else None,
    )


def _common_findings(embedded: EmbeddedImages, among: Mask) -> tuple[Findings, Ints]:
    """Return the labels of the rows that have no rare diagnosis, and the diagnosis of each of their classes.

    A model cannot check a diagnosis that it has hardly seen.
    """
    gallery, findings = embedded.gallery, embedded.gallery.findings
    patients = gallery.patients_by_diagnosis(allowed=among)
    frequent = np.flatnonzero(patients >= classifiers.MIN_PATIENTS)
    common = best(patients.astype(float), frequent, classifiers.MAX_DIAGNOSES)
    classes = np.full(len(patients), -1)
    classes[common] = np.arange(len(common))
    has_rare = gallery.mask(findings.rows[classes[findings.classes] < 0])
    return findings.relabelled(among & ~has_rare, classes, [findings.names[n] for n in common]), common


def _judged(rows: Ints, probabilities: Floats, truth: Floats, diagnoses: Ints) -> Judged:
    given, others = (probabilities * truth).max(axis=1), probabilities * (1 - truth)
    # A probability of exactly 0 means that all patients with the label are in the case's own fold.
    known = given > 0
    return Judged(
        rows[known], given[known], others.max(axis=1)[known], diagnoses[others.argmax(axis=1)][known]
    )


def _joined(parts: list[Judged]) -> Judged:
    nothing = Judged(np.arange(0), np.zeros(0), np.zeros(0), np.arange(0))
    return Judged(*map(np.concatenate, zip(nothing, *parts, strict=True)))


def _judge_images(embedded: EmbeddedImages, among: Mask) -> Judged:
    """Fit a classifier without each fold, and one calibration to all their held-out scores."""
    findings, common = _common_findings(embedded, among)
    if len(common) < 2:
        return _joined([])
    method, features, groups = embedded.method, embedded.features, embedded.gallery.groups
    folds, labelled = classifiers.fold_of_group(groups)[groups], findings.labelled
    scores = np.full((len(labelled), len(common)), np.nan, np.float32)

    def score(fold: int) -> None:
        seen = folds[findings.rows] != fold
        if state := classifiers.fit_one(
            method, features, findings.rows[seen], findings.classes[seen], groups
        ):
            model = FittedClassifier(method.classifier, state, len(common))
            for positions in in_chunks(np.flatnonzero(folds[labelled] == fold), 4096):
                scores[positions] = model.scores(features[labelled[positions]])

    classifiers.map_fits(method, score, range(classifiers.FOLDS))
    every = np.arange(len(labelled))
    some = sample(every, min(_MAX_CALIBRATION_ROWS, _MAX_CALIBRATION_SCORES // len(common)))
    rows = labelled[some]
    held_out = HeldOut(scores[some], findings.table(rows), groups[rows], folds[rows])
    calibration = calibrate(held_out, exclusive=findings.are_exclusive)
    return _joined(
        [
            _judged(
                labelled[each],
                calibration.probabilities(scores[each]),
                findings.table(labelled[each]),
                common,
            )
            for each in in_chunks(every, 4096)
        ]
    )


def _judge_bags(embedded: EmbeddedImages, among: Mask) -> Judged:
    """Ask with each bag as a search would. Its key slice shows the suggested finding, or else its own."""
    findings, common = _common_findings(embedded, among)
    if len(common) < 2 or not len(findings.rows):
        return _joined([])
    method, features, gallery = embedded.method, embedded.features, embedded.gallery
    normal = np.array([is_normal(name) for name in findings.names])
    states = fit_to_bags(method, gallery, findings, features, normal, 1.0)
    bags, parts = TrainingBags.of(gallery, findings, findings.labelled), []
    slices = np.split(np.arange(len(bags.rows)), bags.layout.starts[1:])
    for positions, truth, fold in zip(slices, bags.truth, bags.fold_bits.tolist(), strict=True):
        if not (state := states.get(fold)):
            continue
        rows, series, codes = bags.rows[positions], bags.layout.series[positions], gallery.stored.patches
        layout = Layout(series - series[0], np.zeros_like(series))
        patches = codes[rows] if codes is not None and state.combination else None
        model = FittedClassifier(method.classifier, state, len(common))
        evidence = model.evidence(Scan(features[rows], layout, patches))
        rival = int((evidence.probabilities * ~truth).argmax())
        key = evidence.strengths(int(truth.argmax()) if normal[rival] else rival).argmax()
        parts.append(_judged(rows[[key]], evidence.probabilities[None], truth[None].astype(float), common))
    return _joined(parts)


def _extent(embedded: EmbeddedImages, bags: Ints, row: int) -> Unit:
    """Return the narrowest level that covers the case of a row."""
    if bags[row] < 0:
        return "image"
    rows = np.flatnonzero(bags == bags[row])
    if len(distinct(embedded.gallery.series_of_rows[rows])) == 1:
        return "series"
    return "study" if len(distinct(embedded.studies[rows])) == 1 else "patient"


def _closest(embedded: EmbeddedImages, rows: Ints, diagnoses: Ints) -> list[Entry]:
    """Return, for each row, the most similar image of another patient that has its one of the diagnoses."""
    findings, groups, features = embedded.gallery.findings, embedded.gallery.groups, embedded.features
    closest = []
    for chunk in in_chunks(np.arange(len(rows)), 64):
        similarities = embedded.method.ranker.similarities(features[rows[chunk]], features)
        for row, diagnosis, similarity in zip(rows[chunk], diagnoses[chunk], similarities, strict=True):
            others = findings.rows[(findings.classes == diagnosis) & (groups[findings.rows] != groups[row])]
            closest.append(embedded.entries[int(others[similarity[others].argmax()])])
    return closest
