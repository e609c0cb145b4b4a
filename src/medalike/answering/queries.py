"""Turns what the user gives as a query, a file or a stored id, into what the pipeline takes."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from medalike.answering.fitted import Fitted
from medalike.arrays import Floats, Picture
from medalike.descriptors import Descriptor
from medalike.errors import QueryError
from medalike.imaging import Header, open_image
from medalike.search import Query
from medalike.store import Database, facts, groups

_PUBLIC_ID = re.compile(r"[0-9a-fA-F]{16}")


@dataclass(frozen=True)
class ReadFile:
    vector: Floats
    header: Header
    digest: bytes
    pixel_hash: bytes
    is_generic: bool


def is_stored_id(text: str) -> bool:
    """A file of that name comes first."""
    return bool(_PUBLIC_ID.fullmatch(text)) and not os.path.lexists(text)


def stored_image(database: Database, public_id: str) -> int:
    image = facts.image_row(database, public_id)
    if image is None:
        raise QueryError(f"No stored image has the id '{public_id}'; copy one from a search of this archive.")
    return image


def picture_of(database: Database | None, text: str, frame: int | None) -> Picture:
    """What descriptors see of a file; of a stored id, its preview."""
    if database and is_stored_id(text):
        return facts.preview(database, stored_image(database, text))
    with open_image(Path(text)) as file:
        return file.frame(file.default_frame if frame is None else frame).canonical()


def read_file(text: str, frame: int | None, descriptor: Descriptor) -> ReadFile:
    """Needs no archive, so any thread can do it."""
    with open_image(Path(text)) as file:
        image = file.frame(file.default_frame if frame is None else frame)
        vector = descriptor.vector(image.canonical()).astype(np.float32)
        return ReadFile(
            vector, file.header, file.digest(), image.pixel_hash, image.is_plain or file.header.is_screen
        )


def of_file(database: Database, fitted: Fitted, file: ReadFile, patient: str | None) -> Query:
    kin = groups.kin_of_file(
        database, file.header, file.digest, [file.pixel_hash], is_generic=file.is_generic
    )
    return _query(database, fitted, file.vector, kin, patient)


def of_stored(
    database: Database, fitted: Fitted, public_id: str, frame: int | None, patient: str | None
) -> Query:
    image = stored_image(database, public_id)
    if frame not in (None, facts.case(database, image).frame):
        raise QueryError("A stored id already names one frame; leave out --frame, or give the file instead.")
    row = fitted.rows_of([image])
    if not len(row):
        raise QueryError(
            f"This image has no vector of this method; run 'medalike index --method {fitted.name}'."
        )
    vector = fitted.retriever.gallery.vectors[row][0]
    return _query(database, fitted, vector, groups.kin_of_image(database, image), patient)


def _query(database: Database, fitted: Fitted, vector: Floats, kin: groups.Kin, patient: str | None) -> Query:
    own = kin.same_patient + (groups.images_of_patient(database, patient) if patient else [])
    return Query(
        vector, np.unique(fitted.group_of_image[np.array(own, np.int64)]), fitted.rows_of(kin.copies)
    )
