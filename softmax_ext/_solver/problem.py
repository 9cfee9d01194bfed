"""A data set as the solver takes it, and a fit to it from start to verdict."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import sklearn

from .._data.columns import Columns, recentre
from .._data.curvature_cache import cache_row_bytes
from .._data.layout import count_outputs
from .._data.offsets import survey_offset, worst_handicap
from .._data.shard import Data, Shard
from .coordinates import Coordinates
from .emphasis import EVEN, Emphasis, PenaltyTerms, refuse_out_of_range, standard_units
from .l1.optimum import settle
from .l1.screening import may_enter
from .l1.trail import Trail
from .ladder import Handover
from .newton import Iterate, best_effort
from .objective import Design, Objective
from .origin import find_origin, with_offset_sized
from .point import Point
from .pools import find_standings
from .proof.certificate import relative
from .routes import Routes
from .separation.search import Lookout, Separation
from .solution import Model, Outcome, Solution

USUAL_TERMS = PenaltyTerms()
CERTAIN = 100.0  # a lead in the logits that leaves the loser no probability to speak of


class Problem:
    """A data set, prepared once for solving at any C."""

    def __init__(
        self, data: Data, masses: np.ndarray, fit_intercept: bool, terms: PenaltyTerms = USUAL_TERMS
    ) -> None:
        shape = count_outputs(data.n_classes), data.n_features
        data, columns, shift = recentre(data, fit_intercept)
        emphasis = _emphasis_of(terms, data, columns, fit_intercept)
        offset, lead = survey_offset(data), CERTAIN
        standings = find_standings(data, masses, fit_intercept, offset.closes)
        all_live = standings.live.all()
        if not all_live or standings.walkover is not None:
            lead += data.gather(worst_handicap, merge=max) if data.has_offset else 0
            data = standings.contests(data)
            offset = survey_offset(data)  # a row may have lost its highest
        own_shift = shift  # of the features that are kept
        features = _worth_keeping(data, columns, float(masses.sum()), emphasis, terms.least_lasso)
        if features is not None:
            data = data.map(Shard.with_features, features)
            columns, emphasis = columns.select(features), emphasis.select(features)
            own_shift = None if shift is None else shift[features]

        data, budget = _share_memory(data)
        # Rows of about unit weight keep the float32 curvature in range. A power of 2 is exact.
        mass, masses = float(masses.sum()), masses[standings.live]
        self.scale = 2.0 ** round(math.log2(data.n_rows / mass))
        # Of more than two classes, each keeps an output of its own even if only two are live.
        n_solved = 1 if shape[0] == 1 else data.n_classes
        design = Design(
            data, columns, own_shift, n_solved, fit_intercept, self.scale, self.scale * mass,
            budget, offset, standings.live_pools,
        )  # fmt: skip
        origin = find_origin(design, masses)
        self.design = with_offset_sized(design, origin) if data.has_offset else design
        self.routes = Routes(self.design, emphasis, masses, origin)
        live = slice(None) if all_live else np.flatnonzero(standings.live)
        self.coordinates = Coordinates(self.design, shape, shift, features, standings, live, lead)

    def solve(
        self,
        C: float,
        l1_ratio: float,
        tol: float,
        max_iter: int,
        start: Model | None = None,
        observe: Callable[[Solution], bool] | None = None,
        handover: Handover | None = None,
        trail: Trail | None = None,
    ) -> Solution:
        """`observe` sees the start and every iterate, and ends the search by returning True.

        A fit with an L1 term adds to the `trail`, and goes on from it if there is no `start`.
        """
        routes, lookout = self.routes, Lookout()
        ridge, lasso = self.scale * (1 - l1_ratio) / C, self.scale * l1_ratio / C
        objective = routes.objective(ridge, lasso).untangled()
        if warm := self._warm(objective, start):
            best = Iterate(warm.theta, warm.value)
        else:
            best = Iterate(routes.origin(), routes.origin_loss)
        iterates = routes.iterates(objective, warm, tol, lookout, handover, trail)

        values, outcome = list[float](), None
        while outcome is None:
            model = partial(self._model_of, best)
            if observe and observe(Solution(model, values[:], separation=self._named(lookout))):
                outcome = Outcome.STOPPED
            elif relative(best.gap, best.value) <= tol:
                outcome = Outcome.PROVEN
            elif len(values) == max_iter:
                outcome = Outcome.OUT_OF_STEPS
            elif (iterate := next(iterates, None)) is None:
                outcome = Outcome.STALLED
            else:
                # While an L1 penalty is rounded off, a step may raise the true objective.
                if iterate.value <= best.value or iterate.gap < math.inf or lookout.found:
                    best = iterate
                values.append(best.value / self.scale)

        values = values or [best.value / self.scale]
        if found := self._named(lookout):
            outcome = Outcome.SEPARABLE if outcome is Outcome.STALLED else outcome
            return Solution(
                model, values, math.inf, outcome, found, has_factors_of_0=math.isfinite(C)
            )
        return self._conclude(objective, best, values, outcome, tol)

    def _conclude(
        self, objective: Objective, best: Iterate, values: list[float], outcome: Outcome, tol: float
    ) -> Solution:
        """The model as the user gets it, and what is proven of that."""
        best = Iterate(best.whole_theta(), best.value, best.gap)
        model, gap = self.coordinates.to_model(best.theta), best.gap
        if relative(gap, best.value) > tol:
            best = best_effort(objective, best.theta, tol)
            gap = min(gap, best.gap)
            values[-1] = best.value / self.scale  # no longer rough
        solved = relative(gap, best.value) <= tol
        # Rounding the intercept moves every logit. The loss curves by at most mass / 2, and
        # close to the point, by at most a few times its own value.
        error = self.coordinates.intercept_error(best.theta, model)
        close = error < 0.1 and gap < 0.01 * best.value
        moved = error * math.sqrt(min(self.design.mass / 4, 2 * best.value if close else math.inf))
        gap = relative((math.sqrt(gap) + moved) ** 2, best.value)
        if outcome is not Outcome.STOPPED and solved:
            outcome = Outcome.PROVEN if gap <= tol else Outcome.ROUNDED
        if (walkover := self.coordinates.standings.walkover) is not None:
            outcome = Outcome.WALKOVER if solved and outcome is not Outcome.STOPPED else outcome
            return Solution(lambda: model, values, math.inf, outcome, walkover=walkover)
        return Solution(lambda: model, values, gap, outcome)

    def _named(self, lookout: Lookout) -> Separation | None:
        return lookout.found and self.coordinates.in_users_terms(lookout.found)

    def _model_of(self, iterate: Iterate) -> Model:
        return self.coordinates.to_model(iterate.whole_theta())

    def _warm(self, objective: Objective, model: Model | None) -> Point | None:
        """The model's point, unless it is worse than having no features."""
        if model is None:
            return None
        theta = self.coordinates.to_theta(model, objective.sums_to_zero)
        if objective.penalty.has_corner:
            theta = settle(objective, theta)
        point = objective.evaluate(theta)
        return point if point.value <= self.routes.origin_loss else None


def _worth_keeping(
    data: Data, columns: Columns, mass: float, emphasis: Emphasis, lasso: float
) -> np.ndarray | None:
    """The features to copy out of sparse X, if many are empty or too rare to enter the model."""
    if not data.sparse:
        return None
    used = columns.low < columns.high
    has_room = 16 * data.n_rows * data.per_row < sklearn.get_config()["working_memory"] * 2**20 / 8
    if lasso and has_room:
        entering = used & may_enter(columns, mass, emphasis, lasso)
        used = entering if np.count_nonzero(entering) > len(emphasis.free) else used
    return np.flatnonzero(used) if 0 < used.mean() < 0.75 else None


def _share_memory(data: Data) -> tuple[Data, float]:
    """The data with room for its caches, and the bytes that are left for preconditioners."""
    budget = sklearn.get_config()["working_memory"] * 2**20 / 2
    # The probabilities are kept if they fit, and otherwise recomputed a block at a time.
    cache = cache_row_bytes(data.n_classes) * data.n_rows
    cache = cache if cache <= 0.8 * budget else min(budget / 4, cache - 1)
    # A transposed copy of sparse X makes a gradient of several outputs much faster.
    copy = data.n_rows * (13 * data.per_row + 10 * data.n_classes)
    transpose = data.sparse and data.n_classes > 2 and cache + copy <= 0.8 * budget
    data = data.map(Shard.with_budget, cache / data.n_rows * (1 + 1e-12), transpose)
    return data, budget - cache - transpose * copy


def _emphasis_of(terms: PenaltyTerms, data: Data, columns: Columns, centred: bool) -> Emphasis:
    """`centred` says whether far middles have been taken from the columns."""
    if terms.factors is None and not terms.standardize and terms.parts.labels is None:
        return EVEN
    units = np.ones(data.n_features)
    factors = units if terms.factors is None else terms.factors
    if terms.standardize:
        if data.sparse and not centred:  # whose sums lose a far column's variance
            columns = recentre(data, True)[1]
        units = standard_units(columns, data.n_rows)
        refuse_out_of_range(factors, units)
    return Emphasis(factors, units, terms.parts)
