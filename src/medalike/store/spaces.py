"""The vectors of each descriptor."""

import json
from dataclasses import dataclass

import numpy as np

from medalike.arrays import Floats, Ints
from medalike.descriptors import Descriptor
from medalike.imaging import DISPLAY_VERSION
from medalike.store.database import Database

_COLUMNS = "id, fingerprint, precision, method, encoder, revision"


@dataclass(frozen=True)
class Space:
    id: int
    fingerprint: str
    precision: str
    method: str
    """The name by which the user last asked for it, with its options."""
    encoder: str | None
    revision: str


def fingerprint(descriptor: Descriptor) -> str:
    return f"{descriptor.fingerprint} display {DISPLAY_VERSION}"


def all_spaces(database: Database) -> list[Space]:
    return [Space(*row) for row in database.execute(f"SELECT {_COLUMNS} FROM spaces ORDER BY id")]


def find_space(database: Database, descriptor: Descriptor) -> Space | None:
    return next(
        (space for space in all_spaces(database) if space.fingerprint == fingerprint(descriptor)), None
    )


def add_space(database: Database, descriptor: Descriptor, method: str, encoder: str | None) -> int:
    """Returns the descriptor's space, new or not."""
    return int(
        database.value(
            "INSERT INTO spaces (fingerprint, precision, method, encoder, revision) VALUES (?, ?, ?, ?, '0') "
            "ON CONFLICT (fingerprint) DO UPDATE SET method = excluded.method, encoder = excluded.encoder "
            "RETURNING id",
            *(fingerprint(descriptor), descriptor.precision, method, encoder),
        )
    )


def revise_spaces(database: Database) -> None:
    """To be called whenever images come into sight, or leave it."""
    database.revise()
    database.execute("UPDATE spaces SET revision = ?", database.revision)


def described_images(database: Database, space: Space) -> Ints:
    """The ids of the images that have a vector in this space, ascending."""
    rows = database.execute(
        "SELECT image FROM vectors JOIN lineage USING (image) WHERE space = ? ORDER BY image", space.id
    )
    return np.fromiter((image for (image,) in rows), np.int64)


class StoredVectors:
    """The vectors of `images`, read from the database as they are asked for."""

    def __init__(self, database: Database, space: Space, images: Ints) -> None:
        self._database = database
        self._space = space
        self._images = images

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, rows: Ints) -> Floats:
        blobs = self._database.column(
            "SELECT vector FROM json_each(?) CROSS JOIN vectors ON image = value AND space = ? ORDER BY key",
            *(json.dumps(self._images[rows].tolist()), self._space.id),
        )
        return np.frombuffer(b"".join(blobs), self._space.precision).reshape(len(rows), -1).astype(np.float32)
