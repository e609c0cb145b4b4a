"""Turns scores into probabilities, and probabilities into conformal sets, from held-out patients."""

from collections.abc import Callable

import numpy as np

from medalike.arrays import Arrays, Floats, Ints, Mask

COVERAGE = 0.9
_OFFSET_PENALTY = 1.0
_SLOPE_PENALTY = 0.02
_UNTESTED_SLOPE = 0.25
"""Where no diagnosis recurs there is nothing to calibrate on: keep the order, and claim little."""


def calibrate(scores: Floats, truth: Floats, groups: Ints, *, exclusive: bool) -> Arrays:
    """`scores` were given without the row's own group, and are NaN where no other group has the diagnosis.

    Each patient counts once, however many images they have.
    """
    _, group_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    weights = 1 / sizes[group_of]
    known = ~np.isnan(scores)
    usable = (truth * known).any(axis=1)
    fitted: Arrays = {
        "exclusive": np.array(exclusive),
        "slope": np.array(_UNTESTED_SLOPE),
        "offsets": np.zeros(scores.shape[1]),
        "unseen": np.array(weights[~usable].sum() / max(len(sizes), 1)),
    }
    if usable.any():
        fitted |= _fit_link(scores[usable], truth[usable] * known[usable], weights[usable], exclusive)
    least_likely_truth = np.where(truth > 0, probabilities(fitted, scores), 1).min(axis=1)
    return fitted | {"floor": np.array(_conformal_floor(least_likely_truth, weights))}


def probabilities(fitted: Arrays, scores: Floats) -> Floats:
    """They sum to 1, unless images can have several findings. A NaN score gets 0."""
    return _link(fitted["slope"] * scores + fitted["offsets"], bool(fitted["exclusive"]))


def not_ruled_out(fitted: Arrays, chances: Floats) -> Mask:
    return np.asarray((chances > 0) & (chances >= min(fitted["floor"], chances.max())))


def _link(logits: Floats, exclusive: bool) -> Floats:
    logits = np.where(np.isnan(logits), -np.inf, logits)
    if not exclusive:
        return np.asarray(np.exp(-np.logaddexp(0, -logits)))
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True, initial=-1e30))
    return np.asarray(odds / np.maximum(odds.sum(axis=-1, keepdims=True), 1e-300))


def _fit_link(scores: Floats, truth: Floats, weights: Floats, exclusive: bool) -> Arrays:
    spread = float(np.nanstd(scores)) or 1.0
    scores = scores.astype(np.float64) / spread
    known, patients = ~np.isnan(scores), weights.sum()
    # Platt's softened targets: a few patients cannot prove certainty.
    doubt = 1 / (patients + 2)
    if exclusive:
        targets = (1 - doubt) * truth + doubt * known / known.sum(axis=1, keepdims=True)
        # How often a diagnosis was collected says little of its prevalence, so all start equal.
        evened = weights * (truth / np.maximum(weights @ truth, 1)).sum(axis=1)
        slope, offsets = _regress(scores, targets, evened * patients / evened.sum(), exclusive)
        heat = _heat(slope * scores + offsets, truth, weights, doubt)
        slope, offsets = heat * slope, heat * offsets
    else:
        slope, offsets = _regress(scores, (1 - doubt) * truth + doubt / 2 * known, weights, exclusive)
    return {"slope": np.array(slope / spread), "offsets": offsets}


def _regress(scores: Floats, targets: Floats, weights: Floats, exclusive: bool) -> tuple[float, Floats]:
    """Logistic regression with one slope for all diagnoses and an offset for each."""
    from scipy.optimize import minimize

    known, filled = ~np.isnan(scores), np.nan_to_num(scores)

    def loss(parameters: Floats) -> tuple[float, Floats]:
        slope, offsets = parameters[0], parameters[1:]
        chances = _link(slope * scores + offsets, exclusive)
        surprise = -targets * np.log(chances + 1e-30)
        if not exclusive:
            surprise -= known * (1 - targets) * np.log(1 - chances + 1e-30)
        errors, apart = weights[:, None] * (chances - targets), offsets - offsets.mean()
        penalty = (_SLOPE_PENALTY * slope**2 + _OFFSET_PENALTY * apart @ apart) / 2
        gradient = np.r_[
            (errors * filled).sum() + _SLOPE_PENALTY * slope, errors.sum(0) + _OFFSET_PENALTY * apart
        ]
        return weights @ surprise.sum(axis=1) + penalty, gradient

    count = scores.shape[1]
    bounds = [(0.01, 100.0)] + [(-1e3, 1e3)] * count
    found = minimize(loss, np.r_[1.0, np.zeros(count)], jac=True, bounds=bounds, options={"maxiter": 60}).x
    return float(found[0]), found[1:]


def _heat(logits: Floats, truth: Floats, weights: Floats, doubt: float) -> float:
    """The factor on the logits at which the first diagnosis is right as often as it claims to be."""
    right = truth[np.arange(len(truth)), np.nanargmax(logits, axis=1)]
    accuracy = (1 - 2 * doubt) * np.average(right, weights=weights) + doubt

    def overconfident(heat: float) -> bool:
        return bool(np.average(_link(heat * logits, True).max(axis=1), weights=weights) > accuracy)

    return _bisect(overconfident, 0.05, 2.0)


def _bisect(too_high: Callable[[float], bool], low: float, high: float) -> float:
    for _ in range(12):
        middle = (low + high) / 2
        low, high = (low, middle) if too_high(middle) else (middle, high)
    return low


def _conformal_floor(chances_of_truth: Floats, weights: Floats) -> float:
    """The highest probability that the truth reached for COVERAGE of the patients, one more included."""
    order = np.argsort(chances_of_truth)
    allowed_misses = (1 - COVERAGE) * (weights.sum() + 1)
    missed = np.searchsorted(np.cumsum(weights[order]), allowed_misses + 1e-9, side="right")
    return float(chances_of_truth[order[missed - 1]]) if missed and allowed_misses >= 1 else 0.0
