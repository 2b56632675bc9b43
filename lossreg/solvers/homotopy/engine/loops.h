/* The homotopy's loops over all elements. elements.pxi explains the terms. */
#ifndef LOSSREG_HOMOTOPY_LOOPS_H
#define LOSSREG_HOMOTOPY_LOOPS_H

#include "lossreg/solvers/linalg/simd.h"

#define LARGER(a, b) ((a) > (b) ? (a) : (b))

/* Two numbers for each element. */
typedef struct {
    double *input, *output;
} Pair;

/* Each element's segment. It lies on the line
 *
 *     on_input * input + on_output * output = constant + rate * t,
 *
 * between the ends low + low_rate * t and high + high_rate * t. Those bound the output where
 * bounds_output is 1, and the input where it is 0. What they bound has the usual size scale.
 */
typedef struct {
    double *on_input, *on_output, *constant, *rate;
    double *low, *low_rate, *high, *high_rate, *bounds_output, *scale;
} Segments;

/* How far a value z and a subgradient u may be off their segment. */
typedef struct {
    double z;
    double share;         /* For u, as a share of itself, ... */
    double free, pinned;  /* ... or of its scale, on a segment of each kind. */
} Tolerances;

/* The step at which each element reaches an end. A rate below still * scale counts as zero. */
SIMD void find_steps(
    Py_ssize_t n, Segments s, Pair point, Pair speed, double t, double dt, double still,
    double *__restrict steps
) {
    for (Py_ssize_t e = 0; e < n; e++) {
        double input = point.input[e], output = point.output[e];
        double input_speed = speed.input[e], output_speed = speed.output[e];
        double value = s.bounds_output[e] != 0 ? output : input;
        double rate = s.bounds_output[e] != 0 ? output_speed : input_speed;
        double falling = s.low_rate[e] * dt - rate;
        double rising = rate - s.high_rate[e] * dt;
        double down = (value - (s.low[e] + s.low_rate[e] * t)) / falling;
        double up = (s.high[e] + s.high_rate[e] * t - value) / rising;
        down = falling > still * s.scale[e] ? down : INFINITY;
        up = rising > still * s.scale[e] ? up : INFINITY;
        steps[e] = down < up ? down : up;
    }
}

/* Change the slacks at the low and the high ends as a step along the edge does. */
SIMD void move_slacks(
    Py_ssize_t n, Segments s, Pair speed, double dt, double step, double *__restrict low,
    double *__restrict high
) {
    for (Py_ssize_t e = 0; e < n; e++) {
        double input_speed = speed.input[e], output_speed = speed.output[e];
        double rate = s.bounds_output[e] != 0 ? output_speed : input_speed;
        low[e] -= step * (s.low_rate[e] * dt - rate);
        high[e] -= step * (rate - s.high_rate[e] * dt);
    }
}

/* inputs += gains * outputs + drifts * t */
SIMD void add_eliminated(
    Py_ssize_t n, const double *gains, const double *outputs, const double *drifts, double t,
    double *__restrict inputs
) {
    for (Py_ssize_t e = 0; e < n; e++) inputs[e] += gains[e] * outputs[e] + drifts[e] * t;
}

/* The greatest error in the outputs of the elements from first up to last, which are all
 * coefficients or all rows. It is infinite if one is off its segment by more than the tolerances.
 */
SIMD double worst_error(
    Py_ssize_t first, Py_ssize_t last, int are_coefs, Segments s, Pair point,
    const double *u_scale, double t, Tolerances allowed
) {
    const double *z = are_coefs ? point.input : point.output;
    const double *u = are_coefs ? point.output : point.input;
    const double *on_z = are_coefs ? s.on_input : s.on_output;
    const double *on_u = are_coefs ? s.on_output : s.on_input;
    double output_is_u = are_coefs, worst = 0;
#pragma omp simd reduction(max : worst)
    for (Py_ssize_t e = first; e < last; e++) {
        double z_value = z[e], u_value = u[e];
        double of_scale = (on_u[e] == 0 ? allowed.pinned : allowed.free) * u_scale[e];
        double u_tolerance = LARGER(allowed.share * fabs(u_value), of_scale);
        double value = s.bounds_output[e] == output_is_u ? u_value : z_value;
        double tolerance = s.bounds_output[e] == output_is_u ? u_tolerance : allowed.z;
        double below = s.low[e] + s.low_rate[e] * t - value;
        double above = value - (s.high[e] + s.high_rate[e] * t);
        double beyond = LARGER(below, above);
        double off = fabs(on_z[e] * z_value + on_u[e] * u_value - (s.constant[e] + s.rate[e] * t));
        double across = off / fabs(s.on_output[e]);
        double error = s.on_output[e] != 0 ? across : 0;
        error = LARGER(error, s.bounds_output[e] != 0 ? beyond : 0);
        error = beyond <= tolerance ? error : INFINITY;
        error = off <= fabs(on_z[e]) * allowed.z + fabs(on_u[e]) * u_tolerance ? error : INFINITY;
        worst = LARGER(error, worst);
    }
    return worst;
}

/* sum(weights * (start + share * (end - start) - point)**2) */
SIMD_SUM double squared_distance(
    Py_ssize_t n, const double *weights, const double *start, const double *end, double share,
    const double *point
) {
    double total = 0;
    ANY_ORDER
    for (Py_ssize_t i = 0; i < n; i++) {
        double away = start[i] + share * (end[i] - start[i]) - point[i];
        total += weights[i] * away * away;
    }
    return total;
}

#endif
