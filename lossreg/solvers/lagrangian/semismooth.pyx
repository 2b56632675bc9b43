"""Semismooth Newton steps for ``minimize linear @ theta + sum of e_i(z_i)``.

Here z is ``A @ theta`` followed by ``theta`` itself, and each e_i is the Moreau envelope of a
piecewise quadratic function. The sum is piecewise quadratic, so a full step that leaves every
element on its piece ends at the minimum.
"""

import numpy as np

cimport cython
from libc.math cimport fabs, sqrt

from lossreg.solvers.deadline cimport Deadline
from lossreg.solvers.lagrangian.envelopes cimport Envelope, Envelopes, envelope
from lossreg.solvers.linalg.cholesky cimport Cholesky
from lossreg.solvers.linalg.columns cimport Columns
from lossreg.solvers.linalg.vectors cimport axpy, dot, dot4

cdef Py_ssize_t PANEL_ROWS = 256  # Rows of A are gathered in panels that stay in the cache.
cdef double RELATIVE_DAMPING = 1e-14
cdef double FIRST_REACH = 30  # The first trial moves no element by more than so many widths.
cdef double EXTENSION = 8  # The factor by which a trial grows until the minimum is bracketed.
cdef double FLAT = 1e-4  # A length is exact if it leaves this share of the slope.
cdef int MOST_TRIALS = 100
cdef double ELEMENT_OPERATIONS = 100  # About what one element costs in one step.


@cython.final
cdef class LineSearch:
    """The root of the slope along a line, by Newton's method within a bracket.

    An element that is on the same piece at both ends of the bracket is quadratic within it. It is
    then summed into ``rate + bend * length``, and not evaluated again.
    """

    cdef Envelopes functions
    cdef double rate, bend
    cdef Py_ssize_t open_count
    cdef Py_ssize_t[::1] open_elements  # Those that are not summed.
    cdef Py_ssize_t[::1] low_places, high_places, trial_places
    cdef double[::1] slopes, curvatures  # Each element's part of those at the trial.

    def __init__(self, Envelopes functions):
        self.functions = functions
        self.open_elements = np.empty(functions.count, np.intp)
        self.low_places = np.empty(functions.count, np.intp)
        self.high_places = np.empty(functions.count, np.intp)
        self.trial_places = np.empty(functions.count, np.intp)
        self.slopes = np.empty(functions.count)
        self.curvatures = np.empty(functions.count)

    cdef double minimum(
        self, const double* z, const double* move, double rate, double flat, double trial,
        double high,
    ) noexcept nogil:
        """The best length up to ``high``. The caller has set ``low_places`` to those of z.

        ``rate`` is the slope of the linear term. A slope within ``flat`` counts as zero.
        """
        cdef double low = 0, root
        cdef bint is_bracketed = False
        cdef Envelope total
        cdef Py_ssize_t i
        self.rate = rate
        self.bend = 0
        self.open_count = self.functions.count
        for i in range(self.open_count):
            self.open_elements[i] = i
            self.high_places[i] = -1

        for _ in range(MOST_TRIALS):
            total = self.evaluate(z, move, trial)
            if fabs(total.slope) <= flat or (total.slope < 0 and trial >= high):
                break
            if total.slope > 0:
                high = trial
                is_bracketed = True
                self.narrow(trial, &self.high_places[0])
            else:
                low = trial
                self.narrow(trial, &self.low_places[0])
            if is_bracketed:
                root = trial - total.slope / total.curvature
                trial = root if low < root < high else (low + high) / 2
            elif trial < 1:
                trial = min(EXTENSION * trial, 1.0, high)
            else:
                trial = min(EXTENSION * trial, high)
        return trial

    cdef Envelope evaluate(self, const double* z, const double* move, double length) noexcept nogil:
        """The first two derivatives along the line."""
        cdef double slope = self.rate + self.bend * length, curvature = self.bend
        cdef Envelope found
        cdef Py_ssize_t i, k
        for k in range(self.open_count):
            i = self.open_elements[k]
            found = envelope(self.functions, i, z[i] + length * move[i])
            self.slopes[i] = found.slope * move[i]
            self.curvatures[i] = found.curvature * move[i] * move[i]
            self.trial_places[i] = found.place
            slope += self.slopes[i]
            curvature += self.curvatures[i]
        return Envelope(slope, curvature, 0)

    cdef void narrow(self, double length, Py_ssize_t* end_places) noexcept nogil:
        """Move one end of the bracket to the trial."""
        cdef double rate = self.rate, bend = self.bend
        cdef Py_ssize_t i, k, kept = 0
        for k in range(self.open_count):
            i = self.open_elements[k]
            end_places[i] = self.trial_places[i]
            if self.low_places[i] == self.high_places[i]:
                rate += self.slopes[i] - length * self.curvatures[i]
                bend += self.curvatures[i]
            else:
                self.open_elements[kept] = i
                kept += 1
        self.rate = rate
        self.bend = bend
        self.open_count = kept


@cython.final
cdef class SemismoothNewton:
    """Only the entries ``movable`` of ``theta`` change. ``point`` is the current ``theta``."""

    cdef readonly object point
    cdef Columns columns
    cdef Envelopes functions
    cdef Deadline deadline
    cdef LineSearch search
    cdef Cholesky factor
    cdef Py_ssize_t n_rows, size, n_movable
    cdef const Py_ssize_t[::1] movable
    cdef const double[::1] linear
    cdef double[::1] z, move, slopes, curvatures  # One entry for each element.
    cdef double[::1] gradient, solved, least_pivots
    cdef double[::1] panel, roots
    cdef Py_ssize_t[::1] panel_rows

    def __init__(
        self, Columns columns not None, Envelopes functions not None, linear, movable, theta,
        Deadline deadline not None,
    ):
        self.n_rows = columns.n_rows
        self.size = columns.n_columns
        if not len(linear) == len(movable) == len(theta) == self.size > 0:
            raise ValueError("Each vector needs one entry for each column.")
        if functions.count != self.n_rows + self.size:
            raise ValueError("Each row and each column needs one function.")
        self.columns = columns
        self.functions = functions
        self.deadline = deadline
        self.search = LineSearch(functions)
        self.factor = Cholesky(self.size)
        self.linear = np.ascontiguousarray(linear, np.float64)
        self.n_movable = np.count_nonzero(movable)
        self.movable = np.argsort(np.logical_not(movable), kind="stable")
        z = np.append(np.zeros(self.n_rows), theta)
        self.z = z
        self.point = z[self.n_rows :]
        self.move = np.zeros(functions.count)
        self.slopes = np.empty(functions.count)
        self.curvatures = np.empty(functions.count)
        self.gradient = np.zeros(self.size)
        self.solved = np.empty(self.size)
        self.least_pivots = np.empty(self.size)
        self.panel = np.empty(self.size * PANEL_ROWS)
        self.roots = np.empty(PANEL_ROWS)
        self.panel_rows = np.empty(PANEL_ROWS, np.intp)
        columns.add_each(self.size, &self.movable[0], &self.z[self.n_rows], 1.0, &self.z[0])

    def minimize(self, double width, double damping, double limit, Py_ssize_t most_steps):
        """Minimize at fixed multipliers, and update them. It stops if ``theta`` passes ``limit``.

        Returns the greatest distance of an element from its proximal point.
        """
        cdef double decrease, length, distance
        with nogil:
            for _ in range(most_steps):
                self.differentiate()
                if not self.factorize(damping):
                    break
                decrease = self.solve()
                if not decrease > 0:
                    break
                length = self.step_length(decrease, width, limit)
                axpy(self.functions.count, length, &self.move[0], &self.z[0])
                if length == 1 or largest(self.size, &self.z[self.n_rows]) > limit:
                    break
            distance = self.update_multipliers()
        return distance

    cdef void differentiate(self) noexcept nogil:
        """Each element's derivatives, and the gradient in the movable entries."""
        cdef Envelope found
        cdef Py_ssize_t i, j, k
        for i in range(self.functions.count):
            found = envelope(self.functions, i, self.z[i])
            self.slopes[i] = found.slope
            self.curvatures[i] = found.curvature
            self.search.low_places[i] = found.place
        self.columns.dot_each(
            self.n_movable, &self.movable[0], &self.slopes[0], 1.0, &self.gradient[0]
        )
        for k in range(self.n_movable):
            j = self.movable[k]
            self.gradient[j] += self.linear[j] + self.slopes[self.n_rows + j]

    cdef bint factorize(self, double damping) except -1 nogil:
        """Form the damped Hessian and factorize it. Returns False if that fails or time is up."""
        cdef Py_ssize_t i, k, count = 0
        cdef double* row
        for k in range(self.n_movable):
            row = self.hessian_row(k)
            row[k] = self.curvatures[self.n_rows + self.movable[k]]
            for i in range(k + 1, self.n_movable):
                row[i] = 0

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

        for k in range(self.n_movable):
            row = self.hessian_row(k)
            self.least_pivots[k] = damping + RELATIVE_DAMPING * row[k]
            row[k] += self.least_pivots[k]
        if self.deadline.spend(self.step_operations()):
            return False
        return self.factor.factorize(self.n_movable, &self.least_pivots[0])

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

    cdef double step_length(self, double decrease, double width, double limit) noexcept nogil:
        cdef double speed = largest(self.functions.count, &self.move[0])
        cdef double rate = dot(self.size, &self.linear[0], &self.move[self.n_rows])
        cdef double first = min(1.0, FIRST_REACH * width / speed)
        return self.search.minimum(
            &self.z[0], &self.move[0], rate, FLAT * decrease, first, limit / speed
        )

    cdef double update_multipliers(self) noexcept nogil:
        cdef double slope, distance = 0
        cdef Py_ssize_t i
        for i in range(self.functions.count):
            slope = envelope(self.functions, i, self.z[i]).slope
            distance = max(distance, self.functions.step[i] * fabs(slope - self.functions.u[i]))
            self.functions.u[i] = slope
        return distance

    cdef inline double* hessian_row(self, Py_ssize_t k) noexcept nogil:
        return self.factor.upper + k * self.factor.capacity

    cdef double step_operations(self) noexcept nogil:
        cdef double size = self.size
        cdef double products = 4 * self.columns.mean_entries * size
        return products + ELEMENT_OPERATIONS * self.functions.count + size * size * size / 3


cdef double largest(Py_ssize_t count, const double* values) noexcept nogil:
    cdef double size = 0
    cdef Py_ssize_t i
    for i in range(count):
        size = max(size, fabs(values[i]))
    return size
