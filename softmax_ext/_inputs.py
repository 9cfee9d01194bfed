"""Checks what an estimator is given, and makes a training set of it."""

import os
from typing import Any

import numpy as np
from numpy import ndarray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from ._checks import as_numbers, is_dask, is_frame, is_masked_array
from ._compiled import COMPUTED_IN
from ._data import Shard
from ._labels import check_y, class_weights, find_classes, make_targets
from ._rows import Rows, lasting_rows, pinned, rows_of
from ._sparse import as_csr, is_sparse
from ._targets import Targets

MANY_CLASSES = 20_000  # past this, labels that seldom repeat are taken for a regression target


def check_X(X: Any, name: str = "X") -> Any:
    """X as an array or CSR matrix, not copied if it already is one. The kernels find any NaN."""
    if type(X) is not ndarray:
        if is_dask(X):
            raise TypeError(
                f"{name} is a Dask collection. Only SoftmaxRegression.fit and prediction take Dask "
                "arrays; call .compute() on it, or pass its blocks to SoftmaxSGD.partial_fit."
            )
        if is_sparse(X):
            X = as_csr(X, name)
            if 0 not in X.shape:
                return X
        X = (
            _frame_values(X, name)
            if is_frame(X)
            else as_numbers(X, name)
            if is_masked_array(X)
            else X
        )
    if type(X) is ndarray and X.ndim == 2 and X.size and X.dtype in COMPUTED_IN and X.flags.aligned:
        return X
    X = check_array(X, accept_sparse="csr", ensure_all_finite=False, input_name=name)
    return X if is_sparse(X) else as_numbers(X.astype(np.float64) if X.dtype == object else X, name)


def _frame_values(frame: Any, name: str) -> Any:
    """A pandas or polars frame as an array, or as it is if scikit-learn must convert it."""
    dtypes = list(frame.dtypes)
    if dtypes and all(isinstance(dtype, np.dtype) and dtype in COMPUTED_IN for dtype in dtypes):
        return frame.to_numpy(np.result_type(*set(dtypes)))
    for column, dtype in zip(frame.columns, dtypes, strict=True):
        if dtype.is_numeric() if hasattr(dtype, "is_numeric") else dtype.kind in "biuf":
            continue
        values = np.asarray(frame[column]).ravel()
        if values.dtype.kind in "mM" or any(
            isinstance(value, str) or hasattr(value, "isoformat") for value in values.tolist()
        ):
            raise ValueError(
                f"{name}'s column {column!r} holds text or dates, not numbers. Encode it first, "
                "for example with OneHotEncoder in a ColumnTransformer."
            )
    return frame.to_numpy() if type(frame).__module__.startswith("polars") else frame


def describe_features(X: Any, n_features: int) -> dict[str, Any]:
    """The fitted attributes that scikit-learn keeps about X."""
    if not is_frame(X):
        return {"n_features_in_": n_features}
    probe = BaseEstimator()
    validate_data(probe, X, skip_check_array=True)
    return vars(probe)


def rows_like(model: Any, X: Any, n_features: int, name: str = "X") -> Rows:
    """The rows of X, which must have the features that the model was fitted to."""
    names = vars(model).get("feature_names_in_")
    if type(X) is not ndarray or names is not None:
        given = list(X.columns) if is_frame(X) else None
        if given != (None if names is None else names.tolist()):
            validate_data(
                model, X if given else check_X(X, name), reset=False, skip_check_array=True
            )
    rows = rows_of(check_X(X, name), name)
    if rows.n_features != n_features:
        raise ValueError(
            f"{name} has {rows.n_features} features, but {type(model).__name__} is expecting "
            f"{n_features} features as input."
        )
    return rows


def weigh_classes(data: Any, classes: ndarray, class_weight: Any) -> tuple[Any, ndarray]:
    """The data with its class weights, and each class's total weight."""
    masses = data.gather(Shard.class_masses)
    if class_weight is not None:
        weights = class_weights(class_weight, classes, masses)
        data, masses = data.map(Shard.with_weights, weights), masses * weights
    if not np.isfinite(masses.sum()):
        raise ValueError("sample_weight and class_weight overflow when added up; scale them down")
    if not masses.any():
        raise ValueError(
            "All weights are zero: sample_weight must have a non-zero entry that counts"
        )
    if np.count_nonzero(masses) < 2:
        raise ValueError(
            "y needs at least 2 classes with weight, but has only one class: "
            f"{classes[masses > 0][0]}"
        )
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


def training_set(
    X: Any, y: Any, sample_weight: Any, callback: object = None
) -> tuple[Shard, ndarray]:
    """The rows with their targets, safe from the fit's callback, and the classes."""
    rows = lasting_rows(rows_of(check_X(X)), copy_sparse=callback is not None)
    checked = check_y(y, rows.n_rows)
    classes = find_classes(y, checked)
    refuse_too_many_classes(rows.n_rows, rows.n_features, len(classes))
    targets = lasting_targets(make_targets(y, checked, classes, sample_weight))
    return Shard(rows, targets, len(classes)), classes


def lasting_targets(targets: Targets) -> Targets:
    """As `lasting_rows`. Labels are never the user's own array."""
    if targets.table is not None:
        targets = targets._replace(table=pinned(targets.table))
    if targets.sample_weight is not None:
        targets = targets._replace(sample_weight=pinned(targets.sample_weight))
    return targets
