# The objective along a step, for the line search.

cdef double SUFFICIENT_FALL = 0.1  # Armijo's share of the fall that the first slope promises.
cdef double LENGTH_PRECISION = 1e-3
cdef double LONGEST_LENGTH = 1024.0


@cython.final
cdef class StepLine(Line):
    """A step of theta, and of the fitted values f, from the ``start``.

    Chords stand in for the penalty. They lie above it, so the objective falls where their sum with
    the loss does.
    """

    cdef Loss loss
    cdef Penalty penalty
    cdef double* start
    cdef double* start_f
    cdef double* end
    cdef double* end_f
    cdef double* nearer
    cdef double* farther
    cdef double rise  # Of the penalty, over the step.
    cdef int trials  # In the last search.

    def __init__(self, Loss loss, Penalty penalty):
        self.loss = loss
        self.penalty = penalty
        self.start = self.new_doubles(penalty.size)
        if not loss.is_quadratic:  # A quadratic loss is its own model, and needs no search.
            self.start_f = self.new_doubles(loss.length)
            self.nearer = self.new_doubles(penalty.size)
            self.farther = self.new_doubles(penalty.size)

    cdef void start_at(self, const double* theta, const double* f) noexcept nogil:
        copy(self.penalty.size, theta, self.start)
        if not self.loss.is_quadratic:
            copy(self.loss.length, f, self.start_f)

    cdef double search(
        self, double* theta, double* f, double noise, bint may_extend
    ) except -1 nogil:
        """Move the step's end to a good length, and return that.

        ``noise`` is the rounding error in a slope. The loss's derivatives may be left spoilt.
        """
        self.end = theta
        self.end_f = f
        self.rise = self.penalty.rise(self.start, theta)
        self.trials = 0
        length = self.good_length(noise, may_extend)
        if length == 0:  # The end may not even be finite.
            copy(self.penalty.size, self.start, theta)
            copy(self.loss.length, self.start_f, f)
        elif length != 1:
            for j in range(self.penalty.size):
                theta[j] = self.penalty.clipped(j, between(self.start[j], theta[j], length))
            for i in range(self.loss.length):
                f[i] = between(self.start_f[i], f[i], length)
        return length

    cdef double good_length(self, double noise, bint may_extend) except -1 nogil:
        """1 by Armijo's rule, or else the minimizer.

        A column has no curvature while all its rows are where the loss is linear, so its Newton
        step can be too long by any factor. Far up an exponential, it is too short.
        """
        last = self.slope(1.0)
        if last < 0 and may_extend:
            return self.minimum(Search(last, 1.0, 1.0, self.longest(), 0.0, LENGTH_PRECISION))
        if last <= noise:
            return 1.0
        first = self.slope(0.0)
        # The slope only rises, so the mean of these two bounds the change over the whole step.
        if (self.slope(0.5) + last) / 2 <= SUFFICIENT_FALL * first + noise:
            return 1.0
        distance = rows.largest_size(self.loss.length, self.end_f)
        if not (first < 0 and isfinite(distance)):
            return 0.0
        shortest = DBL_EPSILON / max(distance, 1.0)
        return self.minimum(Search(first, 1.0, shortest, 1.0, 0.0, LENGTH_PRECISION))

    cdef double slope(self, double length) except? -1 nogil:
        self.trials += 1
        of_loss = self.loss.slope(self.start_f, self.end_f, length)
        if length <= 1:
            return of_loss + self.rise
        for j in range(self.penalty.size):
            self.nearer[j] = between(self.start[j], self.end[j], length)
            self.farther[j] = between(self.start[j], self.end[j], length + 1)
        return of_loss + self.penalty.rise(self.nearer, self.farther)

    cdef double longest(self) noexcept nogil:
        """The greatest length within the bounds. A tied penalty is unknown beyond the step."""
        length = 1.0 if self.penalty.is_tied else LONGEST_LENGTH
        for j in range(self.penalty.size):
            move = self.end[j] - self.start[j]
            if move != 0:
                bound = self.penalty.upper[j] if move > 0 else self.penalty.lower[j]
                length = min(length, (bound - self.start[j]) / move)
        return max(length, 1.0)


cdef inline double between(double start, double end, double share) noexcept nogil:
    return start + share * (end - start)
