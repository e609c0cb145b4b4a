"""Builds a DINOv2 graph once, caches it on disk, and checks it on the processor that runs it."""

import mmap
import os
import threading
import zlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from platformdirs import user_cache_path

from medalike.arrays import Floats, Picture
from medalike.encoders import integers
from medalike.encoders.descriptor import Precision
from medalike.encoders.dinov2.weights import Weights
from medalike.encoders.preprocessing import probe_picture
from medalike.encoders.runtime import load_runtime, open_session
from medalike.errors import MethodError

if TYPE_CHECKING:
    from medalike.encoders.dinov2.graph import Variant

SIDE = 168
"""The side of the input in pixels, which makes a grid of 12 x 12 patches."""
DEPTHS = (0.5, 0.75)
"""The layers whose tokens are used, as shares of the network's depth.

Middle layers tell diagnoses apart as well as the last ones do, so the last ones are not run.
"""

GRAPH_VERSION = 1
"""Part of the fingerprint. Raise it if the tokens change by more than their rounding."""
_BUILD_VERSION = 2
"""Names the cached graphs. Raise it whenever `graph` builds them otherwise."""

# The least cosine with float32's probe. Signed weights are faster, but their sums can saturate, so they must
# agree more closely.
_MIN_COSINE: dict["Variant", float] = {"int8": 0.99, "uint8": 0.97}

_loading = threading.Lock()
_loaded: dict[tuple[str, Precision], "Network"] = {}


def cache_folder() -> Path:
    """Returns the folder of built graphs: MEDALIKE_CACHE, or else the user's cache folder."""
    return Path(os.environ.get("MEDALIKE_CACHE") or user_cache_path("medalike"))


class Network:
    """A DINOv2 graph that is loaded on the CPU."""

    def __init__(self, session: Any, variant: "Variant") -> None:
        self._session = session
        self.variant = variant

    def tokens(self, pixels: Picture) -> Floats:
        """Returns layers x patches x channels for one RGB picture, without the class token.

        Pictures are never batched here: dynamic quantisation takes its scale from the whole input, so an
        embedding would depend on the other pictures in its batch.
        """
        return np.concatenate(self._session.run(None, {"pixels": pixels}))[:, 1:]

    def probe(self) -> Floats:
        """Returns the mean deep token of the test picture, by which two graphs are compared."""
        return np.asarray(self.tokens(np.dstack([probe_picture(SIDE)] * 3))[-1].mean(axis=0))


def load_network(weights: Weights, precision: Precision) -> Network:
    """Returns the network in this precision. Each process loads it only once."""
    key = weights.identity, precision
    with _loading:
        if key not in _loaded:
            is_exact = precision == "float32"
            _loaded[key] = _open_cached(weights, "float32")[0] if is_exact else _load_quantised(weights)
        return _loaded[key]


def preload_network(weights: Weights, precision: Precision) -> None:
    """Starts `load_network` in a thread if the graph was built before, and so need not be downloaded."""
    if (weights.identity, precision) in _loaded:
        return
    variants: Iterable[Variant] = ["float32"] if precision == "float32" else _MIN_COSINE
    if any(_graph_path(weights, variant).exists() for variant in variants):
        load_runtime()  # an import holds the interpreter's lock, which the rest of the loading does not
        thread = ThreadPoolExecutor(1)
        thread.submit(load_network, weights, precision)
        thread.shutdown(wait=False)


def _load_quantised(weights: Weights) -> Network:
    """Returns the fastest 8-bit network that agrees with float32 on this processor."""
    for variant, min_cosine in _MIN_COSINE.items():
        if variant == "int8" and integers.saturates():
            continue
        network, expected = _open_cached(weights, variant)
        found = network.probe()
        if found @ expected >= min_cosine * np.linalg.norm(found) * np.linalg.norm(expected):
            return network
    raise MethodError(
        "In 8 bits this encoder gives wrong vectors on this processor; use --method encoder:numbers=float32."
    )


def graph_file(weights: Weights, variant: "Variant") -> Path:
    """Returns the path of a cached graph, which is built on first use, and again if it is damaged.

    The float32 probe is saved beside it, and so is a checksum of both.
    """
    graph = _graph_path(weights, variant)
    expected = graph.with_suffix(".npy")
    try:
        if not _is_sound(graph):
            _build(weights, variant, graph, expected)
    except OSError as error:
        raise MethodError(
            f"The encoder cannot be saved in {graph.parent} ({error.strerror}); "
            "free some space, or set MEDALIKE_CACHE to another folder."
        ) from None
    return graph


def _graph_path(weights: Weights, variant: "Variant") -> Path:
    return cache_folder() / f"dinov2-{weights.identity}-{variant}-v{_BUILD_VERSION}.onnx"


def _open_cached(weights: Weights, variant: "Variant") -> tuple[Network, Floats]:
    """Returns a cached network, and what its `probe` should give."""
    graph = graph_file(weights, variant)
    try:
        return Network(open_session(graph), variant), np.load(graph.with_suffix(".npy"))
    except Exception as error:  # ONNX Runtime's failures have no common base
        raise MethodError(f"The cached encoder {graph} does not load; delete it and retry.") from error


def _build(weights: Weights, variant: "Variant", graph: Path, expected: Path) -> None:
    from filelock import FileLock

    from medalike.encoders.dinov2.graph import build_graph

    graph.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(graph.with_suffix(".lock")):
        if _is_sound(graph):
            return
        exact = open_session(build_graph(weights, SIDE, DEPTHS, "float32"))
        np.save(expected, Network(exact, "float32").probe())
        unfinished = graph.with_suffix(".part")
        unfinished.write_bytes(build_graph(weights, SIDE, DEPTHS, variant))
        unfinished.replace(graph)
        graph.with_suffix(".crc32").write_bytes(_checksum(graph))


def _is_sound(graph: Path) -> bool:
    try:
        return graph.with_suffix(".crc32").read_bytes() == _checksum(graph)
    except (FileNotFoundError, ValueError):  # an empty file cannot be mapped
        return False


def _checksum(graph: Path) -> bytes:
    checksum = zlib.crc32(graph.with_suffix(".npy").read_bytes())
    with graph.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as whole:
        return b"%08x" % zlib.crc32(whole, checksum)
