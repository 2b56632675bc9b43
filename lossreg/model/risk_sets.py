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
        return np.unique(self.y[self.is_event, 0])

    @cached_property
    def saturated(self) -> float:
        draws = self.draws
        return float(draws.weight @ np.log(self._event_weights[draws.time] * (1 - draws.removed)))

    def value(self, f: Vector) -> float:
        f = f + self.offset
        return (
            float(self.draws.weight @ self._log_denominators(f) - self.events @ f) - self.saturated
        )

    def derivatives(self, f: Vector) -> tuple[Vector, Vector]:
        risks, denominators, scales = self._risks(f + self.offset)
        diagonal = risks * self._by_row(self.draws.weight / denominators, scales)
        # Both totals are equal, but for the rounding error of long sums that all rows share.
        diagonal *= self.events.sum() / diagonal.sum()
        return diagonal - self.events, diagonal

    def coupling(self, f: Vector) -> "WithinRiskSets":
        return WithinRiskSets(self, *self._risks(f + self.offset))

    def expr(self, f: Expression) -> Expression:
        """Variables bound the logs of the totals, so that the program is linear in the rows."""
        if not f.variables():
            return cp.Constant(self.value(f.value))
        f = f + self.offset
        draws = self.draws
        count = len(self.times)
        logs = cp.Variable(len(draws.time))
        of_events = cp.Variable(count)
        of_others = cp.Variable(count)
        events = np.flatnonzero(self.is_event)
        censored = np.flatnonzero((self.last_time >= 0) & ~self.is_event)

        def totals(rows: Indices, log_total: Expression) -> Expression:
            terms = cp.exp(f[rows] + np.log(self.weight[rows]) - log_total[self.last_time[rows]])
            return sp.eye_array(count, format="csc")[:, self.last_time[rows]] @ terms

        others = totals(censored, of_others) if len(censored) else cp.Constant(np.zeros(count))
        if count > 1:
            later = cp.exp(logs[self.first_draws[1:]] - of_others[:-1])
            others = others + sp.eye_array(count, count - 1, format="csc") @ later
        has_others = (draws.time < count - 1) | np.any(self.last_time[censored] == count - 1)
        shares = cp.exp(of_events[draws.time] + np.log1p(-draws.removed) - logs)
        used = np.flatnonzero(has_others)
        if len(used):
            spread = sp.eye_array(len(has_others), format="csc")[:, used]
            shares = shares + spread @ cp.exp(of_others[draws.time[used]] - logs[used])
        limits = [totals(events, of_events) <= 1, others <= 1, shares <= 1]
        return (
            draws.weight @ logs
            - self.events @ f
            - self.saturated
            + cp.transforms.indicator(limits, err_tol=np.inf)
        )

    @cached_property
    def recession(self) -> Recession:
        """The loss falls for ever where no row at risk gains on an event, and some row loses.

        It is enough to compare each row with one event of its own time, and that with the next.
        """
        leader = np.empty(len(self.times), np.intp)
        leader[self.last_time[self.is_event]] = np.flatnonzero(self.is_event)
        rows = np.flatnonzero(self.last_time >= 0)
        identity = sp.eye_array(len(self.y), format="csr")
        gains = (
            identity[np.append(leader[self.last_time[rows]], leader[:-1])]
            - identity[np.append(rows, leader[1:])]
        )
        strict = np.append(~self.is_event[rows], np.ones(len(leader) - 1, bool))
        return Recession(gains, strict, _MONOTONE)

    def by_draw(self, values: Table, scales: Scales) -> Table:
        """The denominators, with these values, or each row of them, in place of the risks."""
        at_risk = scales.total_to_come(self._at_time(values)).take(self.draws.time, axis=-1)
        if not self.draws.removed.any():
            return at_risk
        of_events = self._events_at_time(values).take(self.draws.time, axis=-1)
        return at_risk - self.draws.removed * of_events

    def _by_row(self, values: Vector, scales: Scales) -> Vector:
        """The adjoint of ``by_draw``."""
        so_far = np.append(scales.total_so_far(np.add.reduceat(values, self.first_draws)), 0.0)
        removed = np.add.reduceat(self.draws.removed * values, self.first_draws)
        return so_far[self.last_time] - np.where(self.is_event, removed[self.last_time], 0.0)

    def _risks(self, f: Vector) -> tuple[Vector, Vector, Scales]:
        """The rows' risks and the draws' denominators. ``f`` includes the offset."""
        top = f.max()
        if top - f.min() < _WIDEST:
            scales = Scales(np.full(len(self.times), top), _NO_STEPS)
            own = top
        else:
            tops = np.maximum.reduceat(f[self._at_time.rows], self._at_time.starts)
            tops = np.maximum.accumulate(tops[::-1])[::-1]
            levels = tops[0] - _WIDEST * np.floor((tops[0] - tops) / _WIDEST)
            levels = np.maximum(levels, tops)  # Rounding matters where f is huge.
            scales = Scales(levels, 1 + np.flatnonzero(np.diff(levels)))
            own = np.append(levels, np.inf)[self.last_time]
        risks = self.weight * np.exp(f - own)
        return risks, self.by_draw(risks, scales), scales

    def _log_denominators(self, f: Vector) -> Vector:
        _, denominators, scales = self._risks(f)
        return scales.levels[self.draws.time] + np.log(denominators)

    @cached_property
    def is_event(self) -> Any:
        return self.y[:, 1] > 0

    @cached_property
    def events(self) -> Vector:
        return self.weight * self.is_event

    @cached_property
    def last_time(self) -> Indices:
        """The last event time at which each row is at risk, or -1."""
        return np.searchsorted(self.times, self.y[:, 0], side="right") - 1

    @cached_property
    def first_draws(self) -> Indices:
        return np.flatnonzero(self.draws.removed == 0)

    @cached_property
    def _at_time(self) -> TotalsByTime:
        return TotalsByTime.of(self.last_time, self.last_time >= 0)

    @cached_property
    def _events_at_time(self) -> TotalsByTime:
        return TotalsByTime.of(self.last_time, self.is_event)

    @cached_property
    def _event_weights(self) -> Vector:
        return self._events_at_time(self.weight)

    @cached_property
    def draws(self) -> Draws:
        counts = np.bincount(self.last_time[self.is_event])
        if not self.is_efron:  # Tied events share one denominator.
            counts = np.ones_like(counts)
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
        shares = self.loss.draws.weight * means / self.denominators
        return self.risks * self.loss._by_row(shares, self.scales)

    def products(self, design: Any, index: Any) -> Table:
        entries = np.arange(design.shape[1])[index]
        means = np.empty((len(entries), len(self.denominators)))
        for part in slices(len(entries), _COLUMNS_AT_ONCE):
            columns = dense(design.columns(entries[part])).T
            means[part] = self.loss.by_draw(self.risks * columns, self.scales)
        means *= np.sqrt(self.loss.draws.weight) / self.denominators
        return means @ means.T
