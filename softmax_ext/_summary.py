"""Standard errors and tests for an unpenalised model."""

import math
from typing import Any, Literal

import numpy as np
import scipy.linalg
import scipy.special
from numpy.typing import ArrayLike

from ._blas import one_blas_thread
from ._classifier import SoftmaxClassifier
from ._compiled import FLOAT64, algebra, linear
from ._data import Position, Shard, recentre
from ._inputs import weigh_classes
from ._labels import check_y, make_targets, number_labels
from ._losses import cross_entropy_grad
from ._report import Summary, printable
from ._solver import Outcome, Problem
from ._solver.preconditioners import class_pairs

MAX_PARAMETERS = 6000


def summary(
    model: SoftmaxClassifier,
    X: Any,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    reference: Any = None,
    errors: Literal["model", "robust"] | None = None,
) -> Summary:
    """Standard errors, z, p-values and confidence intervals for a fitted model.

    It refuses where they would mislead: a penalised model, other data than the model was fitted
    to, collinear columns, or separated classes. The model is not changed.

    Parameters
    ----------
    model : SoftmaxRegression
        Fitted with ``C=np.inf``.
    X, y, sample_weight
        What it was fitted to.
    reference : label, optional
        The class that the others are compared with. By default, the first.
    errors : {"model", "robust"}, optional
        "model" is the inverse Hessian, and reads weights as counts of repeated rows. "robust" is
        the sandwich estimate, which suits survey weights. The default is "model", but with
        weights you must choose.

    Returns
    -------
    Summary

    Examples
    --------
    >>> X, y = [[0], [0], [0], [1], [1], [1]], ["no", "no", "yes", "no", "yes", "yes"]
    >>> result = sx.summary(sx.SoftmaxRegression(np.inf).fit(X, y), X, y)
    >>> result.coef.round(3), result.std_err.round(3)
    (array([[-0.693,  1.386]]), array([[1.225, 1.732]]))
    """
    settings = _check_model(model)
    kind = _check_errors(errors, sample_weight is not None or settings["class_weight"] is not None)
    rows, classes, fit_intercept = model._rows(X), model.classes_, settings["fit_intercept"]
    base = 0 if reference is None else int(number_labels(np.array([reference]), classes)[0])
    if base < 0:
        raise ValueError(f"reference={reference!r} is not one of the classes {classes}")
    if (size := len(classes) * (rows.n_features + 1)) > MAX_PARAMETERS:
        raise ValueError(f"summary takes models of up to {MAX_PARAMETERS} coefficients, not {size}")
    names = getattr(model, "feature_names_in_", [f"x{j}" for j in range(rows.n_features)])
    targets = make_targets(y, check_y(y, rows.n_rows), classes, sample_weight)
    data = Shard(rows._replace(sparse=False), targets, len(classes))
    data, masses = weigh_classes(data, classes, settings["class_weight"])
    if not masses.all():
        raise ValueError(
            f"The class {classes[masses == 0][0]} has no rows with weight in this y. Pass the data "
            "that the model was fitted to, or fit again without that class."
        )

    with one_blas_thread:
        _refuse_collinear(data, fit_intercept, list(names))
        problem = Problem(data, masses, fit_intercept)
        coef, intercept, loss = _polish(problem, data, model)
        others = np.delete(np.arange(len(classes)), base)
        theta = problem.to_theta((coef, intercept), False)
        cov = _covariance(problem, theta, others, kind == "robust")
    table = np.c_[intercept, coef] if fit_intercept else coef
    table = np.vstack([0 * table, table]) if len(classes) == 2 else table
    weights = data.row_weights
    return Summary(
        table[others] - table[base],
        cov,
        classes[others],
        classes[base],
        ["intercept"] * fit_intercept + [str(name) for name in names],
        kind,
        float(masses.sum())
        if kind == "model" or weights is None
        else int(np.count_nonzero(weights)),
        -loss,
        float(masses @ np.log(masses / masses.sum())),
    )


def _check_model(model: Any) -> dict[str, Any]:
    if not isinstance(model, SoftmaxClassifier):
        raise TypeError(
            f"model must be a fitted SoftmaxRegression, not {type(model).__name__}. For a "
            "pipeline, pass pipeline[-1] and pipeline[:-1].transform(X)."
        )
    model._check_fitted()
    settings = dict(vars(model))
    C = settings.get("C_", settings.get("C", math.inf))
    if math.inf != C or settings.get("alpha") or settings.get("label_smoothing"):
        raise ValueError(
            "The model is penalised, which shrinks its coefficients and makes standard errors and "
            "p-values wrong. Fit SoftmaxRegression(C=np.inf) for a summary."
        )
    return settings


def _check_errors(errors: str | None, weighted: bool) -> str:
    if errors is None and weighted:
        raise ValueError(
            'With weights, choose errors="robust" for survey or class weights, or errors="model" '
            "if they count repeated rows. Survey weights read as counts give standard errors that "
            "are far too small."
        )
    if errors not in (None, "model", "robust"):
        raise ValueError(f'errors must be "model" or "robust", not {errors!r}')
    return errors or "model"


def _refuse_collinear(data: Shard, fit_intercept: bool, names: list[str]) -> None:
    data = recentre(data, fit_intercept)[0]
    gram = data.gram()
    if fit_intercept:
        gram = gram - np.outer(gram[-1], gram[-1]) / gram[-1, -1]
    gram = gram[:-1, :-1]
    scale = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), np.inf))
    values, vectors = np.linalg.eigh(gram / scale / scale[:, None])
    involved = (vectors[:, values < 1e-11] ** 2).sum(axis=1) > 1e-8
    if involved.any():
        raise ValueError(
            f"These columns of X are collinear{' (counting the intercept)' * fit_intercept}, "
            "so their coefficients are not determined: "
            f"{', '.join(printable(names[j]) for j in np.flatnonzero(involved))}. Drop a constant "
            'or repeated column, and drop one dummy of each category: OneHotEncoder(drop="first").'
        )


def _polish(
    problem: Problem, data: Shard, model: SoftmaxClassifier
) -> tuple[np.ndarray, np.ndarray, float]:
    """The optimum next to the model's coefficients, and its loss."""
    coef, intercept, n_classes = model._layer()
    solution = problem.solve(math.inf, 0, 1e-14, 200, (coef, intercept))
    if solution.outcome is Outcome.SEPARABLE:
        raise ValueError(
            "The classes are separated, wholly or in part, so some coefficients have no finite "
            "estimate or standard error. Drop or merge the columns or classes that separate "
            "perfectly, or use a finite C without a summary."
        )
    if solution.trouble:
        raise ValueError(f"The fit cannot be made precise enough for a summary: {solution.trouble}")
    loss, least = (
        linear[FLOAT64].loss(data.rows, data.targets, coef, intercept, n_classes)[0],
        solution.objectives[-1],
    )
    if not loss <= least * (1 + 1e-4):
        raise ValueError(
            f"The model is {loss / least - 1:.2g} from the optimum for this data, so it was fitted "
            "to other data or weights, or stopped early. Pass the X, y and sample_weight that it "
            "was fitted to, or fit it again."
        )
    return *solution.model(), least


def _covariance(
    problem: Problem, theta: np.ndarray, others: np.ndarray, robust: bool
) -> np.ndarray:
    """Of the coefficients of the classes other than the reference, class by class."""
    data, (size, n_outputs) = problem.data, theta.shape
    grams = data.gather(
        Shard.grams, Position(theta, problem.scale), class_pairs(data.n_classes), 1, None, FLOAT64
    )
    hessian = np.triu(algebra[FLOAT64].assemble(grams, n_outputs, 0, False)[0]) / problem.scale
    hessian += np.triu(hessian, 1).T
    terms = np.roll(np.arange(size), 1)[not problem.fit_intercept :]
    order = (terms * n_outputs + (others[:, None] if n_outputs > 1 else 0)).ravel()
    factor = scipy.linalg.cho_factor(hessian[np.ix_(order, order)])
    cov = scipy.linalg.cho_solve(factor, np.eye(len(order)))
    if robust:
        cov = cov @ _score_products(data, theta, others, terms) @ cov
    if problem.shift is not None:
        each_class = np.eye(size)
        each_class[0, 1:] = -problem.shift
        unshift = np.kron(np.eye(len(others)), each_class)
        cov = unshift @ cov @ unshift.T
    return (cov + cov.T) / 2


def _score_products(
    data: Any, theta: np.ndarray, others: np.ndarray, terms: np.ndarray
) -> np.ndarray:
    """The sum over rows of the outer product of each row's gradient."""
    size = len(others) * len(terms)
    total, step = np.zeros((size, size)), max(256, 2**21 // size)
    theta = np.c_[0 * theta, theta] if theta.shape[1] == 1 else theta
    for start in range(0, data.n_rows, step):
        block = slice(start, start + step)
        X, targets = data.rows.take(block), data.targets.of_rows(block)
        X = np.c_[X, np.ones(len(X))]
        _, residuals = cross_entropy_grad(
            X @ theta, targets.labels if targets.table is None else targets.table,
            class_weight=targets.class_weight, sample_weight=targets.sample_weight, reduction="sum",
        )  # fmt: skip
        scores = (residuals[:, others, None] * X[:, None, terms]).reshape(len(X), size)
        total += scores.T @ scores
    return total
