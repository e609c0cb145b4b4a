"""What a join needs to know about an archive."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, Protocol

Level = Literal["image", "series", "study", "patient"]
IdentifierKind = Literal["id", "accession", "study", "series", "patient"]
KeyKind = Literal["path", IdentifierKind]


class Target(NamedTuple):
    """A stored thing that can carry labels, by its row in the archive."""

    level: Level
    id: int


class Match(NamedTuple):
    """A target that bears some identifier. ``owner`` is its patient's row, if known."""

    target: Target
    owner: int | None


class Catalogue(Protocol):
    def sources(self) -> list[str]:
        """The indexed folders, as absolute paths."""

    def located_images(self) -> Iterable[tuple[str, int, int]]:
        """(Absolute resolved path, frame, image row). Identical files share their image rows."""

    def skipped_paths(self) -> Iterable[str]:
        """The absolute paths of the files that could not be indexed."""

    def find(self, kind: IdentifierKind, text: str) -> list[Match]:
        """Everything whose identifier is exactly ``text``."""

    def findings(self) -> list[str]:
        """The labels already stored."""
