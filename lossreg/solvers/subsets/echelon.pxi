# A triangular factor that columns may leave, and that knows which of them are dependent.


@cython.final
cdef class Echelon:
    """The R of a QR factorization of ``[X, target]``, in row echelon form.

    Column ``c`` is zero from row ``heights[c]`` on. It is one row taller than the column before it,
    unless it depends on those. The target is column ``width``, and is rotated with the others.
    """

    cdef double[:, ::1] matrix
    cdef Py_ssize_t rows, width
    cdef Py_ssize_t[::1] columns  # The place of each column in the whole X.
    cdef Py_ssize_t[::1] heights
    cdef double unexplained  # The residual sum of squares of the fit on all its columns.
    cdef const double[::1] noise  # For each column of X, the square that is only rounding error.
    cdef double[::1] spare_row
    cdef Py_ssize_t[::1] spare_index

    def __init__(self, matrix, columns, noise):
        """``matrix`` holds these ``columns`` of X and then the target, and becomes the factor."""
        self.matrix = matrix
        self.rows, self.width = len(matrix), len(columns)
        if self.matrix.shape[1] != self.width + 1:
            raise ValueError("The matrix must hold the columns and then the target.")
        self.columns = np.array(columns, np.intp)
        self.heights = np.full(self.width, self.rows, np.intp)
        self.noise = noise
        self.spare_row = np.empty(self.width + 1)
        self.spare_index = np.empty(self.width, np.intp)

    cdef Echelon blank(self):
        """Room for any factor that fits in this one's."""
        return Echelon(np.empty_like(self.matrix), self.columns, self.noise)

    cdef inline double* row(self, Py_ssize_t i) noexcept nogil:
        return &self.matrix[i, 0]

    cdef inline double target(self, Py_ssize_t i) noexcept nogil:
        return self.matrix[i, self.width]

    cdef inline Py_ssize_t rank(self, Py_ssize_t count) noexcept nogil:
        """The rank of the first ``count`` columns."""
        return self.heights[count - 1] if count > 0 else 0

    cdef void copy_tail(self, Echelon source, Py_ssize_t fitted, Py_ssize_t first) noexcept nogil:
        """Take the source's columns from ``first`` on, with its first ``fitted`` projected out.

        The source may be this factor itself.
        """
        cdef Py_ssize_t i, c, top = source.rank(fitted)
        self.rows = source.rows - top
        self.width = source.width - first
        self.unexplained = source.unexplained
        for i in range(self.rows):
            memmove(self.row(i), source.row(top + i) + first, (self.width + 1) * sizeof(double))
        for c in range(self.width):
            self.columns[c] = source.columns[first + c]
            self.heights[c] = source.heights[first + c] - top
        self.triangularize()

    cdef void select(self, const Py_ssize_t* chosen, Py_ssize_t count) noexcept nogil:
        """Keep the ``chosen`` columns, in that order."""
        cdef Py_ssize_t i, c
        cdef double* row
        cdef double* old = &self.spare_row[0]
        for i in range(self.rows):
            row = self.row(i)
            memmove(old, row, (self.width + 1) * sizeof(double))
            for c in range(count):
                row[c] = old[chosen[c]]
            row[count] = old[self.width]
        gather(&self.columns[0], chosen, count, &self.spare_index[0])
        gather(&self.heights[0], chosen, count, &self.spare_index[0])
        self.width = count
        self.triangularize()

    cdef void triangularize(self) noexcept nogil:
        """Restore the echelon form. On entry, ``heights`` are only upper limits."""
        cdef Py_ssize_t i, c, rank = 0, end = 0
        cdef double square
        for c in range(self.width):
            end = max(end, self.heights[c])
            square = self.sum_of_squares(c, rank, end)
            if square > self.noise[self.columns[c]]:
                if end == rank + 2:
                    self.rotate_rows(c, rank, sqrt(square))
                elif end > rank + 2:
                    self.reflect_rows(c, rank, end, sqrt(square))
                rank += 1
            for i in range(rank, end):
                self.matrix[i, c] = 0
            self.heights[c] = rank
        self.unexplained += self.sum_of_squares(self.width, rank, self.rows)
        self.rows = rank

    cdef inline double sum_of_squares(
        self, Py_ssize_t c, Py_ssize_t first, Py_ssize_t end
    ) noexcept nogil:
        """Of column ``c``, in the rows from ``first`` up to ``end``."""
        cdef Py_ssize_t i
        cdef double total = 0
        for i in range(first, end):
            total += self.matrix[i, c] * self.matrix[i, c]
        return total

    cdef inline void rotate_rows(self, Py_ssize_t c, Py_ssize_t top, double length) noexcept nogil:
        """Givens' rotation, which clears column ``c`` in the row below ``top``."""
        cdef double* upper = self.row(top) + c
        cdef double* lower = self.row(top + 1) + c
        rotate(self.width + 1 - c, upper[0] / length, lower[0] / length, upper, lower)

    cdef void reflect_rows(
        self, Py_ssize_t c, Py_ssize_t top, Py_ssize_t end, double length
    ) noexcept nogil:
        """Householder's reflection, which clears column ``c`` between rows ``top`` and ``end``."""
        cdef Py_ssize_t i, count = self.width - c
        cdef double* products = &self.spare_row[0]  # Of the mirror with each later column.
        cdef double scale
        length = copysign(length, self.matrix[top, c])
        self.matrix[top, c] += length
        memset(products, 0, count * sizeof(double))
        for i in range(top, end):
            if self.matrix[i, c] != 0:
                axpy(count, self.matrix[i, c], self.row(i) + c + 1, products)
        scale = -1 / (length * self.matrix[top, c])
        for i in range(top, end):
            if self.matrix[i, c] != 0:
                axpy(count, scale * self.matrix[i, c], products, self.row(i) + c + 1)
        self.matrix[top, c] = -length


cdef inline void gather(
    Py_ssize_t* values, const Py_ssize_t* chosen, Py_ssize_t count, Py_ssize_t* spare
) noexcept nogil:
    """``values[:count] = values[chosen]``."""
    cdef Py_ssize_t k
    for k in range(count):
        spare[k] = values[chosen[k]]
    memmove(values, spare, count * sizeof(Py_ssize_t))
