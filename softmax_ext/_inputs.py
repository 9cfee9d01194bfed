"""From X, y and weights as users hold them to rows, class numbers and arrays."""

import numbers
import os
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy import ndarray
from sklearn.base import BaseEstimator
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.validation import check_array, validate_data

from ._checks import as_numbers, check_non_negative, check_number, first_entry
from ._compiled import COMPUTED_IN
from ._data import Shard
from ._rows import Rows, is_sparse, rows_of
from ._targets import INT64, Targets, check_weights

MANY_CLASSES = 20_000  # past this, labels that seldom repeat are taken for a regression target


def is_dask(X: Any) -> bool:
    return type(X).__module__.startswith("dask")


def check_X(X: Any, name: str = "X", min_rows: int = 1) -> Any:
    """X as an array or CSR matrix, not copied if it already is one. The kernels find any NaN."""
    if type(X) is ndarray and X.ndim == 2 and X.size and X.dtype in COMPUTED_IN and X.flags.aligned:
        return X
    if is_dask(X):
        raise TypeError(
            f"{name} is a Dask collection. Only SoftmaxRegression.fit and prediction take Dask "
            "arrays; call .compute() on it, or pass its blocks to SoftmaxSGD.partial_fit."
        )
    if is_sparse(X):
        if X.ndim == 2 and 0 not in X.shape and X.dtype in COMPUTED_IN:
            return X.tocsr()
    elif hasattr(X, "columns"):
        if (array := np.asarray(X)).dtype in COMPUTED_IN and array.size and _all_numeric(X):
            return as_numbers(array, name)
        _refuse_other_columns(X, name)
    elif isinstance(X, np.ma.MaskedArray):
        X = as_numbers(X, name)
    X = check_array(
        X, accept_sparse="csr", ensure_all_finite=False, ensure_min_samples=min_rows, input_name=name
    )
    if is_sparse(X):
        return X
    return as_numbers(X.astype(np.float64) if X.dtype == object else X, name)


def _all_numeric(frame: Any) -> bool:
    """Polars would turn dates into numbers without a word."""
    return not any(dtype.is_temporal() for dtype in getattr(frame, "schema", {}).values()) if type(
        frame
    ).__module__.startswith("polars") else True


def _refuse_other_columns(frame: Any, name: str) -> None:
    for column in frame.columns:
        values = np.asarray(frame[column])
        if values.dtype.kind in "mM" or any(isinstance(v, str) or hasattr(v, "isoformat") for v in values[:100].flat):
            raise ValueError(
                f"{name}'s column {column!r} holds text or dates, not numbers. Encode it first, "
                "for example with OneHotEncoder in a ColumnTransformer."
            )


def describe_features(X: Any, n_features: int) -> dict[str, Any]:
    """The fitted attributes that scikit-learn keeps about X."""
    if not hasattr(X, "columns"):
        return {"n_features_in_": n_features}
    probe = BaseEstimator()
    validate_data(probe, X, skip_check_array=True)
    return vars(probe)


def rows_like(model: Any, X: Any, n_features: int, name: str = "X") -> Rows:
    """The rows of X, which must have the features that the model was fitted to."""
    names = vars(model).get("feature_names_in_")
    if type(X) is not ndarray or names is not None:
        given = list(X.columns) if hasattr(X, "columns") else None
        if given != (None if names is None else names.tolist()):
            validate_data(model, X if given else check_X(X, name), reset=False, skip_check_array=True)
    rows = rows_of(check_X(X, name), name)
    if rows.n_features != n_features:
        raise ValueError(
            f"{name} has {rows.n_features} features, but {type(model).__name__} is expecting "
            f"{n_features} features as input."
        )
    return rows


def check_y(y: Any, n_rows: int, name: str = "y") -> ndarray:
    """Labels as a vector, or a table of targets."""
    if y is None:
        raise ValueError(f"This estimator requires {name} to be passed, but the target y is None")
    array = y
    if type(y) is not ndarray:
        if is_dask(y) or isinstance(y, np.ma.MaskedArray):
            as_numbers(y if is_dask(y) else np.ma.array(np.zeros(y.shape), mask=y.mask), name)
        array = np.asarray(y.toarray() if is_sparse(y) else y)
        if array.dtype.kind in "US" and isinstance(y, list | tuple):
            _distinct_objects(np.asarray(y, object).ravel(), name)  # NumPy makes text of NaN and 1
        if array.dtype == object and array.ndim == 2 and array.shape[1] > 1:
            array = check_array(y, ensure_all_finite=False, input_name=name)
    if array.ndim == 2 and array.shape[1] == 1:
        warnings.warn(
            f"A column-vector {name} was passed when a 1d array was expected. Please change the "
            f"shape of {name} to (n_samples,), for example using ravel().",
            DataConversionWarning,
            stacklevel=4,
        )
        array = array[:, 0]
    if array.ndim not in (1, 2):
        raise ValueError(f"{name} must be labels or a (samples, classes) table, not of shape {array.shape}")
    if len(array) != n_rows:
        raise ValueError(
            f"X and {name} have inconsistent numbers of samples: {n_rows} and {len(array)}"
        )
    if array.ndim == 2:
        array = as_numbers(array, name)
        check_non_negative(array, name)
    return array


def _distinct_objects(labels: ndarray, name: str) -> ndarray:
    distinct = set(labels.tolist())
    for label in distinct:
        if label is None or (label == label) is not True and (label == label) is not np.True_:
            raise ValueError(f"{name} contains NaN or a missing label ({label}); drop those rows")
    try:
        return np.fromiter(sorted(distinct), object, len(distinct))
    except TypeError:
        kinds = ", ".join(sorted({type(label).__name__ for label in distinct}))
        raise ValueError(f"{name} mixes labels of types {kinds}; convert them to one type") from None


def _small_counts(labels: ndarray) -> bool:
    return labels.dtype.kind in "iu" and len(labels) > 0 and 0 <= labels.min() <= labels.max() < 2**16


def distinct_labels(labels: ndarray, name: str = "y") -> ndarray:
    """The classes, in order."""
    if _small_counts(labels):  # counting is many times quicker than sorting
        return np.flatnonzero(np.bincount(labels.astype(np.intp, copy=False))).astype(labels.dtype)
    classes = _distinct_objects(labels, name) if labels.dtype == object else np.unique(labels)
    if classes.dtype.kind == "c":
        raise ValueError(f"Complex data not supported as labels in {name}")
    if classes.dtype.kind in "fmM" and not np.isfinite(classes).all():
        raise ValueError(
            f"{name} contains NaN or infinity: {first_entry(labels, ~np.isfinite(labels))}"
        )
    floats = classes if classes.dtype.kind == "f" else [c for c in classes if isinstance(c, float)] if classes.dtype == object else []
    if np.any(np.floor(floats) != floats):
        raise ValueError(
            f"Unknown label type: continuous. {name} has fractional values, like a regression "
            "target. Pass class labels, or a (samples, classes) table of probabilities."
        )
    return classes


def find_classes(y: Any, checked: ndarray) -> ndarray:
    if checked.ndim == 1:
        return distinct_labels(checked)
    if not hasattr(y, "columns"):
        return np.arange(checked.shape[1])
    names = list(y.columns)
    if len(set(names)) < len(names):
        raise ValueError(f"y's column names are the classes, so none may repeat: {names}")
    return np.array(names) if all(type(n) is int for n in names) else np.fromiter(names, object)


def number_labels(labels: ndarray, classes: ndarray) -> ndarray:
    """Each label's place among the classes, or -1."""
    if labels.dtype.kind == classes.dtype.kind != "O" and len(labels) > 32:
        if _small_counts(classes) and _small_counts(labels):
            places = np.full(max(int(labels.max()), int(classes.max())) + 1, -1, INT64)
            places[classes] = np.arange(len(classes))
            return places.take(labels)
        order = classes.argsort()
        found = order[classes.searchsorted(labels, sorter=order).clip(max=len(classes) - 1)]
        return np.where(classes[found] == labels, found, -1).astype(INT64, copy=False)
    if labels.dtype.kind == classes.dtype.kind == "M":
        labels, classes = (a.astype(np.result_type(labels, classes)) for a in (labels, classes))
    place = {label: i for i, label in enumerate(classes.tolist())}.get
    return np.array([place(label, -1) for label in labels.tolist()], INT64)


def make_targets(
    y: Any, checked: ndarray, classes: ndarray, sample_weight: Any, name: str = "y", *,
    allow_unknown: bool = False,
) -> Targets:  # fmt: skip
    if sample_weight is not None:
        if isinstance(sample_weight, numbers.Real):
            sample_weight = np.full(len(checked), sample_weight)
        sample_weight = check_weights(sample_weight, "sample_weight", (len(checked),))
    if checked.ndim == 1:
        labels = number_labels(checked, classes)
        if labels.min(initial=0) < 0:
            distinct_labels(checked, name)
            if not allow_unknown:
                raise ValueError(
                    f"{name} has the label {first_entry(checked, labels < 0)}, which is not one of "
                    f"the classes {np.array2string(classes, threshold=20)}"
                )
        return Targets(labels, None, sample_weight)
    if checked.shape[1] != len(classes):
        raise ValueError(f"{name} has {checked.shape[1]} columns, but there are {len(classes)} classes")
    if hasattr(y, "columns"):
        places = number_labels(classes, find_classes(y, checked))
        if places.min() >= 0 and (np.diff(places) != 1).any():
            checked = checked[:, places]
        elif places.min() < 0 and classes.dtype.kind in "OU" and isinstance(y.columns[0], str):
            raise ValueError(f"{name}'s columns {list(y.columns)} are not the classes {classes}")
    return Targets(None, checked, sample_weight)


def class_weights(class_weight: Any, classes: ndarray, masses: ndarray | None) -> ndarray:
    """The class_weight parameter as an array. "balanced" needs each class's mass."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        if masses is None:
            raise ValueError(
                'class_weight="balanced" needs all of y, which partial_fit does not see. Pass a '
                "dict, for example from sklearn.utils.class_weight.compute_class_weight."
            )
        even = masses.sum() / max(np.count_nonzero(masses), 1)
        return np.divide(even, masses, out=np.zeros_like(masses), where=masses > 0)
    if not isinstance(class_weight, Mapping):
        raise ValueError(f'class_weight must be a dict, "balanced" or None, not {class_weight!r}')
    keys = np.fromiter(class_weight, object)
    places = number_labels(keys.astype(classes.dtype) if classes.dtype.kind == "M" else keys, classes)
    weights = np.ones(len(classes))
    for place, (label, weight) in zip(places, class_weight.items(), strict=True):
        weight = check_number(weight, f"class_weight[{label!r}]")
        if place >= 0:
            weights[place] = weight
        elif np.count_nonzero(places >= 0) < len(classes):
            raise ValueError(f"class_weight has the key {label!r}, which is not one of the classes")
    return weights


def weigh_classes(data: Any, classes: ndarray, class_weight: Any) -> tuple[Any, ndarray]:
    """The data with its class weights, and each class's total weight."""
    masses = data.gather(Shard.class_masses)
    if class_weight is not None:
        weights = class_weights(class_weight, classes, masses)
        data, masses = data.map(Shard.with_weights, weights), masses * weights
    if not np.isfinite(masses.sum()):
        raise ValueError("sample_weight and class_weight overflow when added up; scale them down")
    if not masses.any():
        raise ValueError("All weights are zero: sample_weight must have a non-zero entry that counts")
    if np.count_nonzero(masses) < 2:
        raise ValueError(
            f"y needs at least 2 classes with weight, but has only one class: {classes[masses > 0][0]}"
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


def training_set(X: Any, y: Any, sample_weight: Any) -> tuple[Shard, ndarray]:
    """The rows with their targets, and the classes."""
    rows = rows_of(check_X(X))
    checked = check_y(y, rows.n_rows)
    classes = find_classes(y, checked)
    refuse_too_many_classes(rows.n_rows, rows.n_features, len(classes))
    return Shard(rows, make_targets(y, checked, classes, sample_weight), len(classes)), classes
