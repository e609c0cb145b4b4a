"""Answers queries from an archive, in the user's terms: ids, paths and labels."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache

from medalike.answering import queries
from medalike.answering.fitted import Fitted
from medalike.errors import ImageError, MethodError, QueryError
from medalike.records import Answer, Case, Diagnosis, FailedQuery, Hit
from medalike.search import Result, Scope
from medalike.search.retriever import LISTED_DIAGNOSES
from medalike.store import Database, facts
from medalike.store.filters import Where, matching

MOST_HITS = 10_000
_MOST_READERS = 4


@dataclass(frozen=True, kw_only=True)
class Request:
    """How to search. Each attribute is the command-line option of the same name."""

    k: int = 10
    where: Where | None = None
    same_patient: bool = False
    visual: bool = False
    frame: int | None = None
    patient: str | None = None

    def __post_init__(self) -> None:
        if not 1 <= self.k <= MOST_HITS:
            raise QueryError(f"k cannot be {self.k}; ask for 1 to {MOST_HITS:,} hits.")


def answer_all(
    database: Database, fitted: Fitted, texts: Sequence[str], request: Request
) -> Iterator[Answer | FailedQuery]:
    """One outcome for each query, in order. Files are read and described on several cores."""
    allowed = matching(database, request.where, fitted.images) if request.where else None
    scope = Scope(k=request.k, allowed=allowed, same_patient=request.same_patient, visual=request.visual)
    descriptor = fitted.retriever.method.descriptor
    if not all(map(queries.is_stored_id, texts)):
        descriptor.prepare()  # a missing model fails the search once, not each query
    answerer = _Answerer(database, fitted, scope)
    readers = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_READERS))
    try:
        files = {
            text: readers.submit(queries.read_file, text, request.frame, descriptor)
            for text in dict.fromkeys(texts)
            if not queries.is_stored_id(text)
        }
        for text in texts:
            try:
                if text in files:
                    query = queries.of_file(database, fitted, files[text].result(), request.patient)
                else:
                    query = queries.of_stored(database, fitted, text, request.frame, request.patient)
            except (ImageError, MethodError, QueryError) as error:
                yield FailedQuery(text, str(error))
            else:
                yield answerer.answer(text, fitted.retriever.search(query, scope))
    finally:
        readers.shutdown(cancel_futures=True)


class _Answerer:
    def __init__(self, database: Database, fitted: Fitted, scope: Scope) -> None:
        self._fitted = fitted
        self._scope = scope
        self._case = cache(lambda row: facts.case(database, int(fitted.images[row])))

    def answer(self, text: str, result: Result) -> Answer:
        differential = [
            Diagnosis(
                label=candidate.label,
                probability=round(candidate.probability, 6),
                patients=candidate.patients,
                closest=[self._hit(row, result) for row in candidate.closest],
            )
            for candidate in result.differential[:LISTED_DIAGNOSES]
        ]
        return Answer(
            query=text,
            familiar=result.familiar,
            differential=differential,
            not_ruled_out=[candidate.label for candidate in result.differential if candidate.not_ruled_out],
            diagnoses_in_archive=len(self._fitted.retriever.gallery.findings.names),
            hits=[self._hit(row, result) for row in result.hits],
            left_out=result.left_out,
            method=self._fitted.name,
            messages=result.messages + list(self._messages(result)),
        )

    def _hit(self, row: int, result: Result) -> Hit:
        case: Case = self._case(row)
        score, similarity = (round(float(values[row]), 5) for values in (result.scores, result.similarity))
        return Hit(**vars(case), score=score, similarity=similarity)

    def _messages(self, result: Result) -> Iterator[str]:
        if result.left_out:
            images = "1 image" if result.left_out == 1 else f"{result.left_out:,} images"
            yield f"Left out {images} of the query's own patient or copies; --same-patient shows them."
        if self._scope.allowed is not None and not self._scope.allowed.any():
            yield "No stored image meets the filter; 'medalike status' lists the labels and modalities."
        if missing := self._fitted.undescribed:
            yield (
                f"Stored images that have no vector of this method, and were not searched: {missing:,}. "
                f"'medalike index --method {self._fitted.name}' adds them."
            )
