from lossreg.solvers.linalg.storage cimport Storage


cdef class ModelSolver(Storage):
    cdef readonly Py_ssize_t size
    cdef readonly bint includes_loss
    cdef bint takes_row_curvatures

    cdef int move_to(self, const double* theta) except -1 nogil
    cdef int set_lam(self, double lam) except -1 nogil
    cdef int set_hessian(self, const double* entries, Py_ssize_t stride) except -1 nogil
    cdef void set_row_curvatures(self, const double* curvatures) noexcept nogil
    cdef double minimize(self, const double* linear, double goal, double* theta) except -1 nogil
