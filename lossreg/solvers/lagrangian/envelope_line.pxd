from lossreg.solvers.lagrangian.envelopes cimport Envelopes
from lossreg.solvers.lagrangian.without_pieces cimport WithoutPieces
from lossreg.solvers.line_search cimport Line


cdef class EnvelopeLine(Line):
    cdef Envelopes functions
    cdef WithoutPieces others
    cdef const double* z
    cdef const double* move
    cdef double rate, bend
    cdef Py_ssize_t open_count
    cdef Py_ssize_t* open_elements  # Those that are not summed.
    cdef Py_ssize_t* low_places
    cdef Py_ssize_t* high_places
    cdef Py_ssize_t* trial_places
    cdef double* slopes  # Each element's part of those at the trial.
    cdef double* curvatures

    cdef void begin(self, double rate, double bend) noexcept nogil
    cdef double slope(self, double length) except? -1 nogil
    cdef void narrow(self, double length, bint is_lower_end) noexcept nogil
