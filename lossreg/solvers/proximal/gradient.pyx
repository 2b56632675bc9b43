"""Accelerated proximal gradient steps for ``minimize x'Hx / 2 + linear @ x + g(x)``.

The step size follows the curvature along each step, and the momentum restarts when it points
uphill. Lengths are in the metric of g's proximal operator.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY, fabs
from libc.string cimport memcpy

from lossreg.solvers.deadline cimport Deadline
from lossreg.solvers.linalg.columns cimport Columns, DenseColumns
from lossreg.solvers.model_solver cimport ModelSolver
from lossreg.solvers.proximal.operators cimport Operator

cdef double STIFFENING = 1.5  # The factor on the curvature after a step that was too long.
cdef double RELAXATION = 0.9  # The same after one that was less than half as long as it could be.
cdef double ENTRY_OPERATIONS = 50  # About what a step costs for each entry, besides the product.


@cython.final
cdef class ProximalGradient(ModelSolver):
    """Each step starts from a point ahead of x, by the momentum."""

    cdef Operator operator
    cdef Py_ssize_t most_steps  # For one model.
    cdef Columns hessian
    cdef double* entries
    cdef Deadline deadline
    cdef const double* linear
    cdef double* x
    cdef double* gradient
    cdef double* ahead
    cdef double* ahead_gradient
    cdef double* pull
    cdef double* trial
    cdef double* trial_gradient
    cdef Py_ssize_t* support
    cdef double curvature  # The step size is 1 over this.

    def __init__(
        self, Operator operator not None, Py_ssize_t most_steps, Deadline deadline not None
    ):
        size = self.size = operator.size
        self.operator = operator
        self.most_steps = most_steps
        hessian = np.zeros((size, size))
        self.entries = <double*> self.keep(hessian)
        self.hessian = DenseColumns(hessian.T)
        self.deadline = deadline
        self.x = self.new_doubles(size)
        self.gradient = self.new_doubles(size)
        self.ahead = self.new_doubles(size)
        self.ahead_gradient = self.new_doubles(size)
        self.pull = self.new_doubles(size)
        self.trial = self.new_doubles(size)
        self.trial_gradient = self.new_doubles(size)
        self.support = self.new_indices(size)

    cdef int move_to(self, const double* theta) except -1 nogil:
        memcpy(self.x, theta, self.size * sizeof(double))
        return 0

    cdef int set_lam(self, double lam) except -1 nogil:
        self.operator.set_lam(lam)
        return 0

    cdef int set_hessian(self, const double* entries, Py_ssize_t stride) except -1 nogil:
        cdef Py_ssize_t j
        for j in range(self.size):
            memcpy(self.entries + j * self.size, entries + j * stride, self.size * sizeof(double))
        return 0

    cdef double minimize(self, const double* linear, double goal, double* theta) except -1 nogil:
        cdef Py_ssize_t j
        cdef double diagonal
        self.linear = linear
        self.curvature = 0
        for j in range(self.size):
            diagonal = self.entries[j * self.size + j]
            self.curvature = max(self.curvature, diagonal / self.operator.metric[j])
        self.curvature = self.curvature or 1.0
        self.differentiate(self.x, self.gradient)
        memcpy(self.ahead, self.x, self.size * sizeof(double))
        memcpy(self.ahead_gradient, self.gradient, self.size * sizeof(double))
        cdef double error = self.descend(goal)
        memcpy(theta, self.x, self.size * sizeof(double))
        return error

    cdef double descend(self, double goal) except -1 nogil:
        """Step until no entry of the KKT error exceeds ``goal``. Returns the greatest.

        A step's end has the subgradient ``-ahead_gradient - stiffness * move``.
        """
        cdef double move, force, change, square, bend, uphill, largest, age = 0
        cdef bint is_solved
        cdef Py_ssize_t j
        for _ in range(self.most_steps):
            if self.try_step():
                break
            square = bend = uphill = largest = 0
            for j in range(self.size):
                move = self.trial[j] - self.ahead[j]
                force = self.operator.stiffness[j] * move
                square += force * move
                change = self.trial_gradient[j] - self.ahead_gradient[j]
                bend += move * change
                uphill -= force * (self.trial[j] - self.x[j])
                largest = max(largest, fabs(change - force))
            is_solved = largest <= goal
            if bend > square and not is_solved:
                self.curvature *= STIFFENING
                continue
            age = 0 if uphill > 0 else age + 1
            self.accept(age / (age + 3))
            if is_solved:
                return largest
            if bend < square / 2:
                self.curvature *= RELAXATION
        return INFINITY

    cdef int try_step(self) except -1 nogil:
        """Returns whether the time is up."""
        cdef Py_ssize_t j, nonzero
        self.operator.set_stiffness(self.curvature)
        for j in range(self.size):
            self.pull[j] = self.operator.stiffness[j] * self.ahead[j] - self.ahead_gradient[j]
        self.operator.apply(self.pull, self.trial)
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
            gradient[j] = self.linear[j]
            self.support[count] = j
            count += x[j] != 0  # A branch here would be mispredicted.
        self.hessian.add_each(count, self.support, x, 1.0, gradient)
        return count
