cimport cython


@cython.final
cdef class Cholesky:
    cdef readonly Py_ssize_t size, capacity
    cdef object table  # R is the upper triangle of table[:size, :size].
    cdef double* upper  # Row i of the table starts at upper + i * capacity.

    cdef void solve_forward(self, double* vector) noexcept nogil
    cdef void solve_back(self, double* vector) noexcept nogil
    cdef void solve(self, double* vector) noexcept nogil
    cdef double project(self, double* column, double diagonal) noexcept nogil
    cdef void append(self, const double* projected, double remainder) noexcept nogil
    cdef void delete(self, Py_ssize_t position, double* carried) noexcept nogil
    cdef double add_outer_product(self, double weight, double* vector) noexcept nogil
    cdef bint factorize(self, Py_ssize_t size, const double* least_pivots) noexcept nogil
