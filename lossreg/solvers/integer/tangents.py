"""Outer approximation: curved terms as the greatest of some of their tangents, one set per row."""

from typing import Any

import numpy as np

from lossreg.arrays import Vector
from lossreg.cvx import Expression, cp
from lossreg.model.bound_loss import RowSum
from lossreg.model.separable import Separable
from lossreg.solvers.integer.program import Program

_STEEPEST = 12.0  # A tangent beyond this fitted value could be too steep for a backend.


class LossTangents:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.fit, self.heights = cp.Variable(program.fit.size), cp.Variable(program.fit.size)
        self.value = program.factor * program.near.loss.weight @ self.heights
        self.cuts: list[Any] = [self.fit == program.fit]
        self.cuts.append(self.heights >= program.near.user_loss.floor)

    def touch(self, theta: Vector) -> None:
        program, near = self.program, self.program.near
        assert isinstance(near.loss, RowSum)
        term, y = near.loss.term, near.loss.y
        f = np.clip((near.fitted(theta) - program.origin) / program.unit, -_STEEPEST, _STEEPEST)
        values, slopes = term.row_values(y, f), term.derivative(y, f)
        self.cuts.append(self.heights >= values - slopes * f + cp.multiply(slopes, self.fit))


class RidgeTangents:
    """Tangents of the sum of ``l2 * theta**2``, whose terms are at most about ``size``."""

    def __init__(self, separable: Separable, theta: Expression, size: float) -> None:
        self.used = np.flatnonzero(separable.l2)
        self.roots = np.sqrt(separable.l2[self.used] / size)
        self.scaled = cp.multiply(self.roots, theta[self.used])
        self.heights = cp.Variable(len(self.used))
        self.value = size * cp.sum(self.heights)
        self.cuts: list[Any] = [self.heights >= 0]

    def touch(self, theta: Vector) -> None:
        x = self.roots * theta[self.used]
        self.cuts.append(self.heights >= cp.multiply(2 * x, self.scaled) - x**2)
