# All terms of the objective, with the side of its kink that each is on.

# While it pivots, each row's kink is shifted by up to this much, so that none tie.
cdef double TIE_BREAK = 1e-9


@cython.final
cdef class Terms(Storage):
    """Term i is row i of a ``Program``, and term ``n + j`` is the L1 term of coefficient j.

    The error in a fitted value is ``fit_rounding @ |(theta, 1)|``.
    """

    cdef Columns X
    cdef Pivots pivots
    cdef Py_ssize_t n, loss_rows, size
    cdef double steep  # The slope outside a constraint.
    cdef const double* slopes
    cdef const double* rates
    cdef const double* weights
    cdef const double* fit_rounding
    cdef Py_ssize_t* basis  # The term in each place of the basis, if it has one.
    cdef Py_ssize_t* every
    cdef double* row_gradient  # Of the rows outside the basis.
    cdef Py_ssize_t crossings  # How many rows have changed sides at this value of lam.
    cdef double tie_break  # The greatest shift.
    # For each coefficient.
    cdef double* ridge  # The curvature of its L2 term.
    cdef double* linear  # The slope at zero of a formula's model.
    # For each term.
    cdef double* shifts
    cdef double* kinks  # With their shifts.
    cdef double* low
    cdef double* high
    cdef double* residuals
    cdef double* sides  # -1 or 1, or 0 in the basis.
    cdef double* last_sides  # Those of the multipliers.
    # For each row.
    cdef double* multipliers
    cdef Py_ssize_t* listed
    cdef double* changes
    cdef double* column

    def __init__(self, Columns X, Pivots pivots, program, fit_rounding):
        n = self.n = X.n_rows
        size = self.size = X.n_columns
        self.X = X
        self.pivots = pivots
        self.loss_rows = program.loss_rows
        self.steep = program.steep
        slopes = program.slopes
        self.slopes = self.keep_doubles(slopes, 2 * n)
        self.rates = self.keep_doubles(program.rates, 2 * (n - self.loss_rows))
        self.weights = self.keep_doubles(program.weights, 4 * size)
        self.fit_rounding = self.keep_doubles(fit_rounding, size + 1)
        self.basis = self.new_indices(size)
        self.every = self.keep_indices(np.arange(size), size, size)
        self.row_gradient = self.new_doubles(size)
        self.ridge = self.new_doubles(size)
        self.linear = self.new_doubles(size)
        zeros = np.zeros(size)
        shifts = np.append(tie_breaking_shifts(slopes, self.steep), zeros)
        self.tie_break = TIE_BREAK
        self.shifts = self.keep_doubles(shifts, n + size)
        self.kinks = self.keep_doubles(np.append(program.kinks, zeros) + shifts, n + size)
        self.low = self.keep_doubles(np.append(slopes[0], zeros), n + size)
        self.high = self.keep_doubles(np.append(slopes[1], zeros), n + size)
        self.residuals = self.new_doubles(n + size)
        self.sides = self.new_doubles(n + size)
        self.last_sides = self.new_doubles(n + size)
        self.multipliers = self.new_doubles(n)
        self.listed = self.new_indices(n)
        self.changes = self.new_doubles(n)
        self.column = self.new_doubles(n)

    cdef void start(self) noexcept nogil:
        """From the pivots' theta. The basis holds the coefficients that are zero, and no rows."""
        cdef Py_ssize_t i, j
        cdef double* theta = self.pivots.theta
        memset(self.pivots.basis_rows, 0, self.size * self.size * sizeof(double))
        for j in range(self.size):
            if not isfinite(theta[j]):
                theta[j] = 0
            if theta[j] == 0:
                self.basis[j] = self.n + j
            elif self.weights[self.size + j] + self.weights[3 * self.size + j] > 0:
                self.basis[j] = FREE
            else:
                self.basis[j] = LOOSE
            self.sides[self.n + j] = (theta[j] > 0) - (theta[j] < 0)
            self.pivots.basis_rows[j * self.size + j] = 1
        memcpy(self.pivots.edges, self.pivots.basis_rows, self.size * self.size * sizeof(double))
        self.pivots.updates = 0
        self.find_residuals()
        cdef double rounding = self.rounding(theta)  # A sorted norm's ties must count as in order.
        for i in range(self.n):
            self.sides[i] = self.last_sides[i] = -1 if self.residuals[i] < -rounding else 1
        self.find_multipliers()

    cdef void find_multipliers(self) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.n):
            self.multipliers[i] = self.slope_of(i)
        self.X.dot_each(self.size, self.every, self.multipliers, 1.0, self.row_gradient)

    cdef void scale_shifts(self, double factor) noexcept nogil:
        """The point moves so that the terms of the basis stay on their kinks."""
        cdef Py_ssize_t j
        for j in range(self.size):
            if self.basis[j] > FREE:
                move = (factor - 1) * self.shifts[self.basis[j]]
                axpy(self.size, move, self.pivots.edge(j), self.pivots.theta)
        axpy(self.n, factor - 1, self.shifts, self.kinks)
        scale_by(self.n, factor, self.shifts)
        self.tie_break *= factor
        self.update_sides()

    cdef void set_lam(self, double lam) noexcept nogil:
        cdef Py_ssize_t i, j, size = self.size, further = self.n - self.loss_rows
        cdef const double* fixed = self.weights
        cdef const double* varying = self.weights + 2 * size
        for j in range(size):
            self.high[self.n + j] = fixed[j] + lam * varying[j]
            self.low[self.n + j] = -self.high[self.n + j]
            self.ridge[j] = 2 * (fixed[size + j] + lam * varying[size + j])
        copy(size, self.ridge, self.pivots.curvature)
        for j in range(further):
            i = self.loss_rows + j
            self.low[i] = self.slopes[i] + lam * self.rates[j]
            self.high[i] = self.slopes[self.n + i] + lam * self.rates[further + j]
        if further > 0:
            self.find_multipliers()

    cdef inline double slope_of(self, Py_ssize_t term) noexcept nogil:
        """Those in the basis count as zero."""
        return self.high[term] * (self.sides[term] > 0) + self.low[term] * (self.sides[term] < 0)

    cdef double rounding(self, const double* theta) noexcept nogil:
        return absolute_dot(self.size, theta, self.fit_rounding) + self.fit_rounding[self.size]

    cdef void find_residuals(self) noexcept nogil:
        memset(self.residuals, 0, self.n * sizeof(double))
        self.X.add_each(self.size, self.every, self.pivots.theta, 1.0, self.residuals)
        axpy(self.n, -1.0, self.kinks, self.residuals)
        memcpy(self.residuals + self.n, self.pivots.theta, self.size * sizeof(double))

    cdef void find_gradient(self) noexcept nogil:
        """That of the quadratic terms, and of all terms outside the basis."""
        cdef Py_ssize_t j
        for j in range(self.size):
            self.pivots.gradient[j] = (
                self.row_gradient[j] + self.slope_of(self.n + j) + self.smooth_slope(j)
            )

    cdef inline double smooth_slope(self, Py_ssize_t j) noexcept nogil:
        return self.linear[j] + self.pivots.curvature[j] * self.pivots.theta[j]

    cdef int hand_over(self, Py_ssize_t count, const Py_ssize_t* working) except -1 nogil:
        """Give the pivots a working set, which ends with the coefficients' terms."""
        cdef Py_ssize_t j, k, rows = count - self.size
        cdef double* column
        self.pivots.resize(count)
        self.pivots.loss_count = rows - (self.n - self.loss_rows)
        for j in range(self.size):
            column = self.pivots.columns + j * count
            self.X.take(j, rows, working, column)
            memset(column + rows, 0, self.size * sizeof(double))
            column[rows + j] = 1
            self.pivots.basis[j] = place_in(count, working, self.basis[j])
        for k in range(count):
            self.pivots.residuals[k] = self.residuals[working[k]]
            self.pivots.sides[k] = self.sides[working[k]]
            self.pivots.low[k] = self.low[working[k]]
            self.pivots.high[k] = self.high[working[k]]
        self.find_gradient()
        return 0

    cdef void take_back(self, const Py_ssize_t* working) noexcept nogil:
        cdef Py_ssize_t j, k
        for k in range(self.pivots.count):
            self.sides[working[k]] = self.pivots.sides[k]
        for j in range(self.size):
            k = self.pivots.basis[j]
            self.basis[j] = working[k] if k > FREE else k

    cdef void return_to_kinks(self) noexcept nogil:
        """Take out the drift of the terms in the basis. The residuals must be found again."""
        cdef Py_ssize_t k
        cdef double* theta = self.pivots.theta
        cdef double level
        for k in range(self.size):
            if self.basis[k] > FREE:
                level = dot(self.size, self.pivots.basis_rows + k * self.size, theta)
                axpy(self.size, self.kinks[self.basis[k]] - level, self.pivots.edge(k), theta)

    cdef bint update_sides(self) noexcept nogil:
        """After pivots on some terms. Returns whether any other has changed sides."""
        cdef Py_ssize_t i, j, count = 0
        cdef bint has_changed = False
        cdef double rounding = self.rounding(self.pivots.theta)
        cdef const double* residuals = self.residuals
        cdef double* sides = self.sides
        cdef double* last_sides = self.last_sides
        self.find_residuals()
        for i in range(self.n + self.size):
            if sides[i] * residuals[i] < -rounding:
                sides[i] = -sides[i]
                has_changed = True
            if sides[i] != last_sides[i] and i < self.n:
                last_sides[i] = sides[i]
                self.listed[count] = i
                self.changes[count] = self.slope_of(i) - self.multipliers[i]
                self.multipliers[i] = self.slope_of(i)
                count += 1
        self.crossings += count
        if 2 * l1_norm(count, self.changes) > self.steep:  # Its rounding errors would stay.
            self.find_multipliers()
            return True
        for j in range(self.size):
            self.X.take(j, count, self.listed, self.column)
            self.row_gradient[j] += dot(count, self.changes, self.column)
        return has_changed


def tie_breaking_shifts(slopes, double steep):
    """An inequality is shifted outwards and an equality not at all, so that they stay feasible."""
    shifts = TIE_BREAK * np.random.default_rng(0).uniform(-1, 1, slopes.shape[1])
    is_lower, is_upper = np.abs(slopes) == steep
    return np.where(is_lower | is_upper, np.abs(shifts) * (1.0 * is_upper - is_lower), shifts)


cdef Py_ssize_t place_in(Py_ssize_t count, const Py_ssize_t* terms, Py_ssize_t term) noexcept nogil:
    """By bisection among increasing terms, of which it is one unless it stands for none."""
    cdef Py_ssize_t middle, low = 0, high = count - 1
    if term <= FREE:
        return term
    while low < high:
        middle = (low + high) // 2
        if terms[middle] < term:
            low = middle + 1
        else:
            high = middle
    return low
