"""The coefficients and their covariance, in a basis where no column nearly repeats others.

In the user's terms, the variance of a prediction from the powers of a year would cancel to
nothing. So everything is worked out here, and only results are put in the user's terms. Matrices
go class by class, without the reference class, each with its intercept first.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from .._compiled import FLOAT64, algebra
from .._data.dense import product
from .._solver.basis import Basis
from .._solver.objective import Objective

# The least eigenvalues of a matrix of sums over rows, once it is scaled to a unit diagonal:
SINGULAR = 1e-12  # that can be told from rounding errors
COMFORTABLE = 1e-8  # that leaves the inverse seven digits, with no need of a better basis


class Estimates(NamedTuple):
    theta: ndarray  # (classes, terms), with zeros for the reference class
    cov: ndarray  # of theta[others].ravel()
    others: ndarray  # the classes besides the reference
    to_user: ndarray  # turns one class's theta into the user's coefficients
    lines: ndarray  # where each term is in [X, 1]
    shift: ndarray | None
    basis: Basis

    @property
    def coef(self) -> ndarray:
        """In the user's terms: (classes, terms)."""
        return product(self.theta, self.to_user.T)

    def design(self, X: ndarray) -> ndarray:
        """Some rows in the basis: (rows, terms)."""
        columns = np.ones((len(X), X.shape[1] + 1))
        columns[:, 1:] = X if self.shift is None else X - self.shift
        if len(self.basis.replaced):
            places = self.basis.features + 1
            columns[:, places] = self.basis.new_columns(columns[:, places])[:-1].T
        has_intercept = self.lines[0] == X.shape[1]
        first = 0 if has_intercept else 1
        return columns[:, first : first + len(self.lines)]


def term_lines(objective: Objective) -> ndarray:
    """The lines of the solver's theta that are estimated, with the intercept's first."""
    intercept, columns = objective.shape[0] - 1, objective.design.columns
    if not objective.fit_intercept:
        return np.arange(intercept)
    if (columns.low == columns.high).all():  # which is how to ask for only an intercept
        return np.array([intercept])
    return np.append(intercept, np.arange(intercept))


def to_users_terms(objective: Objective) -> ndarray:
    """The matrix that turns one class's coefficients in the basis into the user's."""
    matrix = objective.basis.as_move(np.eye(objective.shape[0]))
    if objective.shift is not None:
        matrix[-1] -= np.einsum("j,jk->k", objective.shift, matrix[:-1])
    return part(matrix, term_lines(objective))


def transformed(cov: ndarray, matrix: ndarray) -> ndarray:
    """The covariance after each class's coefficients are multiplied by the matrix."""
    size = len(cov) // matrix.shape[1] * len(matrix)
    for _ in range(2):
        cov = product(cov.reshape(-1, matrix.shape[1]), matrix.T).reshape(-1, size).T
    return (cov + cov.T) / 2


def part(matrix: ndarray, lines: ndarray) -> ndarray:
    """These rows, and the same columns."""
    return matrix.take(lines, 0).take(lines, 1)


def is_definite(matrix: ndarray, least: float) -> bool:
    """Whether its eigenvalues are above `least`, once it is scaled to a unit diagonal."""
    matrices, free = np.ascontiguousarray(matrix)[None], np.ones((len(matrix), 1), bool)
    return algebra[FLOAT64].factor(matrices, None, free, -least, True) is not None
