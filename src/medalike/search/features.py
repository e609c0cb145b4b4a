"""Maps embeddings to the features on which images are compared and classified. Labels play no part."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from medalike.arrays import Arrays, Floats, Ints, in_chunks, places_in_runs, sample
from medalike.encoders import Embeddings, as_array
from medalike.methods import Method
from medalike.search.gallery import Gallery
from medalike.threads import thread_pool

_PROJECTION_SAMPLE = 8192
_IMAGES_PER_PATIENT = 16
_IMAGES_PER_TASK = 64
_MAX_THREADS = 8


@dataclass(frozen=True)
class FeatureMap:
    """What a method's projection, codebook and whitening learned from a gallery."""

    projection: Arrays
    codebook: Arrays
    """Empty if the method has no codebook, or its descriptor no patches."""
    whitening: Arrays = field(default_factory=dict)


class Projected(NamedTuple):
    """Some of a gallery's rows, ascending, and their features."""

    rows: Ints
    features: Floats


def fit_feature_map(method: Method, gallery: Gallery) -> tuple[FeatureMap, Projected | None]:
    """Fit each stage on a sample of the stored embeddings. The rows projected on the way are returned too."""
    stored, rows = gallery.stored, np.arange(len(gallery.groups))
    grid, codebook = method.descriptor.patch_grid, {}
    projection = method.projection.fit(stored.vectors[sample(rows, _PROJECTION_SAMPLE)])
    if method.codebook and grid and stored.patches is not None:
        codebook = method.codebook.fit(grid, stored.patches[sample(rows, method.codebook.max_images)])
    feature_map = FeatureMap(projection, codebook)
    if not method.whitening:
        return feature_map, None
    # A patient's chest and knee differ in ways that matter, so each kind of image counts as another patient.
    patients = gallery.groups
    if gallery.kinds is not None:
        patients = patients.astype(np.int64) * len(gallery.kind_names) + gallery.kinds
    sampled = _sample_by_patient(patients, method.whitening.max_images)
    unwhitened = project(method, feature_map, stored, sampled)
    features = unwhitened.copy()
    if gallery.kinds is not None:  # images are compared within their kind, so only that spread counts
        for kind in np.unique(kinds := gallery.kinds[sampled]):
            features[kinds == kind] -= features[kinds == kind].mean(axis=0)
    scale = max(float(np.linalg.norm(features)) / len(features) ** 0.5, 1e-12)
    whitening = method.whitening.fit(features / scale, patients[sampled])
    return replace(feature_map, whitening=whitening), Projected(
        sampled, method.whitening.apply(whitening, unwhitened)
    )


def project(
    method: Method, feature_map: FeatureMap, embeddings: Embeddings, rows: Ints | None = None
) -> Floats:
    """Return the features of these rows, or of all: the projected vector and codebook features, whitened."""
    grid = method.descriptor.patch_grid

    def features_of(some: Embeddings) -> Floats:
        parts = [method.projection.apply(feature_map.projection, as_array(some.vectors))]
        if method.codebook and grid and some.patches is not None:
            parts.append(method.codebook.apply(feature_map.codebook, grid, as_array(some.patches)))
        features = np.hstack(parts, dtype=np.float32)
        return method.whitening.apply(feature_map.whitening, features) if method.whitening else features

    rows = np.arange(len(embeddings)) if rows is None else rows
    if len(rows) <= _IMAGES_PER_TASK:
        return features_of(embeddings[rows])
    # This thread reads the store, in its own transaction, while the others compute.
    with thread_pool(_MAX_THREADS) as threads:
        read = (embeddings[some] for some in in_chunks(rows, _IMAGES_PER_TASK))
        return np.concatenate(list(threads.map(features_of, read)))


def _sample_by_patient(patients: Ints, size: int) -> Ints:
    """Return at most `size` rows, ascending: a few each of randomly chosen patients."""
    random = np.random.default_rng(0)
    turns = random.permutation(int(patients.max()) + 1)[patients]
    order = np.argsort(turns + random.random(len(turns)))
    rank_in_patient = places_in_runs(turns[order])
    return np.sort(order[rank_in_patient < _IMAGES_PER_PATIENT][:size])
