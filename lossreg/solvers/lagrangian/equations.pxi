# Newton's equations in the movable entries. Their matrix is H plus A' diag(curvatures) A, with the
# curvatures of the entries' own functions and some damping on its diagonal.

cdef double RELATIVE_DAMPING = 1e-14
cdef Py_ssize_t COLUMNS_PER_UPDATE = 12  # A new factor costs one update for every so many columns.
cdef double MOST_DRIFT = 0.2  # Of the curvature of a group, relative to that in the factor.
cdef double LEAST_REMAINDER = 1e-7  # An update that leaves less of a curvature loses its digits.


@cython.final
cdef class Equations(Storage):
    """The factor follows the curvatures. Where few have changed, it is updated by their rows."""

    cdef Columns columns
    cdef DenseGram gram  # Of the rows before ``first_sparse``, or None if there are none.
    cdef SparseColumns rows  # The others, on the movable entries. The groups' are among them.
    cdef Columns hessian  # H, or None if it is zero.
    cdef GroupEnvelopes groups
    cdef Deadline deadline
    cdef Py_ssize_t n_rows, size, n_movable, first_sparse
    cdef const Py_ssize_t* movable
    cdef const double* slopes  # The caller writes into these two.
    cdef const double* curvatures
    cdef Cholesky factor
    cdef double* factored  # The curvatures that it holds.
    cdef double factored_damping  # It is negative if there is no factor.
    cdef Py_ssize_t updates  # Since it was last computed anew.
    cdef double* least_pivots
    cdef double* vector

    def __init__(
        self, A, Columns columns, GroupEnvelopes groups, movable, slopes, curvatures,
        Deadline deadline,
    ):
        """``movable`` lists those entries."""
        self.columns = columns
        self.groups = groups
        self.deadline = deadline
        self.n_rows = columns.n_rows
        self.size = columns.n_columns
        self.n_movable = len(movable)
        self.movable = self.keep_indices(movable, self.n_movable, self.size)
        self.slopes = self.keep_doubles(slopes, self.n_rows + self.size)
        self.curvatures = self.keep_doubles(curvatures, self.n_rows + self.size)
        self.factor = Cholesky(self.size)
        self.factored = self.new_doubles(self.n_rows + self.size)
        self.factored_damping = -1
        self.least_pivots = self.new_doubles(self.size)
        self.vector = self.new_doubles(self.size)
        self.first_sparse = 0 if isinstance(columns, SparseColumns) else groups.starts[0]
        if self.first_sparse > 0:
            self.gram = DenseGram(columns, self.first_sparse, movable, deadline)
        if self.first_sparse < self.n_rows:
            self.rows = SparseColumns(A[self.first_sparse :, movable].T)

    cdef inline void forget_factor(self) noexcept nogil:
        self.factored_damping = -1

    cdef bint factorize(self, double damping) except -1 nogil:
        """False if that fails, or the time is up."""
        cdef Py_ssize_t k
        cdef double* row
        if damping == self.factored_damping and self.update_factor():
            return True
        self.forget_factor()
        if self.deadline.spend(<double> self.size * self.size * self.size / 3):
            return False
        if not self.form_matrix():
            return False
        for k in range(self.n_movable):
            row = self.matrix_row(k)
            self.least_pivots[k] = damping + RELATIVE_DAMPING * row[k]
            row[k] += self.least_pivots[k]
        if not self.factor.factorize(self.n_movable, self.least_pivots):
            return False
        memcpy(self.factored, self.curvatures, (self.n_rows + self.size) * sizeof(double))
        self.factored_damping = damping
        self.updates = 0
        return True

    cdef bint update_factor(self) noexcept nogil:
        """Curvature is added before any is taken away. False if a new factor is needed.

        The groups' part changes in every step. It is kept while their curvatures drift little.
        """
        cdef Py_ssize_t i, changes = 0, count = self.n_rows + self.size
        for i in range(self.groups.starts[0], self.groups.starts[self.groups.count]):
            if fabs(self.curvatures[i] - self.factored[i]) > MOST_DRIFT * self.factored[i]:
                return False
        for i in range(count):
            changes += self.change_of(i) != 0
        if changes == 0:
            return True
        self.updates += changes
        if COLUMNS_PER_UPDATE * changes > self.n_movable or self.updates > self.n_movable:
            return False
        for i in range(count):
            if self.change_of(i) > 0 and not self.update_by(i):
                return False
        for i in range(count):
            if self.change_of(i) < 0 and not self.update_by(i):
                return False
        return True

    cdef inline double change_of(self, Py_ssize_t element) noexcept nogil:
        """That of its curvature, unless it is in a group."""
        if self.groups.starts[0] <= element < self.groups.starts[self.groups.count]:
            return 0.0
        return self.curvatures[element] - self.factored[element]

    cdef bint update_by(self, Py_ssize_t element) noexcept nogil:
        cdef Py_ssize_t k
        cdef double change = self.curvatures[element] - self.factored[element]
        for k in range(self.n_movable):
            if element < self.n_rows:
                self.columns.take(self.movable[k], 1, &element, self.vector + k)
            else:
                self.vector[k] = self.movable[k] == element - self.n_rows
        self.factored[element] = self.curvatures[element]
        return self.factor.add_outer_product(change, self.vector) > LEAST_REMAINDER

    cdef bint form_matrix(self) except -1 nogil:
        """Write its upper triangle into the factor's table. Returns False if the time is up."""
        cdef Py_ssize_t k
        cdef double* row
        if self.gram is not None and not self.gram.follow(self.curvatures):
            return False
        for k in range(self.n_movable):
            row = self.matrix_row(k)
            if self.hessian is None:
                memset(row + k, 0, (self.n_movable - k) * sizeof(double))
            else:
                self.hessian.take(self.movable[k], self.n_movable - k, self.movable + k, row + k)
            if self.gram is not None:
                axpy(self.n_movable - k, 1.0, self.gram.row(k) + k, row + k)
            row[k] += self.curvatures[self.n_rows + self.movable[k]]
        self.add_sparse_rows()
        for k in range(self.groups.count):
            if not self.groups.is_on_kink(k, self.curvatures):
                self.flatten_along_slopes(k)
        return not self.deadline.expired

    cdef int add_sparse_rows(self) except -1 nogil:
        cdef Py_ssize_t i, a, b, begin, end
        cdef double factor
        cdef double* row
        for i in range(self.first_sparse, self.n_rows):
            if self.curvatures[i] > 0:
                begin = self.start_of(i)
                end = self.start_of(i + 1)
                for a in range(begin, end):
                    row = self.matrix_row(self.rows.rows[a])
                    factor = self.curvatures[i] * self.rows.values[a]
                    for b in range(a, end):
                        row[self.rows.rows[b]] += factor * self.rows.values[b]
                if self.deadline.spend((end - begin) * (end - begin)):
                    break
        return 0

    cdef void flatten_along_slopes(self, Py_ssize_t group) noexcept nogil:
        """Take out the curvature that its rows gave a group along its own direction."""
        cdef Py_ssize_t first = self.groups.starts[group], end = self.groups.starts[group + 1]
        cdef double weight = self.groups.weight[group]
        cdef double factor = -self.curvatures[first] / (weight * weight)
        cdef Py_ssize_t i, a, k, low = self.n_movable, high = 0
        cdef double* direction = self.vector
        memset(direction, 0, self.n_movable * sizeof(double))
        for i in range(first, end):
            for a in range(self.start_of(i), self.start_of(i + 1)):
                k = self.rows.rows[a]
                direction[k] += self.slopes[i] * self.rows.values[a]
                low = min(low, k)
                high = max(high, k + 1)
        for k in range(low, high):
            if direction[k] != 0:
                axpy(high - k, factor * direction[k], direction + k, self.matrix_row(k) + k)

    cdef inline Py_ssize_t start_of(self, Py_ssize_t i) noexcept nogil:
        """Where row i of A begins among the sparse rows' entries."""
        return self.rows.starts[i - self.first_sparse]

    cdef inline double* matrix_row(self, Py_ssize_t k) noexcept nogil:
        return self.factor.upper + k * self.factor.capacity
