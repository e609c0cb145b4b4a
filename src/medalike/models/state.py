"""Converts fitted state to and from named NumPy arrays, so that it can be stored without pickle.

State is a dataclass whose fields are arrays, numbers, strings, lists of strings, dictionaries of state,
other such dataclasses, or None. Loading follows the dataclass's type hints, so a file never names a class.
"""

import json
from dataclasses import is_dataclass
from functools import cache
from types import UnionType
from typing import Any, TypeVar, Union, cast, get_args, get_origin, get_type_hints
from urllib.parse import quote, unquote

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from medalike.arrays import Arrays, packed, unpacked
from medalike.errors import MethodError

State = TypeVar("State")
_ALIGNMENT = 16
_hints = cache(get_type_hints)


def to_arrays(state: object) -> Arrays:
    """Return the bytes of all values, and their layout. A fit has thousands, which are slow to read apart."""
    layout, parts, offset = [], [], 0
    for path, array in _by_path(state, "").items():
        if array.dtype.hasobject:
            raise MethodError(
                "A stage's fit returned Python objects; make it return arrays of numbers or text."
            )
        layout.append((path, dtype_to_descr(array.dtype), array.shape, offset, offset + array.nbytes))
        parts += [array.tobytes(), bytes(padding := -array.nbytes % _ALIGNMENT)]
        offset += array.nbytes + padding
    text, content = json.dumps(layout).encode(), b"".join(parts)
    return {"layout": np.frombuffer(text, np.uint8), "bytes": np.frombuffer(content, np.uint8)}


def _by_path(state: object, path: str) -> Arrays:
    """Return each value within `state` under its path, such as `diagnosis.ood_scale.`."""
    if state is None:
        return {}
    if is_dataclass(state):
        state = {name: getattr(state, name) for name in state.__dataclass_fields__}
    if not isinstance(state, dict):
        return {path: packed(state) if isinstance(state, list) else np.asarray(state)}
    arrays: Arrays = {}
    for key, value in state.items():
        arrays |= _by_path(value, f"{path}{quote(str(key)).replace('.', '%2E')}.")
    return arrays


def from_arrays(kind: type[State], arrays: Arrays) -> State:
    """Reverse `to_arrays`. Raises KeyError if a value is missing."""
    values = {
        path: arrays["bytes"][start:stop].view(descr_to_dtype(dtype)).reshape(shape)
        for path, dtype, shape, start, stop in json.loads(arrays["layout"].tobytes())
    }
    return cast(State, _load(kind, values))


def _load(kind: Any, arrays: Arrays) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return _load(arguments[0], arrays) if arrays else None
    children: dict[str, Arrays] = {}
    for path, array in arrays.items():
        key, _, rest = path.partition(".")
        children.setdefault(unquote(key), {})[rest] = array
    if origin is dict:
        return {arguments[0](key): _load(arguments[1], child) for key, child in children.items()}
    if isinstance(kind, type) and is_dataclass(kind):
        return kind(**{name: _load(hint, children.get(name, {})) for name, hint in _hints(kind).items()})
    if origin is list:
        return unpacked(arrays[""])
    return kind(arrays[""]) if kind in (bool, int, float, str) else arrays[""]
