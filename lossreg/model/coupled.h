/* The loops over the rows for the thresholds of an ordinal loss, and for a dispersion. */
#ifndef LOSSREG_COUPLED_H
#define LOSSREG_COUPLED_H

#include "lossreg/solvers/linalg/simd.h"

/* The size of the slope, and the curvature, of weight * softplus(sign * (f - threshold)). */
SIMD void softplus_derivatives(
    Py_ssize_t n, double sign, double threshold, const double *f, const double *weight,
    double *__restrict slopes, double *__restrict curvatures
) {
    for (Py_ssize_t i = 0; i < n; i++) {
        double z = sign * (f[i] - threshold);
        slopes[i] = CLIP(z, -200.0, 200.0);
    }
    exponentiate(n, slopes);
    for (Py_ssize_t i = 0; i < n; i++) {
        double inverse = 1 / (1 + slopes[i]);
        slopes[i] *= weight[i] * inverse;
        curvatures[i] = slopes[i] * inverse;
    }
}

/* log(x), for a positive x that is not subnormal.
 *
 * With x = 2^k m and m near 1, it is k log(2) + 2 atanh(s), where s = (m - 1) / (m + 1).
 */
static inline double logarithm(double x) {
    const uint64_t one = 0x3ff0000000000000, root_of_half = 0x3fe6a09e667f3bcd;
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    bits += one - root_of_half;
    uint64_t exponent = 0x4330000000000000 | bits >> 52; /* As a double, 2^52 + 1023 + k. */
    uint64_t mantissa = (bits & 0x000fffffffffffff) + root_of_half;
    double k, m;
    memcpy(&k, &exponent, sizeof k);
    memcpy(&m, &mantissa, sizeof m);
    double s = (m - 1) / (m + 1), z = s * s;
    double tail = 1.0 / 11 + z * (1.0 / 13 + z * (1.0 / 15 + z * (1.0 / 17 + z * (1.0 / 19))));
    double series = 1.0 / 3 + z * (1.0 / 5 + z * (1.0 / 7 + z * (1.0 / 9 + z * tail)));
    return (k - 4503599627371519.0) * 0.6931471805599453 + 2 * (s + s * z * series);
}

/* log(r) - (r - 1) and its derivative in theta, for r = (y + theta) / (mean + theta). */
SIMD void ratio_terms(
    Py_ssize_t n, double theta, const double *y, const double *mean, double *__restrict values,
    double *__restrict derivatives
) {
    for (Py_ssize_t i = 0; i < n; i++) {
        double r = (y[i] + theta) / (mean[i] + theta);
        values[i] = logarithm(r) - (r - 1);
        derivatives[i] = (r - 1) * (r - 1) / (y[i] + theta);
    }
}

/* The derivatives in log(mean) of half the deviance, for the variance mean + excess * mean^2. */
SIMD void count_derivatives(
    Py_ssize_t n, double excess, const double *weight, const double *y, const double *mean,
    double *__restrict gradient, double *__restrict curvatures
) {
    for (Py_ssize_t i = 0; i < n; i++) {
        double share = 1 / (1 + excess * mean[i]), scale = weight[i] * share;
        gradient[i] = scale * (mean[i] - y[i]);
        curvatures[i] = scale * mean[i] * share * (1 + excess * y[i]);
    }
}

#endif
