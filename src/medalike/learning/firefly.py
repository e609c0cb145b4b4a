"""Feature selection by fireflies. A firefly is a subset of features, and its brightness is its CFS merit."""

import math
from numbers import Integral, Real

import numpy as np
from sklearn.utils import check_random_state, check_scalar

from medalike.arrays import Floats, Ints, Mask
from medalike.learning.cfs import Merit, MeritSelector
from medalike.learning.kernels import squared_distances

Seed = int | np.random.RandomState | None


def levy_steps(random: np.random.RandomState, count: int, index: float = 1.5) -> Floats:
    """Mantegna's sampler: mostly short steps, with P(|step| > s) falling as s^-index."""
    spread = math.gamma(1 + index) * math.sin(math.pi * index / 2)
    spread /= math.gamma((1 + index) / 2) * index * 2 ** ((index - 1) / 2)
    return random.normal(0, spread ** (1 / index), count) / np.abs(random.normal(size=count)) ** (1 / index)


class _Swarm(MeritSelector):
    population: int
    generations: int
    attraction: float
    absorption: float
    step: float

    def _check_options(self) -> None:
        check_scalar(self.population, "population", Integral, min_val=2)
        check_scalar(self.generations, "generations", Integral, min_val=1)
        check_scalar(self.attraction, "attraction", Real, min_val=0, max_val=1)
        check_scalar(self.absorption, "absorption", Real, min_val=0)
        check_scalar(self.step, "step", Real, min_val=0)


class FireflySelector(_Swarm):
    """Yang's firefly algorithm in the unit cube; a feature is chosen where its coordinate passes a half.

    Each firefly moves towards every brighter one by `attraction` exp(-`absorption` r^2) of the way, with
    r measured in diagonals of the cube, and then by up to half of `step` at random along each axis.
    """

    def __init__(
        self,
        *,
        population: int = 25,
        generations: int = 100,
        attraction: float = 1.0,
        absorption: float = 1.0,
        step: float = 0.5,
        random_state: Seed = 0,
    ) -> None:
        self.population = population
        self.generations = generations
        self.attraction = attraction
        self.absorption = absorption
        self.step = step
        self.random_state = random_state

    def _search(self, merit: Merit) -> Mask:
        self._check_options()
        random = check_random_state(self.random_state)
        positions = random.uniform(size=(self.population, len(merit.columns)))
        best: Mask = np.arange(len(merit.columns)) == 0
        record = 0.0
        for _ in range(self.generations):
            brightness = merit(positions > 0.5)
            positions = positions[np.argsort(-brightness, kind="stable")]
            if brightness.max() > record:
                best, record = positions[0] > 0.5, brightness.max()
            # From dim to bright, so that each leader is followed to where it shone.
            for leader in reversed(range(self.population - 1)):
                gaps = positions[leader] - positions[leader + 1 :]
                pull = self.attraction * np.exp(-self.absorption * (gaps**2).mean(axis=1, keepdims=True))
                positions[leader + 1 :] += pull * gaps
            positions = np.clip(positions + self.step * random.uniform(-0.5, 0.5, positions.shape), 0, 1)
        return best


class CFSFireflySelector(_Swarm):
    """Starts with one firefly for each feature, and grows them into groups.

    In a generation each firefly joins its nearest brighter mate: it takes each of the mate's features
    with probability `attraction` exp(-`absorption` r^`exponent`), where r is the Cartesian distance
    between their 0/1 vectors. It then tries a Levy flight, which adds and drops about `step` times the
    flight's length in features, and stays there if that is brighter. A firefly with no mate drops out,
    equal groups merge, and the `population` brightest go on. The search ends when `patience` generations
    in a row set no record, and the brightest group ever seen is chosen.
    """

    def __init__(
        self,
        *,
        population: int = 200,
        generations: int = 200,
        patience: int = 10,
        attraction: float = 1.0,
        absorption: float = 0.1,
        exponent: float = 2.0,
        step: float = 1.0,
        random_state: Seed = 0,
    ) -> None:
        self.population = population
        self.generations = generations
        self.patience = patience
        self.attraction = attraction
        self.absorption = absorption
        self.exponent = exponent
        self.step = step
        self.random_state = random_state

    def _search(self, merit: Merit) -> Mask:
        self._check_options()
        check_scalar(self.patience, "patience", Integral, min_val=1)
        check_scalar(self.exponent, "exponent", Real, min_val=1)
        random = check_random_state(self.random_state)
        # The swarm is kept brightest first, and alone a feature's merit is its relevance.
        groups, brightness = np.eye(len(merit.columns), dtype=bool), merit.relevance
        best: Mask = groups[0]
        record, stale = brightness[0], 0
        for _ in range(self.generations):
            groups = self._join(groups, brightness, random)
            if not len(groups) or stale == self.patience:
                break
            groups, brightness = self._survivors(*self._fly(groups, merit, random))
            stale += 1
            if brightness[0] > record + 1e-6:
                best, record, stale = groups[0], brightness[0], 0
        return best

    def _join(self, groups: Mask, brightness: Floats, random: np.random.RandomState) -> Mask:
        seekers, mates, distances = nearest_brighter(groups, brightness)
        pull = self.attraction * np.exp(-self.absorption * distances**self.exponent)
        joined = groups[seekers]
        rows, features = np.nonzero(groups[mates])
        taken = random.uniform(size=len(rows)) < pull[rows]
        joined[rows[taken], features[taken]] = True
        return joined

    def _fly(self, groups: Mask, merit: Merit, random: np.random.RandomState) -> tuple[Mask, Floats]:
        count = groups.shape[1]
        lengths = np.minimum(np.rint(self.step * np.abs(levy_steps(random, len(groups)))), count).astype(int)
        flown = groups.copy()
        for row in np.flatnonzero(lengths):
            # A group is a small part of the features, so blind flips would hardly ever drop one.
            drops = random.binomial(lengths[row], 0.5)
            flown[row, random.choice(np.flatnonzero(groups[row]), drops)] = False
            flown[row, random.randint(count, size=lengths[row] - drops)] = True
        before, after = merit(groups), merit(flown)
        return np.where((after > before)[:, None], flown, groups), np.maximum(before, after)

    def _survivors(self, groups: Mask, brightness: Floats) -> tuple[Mask, Floats]:
        distinct = {groups[row].tobytes(): row for row in np.argsort(-brightness, kind="stable")}
        kept = list(distinct.values())[: self.population]
        return groups[kept], brightness[kept]


def nearest_brighter(groups: Mask, brightness: Floats) -> tuple[Ints, Ints, Floats]:
    """The fireflies that have a mate, their mates, and how far away those are.

    The swarm comes brightest first, so of mates equally near the brightest is taken.
    """
    members = groups[:, groups.any(axis=0)].astype(np.float32)
    distances = np.where(brightness > brightness[:, None], squared_distances(members, members), np.inf)
    seekers = np.flatnonzero(brightness < brightness.max())
    mates = distances[seekers].argmin(axis=1)
    return seekers, mates, np.sqrt(distances[seekers, mates])
