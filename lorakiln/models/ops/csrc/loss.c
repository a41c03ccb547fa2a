// Cross-entropy after a model's head, and its gradient before the head.
#include "vectors.h"

enum { QUANTA = 1024 };

// The gradient is (1 - p[target]) times a mean of the other tokens' rows of `head`, by probability,
// less the target's row. Those probabilities are rounded to quanta, each carrying its remainder on to
// the next. So the mean reads few rows, and the many unlikely tokens keep their joint weight.
// `logits` is overwritten.
void head_loss(float *loss, float *dx, real *logits, const real *head, const int32_t *targets,
               long rows, long vocabulary, long width) {
#pragma omp parallel for schedule(dynamic)
    for (long l = 0; l < rows; l++) {
        real *row = logits + l * vocabulary;
        long target = targets[l], lane = target % W;
        floats around = load(row + target - lane), most = splat(-3e38f), total = {0};
        float own = around[lane];
        around[lane] = -3e38f;
        store(row + target - lane, around);
        for (long v = 0; v < vocabulary; v += W) most = larger(most, load(row + v));
        float top = largest(most);
        for (long v = 0; v < vocabulary; v += W) {
            store(row + v, exponential(load(row + v) - top));
            total += load(row + v);
        }
        float others = sum(total), odds = top - own + __builtin_logf(others);
        loss[l] = odds > 30 ? odds : __builtin_log1pf(__builtin_expf(odds));

        float *mean = dx + l * width, quantum = others / QUANTA, carried = quantum / 2, taken = 0;
        memset(mean, 0, width * sizeof *mean);
        for (long v = 0; v < vocabulary; v += W) {
            floats shares = load(row + v);
            float whole = sum(shares);
            if (carried + whole < quantum) carried += whole;
            else
                for (int n = 0; n < W; n++) {
                    if (!((carried += shares[n]) >= quantum)) continue;
                    float quanta = __builtin_floorf(carried / quantum);
                    carried -= quanta * quantum, taken += quanta;
                    for (long i = 0; i < width; i += W)
                        AT(mean + i) += quanta * load(head + (v + n) * width + i);
                }
        }
        float missed = -__builtin_expm1f(-loss[l]);
        for (long i = 0; i < width; i += W)
            AT(mean + i) = missed * (AT(mean + i) / taken - load(head + target * width + i));
    }
}
