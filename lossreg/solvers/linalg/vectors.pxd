"""The vectorized loops of simd.h, which gives their formulas. No output may overlap an input."""

from libc.string cimport memcpy, memset


cdef extern from "lossreg/solvers/linalg/simd.h" nogil:
    double dot(Py_ssize_t n, const double* a, const double* b)
    void dot4(Py_ssize_t n, const double** vectors, const double* x, double* out)
    double weighted_dot(Py_ssize_t n, const double* weights, const double* a, const double* b)
    double sum_of(Py_ssize_t n, const double* a)
    double least_of(Py_ssize_t n, const double* a)
    double l1_norm(Py_ssize_t n, const double* a)
    double absolute_dot(Py_ssize_t n, const double* a, const double* b)
    void axpy(Py_ssize_t n, double factor, const double* x, double* y)
    void axpy4(Py_ssize_t n, const double* factors, const double** vectors, double* y)
    void weighted_axpy(
        Py_ssize_t n, double factor, const double* weights, const double* x, double* y
    )
    void scale_by(Py_ssize_t n, double factor, double* x)
    void rotate(Py_ssize_t n, double cosine, double sine, double* x, double* y)


cdef inline void copy(Py_ssize_t n, const double* source, double* target) noexcept nogil:
    memcpy(target, source, n * sizeof(double))


cdef inline void clear(Py_ssize_t n, double* target) noexcept nogil:
    memset(target, 0, n * sizeof(double))
