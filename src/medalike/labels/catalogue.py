"""The read-only view of an archive that a join needs. The store implements it."""

from collections.abc import Callable
from typing import Literal, NamedTuple, Protocol

from medalike.labels.paths.stored import PathCatalogue

Level = Literal["image", "series", "study", "patient"]
IdentifierKind = Literal["id", "accession", "study", "series", "patient"]
KeyKind = Literal["path", IdentifierKind]


class Target(NamedTuple):
    """An image, series, study or patient that can carry labels, identified by its row id in the archive."""

    level: Level
    id: int


class Match(NamedTuple):
    """A target that has a given identifier, with the row id of its patient if that is known."""

    target: Target
    patient: int | None
    is_from: Callable[[str], bool] | None = None
    """For a patient, tells whether a name is that of their id's issuer, or of their institution."""


class Catalogue(PathCatalogue, Protocol):
    """Looks up an archive's identifiers and labels, as well as its paths."""

    def find(self, kind: IdentifierKind, text: str) -> list[Match]:
        """Returns every target whose identifier of this kind is exactly `text`."""

    def has_header_id(self, path: str) -> bool:
        """Returns whether this file, or one in this folder, has a patient id in its header."""

    def is_header_id(self, patient_id: str, path: str | None = None) -> bool:
        """Returns whether a file has this id in its header: any, or this file, or one in this folder."""

    def findings(self) -> list[str]:
        """Returns the distinct labels that are already stored."""
