# A Hessian that is held entry by entry.
# Needs: common, curvature.

cdef enum:
    MATRIX_VECTORS = 8  # of a product, summed in registers
    MATRIX_COLUMNS = MATRIX_VECTORS * LANES


@cython.final
cdef class MatrixCurvature(Curvature):
    cdef real* strips  # of MATRIX_COLUMNS columns each, one after another

    cdef inline real* entry(self, Py_ssize_t row, size_t column) noexcept nogil:
        cdef Py_ssize_t line = column // MATRIX_COLUMNS * self.n + row
        return self.strips + line * MATRIX_COLUMNS + column % MATRIX_COLUMNS

    cdef void times_used(self, double* out) noexcept nogil:
        cdef vec sums[MATRIX_VECTORS]
        cdef Py_ssize_t first, p, c
        cdef const real* strip
        cdef const real* line
        cdef int i
        for first from 0 <= first < self.n by MATRIX_COLUMNS:
            strip = self.entry(0, first)
            for i in range(MATRIX_VECTORS):
                sums[i] = splat(0)
            for p in range(self.used_starts[self.n_outputs]):
                line = strip + self.used[p] * MATRIX_COLUMNS
                for i in range(MATRIX_VECTORS):
                    sums[i] = sums[i] + splat(self.factors[p]) * load(line + i * LANES)
            for c in range(min(<Py_ssize_t>MATRIX_COLUMNS, self.n - first)):
                out[first + c] = lane(sums, c)

    cdef void moments(self, double* sums, double* squares) noexcept nogil:
        cdef Py_ssize_t c, k
        for k in range(self.n_outputs):
            for c in range(self.starts[k], self.starts[k + 1]):
                sums[c], squares[c] = self.entry(self.starts[k + 1] - 1, c)[0], self.entry(c, c)[0]


def from_matrix(cnp.ndarray upper, cnp.ndarray places, cnp.ndarray starts):
    """The rows and columns at these places in a symmetric matrix of reals."""
    cdef MatrixCurvature h = MatrixCurvature()
    h.cover(starts)
    cdef Py_ssize_t size = length(upper, 0), area = h.n * round_up(h.n, MATRIX_COLUMNS), i, j
    cdef const real* given = <real*>data_of(upper)
    cdef const Py_ssize_t* at = <Py_ssize_t*>data_of(places)
    h.strips, h.cost = <real*>allocate_zeros(h.owner, area * REAL_SIZE), area * READ_COST
    with nogil:
        for i in range(h.n):
            for j in range(h.n):
                h.entry(i, j)[0] = given[min(at[i], at[j]) * size + max(at[i], at[j])]
    return h
