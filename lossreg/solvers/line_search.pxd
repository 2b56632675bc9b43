from lossreg.solvers.linalg.storage cimport Storage


cdef struct Search:
    double first_slope  # At the length 0. It is negative.
    double trial  # The first length to try.
    double shortest, longest  # No length outside this range is tried.
    double flat  # A slope of at most this size counts as zero.
    double precision  # The search ends once the ends of its bracket differ by this share.


cdef class Line(Storage):
    cdef double curvature

    cdef double slope(self, double length) except? -1 nogil
    cdef void narrow(self, double length, bint is_lower_end) noexcept nogil
    cdef double minimum(self, Search search) except -1 nogil
