# The line search. It needs only slopes, which keep their digits where the values would cancel, and
# their sign where the values would overflow.

cdef double SUFFICIENT_FALL = 0.1  # Armijo's share of the fall that the first slope promises.
cdef double LENGTH_PRECISION = 1.001
cdef double LONGEST_LENGTH = 1024.0


@cython.final
cdef class LineSearch(Storage):
    """It searches along a step of theta, and of the fitted values f, from the ``start``."""

    cdef Loss loss
    cdef Penalty penalty
    cdef double* start
    cdef double* start_f
    cdef double* nearer
    cdef double* farther
    cdef int trials  # In the last search.

    def __init__(self, Loss loss, Penalty penalty):
        self.loss = loss
        self.penalty = penalty
        self.start = self.new_doubles(penalty.size)
        self.start_f = self.new_doubles(0 if loss.is_quadratic else loss.length)
        self.nearer = self.new_doubles(penalty.size)
        self.farther = self.new_doubles(penalty.size)

    cdef void start_at(self, const double* theta, const double* f) noexcept nogil:
        copy(self.penalty.size, theta, self.start)
        if not self.loss.is_quadratic:  # Its model is exact, so its steps need no search.
            copy(self.loss.length, f, self.start_f)

    cdef double search(
        self, double* theta, double* f, double noise, bint may_extend
    ) except -1 nogil:
        """Move the step's end to a good length, and return that.

        ``noise`` is the rounding error in a slope. The loss's derivatives may be left spoilt.
        """
        self.trials = 0
        length = self.shortened(theta, f, noise)
        if length == 1 and may_extend:
            length = self.extended(theta, f)
        if length == 0:  # The end may not even be finite.
            copy(self.penalty.size, self.start, theta)
            copy(self.loss.length, self.start_f, f)
        elif length != 1:
            for j in range(self.penalty.size):
                theta[j] = self.penalty.clipped(j, between(self.start[j], theta[j], length))
            for i in range(self.loss.length):
                f[i] = between(self.start_f[i], f[i], length)
        return length

    cdef double slope(self, const double* f, double length) except? -1 nogil:
        self.trials += 1
        return self.loss.slope(self.start_f, f, length)

    cdef double shortened(self, const double* theta, const double* f, double noise) except -1 nogil:
        """1 by Armijo's rule, or else the minimizer of the loss plus the penalty's chord.

        A column has no curvature while all its rows are where the loss is linear, so its Newton
        step can be too long by any factor. That is why the length's logarithm is bisected.
        """
        rise = self.penalty.rise(self.start, theta)
        last = self.slope(f, 1.0) + rise
        if last <= noise:
            return 1.0
        first = self.slope(f, 0.0) + rise
        # The slope only rises, so the mean of these two bounds the change over the whole step.
        if (self.slope(f, 0.5) + rise + last) / 2 <= SUFFICIENT_FALL * first + noise:
            return 1.0
        distance = rows.largest_size(self.loss.length, f)
        if not (first < 0 and isfinite(distance)):
            return 0.0
        shorter = DBL_EPSILON / max(distance, 1.0)
        longer = 1.0
        while longer > LENGTH_PRECISION * shorter > 0:
            length = sqrt(shorter) * sqrt(longer)
            if self.slope(f, length) + rise <= 0:
                shorter = length
            else:
                longer = length
        return shorter

    cdef double extended(self, const double* theta, const double* f) except -1 nogil:
        """Double the length while the objective surely falls, and the bounds allow it.

        Far up an exponential, a Newton step lowers it by a factor of only e.
        """
        length = 1.0
        while length < LONGEST_LENGTH:
            for j in range(self.penalty.size):
                self.nearer[j] = between(self.start[j], theta[j], length)
                self.farther[j] = between(self.start[j], theta[j], 2 * length)
                if self.penalty.clipped(j, self.farther[j]) != self.farther[j]:
                    return length
            rise = self.penalty.rise(self.nearer, self.farther)
            if not length * self.slope(f, 2 * length) + rise < 0:
                return length
            length *= 2
        return length


cdef inline double between(double start, double end, double share) noexcept nogil:
    return start + share * (end - start)
