# A Hessian that is never formed: each product goes through a copy of its coefficients' columns.
#
# It costs two multiply-adds for each of their values, however many classes there are.
#
# Needs: common, rows, cache, curvature, dense_columns, sparse_columns.

cdef enum:
    MAX_COLUMN_TASKS = 64
    AHEAD = 6  # sparse columns to prefetch, since they lie where the processor could not guess
    CACHED_COLUMNS = 40  # of a dense block, which stay in L1 while every output uses them


cdef enum Sought:
    PRODUCT
    SUMS
    SQUARES


@cython.final
cdef class Columns:
    """X by column, within blocks of rows."""

    cdef list owner
    cdef Py_ssize_t n_rows, n_features, n_blocks, height
    cdef const real* dense  # NULL if it is sparse
    cdef const real* values
    cdef const int32_t* places
    cdef const int32_t* starts

    cdef inline const real* dense_block(self, Py_ssize_t block) noexcept nogil:
        return self.dense + block * (self.n_features + 1) * DENSE_HEIGHT

    cdef inline SparseColumn sparse_column(self, Py_ssize_t block, Py_ssize_t line) noexcept nogil:
        if line == self.n_features:
            return SparseColumn(NULL, NULL, self.height)
        cdef const int32_t* at = self.starts + block * self.n_features + line
        return SparseColumn(self.values + at[0], self.places + at[0], at[1] - at[0])


def copy_columns(Rows rows not None):
    """Sparse rows bring their own: `by_column`, in reals and 32-bit indices."""
    cdef Columns copy = Columns()
    copy.owner = [rows]
    cdef CRows x = unpack_rows(rows, copy.owner)
    if x.sparse:
        copy.height = rows.by_column.n_features
        copy.values = <real*>data_of(rows.by_column.values)
        copy.places = <int32_t*>data_of(rows.by_column.columns)
        copy.starts = <int32_t*>data_of(rows.by_column.starts)
    else:
        copy.height, copy.dense = DENSE_HEIGHT, in_blocks(x, copy.owner)
    copy.n_rows, copy.n_features = x.n_rows, x.n_features
    copy.n_blocks = ceil_div(x.n_rows, copy.height)
    return copy


@cython.final
cdef class ColumnCurvature(Curvature):
    cdef Columns columns
    cdef const Py_ssize_t* lines  # each coefficient's column
    cdef float* cache
    cdef Py_ssize_t n_classes, n_tasks, n_slices, stride
    cdef int most_threads
    cdef Sought sought
    cdef real* logits  # for each thread, (outputs, stride)
    cdef real* parts  # for each task, its rows' part of the result

    cdef inline SparseColumn column(self, Py_ssize_t block, Py_ssize_t c) noexcept nogil:
        return self.columns.sparse_column(block, self.lines[c])

    cdef void times_used(self, double* out) noexcept nogil:
        self.sum_parts(PRODUCT, out)

    cdef void moments(self, double* sums, double* squares) noexcept nogil:
        self.sum_parts(SUMS, sums)
        self.sum_parts(SQUARES, squares)

    cdef void sum_parts(self, Sought sought, double* out) noexcept nogil:
        cdef int n_threads = min(team.size(self.cost, self.n_tasks), self.most_threads)
        cdef Py_ssize_t task, c
        self.sought = sought
        team.run(column_task, <void*>self, self.n_tasks, n_threads, self.cost)
        memset(out, 0, self.n * sizeof(double))
        for task in range(self.n_tasks):
            for c in range(self.n):
                out[c] += self.parts[task * padded(self.n) + c]

    cdef void run(self, Py_ssize_t task, int thread) noexcept nogil:
        cdef real* logits = self.logits + thread * self.n_outputs * self.stride
        cdef real* out = self.parts + task * padded(self.n)
        cdef Py_ssize_t block, n = self.columns.n_blocks
        memset(out, 0, self.n * REAL_SIZE)
        for block in range(share(n, task, self.n_tasks), share(n, task + 1, self.n_tasks)):
            if self.sought == PRODUCT:
                self.combine(block, logits)
            self.weigh(block, logits)
            if self.sought == SQUARES:
                self.add_dots(block, logits, out, True)
            else:
                self.add_dots(block, logits, out, False)

    cdef void combine(self, Py_ssize_t block, real* logits) noexcept nogil:
        cdef Py_ssize_t i, k, p, start, stop
        cdef real* out
        memset(logits, 0, self.n_outputs * self.stride * REAL_SIZE)
        for i in range(self.n_slices):
            for k in range(self.n_outputs):
                start, stop = self.slice(self.used_starts + k, i)
                out = logits + k * self.stride
                if self.columns.dense != NULL:
                    combine_dense(
                        self.columns.dense_block(block), self.lines, self.used + start,
                        self.factors + start, stop - start, out,
                    )
                else:
                    for p in range(start, stop):
                        prefetch_sparse(self.column(block, self.used[min(p + AHEAD, stop - 1)]))
                        add_sparse(self.column(block, self.used[p]), self.factors[p], out)

    cdef inline (Py_ssize_t, Py_ssize_t) slice(
        self, const Py_ssize_t* ends, Py_ssize_t i
    ) noexcept nogil:
        """Of an output's coefficients, in whole vectors. Another's has much the same columns."""
        cdef Py_ssize_t n = ceil_div(ends[1] - ends[0], LANES)
        return (
            min(ends[0] + LANES * share(n, i, self.n_slices), ends[1]),
            min(ends[0] + LANES * share(n, i + 1, self.n_slices), ends[1]),
        )

    cdef void weigh(self, Py_ssize_t block, real* logits) noexcept nogil:
        """Multiply each row's logits by its Hessian, or replace them with that one's diagonal."""
        cdef Py_ssize_t i, k, n = self.n_outputs, n_classes = self.n_classes, stride = self.stride
        cdef Py_ssize_t first = block * self.columns.height
        cdef vec mass, p, u, mean, error
        cdef const float* cached
        cdef real* z
        for i from 0 <= i < self.columns.height by LANES:
            z = logits + i
            if first + i >= self.columns.n_rows:
                for k in range(n):
                    store(z + k * stride, splat(0))
                continue
            cached = cached_at(self.cache, n_classes, first + i)
            mass = cached_mass(cached, n_classes)
            mass = only(first_lanes(min(self.columns.n_rows - first - i, <Py_ssize_t>LANES)), mass)
            if n == 1 or self.sought != PRODUCT:
                for k in range(n):
                    p = cached_probability(cached, k)
                    p = p * complement(p, cached_others(cached, n_classes))
                    u = load(z) if self.sought == PRODUCT else splat(1)
                    store(z + k * stride, only(differ(mass, splat(0)), mass * p * u))
                continue
            mean = error = splat(0)
            for k in range(n):
                mean = mean + cached_probability(cached, k) * load(z + k * stride)
            for k in range(n):  # where a probability rounds to 1, the answer is all in this error
                error = error + cached_probability(cached, k) * (load(z + k * stride) - mean)
            for k in range(n):
                u = cached_probability(cached, k) * ((load(z + k * stride) - mean) - error)
                store(z + k * stride, only(differ(mass, splat(0)), mass * u))

    cdef inline void add_dots(
        self, Py_ssize_t block, const real* logits, real* out, bint squared
    ) noexcept nogil:
        cdef Py_ssize_t i, k, c, start, stop
        cdef const real* weights
        for i in range(self.n_slices):
            for k in range(self.n_outputs):
                start, stop = self.slice(self.starts + k, i)
                weights = logits + k * self.stride
                if self.columns.dense != NULL:
                    add_dense_dots(
                        self.columns.dense_block(block), self.lines + start, stop - start, weights,
                        out + start, squared,
                    )
                else:
                    for c in range(start, stop):
                        out[c] += sparse_dot(self.column(block, c), weights, squared)


cdef void column_task(void* shared, Py_ssize_t task, int thread) noexcept nogil:
    (<ColumnCurvature>shared).run(task, thread)


def from_columns(Columns x not None, cnp.ndarray cache, cnp.ndarray lines, cnp.ndarray starts):
    """For coefficients in these lines of theta, at the cache's probabilities."""
    cdef ColumnCurvature h = ColumnCurvature()
    h.cover(starts)
    h.owner += [cache, lines]
    h.columns, h.lines = x, <Py_ssize_t*>data_of(lines)
    h.cache, h.n_classes = <float*>data_of(cache), cached_classes(cache)
    h.cost = x.n_rows * h.n_outputs * SOFTMAX_COST
    cdef Py_ssize_t block, c
    if x.dense != NULL:
        h.cost += x.n_rows * h.n * (READ_COST if h.n_outputs == 1 else 4 * MULTIPLY_ADD_COST)
    else:
        for block in range(x.n_blocks):
            for c in range(h.n):
                if h.lines[c] < x.n_features:
                    h.cost += ROW_COST + h.column(block, c).n * SCATTER_COST
    h.n_tasks = h.n_slices = 1
    if x.dense != NULL and h.n > 2 * x.n_features:
        h.n_slices = max(min(x.n_features // CACHED_COLUMNS, h.n // (h.n_outputs * LANES)), 1)
    while 2 * h.n_tasks <= min(<double>x.n_blocks, MAX_COLUMN_TASKS, h.cost / WORTH_SHARING):
        h.n_tasks *= 2
    h.most_threads, h.stride = min(team.most(), h.n_tasks), padded(x.height)
    h.logits = allocate_reals(h.owner, h.most_threads * h.n_outputs * h.stride)
    h.parts = allocate_reals(h.owner, h.n_tasks * padded(h.n))
    return h
