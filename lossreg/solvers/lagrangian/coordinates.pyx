"""Coordinate ascent on the multipliers u of the rows.

The coefficients that belong to u are ``v = -gains * X'u``, soft-thresholded and clipped, where a
column's gain is 1 over the curvature of its L2 term. Each step maximizes a lower bound on the dual
objective in one multiplier, which is a proximal step on that row's loss. A coefficient without an
L2 term gets a proximal term instead, whose centre follows it after each sweep.
"""

import numpy as np

cimport cython
from libc.math cimport fabs
from libc.stdint cimport uint64_t

from lossreg.solvers.deadline cimport Deadline
from lossreg.solvers.lagrangian.envelopes cimport Envelopes, envelope
from lossreg.solvers.linalg.columns cimport Columns, SparseColumns
from lossreg.solvers.linalg.vectors cimport weighted_dot

cdef Py_ssize_t MOST_SWEEPS = 20000
cdef Py_ssize_t RETURN = 20  # All rows are visited once in so many sweeps.
cdef Py_ssize_t NEIGHBOURS = 4  # Longer runs of rows in a fixed order would take more sweeps.
cdef double OVERRELAXATION = 1.25  # Any factor below 2 still raises the dual objective.
cdef double NEGLIGIBLE = 0.04  # A step below this share of the largest is not worth taking.
cdef double FAR = 1e100
cdef double ENTRY_OPERATIONS = 20  # About what a visit costs for each entry of its row.


@cython.final
cdef class CoordinateAscent:
    """``losses`` holds each row's loss and multiplier.

    ``v`` must match the multipliers. ``limits`` has three rows, with each column's threshold and
    bounds, or is None if there are none. ``free_sizes`` is the size of each column without an L2
    term, and ``centres`` the first centre of its proximal term.
    """

    cdef readonly object point
    cdef readonly bint is_finished  # Further sweeps would not help, or are not allowed.
    cdef Columns rows  # Those of X, during a run.
    cdef SparseColumns sparse_rows  # The same, or None if they are dense.
    cdef Envelopes losses
    cdef Deadline deadline
    cdef Py_ssize_t size, sweeps, visited_count
    cdef bint has_limits
    cdef const double[::1] gains, l2, thresholds, lower, upper, free_sizes
    cdef const Py_ssize_t[::1] free
    cdef double[::1] v, theta, centres
    cdef unsigned char[::1] is_visited
    cdef Py_ssize_t[::1] order
    cdef double reach  # A row that is within a linear piece by more than this is left out.
    cdef double pace  # The factor on the moves of the centres.
    cdef uint64_t random_state

    def __init__(
        self, Envelopes losses not None, l2, gains, v, limits, free_sizes, centres,
        Deadline deadline not None,
    ):
        cdef Py_ssize_t j
        self.size = len(v)
        self.free = np.flatnonzero(l2 == 0)
        if not len(l2) == len(gains) == self.size > 0:
            raise ValueError("Each vector needs one entry for each column.")
        if not len(free_sizes) == len(centres) == len(self.free):
            raise ValueError("Each column without an L2 term needs a size and a centre.")
        self.losses = losses
        self.deadline = deadline
        self.l2 = np.ascontiguousarray(l2)
        self.gains = gains
        self.free_sizes = free_sizes
        self.centres = centres
        self.v = v
        self.has_limits = limits is not None
        self.point = np.empty(self.size) if self.has_limits else v
        self.theta = self.point
        if self.has_limits:
            self.thresholds, self.lower, self.upper = np.reshape(limits, (3, self.size))
            for j in range(self.size):
                self.shrink(j)
        self.is_visited = np.ones(losses.count, np.uint8)
        self.order = np.empty(losses.count, np.intp)
        self.reach = FAR
        self.pace = 1

    def run(self, Columns rows not None, double absolute, double relative):
        """Sweep until the distance left is below ``absolute + relative * (the L2 term)``.

        That distance, of the fitted values from their proximal points, is returned. The rows are
        not kept, so that their memory is free between runs.
        """
        cdef double distance
        if rows.n_rows != self.size or rows.n_columns != self.losses.count:
            raise ValueError("The rows do not match the losses and the coefficients.")
        self.rows = rows
        self.sparse_rows = rows if isinstance(rows, SparseColumns) else None
        with nogil:
            self.choose_steps()
            self.visit_all()
            distance = self.sweep_until(absolute, relative)
        self.rows = None
        self.sparse_rows = None
        return distance

    cdef double sweep_until(self, double absolute, double relative) except -1 nogil:
        cdef double distance = 0, l2_term
        while not self.is_finished:
            if self.sweeps % RETURN == 1:
                self.visit_all()
            self.shuffle()
            distance = self.sweep()
            self.sweeps += 1
            self.is_finished = (
                self.sweeps == MOST_SWEEPS
                or self.deadline.expired
                or (distance == 0 and self.visited_count == self.losses.count)
            )
            l2_term = weighted_dot(self.size, &self.l2[0], &self.theta[0], &self.theta[0])
            if distance <= absolute + relative * l2_term:
                break
        return distance

    cdef void choose_steps(self) noexcept nogil:
        """A unit change in a row's multiplier moves its fitted value by at most about its step."""
        cdef double response
        cdef Py_ssize_t i
        for i in range(self.losses.count):
            response = self.rows.weighted_square(i, &self.gains[0])
            self.losses.step[i] = max(response / OVERRELAXATION, 1 / FAR)

    cdef void visit_all(self) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.losses.count):
            self.is_visited[i] = True

    cdef void shuffle(self) noexcept nogil:
        """Neighbours stay together, since memory delivers them much sooner than distant rows."""
        cdef Py_ssize_t i, k, run, other, count = 0
        for i in range(self.losses.count):
            self.order[count] = i  # It is overwritten unless it is visited, which spares a branch.
            count += self.is_visited[i]
        self.visited_count = count
        for run in range(count // NEIGHBOURS - 1, 0, -1):
            other = self.random_below(run + 1)
            for k in range(NEIGHBOURS):
                i = self.order[run * NEIGHBOURS + k]
                self.order[run * NEIGHBOURS + k] = self.order[other * NEIGHBOURS + k]
                self.order[other * NEIGHBOURS + k] = i

    cdef double sweep(self) except -1 nogil:
        """Step in each visited row, and then move the centres. Returns the total distance."""
        cdef double fitted, change, distance, largest = 0, total = 0, moved
        cdef Py_ssize_t i, k
        for k in range(self.visited_count):
            i = self.order[k]
            fitted = self.rows.dot(i, &self.theta[0])
            change = envelope(self.losses, i, fitted, 0.0).slope - self.losses.u[i]
            if change == 0:
                self.is_visited[i] = not self.is_far_from_kinks(i, fitted)
            else:
                distance = fabs(change) * self.losses.step[i]
                largest = max(largest, distance)
                total += distance
                if distance >= NEGLIGIBLE * largest:
                    self.change_multiplier(i, change)
            if self.deadline.spend(ENTRY_OPERATIONS * self.rows.mean_entries):
                return FAR

        # While no row responds, the objective is linear in the coefficients without an L2 term.
        if total == 0 and self.visited_count == self.losses.count:
            self.pace *= 2
        else:
            self.pace = 1
        if total == 0:
            self.visit_all()
        moved = self.move_centres()
        self.reach = largest + moved
        return total + moved

    cdef inline bint is_far_from_kinks(self, Py_ssize_t i, double fitted) noexcept nogil:
        cdef double below = envelope(self.losses, i, fitted, -self.reach).slope
        return below == envelope(self.losses, i, fitted, self.reach).slope

    cdef void change_multiplier(self, Py_ssize_t i, double change) noexcept nogil:
        cdef Py_ssize_t j, k
        self.losses.u[i] = self.losses.u[i] + change
        self.rows.add_weighted(i, -change, &self.gains[0], &self.v[0])
        if not self.has_limits:
            return
        if self.sparse_rows is None:
            for j in range(self.size):
                self.shrink(j)
        else:
            for k in range(self.sparse_rows.starts[i], self.sparse_rows.starts[i + 1]):
                self.shrink(self.sparse_rows.rows[k])

    cdef double move_centres(self) noexcept nogil:
        """Returns how far that moves a fitted value."""
        cdef double shift, moved = 0
        cdef Py_ssize_t j, k
        for k in range(self.free.shape[0]):
            j = self.free[k]
            shift = self.pace * (self.theta[j] - self.centres[k])
            self.centres[k] += shift
            self.v[j] += shift
            if self.has_limits:
                self.shrink(j)
            moved += fabs(shift) * self.free_sizes[k]
        return moved

    cdef inline void shrink(self, Py_ssize_t j) noexcept nogil:
        cdef double within = min(max(self.v[j], -self.thresholds[j]), self.thresholds[j])
        self.theta[j] = min(max(self.v[j] - within, self.lower[j]), self.upper[j])

    cdef inline Py_ssize_t random_below(self, Py_ssize_t count) noexcept nogil:
        """By the high bits of Knuth's linear congruential generator."""
        self.random_state = self.random_state * 6364136223846793005ULL + 1442695040888963407ULL
        return <Py_ssize_t> ((self.random_state >> 32) % <uint64_t> count)
