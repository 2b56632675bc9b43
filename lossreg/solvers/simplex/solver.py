"""The simplex method for ``minimize sum of h_i(a_i @ theta - b_i) + l2 @ theta**2``.

Each ``h_i`` is linear on either side of one kink at zero. The terms are the rows of the loss, once
for each of its kinks, and then the coefficients' L1 terms.

A basis holds some terms on their kinks. The point is optimal if those have multipliers between
their two slopes that cancel the gradient of everything else.

A pivot frees one term, and follows that edge past any number of kinks to the least value (Barrodale
and Roberts). So a grid costs far fewer pivots than the exact path has knots. With a ridge term the
least value may lie between two kinks, and the basis then holds the slope there at zero (Beale).
Pivots see only the rows nearest to their kinks, and all rows are checked afterwards.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from lossreg.arrays import EPS, Table, Vector, stack_rows
from lossreg.model.pieces import Pieces
from lossreg.results.multipliers import Multipliers
from lossreg.results.solution import Solution
from lossreg.results.vertices import Stretch
from lossreg.solvers import proof
from lossreg.solvers.deadline import Deadline
from lossreg.solvers.interface import Solver
from lossreg.solvers.lagrangian.polish import with_bound_of
from lossreg.solvers.linalg.columns import columns_of
from lossreg.solvers.simplex.basis import Basis

_MOST_COLUMNS = 1000
_MOST_KINKS = 4  # With more than one, X is copied once for each.
_ROUNDING = 8 * EPS  # The error in a gradient, relative to the lengths of its factors.


class Simplex(Solver):
    name = "simplex"

    def declines(self, lam: float | None) -> str | None:
        problem = self.problem
        pieces = problem.loss.pieces if problem.is_known and not problem.outputs else None
        if pieces is None or not _has_few_kinks_only(pieces) or problem.floor < 0:
            return f"it is for a finite loss that is linear between at most {_MOST_KINKS} kinks"
        is_separable = problem.fixed.is_separable and problem.varying.is_separable
        if not (is_separable and problem.region.is_everywhere):
            return "it takes only L1 and L2 terms, and no constraints"
        if problem.size > _MOST_COLUMNS:
            return f"it takes at most {_MOST_COLUMNS:,} columns"
        return None

    def solve(self, lam: float, start: Vector | None = None) -> Solution:
        basis = self._basis(start)
        (theta,), _, _ = basis.solve(np.array([lam]), self.tol)
        slopes = basis.multipliers().reshape(-1, self.problem.n).sum(axis=0)
        point = Solution(self.problem, lam, theta, self.name, timed_out=self.clock.expired)
        return with_bound_of(point, Multipliers(slopes, (), ()), self.clock)

    def polish(self, answer: Solution) -> Solution | None:
        return proof.polished(answer, self.tol, self.clock)

    def along(self, lambdas: Vector, start: Vector | None = None) -> Iterator[Stretch | Solution]:
        basis = self._basis(start)
        on_kinks = self.problem.loss.value(self._kinks()[0])
        while len(lambdas):
            thetas, gaps, values = basis.solve(lambdas, self.tol)
            are_proven = list(map(self._is_proven, lambdas, thetas, gaps, on_kinks + values))
            for is_proven, run in groupby(range(len(thetas)), are_proven.__getitem__):
                rows = np.array(list(run))
                if is_proven:
                    support = np.flatnonzero(thetas[rows].any(axis=0))
                    yield Stretch(lambdas[rows], support, thetas[np.ix_(rows, support)])
                else:
                    yield from (self._certified(float(lambdas[k]), thetas[k]) for k in rows)
            lambdas = lambdas[len(thetas) :]

    def _is_proven(self, lam: float, theta: Vector, gap: float, least: float) -> bool:
        """The first test needs no pass over X, but only the ``least`` that the value can be."""
        problem = self.problem
        share = self.tol * problem.changeable_share
        if least > 0 and gap <= share * problem.magnitude(least, None):
            return True
        bound = problem.value(theta, lam) - gap
        return Solution(problem, lam, theta, self.name, bound).is_within(self.tol)

    def _certified(self, lam: float, theta: Vector) -> Solution:
        point = Solution(self.problem, lam, theta, self.name, timed_out=self.clock.expired)
        return proof.certify(point, self.clock)

    def _kinks(self) -> Table:
        assert self.problem.loss.pieces is not None
        return _table(self.problem.loss.pieces.breaks, self.problem.n)

    def _basis(self, start: Vector | None) -> Basis:
        problem = self.problem
        design = problem.design
        assert problem.loss.pieces is not None
        kinks = self._kinks()
        slopes = _slopes_of_terms(_table(problem.loss.pieces.slopes, problem.n))
        fixed, varying = problem.fixed.separable, problem.varying.separable
        zero = np.zeros(problem.size)
        return Basis(
            columns_of(stack_rows([design.matrix] * len(kinks))),
            kinks.ravel(),
            slopes.reshape(2, -1),
            weights=np.stack([fixed.l1, fixed.l2, varying.l1, varying.l2]),
            row_lengths=np.tile(design.row_lengths, len(kinks)),
            noise=_ROUNDING * design.adjoint_sizes(np.abs(slopes).max(axis=0).sum(axis=0)),
            fit_rounding=problem.fit_rounding(zero) * np.append(design.rms, 1.0),
            start=zero if start is None else start,
            deadline=Deadline(self.clock),
        )


def _has_few_kinks_only(pieces: Pieces) -> bool:
    is_finite = all(np.isfinite(each).all() for each in (*pieces.breaks, *pieces.slopes))
    return is_finite and not pieces.is_curved and 1 <= len(pieces.breaks) <= _MOST_KINKS


def _table(numbers: Sequence[Any], n: int) -> Table:
    return np.array([np.broadcast_to(each, n) for each in numbers], np.float64)


def _slopes_of_terms(slopes: Table) -> Table:
    """Those below each kink's term, and those above. A later term adds only its jump in slope."""
    below = np.zeros_like(slopes[1:])
    above = np.diff(slopes, axis=0)
    below[0], above[0] = slopes[:2]
    return np.stack([below, above])
