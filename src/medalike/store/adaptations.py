"""The weights that `adapt` has learned, and the images that shaped them.

An archive holds at most two adaptations: the active one, which searches use, and a candidate that is still
being trained. Each has a network for each fold. Each of its images has a fold, and may have the logits of the
network that lacks that fold. A trigger deletes an adaptation together with any image that it was trained on.
"""

import json
import secrets
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from medalike.arrays import Floats, Ints
from medalike.store.database import IN_IDS, Database

_SCORES = "network scores"
"""What the journal calls the logits. No field has that name, so none is read again."""
_LOST_SETTING = "adaptation lost"


class StoredAdaptation(NamedTuple):
    """A row of the table `adaptations`."""

    id: int
    token: str
    tuner: str
    diagnoses: list[str]
    examples: bytes
    time: str


class Checkpoint(NamedTuple):
    """A network's weights, and how much of its training they have had, from 0 to 1."""

    progress: float
    weights: bytes


def find(database: Database, *, active: bool) -> StoredAdaptation | None:
    query = "SELECT id, token, tuner, diagnoses, examples, time FROM adaptations WHERE is_active = ?"
    if not (row := database.execute(query, active).fetchone()):
        return None
    return StoredAdaptation(*row)._replace(diagnoses=json.loads(row[3]))


def add_candidate(
    database: Database, tuner: str, diagnoses: list[str], examples: bytes, images: Ints, folds: Ints
) -> int:
    """Replaces the candidate by one that is to be trained on these images, and returns its id."""
    drop(database, active=False)
    time = datetime.now(UTC).isoformat(timespec="seconds")
    row = (secrets.token_hex(8), tuner, json.dumps(diagnoses), examples, time)
    candidate = database.insert("INSERT INTO adaptations VALUES (NULL, 0, ?, ?, ?, ?, ?)", *row)
    rows = ((image, candidate, fold) for image, fold in zip(images.tolist(), folds.tolist(), strict=True))
    database.execute_many("INSERT INTO adapted_images VALUES (?, ?, ?, 1, NULL)", rows)
    return candidate


def activate_candidate(database: Database) -> None:
    drop(database, active=True)
    database.execute("UPDATE adaptations SET is_active = 1")


def drop(database: Database, *, active: bool) -> bool:
    """Deletes the active adaptation or the candidate. Returns whether there was one."""
    if active:
        scored = "SELECT image FROM adapted_images JOIN adaptations ON id = adaptation WHERE is_active"
        database.record_changes(database.column(scored), [_SCORES])
        database.execute("DELETE FROM settings WHERE name = ?", _LOST_SETTING)
    return bool(database.execute("DELETE FROM adaptations WHERE is_active = ?", active).rowcount)


def was_lost(database: Database) -> bool:
    """Whether the last weights went with an image that they were trained on."""
    return bool(database.setting(_LOST_SETTING))


def is_shaped_by(database: Database, files: Iterable[int]) -> bool:
    """Whether any weights were trained on an image of these files."""
    images = f"SELECT id FROM images WHERE file {IN_IDS}"
    return bool(
        database.values_for(f"SELECT is_trained FROM adapted_images WHERE image IN ({images})", files) - {0}
    )


def release(database: Database, files: list[int]) -> None:
    """Deletes the logits of these files' images, and any weights that they shaped."""
    images = f"SELECT id FROM images WHERE file {IN_IDS}"
    if known := database.values_for(f"SELECT image FROM adapted_images WHERE image IN ({images})", files):
        database.execute(f"DELETE FROM adapted_images WHERE image {IN_IDS}", json.dumps(list(known)))
        database.record_changes(known, [_SCORES])


def checkpoints(database: Database, adaptation: int) -> dict[int, Checkpoint]:
    """Returns the networks that have been begun, by fold."""
    query = "SELECT fold, progress, weights FROM adapted_networks WHERE adaptation = ? ORDER BY fold"
    return {fold: Checkpoint(*rest) for fold, *rest in database.execute(query, adaptation)}


def networks(database: Database, adaptation: int) -> Sequence[bytes]:
    return [each.weights for each in checkpoints(database, adaptation).values()]


def save_checkpoint(database: Database, adaptation: int, fold: int, checkpoint: Checkpoint) -> None:
    database.execute(
        "INSERT OR REPLACE INTO adapted_networks VALUES (?, ?, ?, ?)", adaptation, fold, *checkpoint
    )


def trained_images(database: Database, adaptation: int) -> tuple[Ints, Ints]:
    """Returns the training images and their folds."""
    query = "SELECT image, fold FROM adapted_images WHERE adaptation = ? AND is_trained"
    images, folds = np.fromiter(database.execute(query, adaptation), "2i8").reshape(-1, 2).T
    return images, folds


def scored_images(database: Database, adaptation: StoredAdaptation) -> tuple[Ints, Ints, Floats]:
    """Returns the images that have logits, ascending, with their folds and those logits."""
    rows = database.execute(
        "SELECT image, fold, logits FROM adapted_images "
        "WHERE adaptation = ? AND length(logits) = ? ORDER BY 1",
        *(adaptation.id, 4 * len(adaptation.diagnoses)),
    ).fetchall()
    images, folds = np.array([row[:2] for row in rows], np.int64).reshape(-1, 2).T
    logits = np.frombuffer(b"".join(row[2] for row in rows), "<f4")
    return images, folds, logits.reshape(len(rows), len(adaptation.diagnoses))


def store_logits(database: Database, adaptation: int, images: Ints, folds: Ints, logits: Floats) -> None:
    blobs = (row.tobytes() for row in logits.astype("<f4"))
    database.execute_many(
        "INSERT INTO adapted_images VALUES (?, ?, ?, 0, ?) ON CONFLICT (image, adaptation) "
        "DO UPDATE SET logits = excluded.logits, fold = excluded.fold",
        (
            (image, adaptation, *rest)
            for image, *rest in zip(images.tolist(), folds.tolist(), blobs, strict=True)
        ),
    )
    database.record_changes(images.tolist(), [_SCORES])
