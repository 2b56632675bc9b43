"""Semismooth Newton steps for ``minimize theta' H theta / 2 + linear @ theta + sum of e_i(z_i)``.

Here z is ``A @ theta`` followed by ``theta`` itself, and each e_i is the Moreau envelope of a
piecewise quadratic function. The sum is piecewise quadratic, so a full step that leaves every
element on its piece ends at the minimum. Some runs of the rows may be under group norms instead.
"""

import numpy as np

cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, sqrt
from libc.string cimport memcmp, memcpy, memset

from lossreg.solvers.deadline cimport Deadline
from lossreg.solvers.lagrangian.envelope_line cimport EnvelopeLine
from lossreg.solvers.lagrangian.envelopes cimport Envelope, Envelopes, GroupEnvelopes, envelope
from lossreg.solvers.linalg.cholesky cimport Cholesky
from lossreg.solvers.linalg.columns cimport Columns, DenseColumns
from lossreg.solvers.linalg.vectors cimport axpy, dot, dot4, scale_by
from lossreg.solvers.line_search cimport Search
from lossreg.solvers.model_solver cimport ModelSolver

cdef Py_ssize_t PANEL_ROWS = 256  # Rows of A are gathered in panels that stay in the cache.
cdef double RELATIVE_DAMPING = 1e-14
cdef double FIRST_REACH = 30  # The first trial moves no element by more than so many widths.
cdef double FLAT = 1e-4  # A length is exact if it leaves this share of the slope.
cdef double ELEMENT_OPERATIONS = 100  # About what one element costs in one step.


@cython.final
cdef class SemismoothNewton:
    """Only the entries ``movable`` of ``theta`` change. The caller writes into ``linear``."""

    cdef readonly object point  # The current theta.
    cdef readonly object linear
    cdef Columns columns
    cdef Columns hessian  # H, or None if it is zero.
    cdef Envelopes functions
    cdef GroupEnvelopes groups
    cdef Deadline deadline
    cdef EnvelopeLine line
    cdef Py_ssize_t n_rows, size, n_movable
    cdef const Py_ssize_t[::1] movable  # Their indices, followed by those of the others.
    cdef double[::1] linear_view
    cdef double[::1] z, move, slopes, curvatures  # One entry for each element.
    cdef double[::1] gradient, smooth_gradient, solved, least_pivots
    cdef Cholesky factor
    cdef double[::1] factored_curvatures  # Those that the factor holds.
    cdef double factored_damping  # The same. It is negative if there is no factor.
    cdef double[::1] panel, roots, group_entries
    cdef Py_ssize_t[::1] panel_rows, all_rows

    def __init__(
        self, Columns columns not None, GroupEnvelopes groups not None, movable,
        Deadline deadline not None,
    ):
        cdef Envelopes functions = groups.elements
        self.n_rows = columns.n_rows
        self.size = columns.n_columns
        if not len(movable) == self.size > 0 or functions.count != self.n_rows + self.size:
            raise ValueError("Each row and each column needs one function.")
        if groups.starts[groups.count] > self.n_rows:
            raise ValueError("The groups must consist of rows.")
        self.columns = columns
        self.groups = groups
        self.functions = functions
        self.deadline = deadline
        self.n_movable = np.count_nonzero(movable)
        self.movable = np.argsort(np.logical_not(movable), kind="stable")
        self.linear = np.zeros(self.size)
        self.linear_view = self.linear
        z = np.zeros(functions.count)
        self.z = z
        self.point = z[self.n_rows :]
        move = np.zeros(functions.count)
        self.move = move
        self.line = EnvelopeLine(functions, groups, z, move)
        self.slopes = np.empty(functions.count)
        self.curvatures = np.empty(functions.count)
        self.gradient = np.zeros(self.size)
        self.smooth_gradient = np.empty(self.size)
        self.solved = np.empty(self.size)
        self.least_pivots = np.empty(self.size)
        self.factor = Cholesky(self.size)
        self.factored_curvatures = np.empty(functions.count)
        self.factored_damping = -1
        self.panel = np.empty(self.size * PANEL_ROWS)
        self.roots = np.empty(PANEL_ROWS)
        self.panel_rows = np.empty(PANEL_ROWS, np.intp)
        self.group_entries = np.empty(groups.starts[groups.count])
        self.all_rows = np.arange(groups.starts[groups.count], dtype=np.intp)

    def move_to(self, const double[::1] theta):
        if theta.shape[0] != self.size:
            raise ValueError("The point does not match the columns.")
        self.start_at(&theta[0])

    def minimize(self, double width, double damping, double limit, Py_ssize_t most_steps):
        """Minimize at fixed multipliers, and update them. It stops if ``theta`` passes ``limit``.

        Returns the greatest distance of an element from its proximal point.
        """
        cdef double distance
        with nogil:
            self.descend(width, damping, limit, most_steps, 0)
            distance = self.update_multipliers()
        return distance

    cdef void start_at(self, const double* theta) noexcept nogil:
        memset(&self.z[0], 0, self.n_rows * sizeof(double))
        memcpy(&self.z[self.n_rows], theta, self.size * sizeof(double))
        self.columns.add_each(self.size, &self.movable[0], theta, 1.0, &self.z[0])

    cdef inline void forget_factor(self) noexcept nogil:
        self.factored_damping = -1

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
        cdef double decrease, length
        cdef bint is_exact
        self.differentiate()
        for _ in range(most_steps):
            if not self.factorize(damping):
                return False
            decrease = self.solve()
            if not decrease > 0:
                break
            length = self.step_length(decrease, width, limit)
            self.advance(length)
            self.differentiate()
            if largest(self.size, &self.z[self.n_rows]) > limit:
                return False
            is_exact = length == 1 and self.groups.count == 0
            if is_exact or largest(self.size, &self.gradient[0]) <= goal:
                break
        return True

    cdef void differentiate(self) noexcept nogil:
        """Each element's derivatives, and the gradient in the movable entries."""
        cdef Envelope found
        cdef Py_ssize_t i, j, k
        for i in range(self.functions.count):
            found = envelope(self.functions, i, self.z[i])
            self.slopes[i] = found.slope
            self.curvatures[i] = found.curvature
            self.line.low_places[i] = found.place
        self.groups.differentiate(&self.z[0], &self.slopes[0], &self.curvatures[0])
        for j in range(self.size):
            self.smooth_gradient[j] = self.linear_view[j]
        self.add_hessian_times(&self.z[self.n_rows], &self.smooth_gradient[0])
        self.columns.dot_each(
            self.n_movable, &self.movable[0], &self.slopes[0], 1.0, &self.gradient[0]
        )
        for k in range(self.n_movable):
            j = self.movable[k]
            self.gradient[j] += self.smooth_gradient[j] + self.slopes[self.n_rows + j]

    cdef bint factorize(self, double damping) except -1 nogil:
        """Factorize the damped Hessian, if it has changed. False if that fails or time is up."""
        cdef size_t curvature_bytes = self.functions.count * sizeof(double)
        cdef Py_ssize_t k
        cdef double* row
        if self.deadline.spend(self.step_operations()):
            return False
        if damping == self.factored_damping:
            if memcmp(&self.curvatures[0], &self.factored_curvatures[0], curvature_bytes) == 0:
                return True
        self.factored_damping = -1
        if not self.form_hessian():
            return False
        for k in range(self.n_movable):
            row = self.hessian_row(k)
            self.least_pivots[k] = damping + RELATIVE_DAMPING * row[k]
            row[k] += self.least_pivots[k]
        if not self.factor.factorize(self.n_movable, &self.least_pivots[0]):
            return False
        memcpy(&self.factored_curvatures[0], &self.curvatures[0], curvature_bytes)
        self.factored_damping = damping
        return True

    cdef bint form_hessian(self) except -1 nogil:
        """Write its upper triangle into the factor's table. Returns False if the time is up."""
        cdef Py_ssize_t i, k, count = 0
        cdef double* row
        for k in range(self.n_movable):
            row = self.hessian_row(k)
            if self.hessian is None:
                for i in range(k, self.n_movable):
                    row[i] = 0
            else:
                self.hessian.take(self.movable[k], self.n_movable - k, &self.movable[k], row + k)
            row[k] += self.curvatures[self.n_rows + self.movable[k]]
        for i in range(self.n_rows):
            if self.curvatures[i] > 0:
                self.panel_rows[count] = i
                self.roots[count] = sqrt(self.curvatures[i])
                count += 1
            if count == PANEL_ROWS or (count > 0 and i == self.n_rows - 1):
                self.add_panel(count)
                if self.deadline.spend(<double> count * self.size * self.size):
                    return False
                count = 0
        for k in range(self.groups.count):
            if not self.groups.is_on_kink(k, &self.curvatures[0]):
                self.flatten_along_slopes(k)
        return True

    cdef void flatten_along_slopes(self, Py_ssize_t group) noexcept nogil:
        """Take out the curvature that the panels gave a group along its own direction."""
        cdef Py_ssize_t first = self.groups.starts[group], end = self.groups.starts[group + 1]
        cdef double weight = self.groups.weight[group]
        cdef double factor = -self.curvatures[first] / (weight * weight)
        cdef double* direction = &self.solved[0]
        cdef double* entries = &self.group_entries[0]
        cdef double* row
        cdef Py_ssize_t k
        for k in range(self.n_movable):
            self.columns.take(self.movable[k], end - first, &self.all_rows[first], entries)
            direction[k] = dot(end - first, entries, &self.slopes[first])
        for k in range(self.n_movable):
            if direction[k] != 0:
                row = self.hessian_row(k)
                axpy(self.n_movable - k, factor * direction[k], direction + k, row + k)

    cdef void add_panel(self, Py_ssize_t count) noexcept nogil:
        """Add the outer products of the rows in ``panel_rows``, times their curvatures."""
        cdef const double* four[4]
        cdef double products[4]
        cdef double* column
        cdef Py_ssize_t i, j, k, first
        for k in range(self.n_movable):
            column = &self.panel[k * count]
            self.columns.take(self.movable[k], count, &self.panel_rows[0], column)
            for i in range(count):
                column[i] *= self.roots[i]
            first = 0
            while first + 4 <= k + 1:
                for j in range(4):
                    four[j] = &self.panel[(first + j) * count]
                dot4(count, four, column, products)
                for j in range(4):
                    self.hessian_row(first + j)[k] += products[j]
                first += 4
            for j in range(first, k + 1):
                self.hessian_row(j)[k] += dot(count, &self.panel[j * count], column)

    cdef double solve(self) noexcept nogil:
        """Put the Newton move of z in ``move``. Returns how fast the value falls along it."""
        cdef double* theta_move = &self.move[self.n_rows]
        cdef Py_ssize_t i, k
        for k in range(self.n_movable):
            self.solved[k] = -self.gradient[self.movable[k]]
        self.factor.solve(&self.solved[0])
        for k in range(self.n_movable):
            theta_move[self.movable[k]] = self.solved[k]
        for i in range(self.n_rows):
            self.move[i] = 0
        self.columns.add_each(self.n_movable, &self.movable[0], theta_move, 1.0, &self.move[0])
        return -dot(self.size, &self.gradient[0], theta_move)

    cdef double step_length(self, double decrease, double width, double limit) except -1 nogil:
        cdef const double* theta_move = &self.move[self.n_rows]
        cdef double speed = largest(self.functions.count, &self.move[0])
        cdef double first = 1
        cdef Py_ssize_t j
        if self.hessian is None:  # Beyond the zones, the step has seen no curvature.
            first = min(1.0, FIRST_REACH * width / speed)
        for j in range(self.size):
            self.solved[j] = 0
        self.add_hessian_times(theta_move, &self.solved[0])
        cdef double rate = dot(self.size, &self.smooth_gradient[0], theta_move)
        self.line.begin(rate, dot(self.size, &self.solved[0], theta_move))
        return self.line.minimum(
            Search(-decrease, first, 0.0, limit / speed, FLAT * decrease, 4 * DBL_EPSILON)
        )

    cdef void advance(self, double length) noexcept nogil:
        """The envelopes depend on ``z + step * u``, so u takes up what rounding drops from z.

        Within a zone, that error would otherwise come back in the slope, divided by the step.
        """
        cdef double* u = self.functions.u
        cdef double change, moved
        cdef Py_ssize_t i
        for i in range(self.functions.count):
            change = length * self.move[i]
            moved = self.z[i] + change
            u[i] += (change - (moved - self.z[i])) / self.functions.step[i]
            self.z[i] = moved

    cdef double update_multipliers(self) noexcept nogil:
        cdef double change, distance = 0
        cdef Py_ssize_t i
        for i in range(self.functions.count):
            change = self.slopes[i] - self.functions.u[i]
            distance = max(distance, self.functions.step[i] * fabs(change))
            self.functions.u[i] = self.slopes[i]
        return distance

    cdef void add_hessian_times(self, const double* vector, double* target) noexcept nogil:
        if self.hessian is not None:
            self.hessian.add_each(self.size, &self.movable[0], vector, 1.0, target)

    cdef inline double* hessian_row(self, Py_ssize_t k) noexcept nogil:
        return self.factor.upper + k * self.factor.capacity

    cdef double step_operations(self) noexcept nogil:
        cdef double size = self.size
        cdef double products = 4 * self.columns.mean_entries * size
        return products + ELEMENT_OPERATIONS * self.functions.count + size * size * size / 3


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
