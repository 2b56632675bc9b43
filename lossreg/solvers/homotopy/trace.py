"""A whole path: the tracer's batches, ended where asked and reduced to the true knots."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lossreg.arrays import Indices, Table, Vector, dense
from lossreg.clock import OutOfTimeError
from lossreg.model.problem import Problem
from lossreg.results.curves import PiecewiseLinear
from lossreg.results.vertices import Stretch, Vertices, joined, keep_rows
from lossreg.solvers.homotopy.edges import Checks, Edges
from lossreg.solvers.homotopy.engine.walk import BLOCKED, ENDED, RAY, find_corners
from lossreg.solvers.homotopy.parametrizations import Parametrization
from lossreg.solvers.homotopy.phase import Batch, BreakdownError, Verdict
from lossreg.solvers.homotopy.tracer import COLUMN_LIMIT, Tracer
from lossreg.solvers.settings import Extent

# Knots this close, relatively, are one. Refinement can move the two sides of a jump that far apart,
# and joining them adds at most this share to the gap.
_SAME_LAM = 1e-10
_NEARLY_DEPENDENT = 1e-6  # An eigenvalue of the correlations that is worth naming columns for.
_INVOLVED = 1e-2  # A column is named if it has this share of the largest part in a dependence.
_DIAGNOSIS_LIMIT = 2000
_MOST_NAMED = 8


@dataclass(frozen=True)
class Goal:
    extent: Extent
    max_norm: float = math.inf
    whole: bool = True  # If False, only the end of the path is kept.


class Traced(NamedTuple):
    curve: PiecewiseLinear | None  # None if not even the first knot could be proven.
    trouble: str | None = None  # Why it stops short of the goal.
    timed_out: bool = False
    blocked: bool = False  # It ended in a jump that nothing stops, as if nothing below is feasible.


def trace(parametrization: Parametrization, goal: Goal, checks: Checks) -> Traced:
    problem = parametrization.problem
    cause = None
    timed_out = False
    with goal.extent.bar(desc="path", unit=" knots") as bar:
        run = _Run(parametrization, goal, checks, bar)
        try:
            run.follow()
        except BreakdownError as breakdown:
            cause = _diagnosis(problem, breakdown)
        except OutOfTimeError:
            cause = "the time limit was reached"
            timed_out = True
    blocked = run.tracer.outcome == BLOCKED
    del run.tracer, run.failed  # This frees memory for the table of knots.
    parametrization.space.clear()
    curve = run.curve()
    if cause is None or (curve is not None and curve.end <= run.lam_min):
        return Traced(curve, blocked=blocked)
    where = "before its first knot"
    if curve is not None:
        where = f"at lam = {curve.end:.6g}, its last proven knot"
    trouble = f"The exact path of {problem.label} ends {where}: {cause}."
    return Traced(curve, trouble, timed_out, blocked)


class _Run:
    tracer: Tracer

    def __init__(
        self, parametrization: Parametrization, goal: Goal, checks: Checks, bar: Any
    ) -> None:
        self.parametrization = parametrization
        self.problem = parametrization.problem
        self.goal = goal
        self.lam_min = goal.extent.lam_min or 0.0
        self.checks = checks
        self.bar = bar
        self.stretches: list[Stretch] = []
        self.failed: tuple[Edges, int] | None = None  # The first try at an edge after those.

    def follow(self) -> None:
        """The first phases are checked only by their end, so a failure there starts over."""
        for is_careful in (False, True):
            try:
                return self._follow(is_careful)
            except BreakdownError as breakdown:
                if self.stretches or breakdown.too_large or is_careful:
                    self._keep_part_of_failed_edge()
                    if not self._is_end_optimal_at_zero():
                        raise
                    return self._hold_end(0.0)

    def curve(self) -> PiecewiseLinear | None:
        if not self.stretches:
            return None
        lambdas, support, values = joined(self.stretches, self.problem.size)
        lambdas = np.minimum.accumulate(lambdas)
        # Values that differ by rounding become the last of them, since the end must be exact.
        for k in (lambdas[1:] >= lambdas[:-1] * (1 - _SAME_LAM)).nonzero()[0][::-1].tolist():
            lambdas[k] = lambdas[k + 1]
        if np.isinf(lambdas[-1]):
            return None
        region = self.problem.region
        if not region.is_everywhere:
            np.clip(values, region.lower[support], region.upper[support], out=values)
        values = self.parametrization.exactly_tied(support, values)
        knots = self._knots(lambdas, support, values)
        keep_rows(values, knots)
        vertices = self._within_size(Vertices(lambdas[knots], support, values, self.problem.size))
        curve = PiecewiseLinear(vertices, self.parametrization.reciprocal)
        return curve.until(self.lam_min) if curve.end <= self.lam_min else curve

    def _follow(self, is_careful: bool) -> None:
        parametrization = self.parametrization
        position = parametrization.start()
        tol, clock = self.checks.tol, self.checks.clock
        tracer = Tracer(parametrization.space, parametrization.rule, position, tol, clock)
        self.tracer = tracer
        if is_careful:
            tracer.turn_careful()
        for phase in parametrization.first_phases(position):
            tracer.follow(phase)
            if tracer.outcome != (RAY if phase.end == np.inf else ENDED):
                raise BreakdownError(tracer.active_columns())
        for phase in parametrization.phases(position, self.lam_min):
            self.is_phase_begun = False
            if tracer.follow(phase, self._keep):
                return
        if tracer.outcome == BLOCKED:
            raise BreakdownError(tracer.active_columns())
        self._hold_end(self.lam_min if tracer.outcome == ENDED else 0.0)

    def _is_end_optimal_at_zero(self) -> bool:
        """A solution at two values of ``lam`` is also one at every value between them."""
        if not self.stretches:
            return False
        _, support, values = self.stretches[-1]
        theta = self.parametrization.theta(support, values[-1])
        return self.checks.is_optimal(0.0, theta, None, True)

    def _hold_end(self, lam: float) -> None:
        """Add a last edge down to ``lam``, along which the solution is constant."""
        _, support, values = self.stretches[-1]
        self.stretches.append(Stretch(np.array([lam]), support, values[-1:]))

    def _keep(self, batch: Batch) -> Verdict:
        edges = Edges(self.parametrization, batch, self.checks)
        count = edges.count_proven(self.lam_min, self.is_phase_begun)
        if count > 1 or self.failed is None:
            self.failed = (edges, count) if count < len(edges.lambdas) else None
        if count < 2:
            return Verdict(count)
        # Within a phase, a batch starts at the vertex where the last one ended.
        new = slice(1 if self.is_phase_begun else 0, count)
        self.is_phase_begun = True
        used = edges.batch.coefs[new].any(axis=0)
        stretch = Stretch(
            edges.lambdas[new].copy(), batch.columns[used], edges.batch.coefs[new, used]
        )
        if not self.goal.whole:
            del self.stretches[:-1]
        self.stretches.append(self._needed_part(stretch))
        if stretch.lambdas[-1] <= self.lam_min:
            return Verdict(count, is_enough=True)
        self.bar.set_postfix_str(f"lam={stretch.lambdas[-1]:.3g}", refresh=False)
        self.bar.update(count - 1)
        return Verdict(count, self._is_beyond_goal(stretch))

    def _needed_part(self, stretch: Stretch) -> Stretch:
        """A grid is read off the edges that hold its values, so most knots need not be stored."""
        extent = self.goal.extent
        if extent.lambdas is None or extent.max_size < math.inf:
            return stretch
        lambdas, grid = stretch.lambdas, extent.lambdas[::-1]
        below = grid.searchsorted(lambdas * (1 - 2 * _SAME_LAM))
        not_above = grid.searchsorted(lambdas * (1 + 2 * _SAME_LAM), "right")
        is_needed = np.ones(len(lambdas), bool)
        is_needed[1:-1] = not_above[:-2] > below[2:]  # A value lies between its two neighbours.
        return Stretch(lambdas[is_needed], stretch.support, stretch.values[is_needed])

    def _keep_part_of_failed_edge(self) -> None:
        """Nearly dependent columns can spoil only the far end of a long last edge."""
        if self.stretches and self.failed is not None:
            edges, k = self.failed
            part = edges.proven_part(k)
            if part is not None:
                self.stretches.append(part)

    def _is_beyond_goal(self, stretch: Stretch) -> bool:
        max_size = self.goal.extent.max_size
        if max_size == math.inf and self.goal.max_norm == math.inf:
            return False
        theta = self.parametrization.theta(stretch.support, stretch.values[-1])
        if np.count_nonzero(theta[: self.problem.width]) > max_size:
            return True
        return self.problem.varying_value(theta) >= self.goal.max_norm

    def _knots(self, lambdas: Vector, support: Indices, values: Table) -> Indices:
        """The vertices at which the solution turns, and not only the multipliers."""
        if self.parametrization.reciprocal:
            first = max(int(np.isinf(lambdas).sum()) - 1, 0)
            t = 1 / np.maximum(lambdas, np.min(lambdas[lambdas > 0], initial=1.0) / 2)
        else:
            first = self._last_unmoved(support, values)
            t = lambdas
        return first + find_corners(t[first:], np.ascontiguousarray(values[first:])).nonzero()[0]

    def _last_unmoved(self, support: Indices, values: Table) -> int:
        """The last of the first vertices, at which the penalized coefficients are all the same."""
        penalized = self.parametrization.penalized[support]
        noise = self.parametrization.noise * np.abs(values[0]).max(initial=0.0)
        for k in range(1, len(values)):
            if np.count_nonzero((np.abs(values[k] - values[0]) > noise) & penalized):
                return k - 1
        return len(values) - 1

    def _within_size(self, vertices: Vertices) -> Vertices:
        """The vertices before more than ``max_size`` columns are selected."""
        if self.goal.extent.max_size == math.inf:
            return vertices
        selected = vertices.values[:, vertices.support < self.problem.width] != 0
        sloped = vertices.lambdas[1:] < vertices.lambdas[:-1]
        counts = (selected[1:] | (selected[:-1] & sloped[:, None])).sum(axis=1)
        count = 1 + int(np.argmax(np.append(counts > self.goal.extent.max_size, True)))
        least = 2 if self.parametrization.reciprocal else 1  # The vertex at infinity is hidden.
        return vertices.take(slice(max(count, least)))


def _diagnosis(problem: Problem, breakdown: BreakdownError) -> str:
    if breakdown.too_large:
        return f"it needs more than {COLUMN_LIMIT:,} columns at once"
    columns = breakdown.columns[problem.design.rms[breakdown.columns] > 0][:_DIAGNOSIS_LIMIT]
    block = problem.design.columns(columns)
    gram = dense(block.T @ block)
    values, vectors = np.linalg.eigh(gram / np.sqrt(np.outer(np.diag(gram), np.diag(gram))))
    shares = np.square(vectors[:, values < _NEARLY_DEPENDENT]).sum(axis=1)
    dependent = columns[shares > _INVOLVED * shares.max(initial=0.0)]
    if len(dependent):
        listed = _listed(problem, dependent)
        return f"the columns {listed} are too close to linearly dependent for double precision"
    return f"rounding error is too large among the columns {_listed(problem, columns)}"


def _listed(problem: Problem, columns: Indices) -> str:
    names = problem.data.columns.names
    named = [repr(names[j]) for j in columns.tolist() if j < len(names)]
    if len(named) > _MOST_NAMED:
        named[_MOST_NAMED:] = ["..."]
    return ", ".join(named)
