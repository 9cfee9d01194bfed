# One step of an optimiser, on the user's own arrays.
# Needs: common, updates, sweep.

cdef struct Step:
    CRule rule
    real* param
    const real* grad
    real* first
    real* second


cdef double step_loop(const void* job, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef const Step* s = <Step*>job
    update(
        &s.rule, s.rule.weight_decay, s.param + start, s.grad + start, advanced(s.first, start),
        advanced(s.second, start), stop - start,
    )
    return 0


cdef bint lines_up(array, cnp.ndarray param, bint written) noexcept:
    """Whether an array holds reals as one run, in the same order as param."""
    if not cnp.PyArray_CheckExact(array):
        return False
    cdef cnp.ndarray a = <cnp.ndarray>array
    return (
        cnp.PyArray_TYPE(a) == REAL_TYPE
        and cnp.PyArray_SAMESHAPE(a, param)
        and (cnp.PyArray_ISBEHAVED(a) if written else cnp.PyArray_ISBEHAVED_RO(a))
        and (cnp.PyArray_IS_C_CONTIGUOUS(a) if cnp.PyArray_IS_C_CONTIGUOUS(param)
             else cnp.PyArray_IS_F_CONTIGUOUS(a))
    )


cdef bint any_overlap(const Step* s, Py_ssize_t n) noexcept:
    cdef const real* runs[4]
    runs[0], runs[1], runs[2], runs[3] = s.param, s.grad, s.first, s.second
    cdef int i, j
    for i in range(4):
        for j in range(i):
            if runs[i] != NULL and runs[i] < runs[j] + n and runs[j] < runs[i] + n:
                return True
    return False


def try_step(Rule rule not None, cnp.ndarray param, grad, first=None, second=None):
    """Update param and its moments in place, if all line up and lie apart. Says whether.

    The moments are the velocity, if any, or Adam's two means.
    """
    if not (lines_up(param, param, True) and lines_up(grad, param, False)):
        return False
    if (rule.adam or first is not None) and not lines_up(first, param, True):
        return False
    if rule.adam and not lines_up(second, param, True):
        return False
    cdef Py_ssize_t n = cnp.PyArray_SIZE(param)
    cdef Step s = Step(
        unpack_rule(rule), <real*>data_of(param), <real*>data_of(grad), <real*>data_of(first),
        <real*>data_of(second),
    )
    if any_overlap(&s, n):
        return False
    sweep(step_loop, &s, n, STREAMED_ADAM_COST if rule.adam else READ_COST)
    return True
