cimport cython


cdef class Columns:
    cdef readonly Py_ssize_t n_rows, n_columns
    cdef readonly double mean_entries  # Stored in a column, which is the cost of an operation.

    cdef double dot(self, Py_ssize_t j, const double* vector) noexcept nogil
    cdef double absolute_dot(self, Py_ssize_t j, const double* vector) noexcept nogil
    cdef double weighted_square(self, Py_ssize_t j, const double* weights) noexcept nogil
    cdef void add(self, Py_ssize_t j, double factor, double* target) noexcept nogil
    cdef void add_weighted(
        self, Py_ssize_t j, double factor, const double* weights, double* target
    ) noexcept nogil
    cdef void take(
        self, Py_ssize_t j, Py_ssize_t count, const Py_ssize_t* rows, double* out
    ) noexcept nogil
    cdef void dot_each(
        self, Py_ssize_t count, const Py_ssize_t* index, const double* vector, double scale,
        double* out,
    ) noexcept nogil
    cdef void add_each(
        self, Py_ssize_t count, const Py_ssize_t* index, const double* factors, double scale,
        double* target,
    ) noexcept nogil


@cython.final
cdef class DenseColumns(Columns):
    cdef readonly object matrix
    cdef const double* values  # Column j starts at values + j * n_rows.


@cython.final
cdef class SparseColumns(Columns):
    # Column j has values[k] in rows[k], for k from starts[j] up to starts[j + 1].
    cdef const Py_ssize_t[::1] starts
    cdef const int[::1] rows
    cdef const double[::1] values
