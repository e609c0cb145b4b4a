"""Finds the place in each stored image that is most like a region of the query."""

from medalike.search.regions.correlation import CorrelationLocator
from medalike.search.regions.locator import Located, Locator
from medalike.search.regions.patches import PatchLocator

__all__ = ["CorrelationLocator", "Located", "Locator", "PatchLocator"]
