"""Accelerated proximal gradient steps for ``minimize x'Hx / 2 + linear @ x + norm(x)``.

The norm is the sorted L1 norm of the first entries of x. The step size follows the curvature along
each step, and the momentum restarts when it points uphill.
"""

import numpy as np

cimport cython
from libc.math cimport copysign, fabs

from lossreg.solvers.deadline cimport Deadline
from lossreg.solvers.linalg.columns cimport Columns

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

    def __init__(self, sequence, near):
        self.count = len(sequence)
        self.sequence = np.ascontiguousarray(sequence)
        self.order = np.argsort(-np.abs(near[: self.count]))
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
cdef class ProximalGradient:
    """``point`` is the current x. Each step starts from a point ahead of it, by the momentum."""

    cdef readonly object point
    cdef Py_ssize_t steps
    cdef Columns hessian
    cdef SortedShrinkage shrinkage
    cdef Deadline deadline
    cdef Py_ssize_t size
    cdef const double[::1] linear
    cdef double[::1] x, gradient, ahead, ahead_gradient, trial, trial_gradient
    cdef Py_ssize_t[::1] support
    cdef double curvature  # The step size is 1 over this.

    def __init__(
        self, Columns hessian not None, double curvature, linear, sequence, start,
        Deadline deadline not None,
    ):
        self.size = len(start)
        if not hessian.n_rows == hessian.n_columns == len(linear) == self.size > 0:
            raise ValueError("The quadratic does not match the point.")
        if len(sequence) > self.size:
            raise ValueError("The sequence is longer than the point.")
        self.hessian = hessian
        self.curvature = curvature
        self.linear = linear
        self.shrinkage = SortedShrinkage(sequence, start)
        self.deadline = deadline
        self.support = np.empty(self.size, np.intp)
        self.point = np.array(start)
        self.x = self.point
        self.gradient = np.empty(self.size)
        self.differentiate(&self.x[0], &self.gradient[0])
        self.ahead = np.array(self.x)
        self.ahead_gradient = np.array(self.gradient)
        self.trial = np.empty(self.size)
        self.trial_gradient = np.empty(self.size)

    def minimize(self, double goal, Py_ssize_t most_steps):
        """Step until no entry of the proximal gradient exceeds ``goal``. Returns whether it did."""
        cdef double move, square, bend, uphill, largest, age = 0
        cdef bint is_solved = False
        cdef Py_ssize_t j
        with nogil:
            while self.steps < most_steps and not (is_solved or self.deadline.expired):
                self.try_step()
                square = bend = uphill = largest = 0
                for j in range(self.size):
                    move = self.trial[j] - self.ahead[j]
                    square += move * move
                    bend += move * (self.trial_gradient[j] - self.ahead_gradient[j])
                    uphill -= move * (self.trial[j] - self.x[j])
                    largest = max(largest, fabs(move))
                is_solved = self.curvature * largest <= goal
                if bend > self.curvature * square and not is_solved:
                    self.curvature *= STIFFENING
                    continue
                age = 0 if uphill > 0 else age + 1
                self.accept(age / (age + 3))
                if bend < self.curvature * square / 2:
                    self.curvature *= RELAXATION
        return is_solved

    cdef int try_step(self) except -1 nogil:
        cdef Py_ssize_t j, nonzero
        cdef double step = 1 / self.curvature
        for j in range(self.size):
            self.trial[j] = self.ahead[j] - step * self.ahead_gradient[j]
        self.shrinkage.apply(&self.trial[0], step)
        nonzero = self.differentiate(&self.trial[0], &self.trial_gradient[0])
        self.steps += 1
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
            gradient[j] = self.linear[j]
            self.support[count] = j
            count += x[j] != 0  # A branch here would be mispredicted.
        self.hessian.add_each(count, &self.support[0], x, 1.0, gradient)
        return count
