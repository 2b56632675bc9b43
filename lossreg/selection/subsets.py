"""One model of each size."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, NamedTuple, final

import numpy as np

from lossreg.arrays import Indices, Vector
from lossreg.model.counted import CountedProblem
from lossreg.model.restriction import pinned, restrict
from lossreg.results.criteria import CRITERIA, Criteria
from lossreg.results.fit import Fit, report
from lossreg.results.solution import Solution
from lossreg.results.tables import label, to_frame
from lossreg.solvers.choice import Chooser


class Found(NamedTuple):
    """A model, in the problem's units."""

    size: int
    support: Indices
    values: Vector
    loss: float
    freedom: int
    bound: float | None = None  # On the loss of every model of this size.

    @classmethod
    def of(
        cls, size: int, theta: Vector, loss: float, freedom: int, bound: float | None = None
    ) -> "Found":
        return cls(size, np.flatnonzero(theta), theta[theta != 0], loss, freedom, bound)


@final
@dataclass(frozen=True, eq=False)
class Subsets:
    """The models that a search found, one of each size.

    A size counts the columns of X that are in the model, kept ones included. A categorical counts
    once, with all its indicators.
    """

    _problem: CountedProblem = field(repr=False)
    _found: Sequence[Found] = field(repr=False)
    _criteria: Criteria = field(repr=False)
    _method: str
    _is_exhaustive: bool = False
    _timed_out: bool = False

    @property
    def sizes(self) -> Indices:
        """Increasing, from that of the kept columns alone."""
        return np.array([each.size for each in self._found])

    def at(self, size: int) -> Fit:
        """The model of this size. Its ``objective`` is the loss."""
        sizes = self.sizes
        if not (isinstance(size, Integral) and sizes[0] <= size <= sizes[-1]):
            raise ValueError(
                f"size must be an integer from {sizes[0]} to {sizes[-1]}, not {size!r}."
            )
        return report(self._solution(self._found[size - sizes[0]]), Chooser())

    def select(self, criterion: str) -> Fit:
        """The best model by a criterion: aic, aicc, bic, ebic, cp or adjusted_r2."""
        return self.at(
            self._found[self._criteria.best(criterion, *self._losses_and_freedoms())].size
        )

    def to_frame(self) -> Any:
        """One row for each size: the loss, each criterion that is defined, and the columns."""
        problem, (losses, freedoms) = self._problem, self._losses_and_freedoms()
        table: dict[str, Any] = {"size": self.sizes, "loss": problem.value_unit * losses}
        for criterion in CRITERIA:
            if self._criteria.objection(criterion) is None:
                sign = -1 if criterion == "adjusted_r2" else 1
                table[criterion] = sign * self._criteria.scores(criterion, losses, freedoms)
        table["selected"] = [", ".join(self._names(each)) for each in self._found]
        return to_frame(table, problem.data.columns)

    def __repr__(self) -> str:
        return (
            f"<Subsets for {self._problem.label} by {self._method}: "
            f"sizes {self._found[0].size} to {self._found[-1].size}>"
        )

    def _names(self, found: Found) -> list[str]:
        names = self._problem.data.columns.names
        return [label(names[j]) for j in found.support.tolist() if j < len(names)]

    def _losses_and_freedoms(self) -> tuple[Vector, Vector]:
        losses, freedoms = np.array([(each.loss, each.freedom) for each in self._found]).T
        return losses, freedoms

    def _solution(self, found: Found) -> Solution:
        """The loss is minimized on the model's columns, with a proof, whatever chose them."""
        problem, theta = self._problem, np.zeros(self._problem.size)
        theta[found.support] = found.values
        used = problem.used(theta)[problem.item]
        part = restrict(problem.plain(), used)
        proven = Chooser().prove(Solution(part.problem, 0.0, theta[part.places], self._method))
        theta, fitted = part.lift(proven.theta), proven.is_within(Chooser().tol)
        if not self._is_exhaustive:
            alone = pinned(problem.plain(), used)
            return Solution(alone, 0.0, theta, self._method, converged=fitted, is_local=True)
        capped = replace(problem, caps=np.array([found.size - self._found[0].size], dtype=float))
        assert found.bound is not None
        closed = found.bound >= found.loss - Chooser().tol * abs(found.loss) - proven.rounding
        bound = max(found.bound, 0.0) if problem.is_known else None
        return Solution(capped, 0.0, theta, self._method, bound, (), closed, self._timed_out)
