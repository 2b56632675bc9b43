"""Solving many systems at once, with banded or sparse triangles.

LAPACK and SciPy take the systems one by one, which is several times slower on so few entries.
"""

import numpy as np
import scipy.sparse as sp


def substitute(const double[::1, :] factor, const int[::1] pivots, double[:, ::1] table):
    """Replace each column of the table by its solution, given the LU factors of ``dgbtrf``.

    Both sides of the band are equally wide.
    """
    cdef Py_ssize_t i, j, k, size = table.shape[0], count = table.shape[1]
    cdef Py_ssize_t width = factor.shape[0] // 3, diagonal = 2 * width
    if not size == factor.shape[1] == pivots.shape[0]:
        raise ValueError("The table does not match the factors.")
    if count == 0:
        return
    with nogil:
        for j in range(size):
            if pivots[j] != j:
                for k in range(count):
                    table[j, k], table[pivots[j], k] = table[pivots[j], k], table[j, k]
            for i in range(j + 1, min(j + width + 1, size)):
                subtract(count, factor[diagonal + i - j, j], &table[j, 0], &table[i, 0])
        for j in range(size - 1, -1, -1):
            for k in range(count):
                table[j, k] /= factor[diagonal, j]
            for i in range(max(j - diagonal, 0), j):
                subtract(count, factor[diagonal + i - j, j], &table[j, 0], &table[i, 0])


def solve_sparse(triangle, right, bint lower):
    """The solution for a vector, or for each column of a table. The diagonal counts as ones."""
    solution = np.array(right, np.float64, order="C")
    solve_in_place(triangle, solution[:, None] if solution.ndim == 1 else solution, lower)
    return solution


def solve_in_place(triangle, double[:, ::1] table, bint lower):
    """The same, where each column of the table is replaced by its solution."""
    rows = sp.csr_array(triangle)
    if rows.shape != (table.shape[0], table.shape[0]):
        raise ValueError("The right side does not match the triangle.")
    if table.shape[1] == 0:
        return
    cdef const Py_ssize_t[::1] starts = rows.indptr.astype(np.intp)
    cdef const Py_ssize_t[::1] columns = rows.indices.astype(np.intp)
    cdef const double[::1] values = rows.data
    cdef Py_ssize_t i, k, place, size = table.shape[0]
    with nogil:
        for k in range(size):
            i = k if lower else size - 1 - k
            for place in range(starts[i], starts[i + 1]):
                if columns[place] != i:
                    subtract(table.shape[1], values[place], &table[columns[place], 0], &table[i, 0])


cdef inline void subtract(
    Py_ssize_t count, double multiple, const double* source, double* target
) noexcept nogil:
    cdef Py_ssize_t k
    if multiple != 0:
        for k in range(count):
            target[k] -= multiple * source[k]
