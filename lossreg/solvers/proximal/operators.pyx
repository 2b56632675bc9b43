"""Proximal operators, with their Jacobians.

For a convex function g and a positive stiffness s of each entry, the operator maps a pull to

    the x that minimizes  g(x) + sum(s * x**2) / 2 - pull @ x.

With ``pull = s * centre - gradient``, that is a proximal gradient step of length 1 / s. Its
Jacobian is ``C @ C.T`` for a sparse factor C, which has a column for each free direction of x.
"""

import numpy as np

cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, copysign, fabs, isfinite, sqrt
from libc.stdlib cimport qsort
from libc.string cimport memmove

from lossreg.model.formula.univariate cimport Point, Univariate


cdef class Operator(Storage):
    """g is a sum of piecewise quadratic functions of single entries, each within its bounds.

    A subclass adds a term that ties the entries. Each of the three ``tables`` has a row of pieces
    for each entry, with the same breaks. g has three parts: the first is fixed, ``lam`` multiplies
    the second, and the ``multiplier`` of a limit multiplies the third.
    """

    def __init__(self, tables, lower, upper):
        size = self.size = len(lower)
        self.length = tables.shape[2]
        self.has_flat_faces = True
        cdef Py_ssize_t count = size * self.length
        self.fixed = <const Piece*> self.keep_doubles(tables, 9 * count)
        self.varying = self.fixed + count
        self.limited = self.varying + count
        self.pieces = <Piece*> self.keep_doubles(np.array(tables[0]), 3 * count)
        self.lower = self.keep_doubles(lower, size)
        self.upper = self.keep_doubles(upper, size)
        self.metric = self.keep_doubles(np.ones(size), size)
        self.stiffness = self.new_doubles(size)
        self.rates = self.new_doubles(size)
        self.starts = self.new_indices(2 * size + 2)
        self.entries = self.new_indices(2 * size)
        self.values = self.new_doubles(2 * size)
        self.limits = <Limit*> self.new_zeros(6 * size, sizeof(Limit))

    def point(self, double lam, double stiffness, const double[::1] pull):
        cdef double[::1] x = np.empty(self.size)
        if len(pull) != self.size:
            raise ValueError("The pull must have one entry for each of the point.")
        with nogil:
            self.set_lam(lam)
            self.set_stiffness(stiffness)
            self.apply(&pull[0], &x[0])
        return np.asarray(x)

    def at(self, double lam, double stiffness, pull):
        """x, the stiffness of each entry, and the Jacobian's factor as a dense matrix."""
        cdef double[::1] x = self.point(lam, stiffness, pull)
        self.differentiate(&x[0])
        factor = np.zeros((self.size, self.rank))
        for k in range(self.rank):
            for place in range(self.starts[k], self.starts[k + 1]):
                factor[self.entries[place], k] = self.values[place]
        return np.asarray(x), np.array(<double[: self.size]> self.stiffness), factor

    cdef void set_lam(self, double lam) noexcept nogil:
        cdef Py_ssize_t k
        self.lam = lam
        for k in range(self.size * self.length):
            self.pieces[k].slope = of_parts(
                self, self.fixed[k].slope, self.varying[k].slope, self.limited[k].slope
            )
            self.pieces[k].curvature = of_parts(
                self, self.fixed[k].curvature, self.varying[k].curvature, self.limited[k].curvature
            )

    cdef void set_multiplier(self, double multiplier) noexcept nogil:
        self.multiplier = multiplier
        self.set_lam(self.lam)

    cdef void set_stiffness(self, double stiffness) noexcept nogil:
        """Each entry's is this times its ``metric``."""
        cdef Py_ssize_t j
        for j in range(self.size):
            self.stiffness[j] = stiffness * self.metric[j]

    cdef void apply(self, const double* pull, double* x) noexcept nogil:
        cdef Py_ssize_t j
        cdef const Piece* piece
        cdef double rate, root, start
        for j in range(self.size):
            piece = self.pieces + j * self.length
            start = self.lower[j]
            for _ in range(self.length - 1):
                if (piece.curvature + self.stiffness[j]) * piece.end + piece.slope >= pull[j]:
                    break
                start = max(start, piece.end)
                piece += 1
            rate = 1 / (piece.curvature + self.stiffness[j])
            root = rate * (pull[j] - piece.slope)
            x[j] = min(max(root, start), self.upper[j])
            self.rates[j] = rate if start < root < self.upper[j] else 0.0

    cdef void renew_rates(self, const double* x) noexcept nogil:
        """For a new stiffness, at the result of the last ``apply``."""
        cdef Py_ssize_t j
        for j in range(self.size):
            if self.rates[j] > 0:
                self.rates[j] = 1 / (self.curvature_at(j, x[j]) + self.stiffness[j])

    cdef double curvature_at(self, Py_ssize_t j, double x) noexcept nogil:
        """That of an entry's own function, at its result of the last ``apply``."""
        return piece_at(self, j, x).curvature

    cdef void differentiate(self, const double* x) noexcept nogil:
        """Find the Jacobian's factor at the result of the last ``apply``."""
        cdef Py_ssize_t j
        clear_factor(self)
        for j in range(self.size):
            add_alone(self, j, self.rates[j])

    cdef void find_limits(self, const double* x) noexcept nogil:
        """After ``differentiate``. Each entry that can move stays on its piece, within bounds."""
        cdef Py_ssize_t j, k, place
        cdef const Piece* piece
        cdef double low, high
        self.limit_count = 0
        for place in range(self.starts[self.rank]):
            j = self.entries[place]
            low = self.lower[j]
            high = self.upper[j]
            for k in range(self.length - 1):
                piece = self.pieces + j * self.length + k
                if piece.slope == piece[1].slope and piece.curvature == piece[1].curvature:
                    continue
                if piece.end < x[j]:
                    low = max(low, piece.end)
                else:
                    high = min(high, piece.end)
            add_limit(self, j, 1.0, j, 0.0, high)
            add_limit(self, j, -1.0, j, 0.0, -low)

    cdef void add_product(self, const double* move, double* out) noexcept nogil:
        """``out += Jacobian @ move``"""
        cdef Py_ssize_t k
        for k in range(self.rank):
            add_column(self, k, column_dot(self, k, move), out)

    cdef double curvature_along(self, const double* move) noexcept nogil:
        """``move @ Jacobian @ move``"""
        cdef Py_ssize_t k
        cdef double total = 0
        for k in range(self.rank):
            total += column_dot(self, k, move) ** 2
        return total


cdef inline double of_parts(
    Operator operator, double fixed, double varying, double limited
) noexcept nogil:
    return fixed + operator.lam * varying + operator.multiplier * limited


# The factor is written one column at a time. The open column ends at ``starts[rank + 1]``.

cdef inline void clear_factor(Operator operator) noexcept nogil:
    operator.rank = operator.starts[1] = 0


cdef inline void add_entry(Operator operator, Py_ssize_t j, double value) noexcept nogil:
    cdef Py_ssize_t place = operator.starts[operator.rank + 1]
    operator.entries[place] = j
    operator.values[place] = value
    operator.starts[operator.rank + 1] += 1


cdef inline void close_column(Operator operator, double rate) noexcept nogil:
    """Multiply the open column's outer product by ``rate``. If that is zero, drop the column."""
    cdef Py_ssize_t* bounds = operator.starts + operator.rank
    cdef Py_ssize_t place
    cdef double root = sqrt(rate)
    if not rate > 0 or bounds[1] == bounds[0]:
        bounds[1] = bounds[0]
        return
    for place in range(bounds[0], bounds[1]):
        operator.values[place] *= root
    bounds[2] = bounds[1]
    operator.rank += 1


cdef inline void add_alone(Operator operator, Py_ssize_t j, double rate) noexcept nogil:
    """A column for an entry that moves on its own."""
    if rate > 0:
        add_entry(operator, j, 1.0)
        close_column(operator, rate)


cdef inline void add_limit(
    Operator operator, Py_ssize_t i, double of_i, Py_ssize_t j, double of_j, double level
) noexcept nogil:
    """``of_i * x[i] + of_j * x[j] <= level``"""
    if level < INFINITY:
        operator.limits[operator.limit_count] = Limit([i, j], [of_i, of_j], level)
        operator.limit_count += 1


include "chain.pxi"
include "formula.pxi"
include "norms.pxi"
include "sorted_norm.pxi"
