// Vectors of W floats, on AVX-512 or AVX2. Tensors hold `real`, and all arithmetic is in float.
// Every width that a kernel is given is a multiple of 16.
#pragma once
#include <immintrin.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifdef __AVX512VNNI__
#define W 16
#define SIMD(name) _mm512_##name
#define LANES {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}
#else
#define W 8
#define SIMD(name) _mm256_##name
#define LANES {0, 1, 2, 3, 4, 5, 6, 7}
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#define MIN(a, b) ((a) < (b) ? (a) : (b))

typedef float floats __attribute__((vector_size(4 * W), aligned(4), may_alias));
typedef int32_t ints __attribute__((vector_size(4 * W), aligned(4), may_alias));
typedef long long bits __attribute__((vector_size(4 * W)));  // as the intrinsics take integers
#define AT(address) (*(floats *)(address))

INLINE floats splat(float x) { return SIMD(set1_ps)(x); }

#ifdef BFLOAT16
typedef uint16_t real;
typedef uint16_t halves __attribute__((vector_size(2 * W), aligned(2), may_alias));
typedef uint32_t naturals __attribute__((vector_size(4 * W)));  // whose sums may wrap, as a NaN's do
typedef long long half_bits __attribute__((vector_size(2 * W)));

INLINE floats load(const real *x) {
    return (floats)((ints)SIMD(cvtepu16_epi32)((half_bits) * (const halves *)x) << 16);
}
INLINE void store(real *y, floats x) {
#if W == 16 && defined(__AVX512BF16__)
    *(halves *)y = (halves)_mm512_cvtneps_pbh(x);
#else
    ints nearest = (ints)(((naturals)x + 0x7fff + ((naturals)x >> 16 & 1)) >> 16);
    *(halves *)y = __builtin_convertvector(nearest | (x != x), halves);  // all ones is a NaN
#endif
}
#else
typedef float real;
INLINE floats load(const real *x) { return AT(x); }
INLINE void store(real *y, floats x) { AT(y) = x; }
#endif

INLINE floats larger(floats a, floats b) { return SIMD(max_ps)(a, b); }

INLINE float sum(floats x) {
    UNROLLED for (int n = W / 2; n; n /= 2) x += __builtin_shuffle(x, (ints)LANES ^ n);
    return x[0];
}

INLINE float largest(floats x) {
    UNROLLED for (int n = W / 2; n; n /= 2) x = larger(x, __builtin_shuffle(x, (ints)LANES ^ n));
    return x[0];
}

// Lane n of the result is the sum of x[n]. It overwrites x.
INLINE floats sums(floats x[W]) {
    const ints even = (ints)LANES * 2;
    UNROLLED for (int count = W / 2; count; count /= 2)
        UNROLLED for (int n = 0; n < count; n++)
            x[n] = __builtin_shuffle(x[2 * n], x[2 * n + 1], even)
                 + __builtin_shuffle(x[2 * n], x[2 * n + 1], even + 1);
    return x[0];
}

// 2^n e^rest, with six terms of the series. x is held within 60 of zero, so that no later product
// is subnormal, which is slow. A NaN stays one.
INLINE floats exponential(floats x) {
    x = SIMD(min_ps)(splat(60), larger(splat(-60), x));
    ints n = (ints)SIMD(cvtps_epi32)(x * 1.44269504f);
    floats rest = x - __builtin_convertvector(n, floats) * 0.693147181f, series = splat(1.f / 720);
    const float terms[] = {1.f / 120, 1.f / 24, 1.f / 6, 1.f / 2, 1, 1};
    UNROLLED for (int term = 0; term < 6; term++) series = series * rest + terms[term];
    return series * (floats)((n + 127) << 23);
}
