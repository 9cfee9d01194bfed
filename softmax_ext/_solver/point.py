"""What is known of the objective at one theta."""

from typing import NamedTuple

import numpy as np

from .._data.curvature_cache import Position


class Point(NamedTuple):
    theta: np.ndarray
    at: Position  # theta in the objective's basis
    value: float
    loss: float
    gradient: np.ndarray  # of all but the L1 term, in the objective's basis
    variances: np.ndarray  # each output's sum of weight * p (1 - p)
    exact: "Point | None" = None  # the true one, if this is of a rounded objective
