"""The one search pipeline: compare, judge, filter, re-rank, keep one hit a patient."""

from functools import cached_property

import numpy as np

from medalike.arrays import Arrays, Floats, Ints, Mask
from medalike.descriptors.descriptions import whole
from medalike.encoders import Dinov2
from medalike.errors import QueryError
from medalike.methods import Method
from medalike.search import feedback, learned, series
from medalike.search.features import project
from medalike.search.gallery import Gallery
from medalike.search.judge import Judge, Sighting, Verdict
from medalike.search.learned import Model
from medalike.search.query import Query, Result, Scope
from medalike.search.ranking import best, best_of_each_group
from medalike.search.regions import CorrelationLocator, Locator, PatchLocator
from medalike.search.votes import vote

_UNLABELLED_SHORTLIST = 500
_SWAY_OF_MARKS = 3.0
"""In a search by region, marks count this many times what the likeness of whole images does."""

_ODDS_OF_A_MARK = 3.0
"""A liked image makes its diagnosis this much more wanted, and an unliked one this much less."""


class Retriever:
    """A method fitted to a gallery. It changes nothing as it searches, so threads may share it."""

    def __init__(
        self, method: Method, gallery: Gallery, projection: Arrays, features: Floats, judgement: Arrays
    ) -> None:
        self.method = method
        self.gallery = gallery
        self.chosen_columns: Ints | None = judgement.get(f"models.{learned.WHOLE}.columns")
        """What the method's selector chose, if it has one and labels to choose by."""
        self._projection = projection
        self.features = features
        self._judge = Judge(method, gallery, judgement)

    def search(self, query: Query, scope: Scope) -> Result:
        groups = self.gallery.groups
        others = ~np.isin(groups, query.own_groups)
        others[query.copies] = False
        # Copies carry the query's own labels, whoever they are filed under.
        own_groups = np.union1d(
            query.own_groups, groups[query.copies[self.gallery.is_labelled[query.copies]]]
        )
        model = self._judge.model_without(own_groups)
        selecting = None if scope.visual else model
        seen = self._compare(query, others, own_groups, selecting)
        verdict = self._judge.verdict(seen, model) if seen else Verdict()

        wanted = self._wanted(scope, has_image=seen is not None)
        eligible = wanted if scope.same_patient else wanted & others
        rows: Ints = np.flatnonzero(eligible)
        similarity = seen.similarity if seen else None
        scores = self._refined(similarity, scope, selecting)
        words = scope.words.gains(rows) if scope.words else 0
        chances = verdict.learned_chances
        pairings = self._pairings(seen)
        boxes: dict[int, Floats] = {}
        if query.region and len(rows):
            swayed = scores + (_SWAY_OF_MARKS - 1) * (scores - (0 if similarity is None else similarity))
            scores = self._locator.context_weight * swayed + words
            located = self._locator.locate(query.region, rows, scores, scope.k)
            rows, boxes = located.rows, dict(zip(located.rows.tolist(), located.boxes, strict=True))
            scores[rows] += located.similarity
            if chances is not None:  # the cases with a like lesion have a say in which diagnosis leads
                chances = chances * np.nan_to_num(np.exp(vote(self.gallery, scores, own_groups)))
        else:
            scores = scores + words
            if pairings:
                scores += pairings.gains(scores, rows)
        if selecting and chances is not None:
            scores += self._bonus(chances, selecting, scope, scores, rows)

        hits = self._pick(scores, rows, query, scope, is_series=pairings is not None)
        if pairings and not query.region:
            hits = pairings.shown(hits, scores, eligible)
        return Result(
            hits=hits,
            scores=scores,
            similarity=similarity,
            boxes=boxes,
            slice_matches=pairings.matches(hits) if pairings else {},
            familiar=verdict.familiar,
            differential=verdict.differential,
            left_out=int(np.count_nonzero(wanted & ~eligible)),
            messages=verdict.messages,
        )

    def _compare(self, query: Query, others: Mask, own_groups: Ints, model: Model | None) -> Sighting | None:
        if query.slices is None:
            return None
        features = np.concatenate(list(project(self.method, self._projection, query.slices)))
        by_slice = self._similarities(features, model)
        similarity = series.series_similarity(by_slice, self.gallery.series_of_rows)
        return Sighting(whole(query.slices.vectors), features, by_slice, similarity, others, own_groups)

    def _similarities(self, features: Floats, model: Model | None) -> Floats:
        """Each of `features` against every stored row."""
        stored = model.select(self.features) if model else self.features
        return self.method.ranker.similarities(model.select(features) if model else features, stored)

    def _wanted(self, scope: Scope, *, has_image: bool) -> Mask:
        """The rows that meet the filter and the words, and that the user has not yet judged."""
        groups, marked = self.gallery.groups, np.r_[scope.liked, scope.unliked]
        wanted = (
            ~np.isin(np.arange(len(groups)), marked)
            if scope.same_patient
            else ~np.isin(groups, groups[marked])
        )
        if scope.allowed is not None:
            wanted &= scope.allowed
        if scope.words:
            wanted &= scope.words.admitted(alone=not has_image and not len(scope.liked))
        return wanted

    def _refined(self, similarity: Floats | None, scope: Scope, model: Model | None) -> Floats:
        marked = np.r_[scope.liked, scope.unliked]
        if len(marked):
            return feedback.refine(
                similarity, marked, self._similarities(self.features[marked], model), len(scope.liked)
            )
        return np.zeros(len(self.features), np.float32) if similarity is None else similarity

    def _bonus(self, chances: Floats, model: Model, scope: Scope, scores: Floats, rows: Ints) -> Floats:
        """What each row gains for its diagnoses; an unlabelled one, for those that it is likely to have."""
        findings = self.gallery.findings
        if len(scope.liked) or len(scope.unliked):
            marks = sum(
                sign * self._diagnoses(marked, model)
                for sign, marked in ((1, scope.liked), (-1, scope.unliked))
            )
            chances = chances * _ODDS_OF_A_MARK ** np.clip(marks, -20, 20)
            chances /= chances.sum()
        by_diagnosis = self.method.ranker.bonus(chances).astype(np.float32)
        bonus = np.zeros(len(scores), np.float32)
        np.maximum.at(bonus, findings.rows, by_diagnosis[findings.classes])
        guessed = best(scores, rows[~self.gallery.is_labelled[rows]], _UNLABELLED_SHORTLIST)
        bonus[guessed] = np.minimum(model.chances(self.features[guessed]) @ by_diagnosis, by_diagnosis.max())
        return bonus

    def _diagnoses(self, rows: Ints, model: Model) -> Floats:
        """How many of the rows have each diagnosis, or are expected to."""
        unlabelled = rows[~self.gallery.is_labelled[rows]]
        known = self.gallery.findings.table(np.sort(rows)).sum(axis=0)
        return np.asarray(known + model.chances(self.features[unlabelled]).sum(axis=0))

    def _pick(self, scores: Floats, rows: Ints, query: Query, scope: Scope, *, is_series: bool) -> Ints:
        if not scope.same_patient:
            return best_of_each_group(scores, rows, self.gallery.groups, scope.k)
        if len(query.copies):
            scores[query.copies] += scores.max() - scores[query.copies].min() + 1e-3
        if is_series:
            return best_of_each_group(scores, rows, self.gallery.series_of_rows, scope.k)
        return best(scores, rows, scope.k)

    def _pairings(self, seen: Sighting | None) -> series.Pairings | None:
        if seen is None or len(seen.by_slice) == 1:
            return None
        return series.Pairings(self.gallery, self.features, seen.features, seen.by_slice)

    @cached_property
    def _locator(self) -> Locator:
        gallery, descriptor = self.gallery, self.method.descriptor
        if isinstance(descriptor, Dinov2) and gallery.stored.patches is not None:
            return PatchLocator(descriptor, gallery.stored.patches, gallery.groups)
        if gallery.preview is None:
            raise QueryError("This gallery has neither patches nor previews; search without a region.")
        return CorrelationLocator(gallery.preview, gallery.groups)
