"""Judging answers against those of a CVXPY backend."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, final

import numpy as np

from lossreg.arrays import Vector
from lossreg.errors import BackendError
from lossreg.model.estimation import estimated_at
from lossreg.model.problem import ConvexProblem, Problem
from lossreg.model.unclipping import following_outliers
from lossreg.results.curves import PiecewiseLinear
from lossreg.results.kkt import kkt_violation
from lossreg.results.solution import ReferenceSolver, Resolver
from lossreg.results.tables import to_frame
from lossreg.results.vertices import Vertices

# Errors are relative to the objective. Where the optimum is nearly zero, they are relative to this
# share of the loss's rise when every fitted value of the optimum moves by 1.
_SMALLEST_OBJECTIVE = 1e-12
_TINY = float(np.finfo(np.float64).tiny)
_SAME_KNOT = 1e-9
_BELOW_JUMP = 1 - 1e-4  # At a jump itself, every point between its two sides is optimal.
_AGREES = "agrees"


class _Row(NamedTuple):
    lam: float
    objective: float
    backend_objective: float
    objective_error: float
    violation: float
    coef_error: float
    verdict: str
    kkt_violation: float


class CheckedPoint(NamedTuple):
    lam: float
    theta: Vector
    fault: str | None = None  # For a point of an exact path: what it means if it is not optimal.


@final
@dataclass(frozen=True, eq=False)
class CrossCheck:
    """How a fit or a path compares with a CVXPY backend's solutions of the same problem."""

    _rows: tuple[_Row, ...] = field(repr=False)
    _problem: Problem = field(repr=False)
    _backend: str
    _tol: float
    _is_exact: bool = False

    @property
    def ok(self) -> bool:
        """Whether every point is feasible, and its objective is the backend's within ``tol``."""
        return all(row.verdict == _AGREES for row in self._rows)

    @property
    def max_objective_error(self) -> float:
        """The largest relative difference in objective; NaN if the backend failed."""
        return float(np.max([row.objective_error for row in self._rows]))

    @property
    def max_violation(self) -> float:
        """The largest violation of a constraint, in that constraint's units."""
        return max(row.violation for row in self._rows)

    @property
    def max_coef_error(self) -> float:
        """The largest difference in a coefficient. Minimizers need not be unique."""
        return float(np.max([row.coef_error for row in self._rows]))

    @property
    def max_kkt_violation(self) -> float:
        """The largest violation of the optimality conditions, relative to ``lam``.

        NaN with L0, Dantzig or a user-written term.
        """
        return float(np.max([row.kkt_violation for row in self._rows]))

    def to_frame(self) -> Any:
        """One row for each point that was checked."""
        columns = map(list, zip(*self._rows, strict=True))
        table = dict(zip(_Row._fields, columns, strict=True))
        if not self._is_exact:
            del table["kkt_violation"]
        return to_frame(table, self._problem.data.columns)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        count = "1 point" if len(self._rows) == 1 else f"{len(self._rows)} points"
        lines = [
            f"Cross-check of {self._problem.label} against {self._backend} at {count}: "
            + ("ok" if self.ok else "FAILED"),
            f"  max objective error  {self.max_objective_error:.1e} (relative; tol {self._tol:g})",
            f"  max violation        {self.max_violation:.1e}",
            f"  max coef error       {self.max_coef_error:.1e}",
        ]
        if self._is_exact:
            lines.append(f"  max KKT violation    {self.max_kkt_violation:.1e}")
        for verdict in dict.fromkeys(row.verdict for row in self._rows if row.verdict != _AGREES):
            where = [row.lam for row in self._rows if row.verdict == verdict]
            more = f" and {len(where) - 1} more" if len(where) > 1 else ""
            place = f"at lam = {where[0]:.6g}{more}: " if self._problem.has_lam else ""
            lines.append(f"  {place}{verdict}")
        return "\n".join(lines)


def cross_check(
    problem: Problem,
    points: Sequence[CheckedPoint],
    solver: Resolver,
    name: str,
    tol: float,
) -> CrossCheck:
    """Judge each point against the backend ``name``."""

    def check(judged: Problem) -> CrossCheck:
        reference_solver = solver.reference_solver(judged, name, tol)
        ratio = problem.fit_unit / judged.fit_unit
        rows = []
        for lam, theta, fault in points:
            own = estimated_at(judged, ratio * theta)
            if own is not judged:
                reference_solver = solver.reference_solver(own, name, tol)
            row = _judge(own, float(lam), ratio * theta, reference_solver, tol)
            is_off = row.kkt_violation > tol or row.verdict.startswith(
                ("not optimal", "infeasible")
            )
            rows.append(row._replace(verdict=fault) if fault and is_off else row)
        is_exact = any(point.fault for point in points)
        return CrossCheck(tuple(rows), judged, reference_solver.name, tol, is_exact)

    return following_outliers(check, problem)


def _judge(
    problem: Problem, lam: float, theta: Vector, reference_solver: ReferenceSolver, tol: float
) -> _Row:
    value = problem.value(theta, lam)
    violation = problem.violation(theta, lam)
    budget_duals: tuple[float, ...] = ()
    blame = f"the backend is at fault: {reference_solver.name}"
    try:
        reference = reference_solver.solve(lam)
    except BackendError as failure:
        optimum = error = coef_error = np.nan
        verdict = f"the backend is at fault: {failure}"
    else:
        problem.require_unreached(reference.theta)
        optimum, units, budget_duals = reference.value, problem.region.units, reference.budget_duals
        coef_error = float(np.abs(units * (theta - reference.theta)[: len(units)]).max())
        rounding = max(reference.rounding, problem.rounding(theta) if np.isfinite(value) else 0.0)
        rise = problem.loss.sensitivity(problem.fitted(reference.theta), 1.0)
        size = max(reference.magnitude, _SMALLEST_OBJECTIVE * rise, rounding / tol, _TINY)
        error = abs(value - optimum) / size
        # The backend's bound proves a point even if the backend's own is slightly infeasible.
        is_proven = reference.bound is not None and value - reference.bound <= tol * size
        if reference.is_feasible and value > optimum and not error <= tol:
            verdict = f"not optimal: {reference_solver.name} found a lower objective"
        elif not (error <= tol and (is_proven or reference.is_within(tol))):
            verdict = f"{blame} fell short of the optimum"
        else:
            verdict = _AGREES
    if not violation.relative <= tol:
        verdict = "infeasible: the coefficients break a constraint"
    kkt = np.nan
    if type(problem) is ConvexProblem and problem.is_known:
        kkt = kkt_violation(problem, lam, theta, budget_duals) if np.isfinite(value) else np.inf
    value, optimum = (problem.objective_unit * each + problem.constant for each in (value, optimum))
    return _Row(lam, value, optimum, error, violation.absolute, coef_error, verdict, kkt)


def along_edges(
    points: Sequence[CheckedPoint], exact: PiecewiseLinear | None
) -> list[CheckedPoint]:
    """The points of a path that claims to be linear between them, with more points to check.

    Those are the middle of each edge, and each knot of the ``exact`` path that is not among them.
    """
    given = list(points)
    if given[0].lam < given[-1].lam:
        given.reverse()  # The two sides of a jump share a lam, so sorting would not turn them.
    given.sort(key=lambda point: -point.lam)
    vertices = Vertices.of_points([point[:2] for point in given])
    claimed = PiecewiseLinear(vertices, bool(exact and exact.reciprocal))
    lambdas = vertices.lambdas
    knots, counts = np.unique(exact.points.lambdas if exact else [], return_counts=True)
    is_missing = ~np.isclose(knots[:, None], lambdas, _SAME_KNOT, 0.0).any(axis=1)
    knots = np.where(counts > 1, _BELOW_JUMP * knots, knots)[is_missing]
    knots = knots[(knots < lambdas[0]) & (knots > lambdas[-1])]
    faults = [
        (vertices, "not optimal: this point of the path is wrong, or its knot is misplaced"),
        (claimed.at(knots), "a knot is missing or misplaced: the solution bends or jumps here"),
        (claimed.along(np.arange(len(lambdas) - 1), 0.5), "not optimal between the path's points"),
    ]
    every = [
        CheckedPoint(lam, each.theta(k), fault)
        for each, fault in faults
        for k, lam in enumerate(each.lambdas.tolist())
    ]
    return sorted(every, key=lambda point: -point.lam)
