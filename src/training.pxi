# Whole epochs of gradient steps.

cdef struct Metric:
    # A change of coordinates for the step: columns are centred, scaled and perhaps
    # decorrelated. It is applied to the gradient, so X stays as it is. Each part may be NULL.
    const real* mean
    const real* scale
    const real* decorrelate  # the inverse correlation matrix, with padded rows


cdef struct Trainer:
    Pass step
    Rule rule
    double weight_scale
    const Py_ssize_t* chosen  # the rows in use, before any shuffle; NULL for all
    Metric metric
    real* coef
    real* intercept  # NULL if it is not fitted
    real* moments[2]  # each like coef, followed by the intercept's; NULL if unused
    Py_ssize_t n_used  # blocks in the last pass
    Py_ssize_t n_tasks
    real* scratch  # for each output: its gradient, its step
    real* gradient  # sparse products: like coef, and zero between steps
    int64_t* decayed_until  # sparse products: the step up to which each feature has decayed


cdef inline void descend(
    const Trainer* t, real* param, const real* grad, Py_ssize_t at, Py_ssize_t n, double decay
) noexcept nogil:
    update(&t.rule, decay, param, grad, offset(t.moments[0], at), offset(t.moments[1], at), n)


cdef void dense_update_task(void* shared, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Trainer* t = <Trainer*>shared
    cdef const Pass* s = &t.step
    cdef Metric metric = t.metric
    cdef Py_ssize_t j, k, d = s.x.n_features, stride = s.partial_stride
    cdef Py_ssize_t first = share(s.n_outputs, task, t.n_tasks)
    cdef Py_ssize_t stop = share(s.n_outputs, task + 1, t.n_tasks)
    cdef real* bias_grads = t.scratch + s.partial_size
    cdef real* grad
    cdef real* step
    cdef real* coef
    cdef vec change, moved, alpha = splat(<real>t.rule.weight_decay)
    cdef Product p
    cdef Dense x
    cdef Ahead ahead
    if s.held_z != NULL:
        x = held_rows(s)
        p = Product(s.held_z + first * s.z_stride, s.z_stride, 1, x.data, x.stride,
                    s.partials + first * stride, stride, s.n_rows, False, NULL)
        ahead = rows_ahead(
            &s.x, min(s.first + s.n_rows + share(s.n_rows, task, t.n_tasks), s.x.n_rows),
            min(s.first + s.n_rows + share(s.n_rows, task + 1, t.n_tasks), s.x.n_rows),
        )
        multiply(&p, stop - first, d, &ahead)
    for k in range(first, stop):
        grad, coef = add_partials(s, t.n_used if s.held_z == NULL else 1, k), t.coef + k * d
        bias_grads[k] = class_total(s, t.n_used, k)
        if metric.scale == NULL:
            descend(t, coef, grad, k * d, d, t.rule.weight_decay)
            continue
        for j from 0 <= j < d by LANES:
            store(grad + j, load_part(metric.scale + j, d - j, 0) * (
                load_part(grad + j, d - j, 0) + alpha * load_part(coef + j, d - j, 0)
                - splat(bias_grads[k]) * load_part(metric.mean + j, d - j, 0)
            ))
    if t.intercept != NULL:
        descend(
            t, t.intercept + first, bias_grads + first, s.n_outputs * d + first, stop - first, 0
        )
    if metric.scale == NULL:
        return

    grad, step = s.partials + first * stride, t.scratch + first * stride
    if metric.decorrelate != NULL:
        p = Product(grad, stride, 1, metric.decorrelate, stride, step, stride, d, False, NULL)
        multiply(&p, stop - first, d, NULL)
        grad, step = step, grad
    for k in range(first, stop):
        memset(step, 0, stride * REAL_SIZE)
        descend(t, step, grad + (k - first) * stride, k * d, d, 0)
        coef, moved = t.coef + k * d, splat(0)
        for j from 0 <= j < d by LANES:
            change = load(step + j) * load_part(metric.scale + j, d - j, 0)
            moved = moved + change * load_part(metric.mean + j, d - j, 0)
            store_part(coef + j, load_part(coef + j, d - j, 0) + change, d - j)
        if t.intercept != NULL:
            t.intercept[k] -= sum_lanes(moved)


cdef void sparse_update_task(void* shared, Py_ssize_t task, int thread) noexcept nogil:
    """Update every coefficient, as momentum and Adam must."""
    cdef const Trainer* t = <Trainer*>shared
    cdef Py_ssize_t n = t.step.n_outputs, d = t.step.x.n_features
    cdef Py_ssize_t i, k, start, count, stop = share(d, task + 1, t.n_tasks)
    cdef Py_ssize_t run = max(1, 1024 // n)
    cdef real* step = t.scratch + (task + 1) * max(1024, n)
    cdef real* grad
    cdef real* coef
    cdef real alpha = <real>t.rule.weight_decay
    for start from share(d, task, t.n_tasks) <= start < stop by run:
        count, grad, coef = min(run, stop - start), t.gradient + start * n, t.coef + start * n
        if t.metric.scale == NULL:
            descend(t, coef, grad, start * n, count * n, t.rule.weight_decay)
        else:
            for i in range(count):
                for k in range(i * n, (i + 1) * n):
                    grad[k] = (grad[k] + alpha * coef[k]) * t.metric.scale[start + i]
            memset(step, 0, count * n * REAL_SIZE)
            descend(t, step, grad, start * n, count * n, 0)
            for i in range(count):
                for k in range(i * n, (i + 1) * n):
                    coef[k] += step[k] * t.metric.scale[start + i]
        memset(grad, 0, count * n * REAL_SIZE)


cdef inline void decay_feature(Trainer* t, Py_ssize_t j, int64_t until) noexcept nogil:
    """Apply the weight decay of all the steps that this feature has sat out."""
    cdef Py_ssize_t k, n = t.step.n_outputs
    cdef double rate = t.rule.rate * (1 if t.metric.scale == NULL else t.step.scatter.scale[j])
    cdef real factor
    if t.decayed_until[j] < until:
        factor = <real>pow(1 - rate * t.rule.weight_decay, until - t.decayed_until[j])
        for k in range(n):
            t.coef[j * n + k] *= factor
        t.decayed_until[j] = until


cdef void decay_batch(
    Trainer* t, Py_ssize_t first, Py_ssize_t n_rows, int64_t until
) noexcept nogil:
    cdef Py_ssize_t i, p, start, stop
    for i in range(first, first + n_rows if t.decayed_until != NULL else 0):
        start, stop = stored_range(&t.step.x, i)
        for p in range(start, stop):
            decay_feature(t, column_at(&t.step.x, p), until)


cdef int take_step(Trainer* t, Py_ssize_t first, Py_ssize_t n_rows, double* record) except -1 nogil:
    """Train on one batch, and add its loss, correct mass and mass to the record.

    Returns 0, with nothing updated, if its logits or loss are not finite.
    """
    cdef Pass* s = &t.step
    cdef bint touches_few = s.x.sparse and t.gradient == NULL
    cdef Py_ssize_t k
    s.loss.scale = t.weight_scale / n_rows
    if touches_few:
        decay_batch(t, first, n_rows, <int64_t>t.rule.step)
        run_wave(s, first, n_rows, True)
        t.n_used = s.n_active
    else:
        t.n_used = run_pass(s, first, n_rows)
    cdef Tally tally = total_tally(s, t.n_used)
    cdef double loss = sum_lanes(value_of(tally.loss) + tally.non_finite)
    record[0] += loss * n_rows
    record[1] += sum_lanes(tally.correct) * n_rows
    record[2] += sum_lanes(tally.mass) * n_rows
    if not isfinite(loss):
        return 0

    advance(&t.rule, t.rule.step + 1)
    cdef double nanoseconds = s.n_outputs * s.x.n_features * (
        (4 if t.rule.adam else 1)
        + (8.0 * t.n_used / s.bundle if s.held_z == NULL else 0.15 * n_rows)
        + (0 if t.metric.decorrelate == NULL else 0.15 * s.x.n_features)
    ) / LANES
    if not s.x.sparse:
        t.n_tasks = team.size(nanoseconds, s.n_outputs if s.held_z == NULL else s.n_outputs // 6)
        team.run(dense_update_task, t, t.n_tasks, t.n_tasks, nanoseconds)
        return 1
    if touches_few:
        decay_batch(t, first, n_rows, <int64_t>t.rule.step)
        s.scatter.out, s.scatter.factor = t.coef, <real>-t.rule.rate
        scatter(&s.scatter)
    else:
        t.n_tasks = min(<Py_ssize_t>MAX_BLOCKS, 1 + s.n_outputs * s.x.n_features // 4096)
        run_tasks(sparse_update_task, t, t.n_tasks, nanoseconds)
    if t.intercept != NULL:
        for k in range(s.n_outputs):
            t.scratch[k] = class_total(s, t.n_used, k)
        descend(t, t.intercept, t.scratch, s.n_outputs * s.x.n_features, s.n_outputs, 0)
    return 1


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


cdef int run_epochs(
    Trainer* t, Py_ssize_t batch_size, Py_ssize_t* order, uint64_t seed, double* history,
    Py_ssize_t n_epochs, int64_t* steps,
) except -1 nogil:
    cdef Pass* s = &t.step
    cdef Py_ssize_t epoch, first, n_rows, n = s.x.n_rows
    cdef double record[3]
    cdef double since_signals = 0
    cdef double update_nanoseconds = 200 + 2.0 * s.n_outputs * s.x.n_features / LANES * (
        1 if t.metric.decorrelate == NULL else 0.1 * s.x.n_features
    )
    cdef bint finite = True
    for epoch in range(n_epochs):
        if order != NULL:
            shuffle(order, t.chosen, n, seed + (<uint64_t>t.rule.step << 32))
        record[0] = record[1] = record[2] = 0
        first = 0
        while first < n:
            if since_signals > 2e7:  # before a step, so that a finished epoch has its history
                since_signals = 0
                with gil:
                    PyErr_CheckSignals()
            n_rows = min(batch_size, n - first)
            if t.metric.scale != NULL:  # a step chosen for a batch is too long for a few rows
                n_rows = ceil_div(n - first, ceil_div(n - first, batch_size))
            finite = take_step(t, first, n_rows, record)
            steps[0] = <int64_t>t.rule.step
            if not finite:
                break
            first += n_rows
            since_signals += n_rows * s.row_nanoseconds + update_nanoseconds
        history[2 * epoch] = record[0] / n
        history[2 * epoch + 1] = record[1] / record[2] if record[2] else 0
        if not finite:
            return 0
    return 1


cdef bint stays_finite(const real* values, Py_ssize_t n) noexcept nogil:
    cdef vec total = splat(0)
    cdef Py_ssize_t j
    for j from 0 <= j < n by LANES:
        total = total + splat(0) * load_part(values + j, n - j, 0)
    return sum_lanes(total) == 0


def train(
    rows, targets, Py_ssize_t n_classes, double weight_scale, cnp.ndarray coef,
    cnp.ndarray intercept, bint fit_intercept, moments, rule, metric, Py_ssize_t batch_size, seed,
    cnp.ndarray history, cnp.ndarray steps,
):
    """Run an epoch for each row of history, and write its loss and accuracy there.

    coef, intercept and moments are updated in place; coef is in Fortran order for sparse
    products. steps[0] counts the steps ever taken, and stays true if Ctrl-C ends the call.
    Returns False as soon as a loss is not finite.
    """
    cdef list owner = []
    cdef Trainer t
    cdef Pass* s = &t.step
    cdef Py_ssize_t j
    memset(&t, 0, sizeof(t))
    start_pass(s, LOSS, rows, targets, n_classes, length(coef, 0), 1, owner)
    cdef Py_ssize_t d = s.x.n_features
    batch_size = min(batch_size, s.x.n_rows)
    s.counts_correct = True
    s.layer = Layer(<real*>data_of(coef), d, <real*>data_of(intercept))
    plan(s, batch_size, True, not s.x.sparse and s.n_outputs >= 48 and batch_size <= 1024, owner)

    cdef int64_t* counts = <int64_t*>data_of(steps)
    t.rule = read_rule(rule)
    t.rule.step, t.weight_scale = counts[0], weight_scale
    t.coef, t.intercept = <real*>s.layer.coef, <real*>s.layer.intercept if fit_intercept else NULL
    for j in range(length(moments, 0)):
        t.moments[j] = <real*>data_of(moments) + j * length(moments, 1)
    if metric is not None:
        mean, scale, decorrelate = metric
        t.metric = Metric(as_reals(mean, owner), as_reals(scale, owner), NULL)
        if decorrelate is not None:
            t.metric.decorrelate = pack(decorrelate, owner)
    if s.x.sparse:
        t.scratch = <real*>allocate(owner, REAL_SIZE * (MAX_BLOCKS + 1) * max(1024, s.n_outputs))
        if t.moments[0] != NULL or batch_size > s.wave_rows:
            s.partials = t.gradient = <real*>allocate_zeros(owner, REAL_SIZE * s.n_outputs * d)
        else:
            s.partials = t.coef
            if metric is not None:
                owner.append(scale * scale)
                s.scatter.scale = as_reals(owner[len(owner) - 1], owner)
            if t.rule.weight_decay:
                t.decayed_until = <int64_t*>allocate(owner, 8 * d)
                for j in range(d):
                    t.decayed_until[j] = counts[0]
    else:
        t.scratch = <real*>allocate(owner, REAL_SIZE * (s.partial_size + s.n_outputs))

    cdef Py_ssize_t* order = NULL
    cdef uint64_t shuffle_seed = 0
    if seed is not None and batch_size < s.x.n_rows:
        t.chosen = s.x.index
        s.x.index = order = <Py_ssize_t*>allocate(owner, s.x.n_rows * sizeof(Py_ssize_t))
        shuffle_seed = seed
    cdef double* records = <double*>data_of(history)
    cdef Py_ssize_t n_epochs = length(history, 0)
    cdef bint finite
    try:
        with nogil:
            finite = run_epochs(&t, batch_size, order, shuffle_seed, records, n_epochs, counts)
    finally:
        for j in range(d if t.decayed_until != NULL else 0):
            decay_feature(&t, j, counts[0])
    return finite and (t.gradient == NULL and s.x.sparse or stays_finite(t.coef, s.n_outputs * d))
