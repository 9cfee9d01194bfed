# The products of rows with a single vector, and back, which are all that two classes need.
#
# They do so little with each value that memory sets their pace. So they read rows of either float
# type where they lie, and each fetches half of the next panel as it goes.
#
# Needs: common, copying, listed.

cdef enum:
    ABREAST = 8  # rows taken together, so that no multiply-add waits for the one before
    FETCHED = ABREAST >> 1


cdef struct Abreast:
    const char* rows[ABREAST]
    const char* ahead[FETCHED]
    const real* shift


cdef inline Abreast abreast(const RowList* x, Py_ssize_t first, Py_ssize_t ahead) noexcept nogil:
    cdef Abreast some
    cdef int r
    for r in range(ABREAST):
        some.rows[r] = x.rows[first + r]
    for r in range(FETCHED):
        some.ahead[r] = x.ahead[ahead + r]
    some.shift = x.shift
    return some


cdef inline void load_abreast(
    const Abreast* some, Py_ssize_t j, Py_ssize_t n, bint converts, vec* out
) noexcept nogil:
    """Entries j to j + n of each row, as far as a vector holds them."""
    cdef Py_ssize_t size = sizeof(other_real) if converts else sizeof(real)
    cdef vec shift
    cdef int r
    for r in range(FETCHED):
        prefetch_near(<size_t>some.ahead[r] + j * size)
        if LANES * size > CACHE_LINE:
            prefetch_near(<size_t>some.ahead[r] + j * size + CACHE_LINE)
    for r in range(ABREAST):
        out[r] = load_float_row(some.rows[r], j, n, converts)
    if some.shift != NULL:
        shift = load_part(some.shift + j, n, 0)
        for r in range(ABREAST):
            out[r] = out[r] - shift


cdef inline void _add_dots(
    const Abreast* some, const real* coef, Py_ssize_t j, Py_ssize_t n, bint converts, vec* sums
) noexcept nogil:
    cdef vec entries[ABREAST]
    cdef vec factor = load_part(coef + j, n, 0)
    cdef int r
    load_abreast(some, j, n, converts, entries)
    for r in range(ABREAST):
        sums[r] = sums[r] + factor * entries[r]


cdef inline void _dot_each_row(
    const RowList* x, const real* coef, real bias, real* out, bint converts
) noexcept nogil:
    cdef Py_ssize_t i, j, d = x.n_features, whole = d - <size_t>d % LANES
    cdef vec results[GROUP]
    cdef vec sums[ABREAST]
    cdef Abreast some
    cdef vec zero = held(splat(0))
    cdef int part, r
    for i from 0 <= i < x.n_rows by GROUP:
        for part from 0 <= part < GROUP by ABREAST:
            for r in range(ABREAST):
                sums[r] = zero
            if i + part < x.n_rows:
                some = abreast(x, i + part, (i + part) >> 1)
                for j from 0 <= j < whole by LANES:
                    _add_dots(&some, coef, j, LANES, converts, sums)
                if whole < d:
                    _add_dots(&some, coef, whole, <size_t>d % LANES, converts, sums)
            for r in range(ABREAST):
                results[part + r] = sums[r]
        for r from 0 <= r < GROUP by LANES:
            store(out + i + r, sum_each(results + r) + splat(bias))


cdef void dot_each_row(const RowList* x, const real* coef, real bias, real* out) noexcept nogil:
    """out[i] = bias + row i · coef, to the end of a GROUP."""
    if x.converts:
        _dot_each_row(x, coef, bias, out, True)
    else:
        _dot_each_row(x, coef, bias, out, False)


cdef inline void _add_weighted(
    const Abreast* some, const vec* factors, Py_ssize_t j, Py_ssize_t n, bint converts, real* out
) noexcept nogil:
    cdef vec entries[ABREAST]
    cdef int r
    load_abreast(some, j, n, converts, entries)
    cdef vec total = factors[0] * entries[0]
    for r in range(1, ABREAST):
        total = total + factors[r] * entries[r]
    store(out + j, load(out + j) + total)


cdef inline void _add_rows(
    const RowList* x, const real* weights, real* out, bint converts
) noexcept nogil:
    cdef Py_ssize_t i, j, d = x.n_features, whole = d - <size_t>d % LANES
    cdef vec factors[ABREAST]
    cdef Abreast some
    cdef int r
    for i from 0 <= i < x.n_rows by ABREAST:
        some = abreast(x, i, (round_up(x.n_rows, GROUP) + i) >> 1)
        for r in range(ABREAST):
            factors[r] = splat(weights[i + r]) if i + r < x.n_rows else splat(0)
        for j from 0 <= j < whole by LANES:
            _add_weighted(&some, factors, j, LANES, converts, out)
        if whole < d:
            _add_weighted(&some, factors, whole, <size_t>d % LANES, converts, out)


cdef void add_rows(const RowList* x, const real* weights, real* out) noexcept nogil:
    """out += the sum of weights[i] * row i. Writes whole vectors."""
    if x.converts:
        _add_rows(x, weights, out, True)
    else:
        _add_rows(x, weights, out, False)
