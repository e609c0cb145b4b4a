"""Runs `adapt` on an archive, and takes it back.

It holds the writer's lock throughout, so nobody can be forgotten while their images are being learned.
Searches go on, and see the new networks only once the transaction that makes them active has ended.
"""

from functools import partial

import numpy as np

from medalike.errors import ArchiveError
from medalike.models.adapted import discard_graph
from medalike.models.adapting import networks
from medalike.models.adapting.examples import REQUIREMENT, Examples, choose_examples
from medalike.models.adapting.networks import Budget
from medalike.models.adapting.trial import try_out, tuner_of
from medalike.models.fitted import Fitted, fit_to_archive
from medalike.models.resolving import resolve_method
from medalike.records import Adaptation, OnProgress
from medalike.search.diagnosis.blending import NETWORKS, NetworkScores
from medalike.store import Database, adaptations
from medalike.store.adaptations import Checkpoint
from medalike.store.cache.derived import rebuilding
from medalike.store.read import lookup

_NO_PATIENT_IDS = (
    "Training images without a patient id: {:,}. If several are of one person, the figures are too good; "
    "'medalike label TABLE --patient-column COLUMN' gives them ids."
)
_SHORTENED = (
    "In the default time, this machine took {:.0%} of the training steps; 'medalike adapt --steps {}' takes "
    "them all."
)
_NEARLY_ALL = 0.9


def adapt(database: Database, budget: Budget, on_progress: OnProgress) -> Adaptation:
    """Train, or go on training, and switch to the networks if held-out patients find them better."""
    with database.write_lock():
        return rebuilding(lambda: _adapt(database, budget, on_progress))


def revert(database: Database) -> bool:
    """Delete the adapted weights, and any that are half trained. Return whether there were some."""
    with database.writing():
        dropped = [adaptations.drop(database, active=active) for active in (True, False)]
    discard_graph(database)
    return any(dropped)


def _adapt(database: Database, budget: Budget, on_progress: OnProgress) -> Adaptation:
    fitted = _fit(database, on_progress)
    tuner, examples = tuner_of(fitted.retriever.method), choose_examples(fitted.retriever)
    if not examples:
        raise ArchiveError(f"Adapting needs {REQUIREMENT}; add labels with 'medalike label TABLE'.")
    digest, messages = examples.digest(fitted.snapshot.keys), []
    if added := _score_new_images(database, fitted, on_progress):
        fitted = _fit(database, on_progress)
        messages.append(f"Images that were indexed since the last time, and are now scored too: {added:,}.")
    active = adaptations.find(database, active=True)
    is_current = fitted.retriever.adapted and active and active.examples == digest
    if is_current and budget.is_default and not adaptations.find(database, active=False):
        messages.append(
            "The encoder is adapted to these labels already; --minutes or --steps trains it anew."
        )
        return Adaptation(switched=False, images=len(examples.rows), kinds=[], messages=messages)

    candidate = _candidate(database, fitted, examples, digest)
    if saved := adaptations.checkpoints(database, candidate):
        share = sum(each.progress for each in saved.values()) / NETWORKS
        messages.append(f"It went on from an earlier run, which had done {share:.0%} of the training.")
    limits = budget.with_defaults(fitted.retriever.gallery.groups[examples.rows])
    weights, share_of_steps = networks.train(
        tuner, examples, limits, saved, partial(_save, database, candidate), on_progress
    )
    if budget.is_default and share_of_steps < _NEARLY_ALL:
        messages.append(_SHORTENED.format(share_of_steps, limits.steps))
    trial = try_out(fitted.retriever, examples, weights, on_progress)
    with database.writing():
        if trial.scores:
            _store(database, candidate, fitted, trial.scores)
            adaptations.activate_candidate(database)
        adaptations.drop(database, active=False)
    with database.reading():  # spares the first search the wait for the graph
        _fit(database, on_progress).prepare()
    if unknown := int(lookup.lacks_patient(database, fitted.images[examples.rows]).sum()):
        messages.append(_NO_PATIENT_IDS.format(unknown))
    return Adaptation(
        switched=bool(trial.scores), images=len(examples.rows), kinds=trial.kinds, messages=messages
    )


def _fit(database: Database, on_progress: OnProgress) -> Fitted:
    with database.reading():
        return fit_to_archive(database, resolve_method(database, None, None), on_progress)


def _score_new_images(database: Database, fitted: Fitted, on_progress: OnProgress) -> int:
    """Score, with the active networks, the images that have no logits. Return their number."""
    retriever, active = fitted.retriever, adaptations.find(database, active=True)
    if not (active and (adapted := retriever.adapted)):
        return 0
    weights = adaptations.networks(database, active.id)
    scores = networks.with_other_rows(
        tuner_of(retriever.method), weights, retriever, adapted.scores, [*adapted.blends], on_progress
    )
    added = scores.among(~np.isin(scores.rows, adapted.scores.rows))
    with database.writing():
        _store(database, active.id, fitted, added)
    return len(added.rows)


def _candidate(database: Database, fitted: Fitted, examples: Examples, digest: bytes) -> int:
    """Return the id of the unfinished adaptation to these very examples, or else of a new one."""
    tuner = tuner_of(fitted.retriever.method).identity
    with database.writing():
        begun = adaptations.find(database, active=False)
        if begun and (begun.tuner, begun.examples) == (tuner, digest):
            return begun.id
        images = fitted.images[examples.rows]
        return adaptations.add_candidate(database, tuner, examples.diagnoses, digest, images, examples.folds)


def _save(database: Database, adaptation: int, fold: int, checkpoint: Checkpoint) -> None:
    with database.writing():
        adaptations.save_checkpoint(database, adaptation, fold, checkpoint)


def _store(database: Database, adaptation: int, fitted: Fitted, scores: NetworkScores) -> None:
    adaptations.store_logits(database, adaptation, fitted.images[scores.rows], scores.folds, scores.logits)
