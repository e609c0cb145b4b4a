"""Finds near-duplicate pictures by their pixels alone, even flipped, inverted or turned by right angles.

What is compared is the texture of thumbnails, as `imaging.matching` defines it. The search has three steps:

- The magnitudes of low-frequency DCT coefficients, which no flip changes, give a few candidates for each
  picture. The DCT perceptual hash uses the same coefficients (Zauner, 2010, "Implementation and benchmarking
  of perceptual image hash functions").
- Candidates whose coarse textures have a high normalised cross-correlation are look-alikes.
- Look-alikes whose fine textures correlate too are copies.
"""

import io
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.fft import dctn
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from medalike.arrays import Bytes, Floats, Ints, Mask, in_chunks
from medalike.evaluation.neighbours import nearest_rows
from medalike.imaging.matching import correlations, standardise, texture
from medalike.records import OnProgress, Progress, ignore_progress
from medalike.store import Database
from medalike.store.read import lookup, previews
from medalike.threads import thread_pool

_SIDE, _COARSE_SIDE = 64, 26
_FINE_CONTRAST = 12
"""In grey levels. Fainter detail counts for less, since compression changes it."""
_LOOK_ALIKE_CORRELATION, _COPY_CORRELATION = 0.7, 0.82
"""The correlation of coarse texture above which pictures look alike, and of fine texture for copies."""
_MIN_LOOK_ALIKE_TEXTURE, _MIN_COPY_TEXTURE = 0.25, 0.05
"""The share of a picture that must have texture. Without it, the tops of any two heads would look alike."""
_FREQUENCIES = 16
_CANDIDATES = 4
_PREVIEWS_PER_TASK = 32


class Pairs(NamedTuple):
    """Pairs of look-alikes: row `first[i]` resembles row `second[i]`."""

    first: Ints
    second: Ints
    are_copies: Mask
    """Whether fine detail agrees too, so that it is one picture and not a second view of the same scene."""


def thumbnail(jpeg: bytes) -> Bytes:
    """Decode a JPEG to the small grey square that `near_duplicates` compares."""
    picture = Image.open(io.BytesIO(jpeg), formats=["JPEG"])
    # Decoding at a fraction of the size rounds the sides up; the box is the part that holds the picture.
    _, box = picture.draft("L", (2 * _SIDE, 2 * _SIDE)) or (None, None)
    return np.asarray(picture.convert("L").resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, box))


def stored_thumbnails(database: Database, images: Ints, on_progress: OnProgress) -> Bytes:
    """Return thumbnails of the previews. Blank slices and scanner screens recur naturally, so stay black."""
    thumbnails = np.zeros((len(images), _SIDE, _SIDE), np.uint8)

    def decode(rows: Ints, jpegs: list[bytes | None]) -> None:
        for row, jpeg in zip(rows, jpegs, strict=True):
            with suppress(*previews.DAMAGE):
                thumbnails[row] = thumbnail(jpeg) if jpeg else 0

    with thread_pool() as threads:
        for rows in in_chunks(np.arange(len(images))):
            parts = list(in_chunks(rows, _PREVIEWS_PER_TASK))
            read = (
                [lookup.preview_jpeg_unless_generic(database, n) for n in images[p].tolist()] for p in parts
            )
            list(threads.map(decode, parts, read))
            on_progress(Progress("Reading previews", int(rows[-1]) + 1, len(images)))
    return thumbnails


def near_duplicates(
    thumbnails: Bytes, series: Ints, among: Mask | None = None, on_progress: OnProgress = ignore_progress
) -> Pairs:
    """Return enough pairs to connect each set of look-alikes.

    No pair lies within one series, and each includes a row of the mask `among`, if that is given. Between two
    series, a slice is paired only with its best match; otherwise its neighbours would chain all the slices
    together.
    """
    rows = np.arange(len(thumbnails))
    coarse = np.empty((len(rows), _COARSE_SIDE - 2, _COARSE_SIDE - 2), np.float32)
    textured = np.empty(len(rows))
    for chunk in in_chunks(rows):
        coarse[chunk] = texture(_downsample(thumbnails[chunk]), 1)
        textured[chunk] = (np.abs(coarse[chunk]) > np.tanh(1)).mean(axis=(1, 2))
    among = np.ones(len(rows), bool) if among is None else among
    order = np.lexsort((series, among))
    order = order[textured[order] >= _MIN_COPY_TEXTURE]

    found: list[tuple[Ints, Ints, Floats]] = [(rows[:0], rows[:0], np.zeros(0))]
    for later, earlier in _candidates(_dct_keys(coarse, order), series[order], int((~among[order]).sum())):
        first, second = order[later], order[earlier]
        alike = _correlations(coarse[first], coarse[second]) > _LOOK_ALIKE_CORRELATION
        first, second = first[alike], second[alike]
        textures = (texture(thumbnails[each], _FINE_CONTRAST) for each in (first, second))
        found.append((first, second, _correlations(*textures)))
        on_progress(Progress("Finding near-duplicates", int(later.max(initial=0)) + 1, len(order)))
    first, second, fine = map(np.concatenate, zip(*found, strict=True))
    are_copies = fine > _COPY_CORRELATION
    kept = are_copies | (np.minimum(textured[first], textured[second]) >= _MIN_LOOK_ALIKE_TEXTURE)
    kept &= is_best(fine, first, series[second]) & is_best(fine, second, series[first])
    return Pairs(first[kept], second[kept], are_copies[kept])


def merge_groups(groups: Ints, first: Ints, second: Ints) -> Ints:
    """Merge the groups of rows `first[i]` and `second[i]`, and renumber all groups from 0 without gaps.

    Example:
        >>> merge_groups(np.array([0, 1, 2, 2]), np.array([0]), np.array([3])).tolist()
        [0, 1, 0, 0]
    """
    numbers, groups = np.unique(groups, return_inverse=True)
    links = coo_array((np.ones(len(first), bool), (groups[first], groups[second])), (len(numbers),) * 2)
    return np.asarray(connected_components(links, directed=False)[1][groups], np.int64)


def _downsample(thumbnails: Bytes) -> Floats:
    identity = Image.fromarray(np.eye(_SIDE, dtype=np.float32))
    weights = np.asarray(identity.resize((_SIDE, _COARSE_SIDE), Image.Resampling.BILINEAR))
    return np.asarray(weights @ thumbnails.astype(np.float32) @ weights.T)


def _dct_keys(textures: Floats, rows: Ints) -> Floats:
    """Return a short vector for each of the rows, which is the same in all eight orientations.

    A flip changes only the signs of DCT coefficients, and a quarter turn also swaps their axes.
    """
    across, down = np.triu_indices(_FREQUENCIES)
    keys = np.empty((len(rows), len(across)), np.float32)
    for positions in in_chunks(np.arange(len(rows))):
        magnitudes = np.abs(dctn(textures[rows[positions]], axes=(1, 2), norm="ortho"))
        keys[positions] = magnitudes[:, across, down] + magnitudes[:, down, across]
    return standardise(keys / (keys.sum(axis=0) + 1e-6) * len(rows))


def _candidates(keys: Floats, series: Ints, start_row: int) -> Iterator[tuple[Ints, Ints]]:
    """Pair each row from `start_row` on with the earlier rows of other series whose keys are nearest.

    Comparing only with earlier rows halves the work, and keeps a set of copies connected however large it is.
    """
    nearest, cosines = nearest_rows(keys, series, _CANDIDATES, earlier_than_each_from=start_row)
    later, rank = np.nonzero(np.isfinite(cosines))
    return zip(in_chunks(later), in_chunks(nearest[later, rank]), strict=True)


def _correlations(first: Floats, second: Floats) -> Floats:
    """Return the normalised cross-correlation of each pair, in the best orientation, or as a negative."""
    return np.asarray(np.abs(correlations(first, second)).max(axis=0))


def is_best(scores: Floats, rows: Ints, series: Ints) -> Mask:
    """Return whether each pair scores highest among the pairs between its row and its series."""
    order = np.argsort(-scores, kind="stable")
    firsts = np.unique(np.c_[rows, series][order], axis=0, return_index=True)[1]
    return np.isin(np.arange(len(scores)), order[firsts])
