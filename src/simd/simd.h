/* Vector primitives, on the GCC/Clang vector extensions.
 *
 * REAL_BITS picks the float type and the compiler's flags pick the vector width, so the
 * Cython above this file is written once. Intrinsics appear only where the portable
 * spelling is slow. */
#ifndef SOFTMAX_EXT_SIMD_H
#define SOFTMAX_EXT_SIMD_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#ifdef __AVX2__
#include <immintrin.h>
#endif

#define PRIMITIVE static inline __attribute__((always_inline))

#if defined(__AVX512F__)
#define VECTOR_BITS 512
#define X86(op) BY_TYPE(_mm512_##op##_ps, _mm512_##op##_pd)
#elif defined(__AVX2__)
#define VECTOR_BITS 256
#define X86(op) BY_TYPE(_mm256_##op##_ps, _mm256_##op##_pd)
#else
#define VECTOR_BITS 128
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
#define N_REGISTERS 32
#else
#define N_REGISTERS 16
#endif

#if REAL_BITS == 32
#define BY_TYPE(narrow, wide) narrow
#else
#define BY_TYPE(narrow, wide) wide
#endif

#define LANES (VECTOR_BITS / REAL_BITS)
#if LANES == 2
#define LOG2_LANES 1
#define EACH_LANE(f, a, b) f(0, a, b), f(1, a, b)
#else
#define FOUR(f, i, a, b) f(i, a, b), f(i + 1, a, b), f(i + 2, a, b), f(i + 3, a, b)
#define EIGHT(f, i, a, b) FOUR(f, i, a, b), FOUR(f, i + 4, a, b)
#if LANES == 4
#define LOG2_LANES 2
#define EACH_LANE(f, a, b) FOUR(f, 0, a, b)
#elif LANES == 8
#define LOG2_LANES 3
#define EACH_LANE(f, a, b) EIGHT(f, 0, a, b)
#else
#define LOG2_LANES 4
#define EACH_LANE(f, a, b) EIGHT(f, 0, a, b), EIGHT(f, 8, a, b)
#endif
#endif

typedef BY_TYPE(float, double) real;
typedef BY_TYPE(double, float) other_real;
typedef real vec __attribute__((vector_size(VECTOR_BITS / 8)));
typedef real loose_vec __attribute__((vector_size(VECTOR_BITS / 8), aligned(sizeof(real))));
typedef BY_TYPE(uint32_t, uint64_t) bits __attribute__((vector_size(VECTOR_BITS / 8)));

#define LANE_VALUE(i, value, unused) value
#define LANE_NUMBER(i, unused1, unused2) i
PRIMITIVE vec splat(real x) { return (vec){EACH_LANE(LANE_VALUE, x, 0)}; }
PRIMITIVE vec lane_numbers(void) { return (vec){EACH_LANE(LANE_NUMBER, 0, 0)}; }
PRIMITIVE vec load(const real *p) { return *(const loose_vec *)p; }
PRIMITIVE void store(real *p, vec v) { *(loose_vec *)p = v; }

typedef float floats __attribute__((vector_size(4 * LANES), aligned(4)));
PRIMITIVE vec load_floats(const float *p) {
#if REAL_BITS == 64 && VECTOR_BITS > 128 /* GCC would convert the two halves apart */
    return X86(cvtps)(*(const floats *)p);
#else
    return __builtin_convertvector(*(const floats *)p, vec);
#endif
}
PRIMITIVE void store_floats(float *p, vec v) { *(floats *)p = __builtin_convertvector(v, floats); }
PRIMITIVE void prefetch(size_t address) { __builtin_prefetch((const void *)address, 0, 2); }
PRIMITIVE void prefetch_near(size_t address) { __builtin_prefetch((const void *)address, 0, 3); }

/* Its argument, hidden from the compiler, which then cannot vectorise or rearrange the loop
 * around it. */
PRIMITIVE ptrdiff_t keep_scalar(ptrdiff_t i) {
    __asm__("" : "+r"(i));
    return i;
}

/* Its argument, in a register. GCC would otherwise load it again for each multiply-add. */
PRIMITIVE vec held(vec v) {
#ifdef __AVX2__
    __asm__("" : "+v"(v));
#endif
    return v;
}

/* Comparisons are false for NaN. larger and smaller return b if either side is NaN. */
#if VECTOR_BITS == 512
typedef BY_TYPE(__mmask16, __mmask8) mask;
#define COMPARE BY_TYPE(_mm512_cmp_ps_mask, _mm512_cmp_pd_mask)
PRIMITIVE mask equal(vec a, vec b) { return COMPARE(a, b, _CMP_EQ_OQ); }
PRIMITIVE mask differ(vec a, vec b) { return COMPARE(a, b, _CMP_NEQ_UQ); }
PRIMITIVE mask less(vec a, vec b) { return COMPARE(a, b, _CMP_LT_OQ); }
PRIMITIVE vec choose(mask m, vec yes, vec no) { return X86(mask_blend)(m, no, yes); }
PRIMITIVE vec only(mask m, vec a) { return X86(maskz_mov)(m, a); }
PRIMITIVE vec add_where(mask m, vec a, vec b) { return X86(mask_add)(a, m, a, b); }
#else
typedef bits mask;
PRIMITIVE mask equal(vec a, vec b) { return (mask)(a == b); }
PRIMITIVE mask differ(vec a, vec b) { return (mask)(a != b); }
PRIMITIVE mask less(vec a, vec b) { return (mask)(a < b); }
PRIMITIVE vec choose(mask m, vec yes, vec no) {
#if VECTOR_BITS == 256
    return X86(blendv)(no, yes, (vec)m);
#else
    return (vec)((m & (bits)yes) | (~m & (bits)no));
#endif
}
PRIMITIVE vec only(mask m, vec a) { return (vec)(m & (bits)a); }
PRIMITIVE vec add_where(mask m, vec a, vec b) { return a + only(m, b); }
#endif

#if VECTOR_BITS > 128
PRIMITIVE vec larger(vec a, vec b) { return X86(max)(a, b); }
PRIMITIVE vec smaller(vec a, vec b) { return X86(min)(a, b); }
PRIMITIVE vec vsqrt(vec a) { return X86(sqrt)(a); }
#else
#define LANE_ROOT(i, a, unused) BY_TYPE(sqrtf, sqrt)(a[i])
PRIMITIVE vec larger(vec a, vec b) { return choose(less(b, a), a, b); }
PRIMITIVE vec smaller(vec a, vec b) { return choose(less(a, b), a, b); }
PRIMITIVE vec vsqrt(vec a) { return (vec){EACH_LANE(LANE_ROOT, a, 0)}; }
#endif

PRIMITIVE unsigned lane_bits(mask m) {
#if VECTOR_BITS == 512
    return m;
#elif VECTOR_BITS == 256
    return X86(movemask)((vec)m);
#else
    unsigned result = 0;
    for (int i = 0; i < LANES; i++) result |= (m[i] & 1) << i;
    return result;
#endif
}

PRIMITIVE mask first_lanes(ptrdiff_t n) {
#if VECTOR_BITS == 512
    return (mask)((1u << n) - 1);
#else
    return less(lane_numbers(), splat((real)n));
#endif
}

/* The first n >= 0 lanes, or all of them if n >= LANES. Memory past those is not touched. */
PRIMITIVE vec load_part(const real *p, ptrdiff_t n, real fill) {
    if (__builtin_expect(n >= LANES, 1)) return load(p);
#if VECTOR_BITS == 512
    return X86(mask_loadu)(splat(fill), first_lanes(n), p);
#elif VECTOR_BITS == 256
    return choose(first_lanes(n), X86(maskload)(p, (__m256i)first_lanes(n)), splat(fill));
#else
#define LANE_OR_FILL(i, p, n) i < n ? p[i] : fill
    return (vec){EACH_LANE(LANE_OR_FILL, p, n)};
#endif
}

/* load_part for n <= LANES / 2, filled with zeros. A masked load pays for every cache line that its
 * whole width covers. */
PRIMITIVE vec load_few(const real *p, ptrdiff_t n) {
#if VECTOR_BITS == 512
    return BY_TYPE(_mm512_zextps256_ps512(_mm256_maskz_loadu_ps(first_lanes(n), p)),
                   _mm512_zextpd256_pd512(_mm256_maskz_loadu_pd(first_lanes(n), p)));
#else
    return load_part(p, n, 0);
#endif
}

/* load_part from the other float type, filled with zeros. */
PRIMITIVE vec load_other(const other_real *p, ptrdiff_t n) {
#if VECTOR_BITS == 512 && REAL_BITS == 32
#define HALF(i) _mm512_cvtpd_ps(n >= LANES ? _mm512_loadu_pd(p + i) \
                                           : _mm512_maskz_loadu_pd(first_lanes(n) >> i, p + i))
    return _mm512_insertf32x8(_mm512_castps256_ps512(HALF(0)), HALF(8), 1);
#elif VECTOR_BITS == 512
    if (n >= LANES) return load_floats(p);
    return _mm512_cvtps_pd(_mm256_maskz_loadu_ps(first_lanes(n), p));
#elif VECTOR_BITS == 256 && REAL_BITS == 32
#define HALF(i) _mm256_cvtpd_ps(n >= LANES ? _mm256_loadu_pd(p + i) \
                                           : _mm256_maskload_pd(p + i, (__m256i){0, 1, 2, 3} < n - i))
    return _mm256_set_m128(HALF(4), HALF(0));
#elif VECTOR_BITS == 256
    if (n >= LANES) return load_floats(p);
    __m128i wanted = _mm_cmpgt_epi32(_mm_set1_epi32((int)n), _mm_setr_epi32(0, 1, 2, 3));
    return _mm256_cvtps_pd(_mm_maskload_ps(p, wanted));
#else
#define CONVERTED_LANE(i, p, n) i < n ? (real)p[i] : 0
    return (vec){EACH_LANE(CONVERTED_LANE, p, n)};
#endif
}

PRIMITIVE void store_part(real *p, vec v, ptrdiff_t n) {
    if (__builtin_expect(n >= LANES, 1)) return store(p, v);
#if VECTOR_BITS == 512
    X86(mask_storeu)(p, first_lanes(n), v);
#elif VECTOR_BITS == 256
    X86(maskstore)(p, (__m256i)first_lanes(n), v);
#else
    for (int i = 0; i < LANES - 1; i++)
        if (i < n) p[i] = v[i];
#endif
}

/* zip interleaves one half (0 or 1) of a with one half of b. unzip joins the even (0) or
 * odd (1) lanes of a to those of b. */
#ifdef __clang__
#define SHUFFLE(f, p, q) __builtin_shufflevector(a, b, EACH_LANE(f, p, q))
#else
#define SHUFFLE(f, p, q) __builtin_shuffle(a, b, (bits){EACH_LANE(f, p, q)})
#endif
#define ANY_SHUFFLE(f, p, q) \
    (p ? (q ? SHUFFLE(f, 1, 1) : SHUFFLE(f, 1, 0)) : (q ? SHUFFLE(f, 0, 1) : SHUFFLE(f, 0, 0)))
#define ZIPPED(i, p, q) ((i) / 2 + ((i) % 2 ? LANES + q * LANES / 2 : p * LANES / 2))
#define UNZIPPED(i, p, q) (2 * (i) + ((i) < LANES / 2 ? p : q))
PRIMITIVE vec zip_(vec a, int p, vec b, int q) { return ANY_SHUFFLE(ZIPPED, p, q); }
PRIMITIVE vec unzip(vec a, int p, vec b, int q) { return ANY_SHUFFLE(UNZIPPED, p, q); }

/* An unzip for stage 0, 1, ... of a square transpose or of horizontal sums. The first stages
 * unzip each 128-bit part by itself, and the rest unzip whole parts, since x86 has quicker
 * shuffles for those two than for any other. */
#define PART (128 / REAL_BITS)
#define IN_PART(i, p, q) ((i) / PART * PART + 2 * (i) % PART + p + 2 * (i) / PART % 2 * LANES)
#define OF_PARTS(i, p, q) (((i) / PART * 2 + p) * PART + (i) % PART)
PRIMITIVE vec deal(vec a, vec b, int parity, int stage) {
    if (1 << stage < PART) return parity ? SHUFFLE(IN_PART, 1, 0) : SHUFFLE(IN_PART, 0, 0);
    return parity ? SHUFFLE(OF_PARTS, 1, 0) : SHUFFLE(OF_PARTS, 0, 0);
}

#define MANTISSA_BITS BY_TYPE(23, 52)
#define EXPONENT_BIAS BY_TYPE(127, 1023)
#define TWO_TO_MANTISSA_BITS BY_TYPE(0x1p23f, 0x1p52)

/* The coefficients of 2^r, highest first, but for the constant, which is exactly 1. They are minimax
 * fits for |r| <= 1 / (2 STEPS), with the relative errors beside them. AVX-512 can look up 2^(i / STEPS)
 * in two registers with one shuffle, which saves it nearly half of the terms. */
#define STEPS (VECTOR_BITS == 512 ? 2 * LANES : 1)
#define STEP_POWER(i, first, unused) (real)exp2((double)(first + i) / STEPS)
static const real POWER_TERMS[] = {
#if VECTOR_BITS == 512 && REAL_BITS == 32 /* 5.4e-8 */
    0.2402270510704253f, 0.6931573406054407f
#elif VECTOR_BITS == 512 /* 7.0e-18 */
    0.00015403399937072401, 0.0013333818656128952, 0.009618129111441774, 0.055504108652115344,
    0.24022650695909933, 0.6931471805599468
#elif REAL_BITS == 32 /* 9.2e-8 */
    0.001326471979680821f, 0.009671513151641437f, 0.055507337678716406f, 0.24022242074212857f,
    0.6931469775819996f
#else /* 2.2e-16 */
    7.038195989895796e-09, 1.0208324305561623e-07, 1.3215653488976055e-06,
    1.5252659420058335e-05, 0.00015403529994484325, 0.001333355822581488,
    0.009618129107982924, 0.05550410866448172, 0.24022650695909104, 0.6931471805599492
#endif
};

/* Replaces up to four vectors x by 2^(x * rate), for results in range. Anything from
 * lowest = -EXPONENT_BIAS / rate down gives exactly 0, and NaN stays NaN. rate_error
 * is what rounding took from the rate, used if `corrects`. The vectors go through each stage
 * together, as one alone would leave the processor waiting on its chain.
 *
 * Adding `shifter` rounds the exponent to n, a multiple of 1 / STEPS, and leaves it in the low
 * bits. These index the table; or, with the bias, one shift makes 2^n of them. */
PRIMITIVE void powers_of_two(vec *x, int count, vec rate, int corrects, vec rate_error, vec lowest) {
    const real shifter = (real)1.5 * TWO_TO_MANTISSA_BITS / STEPS + EXPONENT_BIAS;
    vec shifted[4], r[4];
#define EACH for (int i = 0; i < count; i++)
    EACH x[i] = larger(lowest, x[i]);
    EACH shifted[i] = x[i] * rate + shifter;
#if VECTOR_BITS > 128 /* Clang would reuse the rounded product */
    EACH r[i] = X86(fmsub)(x[i], rate, shifted[i] - shifter);
#else
    EACH r[i] = x[i] * rate - (shifted[i] - shifter);
#endif
    if (corrects) EACH r[i] += x[i] * rate_error;
    EACH x[i] = splat(POWER_TERMS[0]);
    for (size_t j = 1; j < sizeof POWER_TERMS / sizeof(real); j++)
        EACH x[i] = x[i] * r[i] + POWER_TERMS[j];
#if VECTOR_BITS == 512 /* the tasks flush the subnormals that scalef gives at the low end */
    const vec low = {EACH_LANE(STEP_POWER, 0, 0)}, high = {EACH_LANE(STEP_POWER, LANES, 0)};
    EACH {
        vec step = X86(permutex2var)(low, (__m512i)shifted[i], high);
        x[i] = X86(scalef)(x[i] * (r[i] * step) + step, shifted[i] - shifter);
    }
#else
    EACH x[i] = (x[i] * r[i] + 1) * (vec)((bits)shifted[i] << MANTISSA_BITS);
#endif
}

/* log(1 + x) for finite x >= 0, to a few units in the last place; NaN stays NaN.
 * With 1 + x = 2^n (1 + f) and 1 + f within a factor √2 of 1, log(1 + f) is the Taylor
 * series of 2 atanh(f / (2 + f)). Where n is 0, f is x itself, so tiny x lose nothing. */
PRIMITIVE vec log_one_plus(vec x) {
    const real root_two = (real)1.4142135623730951;
    vec y = x + 1;
    bits n = ((bits)(y * root_two) >> MANTISSA_BITS) - EXPONENT_BIAS;
    mask reduced = less(splat(root_two), y);
    vec f = choose(reduced, (vec)((bits)y - (n << MANTISSA_BITS)) - 1, x);
    vec exponent = (vec)(n | (bits)splat(TWO_TO_MANTISSA_BITS)) - TWO_TO_MANTISSA_BITS;
    vec s = f / (f + 2), series = splat(0);
    for (int i = BY_TYPE(9, 19); i > 0; i -= 2) series = series * (s * s) + (real)2 / (real)i;
    return s * series + only(reduced, exponent) * (real)0.6931471805599453;
}

/* A whole vector from bfloat16, which is the top half of a float32. */
PRIMITIVE vec load_bfloats(const uint16_t *p) {
    typedef uint32_t words __attribute__((vector_size(4 * LANES)));
#define LANE_AT(i, p, unused) p[i]
    floats singles = (floats)((words){EACH_LANE(LANE_AT, p, 0)} << 16);
    return load_floats((const float *)&singles);
}

PRIMITIVE void load_halves(const uint16_t *source, real *target, ptrdiff_t n) {
    ptrdiff_t i = 0;
#ifdef __F16C__
    typedef real eight __attribute__((vector_size(REAL_BITS), aligned(sizeof(real))));
    for (; i + 8 <= n; i += 8) {
        __m256 singles = _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)(source + i)));
        *(eight *)(target + i) = __builtin_convertvector(singles, eight);
    }
#endif
    for (; i < n; i++) {
        uint32_t magnitude = source[i] & 0x7fff;
        uint32_t pattern = (magnitude << 13) + (magnitude >= 0x7c00 ? 224u << 23 : 112u << 23);
        float value;
        memcpy(&value, &pattern, sizeof value);
        if (magnitude < 0x400) value = (float)magnitude * 0x1p-24f; /* subnormal */
        target[i] = source[i] >> 15 ? -value : value;
    }
}

#endif
