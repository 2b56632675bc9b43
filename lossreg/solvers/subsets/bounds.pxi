# Lower bounds on what it costs to drop features from a node, and the order to branch in.

# Bounds are lowered by this share, times a condition number, to allow for rounding.
cdef double ROUNDING = 1e3 * DBL_EPSILON
# A column is part of a linear dependence if its term is at least this share of the dependent one.
cdef double LEAST_SHARE = 1e-8
cdef int MULTIPLIER_UPDATES = 10
cdef int SWEEPS_PER_UPDATE = 3


cdef class Bound:
    cdef bint assess(self, Node node, Py_ssize_t room) noexcept nogil:
        """Set the node's bounds and importances, given that ``room`` more features may be chosen.

        Returns whether the free features should be ordered by them.
        """
        return False


@cython.final
cdef class InverseBound(Bound):
    """With H the inverse Gram matrix, dropping the columns D costs ``b_D' H_DD^-1 b_D``.

    Scaled to a unit diagonal, H is at most the diagonal matrix of its absolute row sums. That makes
    the bound a sum over the columns.
    """

    cdef const double[::1] lengths  # Of the columns of X.
    cdef double[:, ::1] inverse
    cdef double[::1] target, drop_costs, row_sums, shares

    def __init__(self, lengths, Py_ssize_t rank):
        self.lengths = lengths
        self.inverse = np.empty((rank, rank))
        self.target, self.drop_costs, self.row_sums, self.shares = np.empty((4, rank + 1))

    cdef bint assess(self, Node node, Py_ssize_t room) noexcept nogil:
        cdef Py_ssize_t k, c
        cdef double error, safe_cost, largest
        if node.factor.rows < node.factor.width:
            return self.mark_dependence(node) <= room
        self.invert(node.factor)
        error = self.find_drop_costs(node.factor)
        self.sum_correlations(node.factor.width)
        for k in range(node.n_free):
            node.importance[k] = 0
            largest = 0
            for c in range(node.starts[k], node.starts[k + 1]):
                safe_cost = max(sqrt(self.drop_costs[c]) - error, 0.0) ** 2
                largest = max(largest, safe_cost)
                node.gains[k] += safe_cost / self.row_sums[c]
                node.importance[k] += self.drop_costs[c] / self.row_sums[c]
            node.loss_without[k] += largest
        return True

    cdef void invert(self, Echelon factor) noexcept nogil:
        """Find the upper triangle of R^-1, by back substitution."""
        cdef Py_ssize_t i, k, width = factor.width
        cdef double* row
        cdef double* upper
        for i in range(width - 1, -1, -1):
            row = &self.inverse[i, 0]
            upper = factor.row(i)
            memset(row + i, 0, (width - i) * sizeof(double))
            row[i] = 1 / upper[i]
            for k in range(i + 1, width):
                axpy(width - k, -upper[k] * row[i], &self.inverse[k, k], row + k)

    cdef double find_drop_costs(self, Echelon factor) noexcept nogil:
        """Scale the rows of R^-1 to unit length, and find what dropping each column alone costs.

        Returns the rounding error of the roots of those costs.
        """
        cdef Py_ssize_t c, width = factor.width
        cdef double length, condition = 0
        cdef double* row
        cdef double* target = &self.target[0]
        for c in range(width):
            target[c] = factor.target(c)
        for c in range(width):
            row = &self.inverse[c, c]
            length = sqrt(dot(width - c, row, row))
            scale_by(width - c, 1 / length, row)
            self.drop_costs[c] = dot(width - c, row, target + c) ** 2
            condition = max(condition, length * self.lengths[factor.columns[c]])
        return ROUNDING * condition * sqrt(dot(width, target, target))

    cdef void sum_correlations(self, Py_ssize_t width) noexcept nogil:
        """Find the absolute row sums of the scaled H, whose entries are products of those rows."""
        cdef Py_ssize_t c, other
        cdef double size
        for c in range(width):
            self.row_sums[c] = 1
            for other in range(c):
                size = fabs(dot(width - c, &self.inverse[c, c], &self.inverse[other, c]))
                self.row_sums[c] += size
                self.row_sums[other] += size

    cdef Py_ssize_t mark_dependence(self, Node node) noexcept nogil:
        """Make the features of the first linear dependence the important ones, and count them.

        This gives no bounds, but each child then either breaks that dependence or has it among its
        fixed features.
        """
        cdef Py_ssize_t i, k, c, dependent = 0, count = 0
        cdef double* shares = &self.shares[0]
        cdef double* upper
        cdef double least
        while node.factor.heights[dependent] > dependent:
            dependent += 1
        shares[dependent] = -1
        for i in range(dependent - 1, -1, -1):
            upper = node.factor.row(i)
            shares[i] = -dot(dependent - i, upper + i + 1, shares + i + 1) / upper[i]
        least = LEAST_SHARE * self.lengths[node.factor.columns[dependent]]
        for k in range(node.n_free):
            node.importance[k] = 0
            for c in range(node.starts[k], min(node.starts[k + 1], dependent + 1)):
                if fabs(shares[c]) * self.lengths[node.factor.columns[c]] >= least:
                    node.importance[k] = 1
                    count += 1
                    break
        return count


@cython.final
cdef class PerspectiveBound(Bound):
    """The perspective relaxation, for features of one column each, which all have an L2 term.

    Without its L2 terms the objective is still convex, so it lies above its tangent at any point.
    With the tangent in its place, each column gains a known amount. A good point comes from
    coordinate descent, with the L2 term and the L0 cost replaced by their convex envelope. The cap
    on the size adds its multiplier to that cost.
    """

    cdef const double[::1] l2  # For each column of X.
    cdef double[:, ::1] columns  # The factor, transposed.
    cdef double[::1] residual, coef
    cdef double[::1] curvatures  # The columns' squared lengths, without their L2 terms.

    def __init__(self, l2, Py_ssize_t rank, Py_ssize_t width):
        self.l2 = l2
        self.columns = np.empty((width, rank + 1))
        self.residual = np.empty(rank + 1)
        self.coef, self.curvatures = np.empty((2, width))

    cdef bint assess(self, Node node, Py_ssize_t room) noexcept nogil:
        cdef int update, _
        cdef double size = 0, multiplier = self.start(node.factor)
        if room >= node.n_free:
            multiplier = 0
        for update in range(MULTIPLIER_UPDATES):
            for _ in range(SWEEPS_PER_UPDATE):
                size = self.sweep(node, multiplier)
            multiplier *= pow(
                min(max(size / room, 0.25), 4.0), 1.5 - <double>update / MULTIPLIER_UPDATES
            )
        self.bound_by_tangent(node)
        return True

    cdef inline double product(self, Echelon factor, Py_ssize_t c) noexcept nogil:
        """Of column ``c`` with the residual."""
        return dot(factor.heights[c], &self.columns[c, 0], &self.residual[0])

    cdef double start(self, Echelon factor) noexcept nogil:
        """Start at zero. Returns a first multiplier for the cap."""
        cdef Py_ssize_t i, c
        cdef double l2, alone, multiplier = 0
        cdef double* column
        for i in range(factor.rows):
            self.residual[i] = factor.target(i)
        for c in range(factor.width):
            column = &self.columns[c, 0]
            for i in range(factor.heights[c]):
                column[i] = factor.matrix[i, c]
            l2 = self.l2[factor.columns[c]]
            self.coef[c] = 0
            self.curvatures[c] = max(dot(factor.heights[c], column, column) - l2, 0.0)
            alone = self.product(factor, c) / (self.curvatures[c] + l2)
            multiplier = max(multiplier, l2 * alone * alone / 4)
        return multiplier

    cdef double sweep(self, Node node, double multiplier) noexcept nogil:
        """One sweep of coordinate descent. Returns the fractional number of features in use."""
        cdef Py_ssize_t c
        cdef double l2, knee, correlation, size, change, used = 0
        for c in range(node.n_free):
            l2 = self.l2[node.factor.columns[c]]
            # The envelope is linear up to this size of the coefficient, and quadratic beyond it.
            knee = sqrt((node.features.costs[node.free(c)] + multiplier) / l2)
            correlation = self.product(node.factor, c) + (self.curvatures[c] + l2) * self.coef[c]
            size = fabs(correlation) / (self.curvatures[c] + l2)
            if size < knee:
                size = max(fabs(correlation) - l2 * knee, 0.0) / (self.curvatures[c] + DBL_MIN)
            if size > 0 or self.coef[c] != 0:
                change = copysign(size, correlation) - self.coef[c]
                axpy(node.factor.heights[c], -change, &self.columns[c, 0], &self.residual[0])
                self.coef[c] = copysign(size, correlation)
                used += min(size / (knee + DBL_MIN), 1.0)
        return used

    cdef void bound_by_tangent(self, Node node) noexcept nogil:
        cdef Py_ssize_t c
        cdef double l2, product, base, magnitude
        base = node.factor.unexplained + dot(node.factor.rows, &self.residual[0], &self.residual[0])
        magnitude = base
        for c in range(node.n_free):
            l2 = self.l2[node.factor.columns[c]]
            product = self.product(node.factor, c)
            node.gains[c] = (product + l2 * self.coef[c]) ** 2 / l2
            node.importance[c] = node.gains[c] + l2 * self.coef[c] ** 2
            base -= product * product / l2
            magnitude += node.importance[c]
        node.base = base - ROUNDING * magnitude
