"""From y as users hold it to classes, class numbers and class weights."""

import numbers
import warnings
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
from numpy import ndarray
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.validation import check_array

from .._arrays import frames
from .._arrays.checks import as_numbers, check_non_negative, first_entry, is_dask
from .._arrays.frames import Matrix
from .._arrays.rows import rows_of
from .._arrays.sparse import as_csr, is_sparse
from .._arrays.targets import check_weights
from .._compiled import INT64
from .._compiled.checks import (
    all_below,
    check_number,
    match_sample,
    small_classes,
    small_places,
    widened,
)
from .._compiled.descriptors import Targets

# Past this many labels, only a sample is sorted or looked up, and the rest are matched to it.
MANY_LABELS, STEP = 4096, 61  # a prime, to miss the period of labels that take turns


def _as_array(y: Matrix, name: str) -> ndarray:
    if is_dask(y):
        raise TypeError(f"{name} is a Dask collection but X is not; call .compute() on it")
    if frames.is_frame(y):
        if len(frames.column_names(y)) == 1:
            return frames.to_array(frames.columns_of(y)[0])[:, None]
        y = frames.frame_values(y, name)
    elif np.ma.is_masked(y):
        raise ValueError(f"{name} has masked entries; drop their rows")
    if is_sparse(y):
        return rows_of(as_csr(y, name), name).matrix().toarray()
    if hasattr(type(y), "factorize") and y.dtype.kind in "OU" and len(y) > MANY_LABELS:
        codes, distinct = y.factorize(use_na_sentinel=False)  # pandas would make an object of each
        return np.asarray(distinct)[codes]
    array = frames.to_array(y)
    if array.dtype.kind in "US" and isinstance(y, list | tuple):
        _distinct_objects(np.asarray(y, object).ravel(), name)  # NumPy makes text of NaN and 1
    if array.dtype == object and array.ndim == 2 and array.shape[1] > 1:
        return check_array(y, ensure_all_finite=False, input_name=name)
    return array


def check_y(y: Matrix, n_rows: int | None, name: str = "y") -> ndarray:
    """Labels as a vector, or a table of targets. None allows any number of rows."""
    if y is None:
        raise ValueError(f"This estimator requires {name} to be passed, but the target y is None")
    array = widened(y if type(y) is ndarray else _as_array(y, name))
    if array.ndim == 2 and array.shape[1] == 1:
        warnings.warn(
            f"A column-vector {name} was passed when a 1d array was expected. Please change the "
            f"shape of {name} to (n_samples,), for example using ravel().",
            DataConversionWarning,
            stacklevel=4,
        )
        array = array[:, 0]
    if array.ndim not in (1, 2):
        raise ValueError(
            f"{name} must be labels or a (samples, classes) table, not of shape {array.shape}"
        )
    if n_rows is not None and len(array) != n_rows:
        raise length_error(len(array), n_rows, name)
    if array.ndim == 2:
        array = as_numbers(array, name)
        check_non_negative(array, name, frames.names_if_frame(y))
    return array


def length_error(length: int, n_rows: int, name: str) -> ValueError:
    return ValueError(f"X and {name} have inconsistent numbers of samples: {n_rows} and {length}")


def _distinct_objects(labels: ndarray, name: str) -> ndarray:
    distinct = set(labels.tolist())
    for label in distinct:
        if frames.is_missing(label):
            raise ValueError(f"{name} contains NaN or a missing label ({label}); drop those rows")
    try:
        return np.fromiter(sorted(distinct), object, len(distinct))
    except TypeError:
        kinds = ", ".join(sorted({type(label).__name__ for label in distinct}))
    raise ValueError(f"{name} mixes labels of types {kinds}; convert them to one type")


def _as_zero_or_one(labels: ndarray) -> ndarray:
    """NumPy sorts and searches booleans by their bytes, and any byte but 0 may stand for True."""
    return labels.view(np.uint8) != 0 if labels.dtype.kind == "b" else labels


def _has_fractions(classes: ndarray) -> bool:
    if classes.dtype == object:
        classes = np.array([label for label in classes if isinstance(label, float)])
    return classes.dtype.kind == "f" and bool((np.floor(classes) != classes).any())


def _with_few_repeats(labels: ndarray) -> ndarray:
    if len(labels) <= MANY_LABELS:
        return labels
    sample = labels[::STEP]
    marks, n_missed = match_sample(labels, STEP, np.zeros(len(sample), INT64))
    if 2 * n_missed > len(labels):
        return labels
    sample = _with_few_repeats(sample)
    return np.concatenate([sample, labels[marks < 0]], dtype=labels.dtype) if n_missed else sample


def distinct_labels(labels: ndarray, name: str = "y") -> ndarray:
    """The classes, in order."""
    if (classes := small_classes(labels)) is not None:
        return classes
    few = _with_few_repeats(labels)
    if labels.dtype.kind in "OT":
        classes = _distinct_objects(few, name)
    else:
        classes = np.unique(_as_zero_or_one(few))
    if classes.dtype.kind == "c":
        raise ValueError(f"Complex data not supported as labels in {name}")
    if classes.dtype.kind in "fmM" and not np.isfinite(classes).all():
        entry = first_entry(labels, ~np.isfinite(labels))
        raise ValueError(f"{name} contains NaN or infinity: {entry}")
    if _has_fractions(classes):
        raise ValueError(
            f"Unknown label type: continuous. {name} has fractional values, like a regression "
            "target. Pass class labels, or a (samples, classes) table of probabilities."
        )
    return classes


def find_classes(y: Matrix, checked: ndarray) -> ndarray:
    """Sorted, as scikit-learn's scorers assume."""
    if checked.ndim == 1:
        return distinct_labels(checked)
    if not frames.is_frame(y):
        return np.arange(checked.shape[1])
    classes = _distinct_objects(_names_of_classes(y, "y"), "y's header")
    if {type(label) for label in classes} in ({int}, {bool}, {float}):
        return np.array(classes.tolist())
    return classes


def _names_of_classes(frame: Matrix, name: str) -> ndarray:
    names = frames.column_names(frame)
    if len(set(names)) < len(names):
        raise ValueError(f"{name}'s column names are the classes, so none may repeat: {names}")
    return np.fromiter(names, object, len(names))


def number_labels(labels: ndarray, classes: ndarray) -> ndarray:
    """Each label's place among the classes, or -1."""
    if (places := small_places(labels, classes)) is not None:
        return places
    if len(labels) <= MANY_LABELS:
        return _look_up(labels, classes)
    places, n_missed = match_sample(labels, STEP, number_labels(labels[::STEP], classes))
    if 2 * n_missed > len(labels):
        return _look_up(labels, classes)
    if n_missed:
        missed = np.flatnonzero(places < 0)
        places[missed] = _look_up(labels[missed], classes)
    return places


def _look_up(labels: ndarray, classes: ndarray) -> ndarray:
    kind = labels.dtype.kind
    # Objects may not be comparable, and searchsorted misreads long strings of StringDType.
    if kind == classes.dtype.kind and len(labels) > 32 and kind not in "OT":
        labels, classes = _as_zero_or_one(labels), _as_zero_or_one(classes)
        order = classes.argsort()
        found = order[classes.searchsorted(labels, sorter=order).clip(max=len(classes) - 1)]
        return np.where(classes[found] == labels, found, -1).astype(INT64, copy=False)
    if kind == classes.dtype.kind and kind in "mM":
        labels, classes = (a.astype(np.result_type(labels, classes)) for a in (labels, classes))
    place = {label: i for i, label in enumerate(classes.tolist())}.get
    return np.array([place(label, -1) for label in labels.tolist()], INT64)


def make_targets(
    y: Matrix,
    checked: ndarray,
    classes: ndarray,
    sample_weight: Matrix,
    name: str = "y",
    allow_unknown: bool = False,
) -> Targets:
    """`checked` is what check_y made of y. An unknown label, if allowed, becomes -1."""
    if sample_weight is not None:
        if isinstance(sample_weight, numbers.Real):
            sample_weight = np.full(len(checked), sample_weight)
        sample_weight, _ = check_weights(sample_weight, "sample_weight", (len(checked),))
    if checked.ndim == 1:
        labels = number_labels(checked, classes)
        if not all_below(labels, len(classes)):
            given = distinct_labels(checked, name)
            if not allow_unknown or isinstance(given[0], str) != isinstance(classes[0], str):
                raise ValueError(
                    f"{name} has the label {first_entry(checked, labels < 0)}, which is not one of "
                    f"the classes {np.array2string(classes, threshold=20)}"
                )
        return Targets(labels=labels, sample_weight=sample_weight)
    return Targets(table=in_class_order(y, checked, classes, name), sample_weight=sample_weight)


def read_targets(
    y: Matrix, n_rows: int, classes: ndarray, weights: Matrix, allow_unknown: bool = False
) -> Targets:
    """`check_y` and `make_targets` in one, for classes that are known already."""
    return make_targets(y, check_y(y, n_rows), classes, weights, "y", allow_unknown)


def in_class_order(y: Matrix, table: ndarray, classes: ndarray, name: str = "y") -> ndarray:
    """The table that check_y made of y, with a frame's columns matched to the classes by name."""
    if table.shape[1] != len(classes):
        raise ValueError(
            f"{name} has {table.shape[1]} columns, but there are {len(classes)} classes"
        )
    if not frames.is_frame(y):
        return table
    names = _names_of_classes(y, name)
    places = number_labels(classes, names)
    if places.min() < 0:  # polars and Arrow can only name a column "3", not 3
        places = number_labels(*(np.array(list(map(str, each))) for each in (classes, names)))
    if places.min() < 0 and classes.dtype.kind in "biuf":  # and "3" for 3.0, or "true" for True
        with suppress(ValueError):
            spelled = [{"false": "0", "true": "1"}.get(n, n) for n in map(str, names)]
            places = number_labels(classes.astype(float), np.array(spelled).astype(float))
    if places.min() >= 0:
        return table[:, places] if (np.diff(places) != 1).any() else table
    # Positions serve for columns that are only numbered, or that name numbers in words.
    numbered = names.tolist() == list(range(len(names)))
    if not numbered and not (isinstance(names[0], str) and classes.dtype.kind in "biuf"):
        raise ValueError(f"{name}'s columns {names.tolist()} are not the classes {classes}")
    return table


def class_weights(class_weight: object, classes: ndarray, masses: ndarray | None) -> ndarray:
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
    if classes.dtype.kind == "M":
        keys = keys.astype(classes.dtype)
    places = number_labels(keys, classes)
    weights = np.ones(len(classes))
    for place, (label, weight) in zip(places, class_weight.items(), strict=True):
        weight = check_number(weight, f"class_weight[{label!r}]")
        if place >= 0:
            weights[place] = weight
        elif np.count_nonzero(places >= 0) < len(classes):
            raise ValueError(f"class_weight has the key {label!r}, which is not one of the classes")
    return weights
