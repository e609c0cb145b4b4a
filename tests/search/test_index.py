import tracemalloc
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from galleries import METHOD, patients

from medalike.encoders import Embeddings
from medalike.methods import load_method
from medalike.records import Box
from medalike.search import Findings, Gallery, Query, Region, Scope, comparison, fit
from medalike.search.ann import index, searching, series
from medalike.search.rerank.region import RegionMatch

STORED = patients([1500, 1000, 450, 50], images=4)
ASKED = patients([10, 10, 10, 10], seed=5, images=1).vectors
ROWS = np.arange(len(STORED.groups))
# The last patients' images are one long series, which could fill a shortlist on its own.
GROUPS = np.minimum(STORED.groups, 2700)
LOT = np.random.default_rng(0).random(len(ROWS))


@pytest.fixture(autouse=True)
def small_efforts(monkeypatch):
    """In proportion to this gallery."""
    monkeypatch.setattr(searching, "_CAREFUL", searching._CAREFUL._replace(codes=200))
    monkeypatch.setattr(searching, "_ROUGH", searching._ROUGH._replace(codes=400))
    monkeypatch.setattr(searching, "_FEW_ROWS", 50)
    monkeypatch.setattr(series, "MIN_ROWS", 0)


@pytest.fixture(autouse=True)
def comparisons(monkeypatch):
    """Those made so far. What they leave unset would win any ranking that read it."""
    made, begin = [], searching.AnnComparison.__init__

    def begin_poisoned(self, *arguments):
        begin(self, *arguments)
        self.similarity[:] = 99
        made.append(self)

    monkeypatch.setattr(searching.AnnComparison, "__init__", begin_poisoned)
    return made


@pytest.fixture(scope="module")
def retriever():
    findings = Findings.of((row, f"d{c}") for row, c in enumerate(STORED.classes) if STORED.groups[row] % 4)
    gallery = Gallery(Embeddings(STORED.vectors), GROUPS, findings)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(index, "MIN_ROWS", 0)
        return fit(replace(METHOD, classifier=replace(METHOD.classifier, landmarks=32)), gallery)


def both_ways(retriever, query, scope):
    return retriever.search(query, scope), retriever.search(query, replace(scope, exact=True))


@pytest.mark.parametrize(
    "scope",
    [
        Scope(),
        Scope(visual=True),
        Scope(same_patient=True),
        Scope(k=1),
        Scope(k=200),
        Scope(allowed=LOT < 0.1),
        Scope(allowed=LOT < 0.001),
        Scope(allowed=STORED.classes >= 2),
        Scope(allowed=STORED.groups % 4 == 0),
        Scope(allowed=LOT < 0),
    ],
    ids=[
        "plain",
        "visual",
        "same patient",
        "one",
        "many",
        "a tenth",
        "few",
        "other labels",
        "unlabelled",
        "none",
    ],
)
def test_the_index_finds_what_reading_every_row_does(retriever, scope):
    found = wanted = 0
    for vector in ASKED:
        quick, exact = both_ways(retriever, Query(Embeddings(vector[None])), scope)
        assert len(quick.hits) == len(exact.hits)
        assert scope.allowed is None or scope.allowed[quick.hits].all()
        np.testing.assert_allclose(quick.similarity[quick.hits], exact.similarity[quick.hits], atol=1e-5)
        shared = np.intersect1d(quick.hits, exact.hits)
        np.testing.assert_allclose(quick.scores[shared], exact.scores[shared], atol=1e-4)
        found, wanted = found + len(shared), wanted + len(exact.hits)
    assert found >= 0.99 * wanted


def test_it_reads_few_rows_and_predicts_alike(retriever, comparisons):
    results = [both_ways(retriever, Query(Embeddings(vector[None])), Scope()) for vector in ASKED]
    assert np.median([each._is_known.mean() for each in comparisons]) < 0.2
    assert all(quick.familiar == exact.familiar for quick, exact in results)
    pairs = [
        pair for quick, exact in results for pair in zip(quick.differential, exact.differential, strict=False)
    ]
    # A missed neighbour moves the out-of-distribution rank, which flattens the most unusual queries.
    assert np.mean([abs(quick.probability - exact.probability) < 0.01 for quick, exact in pairs]) > 0.95
    for quick, exact in (pair for pair in results if pair[0].differential):
        shown = np.concatenate([each.closest for each in quick.differential])
        shared = np.intersect1d(shown, np.concatenate([each.closest for each in exact.differential]))
        np.testing.assert_allclose(quick.scores[shared], exact.scores[shared], atol=1e-4)
    assert np.mean([quick.closest[0] == exact.closest[0] for quick, exact in pairs]) > 0.9
    assert retriever.search(Query(Embeddings(ASKED[:1] + 9)), Scope()).familiar is False


def test_a_poor_first_look_does_not_make_an_image_unfamiliar(retriever, monkeypatch):
    monkeypatch.setattr(searching, "_ROUGH", searching._ROUGH._replace(codes=1, slack=-12))
    noise = np.random.default_rng(1).normal(size=ASKED.shape) * np.linspace(0.5, 1.5, len(ASKED))[:, None]
    results = [both_ways(retriever, Query(Embeddings(each[None])), Scope()) for each in ASKED + noise]
    assert {exact.familiar for _, exact in results} == {True, False}
    assert all(quick.familiar for quick, exact in results if exact.familiar)


@pytest.mark.parametrize("row", [5, len(ROWS) - 1])
def test_a_stored_query_never_meets_its_own_patient(retriever, row):
    query = Query(Embeddings(STORED.vectors[[row]]), GROUPS[[row]], np.array([row]))
    quick, exact = both_ways(retriever, query, Scope())
    shown = np.concatenate([quick.hits, *(each.closest for each in quick.differential)])
    assert GROUPS[row] not in GROUPS[shown]
    assert len(set(GROUPS[quick.hits])) == 10
    assert quick.left_out == exact.left_out == np.count_nonzero(GROUPS[row] == GROUPS)
    assert retriever.search(query, Scope(same_patient=True)).hits[0] == row


def test_feedback_reads_every_row(retriever):
    quick, exact = both_ways(retriever, Query(Embeddings(ASKED[:1])), Scope(liked=np.array([9000])))
    np.testing.assert_array_equal(quick.scores, exact.scores)


@pytest.mark.parametrize(
    "scope",
    [Scope(), Scope(same_patient=True), Scope(allowed=LOT < 0.3), Scope(allowed=LOT < 0.002)],
    ids=["plain", "same patient", "some slices", "few"],
)
def test_the_index_gives_a_series_the_hits_scores_and_slices_of_an_exact_search(
    retriever, comparisons, scope
):
    for vectors in patients([1, 1, 1], seed=7, images=9).vectors.reshape(3, 9, -1):
        quick, exact = both_ways(retriever, Query(Embeddings(vectors)), scope)
        assert quick.hits.tolist() == exact.hits.tolist()
        np.testing.assert_allclose(quick.scores[quick.hits], exact.scores[exact.hits], atol=1e-4)
        for hit in quick.hits.tolist():
            np.testing.assert_allclose(quick.slice_matches[hit], exact.slice_matches[hit], atol=1e-4)
        assert quick.differential[0].closest.tolist() == exact.differential[0].closest.tolist()
    assert comparisons[0]._is_known.mean() < 0.5


def test_a_region_is_sought_in_the_nearest_rows_that_the_index_gives(retriever, monkeypatch):
    monkeypatch.setattr(RegionMatch, "nearest_rows", 500)
    looked_at = []

    def locate(region, rows, prior, k):
        looked_at.append(rows)
        return rows, np.zeros(len(rows)), np.zeros((len(rows), 4))

    monkeypatch.setattr(RegionMatch, "_locator", SimpleNamespace(context_weight=0.15, locate=locate))
    query = Query(Embeddings(ASKED[:1]), region=Region(np.zeros((9, 9), np.uint8), Box(1, 1, 4, 4)))
    quick, exact = both_ways(retriever, query, Scope())
    assert np.isin(np.argsort(-exact.similarity)[:500], looked_at[0]).mean() > 0.98
    assert len(looked_at[0]) < len(looked_at[1]) / 3
    closest = quick.differential[-1].closest
    np.testing.assert_allclose(quick.scores[closest], exact.scores[closest], atol=1e-4)
    assert quick.hits.tolist() == exact.hits.tolist()


def test_many_marks_need_no_row_of_similarities_each(retriever, monkeypatch):
    monkeypatch.setattr(comparison, "_ROWS_AT_ONCE", 256)
    monkeypatch.setattr(comparison, "_MIN_ROWS_FOR_THREADS", 0)
    marks = ROWS[:8000:40]
    tracemalloc.start()
    try:
        hits = retriever.search(Query(None), Scope(liked=marks[:100], unliked=marks[100:])).hits
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(hits) == 10
    assert peak < 4 * len(marks) * len(ROWS) / 2


def test_only_a_large_gallery_of_centred_cosines_is_indexed():
    assert index.is_worth_indexing(METHOD, 50_000, 512)
    assert not index.is_worth_indexing(METHOD, 49_999, 512)
    assert not index.is_worth_indexing(METHOD, 50_000, 8)
    assert not any(
        index.is_worth_indexing(load_method(name), 10**6, 512) for name in ("mdct-svm", "encoder:selector=mi")
    )
