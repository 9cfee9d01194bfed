"""Checks what an estimator is given, and makes a training set of it."""

import math
import os
from collections.abc import Mapping
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy import ndarray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from .._arrays.checks import as_numbers, as_readable, is_dask, is_masked_array
from .._arrays.frames import (
    Matrix,
    column_names,
    frame_values,
    is_arrow,
    is_frame,
    names_if_frame,
)
from .._arrays.rows import Rows, lasting_rows, pinned, refuse_non_finite, rows_of
from .._arrays.sparse import as_csr, is_sparse
from .._arrays.targets import table_masses
from .._compiled import FLOAT64
from .._compiled.checks import is_bfloat16, is_readable, widened
from .._compiled.descriptors import Targets
from .._data.columns import class_masses
from .._data.shard import Data, Shard
from .labels import check_y, class_weights, find_classes, make_targets
from .offsets import with_offset

Held = TypeVar("Held", Shard, Data)  # rows in this process, or anywhere

MANY_CLASSES = 20_000  # past this, labels that seldom repeat are taken for a regression target
MULTI_LABEL = (
    "y is multi-label: it holds only 0 and 1, with several ones in some row, but softmax gives "
    "each row one class. Wrap the model in sklearn.multiclass.OneVsRestClassifier. If y really "
    "holds counts, fit to 2 * y with sample_weight=0.5, or half of your own weights. That is the "
    "same model, but twice the observations, so give `summary` the y and weights that you have now."
)


def check_X(X: Matrix, name: str = "X", *, scan: bool = True) -> Matrix:
    """X as an array or CSR matrix, not copied if it already is one.

    The kernels find any NaN, but not its column's name, so a frame is scanned for it here.
    """
    if type(X) is not ndarray:
        if is_dask(X):
            raise TypeError(
                f"{name} is a Dask collection. Only SoftmaxRegression.fit, prediction and scoring "
                "take one; call .compute() on it, or pass its blocks to SoftmaxSGD.partial_fit."
            )
        if is_sparse(X):
            X = as_csr(X, name)
            if 0 not in X.shape:
                return X
        elif is_frame(X):
            values = check_X(frame_values(X, name), name)
            if scan and values.dtype.kind == "f":
                refuse_non_finite(rows_of(values, name), name, column_names(X))
            return values
        elif is_masked_array(X) or is_bfloat16(getattr(X, "dtype", None)):
            X = as_readable(X, name)
    if is_readable(X) and X.ndim == 2 and X.size:
        return X
    if (shape := getattr(X, "shape", ()))[1:] == (0,):
        raise ValueError(  # which begins as scikit-learn's checks require
            f"{name} has 0 feature(s) (shape={shape}) while a minimum of 1 is required. For a "
            "model with only an intercept, pass a column of ones: np.ones((len(y), 1))."
        )
    X = check_array(widened(X), accept_sparse="csr", ensure_all_finite=False, input_name=name)
    if is_sparse(X):
        return X
    return as_numbers(X.astype(FLOAT64) if X.dtype.type in (np.object_, np.longdouble) else X, name)


def describe_features(X: Matrix, n_features: int) -> dict[str, Any]:
    """The fitted attributes that scikit-learn keeps about X."""
    if type(X) is ndarray or not is_frame(X):
        return {"n_features_in_": n_features}
    return _seen_by_sklearn(X._meta if is_dask(X) else _for_sklearn(X))


def _seen_by_sklearn(frame: Matrix) -> dict[str, Any]:
    probe = BaseEstimator()
    validate_data(probe, frame, skip_check_array=True)
    return vars(probe)


class _Header:
    """A frame's shape and names, by the interchange protocol, which polars 2 has dropped."""

    def __init__(self, frame: Matrix) -> None:
        self.shape, self.column_names = frame.shape, partial(column_names, frame)

    def __dataframe__(self) -> "_Header":
        return self


def _for_sklearn(frame: Matrix) -> Matrix:
    """Something from which any version of scikit-learn reads the frame's names."""
    if is_arrow(frame) and not hasattr(frame, "to_batches"):  # a record batch
        import pyarrow

        frame = pyarrow.Table.from_batches([frame])
    if hasattr(frame, "__dataframe__") or "feature_names_in_" in _seen_by_sklearn(frame):
        return frame
    return _Header(frame)


def check_names(model: BaseEstimator, X: Matrix, name: str = "X") -> None:
    """Raise or warn, as scikit-learn does, if X's column names are not those of the fit."""
    names, given = vars(model).get("feature_names_in_"), names_if_frame(X)
    if given != (None if names is None else names.tolist()):
        X = _for_sklearn(X) if given and not is_dask(X) else check_X(X, name)
        validate_data(model, X, reset=False, skip_check_array=True)


def rows_like(
    model: BaseEstimator, X: Matrix, n_features: int, name: str = "X", *, scan: bool = True
) -> Rows:
    """The rows of X, which must have the features that the model was fitted to."""
    if type(X) is not ndarray or "feature_names_in_" in vars(model):
        check_names(model, X, name)
    rows = rows_of(check_X(X, name, scan=scan), name)
    if rows.n_features != n_features:
        raise ValueError(
            f"{name} has {rows.n_features} features, but {type(model).__name__} is expecting "
            f"{n_features} features as input."
        )
    return rows


def validation_rows(
    kind: type[BaseEstimator],
    X: Matrix,
    y: Matrix,
    classes: ndarray,
    features: Mapping[str, Any],
) -> tuple[Rows, Targets]:
    """X_val and y_val, checked against the `features` of a fit that has yet to finish."""
    probe = kind()
    probe.__dict__.update(features)
    rows = rows_like(probe, X, features["n_features_in_"], "X_val")
    refuse_non_finite(rows, "X_val")
    return rows, make_targets(y, check_y(y, rows.n_rows, "y_val"), classes, None, "y_val")


def total_weight(weights: ndarray) -> float:
    total = float(np.einsum("i->", weights))  # sum would warn
    if not math.isfinite(total):
        raise ValueError("sample_weight and class_weight overflow when added up; scale them down")
    return total


def weigh_classes(data: Held, classes: ndarray, class_weight: object) -> tuple[Held, ndarray]:
    """The data with its class weights, and each class's total weight."""
    masses = data.gather(class_masses)
    if class_weight is not None:
        weights = class_weights(class_weight, classes, masses)
        data, masses = data.map(Shard.with_class_weights, weights), masses * weights
    if not total_weight(masses):
        raise ValueError(
            "All weights are zero: sample_weight must have a non-zero entry that counts"
        )
    if np.count_nonzero(masses) < 2:
        only = classes[masses > 0][0]
        raise ValueError(f"y needs at least 2 classes with weight, but has only one class: {only}")
    return data, masses


def refuse_too_many_classes(n_rows: int, n_features: int, n_classes: int) -> None:
    if n_classes > max(MANY_CLASSES, n_rows / 2):
        raise ValueError(
            f"y has {n_classes:,} classes in {n_rows:,} rows, which looks like a continuous target "
            f"or an ID. Above {MANY_CLASSES:,} classes, there must be two rows for each."
        )
    needed = 10 * 8 * n_classes * (n_features + 1)  # the optimisers' copies of the coefficients
    if needed > 2**30 and hasattr(os, "sysconf"):
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if needed > memory:
            raise ValueError(
                f"y's {n_classes:,} classes times X's {n_features:,} features need about "
                f"{needed / 1e9:,.0f} GB of memory, and this machine has {memory / 1e9:,.0f} GB"
            )


def most_ones_in_a_row(table: ndarray) -> float:
    """Or inf, unless the table holds only 0 and 1."""
    step = max(1, 2**16 // max(table.shape[1], 1))  # most other tables show it in the first block
    blocks = (table[start : start + step] for start in range(0, len(table), step))
    if not all(((block == 0) | (block == 1)).all() for block in blocks):
        return math.inf
    return float(table_masses(table, 1, "C").max(initial=0))


def training_set(
    X: Matrix, y: Matrix, sample_weight: Matrix, callback: object = None, offset: Matrix = None
) -> tuple[Shard, ndarray]:
    """The rows with their targets, safe from the fit's callback, and the classes."""
    rows = lasting_rows(rows_of(check_X(X)), copy_sparse=callback is not None)
    checked = check_y(y, rows.n_rows)
    if checked.ndim == 2 and 1 < most_ones_in_a_row(checked) < math.inf:
        raise ValueError(MULTI_LABEL)
    classes = find_classes(y, checked)
    refuse_too_many_classes(rows.n_rows, rows.n_features, len(classes))
    targets = make_targets(y, checked, classes, sample_weight)  # labels are never the user's array
    targets = with_offset(targets, offset, rows.n_rows, classes)
    for name in "table", "sample_weight", "offset":
        if (array := getattr(targets, name)) is not None:
            targets = targets._replace(**{name: pinned(array)})
    return Shard(rows, targets, len(classes)), classes
