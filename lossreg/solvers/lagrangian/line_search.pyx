"""The minimum along a line of a quadratic plus a sum of Moreau envelopes."""

import numpy as np

from libc.math cimport fabs

from lossreg.solvers.lagrangian.envelopes cimport Envelope, Envelopes, GroupEnvelopes, envelope

cdef double EXTENSION = 8  # The factor by which a trial grows until the minimum is bracketed.
cdef int MOST_TRIALS = 100


cdef class LineSearch:
    """The root of the slope along a line, by Newton's method within a bracket.

    An element that is on the same piece at both ends of the bracket is quadratic within it. It is
    then summed into ``rate + bend * length``, and not evaluated again.
    """

    def __init__(self, Envelopes functions not None, GroupEnvelopes groups not None):
        self.functions = functions
        self.groups = groups
        self.open_elements = np.empty(functions.count, np.intp)
        self.low_places = np.empty(functions.count, np.intp)
        self.high_places = np.empty(functions.count, np.intp)
        self.trial_places = np.empty(functions.count, np.intp)
        self.slopes = np.empty(functions.count)
        self.curvatures = np.empty(functions.count)

    cdef double minimum(
        self, const double* z, const double* move, double flat, double trial, double high
    ) noexcept nogil:
        """The best length up to ``high``. The caller has set ``low_places`` to those of z.

        It has also set ``rate`` and ``bend`` to those of the other terms. A slope within ``flat``
        counts as zero.
        """
        cdef double low = 0, root
        cdef bint is_bracketed = False
        cdef Envelope total
        cdef Py_ssize_t i
        self.open_count = self.functions.count
        for i in range(self.open_count):
            self.open_elements[i] = i
            self.high_places[i] = -1

        for _ in range(MOST_TRIALS):
            total = self.evaluate(z, move, trial)
            if fabs(total.slope) <= flat or (total.slope < 0 and trial >= high):
                break
            if total.slope > 0:
                high = trial
                is_bracketed = True
                self.narrow(trial, &self.high_places[0])
            else:
                low = trial
                self.narrow(trial, &self.low_places[0])
            if is_bracketed:
                root = trial - total.slope / total.curvature
                trial = root if low < root < high else (low + high) / 2
            elif trial < 1:
                trial = min(EXTENSION * trial, 1.0, high)
            else:
                trial = min(EXTENSION * trial, high)
        return trial

    cdef Envelope evaluate(self, const double* z, const double* move, double length) noexcept nogil:
        """The first two derivatives along the line."""
        cdef Envelope found = self.groups.along(z, move, length)
        cdef double slope = found.slope + self.rate + self.bend * length
        cdef double curvature = found.curvature + self.bend
        cdef Py_ssize_t i, k
        for k in range(self.open_count):
            i = self.open_elements[k]
            found = envelope(self.functions, i, z[i] + length * move[i])
            self.slopes[i] = found.slope * move[i]
            self.curvatures[i] = found.curvature * move[i] * move[i]
            self.trial_places[i] = found.place
            slope += self.slopes[i]
            curvature += self.curvatures[i]
        return Envelope(slope, curvature, 0)

    cdef void narrow(self, double length, Py_ssize_t* end_places) noexcept nogil:
        """Move one end of the bracket to the trial."""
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
