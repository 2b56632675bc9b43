"""Memory. Loops work on pointers, into memory that their object keeps alive."""

import numpy as np

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer
from cpython.mem cimport PyMem_RawCalloc, PyMem_RawFree, PyMem_RawRealloc
from libc.string cimport memcpy, memmove


cdef class Storage:
    """What it hands out lives as long as it does."""

    def __cinit__(self):
        self.arrays = []

    def __dealloc__(self):
        cdef Allocation* allocation
        while self.latest != NULL:
            allocation = self.latest
            self.latest = allocation.earlier
            PyMem_RawFree(allocation.memory)
            PyMem_RawFree(allocation)

    cdef void* new_zeros(self, Py_ssize_t count, size_t itemsize) except NULL:
        cdef Allocation* allocation = <Allocation*> allocate(1, sizeof(Allocation))
        allocation.earlier = self.latest
        self.latest = allocation
        allocation.memory = allocate(count, itemsize)
        return allocation.memory

    cdef double* new_doubles(self, Py_ssize_t count) except NULL:
        return <double*> self.new_zeros(count, sizeof(double))

    cdef Py_ssize_t* new_indices(self, Py_ssize_t count) except NULL:
        return <Py_ssize_t*> self.new_zeros(count, sizeof(Py_ssize_t))

    cdef void* keep(self, array) except NULL:
        """The entries of a contiguous array."""
        self.arrays.append(array)
        return address(array)

    cdef void* given(self, values, dtype, tuple shape) except NULL:
        """The caller's values. They are copied only if their type or their layout is another."""
        array = np.ascontiguousarray(values, dtype)
        if array.shape != shape:
            raise ValueError(f"A solver needs an array of shape {shape}, not {array.shape}.")
        return self.keep(array)

    cdef double* keep_doubles(self, values, Py_ssize_t count) except NULL:
        """The same for so many floats, in any shape."""
        return <double*> self.given(np.ravel(values), np.float64, (count,))

    cdef Py_ssize_t* keep_indices(self, values, Py_ssize_t count, Py_ssize_t limit) except NULL:
        """The same for indices, which must be below ``limit``."""
        cdef Py_ssize_t* indices = <Py_ssize_t*> self.given(np.ravel(values), np.intp, (count,))
        cdef Py_ssize_t k
        for k in range(count):
            if not 0 <= indices[k] < limit:
                raise ValueError(f"A solver needs indices below {limit}, not {indices[k]}.")
        return indices


cdef void* allocate(Py_ssize_t count, size_t itemsize) except NULL nogil:
    """Zeroed memory, which ``PyMem_RawFree`` releases."""
    return allocated(PyMem_RawCalloc(max(count, 1), itemsize))


cdef void* reallocate(void* memory, Py_ssize_t count, size_t itemsize) except NULL nogil:
    """If it fails, the old memory is still there."""
    return allocated(PyMem_RawRealloc(memory, max(count, 1) * itemsize))


cdef void* allocated(void* memory) except NULL nogil:
    if memory == NULL:
        with gil:
            raise MemoryError("A solver has run out of memory.")
    return memory


cdef double* doubles_of(array, Py_ssize_t count) except NULL:
    """The entries of a contiguous array, which the caller keeps alive."""
    if array.dtype != np.float64 or array.size != count:
        raise ValueError(f"A solver needs {count} floats, not {array.size} of type {array.dtype}.")
    return <double*> address(array)


cdef double* widen(table, Py_ssize_t size, Py_ssize_t capacity) except NULL:
    """Give a square array this many rows and columns, and keep its first ``size`` of each.

    It grows in place, so that it is never held twice. No view of it may exist.
    """
    cdef Py_ssize_t i, stride = len(table)
    table.resize((capacity, capacity), refcheck=False)
    cdef double* entries = doubles_of(table, capacity * capacity)
    for i in range(size - 1, 0, -1):
        memmove(entries + i * capacity, entries + i * stride, size * sizeof(double))
    return entries


cdef array_of(Py_ssize_t count, const double* values):
    """A copy, for Python."""
    array = np.empty(count)
    memcpy(address(array), values, count * sizeof(double))
    return array


cdef void* address(array) except NULL:
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS)
    cdef void* start = view.buf
    PyBuffer_Release(&view)
    return start
