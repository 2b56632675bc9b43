"""The polish: the method of multipliers for ``minimize sum of h_k(A_k theta)``, from a near
solution.

The terms ``h_k`` are the loss, the penalties and the constraints' indicators. The KKT conditions
are ``sum of A_k' u_k = 0``, with each ``u_k`` in the subdifferential of ``h_k`` at ``A_k theta``.

Each term is replaced by its Moreau envelope, which smooths every kink over a narrow zone, so a
coefficient or row that is close to a kink is taken to be on it. A semismooth Newton step solves the
conditions on that active set, a line search corrects the set where it was wrong, and updating the
multipliers removes the smoothing. From a good start that takes a handful of steps.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from lossreg.arrays import EPS, Vector
from lossreg.clock import NO_LIMIT, Clock, OutOfTimeError
from lossreg.model.problem import Problem
from lossreg.results.certificate import dual_point, with_bound
from lossreg.results.multipliers import Multipliers
from lossreg.results.solution import FEASIBILITY, Solution
from lossreg.roots import root
from lossreg.solvers.polish.blocks import Block, BudgetBlock
from lossreg.solvers.polish.newton import TooLargeError, newton_move

# All relative to the problem's units, in which a row's loss and its fitted value are of order 1.
_WIDTHS = [1e-5, 1e-6, 1e-7, 1e-8, 1e-9, 1e-10, 1e-11, 1e-12, 1e-12, 1e-12]
_STIFFEST = 1e-8  # The least step: a kink's curvature is at most the data's, divided by this.
_DAMPING = 1e-4  # Times the width, this keeps moves small along directions without curvature.
_STEPS_PER_WIDTH = 40  # And two more for each coefficient, as a step may settle just one.
_NEGLIGIBLE_DECREASE = 1e-22
_MODEL_AGREEMENT = 1e-4  # A full step is exact if it leaves this share of the slope.
_LONGEST_MOVE = 10.0
_EXTENSION = 30.0
_ZERO = 1e-13
_TINY = 1e-8
_TARGET_GAP = 1e-13


def refine(solution: Solution, tol: float, clock: Clock = NO_LIMIT) -> Solution:
    """Improve a certified point that is not within ``tol``: its bound if possible, or else the
    point.
    """
    polished = polish(
        solution, clock, lambda bound: replace(solution, bound=bound).is_within(tol / 100)
    )
    kept = replace(solution, bound=polished.bound)
    return kept if kept.is_within(tol) else replace(polished, timed_out=clock.expired)


def polish(
    solution: Solution,
    clock: Clock = NO_LIMIT,
    enough: Callable[[float], bool] = lambda bound: False,
) -> Solution:
    """The best point and lower bound found from this one. Stops at a bound that is ``enough``."""
    lagrangian = _Lagrangian(solution.problem, solution.lam, solution.theta)
    found = []
    with suppress(TooLargeError, OutOfTimeError, np.linalg.LinAlgError), np.errstate(over="ignore"):
        for width in _WIDTHS:
            lagrangian.minimize(width, clock)
            theta, guess = lagrangian.snapped(), lagrangian.multipliers()
            theta = _without_tiny_entries(solution.problem, solution.lam, theta)
            bound = dual_point(solution.problem, solution.lam, theta, guess)[0]
            found.append(
                replace(solution, theta=theta, bound=bound, budget_duals=guess.budget_duals)
            )
            if found[-1].is_within(_TARGET_GAP) or enough(bound):
                return found[-1]
            if clock.expired:
                break
    if not (found and clock.expired):
        found.append(with_bound(solution))
    # A value below the bound can only come from breaking a constraint.
    bound = max(each.bound for each in found if each.bound is not None)
    best = min(found, key=lambda each: (not each.is_feasible, abs(each.value - bound)))
    return replace(best, bound=bound)


def _without_tiny_entries(problem: Problem, lam: float, theta: Vector) -> Vector:
    """Zero the tiny entries that remain where two kinks at zero share a subgradient."""
    tiny = (theta != 0) & (np.abs(theta) < _TINY * problem.region.extent.min())
    if not (tiny.any() and problem.penalty(lam).norms):
        return theta
    swept = Solution(
        problem, lam, np.where(tiny & (problem.region.projected_zero == 0), 0.0, theta), ""
    )
    is_no_worse = swept.value - 4 * EPS * abs(swept.value) <= problem.value(theta, lam)
    return swept.theta if is_no_worse and swept.violation <= FEASIBILITY else theta


class _Lagrangian:
    def __init__(self, problem: Problem, lam: float, theta: Vector) -> None:
        region, penalty, n = problem.region, problem.penalty(lam), problem.n
        self.problem, self.mass = problem, float(n)
        self.movable, self.room = region.lower < region.upper, float(region.extent.min())
        self.stiffness = 1 + penalty.separable.l2 / n  # A heavy ridge term makes tiny values real.
        idle = (problem.design.rms == 0) & ~region.rows.matrix.any(axis=0)
        self.movable &= ~idle
        self.theta = np.where(self.movable, theta, region.projected_zero)
        # Where a model nearly separates the classes, slopes and curvatures shrink with the value.
        self.scale = float(np.clip(problem.value(self.theta, lam) - problem.floor, EPS * n, n))

        def jump(slopes: Vector) -> Vector:
            return np.where(slopes > 0, np.minimum(slopes, n), n)

        loss, *others = problem.mapped_terms()
        weight = problem.loss.weight
        self.rows = Block(loss.function, loss.matrix, weight / weight.mean(), np.zeros(n))
        self.rows.smooth(_WIDTHS[0], 0.0)
        self.rows.multipliers = self.rows.slope(problem.fitted(self.theta))
        self.mapped = [Block(each.function, each.matrix, n, np.zeros(len(each))) for each in others]
        boxed = penalty.separable.within(region.lower, region.upper)
        self.separable = Block(boxed, None, jump(penalty.separable.l1), np.zeros(problem.size))
        self.norms = [
            Block(norm, None, float(jump(norm.weights.max())), np.zeros(problem.size))
            for norm in penalty.norms
        ]
        self.budgets = [BudgetBlock(budget, n) for budget in region.budgets]
        self.blocks: list[Block | BudgetBlock] = [
            self.rows,
            self.separable,
            *self.mapped,
            *self.norms,
            *self.budgets,
        ]

    def minimize(self, width: float, clock: Clock) -> None:
        """Newton's method at fixed multipliers, and then their update."""
        for block in self.blocks:
            block.smooth(self.room * width, self.room * _STIFFEST / self.mass)
        self.rows.smooth(max(width, _STIFFEST), 0.0)
        for _ in range(_STEPS_PER_WIDTH + min(2 * len(self.theta), 10 * _STEPS_PER_WIDTH)):
            images = [block.image(self.theta) for block in self.blocks]
            slopes = self._slopes(images)
            neg_gradients = [
                block.pull_back(s) for block, s in zip(self.blocks, slopes, strict=True)
            ]
            gradient = np.sum(neg_gradients, axis=0)
            curvatures = [block.curvature() for block in self.blocks]
            damping = _DAMPING * width * self.scale
            move = newton_move(curvatures, gradient, damping, self.movable, clock)
            moves = [block.image(move) for block in self.blocks]
            length = self._step_length(images, moves, -float(gradient @ move), move)
            self.theta = self.theta + (1.0 if length is None else length) * move
            if length is None or clock.expired:
                break
        else:
            images = [block.image(self.theta) for block in self.blocks]
            moves = [0 * image for image in images]
        self._slopes(images)
        for block, block_move in zip(self.blocks, moves, strict=True):
            block.update(block_move)

    def snapped(self) -> Vector:
        """The current point, with whatever sits on a kink put exactly there."""
        theta, region = self.theta.copy(), self.problem.region
        theta[np.abs(theta) * self.stiffness < _ZERO * max(np.abs(theta).max(), self.room)] = 0.0
        for pinned_at in (pins for block in self.blocks for pins in block.pins()):
            theta = np.where(np.isnan(pinned_at), theta, pinned_at)
        return np.clip(theta, region.lower, region.upper)

    def multipliers(self) -> Multipliers:
        norms = self.norms + [block for budget in self.budgets for block in budget.blocks[1:]]
        return Multipliers(
            np.concatenate([block.multipliers for block in (self.rows, *self.mapped)]),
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
            total = float(sum(slope @ dz for slope, dz in zip(slopes, moves, strict=True)))
            return total if abs(total) > _MODEL_AGREEMENT * decrease else 0.0

        if not decrease > _NEGLIGIBLE_DECREASE * self.scale:
            return None
        longest = _LONGEST_MOVE * (1 + np.abs(self.theta).max()) / np.abs(move).max()
        low, length = (0.0, -decrease), min(longest, 1.0)
        # Damping has shortened the step, so extend it.
        while (at_end := rate(length)) < 0 and length < longest:
            low, length = (length, at_end), min(longest, _EXTENSION * length)
        if at_end > 0:
            return root(rate, low, (length, at_end), rtol=1e-10)
        return None if length == 1 and at_end == 0 else length
