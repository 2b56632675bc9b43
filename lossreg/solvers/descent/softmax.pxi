# The multinomial loss, and its Hessian.
#
# With a row's weight w and its chances p, the Hessian in its K fitted values is w (diag(p) - p p').
# Off the diagonal, that is minus the product of two of the roots, sqrt(w) p.


@cython.final
cdef class SoftmaxLoss(Loss):
    cdef Py_ssize_t n, classes
    cdef Py_ssize_t* labels
    cdef double* offset
    cdef double* root_weight
    cdef double* roots

    def __init__(self, weight, labels, offset):
        """``weight`` and ``offset`` have the rows' entries once for each class."""
        Loss.__init__(self, weight)
        self.n = len(labels)
        self.classes = self.length // self.n
        self.labels = self.keep_indices(labels, self.n, self.classes)
        self.offset = self.keep_doubles(offset, self.n * self.classes)
        self.root_weight = self.new_doubles(self.n)
        rows.square_roots(self.n, self.weight, self.root_weight)
        self.roots = self.new_doubles(self.length)

    cdef int differentiate(self, const double* f) except -1 nogil:
        rows.softmax_derivatives(
            self.n, self.classes, self.labels, self.weight, self.root_weight, self.offset, f,
            self.gradient, self.curvatures, self.roots,
        )
        return 0

    cdef void multiply(self, double* move) noexcept nogil:
        rows.softmax_multiply(self.n, self.classes, self.curvatures, self.roots, move)

    cdef void fill_column(
        self, Design design, Py_ssize_t count, const Py_ssize_t* entries, double* out
    ) noexcept nogil:
        """Each product needs the rows of two classes, and not of all."""
        last = entries[count - 1]
        start = design.start(last)
        within = self.room
        across = self.room + self.n
        clear(2 * self.n, self.room)
        design.add_weighted(last, 1.0, self.curvatures + start, within)
        design.add_weighted(last, -1.0, self.roots + start, across)
        for k in range(count):
            own = design.start(entries[k])
            if own == start:
                out[k] = design.X.dot(design.columns[entries[k]], within)
            else:
                out[k] = design.weighted_dot(entries[k], self.roots + own, across)

    cdef bint prefers_matrix(self, Design design) noexcept nogil:
        """The matrix is costly, but nearly separated classes take very many products."""
        if self.are_products_slow(design):
            return may_hold_gram(design)
        return holds_gram(design.size, design.stored / (2 * self.classes))

    cdef int fill_matrix(
        self, Design design, const double* weights, Py_ssize_t first, Square matrix
    ) except -1 nogil:
        design.cross_products(design.size, design.every, 0, self.roots, -1.0, matrix)
        return design.gram(weights, 0, matrix)

    cdef Hessian hessian_by_columns(self, Design design, Py_ssize_t capacity, Py_ssize_t intercept):
        return SoftmaxHessian(design, self, capacity)


@cython.final
cdef class SoftmaxHessian(ColumnHessian):
    """The partial product is ``H X move``, and then a part that the classes share.

    A change in one entry reaches every class. During a sweep, it adds ``roots * X move`` to the
    shared part in place of them all, and ``end_sweep`` hands that on.
    """

    cdef SoftmaxLoss softmax
    cdef double* roots
    cdef double* own_weights  # A class's weight, plus what the shared part takes from it again.

    def __init__(self, Design design, SoftmaxLoss loss, Py_ssize_t capacity):
        ColumnHessian.__init__(self, design, loss, capacity, -1)
        self.softmax = loss
        self.roots = self.new_doubles(loss.length)
        self.own_weights = self.new_doubles(loss.length)
        self.partial_length = loss.length + loss.n

    cdef int renew(self, double damping) except -1 nogil:
        Hessian.renew(self, damping)
        length = self.loss.length
        copy(length, self.softmax.roots, self.roots)
        copy(length, self.weights, self.own_weights)
        vectors.weighted_axpy(length, 1.0, self.roots, self.roots, self.own_weights)
        return 0

    cdef void begin_product(
        self, Py_ssize_t count, const Py_ssize_t* entries, const double* move, double* partial
    ) noexcept nogil:
        n = self.softmax.n
        self.design.combine(count, entries, move, partial)
        rows.softmax_multiply(n, self.softmax.classes, self.weights, self.roots, partial)
        clear(n, partial + self.loss.length)

    cdef void add_change(self, Py_ssize_t j, double change, double* partial) noexcept nogil:
        start = self.design.start(j)
        self.design.add_weighted(j, change, self.own_weights + start, partial + start)
        self.design.add_weighted(j, change, self.roots + start, partial + self.loss.length)

    cdef double product_entry(self, Py_ssize_t j, const double* partial) noexcept nogil:
        roots = self.roots + self.design.start(j)
        shared = partial + self.loss.length
        return self.design.dot(j, partial) - self.design.weighted_dot(j, roots, shared)

    cdef void end_sweep(self, double* partial) noexcept nogil:
        n = self.softmax.n
        shared = partial + self.loss.length
        for k in range(self.softmax.classes):
            vectors.weighted_axpy(n, -1.0, self.roots + k * n, shared, partial + k * n)
        clear(n, shared)
