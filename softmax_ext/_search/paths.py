"""Fits at many values of C, to all rows and to each fold's, each started near its optimum."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import sklearn
from numpy import ndarray

from .._data.columns import class_masses
from .._data.layout import count_outputs
from .._data.shard import Shard
from .._solver import Model, Problem, Solution

Solve = Callable[..., Solution]  # `Problem.solve`, with all but the problem, C and the start
Terms = list[tuple[float, Model]]  # models, and their factors in a sum

CERTAIN = 50.0  # a logit whose sigmoid rounds to 1
REMEMBERED = 4  # models of each fold: those nearest to the last C


class Path:
    """The models of one set of rows, by C."""

    def __init__(self, data: Shard, fit_intercept: bool, solve: Solve, keep: bool) -> None:
        """`keep` says whether there is room to hold the data's preparation between fits."""
        self.data, self.fit_intercept, self.solve, self.keep = data, fit_intercept, solve, keep
        self.masses = class_masses(data)
        if not self.masses.any():
            raise ValueError("cv gave a fold whose training rows all have zero weight")
        self.one_class = fit_intercept and np.count_nonzero(self.masses) == 1
        self.models: dict[float, Model] = {}
        self._problem: Problem | None = None

    @property
    def problem(self) -> Problem:
        problem = self._problem or Problem(self.data, self.masses, self.fit_intercept)
        self._problem = problem if self.keep else None
        return problem

    def fit(self, C: float, start: Model | None) -> Solution:
        if self.one_class:
            logits = np.where(self.masses > 0, CERTAIN, -CERTAIN)
            intercept = logits[-count_outputs(self.data.n_classes) :]
            model = np.zeros((len(intercept), self.data.n_features)), intercept
            solution = Solution(lambda: model, [0.0])
        else:
            solution = self.solve(self.problem, C, start=start)
        self.models[C] = solution.model()
        return solution


class Paths:
    """The path of all rows, and those of the folds, which follow it."""

    def __init__(
        self, data: Shard, trains: Sequence[ndarray], fit_intercept: bool, solve: Solve
    ) -> None:
        self.whole = Path(data, fit_intercept, solve, True)
        # A fit takes half of the working memory. The folds may keep their copies in the rest.
        room = sklearn.get_config()["working_memory"] * 2**20 / 2
        held = room - self.whole.problem.design.budget + data.sparse * 12 * data.rows.values.size
        self.whole.keep = 2 * held <= room
        self.folds = [
            Path(data.subset(train), fit_intercept, solve, n_held * held <= room)
            for n_held, train in enumerate(trains, 2)
        ]

    def fit(self, C: float) -> list[Solution]:
        """The solution for all rows, and then each fold's."""
        whole = self.whole.models
        start = _sum([(share, whole[near]) for near, share in _shares(C, whole).items()])
        solutions = [self.whole.fit(C, start)]
        for fold in self.folds:
            # A fold differs from the whole much as it did at the Cs nearby.
            terms: Terms = [(1.0, whole[C])] if math.inf > C else []
            for near, share in _shares(C, fold.models).items():
                terms += [(share, fold.models[near]), (-share * (math.inf > C), whole[near])]
            solutions.append(fold.fit(C, _sum(terms)))
            if len(fold.models) > REMEMBERED:
                del fold.models[max(fold.models, key=lambda near: max(near / C, C / near))]
        return solutions


def _shares(C: float, known: Iterable[float]) -> dict[float, float]:
    """The nearest known C on each side, and its share in a line through them in log C."""
    low = max((near for near in known if near < C), default=None)
    high = min((near for near in known if near > C), default=None)
    if low is None or high is None:
        return {near: 1.0 for near in (low, high) if near is not None}
    share = math.log(C / low) / math.log(high / low)
    return {low: 1 - share, high: share}


def _sum(terms: Terms) -> Model | None:
    if not terms:
        return None
    coef, intercept = (sum(factor * model[i] for factor, model in terms) for i in range(2))
    return np.asarray(coef), np.asarray(intercept)
