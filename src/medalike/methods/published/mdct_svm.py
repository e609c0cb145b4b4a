"""`mdct-svm`: block cosine transform features, a multi-class SVM, and a search within the predicted class.

Reconstructed from Balan and Rajan, 2014, "An intelligent framework for medical image retrieval using MDCT
and multi SVM", Technology and Health Care 22, DOI 10.3233/THC-130767. The method is:

1. Resize the picture to 64 x 64 pixels, and transform each of its 64 blocks of 8 x 8.
2. Keep eight low-frequency AC coefficients of each block, in zigzag order.
3. Append colour histograms, colour moments and the size of the picture.
4. Classify with one-against-all SVMs (`medalike.learning.GaussianPolynomialSVM`).
5. Rank the images of the predicted class first, by their distance in 20 principal components.

The paper does not define its "modified DCT", so `transform` offers both the block DCT and the lapped MDCT.
"""

from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Literal

import numpy as np
from PIL import Image

from medalike.arrays import Arrays, Floats, Ints, Picture
from medalike.encoders.descriptor import Descriptor, Stage
from medalike.methods.classifiers import SVM, Kernel
from medalike.methods.method import Method, Projection, require_between
from medalike.methods.published.grids import grid_stage, log_magnitude, resize_square
from medalike.methods.rankers import Distance

SIDE = 64
BLOCK = 8
BLOCKS = SIDE // BLOCK
KEPT_PER_BLOCK = 8

Transform = Literal["block", "lapped"]
Skip = Literal["dc", "first-ac"]


@cache
def transform_matrix(transform: Transform) -> Floats:
    """Returns the orthogonal matrix that takes a line of pixels to its coefficients, block after block.

    `block` is the DCT-II of each block alone (Ahmed, Natarajan and Rao, 1974, "Discrete cosine transform").
    `lapped` is the MDCT (Princen, Johnson and Bradley, ICASSP 1987): a sine window covers the block and half
    of each neighbour, and wraps around the ends of the line.
    """
    frequency = np.arange(BLOCK)[:, None]
    if transform == "block":
        offsets = np.arange(BLOCK)
        basis = np.cos(np.pi / BLOCK * (offsets + 0.5) * frequency)
        basis[0] /= np.sqrt(2)
    else:
        samples = np.arange(2 * BLOCK)
        offsets = samples - BLOCK // 2
        window = np.sin(np.pi * (samples + 0.5) / (2 * BLOCK))
        basis = window * np.cos(np.pi / BLOCK * (samples + 0.5 + BLOCK / 2) * (frequency + 0.5))
    matrix = np.zeros((SIDE, SIDE))
    for start in range(0, SIDE, BLOCK):
        matrix[start : start + BLOCK, (start + offsets) % SIDE] = np.sqrt(2 / BLOCK) * basis
    return matrix


@cache
def zigzag() -> Ints:
    """Returns the (row, column) pairs of a block in JPEG's zigzag order."""
    cells = np.ndindex(BLOCK, BLOCK)
    return np.array(sorted(cells, key=lambda cell: (sum(cell), cell[0] if sum(cell) % 2 else cell[1])))


@dataclass(frozen=True)
class BlockDCT(Descriptor):
    """512 coefficients, block by block, then 66 colour features, then the log of the height and the width."""

    transform: Transform = "block"
    skip: Skip = "dc"
    """The last coefficient that is skipped before eight are kept. The paper may mean either."""
    colour: bool = True
    size: bool = True
    """Whether the picture's size is a feature. It can give away which source an image came from."""

    is_thread_safe = True

    @property
    def group_sizes(self) -> tuple[int, ...]:
        """The numbers of texture, colour and size features."""
        return BLOCKS**2 * KEPT_PER_BLOCK, COLOUR_FEATURES if self.colour else 0, 2 if self.size else 0

    def describe(self, picture: Picture) -> Floats:
        blocks = self._spectrum(picture).reshape(BLOCKS, BLOCK, BLOCKS, BLOCK).swapaxes(1, 2)
        rows, columns = self._kept_cells
        parts = [blocks[:, :, rows, columns].ravel()]
        if self.colour:
            parts.append(colour_features(resize_square(picture, SIDE, "RGB")).ravel())
        if self.size:
            parts.append(np.log2(picture.shape[:2]))
        return np.concatenate(parts, dtype=np.float32)

    def stages(self, picture: Picture) -> list[Stage]:
        spectrum, matrix = self._spectrum(picture), transform_matrix(self.transform)
        in_block = np.zeros((BLOCK, BLOCK), bool)
        in_block[*self._kept_cells] = True
        kept = spectrum * np.tile(in_block, (BLOCKS, BLOCKS))
        edges = range(BLOCK, SIDE, BLOCK)
        name = "DCT" if self.transform == "block" else "Lapped MDCT"
        stages = [
            grid_stage(f"{SIDE} x {SIDE}, in {BLOCKS**2} blocks", resize_square(picture, SIDE), edges),
            grid_stage(f"{name} of each block", log_magnitude(spectrum), edges, "magma"),
            grid_stage(f"{KEPT_PER_BLOCK} coefficients kept in each", log_magnitude(kept), edges, "magma"),
            Stage.of_image("What they hold of the picture", matrix.T @ kept @ matrix),
        ]
        return [*stages, colour_stage(resize_square(picture, SIDE, "RGB"))] if self.colour else stages

    @property
    def _kept_cells(self) -> Ints:
        first = 1 if self.skip == "dc" else 2
        return zigzag()[first : first + KEPT_PER_BLOCK].T

    def _spectrum(self, picture: Picture) -> Floats:
        matrix = transform_matrix(self.transform)
        # Rounding noise in a flat block would otherwise be standardised into a feature.
        return np.round(matrix @ (resize_square(picture, SIDE) / 255) @ matrix.T, 9)


if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLOUR_BINS = 8
CHANNELS = {
    "red": "#d55e00",
    "green": "#009e73",
    "blue": "#0072b2",
    "hue": "#cc79a7",
    "saturation": "#e69f00",
    "value": "#555555",
}
COLOUR_FEATURES = len(CHANNELS) * (COLOUR_BINS + 3)


def colour_features(rgb: Picture) -> Floats:
    """Returns a row for each of `CHANNELS`: its histogram, then its mean, standard deviation and skew.

    These are the colour moments of Stricker and Orengo, 1995, "Similarity of color images". The skew is
    the cube root of the third central moment, so all three are in the same unit.
    """
    hsv = np.asarray(Image.fromarray(rgb).convert("HSV"))
    channels = np.dstack([rgb, hsv]).reshape(-1, len(CHANNELS)).T
    shares = np.array([np.bincount(row // (256 // COLOUR_BINS), minlength=COLOUR_BINS) for row in channels])
    mean = channels.mean(axis=1)
    centred = channels - mean[:, None]
    squares = centred**2
    moments = [mean, np.sqrt(squares.mean(axis=1)), np.cbrt((squares * centred).mean(axis=1))]
    return np.hstack([shares / channels.shape[1], np.transpose(moments) / 255])


def colour_stage(rgb: Picture) -> Stage:
    """Returns the panel of colour histograms for `explain`."""
    histograms = colour_features(rgb)[:, :COLOUR_BINS]

    def draw(axes: "Axes") -> None:
        for row, (shares, colour) in enumerate(zip(histograms, CHANNELS.values(), strict=True)):
            starts = np.arange(COLOUR_BINS) * 256 / COLOUR_BINS
            axes.bar(starts, 0.9 * shares / shares.max(), 30, bottom=-row, align="edge", color=colour)
        axes.set_yticks(0.3 - np.arange(len(CHANNELS)), list(CHANNELS))
        axes.set_xticks([0, 128, 255])
        axes.tick_params(axis="y", length=0)
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.set_box_aspect(1)

    return Stage("Colour histograms", draw)


_SQRT_HALF = 0.5**0.5


@dataclass(frozen=True)
class PrincipalComponents(Projection):
    """Scales each group of features to the same total variance, and prepends their principal components.

    The ranker reads only the first `dimensions` columns, while the SVM needs every feature. So the scaled
    features follow the components. The variance along each component is split equally between the two
    parts, which preserves all distances. A full PCA rotation would too, but a selector, or a classifier
    that standardises, would then mistake the noise in the minor components for features.
    """

    group_sizes: tuple[int, ...]
    """The number of columns in each group of features, in order."""
    dimensions: int = 20

    def fit(self, vectors: Floats) -> Arrays:
        mean = vectors.mean(axis=0, dtype=np.float64)
        centred = vectors - mean
        variances = np.split(centred.var(axis=0), np.cumsum(self.group_sizes)[:-1])
        deviations = np.sqrt([variance.sum() for variance in variances])
        scale = np.repeat(np.where(deviations > 1e-6, deviations, 1), self.group_sizes)
        centred /= scale
        components = np.linalg.eigh(centred.T @ centred).eigenvectors[:, ::-1][:, : self.dimensions]
        axes = np.hstack(
            [_SQRT_HALF * components, np.eye(len(components)) - (1 - _SQRT_HALF) * components @ components.T]
        )
        return {"mean": mean.astype(np.float32), "axes": (axes / scale[:, None]).astype(np.float32)}

    def apply(self, fitted: Arrays, vectors: Floats) -> Floats:
        return np.asarray((vectors - fitted["mean"]) @ fitted["axes"])


@dataclass(frozen=True)
class PCADistance(Distance):
    """Ranks by Euclidean distance in the first `dimensions` columns, which are the principal components."""

    dimensions: int = 20

    def similarity(self, query: Floats, stored: Floats) -> Floats:
        return super().similarity(query[: self.dimensions], stored[:, : self.dimensions])


class PrunedDistance(PCADistance):
    """Prunes the search to the predicted class, by ranking all its images before any other."""

    prunes_by_label = True

    def bonus(self, probabilities: Floats) -> Floats:
        bonus = np.zeros_like(probabilities)
        # No two similarities are further apart than 2.
        bonus[probabilities.argmax()] = 2
        return bonus


def build(
    *,
    transform: Transform = "block",
    skip: Skip = "dc",
    colour: bool = True,
    size: bool = True,
    kernel: Kernel = "rbf",
    penalty: float = 1.0,
    dimensions: int = 20,
    prune: bool = True,
) -> Method:
    """Returns the method. Its SVM sees every feature, and its ranker `dimensions` principal components."""
    require_between("penalty", penalty, 0.001, 1000)
    require_between("dimensions", dimensions, 1, 512)
    descriptor = BlockDCT(transform, skip, colour, size)
    return Method(
        descriptor=descriptor,
        projection=PrincipalComponents(descriptor.group_sizes, dimensions),
        classifier=SVM(kernel, penalty),
        ranker=(PrunedDistance if prune else PCADistance)(dimensions=dimensions),
    )
