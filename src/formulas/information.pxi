# Entropy and Kullback-Leibler divergence, as sums of terms that are never negative.
#
# With d = log(q / p), the divergence is the sum of -p d, whose terms cancel if the rows are close.
# Adding q - p, which sums to 0, gives terms p (exp(d) - 1 - d) that do not. An error in the rows'
# totals shifts every d alike, and then only its square is left in the sum.
#
# Needs: common, copying, tiles, exponentials.

cdef enum:
    LAST_POWER = 11 + 6 * (REAL_BITS >> 6)  # that exp's series needs between -1 and 1; it is odd


cdef inline vec entropy_of(const Summary* s) noexcept nogil:
    return (log_one_plus(s.rest) + s.dot / (splat(1) + s.rest)) * possible(s)


cdef inline void merge_entropy(
    const Summary* pieces, Py_ssize_t n_pieces, Py_ssize_t stride, Temperature t, Summary* whole
) noexcept nogil:
    """Set whole.dot, given its peak."""
    cdef Sum dot = empty_sum()
    cdef const Summary* piece
    cdef vec gap
    cdef Py_ssize_t i
    for i in range(n_pieces):
        piece = pieces + i * stride
        gap = below(piece.peak, whole.peak)
        add_to(&dot, weigh(exp_of(gap, t), piece.dot - gap * t.inverse * (splat(1) + piece.rest)))
    whole.dot = value_of(dot)


cdef struct Pair:
    # For logits x and y of two rows, d is ((y - q_centre) - (x - p_centre)) / temperature - shift.
    vec p_centre, q_centre, shift
    vec p_scale, q_scale  # from exponentials to probabilities


cdef inline vec _log_ratio(const Summary* p, const Summary* q) noexcept nogil:
    """log of q's sum of exponentials over p's, to the precision of their difference."""
    cdef vec least = smaller(p.rest, q.rest), most = larger(p.rest, q.rest)
    cdef vec size = log_one_plus((most - least) / (splat(1) + least))
    return choose(less(q.rest, p.rest), -size, size)


cdef inline Pair pair_of(const Summary* p, const Summary* q, Temperature t) noexcept nogil:
    """Close logits have an exact difference, so they are centred only if their peaks are apart."""
    cdef vec lead = (q.peak - p.peak) * t.inverse
    cdef mask close = less(lead * lead, splat(1))
    return Pair(
        choose(close, splat(0), p.peak), choose(close, splat(0), q.peak),
        only(close, lead) + _log_ratio(p, q),
        splat(1) / (splat(1) + p.rest), splat(1) / (splat(1) + q.rest),
    )


cdef inline vec _exp_excess(vec d) noexcept nogil:
    """exp(d) - 1 - d for d between -1 and 1, by Taylor's series, two terms to a step."""
    cdef double odd = 1, even = LAST_POWER  # the coefficients, times the last one's factorial
    cdef vec series = d + splat(<real>even), square = d * d
    cdef int power
    for power in range(LAST_POWER - 2, 2, -2):
        odd = even * (power + 1)
        even = odd * power
        series = series * square + (d * splat(<real>odd) + splat(<real>even))
    return series * (square * splat(<real>(0.5 / even)))


cdef inline vec _divergence_term(vec p, vec q, vec difference, vec d) noexcept nogil:
    """The logits' difference tells where q excludes what p allows, even if p has underflowed."""
    return choose(
        less(d * d, splat(1)),
        p * _exp_excess(d),
        choose(equal(difference, splat(-INFINITY)), splat(INFINITY), q - p - weigh(p, d)),
    )


cdef inline vec _entry_term(
    vec x, vec y, vec exp_x, vec exp_y, const Pair* row, vec inverse
) noexcept nogil:
    cdef vec difference = below(y, row.q_centre) - below(x, row.p_centre)
    return _divergence_term(
        exp_x * row.p_scale, exp_y * row.q_scale, difference, difference * inverse - row.shift
    )


cdef inline vec whole_divergence(vec terms, const Summary* p, const Summary* q) noexcept nogil:
    """Allow for rows of only -inf, which have no probability, and keep any NaN."""
    cdef vec excluded = only(equal(q.peak, splat(-INFINITY)), splat(INFINITY))
    return weigh(possible(p), terms + excluded) + splat(0) * (p.rest + q.rest)


cdef inline vec sum_divergence(
    Tile tile, View x, View y, View exp_x, View exp_y, const Pair* rows, vec inverse
) noexcept nogil:
    """The terms of KL(p ‖ q), from the logits x of p and y of q, and the exponentials of each."""
    cdef Pair row
    cdef vec sums[LANES]
    cdef vec run
    cdef Sum total
    cdef Py_ssize_t i, j, last = n_vectors(tile) - 1
    for i in range(n_lines(tile)):
        row = Pair(
            for_line(tile, &rows.p_centre, i), for_line(tile, &rows.q_centre, i),
            for_line(tile, &rows.shift, i),
            for_line(tile, &rows.p_scale, i), for_line(tile, &rows.q_scale, i),
        )
        total, run = empty_sum(), splat(0)
        for j in range(last):
            run = run + _entry_term(
                load(whole_at(tile, x, i, j)), load(whole_at(tile, y, i, j)),
                load(whole_at(tile, exp_x, i, j)), load(whole_at(tile, exp_y, i, j)), &row, inverse,
            )
            if <size_t>j % RUN == RUN - 1:
                add_to(&total, run)
                run = splat(0)
        sums[i] = value_of(total) + run + _entry_term(
            get(tile, x, i, last, -INFINITY), get(tile, y, i, last, -INFINITY),
            get(tile, exp_x, i, last, 0), get(tile, exp_y, i, last, 0), &row, inverse,
        )
    return per_row(tile, sums, False)


cdef inline void merge_divergence(
    const Summary* p_pieces, const Summary* q_pieces, Py_ssize_t n_pieces, Py_ssize_t stride,
    Temperature t, Summary* p, const Summary* q,
) noexcept nogil:
    """Set p.dot by the chain rule: the divergence between the pieces, and the mean within them."""
    cdef Pair rows = pair_of(p, q, t)
    cdef Sum total = empty_sum()
    cdef const Summary* x
    cdef const Summary* y
    cdef vec p_gap, p_share, q_share, difference, d, infinite = splat(INFINITY)
    cdef Py_ssize_t i
    for i in range(n_pieces):
        x, y = p_pieces + i * stride, q_pieces + i * stride
        p_gap = below(x.peak, p.peak)
        p_share = exp_of(p_gap, t) * (splat(1) + x.rest) * rows.p_scale
        q_share = exp_of(below(y.peak, q.peak), t) * (splat(1) + y.rest) * rows.q_scale
        difference = below(y.peak, rows.q_centre) - below(x.peak, rows.p_centre)
        d = difference * t.inverse - rows.shift + _log_ratio(x, y)
        add_to(&total, _divergence_term(p_share, q_share, difference, d))
        add_to(&total, choose(
            equal(x.dot, infinite), only(differ(p_gap, -infinite), infinite), p_share * x.dot
        ))
    p.dot = whole_divergence(value_of(total), p, q)
