# Minimises a quadratic plus a term with corners, by conjugate gradients that stop at the corners.
#
# Away from them this is CG, preconditioned by the diagonal. Each column is measured from its
# output's centroid, so that it does not pull on the intercept. Coefficients leave 0 only when they
# have more to gain than the others, which keeps them from zigzagging (Dostál's proportioning).
#
# Needs: common, curvature, components.

from libc.math cimport fabs

# Of each diagonal entry, added so that rounding errors cannot make a curvature negative.
cdef double JITTER = 1e-7 if REAL_BITS == 32 else 1e-13


cdef class Quadratic:
    """The objective near theta, for the `chosen` coefficients. A subclass has the corners.

    `terms` has the lasso, ridge, nominal slope and stride of each line, as (4, lines). The lassos
    and the nominal slopes are taken times `share`. The slopes include the ridges'. All are float64.
    """

    cdef readonly double violation  # the steepest slope of the whole, over its nominal one
    cdef readonly double slope, growth  # of the whole along the step, and of the term with corners
    cdef readonly Py_ssize_t n_products

    cdef list owner
    cdef object chosen
    cdef cnp.ndarray theta, gradient
    cdef const Py_ssize_t* places
    cdef Curvature hessian
    cdef Components components
    cdef Py_ssize_t n, n_outputs
    cdef double* lassos
    cdef double* ridges
    cdef double* floors  # for the diagonal, so that no coefficient alone moves far past its stride
    cdef double* centres
    cdef double* inverse_diagonal
    cdef double* start
    cdef double* coef
    cdef double* slopes  # of all but the term with corners
    cdef double* steepest  # the subgradient that is nearest to 0
    cdef double* downhill  # minus that, through the preconditioner
    cdef double* free  # 1 for a coefficient that is off its corner, and otherwise 0
    cdef double* search  # a direction, and then the step that was taken along it
    cdef double* product  # of the Hessian and that
    cdef double* cut  # what must be added to a step to stop it at 0
    cdef double* cut_product
    cdef double* uncentred
    cdef double free_size, held_size  # of `steepest`, squared, for coefficients off 0 and at 0
    cdef double curvature  # along the last step, or 0

    def __cinit__(self):
        self.owner = []

    def __init__(
        self, cnp.ndarray theta, cnp.ndarray gradient, chosen, cnp.ndarray terms, double share
    ):
        places, lines, _ = self.chosen = chosen
        self.theta, self.gradient, self.places = theta, gradient, <Py_ssize_t*>data_of(places)
        self.n, self.n_outputs = length(places, 0), length(theta, 1)
        cdef Py_ssize_t c, n = self.n, n_lines = length(theta, 0)
        cdef const Py_ssize_t* line = <Py_ssize_t*>data_of(lines)
        cdef const double* by_line = <double*>data_of(terms)
        self.start = self.taken(<double*>data_of(theta), self.places, 1)
        self.coef = self.taken(<double*>data_of(theta), self.places, 1)
        self.slopes = self.taken(<double*>data_of(gradient), self.places, 1)
        self.lassos = self.taken(by_line, line, share)
        self.ridges = self.taken(by_line + n_lines, line, 1)
        self.floors = self.taken(by_line + 3 * n_lines, line, 1)
        self.steepest, self.free = self.zeros(n), self.zeros(n)
        self.search, self.product, self.cut = self.zeros(n), self.zeros(n), self.zeros(n)
        self.prepare()
        self.find_steepest()
        for c in range(n):
            self.floors[c] = fabs(self.steepest[c]) / (2 * fabs(self.coef[c]) + self.floors[c])
            self.cut[c] = self.steepest[c] / (share * by_line[2 * n_lines + line[c]])
        self.violation = self.longest(self.cut)

    def minimise(
        self, Curvature hessian not None, *, bint has_intercept, double accuracy,
        Py_ssize_t most_products, loadings=None,
    ):
        """Find the step that leaves `accuracy` of the steepest slope. Call it only once.

        Returns whether that was reached, and what it cost in nanoseconds. An L1 term's
        preconditioner uses any `loadings`, which are for `Components`.
        """
        cdef Py_ssize_t c, stop, n = self.n
        cdef Py_ssize_t wave = 1 + <Py_ssize_t>(BETWEEN_SIGNALS / (hessian.cost + n * ROW_COST))
        self.hessian, self.downhill, self.uncentred = hessian, self.zeros(n), self.zeros(n)
        self.centres, self.inverse_diagonal = self.zeros(n), self.zeros(n)
        self.cut_product = self.zeros(n)
        if loadings is not None:
            self.components = Components(loadings, *self.chosen[1:])
        with nogil:
            self.centre(has_intercept)
        cdef double enough = accuracy * accuracy * self.measure()
        cdef bint going = enough > 0
        while going and self.n_products < most_products:
            PyErr_CheckSignals()
            stop = min(self.n_products + wave, most_products)
            with nogil:
                while going and self.n_products < stop:
                    going = self.step() and self.measure() > enough
        for c in range(n):
            self.search[c] = self.coef[c] - self.start[c]
        self.uncentre(self.search, self.coef)
        cdef const double* gradient = <double*>data_of(self.gradient)
        self.slope = self.growth = self.change()
        for c in range(n):
            self.slope += gradient[self.places[c]] * (self.coef[c] - self.start[c])
        self.hessian = None
        return self.free_size + self.held_size <= enough, (self.n_products + 2) * hessian.cost

    def moved(self, double share):
        """A copy of theta, after this share of the step."""
        theta = self.theta.copy()
        cdef double* out = <double*>data_of(theta)
        cdef Py_ssize_t c
        for c in range(self.n):
            out[self.places[c]] = self.coef[c] + (share - 1) * (self.coef[c] - self.start[c])
        return theta

    cdef double* zeros(self, Py_ssize_t n) except NULL:
        return <double*>allocate_zeros(self.owner, n * sizeof(double))

    cdef double* taken(self, const double* values, const Py_ssize_t* at, double factor) except NULL:
        cdef double* out = <double*>allocate(self.owner, self.n * sizeof(double))
        cdef Py_ssize_t c
        for c in range(self.n):
            out[c] = factor * values[at[c]]
        return out

    # The term with corners.

    cdef int prepare(self) except -1:
        return 0

    cdef double longest(self, const double* values) noexcept nogil:
        """The greatest length of one of the term's parts."""
        pass

    cdef double change(self) noexcept nogil:
        """From `start` to `coef`."""
        pass

    cdef void find_steepest(self) noexcept nogil:
        """And which coefficients are `free`."""
        pass

    cdef void find_downhill(self) noexcept nogil:
        pass

    cdef double find_cut(self, double length) noexcept nogil:
        """Returns the length at which the first coefficient that is cut reaches 0, or inf."""
        pass

    cdef double bend(self) noexcept nogil:
        """Its curvature along a new `search`."""
        return 0

    cdef double rise(self, double length) noexcept nogil:
        """How far it is above its tangent at the end of a step that has been cut."""
        return 0

    cdef void confine(self, double* slopes) noexcept nogil:
        """Take out whatever leads away from a subspace in which the optimum is known to lie."""
        pass

    # The quadratic.

    cdef void centre(self, bint has_intercept) noexcept nogil:
        cdef const Py_ssize_t* starts = self.hessian.starts
        cdef double* sums = self.product
        cdef double* squares = self.cut_product
        cdef double diagonal, lack
        cdef Py_ssize_t k, c, last
        self.hessian.moments(sums, squares)
        for k in range(self.n_outputs):
            last = starts[k + 1] - 1
            for c in range(starts[k], last + 1):
                if has_intercept and c < last and squares[last] > 0:
                    self.centres[c] = sums[c] / squares[last]
                diagonal = max(squares[c] - self.centres[c] * sums[c], 10 * JITTER * squares[c])
                lack = self.floors[c] - diagonal - self.ridges[c]
                self.ridges[c] += max(JITTER * diagonal, lack)
                self.inverse_diagonal[c] = 1 / max(diagonal + self.ridges[c], 1e-100)
                if self.components is not None:
                    self.components.describe(c, diagonal, self.ridges[c])
        self.centre_slopes(self.slopes)
        self.confine(self.slopes)

    cdef void centre_slopes(self, double* slopes) noexcept nogil:
        cdef const Py_ssize_t* starts = self.hessian.starts
        cdef Py_ssize_t k, c, last
        for k in range(self.n_outputs):
            last = starts[k + 1] - 1
            for c in range(starts[k], last):
                slopes[c] -= self.centres[c] * slopes[last]

    cdef void uncentre(self, const double* move, double* out) noexcept nogil:
        """Add to `out` what the intercepts must do to make up for a move's centring."""
        cdef const Py_ssize_t* starts = self.hessian.starts
        cdef Py_ssize_t k, n
        for k in range(self.n_outputs):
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
        self.confine(out)
        self.n_products += 1

    # The search.

    cdef double measure(self) noexcept nogil:
        """The squared length of `steepest`, by the preconditioner."""
        cdef Py_ssize_t c, n = self.n
        cdef double* part = self.cut
        self.find_steepest()
        self.find_downhill()
        for c in range(n):
            part[c] = self.downhill[c] * self.free[c]
        self.free_size = -inner(part, self.steepest, n)
        self.held_size = -inner(self.downhill, self.steepest, n) - self.free_size
        return self.free_size + self.held_size

    cdef double aim(self) noexcept nogil:
        """Choose a direction, conjugate to the last step if that leads down. Returns its slope."""
        cdef double momentum = 0, size = self.free_size + self.held_size, slope
        cdef Py_ssize_t c, n = self.n
        if self.held_size <= self.free_size:
            size = self.free_size
            for c in range(n):
                self.downhill[c] *= self.free[c]
        if self.curvature > 0:
            momentum = max(-inner(self.downhill, self.product, n) / self.curvature, 0)
        for c in range(n):
            self.search[c] = self.downhill[c] + momentum * self.free[c] * self.search[c]
        slope = inner(self.search, self.steepest, n)
        if slope < -0.1 * size:
            return slope
        memcpy(self.search, self.downhill, n * sizeof(double))
        return -size

    cdef bint step(self) noexcept nogil:
        """False if rounding errors leave no way down."""
        cdef Py_ssize_t c, n = self.n
        cdef double slope = self.aim(), first, linear, square
        self.times(self.search, self.product)
        cdef double curvature = inner(self.search, self.product, n)
        cdef double length = -slope / (curvature + self.bend())
        while True:
            if not (curvature > 0 and 0 < length < INFINITY):
                return False
            linear, square = length * slope, length * length * curvature
            first = self.find_cut(length) * (1 + 1e-9)
            if first == INFINITY:
                memset(self.cut_product, 0, n * sizeof(double))
            else:
                self.times(self.cut, self.cut_product)
                linear += inner(self.cut, self.steepest, n)
                square += 2 * length * inner(self.cut, self.product, n)
                square += inner(self.cut, self.cut_product, n)
            if square / 2 + self.rise(length) <= -0.9 * linear:
                break
            length = max(length / 3, first) if length > first else length / 2
        for c in range(n):
            self.search[c] = length * self.search[c] if self.cut[c] == 0 else -self.coef[c]
            self.product[c] = length * self.product[c] + self.cut_product[c]
            self.coef[c] += self.search[c]
            self.slopes[c] += self.product[c]
        self.curvature = square
        return True
