// A step of training/optimizer.py in one pass over memory, where torch makes seven.
#include "vectors.h"

// `factors` has each slot's six coefficients, as `MultiAdam` works them out.
void adam(float *weights, float *mean, float *square, const float *gradient, const float *factors,
          long slots, long count) {
#pragma omp parallel
    for (long slot = 0; slot < slots; slot++) {
        const float *f = factors + 6 * slot;
        float clip = f[0], mean_rate = f[1], square_rate = f[2], slope = f[3], floor = f[4], kept = f[5];
        if (!square_rate) continue;  // the slot takes no step
#pragma omp for nowait
        for (long i = slot * count; i < (slot + 1) * count; i += W) {
            floats g = AT(gradient + i) * clip, m = AT(mean + i), s = AT(square + i);
            AT(mean + i) = m += mean_rate * (g - m);
            AT(square + i) = s += square_rate * (g * g - s);
            AT(weights + i) = kept * AT(weights + i) - m / (floor + slope * SIMD(sqrt_ps)(s));
        }
    }
}
