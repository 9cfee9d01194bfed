"""The covariance of the estimates, and the checks that the data determine it.

Sums over rows are taken in the objective's basis, where no column nearly repeats others, and only
the result is put in the user's terms. Matrices go class by class, each with its intercept first.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import compress

import numpy as np
from numpy import ndarray

from .._arrays.rows import Rows, rows_of
from .._arrays.targets import Targets, table_masses
from .._compiled import FLOAT32, FLOAT64, algebra
from .._compiled.checks import is_bfloat16
from .._data.columns import gram_matrix
from .._data.dense import dot, product, symmetric
from .._data.layout import by_class
from .._data.shard import Shard
from .._functions.losses import cross_entropy_grad
from .._solver.objective import Objective, Point
from .._solver.preconditioners import class_pairs
from .report import printable

# The least eigenvalues of a matrix of sums over rows, once it is scaled to a unit diagonal:
SINGULAR = 1e-12  # that can be told from rounding errors
COMFORTABLE = 1e-8  # that leaves the inverse seven digits, with no need of a better basis

NEAR = 1e-4  # the most that a logit may be off; standard errors moved by 1/30 of that in trials


def independent_basis(objective: Objective, rows: Rows, names: Sequence[str]) -> Objective:
    """The objective in a basis that suits its columns, which must not be collinear.

    They are if some combination of them is no larger than its own rounding errors. `names` are
    those of the terms.
    """
    terms = _terms(objective)
    rounding = _rounding_variances(objective, rows)[terms]

    def squares_and_noise(objective: Objective) -> tuple[ndarray, ndarray]:
        gram = _part(objective.data.gather(gram_matrix), terms)
        to_user = _to_users_terms(objective)
        return gram * (objective.scale / objective.mass), product(to_user.T * rounding, to_user)

    squares, noise = squares_and_noise(objective)
    if _is_definite(squares - noise, COMFORTABLE):
        return objective
    objective = objective.untangled()
    objective = objective.untangled(objective.evaluate(np.zeros(objective.shape)))
    squares, noise = squares_and_noise(objective)
    if _is_definite(squares - noise, SINGULAR):
        return objective
    involved = _undetermined(squares, noise, objective) & (terms < rows.n_features)
    counting = " (counting the intercept)" if objective.fit_intercept else ""
    raise ValueError(
        f"These columns of X are collinear{counting}, to within their rounding, so their "
        f"coefficients are not determined: {_listed(names, involved)}. Drop a constant or repeated "
        'column, and drop one dummy of each category: OneHotEncoder(drop="first").'
    )


def _rounding_variances(objective: Objective, rows: Rows) -> ndarray:
    """Generous mean squares of the rounding errors in each column, and then in a column of ones."""
    stored = rows.values.dtype
    step = 2**-7 if is_bfloat16(stored) else np.finfo(stored if stored.kind == "f" else FLOAT64).eps
    epsilon = np.full(rows.n_features + 1, step)
    # float32 columns become float64 beside others in a frame, but their fractions show it.
    sample = rows.take(slice(None, None, 1 + rows.n_rows // 64))
    with np.errstate(over="ignore"):
        fits_float32 = (sample == sample.astype(FLOAT32)).all(axis=0)
    single = fits_float32 & (sample != sample.round()).any(axis=0)
    epsilon = np.maximum(epsilon, np.append(single, False) * np.finfo(FLOAT32).eps, dtype=FLOAT64)
    mean = objective.columns.mean + (0 if objective.shift is None else objective.shift)
    squares = epsilon**2 * np.append(objective.columns.variance + mean**2, 1)
    # A column that was centred keeps the errors of its former, larger values.
    squares += np.minimum(4096 * epsilon, 1e-6) ** 2 * np.append(objective.variance, 0)
    return np.where(squares > 0, squares, 1)


class Curvature:
    """The loss to second order near theta, in the coefficients of all classes but the reference."""

    def __init__(self, objective: Objective, theta: ndarray, others: ndarray) -> None:
        point = objective.evaluate(theta)
        hessian = _hessian(objective, point, others)
        self.definite = _is_definite(hessian, COMFORTABLE)
        if not self.definite:  # the rows in doubt may be more alike than the rest
            objective = objective.untangled(point)
            point = objective.evaluate(theta)
            hessian = _hessian(objective, point, others)
            self.definite = _is_definite(hessian, SINGULAR)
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
        return self.point.theta + self.objective.basis.as_move(self.step)


def covariance(near: Curvature, names: Sequence[str], *, robust: bool, counts: bool) -> ndarray:
    """With `counts`, each count in the table y is an observation, and otherwise each row."""
    objective, hessian = near.objective, near.hessian
    if not near.definite:
        raise _inestimable(hessian, np.zeros_like(hessian), objective, names)
    if not robust:
        return _transformed(objective.scale * near.inverse, _to_users_terms(objective))
    products = objective.data.gather(_score_products, objective, near.point, near.others, counts)
    # Where rows are fitted exactly, their scores are only what is left of the gradient, and the
    # rounding of proportions, which may be float32's.
    noise = (10 * near.decrement + (0 if counts else 1e-13)) * hessian
    if not _is_definite(products - noise, SINGULAR):
        raise _inestimable(products, noise + SINGULAR * hessian, objective, names)
    return _transformed(_sandwich(near.inverse, products), _to_users_terms(objective))


def _inestimable(
    matrix: ndarray, noise: ndarray, objective: Objective, names: Sequence[str]
) -> ValueError:
    return ValueError(
        "The data cannot estimate the variance of the coefficients of "
        f"{_listed(names, _undetermined(matrix, noise, objective))}: too few rows bear on them, "
        "or the model fits those rows exactly. Drop or merge rare columns, and look for wild "
        "values. If y holds proportions, pass the counts behind them."
    )


def _undetermined(matrix: ndarray, noise: ndarray, objective: Objective) -> ndarray:
    """The terms whose variance would come from directions in which the matrix is only noise."""
    diagonal = matrix.diagonal() + noise.diagonal()
    noise = noise + np.diag(np.where(diagonal > 0, SINGULAR * diagonal, 1))
    inverse, to_user = algebra[FLOAT64].inverse(matrix + noise), _to_users_terms(objective)
    from_noise = _transformed(_sandwich(inverse, noise), to_user).diagonal()
    shares = from_noise / _transformed(inverse, to_user).diagonal()
    return (shares > 0.25).reshape(-1, len(to_user)).any(axis=0)


def _listed(names: Sequence[str], chosen: ndarray) -> str:
    return ", ".join(map(printable, compress(names, chosen)))


# Sums over rows.


def _hessian(objective: Objective, point: Point, others: ndarray) -> ndarray:
    grams = objective.grams(point, class_pairs(objective.data.n_classes), np.inf, FLOAT64)
    return _assembled(grams, objective, others)


def _score_products(
    shard: Shard, objective: Objective, point: Point, others: ndarray, counts: bool
) -> ndarray:
    """The sum over observations of the outer product of each one's gradient."""
    given = shard.targets
    table, weights, class_weight = given.table, given.sample_weight, given.class_weight
    weights = objective.scale * (np.ones(shard.n_rows) if weights is None else weights)
    if table is None or not counts:
        targets = given._replace(sample_weight=weights)
        return _row_products(shard.rows, targets, point, others, _terms(objective))

    # A row's observations add up to their mean gradient's product, and their spread about it.
    # That is a multinomial's covariance, which has the form of the Hessian.
    class_weight = np.ones(shard.n_classes) if class_weight is None else class_weight
    squares = (class_weight / class_weight.max()) ** 2
    totals = table_masses(table, 1, "C", squares)
    weights = weights * class_weight.max() / np.sqrt(np.where(totals > 0, totals, np.inf))
    targets = Targets(table=table, sample_weight=weights, class_weight=squares)
    means = _row_products(shard.rows, targets, point, others, _terms(objective))
    parts = np.multiply(table.T, weights, order="C") * squares[:, None]
    pairs = class_pairs(shard.n_classes)
    grams = [algebra[FLOAT64].gram(shard.rows, parts[k] * parts[m]) for k, m in pairs]
    return means + _assembled(np.array(grams), objective, others)


def _row_products(
    rows: Rows, targets: Targets, point: Point, others: ndarray, terms: ndarray
) -> ndarray:
    """The sum over rows of the outer product of each row's gradient."""
    theta, size = by_class(point.at.theta), len(others) * len(terms)
    total, step = np.zeros((size + 1, size + 1)), max(2048, 2**19 // size)
    for start in range(0, rows.n_rows, step):
        block = slice(start, start + step)
        X, part = rows.take(block), targets.of_rows(block)
        X = np.c_[X, np.ones(len(X))]
        target = np.asarray(part.labels if part.table is None else part.table)
        _, residuals = cross_entropy_grad(
            product(X, theta), target, reduction="sum",
            class_weight=part.class_weight, sample_weight=part.sample_weight,
        )  # fmt: skip
        scores = np.einsum("ik,ij->ikj", residuals.take(others, 1), X.take(terms, 1))
        total += algebra[FLOAT64].gram(rows_of(scores.reshape(len(X), size)), None)
    return symmetric(total[:-1, :-1])


# From the solver's layout to the user's.


def _terms(objective: Objective) -> ndarray:
    """The lines of theta that are estimated, with the intercept's first."""
    size = objective.shape[0]
    return np.arange(-1 if objective.fit_intercept else 0, size - 1) % size


def _places(objective: Objective, others: ndarray) -> ndarray:
    """Where each estimate is in theta.ravel()."""
    n_outputs = objective.shape[1]
    return (_terms(objective) * n_outputs + np.minimum(others, n_outputs - 1)[:, None]).ravel()


def _assembled(grams: ndarray, objective: Objective, others: ndarray) -> ndarray:
    """The matrix that a Gram matrix for each pair of classes makes."""
    [upper] = algebra[FLOAT64].assemble(grams, objective.shape[1], None)
    return _part(symmetric(upper), _places(objective, others))


def _to_users_terms(objective: Objective) -> ndarray:
    """The matrix that turns one class's coefficients in the basis into the user's."""
    matrix = objective.basis.as_move(np.eye(objective.shape[0]))
    if objective.shift is not None:
        matrix[-1] -= np.einsum("j,jk->k", objective.shift, matrix[:-1])
    return _part(matrix, _terms(objective))


def _transformed(cov: ndarray, matrix: ndarray) -> ndarray:
    """The covariance after each class's coefficients are multiplied by the matrix."""
    for _ in range(2):
        cov = product(cov.reshape(-1, len(matrix)), matrix.T).reshape(cov.shape).T
    return (cov + cov.T) / 2


def _sandwich(bread: ndarray, filling: ndarray) -> ndarray:
    return product(product(bread, filling), bread)


def _part(matrix: ndarray, lines: ndarray) -> ndarray:
    return matrix.take(lines, 0).take(lines, 1)


def _is_definite(matrix: ndarray, least: float) -> bool:
    """Whether its eigenvalues are above `least`, once it is scaled to a unit diagonal."""
    matrices, free = np.ascontiguousarray(matrix)[None], np.ones((len(matrix), 1), bool)
    return algebra[FLOAT64].factor(matrices, None, free, -least, True) is not None
