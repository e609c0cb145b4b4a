"""The k nearest neighbours classifier."""

from dataclasses import dataclass

import numpy as np

from medalike.arrays import Arrays, Floats
from medalike.learning.kernels import squared_distances
from medalike.methods.method import Classifier, Examples


@dataclass(frozen=True)
class NearestNeighbours(Classifier):
    """Scores each diagnosis by its share of the votes of the examples nearest in Euclidean distance.

    A vote counts for less the commoner its diagnosis is, so that every diagnosis weighs alike.
    """

    neighbours: int = 5

    def fit(self, examples: Examples) -> Arrays:
        # Distances come from inner products, which lose their digits far from the origin.
        mean = examples.vectors.mean(axis=0)
        return {"mean": mean, "vectors": examples.vectors - mean, "classes": examples.classes}

    def scores(self, fitted: Arrays, vectors: Floats) -> Floats:
        classes, sizes = fitted["classes"], np.bincount(fitted["classes"])
        count = min(self.neighbours, len(classes))
        distances = squared_distances(vectors - fitted["mean"], fitted["vectors"])
        nearest = np.argpartition(distances, count - 1, axis=1)[:, :count]
        votes = (classes[nearest][..., None] == np.arange(len(sizes))).sum(axis=1) / sizes
        return np.asarray(votes / votes.sum(axis=1, keepdims=True))
