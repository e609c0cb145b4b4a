"""Turns scores into probabilities, and probabilities into conformal sets, from held-out patients."""

from collections.abc import Callable

import numpy as np

from medalike.arrays import Arrays, Floats, Ints, Mask

COVERAGE = 0.9
_PENALTIES = (0.02, 0.5, 3.0)
"""On the slope, the offsets and the cross-terms."""

_MOST_MIXED_DIAGNOSES = 40
_PATIENTS_TO_MIX = 10
_UNTESTED_SLOPE = 1.0
"""Where no diagnosis recurs there is nothing to calibrate on: probabilities are shares of the vote."""


def calibrate(scores: Floats, truth: Floats, groups: Ints, *, exclusive: bool) -> Arrays:
    """`scores` were given without the row's own group, and are NaN where no other group has the diagnosis.

    Each patient counts once, however many images they have.
    """
    weights = _weights(groups)
    known = ~np.isnan(scores)
    usable = (truth * known).any(axis=1)
    fitted: Arrays = {
        "exclusive": np.array(exclusive),
        "slope": np.array(_UNTESTED_SLOPE),
        "centre": np.array(0.0),
        "offsets": np.zeros(scores.shape[1]),
        "mixing": np.zeros((0, scores.shape[1])),
        "unseen": np.array(weights[~usable].sum() / max(weights.sum(), 1)),
    }
    if usable.any():
        fitted |= _fit_link(scores[usable], truth[usable] * known[usable], weights[usable], exclusive)
    return fitted | conformal_floor(probabilities(fitted, scores), truth, groups)


def conformal_floor(chances: Floats, truth: Floats, groups: Ints) -> Arrays:
    """The highest probability that all true findings reached for COVERAGE of the patients, and one more."""
    least, weights = np.where(truth > 0, chances, 1).min(axis=1), _weights(groups)
    order = np.argsort(least)
    allowed_misses = (1 - COVERAGE) * (weights.sum() + 1) + 1e-9
    missed = np.searchsorted(np.cumsum(weights[order]), allowed_misses, side="right")
    return {"floor": np.array(least[order[missed - 1]] if missed and allowed_misses >= 1 else 0.0)}


def probabilities(fitted: Arrays, scores: Floats) -> Floats:
    """They sum to 1, unless images can have several findings. A NaN score gets 0."""
    return _chances(_logits(fitted, scores), bool(fitted["exclusive"]))


def not_ruled_out(fitted: Arrays, chances: Floats) -> Mask:
    return np.asarray((chances > 0) & (chances >= min(fitted["floor"], chances.max())))


def _weights(groups: Ints) -> Floats:
    _, group_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return np.asarray(1 / sizes[group_of])


def _logits(link: Arrays, scores: Floats) -> Floats:
    centred = scores - link["centre"]
    cross_terms = np.nan_to_num(centred[..., : len(link["mixing"])]) @ link["mixing"]
    return np.asarray(link["slope"] * centred + link["offsets"] + cross_terms)


def _chances(logits: Floats, exclusive: bool) -> Floats:
    logits = np.where(np.isnan(logits), -np.inf, logits)
    if not exclusive:
        return np.asarray(np.exp(-np.logaddexp(0, -logits)))
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True, initial=-1e30))
    return np.asarray(odds / np.maximum(odds.sum(axis=-1, keepdims=True), 1e-300))


def _fit_link(scores: Floats, truth: Floats, weights: Floats, exclusive: bool) -> Arrays:
    known, patients = ~np.isnan(scores), weights.sum()
    # Platt's softened targets: a few patients cannot prove certainty.
    doubt = 1 / (patients + 2)
    if not exclusive:
        return _regress(scores, (1 - doubt) * truth + doubt / 2 * known, weights, exclusive)
    targets = (1 - doubt) * truth + doubt * known / known.sum(axis=1, keepdims=True)
    # How often a diagnosis was collected says little of its prevalence, so all start equal.
    evened = weights * (truth / np.maximum(weights @ truth, 1)).sum(axis=1)
    link = _regress(scores, targets, evened * patients / evened.sum(), exclusive)
    heat = _heat(_logits(link, scores), truth, weights, doubt)
    return link | {name: heat * link[name] for name in ("slope", "offsets", "mixing")}


def _regress(scores: Floats, targets: Floats, weights: Floats, exclusive: bool) -> Arrays:
    """Logistic regression with one slope, an offset for each diagnosis and, among few, cross-terms.

    Cross-terms let a middle grade win, which a score of one diagnosis against the rest seldom does.
    """
    from scipy.optimize import minimize

    centre, spread = np.nanmean(scores), float(np.nanstd(scores)) or 1.0
    known, standard = ~np.isnan(scores), (scores.astype(np.float64) - centre) / spread
    filled, count = np.nan_to_num(standard), scores.shape[1]
    mixed = count if count <= _MOST_MIXED_DIAGNOSES and weights.sum() >= _PATIENTS_TO_MIX * count else 0

    def link(parameters: Floats) -> Arrays:
        slope, offsets, mixing = np.split(parameters, [1, 1 + count])
        return {
            "centre": np.array(0.0),
            "slope": slope,
            "offsets": offsets,
            "mixing": mixing.reshape(mixed, count),
        }

    def loss(parameters: Floats) -> tuple[float, Floats]:
        chances = _chances(_logits(link(parameters), standard), exclusive)
        surprise = -targets * np.log(chances + 1e-30)
        if not exclusive:
            surprise -= known * (1 - targets) * np.log(1 - chances + 1e-30)
        errors = weights[:, None] * (chances - targets)
        gradient = np.r_[(errors * filled).sum(), errors.sum(axis=0), (filled[:, :mixed].T @ errors).ravel()]
        pull = penalties * parameters
        return weights @ surprise.sum(axis=1) + pull @ parameters / 2, gradient + pull

    penalties = np.repeat(_PENALTIES, [1, count, mixed * count])
    start = np.r_[1.0, np.zeros(len(penalties) - 1)]
    bounds = [(0.01, 100.0)] + [(-100.0, 100.0)] * (len(start) - 1)
    found = link(minimize(loss, start, jac=True, bounds=bounds, options={"maxiter": 60}).x)
    return found | {"centre": np.array(centre)} | {name: found[name] / spread for name in ("slope", "mixing")}


def _heat(logits: Floats, truth: Floats, weights: Floats, doubt: float) -> float:
    """The factor on the logits at which the first diagnosis is right as often as it claims to be."""
    right = truth[np.arange(len(truth)), np.nanargmax(logits, axis=1)]
    accuracy = (1 - 2 * doubt) * np.average(right, weights=weights) + doubt

    def overconfident(heat: float) -> bool:
        return bool(np.average(_chances(heat * logits, True).max(axis=1), weights=weights) > accuracy)

    return _bisect(overconfident, 0.05, 2.0)


def _bisect(too_high: Callable[[float], bool], low: float, high: float) -> float:
    for _ in range(12):
        middle = (low + high) / 2
        low, high = (low, middle) if too_high(middle) else (middle, high)
    return low
