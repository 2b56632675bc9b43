# The imports, the time limit, and the declarations of loops.h.

import numpy as np

from lossreg.clock import OutOfTimeError

cimport cython
from libc.float cimport DBL_EPSILON, DBL_MIN
from libc.math cimport INFINITY, NAN, fabs, isnan, sqrt
from libc.stdint cimport uint64_t
from libc.string cimport memcmp, memcpy

from lossreg.solvers.deadline cimport Deadline
from lossreg.solvers.linalg.cholesky cimport Cholesky
from lossreg.solvers.linalg.columns cimport Columns, DenseColumns
from lossreg.solvers.linalg.storage cimport Storage
from lossreg.solvers.linalg.vectors cimport (
    absolute_dot,
    axpy,
    axpy4,
    clear,
    dot,
    dot4,
    l1_norm,
    scale_by,
    sum_of,
    weighted_axpy,
)


cdef extern from "lossreg/solvers/homotopy/engine/loops.h" nogil:
    ctypedef struct Pair:
        double* input
        double* output

    ctypedef struct Segments:
        double* on_input
        double* on_output
        double* constant
        double* rate
        double* low
        double* low_rate
        double* high
        double* high_rate
        double* bounds_output
        double* scale

    ctypedef struct Tolerances:
        double z, share, free, pinned

    void find_steps(
        Py_ssize_t n, Segments s, Pair point, Pair speed, double t, double dt, double still,
        double* steps,
    )
    void move_slacks(
        Py_ssize_t n, Segments s, Pair speed, double dt, double step, double* low, double* high
    )
    void add_eliminated(
        Py_ssize_t n, const double* gains, const double* outputs, const double* drifts, double t,
        double* inputs,
    )
    double worst_error(
        Py_ssize_t first, Py_ssize_t last, bint are_coefs, Segments s, Pair point,
        const double* u_scale, double t, Tolerances allowed,
    )
    double squared_distance(
        Py_ssize_t n, const double* weights, const double* start, const double* end, double share,
        const double* point,
    )


cdef Pair new_pair(Storage storage, Py_ssize_t count) except *:
    return Pair(storage.new_doubles(count), storage.new_doubles(count))


cdef int require(bint condition, str what) except -1:
    if not condition:
        raise ValueError(f"The homotopy needs {what}.")
    return 0


cdef inline int spend(Deadline deadline, double operations) except -1 nogil:
    """Count some work. Ctrl-C and the time limit raise from here."""
    if deadline.spend(operations):
        with gil:
            raise OutOfTimeError
    return 0


cdef inline Py_ssize_t list_nonzero(
    Py_ssize_t count, const double* values, Py_ssize_t* listed
) noexcept nogil:
    """Write down their places, and return how many there are."""
    cdef Py_ssize_t k, found = 0
    for k in range(count):
        listed[found] = k
        found += values[k] != 0
    return found
