"""Recognises the identifiers that the archive holds only as keyed hashes."""

import re
from pathlib import PurePath

from medalike.store.database import Database

_MIN_LENGTH = 5
"""A shorter number in a file's name may equal an identifier by chance."""
_SEPARATORS = re.compile(r"[ _.]"), re.compile(r"[ _.-]")


def is_stored_identifier(database: Database, text: str) -> bool:
    """Returns whether a text is the id of a stored patient, or the accession number of a stored study."""
    query = "SELECT 1 FROM patients WHERE key = ? UNION ALL SELECT 1 FROM studies WHERE accession = ? LIMIT 1"
    return bool(
        database.value(query, *(database.keyed_hash(kind, text) for kind in ("patient", "accession")))
    )


def identifiers_in(database: Database, path: str) -> set[bytes]:
    """Returns the words of a file's and its folder's names, hashed as patient ids and accession numbers."""
    names = PurePath(path).parent.name, PurePath(path).stem
    words = {*names, *(word for name in names for each in _SEPARATORS for word in each.split(name))}
    return {
        database.keyed_hash(kind, word)
        for word in words
        if len(word) >= _MIN_LENGTH and any(map(str.isdecimal, word))
        for kind in ("patient", "accession")
    }
