"""The debiased lasso (Zhang and Zhang, 2014; van de Geer, Bühlmann, Ritov and Dezeure, 2014).

With the rows' derivatives g and curvatures h at a penalized fit, an h-weighted lasso of column j on
the others selects some of them, and z is the residual of its unpenalized refit. The lasso's own
residual would stay correlated with the strongest confounders, and leave much of their bias.

The estimate is ``coef[j] - z'g / z'(h x[j])``, and its variance is the sum of ``(z g)**2`` over the
square of that denominator. It is one Newton step along a direction in which errors in the other
coefficients hardly change the gradient.

The Hessian H of a coupled loss is diag(h) less a coupling. Its inner lasso is on columns that are
transformed so that their h-weighted products are nearly those under H, and H gives the denominator.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Indices, Mask, Matrix, Vector, dense
from lossreg.data.blocks import in_memory
from lossreg.data.columns import Columns
from lossreg.data.dataset import Preparation
from lossreg.data.numbers import non_negative
from lossreg.data.outputs import columns_of
from lossreg.data.sample import Sample, fit_bytes, reject_shuffled_index
from lossreg.errors import collecting_warnings, warn
from lossreg.memory import require_memory
from lossreg.model.least_squares import penalized_least_squares
from lossreg.model.problem import Problem
from lossreg.model.separable import Separable
from lossreg.parallel import run_jobs
from lossreg.results.debiased import Correction, summarize_corrections
from lossreg.results.fit import Fit, report
from lossreg.results.inference import Request, shrunken
from lossreg.results.information import information_at
from lossreg.results.scores import Score
from lossreg.results.summary import FitSummary
from lossreg.solvers.choice import Chooser
from lossreg.solvers.settings import Extent
from lossreg.validation.fold_counts import Fold
from lossreg.validation.folds import Folds
from lossreg.validation.paths import validate
from lossreg.validation.splits import Splitting, is_splitter
from lossreg.validation.validator import Recipe, Validator

_DEPENDENT = 1e-12  # A share of a column's sum of squares that is only rounding error.
_SERIES_TERMS = 4


class Question(NamedTuple):
    """The arguments of ``debiased`` that no other call has."""

    of: Any
    clusters: Any
    level: Any
    lam: float | None


def debias(recipe: Recipe, sample: Sample, splitting: Splitting, question: Question) -> FitSummary:
    problem = recipe.bind(recipe.preparation(sample))
    _require_smooth_likelihood(problem)
    cv, groups, clusters = in_memory(
        cv=splitting.cv, groups=splitting.groups, clusters=question.clusters
    )
    reject_shuffled_index({"X": splitting.X, "groups": groups, "cv": cv, "clusters": clusters})
    request = Request.read(problem, "robust", clusters, question.level)
    entries = _wanted_entries(problem, question.of)
    if groups is None and (cv is None or isinstance(cv, Integral) or _takes_groups(cv)):
        groups = clusters
    folds = None
    if shrunken(problem, 1.0).any():
        folds = Folds.of(sample, splitting._replace(cv=cv, groups=groups))
    fit = _first_fit(recipe, problem, folds, question.lam)
    splits = [] if folds is None else [_on_rows(fold, problem.data.rows) for fold in folds.splits]
    corrector = _Corrector(fit._solution.problem, fit._solution.theta, fit._solution.lam, splits)
    corrections = _correct_all(corrector, entries, splitting.n_jobs, recipe.extent)
    if question.of is not None:
        _require_determined(problem, entries, corrections)
    return summarize_corrections(fit, entries, corrections, request)


@dataclass(frozen=True, eq=False)
class _Corrector:
    """What the corrections of all coefficients share, in the problem's units."""

    problem: Problem
    theta: Vector
    lam: float
    splits: Sequence[Fold]

    def __call__(self, entry: int) -> Correction | None:
        """None if the other columns determine this one."""
        problem, f = self.problem, self._fitted
        nuisance, is_penalized = self._nuisance(entry)
        is_used = ~is_penalized
        direction = np.zeros(problem.size)
        direction[entry] = 1.0
        column = problem.design @ direction
        if is_penalized.any():
            weights = self._inner_lasso(entry, nuisance, is_penalized)
            if weights is None:
                return None
            is_used |= weights != 0
        direction = self._without(nuisance[:, is_used], direction)
        z = problem.design @ direction
        curved = problem.loss.hessian_product(f)(z)
        if curved @ z <= _DEPENDENT * (self._curvatures @ column**2):
            return None
        estimate, rate = self._target(entry)
        step = rate / (curved @ column)
        influences = step * (self._scores @ direction)
        return Correction(float(estimate - step * (z @ problem.loss.gradient(f))), influences)

    def _target(self, entry: int) -> tuple[float, float]:
        """Its value at the fit, and its derivative in this entry. Classes' values sum to zero."""
        if not self._is_softmax:
            return self.theta[entry], 1.0
        fellows = self._fellows(entry)
        return self.theta[entry] - self.theta[fellows].mean(), 1 - 1 / len(fellows)

    def _nuisance(self, entry: int) -> tuple[Matrix, Mask]:
        """The moves that leave the target as it is, as columns, and which of them are penalized."""
        problem = self.problem
        count = problem.design.outputs
        identity = sp.eye_array(problem.size, format="csc")
        is_other = (problem.region.lower < problem.region.upper) & (problem.design.rms > 0)
        fellows = self._fellows(entry)
        is_other[fellows] = False
        if not problem.loss.is_coupled:  # One response has no bearing on another.
            is_other &= np.arange(problem.size) % count == entry % count
        others = np.flatnonzero(is_other)
        moves = identity[:, others]
        if self._is_softmax:
            fellows = fellows[fellows != entry]
            contrasts = identity[:, fellows[1:]] - identity[:, fellows[:-1]]
            moves = sp.hstack([moves, contrasts], format="csc")
            others = np.append(others, fellows[1:])
        return moves, self._is_shrunken[others]

    def _inner_lasso(self, entry: int, nuisance: Matrix, is_penalized: Mask) -> Vector | None:
        """Its coefficients at the least held-out error. Its columns are always standardized."""
        problem = self.problem
        matrix, weight = self._regressors
        has_intercept = problem.layout.has_intercept and not problem.loss.is_coupled
        count = nuisance.shape[1] - int(has_intercept)  # The intercept's move is the last.
        if problem.loss.is_coupled:
            X = matrix @ nuisance
            target = dense(matrix[:, [entry]]).ravel()
        else:
            X = matrix[:, nuisance.indices[:count] // problem.design.outputs]
            target = dense(matrix[:, [entry // problem.design.outputs]]).ravel()
        size = np.sqrt(np.average(target**2, weights=weight))
        if size == 0:
            return None
        sample = Sample(X, Columns(range(count)), target / size, weight)
        copies = len(weight) // len(problem.data.weight)  # A row has one for each class.
        splits = [
            Fold(np.tile(train, copies), np.tile(test, copies)) for train, test in self.splits
        ]
        best = _cross_validated_lasso(sample, has_intercept, is_penalized[:count], splits)
        return size * np.append(best.coef, best.intercept)[: nuisance.shape[1]]

    def _without(self, free: Matrix, direction: Vector) -> Vector:
        """The direction, made orthogonal under the Hessian to these moves."""
        if free.shape[1] == 0:
            return direction
        problem, f = self.problem, self._fitted
        index = np.unique(free.indices)
        moves = free[index].toarray()
        hessian = moves.T @ problem.loss.hessian(problem.design, f, index) @ moves
        products = problem.loss.hessian_product(f)(problem.design @ direction) @ problem.design
        return direction - free @ np.linalg.lstsq(hessian, products @ free, _DEPENDENT)[0]

    def _fellows(self, entry: int) -> Indices:
        """The entries of the same column of X."""
        count = self.problem.design.outputs
        return entry // count * count + np.arange(count)

    @property
    def _is_softmax(self) -> bool:
        return self.problem.user_loss.link == "softmax"

    @cached_property
    def _is_shrunken(self) -> Mask:
        return self.problem.layout.padded(shrunken(self.problem, self.lam), False)

    @cached_property
    def _fitted(self) -> Vector:
        return self.problem.design @ self.theta

    @cached_property
    def _curvatures(self) -> Vector:
        return self.problem.loss.derivatives(self._fitted)[1]

    @cached_property
    def _scores(self) -> Matrix:
        return information_at(self.problem, self.theta, np.arange(self.problem.size)).scores()

    @cached_property
    def _regressors(self) -> tuple[Matrix, Vector]:
        """The rows of the inner lasso, and their weights."""
        problem = self.problem
        if not problem.loss.is_coupled:
            return columns_of(problem.design)[0], self._curvatures[: len(problem.data.weight)]
        require_memory(
            8.0 * problem.n * problem.size,
            f"Debiasing {problem.label}, which takes a dense copy of X,",
            "Use fewer columns.",
        )
        matrix = np.empty((problem.n, problem.size), order="F")
        for j in range(problem.size):
            matrix[:, j] = self._uncoupled(dense(problem.design.columns([j])).ravel())
        return matrix, self._curvatures

    def _uncoupled(self, column: Vector) -> Vector:
        """The root of A = H / h times it, as A times the start of the series of ``A**-0.5``.

        That is exact for classes, where A is a projection.
        """
        curvatures = np.where(self._curvatures > 0, self._curvatures, np.inf)
        times_h = self.problem.loss.hessian_product(self._fitted)

        def times_a(values: Vector) -> Vector:
            return times_h(values) / curvatures

        term = times_a(column)
        total = term
        for k in range(1, _SERIES_TERMS):
            term = (term - times_a(term)) * (1 - 0.5 / k)
            total = total + term
        return total


def _cross_validated_lasso(
    sample: Sample, has_intercept: bool, is_penalized: Mask, splits: Sequence[Fold]
) -> Fit:
    penalty = Separable(is_penalized.astype(np.float64), np.zeros(len(is_penalized)))
    bind = partial(penalized_least_squares, "the lasso of one column on the others", penalty)
    recipe = Recipe(bind, Preparation(has_intercept, True), Chooser(), Extent())
    problem = bind(recipe.preparation(sample))
    validator = Validator(recipe, Score.read(None, problem, sample))
    return validate(validator, problem, Folds(sample, splits, None)).best


def _correct_all(
    corrector: _Corrector, entries: Indices, n_jobs: int | None, extent: Extent
) -> list[Correction | None]:
    def job(entry: int) -> Any:
        bar.update()
        return partial(_with_warnings, corrector, entry)

    size = fit_bytes(columns_of(corrector.problem.design)[0])
    with extent.bar(total=len(entries), desc="debiased", unit="column") as bar:
        found = run_jobs(map(job, entries.tolist()), n_jobs, size)
    for entry, (_, messages) in zip(entries.tolist(), found, strict=True):
        if messages:
            name = corrector.problem.data.columns.names[entry]
            warn(f"While debiasing column {name!r}: {' '.join(messages)}")
    return [correction for correction, _ in found]


def _with_warnings(corrector: _Corrector, entry: int) -> tuple[Correction | None, list[str]]:
    with collecting_warnings() as messages:
        return corrector(entry), messages


def _first_fit(recipe: Recipe, problem: Problem, folds: Folds | None, lam: float | None) -> Fit:
    chooser = recipe.tracer
    assert isinstance(chooser, Chooser)
    if lam is not None and not problem.has_lam:
        raise ValueError(f"{problem.label} has no lam to set.")
    if lam is None and problem.has_lam and folds is not None:
        score = Score.read(None, problem, folds.sample)
        return validate(Validator(recipe, score), problem, folds).best
    value = 0.0 if lam is None else non_negative(lam, "lam")
    return report(chooser.solve(problem, value), chooser.for_results())


def _wanted_entries(problem: Problem, of: Any) -> Indices:
    """A column that the objective holds at one value is not part of the model."""
    columns = problem.data.columns.base
    count = problem.design.outputs
    can_move = (problem.region.lower < problem.region.upper)[: problem.width]
    if of is None:
        return np.flatnonzero(can_move)
    is_one_name = isinstance(of, Hashable) and not isinstance(of, tuple | range)
    names = [of] if is_one_name else list(of)
    places = dict.fromkeys(j for name in names for j in columns.positions(name, "of"))
    if not places:
        raise ValueError("of names no columns. Leave it out to debias them all.")
    entries = np.add.outer(count * np.array(list(places)), np.arange(count)).ravel()
    if not can_move[entries].all():
        name = columns.names[entries[np.argmin(can_move[entries])] // count]
        raise ValueError(
            f"{problem.label} fixes the coefficient of {name!r}, so it has no estimate."
        )
    return entries


def _require_smooth_likelihood(problem: Problem) -> None:
    if problem.user_loss.likelihood() is None or not problem.loss.is_differentiable:
        raise ValueError(
            f"debiased needs a smooth likelihood, which the loss of {problem.label} is not. Use a "
            "loss such as Squared(), Logistic(), Poisson() or Cox(). Or select on some rows, and "
            "call refit(X, y) on the others."
        )


def _require_determined(
    problem: Problem, entries: Indices, corrections: list[Correction | None]
) -> None:
    for entry, correction in zip(entries.tolist(), corrections, strict=True):
        if correction is None:
            name = problem.data.columns.base.names[entry // problem.design.outputs]
            raise ValueError(
                f"Column {name!r} of X is constant, or a linear combination of other columns, so "
                "the data do not determine its coefficient. Drop the columns that repeat it."
            )


def _takes_groups(cv: Any) -> bool:
    """scikit-learn's splitters warn of groups that they ignore."""
    return is_splitter(cv) and "Group" in type(cv).__name__


def _on_rows(fold: Fold, rows: Indices) -> Fold:
    return Fold(fold.train[rows], fold.test[rows])
