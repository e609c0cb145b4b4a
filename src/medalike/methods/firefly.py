"""Veeramuthu and others (2017): spline wavelet features, chosen by fireflies."""

from medalike.descriptors.wavelets import Features, SplineWavelets, Wavelet
from medalike.methods.bayes import NaiveBayes
from medalike.methods.limits import require_between
from medalike.methods.method import Method
from medalike.methods.projections import Standardised
from medalike.methods.rankers import Distance
from medalike.methods.selectors import CFSFirefly


def build(*, wavelet: Wavelet = "bior2.2", features: Features = "energies", seed: int = 0) -> Method:
    """The paper stops at the class; hits are ranked by its probability and by distance."""
    require_between("seed", seed, 0, 999_999)
    return Method(
        descriptor=SplineWavelets(wavelet, features),
        projection=Standardised(),
        selector=CFSFirefly(seed),
        classifier=NaiveBayes(),
        ranker=Distance(),
    )
