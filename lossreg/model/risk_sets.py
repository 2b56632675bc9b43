"""Minus the log of Cox's partial likelihood, with case weights as R's ``coxph`` takes them.

Each event is a draw from the rows at risk. With S the total of ``weight * exp(f)`` over those rows,
and E the total over the d events at that time, draw l of them has the denominator ``S - l / d * E``
by Efron's method, and S by Breslow's. It counts with the mean weight of those events. After one
sort, all totals are cumulative sums.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Indices, Mask, Table, Vector, dense, slices
from lossreg.cvx import Expression, cp
from lossreg.model.bound_loss import Coupling, Recession
from lossreg.model.joint import CoupledLoss

_WIDEST = 300.0  # The range of f that shares one scale. The totals then cannot underflow.
_NO_STEPS = np.empty(0, np.intp)
_COLUMNS_AT_ONCE = 32  # Their copies stay in the cache.
_MONOTONE = (
    "the partial likelihood is monotone, since the events are separable from the rows at risk"
)


class Draws(NamedTuple):
    time: Indices  # The number of its event time.
    removed: Vector  # The share of E that its denominator lacks.
    weight: Vector


class TotalsByTime(NamedTuple):
    """Sums over some rows at each event time. NumPy adds pairwise, so ties cost no digits."""

    rows: Indices
    starts: Indices

    @classmethod
    def of(cls, time: Indices, is_counted: Mask) -> "TotalsByTime":
        rows = np.flatnonzero(is_counted)
        rows = rows[np.argsort(time[rows], kind="stable")]
        return cls(rows, np.flatnonzero(np.diff(time[rows], prepend=-1)))

    def __call__(self, values: Table) -> Table:
        return np.add.reduceat(values.take(self.rows, axis=-1), self.starts, axis=-1)


class Scales(NamedTuple):
    """At each event time, risks are divided by ``exp(levels)``.

    The level falls with the greatest f that is still at risk, in steps that are nearly always none.
    """

    levels: Vector
    steps: Indices  # The times whose level is below the one before.

    def total_so_far(self, values: Table) -> Table:
        """At each time, the sum of the values up to it, converted as reciprocals of risks are."""
        totals = np.cumsum(values, axis=-1)
        for step in self.steps.tolist():
            earlier = totals[..., step - 1, None] * self._ratio(step)
            totals[..., step:] = earlier + np.cumsum(values[..., step:], axis=-1)
        return totals

    def total_to_come(self, values: Table) -> Table:
        """At each time, the sum of the risks from it on."""
        backwards = Scales(self.levels[::-1], len(self.levels) - self.steps[::-1])
        return backwards.total_so_far(values[..., ::-1])[..., ::-1]

    def _ratio(self, step: int) -> float:
        return float(np.exp(-abs(self.levels[step] - self.levels[step - 1])))


@dataclass(frozen=True, eq=False)
class PartialLikelihood(CoupledLoss):
    """Measured from ``saturated``, its infimum over all f."""

    y: Table
    weight: Vector
    offset: Any
    is_efron: bool

    @cached_property
    def times(self) -> Vector:
        """Those with an event, in order."""
        return np.unique(self.y[self._is_event, 0])

    @cached_property
    def saturated(self) -> float:
        draws = self._draws
        return float(draws.weight @ np.log(self._event_weights[draws.time] * (1 - draws.removed)))

    def value(self, f: Vector) -> float:
        f = f + self.offset
        return (
            float(self._draws.weight @ self._log_denominators(f) - self._events @ f)
            - self.saturated
        )

    def derivatives(self, f: Vector) -> tuple[Vector, Vector]:
        risks, denominators, scales = self._risks(f + self.offset)
        diagonal = risks * self._by_row(self._draws.weight / denominators, scales)
        # Both totals are equal, but for the rounding error of long sums that all rows share.
        diagonal *= self._events.sum() / diagonal.sum()
        return diagonal - self._events, diagonal

    def coupling(self, f: Vector) -> "WithinRiskSets":
        return WithinRiskSets(self, *self._risks(f + self.offset))

    def log_hazards(self, f: Vector) -> Vector:
        """The log of Breslow's cumulative hazard at each of ``times``, for a row with f = 0."""
        log_totals = self._log_denominators(f + self.offset)[self._first_draws]
        return np.logaddexp.accumulate(np.log(self._event_weights) - log_totals)

    def expr(self, f: Expression) -> Expression:
        """Variables bound the logs of the totals, so that the program is linear in the rows."""
        f, draws, count = f + self.offset, self._draws, len(self.times)
        if not f.variables():
            return cp.Constant(self.value(f.value - self.offset))
        logs, of_events, of_others = (
            cp.Variable(len(draws.time)),
            cp.Variable(count),
            cp.Variable(count),
        )
        events, censored = (
            np.flatnonzero((self._block >= 0) & (self._is_event == k)) for k in (True, False)
        )

        def totals(rows: Indices, log_total: Expression) -> Expression:
            terms = cp.exp(f[rows] + np.log(self.weight[rows]) - log_total[self._block[rows]])
            return sp.eye_array(count, format="csc")[:, self._block[rows]] @ terms

        others = totals(censored, of_others) if len(censored) else cp.Constant(np.zeros(count))
        if count > 1:
            later = cp.exp(logs[self._first_draws[1:]] - of_others[:-1])
            others = others + sp.eye_array(count, count - 1, format="csc") @ later
        has_others = (draws.time < count - 1) | np.any(self._block[censored] == count - 1)
        shares = cp.exp(of_events[draws.time] + np.log1p(-draws.removed) - logs)
        if len(used := np.flatnonzero(has_others)):
            spread = sp.eye_array(len(has_others), format="csc")[:, used]
            shares = shares + spread @ cp.exp(of_others[draws.time[used]] - logs[used])
        limits = [totals(events, of_events) <= 1, others <= 1, shares <= 1]
        return (
            draws.weight @ logs
            - self._events @ f
            - self.saturated
            + cp.transforms.indicator(limits, err_tol=np.inf)
        )

    @cached_property
    def recession(self) -> Recession:
        """The loss falls for ever where no row at risk gains on an event, and some row loses.

        It is enough to compare each row with one event of its own time, and that with the next.
        """
        leader = np.empty(len(self.times), np.intp)
        leader[self._block[self._is_event]] = np.flatnonzero(self._is_event)
        rows = np.flatnonzero(self._block >= 0)
        identity = sp.eye_array(len(self.y), format="csr")
        gains = (
            identity[np.append(leader[self._block[rows]], leader[:-1])]
            - identity[np.append(rows, leader[1:])]
        )
        strict = np.append(~self._is_event[rows], np.ones(len(leader) - 1, bool))
        return Recession(gains, strict, _MONOTONE)

    def by_draw(self, values: Table, scales: Scales) -> Table:
        """The denominators, with these values, or each row of them, in place of the risks."""
        at_risk = scales.total_to_come(self._at_time(values)).take(self._draws.time, axis=-1)
        if not self._draws.removed.any():
            return at_risk
        of_events = self._events_at_time(values).take(self._draws.time, axis=-1)
        return at_risk - self._draws.removed * of_events

    def _by_row(self, values: Vector, scales: Scales) -> Vector:
        """The adjoint of ``by_draw``."""
        so_far = np.append(scales.total_so_far(np.add.reduceat(values, self._first_draws)), 0.0)
        removed = np.add.reduceat(self._draws.removed * values, self._first_draws)
        return so_far[self._block] - self._is_event * removed[self._block]

    def _risks(self, f: Vector) -> tuple[Vector, Vector, Scales]:
        """The rows' risks and the draws' denominators. ``f`` includes the offset."""
        top = f.max()
        if top - f.min() < _WIDEST:
            scales, own = Scales(np.full(len(self.times), top), _NO_STEPS), top
        else:
            tops = np.maximum.reduceat(f[self._at_time.rows], self._at_time.starts)
            tops = np.maximum.accumulate(tops[::-1])[::-1]
            levels = tops[0] - _WIDEST * np.floor((tops[0] - tops) / _WIDEST)
            levels = np.maximum(levels, tops)  # Rounding matters where f is huge.
            scales = Scales(levels, 1 + np.flatnonzero(np.diff(levels)))
            own = np.append(levels, np.inf)[self._block]
        risks = self.weight * np.exp(f - own)
        return risks, self.by_draw(risks, scales), scales

    def _log_denominators(self, f: Vector) -> Vector:
        _, denominators, scales = self._risks(f)
        return scales.levels[self._draws.time] + np.log(denominators)

    @cached_property
    def _is_event(self) -> Any:
        return self.y[:, 1] > 0

    @cached_property
    def _events(self) -> Vector:
        return self.weight * self._is_event

    @cached_property
    def _block(self) -> Indices:
        """The last event time at which each row is at risk, or -1."""
        return np.searchsorted(self.times, self.y[:, 0], side="right") - 1

    @cached_property
    def _ranks(self) -> Indices:
        """Counted from the row that stays at risk the longest."""
        return np.argsort(np.lexsort((self._is_event, -self._block)))

    @cached_property
    def _first_draws(self) -> Indices:
        return np.flatnonzero(self._draws.removed == 0)

    @cached_property
    def _at_time(self) -> TotalsByTime:
        return TotalsByTime.of(self._block, self._block >= 0)

    @cached_property
    def _events_at_time(self) -> TotalsByTime:
        return TotalsByTime.of(self._block, self._is_event)

    @cached_property
    def _event_weights(self) -> Vector:
        return self._events_at_time(self.weight)

    @cached_property
    def _draws(self) -> Draws:
        counts = np.bincount(self._block[self._is_event]) ** self.is_efron
        time = np.repeat(np.arange(len(counts)), counts)
        earlier = np.arange(len(time)) - (np.cumsum(counts) - counts)[time]
        return Draws(time, earlier / counts[time], (self._event_weights / counts)[time])


@dataclass(frozen=True, eq=False)
class WithinRiskSets(Coupling):
    """The weighted sum, over the draws, of the outer products of the rows' chances."""

    loss: PartialLikelihood
    risks: Vector
    denominators: Vector
    scales: Scales

    def times(self, direction: Vector) -> Vector:
        means = self.loss.by_draw(self.risks * direction, self.scales) / self.denominators
        shares = self.loss._draws.weight * means / self.denominators
        return self.risks * self.loss._by_row(shares, self.scales)

    def recurrence(self, diagonal: Vector) -> tuple[Indices, Table]:
        """Each row's rank from the last time to the first, and factors r, a and b by rank.

        The Hessian is a sum of covariances over nested risk sets. By Welford's update of a
        covariance it is Z'Z, where row i of Z is ``a[i] * x[i] - b[i] * sum(r[:i] * x[:i])``. That
        is exact for Breslow's method. For Efron's, it takes tied events in the order of their rows.
        All times must share one scale.
        """
        ranks, (risks, own, earlier) = self.loss._ranks, (factors := np.zeros((3, len(diagonal))))
        risks[ranks], own[ranks] = self.risks, diagonal
        totals = np.maximum(np.cumsum(risks), np.finfo(float).tiny)
        own[0], own[1:] = 0.0, np.sqrt(own[1:] * (totals[:-1] / totals[1:]))
        earlier[1:] = own[1:] / totals[:-1]
        return ranks, factors

    def products(self, design: Any, index: Any) -> Table:
        entries = np.arange(design.shape[1])[index]
        means = np.empty((len(entries), len(self.denominators)))
        for part in slices(len(entries), _COLUMNS_AT_ONCE):
            columns = dense(design.columns(entries[part])).T
            means[part] = self.loss.by_draw(self.risks * columns, self.scales)
        means *= np.sqrt(self.loss._draws.weight) / self.denominators
        return means @ means.T
