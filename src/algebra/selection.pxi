# A copy of some of the columns of sparse rows.
# Needs: common, sweep, rows.

cdef struct Selection:
    CRows x
    const int32_t* places  # of each column in the copy, or -1
    int64_t* starts
    real* values
    int32_t* columns


cdef double count_kept_loop(const void* job, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
    cdef Selection s = (<Selection*>job)[0]
    cdef Py_ssize_t i, p, start, stop, count
    for i in range(first, last):
        start, stop = stored_range(&s.x, i)
        count = 0
        for p in range(start, stop):
            count += s.places[column_at(&s.x, p)] >= 0
        s.starts[i + 1] = count
    return 0


cdef double copy_kept_loop(const void* job, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
    """Every value is written, and those not kept are overwritten, so no branch is mispredicted."""
    cdef Selection s = (<Selection*>job)[0]
    cdef Py_ssize_t p = entry_of(s.x.starts, s.x.wide, first), at = s.starts[first]
    cdef Py_ssize_t end = s.starts[last]
    cdef int32_t place
    while at < end:
        place = s.places[column_at(&s.x, p)]
        s.values[at], s.columns[at] = value_at(&s.x, p), place
        p, at = p + 1, at + (place >= 0)
    return 0


def take_columns(Rows rows not None, cnp.ndarray places):
    """The values, columns and row starts of all stored rows, in the columns that have a place."""
    cdef list owner = []
    cdef Selection s
    s.x = unpack_rows(rows, owner)
    s.x.index, s.places = NULL, <int32_t*>data_of(places)
    cdef cnp.npy_intp size = s.x.n_stored + 1
    cdef double row_cost = SHORT_ROW_COST + COPY_COST * length(rows.values, 0) / size
    starts = cnp.PyArray_ZEROS(1, &size, cnp.NPY_INT64, 0)
    s.starts = <int64_t*>data_of(starts)
    sweep(count_kept_loop, &s, s.x.n_stored, row_cost)
    size = starts.cumsum(out=starts)[s.x.n_stored]
    values = cnp.PyArray_EMPTY(1, &size, REAL_TYPE, 0)
    columns = cnp.PyArray_EMPTY(1, &size, cnp.NPY_INT32, 0)
    s.values, s.columns = <real*>data_of(values), <int32_t*>data_of(columns)
    sweep(copy_kept_loop, &s, s.x.n_stored, row_cost)
    if size < 1LL << 31:
        return values, columns, starts.astype("i4")
    return values, columns.astype("i8"), starts
