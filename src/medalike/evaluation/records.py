"""What `evaluate` returns. Shares run from 0 to 1, and nothing here identifies a patient."""

from dataclasses import dataclass

CHANCE, MAJORITY = "chance", "majority"


@dataclass(frozen=True)
class Estimate:
    """A figure, with its 95% interval from resampling patients."""

    value: float
    low: float
    high: float

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0


Metrics = dict[str, Estimate | None]
"""By the keys that docs/evaluation.md lists. None where the queries leave a metric undefined."""


@dataclass(frozen=True, kw_only=True)
class LabelScores:
    label: str
    queries: int
    patients: int
    metrics: Metrics
    called: dict[str, int]
    """This label's row of the confusion matrix, without its zeros."""
    abstained: int


@dataclass(frozen=True)
class ReliabilityBin:
    """Of the `queries` whose first diagnosis claimed about `confidence`, `accuracy` were right."""

    confidence: float
    accuracy: float
    queries: int


@dataclass(frozen=True)
class JudgedHit:
    id: str
    labels: list[str]
    relevant: bool


@dataclass(frozen=True, kw_only=True)
class WorstQuery:
    id: str
    labels: list[str]
    called: str | None
    """The first diagnosis, and None for an abstention."""
    probability: float | None
    precision_at_k: float
    hits: list[JudgedHit]


@dataclass(frozen=True, kw_only=True)
class Scores:
    """How one method or baseline did."""

    name: str
    metrics: Metrics
    by_split: dict[str, list[float]]
    """Precision at k and accuracy in each fold or trial."""
    precision_by_recall: list[float]
    """Interpolated precision at a recall of 0, 0.05, ... 1."""


@dataclass(frozen=True, kw_only=True)
class MethodScores(Scores):
    labels: list[LabelScores]
    """Commonest first."""
    reliability: list[ReliabilityBin]
    worst: list[WorstQuery]


@dataclass(frozen=True)
class Difference:
    """`method` minus `against`, on the same queries and the same resamples."""

    method: str
    against: str
    metrics: Metrics


@dataclass(frozen=True, kw_only=True)
class SplitRecord:
    name: str
    training_images: int
    training_patients: int
    test_images: int
    queries: list[str]
    """The ids of the test images that were searched for."""


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """One cross-validation, one given split, or the trials at one training share."""

    name: str
    train_share: float | None
    splits: list[SplitRecord]
    methods: list[MethodScores]
    baselines: list[Scores]
    differences: list[Difference]

    def __getitem__(self, name: str) -> Scores:
        """A method's or a baseline's scores."""
        return {scores.name: scores for scores in [*self.baselines, *self.methods]}[name]


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    patient_level: bool
    """False if any image lacks a patient id, so that one person may be on both sides of a split."""
    images: int
    labelled: int
    patients: int
    """Or, without ids, groups of images that may be one patient's."""
    diagnoses: int
    k: int
    seed: int
    label_column: str
    group_column: str | None
    split_column: str | None
    filtered: bool
    """Whether `where` chose the images. Its text is not kept, as it may name a patient."""
    visual: bool
    notes: list[str]
    """What a reader should know before quoting the figures."""
    experiments: list[Experiment]
    versions: dict[str, str]
    descriptors: dict[str, str]
    """The fingerprint of each method's vectors."""
