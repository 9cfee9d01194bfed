"""Argument checks for arrays, axes and numbers, shared with the NumPy reference."""

import math
import numbers
import operator
import sys
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.exceptions import AxisError
from numpy.typing import ArrayLike

from ._compiled import COMPUTED_IN, FLOAT32
from ._frames import frame_values, is_frame, to_array

Axes = int | tuple[int, ...] | None

TO_FLOATS = "convert it to an array of float32 or float64"


def is_dask(value: Any) -> bool:
    return type(value).__module__.startswith("dask")


def is_masked_array(value: Any) -> bool:
    return "numpy.ma" in sys.modules and isinstance(value, np.ma.MaskedArray)  # slow to import


def as_numbers(value: ArrayLike, name: str, cure: str = TO_FLOATS) -> ndarray:
    """The value as an array that the kernels can read, copied only if they could not."""
    array: Any = value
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
    if array.dtype in COMPUTED_IN and array.flags.aligned:
        return array
    if is_frame(value) and array.dtype.kind not in "biuf":  # as mixed or nullable numbers are
        values = frame_values(value, name)
        return values if isinstance(values, ndarray) else values.toarray()
    if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
        kind = type(value).__name__ if array.ndim == 0 else f"dtype {array.dtype}"
        raise TypeError(f"{name} has {kind}; {cure}")
    return array.astype(array.dtype.newbyteorder("="))


def as_logits(
    value: Any, name: str, where: ArrayLike | None = None
) -> tuple[ndarray, ndarray | None]:
    """Logits, and a mask of their shape (or None) that is False where they count as -inf."""
    shown = None
    if type(value) is not ndarray and is_masked_array(value):
        shown, value = ~np.ma.getmaskarray(value), np.ma.getdata(value)
    x = as_numbers(value, name)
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


def check_integer(value: Any, name: str, lowest: float = -math.inf) -> int:
    if type(value) is not int:
        if isinstance(value, bool) or not hasattr(value, "__index__"):
            raise TypeError(f"{name} must be an integer, not {value!r}")
        value = operator.index(value)
    if value < lowest:
        raise ValueError(f"{name} must be at least {lowest}, not {value}")
    return value


def check_number(
    value: Any, name: str, *, positive: bool = False, below: float = math.inf
) -> float:
    """A number from 0 (unless it must be positive) up to, but not including, `below`."""
    if type(value) is not float:
        if not isinstance(value, numbers.Real) and getattr(value, "shape", None) != ():
            raise TypeError(f"{name} must be a number, not {value!r}")
        value = float(value)
    if not 0 <= value < below or (positive and value == 0):
        sign = "positive" if positive else "non-negative"
        limit = "finite" if below == math.inf else f"below {below:g}"
        raise ValueError(f"{name} must be {sign} and {limit}, not {value}")
    return value


def check_switch(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def check_fraction(value: Any, name: str) -> float:
    value = check_number(value, name)
    if value > 1:
        raise ValueError(f"{name} must be between 0 and 1, not {value}")
    return value


def check_temperature(temperature: Any, dtype: np.dtype) -> float:
    temperature = check_number(temperature, "temperature", positive=True)
    limit = 1e35 if COMPUTED_IN[dtype] is FLOAT32 else 1e300
    if not 1 / limit <= temperature <= limit:
        raise ValueError(
            f"temperature must be between {1 / limit:g} and {limit:g} for "
            f"{COMPUTED_IN[dtype]} results, not {temperature}"
        )
    return temperature


def check_axis(axis: Any, ndim: int) -> int:
    """The axis, counted from the front. A scalar is taken as one row of one entry."""
    if type(axis) is not int:
        axis = check_integer(axis, "axis")
    span = ndim or 1
    if not -span <= axis < span:
        raise AxisError(axis, ndim)
    return axis % span


def axis_bits(axis: Axes, ndim: int) -> int:
    """The axes as a set of bits."""
    if axis is None:
        return (1 << ndim) - 1
    if not isinstance(axis, tuple):
        return 1 << check_axis(axis, ndim)
    bits = {1 << check_axis(each, ndim) for each in axis}
    if len(bits) < len(axis):
        raise ValueError(f"axis {axis} names an axis twice")
    return sum(bits)


def check_writable(array: Any, name: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
    if not isinstance(array, ndarray):
        raise TypeError(
            f"{name} is written in place, so it must be a NumPy array, not {type(array).__name__}"
        )
    if array.dtype != dtype:
        raise TypeError(f"{name} must have dtype {dtype}, not {array.dtype}")
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
    if not array.flags.writeable:
        raise ValueError(f"{name} is read-only")
    if 0 in array.strides and any(
        step == 0 and size > 1 and array.size
        for step, size in zip(array.strides, shape, strict=True)
    ):
        raise ValueError(f"{name} is a broadcast view, whose entries share memory")


def check_pair(grad: ArrayLike, result: ArrayLike, name: str) -> tuple[ndarray, ndarray, np.dtype]:
    """The two arrays of a backward pass, and the type of its result."""
    grad, result = as_numbers(grad, "grad"), as_numbers(result, name)
    if grad.shape != result.shape:
        raise ValueError(f"grad has shape {grad.shape}, but {name} has shape {result.shape}")
    dtype = COMPUTED_IN[grad.dtype]
    return grad, result, COMPUTED_IN[result.dtype] if dtype is FLOAT32 else dtype


def first_entry(array: ndarray, bad: ndarray, column_names: list[Any] | None = None) -> str:
    """Words for the value and position of the first bad entry."""
    position = tuple(int(i) for i in np.unravel_index(np.argmax(bad), bad.shape))
    if column_names is not None:
        return f"{array[position]} at row {position[0]}, column {column_names[position[1]]!r}"
    return f"{array[position]} at position {position[0] if len(position) == 1 else position}"


def check_non_negative(array: ndarray, name: str, column_names: list[Any] | None = None) -> float:
    """Returns the largest entry."""
    if not array.size:
        return 0.0
    largest = float(array.max())
    if not (array.min() >= 0 and largest < math.inf):
        bad = ~((array >= 0) & np.isfinite(array))
        entry = first_entry(array, bad, column_names)
        raise ValueError(f"{name} must be finite and not negative, but has {entry}")
    return largest
