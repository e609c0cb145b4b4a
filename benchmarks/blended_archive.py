"""Multiplies a labelled archive of `crops_archive.py`, to reach a million images in minutes.

Each round repeats every image, with its labels and its kind, as a blend of the original and another window of
the same crop, in a random proportion: a weighted mean of their vectors, and the first patches of one with the
rest of the other. So the archive grows denser, and no more varied.

Loose pictures go to new patients, and a series becomes another study of its own patient. If every image had
a near-copy in another patient, all real queries would be unfamiliar, and so get no differential.

The rows are written with SQL, which has to follow the archive's format.
"""

import csv
import os
import sqlite3
from contextlib import closing
from hashlib import sha256
from itertools import groupby
from pathlib import Path

import numpy as np

from medalike.imaging.containers import FileStatus
from medalike.store import Database, kinds
from medalike.store.entries import public_id
from medalike.store.ingest import stacking

_NEW_UID = "iif(uid = '', '', uid || '.' || :round)"
_WITH_SERIES = "SELECT patient FROM identities"
_REPEATED = {
    "patients": (f"id NOT IN ({_WITH_SERIES}) AND id", "id + :shift, renamed(key, :round), issuer"),
    "studies": ("id", f"id + :shift, patient, {_NEW_UID}, accession, date"),
    "series": ("id", f"id + :shift, study + :shift, {_NEW_UID}, modality, body_part, description"),
    "file_identities": ("file", "file + :shift, identity"),
    "stated_patients": ("image", f"image + :shift, patient + :shift * (patient NOT IN ({_WITH_SERIES}))"),
    "image_kinds": ("image", "image + :shift, kind"),
    "labels": ("target", "level, target + :shift, field, value, origin"),
    "label_history": ("target", "level, target + :shift, field, origin, value, rank"),
}
_ORIGINALS = """
    SELECT path, images.id, series, instance_number, width, height, jpeg, space, vector, code
    FROM images CROSS JOIN locations USING (file) JOIN files ON files.id = images.file
    JOIN previews ON previews.image = images.id JOIN vectors ON vectors.image = images.id
    JOIN patches ON patches.id = vectors.id WHERE images.id <= ? ORDER BY images.id"""


def multiply(folder, times):
    """Makes the archive, the files and the table in `folder` so many times as large."""
    with (folder / "labels.csv").open(newline="", encoding="utf-8") as file:
        _, *table = csv.reader(file)
    with closing(Database(folder / "archive", create=False)) as database:
        names = {database.keyed_hash("patient", row[2]): row[2] for row in table}
    with closing(sqlite3.connect(folder / "archive/archive.sqlite")) as store:
        store.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -500000"
        )
        keys = store.execute(f"SELECT key FROM patients WHERE id IN ({_WITH_SERIES})")
        returning = {names[key] for (key,) in keys}
        store.create_function(
            "renamed", 2, lambda key, n: database.keyed_hash("patient", f"{names[key]}-{n}")
        )
        for number in range(1, times):
            given = {"round": number, "shift": number * len(table), "count": len(table)}
            for name, (key, columns) in _REPEATED.items():
                store.execute(f"INSERT INTO {name} SELECT {columns} FROM {name} WHERE {key} <= :count", given)
            _add_blends(store, number, len(table))
            store.commit()
            with (folder / "labels.csv").open("a", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows(
                    (
                        _moved(path, number),
                        label,
                        patient if patient in returning else f"{patient}-{number}",
                        *rest,
                    )
                    for path, label, patient, *rest in table
                )
        store.execute("PRAGMA journal_mode = WAL")
    with closing(Database(folder / "archive", create=False)) as database, database.writing():
        database.record_everything_changed()
        stacking.mark_current(database)
        kinds.mark_current(database, 0)


def _moved(path, number):
    folder, _, name = os.fsdecode(path).rpartition(os.sep)
    return f"{folder}-{number}{os.sep}{name}"


def _add_blends(store, number, count):
    random, shift = np.random.default_rng(number), number * count
    for _, grouped in groupby(store.execute(_ORIGINALS, [count]), lambda row: os.path.dirname(row[0])):  # noqa: PTH120
        rows = list(grouped)
        Path(_moved(rows[0][0], number)).parent.mkdir()
        vectors = np.array([np.frombuffer(row[-2], np.float16) for row in rows], np.float32)
        others = (np.arange(len(rows)) + number) % len(rows)
        shares = random.random((len(rows), 1), np.float32)
        blends = (shares * vectors + (1 - shares) * vectors[others]).astype(np.float16)
        for row, other, share, vector in zip(rows, others, shares[:, 0], blends, strict=True):
            path, image, series, instance, width, height, jpeg, space, _, code = row
            cut, image, content = int(share * len(code)), image + shift, jpeg + bytes([number])
            with open(path := _moved(path, number), "wb", buffering=0) as file:  # noqa: PTH123
                file.write(content)
                status, digest = FileStatus.of(os.fstat(file.fileno())), sha256(content).digest()
            new_rows = {
                "files": (image, digest, series + shift, 1, instance, 0),
                "locations": (os.fsencode(path), *status, image, None),
                "images": (image, public_id(digest, 0), image, 0, width, height, None, digest, 0, 0),
                "previews": (image, 1.0, content),
                "vectors": (image, image, space, vector.tobytes()),
                "patches": (image, code[:cut] + rows[other][-1][cut:]),
            }
            for name, values in new_rows.items():
                store.execute(f"INSERT INTO {name} VALUES (?{', ?' * (len(values) - 1)})", values)
