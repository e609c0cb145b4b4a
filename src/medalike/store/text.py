"""Full-text search of notes, labels and series descriptions. Its index is a derived file."""

import re
import sqlite3
import unicodedata
from collections import defaultdict
from contextlib import closing
from typing import NamedTuple

import numpy as np

from medalike.arrays import Arrays, Floats, Ints, Mask
from medalike.errors import QueryError
from medalike.store import facts
from medalike.store.database import Database
from medalike.store.derived import Derived

MOST_CHARACTERS = 10_000

_QUOTES = '"“”„«»'
_JOINERS = "-'’./_"  # noqa: RUF001
_TERM = re.compile(r'"([^"]*)"|([^ "]+)')
_POSSESSIVE = re.compile(r"['’][sS]$")  # noqa: RUF001
_FILLERS = frozenset("a an and are as at by for from has in is near not of on or the to was with".split())  # noqa: SIM905


class Found(NamedTuple):
    relevance: Floats
    """Each image's BM25 score; 0 if its text holds none of the terms."""
    complete: Mask
    """Whether it holds them all."""
    terms: int


def find(database: Database, typed: str, images: Ints) -> Found:
    terms = _terms(typed)
    index = Derived(database.folder, "text").arrays("index", database.revision, lambda: _index(database))
    relevance = np.zeros(int(index["text_of_image"].max(initial=0)) + 1, np.float32)
    complete = np.zeros(len(relevance), bool)
    if terms:
        with closing(sqlite3.connect(":memory:")) as connection:
            connection.deserialize(index["database"].tobytes())
            query = "SELECT rowid, -bm25(texts) FROM texts WHERE texts MATCH ?"
            for number, score in connection.execute(query, [" OR ".join(terms)]):
                relevance[number] = score
            complete[[number for number, _ in connection.execute(query, [" AND ".join(terms)])]] = True
    texts = index["text_of_image"][images]
    return Found(relevance[texts], complete[texts], len(terms))


def _terms(typed: str) -> list[str]:
    """Words and quoted phrases as FTS5 strings, within which nothing is syntax."""
    if not typed.strip():
        raise QueryError("--text is empty; give some words, or leave it out.")
    if len(typed) > MOST_CHARACTERS:
        raise QueryError(f"--text has over {MOST_CHARACTERS:,} characters; keep the words that matter.")
    found = _TERM.findall("".join(map(_plain, unicodedata.normalize("NFC", typed))))
    terms = [phrase or _POSSESSIVE.sub("", word.strip(_JOINERS)) for phrase, word in found]
    terms = [term.lower() for term in terms if any(map(str.isalnum, term))]
    quoted = {phrase.lower() for phrase, _ in found}
    telling = [term for term in terms if term in quoted or term not in _FILLERS]
    return [f'"{term}"' for term in dict.fromkeys(telling or terms)]


def _plain(character: str) -> str:
    """Letters, their marks, digits and what joins a word such as L4/5 stay; the rest is a quote or a gap."""
    if character in _QUOTES:
        return '"'
    return character if character in _JOINERS or unicodedata.category(character)[0] in "LMN" else " "


def _index(database: Database) -> Arrays:
    """Each distinct text is one document, so the slices of a series do not make its words seem common."""
    parts: dict[int, list[str]] = defaultdict(lambda: ["", "", ""])
    descriptions = "SELECT image, description FROM lineage JOIN series ON id = series WHERE description != ''"
    columns = (
        facts.values_of(database, "label"),
        facts.values_of(database, "notes"),
        database.execute(descriptions),
    )
    for column, values in enumerate(columns):
        for image, value in values:
            parts[image][column] += f"{value}\n"
    numbers = {text: number for number, text in enumerate(dict.fromkeys(map(tuple, parts.values())), 1)}
    text_of_image = np.zeros(1 + (database.value("SELECT max(id) FROM images") or 0), np.int32)
    text_of_image[list(parts)] = [numbers[tuple(text)] for text in parts.values()]
    with closing(sqlite3.connect(":memory:")) as connection:
        with connection:
            connection.execute(
                "CREATE VIRTUAL TABLE texts USING fts5"
                "(labels, notes, description, content='', tokenize='porter unicode61 remove_diacritics 2')"
            )
            rows = ((number, *text) for text, number in numbers.items())
            connection.executemany(
                "INSERT INTO texts (rowid, labels, notes, description) VALUES (?, ?, ?, ?)", rows
            )
        return {"database": np.frombuffer(connection.serialize(), np.uint8), "text_of_image": text_of_image}
