"""From the user's model to the solver's and back: classes, offsets, scale and memory."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import sklearn

from .._blas import one_blas_thread
from .._data import Data, Shard, recentre
from .lasso import minimise_l1
from .newton import FIRST_DAMPING, Outcome, minimise
from .objective import Objective, Point

Model = tuple[np.ndarray, np.ndarray]  # coef and intercept


class Solution(NamedTuple):
    model: Callable[[], Model]  # made on demand, since most iterates are never looked at
    objectives: list[float]  # after each iteration
    outcome: Outcome = Outcome.CONVERGED

    @property
    def trouble(self) -> str | None:
        """Why this is not the optimum, if it is not."""
        return _TROUBLES.get(self.outcome)


class Problem:
    """A data set, prepared once for solving at any C."""

    def __init__(self, data: Data, masses: np.ndarray, fit_intercept: bool) -> None:
        self.fit_intercept, self.n_features = fit_intercept, data.n_features
        self.n_outputs = 1 if data.n_classes == 2 else data.n_classes
        data, columns, self.shift = recentre(data, fit_intercept)
        # A class of no weight would send its intercept to -inf, and then has no effect.
        self.live = masses > 0 if fit_intercept else np.ones(len(masses), bool)
        self.all_live = bool(self.live.all())
        if not self.all_live:
            data, masses = data.map(Shard.with_classes, self.live), masses[self.live]
        self.features = None  # those in use, if many columns of sparse X are empty
        if data.sparse and 0 < (used := columns.low < columns.high).mean() < 0.75:
            self.features = np.flatnonzero(used)
            data = data.map(Shard.with_features, self.features)
            columns = columns.select(self.features)

        budget = sklearn.get_config()["working_memory"] * 2**20 / 2
        # The probabilities are kept if they fit, and otherwise recomputed a block at a time.
        cache = 4 * (data.n_classes + 2) * data.n_rows
        cache = cache if cache <= 0.8 * budget else min(budget / 4, cache - 1)
        # A transposed copy of sparse X makes its gradient several times faster.
        copy = data.n_rows * (13 * data.per_row + 10 * data.n_classes)
        transpose = data.sparse and cache + copy <= 0.8 * budget
        self.data = data.map(Shard.with_budget, cache / data.n_rows * (1 + 1e-12), transpose)
        self.columns, self.budget = columns, budget - cache - transpose * copy
        # Rows of about unit weight keep the float32 curvature in range. A power of 2 is exact.
        self.scale = 2.0 ** round(math.log2(data.n_rows / masses.sum()))
        shares = masses if fit_intercept else np.ones(len(masses))
        self.log_shares = np.log(shares / shares.sum())
        self.featureless_loss = -self.scale * float((masses * self.log_shares).sum())

    def objective(self, C: float, l1_ratio: float) -> Objective:
        return Objective(
            self.data, self.columns, 1 if self.n_outputs == 1 else self.data.n_classes,
            self.fit_intercept, self.scale, self.scale * (1 - l1_ratio) / C,
            self.scale * l1_ratio / C, self.budget,
            0.0 if self.shift is None else float((self.shift**2).sum()),
        )  # fmt: skip

    def solve(
        self,
        C: float,
        l1_ratio: float,
        tol: float,
        max_iter: int,
        start: Model | None = None,
        observe: Callable[[Solution], bool] | None = None,
    ) -> Solution:
        """`observe` sees the start and every iterate, and ends the search by returning True."""
        objective, values = self.objective(C, l1_ratio), list[float]()
        with one_blas_thread:
            point = self._start(objective, start)
        least_loss = 0.0
        if math.inf == C:
            least_loss = 1e-4 * self.scale * self.data.gather(Shard.lightest_target, merge=min)
        if objective.lasso:
            iterates = minimise_l1(objective, point, tol)
        else:
            iterates = minimise(objective, point, tol, least_loss)
        solution = Solution(partial(self.to_model, point.theta), [])
        lowest, last = point.value, point.theta
        while not (observe and observe(solution)):
            try:
                with one_blas_thread:
                    last, value = next(iterates)
            except StopIteration as end:
                return Solution(
                    partial(self.to_model, last), values or [lowest / self.scale], end.value
                )
            if len(values) == max_iter:
                return solution._replace(outcome=Outcome.OUT_OF_STEPS)
            # While an L1 penalty is rounded off, a step may raise the true objective.
            model = partial(self.to_model, last) if value <= lowest else solution.model
            lowest = min(lowest, value)
            values.append(lowest / self.scale)
            solution = Solution(model, values[:])
        return solution

    def _start(self, objective: Objective, model: Model | None) -> Point:
        """The best model without features, unless the one given is better."""
        if model is not None:
            point = objective.evaluate(self.to_theta(model, objective.sums_to_zero))
            if point.value <= self.featureless_loss:
                return point
        theta, shares = np.zeros(objective.shape), self.log_shares
        theta[-1] = shares[1] - shares[0] if objective.shape[1] == 1 else shares - shares.mean()
        return objective.evaluate(theta, FIRST_DAMPING)

    def to_theta(self, model: Model, centred: bool) -> np.ndarray:
        coef, intercept = model
        if self.shift is not None:
            intercept = intercept + np.einsum("kj,j->k", coef, self.shift)
        if self.features is not None:
            coef = coef[:, self.features]
        theta = np.empty((coef.shape[1] + 1, len(coef)))
        theta[:-1], theta[-1] = coef.T, intercept if self.fit_intercept else 0
        theta = theta if self.all_live else theta.compress(self.live, axis=1)
        if centred:
            theta -= theta.sum(axis=1, keepdims=True) / theta.shape[1]
        return theta

    def to_model(self, theta: np.ndarray) -> Model:
        coef = np.zeros((self.n_outputs, self.n_features), order="F" if self.data.sparse else "C")
        live = slice(None) if self.all_live else np.flatnonzero(self.live)
        if self.features is None:
            coef[live] = theta[:-1].T
        else:
            coef.T[np.ix_(self.features, np.arange(self.n_outputs)[live])] = theta[:-1]
        intercept = np.zeros(self.n_outputs)
        intercept[live] = theta[-1]
        if self.shift is not None:
            intercept -= np.einsum("kj,j->k", coef, self.shift)
        if self.n_outputs > 1:
            offset = intercept.sum() / theta.shape[1]
            intercept -= offset
            if not self.all_live:
                farthest = np.maximum(-self.columns.low, self.columns.high)
                drift = np.abs(theta[:-1].mean(axis=1)) @ farthest
                intercept[~self.live] = theta[-1].mean() - offset - drift - 100
        return coef, intercept


_TROUBLES = {
    Outcome.OUT_OF_STEPS: "max_iter was reached before tol. Raise max_iter.",
    Outcome.SEPARABLE: (
        "the classes are separable, wholly or in part, so without a penalty there is no optimum: "
        "the coefficients would grow without end. Set C to a finite number."
    ),
    Outcome.STALLED: (
        "rounding errors stopped progress before tol could be confirmed. Raise tol, "
        "lower C, or drop columns that nearly repeat others."
    ),
}
