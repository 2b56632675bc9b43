"""One fitted model."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from lossreg.arrays import Table, Vector
from lossreg.errors import warn
from lossreg.model.cumulative import threshold_names
from lossreg.model.face import Face
from lossreg.model.monotone import exactly_monotone
from lossreg.model.problem import Problem
from lossreg.model.unclipping import following_outliers
from lossreg.results.conditional import Selection
from lossreg.results.cross_check import CheckedPoint, CrossCheck, cross_check
from lossreg.results.display import MOST_ROWS, Displayed, Summary
from lossreg.results.duals import Duals
from lossreg.results.effects import Effects
from lossreg.results.inference import Point, Request
from lossreg.results.linear_model import LinearModel, model_of
from lossreg.results.new_rows import are_fitted_rows, error_on, on_new_rows, read_new_rows
from lossreg.results.solution import Attempt, Resolver, Solution
from lossreg.results.summary import FitSummary, summarize
from lossreg.results.tables import label


@final
@dataclass(frozen=True, eq=False, repr=False)
class Fit(Displayed):
    """The minimizer of an objective at one value of ``lam``.

    Attributes:
        coef: One coefficient per column, with exact zeros. With K outputs it is p x K.
        intercept: 0.0 with ``fit_intercept=False``. With K outputs, one for each. For Cox, minus
            the weighted mean of ``X @ coef``.
        lam: The value of ``lam``, or None if the objective has none.
        objective: The objective's value.
        gap: A proven upper bound on ``objective - optimum``, or None where nothing is proven.
        status: ``"optimal"``, ``"inaccurate"``, ``"time_limit"``, ``"local"`` or ``"unverified"``.
        solver: The name of the solver that did the work.
        attempts: The solvers that were tried, in order, as pairs of ``solver`` and the ``reason``
            why it was left. The reason is None for one whose answer was accepted.
    """

    coef: Table
    intercept: Any
    lam: float | None
    objective: float
    gap: float | None
    status: str
    solver: str
    attempts: tuple[Attempt, ...]
    _problem: Problem = field(repr=False)
    _solver: Resolver = field(repr=False)
    _solution: Solution = field(repr=False)
    _selection: Selection | None = field(repr=False)  # None if other rows selected the terms.

    @cached_property
    def duals(self) -> Duals:
        """The multipliers of the rows and of the constraints, in your units."""
        return self._solver.duals(self._solution)

    @property
    def model(self) -> LinearModel:
        """The model alone, without the training data that a ``Fit`` holds."""
        return model_of(self._problem, self.coef, self.intercept, self.lam, self.status, self.gap)

    @property
    def selected(self) -> list[Hashable]:
        """The names of the columns with a nonzero coefficient, or their indices."""
        return self.model.selected

    @property
    def classes(self) -> NDArray[Any] | None:
        """A classifier's labels. Of two, the first is that of y = -1."""
        return self.model.classes

    @property
    def thresholds(self) -> Vector | None:
        """For ``Ordinal``: level k or a lower one has the chance ``sigmoid(thresholds[k] - f)``."""
        return self._problem.user_loss.thresholds(self._problem.data, self.coef)

    @property
    def theta(self) -> float | None:
        """For ``NegativeBinomial``: as given or estimated. It is infinite for the Poisson fit."""
        return self._problem.user_loss.theta

    def decision_function(self, X: Any, *, offset: Any = None, unseen: str = "error") -> Vector:
        """``offset + intercept + X @ coef``. A frame needs only the selected columns, by name.

        A level that no fitted row had is an error. ``unseen="baseline"`` makes it the first.
        """
        return self.model.decision_function(X, offset=offset, unseen=unseen)

    def predict(self, X: Any, *, offset: Any = None, unseen: str = "error") -> NDArray[Any]:
        """Labels for a classifier, and otherwise the inverse link of the fitted values."""
        return self.model.predict(X, offset=offset, unseen=unseen)

    def predict_proba(self, X: Any, *, offset: Any = None, unseen: str = "error") -> Table:
        """The probabilities of the ``classes``, a column each."""
        return self.model.predict_proba(X, offset=offset, unseen=unseen)

    def survival(self, X: Any, times: Any, *, offset: Any = None, unseen: str = "error") -> Table:
        """For Cox: the chance of no event up to each time, a row for each row of X."""
        return self.model.survival(X, times, offset=offset, unseen=unseen)

    def score(
        self,
        X: Any,
        y: Any,
        scoring: Any = None,
        *,
        sample_weight: Any = None,
        offset: Any = None,
        unseen: str = "error",
    ) -> float:
        """The error that ``cv`` would report for these rows, by ``scoring``. Lower is better."""
        sample = read_new_rows(self._point, X, y, sample_weight, offset, unseen)
        return error_on(self._point, sample, scoring)

    def refit(
        self,
        X: Any = None,
        y: Any = None,
        *,
        sample_weight: Any = None,
        offset: Any = None,
        unseen: str = "error",
    ) -> "Fit":
        """The loss alone on the selected columns, keeping ``Bounds`` and ``Linear``.

        Coefficients that the penalty has fused or clustered stay so. With X and y, it is fitted to
        those rows. If they had no part in the selection, its summary's intervals hold.
        """
        face = self._face
        selection = self._selection
        if any(each is not None for each in (X, y, sample_weight, offset)):
            sample = read_new_rows(self._point, X, y, sample_weight, offset, unseen)
            if not are_fitted_rows(self._point, sample):
                face = on_new_rows(face, sample)
                selection = None
        solution = following_outliers(partial(self._solver.solve, lam=0.0), face.refit_problem())
        if face.has_equations:
            solution = replace(solution, theta=face.with_exact_ties(solution.theta))
        return replace(report(solution, self._solver), _selection=selection)

    def summary(
        self,
        *,
        errors: str = "auto",
        clusters: Any = None,
        level: float = 0.95,
        sigma: float | None = None,
    ) -> FitSummary:
        """Every selected term with its effect, and for a likelihood loss its standard error.

        After a selection by ``L1`` or ``ElasticNet``, the intervals are conditional on it.

        Args:
            errors: ``"model"`` gives the likelihood's own errors, with weights as precisions, and
                ``"counts"`` the same with weights as repeated rows. ``"robust"`` gives the
                sandwich. ``"auto"`` is robust if there are clusters, weights other than trials,
                or overdispersed counts, and is ``"model"`` otherwise.
            clusters: One label for each row of X. Rows that share one may be dependent.
            level: That of the confidence intervals.
            sigma: For squared loss, the noise's standard deviation in a row of weight 1, if known.
        """
        request = Request.read(self._problem, errors, clusters, level, sigma)
        is_own_refit = self._is_plain or self._selection is None
        refit = None if is_own_refit else lambda: self.refit()._point
        return summarize(self._title(), self._point, self._face, refit, request, self._selection)

    def effect(self, column: Hashable, values: Any = None) -> Any:
        """A column's part of f, as a frame of ``value`` and ``effect``.

        With a log or logit link it also has ``ratio``, a tariff's relativity. By default the values
        are the column's levels, its bands, or a grid over its range.
        """
        return self._effects(column).frame(column, values)

    def plot(self, column: Hashable | None = None, ax: Any = None) -> Any:
        """A column's effect on one Axes, or a panel for each selected column on several."""
        return self._effects(column).plot(column, ax)

    def save(self, file: Any) -> None:
        """Write ``model`` as JSON, to a path or an open text file, for ``lossreg.load``."""
        self.model.save(file)

    def cross_check(self, solver: str = "auto", tol: float = 1e-6) -> CrossCheck:
        """Solve the same problem afresh with a CVXPY backend, and compare."""
        problem = self._problem
        point = CheckedPoint(self.lam or 0.0, problem.from_user(self.coef, self.intercept))
        return cross_check(problem, [point], self._solver, solver, tol)

    def to_frame(self) -> Any:
        """The intercept and the coefficients, in the columns ``name`` and ``coef``."""
        return self.model.to_frame()

    def _effects(self, column: Hashable | None) -> Effects:
        """A model keeps no range for a column unless it is expanded, but a fit has the rows."""
        model = self.model
        names = model.selected if column is None else [column]
        ranges = {} if model._columns.expansion else self._problem.data.ranges(names)
        return Effects(self.coef, model._columns, model._response, ranges)

    @property
    def _point(self) -> Point:
        return Point(self._problem, self.coef, self.intercept)

    @property
    def _face(self) -> Face:
        return Face.at(self._problem, self._solution.theta, self._solution.lam)

    @property
    def _is_plain(self) -> bool:
        """Whether nothing was selected, penalized or constrained."""
        problem = self._problem
        penalty = problem.penalty(self.lam or 0.0)
        is_penalized = penalty.covered.any() or penalty.is_mapped
        is_selected = problem.is_combinatorial or self.status == "local"
        return problem.region.is_everywhere and not (is_penalized or is_selected)

    def _summary(self) -> Summary:
        """The table to display. Of many columns, it shows those that move the fit most."""
        problem, columns = self._problem, self._problem.data.columns
        coef = self.coef.ravel()
        used = np.flatnonzero(coef)
        effects = problem.effects((coef / problem.region.units)[None, used], used)[0]
        shown = np.sort(used[np.argsort(-effects)[:MOST_ROWS]]).tolist()
        rows: list[tuple[str, float]] = []
        if problem.layout.has_intercept or problem.data.has_implied_intercept:
            names = [f"(intercept):{name}" for name in columns.outputs] or ["(intercept)"]
            rows += zip(names, np.ravel(self.intercept).tolist(), strict=True)
        if self.thresholds is not None:
            names = [f"(threshold):{name}" for name in threshold_names(problem.data.classes)]
            rows += zip(names, self.thresholds.tolist(), strict=True)
        rows += [(label(columns.names[j]), coef[j]) for j in shown]
        footnote = f"{len(self.selected):,} of {len(self.coef):,} columns selected."
        if len(shown) < len(used):
            footnote += f" These {len(shown)} matter most."
        return Summary(self._title(), ["name", "coef"], rows, footnote)

    def _title(self) -> str:
        lam = "" if self.lam is None else f" at lam={self.lam:.6g}"
        theta = f" with theta={self.theta:.6g}" if self._problem.user_loss.is_estimated else ""
        gap = "" if self.gap is None else f", gap {self.gap:.2g}"
        return (
            f"Fit of {self._problem.label}{lam}{theta} by {self.solver}: {self.status}, "
            f"objective {self.objective:.10g}{gap}"
        )


def report(solution: Solution, solver: Resolver) -> Fit:
    """The solution in the user's units, with a warning if it falls short."""
    problem = solution.problem
    if not solution.is_within(solver.tol):
        cause = "reached its time limit" if solution.timed_out else "gave an inaccurate answer"
        warn(f"{solution.solver} {cause} for {problem.label}: {solution.shortfall()}.")
    if caveat := problem.user_loss.caveat():
        warn(f"For {problem.label}, {caveat}.")
    coef, intercept = problem.point_to_user(solution.theta, np.arange(problem.size))
    (coef,) = exactly_monotone(problem, coef[None])
    return Fit(
        coef=coef,
        intercept=intercept,
        lam=solution.lam if problem.has_lam else None,
        objective=problem.objective_unit * solution.value + problem.constant,
        gap=None if solution.gap is None else problem.objective_unit * solution.gap,
        status=solution.status(solver.tol),
        solver=solution.solver,
        attempts=solution.attempts or (solution.attempt(solver.tol),),
        _problem=problem,
        _solver=solver,
        _solution=solution,
        _selection=Selection(solution, solver),
    )
