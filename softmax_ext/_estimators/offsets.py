"""Checks an offset, which is added to the logits, and lines it up with the classes."""

import math
import numbers

import numpy as np
from numpy import ndarray

from .._arrays.checks import as_numbers
from .._arrays.frames import Matrix, is_frame, names_if_frame
from .._compiled import FLOAT64
from .._compiled.descriptors import Targets
from .._data.layout import by_class
from .._data.offsets import losses_by_offset
from .._functions.softmax import logsumexp
from .labels import in_class_order, length_error

AS_GOOD_AS_CLOSED = 1e15  # a handicap to which float64 cannot add a logit
MISSING = (
    "This model was fitted with an offset, so it needs one for these rows too. Pass offset=, or "
    "offset=0 for the model without it."
)


def is_absent(offset: Matrix) -> bool:
    return offset is None or (isinstance(offset, numbers.Real) and offset == 0)


def check_offset(
    offset: Matrix, n_rows: int, classes: ndarray, name: str = "offset"
) -> ndarray | None:
    """None, or a matrix with a column for each class or for the second of two. It is no copy."""
    if is_absent(offset):
        return None
    values = as_numbers(offset, name)
    if values.dtype.kind == "b":
        raise TypeError(
            f"{name} is boolean, but is added to the logits. To say which classes are open, pass "
            "np.where(is_open, 0, -np.inf)."
        )
    check_shape(values.shape, len(classes), name)
    if len(values) != n_rows:
        raise length_error(len(values), n_rows, name)
    values = values.reshape(n_rows, -1)
    if values.shape[1] == 1:
        check_lone_column(offset, classes, name)
    elif is_frame(offset):
        values = in_class_order(offset, values, classes, name)
    _check_values(values, classes, name)
    return values


def check_shape(shape: tuple[int, ...], n_classes: int, name: str = "offset") -> None:
    if not shape or shape[1:] not in ([(), (1,), (2,)] if n_classes == 2 else [(n_classes,)]):
        shapes = "(samples,) or (samples, 2)" if n_classes == 2 else f"(samples, {n_classes})"
        raise ValueError(f"{name} must have shape {shapes} for {n_classes} classes, not {shape}")


def check_lone_column(offset: Matrix, classes: ndarray, name: str = "offset") -> None:
    """It is the second class's, so its name must not be the first's. pandas' default is 0."""
    [column], [first, second] = names_if_frame(offset) or [None], classes.tolist()
    if isinstance(column, str) and column == first:
        raise ValueError(
            f"{name}'s only column is named for class {first!r}, but one column is added to the "
            f"logit of the second class, {second!r}. Give a column for each, or negate and rename "
            "this one."
        )


def _check_values(offset: ndarray, classes: ndarray, name: str) -> None:
    if not offset.max() < math.inf:
        row, column = np.argwhere(~(offset < math.inf))[0]
        value = "NaN" if np.isnan(offset[row, column]) else "+inf"
        place = f", class {classes.tolist()[column]!r}" if offset.shape[1] > 1 else ""
        raise ValueError(
            f"{name} contains {value} at row {row}{place}. Each entry must be a number, or -inf "
            "for a class that is not open to its row."
        )
    if offset.shape[1] > 1 and offset.min() == -math.inf:
        levels = logsumexp(offset, axis=1)
        if levels.min() == -math.inf:
            raise ValueError(
                f"{name} is -inf for every class at row {levels.argmin()}, so none is open to "
                "that row. Open one, or drop the row."
            )


def with_offset(
    targets: Targets, offset: Matrix, n_rows: int, classes: ndarray, name: str = "offset"
) -> Targets:
    """The targets, with a checked offset that closes none of them."""
    offset = check_offset(offset, n_rows, classes, name)
    if offset is None:
        return targets
    if max(-float(offset.min()), float(offset.max())) > AS_GOOD_AS_CLOSED / 2:
        _refuse_closed_targets(targets, offset, classes, name)
    return targets._replace(offset=offset)


def _refuse_closed_targets(targets: Targets, offset: ndarray, classes: ndarray, name: str) -> None:
    labels = targets.labels
    table = None if targets.table is None else targets.table > 0
    losses = losses_by_offset(Targets(labels, table, offset=offset), len(classes))
    if losses[row := losses.argmax()] > AS_GOOD_AS_CLOSED:
        [entries] = by_class(offset[row, None].astype(FLOAT64))
        own = np.asarray(labels)[row, None] if table is None else np.flatnonzero(table[row])
        closed = own[entries[own].argmin()]
        raise ValueError(
            f"{name} closes class {classes.tolist()[closed]!r} at row {row}, where it is "
            f"{entries[closed]:g} beside {entries.max():g}. But that is the row's own label, or "
            "has weight in its table. Open the class, or drop the row."
        )
