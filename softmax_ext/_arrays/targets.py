"""Checks a loss's targets and weights, and puts them in the form that the kernels read."""

import math
from typing import Literal

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from .._compiled import FLOAT64, INT64, functions, vectors
from .._compiled.checks import check_fraction, check_integer, widened
from .._compiled.descriptors import NO_LABEL, Targets
from .checks import as_numbers, as_readable, check_non_negative, first_entry

Reduction = Literal["mean", "sum", "none"]
Order = Literal["C", "F"]

_TO_INDICES = (
    "class indices are integers, and `classes, indices = np.unique(labels, return_inverse=True)` "
    "makes them from labels of any type"
)
_FOR_BINARY_LOSS = (
    "For a binary loss on scores z and targets y, pass np.stack([np.zeros_like(z), z], axis=-1) "
    "and np.stack([1 - y, y], axis=-1)."
)


def as_labels(labels: ndarray, name: str, order: Order = "C") -> ndarray:
    """Whole numbers as contiguous int64."""
    if labels.dtype is INT64 and labels.ndim == 1 and labels.strides[0] == 8:
        return labels
    if labels.dtype.kind in "bi":
        return np.asarray(labels, INT64, order)
    with np.errstate(invalid="ignore"):
        whole = labels.astype(INT64, order)
    if (bad := whole != labels).any():
        message = f"{name} must hold whole class indices, but has {first_entry(labels, bad)}"
        if name == "target" and 0 <= labels.min() <= labels.max() <= 1:
            message += (
                ". Probabilities go in a table of the logits' shape, such as "
                "np.stack([1 - y, y], axis=-1) for two classes."
            )
        raise ValueError(message)
    return whole


def label_mass(targets: Targets, name: str, n_classes: int) -> float:
    """The total weight of the labels, all of which must be in range."""
    mass = vectors[FLOAT64].label_mass(targets, n_classes)
    if not mass < math.inf:
        labels = np.asarray(targets.labels)
        bad = ((labels < 0) | (labels >= n_classes)) & (labels != targets.ignore_index)
        raise ValueError(
            f"{name} has {first_entry(labels, bad)}, which is out of range for {n_classes} classes"
        )
    return mass


def check_labels(labels: ArrayLike, n_classes: int | None) -> tuple[ndarray, int]:
    """The arguments of one_hot."""
    labels = as_numbers(labels, "labels", _TO_INDICES)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    labels = as_labels(labels, "labels")
    if n_classes is None:
        n_classes = max(int(labels.max()) + 1, 0) if labels.size else 0
    n_classes = check_integer(n_classes, "n_classes", 0)
    ignored = 0 if n_classes else NO_LABEL  # only a valid one
    label_mass(Targets(labels=labels, ignore_index=ignored), "labels", n_classes)
    return labels, n_classes


def check_weights(
    weights: ArrayLike, name: str, shape: tuple[int, ...], order: Order = "C"
) -> tuple[ndarray, float]:
    """The weights, and the largest of them."""
    weights = as_numbers(weights, name)
    if weights.shape not in (shape, (*shape, 1)):
        raise ValueError(f"{name} must have shape {shape}, not {weights.shape}")
    weights = np.asarray(weights.reshape(shape), FLOAT64, order)
    return weights, check_non_negative(weights, name)


def in_range(weights: ndarray, largest: float) -> tuple[ndarray, float]:
    """Weights that float32 can hold, and the factor that restores them."""
    return (weights, 1.0) if not largest or 1e-9 < largest < 1e9 else (weights / largest, largest)


def table_masses(
    table: ndarray,
    axis: int,
    order: Order,
    class_weight: ndarray | None = None,
    dtype: np.dtype = FLOAT64,
) -> ndarray:
    """Each row's weighted sum, or NaN for a row with a negative entry."""
    table_order: Order = "F" if table.flags.fnc else "C"
    masses = np.zeros(table.shape[:axis] + table.shape[axis + 1 :], dtype, table_order)
    functions[dtype].table_mass(table, axis, class_weight=class_weight, row_masses=masses)
    return np.asarray(masses, order=order)


def check_targets(
    target: ArrayLike,
    shape: tuple[int, ...],
    axis: int,
    order: Order,
    dtype: np.dtype,
    class_weight: ArrayLike | None,
    sample_weight: ArrayLike | None,
    smoothing: float,
    ignore_index: int,
    reduction: str,
) -> tuple[Targets, float]:
    """Targets for logits of this shape, and the factor that the reduction puts on the loss."""
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'reduction must be "mean", "sum" or "none", not {reduction!r}')
    if type(smoothing) is not float or smoothing:
        smoothing = check_fraction(smoothing, "label_smoothing")
    ignore_index = check_integer(ignore_index, "ignore_index")
    if not shape or shape[axis] == 1:
        raise ValueError(
            f"the logits have shape {shape}, with a single class, whose loss is always 0. "
            + _FOR_BINARY_LOSS
        )
    n_classes, rows = shape[axis], shape[:axis] + shape[axis + 1 :]
    by_class = by_row = None
    class_unit = sample_unit = 1.0
    if class_weight is not None:
        by_class, class_unit = in_range(*check_weights(class_weight, "class_weight", (n_classes,)))
    if sample_weight is not None:
        by_row, sample_unit = in_range(*check_weights(sample_weight, "sample_weight", rows, order))

    target = as_readable(target, "target", _TO_INDICES)
    labels = table = row_sums = mass = None
    if target.shape == shape:
        table = target
        mass = _table_mass(table, axis, dtype, by_row, by_class)
        if smoothing:
            row_sums = table_masses(table, axis, order, None, dtype)
    else:
        if target.shape != rows:
            if target.shape not in ((*rows, 1), (*shape[:axis], 1, *shape[axis + 1 :])):
                raise ValueError(
                    f"target has shape {target.shape}, but logits of shape {shape} need class "
                    f"indices of shape {rows} or a table of shape {shape}"
                )
            target = target.reshape(rows)
        labels = as_labels(widened(target), "target", order)
    targets = Targets(
        labels=labels, table=table, sample_weight=by_row, class_weight=by_class, row_sums=row_sums,
        smoothing=smoothing, ignore_index=ignore_index,
    )  # fmt: skip
    if mass is None:
        mass = label_mass(targets, "target", n_classes)
    if reduction != "mean":
        return targets, class_unit * sample_unit
    return targets, 1 / mass if mass else 0.0


def flattened(targets: Targets, n_rows: int, n_classes: int) -> Targets:
    """Targets that were checked in C order with the classes last, for a matrix of logits."""
    table = None if targets.table is None else targets.table.reshape(n_rows, n_classes)
    by_row = {name: getattr(targets, name) for name in ("labels", "sample_weight", "row_sums")}
    flat = {name: array.ravel() for name, array in by_row.items() if array is not None}
    return targets._replace(table=table, **flat)


def _table_mass(
    table: ndarray, axis: int, dtype: np.dtype, by_row: ndarray | None, by_class: ndarray | None
) -> float:
    if table.ndim == 1 and table.dtype.kind in "biu":
        raise ValueError(
            f"target is {table.dtype} and has the shape of the 1-D logits, so it could be one "
            "sample's one-hot row or many samples' binary labels. For one sample, pass its class "
            "index, or its one-hot row or counts as floats: np.asarray(target, float). "
            + _FOR_BINARY_LOSS
        )
    if by_row is not None:
        by_row = np.asarray(by_row, order="F" if table.flags.fnc else "C")
    mass = functions[dtype].table_mass(table, axis, sample_weight=by_row, class_weight=by_class)
    if not mass < math.inf:
        check_non_negative(widened(table), "target")
        raise ValueError(f"target and its weights overflow {dtype} when added up; scale them")
    return mass
