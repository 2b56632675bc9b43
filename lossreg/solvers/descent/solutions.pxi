# Where the points of a grid are kept: until the screen has checked them, and then for the caller.


@cython.final
cdef class Run(Storage):
    """Consecutive points on one strong set, with the rows' gradient at each."""

    cdef Py_ssize_t count, size, length
    cdef double* thetas
    cdef double* duals

    def __init__(self, Py_ssize_t capacity, Py_ssize_t size, Py_ssize_t length):
        self.size = size
        self.length = length
        self.thetas = self.new_doubles(capacity * size)
        self.duals = self.new_doubles(capacity * length)

    cdef inline double* theta(self, Py_ssize_t k) noexcept nogil:
        return self.thetas + k * self.size

    cdef inline double* dual(self, Py_ssize_t k) noexcept nogil:
        return self.duals + k * self.length

    cdef void add(self, const double* theta, const double* dual) noexcept nogil:
        copy(self.size, theta, self.theta(self.count))
        copy(self.length, dual, self.dual(self.count))
        self.count += 1


cdef struct Nonzero:
    int point, entry
    double value


@cython.final
cdef class Solutions:
    """The nonzero entries of consecutive points."""

    cdef Py_ssize_t count, size, nonzero_count, capacity
    cdef Nonzero* nonzeros

    def __init__(self, Py_ssize_t size):
        self.size = size

    def __dealloc__(self):
        PyMem_RawFree(self.nonzeros)

    cdef int add(
        self, Py_ssize_t count, const Py_ssize_t* entries, const double* values
    ) except -1 nogil:
        """Add a point that is zero outside the listed entries."""
        if self.nonzero_count + count > self.capacity:
            capacity = 3 * self.nonzero_count // 2 + count
            self.nonzeros = <Nonzero*> reallocate(self.nonzeros, capacity, sizeof(Nonzero))
            self.capacity = capacity
        for j in range(count):
            if values[j] != 0:
                self.nonzeros[self.nonzero_count] = Nonzero(self.count, entries[j], values[j])
                self.nonzero_count += 1
        self.count += 1
        return 0

    cdef tuple table(self):
        """The entries that are ever nonzero, and a row of their values for each point."""
        places = np.zeros(self.size, np.intp)
        cdef Py_ssize_t[::1] place = places
        for k in range(self.nonzero_count):
            place[self.nonzeros[k].entry] = 1
        used = np.flatnonzero(places)
        places[used] = np.arange(len(used))
        table = np.zeros((self.count, len(used)))
        cdef double[:, ::1] values = table
        for k in range(self.nonzero_count):
            nonzero = self.nonzeros[k]
            values[nonzero.point, place[nonzero.entry]] = nonzero.value
        return used, table
