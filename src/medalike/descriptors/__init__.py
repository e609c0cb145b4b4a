"""Descriptors turn one picture into one vector, without labels."""

from medalike.descriptors.base import Descriptor, Stage
from medalike.descriptors.descriptions import Descriptions

__all__ = ["Descriptions", "Descriptor", "Stage"]
