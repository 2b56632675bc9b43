"""Solving in a compiled loop under one limit, by the search for its multiplier."""

from typing import Protocol

import numpy as np

from lossreg.arrays import Table, Vector
from lossreg.clock import Clock
from lossreg.model.problem import Problem
from lossreg.solvers.lagrangian.levels import l1_norms
from lossreg.solvers.lagrangian.term_kinds import is_piecewise
from lossreg.solvers.multiplier_search import (
    MultiplierSearch,
    searched_limit,
    suits_search,
    usual_multiplier,
)

_LEAST_SHARE = 1e-30  # Of the usual multiplier. A group needs a positive weight.
_FEW_LEVELS = 50
_ROWS_PER_UNPENALIZED = 4


def gains_by_search(problem: Problem, lam: float = 1.0) -> bool:
    """A point takes several solves. A limit on L1 or max norms can be linear constraints instead.

    Those need a level for each entry of an L1 norm, and a dense row for their sum. With many
    unpenalized columns, a small multiplier could leave the loss almost without a minimizer.
    """
    if not suits_search(problem):
        return False
    limited = searched_limit(problem).penalty
    unpenalized = np.count_nonzero(limited.involved & ~problem.penalty(lam).involved)
    if _ROWS_PER_UNPENALIZED * unpenalized > problem.n:
        return False
    if not is_piecewise(problem) or problem.size > problem.n:
        return True
    return sum(len(norm.weights) for norm in l1_norms(limited, 0)) > _FEW_LEVELS


class PenalizedGrid(Protocol):
    """A ``ModelGrid`` with the limited penalty in its objective, and half of the tolerance."""

    @property
    def theta(self) -> Vector: ...

    def set_multiplier(self, multiplier: float) -> None: ...

    def solve(self, lambdas: Vector) -> tuple[Table, bool]: ...


class LimitedGrid:
    def __init__(
        self, problem: Problem, grid: PenalizedGrid, name: str, tol: float, clock: Clock
    ) -> None:
        """It starts with a heavy penalty, since a solution far beyond the limit can be costly."""
        usual = usual_multiplier(problem)

        def minimize(lam: float, multiplier: float, *_: float) -> tuple[Vector, bool]:
            grid.set_multiplier(max(multiplier, _LEAST_SHARE * usual))
            proven = grid.solve(np.array([lam]))[0]
            return grid.theta, len(proven) > 0

        self.search = MultiplierSearch(problem, minimize, grid.theta, name, clock, usual)
        self._tol = tol

    def solve(self, lambdas: Vector) -> tuple[Table, bool]:
        """The proven points at some of the first values, and whether the next has failed."""
        proven, failed = self.search.first_points(lambdas, self._tol)
        return np.array(proven), failed is not None
