"""Newton's equations of the interior-point method, for a move x and a change y of the multipliers:

    A'y = right,      y = weights * (A x + shift).

Eliminating y squares the condition number, which high differences of a long series cannot bear. So
a banded system is solved whole, and any other by the normal equations with the weights capped.
"""

from abc import ABC, abstractmethod
from functools import partial

import numpy as np
import scipy.sparse as sp
from scipy.linalg.lapack import dgbtrf, dgbtrs

from lossreg.arrays import Indices, Matrix, Vector
from lossreg.semidefinite import damped_solver, is_thin
from lossreg.solvers.lagrangian.blocks import Rows

_WIDEST_BAND = 40
_MOST_FULL_COLUMNS = 5  # Such as the intercept. They are kept out of the band.
_RELATIVE_DAMPING = 1e-14


class Equations(ABC):
    """``scale`` is the usual curvature of the objective in one entry of x."""

    operations: float  # Of one factorization.
    stiffest: float  # The greatest weight that it can take.

    @abstractmethod
    def factorize(self, weights: Vector) -> None: ...

    @abstractmethod
    def solve(self, right: Vector, shift: Vector) -> tuple[Vector, Vector]: ...


class Stack:
    """Some matrices, one above the other."""

    def __init__(self, blocks: list[Matrix]) -> None:
        self.blocks = blocks
        self._adjoints = [block.T for block in blocks]
        self._ends = np.cumsum([block.shape[0] for block in blocks[:-1]], dtype=int)

    def split(self, values: Vector) -> list[Vector]:
        return np.split(values, self._ends)

    def times(self, x: Vector) -> Vector:
        return np.concatenate([block @ x for block in self.blocks])

    def adjoint_times(self, y: Vector) -> Vector:
        parts = zip(self._adjoints, self.split(y), strict=True)
        return np.sum([adjoint @ part for adjoint, part in parts], axis=0)


def equations_of(stack: Stack, scale: float) -> Equations:
    if not all(map(sp.issparse, stack.blocks)) or not all(map(is_thin, stack.blocks)):
        return _Normal(stack, scale)
    matrix = sp.vstack(stack.blocks, format="csc")
    is_full = np.diff(matrix.indptr) > _WIDEST_BAND
    if np.count_nonzero(is_full) <= _MOST_FULL_COLUMNS and not is_full.all():
        banded = _Banded(matrix, np.flatnonzero(is_full), scale)
        if banded.width <= _WIDEST_BAND:
            return banded
    return _Normal(stack, scale)


class _Normal(Equations):
    def __init__(self, stack: Stack, scale: float) -> None:
        self._stack = stack
        self._rows = [Rows(block) for block in stack.blocks]
        self._damping = _RELATIVE_DAMPING * scale
        self.stiffest = 1e10 * scale
        size = stack.blocks[0].shape[1]
        self.operations = float(size) ** 3 + 2.0 * size * sum(rows.stored for rows in self._rows)

    def factorize(self, weights: Vector) -> None:
        self._weights = weights
        parts = zip(self._rows, self._stack.split(weights), strict=True)
        first, *others = (rows.weighted(own).products() for rows, own in parts)
        self._solve = damped_solver(sum(others, first), self._damping)

    def solve(self, right: Vector, shift: Vector) -> tuple[Vector, Vector]:
        x = self._solve(right - self._stack.adjoint_times(self._weights * shift))
        return x, self._weights * (self._stack.times(x) + shift)


class _Banded(Equations):
    """LU with pivoting, in the order of Cuthill and McKee. The ``full`` columns are a border."""

    def __init__(self, matrix: Matrix, full: Indices, scale: float) -> None:
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        self._full = full
        self._thin = np.setdiff1d(np.arange(matrix.shape[1]), full, assume_unique=True)
        self._border = matrix[:, full].toarray()
        inner = matrix[:, self._thin]
        system = sp.block_array([[None, inner.T], [inner, None]], format="csr")
        self._order = reverse_cuthill_mckee(system, symmetric_mode=True)
        self._entries = system[self._order][:, self._order].tocoo()
        self.width = int(np.abs(self._entries.row - self._entries.col).max(initial=0))
        self._damping = _RELATIVE_DAMPING * scale
        self.stiffest = 1e26 * scale
        self.operations = 4.0 * len(self._order) * self.width**2

    def factorize(self, weights: Vector) -> None:
        width = self.width
        rows, columns = self._entries.coords
        band = np.zeros((3 * width + 1, len(self._order)), order="F")
        band[2 * width + rows - columns, columns] = self._entries.data
        diagonal = np.append(np.full(len(self._thin), self._damping), -1 / weights)
        band[2 * width] = diagonal[self._order]
        factor, pivots, status = dgbtrf(band, width, width, overwrite_ab=True)
        if status != 0:
            raise np.linalg.LinAlgError("The banded system is singular.")
        self._substitute = partial(dgbtrs, factor, width, width, ipiv=pivots, overwrite_b=True)
        # How the rest responds to each full column, and the Schur complement of those.
        none = np.zeros(len(self._thin))
        self._responses = np.zeros((len(self._full), len(self._order)))
        for k, column in enumerate(self._border.T):
            self._responses[k] = self._solve_band(none, column)
        complement = self._responses[:, len(none) :] @ self._border
        alone = np.minimum(weights, 1 / self._damping) @ self._border**2
        self._complement = complement + np.diag(self._damping + 100 * _RELATIVE_DAMPING * alone)

    def solve(self, right: Vector, shift: Vector) -> tuple[Vector, Vector]:
        count = len(self._thin)
        solved = self._solve_band(right[self._thin], shift)
        x = np.empty(len(right))
        if len(self._full):
            unmet = right[self._full] - solved[count:] @ self._border
            x[self._full] = np.linalg.solve(self._complement, unmet)
            solved += x[self._full] @ self._responses
        x[self._thin] = solved[:count]
        return x, solved[count:]

    def _solve_band(self, right: Vector, shift: Vector) -> Vector:
        solved = np.empty(len(self._order))
        solved[self._order] = self._substitute(np.append(right, -shift)[self._order])[0]
        return solved
