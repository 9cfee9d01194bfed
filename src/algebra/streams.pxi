# What learning_rate="auto" must know of each chunk of a stream. In NumPy it would take several
# times as long as the step. _descent/step_size.py says what it is for.
# Needs: common, rows.

from libc.math cimport sqrt

cdef enum:
    TYPICAL_BATCH = 256  # rows among which a column's most extreme value is taken to fall

cdef double WIDENED = 0.9  # a fall in a column's scale that its coefficients must follow


cdef struct Columns:
    # The statistics of LANES columns.
    vec mean, variance, low, high


cdef struct Fields:
    # A matrix in C order, with a row for each quantity and an entry for each column of X.
    real* data
    Py_ssize_t width


cdef inline Fields fields_of(array) noexcept:
    cdef cnp.ndarray given = <cnp.ndarray>array
    return Fields(<real*>cnp.PyArray_DATA(given), cnp.PyArray_DIM(given, given.ndim - 1))


cdef inline vec get_field(Fields fields, Py_ssize_t row, Py_ssize_t j) noexcept nogil:
    return load_part(fields.data + row * fields.width + j, fields.width - j, 0)


cdef inline void put_field(Fields fields, Py_ssize_t row, Py_ssize_t j, vec value) noexcept nogil:
    store_part(fields.data + row * fields.width + j, value, fields.width - j)


cdef inline Columns get_columns(Fields seen, Py_ssize_t j) noexcept nogil:
    return Columns(
        get_field(seen, 0, j), get_field(seen, 1, j), get_field(seen, 2, j), get_field(seen, 3, j)
    )


cdef inline Columns merged(Columns a, Columns b, vec share) noexcept nogil:
    """The statistics of two sets of rows, of which b has this share of the weight."""
    cdef vec gap = b.mean - a.mean
    return Columns(
        a.mean + share * gap,
        (splat(1) - share) * (a.variance + share * gap * gap) + share * b.variance,
        smaller(a.low, b.low), larger(a.high, b.high),
    )


cdef inline vec scales_about(Columns columns, vec centre, double decay) noexcept nogil:
    """The factors that make each column's curvature in one batch 1; or 0, if it has none."""
    cdef vec offset = columns.mean - centre
    cdef vec square = columns.variance + offset * offset
    # A rare large value makes a column far stiffer in its batch than on average.
    cdef vec extreme = larger(columns.high - centre, centre - columns.low)
    cdef vec stiffness = square + extreme * extreme / splat(TYPICAL_BATCH) + splat(2 * decay)
    return only(less(splat(0), square), splat(1) / larger(vsqrt(stiffness), splat(1e-30)))


def column_scales(cnp.ndarray fields, bint centred, double decay):
    """From the first four `ColumnsSeen` fields, as rows."""
    cdef cnp.npy_intp j, d = length(fields, 1)
    cdef Columns columns
    cdef vec scale
    out = cnp.PyArray_EMPTY(1, &d, REAL_TYPE, 0)
    for j from 0 <= j < d by LANES:
        columns = get_columns(fields_of(fields), j)
        scale = scales_about(columns, columns.mean if centred else splat(0), decay)
        put_field(fields_of(out), 0, j, scale)
    return out


def absorb_chunk(
    cnp.ndarray fields, double mass_before, ColumnSums sums not None, cnp.ndarray origin,
    double mass, *, bint centred, double far, double decay, bint single, cnp.ndarray updated,
    cnp.ndarray out,
):
    """Add a chunk's sums about an origin to the `ColumnsSeen` fields, and standardise anew.

    The fields are rows, as in `updated`. The rows of `out` get each column's shift, which is its
    mean (in float32, if `single`) if that is `far` standard deviations from 0; its centre after
    that shift; its scale; the share of its coefficients that it keeps; and its last centre times
    the rest. Returns whether the sums were finite, any column is shifted, and any loses a share.
    """
    cdef Fields seen = fields_of(fields), now = fields_of(updated), results = fields_of(out)
    cdef Fields total = fields_of(sums.total), squares = fields_of(sums.squares)
    cdef Fields low = fields_of(sums.low), high = fields_of(sums.high), origins = fields_of(origin)
    cdef Py_ssize_t j
    cdef vec about, mean, square, as_of, shift, centre, last_centre, scale, before, kept
    cdef vec zero = splat(0), size = zero
    cdef unsigned int shifted = 0, widened = 0
    cdef float[LANES] rounded
    cdef Columns old, new, zeros
    cdef mask found
    for j from 0 <= j < seen.width by LANES:
        about, mean = get_field(origins, 0, j), get_field(total, 0, j) / splat(mass)
        square = get_field(squares, 0, j) / splat(mass)
        size = size + square + about * about
        old = new = Columns(
            about + mean, larger(square - mean * mean, zero), about + get_field(low, 0, j),
            about + get_field(high, 0, j),
        )
        if mass_before:
            old, as_of = get_columns(seen, j), get_field(seen, 4, j)
            found = less(as_of, splat(mass_before))  # to have been absent from some chunks
            zeros = Columns(zero, zero, choose(found, zero, old.low), choose(found, zero, old.high))
            old = merged(old, zeros, only(found, splat(1) - as_of / splat(mass_before)))
            new = merged(old, new, splat(mass / (mass_before + mass)))
        put_field(now, 0, j, new.mean)
        put_field(now, 1, j, new.variance)
        put_field(now, 2, j, new.low)
        put_field(now, 3, j, new.high)
        put_field(now, 4, j, splat(mass_before + mass))

        found = less(splat(far * far) * new.variance, new.mean * new.mean)
        shifted |= lane_bits(found)
        shift = only(found, new.mean)
        if single:
            store_floats(rounded, shift)
            shift = load_floats(rounded)
        centre, last_centre = new.mean if centred else shift, old.mean if centred else shift
        scale, before = scales_about(new, centre, decay), scales_about(old, last_centre, decay)
        found = less(scale, splat(WIDENED) * before)
        widened |= lane_bits(found)
        kept = choose(found, scale / before, splat(1))
        put_field(results, 0, j, shift)
        put_field(results, 1, j, centre - shift)
        put_field(results, 2, j, scale)
        put_field(results, 3, j, kept)
        put_field(results, 4, j, (splat(1) - kept) * (last_centre - shift))
    return isfinite(sum_lanes(size) * max(mass, 1.0)), shifted != 0, widened != 0


def sparse_sharpness(Rows rows not None, weights, cnp.ndarray scale, int n_rounds):
    """For [X * scale, 1]: the mean square's largest eigenvalue, and the rows' mean squared length.

    For a few sparse rows, on one thread. The power iteration starts among the rows, which saves a
    round. `scale` is float64.
    """
    cdef list owner = []
    cdef CRows x = unpack_rows(rows, owner)
    cdef Py_ssize_t i, j, p, start, stop, d = x.n_features
    cdef const double* scales = <double*>data_of(scale)
    cdef const double* row_weights = <double*>data_of(weights)
    cdef double* vector = <double*>allocate(owner, d * sizeof(double))
    cdef double* images = <double*>allocate(owner, x.n_rows * sizeof(double))
    cdef double* shares = <double*>allocate(owner, x.n_rows * sizeof(double))
    cdef double term, offset, image, square, norm, mass = 0, lengths = 0, largest = 1
    for i in range(x.n_rows):
        shares[i] = 1 if row_weights == NULL else row_weights[row_at(x.index, i)]
        mass += shares[i]
        images[i] = 2.5 - i * 633 % 1024 / 256.0  # scattered evenly from -1.5 to 2.5
        square = 1
        start, stop = stored_range(&x, i)
        for p in range(start, stop):
            term = value_at(&x, p) * scales[column_at(&x, p)]
            square += term * term
        lengths += square
    for _ in range(n_rounds):
        memset(vector, 0, d * sizeof(double))
        offset = norm = square = 0
        for i in range(x.n_rows):
            term = shares[i] / mass * images[i]
            offset, norm = offset + term, norm + term * images[i]
            start, stop = stored_range(&x, i)
            for p in range(start, stop):
                vector[column_at(&x, p)] += term * value_at(&x, p)
        for j in range(d):
            vector[j] *= scales[j] * scales[j]
        for i in range(x.n_rows):
            image = offset
            start, stop = stored_range(&x, i)
            for p in range(start, stop):
                image += value_at(&x, p) * vector[column_at(&x, p)]
            images[i], square = image, square + shares[i] / mass * image * image
        largest = sqrt(square / norm) if norm else 0
    return largest, lengths / x.n_rows
