"""Fits at many values of C, to all rows and to each fold's, each started near its optimum."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import pairwise

import numpy as np
import sklearn
from numpy import ndarray

from .._data.columns import class_masses
from .._data.dense import combine, norm
from .._data.layout import count_outputs
from .._data.shard import Shard
from .._solver import Handover, Model, PenaltyTerms, Problem, Solution, Trail

Solve = Callable[..., Solution]  # `Problem.solve`, with all but the problem, C and the start
Shares = dict[float, float]  # the factor on each known C's model, in a guess at another's

CERTAIN = 50.0  # a logit whose sigmoid rounds to 1
REMEMBERED = 4  # Cs: those nearest to the last
FINE = 2  # the usual factor between Cs, below which L1 fits do better on their own trails


class Path:
    """The fits to one set of rows."""

    def __init__(
        self, data: Shard, fit_intercept: bool, terms: PenaltyTerms, solve: Solve, keep: bool
    ) -> None:
        """`keep` says whether there is room to hold the data's preparation between fits."""
        self.data, self.fit_intercept, self.solve, self.keep = data, fit_intercept, solve, keep
        self.masses, self.terms = class_masses(data), terms
        if not self.masses.any():
            raise ValueError("cv gave a fold whose training rows all have zero weight")
        self.one_class = fit_intercept and np.count_nonzero(self.masses) == 1
        self.known: dict[float, ndarray] = {}  # by C: theta, less that of the path it follows
        self._problem: Problem | None = None

    @property
    def problem(self) -> Problem:
        problem = self._problem or Problem(self.data, self.masses, self.fit_intercept, self.terms)
        self._problem = problem if self.keep else None
        return problem

    def fit(self, C: float, shares: Shares, followed: ndarray | None = None) -> Solution:
        start = followed
        for near, share in shares.items():
            known = self.known[near]
            start = share * known if start is None else combine(1, start, share, known)
        solution = self.fit_from(C, None if start is None else (start[:-1].T, start[-1]))
        coef, intercept = solution.model()
        theta = np.empty((coef.shape[1] + 1, len(coef)))
        theta[:-1], theta[-1] = coef.T, intercept
        self.known[C] = theta if followed is None else combine(1, theta, -1, followed, theta)
        if len(self.known) > REMEMBERED:
            del self.known[_by_distance(self.known, C)[-1]]
        return solution

    def fit_from(self, C: float, start: Model | None, trail: Trail | None = None) -> Solution:
        if not self.one_class:
            return self.solve(self.problem, C, start=start, trail=trail)
        logits = np.where(self.masses > 0, CERTAIN, -CERTAIN)
        intercept = logits[-count_outputs(self.data.n_classes) :]
        coef = np.zeros((len(intercept), self.data.n_features))
        return Solution(lambda: (coef, intercept), [0.0])


class Paths:
    """The path of all rows, and those of the folds, which follow it."""

    def __init__(
        self,
        data: Shard,
        trains: Sequence[ndarray],
        fit_intercept: bool,
        terms: PenaltyTerms,
        solve: Solve,
    ) -> None:
        solve = partial(solve, handover=Handover())
        self.whole = Path(data, fit_intercept, terms, solve, keep=True)
        # A fit takes half of the working memory. The folds may keep their copies in the rest.
        room = sklearn.get_config()["working_memory"] * 2**20 / 2
        held = room - self.whole.problem.design.budget + data.sparse * 12 * data.rows.values.size
        self.whole.keep = 2 * held <= room
        self.folds = [
            Path(data.subset(train), fit_intercept, terms, solve, n_held * held <= room)
            for n_held, train in enumerate(trains, 2)
        ]
        self.spare = max(room / (len(trains) + 1) - held, 0)  # bytes, for each path

    def fit(self, C: float) -> list[Solution]:
        """The solution for all rows, and then each fold's."""
        known = dict(self.whole.known)
        nearest = _by_distance(known, C)
        beyond = len(known) > 1 and not min(known) < C < max(known)
        shares = _interpolated(C, nearest)
        if beyond and math.isfinite(C):
            shares = _carried_on(nearest, _likely_move(C, nearest, known))
        solution = self.whole.fit(C, shares)
        theta = self.whole.known[C]
        if math.isinf(C):  # where the whole may have no optimum to follow
            return [solution, *(fold.fit(C, {}) for fold in self.folds)]
        if beyond:  # a fold's difference from the whole moves on as the whole has
            last, before = known[nearest[0]], known[nearest[1]]
            shares = _carried_on(nearest, min(_distance(theta, last) / _distance(last, before), 1))
        return [solution, *(fold.fit(C, shares, theta) for fold in self.folds)]


class L1Paths(Paths):
    """For a fine grid. A fold's zeros are not the whole's, so each path follows its own trail."""

    @staticmethod
    def suit(l1_ratio: float, Cs: ndarray | None) -> bool:
        strides = [] if Cs is None else np.diff(np.log(np.unique(Cs)))
        return bool(l1_ratio and len(strides) and np.median(strides) < math.log(FINE))

    @cached_property
    def trails(self) -> list[Trail]:
        return [Trail() for _ in range(1 + len(self.folds))]

    def fit(self, C: float) -> list[Solution]:
        solutions: list[Solution] = []
        for path, trail in zip([self.whole, *self.folds], self.trails, strict=True):
            start = solutions[0].model() if solutions and not trail.optima else None
            solutions.append(path.fit_from(C, start, trail))
            trail.keep_within(self.spare)
        return solutions


def _by_distance(Cs: dict[float, ndarray], C: float) -> list[float]:
    return sorted(Cs, key=lambda other: (other != C and max(other / C, C / other), -other))


def _distance(a: ndarray, b: ndarray) -> float:
    """Between the coefficients, and never 0."""
    return norm(a[:-1] - b[:-1]) + 1e-300


def _interpolated(C: float, Cs: list[float]) -> Shares:
    """By the polynomial in log C through these."""
    if math.isinf(C):
        return dict.fromkeys(Cs[:1], 1.0)
    return {a: math.prod(math.log(C / b) / math.log(a / b) for b in Cs if b != a) for a in Cs}


def _carried_on(nearest: list[float], move: float) -> Shares:
    """The nearest model, moved on by this multiple of the move that led to it."""
    return {nearest[0]: 1 + move, nearest[1]: -move}


def _likely_move(C: float, nearest: list[float], known: dict[float, ndarray]) -> float:
    """The next move over the last, if the path slows down as it last did. It is at most 1."""
    if len(nearest) < 3:
        return 0.0
    stretches = [math.log(a / b) for a, b in pairwise([C, *nearest])]
    last, before = (_distance(known[nearest[i]], known[nearest[i + 1]]) for i in range(2))
    speed_up = (last / stretches[1]) / (before / stretches[2])
    return min(min(speed_up, 1) * stretches[0] / stretches[1], 1)
