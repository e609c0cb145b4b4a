"""Averages outcomes into figures, for all resamples at once. Tests hold them to scikit-learn's."""

import numpy as np

from medalike.arrays import Floats, Ints, Mask
from medalike.evaluation.outcomes import Outcomes
from medalike.evaluation.records import ReliabilityBin
from medalike.evaluation.resampling import Resamples, mean_of_defined, ratio
from medalike.evaluation.retrieval import MEASURES

Figures = dict[str, Floats]
_BINS = 10


def by_label(outcomes: Outcomes, truth: Mask, resamples: Resamples) -> Figures:
    """One row for each diagnosis, against all others; NaN where no query has it."""
    having, called = resamples.total(truth), resamples.total(outcomes.called)
    right = resamples.total(truth * outcomes.called)
    lacking = resamples.queries - having
    # An abstention rules nothing out, so it earns no true negative.
    ruled_out = resamples.total(~truth * (1 - outcomes.called) * (outcomes.unfamiliar == 0)[:, None])
    figures = {
        "precision_at_k": ratio(resamples.total(truth * outcomes.measures[:, :1].astype(np.float32)), having),
        "accuracy": ratio(resamples.total(truth * outcomes.right[:, None].astype(np.float32)), having),
        "precision": np.nan_to_num(ratio(right, called)),
        "recall": ratio(right, having),
        "f_measure": ratio(2 * right, having + called),
        "specificity": ratio(ruled_out, lacking),
        "auroc": np.array(
            [_auroc(*pair, resamples) for pair in zip(outcomes.probabilities.T, truth.T, strict=True)]
        ),
    }
    return {key: np.where(having > 0, figure, np.nan) for key, figure in figures.items()}


def overall(outcomes: Outcomes, labels: Figures, resamples: Resamples) -> Figures:
    ranking = dict(zip(MEASURES, resamples.mean(outcomes.measures), strict=True))
    averaged = {key: mean_of_defined(figure) for key, figure in labels.items()}
    answered = outcomes.unfamiliar == 0
    answers = resamples.total(answered)
    gaps = resamples.total_by(_bins(outcomes), _BINS, outcomes.right - outcomes.confidence)
    return {
        "precision_at_k": ranking.pop("precision_at_k"),
        "class_precision_at_k": averaged.pop("precision_at_k"),
        **ranking,
        "unlabelled_hits": resamples.mean(outcomes.unlabelled_hits),
        "accuracy": resamples.mean(outcomes.right),
        "balanced_accuracy": averaged.pop("accuracy"),
        **averaged,
        "calibration_error": ratio(np.abs(gaps).sum(axis=0), answers),
        "coverage": resamples.mean(outcomes.covered),
        "set_size": ratio(resamples.total(outcomes.set_size), answers),
        "unfamiliar": resamples.mean(outcomes.unfamiliar),
    }


def reliability(outcomes: Outcomes) -> list[ReliabilityBin]:
    bins, answered = _bins(outcomes), outcomes.unfamiliar == 0
    return [
        ReliabilityBin(
            round(float(outcomes.confidence[inside].mean()), 6),
            round(float(outcomes.right[inside].mean()), 6),
            int(inside.sum()),
        )
        for inside in (answered & (bins == number) for number in np.unique(bins[answered]))
    ]


def _bins(outcomes: Outcomes) -> Ints:
    return np.asarray(np.minimum(outcomes.confidence * _BINS, _BINS - 1).astype(int))


def _auroc(scores: Floats, has: Mask, resamples: Resamples) -> Floats:
    """The chance that a query with the diagnosis outscores one without; a tie counts half."""
    levels = np.unique(scores[has])
    # Odd bins hold the scores that equal a level, and even ones those between two.
    bins = np.searchsorted(levels, scores, "left") + np.searchsorted(levels, scores, "right")
    having, lacking = (resamples.total_by(bins, 2 * len(levels) + 1, side) for side in (has, ~has))
    beaten = lacking.cumsum(axis=0) - lacking / 2
    return ratio((having * beaten).sum(axis=0), having.sum(axis=0) * lacking.sum(axis=0))
