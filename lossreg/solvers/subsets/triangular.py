"""The compiled search for least squares, and the subsets that it starts from."""

from collections.abc import Callable

import numpy as np

from lossreg.arrays import Indices, Vector, dense
from lossreg.clock import Clock
from lossreg.memory import require_memory
from lossreg.solvers.subsets.candidates import Candidates, Incumbent, Incumbents
from lossreg.solvers.subsets.factor import DEPENDENT, Squares
from lossreg.solvers.subsets.fits import LeastSquaresFit
from lossreg.solvers.subsets.tree import Tree
from lossreg.solvers.subsets.watch import Watch

_OPERATIONS_PER_SECOND = 2e9
# The weight of a linear equation as one more row, relative to a column's length.
_EQUATION_WEIGHT = 1e3
_ADVICE = "Set max_size, or use forward_stepwise."


def set_up_effort(candidates: Candidates) -> float:
    """The effort of the decomposition with which the compiled search begins."""
    problem = candidates.problem
    return problem.size**2 * (problem.n + problem.size) / _OPERATIONS_PER_SECOND


def relaxation(candidates: Candidates) -> Squares:
    """The loss, with rows for the L2 term and for equations. It is at most the objective."""
    problem = candidates.problem
    l2 = problem.penalty(candidates.lam).separable.l2
    height = min(problem.n, problem.size) + np.count_nonzero(l2)
    require_memory(32.0 * height * problem.size, f"A search for {problem.label}", _ADVICE)
    squares = Squares.of(problem).reduced()
    ridge = np.zeros((np.count_nonzero(l2), len(l2)))
    ridge[np.arange(len(ridge)), l2 > 0] = np.sqrt(l2[l2 > 0])
    rows = problem.region.rows
    is_equation = rows.function.lower == rows.function.upper
    weight = _EQUATION_WEIGHT * squares.lengths.max()
    X = np.vstack([squares.X, ridge, weight * dense(rows.matrix[is_equation])])
    target = np.concatenate(
        [squares.target, np.zeros(len(ridge)), weight * rows.function.lower[is_equation]]
    )
    return Squares(X, np.ones(len(X)), target, np.linalg.norm(X, axis=0)).reduced()


class TriangularSearch:
    """It calls ``consider`` on each subset that may beat the incumbent."""

    def __init__(
        self,
        incumbents: Incumbents,
        squares: Squares,
        consider: Callable[[Incumbent], None],
        clock: Clock,
    ) -> None:
        self.incumbents = incumbents
        self.candidates = incumbents.candidates
        self.squares = squares
        self.consider = consider
        self.order = self._greedy_order(clock)
        self.tree: Tree | None = None

    @property
    def nodes(self) -> int:
        return self.tree.nodes if self.tree else 0

    @property
    def effort(self) -> float:
        return self.tree.operations / _OPERATIONS_PER_SECOND if self.tree else 0.0

    @property
    def has_start(self) -> bool:
        return self.incumbents.has_feasible

    def run(self, watch: Watch) -> Vector:
        candidates, squares = self.candidates, self.squares
        columns = np.append(candidates.always_in_theta, candidates.members(self.order))
        matrix = np.ascontiguousarray(np.column_stack([squares.X[:, columns], squares.target]))
        sizes = self.incumbents.most + 1  # The tree is no deeper, and has a factor at each depth.
        require_memory(sizes * matrix.nbytes, f"A search for {candidates.problem.label}", _ADVICE)
        noise = (DEPENDENT * squares.lengths) ** 2
        self.tree = Tree(
            candidates, self.order, matrix, columns, squares.lengths, noise, self._useful_l2()
        )
        unseen = np.full(len(self.incumbents.cutoffs), np.inf)
        unseen[:sizes] = self.tree.run(self.incumbents.cutoffs[:sizes], self._consider_all, watch)
        return unseen

    def _consider_all(self, proposals: list[tuple[float, Indices]]) -> None:
        """The best goes first, since it may rule out the others."""
        for value, features in sorted(proposals, key=lambda proposal: proposal[0]):
            if value < self.incumbents.cutoffs[len(features)]:
                self.consider(Incumbent(value, features))

    def _greedy_order(self, clock: Clock) -> Indices:
        """Forward selection gives the first incumbents, and the order of the root's features."""
        candidates = self.candidates
        model = LeastSquaresFit.smallest(candidates, self.squares)
        order: list[int] = []
        rest = np.arange(len(candidates))
        while True:
            self._consider_all([(model.value + candidates.cost(model.features), model.features)])
            fits = candidates.fitting(model.features, rest)
            if not fits.any() or len(order) >= self.incumbents.most or clock.expired:
                return np.append(order, rest).astype(np.intp)
            values = np.where(fits, model.neighbours(rest) + candidates.costs[rest], np.inf)
            ranked = rest[np.argsort(values, kind="stable")]
            model = model.toggled(ranked[:1])
            order.append(ranked[0])
            rest = ranked[1:]

    def _useful_l2(self) -> Vector | None:
        """With few rows, an L2 term on every column bounds a subset better than the data do."""
        candidates = self.candidates
        l2 = candidates.problem.penalty(candidates.lam).separable.l2
        has_few_rows = 2 * len(candidates) > candidates.problem.n
        if has_few_rows and np.all(candidates.widths == 1) and l2[candidates.firsts].all():
            return l2
        return None
