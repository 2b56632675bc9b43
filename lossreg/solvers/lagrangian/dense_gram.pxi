# A' diag(curvatures) A for dense rows. From one Newton step to the next, few curvatures change.

cdef Py_ssize_t PANEL_ROWS = 256  # Rows are gathered in panels that stay in the cache.
cdef double LEAST_SHARE = 0.1  # A diagonal entry that falls below this share has lost its digits.


@cython.final
cdef class DenseGram(Storage):
    """Its upper triangle, on the first ``n_rows`` rows of A and the listed columns."""

    cdef Columns columns
    cdef Deadline deadline
    cdef Py_ssize_t n_rows, size
    cdef const Py_ssize_t* listed
    cdef double* table
    cdef double* held  # The curvatures that it holds.
    # Since it was last computed anew.
    cdef Py_ssize_t updates
    cdef double* peaks  # The greatest value of each diagonal entry.
    # One panel.
    cdef double* panel
    cdef double* roots
    cdef Py_ssize_t* panel_rows

    def __init__(self, Columns columns, Py_ssize_t n_rows, listed, Deadline deadline):
        self.columns = columns
        self.deadline = deadline
        self.n_rows = n_rows
        self.size = len(listed)
        self.listed = self.keep_indices(listed, self.size, columns.n_columns)
        self.table = self.new_doubles(self.size * self.size)
        self.held = self.new_doubles(n_rows)
        self.peaks = self.new_doubles(self.size)
        self.panel = self.new_doubles(self.size * PANEL_ROWS)
        self.roots = self.new_doubles(PANEL_ROWS)
        self.panel_rows = self.new_indices(PANEL_ROWS)

    cdef inline double* row(self, Py_ssize_t k) noexcept nogil:
        return self.table + k * self.size

    cdef bint follow(self, const double* curvatures) except -1 nogil:
        """Update it by the rows that changed, or compute it anew. False if the time is up."""
        cdef Py_ssize_t i, curved = 0
        for i in range(self.n_rows):
            self.updates += curvatures[i] != self.held[i]
            curved += curvatures[i] > 0
        if self.updates < curved:
            self.add_changes(curvatures, 1.0)
            self.note_peaks()
            self.add_changes(curvatures, -1.0)
            if self.is_accurate():
                return not self.deadline.expired
        memset(self.table, 0, self.size * self.size * sizeof(double))
        memset(self.held, 0, self.n_rows * sizeof(double))
        memset(self.peaks, 0, self.size * sizeof(double))
        self.updates = 0
        self.add_changes(curvatures, 1.0)
        return not self.deadline.expired

    cdef void note_peaks(self) noexcept nogil:
        cdef Py_ssize_t k
        for k in range(self.size):
            self.peaks[k] = max(self.peaks[k], self.row(k)[k])

    cdef bint is_accurate(self) noexcept nogil:
        cdef Py_ssize_t k
        for k in range(self.size):
            if not self.row(k)[k] >= LEAST_SHARE * self.peaks[k]:
                return False
        return True

    cdef int add_changes(self, const double* curvatures, double sign) except -1 nogil:
        """Take in the rows whose change of curvature has this sign."""
        cdef Py_ssize_t i, count = 0
        cdef double change
        for i in range(self.n_rows):
            change = sign * (curvatures[i] - self.held[i])
            if change > 0:
                self.held[i] = curvatures[i]
                self.panel_rows[count] = i
                self.roots[count] = sqrt(change)
                count += 1
            if count == PANEL_ROWS or (count > 0 and i == self.n_rows - 1):
                self.add_panel(count, sign)
                if self.deadline.spend(<double> count * self.size * self.size):
                    break
                count = 0
        return 0

    cdef void add_panel(self, int count, double sign) noexcept nogil:
        cdef int size = self.size, stride = max(size, 1)
        cdef double one = 1.0
        cdef double* column
        cdef Py_ssize_t i, k
        for k in range(size):
            column = self.panel + k * count
            self.columns.take(self.listed[k], count, self.panel_rows, column)
            for i in range(count):
                column[i] *= self.roots[i]
        dsyrk("L", "T", &size, &count, &sign, self.panel, &count, &one, self.table, &stride)
