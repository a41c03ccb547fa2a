// One layer of a Llama, forward and backward, for training adapters on its feed-forward projections.
// It calls the other files' kernels, which sort before it.
#include "vectors.h"

enum { TOKENS = W / 4, COLUMNS = W / 4 };

// As `_Layer` and `_Sizes` in ops/training_layers.py have them.
typedef struct {
    Matrix qkv, o, gate_up, down;
} Matrices;

typedef struct {
    Matrices forward, transposed;
    const real *attention_norm, *feed_forward_norm;
    long width, inner;
    float epsilon;
} TrainedLayer;

typedef struct {
    long trees, room, threads, runs, slots, rank, stride;
} Sizes;

// The tokens from starts[n] to starts[n + 1] are a run, under the adapter in slot[n]. An adapter is
// `rank` rows of `factors`, and each row has a gain.
typedef struct {
    const int32_t *starts, *slot;
    const float *factors, *gains;
    Sizes n;
    uint8_t *bytes;
    float *step;
    long tokens;
} Pass;

typedef struct {
    real *data;
    long width, stride;
} Rows;

static void multiply(real *y, const real *x, const Matrix *m, const Pass *p, long inputs, long outputs) {
    int8_linear(y, x, p->bytes, p->step, m->shrink, m->packed, m->offset, m->scale, m->bias, p->tokens,
                inputs, outputs);
}

// hidden = gains * (x . first), and y += hidden . second, for the tokens from t to `last`.
INLINE void low_rank_tile(Rows y, float *hidden, Rows x, const float *first, const float *second,
                          const Pass *p, long t, long last) {
    long rank = p->n.rank, stride = p->n.stride, token[TOKENS];
    UNROLLED for (int r = 0; r < TOKENS; r++) token[r] = MIN(t + r, last);
    for (long k = 0; k < rank; k += GROUP) {
        floats total[W] = {0};
        for (long i = 0; i < x.width; i += W) {
            floats factor[GROUP];
            UNROLLED for (int g = 0; g < GROUP; g++)
                factor[g] = AT(first + MIN(k + g, rank - 1) * stride + i);
            UNROLLED for (int r = 0; r < TOKENS; r++) {
                floats part = load(x.data + token[r] * x.stride + i);
                UNROLLED for (int g = 0; g < GROUP; g++) total[r * GROUP + g] += part * factor[g];
            }
        }
        floats each = sums(total);
        for (int r = 0; r < TOKENS; r++)
            for (long g = 0; g < MIN(GROUP, rank - k); g++)
                hidden[token[r] * rank + k + g] = p->gains[k + g] * each[r * GROUP + g];
    }
    for (long i = 0; i < y.width; i += W) {
        floats total[TOKENS];
        UNROLLED for (int r = 0; r < TOKENS; r++) total[r] = load(y.data + token[r] * y.stride + i);
        for (long k = 0; k < rank; k++)
            UNROLLED for (int r = 0; r < TOKENS; r++)
                total[r] += hidden[token[r] * rank + k] * AT(second + k * stride + i);
        UNROLLED for (int r = 0; r < TOKENS; r++) store(y.data + token[r] * y.stride + i, total[r]);
    }
}

// `first` and `second` are where two factors start in an adapter's row: A and B, or going back B and A.
static void low_rank(Rows y, float *hidden, Rows x, long first, long second, const Pass *p) {
#pragma omp parallel
    for (long run = 0; run < p->n.runs; run++) {
        const float *own = p->factors + p->slot[run] * p->n.rank * p->n.stride;
        long end = p->starts[run + 1];
#pragma omp for nowait
        for (long t = p->starts[run]; t < end; t += TOKENS)
            low_rank_tile(y, hidden, x, own + first, own + second, p, t, end - 1);
    }
}

// gradient[slot, k] += sum over the run's tokens t of hidden[t, k] * x[t]
static void factor_gradient(float *gradient, const float *hidden, Rows x, const Pass *p) {
    long rank = p->n.rank;
#pragma omp parallel
    for (long run = 0; run < p->n.runs; run++)
        // A static schedule gives a column to the same thread in each run, and runs may share a slot.
#pragma omp for schedule(static) nowait
        for (long i = 0; i < x.width; i += COLUMNS * W)
            for (long k = 0; k < rank; k += GROUP) {
                floats total[GROUP][COLUMNS] = {0};
                for (long t = p->starts[run]; t < p->starts[run + 1]; t++)
                    UNROLLED for (int c = 0; c < COLUMNS; c++) {
                        floats part = load(x.data + t * x.stride + MIN(i + c * W, x.width - W));
                        UNROLLED for (int g = 0; g < GROUP; g++)
                            total[g][c] += hidden[t * rank + MIN(k + g, rank - 1)] * part;
                    }
                UNROLLED for (int g = 0; g < GROUP; g++)
                    UNROLLED for (int c = 0; c < COLUMNS; c++)
                        if (k + g < rank && i + c * W < x.width)
                            AT(gradient + (p->slot[run] * rank + k + g) * p->n.stride + i + c * W) +=
                                total[g][c];
            }
}

// Adds an adapter's part to dx, and its factors' gradients to `gradient`. Its A starts at `at`.
static void low_rank_backward(Rows dx, float *gradient, float *dhidden, Rows dy, Rows x,
                              const float *hidden, long at, const Pass *p) {
    low_rank(dx, dhidden, dy, at + x.width, at, p);
    factor_gradient(gradient + at, dhidden, x, p);
    factor_gradient(gradient + at + x.width, hidden, dy, p);
}

static void add_rows(real *y, const real *x, long rows, long width) {
#pragma omp parallel for
    for (long t = 0; t < rows; t++) add_to(y + t * width, x + t * width, width);
}

// Rotates each token's queries and keys, which lie side by side.
static void rotate_rows(real *qkv, const real *cos, const real *sin, const Attention *a) {
#pragma omp parallel for
    for (long t = 0; t < a->queries; t++)
        rotate(qkv + t * a->q_stride, qkv + t * a->q_stride, cos + t * a->size, sin + t * a->size,
               a->heads + a->key_heads, a->size);
}

INLINE Attention over(const real *qkv, Attention a) {
    a.q = qkv, a.k = qkv + a.heads * a.size, a.v = a.k + a.key_heads * a.size;
    a.q_stride = a.k_stride = a.v_stride = (a.heads + 2 * a.key_heads) * a.size;
    return a;
}

// The forward pass fills `qkv` to `hidden` for the backward one. `left` to `scratch` are scratch.
#define LAYER_PARAMETERS                                                                           \
    const real *x, real *qkv, real *middle, real *gate_up, float *hidden, const float *factors,    \
        const float *gains, const int32_t *starts, const int32_t *slot, const int32_t *bounds,     \
        const real *cos, const real *sin, real *left, uint8_t *bytes, float *step, float *scratch, \
        const TrainedLayer *l, const Attention *lists, const Sizes *n

void training_layer(real *y, LAYER_PARAMETERS) {
    Attention a = over(qkv, *lists);
    long tokens = a.queries, width = l->width, inner = l->inner, both = width + inner;
    Pass p = {starts, slot, factors, gains, *n, bytes, step, tokens};

    rms_norm(left, x, l->attention_norm, l->epsilon, tokens, width);
    multiply(qkv, left, &l->forward.qkv, &p, width, a.q_stride);
    rotate_rows(qkv, cos, sin, &a);
    tree_attention(left, scratch, &a, bounds, n->trees, n->room, n->threads);
    multiply(middle, left, &l->forward.o, &p, a.heads * a.size, width);
    add_rows(middle, x, tokens, width);

    rms_norm(left, middle, l->feed_forward_norm, l->epsilon, tokens, width);
    multiply(gate_up, left, &l->forward.gate_up, &p, width, 2 * inner);
    for (int half = 0; half < 2; half++)
        low_rank((Rows){gate_up + half * inner, inner, 2 * inner}, hidden + half * tokens * n->rank,
                 (Rows){left, width, width}, half * both, half * both + width, &p);
#pragma omp parallel for
    for (long t = 0; t < tokens; t++)
        for (long i = 0; i < inner; i += W) {
            floats gate = load(gate_up + 2 * t * inner + i), up = load(gate_up + (2 * t + 1) * inner + i);
            store(left + t * inner + i, gate * up / (1 + exponential(-gate)));
        }
    multiply(y, left, &l->forward.down, &p, inner, width);
    low_rank((Rows){y, width, width}, hidden + 2 * tokens * n->rank, (Rows){left, inner, inner},
             2 * both, 2 * both + inner, &p);
    add_rows(y, middle, tokens, width);
}

// Takes dx from the layer's output to its input, unless it is the first, below which nothing learns.
// `sin` is negated, which turns the rotation back. `right`, `wide` and `dhidden` are scratch.
void training_layer_backward(real *dx, float *gradient, real *right, real *wide, float *dhidden,
                             LAYER_PARAMETERS, long is_first) {
    Attention a = over(qkv, *lists);
    long tokens = a.queries, width = l->width, inner = l->inner, both = width + inner;
    Pass p = {starts, slot, factors, gains, *n, bytes, step, tokens};

    Rows dy = {dx, width, width};
    multiply(right, dx, &l->transposed.down, &p, width, inner);
    low_rank((Rows){right, inner, inner}, dhidden, dy, 2 * both + inner, 2 * both, &p);
#pragma omp parallel for
    for (long t = 0; t < tokens; t++)
        for (long i = 0; i < inner; i += W) {
            long at = 2 * t * inner + i;
            floats gate = load(gate_up + at), up = load(gate_up + at + inner);
            floats sigmoid = 1 / (1 + exponential(-gate)), silu = gate * sigmoid;
            floats dproduct = load(right + t * inner + i);
            store(left + t * inner + i, silu * up);
            store(wide + at, dproduct * up * (sigmoid + silu * (1 - sigmoid)));
            store(wide + at + inner, dproduct * silu);
        }
    factor_gradient(gradient + 2 * both, dhidden, (Rows){left, inner, inner}, &p);
    factor_gradient(gradient + 2 * both + inner, hidden + 2 * tokens * n->rank, dy, &p);

    rms_norm(left, middle, l->feed_forward_norm, l->epsilon, tokens, width);
    multiply(right, wide, &l->transposed.gate_up, &p, 2 * inner, width);
    for (int half = 0; half < 2; half++)
        low_rank_backward((Rows){right, width, width}, gradient, dhidden,
                          (Rows){wide + half * inner, inner, 2 * inner}, (Rows){left, width, width},
                          hidden + half * tokens * n->rank, half * both, &p);
    if (is_first) return;
    rms_norm_backward(left, right, middle, l->feed_forward_norm, l->epsilon, tokens, width);
    add_rows(dx, left, tokens, width);

    multiply(right, dx, &l->transposed.o, &p, width, a.heads * a.size);
    tree_attention_backward(wide, wide + (a.k - a.q), wide + (a.v - a.q), right, scratch, &a, bounds,
                            n->trees, n->room, n->threads);
    rotate_rows(wide, cos, sin, &a);
    multiply(right, wide, &l->transposed.qkv, &p, a.q_stride, width);
    rms_norm_backward(left, right, x, l->attention_norm, l->epsilon, tokens, width);
    add_rows(dx, left, tokens, width);
}
