"""Full-text search of labels, notes, reports and series descriptions, with SQLite's FTS5 in a derived file.

Each distinct text is one document, so that a long series does not make its words seem common. It has a column
for each assertion, which holds the stems that `medalike.nlp` found with that assertion. Documents are ranked
by BM25 (Robertson and Zaragoza, 2009, "The Probabilistic Relevance Framework: BM25 and Beyond").
"""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from hashlib import sha256
from typing import NamedTuple

import numpy as np

from medalike.arrays import Arrays, Floats, Ints, Mask, packed, unpacked
from medalike.nlp import analysis, lexicon, terms
from medalike.nlp.lexicon import Lexicon
from medalike.nlp.terms import ASSERTIONS, Term
from medalike.records import Assertion, Mention, OnProgress, Progress, ignore_progress
from medalike.store import reports
from medalike.store.cache import columns
from medalike.store.cache.derived import Derived
from medalike.store.database import Database

LEXICON_SETTING = "lexicon"

_CAN_SERIALIZE = sqlite3.sqlite_version_info >= (3, 36) and hasattr(sqlite3.Connection, "serialize")
"""Where SQLite cannot, as on RHEL 9, the bytes of a database go through a file."""
_FIELDS = ("label", "notes", reports.FIELD, "series_description")
_BREAK = " \u00b6 "
"""Between two passages. It is a token that no term holds, so no phrase reaches across it."""
_WEIGHTS: dict[Assertion, float] = {
    "uncertain": 0.4,
    "differential": 0.2,
    "historical": 0.5,
    "hypothetical": 0.5,
}
_MAX_KEYWORDS = 3
_REPORT_EVERY = 1000


class TextMatches(NamedTuple):
    """How well each image's texts match a search."""

    relevance: Floats
    """Each image's BM25 score; 0 if its texts hold none of the terms."""
    complete: Mask
    """Whether each image's texts hold all of the terms."""
    are_keywords: bool


class TextSearch:
    """The words that a user typed, read by the archive's lexicon.

    A cohort takes what a text affirms or suspects. A ranking can be wider, since it puts the best first: it
    also takes what is one of several possibilities. More than three terms are a description, such as a
    history, and also score in the histories of the cases.
    """

    def __init__(self, database: Database, typed: str, *, is_ranking: bool) -> None:
        self._database = database
        self._is_ranking = is_ranking
        self._lexicon = lexicon_of(database)
        self._required = self._scored = terms.parse(typed, self._lexicon)
        self._are_keywords = len(self._required) <= _MAX_KEYWORDS
        if is_ranking:
            self._required = self._scored = [term.widened(("differential",)) for term in self._required]
        if is_ranking and not self._are_keywords:
            asides: tuple[Assertion, ...] = ("affirmed", "uncertain", "historical", "hypothetical")
            self._scored = [term.widened(asides) for term in self._required]

    def matches(self, images: Ints) -> TextMatches:
        """Scores the texts of `images`."""
        size = 1 + int(images.max(initial=0))
        relevance, complete = np.zeros(size, np.float32), np.zeros(size, bool)
        if self._required:
            with _Index.opened(self._database, self._lexicon) as index:
                relevance += index.scores(" OR ".join(map(_expression, self._scored)), size)
                complete = index.holds_all(self._required, size)
                if self._is_ranking:
                    # BM25 alone would put a short doubt before a long report that is sure.
                    surest = [term._replace(assertions=term.assertions[:1]) for term in self._required]
                    relevance += relevance.max() * index.holds_all(surest, size)
        return TextMatches(relevance[images], complete[images], self._are_keywords)

    def mentions(self, notes: str) -> list[Mention]:
        """Returns the sentences of a case's notes that hold the terms."""
        return terms.mentions(self._scored, notes, self._lexicon)


def lexicon_of(database: Database) -> Lexicon:
    """Returns the built-in lexicon, with the archive's additions."""
    return lexicon.load(database.setting(LEXICON_SETTING) or "")


def refresh(database: Database, on_progress: OnProgress = ignore_progress) -> None:
    """Reads the notes that are new, so that the first search by words need not."""
    if database.value("SELECT 1 FROM labels WHERE field = 'notes' UNION ALL SELECT 1 FROM reports LIMIT 1"):
        with _Index.opened(database, lexicon_of(database), on_progress):
            pass


def _expression(term: Term) -> str:
    """Returns a term as an FTS5 query. Stems hold no quotation marks, so none is read as syntax."""
    phrases = " OR ".join(f'"{wording}"' for wording in term.wordings)
    wanted, unwanted = (f"{{{' '.join(each)}}}: ({phrases})" for each in (term.assertions, term.unless))
    return f"({wanted} NOT {unwanted})" if term.unless else f"({wanted})"


class _Index(NamedTuple):
    """The FTS5 table, in which image `images[i]` has the document `documents[i]`."""

    connection: sqlite3.Connection
    images: Ints
    documents: Ints

    @classmethod
    @contextmanager
    def opened(
        cls, database: Database, vocabulary: Lexicon, on_progress: OnProgress = ignore_progress
    ) -> Iterator["_Index"]:
        derived, reader = Derived(database.folder, "text"), f"{analysis.VERSION} {vocabulary.digest}"
        links = derived.arrays("links", database.revision, lambda: _links(database))
        stamp = sha256(f"{links['stamp']} {reader}".encode()).hexdigest()[:16]
        saved = derived.arrays(
            "words", stamp, lambda: _build(_read(database, vocabulary, reader, derived, on_progress), derived)
        )
        with closing(sqlite3.connect(":memory:")) as connection:
            _deserialize(connection, saved["database"].tobytes(), derived)
            yield cls(connection, links["images"], links["documents"])

    def holds_all(self, wanted: Iterable[Term], size: int) -> Mask:
        """Returns whether the texts of each image below `size` hold all of the terms between them."""
        holds = np.ones(size, bool)
        for term in wanted:
            if holds.any():
                holds &= self.scores(_expression(term), size) > 0
        return holds

    def scores(self, expression: str, size: int) -> Floats:
        """Returns the score of each image below `size`, summed over its texts."""
        weights = ", ".join(str(_WEIGHTS.get(each, 1)) for each in ASSERTIONS)
        query = f"SELECT rowid, -bm25(texts, {weights}) FROM texts WHERE texts MATCH ?"
        found = np.fromiter(self.connection.execute(query, [expression]), "i8, f8")
        of_documents = np.zeros(1 + self.documents.max(initial=0))
        of_documents[found["f0"]] = found["f1"]
        return np.asarray(np.bincount(self.images, of_documents[self.documents], size)[:size], np.float64)


def _texts(database: Database) -> tuple[list[columns.FieldColumn], list[str], Ints]:
    """Returns the columns, their texts one after another, and the texts' hashes."""
    fields = [columns.field_column(database, field) for field in _FIELDS]
    texts = [text for column in fields for text in column.categories]
    return fields, texts, np.array([columns.hash64(text) for text in texts], np.uint64)


def _links(database: Database) -> Arrays:
    """Numbers the documents in the order of their hashes, and lists each image's."""
    fields, _, hashes = _texts(database)
    distinct, numbers = np.unique(hashes, return_inverse=True)
    firsts = np.cumsum([0, *(len(column.categories) for column in fields[:-1])])
    documents = [numbers[first + column.codes] for first, column in zip(firsts, fields, strict=True)]
    return {
        "stamp": np.array(sha256(distinct.tobytes()).hexdigest()),
        "images": np.concatenate([column.images for column in fields]),
        "documents": np.concatenate(documents).astype(np.int32),
    }


def _read(
    database: Database, vocabulary: Lexicon, reader: str, derived: Derived, on_progress: OnProgress
) -> list[str]:
    """Returns each document's columns, between tabs. Only texts that were not read before are analysed."""
    _, texts, hashes = _texts(database)
    distinct, firsts = np.unique(hashes, return_index=True)
    saved, known = derived.latest("passages"), {}
    if saved and saved["reader"] == reader:
        known = dict(zip(saved["hashes"].tolist(), unpacked(saved["documents"]), strict=True))
    keys = distinct.tolist()
    new = [(key, texts[first]) for key, first in zip(keys, firsts.tolist(), strict=True) if key not in known]
    for done, (key, text) in enumerate(new):
        if not done % _REPORT_EVERY:
            on_progress(Progress("Indexing the words", done, len(new)))
        known[key] = _document(text, vocabulary)
    documents = [known[key] for key in keys]
    arrays = {"reader": np.array(reader), "hashes": distinct, "documents": packed(documents)}
    derived.save("passages", database.revision, arrays)
    return documents


def _document(text: str, vocabulary: Lexicon) -> str:
    by_assertion: dict[Assertion, list[str]] = {each: [] for each in ASSERTIONS}
    for stems, assertion, _ in analysis.passages(text, vocabulary):
        by_assertion[assertion].append(stems)
    return "\t".join(map(_BREAK.join, by_assertion.values()))


def _build(documents: Iterable[str], derived: Derived) -> Arrays:
    """Returns a serialised FTS5 database whose rows, from 0 on, are the documents."""
    names = ", ".join(ASSERTIONS)
    with closing(sqlite3.connect(":memory:")) as connection:
        with connection:
            connection.execute(
                f"CREATE VIRTUAL TABLE texts USING fts5({names}, content='', tokenize='ascii')"
            )
            connection.executemany(
                f"INSERT INTO texts (rowid, {names}) VALUES (?{', ?' * len(ASSERTIONS)})",
                ((number, *document.split("\t")) for number, document in enumerate(documents)),
            )
        return {"database": np.frombuffer(_serialize(connection, derived), np.uint8)}


def _serialize(connection: sqlite3.Connection, derived: Derived) -> bytes:
    if _CAN_SERIALIZE:
        return connection.serialize()
    with derived.scratch_file() as path, closing(sqlite3.connect(path)) as file:
        connection.backup(file)
        return path.read_bytes()


def _deserialize(connection: sqlite3.Connection, content: bytes, derived: Derived) -> None:
    if _CAN_SERIALIZE:
        connection.deserialize(content)
        return
    with derived.scratch_file() as path:
        path.write_bytes(content)
        with closing(sqlite3.connect(path)) as file:
            file.backup(connection)
