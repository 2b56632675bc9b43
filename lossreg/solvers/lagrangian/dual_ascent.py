"""Dual coordinate ascent, for a loss with a kink plus L2 and L1 terms, within bounds.

With a multiplier ``u_i`` for each row, the KKT conditions are that ``u_i`` is a subgradient of its
row's loss, and that ``-X'u`` is one of the penalty. An L2 term makes the second condition a formula
for ``theta``, and each step meets the first for one row. On a large sparse or wide X, Newton's
equations would be as large as the data, whereas the rows are nearly orthogonal, which is what
coordinate steps need.
"""

import numpy as np

from lossreg.arrays import Vector, clip
from lossreg.errors import BackendError
from lossreg.model.problem import Problem
from lossreg.results.multipliers import Multipliers
from lossreg.results.solution import Solution
from lossreg.solvers.deadline import Deadline
from lossreg.solvers.lagrangian.coordinates import CoordinateAscent
from lossreg.solvers.lagrangian.envelopes import Envelopes
from lossreg.solvers.lagrangian.polish import certified
from lossreg.solvers.lagrangian.warm_start import Start, WarmStarted
from lossreg.solvers.linalg.columns import columns_of

_MOST_FREE = 50  # Coefficients without an L2 term.
# The gap is about this share of the rows' weighted distances from their proximal points.
_GAP_SHARE = 0.25
_SMALL_LOSS = 1e-3  # Per row. The null model has a value of order 1.
_TIGHTENING = 4  # After a gap that is too wide, the distance must fall by this factor.
_FREE_SHARE = 0.02  # The unpenalized columns' share of a row's step.
_LEAST_GAIN = 1e-100


class DualAscent(WarmStarted):
    name = "dual_ascent"

    def declines(self, lam: float | None) -> str | None:
        problem = self.problem
        if reason := super().declines(lam):
            return reason
        if not problem.loss.has_kinked_pieces:
            return "it is for a piecewise quadratic loss with a kink"
        if not problem.region.is_box:
            return "it has a constraint other than Bounds"
        penalty = problem.penalty(1.0 if lam is None else lam)
        if not penalty.is_separable:
            return "its penalty is not a sum of L1 and L2 terms"
        free_count = np.count_nonzero(penalty.separable.l2 == 0)
        if free_count > min(_MOST_FREE, problem.size - 1):
            return f"it needs an L2 term, on all but at most {_MOST_FREE} coefficients"
        return None

    def _solve_from(self, start: Start) -> Solution:
        problem, region = self.problem, self.problem.region
        if reason := self.declines(start.lam):  # A grid may end at lam = 0.
            raise BackendError(f"{self.name} cannot solve {problem.label} here: {reason}.")
        assert problem.loss.pieces is not None
        losses = Envelopes([(problem.loss.pieces, problem.n)])
        ascent = self._ascent(start, losses)
        # Until a certificate gives the objective, it is taken as its L2 term and a small loss.
        relative = self.tol / (_GAP_SHARE * float(problem.loss.weight.mean()))
        absolute = relative * _SMALL_LOSS * problem.n
        while True:
            distance = ascent.run(columns_of(problem.design.matrix.T), absolute, relative)
            theta = clip(ascent.point, region.lower, region.upper)
            point = Solution(problem, start.lam, theta, self.name)
            found = certified(point, Multipliers(losses.multipliers.copy(), (), ()), self.clock)
            if found.is_within(self.tol) or ascent.is_finished or self.clock.expired:
                return found
            if distance > 0:
                absolute = distance / _TIGHTENING
                relative = 0.0

    def _ascent(self, start: Start, losses: Envelopes) -> CoordinateAscent:
        problem, region = self.problem, self.problem.region
        separable = problem.penalty(start.lam).separable
        gains = _gains(problem, separable.l2)
        u = losses.multipliers
        u[:] = clip(0.0 if start.guess is None else start.guess.rows, *problem.loss.dual_bounds)
        v = -gains * (u @ problem.design) if u.any() else np.zeros(problem.size)
        is_free = separable.l2 == 0
        centres = start.theta[is_free]
        v[is_free] += centres
        limits = None
        if separable.l1.any() or not region.is_everywhere:
            limits = np.array([gains * separable.l1, region.lower, region.upper])
        free_sizes = problem.design.rms[is_free]
        deadline = Deadline(self.clock)
        return CoordinateAscent(
            losses, separable.l2, gains, v, limits, free_sizes, centres, deadline
        )


def _gains(problem: Problem, l2: Vector) -> Vector:
    """For each column, 1 over the curvature of its L2 term, or else of its proximal term."""
    is_free = l2 == 0
    gains = np.divide(0.5, l2, out=np.zeros(problem.size), where=~is_free)
    gains[is_free] = _FREE_SHARE * (problem.design.rms**2 @ gains) / max(is_free.sum(), 1)
    return np.maximum(gains, _LEAST_GAIN)
