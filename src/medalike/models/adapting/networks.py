"""Trains the network of each fold within a budget, and scores images with the one that never saw them."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from medalike.arrays import Floats, Ints, in_chunks
from medalike.encoders.tuning import Tuner
from medalike.errors import MethodError
from medalike.models.adapting.examples import MAX_IMAGES, Examples, is_labelled_by_bags, kinds_of
from medalike.records import OnProgress, Progress
from medalike.search import Gallery, Retriever
from medalike.search.bags import arrange
from medalike.search.diagnosis.blend_fitting import calibration_bags
from medalike.search.diagnosis.blending import NETWORKS, NetworkScores
from medalike.search.gallery import Subset
from medalike.store.adaptations import Checkpoint

CHECKPOINT_SECONDS = 30
DEFAULT_MINUTES = 10
"""For up to 1,000 training images, and in proportion for more."""
_STEPS_PER_IMAGE = 0.65
_MIN_STEPS, _MAX_STEPS = 100, 2000
_IMAGES_PER_PATIENT = 16
"""More add no steps."""
_STEPS_WITH_MINUTES = 10
"""A time budget allows this many times the default steps, after which training would only memorise."""
_TESTING_SHARE = 0.2
"""Of a time budget, this is left for scoring and comparing."""
_TRAINING, _SCORING = "Fine-tuning", "Scoring held-out images"


@dataclass(frozen=True, kw_only=True)
class Budget:
    """How long to train, and where. With both limits, the first that is reached ends the training."""

    steps: int | None = None
    """For each network."""
    minutes: float | None = None
    device: str | None = None
    began: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        if not all(limit is None or 0 < limit < math.inf for limit in (self.steps, self.minutes)):
            raise MethodError("The steps and the minutes must be above 0; give more, or leave them out.")

    @property
    def is_default(self) -> bool:
        return not (self.steps or self.minutes)

    def with_defaults(self, groups: Ints) -> "Budget":
        """Fill in the limits for training images of these groups.

        By default a slow processor takes fewer steps, and not more time.
        """
        if self.is_default:
            minutes = DEFAULT_MINUTES * max(len(groups) / 1000, 1)
            return Budget(steps=default_steps(groups), minutes=minutes, device=self.device)
        return replace(self, steps=self.steps or _STEPS_WITH_MINUTES * default_steps(groups))

    def seconds_left(self) -> float:
        if not self.minutes:
            return math.inf
        return max(60 * self.minutes * (1 - _TESTING_SHARE) - (time.monotonic() - self.began), 1e-3)


def default_steps(groups: Ints) -> int:
    """`groups` are those of the training images."""
    images = np.unique(groups, return_counts=True)[1].clip(max=_IMAGES_PER_PATIENT).sum()
    return min(max(round(_STEPS_PER_IMAGE * int(images)), _MIN_STEPS), _MAX_STEPS)


class Trained(NamedTuple):
    """Each fold's weights, and the share of this run's steps for which there was time."""

    weights: list[bytes]
    share_of_steps: float


def train(
    tuner: Tuner,
    examples: Examples,
    budget: Budget,
    saved: Mapping[int, Checkpoint],
    save: Callable[[int, Checkpoint], object],
    on_progress: OnProgress,
) -> Trained:
    """Training goes on from the `saved` checkpoints, and saves new ones."""
    assert budget.steps
    networks, taken, planned = [], 0, 0.0
    for fold in range(NETWORKS):
        start, weights = saved.get(fold, (0.0, b""))
        if start < 1:
            seed = fold + NETWORKS * round(1e6 * start)
            training = tuner.start(examples.without(fold), weights or None, seed, budget.device)
            seconds = budget.seconds_left() / (NETWORKS - fold - start)
            progress, step, began = start, 0, (last_saved := time.monotonic())
            while progress < 1:
                on_progress(Progress(_TRAINING, round(1000 * (fold + progress) / NETWORKS), 1000))
                training.step(progress)
                step, now = step + 1, time.monotonic()
                progress = min(start + max(step / budget.steps, (now - began) / seconds), 1)
                if progress == 1 or now - last_saved >= CHECKPOINT_SECONDS:
                    weights, last_saved = training.weights(), now
                    save(fold, Checkpoint(progress, weights))
            taken, planned = taken + step, planned + (1 - start) * budget.steps
        networks.append(weights)
    return Trained(networks, taken / planned if planned else 1)


def held_out_scores(
    tuner: Tuner, networks: Sequence[bytes], retriever: Retriever, examples: Examples, on_progress: OnProgress
) -> NetworkScores:
    """Score the training images and the other slices of their bags, each by the network without its fold."""
    gallery = retriever.gallery
    trained_folds = np.zeros(gallery.groups.max() + 1, np.uint8)
    trained_folds[gallery.groups[examples.rows]] = 1 << examples.folds
    logits = _logits(tuner, networks, gallery, examples.rows, examples.folds, on_progress)
    learned = np.where(examples.training_set.possible, logits, np.nan)
    scores = NetworkScores(examples.diagnoses, examples.rows, examples.folds, learned, trained_folds)
    for kind in examples.possible:
        if is_labelled_by_bags(retriever, kind):
            rows = _unscored(gallery, scores, calibration_bags(gallery, kind).rows)
            scores = _with_rows(tuner, networks, gallery, scores, rows, on_progress)
    return scores


def with_other_rows(
    tuner: Tuner,
    networks: Sequence[bytes],
    retriever: Retriever,
    scores: NetworkScores,
    kinds: Sequence[int],
    on_progress: OnProgress,
) -> NetworkScores:
    """Also score up to `MAX_IMAGES` more images of these kinds, such as the unlabelled and the new.

    They are taken patient by patient, since a scan is judged only if all its slices have logits.
    """
    gallery, wanted = retriever.gallery, []
    for kind in kinds:
        rows = gallery.rows_in(Subset(kind))
        if is_labelled_by_bags(retriever, kind):  # long series are thinned, as they are in a search
            rows, _ = arrange(gallery, rows, gallery.series_of_rows[rows])
        wanted.append(_unscored(gallery, scores, rows))
    rows, turns = np.concatenate(wanted), np.random.default_rng(0).permutation(gallery.groups.max() + 1)
    rows = rows[np.argsort(turns[gallery.groups[rows]], kind="stable")[:MAX_IMAGES]]
    return _with_rows(tuner, networks, gallery, scores, rows, on_progress)


def _unscored(gallery: Gallery, scores: NetworkScores, rows: Ints) -> Ints:
    """Return those of the rows that have no logits, and a network that never saw their patient."""
    is_unseen = np.bitwise_count(scores.trained_folds[gallery.groups[rows]]) < 2
    return np.asarray(rows[is_unseen & ~np.isin(rows, scores.rows)])


def _with_rows(
    tuner: Tuner,
    networks: Sequence[bytes],
    gallery: Gallery,
    scores: NetworkScores,
    rows: Ints,
    on_progress: OnProgress,
) -> NetworkScores:
    if not len(rows):
        return scores
    bits, kinds = scores.trained_folds[gallery.groups], kinds_of(gallery, rows)
    folds = np.where(bits[rows], np.bitwise_count(bits[rows] - 1), gallery.groups[rows] % NETWORKS)
    logits = _logits(tuner, networks, gallery, rows, folds, on_progress)
    for kind in np.unique(kinds):
        is_unknown = np.isnan(scores.logits[kinds_of(gallery, scores.rows) == kind]).all(axis=0)
        logits[np.ix_(kinds == kind, is_unknown)] = np.nan
    order = np.argsort(np.r_[scores.rows, rows])
    return replace(
        scores,
        rows=np.r_[scores.rows, rows][order],
        folds=np.r_[scores.folds, folds][order],
        logits=np.r_[scores.logits, logits][order],
    )


def _logits(
    tuner: Tuner,
    networks: Sequence[bytes],
    gallery: Gallery,
    rows: Ints,
    folds: Ints,
    on_progress: OnProgress,
) -> Floats:
    """They come from the graph that searches use, so its rounding is part of what is tested."""
    assert gallery.preview
    found: list[Floats] = []
    for fold in np.unique(folds).tolist():
        classify = tuner.load_graph(tuner.build_graph([networks[fold]]))
        for chunk in in_chunks(rows[folds == fold], 64):
            on_progress(Progress(_SCORING, len(found), len(rows)))
            found += list(classify([*map(gallery.preview, chunk.tolist())])[:, 0])
    return np.array(found)[np.argsort(folds, kind="stable").argsort()]
