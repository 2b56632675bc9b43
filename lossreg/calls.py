"""The calls that every objective has: from the user's arguments to a solver, and back."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from lossreg.data.dataset import Dataset, load
from lossreg.data.numbers import non_negative
from lossreg.model.problem import Problem
from lossreg.results.cross_check import CrossCheck, cross_check
from lossreg.results.fit import Fit, report
from lossreg.results.path import Path
from lossreg.results.supplied import read_points
from lossreg.solvers.choice import Chooser
from lossreg.solvers.conic.compiled import Compiled
from lossreg.solvers.settings import Extent, Settings


class Solvable(ABC):
    """All calls take the same data arguments.

    ``X`` is an array, a nested list, a SciPy sparse matrix, or a pandas or Polars frame.
    ``sample_weight`` multiplies each row's loss. ``standardize=True`` penalizes the columns as if
    they had unit variance; coefficients stay in the units of ``X``.
    """

    @abstractmethod
    def _is_classifier(self) -> bool: ...

    @abstractmethod
    def _bind(self, data: Dataset) -> Problem: ...

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        lam: float | None = None,
        solver: str = "auto",
        tol: float = 1e-8,
        time_limit: float | None = None,
        solver_options: Mapping[str, Any] | None = None,
        sample_weight: Any = None,
        fit_intercept: bool = True,
        standardize: bool = False,
    ) -> Fit:
        """Minimize the objective.

        Args:
            lam: The value of the symbol ``lam``, if the objective has it.
            solver: ``"auto"``, ``"homotopy"``, ``"descent"``, ``"branch_and_bound"``, or an
                installed CVXPY backend, in any letter case.
            tol: The proven gap, relative to the objective, that counts as ``"optimal"``.
            time_limit: Seconds, after which the best point so far is returned with a warning.
            solver_options: Passed to the CVXPY backend. Descent takes ``max_iter``.
        """
        chooser = Chooser(Settings.read(solver, tol, time_limit, solver_options))
        problem = self._problem(X, y, sample_weight, fit_intercept, standardize)
        value = _read_lam(problem, lam)
        if problem.has_lam and value is None:
            raise ValueError(
                f"{problem.label} needs a value for lam: call fit(X, y, lam=...), or path(X, y) "
                "for all values."
            )
        return report(chooser.solve(problem, value or 0.0), chooser.for_results())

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
        problem = self._problem(X, y, sample_weight, fit_intercept, standardize)
        _require_lam(problem)
        return chooser.path(problem, extent)

    def compile(
        self,
        X: Any,
        y: Any,
        *,
        lam: float | None = None,
        sample_weight: Any = None,
        fit_intercept: bool = True,
        standardize: bool = False,
    ) -> Compiled:
        """The CVXPY problem. ``lam`` is the first value of its parameter."""
        problem = self._problem(X, y, sample_weight, fit_intercept, standardize)
        return Chooser().compile(problem, _read_lam(problem, lam))

    def cross_check(
        self,
        X: Any,
        y: Any,
        lambdas: Any,
        coefs: Any,
        intercepts: Any = None,
        *,
        solver: str = "auto",
        tol: float = 1e-6,
        sample_weight: Any = None,
        fit_intercept: bool = True,
        standardize: bool = False,
    ) -> CrossCheck:
        """Judge a path from anyone's solver against a CVXPY backend, at every one of its points.

        ``coefs`` has one row for each of ``lambdas``. Without ``intercepts``, each row is given the
        intercept that suits it best.
        """
        problem = self._problem(X, y, sample_weight, fit_intercept, standardize)
        _require_lam(problem)
        points = read_points(problem, lambdas, coefs, intercepts)
        return cross_check(problem, points, Chooser().referee(problem, solver, tol), tol)

    def _problem(
        self, X: Any, y: Any, sample_weight: Any, fit_intercept: bool, standardize: bool
    ) -> Problem:
        data = load(
            X,
            y,
            sample_weight=sample_weight,
            fit_intercept=fit_intercept,
            standardize=standardize,
            classification=self._is_classifier(),
        )
        return self._bind(data)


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
