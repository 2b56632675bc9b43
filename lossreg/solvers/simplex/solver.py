"""The simplex method for ``minimize sum of h_i(a_i @ theta - b_i) + l2 @ theta**2``.

Each ``h_i`` is linear on either side of one kink at zero. The terms are the rows of the loss, and
then the coefficients' L1 terms. A basis holds some terms on their kinks. The point is optimal if
those have multipliers between their two slopes that cancel the gradient of everything else.

A pivot frees one term, and follows that edge past any number of kinks to the least value (Barrodale
and Roberts). So a grid costs far fewer pivots than the exact path has knots. With a ridge term the
least value may lie between two kinks, and the basis then holds the slope there at zero (Beale).
Pivots see only the rows nearest to their kinks, and all rows are checked afterwards.
"""

from collections.abc import Iterator

import numpy as np

from lossreg.arrays import EPS, Indices, Vector, clip
from lossreg.clock import Clock
from lossreg.model.problem import Problem
from lossreg.model.separable import Separable
from lossreg.results.solution import Solution
from lossreg.results.vertices import Stretch
from lossreg.solvers import proof
from lossreg.solvers.deadline import Deadline
from lossreg.solvers.interface import Solver
from lossreg.solvers.simplex.pivots import FREE, Pivots

_MOST_COLUMNS = 1000
_TIE_BREAK = 1e-9  # While it pivots, each row's kink is shifted by up to this, so that none tie.
_ROUNDING = 8 * EPS  # The error in a gradient, relative to the lengths of its factors.
_ZERO = 1e-13  # A coefficient this small is rounding error.
_ROWS_PER_COLUMN = 16  # The fewest rows of a working set.
_FEWEST_ROWS = 200
_ROWS_PER_CROSSING = 3  # It has this many for each row that changed sides at the last point.
_ROUNDS = 30


class Simplex(Solver):
    name = "simplex"

    def declines(self, lam: float | None) -> str | None:
        problem = self.problem
        pieces = problem.loss.pieces if problem.is_known and not problem.outputs else None
        if pieces is None or pieces.is_curved or len(pieces.breaks) != 1 or problem.floor < 0:
            return "it is for a loss that is linear on either side of one kink"
        is_separable = problem.fixed.is_separable and problem.varying.is_separable
        if not (is_separable and problem.region.is_everywhere):
            return "it takes only L1 and L2 terms, and no constraints"
        if problem.size > _MOST_COLUMNS:
            return f"it takes at most {_MOST_COLUMNS:,} columns"
        return None

    def solve(self, lam: float, start: Vector | None = None) -> Solution:
        theta, _ = _Basis(self.problem, start, self.clock).minimize(lam, self.tol)
        return self._certified(lam, theta)

    def polish(self, answer: Solution) -> Solution | None:
        return proof.polished(answer, self.tol, self.clock)

    def along(self, lambdas: Vector, start: Vector | None = None) -> Iterator[Stretch | Solution]:
        basis = _Basis(self.problem, start, self.clock)
        for lam in lambdas.tolist():
            theta, is_proven = basis.minimize(lam, self.tol)
            yield Stretch.of_point(lam, theta) if is_proven else self._certified(lam, theta)

    def _certified(self, lam: float, theta: Vector) -> Solution:
        point = Solution(self.problem, lam, theta, self.name, timed_out=self.clock.expired)
        return proof.certify(point, self.clock)


class _Basis:
    """A point, with the side of its kink that each term is on. Term ``n + j`` is coefficient j."""

    def __init__(self, problem: Problem, start: Vector | None, clock: Clock) -> None:
        assert problem.loss.pieces is not None
        pieces = problem.loss.pieces
        n, size = problem.design.shape
        self.problem = problem
        self.clock = clock
        self.shifts = np.zeros(n + size)
        self.shifts[:n] = _TIE_BREAK * np.random.default_rng(0).uniform(-1, 1, n)
        self.kinks = self.shifts.copy()
        self.kinks[:n] += pieces.breaks[0]
        self.loss_at_kinks = problem.loss.value(np.zeros(n) + pieces.breaks[0])
        self.slopes = np.zeros((2, n + size))
        self.slopes[0, :n], self.slopes[1, :n] = pieces.slopes
        steepest = np.abs(self.slopes[:, :n]).max(axis=0)
        self.noise = _ROUNDING * problem.design.adjoint_sizes(steepest)
        self.total_slope = steepest.sum()
        self.longest_row = np.sqrt(size) * problem.design.row_lengths.max()
        self.crossings = 0  # How many rows have changed sides at this value of lam.
        self._start_at(np.zeros(size) if start is None else start.copy())

    def minimize(self, lam: float, tol: float) -> tuple[Vector, bool]:
        """The solution, and whether its duality gap proves it."""
        n, size = self.problem.design.shape
        penalty = self.problem.penalty(lam).separable
        self.slopes[:, n:] = -penalty.l1, penalty.l1
        count = max(_FEWEST_ROWS, _ROWS_PER_COLUMN * size, _ROWS_PER_CROSSING * self.crossings)
        self.crossings = 0
        try:
            for _ in range(_ROUNDS):
                terms, radius = self._working_set(count)
                is_done = self._pivot(terms, radius, penalty)
                if (not self._update_sides(terms) and is_done) or self.clock.expired:
                    break
                count *= 2
            return self._proven_point(penalty, tol)
        except np.linalg.LinAlgError:  # Rounding has made the basis singular.
            self._start_at(np.nan_to_num(self.theta))
            return self.theta.copy(), False

    def _start_at(self, theta: Vector) -> None:
        """The basis holds the coefficients that are zero, and no rows."""
        n = self.problem.n
        self.theta = theta
        self.basis = np.where(theta == 0, n + np.arange(len(theta)), FREE)
        self.basis_rows = np.eye(len(theta))
        self.residuals = np.append(self.problem.fitted(theta), theta) - self.kinks
        self.sides = np.where(self.residuals < 0, -1.0, 1.0)
        self.sides[n:] = np.sign(theta)
        self.multipliers = self._slopes_of(slice(n))  # Of the rows.
        self.loss_gradient = self.multipliers @ self.problem.design

    def _update_sides(self, terms: Indices) -> bool:
        """After pivots on some terms. Returns whether any other has changed sides."""
        X = self.problem.design.matrix
        n = self.problem.n
        self.residuals = np.append(X @ self.theta, self.theta) - self.kinks
        wrong = (self.sides * self.residuals < -self.problem.fit_rounding(self.theta)).nonzero()[0]
        self.sides[wrong] *= -1
        rows = np.union1d(terms, wrong) if len(wrong) else terms
        rows = rows[rows < n]
        slopes = self._slopes_of(rows)
        changes = slopes - self.multipliers[rows]
        changed = changes.nonzero()[0]
        self.loss_gradient += changes[changed] @ X[rows[changed]]
        self.multipliers[rows] = slopes
        self.crossings += len(changed)
        return len(wrong) > 0

    def _slopes_of(self, terms: slice | Indices) -> Vector:
        """Those in the basis count as zero."""
        sides = self.sides[terms]
        return self.slopes[1][terms] * (sides > 0) + self.slopes[0][terms] * (sides < 0)

    def _gradient(self, penalty: Separable) -> Vector:
        l1_slopes = self._slopes_of(slice(self.problem.n, None))
        return self.loss_gradient + l1_slopes + 2 * penalty.l2 * self.theta

    def _working_set(self, count: int) -> tuple[Indices, float]:
        """The basis, the coefficients, and about so many rows that are nearest to their kinks.

        The number that follows is how far ``theta`` typically moves before another row is on one.
        """
        n = self.problem.n
        if count >= n:
            return np.arange(len(self.sides)), np.inf
        distances = np.abs(self.residuals[:n]) / self.problem.design.row_lengths
        radius = np.partition(distances, count)[count]
        is_near = np.ones(len(self.sides), bool)
        is_near[:n] = distances <= radius
        is_near[self.basis[self.basis != FREE]] = True
        return is_near.nonzero()[0], radius

    def _pivot(self, terms: Indices, radius: float, penalty: Separable) -> bool:
        """Returns whether the point is optimal, if no other term has changed sides."""
        size = self.problem.size
        X = self.problem.design.matrix
        rows = np.minimum(terms, self.problem.n - 1)  # The coefficients' terms are written over.
        if self.problem.design.is_sparse:
            columns = X[rows].T.toarray(order="C")
        else:
            columns = X.T.take(rows, axis=1)
        columns[:, -size:] = np.eye(size)
        table = np.array([each[terms] for each in (self.residuals, self.sides, *self.slopes)])
        places = np.where(self.basis == FREE, FREE, terms.searchsorted(self.basis))
        gradient = self._gradient(penalty)
        pivots = Pivots(
            columns, table, places, self.basis_rows, self.theta, gradient, 2 * penalty.l2
        )
        is_done = pivots.run(self.noise.max(), radius, Deadline(self.clock))
        self.sides[terms] = table[1]
        self.inverse = pivots.inverse
        self.basis = np.where(places == FREE, FREE, terms[places])
        return is_done

    def _proven_point(self, penalty: Separable, tol: float) -> tuple[Vector, bool]:
        """The point of the basis once the kinks are shifted back, and its duality gap's verdict."""
        problem = self.problem
        n = problem.n
        is_held = self.basis != FREE
        is_row = is_held & (self.basis < n)
        rows = self.basis[is_row]
        errors = np.where(is_held, (self.residuals + self.shifts)[self.basis], 0.0)
        theta = self.theta - errors @ self.inverse
        theta[(np.abs(theta) < _ZERO) | (self.sides[n:] == 0)] = 0.0

        gradient = self._gradient(penalty)
        held = -self.inverse @ gradient
        held -= self.inverse @ (gradient + held @ self.basis_rows)  # Iterative refinement.
        held = clip(held[is_row], *self.slopes[:, rows])
        neg_gradient = -(self.loss_gradient + held @ self.basis_rows[is_row])
        excess = np.maximum(np.abs(neg_gradient) - penalty.l1, 0.0)
        is_curved = penalty.l2 > 0
        if np.any((excess > self.noise) & ~is_curved):  # The multipliers are not dual feasible.
            return theta, False

        # Each term adds its value and its conjugate, less its argument times its multiplier. For
        # a row that is zero unless it is on the wrong side of its kink, so only near ones count.
        reach = _TIE_BREAK + self.longest_row * np.linalg.norm(theta - self.theta)
        is_near = np.abs(self.residuals[:n]) <= reach + problem.fit_rounding(theta)
        is_near[rows] = True
        near = is_near.nonzero()[0]
        u = self.multipliers[near]
        u[near.searchsorted(rows)] = held
        residuals = problem.design.matrix[near] @ theta - (self.kinks[near] - self.shifts[near])
        gap = (self.slopes[:, near] * residuals).max(axis=0).sum() - u @ residuals
        gap += penalty.value(theta) - neg_gradient @ theta
        gap += np.sum(excess[is_curved] ** 2 / (4 * penalty.l2[is_curved]))
        gap += excess[~is_curved] @ np.abs(theta[~is_curved])
        shifted_loss = self.loss_at_kinks + float(self.multipliers @ self.residuals[:n])
        value = shifted_loss - reach * self.total_slope + penalty.value(theta)  # A lower bound.
        return theta, bool(value > 0 and gap <= tol * problem.magnitude(value, theta))
