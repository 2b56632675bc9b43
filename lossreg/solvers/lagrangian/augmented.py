"""The augmented Lagrangian of a problem, and its minimization by semismooth Newton steps."""

from typing import Any, NamedTuple

import numpy as np

from lossreg.arrays import EPS, Matrix, Vector
from lossreg.clock import Clock
from lossreg.model.composite import Composite
from lossreg.model.mapped import ShiftedNorm
from lossreg.model.norms import MaxNorm, Norm
from lossreg.model.pieces import Pieces
from lossreg.model.problem import Problem
from lossreg.model.separable import Boxed
from lossreg.results.multipliers import Multipliers
from lossreg.solvers.lagrangian.blocks import Block, BudgetBlock, OperatorBlock
from lossreg.solvers.lagrangian.newton import newton_move
from lossreg.solvers.line_search import best_length

# All relative to the problem's units, in which a row's loss and its fitted value are of order 1.
_STIFFEST = 1e-8  # The least step: a kink's curvature is at most the data's, divided by this.
FINEST = 1e-12  # Narrower widths are for multipliers far above the usual size, and are stiffer yet.
_DAMPING = 1e-4  # Times the width, this keeps moves small along directions without curvature.
_STEPS_PER_WIDTH = 40  # And two more for each coefficient, as a step may put just one on its kink.
_MOST_FURTHER_STEPS = 400
_NEGLIGIBLE_DECREASE = 1e-22
# A step is idle if it lowers the value by less than this share. Rounding error causes many.
_IDLE, _MOST_IDLE_STEPS = 1e-15, 10
_ASCENT = 1e-9  # A move that would raise the value by this share comes from rounding error.
_FLAT = 1e-4  # A length is exact if it leaves this share of the slope.
_LONGEST_MOVE = 10.0  # Relative to the largest coefficient, plus 1.
_LENGTH_PRECISION = 1e-10
_NOISE_PROBE = 100.0  # A curvature is measured over so many rounding errors.
_ZERO = 1e-13  # A smaller coefficient, relative to the largest, is rounding error.


class SomeRows(NamedTuple):
    """What stands in for a loss: some of its rows, and ``linear @ theta`` for the others."""

    pieces: Pieces
    matrix: Matrix
    weight: Vector
    linear: Vector


def all_rows(problem: Problem, pieces: Pieces) -> SomeRows:
    return SomeRows(pieces, problem.design.matrix, problem.loss.weight, np.zeros(problem.size))


class Augmented:
    """The sum of the Moreau envelopes of all terms, each of which is a block, and a point."""

    def __init__(
        self, problem: Problem, lam: float, theta: Vector, some: SomeRows | None = None
    ) -> None:
        region = problem.region
        penalty = problem.penalty(lam)
        n, size = problem.n, problem.size
        self.problem = problem
        self.movable = (region.lower < region.upper) & ~problem.idle
        self.theta = np.where(self.movable, theta, region.projected_zero)
        self.room = float(region.extent.min())  # The usual size of a coefficient.
        self.stiffness = 1 + penalty.separable.l2 / n  # A heavy ridge term makes tiny values real.
        loss, *others = problem.mapped_terms(penalty)
        if some is None:
            self.rows = _loss_block(problem, loss)
            self.linear = np.zeros(size)
            # Where the classes are nearly separated, slopes and curvatures shrink with the value.
            self.scale = float(np.clip(problem.value(self.theta, lam) - problem.floor, EPS * n, n))
        else:
            self.rows = Block(some.pieces, some.matrix, some.weight, size)
            self.linear = some.linear
            self.scale = float(n)
        self.limit = self.longest_move if self.linear.any() else np.inf

        self.mapped = [_mapped_block(term, n, size) for term in others]
        boxed = penalty.separable.within(region.lower, region.upper)
        self.separable = Block(boxed, None, _jump(penalty.separable.l1, n), size)
        self.norms = [Block(x, None, float(_jump(_entry_slope(x), n)), size) for x in penalty.norms]
        self.budgets = [BudgetBlock(budget, n) for budget in region.budgets]
        self.blocks: list[Block | BudgetBlock] = [self.rows]
        if penalty.separable.covered.any() or np.isfinite([boxed.lower, boxed.upper]).any():
            self.blocks.append(self.separable)
        self.blocks += [*self.mapped, *self.norms, *self.budgets]

    def resume(self, guess: Multipliers | None, width: float = _STIFFEST) -> None:
        """Start from a nearby problem's multipliers, or else from the loss's smoothed slopes."""
        if guess is None or self.budgets:
            self.rows.smooth(width, 0.0)
            self.rows.multipliers = self.rows.slope(self.rows.argument(self.theta))
            return
        u = guess.rows
        rest = -self.linear
        for block in (self.rows, *self.mapped):
            count = len(block.multipliers)
            if len(u) >= count:
                block.multipliers = u[:count]
                u = u[count:]
            rest -= block.pull_back(block.multipliers)
        for block, share in zip(self.norms, guess.norms, strict=False):
            block.multipliers = share
            rest -= share
        subgradients = self.separable.function.subdifferential(self.theta)
        self.separable.multipliers = np.clip(rest, *subgradients)

    def smooth(self, width: float) -> float:
        """Set the width of every kink's zone. Returns the damping that suits it."""
        least_step = _STIFFEST * min(width / FINEST, 1.0) / self.problem.n
        self.rows.smooth(max(width, _STIFFEST), 0.0)
        others: list[Block | BudgetBlock] = [
            self.separable,
            *self.mapped,
            *self.norms,
            *self.budgets,
        ]
        for block in others:
            block.smooth(self.room * width, self.room * least_step)
        return _DAMPING * max(width, FINEST) * self.scale

    @property
    def most_steps(self) -> int:
        return _STEPS_PER_WIDTH + min(2 * len(self.theta), _MOST_FURTHER_STEPS)

    @property
    def longest_move(self) -> float:
        return _LONGEST_MOVE * (1 + float(np.abs(self.theta).max()))

    def minimize(self, width: float, clock: Clock) -> float:
        """Newton's method at fixed multipliers, and then their update.

        Returns the greatest distance of a term from its proximal point.
        """
        damping = self.smooth(width)
        idle_steps = 0
        for _ in range(self.most_steps):
            arguments = self._arguments(self.theta)
            gradient = self.linear.copy()
            for block, z in zip(self.blocks, arguments, strict=True):
                gradient += block.pull_back(block.slope(z))
            curvatures = [block.curvature() for block in self.blocks]
            move = newton_move(curvatures, gradient, damping, self.movable, clock)
            moves = self._arguments(move)
            decrease = -float(gradient @ move)
            length = self._step_length(arguments, moves, decrease, move)
            idle_steps += bool(length and length * decrease < _IDLE * self.scale)
            if idle_steps > _MOST_IDLE_STEPS:
                length = 0.0
            self.theta = self.theta + (1.0 if length is None else length) * move
            if length == 0:  # Only rounding error is left, so the same move would come again.
                moves = [np.zeros(len(z)) for z in arguments]
            if not length or clock.expired or self.has_run_away:
                break
        else:
            arguments = self._arguments(self.theta)
            moves = [np.zeros(len(z)) for z in arguments]
        distances = []
        for block, z, own in zip(self.blocks, arguments, moves, strict=True):
            block.slope(z)
            distance = block.update(own)
            if not (block is self.rows and self.problem.loss.is_differentiable):
                distances.append(distance)
        return max(distances, default=0.0)

    def snapped(self) -> Vector:
        """The current point, with whatever sits on a kink put exactly there."""
        theta = self.theta.copy()
        region = self.problem.region
        theta[np.abs(theta) * self.stiffness < _ZERO * max(np.abs(theta).max(), self.room)] = 0.0
        for block in self.blocks:
            for pinned_at in block.pins():
                theta = np.where(np.isnan(pinned_at), theta, pinned_at)
        return np.clip(theta, region.lower, region.upper)

    @property
    def has_run_away(self) -> bool:
        """Some rows with a linear term for the others can be unbounded, where the loss is not."""
        return bool(np.abs(self.theta).max() > self.limit)

    def multipliers(self) -> Multipliers:
        norms = self.norms + [block for budget in self.budgets for block in budget.norms]
        mapped = self.mapped + [x for budget in self.budgets if budget.dual for x in budget.mapped]
        return Multipliers(
            np.concatenate([block.multipliers for block in (self.rows, *mapped)]),
            tuple(budget.dual for budget in self.budgets),
            tuple(block.multipliers for block in norms),
        )

    def _arguments(self, theta: Vector) -> list[Vector]:
        return [block.argument(theta) for block in self.blocks]

    def _step_length(
        self, arguments: list[Vector], moves: list[Vector], decrease: float, move: Vector
    ) -> float | None:
        """The minimum along the move, or None if the full step ends the minimization."""

        def slope(length: float) -> float:
            total = float(self.linear @ move)
            for block, z, own in zip(self.blocks, arguments, moves, strict=True):
                total += float(block.slope(z + length * own) @ own)
            return total

        if decrease < -_ASCENT * self.scale:
            return 0.0
        if not decrease > _NEGLIGIBLE_DECREASE * self.scale:
            return None
        length = best_length(
            slope,
            first_slope=-decrease,
            longest=self.longest_move / np.abs(move).max(),
            flat=_FLAT * decrease,
            precision=_LENGTH_PRECISION,
        )
        if length == 1:
            return None
        is_noise = abs(length - 1) < 0.5 and decrease <= self._rounding(arguments[0])
        return None if is_noise else length

    def _rounding(self, f: Vector) -> float:
        """The decrease that a Newton step predicts from the rounding of the fitted values alone."""
        error = EPS * float(1 + self.problem.design.rms @ np.abs(self.theta))
        shift = _NOISE_PROBE * error
        rise = self.rows.slope(f + shift).sum() - self.rows.slope(f - shift).sum()
        return float(rise / (2 * shift) * error**2)


def _entry_slope(norm: Norm) -> float:
    """The entries of a max norm share its slope, and on wide data most of them are tied."""
    count = np.count_nonzero(norm.weights) if isinstance(norm, MaxNorm) else 1
    return float(norm.weights.max()) / max(count, 1)


def _jump(slopes: Any, n: int) -> Vector:
    """The jump in slope at a kink. One that is steeper than all n rows counts as a constraint."""
    return np.where(slopes > 0, np.minimum(slopes, n), n)


def _loss_block(problem: Problem, loss: Composite[Any]) -> Block:
    if problem.loss.is_differentiable and (problem.outputs or problem.loss.is_coupled):
        return OperatorBlock(loss.function, loss.map)
    weight = problem.loss.weight
    return Block(loss.function, loss.matrix, weight / weight.mean(), problem.size)


def _mapped_block(term: Composite[Any], n: int, size: int) -> Block:
    function = term.function
    if isinstance(function, Boxed):
        return Block(function, term.matrix, n, size)
    if isinstance(function, ShiftedNorm):
        return Block(function, term.matrix, _jump(_entry_slope(function.norm), n), size)
    slopes = function.weight.max() if function.pieces is None else function.weight
    return Block(function, term.matrix, _jump(slopes, n), size)
