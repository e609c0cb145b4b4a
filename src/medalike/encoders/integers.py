"""Multiplies matrices of bytes exactly, on ONNX Runtime, several times as fast as NumPy does floats."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from medalike.arrays import Bytes, Floats
from medalike.encoders.runtime import open_session

GRAPH_TEXT = """
<ir_version: 7, opset_import: ["": 13]>
product (uint8[] a, int8[] b) => (int32[] c) {c = MatMulInteger(a, b)}
"""
GRAPH = bytes.fromhex(
    "08073a460a1a0a01610a0162120163220d4d61744d756c496e74656765723a00120770726f647563"
    "745a090a016112040a0208025a090a016212040a02080362090a016312040a02080642040a00100d"
)
"""`GRAPH_TEXT` as ONNX's parser gives it. Importing that parser would take longer than a search."""
_LEVELS = 64
"""With more, pairs of products would overflow 16 bits on x86 processors without VNNI."""


def quantise(columns: Floats) -> tuple[NDArray[np.int8], Floats]:
    """Return matrices as small integers, and each column's step, which those are to be multiplied by."""
    steps = np.maximum(np.abs(columns).max(axis=-2, keepdims=True), 1e-12) / _LEVELS
    return np.rint(columns / steps).astype(np.int8), steps


def product(left: Bytes, right: NDArray[np.int8], *, in_bulk: bool) -> Floats:
    """Return `left @ right` in float32, for a `right` from `quantise`.

    Only `in_bulk` is the runtime worth loading. Up to 1,028 terms a sum, both ways give the same result.
    """
    if not in_bulk:
        return left.astype(np.float32) @ right.astype(np.float32)
    return np.asarray(_session().run(None, {"a": left, "b": right})[0], np.float32)


def saturates() -> bool:
    """Whether this processor clips the products of large unsigned and signed bytes, as x86 without VNNI."""
    left, right = np.full((16, 16), 255, np.uint8), np.full((16, 16), 127, np.int8)
    return bool((product(left, right, in_bulk=True) != product(left, right, in_bulk=False)).any())


@cache
def _session() -> Any:
    return open_session(GRAPH)
