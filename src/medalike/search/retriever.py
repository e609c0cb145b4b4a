"""The one search pipeline: compare, judge, re-rank, keep one hit a patient."""

from dataclasses import dataclass

import numpy as np

from medalike.arrays import Arrays, Floats, Ints, Mask
from medalike.methods import Method
from medalike.search import calibration, familiarity, learned
from medalike.search.gallery import Gallery
from medalike.search.learned import Model
from medalike.search.parts import part
from medalike.search.query import Candidate, Query, Result, Scope
from medalike.search.ranking import best, best_of_each_group
from medalike.search.votes import vote

LISTED_DIAGNOSES = 10
"""Closest cases are found for this many diagnoses."""

_CLOSEST_CASES = 3
_UNLABELLED_SHORTLIST = 500
_OFTEN_UNSEEN = 0.1


@dataclass(frozen=True)
class _Opinion:
    chances: Floats
    calibrated: Arrays
    classifier: Model | None


class Retriever:
    """A method fitted to a gallery. It changes nothing as it searches, so threads may share it."""

    def __init__(
        self, method: Method, gallery: Gallery, projection: Arrays, features: Floats, judgement: Arrays
    ) -> None:
        self.method = method
        self.gallery = gallery
        self._projection = projection
        self._features = features
        self._judgement = judgement
        self._folds = learned.fold_of_group(gallery.groups)
        models = [part(f"models.{fold}", judgement) for fold in range(learned.FOLDS + 1)]
        self._models = [Model(method, fitted, len(gallery.findings.names)) for fitted in models if fitted]
        self._unlabelled = np.ones(len(features), bool)
        self._unlabelled[gallery.findings.rows] = False

    @property
    def chosen_columns(self) -> Ints | None:
        """What the method's selector chose, if it has one and labels to choose by."""
        return self._judgement.get(f"models.{learned.WHOLE}.columns")

    def search(self, query: Query, scope: Scope) -> Result:
        groups = self.gallery.groups
        others = ~np.isin(groups, query.own_groups)
        others[query.copies] = False
        # Copies carry the query's own labels, whoever they are filed under.
        own_groups = np.union1d(query.own_groups, groups[query.copies[~self._unlabelled[query.copies]]])
        model = self._model_without(own_groups)
        features = self.method.projection.apply(self._projection, query.vector[None])[0]
        similarity = self._similarity(features, None if scope.visual else model)

        messages: list[str] = []
        familiar = self._is_familiar(query, similarity, others, "stored")
        opinion = None
        if familiar is False:
            messages.append("This image is unlike anything stored, so there is no differential.")
        elif self._is_familiar(query, similarity, others & ~self._unlabelled, "labelled") is False:
            messages.append("No labelled image is like this one, so there is no differential.")
        elif self.gallery.patients_by_diagnosis(own_groups).any():
            opinion = self._opinion(features, similarity, own_groups, model)
            messages += self._caveats(opinion, familiar)

        wanted = np.ones(len(groups), bool) if scope.allowed is None else scope.allowed
        eligible = wanted if scope.same_patient else wanted & others
        scores = similarity.copy()
        if opinion and opinion.classifier and not scope.visual:
            scores += self._bonus(opinion, opinion.classifier, similarity, eligible)
        if scope.same_patient:
            scores[query.copies] = max(scores.max(), 1) + 1e-3
            hits = best(scores, np.flatnonzero(eligible), scope.k)
        else:
            hits = best_of_each_group(scores, np.flatnonzero(eligible), groups, scope.k)
        return Result(
            hits=hits,
            scores=scores,
            similarity=similarity,
            familiar=familiar,
            differential=self._differential(opinion, similarity, own_groups) if opinion else [],
            left_out=int(np.count_nonzero(wanted & ~eligible)),
            messages=messages,
        )

    def _model_without(self, own_groups: Ints) -> Model | None:
        """A model that never saw these groups' labels, if there is one."""
        folds = np.unique(self._folds[own_groups[np.isin(own_groups, self.gallery.supporters[0])]])
        if not self._models or len(folds) > 1:
            return None
        return self._models[folds[0] if len(folds) else learned.WHOLE]

    def _similarity(self, features: Floats, model: Model | None) -> Floats:
        if model:
            return self.method.ranker.similarity(model.select(features), model.select(self._features))
        return self.method.ranker.similarity(features, self._features)

    def _is_familiar(self, query: Query, similarity: Floats, among: Mask, kind: str) -> bool | None:
        limit, rows = self._judgement.get(f"{kind}.limit"), np.flatnonzero(among)
        if limit is None or not len(rows):
            return None
        scale = self._judgement["scale"]
        return bool(familiarity.remoteness(self.gallery, scale, query.vector, similarity, rows) <= limit)

    def _opinion(
        self, features: Floats, similarity: Floats, own_groups: Ints, model: Model | None
    ) -> _Opinion:
        if model and model.calibration:
            scores, calibrated = model.scores(features[None])[0], model.calibration
        else:
            model = None
            scores, calibrated = vote(self.gallery, similarity, own_groups), part("votes", self._judgement)
        return _Opinion(calibration.probabilities(calibrated, scores), calibrated, model)

    def _caveats(self, opinion: _Opinion, familiar: bool | None) -> list[str]:
        caveats = []
        if self.method.classifier and not self._models:
            caveats.append(
                f"Too few labels to learn from (most diagnoses need {learned.FEWEST_PATIENTS} patients, "
                "and there must be two), so hits go by appearance and vote."
            )
        if (unseen := float(opinion.calibrated["unseen"])) > _OFTEN_UNSEEN:
            caveats.append(
                f"{unseen:.0%} of this archive's patients have a diagnosis that no other has, "
                "so the true one may well be missing from the differential."
            )
        if familiar is None:
            caveats.append("The archive is too small to tell whether this image is of a kind that it knows.")
        return caveats

    def _bonus(self, opinion: _Opinion, model: Model, similarity: Floats, eligible: Mask) -> Floats:
        """An unlabelled image gains what its own predicted diagnoses would, weighted by their chances."""
        findings, by_diagnosis = self.gallery.findings, self.method.ranker.bonus(opinion.chances)
        bonus = np.zeros(len(similarity), np.float32)
        np.maximum.at(bonus, findings.rows, by_diagnosis.astype(np.float32)[findings.classes])
        guessed = best(similarity, np.flatnonzero(eligible & self._unlabelled), _UNLABELLED_SHORTLIST)
        if len(guessed):
            chances = calibration.probabilities(model.calibration, model.scores(self._features[guessed]))
            bonus[guessed] = np.minimum(chances @ by_diagnosis, by_diagnosis.max())
        return bonus

    def _differential(self, opinion: _Opinion, similarity: Floats, own_groups: Ints) -> list[Candidate]:
        findings, groups = self.gallery.findings, self.gallery.groups
        patients = self.gallery.patients_by_diagnosis(own_groups)
        plausible = calibration.not_ruled_out(opinion.calibrated, opinion.chances)
        of_others = ~np.isin(groups[findings.rows], own_groups)
        differential: list[Candidate] = []
        for number in np.argsort(-opinion.chances, kind="stable"):
            if not patients[number]:
                continue
            closest = findings.rows[:0]
            if len(differential) < LISTED_DIAGNOSES:
                rows = findings.rows[of_others & (findings.classes == number)]
                closest = best_of_each_group(similarity, rows, groups, _CLOSEST_CASES)
            chance, name = float(opinion.chances[number]), findings.names[number]
            differential.append(
                Candidate(name, chance, int(patients[number]), bool(plausible[number]), closest)
            )
        return differential
