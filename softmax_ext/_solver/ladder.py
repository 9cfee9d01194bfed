"""Chooses the preconditioner for each Newton step.

No rule can tell beforehand how hard a problem is, so the `Ladder` starts low and pays for a
better or fresher approximation whenever the conjugate gradients since the last one have cost
as much as that would.
"""

import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from .._compiled import FLOAT64
from .._data.sample import Sample
from .basis import AS_GIVEN
from .costs import SMALL, pass_cost, sample_cost
from .dummies import Dummies, find_dummies
from .heavy_cells import HeavyCells
from .objective import Objective
from .point import Point
from .preconditioners import Blocks, Diagonal, Features, Inverse, Whole
from .shared_covariance import SharedCovariance

DOMINANT, MOST_DOMINANT = 1e4, 128  # times the median load; and how many such columns to take
ALIKE = 2.2  # the factor within which another ridge's inverse is still of use; a round guess
SLOW = 2  # products, after which a diagonal is worth mending for any dummies
SAMPLING = 0.4  # of CG's cost, to spend on more rows; 0.3 to 0.6 do as well on narrow tables


def dominant_features(objective: Objective) -> np.ndarray:
    """Those that dwarf both the usual column and the penalty."""
    least = 1e5 * objective.penalty.strength / objective.mass
    if objective.loads.max() > least:
        least = max(least, DOMINANT * np.median(objective.loads[objective.loads > 0]))
    return objective.features_above(least, MOST_DOMINANT)


class Foothold(NamedTuple):
    """Where a climb stands, on a rung of matrices."""

    form: tuple[object, ...]  # what another ladder must share to use it
    ridge: float
    n_above: int
    n_samples: float
    cost: float
    spent: float
    inverse: Inverse


class Handover:
    """Takes matrices from one fit to the next, for fits to nearly the same rows, such as folds."""

    foothold: Foothold | None = None


class Climb:
    """Rungs from the cheapest up, and what has been spent since one was last built."""

    def __init__(self, rungs: Sequence[Diagonal | Blocks], pass_cost: float) -> None:
        self.rung: Diagonal | Blocks | None = None
        self.rungs = self.above = list(rungs)
        self.least_allowance = max(2 * pass_cost, SMALL)
        self.spent, self.fresh, self.sampled = 0.0, False, False
        self.borrowed = False  # whether it has another climb's inverse, and no matrices of its own
        self._inverse: Inverse | None = None

    def update(self, point: Point) -> None:
        allowance = max(self.spent, self.least_allowance)
        if point.sample or self.sampled:
            self._price(point.sample)
        if affordable := [i for i, rung in enumerate(self.above) if rung.cost <= allowance]:
            self.rung, self.above = self.above[affordable[-1]], self.above[affordable[-1] + 1 :]
        self.fresh = self.rung is not None and self.rung.cost <= allowance
        self.fresh |= self.borrowed and point.tether > 0
        if self.rung is not None and self.fresh:
            self._inverse, self.borrowed = None, False
            if isinstance(self.rung, Blocks):
                self.rung.enlarge(SAMPLING * self.spent)
            self.rung.build(point)
            if not isinstance(self.rung, Diagonal):
                self.spent = 0.0

    def inverse(self, ridges: np.ndarray | None) -> Inverse:
        assert self.rung is not None
        if ridges is not None:
            return self.rung.inverse(ridges)
        self._inverse = self._inverse or self.rung.inverse(None)
        return self._inverse

    def _price(self, sample: Sample | None) -> None:
        self.sampled = sample is not None
        if not self.sampled and isinstance(self.rung, Whole):  # which a sample made affordable
            self.rung, self.above = None, self.rungs
        for rung in self.rungs:
            if isinstance(rung, Blocks):
                rung.price(sample)

    def foothold(self, form: tuple[object, ...], ridge: float) -> Foothold | None:
        rung, inverse = self.rung, self._inverse
        if not isinstance(rung, Blocks) or inverse is None:
            return None
        return Foothold(
            form, ridge, len(self.above), rung.n_samples, rung.cost, self.spent, inverse
        )

    def resume(self, foothold: Foothold) -> None:
        """Start where another climb stood, with its inverse as a stale one of this climb's own."""
        self.rung, *self.above = self.above[-1 - foothold.n_above :]
        assert isinstance(self.rung, Blocks)
        self.rung.n_samples, self.rung.cost = foothold.n_samples, foothold.cost
        self.spent, self._inverse, self.borrowed = foothold.spent, foothold.inverse, True

    @property
    def next_cost(self) -> float:
        """Of a better rung, or of bringing a stale one up to date."""
        renewal = math.inf if self.fresh or self.rung is None else self.rung.cost
        return min(renewal, *(rung.cost for rung in self.above), math.inf)


class Ladder:
    """Chooses the preconditioner for each Newton step.

    Where the whole Hessian is far out of reach, a few columns that dwarf the rest climb a ladder
    of their own, and its inverse is added. The lower rungs overstate the curvature between such
    columns, or along one whose size is all in a few outliers, by any factor.
    """

    def __init__(
        self,
        objective: Objective,
        dtype: np.dtype,
        allowance: float = math.inf,
        handover: Handover | None = None,
    ) -> None:
        self.allowance = allowance  # what CG may yet cost before the caller has a better way
        self.objective, self.dtype, self.pass_cost = objective, dtype, pass_cost(objective, dtype)
        rungs: list[Diagonal | Blocks] = [Whole(objective, dtype, exact=True)]
        if rungs[0].cost > SMALL:
            rungs = [Diagonal(objective, dtype, self.pass_cost / 2)]
            if SharedCovariance.suits(objective):
                rungs.append(SharedCovariance(objective, dtype, self.pass_cost / 2))
            elif HeavyCells.suits(objective):
                rungs.append(HeavyCells(objective, dtype, self.pass_cost))
            rungs += self._matrices(None)
        self.product_cost, self.n_products = self.pass_cost, 0  # since the last update
        self.main = Climb(rungs, self.pass_cost)
        self.handover = handover if objective.basis is AS_GIVEN else None
        self.form = objective.shape, dtype, len(rungs)
        if self.handover and (foothold := self.handover.foothold):
            ratio = foothold.ridge / objective.penalty.ridge
            if foothold.form == self.form and 1 / ALIKE < ratio < ALIKE:
                self.main.resume(foothold)
        self.dominant: Climb | None = None
        near = any(type(rung) is Whole and rung.cost < 30 * self.pass_cost for rung in rungs)
        if not near and len(features := dominant_features(objective)):
            self.dominant = Climb(self._matrices(features), self.pass_cost)

    def in_float64(self) -> "Ladder":
        ladder = Ladder(self.objective, FLOAT64, self.allowance, self.handover)
        if isinstance(self.main.rung, Blocks):  # which then need not be earned again
            ladder.main.spent = 2 * self.main.rung.cost
        return ladder

    def _matrices(self, features: Features) -> list[Blocks]:
        objective, dtype = self.objective, self.dtype
        rungs = [Blocks(objective, dtype, features)] if objective.shape[1] > 1 else []
        rungs += [Whole(objective, dtype, exact, features) for exact in (False, True)]
        budget = max(objective.budget, 2**20 if features is None else 2**25)
        return [rung for rung in rungs if rung.memory <= budget]

    def update(self, point: Point, ending: bool = False) -> None:
        """If `ending`, only a step or two are left to repay a new rung."""
        cost = self.pass_cost
        if point.sample is not None:
            cost = sample_cost(self.objective, self.dtype, point.sample.n_cells)
        if cost < self.product_cost:  # what a better rung would save has fallen too
            self.main.spent *= cost / self.product_cost
        if ending:
            self.main.spent = min(self.main.spent, 2 * self.n_products * cost)
        self.product_cost, self.n_products = cost, 0
        if self.handover:
            self.handover.foothold = None  # so that the old and the new are not both held
        self.main.update(point)
        if isinstance(self.main.rung, Whole):
            self.dominant = None
        if self.dominant is not None:
            self.dominant.update(point)

    @property
    def exact(self) -> bool:
        """Whether the inverse gives Newton's step itself."""
        rung = self.main.rung
        return (
            rung is not None and rung.exact and self.main.fresh and self.objective.basis is AS_GIVEN
        )

    def inverse(self, ridges: np.ndarray | None = None) -> Inverse:
        """The preconditioner, for the Hessian plus any further ridge on each coefficient."""
        inverse, pools = self._summed_inverse(ridges), self.objective.design.pools
        if pools.several and self.objective.sums_to_zero:  # the rungs know only of one pool
            return lambda right: pools.centred(inverse(right))
        return inverse

    def _summed_inverse(self, ridges: np.ndarray | None) -> Inverse:
        inverse = self.main.inverse(ridges)
        slow = isinstance(self.main.rung, Diagonal) and self.main.spent > SLOW * self.pass_cost
        if slow and (dummies := self._dummies) is not None:
            inverse = partial(dummies.solve_with, inverse, ridges)
        if self.dominant is None or self.dominant.rung is None:
            return inverse
        extra = self.dominant.inverse(ridges)
        return lambda right: inverse(right) + extra(right)

    @cached_property
    def _dummies(self) -> Dummies | None:
        objective, penalty = self.objective, self.objective.penalty
        ridged = penalty.ridge > 0 and not penalty.has_corner and objective.basis is AS_GIVEN
        tall = objective.data.n_rows > objective.data.n_features
        return find_dummies(objective) if ridged and tall and objective.fit_intercept else None

    @property
    def climbs(self) -> list[Climb]:
        return [self.main] if self.dominant is None else [self.main, self.dominant]

    def patience(self) -> int:
        """The products to allow one solve before it is better to stop and climb."""
        cost = min(self.allowance, *(climb.next_cost for climb in self.climbs))
        return int(min(1000, 10 + max(cost, 0) / self.product_cost))

    def charge(self) -> None:
        """For one product with the Hessian."""
        self.allowance -= self.product_cost
        self.n_products += 1
        for climb in self.climbs:
            climb.spent += self.product_cost
        if self.handover:
            self.handover.foothold = self.main.foothold(self.form, self.objective.penalty.ridge)
