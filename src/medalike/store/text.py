"""Full-text search of notes, labels and series descriptions. Its index is a derived file."""

import re
import sqlite3
from collections import defaultdict
from contextlib import closing

import numpy as np

from medalike.arrays import Arrays, Floats, Ints
from medalike.errors import QueryError
from medalike.store import facts
from medalike.store.database import Database
from medalike.store.derived import Derived

MOST_TERMS = 1000
BEST_MATCH = 0.5
"""What the best text gains by BM25; the others gain in proportion."""

EVERY_TERM = 4.0
"""What a text gains for holding every term: more than any likeness of images can make up for."""

_TERM = re.compile(r'["“„«]([^"“”«»]*)["”“»]|([^\W_]+(?:[-\'’./_][^\W_]+)*)')  # noqa: RUF001
_WORD = re.compile(r"[^\W_]+")
_FILLERS = frozenset(
    [
        "a",
        "an",
        "and",
        "are",
        "as",
        "at",
        "by",
        "for",
        "from",
        "has",
        "in",
        "is",
        "near",
        "not",
        "of",
        "on",
        "or",
        "the",
        "to",
        "was",
        "with",
    ]
)


def relevance(database: Database, typed: str, images: Ints) -> Floats:
    """For each of `images`, how well its text matches; 0 if it holds none of the terms."""
    terms = _terms(typed)
    index = Derived(database.folder, "text").arrays("index", database.revision, lambda: _index(database))
    by_text = np.zeros(int(index["text_of_image"].max(initial=0)) + 1, np.float32)
    if terms:
        with closing(sqlite3.connect(":memory:")) as connection:
            connection.deserialize(index["database"].tobytes())
            query = "SELECT rowid, -bm25(texts) FROM texts WHERE texts MATCH ?"
            for number, score in connection.execute(query, [" OR ".join(terms)]):
                by_text[number] = score
            by_text *= BEST_MATCH / max(float(by_text.max()), 1e-30)
            by_text[[number for number, _ in connection.execute(query, [" AND ".join(terms)])]] += EVERY_TERM
    return np.asarray(by_text[index["text_of_image"][images]])


def _terms(typed: str) -> list[str]:
    """Words and quoted phrases as FTS5 strings. Only letters and digits pass, so nothing typed is syntax."""
    if not typed.strip():
        raise QueryError("--text is empty; give some words, or leave it out.")
    found = [(" ".join(_WORD.findall(phrase or word)), bool(phrase)) for phrase, word in _TERM.findall(typed)]
    telling = [words for words, quoted in found if quoted or words.casefold() not in _FILLERS]
    terms = list(dict.fromkeys(f'"{words}"' for words in telling or (words for words, _ in found) if words))
    if len(terms) > MOST_TERMS:
        raise QueryError(f"--text has over {MOST_TERMS:,} different words; keep those that matter.")
    return terms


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
