cimport cython

from lossreg.solvers.lagrangian.envelopes cimport Envelope, Envelopes, GroupEnvelopes


@cython.final
cdef class LineSearch:
    cdef Envelopes functions
    cdef GroupEnvelopes groups
    cdef double rate, bend
    cdef Py_ssize_t open_count
    cdef Py_ssize_t[::1] open_elements  # Those that are not summed.
    cdef Py_ssize_t[::1] low_places, high_places, trial_places
    cdef double[::1] slopes, curvatures  # Each element's part of those at the trial.

    cdef double minimum(
        self, const double* z, const double* move, double flat, double trial, double high
    ) noexcept nogil
    cdef Envelope evaluate(self, const double* z, const double* move, double length) noexcept nogil
    cdef void narrow(self, double length, Py_ssize_t* end_places) noexcept nogil
