# Memory. Loops work on pointers, into memory that their object keeps alive.


cdef struct Allocation:
    void* memory
    Allocation* earlier


cdef class Storage:
    """The base of every class that owns memory."""

    cdef list arrays
    cdef Allocation* latest

    def __cinit__(self):
        self.arrays = []

    def __dealloc__(self):
        while self.latest != NULL:
            allocation = self.latest
            self.latest = allocation.earlier
            PyMem_RawFree(allocation.memory)
            PyMem_RawFree(allocation)

    cdef void* new_zeros(self, Py_ssize_t count, size_t itemsize) except NULL:
        allocation = <Allocation*> allocate(1, sizeof(Allocation))
        allocation.earlier = self.latest
        self.latest = allocation
        allocation.memory = allocate(count, itemsize)
        return allocation.memory

    cdef double* new_doubles(self, Py_ssize_t count) except NULL:
        return <double*> self.new_zeros(count, sizeof(double))

    cdef Py_ssize_t* new_indices(self, Py_ssize_t count) except NULL:
        return <Py_ssize_t*> self.new_zeros(count, sizeof(Py_ssize_t))

    cdef double* keep_doubles(self, values, Py_ssize_t count) except NULL:
        """The caller's values, which are copied only if they are not contiguous floats."""
        array = np.ascontiguousarray(values, np.float64)
        self.arrays.append(array)
        return doubles_of(array, count)

    cdef Py_ssize_t* keep_indices(self, values, Py_ssize_t count, Py_ssize_t limit) except NULL:
        array = np.ascontiguousarray(values, np.intp)
        self.arrays.append(array)
        return indices_of(array, count, limit)


cdef double* doubles_of(array, Py_ssize_t count) except NULL:
    """The entries of a contiguous array, which must have ``count`` of them."""
    if not array.flags.c_contiguous or array.size != count:
        raise ValueError(f"Descent needs {count} contiguous numbers, not the shape {array.shape}.")
    cdef const double[::1] entries = array.ravel()
    with cython.boundscheck(False):  # The array may be empty.
        return <double*> &entries[0]


cdef Py_ssize_t* indices_of(array, Py_ssize_t count, Py_ssize_t limit) except NULL:
    """The same for indices, which must be below ``limit``."""
    cdef const Py_ssize_t[::1] entries = array.ravel()
    if entries.shape[0] != count:
        raise ValueError(f"Descent needs {count} indices, not {entries.shape[0]}.")
    for k in range(count):
        if not 0 <= entries[k] < limit:
            raise ValueError(f"Descent needs indices below {limit}, not {entries[k]}.")
    with cython.boundscheck(False):
        return <Py_ssize_t*> &entries[0]


cdef array_of(Py_ssize_t count, const double* values):
    """A copy, for Python."""
    array = np.empty(count)
    copy(count, values, doubles_of(array, count))
    return array


cdef void* allocate(Py_ssize_t count, size_t itemsize) except NULL nogil:
    """Zeroed memory, which ``PyMem_RawFree`` releases."""
    cdef void* memory = PyMem_RawCalloc(max(count, 1), itemsize)
    if memory == NULL:
        raise_memory_error()
    return memory


cdef int raise_memory_error() except -1 with gil:
    raise MemoryError("Descent has run out of memory.")


cdef inline void copy(Py_ssize_t n, const double* source, double* target) noexcept nogil:
    memcpy(target, source, n * sizeof(double))


cdef inline void clear(Py_ssize_t n, double* target) noexcept nogil:
    memset(target, 0, n * sizeof(double))


cdef inline double clip(double x, double low, double high) noexcept nogil:
    return min(max(x, low), high)


cdef inline double sign(double x) noexcept nogil:
    return (x > 0) - (x < 0)
