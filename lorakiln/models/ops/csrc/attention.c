// Attention in which each query has its own list of keys, so nothing is padded, masked or copied.
#include "vectors.h"

enum { MOST_VECTORS = 256 / W, QUERIES = 8 };

// As `_Arguments` in ops/ragged.py has it. Query t sees `count[t]` rows of k and v, which are
// listed from keys[first[t]] on. Its n-th score gains bias[head, bias_at[t] + n].
typedef struct {
    const real *q, *k, *v;
    const int32_t *keys, *first, *count, *bias_at;
    const float *bias;
    long q_stride, k_stride, v_stride, bias_stride, queries, heads, key_heads, size, most_keys;
    float scaling;
} Attention;

// out[n] = x . rows[keys[n]], up to a whole number of vectors.
INLINE void dots(float *out, const floats *x, const real *rows, long stride, const int32_t *keys,
                 long count, long size) {
    for (long n = 0; n < count; n += W) {
        floats each[W];
        UNROLLED for (int lane = 0; lane < W; lane++) {
            const real *row = rows + keys[MIN(n + lane, count - 1)] * stride;
            each[lane] = x[0] * load(row);
            for (long i = 1; i < size / W; i++) each[lane] += x[i] * load(row + i * W);
        }
        AT(out + n) = sums(each);
    }
}

// out = sum over n of weights[n] * rows[keys[n]]
INLINE void mix(real *out, const float *weights, const real *rows, long stride,
                const int32_t *keys, long count, long size) {
    floats total[MOST_VECTORS];
    for (long i = 0; i < size / W; i++) total[i] = splat(0);
    for (long n = 0; n < count; n++)
        for (long i = 0; i < size / W; i++)
            total[i] += weights[n] * load(rows + keys[n] * stride + i * W);
    for (long i = 0; i < size / W; i++) store(out + i * W, total[i]);
}

// Loads the query into q, and gives its softmax, which is zero past the last key.
INLINE void probabilities(float *p, floats *q, const Attention *a, long t, long head, long size) {
    long count = a->count[t], key_head = head / (a->heads / a->key_heads);
    for (long i = 0; i < size / W; i++) q[i] = load(a->q + t * a->q_stride + head * size + i * W);
    dots(p, q, a->k + key_head * size, a->k_stride, a->keys + a->first[t], count, size);
    floats most = splat(-3e38f), total = {0};
    for (long n = 0; n < count; n += W) {
        floats score = AT(p + n) * a->scaling;
        if (a->bias) score += AT(a->bias + head * a->bias_stride + a->bias_at[t] + n);
        ints is_key = (ints)LANES < (int)(count - n);
        AT(p + n) = score = (floats)(((ints)score & is_key) | ((ints)splat(-3e38f) & ~is_key));
        most = larger(most, score);
    }
    float top = largest(most);
    for (long n = 0; n < count; n += W) {
        ints is_key = (ints)LANES < (int)(count - n);
        total += AT(p + n) = (floats)((ints)exponential(AT(p + n) - top) & is_key);
    }
    float inverse = 1 / sum(total);
    for (long n = 0; n < count; n += W) AT(p + n) *= inverse;
}

INLINE void forward(real *out, const Attention *a, long start, long size) {
    float p[a->most_keys + W];
    floats q[MOST_VECTORS];
    for (long head = 0; head < a->heads; head++)
        for (long t = start; t < MIN(start + QUERIES, a->queries); t++) {
            probabilities(p, q, a, t, head, size);
            mix(out + (t * a->heads + head) * size, p,
                a->v + head / (a->heads / a->key_heads) * size, a->v_stride, a->keys + a->first[t],
                a->count[t], size);
        }
}

// The usual size of a head gets code of its own, with the loops over it unrolled.
#define AT_SIZE(work, ...) (a->size == 64 ? work(__VA_ARGS__, 64) : work(__VA_ARGS__, a->size))

void attention(real *out, const Attention *a) {
#pragma omp parallel for schedule(dynamic)
    for (long start = 0; start < a->queries; start += QUERIES) AT_SIZE(forward, out, a, start);
}
