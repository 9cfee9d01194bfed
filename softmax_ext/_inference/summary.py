"""Checks that a summary is of the data's own optimum, and gathers its figures."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from sklearn.pipeline import Pipeline

from .._arrays.frames import Matrix
from .._arrays.rows import rows_of
from .._data.shard import Shard
from .._estimators.base import SoftmaxClassifier, check_start
from .._solver import Model, Problem, describe, trouble
from .arguments import (
    check_errors,
    check_unpenalised,
    count_observations,
    holds_counts,
    read_data,
    reference_place,
)
from .collinearity import independent_basis
from .covariance import check_definite, estimates_at, sandwich_covariance
from .curvature import Curvature
from .estimates import term_lines
from .features import Features
from .nesting import sketch
from .report import Summary
from .scores import read_clusters

MAX_EXCESS = 1e-4  # of the loss over its optimum: a hundred times the default tol
POLISHED = 1e-14  # the tol that leaves no trace in any figure
MOST_STEPS = 200  # as the default max_iter
APART = (
    "The offset keeps some classes apart: they are never open to the same row, or one is chosen "
    "whenever both are. So the data cannot compare them with one reference class. Summarise each "
    "set of classes that compete on its own rows."
)


def summary(
    model: SoftmaxClassifier | Pipeline,
    X: Matrix,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    reference: object = None,
    errors: Literal["model", "robust"] | None = None,
) -> Summary:
    """Standard errors, tests, marginal effects and confidence intervals for a fitted model.

    It refuses where they would mislead: a penalised model, other data than the model was fitted
    to, collinear columns, separated classes, or a variance that the data cannot estimate. The
    model is not changed.

    Parameters
    ----------
    model : SoftmaxRegression, or a pipeline that ends in one
        Fitted with ``C=np.inf``. For a model with only an intercept, fit it to a column of ones.
    X, y, sample_weight, offset
        What it was fitted to.
    groups : array_like, optional
        A cluster label for each row. The errors are then the sandwich estimate on the sums of
        the G clusters, times G / (G - 1), as Stata's are.
    reference : label, optional
        The class that the others are compared with. By default, the first that y declares, as a
        pandas Categorical, a polars Enum or a frame's columns do, or else the first in order.
    errors : {"model", "robust"}, optional
        "model" is the inverse Hessian, and reads weights as counts of repeated rows. "robust" is
        the sandwich estimate, which suits survey weights; it reads a table of whole numbers as
        counts of observations, and each row of any other table as one. The default is "model",
        but with weights and no groups you must choose.

    Returns
    -------
    Summary
        With `to_frame`, `test`, `compare`, `marginal_effects` and `predict`.

    Examples
    --------
    >>> X, y = [[0], [0], [0], [1], [1], [1]], ["no", "no", "yes", "no", "yes", "yes"]
    >>> result = sx.summary(sx.SoftmaxRegression(np.inf).fit(X, y), X, y)
    >>> result.coef.round(3), result.std_err.round(3)
    (array([[-0.693,  1.386]]), array([[1.225, 1.732]]))
    """
    features = Features(model)
    fitted, names = features.model, features.names
    check_unpenalised(fitted)
    weighted = sample_weight is not None or fitted.class_weight is not None
    kind = check_errors(errors, weighted, groups is not None)
    data, masses = read_data(features, X, y, sample_weight, offset)
    classes, base = fitted.classes_, reference_place(reference, y, fitted.classes_)
    others = np.flatnonzero(np.arange(len(classes)) != base)
    clusters = None if groups is None else read_clusters(groups, data)

    problem = Problem(data, masses, fitted.fit_intercept)
    if problem.coordinates.standings.pools.any():
        raise ValueError(APART)
    objective = problem.routes.objective(0)
    lines = term_lines(objective)
    line_names = [*names, "intercept"]
    terms = [line_names[line] for line in lines]
    start = problem.coordinates.to_theta(_coefficients(fitted), centred=False)
    near = Curvature(independent_basis(objective, data.rows, terms), start, others)
    if not near.is_at_optimum():
        near = _polished(problem, near, features, terms)
    if kind == "model":
        cov, n_rows = problem.scale * near.inverse, float(masses.sum())
        data_sketch = near.objective.data.gather(sketch, lines)
    else:
        counts = holds_counts(data.targets)
        cov = sandwich_covariance(near, terms, counts, clusters)
        n_rows, data_sketch = count_observations(data, counts), None
    varies = np.append(objective.columns.low < objective.columns.high, False)
    return Summary(
        classes=classes[others],
        reference=classes[base],
        terms=terms,
        errors=kind,
        n_clusters=None if clusters is None else len(clusters.ends),
        n_rows=n_rows,
        log_likelihood=-near.least_loss / problem.design.mass * n_rows,
        null_log_likelihood=-_null_loss(data, masses) * n_rows,
        _estimates=estimates_at(near, cov),
        _features=features,
        _varying=np.flatnonzero(varies[lines]).tolist(),
        _sketch=data_sketch,
    )


def _polished(
    problem: Problem, near: Curvature, features: Features, terms: Sequence[str]
) -> Curvature:
    """Next to the optimum, from which the model must not be far."""
    names, classes, start = features.names, features.model.classes_, _coefficients(features.model)
    solution = problem.solve(
        math.inf, 0, POLISHED, MOST_STEPS, start, lambda s: s.separation is not None
    )
    if solution.separation is not None:
        raise ValueError(
            f"The classes are separated: {describe(solution.separation, names, classes)}. "
            "So some coefficients have no finite estimate or standard error. Drop or merge those "
            "columns or classes, or use a finite C without a summary."
        )
    loss, theta = near.point.loss, problem.coordinates.to_theta(solution.model(), centred=False)
    near = Curvature(near.objective, theta, near.others)
    check_definite(near, terms)
    # Rounding may put POLISHED beyond proof. This leaves about a hundredth of a standard error.
    if solution.gap > min(1e-8, 1e-4 / problem.design.data.n_rows):
        cause = trouble(solution, names, classes)
        raise ValueError(f"The fit cannot be made precise enough for a summary: {cause}")
    if not (excess := loss / near.point.loss - 1) <= MAX_EXCESS:
        raise ValueError(
            f"The model is {excess:.2g} from the optimum for this data, so it was fitted to other "
            "data or weights, or stopped early. Pass the X, y, sample_weight and offset that it "
            "was fitted to, or fit it again."
        )
    return near


def _coefficients(model: SoftmaxClassifier) -> Model:
    coef, intercept, _ = model._layer()
    coef = check_start(coef, "coef_", coef.shape)
    return coef, check_start(intercept, "intercept_", intercept.shape)


def _null_loss(data: Shard, masses: np.ndarray) -> float:
    """The mean loss of the best model with only an intercept."""
    if data.targets.offset is None:
        shares = masses / masses.sum()
        return -float((shares * np.log(shares)).sum())
    ones = data.with_rows(rows_of(np.ones((data.n_rows, 1))))
    solution = Problem(ones, masses, fit_intercept=False).solve(math.inf, 0, POLISHED, MOST_STEPS)
    return solution.objectives[-1] / float(masses.sum())
