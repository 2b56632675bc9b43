# The thresholds c that are best for given fitted values f, by Newton's method.
#
# cumulative.py states the loss. Its Hessian in c is the tridiagonal A = L D L', and that between f
# and c is -B, whose rows hold the curvatures at a row's upper and lower threshold.

cdef double LAST_STEP = 1e-8  # Newton's step after one of this length would be rounding error.
cdef double FAR = 100.0  # After such a move of f, the last thresholds are a poor start.
cdef double NEGLIGIBLE = 1e-60  # A slope of this share of a level's weight changes no digit.


@cython.final
cdef class Thresholds:
    """It holds the rows in the order of their levels, and starts near where the last search ended.

    Threshold k lies between the levels k and k + 1. Every level must have a row.
    """

    def __init__(self, levels, weight, offset):
        self.n = len(levels)
        self.count = np.max(levels)
        levels = checked_indices(levels, self.n, self.count + 1)
        counts = np.bincount(levels, minlength=self.count + 1)
        if self.count < 1 or not counts.all():
            raise ValueError("Thresholds need two or more levels, and a row of each.")
        order = np.argsort(levels, kind="stable")
        self.order = order
        self.starts = np.append(0, np.cumsum(counts)).astype(np.intp)
        self.weight = checked_doubles(weight, self.n)[order]
        self.offset = checked_doubles(offset, self.n)[order]
        self.level_weights = np.add.reduceat(self.weight, self.starts[: self.count + 1])
        self.f = np.full(self.n, np.inf)  # So the first search starts anew.
        self.room = np.zeros(self.n)
        self.upper_slopes = np.zeros(self.n)
        self.lower_slopes = np.zeros(self.n)
        self.upper_curvatures = np.zeros(self.n)
        self.lower_curvatures = np.zeros(self.n)
        self.values = np.zeros(self.count)
        self.step = np.zeros(self.count)
        self.sizes = np.zeros(self.count)
        self.pivots = np.ones(self.count)  # D
        self.factors = np.zeros(self.count)  # Entry k is that of L below its diagonal in row k.

    def best(self, fits):
        """The thresholds for each row of fitted values, and whether they were found."""
        cdef const double[:, ::1] table = checked_doubles(fits, self.n)
        cdef double[:, ::1] found = np.empty((table.shape[0], self.count))
        cdef unsigned char[::1] is_found = np.empty(table.shape[0], np.uint8)
        with nogil:
            for j in range(table.shape[0]):
                is_found[j] = self.minimize(&table[j, 0])
                for k in range(self.count):
                    found[j, k] = self.values[k]
        return np.asarray(found), np.asarray(is_found).view(bool)

    cdef int minimize(self, const double* f) except -1 nogil:
        """Returns whether it converged. The thresholds first follow the move of f, by A^-1 B'."""
        cdef bint is_near = True
        for i in range(self.n):
            fitted = f[self.order[i]] + self.offset[i]
            self.room[i] = fitted - self.f[i]
            self.f[i] = fitted
            is_near &= fabs(self.room[i]) <= FAR
        if is_near:
            self.sum_by_threshold(&self.step[0])
            self.solve()
            self.advance(1.0)
        else:
            self.start_anew()
        for _ in range(MOST_STEPS):
            if self.expand():
                for k in range(self.count):
                    self.step[k] = 0.0
                return True
            self.solve()
            size = 0.0
            for k in range(self.count):
                size = max(size, fabs(self.step[k]))
            if not 0 < size < INFINITY:
                return False
            # The loss's third derivatives are at most its second, so this length always descends.
            if self.advance(log1p(size) / size) <= LAST_STEP:
                return True
        return False

    cdef int start_anew(self) except -1 with gil:
        """The quantiles of f are best where it is wide, and the log odds where it is constant."""
        below = np.cumsum(self.level_weights[: self.count])
        above = np.cumsum(self.level_weights[:0:-1])[::-1]
        counts = np.asarray(self.starts[1 : self.count + 1])
        self.values = np.log(below / above) + np.partition(self.f, counts)[counts]
        return 0

    cdef bint expand(self) noexcept nogil:
        """Put minus the gradient into ``step``, and factorize A. Returns whether it is zero."""
        cdef Py_ssize_t k, first, middle, end
        cdef bint is_zero = True
        for k in range(self.count):
            first = self.starts[k]
            middle = self.starts[k + 1]
            end = self.starts[k + 2]
            softplus_derivatives(
                middle - first, 1.0, self.values[k], &self.f[first], &self.weight[first],
                &self.upper_slopes[first], &self.upper_curvatures[first],
            )
            softplus_derivatives(
                end - middle, -1.0, self.values[k], &self.f[middle], &self.weight[middle],
                &self.lower_slopes[middle], &self.lower_curvatures[middle],
            )
            up = sum_of(middle - first, &self.upper_slopes[first])
            down = sum_of(end - middle, &self.lower_slopes[middle])
            self.step[k] = up - down
            self.sizes[k] = up + down
            self.pivots[k] = sum_of(middle - first, &self.upper_curvatures[first])
            self.pivots[k] += sum_of(end - middle, &self.lower_curvatures[middle])
        for k in range(1, self.count):  # The terms in the distance of two thresholds.
            odds = 1 / expm1(self.values[k] - self.values[k - 1])
            slope = self.level_weights[k] * odds
            curvature = slope * (1 + odds)
            self.step[k - 1] -= slope
            self.step[k] += slope
            self.sizes[k - 1] += slope
            self.sizes[k] += slope
            share = curvature / (self.pivots[k - 1] + curvature)
            self.pivots[k] += share * self.pivots[k - 1]
            self.pivots[k - 1] += curvature
            self.factors[k] = -share
        for k in range(self.count):
            noise = 4 * DBL_EPSILON * self.sizes[k] + NEGLIGIBLE * self.level_weights[k]
            is_zero = is_zero and fabs(self.step[k]) <= noise
        return is_zero

    cdef void solve(self) noexcept nogil:
        """Multiply ``step`` by the inverse of A."""
        cdef Py_ssize_t k
        for k in range(1, self.count):
            self.step[k] -= self.factors[k] * self.step[k - 1]
        for k in range(self.count):
            self.step[k] /= self.pivots[k]
        for k in range(self.count - 1, 0, -1):
            self.step[k - 1] -= self.factors[k] * self.step[k]

    cdef double advance(self, double length) noexcept nogil:
        """Take this share of the step, or less, so that no two thresholds halve their distance.

        Returns the size of the whole step, also relative to those distances.
        """
        cdef double size = fabs(self.step[0])
        for k in range(1, self.count):
            distance = self.values[k] - self.values[k - 1]
            closing = self.step[k - 1] - self.step[k]
            if 2 * length * closing > distance:
                length = distance / (2 * closing)
            resolved = max(distance, 4 * DBL_EPSILON / LAST_STEP * fabs(self.values[k]))
            size = max(size, fabs(self.step[k]), fabs(closing) / resolved)
        if not size < INFINITY:
            return size
        for k in range(self.count):
            self.step[k] *= length
            self.values[k] += self.step[k]
        return size

    cdef void differentiate(self, double* gradient, double* curvatures) noexcept nogil:
        """In f, for each row. The last step was so short that the slopes are linear along it."""
        for level in range(self.count + 1):
            upper_step = self.step[level] if level < self.count else 0.0
            lower_step = self.step[level - 1] if level > 0 else 0.0
            for i in range(self.starts[level], self.starts[level + 1]):
                upper = self.upper_slopes[i] - upper_step * self.upper_curvatures[i]
                lower = self.lower_slopes[i] + lower_step * self.lower_curvatures[i]
                gradient[self.order[i]] = upper - lower
                curvatures[self.order[i]] = self.upper_curvatures[i] + self.lower_curvatures[i]

    cdef void sum_by_threshold(self, double* out) noexcept nogil:
        """``out = B' room``"""
        for k in range(self.count):
            first = self.starts[k]
            middle = self.starts[k + 1]
            end = self.starts[k + 2]
            out[k] = dot(middle - first, &self.upper_curvatures[first], &self.room[first])
            out[k] += dot(end - middle, &self.lower_curvatures[middle], &self.room[middle])

    cdef void reduce(self, const double* move, double* out) noexcept nogil:
        """``out = R move``, where ``R = D^-1/2 L^-1 B'``. So R'R is ``B A^-1 B'``."""
        for i in range(self.n):
            self.room[i] = move[self.order[i]]
        self.sum_by_threshold(out)
        for k in range(1, self.count):
            out[k] -= self.factors[k] * out[k - 1]
        for k in range(self.count):
            out[k] /= sqrt(self.pivots[k])

    cdef void subtract_expanded(self, double* reduced, double* out) noexcept nogil:
        """``out -= R' reduced``, which spoils ``reduced``."""
        cdef Py_ssize_t k
        for k in range(self.count):
            reduced[k] /= sqrt(self.pivots[k])
        for k in range(self.count - 1, 0, -1):
            reduced[k - 1] -= self.factors[k] * reduced[k]
        for k in range(self.count):
            for i in range(self.starts[k], self.starts[k + 1]):
                out[self.order[i]] -= reduced[k] * self.upper_curvatures[i]
            for i in range(self.starts[k + 1], self.starts[k + 2]):
                out[self.order[i]] -= reduced[k] * self.lower_curvatures[i]
