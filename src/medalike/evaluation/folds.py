"""Runs a method or a baseline on one split, and records the outcome of each query.

The two baselines never look at the query. Their random choices are scored at the expected value, so they add
no sampling noise.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

# Fits import these where they need them, and threads must not be the first to do so at once.
import scipy.cluster.hierarchy
import scipy.optimize  # noqa: F401

from medalike.arrays import Floats, Ints, Mask, Picture, distinct, in_chunks
from medalike.encoders import Embeddings
from medalike.evaluation.cohort import Cohort
from medalike.evaluation.judging import record_answer
from medalike.evaluation.metrics import Outcomes
from medalike.evaluation.splits import Split
from medalike.imaging.matching import Template
from medalike.kinds.finding import find_kinds, with_header, with_kinds
from medalike.methods import Method
from medalike.methods.projections import PCA
from medalike.models.adapting.trial import adapt_in_memory
from medalike.queries import copies
from medalike.search import Batch, Findings, Gallery, Query, Result, Retriever, Scope, fit
from medalike.search.diagnosis.calibration import COVERAGE
from medalike.store.read import previews
from medalike.threads import thread_pool

MAX_VALUES_IN_MEMORY = 25_000_000
_QUERIES_PER_BATCH = 64
_FITS_AHEAD = 2
"""Searching keeps one core busy, so the next splits are fitted meanwhile."""
_MIN_SIMILARITY_OF_COPY = 0.95
"""Comparing previews takes longer than the search, so it is done only for a query with a hit this near."""


@dataclass(frozen=True)
class QueryGroup:
    """The queries of one split that have the same labels, and so the same relevant images."""

    positions: Ints
    """Their rows in the outcomes."""
    rows: Ints
    """Their rows in the cohort."""
    classes: Ints
    is_relevant: Mask
    """Whether each training image shares a label with these queries."""
    relevant_patients: int


class Fold:
    """The training images of one split, renumbered as a gallery of their own, and its queries.

    `offset` is the row of its first query in the outcomes, which pool all splits of a design.
    """

    def __init__(self, cohort: Cohort, split: Split, queries: Ints, offset: int) -> None:
        self.cohort = cohort
        self.rows = np.flatnonzero(split.training)
        # An archive numbers its groups from 1, and those numbers deal them into the classifier's folds.
        self.patients = np.unique(cohort.patients[self.rows], return_inverse=True)[1] + 1
        known = split.training[cohort.findings.rows]
        self.classes, classes = np.unique(cohort.findings.classes[known], return_inverse=True)
        """The cohort's number for each of the gallery's diagnoses."""
        names = [cohort.findings.names[number] for number in self.classes]
        self.findings = Findings(names, np.searchsorted(self.rows, cohort.findings.rows[known]), classes)
        self._queries = queries
        self._offset = offset

    def with_any_of(self, classes: Ints) -> Mask:
        """Return a mask of the training images that have any of these diagnoses."""
        mask = np.zeros(len(self.rows), bool)
        mask[self.findings.rows[np.isin(self.classes, classes)[self.findings.classes]]] = True
        return mask

    def query_groups(self) -> Iterator[QueryGroup]:
        """Yield the queries, grouped by their labels."""
        by_classes: dict[tuple[int, ...], list[int]] = {}
        for position, row in enumerate(self._queries):
            by_classes.setdefault(tuple(self.cohort.classes_of(row)), []).append(position)
        for key, positions in by_classes.items():
            classes = np.array(key)
            is_relevant = self.with_any_of(classes)
            patients = len(np.unique(self.patients[is_relevant]))
            yield QueryGroup(
                np.add(positions, self._offset), self._queries[positions], classes, is_relevant, patients
            )


@dataclass(frozen=True)
class MethodUnderTest:
    """A method to evaluate, with the source of its embeddings."""

    name: str
    method: Method
    embeddings_of: Callable[[Ints], Embeddings]
    """Returns the embeddings of the given rows of the cohort."""
    uses_encoder: bool = False
    is_in_memory: bool = False
    """Whether those embeddings are arrays, which any thread may read."""
    preview: Callable[[int], Picture] | None = None
    """Returns the picture of a row of the cohort. If given, the encoder is adapted within each split."""

    @property
    def fits_in_threads(self) -> bool:
        """Whether fitting it needs no store, and runs only stages that are known to be thread-safe."""
        is_safe = type(self.method.projection) is PCA and self.method.learns_in_threads
        return is_safe and self.is_in_memory and not self.preview


class _Fit(NamedTuple):
    retriever: Retriever
    logits_of: Callable[[Ints], Floats] | None
    """If it is adapted, gives the logits of rows of the cohort."""


def run_method(
    tested: MethodUnderTest,
    folds: Iterable[Fold],
    scope: Scope,
    outcomes: Outcomes,
    on_query: Callable[[], object],
) -> None:
    """In each split, fit the method on the training images alone, and search with each query's embedding."""
    waiting: deque[tuple[Fold, Callable[[], _Fit]]] = deque()
    ahead = _FITS_AHEAD if tested.fits_in_threads else 0
    threads = thread_pool(_FITS_AHEAD)
    try:
        for fold in folds:
            fitting = partial(_fit, tested, fold, tested.embeddings_of(fold.rows))
            waiting.append((fold, threads.submit(fitting).result if ahead else fitting))
            if len(waiting) > ahead:
                _search(tested, *waiting.popleft(), scope, outcomes, on_query)
        while waiting:
            _search(tested, *waiting.popleft(), scope, outcomes, on_query)
    finally:
        threads.shutdown(cancel_futures=True)


def _search(
    tested: MethodUnderTest,
    fold: Fold,
    fitted: Callable[[], _Fit],
    scope: Scope,
    outcomes: Outcomes,
    on_query: Callable[[], object],
) -> None:
    cohort, (retriever, logits_of) = fold.cohort, fitted()
    pixels = cohort.pixels[fold.rows]
    if len(fold.rows) * len(fold.classes) <= MAX_VALUES_IN_MEMORY:
        scope = replace(scope, classified={})
    for group in fold.query_groups():
        queries = _queries(retriever, tested, group.rows)
        for position, row, alone in zip(group.positions, group.rows, queries, strict=True):
            query = replace(alone, copies=np.flatnonzero(pixels == cohort.pixels[row]))
            if len((asked := cohort.series_asked(row))[0]) > 1:
                longest, *rest = (tested.embeddings_of(each)[np.arange(len(each))] for each in asked)
                copied = np.flatnonzero(np.isin(pixels, cohort.pixels[asked[0]]))
                query = Query(longest, copies=copied, rest=tuple(rest))
            if logits_of:
                slices = np.concatenate(asked) if query.is_series else np.array([row])
                query = replace(query, logits=cache(partial(logits_of, slices)))
            if cohort.kinds:
                query = with_header(retriever, query, cohort.kinds.in_file(row))
            result = _full_ranking(retriever, query, scope, outcomes.ks)
            if len(own_groups := _groups_of_copies(retriever, fold, row, query, scope, result)):
                result = _full_ranking(retriever, replace(query, own_groups=own_groups), scope, outcomes.ks)
            relevance, hits = group.is_relevant[result.hits].astype(float), fold.rows[result.hits]
            outcomes.record_ranking(position, relevance, group.relevant_patients)
            outcomes.hits[position, : len(hits)] = hits[: outcomes.hits.shape[1]]
            is_of_kind = retriever.gallery.is_of_kind(result.hits, result.kind)
            record_answer(outcomes, position, cohort, row, hits[: outcomes.k], is_of_kind, result.prediction)
            on_query()


def _queries(retriever: Retriever, tested: MethodUnderTest, rows: Ints) -> Iterator[Query]:
    """Yield each row of the cohort as a query. Many are read, projected and compared at a time."""
    for chunk in in_chunks(rows):
        embeddings = tested.embeddings_of(chunk)[np.arange(len(chunk))]
        features = retriever.project(embeddings)
        for some in in_chunks(np.arange(len(chunk)), _QUERIES_PER_BATCH):
            for one, batch in zip(some[:, None], Batch.of(features[some]), strict=True):
                yield Query(embeddings[one], features=features[one], batch=batch)


def _fit(tested: MethodUnderTest, fold: Fold, stored: Embeddings) -> _Fit:
    cohort, training = fold.cohort, fold.rows
    series = None if cohort.series is None else np.unique(cohort.series[training], return_inverse=True)[1]
    gallery = Gallery(stored, fold.patients, fold.findings, series)
    if cohort.bags is not None and cohort.slice_ranks is not None:
        gallery = replace(gallery, bags=cohort.bags[training], slice_ranks=cohort.slice_ranks[training])
    if cohort.kinds:
        found = find_kinds(gallery, cohort.kinds.stored.of_rows(training), by_pixels=tested.uses_encoder)
        gallery = with_kinds(gallery, found.numbered(cohort.kinds.stored.modality[training]))
    if not (preview := tested.preview):
        return _Fit(fit(tested.method, gallery), None)
    gallery = replace(gallery, preview=lambda row: preview(int(training[row])))
    adapted, classify = adapt_in_memory(fit(tested.method, gallery))
    return _Fit(adapted, (lambda rows: classify([*map(preview, rows.tolist())])) if classify else None)


def run_chance_baseline(fold: Fold, outcomes: Outcomes) -> None:
    """Rank the patients at random, and predict a training diagnosis drawn uniformly at random."""
    count, everything = len(fold.classes), np.ones(len(fold.rows), bool)
    for group in fold.query_groups():
        positions, known = group.positions, np.isin(group.classes, fold.classes)
        relevance = _expected_relevance(fold, group, everything)
        outcomes.record_ranking(positions, relevance, group.relevant_patients)
        outcomes.called[np.ix_(positions, fold.classes)] = 1 / count
        outcomes.confidence[positions] = len(fold.findings.rows) / len(fold.findings.labelled) / count
        outcomes.correct[positions] = known.sum() / count
        outcomes.covered[positions] = COVERAGE ** len(known) * known.all()
        outcomes.set_size[positions] = COVERAGE * count


def run_majority_baseline(fold: Fold, outcomes: Outcomes) -> None:
    """Always predict the commonest training diagnosis, and rank the patients who have it first."""
    counts = np.bincount(fold.findings.classes)
    order = np.argsort(-counts, kind="stable")
    commonest = fold.classes[order[: 1 + np.searchsorted(counts[order].cumsum(), COVERAGE * counts.sum())]]
    with_majority = fold.with_any_of(commonest[:1])
    rest = ~np.isin(fold.patients, fold.patients[with_majority])
    for group in fold.query_groups():
        positions = group.positions
        relevance = np.concatenate([_expected_relevance(fold, group, part) for part in (with_majority, rest)])
        outcomes.record_ranking(positions, relevance, group.relevant_patients)
        outcomes.called[positions, commonest[0]] = 1
        outcomes.confidence[positions] = counts.max() / len(fold.findings.labelled)
        outcomes.correct[positions] = commonest[0] in group.classes
        outcomes.covered[positions] = np.isin(group.classes, commonest).all()
        outcomes.set_size[positions] = len(commonest)


def _expected_relevance(fold: Fold, group: QueryGroup, among: Mask) -> Floats:
    """Return the probability of a relevant hit at each rank, if patients and their images are drawn at
    random.
    """
    images = np.bincount(fold.patients[among])
    relevant = np.bincount(fold.patients[among], group.is_relevant[among])
    probabilities = relevant[images > 0] / images[images > 0]
    return np.full(len(probabilities), probabilities.sum() / max(len(probabilities), 1))


def _groups_of_copies(
    retriever: Retriever, fold: Fold, row: int, query: Query, scope: Scope, result: Result
) -> Ints:
    """Return the training patients that a search leaves out, as they have an altered copy of the query."""
    cohort, database = fold.cohort, fold.cohort.database
    assert result.similarity is not None
    is_near = (result.similarity[result.hits[: scope.k]] >= _MIN_SIMILARITY_OF_COPY).any()
    if not database or query.is_series or not is_near:
        return np.arange(0)
    images, original = cohort.images[fold.rows], copies.Original.of_stored(database, int(cohort.images[row]))

    def template(training_row: int) -> Template:
        return previews.template(database, int(images[training_row]))

    _, rows = copies.search(database, retriever, images, query, scope, original, template)
    return distinct(fold.patients[rows])


def _full_ranking(retriever: Retriever, query: Query, scope: Scope, ks: Sequence[int]) -> Result:
    """Rank every patient. Where there is an ANN index, the first k hits are those that it gives a user."""
    groups = retriever.gallery.groups
    full = retriever.search(query, replace(scope, k=int(groups.max()) + 1, exact=True))
    if not retriever.index:
        return full
    results = [retriever.search(query, replace(scope, k=k)) for k in sorted(ks)]
    hits = np.concatenate([each.hits for each in (*results, full)])
    return replace(results[0], hits=hits[np.sort(np.unique(groups[hits], return_index=True)[1])])
