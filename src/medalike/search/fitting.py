"""Everything that a search learns from its gallery. Queries play no part in it."""

from collections.abc import Iterator

import numpy as np

from medalike.arrays import Arrays, Floats, Ints
from medalike.methods import Method
from medalike.search import familiarity
from medalike.search.calibration import calibrate
from medalike.search.gallery import Gallery, Vectors, in_chunks, sample
from medalike.search.learned import fit_models
from medalike.search.parts import nested
from medalike.search.retriever import Retriever
from medalike.search.votes import vote

_PROJECTION_SAMPLE = 8192
_TRIAL_QUERIES = 400


def fit(method: Method, gallery: Gallery) -> Retriever:
    """A retriever held in memory. An archive takes the same steps, and saves what each gives."""
    projection = fit_projection(method, gallery.vectors)
    features = np.concatenate(list(project(method, projection, gallery.vectors)))
    return Retriever(method, gallery, projection, features, fit_judgement(method, gallery, features))


def fit_projection(method: Method, vectors: Vectors) -> Arrays:
    return method.projection.fit(vectors[sample(np.arange(len(vectors)), _PROJECTION_SAMPLE)])


def project(method: Method, projection: Arrays, vectors: Vectors) -> Iterator[Floats]:
    """The features of every image, a few thousand at a time."""
    for rows in in_chunks(np.arange(len(vectors))):
        yield np.asarray(method.projection.apply(projection, vectors[rows]), np.float32)


def fit_judgement(method: Method, gallery: Gallery, features: Floats) -> Arrays:
    """What depends on labels and patients: the models, their calibration, and the limits of the familiar."""
    everything, labelled = np.arange(len(features)), gallery.findings.labelled
    scale = familiarity.fit_scale(gallery)
    fitted = {"scale": scale} | nested("models", fit_models(method, gallery, features))

    def trials(rows: Ints) -> Iterator[tuple[int, Floats]]:
        for row in sample(rows, _TRIAL_QUERIES):
            yield row, method.ranker.similarity(features[row], features)

    def limit(rows: Ints) -> Arrays:
        groups = gallery.groups[rows]
        if len(np.unique(groups)) < familiarity.FEWEST_PATIENTS:
            return {}
        remoteness = []
        for row, similarity in trials(rows):
            vector, others = gallery.vectors[np.array([row])][0], rows[groups != gallery.groups[row]]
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
