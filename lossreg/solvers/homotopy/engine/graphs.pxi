# The graphs of the elements' subdifferentials.
#
# The subdifferential of a convex function with linear and quadratic pieces is a monotone chain of
# line segments in the plane of its value z and its subgradient u. Segment 2k is free: there
# u = curvature * z + slope, on piece k. Segment 2k + 1 is pinned: z is at break k. Breaks and
# slopes are affine in t, the parameter of the path. A heading is +1 up the chain, or -1 down it.

from lossreg.model.pieces import SMOOTH_JOIN

cpdef enum:  # The first index of the table of graphs. The piece and the element follow.
    BREAK, BREAK_RATE, SLOPE, SLOPE_RATE, CURVATURE

cdef double JOIN_ROUNDING = SMOOTH_JOIN


cdef struct Affine:  # constant + rate * t
    double constant, rate


cdef inline bint is_pinned(Py_ssize_t segment) noexcept nogil:
    return segment & 1


cdef inline Py_ssize_t break_after(Py_ssize_t piece, int heading) noexcept nogil:
    return piece if heading > 0 else piece - 1


@cython.final
cdef class Graphs:
    """Those of all elements, in or out of the working set. ``g`` is an element's number."""

    cdef double[:, :, ::1] table
    cdef Py_ssize_t pieces

    def __init__(self, double[:, :, ::1] table):
        require(table.shape[0] == CURVATURE + 1, "five numbers for each piece")
        self.table = table
        self.pieces = table.shape[1]

    cdef inline bint is_smooth(self, Py_ssize_t g, Py_ssize_t k) noexcept nogil:
        """Whether break k has no kink, so that nothing is ever pinned there."""
        if self.table[SLOPE_RATE, k, g] != self.table[SLOPE_RATE, k + 1, g]:
            return False
        cdef double left = self.table[SLOPE, k, g], right = self.table[SLOPE, k + 1, g]
        cdef double z = self.table[BREAK, k, g], curvature = self.table[CURVATURE, k, g]
        cdef double jump = right - left + (self.table[CURVATURE, k + 1, g] - curvature) * z
        cdef double terms = fabs(left) + fabs(right) + fabs(curvature * z + left)
        return fabs(jump) <= JOIN_ROUNDING * terms < INFINITY

    cdef inline Py_ssize_t last_piece(
        self, Py_ssize_t g, Py_ssize_t piece, int heading
    ) noexcept nogil:
        """The farthest piece that lies on the same line as this one."""
        while 0 <= piece + heading < self.pieces:
            if self.table[CURVATURE, piece, g] != self.table[CURVATURE, piece + heading, g]:
                break
            if not self.is_smooth(g, break_after(piece, heading)):
                break
            piece += heading
        return piece

    cdef Py_ssize_t neighbour(self, Py_ssize_t g, Py_ssize_t segment, int heading) noexcept nogil:
        """The next segment, after one that has an end in this heading."""
        if is_pinned(segment):
            return segment + heading
        cdef Py_ssize_t pinned = 2 * self.last_piece(g, segment // 2, heading) + heading
        return pinned + heading if self.is_smooth(g, pinned // 2) else pinned

    cdef inline Affine corner(self, Py_ssize_t g, Py_ssize_t k, Py_ssize_t piece) noexcept nogil:
        """The u at which a piece meets break k."""
        cdef double curvature = self.table[CURVATURE, piece, g]
        return Affine(
            curvature * self.table[BREAK, k, g] + self.table[SLOPE, piece, g],
            curvature * self.table[BREAK_RATE, k, g] + self.table[SLOPE_RATE, piece, g],
        )

    cdef Affine free_end(
        self, Py_ssize_t g, Py_ssize_t piece, int heading, bint along_u
    ) noexcept nogil:
        """The z, or else the u, at which the line of a piece ends."""
        piece = self.last_piece(g, piece, heading)
        cdef Py_ssize_t k = break_after(piece, heading)
        if not 0 <= k < self.pieces - 1 or fabs(self.table[BREAK, k, g]) == INFINITY:
            return Affine(heading * INFINITY, 0)
        if not along_u:
            return Affine(self.table[BREAK, k, g], self.table[BREAK_RATE, k, g])
        if self.is_smooth(g, k):  # The flat neighbour knows the corner without cancellation.
            piece += heading
        return self.corner(g, k, piece)

    cdef double greatest_curvature(self, Py_ssize_t g) noexcept nogil:
        cdef Py_ssize_t piece
        cdef double greatest = 0
        for piece in range(self.pieces):
            greatest = max(greatest, self.table[CURVATURE, piece, g])
        return greatest
