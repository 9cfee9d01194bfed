"""From the user's model to the solver's and back: classes, shifts, scale and memory."""

import math
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
import sklearn

from .._compiled import FLOAT64, vectors
from .._data.columns import Columns, recentre
from .._data.curvature_cache import cache_row_bytes
from .._data.dense import EPSILON, norm
from .._data.layout import count_outputs
from .._data.offsets import survey_offset, worst_handicap
from .._data.row_gram import RowGram
from .._data.shard import Data, Shard
from .emphasis import EVEN, Emphasis, PenaltyTerms, standard_units
from .free_columns import FreeColumns
from .l1.optimum import settle
from .l1.trail import Trail
from .l1.working_set import minimise_l1
from .l2.head_start import head_start
from .l2.row_mixtures import row_gram, search_mixtures, suits_mixtures
from .l2.row_span import minimise_l2
from .ladder import Handover
from .newton import Iterate, Iterates, best_effort, minimise
from .objective import Design, Objective
from .origin import find_origin, with_offset_sized
from .penalty import Penalty
from .point import Point
from .pools import find_standings
from .proof.certificate import relative
from .separation.ridge_path import ridge_path
from .separation.search import Lookout, Separation, simplest
from .solution import Model, Outcome, Solution
from .steps import FIRST_DAMPING

USUAL_TERMS = PenaltyTerms()
SLOW = 20  # steps, after which a fit asks whether its free columns separate the classes
CERTAIN = 100.0  # a lead in the logits that leaves the loser no probability to speak of


class Problem:
    """A data set, prepared once for solving at any C."""

    def __init__(
        self, data: Data, masses: np.ndarray, fit_intercept: bool, terms: PenaltyTerms = USUAL_TERMS
    ) -> None:
        self.fit_intercept, self.n_features = fit_intercept, data.n_features
        self.n_outputs = count_outputs(data.n_classes)
        data, columns, self.shift = recentre(data, fit_intercept)
        self.given = _emphasis_of(terms, data, columns, fit_intercept)
        offset = survey_offset(data)
        self.standings = standings = find_standings(data, masses, fit_intercept, offset.closes)
        self.live, self.all_live = standings.live, bool(standings.live.all())
        self.lead = CERTAIN  # of one rank over the next, besides what the coefficients need
        if not self.all_live or standings.walkover is not None:
            self.lead += data.gather(worst_handicap, merge=max) if data.has_offset else 0
            data = standings.contests(data)
            offset = survey_offset(data)  # a row may have lost its highest
        n_solved = 1 if self.n_outputs == 1 else data.n_classes
        self.features = None  # those in use, if many columns of sparse X are empty
        if data.sparse and 0 < (used := columns.low < columns.high).mean() < 0.75:
            self.features = np.flatnonzero(used)
            data = data.map(Shard.with_features, self.features)
            columns, self.given = columns.select(self.features), self.given.select(self.features)

        budget = sklearn.get_config()["working_memory"] * 2**20 / 2
        # The probabilities are kept if they fit, and otherwise recomputed a block at a time.
        cache = cache_row_bytes(data.n_classes) * data.n_rows
        cache = cache if cache <= 0.8 * budget else min(budget / 4, cache - 1)
        # A transposed copy of sparse X makes a gradient of several outputs much faster.
        copy = data.n_rows * (13 * data.per_row + 10 * data.n_classes)
        transpose = data.sparse and data.n_classes > 2 and cache + copy <= 0.8 * budget
        self.data = data.map(Shard.with_budget, cache / data.n_rows * (1 + 1e-12), transpose)
        budget = budget - cache - transpose * copy
        # Rows of about unit weight keep the float32 curvature in range. A power of 2 is exact.
        mass = float(masses.sum())
        self.scale = 2.0 ** round(math.log2(data.n_rows / mass))
        self.mass, self.masses = self.scale * mass, masses[self.live]
        shift = self.shift
        if shift is not None and self.features is not None:
            shift = shift[self.features]
        self.design = Design(
            self.data, columns, shift, n_solved, fit_intercept, self.scale, self.mass, budget,
            offset, standings.live_pools,
        )  # fmt: skip
        self.intercept, self.featureless_loss = origin = find_origin(self.design, self.masses)
        if data.has_offset:
            self.design = with_offset_sized(self.design, origin)

    @cached_property
    def free(self) -> FreeColumns | None:
        return FreeColumns(self.design, self.given) if len(self.given.free) else None

    @property
    def emphasis(self) -> Emphasis:
        return self.given if self.free is None else self.free.emphasis

    @property
    def all_free(self) -> bool:
        return len(self.given.free) == self.data.n_features

    def objective(self, ridge: float, lasso: float = 0.0) -> Objective:
        if self.all_free or not (ridge or lasso):
            return Objective(self.design, Penalty(0, 0))
        design = self.design
        if self.free is not None:
            design = design._replace(separation=self.free.separation)
        return Objective(design, Penalty(ridge, lasso, self.emphasis))

    def _evenly_ridged(self, ridge: float) -> Objective:
        return Objective(self.design, Penalty(ridge, 0, self.given.without_factors()))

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
        objective = self.objective(self.scale * (1 - l1_ratio) / C, self.scale * l1_ratio / C)
        objective, lookout = objective.untangled(), Lookout()
        origin, warm = self.origin(), self._warm(objective, start)
        best = Iterate(warm.theta, warm.value) if warm else Iterate(origin, self.featureless_loss)
        if objective.penalty.strength:
            iterates = self._minimise_penalised(objective, origin, warm, tol, handover, trail)
            if len(objective.penalty.free):
                iterates = self._unless_separable(iterates, objective.penalty, tol, lookout)
        else:
            point = warm or objective.evaluate(origin, FIRST_DAMPING)
            iterates = self._minimise_loss(objective, point, tol, lookout)

        values, outcome = list[float](), None
        while outcome is None:
            model = partial(self._model_of, best)
            if observe and observe(Solution(model, values[:], separation=lookout.found)):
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
        if lookout.found:
            outcome = Outcome.SEPARABLE if outcome is Outcome.STALLED else outcome
            return Solution(model, values, math.inf, outcome, lookout.found, math.inf > C)
        return self._conclude(objective, best, values, outcome, tol)

    def _conclude(
        self, objective: Objective, best: Iterate, values: list[float], outcome: Outcome, tol: float
    ) -> Solution:
        """The model as the user gets it, and what is proven of that."""
        best = Iterate(best.whole_theta(), best.value, best.gap)
        model, gap = self.to_model(best.theta), best.gap
        if relative(gap, best.value) > tol:
            best = best_effort(objective, best.theta, tol)
            gap = min(gap, best.gap)
            values[-1] = best.value / self.scale  # no longer rough
        solved = relative(gap, best.value) <= tol
        # Rounding the intercept moves every logit. The loss curves by at most mass / 2, and
        # close to the point, by at most a few times its own value.
        error = self._intercept_error(best.theta, model)
        close = error < 0.1 and gap < 0.01 * best.value
        moved = error * math.sqrt(min(self.mass / 4, 2 * best.value if close else math.inf))
        gap = relative((math.sqrt(gap) + moved) ** 2, best.value)
        if outcome is not Outcome.STOPPED and solved:
            outcome = Outcome.PROVEN if gap <= tol else Outcome.ROUNDED
        if (walkover := self.standings.walkover) is not None:
            outcome = Outcome.WALKOVER if solved and outcome is not Outcome.STOPPED else outcome
            return Solution(lambda: model, values, math.inf, outcome, walkover=walkover)
        return Solution(lambda: model, values, gap, outcome)

    def _model_of(self, iterate: Iterate) -> Model:
        return self.to_model(iterate.whole_theta())

    @cached_property
    def _row_gram(self) -> RowGram | None:
        return row_gram(self.design, self.emphasis)

    def _minimise_penalised(
        self,
        objective: Objective,
        origin: np.ndarray,
        warm: Point | None,
        tol: float,
        handover: Handover | None,
        trail: Trail | None = None,
    ) -> Iterates:
        if objective.penalty.has_corner:
            if not (warm or (trail and trail.optima)):
                warm = objective.evaluate(origin, FIRST_DAMPING)
            yield from minimise_l1(objective, warm, tol, trail)
            return
        # A search among mixtures cannot start warm, but is still quicker unless little is left.
        far = (
            warm is None or objective.penalty.cost(warm.gradient, 0, 0, 0) > 100 * tol * warm.value
        )
        usual = objective.penalty.emphasis is self.emphasis
        if far and usual and suits_mixtures(objective) and self._row_gram is not None:
            warm = yield from search_mixtures(objective, self._row_gram, origin[-1], tol)
        point = warm or head_start(objective, origin, self.masses, self.featureless_loss)
        yield from minimise_l2(objective, point, tol, handover)

    def _unless_separable(
        self, iterates: Iterates, penalty: Penalty, tol: float, lookout: Lookout
    ) -> Iterates:
        """The same iterates; but if the free columns separate, those with a weak penalty there."""
        assert self.free is not None
        for n_steps, iterate in enumerate(iterates):
            yield iterate
            if (n_steps >= SLOW or self.free.has_searched) and self.free.separation():
                break
        if found := self.free.separation():
            lookout.found = self._in_users_terms(found)
            objective = Objective(self.design, self.free.restrained(penalty)).untangled()
            for iterate in self._minimise_penalised(objective, self.origin(), None, tol, None):
                yield Iterate(iterate.whole_theta(), iterate.value)
                if relative(iterate.gap, iterate.value) <= tol:
                    break

    def _minimise_loss(
        self, objective: Objective, point: Point, tol: float, lookout: Lookout
    ) -> Iterates:
        yield from minimise(objective, point, tol, lookout)
        if lookout.found:
            lookout.found = self._in_users_terms(simplest(objective, lookout.found))
            yield from ridge_path(self._evenly_ridged, objective, self.origin())

    def origin(self) -> np.ndarray:
        """The best model without features."""
        theta = np.zeros((self.data.n_features + 1, self.design.n_outputs))
        theta[-1] = self.intercept
        return theta

    def _warm(self, objective: Objective, model: Model | None) -> Point | None:
        """The model's point, unless it is worse than having no features."""
        if model is None:
            return None
        theta, penalty = self.to_theta(model, objective.sums_to_zero), objective.penalty
        point = objective.evaluate(settle(objective, theta) if penalty.has_corner else theta)
        return point if point.value <= self.featureless_loss else None

    def _in_users_terms(self, found: Separation) -> Separation:
        features = found.features if self.features is None else self.features[found.features]
        return found._replace(features=features, classes=np.flatnonzero(self.live)[found.classes])

    def to_theta(self, model: Model, centred: bool) -> np.ndarray:
        coef, intercept = model
        intercept = self._shifted(intercept, coef, 1)
        if self.features is not None:
            coef = coef[:, self.features]
        theta = np.empty((coef.shape[1] + 1, len(coef)))
        theta[:-1], theta[-1] = coef.T, intercept if self.fit_intercept else 0
        theta = theta if self.all_live else theta.compress(self.live, axis=1)
        if centred:
            theta -= theta.sum(axis=1, keepdims=True) / theta.shape[1]
        theta[-1] = self._levelled(theta[-1])
        return theta

    def to_model(self, theta: np.ndarray) -> Model:
        coef = np.zeros((self.n_outputs, self.n_features), order="F" if self.data.sparse else "C")
        live = slice(None) if self.all_live else np.flatnonzero(self.live)
        if self.features is None:
            coef[live] = theta[:-1].T
        else:
            coef.T[np.ix_(self.features, np.arange(self.n_outputs)[live])] = theta[:-1]
        intercept = np.zeros(self.n_outputs)
        intercept[live] = self._levelled(theta[-1])
        level = 0.0
        if self.n_outputs > 1:
            level = self._shifted(intercept, coef, -1).sum() / theta.shape[1]
        intercept = self._shifted(intercept, coef, -1, -level)
        if self.standings.ranks.any():
            extents = np.append(self.design.columns.extent, 1)
            widest = 2 * np.einsum("jk,j->k", np.abs(theta), extents).max()
            intercept -= self.standings.ranks * (widest + self.lead)
        return coef, intercept

    def _levelled(self, intercept: np.ndarray) -> np.ndarray:
        """Nothing in the data says how high one pool lies beside another, so each sums to 0."""
        pools = self.design.pools
        return pools.centred(intercept[None])[0] if pools.several else intercept

    def _shifted(
        self, intercept: np.ndarray, coef: np.ndarray, sign: int, level: float = 0.0
    ) -> np.ndarray:
        """intercept + level + sign * coef @ shift, rounded only once."""
        if self.shift is None:
            return intercept + level
        [far] = self.shift.nonzero()
        lines = np.ones((len(far) + 2, len(intercept)))
        lines[0], lines[2:] = intercept, coef.T[far]
        factors, sources = np.append(level, sign * self.shift[far]), np.arange(1, len(lines))
        return vectors[FLOAT64].shear(lines, 0 * sources, sources, factors)[0]

    def _intercept_error(self, theta: np.ndarray, model: Model) -> float:
        """How far the model's logits are from theta's, besides a move that a pool shares."""
        coef, intercept = model
        if self.shift is None:
            return EPSILON * norm(theta[-1])
        live = slice(None) if self.all_live else self.live
        first = self._shifted(intercept, coef, 1)[live]
        if self.n_outputs == 1:
            return norm(first - theta[-1])
        error = self._shifted(intercept, coef, 1, theta[-1, 0] - first[0])[live] - theta[-1]
        return norm(self.design.pools.centred(error[None]))


def _emphasis_of(terms: PenaltyTerms, data: Data, columns: Columns, centred: bool) -> Emphasis:
    """`centred` says whether far middles have been taken from the columns."""
    if terms.factors is None and not terms.standardize and terms.parts.labels is None:
        return EVEN
    ones = np.ones(data.n_features)
    if terms.standardize and data.sparse and not centred:  # whose sums lose a far one's variance
        columns = recentre(data, True)[1]
    units = standard_units(columns, data.n_rows) if terms.standardize else ones
    return Emphasis(ones if terms.factors is None else terms.factors, units, terms.parts)
