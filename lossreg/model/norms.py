"""The parts of a penalty that tie coefficients together."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import EPS, Indices, Mask, Matrix, Table, Vector, clip
from lossreg.cvx import Expression, cp
from lossreg.model.envelope import MoreauEnvelope
from lossreg.model.separable import padded

LEVEL = 1e-10  # Values of ``weights * |coef|`` with this relative difference are tied.
_SECULAR_STEPS = 50  # Newton's method on the secular equation needs about five.


@dataclass(frozen=True, eq=False)
class Norm(ABC):
    """A norm of ``weights * coef``. Its conjugate is zero where ``gauge`` is at most 1."""

    weights: Vector

    @property
    def covered(self) -> Mask:
        return self.weights > 0

    @property
    def sparsifies(self) -> Mask:
        """The entries that it can hold at zero while others are not."""
        return self.covered

    def times(self, factor: float) -> Self:
        return replace(self, weights=factor * self.weights)

    def in_units(self, units: Vector) -> Self:
        return replace(self, weights=padded(self.weights, len(units)) * units)

    def take(self, index: Indices) -> Self:
        return replace(self, weights=self.weights[index])

    def _over_weights(self, v: Vector) -> Vector:
        return np.divide(v, self.weights, out=np.zeros(len(v)), where=self.covered)

    @property
    def metric(self) -> Any:
        """What multiplies the step of each entry in ``envelope``."""
        return 1.0

    def hessian(self, coef: Vector) -> Any:
        """On the face that ``coef`` is on."""
        return 0.0

    @abstractmethod
    def face(self, coef: Vector, reach: float) -> Matrix:
        """Sparse rows E, where ``E @ coef = 0`` holds its kinks that are within ``reach``."""

    def _zeros(self, entries: Indices) -> Matrix:
        return sp.eye_array(len(self.weights), format="csr")[entries]

    def _ties(self, coef: Vector, first: Indices, second: Indices) -> Matrix:
        """The equations that keep ``weights * |coef|`` equal within pairs of entries."""
        signed = self.weights * np.sign(coef)
        size = np.maximum(self.weights[first], self.weights[second])
        values = np.column_stack([signed[first] / size, -signed[second] / size]).ravel()
        places = np.column_stack([first, second]).ravel()
        starts = 2 * np.arange(len(first) + 1)
        return sp.csr_array((values, places, starts), shape=(len(first), len(coef)))

    @abstractmethod
    def value(self, coef: Vector) -> float: ...

    @abstractmethod
    def gauge(self, v: Vector) -> float:
        """The dual norm of the covered entries of ``v``."""

    @abstractmethod
    def subdifferential(self, coef: Vector) -> tuple[Vector, Vector]:
        """Limits on each entry of the subgradients at ``coef``."""

    def subgradient(self, coef: Vector) -> Vector:
        """Any one. All have the same slope along the face that ``coef`` is on."""
        return clip(0.0, *self.subdifferential(coef))

    def nearest_subgradient(self, coef: Vector) -> Callable[[Vector], Vector]:
        """A function that takes a vector to the subgradients at ``coef``, or near to them."""
        low, high = self.subdifferential(coef)
        return lambda v: clip(v, low, high)

    def completed(self, coef: Vector, share: Vector, is_open: Mask, most: Vector) -> Vector:
        """Make a subgradient of ``share``, by raising its open entries to at most ``most`` in size.

        Only a norm whose entries compete for their ranks has anything to do.
        """
        return share

    def with_ranks_taken(self, coef: Vector, share: Vector) -> Vector:
        """The share, in which each nonzero entry of ``coef`` takes all that its rank allows.

        Only a norm whose entries compete for their ranks has anything to do.
        """
        return share

    def with_exact_ties(self, coefs: Table) -> Table:
        """Each row of the table, with the sizes that it ties up to rounding made exactly equal."""
        return coefs

    @abstractmethod
    def expr(self, coef: Expression) -> Expression: ...

    @abstractmethod
    def envelope(self, z: Vector, u: Vector, step: float) -> MoreauEnvelope: ...


@dataclass(frozen=True, eq=False)
class MaxNorm(Norm):
    """The greatest ``weights * |coef|``."""

    def value(self, coef: Vector) -> float:
        return float(np.max(self.weights * np.abs(coef)))

    def gauge(self, v: Vector) -> float:
        return float(np.abs(self._over_weights(v)).sum())

    @property
    def sparsifies(self) -> Mask:
        return np.zeros(len(self.weights), bool)

    def with_exact_ties(self, coefs: Table) -> Table:
        top = np.max(self.weights * np.abs(coefs), axis=1, keepdims=True)
        sizes = top / np.where(self.covered, self.weights, 1.0)
        return np.where(self.at_top(coefs), np.copysign(sizes, coefs), coefs)

    def at_top(self, coef: Vector) -> Mask:
        """The entries that attain the maximum, along the last axis."""
        heights = self.weights * np.abs(coef)
        return self.covered & (
            heights >= (1 - LEVEL) * heights.max(axis=-1, keepdims=True, initial=0)
        )

    def face(self, coef: Vector, reach: float) -> Matrix:
        if np.abs(coef[self.covered]).max(initial=0.0) <= reach:
            return self._zeros(np.flatnonzero(self.covered))
        below = self.value(coef) - self.weights * np.abs(coef)
        top = np.flatnonzero(self.covered & (below <= reach * self.weights))
        return self._ties(coef, top[:-1], top[1:])

    def subdifferential(self, coef: Vector) -> tuple[Vector, Vector]:
        reach = self.weights * self.at_top(coef)
        return -reach * (coef <= 0), reach * (coef >= 0)

    def subgradient(self, coef: Vector) -> Vector:
        is_first_at_top = np.arange(len(coef)) == np.argmax(self.weights * np.abs(coef))
        return is_first_at_top * self.weights * np.sign(coef)

    def expr(self, coef: Expression) -> Expression:
        used = np.flatnonzero(self.weights)
        size = self.weights.max()
        if size == 0:
            return cp.Constant(0.0)
        return size * cp.norm_inf(cp.multiply(self.weights[used] / size, coef[used]))

    def envelope(self, z: Vector, u: Vector, step: float) -> MoreauEnvelope:
        """The proximal point cuts ``weights * |x|`` off at a common level."""
        x = z + step * u
        if self.gauge(x) <= step:
            covered = self.covered
            return MoreauEnvelope(
                covered * x / step, covered / step, np.where(covered, 0.0, np.nan)
            )
        inverse = self._over_weights(np.ones(len(x)))
        height = self.weights * np.abs(x)
        order = np.argsort(-height)[: np.count_nonzero(height)]
        # Entries are measured from the maximum, so the slope's dual norm is 1 for any step.
        depth = height[order] - height[order[0]]
        mass = inverse[order] ** 2
        levels = (np.cumsum(depth * mass) - step) / np.cumsum(mass)
        count = np.count_nonzero(depth > levels)
        top = order[:count]
        slope, curvature, coupling = np.zeros((3, len(x)))
        signed = np.sign(x[top]) * inverse[top]
        slope[top] = signed * (depth[:count] - levels[count - 1]) / step
        curvature[top] = 1 / step
        coupling[top] = signed / np.sqrt(step * mass[:count].sum())
        group = np.zeros(len(x), dtype=np.intp)
        return MoreauEnvelope(slope, curvature, np.full(len(x), np.nan), coupling, group)


@dataclass(frozen=True, eq=False)
class GroupNorm(Norm):
    """The sum over groups of the Euclidean norm of ``weights * coef``."""

    group: Indices

    def in_units(self, units: Vector) -> Self:
        group = np.pad(self.group, (0, len(units) - len(self.group)))
        return replace(super().in_units(units), group=group)

    def take(self, index: Indices) -> Self:
        return replace(super().take(index), group=self.group[index])

    def value(self, coef: Vector) -> float:
        return float(self._lengths(self.weights * coef).sum())

    def gauge(self, v: Vector) -> float:
        return float(self._lengths(self._over_weights(v)).max())

    def hessian(self, coef: Vector) -> Table:
        length = self._lengths(self.weights * coef)[self.group]
        length = np.where(length > 0, length, np.inf)
        slope = self.weights**2 * coef / length
        within = self.group[:, None] == self.group
        return (np.diag(self.weights**2) - within * np.outer(slope, slope)) / length

    def hessian_root(self, coef: Vector, index: Indices) -> Table:
        """R, where ``R' R`` is the Hessian on these entries. None may be in a group of zeros."""
        length = self._lengths(self.weights * coef)[self.group]
        length = np.where(self.covered, length, np.inf)
        radial = self.weights * coef / np.where(length > 0, length, np.inf)
        rows = np.flatnonzero(self.covered & np.isin(self.group, self.group[index]) & (length > 0))
        within = self.group[rows, None] == self.group[index]
        across = (rows[:, None] == index) - within * np.outer(radial[rows], radial[index])
        return across * self.weights[index] / np.sqrt(length[index])

    def face(self, coef: Vector, reach: float) -> Matrix:
        is_zero = self._lengths(self.covered * coef)[self.group] <= reach
        return self._zeros(np.flatnonzero(self.covered & is_zero))

    def subdifferential(self, coef: Vector) -> tuple[Vector, Vector]:
        length = self._lengths(self.weights * coef)[self.group]
        slope = self.weights**2 * coef / np.where(length > 0, length, 1.0)
        return slope - self.weights * (length == 0), slope + self.weights * (length == 0)

    def remaining(self, subgradient: Vector, others: Mask) -> "GroupNorm":
        """A norm of the other entries, whose subgradients at zero can be added to this one."""
        room = np.sqrt(np.maximum(1 - self._lengths(self._over_weights(subgradient)) ** 2, 0.0))
        return replace(self, weights=others * self.weights * room[self.group])

    def nearest_subgradient(self, coef: Vector) -> Callable[[Vector], Vector]:
        """A group of zeros is scaled into its ball, which projects it in the weights' metric."""
        low, high = self.subdifferential(coef)
        inverse = self._over_weights(np.where(low < high, 1.0, 0.0))

        def nearest(v: Vector) -> Vector:
            excess = np.maximum(self._lengths(inverse * v), 1.0)
            return np.where(low < high, v / excess[self.group], low)

        return nearest

    def expr(self, coef: Expression) -> Expression:
        """One vectorized atom for all the groups of each size."""
        used = np.flatnonzero(self.weights)
        used = used[np.argsort(self.group[used], kind="stable")]
        counts = np.bincount(self.group[used])[self.group[used]]
        total = cp.Constant(0.0)
        for count in np.unique(counts).tolist():
            members = used[counts == count].reshape(-1, count)
            size = self.weights[members].max(axis=1)
            block = cp.reshape(coef[members.ravel()], members.shape, order="C")
            block = cp.multiply(self.weights[members] / size[:, None], block)
            total += size @ (cp.abs(block[:, 0]) if count == 1 else cp.norm(block, 2, axis=1))
        return total

    def envelope(self, z: Vector, u: Vector, step: float) -> MoreauEnvelope:
        """Solve the secular equation for ``radius``, each group's norm at the proximal point."""
        x = z + step * u
        live = (self._lengths(self._over_weights(x)) > step)[self.group] & self.covered
        dead = self.covered & ~live
        slope = dead * x / step
        curvature = dead / step
        coupling = np.zeros(len(x))
        _, group = np.unique(self.group[live], return_inverse=True)
        weights = self.weights[live]
        weighted = (self.weights * x)[live]
        radius = np.zeros(group.max(initial=-1) + 1)
        for _ in range(_SECULAR_STEPS):
            spread = radius[group] + step * weights**2
            reach = weighted / spread
            square = np.bincount(group, reach**2)
            rate = np.bincount(group, reach**2 / spread)
            if np.all(square < 1 + 8 * EPS):
                break
            radius = radius + square * (np.sqrt(square) - 1) / rate
        slope[live] = weights * reach
        curvature[live] = weights**2 / spread
        coupling[live] = weights * reach / (spread * np.sqrt(rate)[group])
        return MoreauEnvelope(slope, curvature, np.where(dead, 0.0, np.nan), coupling, self.group)

    def _lengths(self, v: Vector) -> Vector:
        return np.sqrt(np.bincount(self.group, v**2))
