"""Header values, read so that a malformed one counts as absent.

Numbers and codes are taken from the element's bytes. That is several times quicker than pydicom's
conversion, and does not depend on the VR that the file claims.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.datadict import keyword_dict

UNDEFINED_LENGTH = 0xFFFFFFFF


def raw(dataset: Dataset, keyword: str) -> bytes:
    tag = keyword_dict[keyword]
    value = dataset.get_item(tag, keep_deferred=True).value if tag in dataset.keys() else None  # noqa: SIM118
    return value if isinstance(value, bytes) else b""


def codes(dataset: Dataset, keyword: str) -> list[str]:
    """The values of an element that is ASCII by definition, in capitals."""
    value = raw(dataset, keyword).decode("ascii", "ignore").upper()
    return [part.strip(" \0") for part in value.split("\\")] if value else []


def code(dataset: Dataset, keyword: str) -> str:
    return "".join(filter(str.isprintable, next(iter(codes(dataset, keyword)), "")))


def numbers(dataset: Dataset, keyword: str) -> list[float]:
    try:
        # Some devices write their locale's decimal comma.
        values = [float(part.replace(",", ".")) for part in codes(dataset, keyword) if part]
    except ValueError:
        return []
    return values if all(map(math.isfinite, values)) else []


def number(dataset: Dataset, keyword: str) -> float | None:
    return next(iter(numbers(dataset, keyword)), None)


def binary(dataset: Dataset, keyword: str, kind: str) -> NDArray[np.generic]:
    """The values of a binary element, as the NumPy type `kind`."""
    value = raw(dataset, keyword)
    dtype = np.dtype(kind).newbyteorder(">" if dataset.original_encoding[1] is False else "<")
    return np.frombuffer(value, dtype, len(value) // dtype.itemsize)


def word(dataset: Dataset, keyword: str, default: int) -> int:
    values = binary(dataset, keyword, "u2")
    return int(values[0]) if values.size else default


def text(dataset: Dataset, keyword: str) -> str:
    """Free text in the file's character set, on one line."""
    try:
        value = dataset.get(keyword) or ""
    except Exception:
        return ""
    if isinstance(value, bytes):
        return ""
    joined = (
        "\\".join(map(str, value)) if isinstance(value, Sequence) and not isinstance(value, str) else value
    )
    return " ".join("".join(c if c.isprintable() else " " for c in str(joined)).split())


def items(dataset: Dataset, keyword: str) -> Sequence[Dataset]:
    if keyword_dict[keyword] not in dataset.keys():  # noqa: SIM118
        return ()
    try:
        element = dataset[keyword]
    except Exception:
        return ()
    return element.value if element.VR == "SQ" else ()
