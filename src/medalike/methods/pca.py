"""Principal component analysis, and ranking on the leading components."""

from dataclasses import dataclass

import numpy as np

from medalike.arrays import Arrays, Floats
from medalike.methods.method import Projection
from medalike.methods.projections import Standardised
from medalike.methods.rankers import Distance


@dataclass(frozen=True)
class PrincipalComponents(Projection):
    """Standardises the columns, and turns them to their principal axes, widest first."""

    keep: int | None = None
    """None keeps every axis, which leaves all distances as they were."""

    def fit(self, vectors: Floats) -> Arrays:
        scaling = Standardised().fit(vectors)
        scaled = Standardised().apply(scaling, vectors)
        axes = np.linalg.eigh((scaled.T @ scaled).astype(np.float64)).eigenvectors[:, ::-1][:, : self.keep]
        return scaling | {"axes": np.ascontiguousarray(axes, np.float32)}

    def apply(self, fitted: Arrays, vectors: Floats) -> Floats:
        return np.asarray(Standardised().apply(fitted, vectors) @ fitted["axes"])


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
