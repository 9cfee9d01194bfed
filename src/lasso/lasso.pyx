"""Newton steps with an L1 or group term: the Hessian of some coefficients, and its step."""

cimport cython  # no-cython-lint: the included files use it

include "common.pxi"
include "arrays/transposing.pxi"
include "arrays/copying.pxi"
include "arrays/rows.pxi"
include "formulas/cache.pxi"
include "lasso/curvature.pxi"
include "lasso/matrix.pxi"
include "lasso/dense_columns.pxi"
include "lasso/sparse_columns.pxi"
include "lasso/columns.pxi"
include "lasso/quadratic.pxi"
include "lasso/l1_term.pxi"
include "lasso/group_term.pxi"


def minimise(
    Curvature hessian not None, cnp.ndarray start, cnp.ndarray slopes, *, cnp.ndarray lassos,
    cnp.ndarray ridges, cnp.ndarray floors, bint has_intercept, double accuracy,
    Py_ssize_t most_products, cnp.ndarray leaders=None,
):
    """The coefficients at which `accuracy` of the steepest slope is left; whether that was reached;
    and what it cost, in nanoseconds.

    The arrays are float64, with an entry for each coefficient. The slopes include the ridges'.
    A diagonal entry that is below its floor is raised to that. With `leaders`, the term with
    corners is a `GroupQuadratic`'s.
    """
    cdef Quadratic q = L1Quadratic() if leaders is None else GroupQuadratic(leaders)
    q.cover(hessian, start, slopes, lassos, ridges)
    cdef Py_ssize_t c, stop, n = hessian.n
    cdef Py_ssize_t wave = 1 + <Py_ssize_t>(BETWEEN_SIGNALS / (hessian.cost + n * ROW_COST))
    cdef const double* least = <double*>data_of(floors)
    with nogil:
        q.centre(has_intercept, least)
    cdef double enough = accuracy * accuracy * q.measure()
    cdef bint going = enough > 0
    while going and q.n_products < most_products:
        PyErr_CheckSignals()
        stop = min(q.n_products + wave, most_products)
        with nogil:
            while going and q.n_products < stop:
                going = q.step() and q.measure() > enough
    end = start.copy()
    cdef double* out = <double*>data_of(end)
    for c in range(n):
        q.search[c], out[c] = q.coef[c] - out[c], q.coef[c]
    q.uncentre(q.search, out)
    return end, q.free_size + q.held_size <= enough, (q.n_products + 2) * hessian.cost
