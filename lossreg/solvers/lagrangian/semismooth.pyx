"""Semismooth Newton steps for ``minimize theta' H theta / 2 + linear @ theta + sum of e_i(z_i)``.

Here z is ``A @ theta`` followed by ``theta`` itself, and each e_i is the Moreau envelope of a
piecewise quadratic function. The sum is piecewise quadratic, so a full step that leaves every
element on its piece ends at the minimum, but for its damping. The last rows may be under terms
without pieces instead, and have shifts.
"""

import numpy as np

from lossreg.solvers.linalg.columns import columns_of

cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, NAN, fabs, sqrt
from libc.string cimport memcpy, memset
from scipy.linalg.cython_blas cimport dsyrk

from lossreg.solvers.deadline cimport Deadline
from lossreg.solvers.lagrangian.envelope_line cimport EnvelopeLine
from lossreg.solvers.lagrangian.envelopes cimport (
    Envelope,
    Envelopes,
    GroupEnvelopes,
    Piece,
    envelope,
    jump_after,
)
from lossreg.solvers.lagrangian.without_pieces cimport Size, WithoutPieces
from lossreg.solvers.linalg.cholesky cimport Cholesky
from lossreg.solvers.linalg.columns cimport Columns, DenseColumns, SparseColumns
from lossreg.solvers.linalg.storage cimport Storage
from lossreg.solvers.linalg.vectors cimport axpy, clear, copy, dot, l1_norm, scale_by, weighted_axpy
from lossreg.solvers.line_search cimport Search
from lossreg.solvers.model_solver cimport ModelSolver

include "crossings.pxi"
include "dense_gram.pxi"
include "equations.pxi"
include "dense_equations.pxi"
include "banded_equations.pxi"

cdef double FIRST_REACH = 30  # The first trial moves no element by more than so many widths.
cdef double FLAT = 1e-4  # A length is exact if it leaves this share of the slope.
cdef double SLOW_STEP = 0.1  # A full step that leaves this share of the error has been held back.
cdef Py_ssize_t MOST_KINK_STEPS = 30  # In one descent. After them, every step lowers the value.
cdef Py_ssize_t MOST_HOLDING_ROUNDS = 20, LONGEST_PAUSE = 100
cdef double ELEMENT_OPERATIONS = 100  # About what one element costs in one step.


@cython.final
cdef class SemismoothNewton:
    """Only the entries ``movable`` of ``theta`` change. The caller writes into ``linear``.

    The equations are dense, unless they are given as a ``Band``.
    """

    cdef readonly object point  # The current theta.
    cdef readonly object linear
    cdef Columns columns
    cdef Envelopes functions
    cdef WithoutPieces others
    cdef Deadline deadline
    cdef EnvelopeLine line
    cdef Py_ssize_t n_rows, size, n_movable
    cdef const Py_ssize_t[::1] movable  # Their indices, followed by those of the others.
    cdef double[::1] linear_view
    cdef double[::1] z, move, distances  # One entry for each element.
    cdef double* slopes
    cdef double* curvatures
    cdef double[::1] gradient, solved
    cdef double[::1] newton_move, held_gradient
    cdef double[::1] smooth_gradient, smooth_change  # Of the quadratic, and its change in the move.
    cdef Equations equations
    cdef Py_ssize_t steps  # Of the last descent.
    cdef Py_ssize_t kink_steps  # Those of them that stopped elements at their kinks.
    cdef Py_ssize_t pause, wait  # The steps between two tries of that, and those until the next.
    cdef bint is_held_back  # Whether the damping kept the last step from cutting the error.

    def __init__(
        self, A, WithoutPieces others not None, movable, Deadline deadline not None, band=None
    ):
        cdef Envelopes functions = others.elements
        self.columns = columns_of(A)
        self.n_rows, self.size = A.shape
        if not len(movable) == self.size > 0 or functions.count != self.n_rows + self.size:
            raise ValueError("Each row and each column needs one function.")
        if others.end != self.n_rows:
            raise ValueError("The terms without pieces must have the last rows.")
        self.others = others
        self.functions = functions
        self.deadline = deadline
        self.n_movable = np.count_nonzero(movable)
        order = np.flatnonzero(movable) if band is None else band.order
        self.movable = np.append(order, np.flatnonzero(np.logical_not(movable)))
        self.linear = np.zeros(self.size)
        self.linear_view = self.linear
        z = np.zeros(functions.count)
        self.z = z
        self.point = z[self.n_rows :]
        move = np.zeros(functions.count)
        self.move = move
        self.line = EnvelopeLine(functions, others, z, move)
        self.distances = np.empty(functions.count)
        if band is None:
            self.equations = DenseEquations(A, self.columns, others, order, deadline)
        else:
            self.equations = BandedEquations(band, others, deadline)
        self.slopes = self.equations.slopes
        self.curvatures = self.equations.curvatures
        self.gradient = np.zeros(self.size)
        self.newton_move = np.empty(functions.count)
        self.held_gradient = np.zeros(self.size)
        self.smooth_gradient = np.empty(self.size)
        self.smooth_change = np.empty(self.size)
        self.solved = np.empty(self.size)

    def move_to(self, const double[::1] theta):
        if theta.shape[0] != self.size:
            raise ValueError("The point does not match the columns.")
        self.start_at(&theta[0])

    def minimize(
        self, double width, double damping, double limit, Py_ssize_t most_steps, double goal
    ):
        """Minimize at fixed multipliers, and update them. It stops if ``theta`` passes ``limit``.

        Returns the greatest distance of an element from its proximal point.
        """
        cdef double distance
        with nogil:
            self.descend(width, damping, limit, most_steps, goal)
            distance = self.update_multipliers()
        return distance

    cdef void start_at(self, const double* theta) noexcept nogil:
        clear(self.others.first, &self.z[0])
        copy(self.n_rows - self.others.first, self.others.shifts, &self.z[self.others.first])
        memcpy(&self.z[self.n_rows], theta, self.size * sizeof(double))
        self.columns.add_each(self.size, &self.movable[0], theta, 1.0, &self.z[0])

    cdef void snap(self, double* point) noexcept nogil:
        """The point, with each entry that is within the zone of a kink put exactly there."""
        cdef Py_ssize_t i, j, place
        for j in range(self.size):
            i = self.n_rows + j
            place = self.line.low_places[i]
            point[j] = self.z[i]
            if place % 2 == 1:
                point[j] = self.functions.pieces[i * self.functions.length + place // 2].end

    cdef bint descend(
        self, double width, double damping, double limit, Py_ssize_t most_steps, double goal
    ) except -1 nogil:
        """Newton steps, which leave the derivatives of the last point.

        Returns False if the time or the ``limit`` ended them.
        """
        cdef double decrease, length, before, error
        cdef bint stops_at_kinks
        memcpy(&self.smooth_gradient[0], &self.linear_view[0], self.size * sizeof(double))
        self.equations.add_hessian_times(&self.z[self.n_rows], &self.smooth_gradient[0])
        self.differentiate()
        error = largest(self.size, &self.gradient[0])
        self.steps = self.kink_steps = 0
        while self.steps < most_steps:
            self.steps += 1
            if self.deadline.spend(self.step_operations()) or not self.equations.factorize(damping):
                return False
            decrease = self.solve(&self.gradient[0])
            if not decrease > 0:
                break
            stops_at_kinks = self.stop_at_kinks(damping)
            length = 1.0 if stops_at_kinks else self.step_length(decrease, width, limit)
            self.advance(length)
            self.differentiate()
            if self.largest_entry() > limit:
                return False
            before = error
            error = largest(self.size, &self.gradient[0])
            if error <= max(goal, self.rounding()):
                self.is_held_back = False
                break
            if stops_at_kinks:
                self.is_held_back = False
                continue
            if self.others.is_curved and error > SLOW_STEP * before:
                self.equations.forget_factor()
            self.is_held_back = length == 1 and error > SLOW_STEP * before and not self.is_held_back
            if length == 1 and not self.others.is_curved and not self.is_held_back:
                break
        return True

    cdef inline double largest_entry(self) noexcept nogil:
        return largest(self.size, &self.z[self.n_rows])

    cdef double rounding(self) noexcept nogil:
        """The error in an entry of the gradient, where the entries of A are of order 1."""
        cdef double of_rows = l1_norm(self.n_rows, self.slopes)
        return DBL_EPSILON * (of_rows + 4 * largest(self.size, &self.linear_view[0]))

    cdef void differentiate(self) noexcept nogil:
        """Each element's derivatives, and the gradient in the movable entries."""
        cdef Envelope found
        cdef Py_ssize_t i
        for i in range(self.functions.count):
            found = envelope(self.functions, i, self.z[i], 0.0)
            self.slopes[i] = found.slope
            self.curvatures[i] = found.curvature
            self.line.low_places[i] = found.place
        self.others.differentiate(&self.z[0], self.slopes, self.curvatures)
        self.find_gradient(&self.gradient[0])

    cdef void find_gradient(self, double* gradient) noexcept nogil:
        cdef Py_ssize_t j, k
        self.columns.dot_each(self.n_movable, &self.movable[0], self.slopes, 1.0, gradient)
        for k in range(self.n_movable):
            j = self.movable[k]
            gradient[j] += self.smooth_gradient[j] + self.slopes[self.n_rows + j]

    cdef double solve(self, const double* gradient) noexcept nogil:
        """Put the Newton move for this gradient in ``move``. Returns how fast the value falls."""
        cdef double* theta_move = &self.move[self.n_rows]
        cdef Py_ssize_t k
        for k in range(self.n_movable):
            self.solved[k] = -gradient[self.movable[k]]
        self.equations.solve(&self.solved[0])
        for k in range(self.n_movable):
            theta_move[self.movable[k]] = self.solved[k]
        clear(self.n_rows, &self.move[0])
        self.columns.add_each(self.n_movable, &self.movable[0], theta_move, 1.0, &self.move[0])
        return -dot(self.size, &self.gradient[0], theta_move)

    cdef bint stop_at_kinks(self, double damping) except -1 nogil:
        """Whether a move that holds the crossing elements on their kinks replaces Newton's.

        A line search leaves one element on its kink, and this move leaves many, as in a primal-dual
        active-set method. Each failure makes the pause before the next try longer.
        """
        cdef Py_ssize_t rounds = 0
        cdef bint falls = False
        self.wait -= 1
        if self.wait >= 0 or self.kink_steps == MOST_KINK_STEPS or not self.equations.has_hessian:
            return False
        if hold_crossings(self.line, self.slopes, self.curvatures) <= 1:
            return False
        copy(self.functions.count, &self.move[0], &self.newton_move[0])
        while rounds < MOST_HOLDING_ROUNDS and self.equations.factorize(damping):
            rounds += 1
            self.find_gradient(&self.held_gradient[0])
            falls = self.solve(&self.held_gradient[0]) > 0
            if hold_crossings(self.line, self.slopes, self.curvatures) == 0:
                break
        if falls:  # The midpoint rule estimates the change in the value.
            self.begin_line(False)
            falls = self.line.slope(0.25) + self.line.slope(0.75) < 0
        if falls:
            self.kink_steps += 1
            self.pause //= 2
        else:
            self.wait = self.pause = min(2 * self.pause + rounds, LONGEST_PAUSE)
            copy(self.functions.count, &self.newton_move[0], &self.move[0])
        return falls

    cdef double step_length(self, double decrease, double width, double limit) except -1 nogil:
        """The line includes the damping, unless that has just held a step back.

        A step far beyond Newton's own would magnify the errors of the elements within their zones.
        """
        cdef double speed = largest(self.functions.count, &self.move[0])
        cdef double first = 1
        if not self.equations.has_hessian:  # Beyond the zones, the step has seen no curvature.
            first = min(1.0, FIRST_REACH * width / speed)
        self.begin_line(not self.is_held_back)
        return self.line.minimum(
            Search(-decrease, first, 0.0, limit / speed, FLAT * decrease, 4 * DBL_EPSILON)
        )

    cdef void begin_line(self, bint is_damped) noexcept nogil:
        cdef const double* theta_move = &self.move[self.n_rows]
        cdef Py_ssize_t k
        clear(self.size, &self.smooth_change[0])
        self.equations.add_hessian_times(theta_move, &self.smooth_change[0])
        cdef double bend = dot(self.size, &self.smooth_change[0], theta_move)
        if is_damped:
            for k in range(self.n_movable):
                bend += self.equations.least_pivots[k] * theta_move[self.movable[k]] ** 2
        self.line.begin(dot(self.size, &self.smooth_gradient[0], theta_move), bend)

    cdef void advance(self, double length) noexcept nogil:
        """The envelopes depend on ``z + step * u``, so u takes up what rounding drops from z.

        Within a zone, that error would otherwise come back in the slope, divided by the step.
        """
        cdef double* u = self.functions.u
        cdef double change, moved
        cdef Py_ssize_t i
        axpy(self.size, length, &self.smooth_change[0], &self.smooth_gradient[0])
        for i in range(self.functions.count):
            change = length * self.move[i]
            moved = self.z[i] + change
            u[i] += (change - (moved - self.z[i])) / self.functions.step[i]
            self.z[i] = moved

    cdef double update_multipliers(self) noexcept nogil:
        """Returns the greatest of the elements' distances from their proximal points."""
        cdef double distance = 0
        cdef Py_ssize_t i
        for i in range(self.functions.count):
            self.distances[i] = self.functions.step[i] * fabs(self.slopes[i] - self.functions.u[i])
            distance = max(distance, self.distances[i])
            self.functions.u[i] = self.slopes[i]
        return distance

    cdef double step_operations(self) noexcept nogil:
        cdef double of_rows = 4 * self.columns.mean_entries * self.size
        cdef double products = of_rows + self.equations.product_operations
        return products + ELEMENT_OPERATIONS * self.functions.count


cdef double largest(Py_ssize_t count, const double* values) noexcept nogil:
    """The greatest size, or infinity if there is a NaN."""
    cdef double size = 0
    cdef Py_ssize_t i
    for i in range(count):
        if values[i] != values[i]:
            return INFINITY
        size = max(size, fabs(values[i]))
    return size


include "multiplier_models.pxi"
