# What the penalty leaves to the loss alone: intercepts, unpenalized columns and idle directions.

cdef Py_ssize_t MOST_FREE_ENTRIES = 1000  # With more, the duality gap has to decide.
cdef Py_ssize_t FEW_FREE_ENTRIES = 16  # For so few, a new factor costs less than using an old one.
cdef double SLOW_REFINEMENT = 0.2  # A factor is too old if it leaves this share of a residual.
cdef double REFINED = 0.1  # The share of the rounding error to which penalized entries are refined.
cdef double LONGEST_CORRECTION = 1e-3  # In the fitted values. Its square is its relative error.


@cython.final
cdef class FreeEntries(Storage):
    """The entries that are unpenalized and at no bound.

    The KKT error bounds the gap only if their gradient is zero. So once it is small, they take an
    exact Newton step, and the rows' gradient follows it to first order. That makes it a dual point.

    The other entries that are off their kinks can join them. Beside a tiny L1 weight, the step that
    cancels their KKT errors may be too short to change ``theta``, but the gradient still follows.
    """

    cdef Design design
    cdef Loss loss
    cdef Penalty penalty
    cdef Py_ssize_t count
    cdef Py_ssize_t* entries
    cdef double* move
    cdef double* residual
    cdef double* column
    cdef Cholesky factor

    def __init__(self, Design design, Loss loss, Penalty penalty):
        self.design = design
        self.loss = loss
        self.penalty = penalty
        capacity = min(penalty.size, MOST_FREE_ENTRIES)
        self.entries = self.new_indices(capacity)
        self.move = self.new_doubles(capacity)
        self.residual = self.new_doubles(capacity)
        self.column = self.new_doubles(capacity)
        self.factor = Cholesky(min(capacity, FEW_FREE_ENTRIES))

    cdef double optimize(
        self, double* theta, double* f, double small, double rounding, bint is_for_proof,
        bint takes_penalized,
    ) except -1 nogil:
        """Take the step if no gradient is above ``small``. Returns how far it moves any row.

        Many entries take it only for a proof by the KKT error. A duality gap has its own step.
        """
        most = MOST_FREE_ENTRIES if is_for_proof else FEW_FREE_ENTRIES
        if self.penalty.is_tied or not self.find(theta, most, takes_penalized):
            return 0.0
        self.design.dot_each(self.count, self.entries, self.loss.gradient, -1.0, self.residual)
        for k in range(self.count):
            j = self.entries[k]
            self.residual[k] -= copysign(self.penalty.l1[j], theta[j])
            self.residual[k] -= 2 * self.penalty.l2[j] * theta[j]
        if not rows.largest_size(self.count, self.residual) <= small:
            return 0.0
        self.find_move(rounding, takes_penalized)
        for k in range(self.count):
            j = self.entries[k]
            if not self.is_smooth_between(j, theta[j], theta[j] + self.move[k]):
                return 0.0
        change = self.loss.room
        self.design.combine(self.count, self.entries, self.move, change)
        distance = rows.largest_size(self.loss.length, change)
        if not distance < LONGEST_CORRECTION:
            return 0.0
        for k in range(self.count):
            theta[self.entries[k]] += self.move[k]
        vectors.axpy(self.loss.length, 1.0, change, f)
        self.loss.multiply(change)
        vectors.axpy(self.loss.length, 1.0, change, self.loss.gradient)
        return distance

    cdef inline bint is_smooth_between(self, Py_ssize_t j, double x, double moved) noexcept nogil:
        """Whether an entry is in no group, and meets no kink or bound in this move."""
        if self.penalty.norm[j] > 0 or (self.penalty.l1[j] > 0 and not x * moved > 0):
            return False
        return self.penalty.lower[j] < moved < self.penalty.upper[j]

    cdef bint find(self, const double* theta, Py_ssize_t most, bint takes_penalized) noexcept nogil:
        """List the entries. Returns False if there are none, or too many."""
        self.count = 0
        for j in range(self.penalty.size):
            x = theta[j]
            if self.is_smooth_between(j, x, x) if takes_penalized else self.penalty.is_free(j, x):
                if self.count == most:
                    return False
                self.entries[self.count] = j
                self.count += 1
        return self.count > 0

    cdef int find_move(self, double goal, bint is_ill_conditioned) except -1 nogil:
        """Solve Newton's equations, by iterative refinement while the last factor serves."""
        clear(self.count, self.move)
        if self.count > FEW_FREE_ENTRIES and self.factor.size == self.count and self.refine(goal):
            return 0
        self.factorize()
        if is_ill_conditioned:
            self.refine(REFINED * goal)
        else:
            self.factor.solve(self.residual)
            vectors.axpy(self.count, 1.0, self.residual, self.move)
        return 0

    cdef bint refine(self, double goal) noexcept nogil:
        """Returns whether no residual is left above the goal."""
        before = INFINITY
        left = rows.largest_size(self.count, self.residual)
        while goal < left < SLOW_REFINEMENT * before:
            copy(self.count, self.residual, self.column)
            self.factor.solve(self.column)
            vectors.axpy(self.count, 1.0, self.column, self.move)
            self.design.combine(self.count, self.entries, self.column, self.loss.room)
            self.loss.multiply(self.loss.room)
            for k in range(self.count):
                self.residual[k] -= 2 * self.penalty.l2[self.entries[k]] * self.column[k]
            self.design.dot_each(self.count, self.entries, self.loss.room, 1.0, self.column)
            vectors.axpy(self.count, -1.0, self.column, self.residual)
            before = left
            left = rows.largest_size(self.count, self.residual)
        return left <= goal

    cdef int factorize(self) except -1 nogil:
        """If the time runs out, the factor is left short, and the move is of no use."""
        self.factor.size = 0
        if self.count > self.factor.capacity:
            with gil:
                self.factor.reserve(self.count)
        for k in range(self.count):
            self.loss.fill_column(self.design, k + 1, self.entries, self.column)
            self.column[k] += 2 * self.penalty.l2[self.entries[k]]
            least = LEAST_PIVOT * fabs(self.column[k]) + TINY
            remainder = self.factor.project(self.column, self.column[k])
            self.factor.append(self.column, max(remainder, least))
            if self.design.deadline.spend(self.design.stored * k / self.design.size):
                break
        return 0


@cython.final
cdef class Shifts(Storage):
    """Sets of entries that can all shift by one amount, with no effect but on an L1 term.

    A Newton step would drift along them. The best shift puts a median at zero.
    """

    cdef Py_ssize_t count, width
    cdef Py_ssize_t* entries
    cdef double* values

    def __init__(self, table, Py_ssize_t size):
        self.count, self.width = table.shape
        self.entries = self.keep_indices(table, self.count * self.width, size)
        self.values = self.new_doubles(self.width)

    cdef void subtract_medians(self, double* theta) noexcept nogil:
        cdef Py_ssize_t below, above, middle = (self.width - 1) // 2
        for s in range(self.count):
            entries = self.entries + s * self.width
            below = above = 0
            for k in range(self.width):
                self.values[k] = theta[entries[k]]
                below += self.values[k] < 0
                above += self.values[k] > 0
            if below > middle or above >= self.width - middle:
                median = select(self.width, self.values, middle)
                for k in range(self.width):
                    theta[entries[k]] -= median
