# The primitives of simd.h. Cython is told that `real` and `vec` are doubles, which lets it
# pass their arithmetic through to C. Use splat() or <real> on literals, or C widens them.

cdef extern from "simd/simd.h" nogil:
    ctypedef double real
    ctypedef double other_real
    ctypedef double vec
    ctypedef int mask

    enum:
        LANES
        LOG2_LANES
        N_REGISTERS
        REAL_BITS
        EXPONENT_BIAS

    vec splat(real x)
    vec lane_numbers()
    vec load(const real* p)
    vec load_few(const real* p, Py_ssize_t n)
    vec load_part(const real* p, Py_ssize_t n, real fill)
    vec load_other(const other_real* p, Py_ssize_t n)
    vec load_bfloats(const unsigned short* p)
    void load_halves(const unsigned short* source, real* target, Py_ssize_t n)
    void store(real* p, vec v)
    void store_part(real* p, vec v, Py_ssize_t n)
    vec load_floats(const float* p)
    void store_floats(float* p, vec v)
    void prefetch(size_t address)  # into L2
    void prefetch_near(size_t address)  # into L1
    vec held(vec v)
    Py_ssize_t keep_scalar(Py_ssize_t i)

    mask first_lanes(Py_ssize_t n)
    unsigned int lane_bits(mask m)
    int lowest_bit "__builtin_ctz"(unsigned int bits)
    mask equal(vec a, vec b)
    mask differ(vec a, vec b)
    mask less(vec a, vec b)
    vec choose(mask m, vec yes, vec no)
    vec only(mask m, vec a)
    vec add_where(mask m, vec a, vec b)
    vec larger(vec a, vec b)
    vec smaller(vec a, vec b)

    vec zip_(vec a, int a_half, vec b, int b_half)
    vec unzip(vec a, int a_parity, vec b, int b_parity)
    vec deal(vec a, vec b, int parity, int stage)

    vec vsqrt(vec a)
    void powers_of_two(vec* x, int count, vec rate, bint corrects, vec rate_error, vec lowest)
    vec log_one_plus(vec x)
