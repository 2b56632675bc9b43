"""The compiled search for least squares, and the factor that it starts from."""

from collections.abc import Callable

import numpy as np

from lossreg.arrays import Indices, Table, Vector
from lossreg.clock import WORK_PER_CALL, Clock
from lossreg.memory import require_memory
from lossreg.solvers.subsets.candidates import Candidates, Incumbent, Incumbents
from lossreg.solvers.subsets.factor import DEPENDENT, Squares
from lossreg.solvers.subsets.fits import LeastSquaresFit
from lossreg.solvers.subsets.kernels import state, tree
from lossreg.solvers.subsets.kernels.echelon import triangularize_root

_WORK_PER_SECOND = 2e9
# The weight of a linear equation as one more row, relative to a column's length.
_EQUATION_WEIGHT = 1e3
_ADVICE = "Set max_size, or use forward_stepwise."


def relaxation(candidates: Candidates) -> Squares:
    """The loss, with rows for the L2 term and for equations. It is at most the objective."""
    problem = candidates.problem
    rows, l2 = problem.region.rows, problem.penalty(candidates.lam).separable.l2
    height = min(problem.n, problem.size) + np.count_nonzero(l2)
    require_memory(32.0 * height * problem.size, f"A search for {problem.label}", _ADVICE)
    squares, equal = Squares.of(problem).reduced(), rows.function.lower == rows.function.upper
    ridge = np.zeros((np.count_nonzero(l2), len(l2)))
    weight = _EQUATION_WEIGHT * squares.lengths.max()
    ridge[np.arange(len(ridge)), l2 > 0] = np.sqrt(l2[l2 > 0])
    X = np.vstack([squares.X, ridge, weight * rows.matrix[equal]])
    target = np.concatenate(
        [squares.target, np.zeros(len(ridge)), weight * rows.function.lower[equal]]
    )
    return Squares(X, np.ones(len(X)), target, np.linalg.norm(X, axis=0)).reduced()


class TriangularSearch:
    """The compiled search. It calls ``settle`` on each subset that may beat the incumbent."""

    def __init__(
        self,
        incumbents: Incumbents,
        squares: Squares,
        settle: Callable[[Incumbent], None],
        clock: Clock,
    ) -> None:
        self.incumbents = incumbents
        self.candidates = incumbents.candidates
        self.squares = squares
        self.settle = settle
        self.order, self.work = self._greedy_order(clock), 0.0
        self.stack: state.Stack | None = None

    @property
    def nodes(self) -> int:
        return 0 if self.stack is None else int(self.stack.counters[state.NODES])

    @property
    def effort(self) -> float:
        return self.work / _WORK_PER_SECOND

    @property
    def has_start(self) -> bool:
        return bool(self.incumbents.cutoffs[-1] < np.inf)

    def step(self) -> bool:
        stack = self.stack = self.stack or self._root()
        left = tree.search(self.task, stack, self.scratch, self.found, WORK_PER_CALL)
        self.work += WORK_PER_CALL - left
        values, features = self.found.values[: stack.counters[state.PROPOSED]], self.found.features
        for k in np.argsort(values).tolist():
            if values[k] < self.incumbents.cutoffs[features[k, 0]]:
                self.settle(Incumbent(float(values[k]), features[k, 1 : 1 + features[k, 0]].copy()))
        stack.counters[state.PROPOSED] = 0
        return bool(stack.counters[state.LEVEL] >= 0)

    def abandon(self) -> None:
        assert self.stack is not None
        tree.open_bounds(self.task, self.stack, self.incumbents.unexplored)

    def _greedy_order(self, clock: Clock) -> Indices:
        """Forward selection gives the first incumbents, and the order of the root's features."""
        candidates, incumbents = self.candidates, self.incumbents
        model, rest = LeastSquaresFit.smallest(candidates, self.squares), np.arange(len(candidates))
        order: list[int] = []
        while True:
            incumbent = Incumbent(model.value + candidates.cost(model.features), model.features)
            if incumbent.value < incumbents.cutoffs[len(order)]:
                self.settle(incumbent)
            fits = candidates.fitting(model.features, rest)
            if not fits.any() or len(order) >= incumbents.most or clock.expired:
                return np.append(order, rest).astype(np.intp)
            values = np.where(fits, model.neighbours(rest) + candidates.costs[rest], np.inf)
            best, *others = rest[np.argsort(values, kind="stable")].tolist()
            model, rest = model.toggled(np.array([best])), np.array(others, np.intp)
            order.append(best)

    def _root(self) -> state.Stack:
        candidates, squares, count = self.candidates, self.squares, len(self.candidates)
        columns, most = candidates.members(self.order), self.incumbents.most
        noise, width = (DEPENDENT * squares.lengths) ** 2, len(columns)
        factor, heights, floor = self._projected(columns, noise)
        cost_table = np.column_stack([candidates.costs, candidates.cap_weights.T])
        self.task = state.Task(
            candidates.feature,
            squares.lengths,
            noise,
            self._ridge(columns),
            cost_table,
            cost_table.min(axis=0, initial=np.inf),
            np.append(np.inf, candidates.caps),
            self.incumbents.cutoffs[: most + 1],
            candidates.problem.region.is_everywhere,
        )
        levels, rows = most + 1, len(factor)
        require_memory(
            8.0 * levels * factor.size, f"A search for {candidates.problem.label}", _ADVICE
        )
        stack = state.Stack(
            np.empty((levels, rows + 1, width + 1)),
            np.zeros((levels, width + 1), np.intp),
            np.zeros((levels, width + 1), np.intp),
            np.zeros((levels, width + 1), np.intp),
            np.zeros((levels, 4), np.intp),
            np.zeros((levels, 2)),
            np.zeros((levels, 4, count + 2)),
            np.zeros((levels, count + 1, cost_table.shape[1])),
            np.zeros(levels + 1, np.intp),
            np.zeros(3, np.intp),
        )
        stack.factor[0, :rows], stack.columns[0, :width] = factor, columns
        stack.heights[0, :width] = heights
        stack.starts[0, 1 : count + 1] = candidates.widths[self.order].cumsum()
        stack.sizes[0] = 0, count, rows, state.UNOPENED
        stack.lows[0, state.FLOOR], stack.spent[0, 0, 0] = floor, candidates.base_cost
        self.scratch = state.Scratch(
            np.empty((width if len(self.task.ridge) else rows, rows)),
            np.empty((3, squares.X.shape[1] + 1)),
            *np.empty((2, width + 1), np.intp),
        )
        self.found = state.Proposals(
            np.empty(count + 1), np.empty((count + 1, levels + 1), np.intp)
        )
        return stack

    def _projected(self, columns: Indices, noise: Vector) -> tuple[Table, Indices, float]:
        """The factor of the columns once those that are always in are projected out."""
        candidates, squares = self.candidates, self.squares
        always = np.append(
            np.arange(len(candidates.feature), len(noise)), np.flatnonzero(candidates.always)
        )
        every, skip = np.append(always, columns), len(always)
        matrix = np.ascontiguousarray(np.column_stack([squares.X[:, every], squares.target]))
        heights = np.full(len(every), len(matrix))
        floor = triangularize_root(
            matrix, len(matrix), every, heights, noise, np.empty(len(every) + 1)
        )
        top, bottom = np.append(0, heights)[[skip, -1]]
        return matrix[top:bottom, skip:], heights[skip:] - top, floor

    def _ridge(self, columns: Indices) -> Vector:
        """With few rows, the L2 term bounds a subset better than the data do."""
        problem = self.candidates.problem
        l2 = problem.penalty(self.candidates.lam).separable.l2
        useful = (
            l2[columns].all()
            and 2 * len(columns) > problem.n
            and len(columns) == len(self.candidates)
        )
        return l2 if useful else np.empty(0)
