# The Hessian X'HX of the quadratic model on the working set, as a matrix or through the columns.

cdef Py_ssize_t FIRST_CAPACITY = 128  # A matrix starts with room for so many entries.
cdef double PLAUSIBLE_CHANGE = 4.0  # A curvature that changed by a larger factor needs a renewal.


cdef class Hessian(Storage):
    """It multiplies in two halves: a move gives a partial product, and that gives any entry of the
    whole. So a change in one coefficient only adds to the partial product.
    """

    cdef Design design
    cdef Loss loss
    cdef Py_ssize_t size  # It covers so many of the design's first entries.
    cdef Py_ssize_t partial_length
    cdef Py_ssize_t intercept  # Its entry, if it follows every move of the others, or else -1.
    cdef double* weights  # The loss's curvatures at the last renewal, with their damping.
    cdef double* diagonal
    cdef double product_cost, renewal_cost  # In operations.
    cdef bint follows_loss  # Its products use the loss's latest derivatives, so it does not last.

    def __init__(self, Design design, Loss loss, Py_ssize_t capacity):
        self.design = design
        self.loss = loss
        self.intercept = -1
        self.weights = self.new_doubles(loss.length)
        self.diagonal = self.new_doubles(capacity)

    cdef int renew(self, double damping) except -1 nogil:
        """Start again from the loss's curvatures, plus ``damping`` times the rows' weights."""
        copy(self.loss.length, self.loss.curvatures, self.weights)
        vectors.axpy(self.loss.length, damping, self.loss.weight, self.weights)
        self.size = 0
        return self.extend()

    cdef bint can_extend(self) noexcept nogil:
        return True

    cdef int extend(self) except -1 nogil:
        """Cover the entries that the design has gained."""

    cdef void begin_product(
        self, Py_ssize_t count, const Py_ssize_t* entries, const double* move, double* partial
    ) noexcept nogil:
        """The partial product with a move of the listed entries."""

    cdef void finish_product(
        self, Py_ssize_t count, const Py_ssize_t* entries, const double* partial, double* out
    ) noexcept nogil:
        """The listed entries of the product."""

    cdef void add_change(self, Py_ssize_t j, double change, double* partial) noexcept nogil:
        """Add a change in one entry, during a sweep."""

    cdef double product_entry(self, Py_ssize_t j, const double* partial) noexcept nogil:
        """One entry of the product, during a sweep."""

    cdef void end_sweep(self, double* partial) noexcept nogil:
        """Make the partial product fit for ``finish_product`` again."""

    cdef void eliminate_intercept(self, double* neg_gradient) noexcept nogil:
        """If the intercept follows every move, change the gradient to match."""

    cdef void restore_intercept(self, const double* partial, double* theta) noexcept nogil:
        """If the intercept follows every move, put it where it is best for this one."""


@cython.final
cdef class MatrixHessian(Hessian):
    """The matrix itself, so that the partial product is already the whole."""

    cdef object table
    cdef Square matrix
    cdef double* room

    def __init__(self, Design design, Loss loss, Py_ssize_t capacity):
        Hessian.__init__(self, design, loss, capacity)
        self.room = self.new_doubles(capacity)
        self.table = np.empty((0, 0))
        self.reserve(max(min(capacity, FIRST_CAPACITY), design.size))

    cdef int reserve(self, Py_ssize_t capacity) except -1:
        self.matrix.entries = widen(self.table, self.size, capacity)
        self.matrix.stride = capacity
        return 0

    cdef inline double* row(self, Py_ssize_t j) noexcept nogil:
        return self.matrix.entries + j * self.matrix.stride

    cdef bint can_extend(self) noexcept nogil:
        """After a BFGS update, the matrix is not that of any weights."""
        return self.loss.is_piecewise

    cdef int extend(self) except -1 nogil:
        size = self.design.size
        if size > self.size:
            self.loss.fill_matrix(self.design, self.weights, self.size, self.matrix)
        self.size = self.partial_length = size
        self.product_cost = 2.0 * size * size
        self.renewal_cost = self.loss.entries_for_matrix(self.design) * (3 + size / (2 * BLAS_GAIN))
        self.read_diagonal()
        return 0

    cdef void read_diagonal(self) noexcept nogil:
        for j in range(self.size):
            self.diagonal[j] = fabs(self.row(j)[j]) + TINY

    cdef void begin_product(
        self, Py_ssize_t count, const Py_ssize_t* entries, const double* move, double* partial
    ) noexcept nogil:
        """Rows go four at a time, so that the result is written less often."""
        cdef const double* four[4]
        cdef double factors[4]
        cdef int waiting = 0
        clear(self.size, partial)
        for k in range(count):
            four[waiting] = self.row(entries[k])
            factors[waiting] = move[k]
            waiting += move[k] != 0
            if waiting == 4:
                vectors.axpy4(self.size, factors, four, partial)
                waiting = 0
        for k in range(waiting):
            vectors.axpy(self.size, factors[k], four[k], partial)

    cdef void finish_product(
        self, Py_ssize_t count, const Py_ssize_t* entries, const double* partial, double* out
    ) noexcept nogil:
        for k in range(count):
            out[k] = partial[entries[k]]

    cdef void add_change(self, Py_ssize_t j, double change, double* partial) noexcept nogil:
        vectors.axpy(self.size, change, self.row(j), partial)

    cdef double product_entry(self, Py_ssize_t j, const double* partial) noexcept nogil:
        return partial[j]

    cdef void update_by_secant(self, const double* move, const double* change) noexcept nogil:
        """The BFGS update, after a move s that changed the gradient by y.

        The matrix A becomes ``A - As (As)' / s'As + y y' / s'y``. It then has ``A s = y``, and
        stays positive semidefinite.
        """
        self.begin_product(self.size, self.design.every, move, self.room)
        before = vectors.dot(self.size, move, self.room)
        after = vectors.dot(self.size, move, change)
        if 0 < before / PLAUSIBLE_CHANGE < after < PLAUSIBLE_CHANGE * before:
            rows.add_two_outer_products(
                self.size, -1 / before, self.room, 1 / after, change, self.matrix.entries,
                self.matrix.stride,
            )
            self.read_diagonal()

    cdef void update_by_rows(
        self, int count, const double* panel, const double* changes, double* scaled
    ) noexcept nogil:
        """Add ``changes[r]`` times the outer product of each row of the panel.

        ``scaled`` is room for a second panel.
        """
        cdef int size = self.size, stride = self.matrix.stride
        cdef double one = 1.0
        clear(count * size, scaled)
        for r in range(count):
            vectors.axpy(size, changes[r], panel + r * size, scaled + r * size)
        dgemm(
            "N", "T", &size, &size, &count, &one, <double*> panel, &size, scaled, &size, &one,
            self.matrix.entries, &stride,
        )
        self.read_diagonal()


cdef class ColumnHessian(Hessian):
    """X'WX for diagonal weights W. The partial product is ``W X move``, and then ``sums @ move``.

    ``sums`` holds the weighted sum of each column. Where there is one intercept, the operator is
    ``X'WX - outer(sums, sums) / mass``, so that the intercept follows every move. That centres
    sparse columns without filling them.
    """

    cdef double* sums
    cdef double mass  # The sum of the weights. It is infinite if there is no such intercept.
    cdef double level  # The intercept's negative gradient, before it was eliminated.

    def __init__(self, Design design, Loss loss, Py_ssize_t capacity, Py_ssize_t intercept):
        Hessian.__init__(self, design, loss, capacity)
        self.intercept = intercept
        self.sums = self.new_doubles(capacity)
        self.partial_length = loss.length + 1

    cdef int extend(self) except -1 nogil:
        self.mass = INFINITY
        if self.intercept >= 0:
            self.mass = vectors.sum_of(self.loss.length, self.weights)
        for j in range(self.size, self.design.size):
            own = self.weights + self.design.start(j)
            square = self.design.weighted_square(j, own)
            if self.intercept >= 0:
                self.sums[j] = self.design.dot(j, self.weights)
            centred = square - self.sums[j] ** 2 / self.mass
            self.diagonal[j] = max(centred, LEAST_PIVOT * square + TINY)
        if self.intercept >= 0:
            self.diagonal[self.intercept] = self.mass  # Its moves are then too small to matter.
        self.size = self.design.size
        self.product_cost = 2 * self.design.stored + self.size
        self.renewal_cost = 3 * self.design.stored
        return 0

    cdef void begin_product(
        self, Py_ssize_t count, const Py_ssize_t* entries, const double* move, double* partial
    ) noexcept nogil:
        self.design.combine(count, entries, move, partial)
        rows.scale_entries(self.loss.length, self.weights, partial)
        total = 0.0
        for k in range(count):
            total += self.sums[entries[k]] * move[k]
        partial[self.loss.length] = total

    cdef void finish_product(
        self, Py_ssize_t count, const Py_ssize_t* entries, const double* partial, double* out
    ) noexcept nogil:
        self.design.dot_each(count, entries, partial, 1.0, out)
        mean = partial[self.loss.length] / self.mass
        for k in range(count):
            out[k] -= self.sums[entries[k]] * mean

    cdef void add_change(self, Py_ssize_t j, double change, double* partial) noexcept nogil:
        start = self.design.start(j)
        self.design.add_weighted(j, change, self.weights + start, partial + start)
        partial[self.loss.length] += self.sums[j] * change

    cdef double product_entry(self, Py_ssize_t j, const double* partial) noexcept nogil:
        return self.design.dot(j, partial) - self.sums[j] * partial[self.loss.length] / self.mass

    cdef void eliminate_intercept(self, double* neg_gradient) noexcept nogil:
        if self.intercept >= 0:
            self.level = neg_gradient[self.intercept]
            vectors.axpy(self.size, -self.level / self.mass, self.sums, neg_gradient)

    cdef void restore_intercept(self, const double* partial, double* theta) noexcept nogil:
        if self.intercept >= 0:
            theta[self.intercept] += (self.level - partial[self.loss.length]) / self.mass
