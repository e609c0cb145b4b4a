"""Puts every method and baseline through the splits of one design."""

from collections.abc import Iterator, Sequence
from itertools import combinations, count, product

import numpy as np

from medalike.evaluation import baselines, splits
from medalike.evaluation.cohort import Cohort
from medalike.evaluation.outcomes import Contender, Trial, put_to_method
from medalike.evaluation.protocol import Protocol
from medalike.evaluation.records import CHANCE, MAJORITY, Experiment, SplitRecord
from medalike.evaluation.scoring import Scorer
from medalike.records import OnProgress, Progress
from medalike.search import Scope

_BASELINES = {CHANCE: baselines.put_to_chance, MAJORITY: baselines.put_to_majority}
_FEW_PATIENTS = 20


class Run:
    def __init__(self, cohort: Cohort, design: splits.Design, protocol: Protocol) -> None:
        self._cohort = cohort
        self._design = design
        self._protocol = protocol
        self._queries = splits.queries(cohort, design, protocol.max_queries, protocol.seed)
        self._total = sum(map(len, self._queries))

    def experiment(self, contenders: Sequence[Contender], on_progress: OnProgress) -> Experiment:
        scorer, k = Scorer(self._cohort, self._queries, self._protocol.seed), self._protocol.k
        done, methods, floors = count(), [], []

        def advance() -> None:
            on_progress(Progress(self._design.name, next(done), self._total * len(contenders)))

        advance()
        for contender in contenders:
            outcomes = scorer.blank()
            for trial in self._trials():
                put_to_method(contender, trial, Scope(k=k, visual=self._protocol.visual), outcomes, advance)
            methods.append(scorer.method(contender.name, outcomes))
        for name, put in _BASELINES.items():
            outcomes = scorer.blank()
            for trial in self._trials():
                put(trial, k, outcomes)
            floors.append(scorer.baseline(name, outcomes))
        names = [contender.name for contender in contenders]
        return Experiment(
            name=self._design.name,
            train_share=self._design.train_share,
            splits=list(self._records()),
            methods=methods,
            baselines=floors,
            differences=[
                scorer.difference(*pair) for pair in (*combinations(names, 2), *product(names, _BASELINES))
            ],
        )

    def notes(self) -> Iterator[str]:
        yield from self._design.notes
        name, k, records = self._design.name, self._protocol.k, list(self._records())
        if self._total < (tests := sum(record.test_images for record in records)):
            yield f"{name}: a seeded sample of {self._total:,} of {tests:,} queries; see --max-queries."
        questions = (question for trial in self._trials() for question in trial.questions())
        if hopeless := sum(len(question.rows) for question in questions if not question.relevant_patients):
            yield f"{name}: queries whose findings no training patient has, which score 0: {hopeless:,}."
        if (fewest := min(record.training_patients for record in records)) < k:
            yield f"{name}: as few as {fewest} training patients cannot fill {k} hits; lower -k."
        if (patients := len(np.unique(self._cohort.patients[np.concatenate(self._queries)]))) < _FEW_PATIENTS:
            yield f"{name}: the intervals rest on too few test patients ({patients}) to be trusted."

    def _trials(self) -> Iterator[Trial]:
        place = 0
        for split, queries in zip(self._design.splits, self._queries, strict=True):
            yield Trial(self._cohort, split, queries, place)
            place += len(queries)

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
