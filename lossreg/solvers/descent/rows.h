/* The loops over the rows that only descent needs. The classes that call them give the formulas. */
#ifndef LOSSREG_DESCENT_ROWS_H
#define LOSSREG_DESCENT_ROWS_H

#include "lossreg/solvers/linalg/simd.h"

#define CHUNK 256 /* So many rows stay in the first cache between two loops. */

/* out = a * b */
SIMD void multiply_entries(Py_ssize_t n, const double *a, const double *b, double *__restrict out) {
    for (Py_ssize_t i = 0; i < n; i++) out[i] = a[i] * b[i];
}

/* x *= factors */
SIMD void scale_entries(Py_ssize_t n, const double *factors, double *__restrict x) {
    for (Py_ssize_t i = 0; i < n; i++) x[i] *= factors[i];
}

/* out = sqrt(x) */
SIMD void square_roots(Py_ssize_t n, const double *x, double *__restrict out) {
    for (Py_ssize_t i = 0; i < n; i++) out[i] = sqrt(x[i]);
}

/* max(|x|). Sizes are ordered as their bits are, and a maximum of integers is vectorized. */
SIMD double largest_size(Py_ssize_t n, const double *x) {
    int64_t most = 0;
    for (Py_ssize_t i = 0; i < n; i++) {
        int64_t bits;
        memcpy(&bits, x + i, sizeof bits);
        bits &= INT64_MAX;
        most = bits > most ? bits : most;
    }
    double size;
    memcpy(&size, &most, sizeof size);
    return size;
}

/* x @ u, and margin = |x| @ distances */
SIMD_SUM double dot_with_margin(
    Py_ssize_t n, const double *x, const double *u, const double *distances, double *margin
) {
    double product = 0, total = 0;
    ANY_ORDER
    for (Py_ssize_t i = 0; i < n; i++) {
        product += x[i] * u[i];
        total += fabs(x[i]) * distances[i];
    }
    *margin = total;
    return product;
}

/* values @ u[rows]. Four sums run side by side, so that an addition need not wait for the last. */
static inline double sparse_dot(
    Py_ssize_t n, const int *rows, const double *values, const double *u
) {
    double p = 0, q = 0, r = 0, s = 0;
    Py_ssize_t k = 0;
    for (; k + 4 <= n; k += 4) {
        p += values[k] * u[rows[k]];
        q += values[k + 1] * u[rows[k + 1]];
        r += values[k + 2] * u[rows[k + 2]];
        s += values[k + 3] * u[rows[k + 3]];
    }
    for (; k < n; k++) p += values[k] * u[rows[k]];
    return (p + q) + (r + s);
}

/* f[rows] += factor * values, four at a time. */
static inline void sparse_axpy(
    Py_ssize_t n, double factor, const int *rows, const double *values, double *__restrict f
) {
    Py_ssize_t k = 0;
    for (; k + 4 <= n; k += 4) {
        for (int m = 0; m < 4; m++) f[rows[k + m]] += factor * values[k + m];
    }
    for (; k < n; k++) f[rows[k]] += factor * values[k];
}

/* f[rows] += factor * weights[rows] * values, four at a time. */
static inline void sparse_weighted_axpy(
    Py_ssize_t n, double factor, const double *weights, const int *rows, const double *values,
    double *__restrict f
) {
    Py_ssize_t k = 0;
    for (; k + 4 <= n; k += 4) {
        for (int m = 0; m < 4; m++) f[rows[k + m]] += factor * weights[rows[k + m]] * values[k + m];
    }
    for (; k < n; k++) f[rows[k]] += factor * weights[rows[k]] * values[k];
}

typedef struct {
    const double *rate, *shift, *scale, *offset;
    double saturation, largest_exponent;
} SigmoidTerm;

/* Add a sigmoid to the gradient, and its derivative to the curvatures.
 *
 * Returns how many exponents were cut to the largest.
 */
SIMD Py_ssize_t add_sigmoid(
    Py_ssize_t n, SigmoidTerm term, const double *f, double *__restrict gradient,
    double *__restrict curvatures
) {
    double e[CHUNK];
    double largest = term.largest_exponent;
    Py_ssize_t cut = 0;
    for (Py_ssize_t first = 0; first < n; first += CHUNK) {
        Py_ssize_t count = n - first < CHUNK ? n - first : CHUNK;
        for (Py_ssize_t k = 0; k < count; k++) {
            double z = term.rate[first + k] * f[first + k] + term.shift[first + k];
            cut += z > largest;
            e[k] = CLIP(z, -largest, largest);
        }
        exponentiate(count, e);
        for (Py_ssize_t k = 0; k < count; k++) {
            double inverse = 1 / (1 + term.saturation * e[k]);
            double value = term.scale[first + k] * e[k] * inverse;
            gradient[first + k] += term.offset[first + k] + value;
            curvatures[first + k] += term.rate[first + k] * value * inverse;
        }
    }
    return cut;
}

/* Pearson's sum(u^2 / h), and the lower bound sum(u^2 / (h + |rate * u|)) / 2 on the loss. */
SIMD_SUM void pearson_sums(
    Py_ssize_t n, const double *rate, const double *u, const double *h, double *pearson,
    double *least_loss
) {
    double first = 0, second = 0;
    ANY_ORDER
    for (Py_ssize_t i = 0; i < n; i++) {
        first += u[i] * u[i] / h[i];
        second += u[i] * u[i] / (h[i] + fabs(rate[i] * u[i]));
    }
    *pearson = first;
    *least_loss = second / 2;
}

typedef struct {
    const double *rate, *shift, *low, *high;
} ClippedLine;

SIMD void clipped_derivatives(
    Py_ssize_t n, ClippedLine line, const double *f, double *__restrict gradient,
    double *__restrict curvatures
) {
    for (Py_ssize_t i = 0; i < n; i++) {
        double rate = line.rate[i], low = line.low[i], high = line.high[i];
        double z = rate * f[i] + line.shift[i];
        double value = CLIP(z, low, high);
        gradient[i] = value;
        curvatures[i] = value == z ? rate : 0;
    }
}

/* The derivative in t of the loss at start + t * (end - start). */
SIMD_SUM double clipped_slope(
    Py_ssize_t n, ClippedLine line, const double *start, const double *end, double t
) {
    double total = 0;
    ANY_ORDER
    for (Py_ssize_t i = 0; i < n; i++) {
        double move = end[i] - start[i], low = line.low[i], high = line.high[i];
        double z = line.rate[i] * (start[i] + t * move) + line.shift[i];
        total += move * CLIP(z, low, high);
    }
    return total;
}

/* What a quadratic model with these weights lacks of each row's gradient, after a move from start
 * to end. It is exactly zero for a row that stays on the piece that the model has for it.
 */
SIMD void clipped_errors(
    Py_ssize_t n, ClippedLine line, const double *weights, const double *start, const double *end,
    double *__restrict errors
) {
    for (Py_ssize_t i = 0; i < n; i++) {
        double rate = line.rate[i], low = line.low[i], high = line.high[i];
        double z_before = rate * start[i] + line.shift[i], z = rate * end[i] + line.shift[i];
        double before = CLIP(z_before, low, high), after = CLIP(z, low, high);
        double error = after - before - weights[i] * (end[i] - start[i]);
        double if_curved = 2 * weights[i] > rate ? 0 : error;
        double if_linear = (2 * weights[i] > rate) | (after != before) ? error : 0;
        errors[i] = after == z ? if_curved : if_linear;
    }
}

/* The multinomial's derivatives. All vectors but the labels and the rows' weights have n entries
 * for each class. A chance near 1 is written as 1 less the others, which keeps its digits.
 */
SIMD void softmax_derivatives(
    Py_ssize_t n, Py_ssize_t classes, const Py_ssize_t *labels, const double *weight,
    const double *root_weight, const double *offset, const double *f, double *__restrict gradient,
    double *__restrict curvatures, double *__restrict roots
) {
    double top[CHUNK], total[CHUNK], others[CHUNK];
    for (Py_ssize_t first = 0; first < n; first += CHUNK) {
        Py_ssize_t count = n - first < CHUNK ? n - first : CHUNK;
        for (Py_ssize_t i = 0; i < count; i++) {
            top[i] = -INFINITY;
            total[i] = others[i] = 0;
        }
        for (Py_ssize_t k = 0; k < classes; k++) {
            Py_ssize_t at = k * n + first;
            for (Py_ssize_t i = 0; i < count; i++) {
                double z = f[at + i] + offset[at + i];
                roots[at + i] = z;
                top[i] = z > top[i] ? z : top[i];
            }
        }
        for (Py_ssize_t k = 0; k < classes; k++) {
            double *e = roots + k * n + first;
            for (Py_ssize_t i = 0; i < count; i++) e[i] = CLIP(e[i] - top[i], -300.0, 0.0);
            exponentiate(count, e);
            for (Py_ssize_t i = 0; i < count; i++) {
                total[i] += e[i];
                others[i] += labels[first + i] == k ? 0 : e[i];
            }
        }
        for (Py_ssize_t i = 0; i < count; i++) {
            total[i] = 1 / total[i];
            others[i] *= total[i];
        }
        for (Py_ssize_t k = 0; k < classes; k++) {
            Py_ssize_t at = k * n + first;
            for (Py_ssize_t i = 0; i < count; i++) {
                double chance = roots[at + i] * total[i], wrong = others[i];
                int is_label = labels[first + i] == k;
                gradient[at + i] = weight[first + i] * (is_label ? -wrong : chance);
                curvatures[at + i] = weight[first + i] * chance * (is_label ? wrong : 1 - chance);
                roots[at + i] = root_weight[first + i] * chance;
            }
        }
    }
}

/* Multiply x by the multinomial's Hessian, which has these weights on its diagonal. */
SIMD void softmax_multiply(
    Py_ssize_t n, Py_ssize_t classes, const double *weights, const double *roots,
    double *__restrict x
) {
    double shared[CHUNK];
    for (Py_ssize_t first = 0; first < n; first += CHUNK) {
        Py_ssize_t count = n - first < CHUNK ? n - first : CHUNK;
        for (Py_ssize_t i = 0; i < count; i++) shared[i] = 0;
        for (Py_ssize_t k = 0; k < classes; k++) {
            Py_ssize_t at = k * n + first;
            for (Py_ssize_t i = 0; i < count; i++) shared[i] += roots[at + i] * x[at + i];
        }
        for (Py_ssize_t k = 0; k < classes; k++) {
            Py_ssize_t at = k * n + first;
            for (Py_ssize_t i = 0; i < count; i++) {
                double others = shared[i] - roots[at + i] * x[at + i];
                x[at + i] = weights[at + i] * x[at + i] - roots[at + i] * others;
            }
        }
    }
}

/* Welford's update: deviation = root * (x - mean), and then mean += share * (x - mean). */
SIMD void update_mean(
    Py_ssize_t n, double share, double root, const double *x, double *__restrict mean,
    double *__restrict deviation
) {
    for (Py_ssize_t j = 0; j < n; j++) {
        double difference = x[j] - mean[j];
        deviation[j] = root * difference;
        mean[j] += share * difference;
    }
}

/* matrix += p * outer(a, a) + q * outer(b, b) */
SIMD void add_two_outer_products(
    Py_ssize_t n, double p, const double *a, double q, const double *b, double *__restrict matrix,
    Py_ssize_t stride
) {
    for (Py_ssize_t j = 0; j < n; j++) {
        double of_a = p * a[j], of_b = q * b[j];
        for (Py_ssize_t k = 0; k < n; k++) matrix[j * stride + k] += of_a * a[k] + of_b * b[k];
    }
}

/* distances = max(distances, |u - end - share * (start - end)|) */
SIMD void widen_distances(
    Py_ssize_t n, const double *u, double share, const double *start, const double *end,
    double *__restrict distances
) {
    for (Py_ssize_t i = 0; i < n; i++) {
        double distance = fabs(u[i] - end[i] - share * (start[i] - end[i]));
        distances[i] = distance > distances[i] ? distance : distances[i];
    }
}

#endif
