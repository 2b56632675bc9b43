# The design: the map from some entries of theta to the fitted values.

cdef Py_ssize_t PANEL_ROWS = 256  # BLAS multiplies at least so many rows of X at once.
cdef Py_ssize_t PANEL_ENTRIES = 2**15  # It takes more, up to this size, if the columns are few.
cdef double BLAS_GAIN = 3.0  # How much faster a product of matrices is than one with a vector.


cdef struct Square:
    # A symmetric matrix, of which row j starts at entries + j * stride.
    double* entries
    Py_ssize_t stride


def design_of(Columns X, columns, outputs, Py_ssize_t output_count, Deadline deadline):
    kind = SparseDesign if isinstance(X, SparseColumns) else DenseDesign
    return kind(X, columns, outputs, output_count, deadline)


cdef class Design(Storage):
    """Entry j is column ``columns[j]`` of X, among the fitted values of ``outputs[j]``.

    The fitted values of each output stand together. Products take a list of entries, and vectors
    with one number for each entry in that list.
    """

    cdef Columns X
    cdef Deadline deadline
    cdef Py_ssize_t size  # The number of entries.
    cdef Py_ssize_t n, output_count, length  # The rows of X, the outputs, and their product.
    cdef double stored  # The numbers in the entries' columns.
    cdef Py_ssize_t* columns
    cdef Py_ssize_t* outputs
    cdef Py_ssize_t* every  # 0, 1, 2 and so on.
    cdef Py_ssize_t* listed
    cdef double* by_column

    def __init__(self, Columns X, columns, outputs, Py_ssize_t output_count, Deadline deadline):
        self.X = X
        self.deadline = deadline
        self.size = len(columns)
        self.n = X.n_rows
        self.output_count = output_count
        self.length = self.n * output_count
        self.columns = self.keep_indices(columns, self.size, X.n_columns)
        self.outputs = self.keep_indices(outputs, self.size, output_count)
        self.every = self.new_indices(self.size)
        self.listed = self.new_indices(self.size)
        self.by_column = self.new_doubles(X.n_columns)
        for j in range(self.size):
            self.every[j] = j
            self.stored += self.stored_in(j)

    cdef Design empty(self):
        """A design without entries, to which each of ours can be appended."""
        cdef Design design = type(self)(
            self.X, np.zeros(self.size, np.intp), np.zeros(self.size, np.intp), self.output_count,
            self.deadline,
        )
        design.size = 0
        design.stored = 0
        return design

    cdef void append(self, Design source, Py_ssize_t j) noexcept nogil:
        self.columns[self.size] = source.columns[j]
        self.outputs[self.size] = source.outputs[j]
        self.stored += source.stored_in(j)
        self.size += 1

    cdef inline Py_ssize_t start(self, Py_ssize_t j) noexcept nogil:
        """Where the fitted values of entry j begin."""
        return self.outputs[j] * self.n

    cdef inline double dot(self, Py_ssize_t j, const double* u) noexcept nogil:
        return self.X.dot(self.columns[j], u + self.start(j))

    cdef void dot_each(
        self, Py_ssize_t count, const Py_ssize_t* entries, const double* u, double scale,
        double* out,
    ) noexcept nogil:
        """``out = scale * u @ X[:, entries]``"""
        if self.output_count > 1:
            for k in range(count):
                out[k] = scale * self.dot(entries[k], u)
            return
        for k in range(count):
            self.listed[k] = self.columns[entries[k]]
        self.X.dot_each(count, self.listed, u, scale, self.by_column)
        for k in range(count):
            out[k] = self.by_column[self.listed[k]]

    cdef void combine(
        self, Py_ssize_t count, const Py_ssize_t* entries, const double* factors, double* f
    ) noexcept nogil:
        """``f = X[:, entries] @ factors``

        It reads the columns backwards and ``dot_each`` forwards, so each starts in the cache.
        """
        cdef Py_ssize_t k, used = 0
        clear(self.length, f)
        for k in range(count - 1, -1, -1):
            if factors[k] == 0:
                continue
            column = self.columns[entries[k]]
            if self.output_count > 1:
                self.X.add(column, factors[k], f + self.start(entries[k]))
            else:
                self.listed[used] = column
                self.by_column[column] = factors[k]
                used += 1
        self.X.add_each(used, self.listed, self.by_column, 1.0, f)

    cdef int gram(self, const double* weights, Py_ssize_t first, Square matrix) except -1 nogil:
        """Write X'WX from the row ``first`` on, for the pairs of entries of the same output."""
        cdef Py_ssize_t count, known
        roots = <double*> allocate(self.length, sizeof(double))
        try:
            rows.square_roots(self.length, weights, roots)
            for output in range(self.output_count):
                count = known = 0
                for j in range(self.size):
                    if self.outputs[j] == output:
                        self.listed[count] = j
                        count += 1
                        known += j < first
                self.cross_products(count, self.listed, known, roots, 1.0, matrix)
        finally:
            PyMem_RawFree(roots)
        return 0

    cdef int cross_products(
        self, Py_ssize_t count, const Py_ssize_t* entries, Py_ssize_t first, const double* roots,
        double scale, Square matrix,
    ) except -1 nogil:
        """Write ``scale * Z'Z`` for the listed entries from ``first`` on, with all listed entries.

        Each column of Z is that of X, times the ``roots`` of its output. If the time runs out, the
        sums are left incomplete.
        """
        if first == count:
            return 0
        products = <double*> allocate((count - first) * count, sizeof(double))
        try:
            self.sum_products(count, entries, first, roots, products)
            for a in range(first, count):
                for b in range(a + 1):
                    product = scale * products[(a - first) * count + b]
                    matrix.entries[entries[a] * matrix.stride + entries[b]] = product
                    matrix.entries[entries[b] * matrix.stride + entries[a]] = product
        finally:
            PyMem_RawFree(products)
        return 0

    cdef Py_ssize_t stored_in(self, Py_ssize_t j) noexcept nogil:
        """The numbers in the column of entry j."""

    cdef double weighted_dot(
        self, Py_ssize_t j, const double* weights, const double* vector
    ) noexcept nogil:
        """The product of the column with ``weights * vector``, which have the length of a column."""

    cdef void copy_rows(self, Py_ssize_t count, const Py_ssize_t* index, double* out) noexcept nogil:
        """Copy some rows of X on all entries, one row after the other."""

    cdef int sum_products(
        self, Py_ssize_t count, const Py_ssize_t* entries, Py_ssize_t first, const double* roots,
        double* products,
    ) except -1 nogil:
        """Add the rows of Z'Z from ``first`` on to ``products``, at least up to the diagonal."""


@cython.final
cdef class DenseDesign(Design):
    cdef inline const double* column(self, Py_ssize_t j) noexcept nogil:
        return (<DenseColumns> self.X).values + self.columns[j] * self.n

    cdef Py_ssize_t stored_in(self, Py_ssize_t j) noexcept nogil:
        return self.n

    cdef double weighted_dot(
        self, Py_ssize_t j, const double* weights, const double* vector
    ) noexcept nogil:
        return vectors.weighted_dot(self.n, weights, self.column(j), vector)

    cdef void copy_rows(self, Py_ssize_t count, const Py_ssize_t* index, double* out) noexcept nogil:
        size = self.size
        for j in range(size):
            column = self.column(j)
            for r in range(count):
                out[r * size + j] = column[index[r]]

    cdef int sum_products(
        self, Py_ssize_t count, const Py_ssize_t* entries, Py_ssize_t first, const double* roots,
        double* products,
    ) except -1 nogil:
        """BLAS takes one panel of rows at a time, so that X is never copied whole."""
        cdef int height, width = count, new = count - first
        cdef double one = 1.0
        cdef Py_ssize_t top = 0, most = min(max(PANEL_ROWS, PANEL_ENTRIES // count), self.n)
        panel = <double*> allocate(most * count, sizeof(double))
        try:
            while top < self.n and not self.deadline.spend(most * count * (1 + new / BLAS_GAIN)):
                height = min(most, self.n - top)
                for k in range(count):
                    own = roots + self.start(entries[k]) + top
                    rows.multiply_entries(
                        height, own, self.column(entries[k]) + top, panel + k * height
                    )
                if first == 0:
                    dsyrk("U", "T", &width, &height, &one, panel, &height, &one, products, &width)
                else:
                    dgemm(
                        "T", "N", &width, &new, &height, &one, panel, &height,
                        panel + first * height, &height, &one, products, &width,
                    )
                top += height
        finally:
            PyMem_RawFree(panel)
        return 0


cdef struct RowEntry:
    Py_ssize_t position
    double value


@cython.final
cdef class SparseDesign(Design):
    cdef inline Py_ssize_t begin(self, Py_ssize_t j) noexcept nogil:
        return (<SparseColumns> self.X).starts[self.columns[j]]

    cdef inline Py_ssize_t end(self, Py_ssize_t j) noexcept nogil:
        return (<SparseColumns> self.X).starts[self.columns[j] + 1]

    cdef inline Py_ssize_t row(self, Py_ssize_t k) noexcept nogil:
        return (<SparseColumns> self.X).rows[k]

    cdef inline double value(self, Py_ssize_t k) noexcept nogil:
        return (<SparseColumns> self.X).values[k]

    cdef Py_ssize_t stored_in(self, Py_ssize_t j) noexcept nogil:
        return self.end(j) - self.begin(j)

    cdef double weighted_dot(
        self, Py_ssize_t j, const double* weights, const double* vector
    ) noexcept nogil:
        total = 0.0
        for k in range(self.begin(j), self.end(j)):
            total += self.value(k) * weights[self.row(k)] * vector[self.row(k)]
        return total

    cdef void copy_rows(self, Py_ssize_t count, const Py_ssize_t* index, double* out) noexcept nogil:
        for j in range(self.size):
            for r in range(count):
                self.X.take(self.columns[j], 1, index + r, out + r * self.size + j)

    cdef int sum_products(
        self, Py_ssize_t count, const Py_ssize_t* entries, Py_ssize_t first, const double* roots,
        double* products,
    ) except -1 nogil:
        """Z is written out row by row, and each row adds the products of its few entries."""
        cdef RowEntry* by_row = NULL
        cdef Py_ssize_t begin = 0
        ends = <Py_ssize_t*> allocate(self.n + 1, sizeof(Py_ssize_t))
        try:
            for a in range(count):
                for k in range(self.begin(entries[a]), self.end(entries[a])):
                    ends[self.row(k) + 1] += 1
            for i in range(self.n):
                ends[i + 1] += ends[i]
            by_row = <RowEntry*> allocate(ends[self.n], sizeof(RowEntry))
            for a in range(count):  # This moves ends[i] from the start of row i to its end.
                own = roots + self.start(entries[a])
                for k in range(self.begin(entries[a]), self.end(entries[a])):
                    i = self.row(k)
                    by_row[ends[i]].position = a
                    by_row[ends[i]].value = own[i] * self.value(k)
                    ends[i] += 1
            for i in range(self.n):
                for k in range(begin, ends[i]):
                    if by_row[k].position >= first:
                        target = products + (by_row[k].position - first) * count
                        factor = by_row[k].value
                        for m in range(begin, k + 1):
                            target[by_row[m].position] += factor * by_row[m].value
                if self.deadline.spend((ends[i] - begin) * (ends[i] - begin)):
                    break
                begin = ends[i]
        finally:
            PyMem_RawFree(by_row)
            PyMem_RawFree(ends)
        return 0
