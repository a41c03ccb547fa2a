// Attention in which each query has its own list of keys, so nothing is padded, masked or copied.
#include "vectors.h"

// Up to ALIKE neighbouring queries with the same list read each row once, which changes no result.
// AVX2 has too few registers for that.
enum { MOST_VECTORS = 256 / W, QUERIES = 16, ALIKE = W == 16 ? 4 : 1 };

// As `_Arguments` in ops/ragged.py has it. Query t sees `count[t]` rows of k and v, which are
// listed from keys[first[t]] on. Its n-th score gains bias[head, bias_at[t] + n].
typedef struct {
    const real *q, *k, *v;
    const int32_t *keys, *first, *count, *bias_at;
    const float *bias;
    long q_stride, k_stride, v_stride, bias_stride, queries, heads, key_heads, size, most_keys;
    float scaling;
} Attention;

// A head's part of each row is too short for the CPU to see that the next head's will follow.
INLINE void fetch_next_head(const real *row, long size) {
    for (long i = size; i < 2 * size; i += 64 / sizeof *row) __builtin_prefetch(row + i, 0, 2);
}

// out[g * room + n] = x[g] . rows[keys[n]]
INLINE void dots(float *out, long room, floats x[][MOST_VECTORS], const real *rows, long stride,
                 const int32_t *keys, long count, int group, long size) {
    const int step = W / group;
    for (long n = 0; n < count; n += step) {
        floats each[W];
        UNROLLED for (int key = 0; key < step; key++) {
            const real *row = rows + keys[MIN(n + key, count - 1)] * stride;
            fetch_next_head(row, size);
            UNROLLED for (int g = 0; g < group; g++) each[g * step + key] = x[g][0] * load(row);
            for (long i = 1; i < size / W; i++)
                UNROLLED for (int g = 0; g < group; g++)
                    each[g * step + key] += x[g][i] * load(row + i * W);
        }
        floats totals = sums(each);
        UNROLLED for (int g = 0; g < group; g++)
            memcpy(out + g * room + n, (float *)&totals + g * step, step * sizeof *out);
    }
}

// total[g] = sum over n of weights[g * room + n] * rows[keys[n]]
INLINE void mix(floats total[][MOST_VECTORS], const float *weights, long room, const real *rows,
                long stride, const int32_t *keys, long count, int group, long size) {
    UNROLLED for (int g = 0; g < group; g++)
        for (long i = 0; i < size / W; i++) total[g][i] = splat(0);
    for (long n = 0; n < count; n++) {
        const real *row = rows + keys[n] * stride;
        fetch_next_head(row, size);
        for (long i = 0; i < size / W; i++)
            UNROLLED for (int g = 0; g < group; g++)
                total[g][i] += weights[g * room + n] * load(row + i * W);
    }
}

// Turns query t's products into probabilities.
INLINE void softmax(float *p, const Attention *a, long t, long head) {
    long count = a->count[t];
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

// For queries t to `last`. A group that they don't fill repeats the last.
INLINE void attend(real *out, float *p, long room, const Attention *a, long t, long last, long head,
                   int group, long size) {
    const int32_t *keys = a->keys + a->first[t];
    long at = head / (a->heads / a->key_heads) * size;
    floats q[ALIKE][MOST_VECTORS], total[ALIKE][MOST_VECTORS];
    UNROLLED for (int g = 0; g < group; g++)
        for (long i = 0; i < size / W; i++)
            q[g][i] = load(a->q + MIN(t + g, last) * a->q_stride + head * size + i * W);
    dots(p, room, q, a->k + at, a->k_stride, keys, a->count[t], group, size);
    for (long own = t; own <= last; own++) softmax(p + (own - t) * room, a, own, head);
    mix(total, p, room, a->v + at, a->v_stride, keys, a->count[t], group, size);
    UNROLLED for (int g = 0; g < group; g++)
        for (long i = 0; i < size / W; i++)
            if (t + g <= last) store(out + ((t + g) * a->heads + head) * size + i * W, total[g][i]);
}

INLINE void forward(real *out, const Attention *a, long start, long size) {
    long room = a->most_keys + W, end = MIN(start + QUERIES, a->queries);
    float p[ALIKE * room];
    for (long head = 0; head < a->heads; head++)
        for (long t = start, last; t < end; t = last + 1) {
            for (last = t; last + 1 < MIN(t + ALIKE, end); last++)
                if (a->first[last + 1] != a->first[t] || a->count[last + 1] != a->count[t]) break;
            if (last == t) attend(out, p, room, a, t, last, head, 1, size);
            else attend(out, p, room, a, t, last, head, ALIKE, size);
        }
}

// The usual size of a head gets code of its own, with the loops over it unrolled.
#define AT_SIZE(work, ...) (a->size == 64 ? work(__VA_ARGS__, 64) : work(__VA_ARGS__, a->size))

void attention(real *out, const Attention *a) {
#pragma omp parallel for schedule(dynamic)
    for (long start = 0; start < a->queries; start += QUERIES) AT_SIZE(forward, out, a, start);
}
