"""Measures one ranking. It holds one image a patient, so patients are what is counted."""

import numpy as np

from medalike.arrays import Floats

MEASURES = ("precision_at_k", "recall_at_k", "map", "ndcg_at_k", "error_rate", "retrieval_efficiency")
RECALL_LEVELS = np.arange(21) / 20


def measure(relevance: Floats, relevant: int, k: int) -> Floats:
    """The MEASURES of a whole ranking, for a query that has `relevant` patients to find.

    `relevance` is 1 or 0 for each hit. For a random ranking it is the chance of a 1, which gives the
    expected measures without the noise of a draw.
    """
    found, ranks = np.cumsum(relevance), np.arange(1, len(relevance) + 1)
    retrieved = max(1, min(k, len(relevance)))
    right = relevance[:k].sum()
    discounts = 1 / np.log2(np.arange(2, k + 2))
    wanted = max(relevant, 1)
    return np.array(
        [
            right / k,
            right / wanted,
            relevance @ ((found - relevance + 1) / ranks) / wanted,
            relevance[:k] @ discounts[: len(relevance)] / discounts[:wanted].sum(),
            1 - right / retrieved,
            right / (retrieved if retrieved > relevant else wanted),
        ]
    )


def precision_by_recall(relevance: Floats, relevant: int) -> Floats:
    """At each of the RECALL_LEVELS, the best precision at that recall or a higher one."""
    found = np.cumsum(relevance)
    best = np.maximum.accumulate((found / np.arange(1, len(found) + 1))[::-1])[::-1]
    return np.asarray(np.r_[best, 0][np.searchsorted(found, RECALL_LEVELS * relevant - 1e-6)])
