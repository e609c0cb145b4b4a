"""A method fitted to an archive as it is now, from derived files where they are current."""

import hashlib
import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TypeVar

import numpy as np

from medalike.arrays import Ints, distinct
from medalike.encoders.tuning import Classify
from medalike.errors import ArchiveError
from medalike.imaging.matching import Template
from medalike.kinds.finding import with_kinds
from medalike.models.adapted import with_adaptation
from medalike.models.findings import findings_of
from medalike.models.kinds import kinds_for_fit
from medalike.models.probing import check_probe
from medalike.models.resolving import ResolvedMethod
from medalike.models.saved_fit import SavedFit, latest_fit, load, update
from medalike.models.staleness import Snapshot
from medalike.records import OnProgress, Progress, ignore_progress
from medalike.search import Gallery, Retriever
from medalike.store import Database, adaptations
from medalike.store.adaptations import StoredAdaptation
from medalike.store.cache import columns
from medalike.store.cache.derived import DamagedFileError, Derived, rebuilding
from medalike.store.read import lookup, previews
from medalike.store.read.bags import bags_of, slice_ranks
from medalike.store.read.filters import Filter
from medalike.store.read.linkage import patient_groups
from medalike.store.spaces import Space, embedded_images, find_space, stored_embeddings
from medalike.threads import one_blas_thread

_FITTING_VERSION = 7
"""Raise it when the same archive would be fitted otherwise, so that derived files are made again."""
SLOW_FIT_IMAGES = 1000
"""A smaller archive is fitted in a second or two, which is worth waiting for."""
_KEPT_TEMPLATES = 128
"""Each takes about a third of a megabyte."""
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Fitted:
    """A method fitted to one revision of an archive, with the link between its rows and the stored images."""

    name: str
    command: str
    """What to run to give more images a vector of this method."""
    revision: str
    retriever: Retriever
    snapshot: Snapshot
    filter: Filter
    derived: Derived
    classify: Classify | None
    """Runs the fine-tuned networks, if the archive is adapted."""
    adaptation: StoredAdaptation | None
    template: Callable[[int], Template]
    """Gives a row's preview to compare with a query. The latest are kept, as like queries meet like rows."""
    lags: bool = False
    """Whether labels have changed since. The filter then goes by the new ones, and all else by the old."""

    @property
    def images(self) -> Ints:
        """The image's row id in the store for each of the gallery's rows, ascending."""
        return self.snapshot.images

    def prepare(self) -> None:
        """Load all that a query's file is run through. Call it inside a transaction."""
        self.retriever.method.descriptor.prepare()
        if self.classify:
            self.classify([np.zeros((1, 1), np.uint8)])

    def rows_of(self, images: list[int]) -> Ints:
        """Return the gallery's rows for those of the stored `images` that have an embedding."""
        return _rows_of(self.images, images)


def _rows_of(images: Ints, wanted: list[int]) -> Ints:
    if not wanted:
        return np.empty(0, np.int64)
    rows = np.searchsorted(images, np.array(wanted, images.dtype)).clip(max=len(images) - 1)
    return distinct(rows[images[rows] == wanted])


def space_of(database: Database, resolved: ResolvedMethod) -> Space:
    """Return the method's embedding space. Raises ArchiveError if that is empty."""
    space = find_space(database, resolved.method.descriptor)
    if not lookup.has_images(database):
        raise ArchiveError("The archive holds no images; add some with 'medalike index DIR'.")
    if not space or not lookup.has_embeddings(database, space.id):
        raise ArchiveError(f"The archive has no vectors of this method; add them with {resolved.command}.")
    check_probe(database, resolved, space.id)
    return space


def fit_to_archive(
    database: Database, resolved: ResolvedMethod, on_progress: OnProgress = ignore_progress
) -> Fitted:
    """Load the method's fit, or bring it up to date. Call it, and use the result, inside a transaction."""
    return rebuilding(lambda: _load_or_update(database, resolved, on_progress))


def _load_or_update(database: Database, resolved: ResolvedMethod, on_progress: OnProgress) -> Fitted:
    method, space = resolved.method, space_of(database, resolved)
    derived, revision = Derived(database.folder, method_key(resolved)), database.revision

    def gallery_of(snapshot: Snapshot) -> Gallery:
        images = snapshot.images
        return Gallery(
            stored_embeddings(database, method.descriptor, space, images),
            snapshot.groups,
            snapshot.findings,
            snapshot.series,
            lambda row: lookup.preview(database, int(images[row])),
            lambda row: _slices_in_order(database, images, row),
            snapshot.kinds,
            snapshot.kind_names,
            snapshot.bags,
            snapshot.slice_ranks,
        )

    def fitted(retriever: Retriever, snapshot: Snapshot) -> Fitted:
        retriever, classify = with_adaptation(database, retriever, snapshot, derived)
        return Fitted(
            resolved.name,
            resolved.command,
            revision,
            retriever,
            snapshot,
            Filter(database, snapshot.images),
            derived,
            classify,
            adaptations.find(database, active=True),
            lru_cache(_KEPT_TEMPLATES)(lambda row: previews.template(database, int(snapshot.images[row]))),
        )

    def if_current(saved: SavedFit | None) -> Fitted | None:
        if saved and saved.revision == revision and (retriever := load(method, saved, gallery_of, derived)):
            return fitted(retriever, saved.snapshot)
        return None

    if current := if_current(latest_fit(derived)):
        return current
    on_progress(Progress("Fitting the search", 0, None))
    with derived.alone():
        if current := if_current(last := latest_fit(derived)):  # another process may have done it meanwhile
            return current
        now = _snapshot(database, resolved, space)
        return fitted(update(method, gallery_of(now), revision, now, last, derived, on_progress), now)


def _snapshot(database: Database, resolved: ResolvedMethod, space: Space) -> Snapshot:
    images, hierarchy = embedded_images(database, space), columns.hierarchy(database)
    groups = patient_groups(database)
    gallery = Gallery(
        stored_embeddings(database, resolved.method.descriptor, space, images),
        groups[images],
        findings_of(database, images),
        columns.series_of(database, images),
    )
    gallery = with_kinds(gallery, kinds_for_fit(database, gallery, images, by_pixels=bool(resolved.encoder)))
    assert gallery.kinds is not None
    bags = bags_of(database, images, gallery.groups)
    return Snapshot(
        images=images,
        keys=hierarchy.key[np.searchsorted(hierarchy.image, images)],
        groups=gallery.groups,
        series=gallery.series_of_rows,
        findings=gallery.findings,
        kinds=gallery.kinds,
        kind_names=list(gallery.kind_names),
        bags=bags,
        slice_ranks=None if bags is None else slice_ranks(database, images),
        group_of_image=groups,
        not_embedded=len(hierarchy.image) - len(images),
    )


def _slices_in_order(database: Database, images: Ints, row: int) -> Ints:
    places = {image: place for place, image in enumerate(lookup.slice_numbers(database, int(images[row])))}
    rows = _rows_of(images, [*places])
    return np.asarray(rows[np.argsort([places[image] for image in images[rows].tolist()])])


def method_key(resolved: ResolvedMethod) -> str:
    """Names a method's derived files. It is the same for methods whose stages and options all are."""
    text = f"{_FITTING_VERSION} {resolved.method.fingerprint}"
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def lag_from(*, wait_for_fit: bool) -> float:
    """Return from how many images on a search may use a fit that lacks the newest labels."""
    return math.inf if wait_for_fit else SLOW_FIT_IMAGES


class FitCache:
    """Holds each method's fit in memory for as long as the archive is unchanged. Threads may share it."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._fits: dict[str, Fitted] = {}
        self._locks: dict[str, threading.Lock] = {}

    def get(
        self, resolved: ResolvedMethod, on_progress: OnProgress = ignore_progress, lag_from: float = math.inf
    ) -> Fitted:
        """As `fit_to_archive`. With `lag_from` images or more, new labels alone do not cause a fit here."""
        # The same weights may be within reach under one name, and not under another.
        key, revision = f"{method_key(resolved)} {resolved.encoder}", self._database.revision
        # Stale fits of every method are let go, since they may hold a forgotten patient's embeddings.
        for name, fit in self._fits.copy().items():
            if fit.revision != revision and not self._lacks_only_labels(fit):
                self._fits.pop(name, None)
        if (held := self._held(key)) and held.revision == revision:
            return held
        if (
            held
            and len(held.images) >= lag_from
            and not held.derived.has("fit", revision)
            and self._lacks_only_labels(held)
        ):
            return replace(held, filter=Filter(self._database, held.images), lags=True)
        with self._locks.setdefault(key, threading.Lock()):
            if not ((fitted := self._held(key)) and fitted.revision == revision):
                fitted = self._fits[key] = fit_to_archive(self._database, resolved, on_progress)
            return fitted

    def _held(self, key: str) -> Fitted | None:
        fitted = self._fits.get(key)
        return fitted if fitted and fitted.derived.is_intact() else None

    def _lacks_only_labels(self, fitted: Fitted) -> bool:
        has_same_images = self._database.changes_since(fitted.revision) == []
        return has_same_images and fitted.adaptation == adaptations.find(self._database, active=True)

    def use(
        self,
        resolve: Callable[[], ResolvedMethod],
        work: Callable[[Fitted], _Result],
        on_progress: OnProgress,
        lag_from: float = math.inf,
    ) -> _Result:
        """Do some work with a fit, in a transaction, and again if its files were damaged or overwritten."""

        def attempt() -> _Result:
            with self._database.reading(), one_blas_thread():
                result = work(fitted := self.get(resolve(), on_progress, lag_from))
            if not fitted.derived.is_intact():
                raise DamagedFileError("The archive's derived files keep changing; run the command again.")
            return result

        return rebuilding(attempt)

    def clear(self) -> None:
        self._fits.clear()
