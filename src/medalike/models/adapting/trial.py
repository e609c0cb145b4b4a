"""Puts newly trained networks to the test, for each kind of image apart."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np

from medalike.arrays import Ints, distinct, sample
from medalike.encoders.tuning import Classify, Tuner
from medalike.errors import MethodError
from medalike.methods import Method
from medalike.models.adapting import networks
from medalike.models.adapting.comparing import ask
from medalike.models.adapting.examples import Examples, choose_examples, kinds_of
from medalike.records import AdaptedKind, OnProgress, Progress, ignore_progress
from medalike.search import Retriever
from medalike.search.diagnosis.blend_fitting import scored_cases
from medalike.search.diagnosis.blending import NetworkScores

_MAX_QUERIES, _MIN_QUERIES_PER_KIND = 3000, 500


class Trial(NamedTuple):
    """The figures of each kind and, if the networks are to be used, the scores of the kinds that gain."""

    kinds: list[AdaptedKind]
    scores: NetworkScores | None


def tuner_of(method: Method) -> Tuner:
    if not (method.descriptor.tuner and method.classifier):
        raise MethodError(
            "Only DINOv2 can be adapted, in the method 'encoder'; switch to it with 'medalike index --method "
            "encoder --encoder dinov2-small'."
        )
    return method.descriptor.tuner


def try_out(now: Retriever, examples: Examples, weights: Sequence[bytes], on_progress: OnProgress) -> Trial:
    """Keep the networks for the kinds in which they beat the published encoder.

    If `now` is adapted already, they must also beat that in some kind, and lose to it in none.
    """
    tuner, gallery, frozen = tuner_of(now.method), now.gallery, now.with_adapted(None)
    scores = networks.held_out_scores(tuner, weights, frozen, examples, on_progress)
    candidate, kind_of_row = frozen.blended(scores), kinds_of(gallery, scores.rows)
    limit = max(_MAX_QUERIES // len(examples.possible), _MIN_QUERIES_PER_KIND)
    asked = {kind: cases for kind in examples.possible if (cases := _cases(frozen, kind, scores, limit))}
    done, total = count(), sum(map(len, asked.values())) * (3 if now.adapted else 2)

    def advance() -> None:
        on_progress(Progress("Asking held-out patients", next(done), total))

    results, gains, loses = {}, False, False
    for kind, cases in asked.items():
        plain, tuned = (ask(each, kind, cases, advance) for each in (frozen, candidate))
        before, after = ask(now, kind, cases, advance) if now.adapted else plain, plain
        if tuned.beat(plain):
            after = tuned
        gains, loses = gains or after.beat(before), loses or before.are_clearly_below(after.brier)
        patients = len(distinct(plain.groups))
        name = gallery.kind_names[kind] or None
        results[kind] = AdaptedKind(name, patients, before.figures, tuned.figures, after is tuned)
    if loses or not gains:
        return Trial([replace(each, switched=False) for each in results.values()], None)
    kept = [kind for kind, result in results.items() if result.switched]
    scores = scores.among(np.isin(kind_of_row, kept))
    return Trial(
        [*results.values()], networks.with_other_rows(tuner, weights, frozen, scores, kept, on_progress)
    )


def _cases(retriever: Retriever, kind: int, scores: NetworkScores, limit: int) -> list[list[Ints]]:
    """Return the labelled images of a kind, or its whole scans, that have logits."""
    classifiers = retriever.diagnosis.classifiers_for(kind, np.arange(0))
    assert classifiers
    rows, layout = scored_cases(retriever.gallery, kind, classifiers, scores)
    cases = layout.split(rows) if len(rows) else []
    return [cases[number] for number in sample(np.arange(len(cases)), limit)]


def adapt_in_memory(retriever: Retriever) -> tuple[Retriever, Classify | None]:
    """Do for any retriever what `adapt` does for an archive. If it gains, also return its networks.

    There is no time limit, so that an evaluation can be repeated on another machine.
    """
    tuner = tuner_of(retriever.method)
    if not (examples := choose_examples(retriever)):
        return retriever, None
    budget = networks.Budget(steps=networks.default_steps(retriever.gallery.groups[examples.rows]))
    weights = networks.train(tuner, examples, budget, {}, lambda *_: None, ignore_progress).weights
    if not (scores := try_out(retriever, examples, weights, ignore_progress).scores):
        return retriever, None
    return retriever.blended(scores), tuner.load_graph(tuner.build_graph(weights))
