# Order statistics, in linear time.


cdef double select(Py_ssize_t n, double* values, Py_ssize_t rank) noexcept nogil:
    """The value that sorting would put at this index, by Hoare's method. It reorders the values."""
    cdef Py_ssize_t low = 0, high = n - 1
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


cdef double least_of_greatest(
    Py_ssize_t n, const double* ratios, double floor, Py_ssize_t count, double* room
) noexcept nogil:
    """The least of the ``count`` greatest finite ratios, or ``floor`` if that is greater.

    ``room`` may be the ratios themselves, which are then overwritten.
    """
    cdef Py_ssize_t candidates = 0
    for b in range(n):
        if floor < ratios[b] < INFINITY:
            room[candidates] = ratios[b]
            candidates += 1
    if candidates <= count:
        return floor
    return select(candidates, room, candidates - count)
