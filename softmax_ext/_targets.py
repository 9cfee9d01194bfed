"""Checks a loss's targets and weights, and puts them in the form that the kernels read."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ._checks import as_numbers, check_fraction, check_integer, check_non_negative, first_entry
from ._compiled import FLOAT64, functions, vectors

Reduction = Literal["mean", "sum", "none"]
Order = Literal["C", "F"]

NO_LABEL = -(2**63)  # an ignore_index that ignores nothing
INT64 = np.dtype(np.int64)

_TO_INDICES = (
    "class indices are integers, and `classes, indices = np.unique(labels, return_inverse=True)` "
    "makes them from labels of any type"
)
_FOR_BINARY_LOSS = (
    "For a binary loss on scores z and targets y, pass np.stack([np.zeros_like(z), z], axis=-1) "
    "and np.stack([1 - y, y], axis=-1)."
)


class Targets(NamedTuple):
    """Either labels or a table. Arrays with an entry for each row are contiguous."""

    labels: np.ndarray | None
    table: np.ndarray | None
    sample_weight: np.ndarray | None = None
    class_weight: np.ndarray | None = None
    row_sums: np.ndarray | None = None  # of the table, which only smoothing needs
    smoothing: float = 0.0
    ignore_index: int = NO_LABEL

    def of_rows(self, rows: slice) -> "Targets":
        fields = "labels", "table", "sample_weight", "row_sums"
        arrays = {field: getattr(self, field) for field in fields}
        return self._replace(**{k: v[rows] for k, v in arrays.items() if v is not None})


def as_labels(labels: np.ndarray, name: str, order: Order = "C") -> np.ndarray:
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


def label_mass(
    labels: np.ndarray,
    name: str,
    n_classes: int,
    ignore_index: int = NO_LABEL,
    sample_weight: np.ndarray | None = None,
    class_weight: np.ndarray | None = None,
) -> float:
    """The total weight of the labels, all of which must be in range."""
    mass: float = vectors[FLOAT64].label_mass(
        labels, n_classes, ignore_index, sample_weight, class_weight
    )
    if not mass < math.inf:
        bad = ((labels < 0) | (labels >= n_classes)) & (labels != ignore_index)
        raise ValueError(
            f"{name} has {first_entry(labels, bad)}, which is out of range for {n_classes} classes"
        )
    return mass


def check_labels(labels: ArrayLike, n_classes: int | None) -> tuple[np.ndarray, int]:
    """The arguments of one_hot."""
    labels = as_numbers(labels, "labels", _TO_INDICES)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    labels = as_labels(labels, "labels")
    if n_classes is None:
        n_classes = max(int(labels.max()) + 1, 0) if labels.size else 0
    n_classes = check_integer(n_classes, "n_classes", 0)
    label_mass(labels, "labels", n_classes, 0 if n_classes else NO_LABEL)  # ignore only a valid one
    return labels, n_classes


def check_weights(
    weights: ArrayLike, name: str, shape: tuple[int, ...], order: Order = "C"
) -> tuple[np.ndarray, float]:
    """The weights, and the largest of them."""
    weights = as_numbers(weights, name)
    if weights.shape not in (shape, (*shape, 1)):
        raise ValueError(f"{name} must have shape {shape}, not {weights.shape}")
    weights = np.asarray(weights.reshape(shape), FLOAT64, order)
    return weights, check_non_negative(weights, name)


def in_range(weights: np.ndarray, largest: float) -> tuple[np.ndarray, float]:
    """Weights that float32 can hold, and the factor that restores them."""
    return (weights, 1.0) if not largest or 1e-9 < largest < 1e9 else (weights / largest, largest)


def table_masses(
    table: np.ndarray,
    axis: int,
    order: Order,
    class_weight: np.ndarray | None = None,
    dtype: np.dtype = FLOAT64,
) -> np.ndarray:
    """Each row's weighted sum, or NaN for a row with a negative entry."""
    table_order: Order = "F" if table.flags.fnc else "C"
    masses = np.zeros(table.shape[:axis] + table.shape[axis + 1 :], dtype, table_order)
    functions[dtype].table_mass(table, axis, None, class_weight, masses)
    return np.asarray(masses, order=order)


def check_targets(
    target: ArrayLike,
    shape: tuple[int, ...],
    axis: int,
    order: Order,
    dtype: np.dtype,
    class_weight: Any,
    sample_weight: Any,
    smoothing: float,
    ignore_index: int,
    reduction: str,
) -> tuple[Targets, float]:
    """Targets for logits of this shape, and the factor that the reduction puts on the loss."""
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'reduction must be "mean", "sum" or "none", not {reduction!r}')
    if type(smoothing) is not float or smoothing:
        smoothing = check_fraction(smoothing, "label_smoothing")
    if type(ignore_index) is not int:
        ignore_index = check_integer(ignore_index, "ignore_index")
    if not shape or shape[axis] == 1:
        raise ValueError(
            f"the logits have shape {shape}, with a single class, whose loss is always 0. "
            + _FOR_BINARY_LOSS
        )
    n_classes, rows = shape[axis], shape[:axis] + shape[axis + 1 :]
    class_unit = sample_unit = 1.0
    if class_weight is not None:
        class_weight, class_unit = in_range(
            *check_weights(class_weight, "class_weight", (n_classes,))
        )
    if sample_weight is not None:
        sample_weight, sample_unit = in_range(
            *check_weights(sample_weight, "sample_weight", rows, order)
        )

    target = as_numbers(target, "target", _TO_INDICES)
    labels = table = row_sums = None
    if target.shape == shape:
        table = target
        mass = _table_mass(table, axis, dtype, sample_weight, class_weight)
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
        labels = as_labels(target, "target", order)
        mass = label_mass(labels, "target", n_classes, ignore_index, sample_weight, class_weight)
    targets = (labels, table, sample_weight, class_weight, row_sums, smoothing, ignore_index)
    scale = class_unit * sample_unit if reduction != "mean" else 1 / mass if mass else 0.0
    return tuple.__new__(Targets, targets), scale  # Targets(...) would add a third to a small call


def _table_mass(
    table: np.ndarray,
    axis: int,
    dtype: np.dtype,
    sample_weight: np.ndarray | None,
    class_weight: np.ndarray | None,
) -> float:
    if table.ndim == 1 and table.dtype.kind != "f":
        raise ValueError(
            f"target is {table.dtype} and has the shape of the 1-D logits, so it could be one "
            "sample's one-hot row or many samples' binary labels. For one sample, pass its class "
            "index, or its one-hot row or counts as floats: np.asarray(target, float). "
            + _FOR_BINARY_LOSS
        )
    if sample_weight is not None:
        sample_weight = np.asarray(sample_weight, order="F" if table.flags.fnc else "C")
    mass: float = functions[dtype].table_mass(table, axis, sample_weight, class_weight, None)
    if not mass < math.inf:
        check_non_negative(table, "target")
        raise ValueError(f"target and its weights overflow {dtype} when added up; scale them")
    return mass
