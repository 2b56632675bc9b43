cimport cython

from lossreg.solvers.linalg.storage cimport Storage


cdef struct Piece:
    # The derivative is curvature * z + slope, from the end of the piece before up to this end.
    double end
    double slope
    double curvature


cdef struct Envelope:
    double slope
    double curvature
    Py_ssize_t place  # The proximal point is on piece k for 2k, and on its end for 2k + 1.


@cython.final
cdef class Envelopes:
    cdef readonly Py_ssize_t count
    cdef readonly object table, steps, multipliers
    cdef Py_ssize_t length  # The pieces of each function.
    cdef const Piece* pieces
    cdef double* step
    cdef double* u


@cython.final
cdef class GroupEnvelopes(Storage):
    cdef readonly Py_ssize_t count
    cdef Envelopes elements
    cdef const Py_ssize_t[::1] starts
    cdef const double* weight

    cdef void differentiate(
        self, const double* z, double* slopes, double* curvatures
    ) noexcept nogil
    cdef bint is_on_kink(self, Py_ssize_t group, const double* curvatures) noexcept nogil
    cdef Envelope along(self, const double* z, const double* move, double length) noexcept nogil


cdef inline double jump_after(const Piece* piece) noexcept nogil:
    """That of the slope, from this piece to the next."""
    cdef double below = piece.slope + piece.curvature * piece.end
    return piece[1].slope + piece[1].curvature * piece.end - below


cdef inline Envelope envelope(
    Envelopes functions, Py_ssize_t i, double z, double move
) noexcept nogil:
    """The derivatives of envelope i at ``z + move``.

    The slope is where the line ``u + (z + move - x) / step`` meets the graph of the
    subdifferential. Within a narrow zone, even a move that z would round away changes that slope.
    """
    cdef const Piece* pieces = functions.pieces + i * functions.length
    cdef double u = functions.u[i], step = functions.step[i]
    cdef double slope = 0, curvature = 0, at_end = 0, damping
    cdef Py_ssize_t k = 0
    for k in range(functions.length):
        slope = pieces[k].slope
        curvature = pieces[k].curvature
        if curvature != 0:
            damping = 1 + curvature * step
            slope = (curvature * (z + move + step * u) + slope) / damping
            curvature /= damping
        if k > 0 and at_end <= slope:
            return Envelope(at_end, 1 / step, 2 * k - 1)
        at_end = u + ((z - pieces[k].end) + move) / step
        if not at_end > slope:
            break
    return Envelope(slope, curvature, 2 * k)
