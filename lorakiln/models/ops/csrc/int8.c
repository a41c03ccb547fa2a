// y = x Wᵀ + b in int8. It quantizes each row of x, multiplies, and scales the result in one call.
// W is packed as [outputs / PANEL, inputs / 4, PANEL, 4].
#include "vectors.h"

// A tile of y, which stays in registers, has ROWS rows of VECTORS vectors.
enum { ROWS = 6, VECTORS = W / 4 };
enum { PANEL = VECTORS * W, BLOCK = 32 * ROWS, ZERO = 128, RADIX = 128, INPUT_GROUP = 32 };
#define GROUP_OF(inputs) MIN((inputs) & -(inputs), INPUT_GROUP)

long int8_panel(void) { return PANEL; }

// To each lane, `dot` adds four products of an unsigned byte and a weight.
#if W == 16 || defined(__AVXVNNI__)
enum { NARROW = 0 };
INLINE ints dot(ints total, ints bytes, ints weights) {
    // With the intrinsic, gcc copies each total to another register and back.
#if W == 16
    __asm__("vpdpbusd %2, %1, %0" : "+v"(total) : "v"(bytes), "v"(weights));
#else
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(total) : "x"(bytes), "x"(weights));
#endif
    return total;
}
#else
enum { NARROW = 1 };
INLINE ints dot(ints total, ints bytes, ints weights) {
    bits pairs = _mm256_maddubs_epi16((bits)bytes, (bits)weights);
    bits fours = _mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
    __asm__("vpaddd %1, %0, %0" : "+x"(total) : "x"(fours));
    return total;
}
#endif

// Without VNNI, widening takes as long as multiplying, so a group's products are summed in 16 bits.
// Each half of a lane sums half of the group. That may wrap on the way, but by Cauchy-Schwarz the
// result fits, since those inputs' norm is at most INPUT_NORM, and ops/int8.py bounds the weights'.
long int8_is_narrow(void) { return NARROW; }
enum { INPUT_NORM = 264 };

INLINE ints narrow_dot(ints total, ints bytes, ints weights) {
    bits pairs = SIMD(maddubs_epi16)((bits)bytes, (bits)weights);
    __asm__("vpaddw %1, %0, %0" : "+v"(total) : "v"(pairs));
    return total;
}

// Returns the largest norm of the inputs that are summed together, in units of `step`.
INLINE float largest_norm(const real *x, const float *shrink, float step, long width) {
    floats most = {0};
    for (long first = 0, group = GROUP_OF(width); first < width; first += group) {
        floats squares = {0};
        for (long i = first; i < first + group; i += W) {
            floats scaled = load(x + i) * AT(shrink + i) * (1 / step);
            squares += scaled * scaled;
        }
        squares += __builtin_shuffle(squares, (ints)LANES ^ 1);
        most = larger(most, squares + __builtin_shuffle(squares, (ints)LANES ^ 4));
    }
    return __builtin_sqrtf(largest(most));
}

// Stores whole numbers as unsigned bytes, with `zero` added.
INLINE void store_levels(uint8_t *bytes, ints signed_levels, int zero) {
    bits levels = (bits)(signed_levels + zero);
#if W == 16
    _mm_storeu_si128((__m128i *)bytes, _mm512_cvtepi32_epi8(levels));
#else
    __m128i low = _mm256_castsi256_si128(levels), high = _mm256_extracti128_si256(levels, 1);
    __m128i words = _mm_packs_epi32(low, high);
    _mm_storel_epi64((__m128i *)bytes, _mm_packus_epi16(words, words));
#endif
}

// Returns the size of a level, which is NaN unless all of the row is finite. A second digit, in the
// next row of `bytes`, has what the first has rounded off.
INLINE float quantize(uint8_t *bytes, const real *x, const float *shrink, long width, int digits) {
    const int zero = ZERO / digits;
    floats most = splat(1e-30f), poison = {0};
    for (long i = 0; i < width; i += W) {
        floats smooth = load(x + i) * AT(shrink + i);
        most = larger(most, (floats)((ints)smooth & INT32_MAX));
        poison = (floats)((ints)poison | (smooth != smooth));
    }
    float step = largest(most) / (zero - 1) + sum(poison);
    if (NARROW && digits == 1) {
        float excess = largest_norm(x, shrink, step, width) / INPUT_NORM;
        if (excess > 1) step *= excess;
    }
    float inverse = 1 / step;
    for (long i = 0; i < width; i += W) {
        floats scaled = load(x + i) * AT(shrink + i) * inverse;
        ints levels = (ints)SIMD(cvtps_epi32)(scaled);
        store_levels(bytes + i, levels, zero);
        if (digits == 2) {
            floats rest = (scaled - __builtin_convertvector(levels, floats)) * (float)RADIX;
            store_levels(bytes + width + i, (ints)SIMD(cvtps_epi32)(rest), zero);
        }
    }
    return digits == 2 ? step / RADIX : step;
}

// `scale` is [panels, groups of inputs, PANEL], and `bias` is padded to whole panels. `offset` takes
// the zero out again: in levels, if NARROW for each half of each group, or with two digits as a float.
// `bytes` and `step` are scratch, with room for all digits and ROWS more.
#define PARAMETERS                                                                                 \
    real *y, const real *x, uint8_t *bytes, float *step, const float *shrink,                      \
        const int8_t *packed, const int32_t *offset, const float *scale, const float *bias,        \
        long rows, long inputs, long outputs
#define ARGUMENTS y, x, bytes, step, shrink, packed, offset, scale, bias, rows, inputs, outputs

// Multiplies `height` rows of bytes, from the t-th on, by the panel that starts at output o.
INLINE void tile(PARAMETERS, long t, long o, int height, int digits) {
    const int8_t *panel = packed + o * inputs;
    // Each tile fetches a part of the next panel, which only slows a lone row.
    const int8_t *next = panel + PANEL * inputs + t / height * 64 % (4 * PANEL);
    const int narrow = NARROW && digits == 1, grouped = NARROW || digits == 2;
    long group = grouped ? GROUP_OF(inputs) : inputs, first = 0, at = o * (inputs / group);
    floats product[ROWS][VECTORS];
    ints wide[ROWS][VECTORS];
    UNROLLED for (int r = 0; r < height; r += digits)
        UNROLLED for (int v = 0; v < VECTORS; v++)
            if (digits == 2) product[r][v] = AT(offset + o + v * W);
            else wide[r][v] = (ints){0};
    do {
        ints total[ROWS][VECTORS];
        UNROLLED for (int r = 0; r < height; r++)
            UNROLLED for (int v = 0; v < VECTORS; v++)
                if (digits == 2) total[r][v] = (ints){0};
                else total[r][v] = *(const ints *)(offset + at + v * W);
        for (long i = first; i < first + group; i += 4) {
            const ints *weights = (const ints *)(panel + i * PANEL);
            if (height > digits) __builtin_prefetch(next + i * PANEL, 0, 2);
            UNROLLED for (int r = 0; r < height; r++) {
                int32_t four;
                memcpy(&four, bytes + (t + r) * inputs + i, 4);
                UNROLLED for (int v = 0; v < VECTORS; v++)
                    if (narrow) total[r][v] = narrow_dot(total[r][v], (ints){0} + four, weights[v]);
                    else total[r][v] = dot(total[r][v], (ints){0} + four, weights[v]);
            }
        }
        UNROLLED for (int r = 0; r < height; r += digits)
            UNROLLED for (int v = 0; v < VECTORS; v++)
                if (digits == 2) {
                    ints both = total[r][v] * RADIX + total[r + 1][v];
                    product[r][v] += __builtin_convertvector(both, floats) * AT(scale + at + v * W);
                } else if (narrow) {
                    wide[r][v] += (ints)SIMD(madd_epi16)((bits)total[r][v], SIMD(set1_epi16)(1));
                } else {
                    wide[r][v] = total[r][v];
                }
        first += group, at += PANEL;
    } while (grouped && first < inputs);
    UNROLLED for (int r = 0; r < height; r += digits)
        UNROLLED for (int v = 0; v < VECTORS; v++) {
            long column = o + v * W, row = (t + r) / digits;
            if (digits == 1)
                product[r][v] = __builtin_convertvector(wide[r][v], floats) * AT(scale + column);
            if (row < rows && column < outputs)
                store(y + row * outputs + column, product[r][v] * step[row] + AT(bias + column));
        }
}

INLINE void linear(PARAMETERS, int digits) {
    const int height = NARROW && digits == 2 ? 4 : ROWS;  // there `dot` needs one more register
#pragma omp for
    for (long t = 0; t < rows; t++)
        step[t] = quantize(bytes + t * digits * inputs, x + t * inputs, shrink, inputs, digits);

#pragma omp for collapse(2) schedule(guided) nowait
    for (long block = 0; block < rows * digits; block += BLOCK)
        for (long o = 0; o < outputs; o += PANEL)
            for (long t = block; t < MIN(rows * digits, block + BLOCK); t += height)
                if (t + digits == rows * digits) tile(ARGUMENTS, t, o, digits, digits);
                else tile(ARGUMENTS, t, o, height, digits);
}

void int8_linear(PARAMETERS) {
#pragma omp parallel
    linear(ARGUMENTS, 1);
}

// Gives W a scale for each group of inputs, and x two digits, which takes twice the products but no
// more reading of W. A digit is at most 128, so weights may have 127 levels on any CPU.
void int8_fine_linear(PARAMETERS) {
#pragma omp parallel
    linear(ARGUMENTS, 2);
}
