/* The terms of the binomial and Poisson likelihoods, for a tile that is still in the cache.

   They repeat ../../families, as calling back into NumPy would cost a second read of the rows.
   Tests hold the two together. exp and log1p are written out, because the compiler cannot
   vectorise the C library's. */

#include <math.h>
#include <string.h>

typedef struct {
    int poisson;
    const double *slopes, *outcomes, *weights, *offset, *trials;  /* the last three may be NULL */
    double intercept, centre;
    double values[TILE], squares[TILE];  /* sums so far, by place in the tile */
} Model;

/* The rows' weights. Then, times those: the outcomes less their offset and centre, and the first,
   negative second and third derivatives. */
typedef struct { double weight[TILE], target[TILE], slope[TILE], bend[TILE], skew[TILE]; } Terms;

/* For -708 <= x <= 709: a power of two, times Taylor's series within half of log(2). */
INLINE double exp_in_range(double x) {
    const double rounder = 0x1.8p52, log2_high = 0x1.62e42feep-1, log2_low = 0x1.a39ef35793c76p-33;
    double rounded = x * (1 / (log2_high + log2_low)) + rounder, power = rounded - rounder;
    double rest = x - power * log2_high - power * log2_low, series = 0, scale;
    double factorial = 6227020800;
    UNROLLED for (int k = 13; k >= 0; k--) {
        series = 1 / factorial + series * rest;
        factorial /= MAX(k, 1);
    }
    uint64_t bits;
    memcpy(&bits, &rounded, 8);  /* adding the rounder left the power in the last bits */
    bits = (bits + 1023) << 52;
    memcpy(&scale, &bits, 8);
    return series * scale;
}

/* For 0 <= x <= 1: twice the series of atanh(x / (2 + x)). */
INLINE double log1p_of_small(double x) {
    double ratio = x / (2 + x), series = 0;
    UNROLLED for (int k = 31; k > 0; k -= 2) series = 2.0 / k + series * (ratio * ratio);
    return series * ratio;
}

INLINE void binomial_terms(const double *a, const double *y, const double *trials, Size rows,
                           double *restrict values, Terms *restrict out) {
    const double *weights = out->weight;
    double small[TILE], normaliser[TILE];
    /* Short loops, so that the processor can overlap their rounds. */
    for (Size row = 0; row < rows; row++) small[row] = exp_in_range(MAX(-708, -fabs(a[row])));
    for (Size row = 0; row < rows; row++) normaliser[row] = log1p_of_small(small[row]);
    for (Size row = 0; row < rows; row++) {
        double larger = 1 / (1 + small[row]), chance = (a[row] > 0 ? 1 : small[row]) * larger;
        double spent = trials[row] * (MAX(a[row], 0) + normaliser[row]);
        values[row] += weights[row] * (y[row] * a[row] - spent);
        out->slope[row] = weights[row] * (y[row] - trials[row] * chance);
        out->bend[row] = weights[row] * trials[row] * small[row] * larger * larger;
        out->skew[row] = out->bend[row] * (2 * chance - 1);
    }
}

INLINE void poisson_terms(const double *a, const double *y, Size rows, double *restrict values,
                          Terms *restrict out) {
    const double *weights = out->weight;
    double rate[TILE];
    for (Size row = 0; row < rows; row++) rate[row] = exp_in_range(MAX(-708, a[row]));
    for (Size row = 0; row < rows; row++) {
        rate[row] = a[row] > 709 ? INFINITY : rate[row];
        values[row] += weights[row] * (y[row] * a[row] - rate[row]);
        out->slope[row] = weights[row] * (y[row] - rate[row]);
        out->bend[row] = weights[row] * rate[row];
        out->skew[row] = -out->bend[row];
    }
}

/* `a` comes as the rows times the slopes. */
INLINE void find_terms(Model *restrict model, double *restrict a, Size first, Size rows,
                       Terms *restrict out) {
    double offset[TILE], trials[TILE], *weights = out->weight;
    const double *restrict y = model->outcomes + first;
    const double intercept = model->intercept, centre = model->centre;
    take(weights, model->weights, 1, first, rows);
    take(offset, model->offset, 0, first, rows);
    take(trials, model->trials, 1, first, rows);
    for (Size row = 0; row < rows; row++) {
        double target = y[row] - offset[row] - centre;
        out->target[row] = weights[row] * target;
        model->squares[row] += out->target[row] * target;
        a[row] += intercept + offset[row];
    }
    for (Size row = 0; row < rows; row += CACHE_LINE / 8) fetch((uintptr_t)(y + TILE + row));
    if (model->poisson) poisson_terms(a, y, rows, model->values, out);
    else binomial_terms(a, y, trials, rows, model->values, out);
}
