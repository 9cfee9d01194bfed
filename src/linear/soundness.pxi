# Noticing, in passing, logits that are not finite or that float32 cannot get right.
# Needs: common, pass.

cdef enum:
    LARGEST_TERMS = 1024  # the sum of a logit's |terms| at which float32 rounds by 6e-5
    WEIGHED_ROWS = 4  # at once, so that no multiply-add waits for the one before


cdef inline void check_finite(const Pass* s, const Panel* panel, Tally* tally) noexcept nogil:
    # NaN or inf anywhere in a row of X reaches all of its logits, and survives times 0.
    cdef const real* z = panel.z + (s.given.n_classes - 1) * s.plan.z_stride
    cdef Py_ssize_t i
    for i from 0 <= i < panel.n_rows by LANES:
        tally.non_finite = tally.non_finite + splat(0) * load_part(z + i, panel.n_rows - i, 0)


cdef int watch_terms(Inputs* given, list owner) except -1:
    """Have a float32 pass over dense rows measure the terms of its logits, for `is_sound`."""
    if REAL_BITS == 64 or given.x.sparse:
        return 0
    cdef Py_ssize_t j, k, d = given.x.n_features
    cdef real* largest = <real*>allocate_zeros(owner, round_up(d, LANES) * REAL_SIZE)
    cdef vec coef
    for k in range(given.n_outputs):
        for j from 0 <= j < d by LANES:
            coef = load_part(given.layer.coef + k * given.layer.stride + j, d - j, 0)
            store(largest + j, larger(load(largest + j), larger(coef, -coef)))
    given.largest_coef = largest
    return 0


cdef void weigh_terms(const Inputs* given, const Panel* panel, Tally* tally) noexcept nogil:
    """Keep lanes whose sum is at least any logit's sum of |x * coef|, which sets its error."""
    cdef Py_ssize_t i, j, d = given.x.n_features, whole = d - d % LANES
    cdef const real* rows[WEIGHED_ROWS]
    cdef vec totals[WEIGHED_ROWS]
    cdef vec x, coef, largest = tally.term_sizes
    cdef int r
    for i from 0 <= i < panel.n_rows by WEIGHED_ROWS:
        coef = load_part(given.largest_coef + whole, d - whole, 0)
        for r in range(WEIGHED_ROWS):
            rows[r] = panel.x.data + min(i + r, panel.n_rows - 1) * panel.x.stride
            x = load_part(rows[r] + whole, d - whole, 0)
            totals[r] = larger(x, -x) * coef
        for j from 0 <= j < whole by LANES:
            coef = load(given.largest_coef + j)
            for r in range(WEIGHED_ROWS):
                x = load(rows[r] + j)
                totals[r] = totals[r] + larger(x, -x) * coef
        for r in range(WEIGHED_ROWS):
            largest = larger(largest, totals[r])
    tally.term_sizes = largest


cdef bint is_sound(const Inputs* given, const Tally* tally) noexcept:
    """Whether the logits were finite and, if watched, made of terms small enough for float32."""
    cdef double intercept = 0
    cdef Py_ssize_t k
    if sum_lanes(tally.non_finite) != 0:
        return False
    if given.largest_coef == NULL:
        return True
    if given.layer.intercept != NULL:
        for k in range(given.n_outputs):
            intercept = max(intercept, given.layer.intercept[k], -given.layer.intercept[k])
    return sum_lanes(tally.term_sizes) + intercept < LARGEST_TERMS
