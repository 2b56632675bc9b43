"""The line search of every solver: the minimum of a convex function of a step's length.

It needs only slopes, which keep their digits where the values would cancel, and their sign where
the values would overflow. The length grows until the slope is positive. Newton's method, or else
the secant method, then finds the root of the slope, with bisection wherever it is slow.
"""

cimport cython
from libc.math cimport INFINITY, copysign, fabs, sqrt

cdef double EXTENSION = 8  # The factor by which a trial grows until the minimum is bracketed.
cdef double WIDE_BRACKET = 16  # Beyond this ratio of its ends, the logarithm is bisected.
cdef int MOST_TRIALS = 200


cdef class Line(Storage):
    """A subclass gives the ``slope``. If it knows the ``curvature`` there, it sets that too."""

    cdef double slope(self, double length) except? -1 nogil:
        """The derivative at this length."""

    cdef void narrow(self, double length, bint is_lower_end) noexcept nogil:
        """The last trial has become an end of the bracket."""

    cdef double minimum(self, Search search) except -1 nogil:
        """A length with a flat slope, or else the greatest found at which the slope is negative."""
        cdef double slope, curvature, step, low = 0, high = INFINITY, trial = search.trial
        cdef double before = 0, slope_before = search.first_slope
        cdef double last_step = INFINITY, earlier_step = INFINITY
        for _ in range(MOST_TRIALS):
            slope = self.slope(trial)
            if fabs(slope) <= search.flat or (slope < 0 and trial >= search.longest):
                return trial
            if slope < 0:
                low = trial
            else:
                high = trial
            self.narrow(trial, slope < 0)
            if high <= max((1 + search.precision) * low, search.shortest):
                break

            curvature = self.curvature or (slope - slope_before) / (trial - before)
            before = trial
            slope_before = slope
            if high == INFINITY:
                trial = min(extended(trial), search.longest)
                continue
            step = -slope / curvature
            if fabs(step) < search.precision * trial / 2:  # A longer one closes the bracket.
                step = copysign(search.precision * trial / 2, step)
            if max(low, search.shortest) < trial + step < high and fabs(step) < earlier_step / 2:
                trial += step
            else:
                trial = bisected(max(low, search.shortest), high)
            earlier_step = last_step
            last_step = fabs(trial - before)
        return low


cdef inline double extended(double length) noexcept nogil:
    """It does not pass over 1, which is Newton's own step."""
    return min(EXTENSION * length, 1.0) if length < 1 else EXTENSION * length


cdef inline double bisected(double low, double high) noexcept nogil:
    if 0 < WIDE_BRACKET * low < high:
        return sqrt(low) * sqrt(high)
    return (low + high) / 2


@cython.final
cdef class PythonLine(Line):
    cdef object function

    def __init__(self, function):
        self.function = function

    cdef double slope(self, double length) except? -1 nogil:
        with gil:
            return self.function(length)


def best_length(slope, *, double first_slope, double longest, double flat, double precision):
    """The same search for a Python function ``slope(length)``."""
    cdef Search search = Search(first_slope, min(longest, 1.0), 0.0, longest, flat, precision)
    return PythonLine(slope).minimum(search)
