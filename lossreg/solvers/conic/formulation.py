"""A problem as CVXPY expressions, in its own well-scaled units."""

import operator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Indices, Matrix, Vector, power_of_two, scale_rows
from lossreg.cvx import Expression, cp, opaque
from lossreg.errors import InfeasibleError
from lossreg.memory import require_memory
from lossreg.model.problem import Problem
from lossreg.results.solution import FEASIBILITY

_BYTES_PER_ENTRY = 150.0  # The memory that an entry of X needs at least, in CVXPY and a backend.
_TALL = 2  # Rows per column from which least squares is first reduced to a triangle.


class Between:
    """``lower <= values <= upper``, as CVXPY constraints."""

    def __init__(self, lower: Vector, values: Expression, upper: Vector) -> None:
        self.size = len(lower)
        self.sides: list[tuple[float, Indices, Any]] = []
        is_equal = lower == upper
        for sign, applies, relation, limit in [
            (1.0, is_equal, operator.eq, lower),
            (-1.0, np.isfinite(lower) & ~is_equal, operator.ge, lower),
            (1.0, np.isfinite(upper) & ~is_equal, operator.le, upper),
        ]:
            rows = np.flatnonzero(applies)
            if len(rows):
                self.sides.append((sign, rows, relation(values[rows], limit[rows])))
        self.constraints = [constraint for *_, constraint in self.sides]

    def duals(self) -> Vector:
        """After a solve: positive where the upper side binds."""
        duals = np.zeros(self.size)
        for sign, rows, constraint in self.sides:
            duals[rows] += sign * constraint.dual_value
        return duals


class Handles(NamedTuple):
    """The constraints whose duals are reported. Each map leads to those of the problem's own."""

    bounds: tuple[Between, Matrix]
    linear: tuple[Between, Matrix]
    functions: list[list[Any]]


@dataclass(frozen=True, eq=False)
class Formulation:
    theta: Expression
    lam: Any  # A cvxpy.Parameter, or None.
    loss: Expression
    penalty: Expression
    budgets: list[Any]
    constraints: list[Any]  # All of them, the budgets included.
    handles: Handles
    fit: Any = None  # The constraint that defines the fitted values, if they are variables.


def formulate(problem: Problem, typical_lam: float, for_duals: bool = False) -> Formulation:
    """Build the program. ``typical_lam`` only guides the scaling."""
    frame, fitted = variables_and_constraints(
        problem, _reach(problem, typical_lam), np.zeros(problem.size)
    )
    penalty = problem.fixed.expr(frame.theta)
    if frame.lam is not None:
        penalty += frame.lam * problem.varying.expr(frame.theta)
    if problem.loss.is_differentiable or not for_duals:
        return replace(frame, loss=loss_expression(problem, *fitted), penalty=penalty)
    X, variable, offset = fitted
    f = cp.Variable(problem.n, name="fit")
    fit = opaque(X @ variable + offset) == f
    loss = problem.loss.expr(opaque(f))
    return replace(
        frame, loss=loss, penalty=penalty, constraints=[*frame.constraints, fit], fit=fit
    )


def only_at(form: Formulation, lam: float | None) -> Formulation:
    """A constraint that makes a program infeasible except at the one ``lam`` where it is valid."""
    if form.lam is None:
        return form
    ratio = cp.Variable(name="lam")
    unit = lam or 1.0
    ties = [ratio == form.lam / unit, ratio == (lam or 0.0) / unit]
    return replace(form, constraints=form.constraints + ties)


def variables_and_constraints(
    problem: Problem, reach: Vector, centre: Vector
) -> tuple[Formulation, tuple[Any, Expression, Vector]]:
    """The variable and the region, with no objective yet; and the fit as ``A @ variable + b``.

    Each entry of the variable is a movable entry of ``theta - centre``, divided by its ``reach``.
    """
    entries = problem.design.stored + sum(problem.design.shape)
    require_memory(
        _BYTES_PER_ENTRY * entries,
        f"The CVXPY problem for {problem.label}",
        "Use solver='descent' or 'homotopy' if one takes it, or else fewer rows or columns.",
    )
    region = problem.region
    movable = region.lower < region.upper
    if not movable.any():
        movable[-1] = True  # CVXPY needs a variable.
    used = np.flatnonzero(movable)
    reach = power_of_two(np.minimum(reach, region.extent))[used]
    variable = cp.Variable(len(used), name="theta")
    spread = sp.csc_array((reach, (used, np.arange(len(used)))), shape=(problem.size, len(used)))
    held = np.where(region.lower < region.upper, centre, region.projected_zero)
    theta = opaque(spread @ variable + held)
    budgets = [budget.penalty.expr(theta) <= budget.limit for budget in region.budgets]
    low, high = ((side - held)[used] / reach for side in (region.lower, region.upper))
    handles = Handles(
        (Between(low, variable, high), spread @ sp.diags_array(reach**-2)),
        _rows(problem, spread, held, variable),
        region.user_constraints(theta),
    )
    constraints = [*handles.bounds[0].constraints, *budgets, *chain(*handles.functions)]
    constraints += handles.linear[0].constraints
    if not constraints and not (problem.is_known and problem.loss.is_curved):
        # CVXPY gives SCS only problems in which it sees a constraint, and sees none in a maximum.
        constraints.append(cp.Variable(name="unused") == 0)
    lam = cp.Parameter(nonneg=True, name="lam") if problem.has_lam else None
    frame = Formulation(
        theta, lam, cp.Constant(0.0), cp.Constant(0.0), budgets, constraints, handles
    )
    return frame, (problem.design.matrix @ spread, variable, problem.design @ held)


def _rows(
    problem: Problem, spread: Matrix, held: Vector, variable: Expression
) -> tuple[Between, Matrix]:
    """The linear constraints. One on fixed coefficients alone is checked here: ECOS rejects it."""
    rows = problem.region.rows
    matrix = sp.csr_array(rows.matrix @ spread)
    constant = rows.matrix @ held
    lower = rows.function.lower - constant
    upper = rows.function.upper - constant
    live = matrix.count_nonzero(axis=1) > 0
    if np.any(np.maximum(lower, -upper)[~live] > FEASIBILITY * np.abs(constant[~live])):
        raise InfeasibleError.of(problem.label)
    size = power_of_two(abs(matrix[live]).max(axis=1).toarray())
    values = opaque(scale_rows(1 / size, matrix[live]) @ variable) if live.any() else None
    back = sp.csr_array(
        (1 / size, (np.flatnonzero(live), range(len(size)))), (len(live), len(size))
    )
    return Between(lower[live] / size, values, upper[live] / size), back


def _reach(problem: Problem, lam: float) -> Vector:
    """The size of each coefficient: 1, unless a heavy penalty keeps it far smaller."""
    penalty = problem.penalty(lam)
    n = problem.n
    slopes = [penalty.separable.l1, *(norm.weights for norm in penalty.norms)]
    heaviness = np.maximum(np.max(slopes, axis=0) / n, np.sqrt(penalty.separable.l2 / n))
    return 1 / np.maximum(heaviness, 1.0)


def loss_expression(problem: Problem, X: Any, variable: Expression, offset: Vector) -> Expression:
    squares = problem.loss.least_squares
    if squares is None:
        return problem.loss.expr(opaque(X @ variable + offset))
    root = np.sqrt(squares.weight / 2)
    X = scale_rows(root, X)
    target = root * (squares.target - offset)
    if not sp.issparse(X) and X.shape[0] > _TALL * X.shape[1]:
        triangle: Any = np.linalg.qr(np.column_stack([X, target]), mode="r")
        X = triangle[:, :-1]
        target = triangle[:, -1]
    least = problem.loss.value(squares.target)
    return cp.sum_squares(opaque(X @ variable) - target) + least
