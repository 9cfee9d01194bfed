# The checks that the kernel modules call for themselves.

from libc.stdint cimport uint64_t


cpdef double check_temperature(temperature, int itemsize) except -1
cpdef int check_axis(axis, int ndim) except -1
cpdef uint64_t axis_bits(axis, int ndim) except? 0
