"""Screening: solve on a strong set, and prove that the other columns meet the KKT conditions."""

import numpy as np

from lossreg.arrays import Mask, Table, Vector, clip
from lossreg.data.outputs import columns_of
from lossreg.model.problem import Problem
from lossreg.solvers.descent.blocks import Blocks, most_violating
from lossreg.solvers.descent.kernels.screen import Candidates, find_violators
from lossreg.solvers.kernels.lines import lines_of

# Spare blocks as a share of the active ones, since a larger model changes faster.
_SPARE_SHARE = 0.5


class Screen:
    """Holds the rows' multipliers at one point of the path, and the gradient on all of X there."""

    def __init__(self, problem: Problem, blocks: Blocks, theta: Vector, lam: float) -> None:
        self.problem, self.blocks = problem, blocks
        (X, places), region = columns_of(problem.design), problem.region
        penalty = blocks.fixed, blocks.varying, region.lower, region.upper
        self.candidates = Candidates(lines_of(X.T), places, *penalty, blocks.members, blocks.starts)
        # The blocks that violated the KKT conditions in the last check.
        self.violators = np.zeros(len(blocks.sizes), bool)
        self.lam, self.dual = lam, problem.loss.gradient(problem.fitted(theta))
        self.neg_gradient = -self.dual @ problem.design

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
        count, stretch = len(lambdas), np.concatenate([[self.lam], lambdas])
        found, points = np.full(len(in_strong_set), count), (stretch, duals)
        distances = self._distances(lambdas, duals)
        find_violators(self.candidates, in_strong_set, *points, distances, self.neg_gradient, found)
        self.violators, good = found < count, int(found.min())
        last = min(good, count - 1)
        self.lam, self.dual = lambdas[last], duals[last].copy()
        if last < count - 1:
            self.neg_gradient = -self.dual @ self.problem.design
        return good

    def _distances(self, lambdas: Vector, duals: Table) -> Vector:
        """Each row's greatest distance from its chord, or from the nearest end of that."""
        span = self.lam - lambdas[-1]
        shares = clip((lambdas - lambdas[-1]) / span, 0.0, 1.0) if span else 0 * lambdas
        away = duals - duals[-1] - shares[:, None] * (self.dual - duals[-1])
        return np.abs(away).max(axis=0)
