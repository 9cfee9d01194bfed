"""What is known of the objective at one theta."""

from typing import NamedTuple

import numpy as np

from .._data.curvature_cache import Position
from .._data.sample import Sample


class Point(NamedTuple):
    theta: np.ndarray
    at: Position  # theta in the objective's basis
    value: float
    loss: float
    gradient: np.ndarray  # of all but the L1 term, in the objective's basis
    variances: np.ndarray  # each output's sum of weight * p (1 - p)
    exact: "Point | None" = None  # the true one, if this is of a rounded objective
    sample: Sample | None = None  # to use in place of the loss's Hessian
    tether: float = 0.0  # a further ridge, on the step alone

    @property
    def boost(self) -> float:
        """About how many times a step's gain its dual point would be charged."""
        return 1.0 if self.sample is None else self.sample.usual_boost
