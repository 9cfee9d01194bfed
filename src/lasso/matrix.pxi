# A Hessian that is held entry by entry.
# Needs: common, curvature.

cdef enum:
    MATRIX_VECTORS = 8  # of a product, summed in registers
    MATRIX_COLUMNS = MATRIX_VECTORS * LANES
    FILLED_ROWS = 16  # in a task


@cython.final
cdef class MatrixCurvature(Curvature):
    cdef real* strips  # of MATRIX_COLUMNS columns each, one after another
    cdef double* product  # where the one in hand goes
    # What the strips are filled from.
    cdef const real* source
    cdef Py_ssize_t source_size
    cdef const Py_ssize_t* places

    cdef inline real* entry(self, Py_ssize_t row, size_t column) noexcept nogil:
        cdef Py_ssize_t line = column // MATRIX_COLUMNS * self.n + row
        return self.strips + line * MATRIX_COLUMNS + column % MATRIX_COLUMNS

    cdef void fill(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        cdef Py_ssize_t i, j, c
        cdef const real* row
        cdef real* line
        for i in range(first, stop):
            row = self.source + self.places[i] * self.source_size
            for j from 0 <= j < self.n by MATRIX_COLUMNS:
                line = self.entry(i, j)
                for c in range(MATRIX_COLUMNS):
                    line[c] = row[self.places[j + c]] if j + c < self.n else 0

    cdef void times_used(self, double* out) noexcept nogil:
        cdef double nanoseconds = self.used_starts[self.n_outputs] * self.n * READ_COST
        self.product = out
        run_tasks(strip_task, <void*>self, ceil_div(self.n, MATRIX_COLUMNS), nanoseconds)

    cdef void multiply_strip(self, Py_ssize_t first) noexcept nogil:
        cdef vec sums[MATRIX_VECTORS]
        cdef Py_ssize_t p, c
        cdef const real* strip = self.entry(0, first)
        cdef const real* line
        cdef int i
        for i in range(MATRIX_VECTORS):
            sums[i] = splat(0)
        for p in range(self.used_starts[self.n_outputs]):
            line = strip + self.used[p] * MATRIX_COLUMNS
            for i in range(MATRIX_VECTORS):
                sums[i] = sums[i] + splat(self.factors[p]) * load(line + i * LANES)
        for c in range(min(<Py_ssize_t>MATRIX_COLUMNS, self.n - first)):
            self.product[first + c] = lane(sums, c)

    cdef void moments(self, double* sums, double* squares) noexcept nogil:
        cdef Py_ssize_t c, k
        for k in range(self.n_outputs):
            for c in range(self.starts[k], self.starts[k + 1]):
                sums[c], squares[c] = self.entry(self.starts[k + 1] - 1, c)[0], self.entry(c, c)[0]


cdef void fill_task(void* shared, Py_ssize_t task, int thread) noexcept nogil:
    cdef Py_ssize_t first = task * FILLED_ROWS
    (<MatrixCurvature>shared).fill(first, min(first + FILLED_ROWS, (<MatrixCurvature>shared).n))


cdef void strip_task(void* shared, Py_ssize_t strip, int thread) noexcept nogil:
    (<MatrixCurvature>shared).multiply_strip(strip * MATRIX_COLUMNS)


def from_matrix(cnp.ndarray whole, cnp.ndarray places, cnp.ndarray starts):
    """The rows and columns at these places in a symmetric matrix of reals."""
    cdef MatrixCurvature h = MatrixCurvature()
    h.cover(starts)
    cdef Py_ssize_t area = h.n * round_up(h.n, MATRIX_COLUMNS)
    h.source, h.source_size = <real*>data_of(whole), length(whole, 0)
    h.places = <Py_ssize_t*>data_of(places)
    h.strips, h.cost = allocate_reals(h.owner, area), area * READ_COST
    with nogil:
        run_tasks(fill_task, <void*>h, ceil_div(h.n, FILLED_ROWS), area * COPY_COST)
    return h
