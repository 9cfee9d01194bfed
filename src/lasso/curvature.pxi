# The loss's Hessian for some coefficients, as the minimiser sees it.
#
# Coefficients come in order of output, and each output's intercept, if any, is its last.
#
# Needs: common.

cdef class Curvature:
    cdef list owner
    cdef Py_ssize_t n, n_outputs
    cdef const Py_ssize_t* starts  # where each output's coefficients begin, and then n
    cdef double cost  # of a product, in nanoseconds
    # The entries of the vector to multiply that are not 0, laid out likewise.
    cdef Py_ssize_t* used_starts
    cdef Py_ssize_t* used
    cdef real* factors

    cdef int cover(self, cnp.ndarray starts) except -1:
        self.owner, self.n_outputs = [starts], length(starts, 0) - 1
        self.starts = <Py_ssize_t*>data_of(starts)
        self.n = self.starts[self.n_outputs]
        self.used_starts = <Py_ssize_t*>allocate(self.owner, cnp.PyArray_NBYTES(starts))
        self.used = <Py_ssize_t*>allocate(self.owner, self.n * sizeof(Py_ssize_t))
        self.factors = allocate_reals(self.owner, self.n)
        return 0

    cdef void times(self, const double* vector, double* out) noexcept nogil:
        cdef Py_ssize_t c, k, n_used = 0
        for k in range(self.n_outputs):
            self.used_starts[k] = n_used
            for c in range(self.starts[k], self.starts[k + 1]):
                self.used[n_used], self.factors[n_used] = c, <real>vector[c]
                n_used += vector[c] != 0
        self.used_starts[self.n_outputs] = n_used
        self.times_used(out)

    cdef void times_used(self, double* out) noexcept nogil:
        pass

    cdef void moments(self, double* sums, double* squares) noexcept nogil:
        """Each coefficient's entry with its output's last, and with itself."""
        pass


cdef inline double inner(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    cdef double sums[8]
    cdef Py_ssize_t first, c
    memset(sums, 0, sizeof(sums))
    for first from 0 <= first <= n - 8 by 8:
        for c in range(8):
            sums[c] += a[first + c] * b[first + c]
    for c in range(n - n % 8, n):
        sums[0] += a[c] * b[c]
    return ((sums[0] + sums[1]) + (sums[2] + sums[3])) + ((sums[4] + sums[5]) + (sums[6] + sums[7]))
