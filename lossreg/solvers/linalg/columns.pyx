"""The columns of a matrix A. Only these few operations know whether it is dense or sparse.

For the rows of A, take the columns of its transpose.
"""

import numpy as np
import scipy.sparse as sp

from lossreg.solvers.linalg cimport vectors


def columns_of(matrix):
    """The columns share memory with a matrix of floats that is stored by columns."""
    if sp.issparse(matrix):
        return SparseColumns(matrix)
    return DenseColumns(matrix)


cdef class Columns:
    """The abstract base. Every vector has one entry for each row."""

    cdef double dot(self, Py_ssize_t j, const double* vector) noexcept nogil:
        """``A[:, j] @ vector``"""

    cdef double absolute_dot(self, Py_ssize_t j, const double* vector) noexcept nogil:
        """``abs(A[:, j]) @ vector``"""

    cdef double weighted_square(self, Py_ssize_t j, const double* weights) noexcept nogil:
        """``A[:, j] ** 2 @ weights``"""

    cdef void add(self, Py_ssize_t j, double factor, double* target) noexcept nogil:
        """``target += factor * A[:, j]``"""

    cdef void add_weighted(
        self, Py_ssize_t j, double factor, const double* weights, double* target
    ) noexcept nogil:
        """``target += factor * weights * A[:, j]``"""

    cdef void take(
        self, Py_ssize_t j, Py_ssize_t count, const Py_ssize_t* rows, double* out
    ) noexcept nogil:
        """``out[:count] = A[rows, j]``, for rows in increasing order."""

    cdef void dot_each(
        self, Py_ssize_t count, const Py_ssize_t* index, const double* vector, double scale,
        double* out,
    ) noexcept nogil:
        """``out[index] = scale * vector @ A[:, index]``"""
        cdef Py_ssize_t k
        for k in range(count):
            out[index[k]] = scale * self.dot(index[k], vector)

    cdef void add_each(
        self, Py_ssize_t count, const Py_ssize_t* index, const double* factors, double scale,
        double* target,
    ) noexcept nogil:
        """``target += scale * A[:, index] @ factors[index]``"""
        cdef Py_ssize_t k
        for k in range(count):
            self.add(index[k], scale * factors[index[k]], target)


cdef class DenseColumns(Columns):
    def __init__(self, matrix):
        self.matrix = np.asfortranarray(matrix, dtype=np.float64)
        self.n_rows, self.n_columns = self.matrix.shape
        self.mean_entries = self.n_rows
        cdef const double[::1] values = self.matrix.ravel("F")
        if values.shape[0] > 0:
            self.values = &values[0]

    cdef double dot(self, Py_ssize_t j, const double* vector) noexcept nogil:
        return vectors.dot(self.n_rows, start(self, j), vector)

    cdef double absolute_dot(self, Py_ssize_t j, const double* vector) noexcept nogil:
        return vectors.absolute_dot(self.n_rows, start(self, j), vector)

    cdef double weighted_square(self, Py_ssize_t j, const double* weights) noexcept nogil:
        return vectors.weighted_dot(self.n_rows, weights, start(self, j), start(self, j))

    cdef void add(self, Py_ssize_t j, double factor, double* target) noexcept nogil:
        vectors.axpy(self.n_rows, factor, start(self, j), target)

    cdef void add_weighted(
        self, Py_ssize_t j, double factor, const double* weights, double* target
    ) noexcept nogil:
        vectors.weighted_axpy(self.n_rows, factor, weights, start(self, j), target)

    cdef void take(
        self, Py_ssize_t j, Py_ssize_t count, const Py_ssize_t* rows, double* out
    ) noexcept nogil:
        cdef const double* column = start(self, j)
        cdef Py_ssize_t k
        for k in range(count):
            out[k] = column[rows[k]]

    cdef void dot_each(
        self, Py_ssize_t count, const Py_ssize_t* index, const double* vector, double scale,
        double* out,
    ) noexcept nogil:
        """Columns go four at a time, so that the vector is read less often."""
        cdef const double* four[4]
        cdef double products[4]
        cdef Py_ssize_t k, first = 0
        while first + 4 <= count:
            for k in range(4):
                four[k] = start(self, index[first + k])
            vectors.dot4(self.n_rows, four, vector, products)
            for k in range(4):
                out[index[first + k]] = scale * products[k]
            first += 4
        for k in range(first, count):
            out[index[k]] = scale * self.dot(index[k], vector)

    cdef void add_each(
        self, Py_ssize_t count, const Py_ssize_t* index, const double* factors, double scale,
        double* target,
    ) noexcept nogil:
        """Columns go four at a time, so that the target is written less often."""
        cdef const double* four[4]
        cdef double multiples[4]
        cdef Py_ssize_t k, first = 0
        while first + 4 <= count:
            for k in range(4):
                four[k] = start(self, index[first + k])
                multiples[k] = scale * factors[index[first + k]]
            vectors.axpy4(self.n_rows, multiples, four, target)
            first += 4
        for k in range(first, count):
            self.add(index[k], scale * factors[index[k]], target)


cdef inline const double* start(DenseColumns columns, Py_ssize_t j) noexcept nogil:
    return columns.values + j * columns.n_rows


cdef class SparseColumns(Columns):
    def __init__(self, matrix):
        matrix = sp.csc_array(matrix, dtype=np.float64)
        if matrix.shape[0] > np.iinfo(np.intc).max:
            raise ValueError(f"A sparse matrix of {matrix.shape[0]:,} rows is too large to index.")
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        self.n_rows, self.n_columns = matrix.shape
        self.mean_entries = matrix.nnz / max(matrix.shape[1], 1)
        self.starts = np.ascontiguousarray(matrix.indptr, dtype=np.intp)
        self.rows = np.ascontiguousarray(matrix.indices, dtype=np.intc)
        self.values = np.ascontiguousarray(matrix.data)

    cdef double dot(self, Py_ssize_t j, const double* vector) noexcept nogil:
        """Two sums run side by side, so that an addition need not wait for the one before."""
        cdef Py_ssize_t k = self.starts[j], end = self.starts[j + 1]
        cdef double even = 0, odd = 0
        while k + 2 <= end:
            even += self.values[k] * vector[self.rows[k]]
            odd += self.values[k + 1] * vector[self.rows[k + 1]]
            k += 2
        if k < end:
            even += self.values[k] * vector[self.rows[k]]
        return even + odd

    cdef double absolute_dot(self, Py_ssize_t j, const double* vector) noexcept nogil:
        cdef Py_ssize_t k
        cdef double total = 0
        for k in range(self.starts[j], self.starts[j + 1]):
            total += abs(self.values[k]) * vector[self.rows[k]]
        return total

    cdef double weighted_square(self, Py_ssize_t j, const double* weights) noexcept nogil:
        cdef Py_ssize_t k
        cdef double total = 0
        for k in range(self.starts[j], self.starts[j + 1]):
            total += self.values[k] * self.values[k] * weights[self.rows[k]]
        return total

    cdef void add(self, Py_ssize_t j, double factor, double* target) noexcept nogil:
        cdef Py_ssize_t k
        for k in range(self.starts[j], self.starts[j + 1]):
            target[self.rows[k]] += factor * self.values[k]

    cdef void add_weighted(
        self, Py_ssize_t j, double factor, const double* weights, double* target
    ) noexcept nogil:
        cdef Py_ssize_t k
        for k in range(self.starts[j], self.starts[j + 1]):
            target[self.rows[k]] += factor * weights[self.rows[k]] * self.values[k]

    cdef void take(
        self, Py_ssize_t j, Py_ssize_t count, const Py_ssize_t* rows, double* out
    ) noexcept nogil:
        """Each row is found by bisection, among the entries after the row before it."""
        cdef Py_ssize_t k, high, middle, low = self.starts[j], end = self.starts[j + 1]
        for k in range(count):
            high = end
            while low < high:
                middle = (low + high) // 2
                if self.rows[middle] < rows[k]:
                    low = middle + 1
                else:
                    high = middle
            out[k] = self.values[low] if low < end and self.rows[low] == rows[k] else 0.0
