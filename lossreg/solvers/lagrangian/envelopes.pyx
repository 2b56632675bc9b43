"""The Moreau envelopes of piecewise quadratic functions h of one variable, and of group norms.

For a multiplier u and a step t, the envelope at z is the least value over x of

    h(x) + u * (z - x) + (z - x)^2 / 2t.
"""

import numpy as np

from libc.math cimport sqrt


cdef class Envelopes:
    """``terms`` holds pairs of a ``Pieces`` and its number of functions, which follow one another.

    The caller writes into ``steps`` and ``multipliers``, and may change the ``table`` of pieces.
    """

    def __init__(self, terms):
        self.count = sum([count for _, count in terms])
        self.length = max([len(pieces.slopes) for pieces, _ in terms])
        if self.count == 0:
            raise ValueError("Envelopes need at least one function.")
        self.table = np.full((self.count, self.length, 3), np.inf)
        first = 0
        for pieces, count in terms:
            self.table[first : first + count, : len(pieces.slopes)] = pieces.table(count)
            first += count
        self.steps = np.ones(self.count)
        self.multipliers = np.zeros(self.count)
        self.pieces = <const Piece*> address(self.table.ravel())
        self.step = address(self.steps)
        self.u = address(self.multipliers)


cdef class GroupEnvelopes(Storage):
    """Group k is ``weights[k]`` times the length of the elements ``starts[k] : starts[k + 1]``.

    Their own functions are zero, and they share one step t. With ``x = z + t * u``, the slope is
    ``x / t`` cut off at the length of the weight. The caller may change the ``weights``.
    """

    def __init__(self, Envelopes elements not None, starts, weights):
        if not (starts[0] >= 0 and np.all(np.diff(starts) > 0) and max(starts) <= elements.count):
            raise ValueError("The groups must be runs of the elements.")
        self.elements = elements
        self.starts = np.array(starts, np.intp)
        self.count = len(starts) - 1
        self.weight = self.keep_doubles(weights[: self.count], self.count)

    cdef void differentiate(
        self, const double* z, double* slopes, double* curvatures
    ) noexcept nogil:
        """Off its kink, a group's Hessian has no curvature along its slopes, unlike these."""
        cdef Py_ssize_t group, i
        cdef double step, square, curvature
        for group in range(self.count):
            step = self.elements.step[self.starts[group]]
            square = 0
            for i in range(self.starts[group], self.starts[group + 1]):
                slopes[i] = z[i] + step * self.elements.u[i]
                square += slopes[i] * slopes[i]
            curvature = min(1 / step, self.weight[group] / sqrt(square))
            for i in range(self.starts[group], self.starts[group + 1]):
                slopes[i] *= curvature
                curvatures[i] = curvature

    cdef bint is_on_kink(self, Py_ssize_t group, const double* curvatures) noexcept nogil:
        return curvatures[self.starts[group]] == 1 / self.elements.step[self.starts[group]]

    cdef Envelope along(self, const double* z, const double* move, double length) noexcept nogil:
        """The first two derivatives of their sum along a line."""
        cdef Py_ssize_t group, i
        cdef double step, x, square, product, speed, factor, slope = 0, curvature = 0
        for group in range(self.count):
            step = self.elements.step[self.starts[group]]
            square = product = speed = 0
            for i in range(self.starts[group], self.starts[group + 1]):
                x = z[i] + length * move[i] + step * self.elements.u[i]
                square += x * x
                product += x * move[i]
                speed += move[i] * move[i]
            factor = self.weight[group] / sqrt(square)
            if factor < 1 / step:
                slope += factor * product
                curvature += factor * (speed - product * product / square)
            else:
                slope += product / step
                curvature += speed / step
        return Envelope(slope, curvature, 0)


cdef double* address(double[::1] vector) noexcept:
    return &vector[0]
