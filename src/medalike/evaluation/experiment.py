"""Runs an evaluation: every method and baseline, on every split of every design."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, reduce
from itertools import combinations, count, product

import numpy as np

from medalike.arrays import Ints
from medalike.encoders import Embeddings
from medalike.errors import EvaluationError
from medalike.evaluation import repeating
from medalike.evaluation.choosing import choose, short_name
from medalike.evaluation.cohort import Cohort, read_cohort
from medalike.evaluation.folds import (
    MAX_VALUES_IN_MEMORY,
    Fold,
    MethodUnderTest,
    run_chance_baseline,
    run_majority_baseline,
    run_method,
)
from medalike.evaluation.protocol import Protocol
from medalike.evaluation.records import CHANCE, MAJORITY, Evaluation, Experiment, SplitRecord
from medalike.evaluation.scoring import Scorer
from medalike.evaluation.splits import Design, make_designs, sample_queries
from medalike.models.adapting.trial import tuner_of
from medalike.models.fitted import space_of
from medalike.models.resolving import EncoderChoice, MethodChoice, ResolvedMethod
from medalike.records import OnProgress, Progress
from medalike.search import Scope
from medalike.store import Database, adaptations
from medalike.store.read import lookup
from medalike.store.spaces import Space, embedded_images, stored_embeddings
from medalike.threads import one_blas_thread

_BASELINES = {CHANCE: run_chance_baseline, MAJORITY: run_majority_baseline}
_MIN_TEST_PATIENTS = 20
_UNEQUAL_FEATURES = (
    "Only some of these encoders give patches. Those also get the codebook's features, as in a search, so "
    "the comparison is of more than their embeddings."
)


class ExperimentRunner:
    """Runs the methods and baselines on the splits of one design, all with the same queries."""

    def __init__(self, cohort: Cohort, design: Design, protocol: Protocol) -> None:
        self._cohort = cohort
        self._design = design
        self._protocol = protocol
        self._queries = sample_queries(cohort, design, protocol.max_queries, protocol.seed)
        self._total = sum(map(len, self._queries))

    def experiment(
        self, methods_under_test: Sequence[MethodUnderTest], on_progress: OnProgress
    ) -> Experiment:
        """Score each method and baseline, and compare each method with all the others."""
        scorer = Scorer(self._cohort, self._queries, self._protocol.ks, self._protocol.seed)
        done, methods, baselines = count(), [], []

        def advance() -> None:
            on_progress(Progress(self._design.name, next(done), self._total * len(methods_under_test)))

        advance()
        scope = Scope(k=min(self._protocol.ks), visual=self._protocol.visual, key_slices=False)
        for tested in methods_under_test:
            outcomes = scorer.empty_outcomes()
            run_method(tested, self._folds(), scope, outcomes, advance)
            methods.append(scorer.method(tested.name, outcomes))
        for name, run_baseline in _BASELINES.items():
            outcomes = scorer.empty_outcomes()
            for fold in self._folds():
                run_baseline(fold, outcomes)
            baselines.append(scorer.baseline(name, outcomes))
        names = [tested.name for tested in methods_under_test]
        return Experiment(
            name=self._design.name,
            train_share=self._design.train_share,
            splits=list(self._records()),
            methods=methods,
            baselines=baselines,
            differences=[
                scorer.difference(*pair) for pair in (*combinations(names, 2), *product(names, _BASELINES))
            ],
        )

    def notes(self) -> Iterator[str]:
        """Yield the caveats of this design, such as having too few patients."""
        yield from self._design.notes
        name, k, records = self._design.name, max(self._protocol.ks), list(self._records())
        askers = self._cohort.askers
        if self._total < (tests := sum(int(each.test[askers].sum()) for each in self._design.splits)):
            yield f"{name}: a seeded sample of {self._total:,} of {tests:,} queries; see --max-queries."
        query_groups = (group for fold in self._folds() for group in fold.query_groups())
        if unanswerable := sum(len(group.rows) for group in query_groups if not group.relevant_patients):
            yield f"{name}: queries whose findings no training patient has, which score 0: {unanswerable:,}."
        if (fewest := min(record.training_patients for record in records)) < k:
            yield f"{name}: as few as {fewest} training patients cannot fill {k} hits; lower -k."
        patients = len(np.unique(self._cohort.patients[np.concatenate(self._queries)]))
        if patients < _MIN_TEST_PATIENTS:
            yield f"{name}: the intervals rest on too few test patients ({patients}) to be trusted."

    def _folds(self) -> Iterator[Fold]:
        position = 0
        for split, queries in zip(self._design.splits, self._queries, strict=True):
            yield Fold(self._cohort, split, queries, position)
            position += len(queries)

    def _records(self) -> Iterator[SplitRecord]:
        cohort = self._cohort
        for split, queries in zip(self._design.splits, self._queries, strict=True):
            yield SplitRecord(
                name=split.name,
                training_images=int(split.training.sum()),
                training_patients=len(np.unique(cohort.patients[split.training])),
                test_images=int(split.test[cohort.findings.labelled].sum()),
                queries=[cohort.ids[row] for row in queries],
            )


@one_blas_thread()
def evaluate(
    database: Database,
    methods: Sequence[MethodChoice],
    encoders: Sequence[EncoderChoice],
    protocol: Protocol,
    on_progress: OnProgress,
) -> Evaluation:
    """Evaluate methods on the archive's stored embeddings, changing nothing. Call it inside a transaction."""
    choices = choose(database, methods, encoders)
    spaces = {name: space_of(database, choice) for name, choice in choices.items()}
    embedded = {name: embedded_images(database, space) for name, space in spaces.items()}
    images, stored = reduce(np.intersect1d, embedded.values()), lookup.count_images(database)
    lacking = (choice.command for name, choice in choices.items() if len(embedded[name]) < stored)
    command = " and ".join(dict.fromkeys(lacking))
    if not len(images):
        raise EvaluationError(f"No image has a vector of every method; add them with {command}.")
    missing = stored - len(images)
    left_out = f"Images that lack a method's vector were left out: {missing:,}. Add them with {command}."
    try:
        cohort = read_cohort(database, images, protocol, on_progress)
    except EvaluationError as error:
        raise EvaluationError(f"{left_out} {error}") if command else error from None
    notes = [*cohort.notes, *[left_out] * bool(command)]
    encoders_used = [choice for choice in choices.values() if choice.method.codebook]
    if len({bool(choice.method.descriptor.patch_grid) for choice in encoders_used}) > 1:
        notes.append(_UNEQUAL_FEATURES)
    runners = [ExperimentRunner(cohort, design, protocol) for design in make_designs(cohort, protocol)]
    methods_under_test = [
        _under_test(database, cohort, name, choices[name], spaces[name]) for name in choices
    ]
    if protocol.adapt:
        methods_under_test.append(_adapted(database, cohort, methods_under_test[0]))
        spaces[methods_under_test[-1].name] = spaces[methods_under_test[0].name]
    elif adaptations.find(database, active=True):
        notes.append(
            "These figures are without the adapted networks, which were trained on the test patients too; "
            "--adapt trains new ones within each split."
        )
    return Evaluation(
        patient_level=cohort.patient_level,
        images=len(cohort.images),
        labelled=len(cohort.findings.labelled),
        patients=int(cohort.patients.max()) + 1,
        diagnoses=len(cohort.findings.names),
        k=protocol.ks[0],
        ks=protocol.ks,
        seed=protocol.seed,
        label_column=protocol.label_column,
        group_column=protocol.group_column,
        split_column=protocol.split_column,
        filtered=bool(protocol.where),
        visual=protocol.visual,
        notes=notes + [note for runner in runners for note in runner.notes()],
        experiments=[runner.experiment(methods_under_test, on_progress) for runner in runners],
        versions=repeating.versions(),
        descriptors={name: space.fingerprint for name, space in spaces.items()},
        command=repeating.command(
            (choice.name for choice in choices.values()),
            (short_name(choice.encoder) for choice in choices.values() if choice.encoder),
            protocol,
        ),
        data_digest=repeating.data_digest(cohort),
    )


def _adapted(database: Database, cohort: Cohort, plain: MethodUnderTest) -> MethodUnderTest:
    tuner_of(plain.method)  # fails before the long run
    return replace(
        plain,
        name=f"{plain.name} (adapted)",
        preview=lambda row: lookup.preview(database, int(cohort.images[row])),
    )


def _under_test(
    database: Database, cohort: Cohort, name: str, choice: ResolvedMethod, space: Space
) -> MethodUnderTest:
    def stored(rows: Ints) -> Embeddings:
        return stored_embeddings(database, choice.method.descriptor, space, cohort.images[rows])

    every_row = np.arange(len(cohort.images))
    # Each split reads all of them, and each search its nearest neighbours' again.
    fits_in_memory = len(every_row) * stored(every_row).vectors[every_row[:1]].size <= MAX_VALUES_IN_MEMORY
    in_memory = cache(lambda: stored(every_row)[every_row])
    embeddings_of = (lambda rows: in_memory()[rows]) if fits_in_memory else stored
    return MethodUnderTest(
        name, choice.method, embeddings_of, uses_encoder=bool(choice.encoder), is_in_memory=fits_in_memory
    )
