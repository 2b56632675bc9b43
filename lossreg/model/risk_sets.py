"""Minus the log of Cox's partial likelihood, with case weights as R's ``coxph`` takes them.

Each event is a draw from the rows at risk: those of its stratum with ``start < time <= stop``. With
E the total of ``weight * exp(f)`` over the d events at that time, and O that over the other rows,
draw l of them has the denominator ``O + (1 - l / d) * E`` by Efron's method, and ``O + E`` by
Breslow's. It counts with the mean weight of those events.

The event times are numbered stratum by stratum, so each row is at risk over one range of them.
risk_sums.pxi sums over such ranges.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Indices, Mask, Table, Vector, dense, slices
from lossreg.cvx import Expression, cp
from lossreg.data.times import EVENT, START, STOP, STRATUM
from lossreg.model.bound_loss import Coupling, Recession
from lossreg.model.coupled import RiskSums
from lossreg.model.joint import CoupledLoss
from lossreg.model.ranges import Ranges

# Copies of so many columns, or tables of so many entries, stay in the cache.
_COLUMNS_AT_ONCE, _ENTRIES_AT_ONCE = 32, 2**15
_MONOTONE = (
    "the partial likelihood is monotone, since the events are separable from the rows at risk"
)


class Draws(NamedTuple):
    time: Indices  # The number of its event time.
    removed: Vector  # The share of E that its denominator lacks.
    weight: Vector


class EventTimes(NamedTuple):
    """The distinct times with an event in each stratum, and each row's range among them."""

    times: Vector
    strata: Indices
    first: Indices
    last: Indices  # It is -1 for a row that is never at risk.

    @classmethod
    def of(cls, y: Table) -> "EventTimes":
        distinct, keys = np.unique(np.append(y[:, START], y[:, STOP]), return_inverse=True)
        if y[:, STRATUM].any():
            keys += len(distinct) * np.tile(y[:, STRATUM].astype(np.intp), 2)
            keys = np.unique(keys, return_inverse=True)[1]
        starts, stops = keys.reshape(2, -1)
        events = np.flatnonzero(y[:, EVENT])
        example = np.full(keys.max() + 1, -1)  # For each time in each stratum, an event then.
        example[stops[events]] = events
        so_far = np.cumsum((example >= 0).astype(np.intp))
        first = so_far[starts]
        last = so_far[stops] - 1
        last[last < first] = -1
        rows = example[example >= 0]
        return cls(y[rows, STOP], y[rows, STRATUM].astype(np.intp), first, last)


@dataclass(frozen=True, eq=False)
class PartialLikelihood(CoupledLoss):
    """Measured from ``saturated``, the loss if each event had all the risk of its time."""

    y: Table
    weight: Vector
    offset: Any
    is_efron: bool

    @cached_property
    def event_times(self) -> EventTimes:
        return EventTimes.of(self.y)

    @property
    def times(self) -> Vector:
        return self.event_times.times

    @property
    def last_time(self) -> Indices:
        return self.event_times.last

    @cached_property
    def is_nested(self) -> bool:
        """Whether each risk set holds all later ones."""
        return not self.event_times.first[self.last_time >= 0].any()

    @cached_property
    def is_event(self) -> Mask:
        return self.y[:, EVENT] > 0

    @cached_property
    def events(self) -> Vector:
        return self.weight * self.is_event

    @cached_property
    def draws(self) -> Draws:
        counts = np.bincount(self.last_time[self.is_event])
        if not self.is_efron:  # Tied events share one denominator.
            counts = np.ones_like(counts)
        time = np.repeat(np.arange(len(counts)), counts)
        earlier = np.arange(len(time)) - (np.cumsum(counts) - counts)[time]
        return Draws(time, earlier / counts[time], (self._event_weights / counts)[time])

    @cached_property
    def first_draws(self) -> Indices:
        return np.flatnonzero(self.draws.removed == 0)

    @cached_property
    def saturated(self) -> float:
        draws = self.draws
        return float(draws.weight @ np.log(self._event_weights[draws.time] * (1 - draws.removed)))

    def sums(self) -> RiskSums:
        """A new object each time, since it holds the risks of one point."""
        first_draws = np.append(self.first_draws, len(self.draws.time))
        offset = np.broadcast_to(self.offset, self.weight.shape)
        nodes, left, right, _ = self._ranges
        kept = 1 - self.draws.removed
        return RiskSums(nodes, left, right, first_draws, kept, self.weight, offset)

    def value(self, f: Vector) -> float:
        return float(self.values(f[None, :])[0])

    def values(self, fits: Table) -> Vector:
        """For each row of fitted values."""
        sums = self.sums()
        totals = np.empty(len(fits))
        for part in slices(len(fits), _ENTRIES_AT_ONCE // len(self.y)):
            denominators, levels = sums.evaluate(fits[part])
            totals[part] = np.log(denominators) @ self.draws.weight + levels @ self._event_weights
        return totals - fits @ self.events - np.sum(self.offset * self.events) - self.saturated

    def derivatives(self, f: Vector) -> tuple[Vector, Vector]:
        expected = self.coupling(f).expected_events()
        # A stratum's totals are equal, but for the rounding error of long sums that its rows share.
        strata = self.y[:, STRATUM].astype(np.intp)
        totals = np.bincount(strata, self.events)
        errors = np.bincount(strata, expected - self.events) / np.where(totals > 0, totals, 1.0)
        expected -= expected * errors[strata]
        return expected - self.events, expected

    def coupling(self, f: Vector) -> "WithinRiskSets":
        sums = self.sums()
        return WithinRiskSets(sums, self.draws.weight, sums.evaluate(f[None, :])[0][0])

    def log_hazards(self, f: Vector) -> Vector:
        """The log of its stratum's cumulative hazard at each of ``times``, where f is 0."""
        (denominators,), (levels,) = self.sums().evaluate(f[None, :])
        logs = np.log(np.add.reduceat(self.draws.weight / denominators, self.first_draws)) - levels
        by_stratum = np.split(logs, 1 + np.flatnonzero(np.diff(self.event_times.strata)))
        return np.concatenate([np.logaddexp.accumulate(each) for each in by_stratum])

    def row_scores(self, f: Vector, X: Table) -> Table:
        """Minus each row's weighted score residuals. They sum to the gradient of the loss."""
        risk_sets = self.coupling(f)
        means = risk_sets.means(X.T)
        ties = np.bincount(self.draws.time)
        at_own_time = (np.add.reduceat(means, self.first_draws, axis=1) / ties)[:, self.last_time]
        expected = np.array([risk_sets.expected_events(each) for each in means])
        observed = self.events * (X.T - at_own_time)
        return (risk_sets.expected_events() * X.T - expected - observed).T

    def expr(self, f: Expression) -> Expression:
        """Variables bound the logs of the totals, so that the program is linear in the rows."""
        if not f.variables():
            return cp.Constant(self.value(f.value))
        f = f + self.offset
        draws = self.draws
        totals, place, limits = self._ranges.log_totals(f + np.log(self.weight))
        logs = cp.Variable(len(draws.time))
        of_events = totals[place[len(self.times) + draws.time]]
        shares = cp.exp(of_events + np.log1p(-draws.removed) - logs)
        used = np.flatnonzero(place[draws.time] >= 0)
        if len(used):
            spread = sp.eye_array(len(draws.time), format="csc")[:, used]
            shares = shares + spread @ cp.exp(totals[place[draws.time[used]]] - logs[used])
        bounds = cp.transforms.indicator([*limits, shares <= 1], err_tol=np.inf)
        return draws.weight @ logs - self.events @ f - self.saturated + bounds

    @cached_property
    def recession(self) -> Recession:
        """The loss falls for ever where no row at risk gains on an event, and some row loses.

        The events of one time must move alike, so one of them leads. Each range has a variable
        that is at most the moves of its times' leaders, and at least those of its rows.
        """
        events = np.flatnonzero(self.is_event)
        leaders = np.empty(len(self.times), np.intp)
        leaders[self.last_time[events]] = events
        greater, lesser, further = self._ranges.below_leaves(np.tile(leaders, 2))
        identity = sp.eye_array(len(self.y) + len(self._ranges.left), format="csr")
        gains = (
            identity[np.append(greater, leaders[self.last_time[events]])]
            - identity[np.append(lesser, events)]
        )
        return Recession(gains, np.arange(gains.shape[0]) < len(greater), _MONOTONE, further)

    @cached_property
    def _ranges(self) -> Ranges:
        return Ranges.of(self.event_times.first, self.last_time, self.is_event, len(self.times))

    @cached_property
    def _event_weights(self) -> Vector:
        """At each time. NumPy adds them pairwise, so that ties cost no digits."""
        events = np.flatnonzero(self.is_event)
        events = events[np.argsort(self.last_time[events])]
        starts = np.flatnonzero(np.diff(self.last_time[events], prepend=-1))
        return np.add.reduceat(self.weight[events], starts)


@dataclass(frozen=True, eq=False)
class WithinRiskSets(Coupling):
    """The weighted sum, over the draws, of the outer products of the rows' chances."""

    sums: RiskSums
    draw_weights: Vector
    denominators: Vector

    def means(self, values: Table) -> Table:
        """For each row of the table, its mean in each draw, weighted by the rows' chances."""
        return self.sums.by_draw(values) / self.denominators

    def expected_events(self, factors: Any = 1.0) -> Vector:
        """For each row, the weighted sum of its chances, each times the factor of its draw."""
        return self.sums.by_row(factors * self.draw_weights / self.denominators)

    def times(self, direction: Vector) -> Vector:
        return self.expected_events(self.means(direction[None, :])[0])

    def products(self, design: Any, index: Any) -> Table:
        entries = np.arange(design.shape[1])[index]
        means = np.empty((len(entries), len(self.denominators)))
        for part in slices(len(entries), _COLUMNS_AT_ONCE):
            means[part] = self.means(dense(design.columns(entries[part])).T)
        means *= np.sqrt(self.draw_weights)
        return means @ means.T
