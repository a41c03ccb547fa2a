// The thin products of ops/lora.py. A token has gains for all k components of its chunk, and most
// are zero: these kernels go through the components in groups, and skip a group that is all zero.
#include "vectors.h"

enum { GROUP = 4 };

// Past the last component, a group is filled with zeros. Returns whether any is not zero.
INLINE int read_group(float group[GROUP], const float *row, long first, long components) {
    int any = 0;
    UNROLLED for (int g = 0; g < GROUP; g++) {
        group[g] = first + g < components ? row[first + g] : 0;
        any |= group[g] != 0;
    }
    return any;
}

INLINE const real *factor(const real *factors, long stride, long chunk, long k, long components) {
    return factors + (chunk * components + MIN(k, components - 1)) * stride;
}

// hidden[t, k] = gains[t, k] * (x[t] . factors[c, k]), where c is the chunk of token t.
void lora_shrink(float *hidden, const real *x, const real *factors, long stride, const float *gains,
                 long chunks, long tokens, long components, long width) {
#pragma omp parallel for
    for (long t = 0; t < chunks * tokens; t++)
        for (long k = 0; k < components; k += GROUP) {
            float gain[GROUP];
            floats total[GROUP] = {0};
            if (read_group(gain, gains + t * components, k, components))
                for (long i = 0; i < width; i += W)
                    UNROLLED for (int g = 0; g < GROUP; g++)
                        total[g] += load(x + t * width + i)
                                  * load(factor(factors, stride, t / tokens, k + g, components) + i);
            UNROLLED for (int g = 0; g < GROUP; g++)
                if (k + g < components)
                    hidden[t * components + k + g] = gain[g] ? gain[g] * sum(total[g]) : 0;
        }
}

// y[t] += sum over k of hidden[t, k] * factors[c, k]
void lora_expand(real *y, const float *hidden, const real *factors, long stride, long chunks,
                 long tokens, long components, long width) {
#pragma omp parallel
    {
        float total[width];
#pragma omp for nowait
        for (long t = 0; t < chunks * tokens; t++) {
            for (long i = 0; i < width; i += W) AT(total + i) = load(y + t * width + i);
            for (long k = 0; k < components; k += GROUP) {
                float h[GROUP];
                if (!read_group(h, hidden + t * components, k, components)) continue;
                for (long i = 0; i < width; i += W) {
                    floats part = AT(total + i);
                    UNROLLED for (int g = 0; g < GROUP; g++)
                        part += h[g] * load(factor(factors, stride, t / tokens, k + g, components) + i);
                    AT(total + i) = part;
                }
            }
            for (long i = 0; i < width; i += W) store(y + t * width + i, AT(total + i));
        }
    }
}

// gradient[c, k] = sum over the tokens t of chunk c of hidden[t, k] * x[t]
void lora_gradient(real *gradient, const float *hidden, const real *x, long chunks, long tokens,
                   long components, long width) {
#pragma omp parallel
    {
        floats total[width / W][GROUP];
#pragma omp for collapse(2) schedule(dynamic) nowait
        for (long c = 0; c < chunks; c++)
            for (long k = 0; k < components; k += GROUP) {
                memset(total, 0, sizeof total);
                for (long t = c * tokens; t < (c + 1) * tokens; t++) {
                    float h[GROUP];
                    if (!read_group(h, hidden + t * components, k, components)) continue;
                    for (long i = 0; i < width / W; i++) {
                        floats part = load(x + t * width + i * W);
                        UNROLLED for (int g = 0; g < GROUP; g++) total[i][g] += h[g] * part;
                    }
                }
                for (long g = 0; g < MIN(GROUP, components - k); g++)
                    for (long i = 0; i < width / W; i++)
                        store(gradient + (c * components + k + g) * width + i * W, total[i][g]);
            }
    }
}
