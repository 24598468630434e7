/* families/binomial.py's `logistic_terms`, for a tile that is still in the cache.

   Calling back into NumPy would cost a second read of the rows. A test holds the two together.
   exp and log1p are written out, because the compiler cannot vectorise the C library's. */

#include <math.h>
#include <string.h>

typedef struct {
    const double *slopes, *successes, *weights, *offset, *trials;  /* the last three may be NULL */
    double intercept, values[TILE];  /* the log likelihood so far, by place in the tile */
} Logistic;

/* For -708 <= x <= 0: a power of two, times Taylor's series within half of log(2). */
INLINE double exp_of_negative(double x) {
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

/* From the rows times the slopes: their weighted values, slopes and negative curvatures. */
INLINE void logistic_terms(Logistic *model, double *restrict a, Size first, Size rows,
                           double *restrict slope, double *restrict bend) {
    double weights[TILE], offset[TILE], trials[TILE], small[TILE], normaliser[TILE];
    const double *restrict successes = model->successes + first, intercept = model->intercept;
    take(weights, model->weights, 1, first, rows);
    take(offset, model->offset, 0, first, rows);
    take(trials, model->trials, 1, first, rows);
    /* Short loops, so that the processor can overlap their rounds. */
    for (Size row = 0; row < rows; row++) a[row] += intercept + offset[row];
    for (Size row = 0; row < rows; row++) small[row] = exp_of_negative(MAX(-708, -fabs(a[row])));
    for (Size row = 0; row < rows; row++) normaliser[row] = log1p_of_small(small[row]);
    for (Size row = 0; row < rows; row++) {
        double larger = 1 / (1 + small[row]), chance = (a[row] > 0 ? 1 : small[row]) * larger;
        double spent = trials[row] * (MAX(a[row], 0) + normaliser[row]);
        model->values[row] += weights[row] * (successes[row] * a[row] - spent);
        slope[row] = weights[row] * (successes[row] - trials[row] * chance);
        bend[row] = weights[row] * trials[row] * small[row] * larger * larger;
    }
}

INLINE double log_likelihood(const Logistic *model) {
    double total = 0;
    for (Size row = 0; row < TILE; row++) total += model->values[row];
    return total;
}
