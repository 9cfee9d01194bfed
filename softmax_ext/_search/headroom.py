"""What the penalty keeps from a model, as the training rows show it."""

import math
from itertools import islice

import numpy as np

from .._solver import Model, Problem
from .._solver.emphasis import scaled
from .._solver.newton import minimise
from .._solver.penalty import Penalty

SLIGHT = 1e-3  # a share of the loss, or of the score, that is not worth another C
FIRST_GAIN = 0.01  # the share of the loss that the first C may remove
FIRST_FREEDOM = 0.1  # and the most curvature that a column may have there, over the penalty's


class Headroom:
    """The loss and its slopes at a model, or else at the best one without penalised features.

    Slopes and variances are those of the columns as they would be under an even ridge.
    """

    def __init__(self, problem: Problem, l1_ratio: float, model: Model | None = None) -> None:
        self.problem, self.l1_ratio, objective = problem, l1_ratio, problem.routes.objective(0.0)
        if model is not None:
            self.theta = problem.coordinates.to_theta(model, objective.sums_to_zero)
        elif problem.routes.free is not None:
            self.theta = problem.routes.free.fitted_alone(problem.routes.origin())
        else:
            self.theta = problem.routes.origin()
        point = objective.evaluate(self.theta)
        self.loss = point.loss / problem.scale
        # These keep the problem's scale, in which their squares are in range for any weights.
        self.scaled_loss, self.curvatures = point.loss, point.variances
        slopes = point.gradient[:-1] - np.outer(objective.mean, point.gradient[-1])
        self.slopes = scaled(slopes, problem.routes.emphasis.per_root_ridge)
        self.variance = scaled(objective.variance, problem.routes.emphasis.per_ridge)
        #: For each feature, the L1 term that would just hold it at 0.
        self.pulls = Penalty(0, 1, problem.routes.emphasis).pulls(slopes)

    def first_C(self) -> float:
        """At the model without features: a C that leaves almost none."""
        curvature = self.variance.max() * self.curvatures.max()
        if not curvature:
            return 1.0  # every column is constant, so any C will do
        square = np.einsum("jk,jk->", self.slopes, self.slopes)
        by_l2 = 1 / max(square / (FIRST_GAIN * self.scaled_loss), curvature / FIRST_FREEDOM)
        # A slope that is only rounding would put the L1 term's end far out of range.
        by_l1 = 1 / max(self.pulls.max(), 1e-6 * curvature**0.5 * self.scaled_loss**0.5)
        return self.problem.scale * float(max(self.l1_ratio * by_l1, (1 - self.l1_ratio) * by_l2))

    def next_entry(self, C: float, origin: "Headroom", row_mass: float) -> float | None:
        """The least C that lets in a column which matters, but is still left out at this C.

        A column matters if, by the score test, it would gain more than chance can explain.
        """
        squares = np.einsum("jk,jk,k->j", self.slopes, self.slopes, 1 / origin.curvatures)
        n_features, n_outputs = self.slopes.shape
        chance = (n_outputs + math.log(n_features) + 2) * row_mass
        least = 2 * max(chance, SLIGHT * self.loss) * self.problem.scale * self.variance
        matters = (squares > least) & (least > 0)
        by_l1 = self.l1_ratio / self.pulls[matters]
        by_l2 = (1 - self.l1_ratio) / (self.variance[matters] * self.curvatures.max())
        entries = self.problem.scale * np.maximum(by_l1, by_l2)
        return min(entries[entries > 1.5 * C].tolist(), default=None)

    def least_loss(self, C: float) -> float:
        """The loss after a few steps with a penalty far weaker than this C's.

        They find what no one column shows: the small differences of columns that nearly repeat.
        """
        objective = self.problem.routes.objective(self.problem.scale * 1e-10 / C).untangled()
        point = objective.evaluate(self.theta)
        steps = islice(minimise(objective, point, 1e-12), 2)  # no proof is wanted, or tried so soon
        return min((step.value for step in steps), default=point.value) / self.problem.scale
