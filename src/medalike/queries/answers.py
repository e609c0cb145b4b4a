"""Answers queries from an archive, in the user's terms: ids, paths and labels."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from medalike.errors import NO_MATCH, ImageError, MethodError, QueryError
from medalike.models.fitted import Fitted
from medalike.queries import copies, linking, studies, vectors
from medalike.queries.agreement import agreement
from medalike.queries.images import QueryImage, read_query
from medalike.queries.request import Request
from medalike.records import (
    Answer,
    Box,
    Case,
    Diagnosis,
    FailedQuery,
    Hit,
    KeySlice,
    SeriesPair,
    Shown,
    SliceMatch,
)
from medalike.search import Result, Scope, TextMatch
from medalike.search.diagnosis.model import LISTED_DIAGNOSES
from medalike.search.studies import Pair
from medalike.store import Database
from medalike.store.read import linkage, lookup
from medalike.threads import thread_pool

_READ_AHEAD = 16
_LAGS = (
    "Labels have just changed. The hits show them, but the differential and the order of the hits are from "
    "before; search again in a moment."
)
_Reading = Callable[[], list[QueryImage]]


class _Found(NamedTuple):
    """What a search with an image, a series or a study found. `copies` are rows."""

    result: Result
    shown: Shown | None
    key_slices: list[KeySlice]
    hits: list[Hit]
    copies: list[int]
    messages: list[str]


def answer_all(
    database: Database, fitted: Fitted, names: Sequence[str | None], request: Request
) -> Iterator[Answer | FailedQuery]:
    """Yield one outcome for each query, in order. A query of None asks by words or feedback alone.

    Files are read and embedded on several cores.
    """
    answerer, descriptor = _Answerer(database, fitted, request), fitted.retriever.method.descriptor
    files = [
        None if name is None or linking.is_stored_id(name) or vectors.is_vector(name) else name
        for name in names
    ]
    if any(files):
        descriptor.prepare()  # a missing model fails the search once, not each query
    read = partial(read_query, request=request, descriptor=descriptor, with_previews=bool(fitted.classify))
    if len(names) == 1:
        yield answerer.outcome(names[0], None if files[0] is None else partial(read, files[0]))
        return
    readers = thread_pool()
    reading: deque[tuple[str | None, _Reading | None]] = deque()
    try:
        for name, file in zip(names, files, strict=True):
            reading.append((name, None if file is None else readers.submit(read, file).result))
            if len(reading) > _READ_AHEAD:
                yield answerer.outcome(*reading.popleft())
        yield from (answerer.outcome(*each) for each in reading)
    finally:
        readers.shutdown(cancel_futures=True)


def _of_copies(likely_copies: list[Case]) -> Iterator[str]:
    if likely_copies:
        yield (
            f"Stored images that are likely copies of the query: {len(likely_copies):,}. Their patients "
            "count as the query's own, and have no say in the differential."
        )


def _key_slices(result: Result, read: list[QueryImage]) -> list[KeySlice]:
    """`read` are the series that the differential rests on, in the order in which they were given."""
    slices = [(image.series, *numbered) for image in read for numbered in image.slices.items()]
    return [
        KeySlice(
            series=series, slice=number, image=path, frame=frame, label=label, strength=round(strength, 4)
        )
        for position, label, strength in (result.prediction.key_slices if read else ())
        for series, number, (path, frame) in [slices[position]]
    ]


def _shown(image: QueryImage, keys: list[KeySlice], box: Box | None) -> Shown:
    return (
        Shown(keys[0].image, keys[0].frame, None, keys[0].series)
        if keys
        else Shown(*image.shown, box, image.series)
    )


class _Answerer:
    """Answers the queries of one request, which share a scope and the cases read so far."""

    def __init__(self, database: Database, fitted: Fitted, request: Request) -> None:
        self._database = database
        self._fitted = fitted
        self._request = request
        self._cases: dict[int, Case] = {}
        self._words = None
        if request.text is not None:
            from medalike.store.read.text import TextSearch

            self._words = TextSearch(database, request.text, is_ranking=True)
        self._scope = Scope(
            k=request.k,
            allowed=fitted.filter.matching(request.where) if request.where else None,
            population=fitted.filter.population(request.where) if request.where else None,
            words=TextMatch(*self._words.matches(fitted.images)) if self._words else None,
            description=fitted.retriever.method.descriptor.embed_text(request.looks_like)
            if request.looks_like
            else None,
            liked=linking.stored_rows(database, fitted, request.liked),
            unliked=linking.stored_rows(database, fitted, request.unliked),
            same_patient=request.same_patient,
            visual=request.visual,
            exact=request.exact,
        )

    def outcome(self, name: str | None, reading: _Reading | None) -> Answer | FailedQuery:
        request = self._request
        title = name if name is not None else request.looks_like or request.text or " ".join(request.liked)
        try:
            read = reading() if reading else []
            found = self._of_study(read) if len(read) > 1 else self._of_one(name, read)
        except (ImageError, MethodError, QueryError) as error:
            return FailedQuery(title, str(error))
        return self._answer(title, found)

    def _of_one(self, name: str | None, read: list[QueryImage]) -> _Found:
        database, fitted, request = self._database, self._fitted, self._request
        image, original, shown = next(iter(read), None), None, None
        if image:
            query = linking.of_image(database, fitted, image, request)
            original = copies.Original.of_image(image)
        elif name and vectors.is_vector(name):
            query, name = vectors.of_vector(database, fitted, name, request), None
        elif name:
            query = linking.of_stored(database, fitted, name, request)
            original = copies.Original.of_stored(database, linking.stored_image(database, name))
        else:
            query = linking.without_image(database, fitted, request)
        result, copy_rows = copies.search(
            database, fitted.retriever, fitted.images, query, self._scope, original, fitted.template
        )
        self._read_cases(result, copy_rows)
        keys, box = _key_slices(result, read), query.region.box if query.region else None
        if image:
            shown = _shown(image, [] if box else keys, box)
        elif name:
            shown = Shown(name, None, box)
        hits = [self._hit(row, result, image, is_copy=row in copy_rows) for row in result.hits]
        return _Found(result, shown, keys, hits, copy_rows, image.messages if image else [])

    def _of_study(self, read: list[QueryImage]) -> _Found:
        study = studies.search(self._database, self._fitted, read, self._request, self._scope)
        for each in study.results:
            self._read_cases(each, study.copies)
        diagnosed, result = [read[number] for number in study.diagnosed], study.results[study.diagnosed[0]]
        keys = _key_slices(result, diagnosed)
        shown, hits, rows = _shown(diagnosed[0], keys, None), [], []
        for score, unordered in study.hits:
            first, *_ = pairs = sorted(unordered, key=lambda pair: read[pair.query].series != shown.series)
            is_copy = first.row in study.copies
            hit = self._hit(first.row, study.results[first.query], read[first.query], is_copy=is_copy)
            paired = [self._series_pair(read[pair.query], pair) for pair in pairs]
            hits.append(replace(hit, score=round(score, 5), series_pairs=paired))
            rows.append(first.row)
        messages = [*dict.fromkeys(message for each in read for message in each.messages), *study.messages]
        result = replace(result, hits=np.array(rows, np.int64), left_out=study.left_out)
        return _Found(result, shown, keys, hits, study.copies, messages)

    def _series_pair(self, own: QueryImage, pair: Pair) -> SeriesPair:
        assert own.series
        case = self._cases[pair.row]
        words = case.modality, case.series_description or case.fields.get("plane")
        return SeriesPair(
            query_series=own.series,
            query_summary=own.summary,
            summary=", ".join(filter(None, words)) or str(Path(*Path(case.path).parts[-2:])),
            id=case.id,
            path=case.path,
            frame=case.frame,
            score=round(pair.score, 5),
        )

    def _answer(self, title: str, found: _Found) -> Answer:
        fitted, result, hits = self._fitted, found.result, found.hits
        likely_copies = [self._cases[row] for row in found.copies]
        differential = [
            Diagnosis(
                label=diagnosis.label,
                probability=round(diagnosis.probability, 6),
                patients=diagnosis.patients,
                closest=[self._hit(row, result, None) for row in diagnosis.closest],
            )
            for diagnosis in result.differential[:LISTED_DIAGNOSES]
        ]
        gallery = fitted.retriever.gallery
        hits_agree, disagreement = self._agreement(result, hits)
        lag = [_LAGS] * fitted.lags
        return Answer(
            query=title,
            shown=found.shown,
            key_slices=found.key_slices,
            familiar=result.familiar,
            kind=None if result.kind is None else gallery.kind_names[result.kind] or None,
            unusual=result.prediction.unusual,
            differential=differential,
            none_of_these=result.prediction.none_of_these and round(result.prediction.none_of_these, 6),
            not_ruled_out=[diagnosis.label for diagnosis in result.differential if diagnosis.not_ruled_out],
            diagnoses_in_archive=len(result.differential or gallery.findings.names),
            hits=hits,
            hits_agree=hits_agree,
            left_out=result.left_out,
            likely_copies=likely_copies,
            method=fitted.name,
            messages=[
                *lag,
                *found.messages,
                *result.prediction.messages,
                *disagreement,
                *self._of_other_kinds(result),
                *_of_copies(likely_copies),
                *self._messages(result),
            ],
            caveats=[*lag, *result.prediction.messages, *disagreement],
            fit_lags=fitted.lags,
        )

    def _agreement(self, result: Result, hits: list[Hit]) -> tuple[bool | None, list[str]]:
        """Return whether the first hits bear out the first diagnosis, and a message if they do not."""
        scope, retriever = self._scope, self._fitted.retriever
        # Hits that were chosen by their label or words say nothing of the image.
        is_pruned = retriever.method.ranker.prunes_by_label and not scope.visual
        if not result.differential or scope.allowed is not scope.population or scope.words or is_pruned:
            return None, []
        is_of_kind = retriever.gallery.is_of_kind(result.hits, result.kind)
        labels = [hit.labels if counts else [] for hit, counts in zip(hits, is_of_kind, strict=True)]
        return agreement(result.differential[0].label, labels)

    def _of_other_kinds(self, result: Result) -> Iterator[str]:
        gallery = self._fitted.retriever.gallery
        if gallery.kinds is None or result.kind is None:
            return
        if foreign := np.count_nonzero(gallery.kinds[result.hits] != result.kind):
            name = gallery.kind_names[result.kind] or "unnamed"
            yield f"Hits of another kind of image than the query's ({name}): {foreign:,}."

    def _read_cases(self, result: Result, copy_rows: list[int]) -> None:
        """Read the cases that the answer names. Reading them together takes half the time."""
        closest = [row for diagnosis in result.differential for row in diagnosis.closest]
        matched = [row for matches in result.slice_matches.values() for row, _ in matches]
        rows = list({*result.hits, *closest, *matched, *copy_rows} - self._cases.keys())
        images = self._fitted.images[rows].tolist()
        cases = lookup.cases(self._database, images)
        self._cases.update(zip(rows, map(cases.__getitem__, images), strict=True))

    def _hit(self, row: int, result: Result, query_image: QueryImage | None, *, is_copy: bool = False) -> Hit:
        case = self._cases[row]
        shares, matches = result.boxes.get(row), result.slice_matches.get(row)
        if not case.kind:  # an archive from an earlier release stores none, but its fit has found them
            case = replace(case, kind=self._fitted.snapshot.kind_names[self._fitted.snapshot.kinds[row]])
        return Hit(
            **vars(case),
            score=round(float(result.scores[row]), 5),
            similarity=None if result.similarity is None else round(float(result.similarity[row]), 5),
            box=None if shares is None else Box.from_shares(shares, case.width, case.height),
            matches=list(self._slice_matches(query_image, matches)) if query_image and matches else [],
            key_strength=None if row not in result.key_strengths else round(result.key_strengths[row], 4),
            likely_copy=is_copy,
            mentions=self._words.mentions(case.notes) if self._words else [],
        )

    def _slice_matches(
        self, query_image: QueryImage, matches: list[tuple[int, float]]
    ) -> Iterator[SliceMatch]:
        numbers = lookup.slice_numbers(self._database, int(self._fitted.images[matches[0][0]]))
        for (number, own), (row, similarity) in zip(query_image.slices.items(), matches, strict=True):
            case = self._cases[row]
            yield SliceMatch(
                query_slice=number,
                query_path=own.path,
                query_frame=own.frame,
                slice=numbers[int(self._fitted.images[row])],
                id=case.id,
                path=case.path,
                frame=case.frame,
                similarity=round(similarity, 5),
            )

    def _messages(self, result: Result) -> Iterator[str]:
        scope, patient = self._scope, self._request.patient
        if result.left_out:
            images = "1 image" if result.left_out == 1 else f"{result.left_out:,} images"
            yield f"Left out {images} of the query's own patient or copies; --same-patient shows them."
        if patient and not linkage.images_of_patient(self._database, patient):
            yield "No stored image has the id given with --patient; check it, if some should."
        if scope.description is not None and len(result.hits):
            yield (
                "--looks-like gives the pictures that are nearest to the words, even if none matches them. "
                "It tells most kinds of image apart, but do not trust it with a finding, or with 'no'."
            )
        words = scope.words
        if scope.allowed is not None and not scope.allowed.any():
            yield NO_MATCH
        elif words and not words.relevance.any():
            yield (
                "No report, notes, label or series description holds any of those words. What a report "
                "denies or only asks about is left out, unless you type 'no' or 'rule out' first."
            )
        elif words and words.are_keywords and not words.complete[result.hits].all():
            whole = np.count_nonzero(words.complete[result.hits])
            yield f"Hits that hold all of the words: {whole:,}. The others hold only some."
        elif not len(result.hits) and not result.left_out:
            yield "No other case meets all that was asked; leave out a filter, a word or a mark."
        shown = [*result.hits, *(row for diagnosis in result.differential for row in diagnosis.closest)]
        if any(self._cases[row].labels_derived for row in shown):
            yield "Some labels here were derived from reports by rules, and no person has checked them."
        if missing := self._fitted.snapshot.not_embedded:
            yield (
                f"Stored images that have no vector of this method, and were not searched: {missing:,}. "
                f"{self._fitted.command} adds them."
            )
