# The matrix ``A diag(weights) A'``, which follows the weights from one Newton step to the next.
#
# Few columns enter or leave in a step, and a new damping often scales all the weights alike.

cdef Py_ssize_t PANEL_COLUMNS = 128  # So many columns are multiplied at a time.
cdef double SAME_WEIGHT = 1e-10  # Relative to the weight.
cdef Py_ssize_t MOST_UPDATES = 4  # For each column. Their rounding errors add up.


@cython.final
cdef class RowProducts(Storage):
    """The matrix is ``factor`` times the ``table``, of which one triangle is kept."""

    cdef Columns matrix
    cdef double* table
    cdef double factor
    cdef double* held  # The weights in the table.
    cdef double* panel
    cdef Py_ssize_t updates

    def __init__(self, Columns matrix):
        self.matrix = matrix
        self.table = self.new_doubles(matrix.n_rows * matrix.n_rows)
        self.held = self.new_doubles(matrix.n_columns)
        self.panel = self.new_doubles(matrix.n_rows * PANEL_COLUMNS)

    cdef void follow(self, const double* weights) noexcept nogil:
        cdef Py_ssize_t j, used = 0, changed = 0, size = self.matrix.n_columns
        self.factor = 1.0
        for j in range(size):
            if weights[j] > 0 and self.held[j] > 0:
                self.factor = weights[j] / self.held[j]
                break
        for j in range(size):
            used += weights[j] > 0
            changed += self.change(j, weights) != 0
        self.updates += changed
        if changed >= used or self.updates > MOST_UPDATES * used:
            clear(self.matrix.n_rows * self.matrix.n_rows, self.table)
            clear(size, self.held)
            self.updates = 0
        self.add_changes(weights, 1.0)
        self.add_changes(weights, -1.0)

    cdef inline double change(self, Py_ssize_t j, const double* weights) noexcept nogil:
        cdef double change = weights[j] / self.factor - self.held[j]
        return change if fabs(change) > SAME_WEIGHT * self.held[j] else 0.0

    cdef void add_changes(self, const double* weights, double sign) noexcept nogil:
        """Those of one sign."""
        cdef Py_ssize_t j, size = self.matrix.n_columns
        cdef int count = 0, order = self.matrix.n_rows
        cdef double change, one = 1.0
        for j in range(size):
            change = sign * self.change(j, weights)
            if change > 0:
                clear(order, self.panel + count * order)
                self.matrix.add(j, sqrt(change), self.panel + count * order)
                self.held[j] = weights[j] / self.factor
                count += 1
            if count == PANEL_COLUMNS or (count > 0 and j == size - 1):
                dsyrk("L", "N", &order, &count, &sign, self.panel, &order, &one, self.table, &order)
                count = 0
