"""Checks that a summary is of the data's own optimum, and gathers its figures."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from .._arrays.frames import Matrix, columns_of, is_frame, to_array
from .._arrays.targets import Targets
from .._data.columns import class_masses
from .._data.layout import by_class
from .._data.shard import Shard
from .._estimators.base import SoftmaxClassifier, check_start
from .._estimators.inputs import weigh_classes
from .._estimators.labels import in_class_order, number_labels, read_targets
from .._solver import Model, Problem, describe, trouble
from .covariance import Curvature, covariance, independent_basis
from .report import Summary

MAX_PARAMETERS = 6000  # whose covariance takes 288 MB, and several such matrices are held
MAX_EXCESS = 1e-4  # of the loss over its optimum: a hundred times the default tol


def summary(
    model: SoftmaxClassifier,
    X: Matrix,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    reference: object = None,
    errors: Literal["model", "robust"] | None = None,
) -> Summary:
    """Standard errors, z, p-values and confidence intervals for a fitted model.

    It refuses where they would mislead: a penalised model, other data than the model was fitted
    to, collinear columns, separated classes, or a variance that the data cannot estimate. The
    model is not changed.

    Parameters
    ----------
    model : SoftmaxRegression
        Fitted with ``C=np.inf``.
    X, y, sample_weight
        What it was fitted to.
    reference : label, optional
        The class that the others are compared with. By default, the first that y declares, as a
        pandas Categorical, a polars Enum or a frame's columns do, or else the first in order.
    errors : {"model", "robust"}, optional
        "model" is the inverse Hessian, and reads weights as counts of repeated rows. "robust" is
        the sandwich estimate, which suits survey weights; it reads a table of whole numbers as
        counts of observations, and each row of any other table as one. The default is "model",
        but with weights you must choose.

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
    _check_model(model)
    kind = _check_errors(errors, sample_weight is not None or model.class_weight is not None)
    rows, classes, fit_intercept = model._rows(X), model.classes_, model.fit_intercept
    if (size := len(classes) * (rows.n_features + 1)) > MAX_PARAMETERS:
        raise ValueError(f"summary takes models of up to {MAX_PARAMETERS} coefficients, not {size}")
    targets = read_targets(y, rows.n_rows, classes, sample_weight)
    base = _reference_place(reference, y, classes)
    data = Shard(rows._replace(sparse=False), targets, len(classes))
    data, masses = weigh_classes(data, classes, model.class_weight)
    if not masses.all():
        raise ValueError(
            f"The class {classes[masses == 0][0]} has no rows with weight in this y. Pass the data "
            "that the model was fitted to, or fit again without that class."
        )

    names = getattr(model, "feature_names_in_", [f"x{j}" for j in range(rows.n_features)])
    terms = list(map(str, ["intercept", *names] if fit_intercept else names))
    problem = Problem(data, masses, fit_intercept)
    objective = independent_basis(problem.objective(0), rows, terms)
    coef, intercept, _ = model._layer()
    coef = check_start(coef, "coef_", coef.shape)
    start = coef, check_start(intercept, "intercept_", intercept.shape)
    others = np.flatnonzero(np.arange(len(classes)) != base)
    near = Curvature(objective, problem.to_theta(start, False), others)
    if not near.is_at_optimum():
        theta = problem.to_theta(_polish(problem, start, names, classes), False)
        loss, near = near.point.loss, Curvature(objective, theta, others)
        if not (excess := loss / near.point.loss - 1) <= MAX_EXCESS:
            raise ValueError(
                f"The model is {excess:.2g} from the optimum for this data, so it was fitted to "
                "other data or weights, or stopped early. Pass the X, y and sample_weight that it "
                "was fitted to, or fit it again."
            )
    robust = kind == "robust"
    counts = robust and _holds_counts(data.targets)
    cov = covariance(near, terms, robust=robust, counts=counts)

    coef, intercept = problem.to_model(near.optimum())
    table = np.c_[intercept, coef] if fit_intercept else coef
    table = by_class(table.T).T
    mass, shares = float(masses.sum()), masses / masses.sum()
    n_rows = _count_observations(data, counts) if robust else mass
    return Summary(
        coef=table[others] - table[base],
        cov=cov,
        classes=classes[others],
        reference=classes[base],
        terms=terms,
        errors=kind,
        n_rows=n_rows,
        log_likelihood=-near.point.loss / problem.mass * n_rows,
        null_log_likelihood=float((shares * np.log(shares)).sum()) * n_rows,
    )


def _check_model(model: object) -> None:
    if not isinstance(model, SoftmaxClassifier):
        raise TypeError(
            f"model must be a fitted SoftmaxRegression, not {type(model).__name__}. For a "
            "pipeline, pass pipeline[-1] and pipeline[:-1].transform(X)."
        )
    model._check_fitted()
    settings = vars(model)
    C = settings.get("C_", settings.get("C", math.inf))
    if math.inf != C or settings.get("alpha") or settings.get("label_smoothing"):
        raise ValueError(
            "The model is penalised, which shrinks its coefficients and makes standard errors and "
            "p-values wrong. Fit SoftmaxRegression(C=np.inf) for a summary."
        )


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
    solution = problem.solve(math.inf, 0, 1e-14, 200, start, lambda s: s.separation is not None)
    if solution.separation is not None:
        raise ValueError(
            f"The classes are separated: {describe(solution.separation, names, classes)}. "
            "So some coefficients have no finite estimate or standard error. Drop or merge those "
            "columns or classes, or use a finite C without a summary."
        )
    # Rounding may put 1e-14 beyond proof. This leaves about a hundredth of a standard error.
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
