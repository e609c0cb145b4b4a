"""`firefly`: biorthogonal spline wavelet features, selected by a firefly algorithm.

Reconstructed from Veeramuthu and others, 2017, "Breeding firefly association rules for effective medical
image retrieval", Biomedical Research. The method is:

1. Decompose the picture with a biorthogonal spline wavelet (Cohen, Daubechies and Feauveau, 1992,
   "Biorthogonal bases of compactly supported wavelets"), and take features from the sub-bands.
2. Select features with a swarm that starts with one firefly for each feature and grows them into groups.
   We read a group's brightness as its merit in correlation-based feature selection (CFS).
3. Classify with naive Bayes or, with `classifier=knn`, by the k nearest neighbours.

Step 2 uses `medalike.learning.CFSFireflySelector`. The paper's baselines are `MutualInformationSelector`,
`CFSSelector` and `FireflySelector` in the same package. Its method has no association rules, despite
its title.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from medalike.arrays import Floats, Ints, Picture
from medalike.encoders.descriptor import Descriptor, Stage
from medalike.methods.classifiers import NaiveBayes
from medalike.methods.method import Method, require_between
from medalike.methods.projections import Standardised
from medalike.methods.published.grids import GRID_COLOUR, highlight_stage, resize_square
from medalike.methods.rankers import Distance
from medalike.methods.selectors import CFSFirefly

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SIDE = 128
LEVELS = 4
CELLS = 4
"""Each detail band is divided into CELLS x CELLS cells, and each cell gives one energy."""

Wavelet = Literal["bior1.3", "bior2.2", "bior2.4", "bior3.3", "bior3.5", "bior4.4"]
Features = Literal["energies", "coefficients"]


def mosaic(bands: list[np.ndarray]) -> np.ndarray:
    """Returns the bands in the usual pyramid layout, with the coarsest at the top left."""
    whole = bands[0]
    for start in range(1, len(bands), 3):
        horizontal, vertical, diagonal = bands[start : start + 3]
        whole = np.block([[whole, vertical], [horizontal, diagonal]])
    return whole


@dataclass(frozen=True)
class SplineWavelets(Descriptor):
    """The 8 x 8 approximation band, followed by features of the detail bands from coarse to fine.

    `energies` gives the log of the root mean square in each cell of all twelve detail bands (256 values in
    all). `coefficients` gives the six coarsest detail bands as they are (1,024 values in all).
    """

    wavelet: Wavelet = "bior2.2"
    features: Features = "energies"

    is_thread_safe = True

    def describe(self, picture: Picture) -> Floats:
        return np.concatenate(
            [grid.ravel() for grid in self._feature_grids(self.bands(picture))], dtype=np.float32
        )

    def bands(self, picture: Picture) -> list[Floats]:
        """Returns the approximation, then the horizontal, vertical and diagonal details, coarsest first."""
        import pywt

        approximation = resize_square(picture, SIDE) / 255
        details: list[Floats] = []
        for _ in range(LEVELS):
            approximation, level = pywt.dwt2(approximation, self.wavelet, mode="periodization")
            details = [*level, *details]
        # Rounding noise in a flat band would otherwise be standardised into a feature.
        return [np.round(band, 9) for band in (approximation, *details)]

    def stages(self, picture: Picture) -> list[Stage]:
        bands = self.bands(picture)
        stages = [
            Stage.of_image(f"{SIDE} x {SIDE}", resize_square(picture, SIDE)),
            _with_band_edges(Stage.of_image(f"Wavelet bands ({self.wavelet})", _scaled_mosaic(bands) ** 0.5)),
        ]
        if self.features == "energies":
            energies = [
                _upsample(grid, band) for grid, band in zip(self._feature_grids(bands), bands, strict=True)
            ]
            stages.append(
                _with_band_edges(Stage.of_image("Energy in each cell", _scaled_mosaic(energies), "magma"))
            )
        return stages

    def chosen_stages(self, picture: Picture, columns: Ints) -> list[Stage]:
        bands = self.bands(picture)
        chosen = [np.zeros(band.shape, bool) for band in bands]
        start = 0
        for number, grid in enumerate(self._feature_grids(bands)):
            cells = np.isin(start + np.arange(grid.size), columns).reshape(grid.shape)
            chosen[number] = _upsample(cells, bands[number])
            start += grid.size
        return [
            _with_band_edges(
                highlight_stage(
                    f"{len(columns)} chosen features", _scaled_mosaic(bands) ** 0.5, mosaic(chosen)
                )
            )
        ]

    def _feature_grids(self, bands: list[Floats]) -> list[Floats]:
        """Returns the features of each band that has any, laid out as they lie in the band."""
        if self.features == "coefficients":
            return bands[:7]
        return [bands[0], *map(_energies, bands[1:])]


def _energies(band: Floats) -> Floats:
    cells = band.reshape(CELLS, len(band) // CELLS, CELLS, -1)
    # In grey levels, so that the logarithm flattens out below one level.
    return np.asarray(np.log1p(255 * np.sqrt((cells**2).mean(axis=(1, 3)))))


def _upsample(grid: np.ndarray, band: Floats) -> np.ndarray:
    """Returns the grid at the size of the band, with each cell repeated over its part."""
    width = len(band) // len(grid)
    return grid.repeat(width, axis=0).repeat(width, axis=1)


def _scaled_mosaic(bands: list[Floats]) -> Floats:
    """Returns the mosaic of magnitudes, with each band scaled on its own to run from 0 to 1."""
    magnitudes = [np.abs(band) for band in bands]
    return mosaic([np.minimum(band / max(np.quantile(band, 0.99), 1e-6), 1) for band in magnitudes])


def _with_band_edges(stage: Stage) -> Stage:
    """Returns a panel of the mosaic with lines drawn between its bands."""

    def draw(axes: "Axes") -> None:
        stage.draw(axes)
        ends = SIDE / 2 ** np.arange(LEVELS)
        for lines in (axes.hlines, axes.vlines):
            lines(ends / 2 - 0.5, -0.5, ends - 0.5, color=GRID_COLOUR, linewidth=0.5)

    return Stage(stage.title, draw)


def build(*, wavelet: Wavelet = "bior2.2", features: Features = "energies", seed: int = 0) -> Method:
    """Returns the method. The paper ends at the class, so we rank by its probability and by distance."""
    require_between("seed", seed, 0, 999_999)
    return Method(
        descriptor=SplineWavelets(wavelet, features),
        projection=Standardised(),
        selector=CFSFirefly(seed),
        classifier=NaiveBayes(),
        ranker=Distance(),
    )
