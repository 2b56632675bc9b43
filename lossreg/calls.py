"""The calls that every objective has: from the user's arguments to a solver, and back."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import Any

from lossreg.data.blocks import is_dask
from lossreg.data.dataset import Dataset, Preparation
from lossreg.data.lazy import read_lazily, read_rows
from lossreg.data.numbers import non_negative
from lossreg.data.reduction import summarize_parts
from lossreg.data.sample import Sample, read_sample, reject_shuffled_index
from lossreg.data.targets import Target
from lossreg.model.losses import RowLoss
from lossreg.model.problem import Problem, following_outliers
from lossreg.results.cross_check import CrossCheck, along_edges, cross_check
from lossreg.results.cross_validation import CrossValidation
from lossreg.results.fit import Fit, report
from lossreg.results.path import Path
from lossreg.results.solution import Solution
from lossreg.results.stability import Stability
from lossreg.results.supplied import read_points, read_start
from lossreg.solvers.choice import Chooser
from lossreg.solvers.conic.compiled import Compiled
from lossreg.solvers.settings import AUTO, Extent, Settings
from lossreg.validation.folds import Folds
from lossreg.validation.lazy import LazyValidation, deal, require_mean_score, squared_folds
from lossreg.validation.paths import PathValidation, Recipe
from lossreg.validation.scores import Score
from lossreg.validation.stability import select_stably


class Solvable(ABC):
    """All calls take the same data arguments.

    ``X`` is an array, a nested list, a SciPy sparse matrix, or a pandas or Polars frame. For
    a smooth loss with one output, it may also be a Dask array or frame.
    ``sample_weight`` multiplies each row's loss. ``offset`` is added to each fitted value.
    ``standardize=True`` penalizes the columns as if
    they had unit variance; coefficients stay in the units of ``X``.
    """

    @abstractmethod
    def _is_classifier(self) -> bool: ...

    @abstractmethod
    def _row_loss(self) -> RowLoss:
        """The loss of one row, without any multiplier."""

    @abstractmethod
    def _needs_all_rows(self) -> str | None:
        """Why passes over blocks of rows cannot solve it, or None if they can."""

    @abstractmethod
    def _bind(self, data: Dataset) -> Problem: ...

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        lam: float | None = None,
        start: Any = None,
        solver: str = "auto",
        tol: float = 1e-8,
        time_limit: float | None = None,
        solver_options: Mapping[str, Any] | None = None,
        sample_weight: Any = None,
        offset: Any = None,
        fit_intercept: bool = True,
        standardize: bool = False,
    ) -> Fit:
        """Minimize the objective.

        Args:
            lam: The value of the symbol ``lam``, if the objective has it.
            start: A ``Fit``, or coefficients, near the solution. Descent starts there, and other
                solvers need no start. It changes the time, and the answer only within ``tol``.
            solver: ``"auto"``, ``"homotopy"``, ``"descent"``, ``"branch_and_bound"``, or an
                installed CVXPY backend, in any letter case.
            tol: The proven gap, relative to the objective, that counts as ``"optimal"``.
            time_limit: Seconds, after which the best point so far is returned with a warning.
            solver_options: Passed to the CVXPY backend. Descent takes ``max_iter``.
        """
        chooser = Chooser(Settings.read(solver, tol, time_limit, solver_options))
        self._require_in_memory(X, chooser.settings.name != AUTO, f"solver={solver!r}")
        problem = self._problem(X, y, sample_weight, fit_intercept, standardize, offset)
        value = _read_lam(problem, lam)
        if problem.has_lam and value is None:
            raise ValueError(
                f"{problem.label} needs a value for lam: call fit(X, y, lam=...), or path(X, y) "
                "for all values."
            )

        def solve(problem: Problem) -> Solution:
            return chooser.solve(problem, value or 0.0, read_start(problem, start, value or 0.0))

        return report(following_outliers(solve, problem), chooser.for_results())

    def path(
        self,
        X: Any,
        y: Any,
        *,
        lambdas: Any = None,
        lam_min: float | None = None,
        max_size: int | None = None,
        progress: bool | None = None,
        solver: str = "auto",
        tol: float = 1e-8,
        time_limit: float | None = None,
        solver_options: Mapping[str, Any] | None = None,
        sample_weight: Any = None,
        offset: Any = None,
        fit_intercept: bool = True,
        standardize: bool = False,
    ) -> Path:
        """The solutions as ``lam`` falls: exact where the homotopy applies, else on a grid.

        Args:
            lambdas: A grid of your own, in any order.
            lam_min: Where the path ends.
            max_size: End the path before more than this many columns are selected.
            progress: Whether to show a bar. By default, long paths show one on a terminal.

        The solver arguments are those of ``fit``.
        """
        chooser = Chooser(Settings.read(solver, tol, time_limit, solver_options))
        extent = Extent.read(lambdas, lam_min, max_size, progress)
        self._require_in_memory(X, chooser.settings.name != AUTO, f"solver={solver!r}")
        problem = self._problem(X, y, sample_weight, fit_intercept, standardize, offset)
        _require_lam(problem)
        preparation = Preparation(fit_intercept, standardize)
        return Recipe(self._bind, preparation, chooser, extent).path(problem)

    def cv(
        self,
        X: Any,
        y: Any,
        *,
        cv: Any = None,
        groups: Any = None,
        scoring: Any = None,
        relaxed: bool = False,
        n_jobs: int | None = None,
        random_state: Any = 0,
        lambdas: Any = None,
        lam_min: float | None = None,
        max_size: int | None = None,
        progress: bool | None = None,
        solver: str = "auto",
        tol: float = 1e-8,
        time_limit: float | None = None,
        solver_options: Mapping[str, Any] | None = None,
        sample_weight: Any = None,
        offset: Any = None,
        fit_intercept: bool = True,
        standardize: bool = False,
    ) -> CrossValidation:
        """Choose ``lam`` by cross-validation. Each fold traces one path.

        Args:
            cv: A number of shuffled folds, a scikit-learn splitter, ``(train, test)`` pairs, or
                one fold label per row. None is 10 folds, or as many as the data allow.
            groups: One label per row. Rows that share a label stay in one fold.
            scoring: None for the held-out loss, ``"misclassification"``, or a scikit-learn scorer.
            relaxed: Score, and return, the unpenalized refit on each point's selected columns.
            n_jobs: How many folds joblib runs at once.
            random_state: Seeds the shuffle, if ``cv`` is a number.

        The other arguments are those of ``path``. ``time_limit`` holds for each path.
        """
        chooser = Chooser(Settings.read(solver, tol, time_limit, solver_options))
        extent = Extent.read(lambdas, lam_min, max_size, progress)
        self._require_in_memory(X, chooser.settings.name != AUTO, f"solver={solver!r}")
        preparation = Preparation(fit_intercept, standardize)
        if is_dask(X):
            recipe, how = (
                Recipe(self._bind, preparation, chooser, extent),
                (cv, groups, n_jobs, random_state),
            )
            return self._cv_on_blocks(
                recipe, scoring, bool(relaxed), how, X, y, sample_weight, offset
            )
        problem = self._bind_sample(
            preparation, sample := self._sample(X, y, sample_weight, offset)
        )
        _require_lam(problem)
        reject_shuffled_index({"X": X, "y": y, "groups": groups, "cv": cv})
        score = Score.read(scoring, problem, sample)
        folds = Folds.read(sample, cv, groups, n_jobs, random_state)
        recipe = Recipe(self._bind, preparation, chooser, extent)
        return PathValidation(recipe, score, bool(relaxed)).run(problem, folds)

    def stability(
        self,
        X: Any,
        y: Any,
        *,
        max_size: int | None = None,
        subsamples: int = 100,
        threshold: float = 0.6,
        random_state: Any = 0,
        n_jobs: int | None = None,
        sample_weight: Any = None,
        offset: Any = None,
        fit_intercept: bool = True,
        standardize: bool = False,
    ) -> Stability:
        """Select the columns that enter the path early on most random halves of the rows.

        Args:
            max_size: How many penalized columns each half may select. The default is the root of
                0.8 times their number.
            subsamples: How many halves are drawn.
            threshold: The frequency that a column needs, above 0.5.
        """
        if is_dask(X):
            raise ValueError(
                "stability needs the rows, which a Dask input does not keep. Pass X.compute()."
            )
        bind = partial(self._bind_sample, Preparation(fit_intercept, standardize))
        sample = self._sample(X, y, sample_weight, offset)
        return select_stably(bind, sample, max_size, subsamples, threshold, random_state, n_jobs)

    def compile(
        self,
        X: Any,
        y: Any,
        *,
        lam: float | None = None,
        sample_weight: Any = None,
        offset: Any = None,
        fit_intercept: bool = True,
        standardize: bool = False,
    ) -> Compiled:
        """The CVXPY problem. ``lam`` is the first value of its parameter."""
        self._require_in_memory(X, True, "compile")
        problem = self._problem(X, y, sample_weight, fit_intercept, standardize, offset)
        return following_outliers(partial(Chooser().compile, lam=_read_lam(problem, lam)), problem)

    def cross_check(
        self,
        X: Any,
        y: Any,
        lambdas: Any,
        coefs: Any,
        intercepts: Any = None,
        *,
        exact: bool = False,
        solver: str = "auto",
        tol: float = 1e-6,
        sample_weight: Any = None,
        offset: Any = None,
        fit_intercept: bool = True,
        standardize: bool = False,
    ) -> CrossCheck:
        """Judge a path from anyone's solver against a CVXPY backend, at every one of its points.

        ``coefs`` has one row for each of ``lambdas``. Without ``intercepts``, each row is given the
        intercept that suits it best. With ``exact=True``, the path claims to be linear between its
        points. It must then meet the KKT conditions at them, between them and at every true knot.
        """
        self._require_in_memory(X, True, "cross_check")
        problem = self._problem(X, y, sample_weight, fit_intercept, standardize, offset)
        _require_lam(problem)
        points = read_points(problem, lambdas, coefs, intercepts)
        if exact:
            points = along_edges(points, Chooser().knots(problem, min(x.lam for x in points)))
        return cross_check(problem, points, Chooser(), solver, tol)

    def _problem(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        fit_intercept: bool,
        standardize: bool,
        offset: Any = None,
    ) -> Problem:
        preparation = Preparation(fit_intercept, standardize)
        if not self._is_lazy(X):
            return self._bind_sample(preparation, self._sample(X, y, sample_weight, offset))
        return self._bind(read_lazily(X, self._rows(y, sample_weight, offset)).dataset(preparation))

    def _is_lazy(self, X: Any) -> bool:
        return is_dask(X) and not self._row_loss().is_squared_error

    def _require_in_memory(self, X: Any, is_asked: bool, what: str) -> None:
        if is_asked and self._is_lazy(X):
            raise ValueError(
                f"{what} needs all rows of {self!r} in memory, but X is a Dask collection. Pass "
                "X.compute(), or leave it out."
            )

    def _rows(self, y: Any, sample_weight: Any, offset: Any) -> Sample:
        """For a smooth loss on a Dask input. What cannot be done is refused before X is read."""
        if reason := self._needs_all_rows():
            raise ValueError(
                f"X is a Dask collection, which {self!r} cannot take: {reason}. If the data fit in "
                "memory, pass X.compute()."
            )
        return read_rows(y, sample_weight, offset, self._read_target)

    def _cv_on_blocks(
        self, recipe: Recipe, scoring: Any, relaxed: bool, how: Any, X: Any, *given: Any
    ) -> CrossValidation:
        require_mean_score(scoring, self._is_classifier(), not self._is_lazy(X))
        self._require_in_memory(X, relaxed, "relaxed=True")
        if not self._is_lazy(X):
            whole, folds = squared_folds(X, *given, *how)
            _require_lam(problem := self._bind_sample(recipe.preparation, whole))
            return PathValidation(recipe, Score.read(scoring, problem, whole), relaxed).run(
                problem, folds
            )
        folds, labels = deal(rows := self._rows(*given), *how)
        sample = read_lazily(X, rows, labels)
        _require_lam(problem := self._bind(sample.dataset(recipe.preparation)))
        return LazyValidation(recipe, Score.read(scoring, problem, rows), False, sample).run(
            problem, folds
        )

    def _bind_sample(self, preparation: Preparation, sample: Sample) -> Problem:
        return self._bind(preparation(sample))

    def _read_target(self, y: Any) -> Target:
        return self._row_loss().read_target(y, self._is_classifier())

    def _sample(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> Sample:
        if not is_dask(X):
            sample = read_sample(X, y, sample_weight, offset, self._read_target)
        elif self._row_loss().is_squared_error:
            sample = summarize_parts(X, y, sample_weight, offset).merged()
        else:
            raise ValueError(
                f"X is a Dask collection, on which a subset search takes only Squared(), not "
                f"{self!r}. If the data fit in memory, pass X.compute()."
            )
        sample.columns.warn_of_empty_baselines()
        return sample


def _read_lam(problem: Problem, lam: float | None) -> float | None:
    if lam is None:
        return None
    _require_lam(problem)
    return non_negative(lam, "lam")


def _require_lam(problem: Problem) -> None:
    if not problem.has_lam:
        raise ValueError(
            f"{problem.label} has no lam to vary or set. Multiply a penalty by the symbol lam, as "
            "in Squared() + lam * L1()."
        )
