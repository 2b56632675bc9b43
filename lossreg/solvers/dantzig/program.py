"""The linear program of the Dantzig selector, or its linearization near a point."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lossreg.arrays import Mask, Vector, power_of_two
from lossreg.cvx import cp
from lossreg.model.dantzig import DantzigProblem
from lossreg.model.problem import Problem
from lossreg.model.subgradient import loss_subdifferential
from lossreg.solvers.conic.formulation import Between, Formulation, variables_and_constraints


@dataclass(frozen=True, eq=False)
class Linearization:
    """The rows' gradients as ``curvature * f + offset``, while ``f`` is within ``reach``.

    A ``pinned`` row stays on its kink, and its subgradient is a further unknown within ``slopes``.
    """

    curvature: Vector
    offset: Vector
    reach: tuple[Vector, Vector]
    pinned: Mask
    slopes: tuple[Vector, Vector]

    @classmethod
    def of_least_squares(cls, problem: Problem) -> "Linearization":
        """The gradient of least squares is affine, so this linearization holds everywhere."""
        return cls.around(problem, problem.region.projected_zero, confined=False)

    @classmethod
    def around(cls, problem: Problem, theta: Vector, confined: bool) -> "Linearization":
        """Linearize at a point. If ``confined``, each row keeps to its piece of the loss."""
        loss = problem.loss
        f = problem.fitted(theta)
        low, high = loss_subdifferential(problem, theta)
        pinned = low < high
        lowest = np.full(len(f), -np.inf)
        highest = np.full(len(f), np.inf)
        pieces = loss.pieces
        if pieces is None:
            curvature = loss.derivatives(f)[1]
            offset = low - curvature * f
        else:
            piece = pieces.piece_at(f)
            curvature = np.choose(piece, pieces.curvatures)
            offset = np.where(pinned, 0.0, np.choose(piece, pieces.slopes))
            if confined:
                lowest = np.choose(piece, [lowest, *pieces.breaks])
                highest = np.choose(piece, [*pieces.breaks, highest])
                kink = np.where(f - lowest < highest - f, lowest, highest)
                lowest = np.where(pinned, kink, lowest)
                highest = np.where(pinned, kink, highest)
        return cls(curvature, offset, (lowest, highest), pinned, (low[pinned], high[pinned]))


def formulate(problem: DantzigProblem, near: Linearization) -> tuple[Formulation, Any]:
    """The program, and the variable for the pinned rows' slopes (None if there are none).

    The rows' slopes are variables, so that X'X is never formed.
    """
    frame, (X, variable, offset) = variables_and_constraints(
        problem, np.ones(problem.size), np.zeros(problem.size)
    )
    n = problem.n
    f = cp.Variable(n)
    slopes = cp.Variable(n)
    free = np.flatnonzero(~near.pinned)
    lowest = np.full(n, -np.inf)
    highest = np.full(n, np.inf)
    lowest[near.pinned], highest[near.pinned] = near.slopes
    constraints = [
        f == X @ variable + offset,
        *Between(near.reach[0], f, near.reach[1]).constraints,
    ]
    constraints += Between(lowest, slopes, highest).constraints
    if len(free):
        size = power_of_two(np.maximum(near.curvature[free], 1.0))
        line = cp.multiply(near.curvature[free], f[free]) + near.offset[free]
        constraints.append((slopes[free] - line) / size == 0)
    gradient = problem.design.matrix.T @ slopes
    fixed = problem.fixed.separable.l1
    rate = problem.varying.separable.l1
    bounded = fixed + rate > 0
    if not bounded.all():
        constraints.append(gradient[np.flatnonzero(~bounded)] == 0)
    if bounded.any():
        rows = np.flatnonzero(bounded)
        limit = fixed[rows] if frame.lam is None else frame.lam * rate[rows]
        constraints += [gradient[rows] <= limit, -gradient[rows] <= limit]
    form = replace(
        frame, penalty=problem.cost.expr(frame.theta), constraints=frame.constraints + constraints
    )
    return form, slopes[np.flatnonzero(near.pinned)] if near.pinned.any() else None
