# Adding multiples of one line of a matrix to another, where nearly everything cancels.
# Needs: common.

cdef enum:
    SHEAR_RUN = 64


cdef inline void add_multiple(
    double factor, const double* source, const double* source_lost, double* target,
    double* target_lost, Py_ssize_t n,
) noexcept nogil:
    """target += factor * source, where each number is its rounded value plus what that lost."""
    cdef double term, term_lost, total, added, lost
    cdef Py_ssize_t i
    for i in range(n):
        term = factor * source[i]
        term_lost = fma(factor, source[i], -term) + factor * source_lost[i]
        total = target[i] + term
        added = total - target[i]
        lost = (target[i] - (total - added)) + (term - added) + (target_lost[i] + term_lost)
        target[i] = total + lost
        target_lost[i] = lost - (target[i] - total)


def shear(cnp.ndarray lines, cnp.ndarray targets, cnp.ndarray sources, cnp.ndarray factors):
    """lines[targets[i]] += factors[i] * lines[sources[i]] for each i in turn. Returns lines.

    It works in twice float64's precision, and rounds once. All four are C-contiguous: lines and
    factors in float64, and the others in intp.
    """
    cdef list owner = []
    cdef Py_ssize_t n_lines = length(lines, 0), n = length(lines, 1), n_shears = length(factors, 0)
    cdef double* values = <double*>data_of(lines)
    cdef double* lost = <double*>allocate(owner, n_lines * SHEAR_RUN * sizeof(double))
    cdef const Py_ssize_t* target = <Py_ssize_t*>data_of(targets)
    cdef const Py_ssize_t* source = <Py_ssize_t*>data_of(sources)
    cdef const double* factor = <double*>data_of(factors)
    cdef Py_ssize_t i, first
    with nogil:
        for first from 0 <= first < n by SHEAR_RUN:
            memset(lost, 0, n_lines * SHEAR_RUN * sizeof(double))
            for i in range(n_shears):
                add_multiple(
                    factor[i], values + source[i] * n + first, lost + source[i] * SHEAR_RUN,
                    values + target[i] * n + first, lost + target[i] * SHEAR_RUN,
                    min(<Py_ssize_t>SHEAR_RUN, n - first),
                )
    return lines
