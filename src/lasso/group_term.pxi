# The sum over groups of the length of lasso * coef, which is the group's *radius*.
#
# Along its radius the term is linear, and across it the curvature is 1 / radius. The preconditioner
# has both, so a small group turns as readily as a large one grows. A group is cut to 0 when a step
# takes it past the plane through 0 that is square to its radius.
#
# Needs: common, curvature, quadratic.

from libc.math cimport sqrt


@cython.final
cdef class GroupQuadratic(Quadratic):
    """`labels` numbers the group of each line of theta, below their count.

    Every output must have the same lines, and each line must sum to 0 over several outputs, as it
    does at the optimum. A line with no lasso must be alone in its group.
    """

    cdef Py_ssize_t* leaders  # for each chosen line, the first of its group
    cdef Py_ssize_t n_lines
    cdef double* normals  # the term's part of `steepest`
    # For each line.
    cdef double* squares  # of its lasso
    cdef double* inverse_squares  # or 0, if it has no lasso
    cdef double* radii
    cdef double* along  # the radius's slope along `search`
    cdef double* across  # the squared length of the rest of `search`
    cdef double* sums
    cdef double* more_sums

    def __init__(self, theta, gradient, chosen, terms, share, cnp.ndarray labels not None):
        lines, starts = chosen[1:]
        self.n_lines = starts[1]
        self.leaders = <Py_ssize_t*>allocate(self.owner, self.n_lines * sizeof(Py_ssize_t))
        cdef Py_ssize_t* firsts = <Py_ssize_t*>allocate(self.owner, cnp.PyArray_NBYTES(labels))
        cdef const Py_ssize_t* line = <Py_ssize_t*>data_of(lines)
        cdef const Py_ssize_t* label = <Py_ssize_t*>data_of(labels)
        cdef Py_ssize_t j
        for j in reversed(range(self.n_lines)):
            firsts[label[line[j]]] = j
        for j in range(self.n_lines):
            self.leaders[j] = firsts[label[line[j]]]
        Quadratic.__init__(self, theta, gradient, chosen, terms, share)

    cdef int prepare(self) except -1:
        cdef Py_ssize_t j, n = self.n_lines
        self.normals, self.radii = self.zeros(self.n), self.zeros(n)
        self.squares, self.inverse_squares = self.zeros(n), self.zeros(n)
        self.along, self.across = self.zeros(n), self.zeros(n)
        self.sums, self.more_sums = self.zeros(n), self.zeros(n)
        for j in range(n):
            self.squares[j] = self.lassos[j] * self.lassos[j]
            self.inverse_squares[j] = 1 / self.squares[j] if self.squares[j] > 0 else 0
        return 0

    cdef void group_dots(
        self, const double* left, const double* right, const double* weights, double* out
    ) noexcept nogil:
        """For each line, its group's sum of left * right, times each line's weight if given."""
        cdef Py_ssize_t first, j, n = self.n_lines
        cdef const Py_ssize_t* leaders = self.leaders
        memset(out, 0, n * sizeof(double))
        for first from 0 <= first < self.n by n:
            for j in range(n):
                out[j] += left[first + j] * right[first + j]
        if weights != NULL:
            for j in range(n):
                out[j] *= weights[j]
        for j in range(n):
            if leaders[j] != j:
                out[leaders[j]] += out[j]
        for j in range(n):
            out[j] = out[leaders[j]]

    cdef double longest(self, const double* values) noexcept nogil:
        cdef double most = 0
        cdef Py_ssize_t j
        self.group_dots(values, values, NULL, self.sums)
        for j in range(self.n_lines):
            most = max(self.sums[j], most)
        return sqrt(most)

    cdef double change(self) noexcept nogil:
        """By the difference of two squares, since the radii may agree to many digits."""
        cdef double total = 0
        cdef Py_ssize_t j, c
        for c in range(self.n):
            self.search[c], self.cut[c] = self.coef[c] - self.start[c], self.coef[c] + self.start[c]
        self.group_dots(self.search, self.cut, self.squares, self.sums)
        self.group_dots(self.start, self.start, self.squares, self.more_sums)
        for j in range(self.n_lines):
            if self.leaders[j] == j and self.sums[j] != 0:
                total += self.sums[j] / (self.radii[j] + sqrt(self.more_sums[j]))
        return total

    cdef void confine(self, double* slopes) noexcept nogil:
        cdef Py_ssize_t first, j, n = self.n_lines
        cdef double* sums = self.sums
        cdef double share = 1.0 / self.n_outputs
        if share == 1:
            return
        memset(sums, 0, n * sizeof(double))
        for first from 0 <= first < self.n by n:
            for j in range(n):
                sums[j] += slopes[first + j]
        for first from 0 <= first < self.n by n:
            for j in range(n):
                slopes[first + j] -= share * sums[j]

    cdef void find_steepest(self) noexcept nogil:
        """The normals' change over the last step joins the slopes' change, in `product`."""
        cdef Py_ssize_t first, j, c, n = self.n_lines
        cdef double* by_coef = self.sums
        cdef double* by_slope = self.more_sums
        cdef double* turn = self.cut
        self.group_dots(self.coef, self.coef, self.squares, self.radii)
        self.group_dots(self.slopes, self.slopes, self.inverse_squares, by_slope)
        for j in range(n):
            self.radii[j] = sqrt(self.radii[j]) if self.squares[j] > 0 else 1
            self.free[j] = self.radii[j] > 0
            by_coef[j] = self.squares[j] / self.radii[j] if self.free[j] else 0
            by_slope[j] = 0 if self.free[j] else -1 / sqrt(max(by_slope[j], 1))
        for first from 0 <= first < self.n by n:
            for j in range(n):
                c = first + j
                turn[c] = by_coef[j] * self.coef[c] + by_slope[j] * self.slopes[c]
            if first:
                memcpy(self.free + first, self.free, n * sizeof(double))
        for c in range(self.n):
            self.normals[c], turn[c] = turn[c], self.free[c] * (turn[c] - self.normals[c])
        for c in range(self.n):
            self.steepest[c] = self.slopes[c] + self.normals[c]
        for c in range(self.n):
            self.product[c] += turn[c]
        self.curvature += inner(self.search, turn, self.n)

    cdef void find_downhill(self) noexcept nogil:
        """By Sherman and Morrison's formula, in a form that holds for a radius of 0."""
        cdef Py_ssize_t first, j, c, n = self.n_lines
        cdef double* eased = self.cut  # the normals over (radius + lasso² / diagonal)
        cdef double* outward = self.cut_product  # and those over the diagonal
        cdef double* stride = self.sums
        cdef double* stiffness = self.more_sums
        for first from 0 <= first < self.n by n:
            for j in range(n):
                c = first + j
                eased[c] = 1 / (self.radii[j] + self.squares[j] * self.inverse_diagonal[c])
            for j in range(n):
                c = first + j
                self.downhill[c] = -self.radii[j] * eased[c] * self.inverse_diagonal[c]
        for c in range(self.n):
            eased[c] *= self.normals[c]
            outward[c] = eased[c] * self.inverse_diagonal[c]
        self.group_dots(outward, self.steepest, NULL, stride)
        self.group_dots(eased, self.normals, self.inverse_squares, stiffness)
        for j in range(n):
            stride[j] = stride[j] / stiffness[j] if stiffness[j] > 0 else 0
        for first from 0 <= first < self.n by n:
            for j in range(n):
                c = first + j
                self.downhill[c] = self.downhill[c] * self.steepest[c] - stride[j] * outward[c]
        self.confine(self.downhill)

    cdef double bend(self) noexcept nogil:
        cdef Py_ssize_t j
        cdef double total = 0
        self.group_dots(self.normals, self.search, NULL, self.along)
        self.group_dots(self.search, self.search, self.squares, self.across)
        for j in range(self.n_lines):
            self.across[j] = max(self.across[j] - self.along[j] * self.along[j], 0)
            if self.leaders[j] == j and self.radii[j] > 0:
                total += self.across[j] / self.radii[j]
        return total

    cdef double rise(self, double length) noexcept nogil:
        cdef Py_ssize_t j
        cdef double tangent, aside, total = 0
        for j in range(self.n_lines):
            tangent = self.radii[j] + length * self.along[j]
            aside = length * length * self.across[j]
            if self.leaders[j] == j and tangent > 0:
                total += aside / (sqrt(tangent * tangent + aside) + tangent)
        return total

    cdef double find_cut(self, double length) noexcept nogil:
        cdef Py_ssize_t j, c
        cdef double first = INFINITY
        memset(self.cut, 0, self.n * sizeof(double))
        for j in range(self.n_lines):
            if self.radii[j] > 0 and self.radii[j] + length * self.along[j] <= 0:
                first = min(first, -self.radii[j] / self.along[j])
                for c from j <= c < self.n by self.n_lines:
                    self.cut[c] = -(self.coef[c] + length * self.search[c])
        return first
