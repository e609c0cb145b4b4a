"""A user's Python function as an encoder.

Embeddings of different encoders must never meet, but a function's name says little: a notebook redefines it,
or loads other weights into the model that it calls. So it is known by what it gives for three test pictures.
Those vectors are reduced to a few numbers by random projection, and the numbers stand in its fingerprint.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from medalike.arrays import Floats, Picture
from medalike.encoders.descriptor import Descriptor
from medalike.encoders.preprocessing import probe_picture
from medalike.errors import MethodError

_TOLERANCE = 1e-3
"""How far a function's vectors may differ from one run to the next, as a share of their length."""
_PROJECTIONS = 4


@dataclass(frozen=True)
class Function(Descriptor):
    """A function from a picture to a vector. It need be neither picklable nor thread-safe."""

    function: Callable[[Picture], Any] = field(repr=False)
    name: str
    sketch: tuple[float, ...] = ()
    """Projections of its vectors for the test pictures."""

    runs_in_workers = False

    @classmethod
    def of(cls, function: Callable[[Picture], Any]) -> Self:
        """Tries the function. Raises `MethodError` if it fails, or gives one picture two vectors."""
        untried = cls(function, getattr(function, "__name__", type(function).__name__).strip("<>"))
        sketch = untried._sketch()
        if not _are_close(sketch, untried._sketch()):
            raise MethodError(
                f"The function {untried.name} gives the same picture different vectors; turn off whatever "
                "is random in it, as a PyTorch model's eval() does."
            )
        return replace(untried, sketch=sketch)

    @property
    def title(self) -> str:
        return self.name

    @property
    def fingerprint(self) -> str:
        return f"function {self.name} {json.dumps(self.sketch)}"

    def matched_to(self, spaces: Mapping[str, str | None]) -> Self:
        """Takes over the numbers of a space that it agrees with, since rounding differs among machines."""
        start = f"function {self.name} "
        for fingerprint in spaces:
            if fingerprint.startswith(start) and _are_close(
                stored := tuple(json.loads(fingerprint.removeprefix(start))), self.sketch
            ):
                return replace(self, sketch=stored)
        return self

    def describe(self, picture: Picture) -> Floats:
        result = self.function(picture.copy())
        # A network's result is usually a batch of one, and may be a PyTorch tensor.
        vector = np.asarray(result.tolist() if hasattr(result, "tolist") else result)
        return np.atleast_1d(vector.squeeze())

    def _sketch(self) -> tuple[float, ...]:
        grey = probe_picture(224)
        noise = (np.arange(600 * 512) ** 2 % 65521 % 256).astype(np.uint8).reshape(600, 512)
        vectors, failure = [], None
        for picture in (grey, np.dstack([grey.T, grey, 255 - grey]), noise):
            try:
                vectors.append(self.vector(picture))
            except MethodError as error:  # it may be written for grey alone, or for colour
                failure = error
        if failure and not vectors:
            raise failure
        if len({len(vector) for vector in vectors}) > 1:
            raise MethodError(
                f"The function {self.name} gives vectors of different lengths; make it resize the picture, "
                "and convert it to grey or to colour."
            )
        values = np.concatenate(vectors, dtype=float)
        # Not from NumPy's generator, whose numbers may change with its version.
        directions = np.cos(np.outer(np.arange(1, _PROJECTIONS + 1), np.arange(1.0, len(values) + 1) ** 2))
        return tuple(float(f"{number:.6g}") for number in (np.linalg.norm(values), *directions @ values))


def _are_close(one: tuple[float, ...], other: tuple[float, ...]) -> bool:
    """Compares two sketches. The first number of each is the length of its vectors."""
    return bool(np.abs(np.subtract(one, other)).max() <= _TOLERANCE * one[0])
