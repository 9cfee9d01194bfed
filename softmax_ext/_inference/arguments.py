"""Checks what `summary` is given, and reads the data as observations."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._arrays.frames import Matrix, columns_of, is_frame, to_array
from .._compiled.descriptors import Targets
from .._data.columns import class_masses
from .._data.shard import Shard
from .._estimators.base import SoftmaxClassifier
from .._estimators.inputs import weigh_classes
from .._estimators.labels import in_class_order, number_labels, read_targets
from .._estimators.offsets import with_offset
from .features import Features

MAX_PARAMETERS = 6000  # whose covariance takes 288 MB, and several such matrices are held


def check_unpenalised(model: SoftmaxClassifier) -> None:
    settings = vars(model)
    C = math.inf if _all_factors_are_0(model) else settings.get("C_", settings.get("C", math.inf))
    if math.inf != C or settings.get("alpha") or settings.get("label_smoothing"):
        raise ValueError(
            "The model is penalised, which shrinks its coefficients and makes standard errors and "
            "p-values wrong. Fit SoftmaxRegression(C=np.inf) for a summary."
        )


def _all_factors_are_0(model: SoftmaxClassifier) -> bool:
    """Whether penalty_factor is 0 for every column."""
    factors = getattr(model, "penalty_factor", None)
    factors = list(factors.values()) if isinstance(factors, Mapping) else factors
    return factors is not None and np.size(factors) == model.coef_.shape[-1] and not np.any(factors)


def check_errors(errors: str | None, weighted: bool, clustered: bool) -> str:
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


def reference_place(reference: object, y: object, classes: np.ndarray) -> int:
    """Of the class asked for; or else the first that y declares, or the first of all."""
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


def read_data(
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


def holds_counts(targets: Targets) -> bool:
    """Whether y is a table whose rows with weight hold whole numbers, but for rounding."""
    table, weights = targets.table, targets.sample_weight
    if table is None or table.dtype.kind != "f":
        return table is not None
    table = table if weights is None else table[weights > 0]
    rounding = min(4 * float(np.finfo(table.dtype).eps), 1e-6)
    return bool((np.abs(table - table.round()) <= rounding * table).all())


def count_observations(data: Shard, counts: bool) -> int:
    """Those that have weight: the counts in a table y if `counts`, or else the rows."""
    if counts:
        weights = data.targets.sample_weight, data.targets.class_weight
        by_row, by_class = (None if w is None else np.sign(w) for w in weights)
        used = Targets(table=data.targets.table, sample_weight=by_row, class_weight=by_class)
        return round(class_masses(Shard(data.rows, used, data.n_classes)).sum())
    return data.n_rows if data.row_weights is None else int(np.count_nonzero(data.row_weights))
