"""Checks of arrays, numbers and axes, which in Python would outlast a small call. Built once."""

cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport uint64_t

from boundary.stored cimport Stored, stored_type

import math
import numbers
import operator

import numpy as np
from numpy.exceptions import AxisError

cnp.import_array()

include "threads/tasks.pxi"
include "threads/sweep.pxi"
include "boundary/bfloat16.pxi"
include "boundary/indices.pxi"
include "boundary/narrowing.pxi"
include "boundary/labels.pxi"
include "boundary/outputs.pxi"


cdef bint _is_readable(value) noexcept:
    return (
        cnp.PyArray_CheckExact(value)
        and cnp.PyArray_ISBEHAVED_RO(<cnp.ndarray>value)
        and stored_type(<cnp.ndarray>value) != Stored.UNREADABLE
    )


def is_readable(value, /):
    """Whether the value is an array that the kernels can read as it is."""
    return _is_readable(value)


def is_like(value, cnp.ndarray array not None, /):
    """Whether the value is readable, and has the array's type and shape."""
    return (
        _is_readable(value)
        and cnp.PyArray_TYPE(<cnp.ndarray>value) == cnp.PyArray_TYPE(array)
        and cnp.PyArray_SAMESHAPE(<cnp.ndarray>value, array)
    )


cpdef check_integer(value, name, lowest=None):
    if type(value) is not int:
        if isinstance(value, bool) or not hasattr(value, "__index__"):
            raise TypeError(f"{name} must be an integer, not {value!r}")
        value = operator.index(value)
    if lowest is not None and value < lowest:
        raise ValueError(f"{name} must be at least {lowest}, not {value}")
    return value


cdef double _check_number(value, name, bint positive, double below) except -1:
    if type(value) is not float and type(value) is not int:
        if not isinstance(value, numbers.Real) and getattr(value, "shape", None) != ():
            raise TypeError(f"{name} must be a number, not {value!r}")
    cdef double number = float(value)
    if not 0 <= number < below or (positive and number == 0):
        sign = "positive" if positive else "non-negative"
        limit = "finite" if below == INFINITY else f"below {below:g}"
        raise ValueError(f"{name} must be {sign} and {limit}, not {number}")
    return number


def check_number(value, name, *, bint positive=False, double below=math.inf):
    """A number from 0 (unless it must be positive) up to, but not including, `below`."""
    return _check_number(value, name, positive, below)


def check_fraction(value, name):
    cdef double fraction = _check_number(value, name, False, INFINITY)
    if fraction > 1:
        raise ValueError(f"{name} must be between 0 and 1, not {fraction}")
    return fraction


def check_switch(value, name):
    if not isinstance(value, (bool, np.bool_)):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


cpdef double check_temperature(temperature, int itemsize) except -1:
    """For results of this size, in which its inverse must leave room for the logits."""
    cdef double number = _check_number(temperature, "temperature", True, INFINITY)
    cdef double limit = 1e35 if itemsize == 4 else 1e300
    if not 1 / limit <= number <= limit:
        raise ValueError(
            f"temperature must be between {1 / limit:g} and {limit:g} for "
            f"float{8 * itemsize} results, not {number}"
        )
    return number


cpdef int check_axis(axis, int ndim) except -1:
    """The axis, counted from the front. A scalar is taken as one row of one entry."""
    cdef int span = max(ndim, 1)
    axis = check_integer(axis, "axis")
    if not -span <= axis < span:
        raise AxisError(axis, ndim)
    return (<int>axis + span) % span


cpdef uint64_t axis_bits(axis, int ndim) except? 0:
    """The axes as a set of bits."""
    cdef uint64_t bit, bits = 0
    if axis is None:
        axis = tuple(range(ndim))
    if not isinstance(axis, tuple):
        return 1ULL << check_axis(axis, ndim)
    for each in axis:
        bit = 1ULL << check_axis(each, ndim)
        if bits & bit:
            raise ValueError(f"axis {axis} names an axis twice")
        bits |= bit
    return bits
