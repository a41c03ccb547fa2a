// y = x Wᵀ + b in int8. It quantizes each row of x, multiplies, and scales the result in one call.
// W is packed as [outputs / PANEL, inputs / 4, PANEL, 4].
#include "vectors.h"

// A tile of y, which stays in registers, has ROWS rows of VECTORS vectors.
#if W == 16
enum { ROWS = 6, VECTORS = 4 };
#else
enum { ROWS = 4, VECTORS = 2 };
#endif
enum { PANEL = VECTORS * W, BLOCK = 32 * ROWS, ZERO = 128 };

long int8_panel(void) { return PANEL; }

// To each lane, `dot` adds four products of an unsigned byte and a weight.
#if W == 16 || defined(__AVXVNNI__)
long int8_weight_levels(void) { return 127; }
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
long int8_weight_levels(void) { return 63; }  // two products are summed in 16 bits
INLINE ints dot(ints total, ints bytes, ints weights) {
    bits pairs = _mm256_maddubs_epi16((bits)bytes, (bits)weights);
    bits fours = _mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
    __asm__("vpaddd %1, %0, %0" : "+x"(total) : "x"(fours));
    return total;
}
#endif

// Returns the size of a level, which is NaN unless all of the row is finite.
INLINE float quantize(uint8_t *bytes, const real *x, const float *shrink, long width) {
    floats most = splat(1e-30f), poison = {0};
    for (long i = 0; i < width; i += W) {
        floats smooth = load(x + i) * AT(shrink + i);
        most = larger(most, (floats)((ints)smooth & INT32_MAX));
        poison = (floats)((ints)poison | (smooth != smooth));
    }
    float step = largest(most) / 127 + sum(poison), inverse = 1 / step;
    for (long i = 0; i < width; i += W) {
        floats scaled = load(x + i) * AT(shrink + i) * inverse;
        bits levels = (bits)((ints)SIMD(cvtps_epi32)(scaled) + ZERO);
#if W == 16
        _mm_storeu_si128((__m128i *)(bytes + i), _mm512_cvtepi32_epi8(levels));
#else
        __m128i low = _mm256_castsi256_si128(levels), high = _mm256_extracti128_si256(levels, 1);
        __m128i words = _mm_packs_epi32(low, high);
        _mm_storel_epi64((__m128i *)(bytes + i), _mm_packus_epi16(words, words));
#endif
    }
    return step;
}

// `offset` takes ZERO out again. It, `scale` and `bias` are padded to whole panels. `bytes` and
// `step` are scratch, with room for the rows and ROWS more.
void int8_linear(real *y, const real *x, uint8_t *bytes, float *step, const float *shrink,
                 const int8_t *packed, const int32_t *offset, const float *scale, const float *bias,
                 long rows, long inputs, long outputs) {
#pragma omp parallel
    {
#pragma omp for
        for (long t = 0; t < rows; t++)
            step[t] = quantize(bytes + t * inputs, x + t * inputs, shrink, inputs);

#pragma omp for collapse(2) schedule(guided) nowait
        for (long block = 0; block < rows; block += BLOCK)
            for (long o = 0; o < outputs; o += PANEL)
                for (long t = block; t < MIN(rows, block + BLOCK); t += ROWS) {
                    const int8_t *panel = packed + o * inputs;
                    // Each tile fetches a part of the next panel.
                    const int8_t *next = panel + PANEL * inputs + t / ROWS * 64 % (4 * PANEL);
                    ints total[ROWS][VECTORS];
                    UNROLLED for (int r = 0; r < ROWS; r++)
                        UNROLLED for (int v = 0; v < VECTORS; v++)
                            total[r][v] = *(const ints *)(offset + o + v * W);
                    for (long i = 0; i < inputs; i += 4) {
                        const ints *weights = (const ints *)(panel + i * PANEL);
                        __builtin_prefetch(next + i * PANEL, 0, 2);
                        UNROLLED for (int r = 0; r < ROWS; r++) {
                            int32_t four;
                            memcpy(&four, bytes + (t + r) * inputs + i, 4);
                            UNROLLED for (int v = 0; v < VECTORS; v++)
                                total[r][v] = dot(total[r][v], (ints){0} + four, weights[v]);
                        }
                    }
                    UNROLLED for (int r = 0; r < ROWS; r++)
                        UNROLLED for (int v = 0; v < VECTORS; v++) {
                            long at = o + v * W;
                            if (t + r >= rows || at >= outputs) continue;
                            floats levels = __builtin_convertvector(total[r][v], floats);
                            store(y + (t + r) * outputs + at,
                                  levels * AT(scale + at) * step[t + r] + AT(bias + at));
                        }
                }
    }
}
