"""The calls that every objective has: from the user's arguments to a solver, and back."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import Any

from lossreg.data.dataset import Dataset, Preparation
from lossreg.data.inputs import AnySample, Demands, read_input
from lossreg.data.numbers import non_negative
from lossreg.data.planning import Plan
from lossreg.data.sample import Sample
from lossreg.model.losses import RowLoss
from lossreg.model.problem import Problem
from lossreg.model.unclipping import following_outliers
from lossreg.results.cross_check import CrossCheck, along_edges, cross_check
from lossreg.results.cross_validation import CrossValidation
from lossreg.results.fit import Fit, report
from lossreg.results.path import Path
from lossreg.results.solution import Solution
from lossreg.results.stability import Stability
from lossreg.results.summary import FitSummary
from lossreg.results.supplied import read_points, read_start
from lossreg.solvers.choice import Chooser
from lossreg.solvers.conic.compiled import Compiled
from lossreg.solvers.settings import AUTO, Extent, Settings
from lossreg.validation.debiasing import Question, debias
from lossreg.validation.dispatch import cross_validate
from lossreg.validation.paths import trace
from lossreg.validation.splits import Splitting
from lossreg.validation.stability import select_stably
from lossreg.validation.validator import Recipe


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
    def _plan(self) -> Plan | None:
        """How the columns of X are expanded, or None if they are not."""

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
        sample = self._read(X, y, sample_weight, offset, _named_solver(chooser))
        problem = self._bind_sample(Preparation(fit_intercept, standardize), sample)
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
        recipe = Recipe(
            self._bind_varying, Preparation(fit_intercept, standardize), chooser, extent
        )
        sample = self._read(X, y, sample_weight, offset, _named_solver(chooser))
        return trace(recipe, recipe.bind(sample.prepared(recipe.preparation)))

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
            n_jobs: How many folds joblib runs at once. None runs them on threads, within the limits
                of threadpoolctl, joblib and the memory. The result is the same for any value.
            random_state: Seeds the shuffle, if ``cv`` is a number.

        The other arguments are those of ``path``. ``time_limit`` holds for each path.
        """
        chooser = Chooser(Settings.read(solver, tol, time_limit, solver_options))
        extent = Extent.read(lambdas, lam_min, max_size, progress)
        recipe = Recipe(
            self._bind_varying, Preparation(fit_intercept, standardize), chooser, extent
        )
        sample = self._read(X, y, sample_weight, offset, _named_solver(chooser))
        splitting = Splitting(cv, groups, n_jobs, random_state, X, y)
        return cross_validate(recipe, sample, splitting, scoring, bool(relaxed))

    def debiased(
        self,
        X: Any,
        y: Any,
        of: Any = None,
        *,
        clusters: Any = None,
        level: float = 0.95,
        lam: float | None = None,
        cv: Any = None,
        groups: Any = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
        progress: bool | None = None,
        solver: str = "auto",
        tol: float = 1e-8,
        time_limit: float | None = None,
        solver_options: Mapping[str, Any] | None = None,
        sample_weight: Any = None,
        offset: Any = None,
        fit_intercept: bool = True,
        standardize: bool = False,
    ) -> FitSummary:
        """Intervals for coefficients of the model with all columns, by the debiased lasso.

        It needs a smooth likelihood, and assumes that few columns matter. They may outnumber rows.

        Args:
            of: The name of a column, or a list of names. None is all of them. Each costs one
                cross-validated lasso on the other columns.
            clusters: One label for each row. Rows that share one may be dependent, and stay in
                one fold.
            level: That of the confidence intervals.
            lam: That of the first fit. By default it is ``cv(X, y).best``.

        The other arguments are those of ``cv``. The solver's apply to the first fit.
        """
        chooser = Chooser(Settings.read(solver, tol, time_limit, solver_options))
        extent = Extent(progress=progress)
        recipe = Recipe(self._bind, Preparation(fit_intercept, standardize), chooser, extent)
        sample = self._read(X, y, sample_weight, offset).with_own_rows("debiased")
        splitting = Splitting(cv, groups, n_jobs, random_state, X, y)
        return debias(recipe, sample, splitting, Question(of, clusters, level, lam))

    def stability(
        self,
        X: Any,
        y: Any,
        *,
        max_size: int | None = None,
        expected_false: float = 1.0,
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
            max_size: How many penalized columns each half may select, or how many groups.
            expected_false: Without ``max_size``, that is the most, and at least 1, for which the
                bound on the expected number of false selections is within this.
            subsamples: How many halves are drawn.
            threshold: The frequency that a column needs, above 0.5.
        """
        bind = partial(self._bind_sample, Preparation(fit_intercept, standardize))
        sample = self._read(X, y, sample_weight, offset).with_own_rows("stability")
        return select_stably(
            bind, sample, max_size, subsamples, threshold, random_state, n_jobs, expected_false
        )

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
        sample = self._read(X, y, sample_weight, offset, "compile")
        problem = self._bind_sample(Preparation(fit_intercept, standardize), sample)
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
        sample = self._read(X, y, sample_weight, offset, "cross_check")
        problem = self._bind_varying(sample.prepared(Preparation(fit_intercept, standardize)))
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
        sample = self._read(X, y, sample_weight, offset)
        return self._bind_sample(Preparation(fit_intercept, standardize), sample)

    def _read(
        self, X: Any, y: Any, sample_weight: Any, offset: Any, in_memory_for: str | None = None
    ) -> AnySample:
        """``in_memory_for`` names an argument or a call that needs the rows in memory."""
        loss = self._row_loss()
        is_classifier = self._is_classifier()
        read_target = partial(loss.read_target, classification=is_classifier)
        demands = Demands(
            self,
            read_target,
            is_classifier,
            loss.is_squared_error,
            self._needs_all_rows,
            loss.strata_columns,
        )
        sample = read_input(X, y, sample_weight, offset, demands, self._plan())
        if in_memory_for is not None:
            sample.require_in_memory(in_memory_for)
        return sample

    def _sample(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> Sample:
        return self._read(X, y, sample_weight, offset).in_memory()

    def _bind_sample(self, preparation: Preparation, sample: AnySample) -> Problem:
        return self._bind(sample.prepared(preparation))

    def _bind_varying(self, data: Dataset) -> Problem:
        """The problem, for a call that varies ``lam``."""
        problem = self._bind(data)
        _require_lam(problem)
        return problem


def _named_solver(chooser: Chooser) -> str | None:
    settings = chooser.settings
    return None if settings.name == AUTO else f"solver={settings.spelling!r}"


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
