# cython: infer_types=True
"""The loops of the losses that couple their rows. Descent calls them without the GIL."""

import numpy as np

cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, copysign, exp, expm1, fabs, lgamma, log, log1p, sqrt
from libc.string cimport memcpy, memset

cdef extern from "lossreg/model/coupled.h" nogil:
    double dot(Py_ssize_t n, const double* a, const double* b)
    double weighted_dot(Py_ssize_t n, const double* weights, const double* a, const double* b)
    double sum_of(Py_ssize_t n, const double* a)
    void exponentiate(Py_ssize_t n, double* x)
    void softplus_derivatives(
        Py_ssize_t n, double sign, double threshold, const double* f, const double* weight,
        double* slopes, double* curvatures,
    )
    void ratio_terms(
        Py_ssize_t n, double theta, const double* y, const double* mean, double* values,
        double* derivatives,
    )
    void count_derivatives(
        Py_ssize_t n, double excess, const double* weight, const double* y, const double* mean,
        double* gradient, double* curvatures,
    )

cdef int MOST_STEPS = 200  # Of Newton's method.


cdef object checked_doubles(values, Py_ssize_t count):
    """A contiguous vector, or table of vectors, of this length."""
    array = np.ascontiguousarray(values, np.float64)
    if array.shape[array.ndim - 1] != count:
        raise ValueError(f"The loss needs {count} numbers, not the shape {array.shape}.")
    return array


cdef object checked_indices(values, Py_ssize_t count, Py_ssize_t limit):
    array = np.ascontiguousarray(values, np.intp)
    if array.shape != (count,) or (count and not 0 <= array.min() <= array.max() < limit):
        raise ValueError(f"The loss needs {count} indices below {limit}.")
    return array


include "risk_sums.pxi"
include "thresholds.pxi"
include "dispersion.pxi"
