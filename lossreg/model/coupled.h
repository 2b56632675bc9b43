/* The loop over the rows that finding the thresholds of an ordinal loss needs. */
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

#endif
