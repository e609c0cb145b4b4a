"""Sine coefficients chosen by information gain, and an SVM with a Gaussian-polynomial kernel."""

from medalike.descriptors.dst import Along, SineTransform
from medalike.methods.limits import require_between
from medalike.methods.method import Method
from medalike.methods.projections import Standardised
from medalike.methods.rankers import Distance
from medalike.methods.selectors import InformationGain
from medalike.methods.svm import SVM, Kernel


def build(
    *,
    side: int = 32,
    along: Along = "rows",
    keep: int = 50,
    kernel: Kernel = "gpk-sum",
    degree: int = 2,
    penalty: float = 1.0,
) -> Method:
    """The paper stops at the class; hits are ranked by its probability and by distance."""
    require_between("side", side, 8, 128)
    require_between("keep", keep, 1, 4096)
    require_between("degree", degree, 1, 5)
    require_between("penalty", penalty, 0.001, 1000)
    return Method(
        descriptor=SineTransform(side, along),
        projection=Standardised(),
        selector=InformationGain(keep),
        classifier=SVM(kernel, penalty, degree),
        ranker=Distance(),
    )
