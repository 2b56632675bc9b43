"""Proximal Newton for a loss on a Dask input, at many values of ``lam`` and in many folds at once.

A pass gives each point its value, its gradient, and the Hessian on its working set. The quadratic
model with the penalty is then a small least-squares problem, which the other solvers take. All points
step together, so the number of passes is that of the slowest one. A step that does not lower the
objective is taken again with more damping.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lossreg.arrays import EPS, Indices, Vector, cholesky, solve_triangle
from lossreg.data.design import Design
from lossreg.errors import NoMinimizerError
from lossreg.model.bound_loss import RowSum
from lossreg.model.formula.atoms import SQUARE
from lossreg.model.formula.functions import formula_of
from lossreg.model.lazy_loss import Evaluation, LazyLoss, Request, evaluate
from lossreg.model.problem import Problem
from lossreg.model.restriction import restrict
from lossreg.results.certificate import with_bound
from lossreg.results.solution import Solution
from lossreg.results.vertices import Patch
from lossreg.solvers.interface import Context, Solver

_MOST_PASSES = 100
_ALL_COLUMNS, _NEARLY_ACTIVE = 16, 0.8  # A working set has the columns this near to entering.
_LEAST_DAMPING, _FIRST_DAMPING, _DAMPING_FACTOR = 1e-13, 1e-3, 10.0
_SETTLED = 1e-7  # After a step this short, the next point is optimal to rounding error.
_SQUARES = formula_of(SQUARE)
# Where the loss falls for ever, Newton's steps stay long while what they gain vanishes.
_LONG, _NO_GAIN = 1e-2, 1e-11


class Passes(Solver):
    name = "passes"

    def declines(self, lam: float | None) -> str | None:
        return None if self.problem.loss.is_lazy else "it is for a smooth loss on a Dask input"

    def solve(self, lam: float, start: Vector | None = None) -> Solution:
        return solve_together([(self.problem, lam, start)], self.context)[0]

    def along(self, lambdas: Vector) -> Iterator[Patch | Solution]:
        wanted = [(self.problem, lam, None) for lam in lambdas.tolist()]
        yield from solve_together(wanted, self.context)


def solve_together(
    wanted: Sequence[tuple[Problem, float, Vector | None]], context: Context
) -> list[Solution]:
    """Each entry has a problem, a value of ``lam`` and perhaps a start."""
    points = [_Point.at(*each) for each in wanted]
    for count in range(_MOST_PASSES):
        if not (going := [point for point in points if point.solution is None]):
            break
        for point, found in zip(going, evaluate([point.request for point in going]), strict=True):
            point.advance(found, context, context.clock.expired or count == _MOST_PASSES - 1)
    return [point.solution for point in points if point.solution]


@dataclass(eq=False)
class _Point:
    problem: Problem
    lam: float
    request: Request
    best: tuple[Request, Evaluation, float] | None = None  # With its objective.
    damping: float = _LEAST_DAMPING
    solution: Solution | None = None

    @classmethod
    def at(cls, problem: Problem, lam: float, start: Vector | None) -> "_Point":
        assert isinstance(problem.loss, LazyLoss)
        region = problem.region
        theta = (
            region.projected_zero if start is None else np.clip(start, region.lower, region.upper)
        )
        return cls(problem, lam, Request(problem.loss, theta, np.arange(problem.size)))

    def advance(self, found: Evaluation, context: Context, is_last: bool) -> None:
        problem, (loss, theta, _) = self.problem, self.request
        value = found.value + problem.penalty(self.lam).value(theta)
        is_start = (
            self.best is None or problem.violation(self.best[0].theta, self.lam).relative > _SETTLED
        )
        if is_start or self.best is None or value <= self.best[2] * (1 + 64 * EPS):
            before, self.best = self.best, (self.request, found, value)
            self.damping = max(self.damping / _DAMPING_FACTOR, _LEAST_DAMPING)
            if before and self._has_converged(before, context):
                return
        else:
            before, self.damping = (
                (self.request,),
                max(_DAMPING_FACTOR * self.damping, _FIRST_DAMPING),
            )  # type: ignore[assignment]
        if (
            before
            and before[0].theta.tobytes() != self.best[0].theta.tobytes()
            and before[0].theta.any()
        ):
            loss.known.pop(before[0].theta.tobytes(), None)
        if is_last:
            best = Solution(problem, self.lam, self.best[0].theta, Passes.name, problem.floor)
            self.solution = replace(best, timed_out=context.clock.expired)
        else:
            theta = self._step(context)
            self.request = Request(loss, theta, self._working_set(theta))

    def _has_converged(self, before: tuple[Request, Evaluation, float], context: Context) -> bool:
        assert self.best is not None
        problem, (loss, theta, columns), (_, found, value) = self.problem, self.request, self.best
        move = np.abs(theta - before[0].theta)
        if move.max() > _LONG and before[2] - value <= _NO_GAIN * problem.n and loss.rows.recession:
            names = [
                problem.data.columns.names[j] for j in np.flatnonzero(move[: problem.width] > _LONG)
            ]
            raise NoMinimizerError(
                f"{problem.label} has no minimizer: the loss keeps falling as the coefficients of "
                f"{names[:8]} grow, since they separate some rows. Penalize or bound them."
            )
        if move.max() > _SETTLED or not np.isin(self._working_set(theta, 1.0), columns).all():
            return False
        proven = with_bound(Solution(problem, self.lam, theta, Passes.name))
        self.solution = proven if proven.is_within(context.settings.tol) or not move.any() else None
        return self.solution is not None

    def _working_set(self, theta: Vector, share: float = _NEARLY_ACTIVE) -> Indices:
        assert self.best is not None
        penalty, region = self.problem.penalty(self.lam), self.problem.region
        kinks = (
            penalty.separable.l1
            * region.is_box
            * (not penalty.composites)
            * (len(theta) > _ALL_COLUMNS)
        )
        return np.flatnonzero((theta != 0) | (np.abs(self.best[1].gradient) >= share * kinks))

    def _step(self, context: Context) -> Vector:
        """With ``H = R'R``, the model is ``|R (new - theta) + R^-T gradient|**2 / 2``."""
        assert self.best is not None
        problem, ((_, theta, columns), found, _) = self.problem, self.best
        damped = found.products + self.damping * problem.n * np.eye(len(columns))
        rows = np.zeros((len(columns), problem.size))
        rows[:, columns] = upper = cholesky(damped)
        target = upper @ theta[columns] - solve_triangle(
            upper, found.gradient[columns], transposed=True
        )
        design, weight = problem.design, np.ones(len(columns))
        small = Design(
            np.asfortranarray(rows),
            design.centre,
            design.scale,
            np.sqrt(np.mean(rows**2, axis=0)),
            weight,
        )
        model = replace(
            problem,
            data=replace(problem.data, design=small),
            loss=RowSum(_SQUARES, target, weight / 2),
        )
        part = restrict(model, np.isin(np.arange(problem.size), columns))
        return part.lift(context.auto.solve(part.problem, self.lam, theta[part.places]).theta)
