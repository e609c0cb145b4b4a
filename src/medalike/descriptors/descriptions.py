"""What a descriptor makes of several pictures."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from medalike.arrays import Ints


class Rows(Protocol):
    """A matrix. An array will do; a store can fetch the rows on demand."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Ints, /) -> NDArray[Any]: ...


@dataclass(frozen=True)
class Descriptions:
    vectors: Rows
    patches: Rows | None = None
    """Bytes for `medalike.descriptors.patches`, where the descriptor has patches."""

    def __len__(self) -> int:
        return len(self.vectors)

    def __getitem__(self, rows: Ints) -> "Descriptions":
        """These rows, in memory."""
        return Descriptions(self.vectors[rows], None if self.patches is None else self.patches[rows])

    @staticmethod
    def joined(parts: Sequence["Descriptions"]) -> "Descriptions":
        vectors = np.concatenate([whole(part.vectors) for part in parts], dtype=np.float32)
        patches = [whole(part.patches) for part in parts if part.patches is not None]
        return Descriptions(vectors, np.concatenate(patches) if patches else None)


def whole(rows: Rows) -> NDArray[Any]:
    return rows if isinstance(rows, np.ndarray) else rows[np.arange(len(rows))]
