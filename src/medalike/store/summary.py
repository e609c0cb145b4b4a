"""What `status` reports."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from medalike.records import Skipped, Status
from medalike.store import facts, pacs, scans
from medalike.store.database import Database
from medalike.store.spaces import all_spaces, described_images


def status(database: Database) -> Status:
    images, files, series = database.execute(
        "SELECT count(*), count(DISTINCT file), count(DISTINCT series) FROM lineage"
    ).fetchone()
    labels = list(facts.values_of(database, "label"))
    encoder = database.setting("encoder")
    scopes, methods = pacs.scopes(database), {}
    for space in all_spaces(database):
        name = space.method if space.encoder in (None, encoder) else f"{space.method} ({space.encoder})"
        methods[name] = len(described_images(database, space))
    return Status(
        images=images,
        files=files,
        series=series,
        patients=database.value("SELECT count(DISTINCT patient) FROM owners"),
        labelled=len({image for image, _ in labels}),
        skipped=database.value("SELECT count(*) FROM locations WHERE skipped IS NOT NULL"),
        labels=dict(Counter(label for _, label in labels).most_common()),
        modalities=dict(Counter(name for _, name in facts.values_of(database, "modality")).most_common()),
        filter_keys=facts.field_names(database),
        methods=methods,
        encoder=encoder,
        sources={root: os.access(root, os.R_OK) for root in scans.sources(database)},
        pacs={str(scope): problem for scope, problem in scopes.items()},
        complete=not any(scopes.values()),
        size_bytes=sum(_sizes(database.folder)),
    )


def skipped(database: Database) -> list[Skipped]:
    rows = database.execute("SELECT path, skipped FROM locations WHERE skipped IS NOT NULL ORDER BY path")
    return [Skipped(os.fsdecode(path), reason) for path, reason in rows]


def _sizes(folder: Path) -> Iterator[int]:
    for path in [*folder.glob("archive.sqlite*"), *folder.glob("derived/*/*")]:
        with suppress(FileNotFoundError):  # a writer may have replaced it
            yield path.stat().st_size
