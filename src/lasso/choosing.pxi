# Picks out the coefficients that a step may move, in one pass over theta.
# Needs: common.

from libc.math cimport fabs


cdef object new_indices(cnp.npy_intp n):
    return cnp.PyArray_ZEROS(1, &n, cnp.NPY_INTP, 0)


def select(cnp.ndarray theta, cnp.ndarray slopes, cnp.ndarray bars):
    """The coefficients that are off 0, or whose slope passes its line's bar. All are float64.

    Returns their flat places and their lines, in order of output, and where each output's begin.
    """
    cdef Py_ssize_t n_lines = length(theta, 0), n_outputs = length(theta, 1), j, k, c, n = 0
    cdef const double* coef = <double*>data_of(theta)
    cdef const double* slope = <double*>data_of(slopes)
    cdef const double* bar = <double*>data_of(bars)
    cdef list owner = []
    cdef uint8_t* wanted = <uint8_t*>allocate(owner, n_lines * n_outputs)
    starts = new_indices(n_outputs + 1)
    cdef Py_ssize_t* ends = <Py_ssize_t*>data_of(starts) + 1
    with nogil:
        for j in range(n_lines):
            for k in range(n_outputs):
                c = j * n_outputs + k
                wanted[c] = (coef[c] != 0) | (fabs(slope[c]) > bar[j])
                ends[k] += wanted[c]
        for k in range(n_outputs):  # each now ends where it starts, until it is filled
            ends[k], n = n, n + ends[k]
    places, lines = new_indices(n), new_indices(n)
    cdef Py_ssize_t* place = <Py_ssize_t*>data_of(places)
    cdef Py_ssize_t* line = <Py_ssize_t*>data_of(lines)
    with nogil:
        for j in range(n_lines):
            for k in range(n_outputs):
                if wanted[j * n_outputs + k]:
                    place[ends[k]], line[ends[k]] = j * n_outputs + k, j
                    ends[k] += 1
    return places, lines, starts
