# Small operations on numbers and vectors.


cdef inline double clip(double x, double low, double high) noexcept nogil:
    return min(max(x, low), high)


cdef inline double sign(double x) noexcept nogil:
    return (x > 0) - (x < 0)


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
