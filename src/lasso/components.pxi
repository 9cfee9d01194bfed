# A preconditioner for correlated columns, which knows of their few principal components.
#
# Each output's Hessian is taken to be its diagonal's roots on both sides of the columns'
# correlations, and those to be a diagonal plus loadings times their transpose. Woodbury's formula
# inverts that for the coefficients that are free, with one small matrix for each output.
#
# Needs: common, curvature.

from libc.math cimport sqrt

cdef enum:
    N_COMPONENTS = 16

COMPONENTS = N_COMPONENTS


@cython.final
cdef class Components:
    cdef list owner
    cdef Py_ssize_t n_outputs
    cdef const Py_ssize_t* starts
    cdef const Py_ssize_t* lines
    cdef const double* loadings  # (lines of theta, N_COMPONENTS), in rows shorter than 1
    cdef double* roots
    cdef double* inverse_own  # of the diagonal that the components leave
    cdef double* counted  # 1 for a coefficient that is in its output's matrix
    cdef double* matrices
    cdef double* triangles  # their Cholesky factors, with the diagonals inverted

    def __init__(self, cnp.ndarray loadings, cnp.ndarray lines, cnp.ndarray starts):
        self.owner, self.n_outputs = [loadings, lines, starts], length(starts, 0) - 1
        self.starts, self.lines = <Py_ssize_t*>data_of(starts), <Py_ssize_t*>data_of(lines)
        self.loadings = <double*>data_of(loadings)
        cdef Py_ssize_t size = length(lines, 0) * sizeof(double)
        self.roots = <double*>allocate(self.owner, size)
        self.inverse_own = <double*>allocate(self.owner, size)
        self.counted = <double*>allocate_zeros(self.owner, size)
        size = self.n_outputs * N_COMPONENTS * N_COMPONENTS * sizeof(double)
        self.matrices = <double*>allocate_zeros(self.owner, size)
        self.triangles = <double*>allocate_zeros(self.owner, size)

    cdef void describe(self, Py_ssize_t c, double diagonal, double ridge) noexcept nogil:
        cdef const double* loading = self.loadings + self.lines[c] * N_COMPONENTS
        cdef double own = 1
        cdef int i
        for i in range(N_COMPONENTS):
            own -= loading[i] * loading[i]
        self.roots[c] = sqrt(diagonal)
        self.inverse_own[c] = 1 / max(own * diagonal + ridge, 1e-100)

    cdef void descend(self, const double* slopes, const double* free, double* out) noexcept nogil:
        """Minus the slopes through the preconditioner, for the coefficients that are free."""
        cdef double shared[N_COMPONENTS]
        cdef double part
        cdef const double* loading
        cdef Py_ssize_t k, c
        cdef int i
        for k in range(self.n_outputs):
            self.recount(k, free)
            memset(shared, 0, sizeof(shared))
            for c in range(self.starts[k], self.starts[k + 1]):
                loading = self.loadings + self.lines[c] * N_COMPONENTS
                part = free[c] * slopes[c] * self.inverse_own[c] * self.roots[c]
                for i in range(N_COMPONENTS):
                    shared[i] += part * loading[i]
            substitute(self.triangles + k * N_COMPONENTS * N_COMPONENTS, shared)
            for c in range(self.starts[k], self.starts[k + 1]):
                if free[c]:
                    part = inner(self.loadings + self.lines[c] * N_COMPONENTS, shared, N_COMPONENTS)
                    out[c] = (part * self.roots[c] - slopes[c]) * self.inverse_own[c]

    cdef void recount(self, Py_ssize_t k, const double* free) noexcept nogil:
        cdef double* matrix = self.matrices + k * N_COMPONENTS * N_COMPONENTS
        cdef double loading[N_COMPONENTS]
        cdef double weight
        cdef bint changed = False
        cdef Py_ssize_t c
        cdef int i, j
        for c in range(self.starts[k], self.starts[k + 1]):
            if free[c] != self.counted[c]:
                memcpy(loading, self.loadings + self.lines[c] * N_COMPONENTS, sizeof(loading))
                weight = (free[c] - self.counted[c]) * self.roots[c] ** 2 * self.inverse_own[c]
                for i in range(N_COMPONENTS):
                    for j in range(N_COMPONENTS):
                        matrix[i * N_COMPONENTS + j] += weight * loading[i] * loading[j]
                self.counted[c], changed = free[c], True
        if changed:
            factor_with_identity(matrix, self.triangles + k * N_COMPONENTS * N_COMPONENTS)


cdef void factor_with_identity(const double* matrix, double* upper) noexcept nogil:
    """The Cholesky factor of the identity plus the matrix, with 0 below an inverted diagonal."""
    cdef double row[N_COMPONENTS]
    cdef double scale
    cdef int i, j, p
    for i in range(N_COMPONENTS):
        memcpy(row, matrix + i * N_COMPONENTS, sizeof(row))
        for p in range(i):
            for j in range(N_COMPONENTS):
                row[j] -= upper[p * N_COMPONENTS + i] * upper[p * N_COMPONENTS + j]
        scale = 1 / sqrt(1 + row[i])
        for j in range(N_COMPONENTS):
            upper[i * N_COMPONENTS + j] = row[j] * scale if j > i else 0
        upper[i * N_COMPONENTS + i] = scale


cdef void substitute(const double* upper, double* x) noexcept nogil:
    cdef int i, j
    for i in range(N_COMPONENTS):
        x[i] *= upper[i * N_COMPONENTS + i]
        for j in range(i + 1, N_COMPONENTS):
            x[j] -= upper[i * N_COMPONENTS + j] * x[i]
    for i in reversed(range(N_COMPONENTS)):
        for j in range(i + 1, N_COMPONENTS):
            x[i] -= upper[i * N_COMPONENTS + j] * x[j]
        x[i] *= upper[i * N_COMPONENTS + i]
