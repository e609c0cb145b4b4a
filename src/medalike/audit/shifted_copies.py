"""Finds the copies whose pixels do not line up: those that were cropped, padded or slightly turned.

Cropping and padding hardly move an embedding. Turning does, so each image also gets a key that neither
turning nor scaling changes: the magnitudes of the Fourier transform of its texture in log-polar coordinates
(Casasent and Psaltis, 1976, "Position, rotation, and scale invariant optical correlation").

By either measure, an image's candidates are the neighbours that lie much nearer than its others do (the
ratio test; Lowe, 2004, "Distinctive image features from scale-invariant keypoints"). `audit.registering`
decides on each pair.
"""

import numpy as np
from scipy.fft import rfft2
from scipy.sparse import csr_array

from medalike.arrays import Bytes, Floats, Ints, in_chunks
from medalike.audit.inventory import Inventory
from medalike.evaluation.duplicates import is_best
from medalike.evaluation.neighbours import nearest_rows
from medalike.imaging.matching import standardise, texture

_NEIGHBOURS = 8
_MAX_EMBEDDING_RATIO, _MAX_KEY_RATIO = 0.55, 0.7
"""Of a candidate's cosine distance to that of the last neighbour."""
_MIN_CANDIDATES = 20
"""So many of the likeliest pairs count in any case, since a tiny archive has no distances to go by."""
_RADII = np.geomspace(0.15, 0.9, 40)[:, None]
_BEARINGS = np.linspace(0, 2 * np.pi, 128, endpoint=False)
_RADIAL_FREQUENCIES, _ANGULAR_FREQUENCIES = np.arange(-6, 6), np.arange(1, 24)
_CONTRAST = 4
_ASPECT_STEP = 0.01
"""Images whose log aspect ratios round to one multiple of this are sampled at the same points."""


def candidates(inventory: Inventory, thumbnails: Bytes, rows: Ints, features: Floats) -> Ints:
    """Return two arrays of the inventory's rows, with each likely pair once. `rows` have the `features`."""
    keyed = np.flatnonzero(~inventory.is_generic)
    aspect_ratios = np.array([entry.width / entry.height for entry in inventory.entries])
    keys = _log_polar_keys(thumbnails, keyed, aspect_ratios[keyed])
    by_key = keyed[_standing_out(keys, inventory.series[keyed], _MAX_KEY_RATIO)]
    by_embedding = rows[_standing_out(features, inventory.series[rows], _MAX_EMBEDDING_RATIO)]
    pairs = np.unique(np.sort(np.hstack([by_key, by_embedding]), axis=0), axis=1)
    return pairs[:, ~inventory.is_generic[pairs].any(axis=0)]


def _log_polar_keys(thumbnails: Bytes, rows: Ints, aspect_ratios: Floats) -> Floats:
    """Return a key for each of the rows. The thumbnails are squares, so circles are sampled as ellipses."""
    steps = np.rint(np.log(aspect_ratios) / _ASPECT_STEP)
    keys = np.empty((len(rows), len(_RADIAL_FREQUENCIES), len(_ANGULAR_FREQUENCIES)), np.float32)
    for step in np.unique(steps):
        sampler = _log_polar_sampler(thumbnails.shape[1], np.exp(step * _ASPECT_STEP / 2))
        for positions in in_chunks(np.flatnonzero(steps == step), 32):
            details = texture(thumbnails[rows[positions]], _CONTRAST).reshape(len(positions), -1)
            samples = (sampler @ details.T).T.reshape(-1, len(_RADII), len(_BEARINGS))
            keys[positions] = np.abs(rfft2(samples)[:, _RADIAL_FREQUENCIES[:, None], _ANGULAR_FREQUENCIES])
    keys *= len(rows) / (keys.sum(axis=0) + 1e-6)
    return standardise(keys)


def _log_polar_sampler(thumbnail_side: int, stretch: float) -> csr_array:
    """Return the matrix that interpolates a flat texture bilinearly along the circles, in a Hann window."""
    side, radii = thumbnail_side - 2, thumbnail_side / 2 * _RADII
    points = np.array([radii * np.sin(_BEARINGS) * stretch, radii * np.cos(_BEARINGS) / stretch])
    points = points.reshape(2, -1) + (side - 1) / 2
    window = np.hanning(len(_RADII) + 2)[1:-1].repeat(len(_BEARINGS))
    window *= ((points >= 0) & (points < side - 1)).all(axis=0)
    corners = points.clip(0, side - 2).astype(np.int32)[:, :, None] + [[[0, 0, 1, 1]], [[0, 1, 0, 1]]]
    weights = window[:, None] * (1 - np.abs(points[:, :, None] - corners)).prod(axis=0)
    pixels, starts = (corners[0] * side + corners[1]).ravel(), np.arange(0, weights.size + 1, 4)
    return csr_array((weights.ravel().astype(np.float32), pixels, starts), (len(window), side**2))


def _standing_out(vectors: Floats, series: Ints, max_ratio: float) -> Ints:
    """Return two arrays of positions: the pairs that pass the ratio test."""
    nearest, cosines = nearest_rows(vectors, series, _NEIGHBOURS)
    first, rank = np.nonzero(np.isfinite(cosines))
    second, cosine = nearest[first, rank], cosines[first, rank]
    ratio = (1 - cosine) / (1 - cosines[first, -1]).clip(1e-6, 2)
    is_likely = ratio < max_ratio
    is_likely[np.argsort(ratio, kind="stable")[:_MIN_CANDIDATES]] = True
    first, second, cosine = first[is_likely], second[is_likely], cosine[is_likely]
    # A slice is paired only with its best match in a series, or the slices would be chained together.
    kept = is_best(cosine, first, series[second]) & is_best(cosine, second, series[first])
    return np.array([first[kept], second[kept]])
