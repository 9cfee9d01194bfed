"""The loss to second order at the estimates, which also shows whether they are the optimum."""

from functools import cached_property

import numpy as np
from numpy import ndarray

from .._compiled import FLOAT64, algebra
from .._data.dense import dot, symmetric
from .._solver.objective import Objective
from .._solver.point import Point
from .._solver.preconditioners import class_pairs
from .estimates import COMFORTABLE, SINGULAR, is_definite, part, term_lines

NEAR = 1e-4  # the most that a logit may be off; standard errors moved by 1/30 of that in trials


class Curvature:
    """The loss to second order near theta, in the coefficients of all classes but the reference."""

    def __init__(self, objective: Objective, theta: ndarray, others: ndarray) -> None:
        point = objective.evaluate(theta)
        hessian = _hessian(objective, point, others)
        self.definite = is_definite(hessian, COMFORTABLE)
        if not self.definite:  # the rows in doubt may be more alike than the rest
            objective = objective.untangled(point)
            point = objective.evaluate(theta)
            hessian = _hessian(objective, point, others)
            self.definite = is_definite(hessian, SINGULAR)
        self.objective, self.point, self.others, self.hessian = objective, point, others, hessian
        self.places = _places(objective, others)

    @cached_property
    def inverse(self) -> ndarray:
        return algebra[FLOAT64].inverse(self.hessian)

    @cached_property
    def step(self) -> ndarray:
        """Newton's, in the basis."""
        step, gradient = np.zeros(self.objective.shape), self.point.gradient.take(self.places)
        step.put(self.places, -np.einsum("ij,j->i", self.inverse, gradient))
        return step

    @property
    def decrement(self) -> float:
        """The square of the step's length, in standard errors."""
        return abs(dot(self.step, self.point.gradient))

    @property
    def least_loss(self) -> float:
        return self.point.loss - self.decrement / 2

    def is_at_optimum(self) -> bool:
        """Whether Newton's step could barely move any logit, whatever rounding did to the slopes.

        The Hessian then holds all along the step, so there is an optimum, and it is at the end.
        """
        if not self.definite:
            return False
        objective, freedom = self.objective, np.zeros(self.objective.shape)
        freedom.put(self.places, np.sqrt(self.inverse.diagonal()))
        sizes = objective.rounding.at(self.point, measured=False)
        hidden = dot(sizes.errors, freedom.sum(axis=1)) * dot(sizes.extent, freedom.max(axis=1))
        return objective.response(self.point, self.step).reach + hidden < NEAR

    def optimum(self) -> ndarray:
        """In the basis."""
        return self.point.at.theta + self.step


def _hessian(objective: Objective, point: Point, others: ndarray) -> ndarray:
    grams = objective.grams(point, class_pairs(objective.data.n_classes), np.inf, FLOAT64)
    return assembled(grams, objective, others)


def _places(objective: Objective, others: ndarray) -> ndarray:
    """Where each estimate is in theta.ravel()."""
    n_outputs = objective.shape[1]
    return (term_lines(objective) * n_outputs + np.minimum(others, n_outputs - 1)[:, None]).ravel()


def assembled(grams: ndarray, objective: Objective, others: ndarray) -> ndarray:
    """The matrix that a Gram matrix for each pair of classes makes."""
    [upper] = algebra[FLOAT64].assemble(grams, objective.shape[1], None)
    return part(symmetric(upper), _places(objective, others))
