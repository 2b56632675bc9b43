"""A problem as the engine takes it: blocks of coefficients that can move independently."""

import numpy as np

from lossreg.arrays import Indices, Matrix, Table, Vector
from lossreg.data.outputs import columns_of as columns_and_first_rows
from lossreg.model.norms import GroupNorm
from lossreg.model.problem import Problem
from lossreg.model.regularizer import Regularizer
from lossreg.model.shifts import l1_shifts
from lossreg.results.vertices import Stretch
from lossreg.solvers.deadline import Deadline
from lossreg.solvers.descent import engine
from lossreg.solvers.descent.aliasing import aliased
from lossreg.solvers.descent.losses import compiled
from lossreg.solvers.descent.merging import Merging
from lossreg.solvers.linalg.columns import columns_of

_PROPORTIONAL = 1e-12  # Weights whose ratios differ by less are multiples of each other.


class Blocks:
    """Each group is a block, as is each other coefficient and each intercept.

    The engine has the ``entries`` of ``theta``, block after block. Groups that overlap in part
    form no blocks. Then ``overlap`` is set, and the blocks only approximate the penalty.
    """

    def __init__(self, problem: Problem, deadline: Deadline) -> None:
        self.problem = problem
        X, columns, outputs = _columns_and_outputs(problem)
        weights = np.stack([_weights(penalty) for penalty in _penalties(problem)])
        self._merging = Merging(problem, X, columns, outputs, weights)
        leaders, self.overlap = _leaders(problem)
        kept = self._merging.kept()
        entries = self.entries = kept[np.argsort(leaders[kept], kind="stable")]
        is_first = np.diff(leaders[entries], prepend=-1) != 0
        self._starts = np.append(np.flatnonzero(is_first), len(entries))
        self._weights = self._merging.weights(weights).take(entries, axis=-1)
        self._shifts = engine.places_among(l1_shifts(problem, 1.0), entries, problem.size)
        self._is_aliased = aliased(problem, X, columns, outputs)[entries]
        self._loss = compiled(problem.loss, deadline)
        self._design = engine.design_of(
            columns_of(X), columns[entries], outputs[entries], problem.design.outputs, deadline
        )

    def grid(self, start: Vector, max_steps: int) -> engine.Grid:
        """The engine for the problem's own ``lam``."""
        fixed, varying, *_ = self._weights
        return self._grid(fixed.copy(), varying, start, max_steps)

    def grid_of_multiples(self, lam: float, start: Vector, max_steps: int) -> engine.Grid:
        """The engine for multiples of the whole penalty at ``lam``."""
        fixed, varying, *_ = self._weights
        return self._grid(np.zeros_like(fixed), fixed + lam * varying, start, max_steps)

    def set_multiplier(self, grid: engine.Grid, multiplier: float) -> None:
        """Add this multiple of the penalty that has a limit to the problem's own."""
        fixed, _, limited = self._weights
        grid.set_fixed(fixed + multiplier * limited)

    def theta(self, grid: engine.Grid) -> Vector:
        """The engine's last point."""
        theta = np.zeros(self.problem.size)
        theta[self.entries] = grid.point()
        return self._merging.split_point(theta)

    def stretch(self, lambdas: Vector, used: Indices, values: Table) -> Stretch:
        """The points that have these values on some of the engine's entries."""
        support, values = self._merging.split(self.entries[used], values)
        order = np.argsort(support)
        return Stretch(lambdas, support[order], values.take(order, axis=1))

    def _grid(self, fixed: Table, varying: Table, start: Vector, max_steps: int) -> engine.Grid:
        problem = self.problem
        start = self._merging.merged_point(start)[self.entries]
        lower = np.where(self._is_aliased, start, problem.region.lower[self.entries])
        upper = np.where(self._is_aliased, start, problem.region.upper[self.entries])
        return engine.Grid(
            self._design,
            self._loss,
            engine.GridPenalty(fixed, varying, lower, upper, self._starts),
            has_intercept=problem.size == problem.width + 1,
            shifts=self._shifts,
            start=start,
            max_steps=max_steps,
        )


def whole_design(problem: Problem, deadline: Deadline) -> engine.Design:
    """With the entries of ``theta`` in their own order."""
    X, columns, outputs = _columns_and_outputs(problem)
    return engine.design_of(columns_of(X), columns, outputs, problem.design.outputs, deadline)


def groups_overlap(problem: Problem) -> bool:
    count = sum(len(penalty.norms) for penalty in _penalties(problem))
    return count > 1 and _leaders(problem)[1]


def _penalties(problem: Problem) -> list[Regularizer]:
    return [problem.fixed, problem.varying, *(budget.penalty for budget in problem.region.budgets)]


def _columns_and_outputs(problem: Problem) -> tuple[Matrix, Indices, Indices]:
    """X, and for each entry of ``theta``, its column of X and its output."""
    X, (columns, first_rows) = columns_and_first_rows(problem.design)
    return X, columns, first_rows // X.shape[0]


def _leaders(problem: Problem) -> tuple[Indices, bool]:
    """For each entry, the first of its block. And whether some groups overlap in part."""
    leaders = np.arange(problem.size)
    shape = np.zeros(problem.size)
    overlap = False
    for norm in (norm for penalty in _penalties(problem) for norm in penalty.norms):
        if isinstance(norm, GroupNorm):
            used = np.flatnonzero(norm.covered)
            _, first, group = np.unique(norm.group[used], return_index=True, return_inverse=True)
            own = used[first][group]
            overlap |= not _agree(leaders, shape, used, own, norm.weights[used])
            leaders[used] = own
            shape[used] = norm.weights[used]
    return leaders, overlap


def _agree(leaders: Indices, shape: Vector, used: Indices, own: Indices, weights: Vector) -> bool:
    """Whether each new group is apart from all earlier ones, or a multiple of one of them."""
    is_known = shape[used] > 0
    if not is_known.any():
        return True
    ratios = np.zeros(len(leaders))
    ratios[used] = shape[used] / weights
    is_same = np.array_equal(leaders[used[is_known]], own[is_known])
    is_whole = np.count_nonzero(np.isin(leaders, own[is_known])) == np.count_nonzero(is_known)
    return is_same and is_whole and np.allclose(ratios[used], ratios[own], _PROPORTIONAL, 0.0)


def _weights(penalty: Regularizer) -> Table:
    """The weights of the L1, L2 and group terms, a row each."""
    l1 = penalty.separable.l1
    of_groups = sum((norm.weights for norm in penalty.norms), np.zeros(len(l1)))
    return np.stack([l1, penalty.separable.l2, of_groups])
