"""The cache of graphs, and the check of eight-bit arithmetic on this processor."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from synthetic_pictures import blobs

from medalike.encoders import integers
from medalike.encoders.dinov2 import graph, network
from medalike.encoders.dinov2.weights import PUBLISHED
from medalike.errors import MethodError

SMALL = PUBLISHED["dinov2-small"]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A cache that holds both eight-bit graphs."""
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MEDALIKE_CACHE", str(folder))
        for variant in ("int8", "uint8"):
            network._open_cached(SMALL, variant)
    return folder


@pytest.fixture
def cache(built, tmp_path, monkeypatch):
    """A copy of that cache, in a process that has loaded nothing and can build nothing."""
    for path in built.iterdir():
        (tmp_path / path.name).write_bytes(path.read_bytes())
    monkeypatch.setenv("MEDALIKE_CACHE", str(tmp_path))
    monkeypatch.setattr(network, "_loaded", {})
    monkeypatch.delattr(graph, "build_graph")
    return tmp_path


def disagree(cache, variant):
    """As on a processor that computes this graph wrongly."""
    [path] = cache.glob(f"*-{variant}-*.npy")
    np.save(path, np.load(path)[::-1])
    path.with_suffix(".crc32").write_bytes(network._checksum(path.with_suffix(".onnx")))


def test_a_cached_graph_is_loaded_once_and_not_built_again(cache):
    assert network.load_network(SMALL, "int8") is network.load_network(SMALL, "int8")


def test_unsigned_weights_take_over_when_signed_ones_disagree(cache, monkeypatch):
    monkeypatch.setattr(integers, "saturates", lambda: False)
    disagree(cache, "int8")
    opened, open_session = {}, network.open_session
    monkeypatch.setattr(network, "open_session", lambda path: opened.setdefault(path, open_session(path)))
    loaded = network.load_network(SMALL, "int8")
    [unsigned] = cache.glob("*-uint8-*.onnx")
    assert loaded._session is opened[unsigned]
    assert np.isfinite(loaded.tokens(blobs(network.SIDE))).all()


def test_saturation_is_found_on_just_those_processors_where_signed_weights_go_wrong(cache):
    signed, unsigned = (network._open_cached(SMALL, each)[0].probe() for each in ("int8", "uint8"))
    cosine = signed @ unsigned / np.linalg.norm(signed) / np.linalg.norm(unsigned)
    assert integers.saturates() == (cosine < 0.99)


def test_a_processor_that_saturates_needs_no_signed_graph(cache, monkeypatch, preloaded):
    monkeypatch.setattr(integers, "saturates", lambda: True)
    for path in cache.glob("*-int8-*"):
        path.unlink()
    assert [each.variant for each in preloaded("int8")] == ["uint8"]


def test_eight_bits_are_refused_when_neither_kind_agrees(cache):
    disagree(cache, "int8")
    disagree(cache, "uint8")
    with pytest.raises(MethodError, match=r"wrong vectors on this processor.*numbers=float32"):
        network.load_network(SMALL, "int8")


@pytest.mark.parametrize("is_empty", [False, True])
def test_a_damaged_graph_is_built_again(cache, monkeypatch, is_empty):
    [path] = cache.glob("*-uint8-*.onnx" if integers.saturates() else "*-int8-*.onnx")
    sound = path.read_bytes()
    path.write_bytes(b"" if is_empty else sound[:1_000_000] + bytes(64) + sound[1_000_064:])
    monkeypatch.setattr(graph, "build_graph", lambda *_: sound, raising=False)
    network.load_network(SMALL, "int8")
    assert path.read_bytes() == sound


@pytest.fixture
def preloaded(monkeypatch):
    """Preloads a precision, and returns the networks that are loaded once the thread has ended."""

    def preload(precision):
        with ThreadPoolExecutor(1) as thread:
            monkeypatch.setattr(network, "ThreadPoolExecutor", lambda _: thread)
            network.preload_network(SMALL, precision)
        return list(network._loaded.values())

    return preload


def test_only_a_graph_that_was_built_before_is_preloaded(cache, preloaded):
    assert preloaded("float32") == []
    assert not list(cache.glob("*-float32-*"))
    assert preloaded("int8") == [network.load_network(SMALL, "int8")]


def test_a_failure_to_preload_is_told_only_when_the_network_is_needed(cache, preloaded, capfd):
    disagree(cache, "int8")
    disagree(cache, "uint8")
    assert preloaded("int8") == []
    assert capfd.readouterr() == ("", "")
    with pytest.raises(MethodError, match="wrong vectors"):
        network.load_network(SMALL, "int8")


def test_a_cache_that_cannot_be_written_says_how_to_move_it(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("MEDALIKE_CACHE", str(tmp_path / "file" / "cache"))
    monkeypatch.setattr(network, "_loaded", {})
    with pytest.raises(MethodError, match="set MEDALIKE_CACHE"):
        network.load_network(SMALL, "int8")
