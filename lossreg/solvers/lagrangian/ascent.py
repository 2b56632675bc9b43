"""A kinked loss with an L2 term on a large sparse or wide design, by dual coordinate ascent.

Newton's equations would be as large as the data there, whereas the rows are nearly orthogonal,
which is what coordinate steps need. Unpenalized coefficients get a proximal term that follows them.
"""

from functools import partial
from typing import Any

import numpy as np

from lossreg.arrays import Indices, Vector, clip
from lossreg.clock import Clock, paused
from lossreg.model.problem import Problem
from lossreg.results.multipliers import Multipliers
from lossreg.results.solution import Solution
from lossreg.solvers.lagrangian.polish import certified

_LEAST_SIZE, _MOST_FREE, _MOST_SWEEPS = 1000, 50, 20_000
# The gap is about this share of the rows' weighted distances from their proximal points.
_GAP_SHARE = 0.25
_SMALL_LOSS = 1e-3  # Per row. The null model has a value of order 1.
_RETURN = 20  # All rows are visited once in so many sweeps.
_NEIGHBOURS = 4  # Longer runs in a fixed order would take more sweeps.
_FAR = 1e100  # The first sweep leaves no row out.
_OVERRELAXATION = 1.25  # Any factor below 2 still raises the dual objective.
_FREE_SHARE = 0.02  # The unpenalized columns' share of a row's step.


def applies(problem: Problem, lam: float) -> bool:
    penalty, is_large = problem.penalty(lam), min(problem.n, problem.size) > _LEAST_SIZE
    is_plain = penalty.is_separable and problem.region.is_box and not problem.loss.is_differentiable
    return is_large and is_plain and int(np.sum(penalty.separable.l2 == 0)) <= _MOST_FREE


def solve(point: Solution, guess: Multipliers | None, tol: float, clock: Clock) -> Solution:
    problem, region = point.problem, point.problem.region
    ascent, best = _Ascent(point, guess), None
    share = _GAP_SHARE * float(problem.loss.weight.mean())
    for count in range(_MOST_SWEEPS):
        is_whole, total = len(ascent.visited) == problem.n, ascent.sweep()
        is_last, theta = clock.expired or count == _MOST_SWEEPS - 1, ascent.theta
        # Until a certificate gives the objective, it is taken as its L2 term and a small loss.
        penalty = (theta @ theta - theta[ascent.free] @ theta[ascent.free]) / 2
        size = penalty + _SMALL_LOSS * problem.n if best is None else best.magnitude
        if (is_settled := share * total <= tol * size) or is_last:
            ascent.rows = None  # The certificate needs the memory, and it seldom fails.
            found = clip(ascent.scales * theta, region.lower, region.upper)
            best = certified(point, found, Multipliers(ascent.u.copy(), (), ()))
            if best.is_within(tol) or is_last or (is_whole and not total):
                break
            share = 4 * tol * best.magnitude / total if total else share
        if is_settled or count % _RETURN == 0:
            ascent.visited = np.arange(problem.n)
    assert best is not None
    return best


class _Ascent:
    """The multipliers ``u``, and the coefficients ``theta`` of the scaled columns."""

    rows: Any  # None while the copy is dropped.

    def __init__(self, point: Solution, guess: Multipliers | None) -> None:
        with paused():  # Importing the kernels loads Numba.
            from lossreg.solvers.lagrangian.kernels.ascent import scaled_rows, sweep
            from lossreg.solvers.lagrangian.kernels.envelope import graphs_of

        problem, region, pieces = point.problem, point.problem.region, point.problem.loss.pieces
        assert pieces is not None
        separable, n = problem.penalty(point.lam).separable, problem.n
        self.free, self.scales = np.flatnonzero(separable.l2 == 0), _scales(problem, separable.l2)
        self.copy_rows = partial(scaled_rows, problem.design.matrix, self.scales)
        self.rows, squares = self.copy_rows()
        steps = np.maximum(squares / _OVERRELAXATION, 1e-100)
        self.kernel, self.facts = sweep, (graphs_of(pieces, n, len(pieces.slopes)), steps)
        self.u = np.clip(np.zeros(n) if guess is None else guess.rows, *problem.loss.dual_bounds)
        self.v = -(self.u @ problem.design) * self.scales if self.u.any() else 0 * self.scales
        # The centre of the proximal term, and the size of its columns.
        self.anchor = point.theta[self.free] / self.scales[self.free]
        self.sizes = self.scales[self.free] * problem.design.rms[self.free]
        self.v[self.free] += self.anchor
        self.limits, self.theta = np.empty((0, 3)), self.v
        if separable.l1.any() or not region.is_everywhere:
            bounds = region.lower / self.scales, region.upper / self.scales
            self.limits = np.column_stack([separable.l1 * self.scales, *bounds])
            self.theta = self._shrunk(slice(None))
        self.rng, self.visited = np.random.default_rng(0), np.arange(n)
        self.reach, self.pace = _FAR, 1.0

    def sweep(self) -> float:
        """Returns the total distance that was left to go, in the units of the fitted values."""
        self.rows = self.rows or self.copy_rows()[0]
        _shuffle(self.visited, self.rng)
        state = self.u, self.reach, self.limits, self.v, self.theta
        largest, total, kept = self.kernel(self.rows, self.visited, *self.facts, *state)
        # While no row responds, the objective is linear in the unpenalized coefficients.
        self.pace = 1.0 if total or len(self.visited) < len(self.u) else 2 * self.pace
        shift = self.pace * (self.theta[self.free] - self.anchor)
        self.anchor += shift
        self.v[self.free] += shift
        if len(self.limits):
            self.theta[self.free] = self._shrunk(self.free)
        moved = float(np.abs(shift) @ self.sizes)
        # Shrinking: a row that is far within a linear piece is left out until the others settle.
        self.visited = self.visited[:kept] if total else np.arange(len(self.u))
        self.reach = largest + moved
        return total + moved

    def _shrunk(self, index: Indices | slice) -> Vector:
        v, (l1, lower, upper) = self.v[index], self.limits[index].T
        return clip(v - clip(v, -l1, l1), lower, upper)


def _shuffle(rows: Indices, rng: np.random.Generator) -> None:
    """A few neighbours stay together, since memory delivers them much sooner than distant rows."""
    rows.sort()
    runs = rows[len(rows) % _NEIGHBOURS :].reshape(-1, _NEIGHBOURS)
    runs[:] = runs.take(rng.permutation(len(runs)), axis=0)


def _scales(problem: Problem, l2: Vector) -> Vector:
    """For each column, the factor that makes its L2 term, or its proximal term, a half square."""
    squares = np.divide(0.5, l2, out=np.zeros(problem.size), where=l2 > 0)
    squares[l2 == 0] = _FREE_SHARE * (problem.design.rms**2 @ squares) / max(np.sum(l2 == 0), 1)
    return np.sqrt(np.maximum(squares, 1e-100))
