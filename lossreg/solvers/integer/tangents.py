"""Outer approximation: curved terms as the greatest of some of their tangents."""

from typing import Any

import numpy as np

from lossreg.arrays import Vector
from lossreg.cvx import Expression, cp, opaque
from lossreg.model.problem import Problem
from lossreg.model.separable import Separable

_STEEPEST = 1e5  # A steeper tangent, per row, could be too much for a backend.


class LossTangents:
    """One tangent of the whole loss at each point. At a subset's fit, it is exact for it."""

    def __init__(self, problem: Problem, theta: Expression, size: float) -> None:
        self.problem, self.theta, self.size = problem, theta, size
        self.height = cp.Variable(name="loss")
        self.value = size * self.height
        self.slopes: list[Vector] = []
        self.levels: list[float] = []

    def touch(self, theta: Vector) -> None:
        problem = self.problem
        f = problem.fitted(theta)
        slope = problem.loss.gradient(f) @ problem.design / self.size
        if np.abs(slope).max() <= _STEEPEST * problem.n / self.size:
            self.slopes.append(slope)
            self.levels.append(problem.loss.value(f) / self.size - float(slope @ theta))

    @property
    def cuts(self) -> list[Any]:
        if not self.slopes:
            return []
        return [self.height >= opaque(np.array(self.slopes) @ self.theta) + np.array(self.levels)]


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
