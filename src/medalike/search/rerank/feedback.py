"""Relevance feedback: moves a search towards the images that the user liked, and away from the others.

As in Rocchio's algorithm (1971), a weighted sum of the marked images is added to the query. Here the
weights come from kernel ridge regression on the marks, with the query's own scores as the prior, so a
mark counts as much as it surprises.
"""

from dataclasses import replace

import numpy as np

from medalike.arrays import Mask
from medalike.search.comparison import similarities
from medalike.search.query import Query, Scope
from medalike.search.rerank.base import Candidates, Reranker

_RIDGE = 0.5
_UNLIKED_TARGET = -0.5


class RelevanceFeedback(Reranker):
    """Marked images, and by default their patients, are no longer candidates."""

    def applies(self, query: Query, scope: Scope) -> bool:
        return len(scope.marked) > 0

    def narrow(self, eligible: Mask, query: Query, scope: Scope) -> None:
        if scope.same_patient:
            eligible[scope.marked] = False
        else:
            eligible &= self.gallery.outside(self.gallery.groups[scope.marked])

    def rerank(self, candidates: Candidates) -> Candidates:
        scope, scores, ranker = candidates.scope, candidates.scores, self.method.ranker
        columns = candidates.columns
        marked = self.features[scope.marked]
        targets = np.where(np.arange(len(marked)) < len(scope.liked), 1.0, _UNLIKED_TARGET)
        kernel = similarities(ranker, marked, marked, columns) + _RIDGE * np.eye(len(marked))
        weights = np.linalg.solve(kernel, targets - scores[scope.marked]).astype(np.float32)
        [gains] = similarities(ranker, marked, self.features, columns, weights)
        return replace(candidates, scores=np.asarray(scores + gains, np.float32))
