cimport cython


@cython.final
cdef class Deadline:
    cdef object clock
    cdef double operations  # Since the last check.
    cdef readonly bint expired

    cdef int spend(self, double operations) except -1 nogil
    cdef int check(self) except -1
