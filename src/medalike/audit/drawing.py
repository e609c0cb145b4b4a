"""Draws a stratified split of groups. It knows nothing of the archive.

Within a stratum, groups are ordered by a hash of the seed and their names, and that order is cut in
proportion to what each side still lacks. So the result does not depend on the order of the groups, and new
ones move only those next to a cut. What a stratum cannot divide exactly, the next ones make up for, each
by no more than the size of its largest group.
"""

import math
from collections.abc import Mapping, Sequence
from hashlib import blake2b

import numpy as np

from medalike.arrays import Floats, Ints
from medalike.errors import SplitError
from medalike.labels.text.findings import is_blank, normalize_label

_MAX_SIDES = 100
_EXAMPLE = "as in train=70,val=15,test=15"


def parse_shares(given: str | Mapping[str, float]) -> dict[str, float]:
    """Return each side's share of 1, from percentages or fractions. Raise SplitError if they are wrong.

    Example:
        >>> parse_shares("train=75, test=25") == parse_shares({"train": 0.75, "test": 0.25})
        True
    """
    if isinstance(given, str):
        pairs = [part.removesuffix("%").partition("=")[::2] for part in given.split(",")]
    else:
        pairs = [(name, str(share)) for name, share in given.items()]
    try:
        shares = {normalize_label(name): float(share) for name, share in pairs}
    except ValueError:
        raise SplitError(f"Each share needs a name and a number; write them {_EXAMPLE}.") from None
    if len({name.casefold() for name in shares if name.isprintable() and not is_blank(name)}) < len(pairs):
        raise SplitError(f"Each share needs a name of its own; write them {_EXAMPLE}.")
    if not 2 <= len(shares) <= _MAX_SIDES or not all(0 < share < math.inf for share in shares.values()):
        raise SplitError(f"A split takes from 2 to {_MAX_SIDES} shares, each above 0; write them {_EXAMPLE}.")
    total = sum(shares.values())
    if not any(math.isclose(total, whole, rel_tol=0.011) for whole in (1, 100)):
        raise SplitError(f"The shares add up to {total:g}; make them add up to 100, {_EXAMPLE}.")
    return {name: round(share / total, 12) for name, share in shares.items()}


def draw(shares: Floats, names: Sequence[str], sizes: Ints, strata: Ints, placed: Ints, seed: int) -> Ints:
    """Return each group's side, given its name, size and stratum. Those `placed` stay; the rest have -1.

    Example:
        >>> ones, free = np.ones(8, int), np.full(8, -1)
        >>> np.bincount(draw(np.array([0.75, 0.25]), list("abcdefgh"), ones, ones, free, seed=0)).tolist()
        [6, 2]
    """
    hashes = np.array([blake2b(f"{seed} {name}".encode(), digest_size=8).digest() for name in names])
    order = np.lexsort((hashes, strata, np.bincount(strata, sizes)[strata]))
    sides, owed = placed.copy(), np.zeros(len(shares))
    for groups in np.split(order, np.flatnonzero(np.diff(strata[order])) + 1):
        free = groups[(placed[groups] < 0) & (sizes[groups] > 0)]
        if not len(free):
            continue
        fixed, total = groups[placed[groups] >= 0], sizes[free].sum()
        lacking = shares * sizes[groups].sum() - np.bincount(placed[fixed], sizes[fixed], len(shares))
        due, largest = lacking.clip(0) * total / lacking.clip(0).sum(), sizes[free].max()
        wanted = (due + owed * largest / max(np.abs(owed).max(), largest)).clip(0)
        cuts = np.cumsum(wanted) * total / wanted.sum()
        sides[free] = np.searchsorted(cuts, np.cumsum(sizes[free]) - sizes[free] / 2)
        owed += due - np.bincount(sides[free], sizes[free], len(shares))
    _fill_empty_sides(sides, order[(placed[order] < 0) & (sizes[order] > 0)], sizes, len(shares))
    return sides


def _fill_empty_sides(sides: Ints, movable: Ints, sizes: Ints, count: int) -> None:
    """Give a side that got nothing the smallest group of the side that has most."""
    for empty in np.setdiff1d(np.arange(count), sides[sizes > 0]):
        fullest = np.bincount(sides[movable], minlength=count).argmax()
        if len(own := movable[sides[movable] == fullest]) > 1:
            sides[own[sizes[own].argmin()]] = empty
