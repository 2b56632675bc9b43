"""The Moreau envelopes of the terms that have no pieces: group norms, sorted norms and formulas."""

import numpy as np

from lossreg.solvers.lagrangian.form_terms import group_starts

cimport cython
from libc.math cimport INFINITY, copysign
from libc.string cimport memcpy

from lossreg.model.formula.univariate cimport Jet, Univariate
from lossreg.solvers.linalg.vectors cimport dot, sum_of

include "sorted_envelopes.pxi"
include "formula_envelopes.pxi"


@cython.final
cdef class WithoutPieces(Storage):
    """Their elements follow one another in that order, from the ``first`` on.

    Those elements' own functions are zero. The caller may change the weights, which are in the
    same order: one for each group, each sorted norm, and each row of a formula.
    """

    def __init__(
        self, Envelopes elements not None, Py_ssize_t first, groups, sorted_norms, formulas
    ):
        self.elements = elements
        self.first = first
        terms = [*groups, *sorted_norms, *formulas]
        weights = np.concatenate([[], *[term.weights for term in terms]])
        self.weight_count = len(weights)
        self.weight = self.keep_doubles(weights, self.weight_count)
        starts = group_starts(first, groups)
        self.groups = GroupEnvelopes(elements, starts, weights)
        first = starts[self.groups.count]
        weights = weights[self.groups.count :]
        self.sorted_norms = SortedEnvelopes(elements, first, sorted_norms, weights)
        first = self.sorted_norms.starts[self.sorted_norms.count]
        weights = weights[self.sorted_norms.count :]
        self.formulas = FormulaEnvelopes(elements, first, formulas, weights)
        self.end = first + self.formulas.count
        if self.end > elements.count:
            raise ValueError("The terms have more rows than there are elements.")
        shifts = [np.broadcast_to(term.shift, term.matrix.shape[0]) for term in terms]
        self.shifts = self.keep_doubles(np.concatenate([[], *shifts]), self.end - self.first)
        self.is_curved = self.groups.count > 0 or self.formulas.count > 0

    cdef void differentiate(
        self, const double* z, double* slopes, double* curvatures
    ) noexcept nogil:
        """A norm's Hessian lacks these curvatures along some directions. See ``Equations``."""
        cdef Envelope found
        cdef Py_ssize_t i, k
        self.groups.differentiate(z, slopes, curvatures)
        self.sorted_norms.differentiate(z, slopes, curvatures)
        for k in range(self.formulas.count):
            i = self.formulas.first + k
            found = self.formulas.at(k, z[i])
            slopes[i] = found.slope
            curvatures[i] = found.curvature

    cdef Envelope along(self, const double* z, const double* move, double length) noexcept nogil:
        """The first two derivatives of their sum along a line."""
        cdef Envelope total = self.groups.along(z, move, length)
        cdef Envelope found = self.sorted_norms.along(z, move, length)
        cdef Py_ssize_t i, k
        total.slope += found.slope
        total.curvature += found.curvature
        for k in range(self.formulas.count):
            i = self.formulas.first + k
            found = self.formulas.at(k, z[i] + length * move[i])
            total.slope += found.slope * move[i]
            total.curvature += found.curvature * move[i] * move[i]
        return total

    cdef double weighted_sum(self, const double* values) noexcept nogil:
        """Of one value for each element, times the weight of its term."""
        cdef const double* of_formulas = values + self.formulas.first
        cdef double total = dot(self.formulas.count, self.formulas.weight, of_formulas)
        total += sum_by_runs(self.groups.count, &self.groups.starts[0], self.groups.weight, values)
        return total + sum_by_runs(
            self.sorted_norms.count, self.sorted_norms.starts, self.sorted_norms.weight, values
        )

    cdef void share_steps(self) noexcept nogil:
        """Give all elements of a group or of a sorted norm the shortest of their steps."""
        share_shortest(self.groups.count, &self.groups.starts[0], self.elements.step)
        share_shortest(self.sorted_norms.count, self.sorted_norms.starts, self.elements.step)


cdef double sum_by_runs(
    Py_ssize_t count, const Py_ssize_t* starts, const double* weights, const double* values
) noexcept nogil:
    cdef Py_ssize_t run
    cdef double total = 0
    for run in range(count):
        total += weights[run] * sum_of(starts[run + 1] - starts[run], values + starts[run])
    return total


cdef void share_shortest(Py_ssize_t count, const Py_ssize_t* starts, double* steps) noexcept nogil:
    cdef Py_ssize_t run, i
    cdef double shortest
    for run in range(count):
        shortest = INFINITY
        for i in range(starts[run], starts[run + 1]):
            shortest = min(shortest, steps[i])
        for i in range(starts[run], starts[run + 1]):
            steps[i] = shortest
