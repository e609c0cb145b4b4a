"""Everything that a search learns from its gallery. Queries play no part in it."""

from collections.abc import Iterator

import numpy as np

from medalike.arrays import Arrays, Floats, Ints
from medalike.methods import Method
from medalike.search import familiarity
from medalike.search.calibration import HeldOut, calibrate
from medalike.search.features import fit_projection, project
from medalike.search.gallery import Gallery, in_chunks, sample
from medalike.search.learned import fit_models, fold_of_group
from medalike.search.parts import nested
from medalike.search.retriever import Retriever
from medalike.search.votes import vote

_TRIAL_QUERIES = 400


def fit(method: Method, gallery: Gallery, *, for_stored_queries: bool = True) -> Retriever:
    """A retriever held in memory. An archive takes the same steps, and saves what each gives.

    If no query will be of a stored patient, `for_stored_queries=False` saves two thirds of the fitting.
    """
    projection = fit_projection(method, gallery.stored)
    features = np.concatenate(list(project(method, projection, gallery.stored)))
    judgement = fit_judgement(method, gallery, features, for_stored_queries=for_stored_queries)
    return Retriever(method, gallery, projection, features, judgement)


def fit_judgement(
    method: Method, gallery: Gallery, features: Floats, *, for_stored_queries: bool = True
) -> Arrays:
    """What depends on labels and patients: the models, their calibration, and the limits of the familiar."""
    everything, labelled = np.arange(len(features)), gallery.findings.labelled
    scale = familiarity.fit_scale(gallery)
    fitted = {"scale": scale} | nested(
        "models", fit_models(method, gallery, features, for_stored_queries=for_stored_queries)
    )

    def trials(rows: Ints) -> Iterator[tuple[int, Floats]]:
        for some in in_chunks(sample(rows, _TRIAL_QUERIES), 32):
            yield from zip(some.tolist(), method.ranker.similarities(features[some], features), strict=True)

    def limit(rows: Ints, fewest: int) -> Arrays:
        groups = gallery.groups[rows]
        if (patients := len(np.unique(groups))) < fewest:
            return {}
        remoteness = []
        for row, similarity in trials(rows):
            vector, others = gallery.stored.vectors[np.array([row])][0], rows[groups != gallery.groups[row]]
            remoteness.append(familiarity.remoteness(gallery, scale, vector, similarity, others))
        return familiarity.fit_limit(remoteness, patients)

    fitted |= nested("stored", limit(everything, familiarity.FEWEST_PATIENTS))
    if len(labelled) < len(everything) and "stored.limit" in fitted:
        fitted |= nested("labelled", limit(labelled, 2))
    if len(labelled):
        rows = sample(labelled, _TRIAL_QUERIES)
        votes = np.array(
            [vote(gallery, similarity, gallery.groups[[row]]) for row, similarity in trials(rows)]
        )
        groups = gallery.groups[rows]
        held_out = HeldOut(votes, gallery.findings.table(rows), groups, fold_of_group(gallery.groups)[groups])
        exclusive = gallery.findings.are_exclusive
        # Shares of the vote say more than a calibration on a handful of patients would.
        fewest = familiarity.FEWEST_PATIENTS if exclusive else 1
        fitted |= nested("votes", calibrate(held_out, exclusive=exclusive, fewest=fewest))
    return fitted
