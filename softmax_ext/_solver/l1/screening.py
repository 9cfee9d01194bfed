"""Columns too rare for an L1 term ever to let in, as most words of a vocabulary are."""

import numpy as np

from ..._data.columns import Columns
from ..emphasis import Emphasis, scaled

SAFETY = 1.001  # for the rounding of a mean


def may_enter(columns: Columns, mass: float, emphasis: Emphasis, lasso: float) -> np.ndarray:
    """False where no probabilities at all give a slope that passes this L1 term's.

    Those coefficients are 0 at the optimum, and add nothing to any duality gap. A row's residuals
    are each at most its weight, and their length at most that of two such.
    """
    one_sign = (columns.low >= 0) | (columns.high <= 0)
    sizes = mass * np.where(one_sign, np.abs(columns.mean), columns.extent)
    entering = emphasis.parts.longest_within(scaled(sizes, emphasis.per_lasso), 2) * SAFETY >= lasso
    entering[emphasis.free] = True
    return entering
