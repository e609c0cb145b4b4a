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

    def frames(self, path: str) -> dict[int, int] | None:
        """The image row of each frame of the file there. Empty if it was skipped; None if there is none.

        Paths are absolute and resolved. Identical files share their image rows.
        """

    def paths(self, start: str) -> Iterable[str]:
        """The files, indexed or skipped, whose paths begin with ``start``."""

    def located_images(self, start: str) -> Iterable[tuple[str, int, int]]:
        """(Path, frame, image row) for those of them that are indexed, in the order of their paths."""

    def next_characters(self, start: str) -> Iterable[str]:
        """The characters that follow ``start`` in those paths, once each."""

    def find(self, kind: IdentifierKind, text: str) -> list[Match]:
        """Everything whose identifier is exactly ``text``."""

    def findings(self) -> list[str]:
        """The labels already stored."""
