# A loss that couples its rows, and whose curvatures bound its Hessian H from above.


cdef class CoupledLoss(Loss):
    """A subclass gives ``differentiate``, ``multiply`` and ``fill_matrix``."""

    def __init__(self, weight):
        Loss.__init__(self, weight)
        self.cost *= 3

    cdef Hessian hessian_by_columns(self, Design design, Py_ssize_t capacity, Py_ssize_t intercept):
        return CoupledHessian(design, self, capacity)


@cython.final
cdef class CoupledHessian(ColumnHessian):
    """The partial product is ``H X move``.

    A change in one entry reaches every row. So a sweep descends on the bound that the curvatures
    give, and ``end_sweep`` adds what H has beside them.
    """

    cdef double* moved  # The change in the fitted values for which that part is still to be added.

    def __init__(self, Design design, Loss loss, Py_ssize_t capacity):
        ColumnHessian.__init__(self, design, loss, capacity, -1)
        self.moved = self.new_doubles(loss.length)
        self.follows_loss = True

    cdef int extend(self) except -1 nogil:
        ColumnHessian.extend(self)
        self.product_cost += self.loss.cost
        return 0

    cdef void begin_product(
        self, Py_ssize_t count, const Py_ssize_t* entries, const double* move, double* partial
    ) noexcept nogil:
        self.design.combine(count, entries, move, self.moved)
        rows.multiply_entries(self.loss.length, self.weights, self.moved, partial)
        self.end_sweep(partial)

    cdef void add_change(self, Py_ssize_t j, double change, double* partial) noexcept nogil:
        self.design.add_weighted(j, change, self.weights, partial)
        self.design.X.add(self.design.columns[j], change, self.moved)

    cdef void end_sweep(self, double* partial) noexcept nogil:
        length = self.loss.length
        vectors.weighted_axpy(length, -1.0, self.loss.curvatures, self.moved, partial)
        self.loss.multiply(self.moved)
        vectors.axpy(length, 1.0, self.moved, partial)
        clear(length, self.moved)
