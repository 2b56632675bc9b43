"""Solving many systems at once with the banded LU factors of LAPACK's ``dgbtrf``.

Its own ``dgbtrs`` takes the systems one by one, and is then ten times slower on a narrow band.
"""


def substitute(const double[::1, :] factor, const int[::1] pivots, double[:, ::1] table):
    """Replace each column of the table by its solution. Both sides of the band are equally wide."""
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


cdef inline void subtract(
    Py_ssize_t count, double multiple, const double* source, double* target
) noexcept nogil:
    cdef Py_ssize_t k
    if multiple != 0:
        for k in range(count):
            target[k] -= multiple * source[k]
