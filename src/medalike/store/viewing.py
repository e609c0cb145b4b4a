"""What a viewer needs to know of a stored image: its neighbours, and where its pixels came from."""

import os

from medalike.records import SeriesSlice
from medalike.store import facts
from medalike.store.database import Database


def slices(database: Database, image: int) -> list[SeriesSlice]:
    numbers = sorted(facts.slice_numbers(database, image).items(), key=lambda each: each[1])
    query = "SELECT public_id FROM images WHERE id = ?"
    return [SeriesSlice(slice=number, id=database.value(query, row)) for row, number in numbers]


def source(database: Database, image: int) -> tuple[bytes, list[str]]:
    """The digest of the image's file, and the places where that was seen."""
    file, digest = database.execute(
        "SELECT file, digest FROM images JOIN files ON files.id = file WHERE images.id = ?", image
    ).fetchone()
    return digest, list(map(os.fsdecode, database.column("SELECT path FROM locations WHERE file = ?", file)))


def is_hounsfield(database: Database, image: int) -> bool:
    return bool(database.value("SELECT is_hounsfield FROM images WHERE id = ?", image))
