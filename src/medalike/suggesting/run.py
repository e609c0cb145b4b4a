"""Runs `suggest` on an archive: reads its labels as they are now, and describes the chosen cases."""

from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

import numpy as np

from medalike.arrays import Ints, Mask
from medalike.errors import QueryError
from medalike.models.findings import findings_of
from medalike.models.fitted import Fitted
from medalike.records import Case, Suggestion, Unit
from medalike.search import Query, Scope
from medalike.store import Database
from medalike.store.cache import columns
from medalike.store.read import lookup
from medalike.store.read.filters import Where
from medalike.store.settled import Settled
from medalike.suggesting.choosing import choose

MAX_SUGGESTIONS = 1000
_NEAREST = 4
_MAX_CHOICES = 20


def suggest(
    database: Database, fitted: Fitted, count: int, by: Unit, where: Where | None, skip: Sequence[str]
) -> list[Suggestion]:
    """Returns the cases to label next. The fit may lag behind the labels, since only its features count."""
    if not 1 <= count <= MAX_SUGGESTIONS:
        raise QueryError(f"k cannot be {count}; ask for 1 to {MAX_SUGGESTIONS:,} suggestions.")
    images, cases = fitted.images, _cases(database, fitted, by)
    gallery = replace(fitted.retriever.gallery, findings=findings_of(database, images))
    keys = columns.linkage_keys(database)
    allowed = ~keys.is_generic[np.searchsorted(keys.image, images)]  # blank slices and scanners' screens
    allowed &= ~np.isin(images, [*Settled(database).left_out])
    if where:
        allowed &= fitted.filter.matching(where)
    # An image that was skipped may since have been forgotten.
    skipped = fitted.rows_of([row for each in skip if (row := lookup.image_row(database, each)) is not None])
    choices = choose(gallery, fitted.retriever.features, cases, count, allowed=allowed, skipped=skipped)
    if not choices and (missing := fitted.snapshot.not_embedded):
        raise QueryError(
            f"No {by} that has a vector is left to label, but {missing:,} images have none; add those with "
            f"{fitted.command}."
        )
    kinds, names, sizes = fitted.snapshot.kinds, gallery.findings.names, np.bincount(cases)
    labelled = {kind: gallery.is_labelled & (kinds == kind) for kind in {kinds[each.row] for each in choices}}
    suggestions = []
    for row, likely, ranked in choices:
        slices = np.array([row]) if by == "image" else gallery.series_around(row)
        slices = slices[allowed[slices]]
        shown = int(slices[len(slices) // 2])
        suggestion = Suggestion(
            **vars(lookup.case(database, int(images[shown]))),
            by=by,
            images=int(sizes[cases[row]]),
            likely_labels=[names[each] for each in likely],
            choices=[names[each] for each in ranked[:_MAX_CHOICES]],
            nearest=_nearest(database, fitted, shown, labelled[kinds[row]]),
        )
        suggestions.append(suggestion)
    return suggestions


def _cases(database: Database, fitted: Fitted, by: Unit) -> Ints:
    """Returns the number of each row's case."""
    if by not in get_args(Unit):
        raise QueryError(f"Cases cannot be by '{by}'; choose from {', '.join(get_args(Unit))}.")
    if by == "study":
        table = columns.hierarchy(database)
        return table.study[np.searchsorted(table.image, fitted.images)]
    snapshot = fitted.snapshot
    return {"series": snapshot.series, "patient": snapshot.groups}.get(by, np.arange(len(fitted.images)))


def _nearest(database: Database, fitted: Fitted, row: int, labelled: Mask) -> list[Case]:
    """Returns the labelled images of other patients that look most like a row."""
    if not labelled.any():
        return []
    gallery, rows = fitted.retriever.gallery, np.array([row])
    query = Query(gallery.stored[rows], gallery.groups[rows], kind=int(fitted.snapshot.kinds[row]))
    hits = fitted.retriever.search(query, Scope(k=_NEAREST, allowed=labelled, visual=True)).hits
    found = lookup.cases(database, images := fitted.images[hits].tolist())
    return [found[image] for image in images]
