"""The Cholesky factor R'R = A of a matrix that gains and loses columns.

R is upper triangular and stored by rows. Each change takes O(size^2) operations.
"""

import numpy as np

from libc.math cimport sqrt
from libc.string cimport memmove
from scipy.linalg.cython_blas cimport dgemm

from lossreg.solvers.linalg.storage cimport widen
from lossreg.solvers.linalg.vectors cimport axpy, axpy4, dot4, rotate, scale_by

cdef Py_ssize_t PANEL_ROWS = 24  # A new factor is computed in panels of so many rows.


cdef class Cholesky:
    """It starts empty, with room for ``capacity`` columns, which the caller must not exceed."""

    def __init__(self, Py_ssize_t capacity):
        self.size = 0
        self.capacity = 0
        self.table = np.empty((0, 0))
        self.reserve(capacity)

    def reserve(self, Py_ssize_t capacity):
        """Make room for this many columns, and keep the factor."""
        if capacity <= self.capacity:
            return
        self.upper = widen(self.table, self.size, capacity)
        self.capacity = capacity

    cdef void solve_forward(self, double* vector) noexcept nogil:
        """Replace the vector by ``R^-T @ vector``. The rows of R go four at a time."""
        cdef const double* four[4]
        cdef double multiples[4]
        cdef Py_ssize_t i, k, end, first = 0
        while first < self.size:
            end = min(first + 4, self.size)
            for i in range(first, end):
                vector[i] /= row(self, i)[i]
                for k in range(i + 1, end):
                    vector[k] -= vector[i] * row(self, i)[k]
            if end < self.size:
                for k in range(4):
                    four[k] = row(self, first + k) + end
                    multiples[k] = -vector[first + k]
                axpy4(self.size - end, multiples, four, vector + end)
            first = end

    cdef void solve_back(self, double* vector) noexcept nogil:
        """Replace the vector by ``R^-1 @ vector``. The rows of R go four at a time."""
        cdef const double* four[4]
        cdef double products[4]
        cdef Py_ssize_t i, k, first, end = self.size
        while end > 0:
            first = (end - 1) // 4 * 4
            if end < self.size:
                for k in range(4):
                    four[k] = row(self, first + k) + end
                dot4(self.size - end, four, vector + end, products)
                for k in range(4):
                    vector[first + k] -= products[k]
            for i in range(end - 1, first - 1, -1):
                for k in range(i + 1, end):
                    vector[i] -= row(self, i)[k] * vector[k]
                vector[i] /= row(self, i)[i]
            end = first

    cdef void solve(self, double* vector) noexcept nogil:
        """Replace the vector by ``A^-1 @ vector``."""
        self.solve_forward(vector)
        self.solve_back(vector)

    cdef double project(self, double* column, double diagonal) noexcept nogil:
        """Replace a new column of A by ``R^-T @ column``, and return its Schur complement.

        That remainder is the part of the ``diagonal`` entry that the other columns leave
        unexplained. It is zero, up to rounding, for a column that depends on them.
        """
        cdef Py_ssize_t i
        cdef double explained = 0
        self.solve_forward(column)
        for i in range(self.size):
            explained += column[i] * column[i]
        return diagonal - explained

    cdef void append(self, const double* projected, double remainder) noexcept nogil:
        """Add a last column, given what ``project`` found. The remainder must be positive."""
        cdef Py_ssize_t i
        for i in range(self.size):
            row(self, i)[self.size] = projected[i]
        row(self, self.size)[self.size] = sqrt(remainder)
        self.size += 1

    cdef void delete(self, Py_ssize_t position, double* carried) noexcept nogil:
        """Remove a column, and restore the triangle by Givens rotations.

        Unless it is NULL, ``carried`` is rotated too, so that it stays ``R^-T`` times a vector.
        """
        cdef Py_ssize_t i, first, last = self.size - 1
        cdef double length, cosine, sine
        cdef double* top
        cdef double* bottom
        for i in range(self.size):
            first = max(position, i - 1)
            top = row(self, i) + first
            memmove(top, top + 1, (last - first) * sizeof(double))
        for i in range(position, last):
            top = row(self, i) + i
            bottom = row(self, i + 1) + i
            length = sqrt(top[0] * top[0] + bottom[0] * bottom[0])
            cosine = top[0] / length
            sine = bottom[0] / length
            rotate(last - i, cosine, sine, top, bottom)
            if carried != NULL:
                rotate(1, cosine, sine, carried + i, carried + i + 1)
        self.size = last

    cdef double add_outer_product(self, double weight, double* vector) noexcept nogil:
        """Add ``weight * outer(vector, vector)`` to A, and overwrite the vector.

        Returns the factor by which the determinant changes. That is 0, with R spoilt, if a negative
        weight leaves A no longer positive definite.
        """
        cdef Py_ssize_t i, count
        cdef double share, growth, product = 1
        cdef double* entries
        for i in range(self.size):
            if vector[i] == 0:
                continue
            entries = row(self, i) + i
            count = self.size - i
            share = vector[i] / entries[0]
            growth = 1 + weight * share * share
            if not growth > 0:
                return 0
            axpy(count, -share, entries, vector + i)
            scale_by(count, sqrt(growth), entries)
            axpy(count, weight * share / sqrt(growth), vector + i, entries)
            weight /= growth
            product *= growth
        return product

    cdef bint factorize(self, Py_ssize_t size, const double* least_pivots) noexcept nogil:
        """Factorize the matrix whose upper triangle the caller has written into the table.

        A squared pivot below its entry of ``least_pivots`` is raised to it, which LAPACK cannot
        do. With NULL for those, this returns False if the matrix is not positive definite.
        """
        cdef Py_ssize_t i, first = 0
        cdef double* entries
        self.size = 0
        for i in range(size):
            if i == first + PANEL_ROWS:
                first = i
                eliminate_from_panel(self, size, first)
            eliminate_from_row(self, size, first, i)
            entries = row(self, i) + i
            if least_pivots != NULL:
                entries[0] = max(entries[0], least_pivots[i])
            if not entries[0] > 0:
                return False
            scale_by(size - i, 1 / sqrt(entries[0]), entries)
        self.size = size
        return True


cdef void eliminate_from_panel(Cholesky factor, Py_ssize_t size, Py_ssize_t first) noexcept nogil:
    """Subtract the part of all rows above ``first`` from the panel that begins there."""
    cdef int width = size - first, height = min(PANEL_ROWS, size - first)
    cdef int above = first, stride = factor.capacity
    cdef double one = 1.0, minus_one = -1.0
    cdef double* finished = factor.upper + first
    dgemm(
        "N", "T", &width, &height, &above, &minus_one, finished, &stride, finished, &stride, &one,
        row(factor, first) + first, &stride,
    )


cdef void eliminate_from_row(
    Cholesky factor, Py_ssize_t size, Py_ssize_t first, Py_ssize_t i
) noexcept nogil:
    """Subtract from row i the part of the rows between ``first`` and it, four at a time."""
    cdef const double* four[4]
    cdef double multiples[4]
    cdef double* entries = row(factor, i) + i
    cdef Py_ssize_t k
    while first + 4 <= i:
        for k in range(4):
            four[k] = row(factor, first + k) + i
            multiples[k] = -four[k][0]
        axpy4(size - i, multiples, four, entries)
        first += 4
    for k in range(first, i):
        axpy(size - i, -row(factor, k)[i], row(factor, k) + i, entries)


cdef inline double* row(Cholesky factor, Py_ssize_t i) noexcept nogil:
    return factor.upper + i * factor.capacity
