# Whole epochs of training steps.
# Needs: common, updates, scatter, pass, inputs, planning, descent.

cdef enum:
    LARGEST_HELD_BATCH = 1024  # that stays in cache while its gradient is shared out by class


cdef struct Epochs:
    Py_ssize_t count, batch_size
    const Py_ssize_t* chosen  # the rows in use, before any shuffle; NULL for all
    Py_ssize_t* order  # the same after it; NULL for no shuffling
    uint64_t seed
    double* history  # (count, 2)
    int64_t* steps


cdef void shuffle(
    Py_ssize_t* order, const Py_ssize_t* chosen, Py_ssize_t n, uint64_t seed
) noexcept nogil:
    """A Fisher-Yates permutation of the n rows in use, from the SplitMix64 generator."""
    cdef Py_ssize_t i, j, row
    cdef uint64_t z
    for i in range(n):
        seed += 0x9E3779B97F4A7C15ULL
        z = (seed ^ (seed >> 30)) * 0xBF58476D1CE4E5B9ULL
        z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL
        j = <Py_ssize_t>(<int64_t>(z >> 12) * (0.5 ** 52) * (i + 1))
        order[i] = row = row_at(chosen, i)
        order[i], order[j] = order[j], row


cdef int run_epochs(Trainer* t, const Epochs* epochs) except -1 nogil:
    """Returns 0 as soon as a loss is not finite."""
    cdef Py_ssize_t epoch, first, n_rows, n = t.step.given.x.n_rows
    cdef Record record
    cdef double unheard = 0
    cdef bint finite = True
    for epoch in range(epochs.count):
        if epochs.order != NULL:
            shuffle(epochs.order, epochs.chosen, n, epochs.seed + (<uint64_t>t.rule.step << 32))
        record, first = Record(0, 0, 0), 0
        while first < n and finite:
            # Before a step, so that a finished epoch has its history; and early, since a step's
            # cache misses can make it several times slower than estimated.
            if unheard > BETWEEN_SIGNALS / 5:
                unheard = 0
                with gil:
                    PyErr_CheckSignals()
            n_rows = min(epochs.batch_size, n - first)
            if t.metric.scale != NULL:  # a step chosen for a batch is too long for a few rows
                n_rows = ceil_div(n - first, ceil_div(n - first, epochs.batch_size))
            finite = take_step(t, first, n_rows, &record)
            epochs.steps[0] = <int64_t>t.rule.step
            first += n_rows
            unheard += STEP_COST + n_rows * t.step.plan.row_nanoseconds + t.update_nanoseconds
        epochs.history[2 * epoch] = record.loss / n
        epochs.history[2 * epoch + 1] = record.correct / record.mass if record.mass else 0
        if not finite:
            return 0
    return 1


cdef int prepare_updates(Trainer* t, Py_ssize_t batch_size, Metric metric, list owner) except -1:
    """Choose how gradients are summed and applied, and allocate for that."""
    cdef Pass* s = &t.step
    cdef Scatter* spread = &s.space.scatter
    cdef Py_ssize_t j, d = s.given.x.n_features, n_outputs = s.given.n_outputs
    cdef Summing summing = SCATTERED if s.given.x.sparse else BY_BLOCK
    if summing == BY_BLOCK and n_outputs >= MANY_CLASSES and batch_size <= LARGEST_HELD_BATCH:
        summing = BY_CLASS
    prepare(s, batch_size, summing, owner)
    if metric is not None:
        t.metric = CMetric(as_reals(metric.mean, owner), as_reals(metric.scale, owner), NULL)
        if metric.decorrelate is not None:
            t.metric.decorrelate = pack(metric.decorrelate, owner)
    t.intercept_gradient = allocate_reals(owner, n_outputs)
    if summing != SCATTERED:
        t.updating = DENSE
        if metric is not None:
            t.changes = allocate_reals(owner, s.plan.gradient_size)
    elif t.moments[0] != NULL or batch_size > s.plan.wave_rows:
        t.updating, t.changes = EVERY_FEATURE, allocate_reals(owner, MAX_BLOCKS * longest_run(t))
        spread.out = t.gradient = <real*>allocate_zeros(owner, REAL_SIZE * n_outputs * d)
    else:
        t.updating, spread.out, spread.factor = TOUCHED_FEATURES, t.coef, <real>-t.rule.rate
        if metric is not None:
            squares = metric.scale * metric.scale
            owner.append(squares)
            spread.scale = as_reals(squares, owner)
        if t.rule.weight_decay:
            t.decayed_until = <int64_t*>allocate(owner, d * sizeof(int64_t))
            for j in range(d):
                t.decayed_until[j] = <int64_t>t.rule.step
    return 0


cdef bint stays_finite(const real* values, Py_ssize_t n) noexcept nogil:
    cdef vec total = splat(0)
    cdef Py_ssize_t j
    for j from 0 <= j < n by LANES:
        total = total + splat(0) * load_part(values + j, n - j, 0)
    return sum_lanes(total) == 0


def train(
    Rows rows not None, Targets targets not None, Layer layer not None, Py_ssize_t n_classes, *,
    Rule rule not None, Metric metric, cnp.ndarray moments, cnp.ndarray steps, double weight_scale,
    bint fit_intercept, Py_ssize_t batch_size, seed, cnp.ndarray history,
):
    """Run an epoch for each row of history, and write its loss and accuracy there.

    The layer and moments hold reals, and are updated in place; coef is in Fortran order for
    sparse products. `steps` counts the steps ever taken, and stays true if Ctrl-C ends the call.
    Without a seed, the rows are taken in order. Returns False as soon as a loss is not finite.
    """
    cdef list owner = []
    cdef Trainer t
    cdef Inputs* given = &t.step.given
    memset(&t, 0, sizeof(t))
    start_pass(&t.step, LOSS, rows, layer, n_classes, owner)
    give_targets(given, targets, 1, owner)
    cdef Py_ssize_t j, d = given.x.n_features
    cdef Epochs epochs = Epochs(
        count=length(history, 0), batch_size=min(batch_size, given.x.n_rows), chosen=given.x.index,
        order=NULL, seed=0, history=<double*>data_of(history), steps=<int64_t*>data_of(steps),
    )
    if seed is not None and batch_size < given.x.n_rows:
        epochs.order = <Py_ssize_t*>allocate(owner, given.x.n_rows * sizeof(Py_ssize_t))
        given.x.index, epochs.seed = epochs.order, seed

    t.coef, t.rule, t.weight_scale = <real*>data_of(layer.coef), unpack_rule(rule), weight_scale
    t.rule.step, t.step.wanted.accuracy = epochs.steps[0], True
    given.layer = CLayer(t.coef, d, <real*>data_of(layer.intercept))
    if fit_intercept:
        t.intercept = <real*>given.layer.intercept
    for j in range(length(moments, 0)):
        t.moments[j] = <real*>data_of(moments) + j * length(moments, 1)
    prepare_updates(&t, epochs.batch_size, metric, owner)

    cdef bint finite, was_flushing = team.set_flushing(True)
    given.flushing = True
    try:
        with nogil:
            finite = run_epochs(&t, &epochs)
    finally:
        team.set_flushing(was_flushing)
        if t.decayed_until != NULL:
            for j in range(d):
                decay_feature(&t, j, epochs.steps[0])
    # To read every coefficient would outlast steps that touch few.
    return finite and (t.updating == TOUCHED_FEATURES or stays_finite(t.coef, given.n_outputs * d))
