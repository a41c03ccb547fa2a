// Self-attention inside trees, and its gradient: the tokens from one of `bounds` to the next see only
// one another. Neighbouring queries share most of their keys, so W of them fill the lanes of a vector.
#include <omp.h>

#include "vectors.h"

enum { STRIP = 8 };

// The keys that any of W queries sees, with their rows as floats. All of it is one thread's scratch.
typedef struct {
    long count;
    int32_t *tokens, *lanes;  // bit n of `lanes` says that query n sees the key
    floats *p, *dscore;
    float *k, *v, *dk, *dv, *totals;
} Keys;

// As `tree_scratch` in ops/operands.py has it. `room` is a multiple of W.
INLINE Keys keys_in(float *scratch, long room, long size) {
    float *own = scratch + omp_get_thread_num() * room * (2 + 2 * 16 + 6 * size);
    float *rows = own + room * (2 + 2 * 16);
    long each = room * size;
    return (Keys){0, (int32_t *)own, (int32_t *)own + room, (floats *)(own + 2 * room),
                  (floats *)(own + 2 * room) + room,
                  rows, rows + each, rows + 2 * each, rows + 3 * each, rows + 4 * each};
}

INLINE void gather_keys(Keys *s, const Attention *a, long start, long end, long first, long key_head) {
    long size = a->size;
    memset(s->lanes, 0, (end - start) * sizeof *s->lanes);
    for (long t = first; t < MIN(first + W, end); t++)
        for (long n = 0; n < a->count[t]; n++)
            s->lanes[a->keys[a->first[t] + n] - start] |= 1 << (t - first);
    s->count = 0;
    for (long t = start; t < end; t++) {
        if (!s->lanes[t - start]) continue;
        long n = s->count++;
        s->tokens[n] = t, s->lanes[n] = s->lanes[t - start];
        for (long i = 0; i < size; i += W) {
            AT(s->k + n * size + i) = load(a->k + t * a->k_stride + key_head * size + i);
            AT(s->v + n * size + i) = load(a->v + t * a->v_stride + key_head * size + i);
        }
    }
}

// Loads W rows, of which those from `count` on are zero, and also their transpose.
INLINE void load_rows(float *rows, floats *columns, const real *x, long stride, long count, long size) {
    const ints even = (ints)LANES * 2;
    for (long i = 0; i < size; i += W) {
        floats square[W], next[W];
        UNROLLED for (int n = 0; n < W; n++)
            AT(rows + n * size + i) = square[n] = n < count ? load(x + n * stride + i) : splat(0);
        UNROLLED for (int turn = 1; turn < W; turn *= 2) {
            UNROLLED for (int n = 0; n < W / 2; n++) {
                next[n] = __builtin_shuffle(square[2 * n], square[2 * n + 1], even);
                next[W / 2 + n] = __builtin_shuffle(square[2 * n], square[2 * n + 1], even + 1);
            }
            UNROLLED for (int n = 0; n < W; n++) square[n] = next[n];
        }
        UNROLLED for (int n = 0; n < W; n++) columns[i + n] = square[n];
    }
}

// total[r] = sum over n of left[r * row + n * step] * right[n * stride], for STRIP rows r.
INLINE void strip(floats total[STRIP], const float *left, long row, long step, const float *right,
                  long stride, long depth) {
    UNROLLED for (int r = 0; r < STRIP; r++) total[r] = splat(0);
    for (long n = 0; n < depth; n++)
        UNROLLED for (int r = 0; r < STRIP; r++)
            total[r] += left[r * row + n * step] * AT(right + n * stride);
}

// Gives each key's row a product with each query's. Past `count`, it leaves nonsense.
INLINE void key_dots(floats *out, const float *rows, long count, const floats *columns, long size) {
    for (long n = 0; n < count; n += STRIP) {
        floats total[STRIP];
        strip(total, rows + n * size, size, 1, (const float *)columns, W, size);
        UNROLLED for (int r = 0; r < STRIP; r++) out[n + r] = total[r];
    }
}

// Gives each of `queries` rows the sum of the keys' rows, by its lane of `weights`.
INLINE void mix_keys(real *out, long stride, long queries, const floats *weights, const float *rows,
                     long count, long size) {
    for (long first = 0; first < queries; first += STRIP)
        for (long i = 0; i < size; i += W) {
            floats total[STRIP];
            strip(total, (const float *)weights + first, 1, W, rows + i, size, count);
            UNROLLED for (int r = 0; r < STRIP; r++)
                if (first + r < queries) store(out + (first + r) * stride + i, total[r]);
        }
}

// Adds to each key's row the sum of the queries' rows, by its vector of `weights`.
INLINE void mix_queries(float *out, const floats *weights, const float *rows, long count, long size) {
    for (long n = 0; n < count; n += STRIP)
        for (long i = 0; i < size; i += W) {
            floats total[STRIP];
            strip(total, (const float *)(weights + n), W, 1, rows + i, size, W);
            UNROLLED for (int r = 0; r < STRIP; r++) AT(out + (n + r) * size + i) += total[r];
        }
}

INLINE floats if_seen(floats x, int32_t lanes, floats otherwise) {
    ints sees = (((ints){0} + lanes) >> (ints)LANES & 1) != 0;
    return (floats)(((ints)x & sees) | ((ints)otherwise & ~sees));
}

INLINE void softmax_keys(Keys *s, const floats *q_columns, float scaling, long size) {
    floats *p = s->p, most = splat(-3e38f), total = splat(1e-30f);
    key_dots(p, s->k, s->count, q_columns, size);
    for (long n = 0; n < s->count; n++) most = larger(most, if_seen(p[n], s->lanes[n], most));
    for (long n = 0; n < s->count; n++)
        total += p[n] = if_seen(exponential((p[n] - most) * scaling), s->lanes[n], splat(0));
    floats inverse = 1 / total;
    for (long n = 0; n < s->count; n++) p[n] *= inverse;
}

INLINE void tree_forward(real *out, Keys *s, const Attention *a, long start, long end, long key_head,
                         long size) {
    float q[W * size];
    floats columns[size];
    long group = a->heads / a->key_heads, stride = a->heads * size;
    for (long t = start; t < end; t += W) {
        long queries = MIN(W, end - t);
        gather_keys(s, a, start, end, t, key_head);
        for (long at = key_head * group * size; at < (key_head + 1) * group * size; at += size) {
            load_rows(q, columns, a->q + t * a->q_stride + at, a->q_stride, queries, size);
            softmax_keys(s, columns, a->scaling, size);
            mix_keys(out + t * stride + at, stride, queries, s->p, s->v, s->count, size);
        }
    }
}

void tree_attention(real *out, float *scratch, const Attention *a, const int32_t *bounds, long trees,
                    long room, long threads) {
#pragma omp parallel for collapse(2) schedule(dynamic) num_threads(threads)
    for (long tree = 0; tree < trees; tree++)
        for (long key_head = 0; key_head < a->key_heads; key_head++) {
            Keys s = keys_in(scratch, room, a->size);
            AT_SIZE(tree_forward, out, &s, a, bounds[tree], bounds[tree + 1], key_head);
        }
}

INLINE void tree_backward(real *dq, real *dk, real *dv, const real *dout, Keys *s, const Attention *a,
                          long start, long end, long key_head, long size) {
    float q[W * size], d[W * size];
    floats columns[size];
    long group = a->heads / a->key_heads, stride = a->heads * size;
    memset(s->totals, 0, (end - start) * 2 * size * sizeof(float));
    for (long t = start; t < end; t += W) {
        long queries = MIN(W, end - t);
        gather_keys(s, a, start, end, t, key_head);
        memset(s->dk, 0, s->count * size * sizeof(float));
        memset(s->dv, 0, s->count * size * sizeof(float));
        for (long at = key_head * group * size; at < (key_head + 1) * group * size; at += size) {
            load_rows(q, columns, a->q + t * a->q_stride + at, a->q_stride, queries, size);
            softmax_keys(s, columns, a->scaling, size);
            load_rows(d, columns, dout + t * stride + at, stride, queries, size);
            key_dots(s->dscore, s->v, s->count, columns, size);
            floats mean = {0};
            for (long n = 0; n < s->count; n++) mean += s->p[n] * s->dscore[n];
            for (long n = 0; n < s->count; n++)
                s->dscore[n] = (s->dscore[n] - mean) * s->p[n] * a->scaling;
            mix_keys(dq + t * a->q_stride + at, a->q_stride, queries, s->dscore, s->k, s->count, size);
            mix_queries(s->dk, s->dscore, q, s->count, size);
            mix_queries(s->dv, s->p, d, s->count, size);
        }
        for (long n = 0; n < s->count; n++)
            for (long i = 0; i < size; i += W) {
                float *row = s->totals + (s->tokens[n] - start) * 2 * size;
                AT(row + i) += AT(s->dk + n * size + i);
                AT(row + size + i) += AT(s->dv + n * size + i);
            }
    }
    for (long t = start; t < end; t++)
        for (long i = 0; i < size; i += W) {
            const float *row = s->totals + (t - start) * 2 * size;
            store(dk + t * a->k_stride + key_head * size + i, AT(row + i));
            store(dv + t * a->v_stride + key_head * size + i, AT(row + size + i));
        }
}

// dq, dk and dv have the strides of q, k and v.
void tree_attention_backward(real *dq, real *dk, real *dv, const real *dout, float *scratch,
                             const Attention *a, const int32_t *bounds, long trees, long room,
                             long threads) {
#pragma omp parallel for collapse(2) schedule(dynamic) num_threads(threads)
    for (long tree = 0; tree < trees; tree++)
        for (long key_head = 0; key_head < a->key_heads; key_head++) {
            Keys s = keys_in(scratch, room, a->size);
            AT_SIZE(tree_backward, dq, dk, dv, dout, &s, a, bounds[tree], bounds[tree + 1], key_head);
        }
}
