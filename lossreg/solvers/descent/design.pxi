# The design: the map from some entries of theta to the fitted values.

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
        for j in range(self.size):
            self.every[j] = j
            self.stored += self.stored_in(j)

    cdef Design part(self, entries):
        columns = np.asarray(<Py_ssize_t[:self.size]> self.columns)[entries]
        outputs = np.asarray(<Py_ssize_t[:self.size]> self.outputs)[entries]
        return type(self)(self.X, columns, outputs, self.output_count, self.deadline)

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

    cdef int gram(self, const double* weights, Py_ssize_t first, Square matrix) except -1 nogil:
        """Write X'WX from the row ``first`` on, for the pairs of entries of the same output."""
        cdef Py_ssize_t count, known
        cdef Py_ssize_t* listed = NULL
        roots = <double*> allocate(self.length, sizeof(double))
        try:
            listed = <Py_ssize_t*> allocate(self.size, sizeof(Py_ssize_t))
            rows.square_roots(self.length, weights, roots)
            for output in range(self.output_count):
                count = known = 0
                for j in range(self.size):
                    if self.outputs[j] == output:
                        listed[count] = j
                        count += 1
                        known += j < first
                self.cross_products(count, listed, known, roots, 1.0, matrix)
        finally:
            PyMem_RawFree(listed)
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
        cdef Square products = Square(matrix.entries + first * matrix.stride, matrix.stride)
        cdef double* room = NULL
        if count == self.size:  # All entries are listed, so they can be summed in place.
            clear((count - first) * matrix.stride, products.entries)
        else:
            room = <double*> allocate((count - first) * count, sizeof(double))
            products = Square(room, count)
        try:
            self.sum_products(count, entries, first, roots, products)
            for a in range(first, count):
                for b in range(a + 1):
                    product = scale * products.entries[(a - first) * products.stride + b]
                    matrix.entries[entries[a] * matrix.stride + entries[b]] = product
                    matrix.entries[entries[b] * matrix.stride + entries[a]] = product
        finally:
            PyMem_RawFree(room)
        return 0

    cdef double entry_cost(self) noexcept nogil:
        """What a stored number costs in a product, relative to one of a dense matrix."""
        return 1.0

    cdef Py_ssize_t stored_in(self, Py_ssize_t j) noexcept nogil:
        """The numbers in the column of entry j."""

    cdef double dot(self, Py_ssize_t j, const double* u) noexcept nogil:
        """``u @ X[:, j]``"""
        return self.X.dot(self.columns[j], u + self.start(j))

    cdef void dot_each(
        self, Py_ssize_t count, const Py_ssize_t* entries, const double* u, double scale,
        double* out,
    ) noexcept nogil:
        """``out = scale * u @ X[:, entries]``"""

    cdef void combine(
        self, Py_ssize_t count, const Py_ssize_t* entries, const double* factors, double* f
    ) noexcept nogil:
        """``f = X[:, entries] @ factors``"""

    cdef double dot_with_margin(
        self, Py_ssize_t j, const double* u, const double* distances, double* margin
    ) noexcept nogil:
        """``u @ X[:, j]``, and ``margin = distances @ abs(X[:, j])``"""

    cdef double weighted_dot(
        self, Py_ssize_t j, const double* weights, const double* vector
    ) noexcept nogil:
        """The column's product with ``weights * vector``, which are as long as it is."""

    cdef double weighted_square(self, Py_ssize_t j, const double* weights) noexcept nogil:
        """``X[:, j] ** 2 @ weights``"""
        return self.X.weighted_square(self.columns[j], weights)

    cdef void add_weighted(
        self, Py_ssize_t j, double factor, const double* weights, double* target
    ) noexcept nogil:
        """``target += factor * weights * X[:, j]``"""
        self.X.add_weighted(self.columns[j], factor, weights, target)

    cdef int copy_rows(
        self, Py_ssize_t count, const Py_ssize_t* index, double* out
    ) except -1 nogil:
        """Copy some rows of X on all entries, one row after the other."""

    cdef int sum_products(
        self, Py_ssize_t count, const Py_ssize_t* entries, Py_ssize_t first, const double* roots,
        Square products,
    ) except -1 nogil:
        """Add the rows of Z'Z from ``first`` on to ``products``, at least up to the diagonal."""
