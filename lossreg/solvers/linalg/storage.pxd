cdef struct Allocation:
    void* memory
    Allocation* earlier


cdef class Storage:
    cdef list arrays
    cdef Allocation* latest

    cdef void* new_zeros(self, Py_ssize_t count, size_t itemsize) except NULL
    cdef double* new_doubles(self, Py_ssize_t count) except NULL
    cdef Py_ssize_t* new_indices(self, Py_ssize_t count) except NULL
    cdef void* keep(self, array) except NULL
    cdef void* given(self, values, dtype, tuple shape) except NULL
    cdef double* keep_doubles(self, values, Py_ssize_t count) except NULL
    cdef Py_ssize_t* keep_indices(self, values, Py_ssize_t count, Py_ssize_t limit) except NULL


cdef void* allocate(Py_ssize_t count, size_t itemsize) except NULL nogil
cdef void* reallocate(void* memory, Py_ssize_t count, size_t itemsize) except NULL nogil
cdef double* doubles_of(array, Py_ssize_t count) except NULL
cdef double* widen(table, Py_ssize_t size, Py_ssize_t capacity) except NULL
cdef array_of(Py_ssize_t count, const double* values)
