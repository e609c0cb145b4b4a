"""Descriptors turn one picture into one vector, without labels."""

from medalike.descriptors.base import Descriptor, Stage

__all__ = ["Descriptor", "Stage"]
