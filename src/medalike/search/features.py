"""From descriptions to the features on which images are compared and classified. Labels play no part."""

import numpy as np

from medalike.arrays import Arrays, Floats
from medalike.descriptors import Descriptions
from medalike.methods import Method
from medalike.search.gallery import in_chunks, sample
from medalike.search.parts import nested, part

_PROJECTION_SAMPLE = 8192


def fit_projection(method: Method, stored: Descriptions) -> Arrays:
    rows = np.arange(len(stored))
    fitted = nested("projection", method.projection.fit(stored.vectors[sample(rows, _PROJECTION_SAMPLE)]))
    if method.vocabulary and stored.patches is not None:
        codes = stored.patches[sample(rows, method.vocabulary.most_images)]
        fitted |= nested("vocabulary", method.vocabulary.fit(codes))
    return fitted


def project(method: Method, fitted: Arrays, described: Descriptions) -> Floats:
    """The features of every image."""
    projection, vocabulary, chunks = part("projection", fitted), part("vocabulary", fitted), []
    for rows in in_chunks(np.arange(len(described))):
        features = [method.projection.apply(projection, described.vectors[rows])]
        if method.vocabulary and described.patches is not None:
            features.append(method.vocabulary.apply(vocabulary, described.patches[rows]))
        chunks.append(np.hstack(features, dtype=np.float32))
    return np.concatenate(chunks)
