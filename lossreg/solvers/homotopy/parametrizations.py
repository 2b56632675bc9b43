"""How each kind of path is written in the parameter ``t`` of the one event loop.

Every path starts with a first phase, like phase one of the simplex method. All coefficients start
at zero, and those that ``lam`` does not penalize enter under a temporary L1 penalty that falls to
zero. Kinks at the start and collinear unpenalized columns then need no special case.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np

from lossreg.arrays import EPS, Indices, Table, Vector, clip
from lossreg.model.dantzig import DantzigProblem
from lossreg.model.pieces import Pieces, box_indicator
from lossreg.model.problem import Problem
from lossreg.solvers.homotopy.engine.walk import (
    BREAK,
    BREAK_RATE,
    CURVATURE,
    MINIMIZE,
    RATCHET,
    SLOPE,
    SLOPE_RATE,
)
from lossreg.solvers.homotopy.graphs import ABOVE, AT_LOWER, AT_UPPER, AT_ZERO, blank, fill, widen
from lossreg.solvers.homotopy.phase import Batch, Phase, Position
from lossreg.solvers.homotopy.screen import repeated_columns
from lossreg.solvers.homotopy.spaces import DantzigSpace, GramSpace, RowSpace, Space

_ZERO_MULTIPLIER = 1e-13  # A multiplier this small, relative to its scale, is zero.
_STILL = 4 * EPS  # A smaller relative move of a coefficient is rounding error.


class Parametrization:
    """``lam * L1``: ``t`` is ``lam``, and the subdifferential at zero is ``[-t, t]``."""

    reciprocal = False  # Whether the path is linear in 1 / lam rather than in lam.
    noise = 0.0  # How far, relatively, rounding moves a penalized coefficient that is held.

    def __init__(self, problem: Problem, rule: int = MINIMIZE) -> None:
        self.problem = problem
        self.rule = rule
        self.size = problem.size
        self.penalized = problem.varying.covered
        self.movable = problem.region.lower < problem.region.upper
        self.space = self._space()

    def start(self) -> Position:
        """Every element's input and segment, with all penalized coefficients inactive."""
        origin = self.problem.region.projected_zero
        segments = np.full(len(self.space.u_scale), AT_ZERO, np.int16)
        if self._starts_at_mean:
            assert isinstance(self.space, GramSpace)
            weight = self.space.weight
            origin[-1] += weight @ (self.space.target - self.problem.fitted(origin)) / weight.sum()
            segments[-1] = ABOVE
        if len(segments) == self.size:
            return Position(origin, segments)
        f = self.problem.fitted(origin)
        segments[self.size :] = 2 * self._rows().piece_at(f)
        return Position(np.append(origin, self._rows().derivatives(f)[0]), segments)

    def first_phases(self, position: Position) -> Iterator[Phase]:
        if self._starts_at_mean:
            return
        region = self.problem.region
        reach = self._reach_at_start()
        lower = np.clip(-reach, region.lower, region.projected_zero)
        upper = np.clip(reach, region.projected_zero, region.upper)
        graphs = self._graphs(lower, upper)
        widen(graphs[..., : self.size], (lower < upper).astype(float))
        if np.any(lower < upper):
            yield Phase(graphs, 0.0, lower < upper)

    def phases(self, position: Position, lam_min: float) -> Iterator[Phase]:
        region = self.problem.region
        is_spare = repeated_columns(self.problem)
        lower, upper = (np.where(is_spare, 0.0, side) for side in (region.lower, region.upper))
        graphs = self._graphs(lower, upper)
        widen(graphs[..., : self.size], self.problem.varying.separable.l1)
        yield Phase(graphs, lam_min, self.movable & ~is_spare)

    def lambdas(self, batch: Batch) -> Vector:
        return batch.t

    def objective_factor(self, t: float) -> float:
        """The graphs describe this multiple of the problem's objective."""
        return 1.0

    def own_multipliers(self, u: Vector, theta: Vector) -> Vector:
        """The multipliers of the problem's mapped terms, from those of the space's rows."""
        return u

    def theta(self, support: Indices, values: Vector) -> Vector:
        """The point of a vertex, as the path will hold it."""
        region = self.problem.region
        theta = np.zeros(self.size)
        theta[support] = self.exactly_tied(support, values[None, :])[0]
        return theta if region.is_everywhere else clip(theta, region.lower, region.upper)

    def exactly_tied(self, support: Indices, values: Table) -> Table:
        """The vertices, with coefficients that rows hold together made equal."""
        return values

    @cached_property
    def _starts_at_mean(self) -> bool:
        """Whether the first phase would only find an intercept, and that is a mean."""
        problem = self.problem
        alone = problem.layout.has_intercept and self.penalized[:-1].all()
        return bool(alone) and isinstance(self.space, GramSpace)

    def _reach_at_start(self) -> Vector:
        """How far from zero each coefficient may be while ``lam`` is infinite."""
        return np.where(self.penalized, 0.0, np.inf)

    def _space(self) -> Space:
        if self.problem.loss.least_squares is None:
            return RowSpace(self.problem)
        return GramSpace(self.problem)

    def _rows(self) -> Pieces:
        assert self.problem.loss.pieces is not None
        return self.problem.loss.pieces

    def _graphs(self, lower: Vector, upper: Vector, slopes: int = SLOPE) -> Table:
        """The loss and the fixed penalty, within bounds."""
        fixed = self.problem.fixed.separable
        graphs = blank(len(self.space.u_scale), self._rows())
        fill(graphs[..., : self.size], fixed.within(lower, upper).pieces, slopes)
        if graphs.shape[-1] > self.size:
            fill(graphs[..., self.size :], self._rows(), slopes)
        if slopes == SLOPE_RATE:  # An infinite slope is a bound, which holds at t = 0 too.
            is_bound = np.isinf(graphs[SLOPE_RATE])
            graphs[SLOPE, is_bound] = graphs[SLOPE_RATE, is_bound]
            graphs[SLOPE_RATE, is_bound] = 0.0
        return graphs


class StagewiseParametrization(Parametrization):
    """Forward stagewise: a coefficient moves with its gradient, or else stays exactly still."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem, RATCHET)

    def exactly_tied(self, support: Indices, values: Table) -> Table:
        for before, after in pairwise(values):
            is_still = np.abs(after - before) <= _STILL * np.abs(before)
            after[is_still] = before[is_still]
        return values


class RidgeParametrization(Parametrization):
    """``lam * L2`` with a piecewise-linear loss: ``t`` is a multiple of ``1 / lam``.

    It multiplies the loss, and rises from zero.
    """

    reciprocal = True

    def phases(self, position: Position, lam_min: float) -> Iterator[Phase]:
        l2 = self.problem.varying.separable.l2
        region = self.problem.region
        self.unit = self.problem.n / (2 * l2[l2 > 0].min())  # The fit moves by about t.
        graphs = self._graphs(region.lower, region.upper, SLOPE_RATE)
        graphs[CURVATURE, :, : self.size] = 2 * self.unit * l2
        position.inputs[self.size :] = 0.0
        inside = (region.lower < 0) & (region.upper > 0) & (self.problem.fixed.separable.l1 == 0)
        position.segments[: self.size][self.penalized & inside] = ABOVE
        end = self.unit / lam_min if lam_min else np.inf
        yield Phase(graphs, end, self.movable, 0.0, scales_loss=True)

    def lambdas(self, batch: Batch) -> Vector:
        with np.errstate(divide="ignore"):
            return self.unit / batch.t

    def objective_factor(self, t: float) -> float:
        return t


class MaxNormParametrization(Parametrization):
    """``lam * Linf``: ``t`` is the norm, which rises and bounds the coefficients.

    ``lam`` is the sum of the multipliers of those bounds. A new phase starts wherever one of them
    meets a bound of the user's.
    """

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.weights = np.max([norm.weights for norm in problem.varying.norms], axis=0)
        self.heights = self.weights * np.abs(problem.region.projected_zero)
        self.least = float(self.heights.max())  # The least norm that the user's bounds allow.

    def phases(self, position: Position, lam_min: float) -> Iterator[Phase]:
        problem = self.problem
        region = problem.region
        used = np.flatnonzero(self.penalized)
        weights = self.weights[used]
        meetings = np.stack([-region.lower[used], region.upper[used]]) * weights
        theta = position.inputs[: self.size]
        if problem.loss.is_curved and problem.value(theta, 0.0) <= problem.rounding(theta):
            # The fit is exact already, so any multiplier is rounding error.
            position.inputs[self.size :] = 0.0
        self._activate_bounds(position)
        start = self.least
        for end in np.unique(np.append(meetings[meetings > start], np.inf)).tolist():
            graphs = self._graphs(region.lower, region.upper)
            for k, sign, moving in [(0, -1, meetings[0] > start), (2, 1, meetings[1] > start)]:
                graphs[BREAK, k, used[moving]] = 0.0
                graphs[BREAK_RATE, k, used[moving]] = sign / weights[moving]
            yield Phase(graphs, end, self.movable, start)
            start = end

    def _reach_at_start(self) -> Vector:
        reach = np.divide(
            self.least, self.weights, out=np.full(self.size, np.inf), where=self.penalized
        )
        return np.where(self.penalized & (self.heights == self.least), 0.0, reach)

    def _activate_bounds(self, position: Position) -> None:
        """Put each coefficient whose bounds coincide at the one that blocks its descent."""
        region = self.problem.region
        fixed = self.problem.fixed.separable
        origin = region.projected_zero
        neg_gradient = -(position.inputs[self.size :] @ self.problem.design) - 2 * fixed.l2 * origin
        at_zero = self._reach_at_start() == 0
        segments = position.segments[: self.size]
        segments[at_zero & (neg_gradient > fixed.l1) & (region.upper > origin)] = AT_UPPER
        segments[at_zero & (neg_gradient < -fixed.l1) & (region.lower < origin)] = AT_LOWER

    def lambdas(self, batch: Batch) -> Vector:
        graphs = batch.graphs[..., batch.columns]
        lambdas = np.zeros(len(batch.t))
        for segment, k, piece, sign in [(AT_LOWER, 0, 1, -1), (AT_UPPER, 2, 2, 1)]:
            slopes = np.where(graphs[BREAK_RATE, k] != 0, graphs[SLOPE, piece], 0.0)
            fixed_gradients = graphs[CURVATURE, piece] * batch.coefs + slopes
            multipliers = sign * (batch.neg_gradients - fixed_gradients)
            is_zero = multipliers < _ZERO_MULTIPLIER * self.space.u_scale[0]
            multipliers[is_zero | (batch.segments != segment)] = 0.0
            lambdas += multipliers @ np.abs(graphs[BREAK_RATE, k])
        return lambdas

    def _space(self) -> Space:
        return RowSpace(self.problem)


class DantzigParametrization(Parametrization):
    """The Dantzig selector: ``t`` is ``lam``, and the bounds on the gradient tighten as it falls.

    The first phase tightens only the bounds of the unpenalized columns.
    """

    problem: DantzigProblem
    space: DantzigSpace

    def start(self) -> Position:
        segments = np.repeat(np.array([AT_ZERO, 2], dtype=np.int16), self.size)
        inputs = np.append(self.problem.region.projected_zero, np.zeros(self.size))
        return Position(inputs, segments)

    def first_phases(self, position: Position) -> Iterator[Phase]:
        graphs = self._gradient_bounds((~self.penalized).astype(float))
        open_rows = self.size + np.flatnonzero(self.penalized)
        graphs[BREAK, 0, open_rows] = -np.inf
        graphs[BREAK, 1, open_rows] = np.inf
        yield Phase(graphs, 0.0, np.ones(self.size, bool))

    def phases(self, position: Position, lam_min: float) -> Iterator[Phase]:
        rate = self.problem.varying.separable.l1 / self.space.mass
        yield Phase(self._gradient_bounds(rate), lam_min, np.ones(self.size, bool))

    def objective_factor(self, t: float) -> float:
        costs = self.problem.cost.l1[self.problem.cost.covered]
        return 1 / costs.min() if len(costs) else 1.0

    def _space(self) -> Space:
        return DantzigSpace(self.problem)

    def _gradient_bounds(self, rate: Vector) -> Table:
        problem = self.problem
        cost = problem.cost.times(self.objective_factor(0.0))
        boxed = cost.within(problem.region.lower, problem.region.upper)
        centre = (self.space.weight * self.space.target) @ problem.design
        graphs = blank(2 * self.size)
        fill(graphs[..., : self.size], boxed.pieces)
        fill(graphs[..., self.size :], box_indicator(centre, centre))
        graphs[BREAK_RATE, 0, self.size :] = -rate
        graphs[BREAK_RATE, 1, self.size :] = rate
        return graphs
