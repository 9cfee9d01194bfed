# The diagonal preconditioner, about each class's centroid.
# Needs: common, systems.

cdef enum:
    MAX_DIAGONAL_PARTS = 16
    PART_ENTRIES = 8192  # enough to repay a part's own sums


cdef struct Diagonal:
    Py_ssize_t n_features, n_columns, n_parts
    const real* centroids  # (features, columns)
    const real* variance
    const real* curvature  # for each column
    const real* ridges  # for each feature
    const real* diagonal  # (features, columns), in place of the last three; NULL for none
    bint centred
    const real* right
    real* out
    real* moved  # for each part, the sum over its features of centroid * out


cdef void diagonal_task(void* shared, Py_ssize_t part, int thread) noexcept nogil:
    cdef Diagonal s = (<Diagonal*>shared)[0]
    cdef Py_ssize_t j, k, n = s.n_columns
    cdef const real* last = s.right + s.n_features * n
    cdef real* moved = s.moved + part * round_up(n, 16)
    cdef real* z = moved + s.n_parts * round_up(n, 16)
    cdef const real* centroid
    cdef vec value, total
    for j in range(share(s.n_features, part, s.n_parts), share(s.n_features, part + 1, s.n_parts)):
        centroid, total = s.centroids + j * n, splat(0)
        for k from 0 <= k < n by LANES:
            value = load_part(s.right + j * n + k, n - k, 0)
            value = value - load_part(centroid + k, n - k, 0) * load_part(last + k, n - k, 0)
            if s.diagonal != NULL:
                value = value / load_part(s.diagonal + j * n + k, n - k, 1)
            else:
                value = value / (
                    splat(s.variance[j]) * load_part(s.curvature + k, n - k, 1) + splat(s.ridges[j])
                )
            store(z + k, value)
            store(moved + k, load(moved + k) + load_part(centroid + k, n - k, 0) * value)
            total = total + value
        total = splat(sum_lanes(total) * (<real>1 / n) if s.centred else 0)
        for k from 0 <= k < n by LANES:
            store_part(s.out + j * n + k, load(z + k) - total, n - k)


cdef void one_column_task(void* shared, Py_ssize_t part, int thread) noexcept nogil:
    """The same with the vectors along the features."""
    cdef Diagonal s = (<Diagonal*>shared)[0]
    cdef Py_ssize_t j, stop = share(s.n_features, part + 1, s.n_parts)
    cdef vec value, centroid, diagonal, moved = splat(0)
    for j from share(s.n_features, part, s.n_parts) <= j < stop by LANES:
        if s.diagonal != NULL:
            diagonal = load_part(s.diagonal + j, stop - j, 1)
        else:
            diagonal = load_part(s.variance + j, stop - j, 0) * splat(s.curvature[0])
            diagonal = diagonal + load_part(s.ridges + j, stop - j, 1)
        centroid = load_part(s.centroids + j, stop - j, 0)
        value = load_part(s.right + j, stop - j, 0) - centroid * splat(s.right[s.n_features])
        store_part(s.out + j, value / diagonal, stop - j)
        moved = moved + centroid * (value / diagonal)
    s.moved[part * 16] = sum_lanes(moved)


def solve_diagonal(right, *, centroids, variance, curvature, ridges, diagonal, bint centred):
    """Solve with `diagonal`, or else curvature[k] * variance[j] + ridges[j], about the centroids.

    right and the result are (features + 1, columns), with the intercept last. With `centred`, each
    row of the result is made to sum to zero.
    """
    cdef list owner = []
    cdef Diagonal s
    out = new_like(right)
    cdef Py_ssize_t k, part, n = length(right, 1), d = length(right, 0) - 1
    s.n_features, s.n_columns = d, n
    s.n_parts = min(<Py_ssize_t>MAX_DIAGONAL_PARTS, 1 + d * n // PART_ENTRIES)
    s.centroids, s.variance = as_reals(centroids, owner), as_reals(variance, owner)
    s.curvature, s.ridges = as_reals(curvature, owner), as_reals(ridges, owner)
    s.diagonal, s.centred = as_reals(diagonal, owner), centred
    s.right, s.out = <real*>data_of(right), <real*>data_of(out)
    s.moved = <real*>allocate_zeros(owner, 2 * s.n_parts * round_up(n, 16) * REAL_SIZE)
    with nogil:
        if n == 1:
            run_tasks(one_column_task, &s, s.n_parts, d * DIVIDE_COST)
        else:
            run_tasks(diagonal_task, &s, s.n_parts, d * (SHORT_ROW_COST + DIVIDE_COST * n))
    for k in range(n):
        s.out[d * n + k] = s.right[d * n + k] / s.curvature[k]
        for part in range(s.n_parts):
            s.out[d * n + k] -= s.moved[part * round_up(n, 16) + k]
    if n > 1:
        centre(s.out + d * n, n)
    return out
