# The sum of lasso * |coef|, which is linear for as long as no sign changes.
# Needs: common, quadratic.

from libc.math cimport copysign, fabs


@cython.final
cdef class L1Quadratic(Quadratic):
    cdef double longest(self, const double* values) noexcept nogil:
        cdef double most = 0
        cdef Py_ssize_t c
        for c in range(self.n):
            most = max(fabs(values[c]), most)
        return most

    cdef double change(self) noexcept nogil:
        cdef double total = 0
        cdef Py_ssize_t c
        for c in range(self.n):
            total += self.lassos[c] * (fabs(self.coef[c]) - fabs(self.start[c]))
        return total

    cdef void find_steepest(self) noexcept nogil:
        cdef double slope, pull
        cdef Py_ssize_t c
        for c in range(self.n):
            slope, pull = self.slopes[c], copysign(self.lassos[c], self.coef[c])
            if self.coef[c] == 0:
                pull = -copysign(min(self.lassos[c], fabs(slope)), slope)
            self.steepest[c] = slope + pull
            self.free[c] = (self.coef[c] != 0) | (self.lassos[c] == 0)

    cdef void find_downhill(self) noexcept nogil:
        cdef Py_ssize_t c
        for c in range(self.n):
            self.downhill[c] = -self.steepest[c] * self.inverse_diagonal[c]
        if self.components is not None:
            self.components.descend(self.steepest, self.free, self.downhill)

    cdef double find_cut(self, double length) noexcept nogil:
        cdef double end, first = INFINITY
        cdef Py_ssize_t c
        for c in range(self.n):
            end, self.cut[c] = self.coef[c] + length * self.search[c], 0
            if (end * self.coef[c] < 0) & (self.lassos[c] > 0):
                self.cut[c], first = -end, min(first, -self.coef[c] / self.search[c])
        return first
