# Newton's equations ``(diagonal + B B') move = -residual``, where B is A times a Jacobian's factor.
#
# Once the rows are divided by the root of the diagonal, the matrix is ``I + B B'``. If B has far
# fewer columns than rows, Woodbury's identity gives its inverse as ``I - B inv(I + B'B) B'``.

cdef double BY_ROWS = 0.7  # With more columns than this share of its rows, I + B B' is the quicker.


@cython.final
cdef class Equations(Storage):
    cdef Columns matrix
    cdef Operator penalty
    cdef Py_ssize_t row_count
    cdef Cholesky factor
    cdef double[::1] panel  # Some columns of B, one after the other.
    cdef double* row_scales
    cdef double* shares  # Those of A's columns in one column of B.
    cdef double* room
    cdef RowProducts products

    def __init__(self, Columns matrix, Operator penalty):
        self.matrix = matrix
        self.penalty = penalty
        self.row_count = matrix.n_rows
        self.factor = Cholesky(1)
        self.panel = np.empty(self.row_count)
        self.row_scales = self.new_doubles(self.row_count)
        self.shares = self.new_doubles(matrix.n_columns)
        self.room = self.new_doubles(self.row_count)

    cdef int solve(
        self, const double* diagonal, const double* residual, double* move
    ) except -1 nogil:
        """Returns False if rounding has left the matrix without a Cholesky factor."""
        cdef Py_ssize_t i, rank = self.penalty.rank
        cdef bint is_solved
        for i in range(self.row_count):
            self.row_scales[i] = 1 / sqrt(diagonal[i])
            move[i] = -self.row_scales[i] * residual[i]
        if rank > BY_ROWS * self.row_count:
            is_solved = self.solve_by_rows(move)
        else:
            is_solved = rank == 0 or self.solve_by_columns(move)
        for i in range(self.row_count):
            move[i] *= self.row_scales[i]
        return is_solved

    cdef double cost(self) noexcept nogil:
        """Of the last solution, in operations."""
        return <double> self.factor.size * self.row_count * self.penalty.rank

    cdef int solve_by_rows(self, double* move) except -1 nogil:
        cdef int stride, count = 0, order = self.row_count
        cdef Py_ssize_t k, rank = self.penalty.rank
        cdef double one = 1.0
        self.start_from_identity(order, PANEL_COLUMNS)
        self.add_single_columns()
        stride = self.factor.capacity
        for k in range(rank):
            if not self.is_single(k):
                self.form_column(k, &self.panel[count * order])
                count += 1
            if count == PANEL_COLUMNS or (count > 0 and k == rank - 1):
                dsyrk(
                    "L", "N", &order, &count, &one, &self.panel[0], &order, &one,
                    self.factor.upper, &stride,
                )
                count = 0
        if not self.factor.factorize(order, NULL):
            return False
        self.factor.solve(move)
        return True

    cdef inline bint is_single(self, Py_ssize_t k) noexcept nogil:
        return self.penalty.starts[k + 1] - self.penalty.starts[k] == 1

    cdef int add_single_columns(self) except -1 nogil:
        """Add the products of those columns of B that are multiples of one column of A."""
        cdef Py_ssize_t i, k, place, count = self.row_count
        if self.products is None:
            with gil:
                self.products = RowProducts(self.matrix)
        clear(self.matrix.n_columns, self.shares)
        for k in range(self.penalty.rank):
            if self.is_single(k):
                place = self.penalty.starts[k]
                self.shares[self.penalty.entries[place]] += self.penalty.values[place] ** 2
        self.products.follow(self.shares)
        for i in range(count):
            factor = self.products.factor * self.row_scales[i]
            source = self.products.table + i * count
            target = self.factor.upper + i * self.factor.capacity
            weighted_axpy(count - i, factor, self.row_scales + i, source + i, target + i)
        return 0

    cdef int solve_by_columns(self, double* move) except -1 nogil:
        cdef int stride, count = self.row_count, order = self.penalty.rank
        cdef Py_ssize_t k
        cdef double one = 1.0
        self.start_from_identity(order, order)
        cdef double* columns = &self.panel[0]
        for k in range(order):
            self.form_column(k, columns + k * count)
        stride = self.factor.capacity
        dsyrk("L", "T", &order, &count, &one, columns, &count, &one, self.factor.upper, &stride)
        if not self.factor.factorize(order, NULL):
            return False
        for k in range(order):
            self.room[k] = dot(count, columns + k * count, move)
        self.factor.solve(self.room)
        for k in range(order):
            axpy(count, -self.room[k], columns + k * count, move)
        return True

    cdef int start_from_identity(self, Py_ssize_t order, Py_ssize_t panel_width) except -1 nogil:
        cdef Py_ssize_t k
        cdef double* row
        if order > self.factor.capacity or panel_width * self.row_count > self.panel.shape[0]:
            self.reserve(order, panel_width)
        for k in range(order):
            row = self.factor.upper + k * self.factor.capacity
            clear(order - k, row + k)
            row[k] = 1.0
        return 0

    cdef int reserve(self, Py_ssize_t order, Py_ssize_t panel_width) except -1 with gil:
        """With some room to grow."""
        self.factor = Cholesky(min(order + order // 4, self.row_count))
        self.panel = np.empty(self.row_count * (panel_width + panel_width // 4))
        return 0

    cdef void form_column(self, Py_ssize_t k, double* column) noexcept nogil:
        cdef Py_ssize_t i, place
        cdef Py_ssize_t first = self.penalty.starts[k], end = self.penalty.starts[k + 1]
        cdef const Py_ssize_t* entries = self.penalty.entries
        for place in range(first, end):
            self.shares[entries[place]] = self.penalty.values[place]
        clear(self.row_count, column)
        self.matrix.add_each(end - first, entries + first, self.shares, 1.0, column)
        for i in range(self.row_count):
            column[i] *= self.row_scales[i]
