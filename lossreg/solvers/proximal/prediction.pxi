# The start at a new lam, on the line through the last two solutions.

cdef double FARTHEST_SHARE = 2  # A prediction goes at most so many times as far as the last move.


cdef inline double predicted_share(double lam, double last, double before) noexcept nogil:
    """The multiple of the last move. It is zero if a value is NaN, which stands for none."""
    cdef double share = (lam - last) / (last - before)
    return share if 0 < share < FARTHEST_SHARE else 0.0


cdef void extrapolate(Py_ssize_t count, double share, double* now, double* before) noexcept nogil:
    cdef Py_ssize_t j
    cdef double last
    for j in range(count):
        last = now[j]
        now[j] += share * (last - before[j])
        before[j] = last
