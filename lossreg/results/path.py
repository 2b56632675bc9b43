"""The solutions of an objective for a range of ``lam``."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, final

import numpy as np

from lossreg.arrays import Table, Vector, read_only
from lossreg.data.numbers import as_lambdas, non_negative
from lossreg.errors import warn
from lossreg.memory import require_memory
from lossreg.model.monotone import exactly_monotone
from lossreg.model.problem import Problem
from lossreg.model.unclipping import following_outliers
from lossreg.plotting.axes import Axes
from lossreg.plotting.paths import draw_path
from lossreg.results.by_criterion import FLAT_CRITERION, choose
from lossreg.results.close_fit import has_closer_fit
from lossreg.results.cross_check import CheckedPoint, CrossCheck, cross_check
from lossreg.results.curves import Curve, PiecewiseLinear
from lossreg.results.display import Displayed, Summary, counted, listed, spread
from lossreg.results.events import Event, describe, read_events
from lossreg.results.extension import continuation, default_ratio, hides_columns
from lossreg.results.fit import Fit, report
from lossreg.results.outline import outline
from lossreg.results.solution import Attempt, Resolver, Solution
from lossreg.results.tables import label, to_frame, unused
from lossreg.results.vertices import Vertices

_CHECKED_VERTICES = 25  # A longer path is cross-checked on an even sample of this many.


@final
@dataclass(frozen=True, eq=False, repr=False)
class Path(Displayed):
    """Solutions from the largest ``lam`` down."""

    _curve: Curve = field(repr=False)
    _problem: Problem = field(repr=False)
    _source: str  # The solver that found the vertices.
    _solver: Resolver = field(repr=False)
    _limit: str | None = None  # The user's argument that set its end, if any did.
    _attempts: tuple[Attempt, ...] = ()  # The solvers that were tried before that one.
    _validate: Callable[..., Any] | None = field(default=None, repr=False)  # It does ``cv``.
    # For each point of a grid, the solver that found it and the attempts that led there.
    _origins: Mapping[float, tuple[str, tuple[Attempt, ...]]] = field(
        default_factory=dict, kw_only=True
    )

    @property
    def exact(self) -> bool:
        """True if the path is known for every ``lam`` down to its last. False for a grid."""
        return self._curve.exact

    @property
    def lambdas(self) -> Vector:
        """The knots or the grid, non-increasing. A value repeats where the solution jumps."""
        return read_only(self._curve.points.lambdas.view())

    @property
    def coefs(self) -> Table:
        """One row of coefficients for each entry of ``lambdas``: m x p, or m x p x K."""
        return read_only(self._coefs.view())

    @property
    def intercepts(self) -> Vector:
        points = self._curve.points
        return read_only(self._problem.intercepts(points.values, points.support))

    @cached_property
    def events(self) -> tuple[Event, ...]:
        """What happens at the knots, in order. A path without knots has none."""
        if isinstance(self._curve, PiecewiseLinear):
            return read_events(self._problem, self._curve)
        return ()

    def at(self, lam: float | None = None, *, norm: float | None = None) -> Fit:
        """The fit at ``lam``, or where the penalty that ``lam`` multiplies has the value ``norm``.

        Off a grid, or below the end of an exact path, the problem is solved again.
        """
        if (lam is None) == (norm is None):
            raise ValueError("Give either lam or norm, as in at(0.5) or at(norm=10).")
        if norm is not None:
            return report(self._at_norm(non_negative(norm, "norm")), self._solver)
        lam = non_negative(lam, "lam")
        if self._curve.covers(np.array([lam]))[0]:
            return report(self._proven(self._curve.at(np.array([lam]))), self._solver)
        points = self._curve.points
        start = points.theta(int(np.argmin(np.abs(points.lambdas - lam))))
        unit = self._problem.fit_unit

        def solve(problem: Problem) -> Solution:
            return self._solver.solve(problem, lam, start * (unit / problem.fit_unit))

        return report(following_outliers(solve, self._problem), self._solver)

    def coefs_at(self, lambdas: Any) -> Table:
        """The coefficients of ``at(lam)`` for each of ``lambdas``, one row each."""
        lambdas = as_lambdas(lambdas)
        held = self._curve.covers(lambdas)
        points = self._curve.at(np.where(held, lambdas, self.lambdas[0]))
        coefs = self._dense(points)
        for k in np.flatnonzero(~held):
            coefs[k] = self.at(lambdas[k]).coef
        return coefs

    def select(self, criterion: str, *, weights: str | None = None) -> Fit:
        """The best fit by a criterion: aic, aicc, bic, ebic, cp or adjusted_r2.

        The degrees of freedom are the rank of the selected columns, or the trace of the smoother
        where the penalty is curved. A default grid is carried on while the criterion still falls.

        ``weights`` reads the sample weights as ``"counts"`` of rows, or as ``"relative"``: scaled
        to sum to the rows. With neither they are counts, and it warns if that matters.
        """
        path = self._completed()
        choice = choose(path._problem, path._curve, criterion, weights)
        while self._limit is None and not self.exact and path._may_improve(choice.fall):
            longer = path._extended(continuation(path._problem, path.lambdas))
            if longer is path:
                break
            path = longer
            choice = choose(path._problem, path._curve, criterion, weights)
        if self._limit and choice.is_cut_off and self._curve.end > 0:
            warn(
                f"{criterion!r} still falls where {self._limit} ends the path of "
                f"{self._problem.label}, so a better model may lie below lam = {path._curve.end:g}."
            )
        return report(path._proven(choice.point()), self._solver)

    def cv(
        self,
        cv: Any = None,
        *,
        groups: Any = None,
        scoring: Any = None,
        relaxed: bool = False,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> Any:
        """Choose ``lam`` by cross-validation. Whatever made this path is repeated in each fold.

        The arguments and the ``CrossValidation`` are those of an objective's ``cv``.
        """
        assert self._validate is not None
        return self._validate(self, cv, groups, scoring, relaxed, n_jobs, random_state)

    def plot(self, ax: Axes | None = None, *, against: str = "log_lam") -> Axes:
        """The coefficients against ``"log_lam"``, ``"lam"`` or ``"norm"``. Jumps are dotted."""
        return draw_path(ax, outline(self._problem, self._curve, against))

    def cross_check(self, solver: str = "auto", tol: float = 1e-6) -> CrossCheck:
        """Compare with a CVXPY backend at the stored points and, if exact, midway between them."""
        sample = self._curve.sample(_CHECKED_VERTICES)
        points = [CheckedPoint(lam, sample.theta(k)) for k, lam in enumerate(sample.lambdas)]
        return cross_check(self._problem, points, self._solver, solver, tol)

    def to_frame(self) -> Any:
        """One row for each of ``lambdas``: ``lam``, ``intercept``, then the coefficients."""
        columns = self._problem.data.columns
        names = [label(name) for name in columns.names]
        count = len(self.lambdas)
        levels = [f"intercept:{name}" for name in columns.outputs] or ["intercept"]
        table = {unused("lam", names): self.lambdas}
        for level, values in zip(levels, self.intercepts.reshape(count, -1).T, strict=True):
            table[unused(level, names)] = values
        table.update(zip(names, self.coefs.reshape(count, -1).T, strict=True))
        return to_frame({name: values.copy() for name, values in table.items()}, columns)

    def _summary(self) -> Summary:
        problem, points = self._problem, self._curve.points
        has_knots = isinstance(self._curve, PiecewiseLinear)
        shown, footnote = spread(len(self.lambdas))
        rows: list[list[Any]] = []
        for k in shown:
            theta = points.theta(k)
            norm = problem.objective_unit * problem.varying_value(theta)
            is_used = theta[: problem.width].reshape(-1, problem.design.outputs).any(axis=1)
            rows.append([k, points.lambdas[k], norm, np.count_nonzero(is_used)])
            if has_knots:
                rows[-1].append(listed([describe(each) for each in self.events if each.knot == k]))
        header = ["", "lam", "norm", "columns"]
        if has_knots:
            header.append("events")
        kind = "exact" if self.exact else "a grid"
        size = counted(len(self.lambdas), "knot" if has_knots else "value")
        title = f"Path of {problem.label} by {self._source}: {kind}, with {size}"
        return Summary(title, header, rows, footnote)

    @cached_property
    def _coefs(self) -> Table:
        return self._dense(self._curve.points)

    def _dense(self, points: Vertices) -> Table:
        require_memory(
            8.0 * len(points.lambdas) * self._problem.width,
            f"A dense table of {len(points.lambdas):,} by {self._problem.width:,} coefficients",
            "Use at(lam), or coefs_at(lambdas) with fewer values.",
        )
        return exactly_monotone(self._problem, self._problem.coefs(points.values, points.support))

    def _completed(self) -> "Path":
        """A default grid down to its usual end, above which cross-validation may have left it."""
        lambdas = self.lambdas
        if self._limit or type(self._curve) is not Curve or len(lambdas) < 2:
            return self
        step = lambdas[1] / lambdas[0]
        count = round(np.log(default_ratio(self._problem)) / np.log(step)) + 1
        return self._extended(lambdas[0] * step ** np.arange(len(lambdas), count))

    def _may_improve(self, fall: float) -> bool:
        """Whether to extend the grid. On wide data a criterion falls until the fit is exact."""
        problem = self._problem
        if problem.size >= problem.n or type(self._curve) is not Curve:
            return False
        if fall > FLAT_CRITERION or hides_columns(problem, self.lambdas):
            return True
        return has_closer_fit(problem, self._curve.vertices.theta(-1))

    def _extended(self, lambdas: Vector, along: Callable[..., "Path"] | None = None) -> "Path":
        """The grid with further values at its end, as many as can be solved.

        ``along`` may stand in for that of its own solver.
        """
        if not len(lambdas) or self.exact:
            return self
        along = along or self._solver.along
        more = along(self._problem, lambdas, self._curve.vertices.theta(-1))
        if more._problem is not self._problem:  # At those values the fit follows an outlier.
            whole = along(self._problem, np.append(self.lambdas, lambdas))
            limit = self._limit if whole._limit == "lambdas" else whole._limit
            return replace(whole, _limit=limit, _validate=self._validate)
        stretches = [self._curve.vertices.stretch, more._curve.vertices.stretch]
        curve = Curve(Vertices.join(stretches, self._problem.size))
        sources = dict.fromkeys([*self._source.split(" and "), *more._source.split(" and ")])
        origins = {**self._origins, **more._origins}
        return replace(self, _curve=curve, _source=" and ".join(sources), _origins=origins)

    def _proven(self, point: Vertices) -> Solution:
        lam = float(point.lambdas[0])
        solver, earlier = self._origins.get(lam, (self._source, ()))
        stored = Solution(self._problem, lam, point.theta(0), solver, attempts=earlier)
        proven = self._solver.prove(stored)
        attempts = proven.attempts or (proven.attempt(self._solver.tol),)
        return replace(proven, attempts=self._attempts + attempts) if self._attempts else proven

    def _at_norm(self, norm: float) -> Solution:
        def search(problem: Problem) -> Solution:
            return self._solver.at_norm(problem, norm / problem.objective_unit)

        limit = norm / self._problem.objective_unit
        point = self._curve.at_norm(self._problem.varying_value, limit)
        return following_outliers(search, self._problem) if point is None else self._proven(point)
