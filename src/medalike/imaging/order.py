"""The order of the slices of a series."""

from collections.abc import Iterable


def slice_order(slices: Iterable[tuple[float | None, int | None]]) -> list[int]:
    """Return the indices that sort (position, instance number) pairs.

    Positions are compared to a hundredth of a millimetre, so that rounding in headers does not shuffle
    repeats of one position. Missing values sort last, and ties keep the order given.
    """
    keys = [
        (position is None, round(position or 0, 2), number is None, number or 0)
        for position, number in slices
    ]
    return sorted(range(len(keys)), key=keys.__getitem__)
