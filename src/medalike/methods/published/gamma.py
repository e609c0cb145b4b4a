"""`gamma`: retrieval by the correlation of generalized gamma mixture densities.

Reconstructed from "An Efficient System for Medical Image Retrieval using Generalized Gamma Distribution",
IJIGSP 7(6), 2015, DOI 10.5815/ijigsp.2015.06.07. The method is:

1. Take histograms of the picture's grey level, texture, position and colour.
2. Fit a mixture of generalized gamma distributions to each, by expectation maximisation (EM). In a brain
   MRI the grey level's components segment cerebrospinal fluid, grey matter and white matter.
3. Rank by the normalised, uncentred correlation of the fitted densities. There is no classifier.
4. Find a region of the query in a picture by the same correlation, on pixels (`best_match`).

Step 2 uses `medalike.learning.gamma_em`, whose scikit-learn estimator is
`medalike.learning.GeneralizedGammaMixture`.
"""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Literal

import numpy as np
from PIL import Image

from medalike.arrays import Floats, Ints, Mask, Picture
from medalike.encoders.descriptor import Descriptor, Stage
from medalike.errors import MethodError
from medalike.learning.clustering import k_means, quantile_seeds
from medalike.methods.method import Method
from medalike.methods.projections import Unchanged
from medalike.methods.rankers import Cosine

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SIDE = 128
BINS = 64
"""The number of bins in each histogram. Every input runs from 0 to 255."""
BIN_CENTRES = np.arange(BINS) + 0.5
BACKGROUND_LEVEL = 8
"""Pixels darker than this are background."""
EM_ITERATIONS = 30
MAX_COMPONENTS = 8
INPUTS = {
    "Histogram and fitted densities": "dark to bright",
    "Texture": "smooth to rough",
    "Position across": "left to right",
    "Position down": "top to bottom",
    "Blue chroma": "yellow to blue",
    "Red chroma": "green to red",
}
"""The title and the axis label of each input's panel in `explain`."""
PALETTE = ("#0072b2", "#009e73", "#f0c808", "#d55e00", "#cc79a7", "#56b4e9", "#8c6d31", "#999999")


@dataclass(frozen=True, kw_only=True)
class Gamma(Descriptor):
    """The fitted density of each input, scaled so that two vectors' cosine is their mean correlation."""

    components: int = 3
    """The number of components in each mixture. Three suit the tissues of a brain MRI."""
    inputs: Literal["all", "grey"] = "all"
    """`all` adds texture, position and colour to the grey level."""
    background: bool = False
    """Whether background pixels count in the histograms."""
    densities: Literal["mixture", "components"] = "mixture"
    """Whether the vector holds each mixture's density, or its components' one by one."""

    is_thread_safe = True

    def __post_init__(self) -> None:
        if not 1 <= self.components <= MAX_COMPONENTS:
            raise MethodError(f"gamma cannot fit {self.components} components: choose 1 to {MAX_COMPONENTS}.")

    def describe(self, picture: Picture) -> Floats:
        fitted = fit_densities(self.histograms(picture), self.components)
        rows = fitted.sum(axis=1) if self.densities == "mixture" else fitted.reshape(len(fitted), -1)
        rows = rows / np.linalg.norm(rows, axis=1, keepdims=True) / len(rows) ** 0.5
        return np.asarray(rows.ravel(), np.float32)

    def histograms(self, picture: Picture) -> Floats:
        """Returns inputs x bins, in the order of `INPUTS`. Each row sums to 1."""
        small = Image.fromarray(picture).resize((SIDE, SIDE), Image.Resampling.BILINEAR)
        grey = np.asarray(small.convert("L"))
        foreground = self._foreground(grey)
        counts = [_histogram(grey[foreground])]
        if self.inputs == "all":
            gradient = np.hypot(*np.gradient(grey.astype(np.float32)))
            # The square root spreads the many small gradients over the bins.
            counts.append(_histogram(np.minimum(22 * np.sqrt(gradient[foreground]), 255)))
            brightness = (grey + 1.0) * foreground
            counts += [brightness.sum(axis=axis).reshape(BINS, -1).sum(axis=1) for axis in (0, 1)]
            counts += [
                _histogram(np.asarray(band)[foreground]) for band in small.convert("YCbCr").split()[1:]
            ]
        return np.asarray(counts / np.sum(counts, axis=1, keepdims=True))

    def tissues(self, picture: Picture, densities: Floats) -> Ints:
        """Returns each pixel's likeliest component among the grey level's `densities`.

        Components are numbered from 1, and the background is 0.
        """
        grey = np.asarray(Image.fromarray(picture).convert("L"))
        return np.where(self._foreground(grey), densities.argmax(axis=0)[grey // (256 // BINS)] + 1, 0)

    def stages(self, picture: Picture) -> list[Stage]:
        from matplotlib.colors import to_rgba_array

        histograms = self.histograms(picture)
        fitted = fit_densities(histograms, self.components)
        plots = [
            Stage(name, partial(_draw_fit, histogram, densities, axis_label))
            for (name, axis_label), histogram, densities in zip(
                INPUTS.items(), histograms, fitted, strict=False
            )
        ]
        colours = np.rint(255 * to_rgba_array(["black", *PALETTE])).astype(np.uint8)
        tissues = Stage.of_image("Tissue map", colours[self.tissues(picture, fitted[0])])
        # A grey picture's chroma is one bar.
        return [plots[0], tissues, *plots[1 : 4 if picture.ndim == 2 else None]]

    def _foreground(self, grey: Picture) -> Mask:
        """Returns the pixels that count in the histograms. In an all-black picture, every pixel does."""
        foreground = grey >= BACKGROUND_LEVEL
        return foreground if foreground.any() and not self.background else np.ones_like(foreground)


def fit_densities(histograms: Floats, components: int) -> Floats:
    """Returns histograms x components x bins: the probability that each fitted component gives each bin."""
    from medalike.learning.gamma_em import fit_mixture

    points = BIN_CENTRES[:, None]
    start = np.stack([k_means(points, row, quantile_seeds(points, row, components)) for row in histograms])
    mixture = fit_mixture(
        points.T,
        histograms,
        start,
        components=components,
        resolution=1.0,
        max_iterations=EM_ITERATIONS,
        tolerance=1e-4,
    )
    cumulative = mixture.components.cumulative(np.arange(BINS + 1.0)[None])[:, :, 0]
    return np.asarray(mixture.weights[..., None] * np.diff(cumulative))


def _histogram(values: Picture | Floats) -> Ints:
    return np.bincount(values.astype(np.uint8) // (256 // BINS), minlength=BINS)


def _draw_fit(histogram: Floats, densities: Floats, axis_label: str, axes: "Axes") -> None:
    width = 256 // BINS
    axes.bar(BIN_CENTRES * width, histogram, width, color="0.85", label="histogram")
    for density, colour in zip(densities, PALETTE, strict=False):
        axes.fill_between(BIN_CENTRES * width, density, color=colour, alpha=0.25, linewidth=0)
        axes.plot(BIN_CENTRES * width, density, color=colour, linewidth=1.2)
    axes.plot(BIN_CENTRES * width, densities.sum(axis=0), color="0.15", linewidth=1.4, label="mixture")
    axes.set(xlim=(0, 256), xlabel=axis_label, yticks=[], box_aspect=0.9)
    axes.spines[["left", "top", "right"]].set_visible(False)
    axes.legend(frameon=False, fontsize="small")


def best_match(region: Picture, picture: Picture) -> tuple[float, tuple[int, int, int, int]]:
    """Finds a region in a picture by template matching.

    Returns the highest correlation, from 0 to 1, and its box in the picture as x, y, width and height.
    Both are compared in grey, and at the same scale. A region that does not fit is shrunk until it does.
    """
    patch, whole = Image.fromarray(region).convert("L"), Image.fromarray(picture).convert("L")
    patch.thumbnail(whole.size)
    scores = correlations(np.asarray(patch, np.float64), np.asarray(whole, np.float64))
    y, x = np.unravel_index(scores.argmax(), scores.shape)
    return float(scores[y, x]), (int(x), int(y), *patch.size)


def correlations(region: Floats, picture: Floats) -> Floats:
    """Returns the normalised, uncentred cross-correlation of the region K with each window L of the picture.

    That is `sum(L K) / sqrt(sum(L L) sum(K K))`, or 0 where either is black. The numerator comes from an
    FFT and the denominator from an integral image (Lewis, 1995, "Fast normalized cross-correlation").
    Pixels must be whole numbers. Unlike scikit-image's `match_template`, it does not subtract the means.
    """
    from scipy import fft

    height, width = region.shape
    size = [fft.next_fast_len(side, real=True) for side in picture.shape]
    products = fft.irfft2(fft.rfft2(picture, size) * fft.rfft2(region, size).conj(), size)
    # Rounding removes the transform's noise, which would decide ties and dominate dark windows.
    products = np.rint(products[: picture.shape[0] - height + 1, : picture.shape[1] - width + 1])
    integral_image = np.pad(picture**2, (1, 0)).cumsum(axis=0).cumsum(axis=1)
    bands = integral_image[height:] - integral_image[:-height]
    energies = (bands[:, width:] - bands[:, :-width]) * (region**2).sum()
    return np.asarray(np.clip(products / np.sqrt(np.maximum(energies, 1)), 0, 1))


def build(
    *,
    components: int = Gamma.components,
    inputs: Literal["all", "grey"] = Gamma.inputs,
    background: bool = Gamma.background,
    densities: Literal["mixture", "components"] = Gamma.densities,
) -> Method:
    """Returns the method. Its options are the fields of `Gamma`."""
    return Method(
        descriptor=Gamma(components=components, inputs=inputs, background=background, densities=densities),
        projection=Unchanged(),
        ranker=Cosine(),
    )
