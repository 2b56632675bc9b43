"""Accelerated proximal gradient steps for ``minimize x'Hx / 2 + linear @ x + norm(x)``.

The norm is the sorted L1 norm of the first entries of x. The step size follows the curvature along
each step, and the momentum restarts when it points uphill.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY, copysign, fabs
from libc.string cimport memcpy

from lossreg.solvers.deadline cimport Deadline
from lossreg.solvers.linalg.columns cimport Columns, DenseColumns
from lossreg.solvers.model_solver cimport ModelSolver

cdef int MOST_STEPS = 5000
cdef double STIFFENING = 1.5  # The factor on the curvature after a step that was too long.
cdef double RELAXATION = 0.9  # The same after one that was less than half as long as it could be.
cdef double ENTRY_OPERATIONS = 50  # About what a step costs for each entry, besides the product.


@cython.final
cdef class SortedShrinkage:
    """The proximal operator of the sum of ``sequence[k]`` times the k-th greatest size."""

    cdef Py_ssize_t count
    cdef const double[::1] sequence
    cdef Py_ssize_t[::1] order  # The entries, from the greatest size down.
    cdef double[::1] sizes  # In that order.
    cdef Py_ssize_t[::1] starts  # The first rank of each cluster.
    cdef double[::1] sums  # Of each cluster's shrunken sizes.

    def __init__(self, sequence):
        self.count = len(sequence)
        self.sequence = np.ascontiguousarray(sequence)
        self.order = np.arange(self.count, dtype=np.intp)
        self.sizes = np.empty(self.count)
        self.starts = np.empty(self.count + 1, np.intp)
        self.sums = np.empty(self.count)

    cdef void apply(self, double* x, double step) noexcept nogil:
        cdef Py_ssize_t cluster, rank, j
        cdef double size
        self.sort(x)
        for cluster in range(self.pool(step)):
            size = max(self.sums[cluster] / (self.starts[cluster + 1] - self.starts[cluster]), 0.0)
            for rank in range(self.starts[cluster], self.starts[cluster + 1]):
                j = self.order[rank]
                x[j] = copysign(size, x[j]) if size > 0 else 0.0

    cdef void sort(self, const double* x) noexcept nogil:
        """By insertion, which is quick since the last order is nearly right."""
        cdef Py_ssize_t first, rank, j
        for first in range(self.count):
            j = self.order[first]
            rank = first
            while rank > 0 and self.sizes[rank - 1] < fabs(x[j]):
                self.order[rank] = self.order[rank - 1]
                self.sizes[rank] = self.sizes[rank - 1]
                rank -= 1
            self.order[rank] = j
            self.sizes[rank] = fabs(x[j])

    cdef Py_ssize_t pool(self, double step) noexcept nogil:
        """Shrink the sizes, and pool adjacent violators of their order. Returns the clusters."""
        cdef Py_ssize_t rank, start, before, clusters = 0
        cdef double total
        for rank in range(self.count):
            start = rank
            total = self.sizes[rank] - step * self.sequence[rank]
            while clusters > 0:
                before = self.starts[clusters - 1]
                if self.sums[clusters - 1] * (rank + 1 - start) > total * (start - before):
                    break
                clusters -= 1
                start = before
                total += self.sums[clusters]
            self.starts[clusters] = start
            self.sums[clusters] = total
            clusters += 1
        self.starts[clusters] = self.count
        return clusters


@cython.final
cdef class ProximalGradient(ModelSolver):
    """It works on ``x = scale * theta[order]``, whose first entries are those under the norm.

    The norm's factor and the ridge term's curvature in x are each a pair: ``a + lam * b``.
    Each step starts from a point ahead of x, by the momentum.
    """

    cdef const Py_ssize_t* order
    cdef const double* scale
    cdef const double* ridges
    cdef double factors[2]
    cdef double lam, largest_scale
    cdef Columns hessian  # Without the ridge term.
    cdef double* entries
    cdef SortedShrinkage shrinkage
    cdef Deadline deadline
    cdef double* ridge
    cdef double* linear
    cdef double* x
    cdef double* gradient
    cdef double* ahead
    cdef double* ahead_gradient
    cdef double* trial
    cdef double* trial_gradient
    cdef Py_ssize_t* support
    cdef double curvature  # The step size is 1 over this.

    def __init__(self, sequence, order, scale, factors, ridges, Deadline deadline not None):
        size = self.size = len(order)
        if not len(sequence) <= size > 0:
            raise ValueError("The sequence is longer than the point.")
        self.order = self.keep_indices(order, size, size)
        self.scale = self.keep_doubles(scale, size)
        self.largest_scale = max(scale)
        self.factors = factors
        self.ridges = self.keep_doubles(ridges, 2 * size)
        hessian = np.zeros((size, size))
        self.entries = <double*> self.keep(hessian)
        self.hessian = DenseColumns(hessian.T)
        self.shrinkage = SortedShrinkage(sequence)
        self.deadline = deadline
        self.ridge = self.new_doubles(size)
        self.linear = self.new_doubles(size)
        self.x = self.new_doubles(size)
        self.gradient = self.new_doubles(size)
        self.ahead = self.new_doubles(size)
        self.ahead_gradient = self.new_doubles(size)
        self.trial = self.new_doubles(size)
        self.trial_gradient = self.new_doubles(size)
        self.support = self.new_indices(size)

    cdef int move_to(self, const double* theta) except -1 nogil:
        cdef Py_ssize_t j
        for j in range(self.size):
            self.x[j] = self.scale[j] * theta[self.order[j]]
        return 0

    cdef int set_lam(self, double lam) except -1 nogil:
        cdef Py_ssize_t j
        self.lam = lam
        for j in range(self.size):
            self.ridge[j] = self.ridges[j] + lam * self.ridges[self.size + j]
        return 0

    cdef int set_hessian(self, const double* entries, Py_ssize_t stride) except -1 nogil:
        cdef Py_ssize_t j, k
        cdef const double* row
        for j in range(self.size):
            row = entries + self.order[j] * stride
            for k in range(self.size):
                self.entries[j * self.size + k] = row[self.order[k]] / self.scale[j] / self.scale[k]
        return 0

    cdef double minimize(self, const double* linear, double goal, double* theta) except -1 nogil:
        cdef Py_ssize_t j
        self.curvature = 0
        for j in range(self.size):
            self.linear[j] = linear[self.order[j]] / self.scale[j]
            self.curvature = max(self.curvature, self.entries[j * self.size + j] + self.ridge[j])
        self.curvature = self.curvature or 1.0
        self.differentiate(self.x, self.gradient)
        memcpy(self.ahead, self.x, self.size * sizeof(double))
        memcpy(self.ahead_gradient, self.gradient, self.size * sizeof(double))
        cdef double error = self.descend(goal / self.largest_scale)
        for j in range(self.size):
            theta[self.order[j]] = self.x[j] / self.scale[j]
        return error * self.largest_scale

    cdef double descend(self, double goal) except -1 nogil:
        """Step until no entry of the KKT error exceeds ``goal``. Returns the greatest.

        A step's end has the subgradient ``-ahead_gradient - curvature * move``.
        """
        cdef double move, change, square, bend, uphill, largest, age = 0
        cdef bint is_solved
        cdef Py_ssize_t j
        for _ in range(MOST_STEPS):
            if self.try_step():
                break
            square = bend = uphill = largest = 0
            for j in range(self.size):
                move = self.trial[j] - self.ahead[j]
                square += move * move
                change = self.trial_gradient[j] - self.ahead_gradient[j]
                bend += move * change
                uphill -= move * (self.trial[j] - self.x[j])
                largest = max(largest, fabs(change - self.curvature * move))
            is_solved = largest <= goal
            if bend > self.curvature * square and not is_solved:
                self.curvature *= STIFFENING
                continue
            age = 0 if uphill > 0 else age + 1
            self.accept(age / (age + 3))
            if is_solved:
                return largest
            if bend < self.curvature * square / 2:
                self.curvature *= RELAXATION
        return INFINITY

    cdef int try_step(self) except -1 nogil:
        """Returns whether the time is up."""
        cdef Py_ssize_t j, nonzero
        cdef double step = 1 / self.curvature
        for j in range(self.size):
            self.trial[j] = self.ahead[j] - step * self.ahead_gradient[j]
        self.shrinkage.apply(self.trial, step * (self.factors[0] + self.lam * self.factors[1]))
        nonzero = self.differentiate(self.trial, self.trial_gradient)
        return self.deadline.spend((2 * nonzero + ENTRY_OPERATIONS) * self.size)

    cdef void accept(self, double momentum) noexcept nogil:
        """The gradient is affine, so it is carried ahead as the point is."""
        cdef Py_ssize_t j
        cdef double gradient
        for j in range(self.size):
            self.ahead[j] = self.trial[j] + momentum * (self.trial[j] - self.x[j])
            self.x[j] = self.trial[j]
            gradient = self.trial_gradient[j]
            self.ahead_gradient[j] = gradient + momentum * (gradient - self.gradient[j])
            self.gradient[j] = gradient

    cdef Py_ssize_t differentiate(self, const double* x, double* gradient) noexcept nogil:
        """Returns the number of nonzero entries, which are all that the product reads."""
        cdef Py_ssize_t j, count = 0
        for j in range(self.size):
            gradient[j] = self.linear[j] + self.ridge[j] * x[j]
            self.support[count] = j
            count += x[j] != 0  # A branch here would be mispredicted.
        self.hessian.add_each(count, self.support, x, 1.0, gradient)
        return count
