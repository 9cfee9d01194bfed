# Minimises a quadratic plus an L1 term, by conjugate gradients that stop coefficients at 0.
#
# While no sign changes, the L1 term is linear and this is plain CG, preconditioned by the
# diagonal. Each column is measured from its output's centroid, so that it does not pull on the
# intercept. Coefficients leave 0 only when they have more to gain than the others, which keeps
# them from zigzagging (Dostál's proportioning).
#
# Needs: common, curvature.

from libc.math cimport copysign, fabs

# Of each diagonal entry, added so that rounding errors cannot make a curvature negative.
cdef double JITTER = 1e-7 if REAL_BITS == 32 else 1e-13


@cython.final
cdef class Quadratic:
    cdef Curvature hessian
    cdef Py_ssize_t n, n_products
    cdef const double* lassos
    cdef double* ridges
    cdef double* centres
    cdef double* inverse_diagonal
    cdef double* coef
    cdef double* slopes  # of all but the L1 term
    cdef double* steepest  # the subgradient that is nearest to 0
    cdef double* search  # a direction, and then the step that was taken along it
    cdef double* product  # of the Hessian and that
    cdef double* cut  # what must be added to a step to stop it at 0
    cdef double* cut_product
    cdef double* uncentred
    cdef double free_size, held_size  # of `steepest`, squared, for coefficients off 0 and at 0
    cdef double curvature  # along the last step, or 0

    cdef void centre(self, bint has_intercept, const double* floors) noexcept nogil:
        cdef const Py_ssize_t* starts = self.hessian.starts
        cdef double* sums = self.product
        cdef double* squares = self.cut_product
        cdef double diagonal
        cdef Py_ssize_t k, c, last
        self.hessian.moments(sums, squares)
        for k in range(self.hessian.n_outputs):
            last = starts[k + 1] - 1
            for c in range(starts[k], last + 1):
                if has_intercept and c < last and squares[last] > 0:
                    self.centres[c] = sums[c] / squares[last]
                diagonal = max(squares[c] - self.centres[c] * sums[c], 10 * JITTER * squares[c])
                self.ridges[c] += max(JITTER * diagonal, floors[c] - diagonal - self.ridges[c])
                self.inverse_diagonal[c] = 1 / max(diagonal + self.ridges[c], 1e-100)
        self.centre_slopes(self.slopes)

    cdef void centre_slopes(self, double* slopes) noexcept nogil:
        cdef const Py_ssize_t* starts = self.hessian.starts
        cdef Py_ssize_t k, c, last
        for k in range(self.hessian.n_outputs):
            last = starts[k + 1] - 1
            for c in range(starts[k], last):
                slopes[c] -= self.centres[c] * slopes[last]

    cdef void uncentre(self, const double* move, double* out) noexcept nogil:
        """Add to `out` what the intercepts must do to make up for a move's centring."""
        cdef const Py_ssize_t* starts = self.hessian.starts
        cdef Py_ssize_t k, n
        for k in range(self.hessian.n_outputs):
            n = starts[k + 1] - starts[k]
            if n:
                out[starts[k + 1] - 1] -= inner(self.centres + starts[k], move + starts[k], n)

    cdef void times(self, const double* move, double* out) noexcept nogil:
        cdef Py_ssize_t c
        memcpy(self.uncentred, move, self.n * sizeof(double))
        self.uncentre(move, self.uncentred)
        self.hessian.times(self.uncentred, out)
        self.centre_slopes(out)
        for c in range(self.n):
            out[c] += self.ridges[c] * move[c]
        self.n_products += 1

    cdef inline bint is_held(self, Py_ssize_t c) noexcept nogil:
        return (self.coef[c] == 0) & (self.lassos[c] > 0)

    cdef double measure(self) noexcept nogil:
        """Find `steepest`, and return its squared length by the preconditioner."""
        cdef double slope, pull, size, free_size = 0, held_size = 0
        cdef Py_ssize_t c
        for c in range(self.n):
            slope, pull = self.slopes[c], copysign(self.lassos[c], self.coef[c])
            if self.coef[c] == 0:
                pull = -copysign(min(self.lassos[c], fabs(slope)), slope)
            self.steepest[c] = slope + pull
            size = (slope + pull) * (slope + pull) * self.inverse_diagonal[c]
            held_size += size if self.is_held(c) else 0
            free_size += 0 if self.is_held(c) else size
        self.free_size, self.held_size = free_size, held_size
        return free_size + held_size

    cdef double aim(self) noexcept nogil:
        """Choose a direction, conjugate to the last step if that leads down. Returns its slope."""
        cdef double* downhill = self.cut
        cdef bint release = self.held_size > self.free_size
        cdef double momentum = 0, size = self.free_size + release * self.held_size, slope, entry
        cdef Py_ssize_t c
        for c in range(self.n):
            entry = -self.steepest[c] * self.inverse_diagonal[c]
            downhill[c] = entry if release | (not self.is_held(c)) else 0
        if self.curvature > 0:
            momentum = max(-inner(downhill, self.product, self.n) / self.curvature, 0)
        for c in range(self.n):
            self.search[c] = downhill[c] + (0 if self.is_held(c) else momentum * self.search[c])
        slope = inner(self.search, self.steepest, self.n)
        if slope < -0.1 * size:
            return slope
        memcpy(self.search, downhill, self.n * sizeof(double))
        return -size

    cdef double find_cut(self, double length) noexcept nogil:
        """Returns the length at which the first coefficient that is cut reaches 0, or inf."""
        cdef double end, first = INFINITY
        cdef Py_ssize_t c
        for c in range(self.n):
            end, self.cut[c] = self.coef[c] + length * self.search[c], 0
            if (end * self.coef[c] < 0) & (self.lassos[c] > 0):
                self.cut[c], first = -end, min(first, -self.coef[c] / self.search[c])
        return first

    cdef bint step(self) noexcept nogil:
        """False if rounding errors leave no way down."""
        cdef Py_ssize_t c, n = self.n
        cdef double slope = self.aim(), length, first, linear, square
        self.times(self.search, self.product)
        cdef double curvature = inner(self.search, self.product, n)
        if not 0 < curvature < INFINITY:
            return False
        length = -slope / curvature
        while True:
            square, first = length * length * curvature, self.find_cut(length)
            if first == INFINITY:
                memset(self.cut_product, 0, n * sizeof(double))
                break
            self.times(self.cut, self.cut_product)
            linear = length * slope + inner(self.cut, self.steepest, n)
            square += 2 * length * inner(self.cut, self.product, n)
            square += inner(self.cut, self.cut_product, n)
            first *= 1 + 1e-9
            if square / 2 < -0.9 * linear or length <= first:
                break
            length = max(length / 3, first)
        for c in range(n):
            self.search[c] = length * self.search[c] if self.cut[c] == 0 else -self.coef[c]
            self.product[c] = length * self.product[c] + self.cut_product[c]
            self.coef[c] += self.search[c]
            self.slopes[c] += self.product[c]
        self.curvature = square
        return True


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


cdef double* own_copy(list owner, Py_ssize_t n, source=None) except NULL:
    """Of a float64 array, or else zeros."""
    cdef void* out = allocate_zeros(owner, n * sizeof(double))
    return <double*>(out if source is None else memcpy(out, data_of(source), n * sizeof(double)))


def minimise(
    Curvature hessian not None, cnp.ndarray start, cnp.ndarray slopes, *, cnp.ndarray lassos,
    cnp.ndarray ridges, cnp.ndarray floors, bint has_intercept, double accuracy,
    Py_ssize_t most_products,
):
    """The coefficients at which `accuracy` of the steepest slope is left; whether that was reached;
    and what it cost, in nanoseconds.

    All arrays are float64, with an entry for each coefficient. The slopes include the ridges'.
    A diagonal entry that is below its floor is raised to that.
    """
    cdef list owner = []
    cdef Quadratic q = Quadratic()
    cdef Py_ssize_t c, n = hessian.n
    cdef Py_ssize_t wave = 1 + <Py_ssize_t>(BETWEEN_SIGNALS / (hessian.cost + n * ROW_COST))
    end = start.copy()
    q.hessian, q.n, q.coef, q.lassos = hessian, n, <double*>data_of(end), <double*>data_of(lassos)
    q.slopes, q.ridges = own_copy(owner, n, slopes), own_copy(owner, n, ridges)
    q.centres, q.inverse_diagonal = own_copy(owner, n), own_copy(owner, n)
    q.steepest, q.uncentred = own_copy(owner, n), own_copy(owner, n)
    q.search, q.product = own_copy(owner, n), own_copy(owner, n)
    q.cut, q.cut_product = own_copy(owner, n), own_copy(owner, n)
    cdef const double* least = <double*>data_of(floors)
    with nogil:
        q.centre(has_intercept, least)
    cdef double enough = accuracy * accuracy * q.measure()
    cdef bint going = enough > 0
    cdef Py_ssize_t stop
    while going and q.n_products < most_products:
        PyErr_CheckSignals()
        stop = min(q.n_products + wave, most_products)
        with nogil:
            while going and q.n_products < stop:
                going = q.step() and q.measure() > enough
    for c in range(n):
        q.search[c] = q.coef[c] - (<double*>data_of(start))[c]
    q.uncentre(q.search, q.coef)
    return end, q.measure() <= enough, (q.n_products + 2) * hessian.cost
