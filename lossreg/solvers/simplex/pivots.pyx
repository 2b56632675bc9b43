"""The pivots of the simplex method, on a working set of terms. solver.py has the mathematics."""

import numpy as np

cimport cython
from libc.math cimport INFINITY, fabs, sqrt
from libc.string cimport memcpy, memset

from lossreg.solvers.deadline cimport Deadline
from lossreg.solvers.linalg.columns cimport DenseColumns
from lossreg.solvers.linalg.vectors cimport axpy, dot, l1_norm, scale_by

cpdef enum:  # A place in the basis that holds no term on its kink.
    FREE = -1

cdef enum:  # The rows of the table of terms. A side is -1 or 1, or 0 in the basis.
    RESIDUAL, SIDE, LOW, HIGH

cdef Py_ssize_t PIVOTS_PER_COLUMN = 100
cdef double LEAST_PIVOT = 1e-11  # A smaller rate, relative to the direction, is rounding error.


cdef struct Kink:
    double step
    Py_ssize_t term


@cython.final
cdef class Pivots:
    """Term i is ``columns[:, i] @ theta`` less a constant, with slopes LOW and HIGH around 0.

    ``basis`` holds a term or FREE in each place, and ``basis_rows`` their columns. ``gradient`` is
    that of all terms outside the basis, in or out of the working set, and of the ridge term, whose
    second derivatives are ``curvature``. All but that and ``columns`` are updated in place.
    """

    cdef Py_ssize_t size, count
    cdef DenseColumns matrix  # With a row for each term.
    cdef double[:, ::1] terms, basis_rows
    cdef double[:, ::1] edges  # Edge k moves place k of the basis by 1, and holds the others.
    cdef Py_ssize_t[::1] basis, every
    cdef double[::1] theta, gradient, direction, rates
    cdef const double[::1] curvature
    cdef readonly object inverse  # The array of the edges.
    cdef double[::1] heap_memory
    cdef Kink* heap  # The kinks ahead, with the nearest on top.
    cdef Py_ssize_t ahead

    def __init__(self, columns, terms, basis, basis_rows, theta, gradient, curvature):
        size, count = columns.shape
        shapes = [terms.shape, basis_rows.shape, *map(len, [basis, theta, gradient, curvature])]
        if shapes != [(4, count), (size, size), size, size, size, size] or min(size, count) == 0:
            raise ValueError("The arrays of the simplex method do not fit together.")
        if basis.min() < FREE or basis.max() >= count:
            raise ValueError("The basis of the simplex method is outside its working set.")
        self.size = size
        self.count = count
        self.matrix = DenseColumns(columns.T)
        self.terms = terms
        self.basis = basis
        self.basis_rows = basis_rows
        self.inverse = np.ascontiguousarray(np.linalg.inv(basis_rows.T))
        self.edges = self.inverse
        self.theta = theta
        self.gradient = gradient
        self.curvature = curvature
        self.every = np.arange(size, dtype=np.intp)
        self.direction = np.empty(size)
        self.rates = np.empty(count)
        self.heap_memory = np.empty(2 * count + 2)
        self.heap = <Kink*> &self.heap_memory[0]

    def run(self, double noise, double radius, Deadline deadline not None):
        """Pivot, and return whether no edge is left that falls by more than ``noise``.

        It stops after a move as long as ``radius``, at which other terms would change sides.
        """
        cdef Py_ssize_t place = FREE
        cdef double slope
        with nogil:
            for _ in range(PIVOTS_PER_COLUMN * self.size):
                place = self.choose_edge(noise, &slope)
                if place == FREE or deadline.spend(2.0 * self.size * self.count):
                    break
                if not self.follow_edge(place, slope, radius):
                    break
        return place == FREE

    cdef Py_ssize_t choose_edge(self, double noise, double* slope) noexcept nogil:
        """Set ``direction`` to the steepest edge down. By Beale's rule, FREE places go first."""
        cdef Py_ssize_t k, term, best = FREE
        cdef double rise, up, down, steepness, sign = 0, steepest = 0
        cdef bint is_first, has_free = False
        for k in range(self.size):
            term = self.basis[k]
            rise = dot(self.size, &self.gradient[0], &self.edges[k, 0])
            up = rise if term == FREE else rise + self.terms[HIGH, term]
            down = -rise if term == FREE else -rise - self.terms[LOW, term]
            if min(up, down) >= 0 or (has_free and term != FREE):
                continue
            steepness = -min(up, down) / sqrt(dot(self.size, &self.edges[k, 0], &self.edges[k, 0]))
            is_first = term == FREE and not has_free
            if steepness > noise and (steepness > steepest or is_first):
                best = k
                steepest = steepness
                has_free = term == FREE
                sign = 1 if up < down else -1
                slope[0] = min(up, down)
        if best != FREE:
            memcpy(&self.direction[0], &self.edges[best, 0], self.size * sizeof(double))
            scale_by(self.size, sign, &self.direction[0])
        return best

    cdef bint follow_edge(self, Py_ssize_t place, double slope, double radius) noexcept nogil:
        """Go to the least value along the direction, past any number of kinks.

        Returns False if that is beyond the radius.
        """
        cdef Py_ssize_t j, leaving = self.basis[place]
        cdef double limit = radius / sqrt(dot(self.size, &self.direction[0], &self.direction[0]))
        cdef double bend = 0
        cdef Kink kink
        for j in range(self.size):
            bend += self.curvature[j] * self.direction[j] ** 2
        self.find_kinks()
        if leaving != FREE:
            self.set_side(leaving, 1 if self.rates[leaving] > 0 else -1)
            self.basis[place] = FREE
        while self.ahead > 0:
            kink = self.pop_kink()
            if kink.step > limit or slope + bend * kink.step > 0:
                break
            j = kink.term
            slope += (self.terms[HIGH, j] - self.terms[LOW, j]) * fabs(self.rates[j])
            if slope + bend * kink.step >= 0:
                self.move(kink.step)
                self.enter(place, j)
                return True
            self.set_side(j, -self.terms[SIDE, j])
        if bend > 0 and slope + bend * limit > 0:  # The least value is between two kinks.
            self.move(-slope / bend)
            self.enter(place, FREE)
            return True
        if limit < INFINITY:
            self.move(limit)
        return False

    cdef void find_kinks(self) noexcept nogil:
        """Find the terms' rates, and put those that approach their kinks on the heap."""
        cdef Py_ssize_t i, ahead = 0
        cdef double* rates = &self.rates[0]
        cdef const double* sides = &self.terms[SIDE, 0]
        cdef const double* residuals = &self.terms[RESIDUAL, 0]
        cdef double least = LEAST_PIVOT * l1_norm(self.size, &self.direction[0])
        memset(rates, 0, self.count * sizeof(double))
        self.matrix.add_each(self.size, &self.every[0], &self.direction[0], 1, rates)
        for i in range(self.count):
            self.heap[ahead] = Kink(max(-residuals[i] / rates[i], 0.0), i)
            ahead += sides[i] * rates[i] < -least
        self.ahead = ahead
        for i in range(ahead // 2 - 1, -1, -1):
            self.sift_down(i, self.heap[i])

    cdef inline Kink pop_kink(self) noexcept nogil:
        cdef Kink nearest = self.heap[0]
        self.ahead -= 1
        self.sift_down(0, self.heap[self.ahead])
        return nearest

    cdef inline void sift_down(self, Py_ssize_t i, Kink kink) noexcept nogil:
        cdef Py_ssize_t child = 2 * i + 1
        self.heap[self.ahead].step = INFINITY  # So that every node has two children.
        while child < self.ahead:
            child += self.heap[child + 1].step < self.heap[child].step
            if kink.step <= self.heap[child].step:
                break
            self.heap[i] = self.heap[child]
            i = child
            child = 2 * i + 1
        self.heap[i] = kink

    cdef inline double slope_of(self, Py_ssize_t term) noexcept nogil:
        if self.terms[SIDE, term] == 0:
            return 0
        return self.terms[HIGH if self.terms[SIDE, term] > 0 else LOW, term]

    cdef void set_side(self, Py_ssize_t term, double side) noexcept nogil:
        cdef Py_ssize_t j
        cdef double change = -self.slope_of(term)
        self.terms[SIDE, term] = side
        change += self.slope_of(term)
        for j in range(self.size):
            self.gradient[j] += change * self.matrix.values[j * self.count + term]

    cdef void move(self, double step) noexcept nogil:
        cdef Py_ssize_t j
        axpy(self.count, step, &self.rates[0], &self.terms[RESIDUAL, 0])
        for j in range(self.size):
            self.theta[j] += step * self.direction[j]
            self.gradient[j] += step * self.curvature[j] * self.direction[j]

    cdef void enter(self, Py_ssize_t place, Py_ssize_t term) noexcept nogil:
        """Hold a term on its kink. FREE holds the slope along the direction at zero."""
        cdef Py_ssize_t j, k
        cdef double* row = &self.basis_rows[place, 0]
        cdef double* edge = &self.edges[place, 0]
        self.basis[place] = term
        if term == FREE:
            for j in range(self.size):
                row[j] = self.curvature[j] * self.direction[j]
            scale_by(self.size, 1 / l1_norm(self.size, row), row)
        else:
            self.set_side(term, 0)
            for j in range(self.size):
                row[j] = self.matrix.values[j * self.count + term]
        scale_by(self.size, 1 / dot(self.size, row, edge), edge)
        for k in range(self.size):
            if k != place:
                axpy(self.size, -dot(self.size, row, &self.edges[k, 0]), edge, &self.edges[k, 0])
