"""Newton's equations of the interior-point method, for a move x and a change y of the multipliers:

    A'y = right,      y = weights * (A x + shift).

Eliminating y squares the condition number, which high differences of a long series cannot bear. So
a banded system is solved whole, also beside a few long rows such as those of a wide X. Any other is
solved by the normal equations, with the weights capped.
"""

from abc import ABC, abstractmethod
from functools import partial
from itertools import compress

import numpy as np
import scipy.sparse as sp
from scipy.linalg.lapack import dgbtrf

from lossreg.arrays import Indices, Matrix, Table, Vector, dense
from lossreg.errors import BackendError
from lossreg.semidefinite import COLUMNS_PER_LONG_ROW, damped_solver, is_thin
from lossreg.solvers.lagrangian.blocks import Rows
from lossreg.solvers.lagrangian.newton import SIZE_LIMIT
from lossreg.triangular import substitute

_WIDEST_BAND = 40
_MOST_FULL_COLUMNS = 5  # Such as the intercept. They are kept out of the band.
_RELATIVE_DAMPING = 1e-14
# Relative to the long rows' curvature summed over the columns, which a smooth direction can have.
_BORDERED_DAMPING = 1e-11
_BORDERED_STIFFNESS = 1e18  # Stiffer rows that depend on each other would only get noise.
_REFINEMENTS = 4
_REFINED = 1e-5  # A correction of this share leaves an error of about its square.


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


def is_banded(blocks: list[Matrix]) -> bool:
    """Whether they form a banded system, but for a few full columns and long rows."""
    return _band_of(blocks, 1.0) is not None


def equations_of(stack: Stack, scale: float) -> Equations:
    band = _band_of(stack.blocks, scale)
    if band is None:
        return _Normal(stack, scale)
    return band if all(map(is_thin, stack.blocks)) else _Bordered(stack, band, scale)


def _band_of(blocks: list[Matrix], scale: float) -> "_Banded | None":
    """The system of the thin blocks, if it is banded and the other blocks have few rows."""
    thin = [sp.csr_array(block) for block in blocks if is_thin(block)]
    long_rows = sum(block.shape[0] for block in blocks) - sum(block.shape[0] for block in thin)
    if not thin or COLUMNS_PER_LONG_ROW * long_rows > blocks[0].shape[1]:
        return None
    matrix = sp.vstack(thin, format="csc")
    is_full = np.diff(matrix.indptr) > _WIDEST_BAND
    if np.count_nonzero(is_full) > _MOST_FULL_COLUMNS or is_full.all():
        return None
    band = _Banded(matrix, np.flatnonzero(is_full), scale)
    return band if band.width <= _WIDEST_BAND else None


class _Normal(Equations):
    def __init__(self, stack: Stack, scale: float) -> None:
        self._stack = stack
        self._rows = [Rows(block) for block in stack.blocks]
        self._damping = _RELATIVE_DAMPING * scale
        self.stiffest = 1e10 * scale
        size = stack.blocks[0].shape[1]
        if size > SIZE_LIMIT and not all(map(is_thin, stack.blocks)):
            raise BackendError(f"With more than {SIZE_LIMIT:,} columns, D must be banded.")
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
        self.damping = _RELATIVE_DAMPING * scale
        self.stiffest = 1e26 * scale
        self.operations = 4.0 * len(self._order) * self.width**2

    def factorize(self, weights: Vector) -> None:
        width = self.width
        rows, columns = self._entries.coords
        band = np.zeros((3 * width + 1, len(self._order)), order="F")
        band[2 * width + rows - columns, columns] = self._entries.data
        diagonal = np.append(np.full(len(self._thin), self.damping), -1 / weights)
        band[2 * width] = diagonal[self._order]
        factor, pivots, status = dgbtrf(band, width, width, overwrite_ab=True)
        if status != 0:
            raise np.linalg.LinAlgError("The banded system is singular.")
        self._substitute = partial(substitute, factor, pivots)
        # How the rest responds to each full column, and the Schur complement of those.
        count = len(self._thin)
        self._responses = self._solve_band(np.zeros((count, len(self._full))), self._border)
        complement = self._border.T @ self._responses[count:]
        alone = np.minimum(weights, 1 / self.damping) @ self._border**2
        self._complement = complement + np.diag(self.damping + 100 * _RELATIVE_DAMPING * alone)

    def solve(self, right: Table, shift: Table) -> tuple[Table, Table]:
        """It also takes several systems, one in each column."""
        count = len(self._thin)
        solved = self._solve_band(right[self._thin], shift)
        x = np.empty(right.shape)
        if len(self._full):
            unmet = right[self._full] - self._border.T @ solved[count:]
            x[self._full] = np.linalg.solve(self._complement, unmet)
            solved += self._responses @ x[self._full]
        x[self._thin] = solved[:count]
        return x, solved[count:]

    def _solve_band(self, right: Table, shift: Table) -> Table:
        ordered = np.concatenate([right, -shift]).take(self._order, axis=0)
        self._substitute(ordered.reshape(len(ordered), -1))
        solved = np.empty(ordered.shape)
        solved[self._order] = ordered
        return solved


class _Bordered(Equations):
    """A banded system of the thin rows, and the Schur complement of the long ones.

    The band alone may be singular, so it has far more damping, which refinement takes out.
    """

    def __init__(self, stack: Stack, band: _Banded, scale: float) -> None:
        are_thin = np.array([is_thin(block) for block in stack.blocks])
        self._stack = stack
        self._band = band
        self._scale = scale
        self._is_thin = np.repeat(are_thin, [block.shape[0] for block in stack.blocks])
        long = [dense(block) for block in compress(stack.blocks, ~are_thin)]
        self._long = np.asfortranarray(np.vstack(long))
        self.stiffest = _BORDERED_STIFFNESS * scale
        self.operations = len(self._long) * (band.operations + 2.0 * self._long.size)

    def factorize(self, weights: Vector) -> None:
        self._weights = weights
        curvature = min(weights[~self._is_thin].sum(), self._scale) * self._long.shape[1]
        self._band.damping = max(_BORDERED_DAMPING * curvature, _RELATIVE_DAMPING * self._scale)
        self._band.factorize(weights[self._is_thin])
        no_shifts = np.zeros((np.count_nonzero(self._is_thin), len(self._long)))
        self._responses = self._band.solve(self._long.T, no_shifts)
        complement = self._long @ self._responses[0] + np.diag(1 / weights[~self._is_thin])
        self._solve_long = damped_solver(complement)

    def solve(self, right: Vector, shift: Vector) -> tuple[Vector, Vector]:
        x, y = self._solve_damped(right, shift)
        for _ in range(_REFINEMENTS):
            unmet = self._stack.times(x) + shift - y / self._weights
            move, change = self._solve_damped(right - self._stack.adjoint_times(y), unmet)
            x += move
            y += change
            if np.abs(move).max() <= _REFINED * np.abs(x).max():
                break
        return x, y

    def _solve_damped(self, right: Vector, shift: Vector) -> tuple[Vector, Vector]:
        x, of_thin = self._band.solve(right, shift[self._is_thin])
        of_long = self._solve_long(self._long @ x + shift[~self._is_thin])
        y = np.empty(len(shift))
        y[self._is_thin] = of_thin - self._responses[1] @ of_long
        y[~self._is_thin] = of_long
        return x - self._responses[0] @ of_long, y
