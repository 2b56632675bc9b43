"""Screening: points are solved on a pool of columns, and the others are proven to stay at zero.

One product with X gives the pull on every column at the end of a run of points. Along the run, a
pull differs from its chord by at most the column's length times the multipliers' distance from
their own chord. Only the columns that this does not clear are checked at every point.
"""

import numpy as np

from lossreg.arrays import Indices, Mask, Table, Vector
from lossreg.model.problem import Problem
from lossreg.model.restriction import restrict
from lossreg.solvers.descent.blocks import Blocks, most_strained

_SPARE_SHARE = 0.5  # Of the blocks in play: a larger model changes faster.
_SHARE_AT_ONCE = 0.1  # Of the blocks, for a copy of their columns.


class Screen:
    """It stands at one point, of which it knows the rows' multipliers and the pull on all of X."""

    def __init__(self, problem: Problem, blocks: Blocks, theta: Vector, lam: float) -> None:
        self.problem, self.blocks = problem, blocks
        self.needed = np.zeros(len(blocks.sizes), bool)  # The blocks that spoiled the last run.
        self._move(lam, problem.loss.gradient(problem.fitted(theta)))

    def choose(self, theta: Vector, lam: float, spare: int) -> Mask:
        """The blocks in play, and ``spare`` or more that are likeliest to be so by ``lam``."""
        terms = self.blocks.terms(self.problem.penalty(lam))
        strains = self.blocks.measure(terms, theta, self.pull)[1]
        idle = strains < np.inf
        strains[self.needed & idle] += np.max(strains[idle], initial=0.0) + 1
        return most_strained(strains, 0.0, spare + int(_SPARE_SHARE * np.count_nonzero(~idle)))

    def check(self, lambdas: Vector, duals: Table, pooled: Mask) -> int:
        """How many points of a run hold. The screen moves to the first that fails, or the last."""
        first, span = max(self.lam, lambdas[0]), duals[-1] - self.dual
        left = (lambdas - lambdas[-1]) / (first - lambdas[-1] or 1.0)
        squares = np.square(duals - duals[-1] + np.outer(left, span)) @ (
            1 / self.problem.loss.weight
        )
        straying = np.sqrt(squares.max() * self.problem.loss.weight.sum())
        doubtful = self._could_move(first, straying) & left.any()
        self._move(lambdas[-1], duals[-1])
        suspects = np.flatnonzero((doubtful | self._could_move(self.lam, straying)) & ~pooled)
        self.needed[:], good = False, len(lambdas)
        turns = int(np.ceil(len(suspects) / (_SHARE_AT_ONCE * len(pooled))))
        for turn in range(turns):  # Dealt out evenly, since the fullest columns may lie together.
            good = min(good, self._check_closely(suspects[turn::turns], lambdas, duals))
        if good < len(lambdas) - 1:
            self._move(lambdas[good], duals[good])
        return good

    def _move(self, lam: float, dual: Vector) -> None:
        self.lam, self.dual, self.pull = lam, dual.copy(), -dual @ self.problem.design

    def _could_move(self, lam: float, straying: float) -> Mask:
        """The blocks that would leave zero under some pull this near to the present one."""
        terms = self.blocks.terms(penalty := self.problem.penalty(lam))
        pull = straying * self.problem.design.rms + np.abs(self.pull)
        if not penalty.norms:
            return (pull > terms.l1)[: self.problem.width]
        unbounded = terms._replace(upper=np.full(len(pull), np.inf))
        return self.blocks.measure(unbounded, self.blocks.zeros, pull)[1] > 1

    def _check_closely(self, suspects: Indices, lambdas: Vector, duals: Table) -> int:
        used = np.zeros(self.problem.width, bool)
        used[self.blocks.entries(suspects)] = True
        part = restrict(self.problem, used)
        blocks, zero, good = Blocks(part.problem), np.zeros(len(part.places)), len(lambdas)
        for k, pull in enumerate(np.ascontiguousarray(-duals @ part.problem.design)):
            strains = blocks.measure(blocks.terms(part.problem.penalty(lambdas[k])), zero, pull)[1]
            if len(strained := (strains > 1).nonzero()[0]):
                self.needed[self.blocks.of_entry[part.places[blocks.entries(strained)]]] = True
                good = min(good, k)
        return good
