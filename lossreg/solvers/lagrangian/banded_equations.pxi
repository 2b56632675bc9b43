# Newton's equations on wide data, as ``B + R' R``. R has the few long rows, times the roots of
# their curvatures. B is banded, and has the other rows and the diagonal.
#
# With B = L L' and W = R inv(L'), Woodbury's identity gives the inverse as
#
#     inv(L') (I - W' inv(I + W W') W) inv(L).
#
# Each row of B and L is stored from its first nonzero entry to the diagonal, which is known as a
# skyline. So a few full rows at the end cost little.

# Relative to the curvature that R gives an entry. B can be singular, and the identity loses as many
# digits as B is smaller than R'R.
cdef double LONG_ROW_DAMPING = 1e-10


@cython.final
cdef class BandedEquations(Equations):
    """The long rows are those of X, if the loss has a quadratic model, and then some of A."""

    cdef DenseColumns X
    cdef Py_ssize_t n_long
    cdef const Py_ssize_t* long_rows  # Those of A.
    cdef const double* long_entries  # For each movable entry, its ``n_long`` values.
    cdef double* long_curvatures
    cdef double* roots
    cdef double* W  # In the same layout.
    cdef Cholesky inner  # Of I + W W'.
    cdef const Py_ssize_t* firsts  # The first column of each row of B.
    cdef const Py_ssize_t* diagonals  # The place of each diagonal entry in the skyline.
    cdef double* skyline
    cdef double* inverse_pivots
    cdef double* room
    cdef double factor_operations

    def __init__(self, band, WithoutPieces others, Deadline deadline):
        """``band`` is a ``Band``."""
        Equations.__init__(self, band.short_rows.shape, others, band.order, deadline)
        count = self.n_movable
        self.X = DenseColumns(band.X)
        self.takes_row_curvatures = self.X.n_rows > 0
        self.n_long = self.X.n_rows + len(band.long_rows)
        self.long_rows = self.keep_indices(band.long_rows, len(band.long_rows), self.n_rows)
        self.long_entries = self.keep_doubles(band.long_entries.T, count * self.n_long)
        self.long_curvatures = self.new_doubles(self.n_long)
        self.roots = self.new_doubles(self.n_long)
        self.W = self.new_doubles(count * self.n_long)
        self.inner = Cholesky(max(self.n_long, 1))
        self.rows = SparseColumns(band.short_rows[:, band.order].T)
        self.firsts = self.keep_indices(band.firsts, count, count)
        lengths = 1 + np.arange(count) - band.firsts
        self.diagonals = self.keep_indices(np.cumsum(lengths) - 1, count, lengths.sum())
        self.skyline = self.new_doubles(lengths.sum())
        self.inverse_pivots = self.new_doubles(count)
        self.room = self.new_doubles(self.n_long)
        self.product_operations = 8.0 * count * self.n_long + 4 * lengths.sum()
        self.factor_operations = band.operations

    cdef void set_row_curvatures(self, const double* curvatures) noexcept nogil:
        self.has_hessian = True
        copy(self.X.n_rows, curvatures, self.long_curvatures)
        self.forget_factor()

    cdef void add_hessian_times(self, const double* vector, double* target) noexcept nogil:
        cdef Py_ssize_t i, j
        if not self.has_hessian:
            return
        clear(self.X.n_rows, self.room)
        self.X.add_each(self.X.n_columns, self.every, vector, 1.0, self.room)
        for i in range(self.X.n_rows):
            self.room[i] *= self.long_curvatures[i]
        for j in range(self.X.n_columns):
            target[j] += self.X.dot(j, self.room)

    cdef void solve(self, double* vector) noexcept nogil:
        cdef Py_ssize_t j, k, m = self.n_long
        clear(m, self.room)
        for k in range(self.n_movable):
            row = self.row(k)
            for j in range(self.firsts[k], k):
                vector[k] -= row[j] * vector[j]
            vector[k] *= self.inverse_pivots[k]
            axpy(m, vector[k], self.W + k * m, self.room)
        self.inner.solve(self.room)
        for k in range(self.n_movable):
            vector[k] -= dot(m, self.W + k * m, self.room)
        for k in range(self.n_movable - 1, -1, -1):
            row = self.row(k)
            vector[k] *= self.inverse_pivots[k]
            for j in range(self.firsts[k], k):
                vector[j] -= row[j] * vector[k]

    cdef bint renew_factor(self, double damping) except -1 nogil:
        cdef Py_ssize_t i, k, m = self.n_long
        if self.deadline.spend(self.factor_operations):
            return False
        for i in range(self.X.n_rows, m):
            self.long_curvatures[i] = self.curvatures[self.long_rows[i - self.X.n_rows]]
        for i in range(m):
            self.roots[i] = sqrt(self.long_curvatures[i])
        clear(self.diagonals[self.n_movable - 1] + 1, self.skyline)
        self.add_sparse_rows()
        for k in range(self.n_movable):
            w = self.W + k * m
            clear(m, w)
            weighted_axpy(m, 1.0, self.roots, self.long_entries + k * m, w)
            row = self.row(k)
            row[k] += self.curvatures[self.n_rows + self.movable[k]]
            self.least_pivots[k] = damping + RELATIVE_DAMPING * row[k]
            self.least_pivots[k] += LONG_ROW_DAMPING * dot(m, w, w)
            row[k] += self.least_pivots[k]
            self.eliminate(k)
        return self.factorize_inner() and not self.deadline.expired

    cdef void eliminate(self, Py_ssize_t k) noexcept nogil:
        """Turn row k of B into that of L, and column k of R into that of W."""
        cdef Py_ssize_t i, j, m = self.n_long
        cdef double* row = self.row(k)
        cdef double total
        for j in range(self.firsts[k], k):
            earlier = self.row(j)
            total = row[j]
            for i in range(max(self.firsts[k], self.firsts[j]), j):
                total -= row[i] * earlier[i]
            row[j] = total * self.inverse_pivots[j]
            row[k] -= row[j] * row[j]
            axpy(m, -row[j], self.W + j * m, self.W + k * m)
        self.inverse_pivots[k] = 1 / sqrt(max(row[k], self.least_pivots[k]))
        scale_by(m, self.inverse_pivots[k], self.W + k * m)

    cdef bint factorize_inner(self) noexcept nogil:
        cdef int m = self.n_long, count = self.n_movable, stride = self.inner.capacity
        cdef double one = 1.0, zero = 0.0
        cdef double* table = self.inner.upper
        cdef Py_ssize_t i
        dsyrk("L", "N", &m, &count, &one, self.W, &stride, &zero, table, &stride)
        for i in range(m):
            table[i * stride + i] += 1
            self.room[i] = 1  # No pivot of this matrix is less, but for rounding.
        return self.inner.factorize(m, self.room)

    cdef void add_row(self, Py_ssize_t begin, Py_ssize_t end, double factor) noexcept nogil:
        cdef Py_ssize_t a, b
        for a in range(begin, end):
            row = self.row(self.rows.rows[a])
            multiple = factor * self.rows.values[a]
            for b in range(begin, a + 1):
                row[self.rows.rows[b]] += multiple * self.rows.values[b]

    cdef void add_direction(self, Py_ssize_t low, Py_ssize_t high, double factor) noexcept nogil:
        cdef Py_ssize_t k
        cdef const double* direction = self.direction
        for k in range(low, high):
            if direction[k] != 0:
                axpy(k + 1 - low, factor * direction[k], direction + low, self.row(k) + low)

    cdef inline double* row(self, Py_ssize_t k) noexcept nogil:
        """Its entries go by their columns, from ``firsts[k]`` to k."""
        return self.skyline + self.diagonals[k] - k
