# Newton's equations as one dense matrix.

cdef Py_ssize_t COLUMNS_PER_UPDATE = 12  # A new factor costs one update for every so many columns.
cdef double LEAST_REMAINDER = 1e-7  # An update that leaves less of a curvature loses its digits.


@cython.final
cdef class DenseEquations(Equations):
    """Where few curvatures have changed, the Cholesky factor is updated by their rows."""

    cdef Columns columns
    cdef DenseGram gram  # Of the rows before ``first_sparse``, or None if there are none.
    cdef Columns hessian
    cdef double* hessian_entries
    cdef Cholesky factor
    cdef Py_ssize_t updates  # Since it was last computed anew.
    cdef double* vector

    def __init__(self, A, Columns columns, WithoutPieces others, movable, Deadline deadline):
        Equations.__init__(self, A.shape, others, movable, deadline)
        self.columns = columns
        self.factor = Cholesky(self.size)
        self.vector = self.new_doubles(self.size)
        self.product_operations = 4.0 * self.size * self.size
        self.first_sparse = 0 if isinstance(columns, SparseColumns) else others.first
        if self.first_sparse > 0:
            self.gram = DenseGram(columns, self.first_sparse, movable, deadline)
        if self.first_sparse < self.n_rows:
            self.rows = SparseColumns(A[self.first_sparse :, movable].T)

    cdef int set_hessian(
        self, Py_ssize_t count, const double* entries, Py_ssize_t stride
    ) except -1 nogil:
        cdef Py_ssize_t j
        if not self.has_hessian:
            with gil:
                table = np.zeros((self.size, self.size))
                self.hessian_entries = <double*> self.keep(table)
                self.hessian = DenseColumns(table.T)
        self.has_hessian = True
        for j in range(count):
            copy(count, entries + j * stride, self.hessian_entries + j * self.size)
        self.forget_factor()
        return 0

    cdef void add_hessian_times(self, const double* vector, double* target) noexcept nogil:
        if self.has_hessian:
            self.hessian.add_each(self.size, self.every, vector, 1.0, target)

    cdef void solve(self, double* vector) noexcept nogil:
        self.factor.solve(vector)

    cdef bint update_factor(self, Py_ssize_t changes) noexcept nogil:
        """Curvature is added before any is taken away."""
        cdef Py_ssize_t i, count = self.n_rows + self.size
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

    cdef bint renew_factor(self, double damping) except -1 nogil:
        cdef Py_ssize_t k
        cdef double* row
        if self.deadline.spend(<double> self.size * self.size * self.size / 3):
            return False
        if not self.form_matrix():
            return False
        for k in range(self.n_movable):
            row = self.matrix_row(k)
            self.least_pivots[k] = damping + RELATIVE_DAMPING * row[k]
            row[k] += self.least_pivots[k]
        self.updates = 0
        return self.factor.factorize(self.n_movable, self.least_pivots)

    cdef bint form_matrix(self) except -1 nogil:
        """Write its upper triangle into the factor's table. Returns False if the time is up."""
        cdef Py_ssize_t k
        cdef double* row
        if self.gram is not None and not self.gram.follow(self.curvatures):
            return False
        for k in range(self.n_movable):
            row = self.matrix_row(k)
            if not self.has_hessian:
                memset(row + k, 0, (self.n_movable - k) * sizeof(double))
            else:
                self.hessian.take(self.movable[k], self.n_movable - k, self.movable + k, row + k)
            if self.gram is not None:
                axpy(self.n_movable - k, 1.0, self.gram.row(k) + k, row + k)
            row[k] += self.curvatures[self.n_rows + self.movable[k]]
        self.add_sparse_rows()
        return not self.deadline.expired

    cdef void add_row(self, Py_ssize_t begin, Py_ssize_t end, double factor) noexcept nogil:
        cdef Py_ssize_t a, b
        for a in range(begin, end):
            row = self.matrix_row(self.rows.rows[a])
            multiple = factor * self.rows.values[a]
            for b in range(a, end):
                row[self.rows.rows[b]] += multiple * self.rows.values[b]

    cdef void add_direction(self, Py_ssize_t low, Py_ssize_t high, double factor) noexcept nogil:
        cdef Py_ssize_t k
        cdef const double* direction = self.direction
        for k in range(low, high):
            if direction[k] != 0:
                axpy(high - k, factor * direction[k], direction + k, self.matrix_row(k) + k)

    cdef inline double* matrix_row(self, Py_ssize_t k) noexcept nogil:
        return self.factor.upper + k * self.factor.capacity
