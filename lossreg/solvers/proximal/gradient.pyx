"""Accelerated proximal gradient steps for ``minimize x'Hx / 2 + linear @ x + g(x)``.

The step size follows the curvature along each step, and the momentum restarts when it points
uphill. Lengths are in the metric of g's proximal operator. The steps find the solution's face long
before they converge on it, so now and then a Newton step on the face takes the momentum's place.
"""

import numpy as np

cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, NAN, fabs, isnan, sqrt

from lossreg.solvers.deadline cimport Deadline
from lossreg.solvers.linalg.cholesky cimport Cholesky
from lossreg.solvers.linalg.columns cimport Columns, DenseColumns
from lossreg.solvers.linalg.storage cimport Storage
from lossreg.solvers.linalg.vectors cimport axpy, axpy4, clear, copy, dot, dot4, l1_norm, scale_by
from lossreg.solvers.model_solver cimport ModelSolver
from lossreg.solvers.proximal.operators cimport Limit, Operator, add_column, column_dot

include "face_newton.pxi"
include "prediction.pxi"

# A Newton step is tried after so many steps, and one more for each so many free directions.
cdef Py_ssize_t LEAST_WAIT = 6, DIRECTIONS_PER_STEP = 8
cdef Py_ssize_t SHORT_WAIT = 2
# A model's first one waits a step longer for each so many limits that recent ones have met.
cdef double LIMITS_PER_STEP = 7, MEMORY = 0.7  # Each model keeps this share of their count.
cdef int NEWTON_TRIALS = 2
cdef double FAR = 1e3  # After a longer move, relative to x, rounding would hide a rise in value.
cdef double SHORTENING = 3  # Of Newton's move, after each trial that fails.
cdef double STIFFENING = 1.5  # The factor on the curvature after a step that was too long.
cdef double RELAXATION = 0.9  # The same after one that was less than half as long as it could be.
cdef double ROUNDING_MARGIN = 8
cdef Py_ssize_t MOST_STEPS_AT_ROUNDING = 50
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
    cdef double least_curvature  # H's least eigenvalue. It is NaN until it is needed.
    cdef double lam, lam_before
    cdef double* x_before  # The solution at ``lam_before``.
    cdef double limits_met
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
        self.newton = FaceNewton(operator, self.hessian, deadline)
        self.deadline = deadline
        self.start = self.new_doubles(size)
        self.start_gradient = self.new_doubles(size)
        self.error = self.new_doubles(size)
        self.move = self.new_doubles(size)
        self.x = self.new_doubles(size)
        self.x_before = self.new_doubles(size)
        self.gradient = self.new_doubles(size)
        self.ahead = self.new_doubles(size)
        self.ahead_gradient = self.new_doubles(size)
        self.pull = self.new_doubles(size)
        self.trial = self.new_doubles(size)
        self.trial_gradient = self.new_doubles(size)
        self.support = self.new_indices(size)

    def set_multiplier(self, double multiplier):
        self.operator.set_multiplier(multiplier)

    cdef int move_to(self, const double* theta) except -1 nogil:
        copy(self.size, theta, self.x)
        self.lam = self.lam_before = NAN
        return 0

    cdef int set_lam(self, double lam) except -1 nogil:
        """The start goes on along the line through the last two solutions."""
        if lam == self.lam:
            return 0
        cdef double share = predicted_share(lam, self.lam, self.lam_before)
        extrapolate(self.size, share, self.x, self.x_before)
        self.lam_before = self.lam
        self.lam = lam
        self.operator.set_lam(lam)
        return 0

    cdef int set_hessian(self, const double* entries, Py_ssize_t stride) except -1 nogil:
        cdef Py_ssize_t j
        for j in range(self.size):
            copy(self.size, entries + j * stride, self.entries + j * self.size)
        self.least_curvature = NAN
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
        self.restart()
        cdef double error = self.descend(goal)
        copy(self.size, self.x, theta)
        return error

    cdef double descend(self, double goal) except -1 nogil:
        """Step until no entry of the KKT error exceeds ``goal``. Returns the greatest.

        A step's end has the subgradient ``-ahead_gradient - stiffness * move``.
        """
        cdef double move, force, change, square, bend, uphill, largest, rounding, age = 0
        cdef bint is_solved
        cdef Py_ssize_t j, steps_at_rounding = 0
        cdef Py_ssize_t wait = LEAST_WAIT + <Py_ssize_t> (self.limits_met / LIMITS_PER_STEP)
        self.limits_met *= MEMORY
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
            rounding = self.rounding()
            if goal < largest <= ROUNDING_MARGIN * rounding:
                largest = min(largest, self.error_by_curvature(rounding))
                steps_at_rounding += 1
            is_solved = largest <= goal
            if bend > square and not is_solved:
                self.curvature *= STIFFENING
                continue
            age = 0 if uphill > 0 else age + 1
            self.accept(age / (age + 3))
            if is_solved:
                return largest
            if steps_at_rounding > MOST_STEPS_AT_ROUNDING:
                break
            wait -= 1
            if wait == 0:
                wait = self.take_newton_step()
                age = 0
            if bend < square / 2:
                self.curvature *= RELAXATION
        return INFINITY

    cdef double rounding(self) noexcept nogil:
        """The length of the error that rounding the step's pull leaves in its subgradient."""
        return DBL_EPSILON * sqrt(dot(self.size, self.pull, self.pull))

    cdef double error_by_curvature(self, double rounding) except -1 nogil:
        """The KKT error that would bound the gap as well as strong convexity does.

        The one bound is the error times the distance to the solution. The other is its square
        over twice H's least eigenvalue, which is far less for huge coefficients.
        """
        if isnan(self.least_curvature):
            self.find_least_curvature()
        cdef double length = sqrt(dot(self.size, self.error, self.error)) + rounding
        return length**2 / (2 * self.least_curvature * (1 + l1_norm(self.size, self.trial)))

    cdef int find_least_curvature(self) except -1 with gil:
        values = np.linalg.eigvalsh(np.asarray(<double[: self.size, : self.size]> self.entries))
        noise = ROUNDING_MARGIN * DBL_EPSILON * values[self.size - 1]
        self.least_curvature = max(values[0] - noise, 0.0)
        return 0

    cdef Py_ssize_t take_newton_step(self) except -1 nogil:
        """Returns the number of gradient steps to take before the next.

        Nearly dependent columns take Newton's move far beyond the face. If g is quadratic there,
        the move is then kept within, and gradient steps serve only to leave the right limits.
        """
        self.newton.find_move(self.x, self.error, self.move)
        self.deadline.spend(<double> self.operator.rank ** 3 / 3)
        cdef bint has_moved = self.try_free_move()
        if has_moved and not self.operator.has_flat_faces:
            return SHORT_WAIT  # One Newton step does not reach the minimum on a curved face.
        if has_moved or not self.operator.has_flat_faces:
            return LEAST_WAIT + self.operator.rank // DIRECTIONS_PER_STEP
        self.newton.descend_within_face(self.x, self.move)
        self.limits_met += self.newton.normal_count
        self.restart()
        return SHORT_WAIT

    cdef int try_free_move(self) except -1 nogil:
        """Move x to the proximal step from a point along Newton's move, if that is lower."""
        cdef Py_ssize_t j
        cdef double change, length = 1
        if not l1_norm(self.size, self.move) < FAR * (1 + l1_norm(self.size, self.x)):
            return False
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

    cdef void restart(self) noexcept nogil:
        """The next step starts from x, without momentum."""
        self.differentiate(self.x, self.gradient)
        copy(self.size, self.x, self.ahead)
        copy(self.size, self.gradient, self.ahead_gradient)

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
