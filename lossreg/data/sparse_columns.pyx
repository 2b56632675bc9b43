"""Copying the columns of a sparse X into a design, in one pass and with no other copy."""

import numpy as np
import scipy.sparse as sp

from libc.math cimport sqrt
from libc.stdint cimport int32_t, int64_t

ctypedef fused index:
    int32_t
    int64_t

ctypedef fused real:
    float
    double


def centred_columns(X, rows, share, bint intercept):
    """The increasing ``rows`` of X, each column's centre, and its root mean square about that.

    ``share`` has the rows' weights, which sum to 1. With an intercept, the columns that are more
    than half full are centred, and a column of ones follows.
    """
    X = sp.csc_array(X, dtype=np.float32 if X.dtype == np.float32 else np.float64)
    if not X.has_canonical_format:
        X = X.astype(np.float64, copy=True)
        X.sum_duplicates()
    n, p = len(rows), X.shape[1]
    counts = np.diff(X.indptr)
    room = n + int(np.where(counts > n / 2, n, counts).sum()) if intercept else X.nnz
    index_type = sp.get_index_dtype((X.indices, X.indptr), maxval=max(room, n))
    places = np.full(X.shape[0], -1, index_type)
    places[rows] = np.arange(n)
    # A row that is left out is written too, and then overwritten.
    values = np.empty(room + 1)
    indices = np.empty(room + 1, index_type)
    starts = np.zeros(p + 1 + intercept, index_type)
    centre, size = np.zeros((2, p))
    source_rows = np.ascontiguousarray(X.indices, index_type)
    source_starts = np.ascontiguousarray(X.indptr, index_type)
    _copy(
        np.ascontiguousarray(X.data), source_rows, source_starts, places, share, intercept, values,
        indices, starts, centre, size,
    )
    if intercept:
        starts[p + 1] = starts[p] + n
        values[starts[p]:starts[p + 1]] = 1.0
        indices[starts[p]:starts[p + 1]] = np.arange(n)
    matrix = sp.csc_array((values, indices, starts), shape=(n, p + intercept))
    matrix.has_canonical_format = True
    return matrix, centre, size


def scale_columns(double[::1] values, const index[::1] starts, const double[::1] factors):
    """Multiply the first columns by these factors, in place."""
    cdef Py_ssize_t j, k
    with nogil:
        for j in range(factors.shape[0]):
            for k in range(starts[j], starts[j + 1]):
                values[k] *= factors[j]


def _copy(
    const real[::1] source, const index[::1] source_rows, const index[::1] source_starts,
    const index[::1] places, const double[::1] share, bint intercept, double[::1] values,
    index[::1] rows, index[::1] starts, double[::1] centre, double[::1] size,
):
    cdef Py_ssize_t j, k, begin, end = 0, n = share.shape[0]
    cdef double square
    with nogil:
        for j in range(centre.shape[0]):
            begin = end
            for k in range(source_starts[j], source_starts[j + 1]):
                values[end] = source[k]
                rows[end] = places[source_rows[k]]
                end += rows[end] >= 0
            if intercept and 2 * (end - begin) > n:
                centre[j] = _centre(end - begin, n, &values[begin], &rows[begin], &share[0])
                end = begin + n
            square = 0.0
            for k in range(begin, end):
                square += share[rows[k]] * (values[k] * values[k])
            size[j] = sqrt(square)
            starts[j + 1] = end


cdef double _centre(
    Py_ssize_t count, Py_ssize_t n, double* values, index* rows, const double* share
) noexcept nogil:
    """Spread a column's entries over all n rows, less their mean, which is returned."""
    cdef Py_ssize_t i, k
    cdef double mean = 0.0
    for k in range(count):
        mean += share[rows[k]] * values[k]
    for i in range(n - 1, -1, -1):
        if count > 0 and rows[count - 1] == i:
            count -= 1
            values[i] = values[count] - mean
        else:
            values[i] = -mean
        rows[i] = i
    return mean
