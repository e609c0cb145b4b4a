"""Scores diagnoses by the nearest patients, where no classifier can be learned."""

import numpy as np

from medalike.arrays import Floats, Ints
from medalike.search.gallery import Gallery
from medalike.search.ranking import best_of_each_group

_VOTERS = 100
_WEIGHTS = 1 / (np.arange(_VOTERS) + 4.0) ** 2


def vote(gallery: Gallery, similarity: Floats, own_groups: Ints) -> Floats:
    """The log of each diagnosis's votes; NaN for one that only the query's own groups have.

    Votes go by rank, so they mean the same for every method.
    """
    findings, groups = gallery.findings, gallery.groups
    others = findings.labelled[~np.isin(groups[findings.labelled], own_groups)]
    voters = best_of_each_group(similarity, others, groups, _VOTERS)
    order = np.argsort(voters)
    votes = _WEIGHTS[order] @ findings.table(voters[order])
    return np.where(gallery.patients_by_diagnosis(own_groups) > 0, np.log(votes + _WEIGHTS[-1] / 2), np.nan)
