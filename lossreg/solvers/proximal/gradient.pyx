"""Accelerated proximal gradient steps for ``minimize x'Hx / 2 + linear @ x + g(x)``.

The step size follows the curvature along each step, and the momentum restarts when it points
uphill. Lengths are in the metric of g's proximal operator. The steps find the solution's face long
before they converge on it, so now and then a Newton step on the face takes the momentum's place.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY, fabs

from lossreg.solvers.deadline cimport Deadline
from lossreg.solvers.linalg.cholesky cimport Cholesky
from lossreg.solvers.linalg.columns cimport Columns, DenseColumns
from lossreg.solvers.linalg.storage cimport Storage
from lossreg.solvers.linalg.vectors cimport clear, copy
from lossreg.solvers.model_solver cimport ModelSolver
from lossreg.solvers.proximal.operators cimport Operator, add_column, column_dot

include "face_newton.pxi"

# A Newton step is tried after so many steps, and one more for each so many free directions.
cdef Py_ssize_t LEAST_WAIT = 6, DIRECTIONS_PER_STEP = 8
cdef int NEWTON_TRIALS = 6
cdef double SHORTENING = 3  # Of Newton's move, after each trial that fails.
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
    cdef FaceNewton newton
    cdef Deadline deadline
    cdef const double* linear
    cdef double* x
    cdef double* gradient
    cdef double* ahead
    cdef double* ahead_gradient
    cdef double* pull
    cdef double* error  # The KKT error at x.
    cdef double* move  # Newton's.
    cdef double* start  # A point along that move.
    cdef double* start_gradient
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
        self.newton = FaceNewton(operator, self.hessian)
        self.deadline = deadline
        self.start = self.new_doubles(size)
        self.start_gradient = self.new_doubles(size)
        self.error = self.new_doubles(size)
        self.move = self.new_doubles(size)
        self.x = self.new_doubles(size)
        self.gradient = self.new_doubles(size)
        self.ahead = self.new_doubles(size)
        self.ahead_gradient = self.new_doubles(size)
        self.pull = self.new_doubles(size)
        self.trial = self.new_doubles(size)
        self.trial_gradient = self.new_doubles(size)
        self.support = self.new_indices(size)

    cdef int move_to(self, const double* theta) except -1 nogil:
        copy(self.size, theta, self.x)
        return 0

    cdef int set_lam(self, double lam) except -1 nogil:
        self.operator.set_lam(lam)
        return 0

    cdef int set_hessian(self, const double* entries, Py_ssize_t stride) except -1 nogil:
        cdef Py_ssize_t j
        for j in range(self.size):
            copy(self.size, entries + j * stride, self.entries + j * self.size)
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
        copy(self.size, self.x, self.ahead)
        copy(self.size, self.gradient, self.ahead_gradient)
        cdef double error = self.descend(goal)
        copy(self.size, self.x, theta)
        return error

    cdef double descend(self, double goal) except -1 nogil:
        """Step until no entry of the KKT error exceeds ``goal``. Returns the greatest.

        A step's end has the subgradient ``-ahead_gradient - stiffness * move``.
        """
        cdef double move, force, change, square, bend, uphill, largest, age = 0
        cdef bint is_solved
        cdef Py_ssize_t j, wait = LEAST_WAIT
        for _ in range(self.most_steps):
            if self.try_step(self.ahead, self.ahead_gradient):
                break
            square = bend = uphill = largest = 0
            for j in range(self.size):
                move = self.trial[j] - self.ahead[j]
                force = self.operator.stiffness[j] * move
                square += force * move
                change = self.trial_gradient[j] - self.ahead_gradient[j]
                bend += move * change
                uphill -= force * (self.trial[j] - self.x[j])
                self.error[j] = change - force
                largest = max(largest, fabs(self.error[j]))
            is_solved = largest <= goal
            if bend > square and not is_solved:
                self.curvature *= STIFFENING
                continue
            age = 0 if uphill > 0 else age + 1
            self.accept(age / (age + 3))
            if is_solved:
                return largest
            wait -= 1
            if wait == 0:
                age = 0 if self.try_newton_step() else age
                wait = LEAST_WAIT + self.operator.rank // DIRECTIONS_PER_STEP
            if bend < square / 2:
                self.curvature *= RELAXATION
        return INFINITY

    cdef int try_newton_step(self) except -1 nogil:
        """Move x to the proximal step from a point along Newton's move, if that is lower."""
        cdef Py_ssize_t j
        cdef double change, length = 1
        self.newton.find_move(self.x, self.error, self.move)
        self.deadline.spend(<double> self.operator.rank ** 3 / 3)
        for j in range(self.size):
            self.start[j] = self.x[j] + self.move[j]
        self.differentiate(self.start, self.start_gradient)
        for _ in range(NEWTON_TRIALS):
            self.try_step(self.start, self.start_gradient)
            if self.greatest_rise() < 0:
                self.accept(0.0)
                return True
            length /= SHORTENING
            for j in range(self.size):
                self.start[j] = self.x[j] + length * self.move[j]
                change = (self.start_gradient[j] - self.gradient[j]) / SHORTENING
                self.start_gradient[j] = self.gradient[j] + change
        return False

    cdef double greatest_rise(self) noexcept nogil:
        """Of the objective, from x to the end of a step from ``start``.

        By convexity, g rises by at most its subgradient at that end times the whole move.
        """
        cdef Py_ssize_t j
        cdef double slope, rise = 0
        for j in range(self.size):
            slope = self.operator.stiffness[j] * (self.start[j] - self.trial[j])
            slope += (self.gradient[j] + self.trial_gradient[j]) / 2 - self.start_gradient[j]
            rise += slope * (self.trial[j] - self.x[j])
        return rise

    cdef int try_step(self, const double* start, const double* gradient) except -1 nogil:
        """Returns whether the time is up."""
        cdef Py_ssize_t j, nonzero
        self.operator.set_stiffness(self.curvature)
        for j in range(self.size):
            self.pull[j] = self.operator.stiffness[j] * start[j] - gradient[j]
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
