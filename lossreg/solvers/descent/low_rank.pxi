# Losses whose Hessian is their curvatures less R'R. model/coupled.pyx has their sums.

cdef double SMALL_REDUCTION = 1e7  # RX of so few entries is written out, even if X has fewer.


cdef class LowRankLoss(CoupledLoss):
    """A subclass gives ``differentiate``, and the products with R and with its transpose."""

    cdef Py_ssize_t rank  # The number of rows of R.
    cdef double* reduced

    def __init__(self, weight, Py_ssize_t rank):
        CoupledLoss.__init__(self, weight)
        self.rank = rank
        self.reduced = self.new_doubles(rank)

    cdef void reduce(self, const double* move, double* out) noexcept nogil:
        """``out = R @ move``"""

    cdef void subtract_expanded(self, double* out) noexcept nogil:
        """``out -= reduced @ R``, which may spoil ``reduced``."""

    cdef void multiply(self, double* move) noexcept nogil:
        self.reduce(move, self.reduced)
        rows.scale_entries(self.length, self.curvatures, move)
        self.subtract_expanded(move)

    cdef bint prefers_matrix(self, Design design) noexcept nogil:
        cdef bint fits = <double> design.size * self.rank <= max(design.stored, SMALL_REDUCTION)
        return fits and Loss.prefers_matrix(self, design)

    cdef int fill_matrix(
        self, Design design, const double* weights, Py_ssize_t first, Square matrix
    ) except -1 nogil:
        cdef int size = design.size, rank = self.rank, stride = matrix.stride
        cdef double one = 1.0, minus_one = -1.0
        design.gram(weights, 0, matrix)
        table = <double*> allocate(design.size * self.rank + self.length, sizeof(double))
        try:
            column = table + design.size * self.rank
            for j in range(design.size):
                design.combine(1, design.every + j, &one, column)
                self.reduce(column, table + j * self.rank)
                if design.deadline.spend(self.cost):
                    break
            dsyrk("U", "T", &size, &rank, &minus_one, table, &rank, &one, matrix.entries, &stride)
        finally:
            PyMem_RawFree(table)
        for j in range(design.size):
            for k in range(j):
                matrix.entries[k * matrix.stride + j] = matrix.entries[j * matrix.stride + k]
        return 0


@cython.final
cdef class RangeCoxLoss(LowRankLoss):
    """Cox's partial likelihood for any risk sets. A row of R holds the chances in one draw."""

    cdef RiskSums sums
    cdef double* events  # The weight of each row that has an event.
    cdef double* root_weights  # Of the draws.
    cdef double* scales  # Those roots over the draws' denominators.
    cdef double* expanded

    def __init__(self, RiskSums sums, events, draw_weights):
        LowRankLoss.__init__(self, np.asarray(sums.weight), sums.draw_count)
        self.sums = sums
        self.events = self.keep_doubles(events, self.length)
        self.root_weights = self.keep_doubles(np.sqrt(draw_weights), self.rank)
        self.scales = self.new_doubles(self.rank)
        self.expanded = self.new_doubles(self.length)

    cdef int differentiate(self, const double* f) except -1 nogil:
        self.sums.set_fit(f)
        denominators = &self.sums.denominators[0]
        for draw in range(self.rank):
            self.scales[draw] = self.root_weights[draw] / denominators[draw]
        rows.multiply_entries(self.rank, self.root_weights, self.scales, self.reduced)
        self.sums.sum_by_row(self.reduced, self.curvatures)
        copy(self.length, self.curvatures, self.gradient)
        vectors.axpy(self.length, -1.0, self.events, self.gradient)
        return 0

    cdef void reduce(self, const double* move, double* out) noexcept nogil:
        self.sums.sum_by_draw(move, out)
        rows.scale_entries(self.rank, self.scales, out)

    cdef void subtract_expanded(self, double* out) noexcept nogil:
        rows.scale_entries(self.rank, self.scales, self.reduced)
        self.sums.sum_by_row(self.reduced, self.expanded)
        vectors.axpy(self.length, -1.0, self.expanded, out)


@cython.final
cdef class OrdinalLoss(LowRankLoss):
    """The ordinal loss at its best thresholds. R has a row for each of them."""

    cdef Thresholds thresholds

    def __init__(self, weight, Thresholds thresholds):
        LowRankLoss.__init__(self, weight, thresholds.count)
        if thresholds.n != self.length:
            raise ValueError(f"Descent needs {thresholds.n} weights, not {self.length}.")
        self.thresholds = thresholds

    cdef int differentiate(self, const double* f) except -1 nogil:
        self.is_accurate = self.thresholds.minimize(f)
        self.thresholds.differentiate(self.gradient, self.curvatures)
        return 0

    cdef double slope(self, const double* start, const double* end, double t) except? -1 nogil:
        """Where the thresholds cannot be found, a step has gone far too far."""
        slope = LowRankLoss.slope(self, start, end, t)
        return slope if self.is_accurate else INFINITY

    cdef void reduce(self, const double* move, double* out) noexcept nogil:
        self.thresholds.reduce(move, out)

    cdef void subtract_expanded(self, double* out) noexcept nogil:
        self.thresholds.subtract_expanded(self.reduced, out)
