// One layer of a Llama, for generation. It calls the other files' kernels, which sort before it.
#include "vectors.h"

// As `_Matrix` and `_Layer` in ops/transformer.py have them.
typedef struct {
    const float *shrink;
    const int8_t *packed;
    const int32_t *offset;
    const float *scale, *bias;
} Matrix;

typedef struct {
    Matrix q, k, v, o, gate, up, down;
    const real *attention_norm, *feed_forward_norm;
    long width, inner;
    float epsilon;
} Layer;

// What the products of one layer share. `factors` moves on by one projection at a time.
typedef struct {
    uint8_t *bytes;
    float *step, *hidden;
    const real *factors;
    const float *gains;
    long stride, components, tokens;
} Products;

static void project(real *y, const real *x, const Matrix *m, Products *p, long inputs, long outputs) {
    int8_fine_linear(y, x, p->bytes, p->step, m->shrink, m->packed, m->offset, m->scale, m->bias,
                     p->tokens, inputs, outputs);
}

static void adapt(real *y, const real *x, const Matrix *m, Products *p, long inputs, long outputs) {
    project(y, x, m, p, inputs, outputs);
    if (!p->components) return;
    lora_shrink(p->hidden, x, p->factors, p->stride, p->gains, 1, p->tokens, p->components, inputs);
    lora_expand(y, p->hidden, p->factors + inputs, p->stride, 1, p->tokens, p->components, outputs);
    p->factors += inputs + outputs;
}

// Rotary positions, in which a number of a head's first half pairs with one of its second.
INLINE void rotate(real *y, const real *x, const real *cos, const real *sin, long heads, long size) {
    for (long at = 0; at < heads * size; at += size)
        for (long i = 0; i < size / 2; i += W) {
            floats first = load(x + at + i), second = load(x + at + size / 2 + i);
            store(y + at + i, first * load(cos + i) - second * load(sin + i));
            store(y + at + size / 2 + i, second * load(cos + i) + first * load(sin + i));
        }
}

INLINE void add_to(real *y, const real *x, long count) {
    for (long i = 0; i < count; i += W) store(y + i, load(y + i) + load(x + i));
}

// Advances x in place. Each row of `cache` has a slot's keys and then its values, and a token's own
// slot is the last in its list. `left` and `right` are scratch, and so are `normed` to `hidden`.
void transformer_layer(real *x, real *cache, const real *cos, const real *sin, const real *factors,
                       const float *gains, real *left, real *right, real *normed, uint8_t *bytes,
                       float *step, float *hidden, const Layer *l, const Attention *lists,
                       long slots, long stride, long components) {
    Attention a = *lists;
    long tokens = a.queries, width = l->width, inner = l->inner, size = a.size;
    long queries = a.heads * size, keys = a.key_heads * size;
    Products p = {bytes, step, hidden, factors, gains, stride, components, tokens};

    rms_norm(normed, x, l->attention_norm, l->epsilon, tokens, width);
    project(left, normed, &l->k, &p, width, keys);
    project(right, normed, &l->v, &p, width, keys);
    for (long t = 0; t < tokens; t++) {
        real *slot = cache + a.keys[a.first[t] + a.count[t] - 1] * 2 * keys;
        rotate(slot, left + t * keys, cos + t * size, sin + t * size, a.key_heads, size);
        memcpy(slot + keys, right + t * keys, keys * sizeof *slot);
    }
    project(left, normed, &l->q, &p, width, queries);
    for (long t = 0; t < tokens; t++)
        rotate(left + t * queries, left + t * queries, cos + t * size, sin + t * size, a.heads, size);
    a.q = left, a.k = cache, a.v = cache + keys;
    a.q_stride = queries, a.k_stride = a.v_stride = 2 * keys;
    attention(right, &a);
    project(normed, right, &l->o, &p, queries, width);
    add_to(x, normed, tokens * width);

    rms_norm(normed, x, l->feed_forward_norm, l->epsilon, tokens, width);
    adapt(left, normed, &l->gate, &p, width, inner);
    adapt(right, normed, &l->up, &p, width, inner);
#pragma omp parallel for
    for (long i = 0; i < tokens * inner; i += W)
        store(left + i, load(left + i) * load(right + i) / (1 + exponential(-load(left + i))));
    adapt(normed, left, &l->down, &p, inner, width);
    add_to(x, normed, tokens * width);
}
