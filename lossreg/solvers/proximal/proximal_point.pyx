"""The proximal point method for ``minimize h(A @ theta) + g(theta)``, where h is a sum over rows.

The KKT conditions are that some subgradient u of h makes ``-A' u`` a subgradient of g. Each step
adds to the objective a squared distance from the last point, which is its centre. A row with a kink
or a bound also gets one on its multiplier, as in the method of multipliers. All these terms are
proportional to one ``damping``, which falls from step to step, so that the steps converge ever
faster. A step's equations have no more unknowns than A has rows, so this suits wide data.
"""

import numpy as np

cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, NAN, fabs, isfinite, isnan, sqrt
from scipy.linalg.cython_blas cimport dsyrk

from lossreg.solvers.deadline cimport Deadline
from lossreg.solvers.lagrangian.envelopes cimport Piece
from lossreg.solvers.line_search cimport Line, Search
from lossreg.solvers.linalg.cholesky cimport Cholesky
from lossreg.solvers.linalg.columns cimport Columns
from lossreg.solvers.linalg.storage cimport Storage, array_of
from lossreg.solvers.linalg.vectors cimport (
    axpy,
    clear,
    copy,
    dot,
    l1_norm,
    weighted_axpy,
    weighted_dot,
)
from lossreg.solvers.model_solver cimport ModelSolver
from lossreg.solvers.proximal.operators cimport Operator, piece_at

include "row_products.pxi"
include "equations.pxi"
include "dual_newton.pxi"
include "prediction.pxi"

cdef int MOST_STEPS = 200
cdef double COLD_DAMPING = 1.0, WARM_DAMPING = 0.05, LEAST_DAMPING = 1e-12, MOST_DAMPING = 1e8
# The first step at a lam should take about so many Newton steps. Its damping adapts to that.
cdef double USUAL_FIRST_STEPS = 1.5, ADAPTATION = 3, LEAST_WARM_DAMPING = 1e-6
cdef double ROW_DAMPING = 0.3  # The rows' stiffness, for a damping of 1 and a weight of 1.
# The factor on the damping after an easy step. Where the loss has kinks, faces change more often.
cdef double SMOOTH_EASING = 0.03, KINKED_EASING = 0.2, GENTLEST_EASING = 0.3
cdef double HARD_STEP = 5  # After so many Newton steps, the factor is the root of that.
cdef double STIFFENING = 30  # The factor after a step that rounding or a poor model has spoilt.


@cython.final
cdef class ProximalPoint(ModelSolver):
    """The first ``loss_rows`` rows are the loss, and the others are constraints.

    If the loss is not made of pieces, ``derivatives`` gives its gradient and its curvatures. Each
    step then has the quadratic model of it at the centre, as in Levenberg and Marquardt's method.
    """

    cdef DualNewton step
    cdef Operator rows, penalty
    cdef Py_ssize_t row_count, loss_rows
    cdef object derivatives
    cdef const Py_ssize_t* has_kink  # For each row.
    cdef bint is_loss_kinked
    cdef double scale, slack
    cdef double damping, lam, lam_before
    cdef double warm_damping  # That of the first step at the next lam.
    cdef double* theta_before
    cdef double* u_before
    cdef double* force  # That of the last step's proximal term on theta.
    cdef double* row_force
    cdef double* subgradient  # Of each row's function, at the last point.
    cdef double* room

    def __init__(
        self, Columns matrix not None, Operator rows not None, Operator penalty not None, linear,
        weight, has_kink, Py_ssize_t loss_rows, derivatives, double slack,
        Deadline deadline not None,
    ):
        """The objective also has the term ``linear @ theta``.

        ``weight`` is the usual size of each multiplier. A constraint may be off by ``slack``.
        """
        self.step = DualNewton(matrix, rows, penalty, linear, deadline)
        self.rows = rows
        self.penalty = penalty
        self.size = penalty.size
        self.row_count = rows.size
        if not 0 < loss_rows <= rows.size:
            raise ValueError("The loss must have some of the rows.")
        self.loss_rows = loss_rows
        self.derivatives = derivatives
        self.includes_loss = True
        rows.metric = rows.keep_doubles(weight, rows.size)
        self.has_kink = self.keep_indices(has_kink, rows.size, 2)
        self.is_loss_kinked = has_kink[:loss_rows].any()
        self.scale = weight[:loss_rows].sum()
        self.slack = slack
        self.warm_damping = WARM_DAMPING
        self.theta_before = self.new_doubles(self.size)
        self.u_before = self.new_doubles(rows.size)
        self.force = self.new_doubles(self.size)
        self.row_force = self.new_doubles(rows.size)
        self.subgradient = self.new_doubles(rows.size)
        self.room = self.new_doubles(rows.size)

    def multipliers(self):
        return array_of(self.row_count, self.subgradient)

    def set_multiplier(self, double multiplier):
        self.penalty.set_multiplier(multiplier)
        self.damping = self.warm_damping

    cdef int move_to(self, const double* theta) except -1 nogil:
        cdef Py_ssize_t i
        copy(self.size, theta, self.step.theta0)
        self.fit_centre()
        for i in range(self.row_count):
            self.step.u0[i] = self.row_slope(i, self.step.z0[i])
        self.lam = self.lam_before = NAN
        return 0

    cdef int set_lam(self, double lam) except -1 nogil:
        """The centre goes on along the line through the last two solutions."""
        cdef double share = predicted_share(lam, self.lam, self.lam_before)
        if lam == self.lam:
            return 0
        extrapolate(self.size, share, self.step.theta0, self.theta_before)
        extrapolate(self.row_count, share, self.step.u0, self.u_before)
        self.fit_centre()
        self.damping = COLD_DAMPING if isnan(self.lam) else self.warm_damping
        self.lam_before = self.lam
        self.lam = lam
        self.penalty.set_lam(lam)
        return 0

    cdef double minimize(self, const double* linear, double goal, double* theta) except -1 nogil:
        cdef double error = INFINITY
        cdef double easing = KINKED_EASING if self.is_loss_kinked else SMOOTH_EASING
        cdef bint has_forces = False, was_at_rounding = False
        for _ in range(MOST_STEPS):
            self.set_damping()
            if not has_forces:
                self.step.start_at_centre()
            elif not self.is_loss_kinked:  # With kinks, a step seldom stays on its face.
                self.step.predict(self.force, self.row_force)
            has_forces = self.step.descend() and self.does_model_hold()
            if self.damping == self.warm_damping:
                self.adapt_warm_damping()
            if self.step.deadline.expired or self.damping > MOST_DAMPING:
                break
            if not has_forces:  # Try an easier step, and go on more gently.
                self.damping *= STIFFENING
                easing = min(sqrt(easing), GENTLEST_EASING)
                continue
            error = self.kkt_error(goal)
            self.move_centre()
            # A stiffer step leaves less rounding error in theta, which a certificate would see.
            if error <= goal and (was_at_rounding or not self.step.is_at_rounding):
                break
            was_at_rounding = self.step.is_at_rounding
            self.damping = self.next_damping(easing)
        copy(self.size, self.step.theta0, theta)
        return error if error <= goal else INFINITY

    cdef void set_damping(self) noexcept nogil:
        cdef Py_ssize_t i, k
        cdef const Piece* pieces = self.rows.pieces
        cdef double curvature, size
        self.penalty.set_stiffness(self.damping * self.scale)
        self.rows.set_stiffness(self.damping * ROW_DAMPING)
        for i in range(self.row_count):
            if self.has_kink[i]:
                # A heavy penalty gives a constraint a multiplier far above its usual size.
                size = max(self.rows.metric[i], fabs(self.step.u0[i]))
                self.step.softness[i] = self.damping / size
                self.step.bends[i] = 1 / self.step.softness[i]
            else:
                curvature = 0
                for k in range(self.rows.length):
                    curvature = max(curvature, pieces[k].curvature)
                self.step.bends[i] = curvature + self.rows.stiffness[i]
            pieces += self.rows.length

    cdef void adapt_warm_damping(self) noexcept nogil:
        """It falls after an easy first step, and rises after a hard one."""
        cdef double factor = ADAPTATION ** min(self.step.steps / USUAL_FIRST_STEPS - 1, 1.0)
        self.warm_damping = min(max(factor * self.warm_damping, LEAST_WARM_DAMPING), COLD_DAMPING)

    cdef double next_damping(self, double easing) noexcept nogil:
        """A pull's rounding error moves theta in inverse proportion to the damping."""
        if self.step.is_at_rounding:
            return self.damping * STIFFENING
        return max(self.damping * easing ** (1 / (1 + self.step.steps / HARD_STEP)), LEAST_DAMPING)

    cdef int fit_centre(self) except -1 nogil:
        self.step.multiply(self.step.theta0, self.step.z0)
        if self.derivatives is not None:
            self.expand_at(self.step.z0)
        return 0

    cdef void move_centre(self) noexcept nogil:
        copy(self.size, self.step.theta, self.step.theta0)
        copy(self.row_count, self.step.z, self.step.z0)
        copy(self.row_count, self.step.u, self.step.u0)

    cdef inline double row_slope(self, Py_ssize_t i, double z) noexcept nogil:
        cdef const Piece* piece = piece_at(self.rows, i, z)
        return piece.curvature * z + piece.slope

    cdef int expand_at(self, const double* f) except -1 with gil:
        cdef Py_ssize_t i
        cdef const double[:] gradient, curvatures
        gradient, curvatures = self.derivatives(array_of(self.loss_rows, f))
        for i in range(self.loss_rows):
            self.rows.pieces[i].curvature = curvatures[i]
            self.rows.pieces[i].slope = gradient[i] - curvatures[i] * f[i]
        return 0

    cdef int does_model_hold(self) except -1 nogil:
        """Whether the loss bends at most twice as much as the step's model. If so, expand it anew.

        Otherwise the step may have raised the objective.
        """
        cdef Py_ssize_t i, j
        cdef const double* z = self.step.z
        cdef double move, excess = 0
        if self.derivatives is None:
            return True
        for i in range(self.loss_rows):
            self.room[i] = self.row_slope(i, z[i])
        self.expand_at(z)
        for i in range(self.loss_rows):
            move = z[i] - self.step.z0[i]
            excess += (self.row_slope(i, z[i]) - self.room[i] - self.step.bends[i] * move) * move
            excess -= PULL_ROUNDING * fabs(self.room[i] * move)
        for j in range(self.size):
            excess -= self.penalty.stiffness[j] * (self.step.theta[j] - self.step.theta0[j]) ** 2
        if excess <= 0:
            return True
        self.expand_at(self.step.z0)
        return False

    cdef double kkt_error(self, double goal) noexcept nogil:
        """The step leaves g the subgradient ``neg_gradient - force``, and each row one at z.

        Where ``A @ theta`` differs from z, that adds to the gap, and counts as a further error.
        An error that plainly exceeds the goal is returned as infinite, which saves a product.
        """
        cdef Py_ssize_t i, j
        cdef double f, z, error = 0, gap = 0
        for i in range(self.row_count):
            f = self.step.fitted[i]
            z = self.step.z[i]
            self.row_force[i] = self.rows.stiffness[i] * (z - self.step.z0[i])
            if self.has_kink[i]:
                self.subgradient[i] = self.step.u[i] - self.row_force[i]
            else:
                self.subgradient[i] = self.row_slope(i, z)
            gap += fabs((self.row_slope(i, f) - self.subgradient[i]) * (f - z))
            if not self.rows.lower[i] - self.slack <= f <= self.rows.upper[i] + self.slack:
                gap = INFINITY
            self.room[i] = self.subgradient[i] - self.step.u[i]
        for j in range(self.size):
            self.force[j] = self.penalty.stiffness[j] * (self.step.theta[j] - self.step.theta0[j])
            error = max(error, fabs(self.force[j]))
        gap /= 1 + l1_norm(self.size, self.step.theta)
        if not error + gap <= goal:
            return INFINITY
        self.step.multiply_transposed(self.room, self.step.change)
        for j in range(self.size):
            error = max(error, fabs(self.force[j] + self.step.change[j]))
        return error + gap
