"""Gaussian naive Bayes."""

from dataclasses import dataclass

import numpy as np

from medalike.arrays import Arrays, Floats
from medalike.methods.method import Classifier, Examples
from medalike.methods.projections import Standardised


@dataclass(frozen=True)
class NaiveBayes(Classifier):
    """Scores each diagnosis by its log-probability, with equal priors."""

    smoothing: float = 0.01
    """The share of a feature's variance that each diagnosis gains, since one example has no spread."""

    def fit(self, examples: Examples) -> Arrays:
        scaling = Standardised().fit(examples.vectors)
        vectors = Standardised().apply(scaling, examples.vectors).astype(np.float64)
        members = [vectors[examples.classes == number] for number in np.unique(examples.classes)]
        return scaling | {
            "centres": np.array([rows.mean(axis=0) for rows in members]),
            "variances": np.array([rows.var(axis=0) for rows in members]) + self.smoothing,
        }

    def scores(self, fitted: Arrays, vectors: Floats) -> Floats:
        scaled = Standardised().apply(fitted, vectors)
        likelihoods = -0.5 * np.column_stack(
            [
                ((scaled - centre) ** 2 / variance + np.log(variance)).sum(axis=1)
                for centre, variance in zip(fitted["centres"], fitted["variances"], strict=True)
            ]
        )
        return np.asarray(likelihoods - np.logaddexp.reduce(likelihoods, axis=1, keepdims=True))
