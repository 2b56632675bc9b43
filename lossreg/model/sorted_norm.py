"""The sorted L1 norm of SLOPE (Bogdan, van den Berg, Sabatti, Su and Candès, 2015)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Indices, Mask, Matrix, Table, Vector, clip
from lossreg.cvx import Expression, cp
from lossreg.model.envelope import MoreauEnvelope
from lossreg.model.norms import LEVEL, Norm

_ROUNDING = 1e-13  # In a weighted size, relative to the greatest.


@dataclass(frozen=True, eq=False)
class SortedNorm(Norm):
    """The sum of ``sequence[j]`` times the j-th greatest ``weights * |coef|``."""

    sequence: Vector  # It falls from 1, and is at least as long as there are positive weights.

    def value(self, coef: Vector) -> float:
        heights = np.sort((self.weights * np.abs(coef))[self.covered & (coef != 0)])[::-1]
        return float(heights @ self.sequence[: len(heights)])

    def gauge(self, v: Vector) -> float:
        sums = np.cumsum(np.sort(np.abs(self._over_weights(v))[self.covered])[::-1])
        return float(np.max(sums / np.cumsum(self.sequence[: len(sums)]), initial=0.0))

    def subdifferential(self, coef: Vector) -> tuple[Vector, Vector]:
        """An entry may have any value of the sequence at the ranks of its cluster."""
        order, heights = self._sorted(coef)
        is_first = np.diff(heights, prepend=np.inf) < -LEVEL * heights
        starts = np.flatnonzero(is_first)
        cluster = np.cumsum(is_first) - 1
        most, least = np.zeros((2, len(coef)))
        most[order] = self.sequence[starts][cluster]
        least[order] = self.sequence[np.append(starts[1:], len(order))[cluster] - 1]
        low, high = np.where(coef > 0, least, -most), np.where(coef < 0, -least, most)
        return self.weights * low, self.weights * high

    def subgradient(self, coef: Vector) -> Vector:
        return self.with_ranks_taken(coef, np.zeros(len(coef)))

    def with_ranks_taken(self, coef: Vector, share: Vector) -> Vector:
        order, _ = self._sorted(coef)
        by_rank = np.zeros(len(coef))
        by_rank[order] = self.sequence[: len(order)]
        return np.where(coef != 0, np.sign(coef) * self.weights * by_rank, share)

    def completed(self, coef: Vector, share: Vector, is_open: Mask, most: Vector) -> Vector:
        """From the greatest coefficient down, each takes all that the dual norm's ball leaves.

        An entry without a ``most`` is at a floor, so it keeps at least its share.
        """
        order, _ = self._sorted(coef)
        order = order[coef[order] != 0]
        sizes = np.abs(self._over_weights(np.where(is_open & np.isfinite(most), 0.0, share)))[order]
        limits = np.abs(self._over_weights(most))[order]
        totals = np.cumsum(self.sequence[: len(order)])
        for k in np.flatnonzero(is_open[order]):
            sizes[k] = 0.0
            others = np.append(0.0, np.cumsum(np.sort(sizes)[:0:-1]))
            sizes[k] = clip(np.min(totals - others), 0.0, limits[k])
        share = share.copy()
        share[order] = np.sign(coef[order]) * self.weights[order] * sizes
        return share

    def with_exact_ties(self, coefs: Table) -> Table:
        used = np.flatnonzero(self.covered & coefs.any(axis=0))
        heights = self.weights[used] * np.abs(coefs[:, used])
        order = np.argsort(-heights, axis=1)
        ranked = np.take_along_axis(heights, order, axis=1)
        is_first = np.diff(ranked, axis=1, prepend=np.inf) < -_ROUNDING * ranked[:, :1]
        firsts = np.maximum.accumulate(is_first * np.arange(len(used)), axis=1)
        levels = np.empty(heights.shape)
        np.put_along_axis(levels, order, np.take_along_axis(ranked, firsts, axis=1), axis=1)
        tied = np.sign(coefs[:, used]) * levels / self.weights[used]
        coefs = coefs.copy()
        coefs[:, used] = np.where(levels == heights, coefs[:, used], tied)
        return coefs

    def face(self, coef: Vector, reach: float) -> Matrix:
        order, heights = self._sorted(coef)
        is_zero = np.abs(coef[order]) <= reach
        tied = np.flatnonzero((-np.diff(heights) <= reach * self.weights[order[1:]]) & ~is_zero[1:])
        # Equal values are on a kink only if the sequence falls within their cluster.
        cluster = np.cumsum(np.diff(tied, prepend=-2) > 1) - 1
        falls = np.bincount(cluster, self.sequence[tied] - self.sequence[tied + 1]) > 0
        tied = tied[falls[cluster]]
        rows = [self._ties(coef, order[tied], order[tied + 1]), self._zeros(order[is_zero])]
        return sp.vstack(rows, format="csr")

    def expr(self, coef: Expression) -> Expression:
        used = np.flatnonzero(self.weights)
        size = self.weights.max()
        if size == 0:
            return cp.Constant(0.0)
        heights = cp.abs(cp.multiply(self.weights[used] / size, coef[used]))
        return size * cp.dotsort(heights, self.sequence[: len(used)])

    @cached_property
    def metric(self) -> Any:
        """The proximal point is an isotonic regression only where the weights are all alike."""
        ratios = self._over_weights(np.full(len(self.weights), self.weights.max()))
        return np.where(self.covered, ratios**2, 1.0)

    def envelope(self, z: Vector, u: Vector, step: Any) -> MoreauEnvelope:
        """``step`` is a multiple of ``metric``. Each cluster of the proximal point moves as one."""
        from scipy.optimize import isotonic_regression

        slope, curvature, coupling = np.zeros((3, len(z)))
        group = np.zeros(len(z), np.intp)
        pinned_at = np.full(len(z), np.nan)
        x = z + step * u
        order, heights = self._sorted(x)
        if not len(order):
            return MoreauEnvelope(slope, curvature, pinned_at)
        weights = self.weights[order]
        sequence = self.sequence[: len(order)]
        width = (step * self.weights**2)[order[0]]
        found = isotonic_regression(heights - width * sequence, increasing=False)
        starts = found.blocks[:-1]
        sizes = np.diff(found.blocks)
        is_zero = found.x <= 0

        def mean(values: Vector) -> Vector:
            return np.repeat(np.add.reduceat(values, starts) / sizes, sizes)

        # Heights are measured from their cluster's first, so that nothing cancels for a small step.
        depths = heights - np.repeat(heights[starts], sizes)
        within = np.where(
            is_zero, heights / width, mean(sequence) + (depths - mean(depths)) / width
        )
        signed = np.sign(x[order]) * weights
        counts = np.repeat(sizes, sizes)
        is_tied = ~is_zero & (counts > 1)
        slope[order] = signed * within
        curvature[order] = (is_zero | is_tied) * weights**2 / width
        coupling[order] = is_tied * signed / np.sqrt(width * counts)
        group[order] = np.repeat(np.arange(len(sizes)), sizes)
        pinned_at[order[is_zero]] = 0.0
        return MoreauEnvelope(slope, curvature, pinned_at, coupling, group)

    def _sorted(self, coef: Vector) -> tuple[Indices, Vector]:
        """The covered entries from the greatest ``weights * |coef|`` down, and those values."""
        used = np.flatnonzero(self.weights)
        heights = (self.weights * np.abs(coef))[used]
        order = np.argsort(-heights)
        return used[order], heights[order]
