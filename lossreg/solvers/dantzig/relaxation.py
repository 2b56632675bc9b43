"""Polishing and proving the Dantzig selector's program, as an ordinary problem with no loss.

Only the constraints that are nearly active are written out. Leaving out the others can only lower
the optimum, so the bound holds for the whole program; the point is checked against all of them.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np
from scipy.linalg import lu

from lossreg.arrays import EPS, Mask, Matrix, Table, Vector, dense, power_of_two, scale_rows
from lossreg.cvx import Expression
from lossreg.model.bound_loss import RowSum
from lossreg.model.dantzig import DantzigProblem
from lossreg.model.losses import PiecewiseLoss
from lossreg.model.pieces import Pieces
from lossreg.model.problem import Problem
from lossreg.model.region import linear_constraints
from lossreg.model.regularizer import Regularizer
from lossreg.model.separable import padded
from lossreg.results.solution import Solution
from lossreg.solvers.dantzig.program import Linearization

_NEARLY_TIGHT = 1e-3
_CANCELLATION = 8 * EPS  # At the first knot, a bound and a gradient cancel only to this.
_ROUNDS = 8
_CROWD = 200  # The active constraints that are written out, beyond two for each row.


class _NoLoss(PiecewiseLoss):
    def row_values(self, y: Vector, f: Vector) -> Vector:
        return 0 * f

    def formula(self, y: Vector, f: Expression) -> Expression:
        return 0 * f

    def pieces(self, y: Vector) -> Pieces:
        return Pieces(breaks=[y], slopes=[0.0, 0.0], curvatures=[0.0, 0.0])


def refine_program(
    solution: Solution,
    near: Linearization,
    pinned_slopes: Vector,
    refine: Callable[[Solution], Solution],
) -> Solution:
    """The point as ``refine`` leaves it, with a lower bound on the program's value."""
    problem = cast(DantzigProblem, solution.problem)
    size = solution.problem.size
    thresholds = problem.gradient_bounds(solution.lam)
    start = np.append(solution.theta, pinned_slopes)
    columns, rows = _tight(problem, near, thresholds, start, _NEARLY_TIGHT)
    mass = np.abs(solution.theta)[problem.cost.covered].sum()
    unit = float(power_of_two(solution.value / mass if mass else 1.0))
    for _ in range(_ROUNDS):
        relaxed = _relaxed(problem, near, thresholds, columns, rows, unit)
        found = refine(Solution(relaxed, 0.0, start, solution.solver))
        more_columns, more_rows = _tight(problem, near, thresholds, found.theta, 0.0)
        if not ((more_columns & ~columns).any() or (more_rows & ~rows).any()):
            break
        columns = columns | more_columns
        rows = rows | more_rows
    theta = solution.theta if found.theta is start else found.theta[:size]
    return replace(solution, theta=theta, bound=unit * (found.bound or 0.0))


def _tight(
    problem: DantzigProblem, near: Linearization, thresholds: Vector, point: Vector, margin: float
) -> tuple[Mask, Mask]:
    """The columns whose gradient, and the rows whose fit, is within ``margin`` of its limit."""
    f = problem.fitted(point[: problem.size])
    slopes = near.curvature * f + near.offset
    slopes[near.pinned] = point[problem.size :]
    floor = margin**2 * len(f)
    excess = np.abs(slopes @ problem.design) - thresholds
    columns = excess + floor >= -margin * thresholds
    if columns.sum() > _CROWD + 2 * len(f):
        columns = _thinned(
            problem.design.matrix, columns, np.where(thresholds > 0, excess, -np.inf)
        )
    return columns, np.minimum(f - near.reach[0], near.reach[1] - f) <= margin


def _thinned(X: Matrix, columns: Mask, tightness: Vector) -> Mask:
    """Keep the tightest constraints, and some that span the rest, where too many are active."""
    listed = columns.nonzero()[0]
    kept = np.zeros_like(columns)
    pivots = lu(dense(X[:, listed]).T, p_indices=True)[0]
    kept[listed[pivots < X.shape[0]]] = True
    tightest = listed[np.argsort(-tightness[listed])[: _CROWD + X.shape[0]]]
    kept[tightest[tightness[tightest] > -np.inf]] = True
    return kept


def _relaxed(
    problem: DantzigProblem,
    near: Linearization,
    thresholds: Vector,
    columns: Mask,
    rows: Mask,
    unit: float,
) -> Problem:
    """The relaxation, as a problem in ``theta`` and then the pinned rows' subgradients."""
    X, region = problem.design.matrix, problem.region
    size = problem.size + int(near.pinned.sum())

    def widened(matrix: Table) -> Table:
        return np.pad(matrix, [(0, 0), (0, size - matrix.shape[1])])

    picked = X[:, columns]
    gradients = np.hstack(
        [dense(scale_rows(near.curvature, picked).T @ X), dense(picked[near.pinned]).T]
    )
    centre = -near.offset @ picked
    matrix = np.vstack([gradients, widened(dense(X[rows])), widened(dense(region.rows.matrix))])
    leeway = (1 + _CANCELLATION) * thresholds[columns]
    lower = np.concatenate([centre - leeway, near.reach[0][rows], region.rows.function.lower])
    upper = np.concatenate([centre + leeway, near.reach[1][rows], region.rows.function.upper])
    scale = power_of_two(np.abs(matrix).max(axis=1))
    same = padded(np.ones(problem.size), size)
    region = replace(
        region,
        lower=np.append(region.lower, near.slopes[0]),
        upper=np.append(region.upper, near.slopes[1]),
        rows=linear_constraints(matrix / scale[:, None], lower / scale, upper / scale),
        row_units=scale,
        budgets=tuple(replace(b, penalty=b.penalty.in_units(same)) for b in region.budgets),
    )
    design = replace(
        problem.design, matrix=np.zeros((1, size)), rms=np.zeros(size), weight=np.ones(1)
    )
    return replace(
        problem.convex(),
        data=replace(problem.data, design=design),
        loss=RowSum(_NoLoss(), np.zeros(1), np.ones(1)),
        fixed=Regularizer(problem.cost.in_units(same).times(1 / unit)),
        varying=Regularizer.zero(size),
        region=region,
        outliers=None,
    )
