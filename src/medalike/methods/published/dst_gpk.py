"""`dst-gpk`: discrete sine transform features, and an SVM with a Gaussian-polynomial kernel.

Reconstructed from "An Improved Support Vector Machine Kernel for Medical Image Retrieval System", of
which only an excerpt without authors is available. The method is:

1. Resize the picture (our addition), and keep every second pixel of every second row.
2. Take the discrete sine transform (DST), and flatten it.
3. Keep the 50 coefficients with the highest information gain about the class.
4. Classify with an SVM whose kernel combines a Gaussian and a polynomial one. The excerpt lacks the
   formula, so both their product (`gpk`) and their mean (`gpk-sum`) are offered.

Steps 3 and 4 use `medalike.learning.InformationGainSelector` and `medalike.learning.GaussianPolynomialSVM`.
"""

from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np

from medalike.arrays import Floats, Ints, Picture
from medalike.encoders.descriptor import Descriptor, Stage
from medalike.methods.classifiers import SVM, Kernel
from medalike.methods.method import Method, require_between
from medalike.methods.projections import Standardised
from medalike.methods.published.grids import highlight_stage, log_magnitude, resize_square
from medalike.methods.rankers import Distance
from medalike.methods.selectors import InformationGain

Along = Literal["both", "rows"]


@cache
def sine_matrix(length: int) -> Floats:
    """Returns the matrix of the orthonormal DST-I, which is symmetric and its own inverse."""
    steps = np.arange(1, length + 1)
    return np.asarray(np.sqrt(2 / (length + 1)) * np.sin(np.pi * np.outer(steps, steps) / (length + 1)))


@dataclass(frozen=True)
class SineTransform(Descriptor):
    """The DST of the subsampled picture, row by row. It has a quarter as many values as `side` squared."""

    side: int = 32
    """The width and height, in pixels, to which the picture is resized."""
    along: Along = "rows"
    """Whether only the rows are transformed, or both the rows and the columns."""

    is_thread_safe = True

    def describe(self, picture: Picture) -> Floats:
        return self._spectrum(picture).ravel().astype(np.float32)

    def stages(self, picture: Picture) -> list[Stage]:
        samples = self._subsample(picture)
        title = "DST spectrum of each row" if self.along == "rows" else "DST spectrum"
        return [
            Stage.of_image(f"{self.side} x {self.side}", resize_square(picture, self.side)),
            Stage.of_image(f"Every second pixel: {len(samples)} x {len(samples)}", samples),
            Stage.of_image(title, log_magnitude(self._spectrum(picture)), "magma"),
        ]

    def chosen_stages(self, picture: Picture, columns: Ints) -> list[Stage]:
        spectrum = self._spectrum(picture)
        chosen = np.isin(np.arange(spectrum.size), columns).reshape(spectrum.shape)
        return [
            highlight_stage(f"{len(columns)} chosen coefficients", log_magnitude(spectrum), chosen),
            Stage.of_image("What they hold of the picture", self._transform(spectrum * chosen)),
        ]

    def _subsample(self, picture: Picture) -> Floats:
        return resize_square(picture, self.side)[::2, ::2] / 255

    def _spectrum(self, picture: Picture) -> Floats:
        # Rounding noise would otherwise be standardised into a feature.
        return np.round(self._transform(self._subsample(picture)), 9)

    def _transform(self, grid: Floats) -> Floats:
        matrix = sine_matrix(len(grid))
        return matrix @ grid @ matrix if self.along == "both" else grid @ matrix


def build(
    *,
    side: int = 32,
    along: Along = "rows",
    keep: int = 50,
    kernel: Kernel = "gpk-sum",
    degree: int = 2,
    penalty: float = 1.0,
) -> Method:
    """Returns the method. The paper ends at the class, so we rank by its probability and by distance."""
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
