"""Decodes stored previews.

A damaged one cannot be shown. In a comparison it counts as blank, so that it stops no search or erasure.
"""

import io
import json
from collections.abc import Callable
from functools import cached_property, partial
from typing import cast

import numpy as np
from PIL import Image

from medalike.arrays import Ints, Picture
from medalike.errors import ArchiveError
from medalike.imaging.matching import Template
from medalike.store.database import Database

DAMAGE = (OSError, TypeError, Image.DecompressionBombError)
"""What is raised for a preview that is missing, or no whole JPEG file."""
BLANK = Image.new("L", (64, 64))


class _StoredTemplate(Template):
    @cached_property
    def image(self) -> Image.Image:
        try:
            return super().image
        except DAMAGE:
            return BLANK.convert("F")


def picture(database: Database, image: int) -> Picture:
    """Returns an image's preview, or raises `ArchiveError` if it is damaged."""
    try:
        return np.asarray(_open(database, image))
    except DAMAGE:
        name = database.value("SELECT public_id FROM images WHERE id = ?", image)
        raise ArchiveError(
            f"The stored preview of image {name} is damaged; 'medalike check' shows what else is."
        ) from None


def template(database: Database, image: int) -> Template:
    """Returns an image's preview, which is read only if it is compared."""
    return _template(database, image, partial(_open, database, image))


def detached_template(database: Database, image: int) -> Template:
    """As `template`, but it holds the preview's bytes, and so can be sent to another process."""
    return _template(database, image, partial(_open_jpeg, _jpeg(database, image)))


def reduced(database: Database, image: int, side: int) -> Image.Image | None:
    """Returns a preview in grey, decoded at little more than `side` pixels, or None if it is damaged."""
    try:
        preview = _open(database, image)
        preview.draft("L", (side, side))
        return preview.convert("L")
    except DAMAGE:
        return None


def image_sizes(database: Database, images: Ints) -> list[tuple[int, int]]:
    """Returns the width and height of each of `images`, which may be more than its preview's."""
    query = "SELECT width, height FROM json_each(?) CROSS JOIN images ON images.id = value"
    return database.execute(query, json.dumps(images.tolist())).fetchall()


def _template(database: Database, image: int, read: Callable[[], Image.Image]) -> Template:
    query = "SELECT width, height, is_generic FROM images WHERE id = ?"
    width, height, is_generic = database.execute(query, image).fetchone()
    return _StoredTemplate(read, (width, height), is_generic=bool(is_generic))


def _jpeg(database: Database, image: int) -> bytes:
    return cast(bytes, database.value("SELECT jpeg FROM previews WHERE image = ?", image))


def _open(database: Database, image: int) -> Image.Image:
    return _open_jpeg(_jpeg(database, image))


def _open_jpeg(jpeg: bytes) -> Image.Image:
    return Image.open(io.BytesIO(jpeg), formats=["JPEG"])
