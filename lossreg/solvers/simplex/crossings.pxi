# An edge that passes the point where two clusters of a sorted norm meet, or where one meets zero.
#
# The norm has a kink there like any other. Beyond it, the two have traded ranks, or the one has
# changed its signs. The ties within each cluster hold, so the basis needs no pivot.


cdef struct Meeting:
    # The ranks from ``start`` up to ``middle`` fall to the size of those from there up to ``end``.
    Py_ssize_t start
    Py_ssize_t middle
    Py_ssize_t end
    bint is_at_zero


@cython.final
cdef class Crossings:
    """It changes the ranking and the pivots' working set together."""

    cdef Ranking ranking
    cdef Pivots pivots
    cdef Py_ssize_t first  # The place of the first ranked row in the working set.
    cdef Meeting meeting
    cdef bint has_crossed

    def __init__(self, Ranking ranking):
        self.ranking = ranking
        self.pivots = ranking.pivots

    cdef void begin(self) noexcept nogil:
        """On a new working set."""
        self.first = self.ranking.first - self.ranking.terms.loss_rows + self.pivots.loss_count
        self.has_crossed = False

    cdef bint meets_at(self, Py_ssize_t term) noexcept nogil:
        """Whether clusters meet at this term's kink. If so, they are the ``meeting``."""
        cdef const double* sides = self.pivots.sides + self.first
        cdef Py_ssize_t rank = term - self.first, count = self.ranking.count
        if not (0 <= rank < count and sides[rank] > 0):
            return False
        cdef Py_ssize_t start = rank, last = rank + 1
        while start > 0 and sides[start - 1] == 0:
            start -= 1
        while last < count and sides[last] == 0:
            last += 1
        if (start > 0 and sides[start - 1] < 0) or (last < count and sides[last] < 0):
            return False  # A neighbour is out of order, so its slope is not the sequence's.
        self.meeting = Meeting(start, rank + 1, last + 1, last == count)
        if self.meeting.is_at_zero:
            self.meeting.end = rank + 1
        return True

    cdef double jump(self) noexcept nogil:
        """The rise in the slope at the meeting, for each unit of the rate at which it comes."""
        cdef Meeting at = self.meeting
        if at.is_at_zero:
            return 2 * self.slope_of(at.start, at.middle)
        cdef double rising = self.slope_of(at.start, at.start + at.end - at.middle)
        return rising - self.slope_of(at.middle, at.end)

    cdef double slope_of(self, Py_ssize_t start, Py_ssize_t end) noexcept nogil:
        """The sum of the sequence over these ranks."""
        cdef const double* sums = self.pivots.high + self.first
        return sums[end - 1] - (sums[start - 1] if start > 0 else 0.0)

    cdef void cross(self, double step) noexcept nogil:
        """Pass the meeting, which is this far along the direction."""
        cdef Meeting at = self.meeting
        cdef Py_ssize_t k, top = max(at.start - 1, 0)
        cdef double* sides = self.pivots.sides + self.first
        self.pivots.empty_heap()
        self.ranking.write_rows(at.start, at.end, 0.0)
        for k in range(top, at.end):
            self.write_row(k, 0.0)
        if at.is_at_zero:
            self.change_signs()
        else:
            self.trade_ranks()
            sides[at.middle - 1] = 0
            sides[at.start + at.end - at.middle - 1] = 1
        self.ranking.write_rows(at.start, at.end, 1.0)
        for k in range(top, at.end):
            self.write_row(k, 1.0)
            self.pivots.residuals[self.first + k] = self.difference(k, self.pivots.theta)
            self.pivots.rates[self.first + k] = self.difference(k, self.pivots.direction)
            self.pivots.find_kink(self.first + k, step)
        self.has_crossed = True

    cdef void change_signs(self) noexcept nogil:
        """The rows of the cluster's ties change their signs too, and so do their edges."""
        cdef Py_ssize_t k, size = self.pivots.size
        for k in range(self.meeting.start, self.meeting.middle):
            self.ranking.members[k].factor = -self.ranking.members[k].factor
        for k in range(size):
            if self.meeting.start <= self.pivots.basis[k] - self.first < self.meeting.middle:
                scale_by(size, -1.0, self.pivots.basis_rows + k * size)
                scale_by(size, -1.0, self.pivots.edge(k))

    cdef void trade_ranks(self) noexcept nogil:
        """The rows of the clusters' ties stay in the basis, under their new ranks."""
        cdef Meeting at = self.meeting
        cdef Py_ssize_t k, rank, falling = at.middle - at.start, rising = at.end - at.middle
        cdef Member* members = self.ranking.members + at.start
        cdef Py_ssize_t* basis = self.pivots.basis
        memcpy(self.ranking.sorted, members, falling * sizeof(Member))
        memmove(members, members + falling, rising * sizeof(Member))
        memcpy(members + rising, self.ranking.sorted, falling * sizeof(Member))
        for k in range(self.pivots.size):
            rank = basis[k] - self.first
            if at.start <= rank < at.end:
                basis[k] += rising if rank < at.middle else -falling

    cdef void write_row(self, Py_ssize_t k, double scale) noexcept nogil:
        """Put it into the working set and its gradient. A scale of 0 takes it out of both."""
        cdef Py_ssize_t term = self.first + k
        cdef const Member* members = self.ranking.members
        cdef double* gradient = self.pivots.gradient
        cdef double slope = self.pivots.slope_of(term) * (1 if scale else -1)
        self.ranking.write_row(k, scale, self.pivots.columns + term, self.pivots.count)
        gradient[members[k].entry] += slope * members[k].factor
        if k + 1 < self.ranking.count:
            gradient[members[k + 1].entry] -= slope * members[k + 1].factor

    cdef double difference(self, Py_ssize_t k, const double* vector) noexcept nogil:
        """Row k times the vector."""
        cdef const Member* members = self.ranking.members
        cdef double size = members[k].factor * vector[members[k].entry]
        if k + 1 == self.ranking.count:
            return size
        return size - members[k + 1].factor * vector[members[k + 1].entry]
