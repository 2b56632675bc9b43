/* The KKT conditions of single coefficients. Penalty.check in penalty.pxi derives the bounds. */
#ifndef LOSSREG_DESCENT_KKT_H
#define LOSSREG_DESCENT_KKT_H

#include "lossreg/solvers/descent/rows.h"

/* On a coefficient above this size, even a gradient within rounding error widens the gap. */
#define LARGE_COEFFICIENT 1e3
#define CURVED_WEIGHT 1e-2 /* Of the first-order error, where an L2 term bounds the gap. */
/* An unpenalized gradient is zero but for the rounding of two long sums, which may add up. */
#define FREE_ROUNDING 16.0

typedef struct {
    double error;
    int is_bound; /* Whether the error bounds the relative gap. */
    double value; /* Of the penalty. */
    double worst, first_order, second_order; /* The parts of the error. */
    double violation; /* The greatest, not weighted by the penalty. */
} KKT;

typedef struct {
    const double *l1, *l2, *lower, *upper;
} EntryTerms;

/* The size of the gradient within the bounds, with that of the L1 and L2 terms away from a kink. */
static inline double kkt_residual(EntryTerms terms, Py_ssize_t j, double x, double neg_gradient) {
    double l1 = terms.l1[j], of_kink = x == 0 ? 0 : copysign(l1, x);
    double residual = neg_gradient - 2 * terms.l2[j] * x - of_kink;
    double low = x <= terms.lower[j] ? 0 : -INFINITY, high = x >= terms.upper[j] ? 0 : INFINITY;
    residual = residual < low ? low : residual;
    return fabs(residual > high ? high : residual);
}

/* The residual that a kink and rounding account for. */
static inline double kkt_allowance(double l1, double x, double rounding) {
    return (x == 0 ? l1 : 0) + (fabs(x) < LARGE_COEFFICIENT ? rounding : 0);
}

/* Add the entries from begin up to end to the error, and write their ratios from ratios[0] on.
 *
 * An entry's error is bounded by its kink if the L1 term is the steeper. That is the usual case,
 * whose loops have no branch and are vectorized. The last loop takes the other entries.
 */
SIMD void check_entries(
    Py_ssize_t begin, Py_ssize_t end, EntryTerms terms, const double *theta,
    const double *neg_gradient, double rounding, double least_size, double *__restrict ratios,
    KKT *kkt
) {
    double residual[CHUNK], excess[CHUNK], part[CHUNK];
    for (Py_ssize_t first = begin; first < end; first += CHUNK, ratios += CHUNK) {
        Py_ssize_t count = end - first < CHUNK ? end - first : CHUNK;
        const double *x = theta + first, *l1 = terms.l1 + first, *l2 = terms.l2 + first;
        for (Py_ssize_t k = 0; k < count; k++) {
            residual[k] = kkt_residual(terms, first + k, x[k], neg_gradient[first + k]);
            double beyond = residual[k] - kkt_allowance(l1[k], x[k], rounding);
            excess[k] = beyond > 0 ? beyond : 0;
            part[k] = (l1[k] + l2[k] * fabs(x[k])) * fabs(x[k]);
        }
        kkt->value += sum_of(count, part);
        kkt->violation = fmax(kkt->violation, largest_size(count, excess));

        Py_ssize_t kinks = 0;
        for (Py_ssize_t k = 0; k < count; k++) {
            double share = excess[k] / l1[k], ratio = residual[k] / l1[k];
            int has_kink = l1[k] > 2 * l2[k] * fabs(x[k]);
            part[k] = has_kink ? share : 0;
            ratios[k] = x[k] == 0 ? ratio : INFINITY;
            kinks += has_kink;
        }
        kkt->worst = fmax(kkt->worst, largest_size(count, part));

        for (Py_ssize_t k = 0; kinks < count && k < count; k++) {
            double size = fabs(x[k]);
            if (l1[k] > 2 * l2[k] * size) continue;
            int is_needed = x[k] != 0;
            if (l2[k] > 0) {
                kkt->first_order += CURVED_WEIGHT * excess[k] * (size + least_size);
                kkt->second_order += excess[k] * excess[k] / (4 * l2[k]);
                is_needed |= excess[k] > 0;
            } else if (residual[k] > kkt_allowance(0, x[k], FREE_ROUNDING * rounding)) {
                kkt->first_order += residual[k] * (size + 1);
                kkt->is_bound = 0;
                is_needed = 1;
            } else {
                is_needed |= terms.lower[first + k] < 0 && 0 < terms.upper[first + k];
            }
            ratios[k] = is_needed ? INFINITY : 0;
        }
    }
}

#endif
