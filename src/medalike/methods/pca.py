"""Principal component analysis, and ranking on the leading components."""

from dataclasses import dataclass

import numpy as np

from medalike.arrays import Arrays, Floats
from medalike.methods.method import Projection
from medalike.methods.rankers import Distance


@dataclass(frozen=True)
class PrincipalComponents(Projection):
    """Gives each kind of feature the same total variance, and turns to the principal axes, widest first.

    Every axis is kept, so a classifier loses nothing; a ranker may take only the first few.
    """

    kinds: tuple[int, ...]
    """How many columns each kind of feature has, in order."""

    def fit(self, vectors: Floats) -> Arrays:
        mean = vectors.mean(axis=0, dtype=np.float64)
        centred = vectors - mean
        variances = np.split(centred.var(axis=0), np.cumsum(self.kinds)[:-1])
        spreads = np.sqrt([variance.sum() for variance in variances])
        scale = np.repeat(np.where(spreads > 1e-6, spreads, 1), self.kinds)
        centred /= scale
        axes = np.linalg.eigh(centred.T @ centred).eigenvectors[:, ::-1]
        return {"mean": mean.astype(np.float32), "axes": (axes / scale[:, None]).astype(np.float32)}

    def apply(self, fitted: Arrays, vectors: Floats) -> Floats:
        return np.asarray((vectors - fitted["mean"]) @ fitted["axes"])


@dataclass(frozen=True)
class LeadingDistance(Distance):
    """Ranks by distance in the first `dimensions` columns."""

    dimensions: int = 20

    def similarity(self, query: Floats, stored: Floats) -> Floats:
        return super().similarity(query[: self.dimensions], stored[:, : self.dimensions])


class PrunedDistance(LeadingDistance):
    """Puts every image of the likeliest diagnosis before all others."""

    def bonus(self, probabilities: Floats) -> Floats:
        bonus = np.zeros_like(probabilities)
        # No two similarities are further apart than 2.
        bonus[probabilities.argmax()] = 2
        return bonus
