# The point of a basis once the kinks are shifted back, and its duality gap.
#
# Each term adds its value and its conjugate, less its argument times its multiplier. For a row that
# is zero unless it is on the wrong side of its kink, so only rows near their kinks count.

cdef double ZERO = 1e-13  # A coefficient this small is rounding error.


@cython.final
cdef class Gap(Storage):
    cdef Terms terms
    cdef Pivots pivots
    cdef Formula formula  # None if there is none.
    cdef double longest_row, slack
    cdef double* held  # The multiplier in each place of the basis.
    cdef double* neg_gradient  # Of the rows, with those multipliers.
    cdef double* room
    cdef double rounded  # The sum of the multipliers' excesses that count as rounding error.

    def __init__(self, Terms terms, Formula formula, double longest_row, double slack):
        """A constraint may be off by ``slack``."""
        self.terms = terms
        self.pivots = terms.pivots
        self.formula = formula
        self.longest_row = longest_row
        self.slack = slack
        self.held = self.new_doubles(terms.size)
        self.neg_gradient = self.new_doubles(terms.size)
        self.room = self.new_doubles(terms.size)

    cdef double find(self, double* theta, double* value) noexcept nogil:
        """Write the point and a bound below its value. Infinite if no dual point is found."""
        cdef double penalty = 0, gap = 0
        cdef double reach = self.terms.tie_break + self.longest_row * self.unshift(theta)
        self.find_multipliers()
        if self.formula is not None:
            gap = self.formula.gap(theta, self.neg_gradient, &penalty)
        if not isfinite(gap):  # The formula may have overflowed, so it bounds no value either.
            value[0] = 0
            return INFINITY
        gap += self.of_penalty(theta, &penalty) + self.of_rows(theta, reach)
        gap += self.rounded * (1 + l1_norm(self.terms.size, theta))
        cdef double loss = dot(self.terms.n, self.terms.multipliers, self.terms.residuals)
        cdef double total_slope = l1_norm(self.terms.n, self.terms.multipliers)
        value[0] = loss - reach * total_slope + penalty
        return gap if total_slope < self.terms.steep else INFINITY  # Else a constraint is broken.

    cdef double unshift(self, double* theta) noexcept nogil:
        """Put the terms of the basis on their true kinks. Returns how far that moves the point."""
        cdef Py_ssize_t j, term, size = self.terms.size
        cdef double error, square = 0
        memcpy(theta, self.pivots.theta, size * sizeof(double))
        for j in range(size):
            term = self.terms.basis[j]
            if term > FREE:
                error = self.terms.residuals[term] + self.terms.shifts[term]
                axpy(size, -error, self.pivots.edge(j), theta)
        for j in range(size):
            if fabs(theta[j]) < ZERO or self.terms.sides[self.terms.n + j] == 0:
                theta[j] = 0
            square += (theta[j] - self.pivots.theta[j]) * (theta[j] - self.pivots.theta[j])
        return sqrt(square)

    cdef void find_multipliers(self) noexcept nogil:
        """Those that cancel the gradient, after one refinement, and within their rows' slopes."""
        cdef Py_ssize_t k, size = self.terms.size
        cdef double weight
        self.terms.find_gradient()
        memset(self.held, 0, size * sizeof(double))
        for _ in range(2):
            memcpy(self.room, self.pivots.gradient, size * sizeof(double))
            for k in range(size):
                axpy(size, self.held[k], self.pivots.basis_rows + k * size, self.room)
            for k in range(size):
                self.held[k] -= dot(size, self.pivots.edge(k), self.room)
        memcpy(self.neg_gradient, self.terms.row_gradient, size * sizeof(double))
        self.rounded = 0
        for k in range(size):
            weight = self.clip(k)
            if FREE < self.terms.basis[k] < self.terms.n:
                weight += self.held[k]
            axpy(size, weight, self.pivots.basis_rows + k * size, self.neg_gradient)
        scale_by(size, -1.0, self.neg_gradient)

    cdef double clip(self, Py_ssize_t k) noexcept nogil:
        """Bring a multiplier within its slopes. Returns its excess, if rounding explains that."""
        cdef Py_ssize_t term = self.terms.basis[k]
        cdef double within = 0
        if term > FREE:
            within = min(max(self.held[k], self.terms.low[term]), self.terms.high[term])
        cdef double excess = self.held[k] - within
        self.held[k] = within
        if excess == 0 or fabs(excess) > self.pivots.rounding_along(k):
            return 0
        self.rounded += fabs(excess)
        return excess

    cdef double of_penalty(self, const double* theta, double* penalty) noexcept nogil:
        cdef Py_ssize_t j
        cdef double l1, curvature, excess, own = 0, gap = 0
        for j in range(self.terms.size):
            l1 = self.terms.high[self.terms.n + j]
            curvature = self.terms.ridge[j]
            own += (l1 + curvature * fabs(theta[j]) / 2) * fabs(theta[j])
            excess = max(fabs(self.neg_gradient[j]) - l1, 0.0)
            if curvature > 0:
                gap += excess * excess / (2 * curvature)
            elif excess <= self.pivots.noise[j]:
                gap += excess * fabs(theta[j])
            else:
                gap = INFINITY
        penalty[0] += own
        return gap + own - dot(self.terms.size, self.neg_gradient, theta)

    cdef double of_rows(self, const double* theta, double reach) noexcept nogil:
        """``reach`` bounds how far any residual differs from the shifted one."""
        cdef Py_ssize_t i, j, k, count = 0
        cdef Py_ssize_t* near = self.terms.listed
        cdef double* residuals = self.terms.changes
        cdef double slope, gap = 0, slack = self.slack + self.terms.rounding(theta)
        reach += self.terms.rounding(theta)
        for i in range(self.terms.n):
            if fabs(self.terms.residuals[i]) <= reach or self.terms.sides[i] == 0:
                near[count] = i
                residuals[count] = self.terms.shifts[i] - self.terms.kinks[i]
                count += 1
        for j in range(self.terms.size):
            self.terms.X.take(j, count, near, self.terms.column)
            axpy(count, theta[j], self.terms.column, residuals)
        for k in range(count):
            i = near[k]
            slope = self.terms.high[i] if residuals[k] > 0 else self.terms.low[i]
            if fabs(slope) < self.terms.steep:
                gap += slope * residuals[k]
            elif fabs(residuals[k]) > slack:
                return INFINITY
            gap -= self.terms.multipliers[i] * residuals[k]
        for k in range(self.terms.size):
            i = self.terms.basis[k]
            if FREE < i < self.terms.n:
                gap -= self.held[k] * residuals[place_in(count, near, i)]
        return gap
