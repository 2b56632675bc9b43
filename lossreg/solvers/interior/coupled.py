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
    """The first block of the stack is the design."""

    fitted: Vector  # Where the Hessian is taken. The caller sets it before each factorization.

    def __init__(self, stack: Stack, problem: Problem) -> None:
        self._problem = problem
        self._others = stack.blocks[1:]
        self._size = stack.blocks[0].shape[1]
        self._count = min(problem.n, problem.size)  # The rows of the root.
        self._equations = self._with_root(np.ones((self._count, problem.size)))
        self.operations = self._equations.operations + 2.0 * self._count**2 * problem.size
        self.stiffest = self._equations.stiffest

    def factorize(self, weights: Vector) -> None:
        """The root's rows get the weight that is usual for those of X."""
        n = self._problem.n
        usual = weights[:n].sum() / self._count
        self._equations = self._with_root(self._root(usual) / np.sqrt(usual))
        self._equations.factorize(np.append(np.full(self._count, usual), weights[n:]))

    def solve(self, right: Vector, shift: Vector) -> tuple[Vector, Vector]:
        """The rows of a smooth loss have no shift, and their changes are never read."""
        n = self._problem.n
        x, y = self._equations.solve(right, np.append(np.zeros(self._count), shift[n:]))
        return x, np.append(np.zeros(n), y[self._count :])

    def _root(self, usual: float) -> Table:
        loss, design = self._problem.loss, self._problem.design
        if self._count == self._problem.n:
            return loss.hessian_root(self.fitted) @ design
        hessian = loss.hessian(design, self.fitted, slice(None))
        return damped_cholesky(hessian, np.full(self._count, _DAMPING * usual * self._count))

    def _with_root(self, root: Table) -> Equations:
        return equations_of(Stack([widened(root, self._size), *self._others]), self._problem.n)
