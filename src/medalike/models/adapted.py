"""Joins an archive's active adaptation to a fit. Its blends and its ONNX graph are derived files."""

import hashlib
import threading
from collections.abc import Callable, Sequence

import numpy as np

from medalike.arrays import Arrays, Floats, Picture
from medalike.encoders.tuning import Classify, Tuner
from medalike.models.staleness import Snapshot
from medalike.models.state import from_arrays, to_arrays
from medalike.search import Retriever
from medalike.search.diagnosis.blending import Adapted, NetworkScores
from medalike.store import Database, adaptations
from medalike.store.adaptations import StoredAdaptation
from medalike.store.cache.derived import Derived

_FOLDER = "adapted"


def with_adaptation(
    database: Database, retriever: Retriever, snapshot: Snapshot, derived: Derived
) -> tuple[Retriever, Classify | None]:
    """Return the retriever with the active adaptation, if that fits its encoder, and what scores a query."""
    tuner, stored = retriever.method.descriptor.tuner, adaptations.find(database, active=True)
    if not stored:
        discard_graph(database)
    if not (tuner and stored and tuner.identity == stored.tuner):
        return retriever, None

    def fit() -> Arrays:
        adapted = retriever.blended(network_scores(database, stored, snapshot)).adapted
        return to_arrays(adapted) if adapted else {}

    saved = derived.arrays("adapted", database.revision, fit)
    if len(saved) == 1:  # only the revision
        return retriever, None
    return retriever.with_adapted(from_arrays(Adapted, saved)), _Networks(
        lambda: _load(database, tuner, stored)
    )


def discard_graph(database: Database) -> None:
    """The graph is a copy of the weights, and must not outlast them."""
    Derived(database.folder, _FOLDER).discard("graph")


def network_scores(database: Database, stored: StoredAdaptation, snapshot: Snapshot) -> NetworkScores:
    """Read the logits of the gallery's rows, but for those whose network turns out to know the patient."""
    groups, (trained, trained_in) = snapshot.group_of_image, adaptations.trained_images(database, stored.id)
    trained_folds = np.zeros(groups.max() + 1, np.uint8)
    np.bitwise_or.at(trained_folds, groups[trained], (1 << trained_in).astype(np.uint8))
    images, folds, logits = adaptations.scored_images(database, stored)
    rows = np.searchsorted(snapshot.images, images).clip(max=len(snapshot.images) - 1)
    is_held_out = trained_folds[snapshot.groups[rows]] & ~(1 << folds) == 0
    scores = NetworkScores(stored.diagnoses, rows, folds, logits, trained_folds)
    return scores.among((snapshot.images[rows] == images) & is_held_out)


class _Networks:
    """Loads the graph for the first query that needs it."""

    def __init__(self, load: Callable[[], Classify]) -> None:
        self._load = load
        self._lock = threading.Lock()
        self._classify: Classify | None = None

    def __call__(self, pictures: Sequence[Picture]) -> Floats:
        with self._lock:
            self._classify = self._classify or self._load()
        return self._classify(pictures)


def _load(database: Database, tuner: Tuner, stored: StoredAdaptation) -> Classify:
    def build() -> Arrays:
        return {
            "graph": np.frombuffer(tuner.build_graph(adaptations.networks(database, stored.id)), np.uint8)
        }

    stamp = hashlib.sha256(f"{stored.token} {tuner.graph_version}".encode()).hexdigest()[:16]
    saved = Derived(database.folder, _FOLDER).arrays("graph", stamp, build)
    return tuner.load_graph(saved["graph"].tobytes())
