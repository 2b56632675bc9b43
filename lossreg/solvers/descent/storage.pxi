# Memory. Loops work on pointers, into arrays that their object keeps alive.


cdef class Storage:
    """The base of every class that owns arrays."""

    cdef list arrays

    def __cinit__(self):
        self.arrays = []

    cdef double* new_doubles(self, Py_ssize_t count) except NULL:
        """A vector of zeros."""
        array = np.zeros(count)
        self.arrays.append(array)
        return doubles_of(array, count)

    cdef Py_ssize_t* new_indices(self, Py_ssize_t count) except NULL:
        array = np.zeros(count, np.intp)
        self.arrays.append(array)
        return indices_of(array, count, 1)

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


cdef void* allocate(Py_ssize_t count, size_t itemsize) except NULL nogil:
    """Zeroed memory for one operation, without the GIL. ``PyMem_RawFree`` releases it."""
    cdef void* memory = PyMem_RawCalloc(max(count, 1), itemsize)
    if memory == NULL:
        raise_memory_error()
    return memory


cdef int raise_memory_error() except -1 with gil:
    raise MemoryError("Descent has no memory for its Hessian.")


cdef inline void copy(Py_ssize_t n, const double* source, double* target) noexcept nogil:
    memcpy(target, source, n * sizeof(double))


cdef inline void clear(Py_ssize_t n, double* target) noexcept nogil:
    memset(target, 0, n * sizeof(double))


cdef inline double clip(double x, double low, double high) noexcept nogil:
    return min(max(x, low), high)


cdef inline double sign(double x) noexcept nogil:
    return (x > 0) - (x < 0)


cdef int compare_doubles(const void* a, const void* b) noexcept nogil:
    return <int> sign((<const double*> a)[0] - (<const double*> b)[0])


cdef inline void sort(Py_ssize_t n, double* values) noexcept nogil:
    qsort(values, n, sizeof(double), compare_doubles)
