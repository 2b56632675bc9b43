"""Order statistics, in linear time."""


cdef inline double select(Py_ssize_t n, double* values, Py_ssize_t rank) noexcept nogil:
    """The value that sorting would put at this index, by Hoare's method. It reorders the values."""
    cdef Py_ssize_t left, right, low = 0, high = n - 1
    cdef double pivot
    while low < high:
        pivot = values[rank]
        left = low
        right = high
        while left <= right:
            while values[left] < pivot:
                left += 1
            while pivot < values[right]:
                right -= 1
            if left <= right:
                values[left], values[right] = values[right], values[left]
                left += 1
                right -= 1
        if right < rank:
            low = left
        if rank < left:
            high = right
    return values[rank]
