# What every kernel module starts with, and so what any other .pxi may use without saying so.

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, NAN, fma, isfinite
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport llabs
from libc.string cimport memcpy, memset

from boundary.stored cimport Stored, stored_type
from simd.primitives cimport *
from softmax_ext._compiled.descriptors cimport *

include "simd/lanes.pxi"
include "threads/costs.pxi"
include "threads/tasks.pxi"
include "arrays/memory.pxi"

VECTOR_LANES = LANES
