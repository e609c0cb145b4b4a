"""Everything that a search learns from its gallery. Queries play no part in it."""

from collections.abc import Iterator

import numpy as np

from medalike.arrays import Arrays, Floats, Ints
from medalike.methods import Method
from medalike.search import familiarity
from medalike.search.calibration import calibrate
from medalike.search.features import fit_projection, project
from medalike.search.gallery import Gallery, in_chunks, sample
from medalike.search.learned import fit_models
from medalike.search.parts import nested
from medalike.search.retriever import Retriever
from medalike.search.votes import vote

_TRIAL_QUERIES = 400


def fit(method: Method, gallery: Gallery) -> Retriever:
    """A retriever held in memory. An archive takes the same steps, and saves what each gives."""
    projection = fit_projection(method, gallery.stored)
    features = np.concatenate(list(project(method, projection, gallery.stored)))
    return Retriever(method, gallery, projection, features, fit_judgement(method, gallery, features))


def fit_judgement(method: Method, gallery: Gallery, features: Floats) -> Arrays:
    """What depends on labels and patients: the models, their calibration, and the limits of the familiar."""
    everything, labelled = np.arange(len(features)), gallery.findings.labelled
    scale = familiarity.fit_scale(gallery)
    fitted = {"scale": scale} | nested("models", fit_models(method, gallery, features))

    def trials(rows: Ints) -> Iterator[tuple[int, Floats]]:
        for some in in_chunks(sample(rows, _TRIAL_QUERIES), 32):
            yield from zip(some.tolist(), method.ranker.similarities(features[some], features), strict=True)

    def limit(rows: Ints) -> Arrays:
        groups = gallery.groups[rows]
        if len(np.unique(groups)) < familiarity.FEWEST_PATIENTS:
            return {}
        remoteness = []
        for row, similarity in trials(rows):
            vector, others = gallery.stored.vectors[np.array([row])][0], rows[groups != gallery.groups[row]]
            remoteness.append(familiarity.remoteness(gallery, scale, vector, similarity, others))
        return familiarity.fit_limit(remoteness)

    fitted |= nested("stored", limit(everything))
    if len(labelled) < len(everything):
        fitted |= nested("labelled", limit(labelled))
    if len(labelled):
        rows = sample(labelled, _TRIAL_QUERIES)
        votes = np.array(
            [vote(gallery, similarity, gallery.groups[[row]]) for row, similarity in trials(rows)]
        )
        truth, exclusive = gallery.findings.table(rows), gallery.findings.are_exclusive
        fitted |= nested("votes", calibrate(votes, truth, gallery.groups[rows], exclusive=exclusive))
    return fitted
