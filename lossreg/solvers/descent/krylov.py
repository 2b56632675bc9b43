"""Ridge on a large sparse X, by conjugate gradients for all values of ``lam`` at once.

With the unpenalized columns projected out and the others scaled to Z, the normal equations are
``(Z'Z + lam) x = Z'y``. Their Krylov space does not depend on ``lam``. So the Lanczos process gives
one basis Q, with ``Q'Z'Z Q = T`` tridiagonal, and each ``lam`` needs only ``(T + lam)^-1``. On wide
data it runs on ``Z Z'``, whose vectors are shorter. Every point is then checked against the data.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh_tridiagonal

from lossreg.arrays import Table, Vector, slices
from lossreg.clock import Clock
from lossreg.model.problem import Problem
from lossreg.model.quadratic import Quadratic
from lossreg.results.certificate import with_bound
from lossreg.results.solution import Solution
from lossreg.results.vertices import Stretch
from lossreg.solvers import ridge
from lossreg.solvers.homotopy.scope import Kind, kind_of
from lossreg.solvers.interface import Solver

_MOST_FREE = 50  # Unpenalized columns, which are held as a dense table.
_MOST_ENTRIES = 2**24  # Of the basis.
_MOST_STEPS = 2000
_RESIDUAL = 1e-7  # Times the root of lam over the largest eigenvalue, it gives a gap near 1e-14.
_ENTRIES_AT_ONCE = 2**17  # Of the points that are formed and checked together.


class Krylov(Solver):
    name = "krylov"

    def declines(self, lam: float | None) -> str | None:
        problem = self.problem
        if not problem.design.is_sparse:
            return "X is not sparse"
        if not (problem.region.is_everywhere and kind_of(problem) is Kind.RIDGE):
            return "it is not Squared() + lam * L2() for one response and without constraints"
        if lam == 0:
            return "lam is 0"
        if np.count_nonzero(Quadratic.of(problem).is_free) > _MOST_FREE:
            return f"more than {_MOST_FREE} columns are unpenalized"
        if self.tol < ridge.QUICK_GAP:
            return f"it proves no gap below {ridge.QUICK_GAP:g}"
        return None

    def solve(self, lam: float, start: Vector | None = None) -> Solution:
        equations = _NormalEquations(self.problem)
        (theta,) = equations.solutions(equations.space(lam, self.clock), np.array([lam]))
        timed_out = self.clock.expired
        return with_bound(Solution(self.problem, lam, theta, self.name, timed_out=timed_out))

    def along(self, lambdas: Vector, start: Vector | None = None) -> Iterator[Stretch]:
        """The solutions at as many of the first values as it can prove."""
        problem = self.problem
        lambdas = lambdas[lambdas > 0]
        if len(lambdas) == 0:
            return
        equations = _NormalEquations(problem)
        space = equations.space(lambdas[-1], self.clock)
        for part in slices(len(lambdas), 1 + _ENTRIES_AT_ONCE // max(problem.design.shape)):
            thetas = equations.solutions(space, lambdas[part])
            is_proven = ridge.evidently_optimal(equations.rows, lambdas[part], thetas)
            count = int(np.argmin(np.append(is_proven, False)))
            if count:
                yield Stretch(lambdas[part][:count], np.arange(problem.size), thetas[:count])
            if count < len(thetas):
                return


class _Space(NamedTuple):
    """A Krylov space: its basis, and the eigenvalues and eigenvectors of T."""

    basis: Table  # Each row is as long as the first, which is the right-hand side.
    values: Vector
    vectors: Table

    def solve(self, lambdas: Vector) -> Table:
        weights = self.vectors[0] / (np.maximum(self.values, 0.0) + lambdas[:, None])
        return weights @ self.vectors.T @ self.basis


class _NormalEquations:
    """Products with Z and its transpose, of a vector or of each row of a table."""

    def __init__(self, problem: Problem) -> None:
        self.rows = ridge.rows_of(problem)
        self.is_wide = problem.n < problem.size
        self.is_free, is_shrunk = self.rows.penalty.is_free, self.rows.penalty.is_shrunk
        self.free = self.rows.free_columns
        self.free_inverse = np.linalg.pinv(self.free)
        self.scale = np.zeros(problem.size)
        self.scale[is_shrunk] = 1 / np.sqrt(problem.varying.separable.l2[is_shrunk])

    def space(self, lam: float, clock: Clock) -> _Space:
        """One that is large enough for this ``lam``, and so for all above it."""
        if self.is_wide:
            start = self._projected(self.rows.target)
            return _lanczos(
                lambda u: self._projected(self._fit(self._adjoint(u))), start, lam, clock
            )
        start = self._adjoint(self.rows.target)
        return _lanczos(lambda x: self._adjoint(self._fit(x)), start, lam, clock)

    def solutions(self, space: _Space, lambdas: Vector) -> Table:
        x = space.solve(lambdas)
        if self.is_wide:
            x = self._adjoint(x)
        thetas = self.scale * x
        thetas[:, self.is_free] = (self.rows.target - self._fit(x)) @ self.free_inverse.T
        return thetas

    def _projected(self, u: Table) -> Table:
        return u - u @ self.free_inverse.T @ self.free.T

    def _fit(self, x: Table) -> Table:
        return self.rows.root_weight * (self.rows.matrix @ (self.scale * x).T).T

    def _adjoint(self, u: Table) -> Table:
        return self.scale * (self.rows.matrix.T @ (self.rows.root_weight * self._projected(u)).T).T


def _lanczos(apply: Callable[[Vector], Vector], start: Vector, lam: float, clock: Clock) -> _Space:
    """It stops once the residual of conjugate gradients at ``lam`` is small.

    That residual follows from the pivots of ``T + lam``.
    """
    basis = [start]
    square = float(start @ start) or 1.0
    most = min(_MOST_STEPS, _MOST_ENTRIES // len(start))
    diagonal: list[float] = []
    off_diagonal = [0.0]
    pivot = residual = 1.0
    while True:
        product = apply(basis[-1])
        if len(basis) > 1:
            product -= off_diagonal[-1] * basis[-2]
        diagonal.append(float(product @ basis[-1]) / square)
        product -= diagonal[-1] * basis[-1]
        pivot = diagonal[-1] + lam - off_diagonal[-1] ** 2 / pivot
        length = math.sqrt(float(product @ product) / square)
        residual *= length / abs(pivot)
        is_solved = residual <= _RESIDUAL * math.sqrt(lam / (max(diagonal) + lam))
        if is_solved or len(basis) >= most or clock.expired:
            return _Space(np.array(basis), *eigh_tridiagonal(diagonal, off_diagonal[1:]))
        basis.append(product / length)
        off_diagonal.append(length)
