"""What goes into the search pipeline and what comes out, in terms of a gallery's rows."""

from dataclasses import dataclass, field

import numpy as np

from medalike.arrays import Floats, Ints, Mask


def _no_rows() -> Ints:
    return np.empty(0, np.int64)


@dataclass(frozen=True)
class Query:
    vector: Floats
    own_groups: Ints = field(default_factory=_no_rows)
    """The gallery's groups that may be the query's own patient."""
    copies: Ints = field(default_factory=_no_rows)
    """The rows that hold the very same pixels."""


@dataclass(frozen=True, kw_only=True)
class Scope:
    k: int = 10
    allowed: Mask | None = None
    """The rows that may be hits. The differential always draws on all."""
    same_patient: bool = False
    visual: bool = False


@dataclass(frozen=True)
class Candidate:
    """One diagnosis of a differential."""

    label: str
    probability: float
    patients: int
    not_ruled_out: bool
    closest: Ints


@dataclass(frozen=True, kw_only=True)
class Result:
    hits: Ints
    scores: Floats
    """For every row of the gallery, as is `similarity`."""
    similarity: Floats
    familiar: bool | None
    differential: list[Candidate]
    """Every diagnosis that another patient has, likeliest first."""
    left_out: int
    messages: list[str]
