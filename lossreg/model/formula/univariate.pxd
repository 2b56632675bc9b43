cimport cython
from libc.math cimport INFINITY, NAN


cdef struct Jet:
    double value
    double first
    double second


cdef struct Point:
    double z
    double value
    double left  # The least subgradient. Outside the domain both are infinite.
    double right
    double curvature


cdef struct End:
    # One end of a bracket. The last two belong to the nearest point inside the domain.
    double z
    double slope
    double conjugate  # h*(slope)


cdef struct Bracket:
    End low
    End high
    Point last  # The last point that was inside the domain.
    double resolution  # The search ends once the bracket is this narrow.
    bint is_smooth  # Whether the search ended off any kink.


cdef inline Bracket between(End low, End high) noexcept nogil:
    cdef Bracket bracket
    bracket.low = low
    bracket.high = high
    bracket.last = Point(NAN, INFINITY, 0, 0, 0)
    bracket.resolution = 0
    bracket.is_smooth = False
    return bracket


@cython.final
cdef class Univariate:
    cdef const int[::1] operations
    cdef const double[:, :, ::1] numbers  # By row, operation and place.

    cdef double conjugate_at(
        self, Py_ssize_t row, Bracket* bracket, double u, Point centre, double inside
    ) noexcept nogil
    cdef Jet envelope(
        self, Py_ssize_t row, double z, double u, double step, double inside
    ) noexcept nogil
    cdef Point root(
        self, Py_ssize_t row, double u, double stiffness, Point centre, double inside,
        double resolution,
    ) noexcept nogil
    cdef void search(
        self, Py_ssize_t row, Bracket* bracket, double u, double stiffness, Point centre,
        double inside, bint wants_conjugate,
    ) noexcept nogil
    cdef Point at(self, Py_ssize_t row, double z, double inside) noexcept nogil
    cdef Jet along(self, Py_ssize_t row, double z, double sign, bint* is_tied) noexcept nogil
