# The k largest entries of a row, in order. Of equal entries, the earlier comes first.
# Needs: common, copying, tiles, exponentials.

cdef enum:
    COUNTED = 4 * LANES  # entries, up to which comparing every pair is quicker than merging
    ENTRY_SIZE = REAL_SIZE + 8


cdef struct Entries:
    real* values
    int64_t* indices


cdef inline Entries entries_from(Entries entries, Py_ssize_t i) noexcept nogil:
    return Entries(entries.values + i, entries.indices + i)


cdef inline void _move(Entries source, Py_ssize_t i, Entries target, Py_ssize_t j) noexcept nogil:
    target.values[j], target.indices[j] = source.values[i], source.indices[i]


cdef inline void _sort_by_counting(Entries source, Py_ssize_t n, Entries target) noexcept nogil:
    """An entry's place is the number of those that beat it, which takes no branch to find."""
    cdef Py_ssize_t start, stop, j
    cdef vec own, places, rival, one = splat(1)
    for start from 0 <= start < n by LANES:
        own, places, stop = load(source.values + start), splat(start), min(start + LANES, n)
        for j in range(start):
            places = add_where(less(splat(source.values[j]), own), places, -one)
        for j in range(start, stop):
            rival = splat(source.values[j])
            places = places + choose(
                equal(own, rival),
                choose(first_lanes(j - start + 1), splat(0), one),
                only(less(own, rival), one),
            )
        for j in range(stop, n):
            places = add_where(less(own, splat(source.values[j])), places, one)
        for j in range(start, stop):
            _move(source, j, target, <Py_ssize_t>lane(&places, j - start))


cdef void _merge_into(
    Entries first, Py_ssize_t n_first, Entries second, Py_ssize_t n_second, Py_ssize_t k,
    Entries spare,
) noexcept nogil:
    """Leave the best k of two sorted lists in the first."""
    cdef Py_ssize_t i = 0, j = 0, n = min(k, n_first + n_second)
    cdef bint overtakes
    cdef const int64_t* index
    cdef const real* value
    while i < n_first and j < n_second and i + j < n:
        overtakes = first.values[i] < second.values[j]
        value = second.values + j if overtakes else first.values + i
        index = second.indices + j if overtakes else first.indices + i
        spare.values[i + j], spare.indices[i + j] = value[0], index[0]
        i, j = i + 1 - overtakes, j + overtakes
    _copy(entries_from(first, i) if i < n_first else entries_from(second, j), n - i - j,
          entries_from(spare, i + j))
    _copy(spare, n, first)


cdef inline void _copy(Entries source, Py_ssize_t n, Entries target) noexcept nogil:
    memcpy(target.values, source.values, n * REAL_SIZE)
    memcpy(target.indices, source.indices, n * sizeof(int64_t))


cdef void _sort(Entries source, Py_ssize_t n, Py_ssize_t k, Entries target) noexcept nogil:
    """Put the best k of n entries in target. Both lists are overwritten as far as n."""
    cdef Py_ssize_t half = round_up(n // 2, LANES)
    if n <= COUNTED:
        _sort_by_counting(source, n, target)
        return
    _sort(source, half, k, target)
    _sort(entries_from(source, half), n - half, k, entries_from(target, half))
    _merge_into(target, min(half, k), entries_from(target, half), min(n - half, k), k, source)


cdef inline real _entry_price(
    const real* x, Py_ssize_t n, Py_ssize_t k, Entries peaks, Entries spare
) noexcept nogil:
    """A value that at least k entries reach, and seldom many more: the kth best of 2k groups."""
    cdef Py_ssize_t j, n_groups = round_up(2 * k, LANES)
    if n < 2 * n_groups:
        return -INFINITY
    for j from 0 <= j < n_groups by LANES:
        store(peaks.values + j, line_peak(x + j, n // n_groups, n_groups, load(x + j)))
    _sort(peaks, n_groups, k, spare)
    return spare.values[k - 1]


cdef void keep_best(
    const real* x, Py_ssize_t first, Py_ssize_t n, Py_ssize_t k, Entries best, Entries found,
    Entries spare,
) noexcept nogil:
    """Bring a row's best up to date with its n entries from `first` on, none of them NaN.

    `found` and `spare` are scratch, each for max(n, k) + LANES entries.
    """
    cdef real price = _entry_price(x, n, k, found, spare)
    cdef Py_ssize_t start, j, n_found = 0, n_ties_wanted = k
    cdef unsigned int bits
    cdef vec values
    if first >= k and best.values[k - 1] >= price:
        price, n_ties_wanted = best.values[k - 1], 0
    for start from 0 <= start < n by LANES:
        values = load_part(x + start, n - start, NAN)
        bits = lane_bits(less(splat(price), values))
        if n_found < n_ties_wanted:  # later ones would lose to those found
            bits |= lane_bits(equal(splat(price), values))
        while bits:
            j = start + lowest_bit(bits)
            found.values[n_found], found.indices[n_found] = x[j], first + j
            n_found += 1
            bits &= bits - 1
    _sort(found, n_found, k, spare)
    if first == 0:
        _copy(spare, min(n_found, k), best)
    else:
        _merge_into(best, min(first, k), spare, min(n_found, k), k, found)


cdef inline void sort_across(
    Tile tile, View x, Py_ssize_t k, vec* values, vec* classes
) noexcept nogil:
    """An insertion sort of short rows that lie across, which keeps k vectors and needs one more."""
    cdef Py_ssize_t i, j
    cdef vec value, number
    cdef mask rises
    for j in range(tile.n_classes):
        value, number = get(tile, x, 0, j, 0), splat(j)
        values[min(j, k)], classes[min(j, k)] = value, number
        for i in range(min(j, k) - 1, -1, -1):
            rises = less(values[i], value)
            values[i + 1] = choose(rises, values[i], values[i + 1])
            classes[i + 1] = choose(rises, classes[i], classes[i + 1])
            values[i] = choose(rises, value, values[i])
            classes[i] = choose(rises, number, classes[i])
