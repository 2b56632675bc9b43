"""A whole path: the tracer's batches, ended where asked and reduced to the true knots."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lossreg.arrays import Indices, Table, Vector, clip, dense
from lossreg.clock import Clock, OutOfTimeError
from lossreg.model.problem import Problem
from lossreg.results.curves import PiecewiseLinear
from lossreg.results.vertices import Patch, Vertices, joined, keep_rows
from lossreg.solvers.homotopy.kernels import loop
from lossreg.solvers.homotopy.kernels.audit import find_corners
from lossreg.solvers.homotopy.parametrizations import Parametrization
from lossreg.solvers.homotopy.phase import Batch, BreakdownError
from lossreg.solvers.homotopy.tracer import COLUMN_LIMIT, Tracer
from lossreg.solvers.settings import Extent

Certified = Callable[[float, Vector], Vector | None]  # A proven optimum with the same zeros.

_DRIFT = 1e-6  # A vertex this near to a proven optimum, relatively, is moved there.
# A knot at this share of the last one is zero, if the edge ends in an exact fit.
_STEEP_FALL = 1e-4
_EXACT_FIT = 1e-7  # A fit is exact if its loss is this share of the objective at the last knot.
_SAME_LAM = 1e-12  # Knots this close, relatively, are one.
_NEARLY_DEPENDENT = 1e-6  # An eigenvalue of the correlations that is worth naming columns for.
_DIAGNOSIS_LIMIT = 2000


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


def trace(
    parametrization: Parametrization, goal: Goal, certified: Certified, clock: Clock
) -> Traced:
    """Trace a path. ``certified`` decides the points that fail the KKT check of the kernels."""
    trouble, timed_out = None, False
    with goal.extent.bar(desc="path", unit=" knots") as bar:
        run = _Run(parametrization, goal, certified, clock, bar)
        try:
            run.follow()
        except BreakdownError as breakdown:
            trouble = _diagnosis(parametrization.problem, breakdown)
        except OutOfTimeError:
            trouble, timed_out = "the time limit was reached", True
    parametrization.space.clear()  # This frees memory for the table of knots.
    curve = run.curve()
    if trouble:
        where = (
            "before its first knot"
            if curve is None
            else f"at lam = {curve.vertices.lambdas[-1]:.6g}, its last proven knot"
        )
        trouble = f"The exact path of {parametrization.problem.label} ends {where}: {trouble}."
    return Traced(curve, trouble, timed_out, run.tracer.outcome == loop.BLOCKED)


def has_only_drifted(theta: Vector, proven: Vector) -> bool:
    return proven is theta or bool(np.abs(proven - theta).max() <= _DRIFT * np.abs(theta).max())


class _Run:
    def __init__(
        self,
        parametrization: Parametrization,
        goal: Goal,
        certified: Certified,
        clock: Clock,
        bar: Any,
    ) -> None:
        self.parametrization = parametrization
        self.goal = goal
        self.certified = certified
        self.bar = bar
        self.poll = clock.require_time
        self.problem, self.lam_min = parametrization.problem, goal.extent.lam_min or 0.0
        self.patches: list[Patch] = []
        self.repeated = 0  # 1 if the next batch starts at the vertex where the last one ended.
        self.tracer = Tracer(
            parametrization.space, parametrization.rule, parametrization.start(), self.poll
        )

    def follow(self) -> None:
        parametrization, tracer = self.parametrization, self.tracer
        for phase in parametrization.first_phases(tracer.position):
            # The next KKT check covers these phases.
            deque(tracer.follow(phase, lambda batch, k: True), 0)
            if tracer.outcome != (loop.RAY if phase.end == np.inf else loop.ENDED):
                raise BreakdownError(tracer.active_columns())
        for phase in parametrization.phases(tracer.position, self.lam_min):
            self.repeated = 0
            if any(map(self._add, tracer.follow(phase, self._verify))):
                return
        # Along a last, unbounded edge the solution is constant, if it is optimal at lam = 0 too.
        if not self.patches:
            raise BreakdownError(tracer.active_columns())
        _, support, values = self.patches[-1]
        if tracer.outcome != loop.ENDED and not self._holds(0.0, support, values[-1]):
            raise BreakdownError(tracer.active_columns())
        end = self.lam_min if tracer.outcome == loop.ENDED else 0.0
        self.patches.append(Patch(np.array([end]), support, values[-1:]))

    def curve(self) -> PiecewiseLinear | None:
        if not self.patches:
            return None
        lambdas, support, values = joined(self.patches, self.problem.size)
        lambdas = np.minimum.accumulate(lambdas)
        # Values that differ by rounding become the last of them, since the end must be exact.
        for k in (lambdas[1:] >= lambdas[:-1] * (1 - _SAME_LAM)).nonzero()[0][::-1].tolist():
            lambdas[k] = lambdas[k + 1]
        if np.isinf(lambdas[-1]):
            return None
        if not (region := self.problem.region).is_everywhere:
            np.clip(values, region.lower[support], region.upper[support], out=values)
        values = self.parametrization.exactly_tied(support, values)
        keep_rows(values, knots := self._knots(lambdas, support, values))
        vertices = Vertices(lambdas[knots], support, values, self.problem.size)
        curve = PiecewiseLinear(
            vertices.take(slice(self._within_size(vertices))), self.parametrization.reciprocal
        )
        return curve.until(self.lam_min) if curve.vertices.lambdas[-1] <= self.lam_min else curve

    def _theta(self, support: Indices, values: Vector) -> Vector:
        theta, region = np.zeros(self.problem.size), self.problem.region
        theta[support] = self.parametrization.exactly_tied(support, values[None, :])[0]
        return theta if region.is_everywhere else clip(theta, region.lower, region.upper)

    def _holds(self, lam: float, support: Indices, values: Vector, may_move: bool = True) -> bool:
        """Whether a point is optimal, once its accumulated rounding error is removed in place."""
        self.poll()
        if lam == np.inf:
            return True
        theta = self._theta(support, values)
        proven = self.certified(float(lam), theta)
        if proven is None:
            self.poll()  # The polish may have been cut short.
        is_near = has_only_drifted if may_move else np.array_equal
        if proven is None or not is_near(theta, proven):
            return False
        values[:] = proven[support]
        return True

    def _edge_holds(
        self, lambdas: Vector, support: Indices, ends: Table, audited: bool = False
    ) -> bool:
        """Whether an edge is optimal. The gap is quadratic along it, so three points bound it.

        The start of the edge is known to be optimal. So is its middle, if ``audited`` and nothing
        moves. The middle is not stored, so it must be optimal as it is, without a polish.
        """
        end = ends[1].copy()
        if not self._holds(lambdas[1], support, end):
            return False
        if not audited or np.count_nonzero(end != ends[1]):
            with np.errstate(divide="ignore"):
                middle = (
                    1 / np.mean(1 / lambdas)
                    if self.parametrization.reciprocal
                    else np.mean(lambdas)
                )
            if not self._holds(float(middle), support, (ends[0] + end) / 2, may_move=False):
                return False
        ends[1] = end
        return True

    def _verify(self, batch: Batch, k: int) -> bool:
        lambdas, ends = self.parametrization.lambdas(batch)[: k + 1], batch.coefs[k - 1 : k + 1]
        if k > 1 and lambdas[k - 1] <= self.lam_min:  # The path has ended already.
            return False
        if k == 1 and not self._holds(lambdas[0], batch.columns, ends[0]):
            return False
        if lambdas[k] > 0:  # Rounding may have put an exact fit just above zero.
            last, end = self._zero_end(lambdas, batch)
            if end is not None:
                return last == k
        return self._edge_holds(lambdas[k - 1 :], batch.columns, ends)

    def _add(self, batch: Batch) -> bool:
        """Keep a batch. Returns whether the goal has been reached."""
        if len(batch.t) < 2:
            return False
        lambdas, goal = self.parametrization.lambdas(batch), self.goal
        last, end = self._zero_end(lambdas, batch)
        unproven, lambdas = end is None and last < len(lambdas), lambdas[:last]
        if end is not None:
            lambdas, batch.coefs[last] = np.concatenate([lambdas, [0.0]]), end
        coefs = batch.coefs[: len(lambdas)]
        used = coefs.any(axis=0)
        patch = Patch(lambdas[self.repeated :], batch.columns[used], coefs[self.repeated :, used])
        self.repeated = 1
        if unproven:
            self.patches += [patch] * bool(len(patch.lambdas))
            raise BreakdownError(np.sort(batch.columns))
        self.patches = [*(self.patches if goal.whole else self.patches[-1:]), patch]
        if lambdas[-1] <= self.lam_min:
            return True
        self.bar.set_postfix_str(f"lam={lambdas[-1]:.3g}", refresh=False)
        self.bar.update(len(lambdas) - 1)
        theta = self._theta(patch.support, patch.values[-1])
        too_many = np.count_nonzero(theta[: self.problem.width]) > goal.extent.max_size
        too_far = goal.max_norm < math.inf and self.problem.varying_value(theta) >= goal.max_norm
        return bool(too_many or too_far)

    def _zero_end(self, lambdas: Vector, batch: Batch) -> tuple[int, Vector | None]:
        """How many of these values come before zero, and the point there if it is proven.

        Rounding can hide a better optimum far away when ``lam`` is zero, so that point is always
        proven. It can also turn the many ties of an exact fit into knots just above zero.
        """
        before = np.zeros(len(lambdas))
        np.copyto(before[1:], lambdas[:-1], where=lambdas[:-1] < np.inf)
        columns = batch.columns
        for k in (lambdas <= _STEEP_FALL * before).nonzero()[0].tolist():
            edge = np.array([max(k - 1, 0), k])
            ends, (high, low) = batch.coefs[edge], lambdas[edge]
            if low > 0:
                if self.lam_min or self.parametrization.reciprocal:
                    continue
                value = self.problem.convex().value
                ends[1] += (ends[1] - ends[0]) * low / (high - low)
                exact_fit = _EXACT_FIT * value(self._theta(columns, ends[0]), high)
                if value(self._theta(columns, ends[1]), 0.0) > exact_fit:
                    continue
                if not self._holds(0.0, columns, ends[1]):  # A close fit, with true knots below.
                    continue
            holds = self._edge_holds(np.array([high, 0.0]), columns, ends, audited=low == 0)
            return k, ends[1] if holds else None
        return len(lambdas), None

    def _knots(self, t: Vector, support: Indices, values: Table) -> Indices:
        """The vertices at which the solution turns, and not only the multipliers."""
        if self.parametrization.reciprocal:
            first = max(int(np.isinf(t).sum()) - 1, 0)
            t = 1 / np.maximum(t, np.min(t[t > 0], initial=1.0) / 2)
        else:
            penalized = self.parametrization.penalized[support]
            noise = self.parametrization.noise * np.abs(values[0]).max(initial=0.0)
            changes = ((np.abs(row - values[0]) > noise) & penalized for row in values)
            moved = (k for k, changed in enumerate(changes) if np.count_nonzero(changed))
            first = next(moved, len(values)) - 1
        corners = np.zeros(len(t) - first, dtype=bool)
        find_corners(t[first:], values[first:], corners)
        return first + corners.nonzero()[0]

    def _within_size(self, vertices: Vertices) -> int | None:
        """How many vertices come before more than ``max_size`` columns are selected."""
        if self.goal.extent.max_size == math.inf:
            return None
        selected = vertices.values[:, vertices.support < self.problem.width] != 0
        sloped = vertices.lambdas[1:] < vertices.lambdas[:-1]
        counts = (selected[1:] | (selected[:-1] & sloped[:, None])).sum(axis=1)
        count = 1 + int(np.argmax(np.append(counts > self.goal.extent.max_size, True)))
        return max(count, 1 + self.parametrization.reciprocal)


def _diagnosis(problem: Problem, breakdown: BreakdownError) -> str:
    if breakdown.too_large:
        return f"it needs more than {COLUMN_LIMIT:,} columns at once"
    names = problem.data.columns.names
    columns = breakdown.columns[problem.design.rms[breakdown.columns] > 0][:_DIAGNOSIS_LIMIT]
    block = problem.design.columns(columns)
    gram = dense(block.T @ block)
    values, vectors = np.linalg.eigh(gram / np.sqrt(np.outer(np.diag(gram), np.diag(gram))))
    shares = np.square(vectors[:, values < _NEARLY_DEPENDENT]).sum(axis=1)
    dependent = shares > 1e-2 * shares.max(initial=0.0)
    named = [
        names[j]
        for j in (columns[dependent] if dependent.any() else columns).tolist()
        if j < len(names)
    ]
    listed = ", ".join(map(repr, named[:8])) + ", ..." * (len(named) > 8)
    if dependent.any():
        return f"the columns {listed} are too close to linearly dependent for double precision"
    return f"rounding error is too large among the columns {listed}"
