"""The search pipeline. It needs no store: `fit(method, gallery)` gives a retriever."""

from medalike.search.fitting import fit
from medalike.search.gallery import Findings, Gallery
from medalike.search.query import Candidate, Query, Region, Result, Scope
from medalike.search.retriever import Retriever

__all__ = ["Candidate", "Findings", "Gallery", "Query", "Region", "Result", "Retriever", "Scope", "fit"]
