// Each of these is one pass over a row, where torch makes several.
#include "vectors.h"

INLINE float inverse_rms(const real *x, float epsilon, long width) {
    floats squares = {0};
    for (long i = 0; i < width; i += W) squares += load(x + i) * load(x + i);
    return 1 / __builtin_sqrtf(sum(squares) / width + epsilon);
}

void rms_norm(real *y, const real *x, const real *weight, float epsilon, long rows, long width) {
#pragma omp parallel for
    for (long at = 0; at < rows * width; at += width) {
        float scale = inverse_rms(x + at, epsilon, width);
        for (long i = 0; i < width; i += W)
            store(y + at + i, load(x + at + i) * scale * load(weight + i));
    }
}

void rms_norm_backward(real *dx, const real *dy, const real *x, const real *weight, float epsilon,
                       long rows, long width) {
#pragma omp parallel for
    for (long at = 0; at < rows * width; at += width) {
        float scale = inverse_rms(x + at, epsilon, width);
        floats products = {0};
        for (long i = 0; i < width; i += W)
            products += load(dy + at + i) * load(weight + i) * load(x + at + i);
        float along = sum(products) * scale * scale / width;
        for (long i = 0; i < width; i += W)
            store(dx + at + i, scale * (load(dy + at + i) * load(weight + i) - along * load(x + at + i)));
    }
}

// y = GELU(gate) * up, in the form with tanh, where each row of x is its gate and then its up.
void gated_gelu(real *y, const real *x, long rows, long width) {
#pragma omp parallel for
    for (long t = 0; t < rows; t++)
        for (long i = 0; i < width; i += W) {
            floats gate = load(x + 2 * t * width + i), up = load(x + (2 * t + 1) * width + i);
            floats inner = -1.59576912f * gate * (1 + 0.044715f * gate * gate);
            store(y + t * width + i, gate * up / (1 + exponential(inner)));
        }
}
