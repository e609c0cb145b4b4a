"""Detects identifiers that a spreadsheet has altered by treating them as numbers.

A spreadsheet drops leading zeros, rounds to 15 significant digits, and writes some values in scientific
notation or as dates. Such a key is reported and never repaired, since a guess could label another patient.
"""

import re
from collections.abc import Callable, Iterable

from medalike.labels.text.sheets import NumberCell, TextCell

_REMEDY = "export the table again with that column formatted as text"
_SPREADSHEET_DIGITS = 15
_LONGEST_PADDED_KEY = 20
_FULL_SEARCHES = 1000

_SCIENTIFIC = re.compile(r"\d([.,]\d+)?[eE]\+\d+")
_FORMATTED = re.compile(r"\d+[.,]0+|\d{1,3}([,. ]\d{3})+|\d{4}-\d\d-\d\d|\d{1,2}-[A-Z][a-z]{2}")


class DamageCheck:
    """Checks the keys of one column. Each method returns a message for the user, or None if the key is sound.

    One key that still has its leading zeros, or its 16th digit, shows that the whole column kept them.
    """

    def __init__(self, keys: Iterable[str], noun: str) -> None:
        numbers = [key for key in keys if key.isdecimal() and not isinstance(key, TextCell | NumberCell)]
        self._keeps_zeros = any(len(key) > 1 and key[0] == "0" for key in numbers)
        self._keeps_digits = any(key[_SPREADSHEET_DIGITS:].strip("0") for key in numbers)
        self._padded_widths: set[int] = set()
        self._full_searches_left = _FULL_SEARCHES
        self._rounded = f"A spreadsheet seems to have rounded the {noun}: {_REMEDY}."
        self._reformatted = f"A spreadsheet seems to have made a number or date of the {noun}: {_REMEDY}."
        self._stripped = f"The archive has this {noun} with leading zeros, which the table lacks: {_REMEDY}."
        self._maybe_stripped = (
            f"The archive has this {noun} both with and without leading zeros, which the table may have "
            "lost: export it again as XLSX with that column formatted as text."
        )

    def lost_digits(self, key: str) -> str | None:
        """Checks whether the key was rounded, and so cannot be trusted whatever it matches."""
        if _SCIENTIFIC.fullmatch(key):
            return self._rounded
        if len(key) <= _SPREADSHEET_DIGITS or not key.isdecimal() or isinstance(key, TextCell):
            return None
        digits = key.lstrip("0")
        if isinstance(key, NumberCell):
            return self._rounded if len(digits) > _SPREADSHEET_DIGITS else None
        intact = self._keeps_digits or key != digits or digits[_SPREADSHEET_DIGITS:].strip("0")
        return None if intact else self._rounded

    def lost_zeros(self, key: str, exists: Callable[[str], bool]) -> str | None:
        """Checks whether a number that need not exist does so only with leading zeros."""
        cause = self.cause_of_miss(key, exists) if key.isdecimal() and not self._keeps_zeros else None
        return cause if cause and not exists(key) else None

    def cause_of_ambiguity(self, key: str, exists: Callable[[str], bool]) -> str | None:
        """Checks whether a key that matches would also match with leading zeros, which it may have lost."""
        if not key.isdecimal() or isinstance(key, TextCell) or self._keeps_zeros:
            return None
        return (
            self._maybe_stripped if any(exists(key.zfill(width)) for width in _padded_lengths(key)) else None
        )

    def cause_of_miss(self, key: str, exists: Callable[[str], bool]) -> str | None:
        """Checks whether reformatting, or lost leading zeros, explain why a key matches nothing."""
        if not key.isdecimal():
            return self._reformatted if _FORMATTED.fullmatch(key) else None
        # A hospital's whole export may miss a small archive millions of times. Only the wording of the
        # report depends on this search, so it soon narrows to the widths that have been seen.
        self._full_searches_left -= 1
        for width in _padded_lengths(key):
            if (self._full_searches_left >= 0 or width in self._padded_widths) and exists(key.zfill(width)):
                self._padded_widths.add(width)
                return self._stripped
        return None


def _padded_lengths(key: str) -> range:
    return range(len(key) + 1, _LONGEST_PADDED_KEY + 1)
