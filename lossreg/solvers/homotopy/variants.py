"""How each kind of path is put to the one event loop.

Every path starts with a first phase. All coefficients are at rest there, and those that ``lam``
does not penalize are let in by a temporary L1 penalty that falls to zero. Kinks at the start and
collinear unpenalized columns then need no care of their own.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from lossreg.arrays import Table, Vector
from lossreg.model.pieces import Pieces, walls
from lossreg.model.problem import Problem
from lossreg.model.selector import SelectorProblem
from lossreg.solvers.homotopy.course import Batch, Course, Position
from lossreg.solvers.homotopy.kernels.staircase import (
    BREAK,
    BREAK_RATE,
    CURVATURE,
    MINIMIZE,
    SLOPE,
    SLOPE_RATE,
)
from lossreg.solvers.homotopy.scope import PIECES
from lossreg.solvers.homotopy.spaces import GramSpace, RowSpace, SelectorSpace, Space
from lossreg.solvers.homotopy.stairs import ABOVE, AT_LOWER, AT_REST, AT_UPPER, fill, widen

_NO_FORCE = 1e-13  # A multiplier this small, beside its scale, is zero.


class Variant:
    """``lam * L1``: ``t`` is ``lam``, and each coefficient's kink narrows as it falls."""

    reciprocal = False  # Whether the path is linear in 1 / lam rather than in lam.

    def __init__(self, problem: Problem, rule: int = MINIMIZE) -> None:
        self.problem, self.rule, self.size = problem, rule, problem.size
        self.penalized = problem.varying.covered
        self.movable = problem.region.lower < problem.region.upper
        self.space = self._space()

    def start(self) -> Position:
        """Every element's input and segment, with all penalized coefficients at rest."""
        rest = self.problem.region.rest
        segments = np.full(len(self.space.u_scale), AT_REST, np.int8)
        if self._starts_level:
            assert isinstance(self.space, GramSpace)
            weight, residual = self.space.weight, self.space.target - self.problem.fitted(rest)
            rest[-1], segments[-1] = weight @ residual / weight.sum(), ABOVE
        if len(segments) == self.size:
            return Position(rest, segments)
        pieces, f = self._rows(), self.problem.fitted(rest)
        piece = pieces.piece_at(f)
        segments[self.size :] = 2 * piece
        lines = [a * f + c for a, c in zip(pieces.curvatures, pieces.slopes, strict=True)]
        return Position(np.append(rest, np.choose(piece, lines)), segments)

    def first_phase(self) -> Course | None:
        if self._starts_level:
            return None
        region, reach = self.problem.region, self._reach_at_start()
        lower = np.clip(-reach, region.lower, region.rest)
        upper = np.clip(reach, region.rest, region.upper)
        stairs = self._stairs(lower, upper)
        widen(stairs[..., : self.size], (lower < upper).astype(float))
        return Course(stairs, 0.0, lower < upper)

    def courses(self, position: Position, lam_min: float) -> Iterator[Course]:
        stairs = self._stairs(self.problem.region.lower, self.problem.region.upper)
        widen(stairs[..., : self.size], self.problem.varying.separable.l1)
        yield Course(stairs, lam_min, self.movable)

    def lambdas(self, batch: Batch) -> Vector:
        return batch.t

    @cached_property
    def _starts_level(self) -> bool:
        """Whether the first phase would only find an intercept, and that is a mean."""
        problem = self.problem
        alone = problem.layout.has_intercept and self.penalized[:-1].all()
        return bool(alone) and isinstance(self.space, GramSpace)

    def _reach_at_start(self) -> Vector:
        """How far from zero each coefficient may be while ``lam`` is infinite."""
        return np.where(self.penalized, 0.0, np.inf)

    def _space(self) -> Space:
        return (
            RowSpace(self.problem)
            if self.problem.loss.least_squares is None
            else GramSpace(self.problem)
        )

    def _rows(self) -> Pieces:
        assert self.problem.loss.pieces is not None
        return self.problem.loss.pieces

    def _stairs(self, lower: Vector, upper: Vector, slopes: int = SLOPE) -> Table:
        """The loss and the fixed penalty, within bounds."""
        fixed = self.problem.fixed.separable
        stairs = np.zeros((CURVATURE + 1, PIECES, len(self.space.u_scale)))
        fill(stairs[..., : self.size], fixed.within(lower, upper).pieces, slopes)
        if stairs.shape[-1] > self.size:
            fill(stairs[..., self.size :], self._rows(), slopes)
        if slopes == SLOPE_RATE:  # A wall is a wall at t = 0 too.
            wall = np.isinf(stairs[SLOPE_RATE])
            stairs[SLOPE, wall], stairs[SLOPE_RATE, wall] = stairs[SLOPE_RATE, wall], 0.0
        return stairs


class RidgeVariant(Variant):
    """``lam * L2`` with a piecewise-linear loss: ``t`` is a multiple of ``1 / lam``.

    It multiplies the loss, and rises from zero.
    """

    reciprocal = True

    def courses(self, position: Position, lam_min: float) -> Iterator[Course]:
        l2, region = self.problem.varying.separable.l2, self.problem.region
        self.unit = self.problem.n / (2 * l2[l2 > 0].min())  # The fit moves by about t.
        stairs = self._stairs(region.lower, region.upper, SLOPE_RATE)
        stairs[CURVATURE, :, : self.size] = 2 * self.unit * l2
        position.inputs[self.size :] = 0.0
        inside = (region.lower < 0) & (region.upper > 0) & (self.problem.fixed.separable.l1 == 0)
        position.segments[: self.size][self.penalized & inside] = ABOVE
        yield Course(
            stairs, self.unit / lam_min if lam_min else np.inf, self.movable, 0.0, scales_loss=True
        )

    def lambdas(self, batch: Batch) -> Vector:
        with np.errstate(divide="ignore"):
            return self.unit / batch.t


class MaxNormVariant(Variant):
    """``lam * Linf``: ``t`` is the norm, which rises and takes the coefficients' bounds along.

    ``lam`` is the total force on those moving bounds. A new course starts wherever one of them
    meets a bound of the user's.
    """

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.weights = np.max([norm.weights for norm in problem.varying.norms], axis=0)
        self.heights = self.weights * np.abs(problem.region.rest)
        self.least = float(self.heights.max())  # The least norm that the user's bounds allow.

    def courses(self, position: Position, lam_min: float) -> Iterator[Course]:
        region, used, start = self.problem.region, np.flatnonzero(self.penalized), self.least
        weights = self.weights[used]
        meetings = np.stack([-region.lower[used], region.upper[used]]) * weights
        theta = position.inputs[: self.size]
        if self.problem.loss.is_curved and self.problem.value(theta, 0.0) <= self.problem.rounding(
            theta
        ):
            position.inputs[self.size :] = 0.0  # The fit is exact already, so any force is drift.
        self._press(position)
        for end in np.unique(np.append(meetings[meetings > start], np.inf)).tolist():
            stairs = self._stairs(region.lower, region.upper)
            for k, sign, moving in [(0, -1, meetings[0] > start), (2, 1, meetings[1] > start)]:
                stairs[BREAK, k, used[moving]] = 0.0
                stairs[BREAK_RATE, k, used[moving]] = sign / weights[moving]
            yield Course(stairs, end, self.movable, start)
            start = end

    def _reach_at_start(self) -> Vector:
        reach = np.divide(
            self.least, self.weights, out=np.full(self.size, np.inf), where=self.penalized
        )
        return np.where(self.penalized & (self.heights == self.least), 0.0, reach)

    def _press(self, position: Position) -> None:
        """Put each coefficient that has no room yet at the bound that it is pulled against."""
        region, fixed = self.problem.region, self.problem.fixed.separable
        pull = -(position.inputs[self.size :] @ self.problem.design) - 2 * fixed.l2 * region.rest
        cramped, segments = self._reach_at_start() == 0, position.segments[: self.size]
        segments[cramped & (pull > fixed.l1) & (region.upper > region.rest)] = AT_UPPER
        segments[cramped & (pull < -fixed.l1) & (region.lower < region.rest)] = AT_LOWER

    def lambdas(self, batch: Batch) -> Vector:
        stairs, force = batch.stairs[..., batch.columns], np.zeros(len(batch.t))
        for segment, k, piece, sign in [(AT_LOWER, 0, 1, -1), (AT_UPPER, 2, 2, 1)]:
            moving = stairs[BREAK_RATE, k] != 0
            own = stairs[CURVATURE, piece] * batch.coefs + np.where(
                moving, stairs[SLOPE, piece], 0.0
            )
            push = sign * (batch.pulls - own) * (batch.segments == segment)
            push[push < _NO_FORCE * self.space.u_scale[0]] = 0.0
            force += push @ np.abs(stairs[BREAK_RATE, k])
        return force

    def _space(self) -> Space:
        return RowSpace(self.problem)


class SelectorVariant(Variant):
    """The Dantzig selector: ``t`` is ``lam``, and the rows' walls close in as it falls.

    The first phase closes only the walls of the unpenalized columns.
    """

    problem: SelectorProblem
    space: SelectorSpace

    def start(self) -> Position:
        segments = np.repeat(np.array([AT_REST, 2], dtype=np.int8), self.size)
        return Position(np.append(self.problem.region.rest, np.zeros(self.size)), segments)

    def first_phase(self) -> Course:
        stairs = self._walls((~self.penalized).astype(float))
        open_rows = self.size + np.flatnonzero(self.penalized)
        stairs[BREAK, 0, open_rows], stairs[BREAK, 1, open_rows] = -np.inf, np.inf
        return Course(stairs, 0.0, np.ones(self.size, bool))

    def courses(self, position: Position, lam_min: float) -> Iterator[Course]:
        rate = self.problem.varying.separable.l1 / self.space.mass
        yield Course(self._walls(rate), lam_min, np.ones(self.size, bool))

    def _space(self) -> Space:
        return SelectorSpace(self.problem)

    def _walls(self, rate: Vector) -> Table:
        problem, space = self.problem, self.space

        costs = problem.cost.l1[problem.cost.covered]
        cost = problem.cost.times(1 / costs.min() if len(costs) else 1.0)
        stairs = np.zeros((CURVATURE + 1, PIECES, 2 * self.size))
        fill(
            stairs[..., : self.size], cost.within(problem.region.lower, problem.region.upper).pieces
        )
        centre = (space.weight * space.target) @ problem.design
        fill(stairs[..., self.size :], walls(centre, centre))
        stairs[BREAK_RATE, 0, self.size :], stairs[BREAK_RATE, 1, self.size :] = -rate, rate
        return stairs
