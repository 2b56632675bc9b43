"""The simplex method along a grid, without the GIL. solver.py has the mathematics."""

import numpy as np

cimport cython
from cpython.mem cimport PyMem_RawFree
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, isfinite, sqrt
from libc.stdlib cimport qsort
from libc.string cimport memcpy, memmove, memset
from scipy.linalg.cython_blas cimport dsyrk
from scipy.linalg.cython_lapack cimport dgetrf, dgetri

from lossreg.model.formula.univariate cimport Bracket, End, Point, Univariate, between
from lossreg.solvers.deadline cimport Deadline
from lossreg.solvers.linalg.cholesky cimport Cholesky
from lossreg.solvers.linalg.columns cimport Columns
from lossreg.solvers.linalg.selection cimport select
from lossreg.solvers.linalg.storage cimport Storage, array_of, doubles_of, reallocate
from lossreg.solvers.linalg.vectors cimport (
    absolute_dot,
    axpy,
    axpy4,
    copy,
    dot,
    l1_norm,
    least_of,
    scale_by,
)

cdef enum:  # The places in the basis that hold no term on its kink.
    FREE = -1  # Its row is zero on each coefficient without curvature, as the gap needs.
    LOOSE = -2  # It holds a row where that started, or where a step was cut short.

include "free_edges.pxi"
include "pivots.pxi"
include "terms.pxi"
include "formula.pxi"
include "gap.pxi"
include "ranking.pxi"
include "crossings.pxi"

cdef Py_ssize_t ROWS_PER_COLUMN = 4, FEWEST_ROWS = 200  # The least size of a working set.
cdef Py_ssize_t ROWS_PER_CROSSING = 3  # It has so many for each row that last changed sides.
cdef Py_ssize_t SAMPLED_NEAR = 64  # Its radius comes from a sample with about so many of its rows.
cdef Py_ssize_t PIVOTS_PER_COLUMN = 100  # The most on all rows.
# A working set may lead far astray, so its pivots may cost only about so many passes over X.
cdef Py_ssize_t PASSES_PER_SET = 20
cdef int MOST_ROUNDS = 30, MOST_MODELS = 30
cdef Py_ssize_t RANKINGS_PER_COLUMN = 10  # The most for one point.
cdef double MODEL_SHARE = 1e-3  # A formula's models may cause this share of the allowed gap.
# Residuals as small as the kinks' shifts widen the gap. They then fall, to near rounding error.
cdef double SHIFT_FACTOR = 0.01, LEAST_TIE_BREAK = 5e-14
cdef double PAUSE_OPERATIONS = 1e8  # After these, the caller can show its progress, or stop.


@cython.final
cdef class Basis(Storage):
    """Solves at one lam after another, each from the basis of the last."""

    cdef Terms terms
    cdef Pivots pivots
    cdef Gap gap
    cdef Ranking ranking  # None without a sorted norm.
    cdef Crossings crossings  # The same.
    cdef Formula formula  # None without a formula that has no pieces.
    cdef Deadline deadline
    cdef Py_ssize_t* working  # The terms of the working set, in their order.
    cdef double* distances
    cdef const double* row_lengths
    cdef double spent, last_value

    def __init__(
        self, Columns X not None, program, row_lengths, fit_rounding, double slack, start,
        Deadline deadline not None,
    ):
        """X is the program's matrix. ``row_lengths`` has those of the loss's rows."""
        self.pivots = Pivots(X.n_columns, program.noise)
        self.terms = Terms(X, self.pivots, program, fit_rounding)
        self.deadline = deadline
        self.working = self.new_indices(X.n_rows + X.n_columns)
        self.distances = self.new_doubles(X.n_rows)
        self.row_lengths = self.keep_doubles(row_lengths, self.terms.loss_rows)
        cdef const double* theta = self.keep_doubles(start, X.n_columns)
        memcpy(self.pivots.theta, theta, X.n_columns * sizeof(double))
        if program.formula is not None:
            self.formula = Formula(self.terms, self.pivots, program.formula)
        longest_row = sqrt(X.n_columns) * max(np.max(row_lengths), program.largest_entry)
        self.gap = Gap(self.terms, self.formula, longest_row, slack)
        if program.ranked_weights.any():
            self.ranking = Ranking(self.terms, self.pivots, program, start)
            self.crossings = Crossings(self.ranking)
        self.terms.start()

    def solve(self, const double[:] lambdas, double tol):
        """The points at some of the first values, their gaps, and bounds below their objectives.

        Those bounds leave out the least value of each term. A point without a gap is the last.
        """
        cdef Py_ssize_t done = 0, count = lambdas.shape[0], size = self.pivots.size
        thetas = np.empty((count, size))
        gaps = np.empty(count)
        values = np.zeros(count)
        cdef double* points = doubles_of(thetas, count * size)
        cdef double[::1] gap_of = gaps, value_of = values
        self.spent = 0
        self.deadline.check()
        with nogil:
            while done < count and self.spent <= PAUSE_OPERATIONS:
                self.terms.set_lam(lambdas[done])
                if self.formula is not None:
                    self.formula.set_lam(lambdas[done])
                gap_of[done] = self.find_point(tol, points + done * size, &value_of[done])
                done += 1
                if self.deadline.expired or gap_of[done - 1] == INFINITY:
                    break
        return thetas[:done], gaps[:done], values[:done]

    def multipliers(self):
        """The slope of each row's term at the last point, and then of each row of a formula."""
        slopes = array_of(self.terms.n, self.terms.multipliers)
        for k in range(self.terms.size):
            if FREE < self.terms.basis[k] < self.terms.n:
                slopes[self.terms.basis[k]] = self.gap.held[k]
        if self.formula is None:
            return slopes
        of_formula = [self.formula.models[k].multiplier for k in range(self.formula.count)]
        return np.append(slopes, of_formula)

    cdef double find_point(self, double tol, double* theta, double* value) except? -1 nogil:
        """Write the solution and a bound below its objective, and return its gap."""
        cdef double gap
        cdef bint is_refreshed = False
        while self.minimize_over_rankings(tol):
            gap = self.gap.find(theta, value)
            self.last_value = value[0]
            if gap <= tol * value[0] or self.deadline.expired:
                return gap
            if self.pivots.updates > 0 and not is_refreshed:
                is_refreshed = True
                if not self.pivots.invert():
                    break
            elif SHIFT_FACTOR * self.terms.tie_break >= LEAST_TIE_BREAK:
                self.terms.scale_shifts(SHIFT_FACTOR)
                is_refreshed = False
            else:
                return gap
        self.terms.start()
        memcpy(theta, self.pivots.theta, self.pivots.size * sizeof(double))
        return INFINITY

    cdef int minimize_over_rankings(self, double tol) except -1 nogil:
        """The working set never shrinks meanwhile, or the same false steps could come again."""
        cdef Py_ssize_t count = max(FEWEST_ROWS, ROWS_PER_COLUMN * self.pivots.size)
        count = max(count, ROWS_PER_CROSSING * self.terms.crossings)
        for _ in range(RANKINGS_PER_COLUMN * self.pivots.size):
            if not self.minimize(&count, tol):
                return False
            if self.ranking is None:
                return True
            self.gap.find_multipliers()
            if not self.ranking.improve(self.gap.held, tol):
                return True
            if self.deadline.expired:
                break
        return False

    cdef int minimize(self, Py_ssize_t* count, double tol) except -1 nogil:
        """Pivot on larger and larger working sets. False if rounding makes the basis singular."""
        cdef double radius
        cdef bint is_done
        self.terms.crossings = 0
        for _ in range(MOST_ROUNDS):
            radius = self.radius_of(count[0])
            self.terms.hand_over(self.list_working_set(radius), self.working)
            if self.pivots.updates > self.pivots.size and not self.pivots.invert():
                return False
            self.pivots.most_pivots = PIVOTS_PER_COLUMN * self.pivots.size
            if radius < INFINITY:
                self.pivots.most_pivots = PASSES_PER_SET * self.terms.n // self.pivots.count
            if self.crossings is not None:
                self.crossings.begin()
            is_done = self.run_pivots(radius, tol)
            self.terms.take_back(self.working)
            if self.ranking is not None:  # Each new ranking would multiply the error in a tie.
                self.terms.return_to_kinks()
            is_done &= not self.terms.update_sides()
            if self.crossings is not None and self.crossings.has_crossed:
                self.terms.find_multipliers()
            if self.spend() or is_done:
                break
            count[0] = min(2 * count[0], self.terms.loss_rows)
        return True

    cdef int run_pivots(self, double radius, double tol) except -1 nogil:
        """With a formula, they run for one model after another. False if they are cut short."""
        cdef bint is_done = self.pivots.run(radius, self.crossings, self.deadline)
        for _ in range(MOST_MODELS):
            if not is_done or self.formula is None:
                break
            if not self.formula.improve(MODEL_SHARE * tol, self.last_value):
                break
            is_done = self.pivots.run(radius, self.crossings, self.deadline)
        return is_done

    cdef int spend(self) except -1 nogil:
        """Count a pass over X and the last pivots, and return whether the time is up."""
        cdef double operations = 2 * self.terms.X.mean_entries * self.pivots.size
        self.spent += operations + self.pivots.operations
        self.pivots.operations = 0
        return self.deadline.spend(operations)

    cdef double radius_of(self, Py_ssize_t count) noexcept nogil:
        """How far the fitted values move before about so many rows have met their kinks."""
        cdef Py_ssize_t k, n = self.terms.loss_rows, stride = max(count // SAMPLED_NEAR, 1)
        if count >= n:
            return INFINITY
        cdef Py_ssize_t sampled = (n - 1) // stride + 1
        for k in range(sampled):
            self.distances[k] = self.distance(k * stride)
        return select(sampled, self.distances, count // stride)

    cdef inline double distance(self, Py_ssize_t i) noexcept nogil:
        return fabs(self.terms.residuals[i]) / self.row_lengths[i]

    cdef Py_ssize_t list_working_set(self, double radius) noexcept nogil:
        """The loss's rows in the basis or within the radius, and all the other terms."""
        cdef Py_ssize_t i, count = 0, n = self.terms.loss_rows
        cdef const double* residuals = self.terms.residuals
        cdef const double* sides = self.terms.sides
        for i in range(n):
            self.working[count] = i
            count += (not fabs(residuals[i]) > radius * self.row_lengths[i]) | (sides[i] == 0)
        for i in range(n, self.terms.n + self.pivots.size):
            self.working[count] = i
            count += 1
        return count
