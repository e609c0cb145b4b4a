"""The images as a method sees them."""

from dataclasses import dataclass

from medalike.arrays import Floats
from medalike.audit.records import Entry
from medalike.methods import Method
from medalike.search import Gallery


@dataclass(frozen=True)
class Evidence:
    method: Method
    gallery: Gallery
    """Its groups hold a patient together with all copies, so that no image vouches for itself."""
    features: Floats
    entries: list[Entry]
