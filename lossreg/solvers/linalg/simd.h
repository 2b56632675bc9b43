/* The loops over long vectors, which run on the widest vector instructions of the processor.
 *
 * GCC compiles each function for AVX-512, for AVX2 and for any x86-64, and the loader picks one
 * when the module is imported. Elsewhere each is compiled once, for the platform's baseline.
 *
 * Write SIMD before a function whose loops are to be vectorized. A loop that sums can only be
 * vectorized if its terms may be reordered, so such a function takes SIMD_SUM instead, and the
 * loop takes ANY_ORDER. All other arithmetic follows IEEE 754, as the certificate requires.
 */
#ifndef LOSSREG_SIMD_H
#define LOSSREG_SIMD_H

#include <Python.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#if defined(__GNUC__) && !defined(__clang__)
#if defined(__x86_64__) && defined(__GLIBC__) && __GNUC__ >= 12
#define CLONES __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#elif defined(__x86_64__) && defined(__GLIBC__)
#define CLONES __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define CLONES
#endif
#define SIMD static CLONES __attribute__((unused))
#define SIMD_SUM \
    SIMD __attribute__((optimize("associative-math", "no-signed-zeros", "no-trapping-math")))
#define ANY_ORDER
#elif defined(__clang__)
#define SIMD static inline
#define SIMD_SUM static inline
#define ANY_ORDER _Pragma("clang loop vectorize(enable)")
#else
#define SIMD static inline
#define SIMD_SUM static inline
#define ANY_ORDER
#endif

#define CLIP(x, low, high) ((x) < (low) ? (low) : (x) > (high) ? (high) : (x))

/* a @ b. Four quarters are summed side by side, so that no addition waits for the one before. */
SIMD_SUM double dot(Py_ssize_t n, const double *a, const double *b) {
    Py_ssize_t quarter = n / 32 * 8;
    double p = 0, q = 0, r = 0, s = 0;
    ANY_ORDER
    for (Py_ssize_t i = 0; i < quarter; i++) {
        p += a[i] * b[i];
        q += a[quarter + i] * b[quarter + i];
        r += a[2 * quarter + i] * b[2 * quarter + i];
        s += a[3 * quarter + i] * b[3 * quarter + i];
    }
    double total = p + q + r + s;
    ANY_ORDER
    for (Py_ssize_t i = 4 * quarter; i < n; i++) total += a[i] * b[i];
    return total;
}

/* out[k] = vectors[k] @ x for four vectors, with x read once. */
SIMD_SUM void dot4(Py_ssize_t n, const double **vectors, const double *x, double *out) {
    const double *a = vectors[0], *b = vectors[1], *c = vectors[2], *d = vectors[3];
    double p = 0, q = 0, r = 0, s = 0;
    ANY_ORDER
    for (Py_ssize_t i = 0; i < n; i++) {
        p += a[i] * x[i];
        q += b[i] * x[i];
        r += c[i] * x[i];
        s += d[i] * x[i];
    }
    out[0] = p;
    out[1] = q;
    out[2] = r;
    out[3] = s;
}

/* sum(weights * a * b) */
SIMD_SUM double weighted_dot(
    Py_ssize_t n, const double *weights, const double *a, const double *b
) {
    double total = 0;
    ANY_ORDER
    for (Py_ssize_t i = 0; i < n; i++) total += weights[i] * a[i] * b[i];
    return total;
}

/* sum(a) */
SIMD_SUM double sum_of(Py_ssize_t n, const double *a) {
    double total = 0;
    ANY_ORDER
    for (Py_ssize_t i = 0; i < n; i++) total += a[i];
    return total;
}

/* min(a), for numbers that are not negative. Those are in the order of their bits as integers. */
SIMD double least_of(Py_ssize_t n, const double *a) {
    double least = INFINITY;
    int64_t bits, least_bits;
    memcpy(&least_bits, &least, sizeof least);
    for (Py_ssize_t i = 0; i < n; i++) {
        memcpy(&bits, a + i, sizeof bits);
        least_bits = bits < least_bits ? bits : least_bits;
    }
    memcpy(&least, &least_bits, sizeof least);
    return least;
}

/* sum(|a|) */
SIMD_SUM double l1_norm(Py_ssize_t n, const double *a) {
    double total = 0;
    ANY_ORDER
    for (Py_ssize_t i = 0; i < n; i++) total += fabs(a[i]);
    return total;
}

/* |a| @ b */
SIMD_SUM double absolute_dot(Py_ssize_t n, const double *a, const double *b) {
    double total = 0;
    ANY_ORDER
    for (Py_ssize_t i = 0; i < n; i++) total += fabs(a[i]) * b[i];
    return total;
}

/* y += factor * x */
SIMD void axpy(Py_ssize_t n, double factor, const double *x, double *__restrict y) {
    for (Py_ssize_t i = 0; i < n; i++) y[i] += factor * x[i];
}

/* y += sum(factors[k] * vectors[k]) for four vectors, with y written once. */
SIMD void axpy4(Py_ssize_t n, const double *factors, const double **vectors, double *__restrict y) {
    const double *a = vectors[0], *b = vectors[1], *c = vectors[2], *d = vectors[3];
    double p = factors[0], q = factors[1], r = factors[2], s = factors[3];
    for (Py_ssize_t i = 0; i < n; i++) y[i] += p * a[i] + q * b[i] + r * c[i] + s * d[i];
}

/* y += factor * weights * x */
SIMD void weighted_axpy(
    Py_ssize_t n, double factor, const double *weights, const double *x, double *__restrict y
) {
    for (Py_ssize_t i = 0; i < n; i++) y[i] += factor * weights[i] * x[i];
}

/* x *= factor */
SIMD void scale_by(Py_ssize_t n, double factor, double *x) {
    for (Py_ssize_t i = 0; i < n; i++) x[i] *= factor;
}

/* x = exp(x), for x clipped to [-700, 700].
 *
 * With x = k log(2) + r, it is 2^k exp(r). Taylor's series of exp(r) is exact to rounding at the
 * 13th power. Its odd and even terms are summed apart, so that neither sum waits for the other.
 */
SIMD void exponentiate(Py_ssize_t n, double *x) {
    const double rounder = 6755399441055744.0; /* Adding 1.5 * 2^52 leaves k in the last bits. */
    for (Py_ssize_t i = 0; i < n; i++) {
        double z = CLIP(x[i], -700.0, 700.0);
        double shifted = z * 1.4426950408889634 + rounder;
        double k = shifted - rounder;
        double r = (z - k * 6.93147180369123816490e-01) - k * 1.90821492927058770002e-10;
        double s = r * r;
        double even = 1.0 / 40320 + s * (1.0 / 3628800 + s * (1.0 / 479001600));
        double odd = 1.0 / 362880 + s * (1.0 / 39916800 + s * (1.0 / 6227020800));
        even = 1 + s * (1.0 / 2 + s * (1.0 / 24 + s * (1.0 / 720 + s * even)));
        odd = 1 + s * (1.0 / 6 + s * (1.0 / 120 + s * (1.0 / 5040 + s * odd)));
        uint64_t bits;
        double power;
        memcpy(&bits, &shifted, sizeof bits);
        bits = (bits + 1023) << 52;
        memcpy(&power, &bits, sizeof power);
        x[i] = (even + r * odd) * power;
    }
}

/* The Givens rotation (x, y) = (cosine * x + sine * y, cosine * y - sine * x). */
SIMD void rotate(
    Py_ssize_t n, double cosine, double sine, double *__restrict x, double *__restrict y
) {
    for (Py_ssize_t i = 0; i < n; i++) {
        double old_x = x[i];
        x[i] = cosine * old_x + sine * y[i];
        y[i] = cosine * y[i] - sine * old_x;
    }
}

#endif
