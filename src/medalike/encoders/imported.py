"""Embeddings that were computed elsewhere, as an encoder that has a name but no model."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from medalike.arrays import Floats, Picture, in_chunks
from medalike.encoders.descriptor import Descriptor
from medalike.errors import MethodError

PREFIX = "imported:"
MAX_VALUES = 16_384
TOLERANCE = 0.01
"""How far two runs of one model may differ on one picture, as a share of the vector's length."""
_MAX_MAGNITUDE = 1e15
"""The squares of larger values would overflow float32."""

VectorsLike = str | os.PathLike[str] | NDArray[Any]


@dataclass(frozen=True)
class Imported(Descriptor):
    """The embeddings that were imported under one name, such as `imported:uni`."""

    name: str

    embeds_pictures = False

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w.-]+", self.name.removeprefix(PREFIX)):
            raise MethodError(f"'{self.name}' is no name; write {PREFIX}NAME, in letters, digits and dashes.")

    @property
    def title(self) -> str:
        return self.name

    @property
    def fingerprint(self) -> str:
        return f"{self.name} {self.precision}"

    def describe(self, picture: Picture) -> Floats:
        raise MethodError(
            f"The vectors of {self.name} were computed elsewhere, so it cannot embed a picture; search with "
            "a stored image as it is, or with the query's own vector in a .npy file."
        )


def default_name(vectors: VectorsLike) -> str:
    """Returns the encoder's name for vectors that the user has not named: that of their file."""
    stem = Path(vectors).stem if isinstance(vectors, str | os.PathLike) else "embeddings"
    return PREFIX + re.sub(r"[^\w.-]+", "-", stem)


def shape_in(path: str) -> tuple[int, ...]:
    """Returns the shape of a .npy file's array, or none if that cannot be read."""
    try:
        return np.lib.format.open_memmap(Path(path).expanduser(), "r").shape
    except (OSError, ValueError, EOFError):
        return ()


def read_vectors(given: VectorsLike, *, may_lack_some: bool = False) -> NDArray[Any]:
    """Returns rows x values, checked. A file is mapped, not read into memory, and never unpickled.

    If it `may_lack_some`, a row may be all NaN, which an export writes for an image without a vector.
    """
    title = Path(given).name if isinstance(given, str | os.PathLike) else "The array"
    try:
        is_file = isinstance(given, str | os.PathLike)
        array = (
            np.lib.format.open_memmap(Path(str(given)).expanduser(), "r") if is_file else np.asarray(given)
        )
    except OSError as error:
        raise MethodError(f"{given} cannot be read ({error.strerror}); check its path.") from None
    except (ValueError, TypeError, RuntimeError, EOFError):
        raise MethodError(
            f"{title} is not a whole array of numbers; save one with numpy.save, a row for each image."
        ) from None
    vectors = array[:, 0] if array.ndim == 3 and array.shape[1] == 1 else np.atleast_2d(array)
    if array.dtype.kind not in "buif" or vectors.ndim != 2 or not vectors.size or not array.ndim:
        raise MethodError(
            f"{title} holds {array.dtype} of the shape {array.shape}; give numbers, a row for each image."
        )
    if vectors.shape[1] > MAX_VALUES:
        raise MethodError(
            f"{title} has {vectors.shape[1]:,} values an image, and at most {MAX_VALUES:,} are stored; pool "
            "them, or transpose the array if each image is a column."
        )
    for rows in in_chunks(np.arange(len(vectors))):
        sizes = np.abs(vectors[rows], dtype=float)
        are_sound = (sizes < _MAX_MAGNITUDE).all(axis=1) | (may_lack_some & np.isnan(sizes).all(axis=1))
        if not are_sound.all():
            raise MethodError(
                f"{title} has NaN or an enormous value in row {rows[are_sound.argmin()]:,}, counted from 0; "
                "compute it again, or leave that image out."
            )
    return vectors
