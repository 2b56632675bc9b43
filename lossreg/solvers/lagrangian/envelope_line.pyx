"""A quadratic plus a sum of Moreau envelopes along a line, for the line search."""

from lossreg.solvers.lagrangian.envelopes cimport Envelope, Envelopes, envelope
from lossreg.solvers.lagrangian.without_pieces cimport WithoutPieces


cdef class EnvelopeLine(Line):
    """The line is ``z + length * move``. The caller writes into those two arrays.

    An element that is on the same piece at both ends of the bracket is quadratic within it. It is
    then summed into ``rate + bend * length``, and not evaluated again.
    """

    def __init__(self, Envelopes functions not None, WithoutPieces others not None, z, move):
        self.functions = functions
        self.others = others
        self.z = self.keep_doubles(z, functions.count)
        self.move = self.keep_doubles(move, functions.count)
        self.open_elements = self.new_indices(functions.count)
        self.low_places = self.new_indices(functions.count)
        self.high_places = self.new_indices(functions.count)
        self.trial_places = self.new_indices(functions.count)
        self.slopes = self.new_doubles(functions.count)
        self.curvatures = self.new_doubles(functions.count)

    cdef void begin(self, double rate, double bend) noexcept nogil:
        """These are of the quadratic. The caller has set ``low_places`` to those of z."""
        cdef Py_ssize_t i
        self.rate = rate
        self.bend = bend
        self.open_count = self.functions.count
        for i in range(self.open_count):
            self.open_elements[i] = i
            self.high_places[i] = -1

    cdef double slope(self, double length) except? -1 nogil:
        cdef const double* move = self.move
        cdef Envelope found = self.others.along(self.z, move, length)
        cdef double slope = found.slope + self.rate + self.bend * length
        cdef double curvature = found.curvature + self.bend
        cdef Py_ssize_t i, k
        for k in range(self.open_count):
            i = self.open_elements[k]
            found = envelope(self.functions, i, self.z[i], length * move[i])
            self.slopes[i] = found.slope * move[i]
            self.curvatures[i] = found.curvature * move[i] * move[i]
            self.trial_places[i] = found.place
            slope += self.slopes[i]
            curvature += self.curvatures[i]
        self.curvature = curvature
        return slope

    cdef void narrow(self, double length, bint is_lower_end) noexcept nogil:
        cdef Py_ssize_t* end_places = self.low_places if is_lower_end else self.high_places
        cdef double rate = self.rate, bend = self.bend
        cdef Py_ssize_t i, k, kept = 0
        for k in range(self.open_count):
            i = self.open_elements[k]
            end_places[i] = self.trial_places[i]
            if self.low_places[i] == self.high_places[i]:
                rate += self.slopes[i] - length * self.curvatures[i]
                bend += self.curvatures[i]
            else:
                self.open_elements[kept] = i
                kept += 1
        self.rate = rate
        self.bend = bend
        self.open_count = kept
