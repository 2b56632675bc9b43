"""The ordinal loss, as a function of the fitted values alone: its minimum over the thresholds c.

A row of level k has ``softplus(f - c[k]) + softplus(c[k-1] - f) - log(1 - exp(c[k-1] - c[k]))``.
That is convex in f and c together, so its minimum over c is convex in f. The gradient is that at
the best c. With A the Hessian in c, and -B that between f and c, the Hessian is the rows' own
curvatures less ``B A^-1 B'``.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Indices, Table, Vector, dense
from lossreg.cvx import Expression, cp
from lossreg.model.bound_loss import Coupling, Recession
from lossreg.model.coupled import Thresholds
from lossreg.model.joint import CoupledLoss
from lossreg.model.sigmoid import LARGEST_EXPONENT


class _Point(NamedTuple):
    """The best thresholds, and each row's derivatives at its upper and at its lower one."""

    thresholds: Vector
    is_best: bool
    slopes: Table  # Their sizes.
    curvatures: Table


@dataclass(frozen=True, eq=False)
class CumulativeLogit(CoupledLoss):
    """``y`` numbers the levels. One without rows has no threshold of its own here."""

    y: Indices
    weight: Vector
    offset: Vector

    @cached_property
    def present(self) -> Indices:
        """The levels that have rows."""
        return np.flatnonzero(np.bincount(self.y))

    @cached_property
    def levels(self) -> Indices:
        """Each row's place among those."""
        return np.searchsorted(self.present, self.y)

    def value(self, f: Vector) -> float:
        cuts = padded(self._at(f).thresholds)
        losses = losses_between(cuts[self.levels], cuts[self.levels + 1], f + self.offset)
        return float(self.weight @ losses)

    def derivatives(self, f: Vector) -> tuple[Vector, Vector]:
        point = self._at(f)
        return point.slopes[0] - point.slopes[1], point.curvatures.sum(axis=0)

    def conjugate(self, u: Vector, near: Vector) -> float:
        return super().conjugate(u, near) if self._at(near).is_best else np.inf

    def coupling(self, f: Vector) -> "ThroughThresholds":
        point = self._at(f)
        between = self._by_threshold(point.curvatures)
        odds = _odds(point.thresholds)
        differences = np.diff(np.eye(len(point.thresholds)), axis=0)
        bends = self._level_weights[1:-1] * odds * (1 + odds)
        own = np.diag(between.sum(axis=0)) + differences.T @ (bends[:, None] * differences)
        return ThroughThresholds(between, own)

    def row_scores(self, f: Vector, X: Table) -> Table:
        """Each row's gradient in the coefficients of X, where the thresholds follow those."""
        followed = self.coupling(f).followed(X)
        return self.gradient(f)[:, None] * X + self.threshold_scores(f) @ followed

    def threshold_scores(self, f: Vector) -> sp.csr_array:
        """Each row's gradient in the thresholds."""
        point = self._at(f)
        odds = np.pad(_odds(point.thresholds), 1)[self.levels]
        sizes = point.slopes + self.weight * odds
        return self._by_threshold(sizes * [[-1.0], [1.0]])

    def solver(self) -> Thresholds:
        """A new object each time, since it holds the thresholds of one point."""
        return Thresholds(self.levels, self.weight, self.offset)

    def thresholds(self, f: Vector, level_count: int) -> Vector:
        """For all levels. One without rows has none of the probability."""
        cuts = padded(self._at(f).thresholds)
        return cuts[np.searchsorted(self.present, np.arange(level_count - 1), "right")]

    def expr(self, f: Expression) -> Expression:
        """The thresholds are variables of its own."""
        if not f.variables():
            return cp.Constant(self.value(f.value))
        f = f + self.offset
        cuts = cp.Variable(len(self.present) - 1, name="thresholds")
        below, above = self._with_upper, self._with_lower
        total = self.weight[below] @ cp.logistic(f[below] - cuts[self.levels[below]])
        total += self.weight[above] @ cp.logistic(cuts[self.levels[above] - 1] - f[above])
        if cuts.size > 1:
            total -= self._level_weights[1:-1] @ cp.log(1 - cp.exp(-cp.diff(cuts)))
        return total

    @cached_property
    def recession(self) -> Recession:
        """The loss falls for ever where thresholds can be moved along between the levels."""
        n = len(self.y)
        below, above = self._with_upper, self._with_lower
        identity = sp.eye_array(n + len(self.present) - 1, format="csr")
        greater = np.append(n + self.levels[below], above)
        lesser = np.append(below, n + self.levels[above] - 1)
        gains = identity[greater] - identity[lesser]
        further = partial(_midpoints, self.levels)
        return Recession(gains, np.ones(len(greater), bool), "the levels are separable", further)

    def _at(self, f: Vector) -> _Point:
        """The last result is kept, since a point's value and derivatives all need it."""
        key = f.tobytes()
        last_key, point = vars(self).get("_last_point", (None, None))
        if last_key != key:
            (thresholds,), (is_best,) = self.solver().best(f[None, :])
            cuts = padded(thresholds)
            shifted = f + self.offset
            excess = np.array([shifted - cuts[self.levels + 1], cuts[self.levels] - shifted])
            e = np.exp(np.clip(excess, -LARGEST_EXPONENT, LARGEST_EXPONENT))
            slopes = np.where(excess > -np.inf, self.weight * e / (1 + e), 0.0)
            point = _Point(thresholds, is_best, slopes, slopes / (1 + e))
            vars(self)["_last_point"] = key, point
        return point

    def _by_threshold(self, values: Table) -> sp.csr_array:
        """A column for each threshold, from each row's values at its upper and lower one."""
        n = len(self.y)
        columns = np.add.outer(self.levels, [0, 1]).ravel()
        parts = values[::-1].T.ravel(), columns, 2 * np.arange(n + 1)
        return sp.csr_array(parts, (n, len(self.present) + 1))[:, 1:-1]

    @cached_property
    def _level_weights(self) -> Vector:
        return np.bincount(self.levels, self.weight).astype(np.float64)

    @property
    def _with_upper(self) -> Indices:
        return np.flatnonzero(self.levels < len(self.present) - 1)

    @property
    def _with_lower(self) -> Indices:
        return np.flatnonzero(self.levels)


@dataclass(frozen=True, eq=False)
class ThroughThresholds(Coupling):
    """``B A^-1 B'``: what the thresholds take up of a move, by following it."""

    between: sp.csr_array  # B
    own: Table  # A

    def times(self, direction: Vector) -> Vector:
        return self.between @ self.followed(direction)

    def products(self, design: Any, index: Any) -> Table:
        sums = dense(self.between.T @ design.columns(index))
        return sums.T @ np.linalg.solve(self.own, sums)

    def followed(self, moves: Any) -> Any:
        """The move of the best thresholds, for a move of f or for each column of a matrix."""
        return np.linalg.solve(self.own, dense(self.between.T @ moves))


def _midpoints(levels: Indices, values: Vector) -> Vector:
    """Thresholds halfway between the greatest value of one level and the least of the next."""
    by_level = [values[levels == k] for k in range(levels.max() + 1)]
    return np.array([(lower.max() + upper.min()) / 2 for lower, upper in pairwise(by_level)])


def padded(thresholds: Table) -> Table:
    """With -inf and inf at the ends of the last axis, so that level k lies from k to k + 1."""
    end = np.full((*thresholds.shape[:-1], 1), np.inf)
    return np.concatenate([-end, thresholds, end], axis=-1)


def losses_between(lower: Table, upper: Table, f: Table) -> Table:
    """Minus the log of the chance that f plus logistic noise lies between two thresholds."""
    return _softplus(f - upper) + _softplus(lower - f) - np.log(-np.expm1(lower - upper))


def log_probabilities(thresholds: Vector, f: Vector) -> Table:
    """A column for each level. One that lies between equal thresholds has -inf."""
    cuts = padded(thresholds)
    has_room = cuts[:-1] < cuts[1:]
    logs = np.full((len(f), len(has_room)), -np.inf)
    logs[:, has_room] = -losses_between(cuts[:-1][has_room], cuts[1:][has_room], f[:, None])
    return logs


def threshold_names(classes: Any) -> list[str]:
    """Each is named by the two levels that it lies between."""
    return [f"{lower}|{upper}" for lower, upper in pairwise(classes)]


def _softplus(x: Table) -> Table:
    return np.log1p(np.exp(-np.abs(x))) + np.maximum(x, 0.0)


def _odds(thresholds: Vector) -> Vector:
    """For each inner level, minus the derivative of its last term in its width."""
    return 1 / np.expm1(np.minimum(np.diff(thresholds), LARGEST_EXPONENT))
