# Absolute values of C-contiguous arrays of reals, with no temporary array.
# Needs: common, sweep.

cdef struct Lines:
    const real* values
    Py_ssize_t width
    real* out


cdef inline vec sizes_at(const real* values, Py_ssize_t n) noexcept nogil:
    cdef vec v = load_part(values, n, 0)
    return larger(v, -v)


cdef double size_loop(const void* values, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef Sum total = empty_sum()
    cdef Py_ssize_t j
    for j from start <= j < stop by LANES:
        add_to(&total, sizes_at(<const real*>values + j, stop - j))
    return sum_lanes(value_of(total))


def total_size(cnp.ndarray values):
    """abs(values).sum()"""
    return sweep(size_loop, data_of(values), cnp.PyArray_SIZE(values), READ_COST)


cdef double peak_loop(const void* job, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef Lines s = (<Lines*>job)[0]
    cdef vec peaks[LANES]
    cdef Py_ssize_t first, i, k
    for first from start <= first < stop by LANES:
        for i in range(LANES):
            peaks[i] = splat(0)
            if first + i < stop:
                for k from 0 <= k < s.width by LANES:
                    peaks[i] = larger(
                        peaks[i], sizes_at(s.values + (first + i) * s.width + k, s.width - k)
                    )
        store_part(s.out + first, max_each(peaks), stop - first)
    return 0


def row_peaks(cnp.ndarray values):
    """abs(values).max(axis=1)"""
    cdef cnp.npy_intp n = length(values, 0)
    out = cnp.PyArray_EMPTY(1, &n, REAL_TYPE, 0)
    cdef Lines s = Lines(<real*>data_of(values), length(values, 1), <real*>data_of(out))
    sweep(peak_loop, &s, n, COPY_COST + s.width * READ_COST)
    return out
