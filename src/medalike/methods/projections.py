"""Projections that any method can use."""

from dataclasses import dataclass

import numpy as np

from medalike.arrays import Arrays, Floats
from medalike.methods.method import Projection


@dataclass(frozen=True)
class Unchanged(Projection):
    """Compares the descriptor's vectors as they are."""

    def fit(self, vectors: Floats) -> Arrays:
        return {}

    def apply(self, fitted: Arrays, vectors: Floats) -> Floats:
        return vectors


@dataclass(frozen=True)
class Standardised(Projection):
    """Gives each column mean 0 and deviation 1 over the archive."""

    def fit(self, vectors: Floats) -> Arrays:
        mean, deviation = vectors.mean(axis=0, dtype=np.float64), vectors.std(axis=0, dtype=np.float64)
        constant = deviation <= 1e-6 * np.abs(mean) + 1e-12
        return {"mean": mean, "deviation": np.where(constant, 1, deviation)}

    def apply(self, fitted: Arrays, vectors: Floats) -> Floats:
        return np.asarray((vectors - fitted["mean"]) / fitted["deviation"], np.float32)
