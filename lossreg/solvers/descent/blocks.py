"""A penalty as blocks of coefficients that can move independently."""

import numpy as np

from lossreg.arrays import Indices, Mask, Vector, ranges
from lossreg.model.norms import GroupNorm
from lossreg.model.problem import Problem
from lossreg.model.regularizer import Regularizer
from lossreg.solvers.descent.kernels.terms import Terms, kkt_violations

_PROPORTIONAL = 1e-12


class Blocks:
    """Each group is a block, as is each other coefficient. The intercept is in none.

    Groups that overlap in part form no blocks. Then ``overlap`` is set, and they are left out.
    """

    def __init__(self, problem: Problem) -> None:
        p, self.region, self.overlap = problem.width, problem.region, False
        label, shape = np.arange(p), np.zeros(p)
        for norm in (*problem.fixed.norms, *problem.varying.norms):
            if isinstance(norm, GroupNorm):
                used = np.flatnonzero(norm.covered)
                _, first, group = np.unique(norm.group[used], True, True)
                leader, weights = used[first][group], norm.weights[used]
                self.overlap |= not _nested(label, shape, used, leader, weights)
                label[used], shape[used] = leader, weights
        self.zeros = np.zeros(problem.size)
        self.members = np.argsort(label, kind="stable")
        self.starts = np.append(np.flatnonzero(np.diff(label[self.members], prepend=-1)), p)
        self.sizes = np.diff(self.starts)
        self.of_entry = np.empty(p, np.intp)
        self.of_entry[self.members] = np.repeat(np.arange(len(self.sizes)), self.sizes)

    def terms(self, penalty: Regularizer) -> Terms:
        l1, l2 = penalty.separable.l1, penalty.separable.l2
        norm = sum((each.weights for each in penalty.norms), self.zeros)
        return Terms(l1, l2, norm, self.region.lower, self.region.upper, self.members, self.starts)

    def kkt_violations(
        self, terms: Terms, theta: Vector, neg_gradient: Vector
    ) -> tuple[float, Vector]:
        """An estimate of the gap, and each block's KKT ratio: above 1 if it should move."""
        violations = np.empty(len(self.sizes))
        return kkt_violations(terms, theta, neg_gradient, violations), violations

    def entries(self, blocks: Indices) -> Indices:
        """The indices of the coefficients in these blocks, in their order."""
        return self.members[ranges(self.starts[blocks], self.sizes[blocks])]

    def spread(self, chosen: Mask) -> Mask:
        return chosen[self.of_entry]


def most_violating(violations: Vector, least: float, count: int) -> Mask:
    """All nonzero blocks, and up to ``count`` others whose KKT ratio is above ``least``."""
    chosen = violations == np.inf
    others = np.flatnonzero((violations > least) & ~chosen)
    if len(others) > count:
        others = others[np.argpartition(-violations[others], count)[:count]]
    chosen[others] = True
    return chosen


def _nested(label: Indices, shape: Vector, used: Indices, leader: Indices, weights: Vector) -> bool:
    """Whether each new group is apart from all earlier ones, or a multiple of one of them."""
    ratio = np.zeros(len(label))
    ratio[used] = shape[used] / weights
    known = shape[used] > 0
    same = np.array_equal(label[used[known]], leader[known])
    whole = np.count_nonzero(np.isin(label, leader[known])) == np.count_nonzero(known)
    return same and whole and np.allclose(ratio[used], ratio[leader], _PROPORTIONAL, 0.0)
