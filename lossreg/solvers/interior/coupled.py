"""Newton's equations where the loss couples its rows, so that its Hessian is not diagonal.

A root of ``X'HX`` stands in for the rows of X. It changes in every step.
"""

import numpy as np

from lossreg.arrays import Table, Vector
from lossreg.model.problem import Problem
from lossreg.semidefinite import damped_cholesky
from lossreg.solvers.interior.equations import Equations, Stack, equations_of
from lossreg.solvers.lagrangian.form_terms import widened

_DAMPING = 1e-13  # Relative to the loss's curvature in one coefficient.


class Coupled(Equations):
    """The first block of the stack is the design. The Hessian is taken at the ``fitted`` values.

    The root's rows share the total ``curvature`` of the loss's rows as their weights.
    """

    def __init__(self, stack: Stack, problem: Problem, fitted: Vector, curvature: float) -> None:
        design, *others = stack.blocks
        self._n = problem.n
        self._count = min(problem.n, problem.size)  # The rows of the root.
        self._usual = curvature / self._count
        root = _root(problem, fitted, curvature) / np.sqrt(self._usual)
        self._equations = equations_of(Stack([widened(root, design.shape[1]), *others]), self._n)
        self.operations = self._equations.operations
        self.stiffest = self._equations.stiffest

    def factorize(self, weights: Vector) -> None:
        self._equations.factorize(np.append(np.full(self._count, self._usual), weights[self._n :]))

    def solve(self, right: Vector, shift: Vector) -> tuple[Vector, Vector]:
        """The rows of a smooth loss have no shift, and their changes are never read."""
        x, y = self._equations.solve(right, np.append(np.zeros(self._count), shift[self._n :]))
        return x, np.append(np.zeros(self._n), y[self._count :])


def _root(problem: Problem, fitted: Vector, curvature: float) -> Table:
    if problem.n <= problem.size:
        return problem.loss.hessian_root(fitted) @ problem.design
    hessian = problem.loss.hessian(problem.design, fitted, slice(None))
    return damped_cholesky(hessian, np.full(problem.size, _DAMPING * curvature))
