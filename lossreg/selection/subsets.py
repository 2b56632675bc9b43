"""One model of each size."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from numbers import Integral
from typing import Any, NamedTuple, final

import numpy as np

from lossreg.arrays import Indices, Vector
from lossreg.data.sample import Sample
from lossreg.model.cardinality import CardinalityProblem
from lossreg.model.problem import EXACT_FIT
from lossreg.model.restriction import pinned, restrict
from lossreg.plotting.axes import Axes
from lossreg.plotting.scores import draw_scores
from lossreg.results.criteria import CRITERIA, Criteria
from lossreg.results.cross_validation import CrossValidation
from lossreg.results.display import Displayed, Summary, listed, spread
from lossreg.results.fit import Fit, report
from lossreg.results.scores import Score
from lossreg.results.solution import Solution
from lossreg.results.tables import label, to_frame
from lossreg.results.vertices import Stretch, Vertices
from lossreg.solvers.choice import Chooser
from lossreg.validation.folds import Folds
from lossreg.validation.repetition import Repetition


class Found(NamedTuple):
    """A model, in the problem's units."""

    size: int
    support: Indices
    values: Vector
    loss: float
    freedom: int
    bound: float | None = None  # A lower bound on the loss of every model of this size.

    @classmethod
    def of(
        cls, size: int, theta: Vector, loss: float, freedom: int, bound: float | None = None
    ) -> "Found":
        return cls(size, np.flatnonzero(theta), theta[theta != 0], loss, freedom, bound)


class Recipe(NamedTuple):
    """What it takes to repeat a search on some of its rows."""

    sample: Sample
    search: Callable[[Sample], "Subsets"]


@final
@dataclass(frozen=True, eq=False, repr=False)
class Subsets(Displayed):
    """The models that a search found, one of each size.

    A size counts the columns of X that are in the model, kept ones included. A categorical counts
    once, with all its indicators.
    """

    _problem: CardinalityProblem = field(repr=False)
    _found: Sequence[Found] = field(repr=False)
    _criteria: Criteria = field(repr=False)
    _method: str
    _is_exhaustive: bool = False
    _timed_out: bool = False
    _recipe: Recipe | None = None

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

    def select(self, criterion: str, *, weights: str | None = None) -> Fit:
        """The best model by a criterion: aic, aicc, bic, ebic, cp or adjusted_r2.

        ``weights`` reads the sample weights as ``"counts"`` of rows, or as ``"relative"``. With
        neither, it warns where the two choose different models.
        """
        criteria = self._criteria if weights is None else Criteria(self._criteria.problem, weights)
        return self.at(self._found[criteria.best(criterion, *self._losses_and_freedoms())].size)

    def cv(
        self,
        cv: Any = None,
        *,
        groups: Any = None,
        scoring: Any = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> CrossValidation:
        """Choose the size by cross-validation. The whole search is repeated in each fold.

        The arguments are those of an objective's ``cv``. The result's ``lambdas`` are the sizes.
        """
        assert self._recipe is not None
        sample, search = self._recipe
        folds = Folds.read(sample, cv, groups, n_jobs, random_state)
        return _SearchMethod(search, scoring).of_result(self, folds)

    def plot(self, ax: Axes | None = None, *, criterion: str | None = None) -> Axes:
        """The loss against the size; or a criterion, with its choice."""
        if criterion is None:
            return draw_scores(ax, self.sizes, self._losses(), None, {}, ("size", "loss"))
        best = {"best": self._criteria.best(criterion, *self._losses_and_freedoms())}
        return draw_scores(ax, self.sizes, self._scores(criterion), None, best, ("size", criterion))

    def to_frame(self) -> Any:
        """One row for each size: the loss, each criterion that is defined, and the columns.

        For squared loss, ``f_statistic`` and ``p_value`` test each model against the one before.
        They are NaN where that one is not nested in it. The p-values ignore the selection.
        """
        table: dict[str, Any] = {"size": self.sizes, "loss": self._losses()}
        for criterion in CRITERIA:
            if self._criteria.objection(criterion) is None:
                table[criterion] = self._scores(criterion)
        if "bic" in table:
            self._criteria.warn_of_doubts("bic", *self._losses_and_freedoms())
        table |= self._steps()
        table["selected"] = [", ".join(self._names(each)) for each in self._found]
        return to_frame(table, self._problem.data.columns)

    def _summary(self) -> Summary:
        """Each row says how its columns differ from those of the row above."""
        table: dict[str, Any] = {"size": self.sizes, "loss": self._losses()}
        best = None
        notes = []
        if self._criteria.objection("bic") is None:
            table["bic"] = self._scores("bic")
            best = int(np.argmin(table["bic"]))
            notes.append(f"bic is least at size {self.sizes[best]}.")
            self._criteria.warn_of_doubts("bic", *self._losses_and_freedoms())
        shown, left_out = spread(len(self._found), best)
        if left_out:
            notes.append(left_out)
        table |= self._steps()
        if "p_value" in table:
            notes.append("The p-values ignore the selection.")
        rows = []
        before: set[str] = set()
        for k in shown:
            names = self._names(self._found[k])
            changes = [f"+{name}" for name in names if name not in before]
            changes += [f"-{name}" for name in sorted(before.difference(names))]
            rows.append([*(column[k] for column in table.values()), listed(changes)])
            before = set(names)
        title = f"Subsets for {self._problem.label} by {self._method}"
        return Summary(title, [*table, "columns"], rows, " ".join(notes))

    def _steps(self) -> dict[str, Vector]:
        """The F statistic of each step, on the residual variance of its larger model."""
        from scipy.special import fdtrc  # Slow to import.

        problem = self._problem
        losses, freedoms = self._losses_and_freedoms()
        if not problem.user_loss.is_squared_error:
            return {}
        used = [set(problem.feature[problem.layout.coefficients(x.support)]) for x in self._found]
        is_nested = np.array([False, *(a <= b for a, b in pairwise(used))])
        added = np.diff(freedoms, prepend=np.nan)
        left = problem.data.observed_rows - freedoms
        is_defined = is_nested & (added > 0) & (left > 0) & (losses > EXACT_FIT * problem.n)
        with np.errstate(divide="ignore", invalid="ignore"):
            falls = np.maximum(-np.diff(losses, prepend=np.nan), 0.0)
            statistic = np.where(is_defined, falls / added / (losses / left), np.nan)
        return {"f_statistic": statistic, "p_value": fdtrc(added, left, statistic)}

    def _losses(self) -> Vector:
        return self._problem.value_unit * self._losses_and_freedoms()[0] + self._problem.constant

    def _scores(self, criterion: str) -> Vector:
        sign = -1 if criterion == "adjusted_r2" else 1
        return sign * self._criteria.scores(criterion, *self._losses_and_freedoms())

    def _names(self, found: Found) -> list[str]:
        names = self._problem.data.columns.names
        return [label(names[j]) for j in found.support.tolist() if j < len(names)]

    def _losses_and_freedoms(self) -> tuple[Vector, Vector]:
        losses, freedoms = np.array([(each.loss, each.freedom) for each in self._found]).T
        return losses, freedoms

    def _solution(self, found: Found) -> Solution:
        """The loss is minimized on the model's columns, with a proof, whatever chose them."""
        problem = self._problem
        theta = np.zeros(self._problem.size)
        theta[found.support] = found.values
        used = problem.used(theta)[problem.feature]
        part = restrict(problem.convex(), used)
        proven = Chooser().prove(Solution(part.problem, 0.0, theta[part.places], self._method))
        theta = part.lift(proven.theta)
        fitted = proven.is_within(Chooser().tol)
        if not self._is_exhaustive:
            alone = pinned(problem.convex(), used)
            return Solution(alone, 0.0, theta, self._method, converged=fitted, is_local=True)
        capped = replace(problem, caps=np.array([found.size - self._found[0].size], dtype=float))
        assert found.bound is not None
        closed = found.bound >= found.loss - Chooser().tol * proven.magnitude - proven.rounding
        bound = max(found.bound, problem.floor) if problem.is_known else None
        return Solution(capped, 0.0, theta, self._method, bound, (), closed, self._timed_out)


class _SearchMethod(NamedTuple):
    """What it takes to cross-validate a search, and to repeat that."""

    search: Callable[[Sample], Subsets]
    scoring: Any

    def fit(self, choice: float, train: Sample) -> Fit:
        return self.search(train).at(int(choice))

    def validate(self, folds: Folds) -> CrossValidation:
        return self.of_result(self.search(folds.sample), folds)

    def of_result(self, found: Subsets, folds: Folds) -> CrossValidation:
        score = Score.read(self.scoring, found._problem, folds.sample)
        errors = folds.map(partial(_assess, self.search, score, len(found._found)), None)
        constants = score.constants(folds.sample, folds.splits)
        result = CrossValidation.on_grid(found.sizes, errors, found, score.name, constants)
        return replace(result, _repeater=Repetition.of(self, folds))


def _assess(
    search: Callable[[Sample], Subsets], score: Score, count: int, train: Sample, test: Sample
) -> Vector:
    subsets = search(train)
    models = [
        Stretch(np.zeros(1), each.support, each.values[None]) for each in subsets._found[:count]
    ]
    return score(subsets._problem, Vertices.join(models, subsets._problem.size), test)
