"""Screening: solve on a strong set, and prove that the other columns meet the KKT conditions.

One product with X gives the gradient at the last of several points. The bound in ``chords`` then
clears most columns at the points between. Only the others are checked at every point.
"""

import numpy as np

from lossreg.arrays import Indices, Mask, Table, Vector
from lossreg.model.problem import Problem
from lossreg.solvers.descent.blocks import Blocks, most_violating
from lossreg.solvers.kernels.chords import chords_of, column_lengths, greatest_distance

# Spare blocks as a share of the active ones, since a larger model changes faster.
_SPARE_SHARE = 0.5
_SHARE_AT_ONCE = 0.1  # The share of the blocks whose columns are copied at once.


class Screen:
    """Holds the rows' multipliers at one point of the path, and the gradient on all of X there."""

    def __init__(self, problem: Problem, blocks: Blocks, theta: Vector, lam: float) -> None:
        self.problem, self.blocks = problem, blocks
        self.lengths = column_lengths(problem.design.rms, problem.loss.weight)
        self.zero = np.zeros(problem.size)
        self.has_groups = bool(problem.fixed.norms or problem.varying.norms)
        # The blocks that violated the KKT conditions in the last check.
        self.violators = np.zeros(len(blocks.sizes), bool)
        self._move(lam, problem.loss.gradient(problem.fitted(theta)))

    def choose(self, theta: Vector, lam: float, spare: int) -> Mask:
        """The strong set for ``lam``: the active blocks, and ``spare`` or more that are nearest to
        entering.
        """
        ratios = self.blocks.kkt_ratios(self.blocks.terms(lam), theta, self.neg_gradient)
        idle = ratios < np.inf
        ratios[self.violators & idle] += np.max(ratios[idle], initial=0.0) + 1
        return most_violating(ratios, 0.0, spare + int(_SPARE_SHARE * np.count_nonzero(~idle)))

    def check(self, lambdas: Vector, duals: Table, in_strong_set: Mask) -> int:
        """Count the leading points that meet the KKT conditions, and move on past them."""
        first = max(self.lam, lambdas[0])
        has_span = first > lambdas[-1]
        stretch = (
            np.append(first, lambdas),
            np.vstack([self.dual if has_span else duals[-1], duals]),
        )
        distance = greatest_distance(chords_of(self.problem.loss.weight, *stretch))
        doubtful = self._may_violate_kkt(first, distance) & has_span
        self._move(lambdas[-1], duals[-1])
        suspects = np.flatnonzero(
            (doubtful | self._may_violate_kkt(self.lam, distance)) & ~in_strong_set
        )
        self.violators[:], good = False, len(lambdas)
        turns = int(np.ceil(len(suspects) / (_SHARE_AT_ONCE * len(in_strong_set))))
        # They are dealt out, since the fullest columns may lie together. Outputs share a column.
        hands = suspects // self.problem.design.outputs % max(turns, 1)
        for hand in np.unique(hands):
            good = min(good, self._check_closely(suspects[hands == hand], lambdas, duals))
        if good < len(lambdas) - 1:
            self._move(lambdas[good], duals[good])
        return good

    def _move(self, lam: float, dual: Vector) -> None:
        self.lam, self.dual, self.neg_gradient = lam, dual.copy(), -dual @ self.problem.design

    def _may_violate_kkt(self, lam: float, distance: float) -> Mask:
        """The blocks that a gradient within these distances of the present one may activate."""
        neg_gradient = distance * self.lengths + np.abs(self.neg_gradient)
        if not self.has_groups:
            l1 = self.blocks.fixed[0] + lam * self.blocks.varying[0]
            return (neg_gradient > l1)[: len(self.blocks.sizes)]
        unbounded = self.blocks.terms(lam)._replace(upper=np.full(len(neg_gradient), np.inf))
        return self.blocks.kkt_ratios(unbounded, self.zero, neg_gradient) > 1

    def _check_closely(self, suspects: Indices, lambdas: Vector, duals: Table) -> int:
        """Only a block with a gradient beyond its L1 weight can violate its KKT condition."""
        blocks, entries = self.blocks, self.blocks.entries(suspects)
        neg_gradients = -duals @ self.problem.design.part(entries)
        l1 = blocks.fixed[0, entries] + np.outer(lambdas, blocks.varying[0, entries])
        owners = blocks.of_entry[entries]
        suspects = np.unique(owners[(np.abs(neg_gradients) > l1).any(axis=0)])
        if not len(suspects):
            return len(lambdas)
        violates = blocks.violations(suspects, lambdas, neg_gradients[:, np.isin(owners, suspects)])
        self.violators[suspects[violates.any(axis=0)]] = True
        return int(np.argmax(np.append(violates.any(axis=1), True)))
