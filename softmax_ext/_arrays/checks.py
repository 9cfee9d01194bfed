"""Argument checks for arrays, axes and numbers, shared with the NumPy reference."""

import math
import sys
from collections.abc import Sequence

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from .._compiled import COMPUTED_IN, FLOAT32
from .._compiled.checks import is_bfloat16, is_readable, widened
from .frames import Matrix, frame_values, is_frame, to_array

Axes = int | tuple[int, ...] | None
#: Two arrays of one shape, their mask or None, and the type of their result.
Pair = tuple[ndarray, ndarray, ndarray | None, np.dtype]

TO_FLOATS = "convert it to an array of float32 or float64"


def is_dask(value: object) -> bool:
    return type(value).__module__.startswith("dask")


def is_masked_array(value: object) -> bool:
    return "numpy.ma" in sys.modules and isinstance(value, np.ma.MaskedArray)  # slow to import


def as_numbers(value: ArrayLike, name: str, cure: str = TO_FLOATS) -> ndarray:
    """The value as an array that both the kernels and NumPy can compute with."""
    return widened(as_readable(value, name, cure))


def as_readable(value: ArrayLike, name: str, cure: str = TO_FLOATS) -> ndarray:
    """The value as an array that the kernels can read, copied only if they could not.

    It may be bfloat16, which must be `widened` before NumPy computes with it.
    """
    if is_readable(value):
        return value
    array: Matrix = value
    if type(array) is not ndarray:
        if is_dask(array):
            raise TypeError(
                f"{name} is a Dask collection, which would be loaded whole here. Call "
                ".compute() on it, or use map_blocks."
            )
        if is_masked_array(array) and array.mask.any():
            raise ValueError(f"{name} has masked entries; fill them or drop their rows")
        try:
            array = to_array(array)
        except ValueError as error:
            raise ValueError(f"{name} is not a rectangular array: {error}") from None
        if is_readable(array):
            return array
    if is_frame(value) and array.dtype.kind not in "biuf":  # as mixed or nullable numbers are
        values = frame_values(value, name)
        return values if isinstance(values, ndarray) else values.toarray()
    if not (array.dtype.kind in "biuf" or is_bfloat16(array.dtype)) or array.dtype.itemsize > 8:
        is_object = array.ndim == 0 and not isinstance(value, ndarray)
        kind = type(value).__name__ if is_object else f"dtype {array.dtype}"
        raise TypeError(f"{name} has {kind}; {cure}")
    return array.astype(array.dtype.newbyteorder("="))


def as_logits(
    value: Matrix, name: str, where: ArrayLike | None = None
) -> tuple[ndarray, ndarray | None]:
    """Logits, and a mask of their shape (or None) that is False where they count as -inf."""
    shown = None
    if type(value) is not ndarray and is_masked_array(value):
        shown, value = ~np.ma.getmaskarray(value), np.ma.getdata(value)
    x = as_readable(value, name)
    if where is None:
        return x, shown
    mask = np.asarray(np.ma.filled(where, False) if is_masked_array(where) else where)
    if mask.dtype.kind != "b":
        raise TypeError(f"where must be boolean, not {mask.dtype}; compare it first: `where != 0`")
    if mask.shape != x.shape:
        try:
            mask = np.broadcast_to(mask, x.shape)
        except ValueError:
            raise ValueError(
                f"where has shape {mask.shape}, which does not broadcast to {name}'s {x.shape}"
            ) from None
    return x, mask if shown is None else mask & shown


def check_pair(grad: ArrayLike, result: ArrayLike, name: str, where: ArrayLike | None) -> Pair:
    """The arguments of a backward pass."""
    grad, result = as_readable(grad, "grad"), as_readable(result, name)
    if grad.shape != result.shape:
        raise ValueError(f"grad has shape {grad.shape}, but {name} has shape {result.shape}")
    return grad, result, as_logits(grad, "grad", where)[1], _wider_type(grad, result)


def _wider_type(x: ndarray, y: ndarray) -> np.dtype:
    dtype = COMPUTED_IN[x.dtype]
    return COMPUTED_IN[y.dtype] if dtype is FLOAT32 else dtype


def broadcast_pair(
    x: ArrayLike, y: ArrayLike, names: tuple[str, str], where: ArrayLike | None
) -> Pair:
    """An entry that either masked array hides is hidden in both."""
    (x, x_shown), (y, y_shown) = as_logits(x, names[0]), as_logits(y, names[1])
    if x.shape != y.shape:
        try:
            x, y = np.broadcast_arrays(x, y)
        except ValueError:
            raise ValueError(
                f"{names[0]} has shape {x.shape} and {names[1]} has shape {y.shape}, which do not "
                "broadcast together"
            ) from None
    x, where = as_logits(x, names[0], where)
    for shown in (x_shown, y_shown):
        if shown is not None:
            where = np.broadcast_to(shown, x.shape) if where is None else where & shown
    return x, y, where, _wider_type(x, y)


def check_weighted(x: ArrayLike, b: ArrayLike | None, where: ArrayLike | None) -> Pair:
    """`broadcast_pair` for logsumexp. As in NumPy, a Python number does not widen the type."""
    if b is None or type(b) in (bool, int, float):
        b = np.array(1 if b is None else b, COMPUTED_IN[as_logits(x, "x")[0].dtype])
    return broadcast_pair(x, b, ("x", "b"), where)


def first_entry(array: ndarray, bad: ndarray, column_names: Sequence[object] | None = None) -> str:
    """Words for the value and position of the first bad entry."""
    position = tuple(int(i) for i in np.unravel_index(np.argmax(bad), bad.shape))
    if column_names is not None:
        return f"{array[position]} at row {position[0]}, column {column_names[position[1]]!r}"
    return f"{array[position]} at position {position[0] if len(position) == 1 else position}"


def check_non_negative(
    array: ndarray, name: str, column_names: Sequence[object] | None = None
) -> float:
    """Returns the largest entry."""
    if not array.size:
        return 0.0
    largest = float(array.max())
    if not (array.min() >= 0 and largest < math.inf):
        bad = ~((array >= 0) & np.isfinite(array))
        entry = first_entry(array, bad, column_names)
        raise ValueError(f"{name} must be finite and not negative, but has {entry}")
    return largest
