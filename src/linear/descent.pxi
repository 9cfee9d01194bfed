# One step of training: a pass over a batch, and the update that follows it.
# Needs: common, copying, rows, products, updates, scatter, pass, planning, sums, waves.

cdef enum:
    UPDATE_RUN = 1024  # coefficients of a sparse model that are updated together, from L1
    UPDATE_TASK = 4096  # the fewest of them that repay a task


cdef enum Updating:
    DENSE
    EVERY_FEATURE  # of a sparse model, as momentum and Adam must
    TOUCHED_FEATURES  # the others decay later, all at once


cdef struct CMetric:
    # Each part may be NULL.
    const real* mean
    const real* scale
    const real* decorrelate  # with padded rows


cdef struct Trainer:
    Pass step
    Updating updating
    CRule rule
    CMetric metric
    double weight_scale
    real* coef
    real* intercept  # NULL if it is not fitted
    real* moments[2]  # each like coef, followed by the intercept's; NULL if unused
    Py_ssize_t n_blocks  # in the last pass
    Py_ssize_t n_tasks  # in the last update
    double update_nanoseconds
    real* intercept_gradient
    real* changes  # DENSE: like a dense gradient. EVERY_FEATURE: a run for each task
    real* gradient  # EVERY_FEATURE: like coef, and zero between steps
    int64_t* decayed_until  # TOUCHED_FEATURES: the step that each has reached; NULL for no decay


cdef struct Record:
    # Sums over the rows of an epoch.
    double loss, correct, mass


cdef inline void descend(
    const Trainer* t, real* param, const real* grad, Py_ssize_t at, Py_ssize_t n, double decay
) noexcept nogil:
    update(&t.rule, decay, param, grad, advanced(t.moments[0], at), advanced(t.moments[1], at), n)


cdef void update_intercept(const Trainer* t, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Pass* s = &t.step
    cdef Py_ssize_t at = s.given.n_outputs * s.given.x.n_features + first
    cdef real* gradient = t.intercept_gradient + first
    total_by_class(s, intercept_sums(s, 0) + first, t.n_blocks, stop - first, gradient)
    if t.intercept != NULL:
        descend(t, t.intercept + first, gradient, at, stop - first, 0)


cdef void sum_by_class(
    const Trainer* t, Py_ssize_t task, Py_ssize_t first, Py_ssize_t stop
) noexcept nogil:
    """The gradient of some outputs. Meanwhile, fetch this task's share of the next batch."""
    cdef const Pass* s = &t.step
    cdef const CRows* x = &s.given.x
    cdef Py_ssize_t n_rows = s.wave.n_rows, next_batch = s.wave.first + n_rows
    cdef Py_ssize_t z_stride = s.plan.z_stride, stride = s.plan.gradient_stride
    cdef View rows = batch_rows(s)
    cdef Product p = Product(
        s.space.residuals + first * z_stride, z_stride, 1, rows.data, rows.stride,
        s.space.gradients + first * stride, stride, n_rows, False, NULL,
    )
    cdef Ahead ahead = rows_ahead(
        s, min(next_batch + share(n_rows, task, t.n_tasks), x.n_rows),
        min(next_batch + share(n_rows, task + 1, t.n_tasks), x.n_rows),
    )
    multiply(&p, stop - first, x.n_features, &ahead)


cdef void descend_in_metric(const Trainer* t, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    """Take some outputs' gradients into the metric's coordinates, step there, and come back."""
    cdef const Pass* s = &t.step
    cdef CMetric metric = t.metric
    cdef Py_ssize_t j, k, d = s.given.x.n_features, stride = s.plan.gradient_stride
    cdef vec change, moved, alpha = splat(<real>t.rule.weight_decay)
    cdef real* grad
    cdef real* coef
    cdef Product p
    for k in range(first, stop):
        grad, coef = total_gradient(s, t.n_blocks, k), t.coef + k * d
        for j from 0 <= j < d by LANES:
            store(grad + j, load_part(metric.scale + j, d - j, 0) * (
                load_part(grad + j, d - j, 0) + alpha * load_part(coef + j, d - j, 0)
                - splat(t.intercept_gradient[k]) * load_part(metric.mean + j, d - j, 0)
            ))
    cdef real* step = t.changes + first * stride
    grad = s.space.gradients + first * stride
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


cdef void dense_update_task(void* shared, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Trainer* t = <Trainer*>shared
    cdef const Pass* s = &t.step
    cdef Py_ssize_t k, d = s.given.x.n_features
    cdef Py_ssize_t first = share(s.given.n_outputs, task, t.n_tasks)
    cdef Py_ssize_t stop = share(s.given.n_outputs, task + 1, t.n_tasks)
    if s.plan.summing == BY_CLASS:
        sum_by_class(t, task, first, stop)
    update_intercept(t, first, stop)
    if t.metric.scale != NULL:
        descend_in_metric(t, first, stop)
        return
    for k in range(first, stop):
        descend(t, t.coef + k * d, total_gradient(s, t.n_blocks, k), k * d, d, t.rule.weight_decay)


cdef inline Py_ssize_t longest_run(const Trainer* t) noexcept nogil:
    return max(<Py_ssize_t>UPDATE_RUN, t.step.given.n_outputs)


cdef void sparse_update_task(void* shared, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Trainer* t = <Trainer*>shared
    cdef Py_ssize_t n = t.step.given.n_outputs, d = t.step.given.x.n_features
    cdef Py_ssize_t i, k, start, count, stop = share(d, task + 1, t.n_tasks)
    cdef Py_ssize_t run = longest_run(t) // n
    cdef real* step = t.changes + task * longest_run(t)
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
    cdef Py_ssize_t k, n = t.step.given.n_outputs
    cdef const real* scale = t.step.space.scatter.scale
    cdef double rate = t.rule.rate * (1 if scale == NULL else scale[j])
    cdef real factor
    if t.decayed_until[j] < until:
        factor = <real>pow(1 - rate * t.rule.weight_decay, until - t.decayed_until[j])
        for k in range(n):
            t.coef[j * n + k] *= factor
        t.decayed_until[j] = until


cdef void decay_batch(Trainer* t, Py_ssize_t first, Py_ssize_t n_rows) noexcept nogil:
    """Bring the features of some rows up to the current step."""
    cdef Py_ssize_t i, p, start, stop
    if t.decayed_until == NULL:
        return
    for i in range(first, first + n_rows):
        start, stop = stored_range(&t.step.given.x, i)
        for p in range(start, stop):
            decay_feature(t, column_at(&t.step.given.x, p), <int64_t>t.rule.step)


cdef double cost_of_update(const Trainer* t) noexcept nogil:
    cdef const Pass* s = &t.step
    cdef double each = ADAM_COST if t.rule.adam else SGD_COST
    if s.plan.summing == BY_CLASS:
        each += MULTIPLY_ADD_COST * s.wave.n_rows
    else:
        each += ADD_BLOCK_COST * t.n_blocks / s.wave.task_blocks
    if t.metric.decorrelate != NULL:
        each += MULTIPLY_ADD_COST * s.given.x.n_features
    return each * s.given.n_outputs * s.given.x.n_features


cdef void update_model(Trainer* t) noexcept nogil:
    cdef Pass* s = &t.step
    cdef Py_ssize_t n_outputs = s.given.n_outputs, most_tasks = n_outputs
    t.update_nanoseconds = cost_of_update(t)
    advance(&t.rule, t.rule.step + 1)
    if t.updating == DENSE:
        if s.plan.summing == BY_CLASS:
            most_tasks //= REGISTER_ROWS
        t.n_tasks = team.size(t.update_nanoseconds, most_tasks)
        run_stage(s, dense_update_task, t, t.n_tasks, t.n_tasks, t.update_nanoseconds)
        return
    if t.updating == TOUCHED_FEATURES:
        decay_batch(t, s.wave.first, s.wave.n_rows)
        scatter(&s.space.scatter)
    else:
        t.n_tasks = min(<Py_ssize_t>MAX_BLOCKS, 1 + n_outputs * s.given.x.n_features // UPDATE_TASK)
        run_tasks(sparse_update_task, t, t.n_tasks, t.update_nanoseconds)
    update_intercept(t, 0, n_outputs)


cdef int take_step(Trainer* t, Py_ssize_t first, Py_ssize_t n_rows, Record* record) except -1 nogil:
    """Train on one batch. Returns 0, with nothing updated, if its logits or loss are not finite."""
    cdef Pass* s = &t.step
    s.given.targets.scale = t.weight_scale / n_rows
    if t.updating == TOUCHED_FEATURES:  # whose scatter is the update, and must wait
        decay_batch(t, first, n_rows)
        run_wave(s, first, n_rows, True)
        t.n_blocks = s.wave.n_blocks
    else:
        t.n_blocks = run_pass(s, first, n_rows)
    cdef Tally tally = total_tally(s, t.n_blocks)
    cdef double loss = sum_lanes(value_of(tally.loss) + tally.non_finite)
    record.loss += loss * n_rows
    record.correct += sum_lanes(tally.correct) * n_rows
    record.mass += sum_lanes(tally.mass) * n_rows
    if not isfinite(loss):
        return 0
    update_model(t)
    return 1
