"""The Moreau envelopes of piecewise quadratic functions h of one variable.

For a multiplier u and a step t, the envelope at z is the least value over x of

    h(x) + u * (z - x) + (z - x)^2 / 2t.
"""

import numpy as np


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
            for field, values in enumerate([pieces.breaks, pieces.slopes, pieces.curvatures]):
                for k, value in enumerate(values):
                    self.table[first : first + count, k, field] = value
            first += count
        self.steps = np.ones(self.count)
        self.multipliers = np.zeros(self.count)
        self.pieces = <const Piece*> address(self.table.ravel())
        self.step = address(self.steps)
        self.u = address(self.multipliers)


cdef double* address(double[::1] vector) noexcept:
    return &vector[0]
