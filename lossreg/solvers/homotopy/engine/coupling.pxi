# The matrix X that turns inputs into outputs.
#
# It is stored by columns. Often only a few rows have an input, and much the same few from one edge
# to the next. Adding up those rows is then quicker than a product with each column.


cdef int require_coupling(Columns columns, Elements elements) except -1:
    require(columns.n_columns == elements.coefs, "a column for each coefficient")
    return require(columns.n_rows == elements.size - elements.coefs > 0, "an element for each row")


cdef class Coupling:
    """It has X by ``columns`` and by ``rows``, and adds up at most ``few`` of the latter."""

    cdef Storage storage
    cdef Columns columns, rows
    cdef Py_ssize_t coefs, few
    cdef Py_ssize_t* listed

    def __init__(self, Columns columns not None, Columns rows not None, Py_ssize_t few):
        require(rows.n_rows == columns.n_columns, "rows with an entry for each column")
        require(rows.n_columns == self.rows_needed(columns, few), "all the rows that it may add")
        self.storage = Storage()
        self.columns = columns
        self.rows = rows
        self.coefs = columns.n_columns
        self.few = few
        self.listed = self.storage.new_indices(max(columns.n_rows, columns.n_columns) + 1)

    cdef Py_ssize_t rows_needed(self, Columns columns, Py_ssize_t few) noexcept:
        return columns.n_rows

    cdef void to_rows(self, Pair values) noexcept nogil:
        """Find the rows' outputs, which must be zero so far."""
        cdef Py_ssize_t count = list_nonzero(self.coefs, values.input, self.listed)
        self.columns.add_each(count, self.listed, values.input, 1, values.output + self.coefs)

    cdef void to_coefs(
        self, Pair values, Py_ssize_t count, const Py_ssize_t* wanted
    ) noexcept nogil:
        """Find the outputs of the ``wanted`` coefficients."""
        self.columns.dot_each(count, wanted, values.input + self.coefs, -1, values.output)

    cdef bint to_coefs_by_rows(self, Pair values) noexcept nogil:
        """Find all coefficients' outputs, which must be zero so far, if few rows have an input."""
        cdef const double* inputs = values.input + self.coefs
        cdef Py_ssize_t count = list_nonzero(self.columns.n_rows, inputs, self.listed)
        if count > self.few:
            return False
        self.subtract_rows(count, inputs, values.output)
        return True

    cdef void subtract_rows(
        self, Py_ssize_t count, const double* inputs, double* outputs
    ) noexcept nogil:
        self.rows.add_each(count, self.listed, inputs, -1, outputs)


@cython.final
cdef class CopyingCoupling(Coupling):
    """For a dense X, which is not held twice. It keeps copies of the rows that it last needed."""

    cdef const double* matrix
    cdef double* copies
    cdef Py_ssize_t* copy_of  # For each row, its place among the copies, or NOBODY.
    cdef Py_ssize_t* owner  # The row in each place, or NOBODY.
    cdef Py_ssize_t latest  # The place that was last filled.
    cdef double* factors

    def __init__(self, DenseColumns columns not None, Py_ssize_t few):
        copies = np.empty((few, columns.n_columns))
        Coupling.__init__(self, columns, DenseColumns(copies.T), few)
        self.matrix = columns.values
        self.copies = <double*> self.storage.keep(copies)
        self.copy_of = <Py_ssize_t*> self.storage.keep(np.full(columns.n_rows, NOBODY, np.intp))
        self.owner = <Py_ssize_t*> self.storage.keep(np.full(few, NOBODY, np.intp))
        self.factors = self.storage.new_doubles(few)

    cdef Py_ssize_t rows_needed(self, Columns columns, Py_ssize_t few) noexcept:
        return few

    cdef void subtract_rows(
        self, Py_ssize_t count, const double* inputs, double* outputs
    ) noexcept nogil:
        cdef Py_ssize_t k, i
        for k in range(count):
            i = self.listed[k]
            if self.copy_of[i] == NOBODY:
                self.copy_row(i, inputs)
            self.listed[k] = self.copy_of[i]
            self.factors[self.copy_of[i]] = inputs[i]
        self.rows.add_each(count, self.listed, self.factors, -1, outputs)

    cdef void copy_row(self, Py_ssize_t i, const double* inputs) noexcept nogil:
        """Copy a row over the next one that has no input."""
        cdef Py_ssize_t j, place = (self.latest + 1) % self.few
        while self.owner[place] != NOBODY and inputs[self.owner[place]] != 0:
            place = (place + 1) % self.few
        if self.owner[place] != NOBODY:
            self.copy_of[self.owner[place]] = NOBODY
        self.owner[place] = i
        self.copy_of[i] = place
        self.latest = place
        for j in range(self.coefs):
            self.copies[place * self.coefs + j] = self.matrix[j * self.columns.n_rows + i]
