"""Checks that a summary is of the data's own optimum, and gathers its figures."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from sklearn.pipeline import Pipeline

from .._arrays.frames import Matrix, columns_of, is_frame, to_array
from .._arrays.rows import rows_of
from .._arrays.targets import Targets
from .._data.columns import class_masses
from .._data.shard import Shard
from .._estimators.base import SoftmaxClassifier, check_start
from .._estimators.inputs import weigh_classes
from .._estimators.labels import in_class_order, number_labels, read_targets
from .._estimators.offsets import with_offset
from .._solver import Model, Problem, describe, trouble
from .._solver.objective import Objective
from .collinearity import independent_basis
from .covariance import estimates_at, model_covariance, sandwich_covariance
from .curvature import Curvature
from .estimates import term_lines
from .features import Features
from .report import Summary
from .scores import read_clusters
from .tests import sketch

MAX_PARAMETERS = 6000  # whose covariance takes 288 MB, and several such matrices are held
MAX_EXCESS = 1e-4  # of the loss over its optimum: a hundred times the default tol
POLISHED = 1e-14  # the tol that leaves no trace in any figure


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
    _check_unpenalised(fitted)
    weighted = sample_weight is not None or fitted.class_weight is not None
    kind = _check_errors(errors, weighted, groups is not None)
    data, masses = _read_data(features, X, y, sample_weight, offset)
    classes, base = fitted.classes_, _reference_place(reference, y, fitted.classes_)
    others = np.flatnonzero(np.arange(len(classes)) != base)
    clusters = None if groups is None else read_clusters(groups, data)

    problem = Problem(data, masses, fitted.fit_intercept)
    objective = problem.objective(0)
    lines = term_lines(objective)
    terms = [[*names, "intercept"][line] for line in lines]
    near = _at_optimum(problem, independent_basis(objective, data.rows, terms), features, others)
    if kind == "model":
        cov, n_rows = model_covariance(near, terms), float(masses.sum())
        evidence = near.objective.data.gather(sketch, lines)
    else:
        counts = _holds_counts(data.targets)
        cov = sandwich_covariance(near, terms, counts, clusters)
        n_rows, evidence = _count_observations(data, counts), None
    varies = np.append(objective.columns.low < objective.columns.high, False)
    return Summary(
        classes=classes[others],
        reference=classes[base],
        terms=terms,
        errors=kind,
        n_clusters=None if clusters is None else len(clusters.ends),
        n_rows=n_rows,
        log_likelihood=-near.point.loss / problem.mass * n_rows,
        null_log_likelihood=-_null_loss(data, masses) * n_rows,
        _estimates=estimates_at(near, cov),
        _features=features,
        _varying=np.flatnonzero(varies[lines]).tolist(),
        _sketch=evidence,
    )


def _read_data(
    features: Features, X: Matrix, y: ArrayLike, sample_weight: Matrix, offset: Matrix
) -> tuple[Shard, np.ndarray]:
    """The rows with their targets, and each class's total weight."""
    rows, classes = features.rows(X), features.model.classes_
    if (size := len(classes) * (rows.n_features + 1)) > MAX_PARAMETERS:
        raise ValueError(f"summary takes models of up to {MAX_PARAMETERS} coefficients, not {size}")
    targets = read_targets(y, rows.n_rows, classes, sample_weight)
    targets = with_offset(targets, features.model._offset(offset), rows.n_rows, classes)
    data = Shard(rows, targets, len(classes))
    data, masses = weigh_classes(data, classes, features.model.class_weight)
    if not masses.all():
        raise ValueError(
            f"The class {classes[masses == 0][0]} has no rows with weight in this y. Pass the data "
            "that the model was fitted to, or fit again without that class."
        )
    return data, masses


def _at_optimum(
    problem: Problem, objective: Objective, features: Features, others: np.ndarray
) -> Curvature:
    """Next to the optimum, from which the model must not be far."""
    coef, intercept, _ = features.model._layer()
    coef = check_start(coef, "coef_", coef.shape)
    start = coef, check_start(intercept, "intercept_", intercept.shape)
    near = Curvature(objective, problem.to_theta(start, False), others)
    if near.is_at_optimum():
        return near
    polished = _polish(problem, start, features.names, features.model.classes_)
    loss, near = near.point.loss, Curvature(objective, problem.to_theta(polished, False), others)
    if not (excess := loss / near.point.loss - 1) <= MAX_EXCESS:
        raise ValueError(
            f"The model is {excess:.2g} from the optimum for this data, so it was fitted to other "
            "data or weights, or stopped early. Pass the X, y, sample_weight and offset that it "
            "was fitted to, or fit it again."
        )
    return near


def _null_loss(data: Shard, masses: np.ndarray) -> float:
    """The mean loss of the best model with only an intercept."""
    if data.targets.offset is None:
        shares = masses / masses.sum()
        return -float((shares * np.log(shares)).sum())
    ones = data.with_rows(rows_of(np.ones((data.n_rows, 1))))
    solution = Problem(ones, masses, False).solve(math.inf, 0, POLISHED, 200)
    return solution.objectives[-1] / float(masses.sum())


def _check_unpenalised(model: SoftmaxClassifier) -> None:
    settings = vars(model)
    C = math.inf if _has_no_factors(model) else settings.get("C_", settings.get("C", math.inf))
    if math.inf != C or settings.get("alpha") or settings.get("label_smoothing"):
        raise ValueError(
            "The model is penalised, which shrinks its coefficients and makes standard errors and "
            "p-values wrong. Fit SoftmaxRegression(C=np.inf) for a summary."
        )


def _has_no_factors(model: SoftmaxClassifier) -> bool:
    """Whether penalty_factor is 0 for every column."""
    factors = getattr(model, "penalty_factor", None)
    factors = list(factors.values()) if isinstance(factors, Mapping) else factors
    return factors is not None and np.size(factors) == model.coef_.shape[-1] and not np.any(factors)


def _check_errors(errors: str | None, weighted: bool, clustered: bool) -> str:
    if errors not in (None, "model", "robust"):
        raise ValueError(
            f'errors must be "model" or "robust", not {errors!r}. For clustered ones, pass groups.'
        )
    if clustered:
        if errors == "model":
            raise ValueError(
                'groups asks for clustered errors, but errors="model" takes the rows to be '
                "independent. Leave out one of the two."
            )
        return "clustered"
    if errors is None and weighted:
        raise ValueError(
            'With weights, choose errors="robust" for survey or class weights, or errors="model" '
            "if they count repeated rows. Survey weights read as counts give standard errors that "
            "are far too small."
        )
    return errors or "model"


def _reference_place(reference: object, y: object, classes: np.ndarray) -> int:
    if reference is not None:
        place = int(number_labels(np.array([reference]), classes)[0])
        if place < 0:
            raise ValueError(f"reference={reference!r} is not one of the classes {classes}")
        return place
    if is_frame(y):
        if len(columns := columns_of(y)) > 1:
            return int(in_class_order(y, np.arange(len(columns))[None], classes).argmin())
        [y] = columns
    places = number_labels(to_array(_declared_categories(y)), classes)
    return int(next(iter(places[places >= 0]), 0))


def _declared_categories(labels: Any) -> ArrayLike:
    """In order. Arrow's unordered ones and polars' Categorical only list them as they appeared."""
    dtype = getattr(labels, "dtype", None)
    if dtype is not None and type(dtype).__name__ in ("CategoricalDtype", "Enum"):
        return dtype.categories
    if hasattr(dtype, "pyarrow_dtype"):
        labels = getattr(labels, "array", labels).__arrow_array__()
    if getattr(getattr(labels, "type", None), "ordered", False):
        return (labels.combine_chunks() if hasattr(labels, "chunks") else labels).dictionary
    return []


def _polish(problem: Problem, start: Model, names: Sequence[str], classes: np.ndarray) -> Model:
    """The optimum next to the start."""
    solution = problem.solve(math.inf, 0, POLISHED, 200, start, lambda s: s.separation is not None)
    if solution.separation is not None:
        raise ValueError(
            f"The classes are separated: {describe(solution.separation, names, classes)}. "
            "So some coefficients have no finite estimate or standard error. Drop or merge those "
            "columns or classes, or use a finite C without a summary."
        )
    # Rounding may put that beyond proof. This leaves about a hundredth of a standard error.
    if solution.gap > min(1e-8, 1e-4 / problem.data.n_rows):
        cause = trouble(solution, names, classes)
        raise ValueError(f"The fit cannot be made precise enough for a summary: {cause}")
    return solution.model()


def _holds_counts(targets: Targets) -> bool:
    """Whether y is a table whose rows with weight hold whole numbers, but for rounding."""
    table, weights = targets.table, targets.sample_weight
    if table is None or table.dtype.kind != "f":
        return table is not None
    table = table if weights is None else table[weights > 0]
    rounding = min(4 * float(np.finfo(table.dtype).eps), 1e-6)
    return bool((np.abs(table - table.round()) <= rounding * table).all())


def _count_observations(data: Shard, counts: bool) -> int:
    """Those that have weight."""
    if counts:
        weights = data.targets.sample_weight, data.targets.class_weight
        by_row, by_class = (None if w is None else np.sign(w) for w in weights)
        used = Targets(table=data.targets.table, sample_weight=by_row, class_weight=by_class)
        return round(class_masses(Shard(data.rows, used, data.n_classes)).sum())
    return data.n_rows if data.row_weights is None else int(np.count_nonzero(data.row_weights))
