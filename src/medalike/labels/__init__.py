"""Reads label tables, and decides what they say about which stored things. Nothing here writes."""

from medalike.labels.catalogue import Catalogue, IdentifierKind, Level, Match, Target
from medalike.labels.labelling import Labelling, LabelReport, Problem
from medalike.labels.options import TableOptions

__all__ = [
    "Catalogue",
    "IdentifierKind",
    "LabelReport",
    "Labelling",
    "Level",
    "Match",
    "Problem",
    "TableOptions",
    "Target",
]
