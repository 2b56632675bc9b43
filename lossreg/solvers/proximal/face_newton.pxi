# Newton's step on the face of a proximal point, for ``x'Hx / 2 + linear @ x + g(x)``.
#
# The operator's Jacobian is C C', where C' (S + K) C = I for its stiffness S and g's curvature K.
# So along the columns of C, the objective's Hessian is ``I + C' (H - S) C``.

cdef double LEAST_PIVOT = 1e-12  # Relative to the stiffness, which is about H's greatest curvature.


@cython.final
cdef class FaceNewton(Storage):
    cdef Operator operator
    cdef Columns hessian
    cdef Cholesky factor
    cdef double* column  # One of C.
    cdef double* product
    cdef double* reduced  # A vector with an entry for each column of C.

    def __init__(self, Operator operator, Columns hessian):
        self.operator = operator
        self.hessian = hessian
        self.factor = Cholesky(1)
        self.column = self.new_doubles(operator.size)
        self.product = self.new_doubles(operator.size)
        self.reduced = self.new_doubles(2 * operator.size)

    cdef int find_move(self, const double* x, const double* error, double* move) except -1 nogil:
        """``x`` is the operator's last result, and ``error`` is the KKT error there."""
        cdef Py_ssize_t k
        self.operator.differentiate(x)
        cdef Py_ssize_t rank = self.operator.rank
        if rank > self.factor.capacity:
            with gil:
                self.factor = Cholesky(rank + rank // 4)
        for k in range(rank):
            self.fill_row(k)
            self.reduced[k] = LEAST_PIVOT
        self.factor.factorize(rank, self.reduced)
        for k in range(rank):
            self.reduced[k] = -column_dot(self.operator, k, error)
        self.factor.solve(self.reduced)
        clear(self.operator.size, move)
        for k in range(rank):
            add_column(self.operator, k, self.reduced[k], move)
        return 0

    cdef void fill_row(self, Py_ssize_t k) noexcept nogil:
        cdef Py_ssize_t j, later, place
        cdef Py_ssize_t first = self.operator.starts[k], end = self.operator.starts[k + 1]
        cdef double* row = self.factor.upper + k * self.factor.capacity
        clear(self.operator.size, self.product)
        for place in range(first, end):
            j = self.operator.entries[place]
            self.column[j] = self.operator.values[place]
            self.product[j] = -self.operator.stiffness[j] * self.column[j]
        self.hessian.add_each(
            end - first, self.operator.entries + first, self.column, 1.0, self.product
        )
        for later in range(k, self.operator.rank):
            row[later] = column_dot(self.operator, later, self.product)
        row[k] += 1 + LEAST_PIVOT
