"""A penalty as blocks of coefficients that can move independently."""

import numpy as np

from lossreg.arrays import Indices, Mask, Table, Vector, ranges
from lossreg.model.norms import GroupNorm
from lossreg.model.problem import Problem
from lossreg.model.regularizer import Regularizer
from lossreg.solvers.descent.kernels.terms import Terms, kkt_ratios

_PROPORTIONAL = 1e-12


class Blocks:
    """Each group is a block, as is each other coefficient. A single intercept is in none.

    Groups that overlap in part form no blocks. Then ``overlap`` is set, and they are left out.
    """

    def __init__(self, problem: Problem) -> None:
        p = problem.size if problem.outputs else problem.width
        self.region, self.overlap = problem.region, False
        label, shape = np.arange(p), np.zeros(p)
        for norm in (*problem.fixed.norms, *problem.varying.norms):
            if isinstance(norm, GroupNorm):
                used = np.flatnonzero(norm.covered)
                _, first, group = np.unique(norm.group[used], True, True)
                leader, weights = used[first][group], norm.weights[used]
                self.overlap |= not _nested(label, shape, used, leader, weights)
                label[used], shape[used] = leader, weights
        self.fixed, self.varying = _table(problem.fixed), _table(problem.varying)
        self.members = np.argsort(label, kind="stable")
        self.starts = np.append(np.flatnonzero(np.diff(label[self.members], prepend=-1)), p)
        self.sizes = np.diff(self.starts)
        self.of_entry = np.empty(p, np.intp)
        self.of_entry[self.members] = np.repeat(np.arange(len(self.sizes)), self.sizes)

    def terms(self, lam: float) -> Terms:
        l1, l2, norm = table = lam * self.varying
        table += self.fixed
        return Terms(l1, l2, norm, self.region.lower, self.region.upper, self.members, self.starts)

    def kkt_ratios(self, terms: Terms, theta: Vector, neg_gradient: Vector) -> Vector:
        """Each block's KKT ratio. It is above 1 if the block should be nonzero."""
        ratios = np.empty(len(self.members))
        kkt_ratios(terms, theta, neg_gradient, ratios)
        return ratios[: len(self.sizes)]

    def entries(self, blocks: Indices) -> Indices:
        """The indices of the coefficients in these blocks, in their order."""
        return self.members[ranges(self.starts[blocks], self.sizes[blocks])]

    def spread(self, chosen: Mask) -> Mask:
        return chosen[self.of_entry]


def most_violating(ratios: Vector, least: float, count: int) -> Mask:
    """All nonzero blocks, and up to ``count`` others whose KKT ratio is above ``least``."""
    chosen = ratios == np.inf
    others = np.flatnonzero((ratios > least) & ~chosen)
    if len(others) > count:
        others = others[np.argpartition(-ratios[others], count)[:count]]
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


def _table(penalty: Regularizer) -> Table:
    """The weights of the L1, L2 and group terms, a row each."""
    l1, l2 = penalty.separable.l1, penalty.separable.l2
    return np.array([l1, l2, sum((each.weights for each in penalty.norms), 0 * l1)])
