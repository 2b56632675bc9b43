# A point with its gradient, and whether its KKT error is small enough.

cdef double GRADIENT_ROUNDING = 4 * DBL_EPSILON  # Relative to the sum of its terms' sizes.
cdef double STEEP_GRADIENT = 1e6  # A gradient this far above its usual size is an exponential's.


cdef class Point(Storage):
    cdef Design design
    cdef Loss loss
    cdef GridPenalty penalty
    cdef FreeEntries free
    cdef Py_ssize_t size

    cdef double* theta
    cdef double* f
    cdef double* neg_gradient
    cdef double* ratios
    cdef double gradient_size
    cdef KKT kkt
    cdef bint has_derivatives

    cdef double aim  # For the relative gap.
    cdef bint trusts_kkt  # Whether a small KKT error may prove a point.
    cdef double share  # At the last solution, the relative gap was at most this share of the error.

    def __init__(self, Design design, Loss loss, GridPenalty penalty, theta):
        self.design = design
        self.loss = loss
        self.penalty = penalty
        self.free = FreeEntries(design, loss, penalty)
        self.size = penalty.size
        self.theta = self.keep_doubles(np.array(theta), self.size)
        self.f = self.new_doubles(loss.length)
        self.neg_gradient = self.new_doubles(self.size)
        self.ratios = self.new_doubles(penalty.block_count)
        self.share = 1.0

    cdef void fit(self) noexcept nogil:
        self.design.combine(self.size, self.design.every, self.theta, self.f)

    cdef int differentiate(self) except -1 nogil:
        self.loss.differentiate(self.f)
        self.gradient_size = self.loss.gradient_size()
        self.has_derivatives = True
        return 0

    cdef int evaluate(self, bint refines_all=False) except -1 nogil:
        """Find the gradient from the fitted values, and its KKT error. See ``FreeEntries``."""
        self.differentiate()
        rounding = GRADIENT_ROUNDING * self.gradient_size
        # A larger gradient of a free entry would by itself keep the error above the aim.
        small = self.aim * self.loss.length
        correction = self.free.optimize(
            self.theta, self.f, small, rounding, self.trusts_kkt, refines_all
        )
        self.design.dot_each(
            self.size, self.design.every, self.loss.gradient, -1.0, self.neg_gradient
        )
        self.check(self.theta, rounding)
        self.kkt.error += correction
        return 0

    cdef inline double usual_size(self) noexcept nogil:
        """That of the objective, on the scale of the KKT error. It sets only the accuracy."""
        return self.share * self.loss.length

    cdef void check(self, const double* theta, double rounding) noexcept nogil:
        self.kkt = self.penalty.check(
            theta, self.neg_gradient, rounding, self.usual_size(), self.ratios
        )
        self.kkt.is_bound &= self.trusts_kkt and self.loss.is_accurate
        if not isfinite(vectors.sum_of(self.size, self.neg_gradient) + self.kkt.value + rounding):
            self.kkt.error = self.kkt.violation = INFINITY

    cdef bint has_converged(self) noexcept nogil:
        """The last point's share says when to look, and this point's share decides."""
        if not self.share * self.kkt.error <= self.aim:
            return False
        self.share = 1.0
        if self.kkt.is_bound and not self.penalty.is_tied:  # A tied error is a relative gap itself.
            self.share = self.loss.gap_share(self.kkt.error, self.kkt.value)
        return self.share * self.kkt.error <= self.aim

    cdef bint is_at_resolution(self) noexcept nogil:
        """Whether rounding in ``theta`` and in the fitted values can explain the violation."""
        if self.penalty.is_tied:
            return False
        curvature = vectors.sum_of(self.loss.length, self.loss.curvatures)
        fit_size = 1 + vectors.l1_norm(self.size, self.theta)
        return self.kkt.violation <= DBL_EPSILON * curvature * fit_size < INFINITY

    cdef inline bint is_steep(self) noexcept nogil:
        return self.gradient_size > STEEP_GRADIENT * self.loss.total_weight
