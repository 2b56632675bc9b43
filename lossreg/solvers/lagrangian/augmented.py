"""The augmented Lagrangian of a problem, and its minimization by semismooth Newton steps."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lossreg.arrays import EPS, Matrix, Vector
from lossreg.clock import Clock
from lossreg.model.composite import Composite
from lossreg.model.pieces import Pieces
from lossreg.model.problem import Problem
from lossreg.model.separable import Boxed
from lossreg.results.multipliers import Multipliers
from lossreg.roots import root
from lossreg.solvers.lagrangian.blocks import Block, BudgetBlock, OperatorBlock
from lossreg.solvers.lagrangian.line_search import first_root
from lossreg.solvers.lagrangian.newton import newton_move

# All relative to the problem's units, in which a row's loss and its fitted value are of order 1.
_STIFFEST = 1e-8  # The least step: a kink's curvature is at most the data's, divided by this.
FINEST = 1e-12  # Narrower widths are for multipliers far above the usual size, and are stiffer yet.
_DAMPING = 1e-4  # Times the width, this keeps moves small along directions without curvature.
_STEPS_PER_WIDTH = 40  # And two more for each coefficient, as a step may settle just one.
_NEGLIGIBLE_DECREASE = 1e-22
_MODEL_AGREEMENT = 1e-4  # A full step is exact if it leaves this share of the slope.
_LONGEST_MOVE = 10.0
_EXTENSION, _FIRST_REACH = 30.0, 2.0
_ZERO = 1e-13


class SomeRows(NamedTuple):
    """What stands in for a loss: some of its rows, and ``linear @ theta`` for the others."""

    pieces: Pieces
    matrix: Matrix
    weight: Vector
    linear: Vector


class Augmented:
    def __init__(
        self, problem: Problem, lam: float, theta: Vector, some: SomeRows | None = None
    ) -> None:
        region, penalty, n, size = problem.region, problem.penalty(lam), problem.n, problem.size
        self.problem, self.mass = problem, float(n)
        self.movable, self.room = region.lower < region.upper, float(region.extent.min())
        self.stiffness = 1 + penalty.separable.l2 / n  # A heavy ridge term makes tiny values real.
        self.movable &= ~problem.idle
        self.theta = np.where(self.movable, theta, region.projected_zero)
        # Where a model nearly separates the classes, slopes and curvatures shrink with the value.
        value = n if some else problem.value(self.theta, lam) - problem.floor
        self.scale, self.linear = (
            float(np.clip(value, EPS * n, n)),
            some.linear if some else 0 * theta,
        )

        self.limit = self.longest_move if self.linear.any() else np.inf

        def jump(slopes: Vector) -> Vector:
            return np.where(slopes > 0, np.minimum(slopes, n), n)

        def of_term(term: Composite[Any]) -> Block:
            function = term.function
            if isinstance(function, Boxed):
                return Block(function, term.matrix, n, size)
            slopes = function.weight.max() if function.pieces is None else function.weight
            return Block(function, term.matrix, jump(slopes), size)

        loss, *others = problem.mapped_terms(penalty)
        weight = problem.loss.weight
        if some is not None:
            self.rows = Block(some.pieces, some.matrix, some.weight, size)
        elif problem.outputs or problem.loss.is_coupled:
            self.rows = OperatorBlock(loss.function, loss.map)
        else:
            self.rows = Block(loss.function, loss.matrix, weight / weight.mean(), size)
        self.mapped = list(map(of_term, others))
        boxed = penalty.separable.within(region.lower, region.upper)
        self.separable = Block(boxed, None, jump(penalty.separable.l1), size)
        self.norms = [Block(x, None, float(jump(x.weights.max())), size) for x in penalty.norms]
        self.budgets = [BudgetBlock(budget, n) for budget in region.budgets]
        is_plain = not (
            penalty.separable.covered.any() or np.isfinite([boxed.lower, boxed.upper]).any()
        )
        self.blocks: list[Block | BudgetBlock] = [
            self.rows,
            *[self.separable] * (not is_plain),
            *self.mapped,
            *self.norms,
            *self.budgets,
        ]

    def resume(self, guess: Multipliers | None, width: float = _STIFFEST) -> None:
        """Start from a nearby problem's multipliers, or else from the loss's smoothed slopes."""
        if guess is None or self.budgets:
            self.rows.smooth(width, 0.0)
            self.rows.multipliers = self.rows.slope(self.rows.image(self.theta))
            return
        u, rest = guess.rows, -self.linear
        for block in (self.rows, *self.mapped):
            count = len(block.multipliers)
            if len(u) >= count:
                block.multipliers, u = u[:count], u[count:]
            rest -= block.pull_back(block.multipliers)
        for block, share in zip(self.norms, guess.norms, strict=False):
            block.multipliers, rest = share, rest - share
        self.separable.multipliers = np.clip(
            rest, *self.separable.function.subdifferential(self.theta)
        )

    def smooth(self, width: float) -> float:
        """Set the width of every kink's zone. Returns the damping that suits it."""
        least_step = _STIFFEST * min(width / FINEST, 1.0) / self.mass
        for block in self.blocks:
            block.smooth(self.room * width, self.room * least_step)
        self.rows.smooth(max(width, _STIFFEST), 0.0)
        return _DAMPING * max(width, FINEST) * self.scale

    @property
    def most_steps(self) -> int:
        return _STEPS_PER_WIDTH + min(2 * len(self.theta), 10 * _STEPS_PER_WIDTH)

    @property
    def longest_move(self) -> float:
        return _LONGEST_MOVE * (1 + float(np.abs(self.theta).max()))

    def minimize(self, width: float, clock: Clock) -> float:
        """Newton's method at fixed multipliers, and then their update.

        Returns the greatest distance of a term from its proximal point.
        """
        damping = self.smooth(width)
        for _ in range(self.most_steps):
            images = [block.image(self.theta) for block in self.blocks]
            slopes = self._slopes(images)
            neg_gradients = [
                block.pull_back(s) for block, s in zip(self.blocks, slopes, strict=True)
            ]
            gradient = sum(neg_gradients, self.linear)
            curvatures = [block.curvature() for block in self.blocks]
            move = newton_move(curvatures, gradient, damping, self.movable, clock)
            moves = [block.image(move) for block in self.blocks]
            length = self._step_length(images, moves, -float(gradient @ move), move)
            self.theta = self.theta + (1.0 if length is None else length) * move
            if length is None or clock.expired or self.has_run_away:
                break
        else:
            images = [block.image(self.theta) for block in self.blocks]
            moves = [0 * image for image in images]
        self._slopes(images)
        distances = [block.update(own) for block, own in zip(self.blocks, moves, strict=True)]
        return max(distances[self.problem.loss.is_differentiable :], default=0.0)

    def snapped(self) -> Vector:
        """The current point, with whatever sits on a kink put exactly there."""
        theta, region = self.theta.copy(), self.problem.region
        theta[np.abs(theta) * self.stiffness < _ZERO * max(np.abs(theta).max(), self.room)] = 0.0
        for pinned_at in (pins for block in self.blocks for pins in block.pins()):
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

    def _slopes(self, images: list[Vector]) -> list[Vector]:
        return [block.slope(z) for block, z in zip(self.blocks, images, strict=True)]

    def _step_length(
        self, images: list[Vector], moves: list[Vector], decrease: float, move: Vector
    ) -> float | None:
        """The minimum along the move, or None if the full step ends the minimization."""

        def rate(length: float) -> float:
            slopes = self._slopes([z + length * dz for z, dz in zip(images, moves, strict=True)])
            total = float(sum(map(np.dot, slopes, moves), self.linear @ move))
            return total if abs(total) > _MODEL_AGREEMENT * decrease else 0.0

        if not decrease > _NEGLIGIBLE_DECREASE * self.scale:
            return None
        longest = self.longest_move / np.abs(move).max()
        if self._is_piecewise:
            return self._exact_length(images, moves, decrease, longest)
        low, length = (0.0, -decrease), min(longest, 1.0)
        # Damping has shortened the step, so extend it.
        while (at_end := rate(length)) < 0 and length < longest:
            low, length = (length, at_end), min(longest, _EXTENSION * length)
        if at_end > 0:
            return root(rate, low, (length, at_end), rtol=1e-10)
        return None if length == 1 and at_end == 0 else length

    @cached_property
    def _is_piecewise(self) -> bool:
        """With a kink in the loss, most steps end in a narrow zone, which is slow to search for."""
        has_pieces = all(isinstance(block, Block) and block.pieces for block in self.blocks)
        return has_pieces and not self.problem.loss.is_differentiable

    def _exact_length(
        self, images: list[Vector], moves: list[Vector], decrease: float, longest: float
    ) -> float | None:
        blocks: list[Any] = self.blocks
        bend = sum(float(x.smoothed.curvature @ dz**2) for x, dz in zip(blocks, moves, strict=True))
        for end in [min(longest, _FIRST_REACH), longest]:
            met = [
                block.corners.along(z + block.step * block.multipliers, dz, end)
                for block, z, dz in zip(blocks, images, moves, strict=True)
            ]
            if (length := first_root(-decrease, bend, met, end)) < end:
                break
        is_unchanged = abs(length - 1) <= _MODEL_AGREEMENT and not any(
            (x < 1).any() for x, _ in met
        )
        return None if is_unchanged else length
