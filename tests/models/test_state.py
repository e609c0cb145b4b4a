import io
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from medalike.arrays import Arrays, Floats
from medalike.errors import MethodError
from medalike.models.state import from_arrays, to_arrays


@dataclass(frozen=True)
class Inner:
    names: list[str]
    threshold: float | None


@dataclass(frozen=True)
class Outer:
    count: int
    weights: Floats
    by_fold: dict[int, Inner]
    parameters: Arrays


INNERS = st.builds(Inner, st.lists(st.text()), st.none() | st.floats(allow_nan=False))


@given(st.dictionaries(st.integers(0, 9), INNERS), st.lists(st.text("ab./%2E "), unique=True))
def test_state_comes_back_from_a_file_without_pickle(by_fold, keys):
    saved = Outer(3, np.eye(2, dtype=np.float32), by_fold, {key: np.arange(len(key)) for key in keys})
    np.savez(file := io.BytesIO(), allow_pickle=False, **to_arrays(saved))
    file.seek(0)
    loaded = from_arrays(Outer, dict(np.load(file, allow_pickle=False)))
    assert (loaded.count, loaded.by_fold, loaded.weights.dtype) == (3, by_fold, np.float32)
    np.testing.assert_equal(loaded.parameters, saved.parameters)


def test_a_missing_value_is_noticed():
    with pytest.raises(KeyError):
        from_arrays(Outer, to_arrays(Inner([], 1.0)))


def test_arrays_of_any_plain_type_and_shape_come_back():
    saved = {
        "records": np.ones(3, [("mean", "f4", (2,)), ("pair", [("name", "U3"), ("count", ">i2")])]),
        "empty": np.empty((0, 3), np.float32),
        "scalar": np.array(2.5),
        "transposed": np.arange(6).reshape(2, 3).T,
    }
    loaded = from_arrays(dict[str, np.ndarray], to_arrays(saved))
    for name, array in saved.items():
        np.testing.assert_array_equal(loaded[name], array, strict=True)


def test_python_objects_are_refused():
    with pytest.raises(MethodError, match="Python objects"):
        to_arrays({"model": np.array([object()])})
