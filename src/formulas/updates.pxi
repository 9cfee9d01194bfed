# The optimisers' updates, with the arithmetic of torch.optim.
# Needs: common.

from libc.float cimport DBL_MIN, FLT_MIN
from libc.math cimport pow, sqrt


cdef struct CRule:
    bint adam
    double rate
    double weight_decay
    double momentum  # beta1 for Adam
    bint nesterov
    double beta2
    double eps
    bint decoupled
    double step
    double mean_bias, root_bias  # Adam's corrections for that step
    double least_divisor  # of Adam's step


cdef inline void advance(CRule* rule, double step) noexcept nogil:
    rule.step = step
    if rule.adam:
        rule.mean_bias = 1 / (1 - pow(rule.momentum, step))
        rule.root_bias = 1 / sqrt(1 - pow(rule.beta2, step))


cdef inline void _sgd_update(
    const CRule* rule, double weight_decay, real* param, const real* grad, real* velocity,
    Py_ssize_t n,
) noexcept nogil:
    cdef vec rate = splat(<real>rule.rate), decay = splat(<real>weight_decay)
    cdef vec momentum = splat(<real>rule.momentum), p, g, v
    cdef bint decays = weight_decay != 0, nesterov = rule.nesterov
    cdef Py_ssize_t j
    for j from 0 <= j < n by LANES:
        p, g = load_part(param + j, n - j, 0), load_part(grad + j, n - j, 0)
        if decays:
            g = g + decay * p
        if velocity != NULL:
            v = momentum * load_part(velocity + j, n - j, 0) + g
            store_part(velocity + j, v, n - j)
            g = g + momentum * v if nesterov else v
        store_part(param + j, p - rate * g, n - j)


cdef inline void _adam_update(
    const CRule* rule, double weight_decay, real* param, const real* grad, real* mean,
    real* square, Py_ssize_t n,
) noexcept nogil:
    cdef vec rate = splat(<real>(rule.rate * rule.mean_bias))
    cdef vec unbias = splat(<real>rule.root_bias)
    cdef vec keep = splat(<real>(1 - rule.rate * weight_decay if rule.decoupled else 1))
    cdef vec decay = splat(<real>weight_decay), eps = splat(<real>rule.eps)
    cdef vec gain1 = splat(<real>(1 - rule.momentum)), gain2 = splat(<real>(1 - rule.beta2))
    cdef vec beta2 = splat(<real>rule.beta2), least = splat(<real>rule.least_divisor)
    cdef vec p, g, m, v, divisor
    cdef bint decays = weight_decay != 0 and not rule.decoupled
    cdef Py_ssize_t j
    for j from 0 <= j < n by LANES:
        p, g = load_part(param + j, n - j, 0), load_part(grad + j, n - j, 0)
        if decays:
            g = g + decay * p
        m = load_part(mean + j, n - j, 0)
        m = m + gain1 * (g - m)
        v = beta2 * load_part(square + j, n - j, 0) + gain2 * g * g
        store_part(mean + j, m, n - j)
        store_part(square + j, v, n - j)
        divisor = larger(least, vsqrt(v) * unbias + eps)
        store_part(param + j, keep * p - rate * m / divisor, n - j)


cdef inline void update(
    const CRule* rule, double weight_decay, real* param, const real* grad, real* first,
    real* second, Py_ssize_t n,
) noexcept nogil:
    """One step on n entries. first is the velocity (NULL for none), or Adam's mean."""
    if rule.adam:
        _adam_update(rule, weight_decay, param, grad, first, second, n)
    else:
        _sgd_update(rule, weight_decay, param, grad, first, n)


cdef CRule unpack_rule(Rule rule) noexcept:
    cdef CRule r
    r.adam, r.rate, r.weight_decay = rule.adam, rule.rate, rule.weight_decay
    r.momentum, r.nesterov = rule.momentum, rule.nesterov
    r.beta2, r.eps, r.decoupled = rule.beta2, rule.eps, rule.decoupled
    r.mean_bias = r.root_bias = 1
    # A gradient smaller than this adds nothing to the mean square, which underflows. Dividing by
    # a tiny eps alone would then give a huge step, or NaN.
    r.least_divisor = sqrt((FLT_MIN if REAL_BITS == 32 else DBL_MIN) / (1 - r.beta2))
    advance(&r, rule.step)
    return r
