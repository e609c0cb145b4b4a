"""The descriptor of `mcs-ipb`: texture inside, on the border of and around a segmented region."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from medalike.arrays import Floats, Ints, Mask, Picture
from medalike.encoders.descriptor import Descriptor, Stage
from medalike.errors import MethodError
from medalike.learning.clustering import k_means, quantile_seeds
from medalike.methods.published.grids import resize_square
from medalike.methods.published.mcs_ipb.cooccurrence import FEATURES, zone_features
from medalike.methods.published.mcs_ipb.enhancement import diffuse, equalise, gabor_responses

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SIDE = 128
LEVELS = 64
KAPPA = 4.0
"""Diffusion preserves edges of more than this many grey levels."""
BORDER, SURROUNDINGS = 2, 10
"""How many pixels the border and the surroundings extend from the region's outline."""
MAX_CLUSTERS, MAX_DIFFUSION = 16, 100
ZONES = {"interior": "#d55e00", "border": "#f0e442", "surroundings": "#56b4e9"}


class Segmentation(NamedTuple):
    """The result of each step of segmenting one picture."""

    grey: Floats
    filtered: Floats
    equalised: Ints
    diffused: Ints
    clusters: Ints
    zones: tuple[Mask, Mask, Mask]


@dataclass(frozen=True, kw_only=True)
class Zones(Descriptor):
    """Twelve features for each of three zones: the interior, the border and the surroundings."""

    k: int = 5
    """The number of clusters."""
    gabor: Literal["sharpen", "magnitude"] = "sharpen"
    """Whether the filters' real parts are added to the picture, or their mean magnitude replaces it."""
    diffusion: int = 10
    """The most steps of Perona-Malik diffusion; 0 for none."""
    region: Literal["brightest", "largest"] = "brightest"
    """The segmented region: all of the brightest cluster, or its largest connected part."""
    measure: Literal["enhanced", "original"] = "original"
    """The picture whose features are taken: the one that was clustered, or the plain grey one."""

    is_thread_safe = True

    def __post_init__(self) -> None:
        if not 2 <= self.k <= MAX_CLUSTERS:
            raise MethodError(f"mcs-ipb cannot make {self.k} clusters: set k from 2 to {MAX_CLUSTERS}.")
        if not 0 <= self.diffusion <= MAX_DIFFUSION:
            raise MethodError(
                f"mcs-ipb cannot diffuse for {self.diffusion} steps: choose 0 to {MAX_DIFFUSION}."
            )

    def describe(self, picture: Picture) -> Floats:
        return self._features(self.segment(picture)).ravel().astype(np.float32)

    def segment(self, picture: Picture) -> Segmentation:
        """Enhances and clusters the picture, and returns the three zones with every step on the way."""
        grey = resize_square(picture, SIDE).astype(np.float32)
        responses = gabor_responses(grey)
        if self.gabor == "sharpen":
            filtered = grey + responses.real.sum(axis=0)
        else:
            # Magnitudes are small, and equalisation tells only whole values apart.
            filtered = 16 * np.abs(responses).mean(axis=0)
        equalised = equalise(filtered, LEVELS)
        diffused = np.rint(diffuse(equalised, kappa=KAPPA, max_steps=self.diffusion)).astype(np.intp)
        clusters = cluster_pixels(diffused, self.k)
        region = clusters == clusters.max()
        if self.region == "largest":
            region = largest_component(region)
        return Segmentation(grey, filtered, equalised, diffused, clusters, zones_of(region))

    def stages(self, picture: Picture) -> list[Stage]:
        steps = self.segment(picture)
        aspect = picture.shape[0] / picture.shape[1]

        def panel(title: str, image: Floats | Ints, colours: str = "gray") -> Stage:
            return Stage(title, partial(_draw_image, image, colours, aspect))

        return [
            panel("Gabor output", steps.filtered),
            panel(f"Equalised to {LEVELS} levels", steps.equalised),
            *([panel("Diffused", steps.diffused)] if self.diffusion else []),
            panel(f"{self.k} clusters", steps.clusters, "cividis"),
            Stage("Three zones", partial(_draw_zones, steps, aspect)),
            Stage("Features, against the largest", partial(_draw_features, self._features(steps))),
        ]

    def _features(self, steps: Segmentation) -> Floats:
        image = steps.diffused if self.measure == "enhanced" else steps.grey.astype(np.intp) * LEVELS // 256
        return np.stack([zone_features(image, zone, LEVELS) for zone in steps.zones])


def cluster_pixels(image: Ints, k: int) -> Ints:
    """Returns each pixel's cluster, by k-means on its level and its 3 x 3 mean. Cluster 0 is the darkest.

    For speed, k-means runs on the bins of the two values' joint histogram, weighted by their counts.
    """
    from scipy import ndimage

    local_mean = np.rint(ndimage.uniform_filter(image.astype(np.float32), 3)).astype(np.intp)
    bins = image * LEVELS + local_mean
    histogram = np.bincount(bins.ravel())
    occupied = np.flatnonzero(histogram)
    points, weights = (
        np.column_stack(np.divmod(occupied, LEVELS)).astype(float),
        histogram[occupied].astype(float),
    )
    clusters = np.zeros_like(histogram)
    clusters[occupied] = k_means(points, weights, quantile_seeds(points, weights, k))
    return np.asarray(clusters[bins])


def largest_component(region: Mask) -> Mask:
    """Returns the region's largest connected component."""
    from scipy import ndimage

    components = np.empty(region.shape, np.int32)
    ndimage.label(region, output=components)
    return np.asarray(components == np.bincount(components[region]).argmax())


def zones_of(region: Mask) -> tuple[Mask, Mask, Mask]:
    """Returns the interior, the border on both sides of the outline, and a band around the border."""
    from scipy import ndimage

    interior = ndimage.minimum_filter(region, 2 * BORDER + 1)
    near, far = (ndimage.maximum_filter(region, 2 * radius + 1) for radius in (BORDER, SURROUNDINGS))
    return interior, near & ~interior, far & ~near


def _draw_image(image: Floats | Ints, colours: str, aspect: float, axes: "Axes") -> None:
    axes.imshow(image, cmap=colours, aspect=aspect)
    axes.set_axis_off()


def _draw_zones(steps: Segmentation, aspect: float, axes: "Axes") -> None:
    from matplotlib.colors import to_rgba
    from matplotlib.patches import Patch

    _draw_image(steps.grey, "gray", aspect, axes)
    for zone, colour in zip(steps.zones, ZONES.values(), strict=True):
        axes.imshow(zone[..., None] * to_rgba(colour, 0.5), aspect=aspect)
    keys = [Patch(color=colour, label=name) for name, colour in ZONES.items()]
    axes.legend(
        handles=keys,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        ncols=3,
        frameon=False,
        fontsize="x-small",
        handlelength=1,
        columnspacing=1,
    )


def _draw_features(features: Floats, axes: "Axes") -> None:
    relative = features / np.maximum(np.abs(features).max(axis=0), 1e-12)
    rows = np.arange(len(FEATURES))
    for offset, values, colour in zip((-0.27, 0, 0.27), relative, ZONES.values(), strict=True):
        axes.barh(rows + offset, values, 0.27, color=colour)
    axes.set_yticks(rows, FEATURES, fontsize="small")
    axes.set(ylim=(len(rows) - 0.4, -0.6), xticks=[0, 1], box_aspect=1.2)
    axes.spines[["top", "right"]].set_visible(False)
