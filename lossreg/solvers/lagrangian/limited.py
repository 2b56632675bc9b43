"""Grids in the compiled loop under one limit on squares or on groups, by its multiplier."""

import numpy as np

from lossreg.arrays import Vector
from lossreg.clock import Clock
from lossreg.model.problem import Problem
from lossreg.solvers.lagrangian.model_grid import model_grid
from lossreg.solvers.lagrangian.piecewise_models import numbers_at, piecewise_models
from lossreg.solvers.multiplier_search import unlimited

_LEAST_SHARE = 1e-30  # Of the usual multiplier. A group needs a positive weight.


def with_usual_multiplier(problem: Problem, factor: float = 1.0) -> Problem:
    return unlimited(problem, factor * _usual_multiplier(problem))


class LimitedGrid:
    """The numbers of the terms are affine in the multiplier, as they are in ``lam``."""

    def __init__(
        self, problem: Problem, lambdas: Vector, start: Vector, tol: float, clock: Clock
    ) -> None:
        highest, lowest = float(lambdas[0]), float(lambdas[-1])
        self._problem = problem
        usual = with_usual_multiplier(problem)
        self._models = piecewise_models(usual, highest, lowest, clock)
        numbers = numbers_at(usual, lowest)
        doubled = numbers_at(with_usual_multiplier(problem, 2.0), lowest)
        self._rates = np.subtract(
            doubled, numbers, out=np.zeros(len(numbers)), where=np.isfinite(numbers)
        )
        self._at_zero = numbers - self._rates
        self._grid = model_grid(unlimited(problem), self._models, start, tol / 2, clock)

    def minimize(self, lam: float, multiplier: float, *_: float) -> tuple[Vector, bool]:
        """The grid measures its gaps against the objective without the limit."""
        share = max(multiplier / _usual_multiplier(self._problem), _LEAST_SHARE)
        self._models.set_numbers(self._at_zero + share * self._rates)
        proven = self._grid.solve(np.array([lam]))[0]
        return self._grid.theta, len(proven) > 0


def _usual_multiplier(problem: Problem) -> float:
    """With it, the limited penalty is about as large as the loss."""
    return problem.n / problem.region.budgets[0].limit
