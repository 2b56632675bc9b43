"""A working set of rows: those near a kink of the loss. The others add up to one linear term.

That term is nowhere above their loss, and equals it while each stays on its piece. So a solution
on the working set at which none has left its piece is a solution on all rows.
"""

from collections.abc import Callable
from functools import reduce

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Indices, Mask, Table, Vector, clip
from lossreg.clock import Clock
from lossreg.model.pieces import Pieces
from lossreg.model.problem import Problem
from lossreg.solvers.lagrangian.augmented import SomeRows
from lossreg.solvers.lagrangian.model_grid import model_grid
from lossreg.solvers.model_solver import ModelSolver

_FEWEST_ROWS = 300
_ROWS_PER_COLUMN = 8
_LEAST_SAVING = 2  # Rows are left out only if there are this many times those of a working set.
_TOUCHING = 1e-11  # A row this little beyond the end of its piece is still on it.
_POINTS_AT_ONCE = 2  # Those after the first at which a row has left are wasted.
_LONG_RUN = 2  # A working set that lasts for so many points could be smaller.
_LONGEST_RUN = 16  # On the least working set. A larger one is replaced sooner.

# The model solver on some rows, for the values of lam from a highest to a lowest.
ModelsOnRows = Callable[[SomeRows, float, float], ModelSolver]


class GridOnWorkingRows:
    """Neighbouring points of a grid share a working set, until some other row leaves its piece."""

    def __init__(self, problem: Problem, models_on: ModelsOnRows, tol: float, clock: Clock) -> None:
        self._problem = problem
        self._models_on = models_on
        self._tol = tol
        self._clock = clock
        self._least = self._count = least_rows(problem.n, problem.size)
        self._last: list[Vector] = []  # The last two points.

    def after(self, theta: Vector) -> "GridOnWorkingRows":
        """Go on from a point that was found elsewhere."""
        self._last = [*self._last[-1:], theta]
        return self

    def solve(self, lambdas: Vector) -> tuple[Table, bool]:
        """The proven points at some of the first values, and whether the next has failed."""
        while not self._clock.expired:
            longest = max(_LONG_RUN, _LONGEST_RUN * self._least // self._count)
            thetas = self._on_one_set(lambdas[:longest])
            if len(thetas) >= _LONG_RUN:
                self._count = max(self._count // 2, self._least)
            if thetas:
                self._last = [*self._last, *thetas][-2:]
                return np.array(thetas), False
            if self._count == self._problem.n:
                break
            self._count = min(2 * self._count, self._problem.n)
        self._count = self._least
        return np.empty((0, self._problem.size)), True

    def _on_one_set(self, lambdas: Vector) -> list[Vector]:
        """The set is chosen where the last move, made once more, would end."""
        problem, pieces = self._problem, pieces_of(self._problem)
        start = clip(2 * self._last[-1] - self._last[0], problem.region.lower, problem.region.upper)
        f = problem.fitted(start)
        slopes, curvatures = pieces.derivatives(f)
        is_kept = nearest_to_kinks(problem, f, self._count)[0] | (curvatures > 0)
        slopes[is_kept] = 0.0
        some = some_rows(problem, np.flatnonzero(is_kept), slopes @ problem.design)
        models = self._models_on(some, lambdas[0], lambdas[-1])
        newton = model_grid(problem, models, start, self._tol, self._clock)
        thetas: list[Vector] = []
        has_failed = False
        while len(thetas) < len(lambdas) and not has_failed:
            found, has_failed = newton.solve(lambdas[len(thetas) :][:_POINTS_AT_ONCE])
            for theta in found:
                if (have_left(pieces, f, problem.fitted(theta)) & ~is_kept).any():
                    return thetas
                thetas.append(theta)
        return thetas


def has_spare_rows(n: int, size: int) -> bool:
    return n > _LEAST_SAVING * least_rows(n, size)


def least_rows(n: int, size: int) -> int:
    return max(_FEWEST_ROWS, _ROWS_PER_COLUMN * size, int(np.sqrt(n * size)))


def pieces_of(problem: Problem) -> Pieces:
    assert problem.loss.pieces is not None
    return problem.loss.pieces


def some_rows(problem: Problem, rows: Indices, linear: Vector) -> SomeRows:
    whole = problem.design.matrix
    # Dense rows are gathered by columns, as the design and the compiled loop both store them.
    matrix = whole[rows] if sp.issparse(whole) else np.take(whole.T, rows, axis=1).T
    return SomeRows(pieces_of(problem).take(rows), matrix, problem.loss.weight[rows], linear)


def nearest_to_kinks(problem: Problem, f: Vector, count: int) -> tuple[Mask, float]:
    """The rows on a kink and ``count`` more, and how far ``theta`` is from the last one's kink."""
    distances = reduce(np.minimum, (np.abs(f - each) for each in pieces_of(problem).breaks))
    distances /= problem.design.row_lengths
    rank = min(count + int(np.count_nonzero(distances <= _TOUCHING)), problem.n - 1)
    reach = np.partition(distances, rank)[rank]
    return distances <= reach, reach


def have_left(pieces: Pieces, f: Vector, moved: Vector) -> Mask:
    crossings = (
        ((f > x) & (moved < x - _TOUCHING)) | ((f <= x) & (moved > x + _TOUCHING))
        for x in pieces.breaks
    )
    return reduce(np.logical_or, crossings)
