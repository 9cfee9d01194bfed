# Reading, writing and reducing a *tile*: up to LANES rows.
#
# Anything known per row is a vec with one lane for each row. The rows themselves lie one
# of two ways. *Along*: each row is contiguous and is its own line of vectors. *Across*:
# each vector holds one class of all the rows, and the tile is a single line. A View's stride
# leads to the next row (along) or class (across). `across` is a constant wherever these
# routines are inlined, so each formula serves both at full speed.
#
# A loop over a short line costs as much to start as to run, so the costly loops take a BAND
# of lines at once: rows of one tile, or neighbouring tiles that lie across.
#
# Needs: common, copying.

cdef struct Tile:
    Py_ssize_t n_rows
    Py_ssize_t n_classes
    bint across


cdef enum:
    BAND = 4  # lines that go through a loop abreast
    RUN = 32  # vectors added plainly before the sum is compensated
    LONG_ROW = 12 * LANES  # from which it pays to keep vectors within cache lines


cdef inline vec below(vec x, vec peak) noexcept nogil:
    """x - peak, but 0 where they are the same infinity."""
    return only(differ(x, peak), x - peak)


cdef inline vec weigh(vec weight, vec x) noexcept nogil:
    """weight * x, but 0 for no weight whatever x is."""
    return only(differ(weight, splat(0)), weight * x)


cdef inline Py_ssize_t n_lines(Tile tile) noexcept nogil:
    return 1 if tile.across else tile.n_rows


cdef inline Py_ssize_t n_vectors(Tile tile) noexcept nogil:
    return tile.n_classes if tile.across else <size_t>(tile.n_classes + LANES - 1) // LANES


cdef inline vec get(Tile tile, View x, Py_ssize_t line, Py_ssize_t j, real fill) noexcept nogil:
    if tile.across:
        return load(x.data + j * x.stride + line * LANES)
    return load_part(x.data + line * x.stride + j * LANES, tile.n_classes - j * LANES, fill)


cdef inline real* whole_at(Tile tile, View x, Py_ssize_t line, Py_ssize_t j) noexcept nogil:
    """Where vector j is, which must not be a line's last."""
    return x.data + (j * x.stride + line * LANES if tile.across else line * x.stride + j * LANES)


cdef inline void put(Tile tile, View x, Py_ssize_t line, Py_ssize_t j, vec v) noexcept nogil:
    if tile.across:
        store(x.data + j * x.stride + line * LANES, v)
    else:
        store_part(x.data + line * x.stride + j * LANES, v, tile.n_classes - j * LANES)


cdef inline vec for_line(Tile tile, const vec* per_row, Py_ssize_t line) noexcept nogil:
    return per_row[0] if tile.across else splat(lane(per_row, line))


cdef inline vec per_row(Tile tile, vec* lines, bint take_max) noexcept nogil:
    """Reduce one vector for each line to one lane for each row."""
    cdef Py_ssize_t i
    if tile.across:
        return lines[0]
    for i in range(tile.n_rows, LANES):
        lines[i] = lines[0]
    return max_each(lines) if take_max else sum_each(lines)


cdef inline Py_ssize_t to_boundary(const real* p) noexcept nogil:
    """Entries from p to the next aligned vector, from 1 to LANES."""
    return LANES - <size_t>p // REAL_SIZE % LANES


cdef inline vec first_classes(Tile tile) noexcept nogil:
    return splat(0) if tile.across else lane_numbers()


cdef inline vec class_step(Tile tile) noexcept nogil:
    return splat(1 if tile.across else LANES)


cdef inline bint all_finite(vec v, Py_ssize_t n) noexcept nogil:
    return lane_bits(differ(v - v, splat(0))) & ((1U << n) - 1) == 0


cdef inline Py_ssize_t rows_abreast(Tile tile) noexcept nogil:
    """How many of the first rows of a tile that lies along go BAND at a time."""
    return tile.n_rows & -BAND if not tile.across and tile.n_classes < LONG_ROW else 0


cdef inline vec _term(const real* x, const real* y, bint with_y) noexcept nogil:
    return load(x) * load(y) if with_y else load(x)


cdef inline vec _last_term(Tile tile, View x, View y, bint with_y, Py_ssize_t line) noexcept nogil:
    cdef Py_ssize_t last = n_vectors(tile) - 1
    cdef vec term = get(tile, x, line, last, 0)
    return term * get(tile, y, line, last, 0) if with_y else term


cdef inline void _sum_abreast(
    Tile tile, View x, View y, bint with_y, Py_ssize_t line, vec* sums
) noexcept nogil:
    """BAND rows, which are too short to need compensating."""
    cdef vec runs[BAND]
    cdef Py_ssize_t j
    cdef int i
    for i in range(BAND):
        runs[i] = _last_term(tile, x, y, with_y, line + i)
    for j in range(n_vectors(tile) - 1):
        for i in range(BAND):
            runs[i] = runs[i] + _term(
                whole_at(tile, x, line + i, j), whole_at(tile, y, line + i, j), with_y
            )
    for i in range(BAND):
        sums[line + i] = runs[i]


cdef inline vec _sum_line(Tile tile, View x, View y, bint with_y, Py_ssize_t line) noexcept nogil:
    cdef Sum total = empty_sum()
    cdef vec run = _last_term(tile, x, y, with_y, line)
    cdef Py_ssize_t j, last = n_vectors(tile) - 1
    for j in range(last):
        run = run + _term(whole_at(tile, x, line, j), whole_at(tile, y, line, j), with_y)
        if <size_t>j % RUN == RUN - 1:
            add_to(&total, run)
            run = splat(0)
    return run if last < RUN else value_of(total) + run


cdef inline vec sum_products(Tile tile, View x, View y, bint with_y) noexcept nogil:
    """Each row's sum of x * y, or of x alone."""
    cdef vec sums[LANES + BAND]
    cdef Py_ssize_t i
    for i from 0 <= i < rows_abreast(tile) by BAND:
        _sum_abreast(tile, x, y, with_y, keep_scalar(i), sums)
    for i in range(rows_abreast(tile), n_lines(tile)):
        sums[i] = _sum_line(tile, x, y, with_y, i)
    return per_row(tile, sums, False)
