"""The two compiled methods for a problem in the form ``h(A @ theta) + g(theta)``.

Proximal gradient steps are the quicker on tall data. The proximal point method is the quicker on
wide data, and its KKT errors stay small where dependent columns give huge coefficients.
"""

import functools
from collections.abc import Callable

import numpy as np

from lossreg.arrays import Table, Vector, stack_rows
from lossreg.clock import Clock
from lossreg.model.norms import GroupNorm
from lossreg.model.problem import Problem
from lossreg.model.sorted_norm import SortedNorm
from lossreg.results.solution import Solution
from lossreg.solvers.deadline import Deadline
from lossreg.solvers.lagrangian.augmented import SomeRows, all_rows
from lossreg.solvers.lagrangian.form_terms import ZERO
from lossreg.solvers.lagrangian.model_grid import ModelGrid, ProximalNewton, WholeObjective
from lossreg.solvers.linalg.columns import columns_of
from lossreg.solvers.proximal.form import PARTS, Form
from lossreg.solvers.proximal.gradient import ProximalGradient
from lossreg.solvers.proximal.operators import Operator
from lossreg.solvers.proximal.proximal_point import ProximalPoint

_LARGEST_MATRIX = 4000  # The order of a dense Hessian, or of the dual's Newton equations.
_ROWS_PER_COLUMN = 4  # Beyond so many, the equations of proximal points are dear.
_MOST_GRADIENT_STEPS = 2000  # For one model.

Method = Callable[[Problem, Form, Vector, float, Clock], ModelGrid]


def methods_for(problem: Problem, form: Form) -> list[Method]:
    """Those that can take it, with the quicker first."""
    loss = problem.loss
    n, p = problem.design.shape
    takes_points = not loss.is_coupled and min(n, p) <= _LARGEST_MATRIX
    # Newton's step on a face needs a quadratic objective there, which a group's norm is not.
    takes_newton_steps = loss.is_differentiable and not isinstance(form.norm, GroupNorm)
    if not takes_newton_steps or form.other_rows.any() or p > _LARGEST_MATRIX:
        return [by_proximal_points] if takes_points else []
    if not takes_points:
        return [by_gradient_steps]
    # Least squares forms its Hessian once. Any other loss pays for it as for a proximal point.
    is_tall = n > (p / 2 if loss.least_squares else _ROWS_PER_COLUMN * p)
    # A sequence that ends in zeros leaves most coefficients free, as a max norm does.
    is_selecting = isinstance(form.norm, SortedNorm) and form.norm.sequence[-1] > 0
    if not (is_tall or is_selecting):
        return [by_proximal_points]
    # Where gradient steps fail, the method of multipliers is the quicker unless X is wide.
    return [by_gradient_steps] if p < n else [by_gradient_steps, by_proximal_points]


class InTurn:
    """A grid by the first method. If that fails, the next one goes on from its last point."""

    def __init__(
        self, problem: Problem, form: Form, start: Vector, tol: float, clock: Clock
    ) -> None:
        first, *self._later = methods_for(problem, form)
        self._begin = lambda method, theta: method(problem, form, theta, tol, clock)
        self._grid: ModelGrid = self._begin(first, start)
        self._multiplier = 0.0

    @property
    def theta(self) -> Vector:
        return self._grid.theta

    def set_multiplier(self, multiplier: float) -> None:
        self._multiplier = multiplier
        self._grid.set_multiplier(multiplier)

    def multipliers(self, lam: float) -> Vector:
        return self._grid.multipliers(lam)

    def subgradients(self) -> dict[int, Vector]:
        return self._grid.subgradients()

    def with_bound(self, point: Solution, clock: Clock) -> Solution:
        return self._grid.with_bound(point, clock)

    def solve(self, lambdas: Vector) -> tuple[Table, bool]:
        thetas, has_failed = self._grid.solve(lambdas)
        if not (has_failed and self._later):
            return thetas, has_failed
        self._grid = self._begin(self._later.pop(0), self.theta)
        self._grid.set_multiplier(self._multiplier)
        return (thetas, False) if len(thetas) else self.solve(lambdas)


def by_gradient_steps(
    problem: Problem, form: Form, start: Vector, tol: float, clock: Clock
) -> ModelGrid:
    models = ProximalGradient(form.operator(), _MOST_GRADIENT_STEPS, Deadline(clock))
    return ProximalNewton(problem, models, start, tol, clock)


def by_proximal_points(
    problem: Problem, form: Form, start: Vector, tol: float, clock: Clock
) -> ModelGrid:
    return WholeObjective(problem, proximal_points(problem, form, clock), start, tol, clock)


def proximal_points(
    problem: Problem, form: Form, clock: Clock, some: SomeRows | None = None
) -> ProximalPoint:
    """On ``some`` of the loss's rows, or else on all."""
    loss, rows = problem.loss, problem.region.rows
    some = some or all_rows(problem, loss.pieces or ZERO)
    pieces, matrix, weight, linear = some
    n = len(weight)
    count = n + np.count_nonzero(form.other_rows)
    tables = np.zeros((PARTS, count, len(pieces.slopes), 3))
    tables[..., 0] = np.inf
    tables[0, :n] = pieces.table(n)
    lower = np.append(np.full(n, -np.inf), rows.function.lower[form.other_rows])
    upper = np.append(np.full(n, np.inf), rows.function.upper[form.other_rows])
    has_kink = np.ones(count, bool)
    has_kink[:n] = functools.reduce(np.logical_or, pieces.kinks, False)
    return ProximalPoint(
        columns_of(stack_rows([matrix, rows.matrix[form.other_rows]])),
        Operator(tables, lower, upper),
        form.operator(),
        linear,
        np.append(weight, np.full(count - n, loss.weight.sum())),
        has_kink,
        n,
        None if loss.pieces else np.errstate(all="ignore")(loss.derivatives),
        problem.region.slack,
        Deadline(clock),
    )
