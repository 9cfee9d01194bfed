# Dot products and linear combinations of contiguous arrays of reals, of one shape and order.
# Needs: common, sweep, steps.

cdef enum:
    DOT_RUN = 4096  # entries summed in reals before the sum goes on in float64


cdef struct Operands:
    const real* left
    const real* right
    double alpha, beta  # their factors
    real* out


cdef real* reals_like(cnp.ndarray array, cnp.ndarray first) except? NULL:
    if not lines_up(array, first, False):
        raise ValueError("the arrays must be contiguous, and have one type, shape and order")
    return <real*>data_of(array)


cdef double dot_loop(const void* job, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef Operands s = (<Operands*>job)[0]
    cdef Py_ssize_t first, j
    cdef double total = 0
    cdef vec run
    for first from start <= first < stop by DOT_RUN:
        run = splat(0)
        for j from first <= j < min(first + DOT_RUN, stop) by LANES:
            run = run + load_part(s.left + j, stop - j, 0) * load_part(s.right + j, stop - j, 0)
        total += sum_lanes(run)
    return total


def dot(cnp.ndarray left, cnp.ndarray right):
    cdef Operands s = Operands(reals_like(left, left), reals_like(right, left), 1, 1, NULL)
    return sweep(dot_loop, &s, cnp.PyArray_SIZE(left), READ_COST)


cdef double combine_loop(const void* job, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef Operands s = (<Operands*>job)[0]
    cdef vec alpha = splat(<real>s.alpha), beta = splat(<real>s.beta), left, right
    cdef Py_ssize_t j
    for j from start <= j < stop by LANES:
        left, right = load_part(s.left + j, stop - j, 0), load_part(s.right + j, stop - j, 0)
        store_part(s.out + j, alpha * left + beta * right, stop - j)
    return 0


def combine(double alpha, cnp.ndarray left, double beta, cnp.ndarray right, cnp.ndarray out):
    """out = alpha * left + beta * right. Returns out, which may be either."""
    cdef Operands s = Operands(
        reals_like(left, left), reals_like(right, left), alpha, beta, reals_like(out, left)
    )
    sweep(combine_loop, &s, cnp.PyArray_SIZE(left), READ_WRITE_COST)
    return out


cdef struct Scaling:
    const real* values
    const double* factors
    Py_ssize_t width
    real* out


cdef double scale_loop(const void* job, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef Scaling s = (<Scaling*>job)[0]
    cdef Py_ssize_t j, k, n = s.width
    cdef vec factor
    if n == 1:
        for j in range(start, stop):
            s.out[j] = s.values[j] * <real>s.factors[j]
        return 0
    for j in range(start, stop):
        factor = splat(<real>s.factors[j])
        for k from 0 <= k < n by LANES:
            store_part(s.out + j * n + k, factor * load_part(s.values + j * n + k, n - k, 0), n - k)
    return 0


def scale_lines(cnp.ndarray values, cnp.ndarray factors):
    """A copy with each entry, or each row, times its own factor. Those are float64."""
    if length(values, 0) != length(factors, 0):
        raise ValueError("there must be a factor for each line")
    values = cnp.PyArray_GETCONTIGUOUS(values)
    out = new_like(values)
    cdef Py_ssize_t width = 1 if cnp.PyArray_NDIM(values) == 1 else length(values, 1)
    cdef Scaling s = Scaling(
        <real*>data_of(values), <double*>data_of(factors), width, <real*>data_of(out)
    )
    sweep(scale_loop, &s, length(values, 0), width * READ_WRITE_COST)
    return out


cdef struct Conversion:
    const char* source
    bint converts
    real* out


cdef double convert_loop(const void* job, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef Conversion s = (<Conversion*>job)[0]
    cdef Py_ssize_t j
    if not s.converts:
        memcpy(s.out + start, <real*>s.source + start, (stop - start) * REAL_SIZE)
        return 0
    for j from start <= j < stop by LANES:
        store_part(s.out + j, load_other(<other_real*>s.source + j, stop - j), stop - j)
    return 0


def convert(cnp.ndarray array):
    """A copy in reals, from either float type."""
    out = new_like(array)
    cdef Conversion s = Conversion(
        <char*>data_of(array), cnp.PyArray_TYPE(array) != REAL_TYPE, <real*>data_of(out)
    )
    sweep(convert_loop, &s, cnp.PyArray_SIZE(array), READ_WRITE_COST)
    return out
