# Newton's equations on the active set: the coefficients that are at no kink or bound.
#
# They are solved by conjugate gradients. Where the Hessian is a matrix, a Cholesky factor is the
# preconditioner. It follows the active set, but not the Hessian or lam: it is computed again once
# the further iterations have cost as much as that would.

cdef Py_ssize_t USUAL_ITERATIONS = 8  # Without a factor.
cdef int MOST_ITERATIONS = 200
cdef double FACTOR_ROOM = 1.2  # The factor has room for this multiple of the active set.


@cython.final
cdef class ActiveSet(Storage):
    """The penalty's Hessian is ``diag(ridge)``, less ``outer(radial, radial)`` in each group."""

    cdef Hessian hessian
    cdef MatrixHessian matrix  # The same Hessian, or None if that is no matrix.
    cdef Cholesky factor
    cdef bint is_factored
    cdef bint is_unchanged  # Whether the last update left the set as it was.
    cdef bint has_groups  # Whether any group is active.
    cdef double waste  # The operations that a new factor would have saved.
    # For each entry of the working set.
    cdef Py_ssize_t* is_active
    cdef Py_ssize_t* is_listed  # Whether it is in ``entries``.
    cdef Py_ssize_t* blocks
    cdef double* ridge
    cdef double* radial
    # For each active entry, in the order of the factor.
    cdef Py_ssize_t count
    cdef Py_ssize_t* entries
    cdef double* residual
    cdef double* move
    cdef double* direction
    cdef double* product
    cdef double* solved
    cdef double* inverse  # Of the equations' diagonal.
    # For each block.
    cdef double* sums
    cdef double* slack
    # The Hessian's partial products.
    cdef double* of_direction
    cdef double* of_move

    def __init__(self, Hessian hessian, MatrixHessian matrix, Py_ssize_t capacity):
        self.hessian = hessian
        self.matrix = matrix
        self.factor = Cholesky(0 if matrix is None else min(matrix.matrix.stride, FIRST_CAPACITY))
        partial_length = max(capacity, hessian.partial_length)
        self.is_unchanged = True
        self.is_active = self.new_indices(capacity)
        self.is_listed = self.new_indices(capacity)
        self.blocks = self.new_indices(capacity)
        self.ridge = self.new_doubles(capacity)
        self.radial = self.new_doubles(capacity)
        self.entries = self.new_indices(capacity)
        self.residual = self.new_doubles(capacity)
        self.move = self.new_doubles(capacity)
        self.direction = self.new_doubles(capacity)
        self.product = self.new_doubles(capacity)
        self.solved = self.new_doubles(capacity)
        self.inverse = self.new_doubles(capacity)
        self.sums = self.new_doubles(capacity)
        self.slack = self.new_doubles(capacity)
        self.of_direction = self.new_doubles(partial_length)
        self.of_move = self.new_doubles(partial_length)

    cdef int update(self) except -1 nogil:
        """Make the list of entries and the factor follow ``is_active``."""
        cdef Py_ssize_t changes = 0, wanted = 0, kept = 0
        for j in range(self.hessian.size):
            changes += self.is_active[j] != self.is_listed[j]
            wanted += self.is_active[j]
        self.is_unchanged = changes == 0
        products = changes if self.is_factored else USUAL_ITERATIONS
        saving = self.waste + self.hessian.product_cost * (1 + products)
        cdef bint is_due = self.matrix is not None and saving > <double> wanted ** 3 / 6
        if is_due:
            self.is_factored = False
        if (is_due or self.is_factored) and wanted > self.factor.capacity:
            with gil:
                self.factor.reserve(min(<Py_ssize_t> (FACTOR_ROOM * wanted), self.hessian.size))
        for k in range(self.count):
            j = self.entries[k]
            self.is_listed[j] = self.is_active[j] and self.is_factored
            if self.is_listed[j]:
                self.entries[kept] = j
                kept += 1
            elif self.is_factored:
                self.factor.delete(kept, NULL)
        self.count = kept
        for j in range(self.hessian.size):
            if self.is_active[j] and not self.is_listed[j]:
                self.is_listed[j] = True
                self.entries[self.count] = j
                self.count += 1
                if self.is_factored and not is_due:
                    is_due = not self.extend_factor()
        if is_due:
            self.factorize()
        return 0

    cdef void fill_row(self, Py_ssize_t k, Py_ssize_t first, double* row) noexcept nogil:
        """Row k of the equations, from its column ``first`` on."""
        j = self.entries[k]
        source = self.matrix.row(j)
        for m in range(first, self.count):
            row[m] = source[self.entries[m]]
        row[k] += self.ridge[j]
        if self.radial[j] != 0:
            for m in range(first, self.count):
                if self.blocks[self.entries[m]] == self.blocks[j]:
                    row[m] -= self.radial[j] * self.radial[self.entries[m]]

    cdef bint extend_factor(self) noexcept nogil:
        """Append the last entry. That can fail if the factor belongs to an older Hessian."""
        last = self.count - 1
        self.fill_row(last, 0, self.product)
        remainder = self.factor.project(self.product, self.product[last])
        if not remainder > LEAST_PIVOT * self.hessian.diagonal[self.entries[last]]:
            return False
        self.factor.append(self.product, remainder)
        return True

    cdef void factorize(self) noexcept nogil:
        least_pivots = self.product
        for k in range(self.count):
            self.fill_row(k, k, self.factor.upper + k * self.factor.capacity)
            least_pivots[k] = LEAST_PIVOT * self.hessian.diagonal[self.entries[k]]
        self.is_factored = self.factor.factorize(self.count, least_pivots)
        self.waste = 0.0

    cdef void add_to_factor(self, double weight, const double* row) noexcept nogil:
        """Follow a Hessian that has gained ``weight * outer(row, row)``."""
        if not self.is_factored:
            return
        for k in range(self.count):
            self.product[k] = row[self.entries[k]]
        if self.factor.add_outer_product(weight, self.product) == 0:
            self.is_factored = False
            self.waste = INFINITY

    cdef int solve(self, double reduction) except -1 nogil:
        """Find the ``move`` that cuts the ``residual`` by this factor. Returns the iterations."""
        count = self.count
        for k in range(count):
            j = self.entries[k]
            self.inverse[k] = 1 / (self.hessian.diagonal[j] + self.ridge[j])
        clear(count, self.move)
        clear(count, self.direction)
        clear(self.hessian.partial_length, self.of_move)
        goal = reduction * reduction * self.residual_square()
        last = INFINITY
        for iteration in range(1, MOST_ITERATIONS + 1):
            self.precondition()
            square = vectors.dot(count, self.residual, self.solved)
            vectors.scale_by(count, square / last, self.direction)
            vectors.axpy(count, 1.0, self.solved, self.direction)
            self.multiply()
            curvature = vectors.dot(count, self.direction, self.product)
            if not (0 < curvature < INFINITY and 0 < square < INFINITY):
                return iteration
            step = square / curvature
            last = square
            vectors.axpy(count, step, self.direction, self.move)
            vectors.axpy(count, -step, self.product, self.residual)
            vectors.axpy(self.hessian.partial_length, step, self.of_direction, self.of_move)
            if self.residual_square() <= goal:
                return iteration
            if self.hessian.design.deadline.spend(self.hessian.product_cost):
                return iteration
        return MOST_ITERATIONS

    cdef inline double residual_square(self) noexcept nogil:
        return vectors.weighted_dot(self.count, self.inverse, self.residual, self.residual)

    cdef void precondition(self) noexcept nogil:
        """Solve for the residual by the factor, or else by the diagonal blocks."""
        if self.is_factored:
            copy(self.count, self.residual, self.solved)
            self.factor.solve(self.solved)
            return
        rows.multiply_entries(self.count, self.inverse, self.residual, self.solved)
        if not self.has_groups:
            return
        # A norm has no curvature along its group, which Sherman and Morrison's formula corrects.
        self.sum_radial(self.solved)
        for k in range(self.count):
            self.slack[self.blocks[self.entries[k]]] = 1.0
        for k in range(self.count):
            j = self.entries[k]
            self.slack[self.blocks[j]] -= self.radial[j] ** 2 * self.inverse[k]
        for k in range(self.count):
            j = self.entries[k]
            along = self.sums[self.blocks[j]] / max(self.slack[self.blocks[j]], LEAST_PIVOT)
            self.solved[k] += along * self.radial[j] * self.inverse[k]

    cdef void multiply(self) noexcept nogil:
        """Multiply the direction by the equations' matrix."""
        self.hessian.begin_product(self.count, self.entries, self.direction, self.of_direction)
        self.hessian.finish_product(self.count, self.entries, self.of_direction, self.product)
        for k in range(self.count):
            self.product[k] += self.ridge[self.entries[k]] * self.direction[k]
        if self.has_groups:
            self.sum_radial(self.direction)
            for k in range(self.count):
                j = self.entries[k]
                self.product[k] -= self.radial[j] * self.sums[self.blocks[j]]

    cdef void sum_radial(self, const double* vector) noexcept nogil:
        """Put each block's ``radial @ vector`` into ``sums``."""
        for k in range(self.count):
            self.sums[self.blocks[self.entries[k]]] = 0.0
        for k in range(self.count):
            j = self.entries[k]
            self.sums[self.blocks[j]] += self.radial[j] * vector[k]
