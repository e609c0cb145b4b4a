"""Finds the pairs of copies and look-alikes. They are cached until images or patients change."""

from hashlib import sha256

import numpy as np

from medalike.arrays import Arrays, Floats, Ints
from medalike.audit import shifted_copies
from medalike.audit.groups import DuplicateGroups
from medalike.audit.inventory import Inventory
from medalike.audit.registering import COPY_AGREEMENT, best_agreements
from medalike.evaluation.duplicates import Pairs, merge_groups, near_duplicates, stored_thumbnails
from medalike.imaging.matching import MIN_AGREEMENT
from medalike.models.fitted import Fitted, fit_to_archive, method_key
from medalike.models.resolving import ResolvedMethod
from medalike.records import OnProgress
from medalike.store import Database
from medalike.store.cache import columns
from medalike.store.cache.derived import Derived
from medalike.store.settled import Settled

_VERSION = 2
"""Raise it when the same images would give other pairs, so that the cached ones are not used."""


def find_groups(
    database: Database,
    method: ResolvedMethod,
    inventory: Inventory,
    settled: Settled,
    on_progress: OnProgress,
    *,
    within_patients: bool = True,
) -> DuplicateGroups:
    """Group the inventory's images. Call it inside a transaction, and inside `rebuilding`.

    Unless `within_patients`, cropped and turned copies are sought only between different patients.
    """

    def search() -> Arrays:
        rows, features = features_of(fit_to_archive(database, method, on_progress), inventory.images)
        thumbnails = stored_thumbnails(database, inventory.images, on_progress)
        pairs = near_duplicates(thumbnails, inventory.series, on_progress=on_progress)
        likely = shifted_copies.candidates(inventory, thumbnails, rows, features)
        return pairs._asdict() | {"likely": likely}

    # A filtered search has a file of its own, so that it does not displace that of the whole archive.
    name = "all" if len(inventory.images) == len(columns.hierarchy(database).image) else "some"
    conditions = f"{_VERSION} {database.linkage_revision} {method_key(method)}".encode()
    key = sha256(conditions + inventory.images.tobytes()).hexdigest()[:16]
    with (derived := Derived(database.folder, "copies")).alone():
        found = derived.arrays(name, key, search)
        pairs, likely = Pairs(*(found[each] for each in Pairs._fields)), found["likely"]
        known = merge_groups(inventory.pixels, pairs.first[pairs.are_copies], pairs.second[pairs.are_copies])
        is_open = known[likely[0]] != known[likely[1]]
        if not within_patients:
            is_open &= inventory.patients[likely[0]] != inventory.patients[likely[1]]
        first, second = likely[:, is_open]
        images = inventory.images
        best = best_agreements(
            database, images[first], images[second], derived, f"{_VERSION:016x}", on_progress
        )
    alike = best > MIN_AGREEMENT
    pairs = Pairs(
        np.r_[pairs.first, first[alike]],
        np.r_[pairs.second, second[alike]],
        np.r_[pairs.are_copies, best[alike] > COPY_AGREEMENT],
    )
    return DuplicateGroups(inventory, pairs, settled)


def features_of(fitted: Fitted, images: Ints) -> tuple[Ints, Floats]:
    """Return the positions of those of the ascending `images` that have an embedding, and their features."""
    _, rows, positions = np.intersect1d(images, fitted.images, return_indices=True)
    features = fitted.retriever.features
    return rows, features if len(positions) == len(features) else features[positions]
