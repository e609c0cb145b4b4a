"""What both ways of finding a region have in common."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from medalike.arrays import Floats, Ints
from medalike.search.query import Region
from medalike.search.ranking import best, best_of_each_group


@dataclass(frozen=True)
class Located:
    """The rows that were looked at closely."""

    rows: Ints
    similarity: Floats
    boxes: Floats
    """x, y, width and height, as shares of each image's width and height."""


class Locator(Protocol):
    context_weight: float
    """How much the likeness of the whole images counts beside that of the regions."""

    def locate(self, region: Region, rows: Ints, prior: Floats, k: int) -> Located:
        """Looks among `rows`. `prior` is the rest of each row's score, and guides the shortlist."""


def shortlist(scores: Floats, rows: Ints, groups: Ints, size: int) -> Ints:
    """The best rows, and the best of as many groups, so that one long series cannot fill the list."""
    return np.union1d(best(scores, rows, size), best_of_each_group(scores, rows, groups, size))
