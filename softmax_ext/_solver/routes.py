"""Which way to the optimum suits each penalty, and where to go if there is none."""

from functools import cached_property

import numpy as np

from .._data.row_gram import RowGram
from .emphasis import Emphasis
from .free_columns import FreeColumns
from .l1.trail import Trail
from .l1.working_set import minimise_l1
from .l2.head_start import head_start
from .l2.row_mixtures import row_gram, search_mixtures, suits_mixtures
from .l2.row_span import minimise_l2
from .l2.small import exact_steps
from .ladder import Handover
from .newton import Iterate, Iterates, minimise
from .objective import Design, Objective
from .origin import Origin
from .penalty import Penalty
from .point import Point
from .proof.certificate import relative
from .separation.ridge_path import ridge_path
from .separation.search import Lookout, simplest
from .steps import FIRST_DAMPING

SLOW = 20  # steps, after which a fit asks whether its free columns separate the classes
NEARLY_THERE = 100  # times tol: a warm start that is not worth leaving for the mixtures


class Routes:
    """For one design and the user's emphasis, at any strength. `masses` are the classes'."""

    def __init__(self, design: Design, given: Emphasis, masses: np.ndarray, origin: Origin) -> None:
        self.design, self.given, self.masses = design, given, masses
        self.origin_intercept, self.origin_loss = origin

    @cached_property
    def free(self) -> FreeColumns | None:
        return FreeColumns(self.design, self.given) if len(self.given.free) else None

    @property
    def emphasis(self) -> Emphasis:
        return self.given if self.free is None else self.free.emphasis

    def objective(self, ridge: float, lasso: float = 0.0) -> Objective:
        design = self.design
        if not Penalty(ridge, lasso).strength or len(self.given.free) == design.data.n_features:
            return Objective(design, Penalty(0, 0))
        if self.free is not None:
            design = design._replace(separation=self.free.separation)
        return Objective(design, Penalty(ridge, lasso, self.emphasis))

    def origin(self) -> np.ndarray:
        """The best model without features."""
        theta = np.zeros((self.design.data.n_features + 1, self.design.n_outputs))
        theta[-1] = self.origin_intercept
        return theta

    def iterates(
        self,
        objective: Objective,
        warm: Point | None,
        tol: float,
        lookout: Lookout,
        handover: Handover | None,
        trail: Trail | None,
    ) -> Iterates:
        """The lookout is told of any separation."""
        if not objective.penalty.strength:
            return self._unpenalised(objective, warm, tol, lookout)
        iterates = self._penalised(objective, warm, tol, handover, trail)
        if len(objective.penalty.free):
            return self._unless_separable(iterates, objective.penalty, tol, lookout)
        return iterates

    def _penalised(
        self,
        objective: Objective,
        warm: Point | None,
        tol: float,
        handover: Handover | None = None,
        trail: Trail | None = None,
    ) -> Iterates:
        if objective.penalty.has_corner:
            if not (warm or (trail and trail.optima)):
                warm = objective.evaluate(self.origin(), FIRST_DAMPING)
            yield from minimise_l1(objective, warm, tol, trail)
            return
        if (gram := self._gram_for(objective, warm, tol)) is not None:
            warm = yield from search_mixtures(objective, gram, self.origin_intercept, tol)
        point = warm or head_start(objective, self.origin(), self.masses, self.origin_loss)
        point = yield from exact_steps(objective, point, tol)
        yield from minimise_l2(objective, point, tol, handover)

    def _gram_for(self, objective: Objective, warm: Point | None, tol: float) -> RowGram | None:
        """A search among mixtures cannot start warm, but is still quicker unless little is left."""
        if objective.penalty.emphasis is not self.emphasis or not suits_mixtures(objective):
            return None
        if warm is not None:
            left = objective.penalty.cost_of_gradient(warm.gradient, 0)
            if left <= NEARLY_THERE * tol * warm.value:
                return None
        return self._row_gram

    @cached_property
    def _row_gram(self) -> RowGram | None:
        return row_gram(self.design, self.emphasis)

    def _unless_separable(
        self, iterates: Iterates, penalty: Penalty, tol: float, lookout: Lookout
    ) -> Iterates:
        """The same iterates; but if the free columns separate, those with a weak penalty there."""
        assert self.free is not None
        for n_steps, iterate in enumerate(iterates):
            yield iterate
            if (n_steps >= SLOW or self.free.has_searched) and self.free.separation():
                break
        lookout.found = self.free.separation()
        if lookout.found:
            objective = Objective(self.design, self.free.restrained(penalty)).untangled()
            for iterate in self._penalised(objective, None, tol):
                yield Iterate(iterate.whole_theta(), iterate.value)
                if relative(iterate.gap, iterate.value) <= tol:
                    break

    def _unpenalised(
        self, objective: Objective, warm: Point | None, tol: float, lookout: Lookout
    ) -> Iterates:
        point = warm or objective.evaluate(self.origin(), FIRST_DAMPING)
        yield from minimise(objective, point, tol, lookout)
        if lookout.found:
            lookout.found = simplest(objective, lookout.found)
            yield from ridge_path(self._evenly_ridged, objective, self.origin())

    def _evenly_ridged(self, ridge: float) -> Objective:
        return Objective(self.design, Penalty(ridge, 0, self.given.without_factors()))
