"""Columns with no penalty beside others that have one. They are treated as the intercept is."""

from itertools import islice

import numpy as np
from numpy import ndarray

from .basis import Basis, find_repeats, find_shears, plainly_independent
from .emphasis import Emphasis
from .newton import minimise
from .objective import Design, Objective
from .penalty import Penalty
from .separation.search import Separation, search_columns

# The least eigenvalue of their correlations that steps in float32 can still resolve.
TANGLED = 1e-6
HUGE = 1e8  # a tangled column counts as this many times the usual one, so that it gets every care
WEAK = 0.01  # the penalty on a standardised column that separates, for rows of about unit weight
STEPS_ALONE = 10  # enough to converge, and few enough to stop if they separate


class FreeColumns:
    """Makes the `emphasis` to solve with of the user's, and asks whether there is an optimum.

    The two have the same least value, but in this one no free column repeats others.
    """

    def __init__(self, design: Design, given: Emphasis) -> None:
        self.design, self.has_searched = design, False
        self.found: Separation | None = None
        free, factors, units = given.free, given.factors.copy(), given.units.copy()
        variance = design.columns.spread(design.fit_intercept)[1]
        self.deviations = np.sqrt(np.where(variance > 0, variance, 1))
        penalised = (factors > 0) & (variance > 0)
        loads = variance[penalised] / (factors * units**2)[penalised]
        usual_load = np.sort(loads)[len(loads) // 2] if len(loads) else 1
        usual_units = self.deviations / np.sqrt(usual_load)
        units[free] = np.minimum(units[free], usual_units[free])
        # Any penalty takes a repeat's coefficients to 0, and leaves the least value as it is.
        repeats, tangled = _repeats_and_tangles(design, free[variance[free] > 0])
        repeats = np.r_[repeats, free[variance[free] == 0]]
        units[tangled] = usual_units[tangled] / HUGE
        factors[repeats], units[repeats] = 1, usual_units[repeats]
        self.emphasis = Emphasis(factors, units, given.parts)

    def separation(self) -> Separation | None:
        """There is an optimum unless these columns alone separate the classes."""
        if not self.has_searched and len(self.emphasis.free):
            self.found = search_columns(Objective(self.design, Penalty(0, 0)), self.emphasis.free)
        self.has_searched = True
        return self.found

    def restrained(self, penalty: Penalty) -> Penalty:
        """With a weak penalty on the free columns too."""
        free = self.emphasis.free
        factors, units = self.emphasis.factors.copy(), self.emphasis.units.copy()
        factors[free], units[free] = WEAK / (penalty.ridge + penalty.lasso), self.deviations[free]
        return penalty._replace(emphasis=Emphasis(factors, units, self.emphasis.parts))

    def fitted_alone(self, origin: ndarray) -> ndarray:
        """Roughly the best model with only these features, found from the best with none."""
        theta, lines = origin.copy(), np.append(self.emphasis.free, -1)
        if len(self.emphasis.free):
            alone = Objective(self.design, Penalty(0, 0)).select(self.emphasis.free)
            iterates = minimise(alone, alone.evaluate(origin[lines]), 1e-6)
            for iterate in islice(iterates, STEPS_ALONE):
                theta[lines] = iterate.theta
        return theta


def _repeats_and_tangles(design: Design, features: ndarray) -> tuple[ndarray, ndarray]:
    """Those that the others and the intercept repeat; and all with a part in any near repeat."""
    data, fit_intercept, none = design.data, design.fit_intercept, features[:0]
    if not 0 < len(features) <= design.largest_matrix:
        return none, none
    if plainly_independent(data, features, TANGLED, fit_intercept):
        return none, none
    shears = find_shears(data, features, np.zeros(len(features)), TANGLED, fit_intercept)
    if not len(shears.factors):
        return none, none
    basis, exact = find_repeats(data, Basis(shears, data.n_features), design.shift, fit_intercept)
    return basis.replaced[exact], none if exact.all() else basis.features
