# Draws the cells, or (row, class) pairs, that stand for all of them in the Hessian.
#
# A cell's chance is its curvature, times its class's rate and its row's norm. A row is drawn with
# the largest chance of its cells, and then each cell with what is left of its own.
#
# Needs: common, cache, statistics.

cdef enum:
    MAX_DRAWING_PARTS = 64
    # The parts take runs of rows in turn, so that they draw alike even if the rows are sorted.
    RUN_ROWS = 128
    RUNS_PER_PART = 8

# Adding an irrational number again and again, modulo 1, covers [0, 1) evenly and has no period.
cdef double GOLDEN = 0.6180339887498949
cdef double SILVER = 0.41421356237309515
# A boosted probability stays below this, so that it cannot outweigh the row's likeliest class.
cdef double MOST_BOOSTED = 0.25
# A cell whose chance is under the floor has it raised by at most this much. The far tail is then
# left out, which costs little, and no boost is large.
cdef double MOST_RAISED = 8


cdef struct Cell:
    int32_t k
    float weight, boost


cdef struct Drawn:
    Py_ssize_t position, n_cells


cdef struct Haul:
    # What one part has drawn, and where that goes in the whole.
    Drawn* rows
    Cell* cells
    Py_ssize_t n_rows, n_cells, first_row, first_cell


cdef struct Drawing:
    float* cache
    const real* norms  # NULL for ones
    const real* rates
    real floor
    Py_ssize_t n_rows, n_classes, n_parts, seed
    Py_ssize_t room  # for a part's cells
    Cell* scratch  # (threads, LANES, classes)
    Haul* hauls
    Py_ssize_t* rows
    Py_ssize_t* starts
    int32_t* classes
    float* weights
    float* boosts


cdef inline vec turned(vec fractions, double angle) noexcept nogil:
    fractions = fractions + splat(<real>angle)
    return fractions - only(less(splat(1), fractions), splat(1))


cdef inline vec dice(Py_ssize_t throw, double angle) noexcept nogil:
    """Numbers between 0 and 1, evenly spaced over the lanes."""
    cdef double turns = throw * angle
    return turned(lane_numbers() / splat(LANES), turns - <int64_t>turns)


cdef inline vec chance_of(
    const Drawing* d, vec p, vec others, vec size, Py_ssize_t k
) noexcept nogil:
    cdef vec chance = p * complement(p, others) * size * splat(d.rates[k])
    chance = larger(chance, smaller(chance * splat(<real>MOST_RAISED), splat(d.floor)))
    return smaller(chance, splat(1))


cdef inline unsigned int draw_tile(
    const Drawing* d, Py_ssize_t row, Cell* cells, int* counts
) noexcept nogil:
    """Return the lanes drawn, and put counts[i] cells in each one's line of `cells`."""
    cdef const float* cached = cached_at(d.cache, d.n_classes, row)
    cdef vec others = cached_others(cached, d.n_classes), mass = cached_mass(cached, d.n_classes)
    cdef vec size = only(first_lanes(min(d.n_rows - row, <Py_ssize_t>LANES)), mass)
    cdef vec p, chance, boost, weight, row_chance = splat(0), peak = splat(0), likeliest = splat(0)
    cdef Py_ssize_t k, throw = (row >> LOG2_LANES) + 7919 * d.seed
    cdef unsigned int drawn, bits, kept = 0
    cdef int i
    size = size * norms_at(d.norms, row, d.n_rows)
    for k in range(d.n_classes):
        p = cached_probability(cached, k)
        likeliest, peak = choose(less(peak, p), splat(k), likeliest), larger(peak, p)
        row_chance = larger(row_chance, chance_of(d, p, others, size, k))
    drawn = lane_bits(less(dice(throw, GOLDEN), row_chance)) & lane_bits(less(splat(0), size))
    if not drawn:
        return 0
    for i in range(LANES):
        counts[i] = 1
    cdef vec die = dice(throw, SILVER), least = splat(d.floor)
    for k in range(d.n_classes):
        p, die = cached_probability(cached, k), turned(die, GOLDEN)
        chance = smaller(p * splat(<real>(1 / MOST_BOOSTED)), splat(1)) * row_chance
        chance = larger(chance, chance_of(d, p, others, size, k))
        bits = drawn & lane_bits(less(die * row_chance, chance))
        bits &= lane_bits(differ(likeliest, splat(k)))
        if bits:
            kept |= bits  # the likeliest cell alone has no curvature
            boost = splat(1) / larger(chance, least)
            weight = mass * p * boost
        while bits:
            i, bits = lowest_bit(bits), bits & (bits - 1)
            cells[i * d.n_classes + counts[i]] = Cell(k, lane(&weight, i), lane(&boost, i))
            counts[i] += 1
    boost = splat(1) / larger(row_chance, least)
    weight = mass * peak * boost
    bits = kept
    while bits:
        i, bits = lowest_bit(bits), bits & (bits - 1)
        k = <Py_ssize_t>lane(&likeliest, i)
        cells[i * d.n_classes] = Cell(k, lane(&weight, i), lane(&boost, i))
    return kept


cdef void draw_task(void* shared, Py_ssize_t part, int thread) noexcept nogil:
    cdef const Drawing* d = <Drawing*>shared
    cdef Cell* cells = d.scratch + thread * LANES * d.n_classes
    cdef Haul haul = d.hauls[part]
    cdef Py_ssize_t run, row, i, c, between_runs = d.n_parts * RUN_ROWS
    cdef int counts[LANES]
    cdef unsigned int bits
    for run from part * RUN_ROWS <= run < d.n_rows by between_runs:
        for row from run <= row < min(run + RUN_ROWS, d.n_rows) by LANES:
            bits = draw_tile(d, row, cells, counts)
            while bits:
                i, bits = lowest_bit(bits), bits & (bits - 1)
                if haul.n_cells + counts[i] > d.room:
                    d.hauls[part].n_cells = d.n_rows * d.n_classes  # too many
                    return
                for c in range(counts[i]):
                    haul.cells[haul.n_cells + c] = cells[i * d.n_classes + c]
                haul.rows[haul.n_rows] = Drawn(row + i, counts[i])
                haul.n_rows, haul.n_cells = haul.n_rows + 1, haul.n_cells + counts[i]
    d.hauls[part] = haul


cdef void deliver_task(void* shared, Py_ssize_t part, int thread) noexcept nogil:
    cdef const Drawing* d = <Drawing*>shared
    cdef Haul haul = d.hauls[part]
    cdef Py_ssize_t i, at = haul.first_cell
    for i in range(haul.n_rows):
        d.rows[haul.first_row + i], d.starts[haul.first_row + i] = haul.rows[i].position, at
        at += haul.rows[i].n_cells
    for i in range(haul.n_cells):
        at = haul.first_cell + i
        d.classes[at], d.weights[at] = haul.cells[i].k, haul.cells[i].weight
        d.boosts[at] = haul.cells[i].boost


def draw_cells(
    cnp.ndarray cache, Py_ssize_t n_rows, rates, *, norms, double floor, Py_ssize_t seed,
    double most,
):
    """Cells whose boosts are at most 1 / floor; or None, if they are over about `most`."""
    cdef list owner = []
    cdef Drawing d
    d.cache, d.n_rows, d.n_classes = <float*>data_of(cache), n_rows, cached_classes(cache)
    d.rates, d.norms = as_reals(rates, owner), as_reals(norms, owner)
    d.floor, d.seed = <real>floor, seed
    d.n_parts = min(<Py_ssize_t>MAX_DRAWING_PARTS, 1 + n_rows // (RUNS_PER_PART * RUN_ROWS))
    d.room = <Py_ssize_t>(1.25 * most / d.n_parts)
    cdef double nanoseconds = n_rows * (ROW_OVERHEAD + d.n_classes) * LOSS_COST
    cdef int n_threads = team.size(nanoseconds, d.n_parts)
    d.scratch = <Cell*>allocate(owner, n_threads * LANES * d.n_classes * sizeof(Cell))
    d.hauls = <Haul*>allocate(owner, d.n_parts * sizeof(Haul))
    cdef Py_ssize_t part, room_rows = min(d.room // 2, n_rows // d.n_parts + RUN_ROWS)
    cdef Drawn* drawn = <Drawn*>allocate(owner, d.n_parts * room_rows * sizeof(Drawn))
    cdef Cell* kept = <Cell*>allocate(owner, d.n_parts * d.room * sizeof(Cell))
    for part in range(d.n_parts):
        d.hauls[part] = Haul(drawn + part * room_rows, kept + part * d.room, 0, 0, 0, 0)
    with nogil:
        team.run(draw_task, &d, d.n_parts, n_threads, nanoseconds)

    cdef Py_ssize_t n_drawn = 0, n_cells = 0
    for part in range(d.n_parts):
        d.hauls[part].first_row, d.hauls[part].first_cell = n_drawn, n_cells
        n_drawn, n_cells = n_drawn + d.hauls[part].n_rows, n_cells + d.hauls[part].n_cells
    if n_cells > most or n_cells >= n_rows * d.n_classes:
        return None
    cells = Cells(
        rows=new_vector(n_drawn, cnp.NPY_INTP),
        starts=new_vector(n_drawn + 1, cnp.NPY_INTP),
        classes=new_vector(n_cells, cnp.NPY_INT32),
        weights=new_vector(n_cells, cnp.NPY_FLOAT32),
        boosts=new_vector(n_cells, cnp.NPY_FLOAT32),
    )
    d.rows, d.starts = <Py_ssize_t*>data_of(cells.rows), <Py_ssize_t*>data_of(cells.starts)
    d.classes, d.weights = <int32_t*>data_of(cells.classes), <float*>data_of(cells.weights)
    d.boosts, d.starts[n_drawn] = <float*>data_of(cells.boosts), n_cells
    with nogil:
        run_tasks(deliver_task, &d, d.n_parts, n_cells * COPY_COST)
    return cells


cdef object new_vector(cnp.npy_intp size, int type):
    return cnp.PyArray_EMPTY(1, &size, type, 0)
