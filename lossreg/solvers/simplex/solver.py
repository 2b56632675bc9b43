"""The simplex method for ``minimize sum of h_i(a_i @ theta - b_i) + l2 @ theta**2``.

Each ``h_i`` is linear on either side of one kink at zero. The terms are the rows of the loss, and
then the coefficients' L1 terms. A basis holds some terms on their kinks. The point is optimal if
those have multipliers between their two slopes that cancel the gradient of everything else.

A pivot frees one term, and follows that edge past any number of kinks to the least value (Barrodale
and Roberts). So a grid costs far fewer pivots than the exact path has knots. With a ridge term the
least value may lie between two kinks, and the basis then holds the slope there at zero (Beale).
Pivots see only the rows nearest to their kinks, and all rows are checked afterwards.
"""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from lossreg.arrays import EPS, Vector
from lossreg.results.solution import Solution
from lossreg.results.vertices import Stretch
from lossreg.solvers import proof
from lossreg.solvers.deadline import Deadline
from lossreg.solvers.interface import Solver
from lossreg.solvers.linalg.columns import columns_of
from lossreg.solvers.simplex.basis import Basis

_MOST_COLUMNS = 1000
_ROUNDING = 8 * EPS  # The error in a gradient, relative to the lengths of its factors.


class Simplex(Solver):
    name = "simplex"

    def declines(self, lam: float | None) -> str | None:
        problem = self.problem
        pieces = problem.loss.pieces if problem.is_known and not problem.outputs else None
        if pieces is None or pieces.is_curved or len(pieces.breaks) != 1 or problem.floor < 0:
            return "it is for a loss that is linear on either side of one kink"
        is_separable = problem.fixed.is_separable and problem.varying.is_separable
        if not (is_separable and problem.region.is_everywhere):
            return "it takes only L1 and L2 terms, and no constraints"
        if problem.size > _MOST_COLUMNS:
            return f"it takes at most {_MOST_COLUMNS:,} columns"
        return None

    def solve(self, lam: float, start: Vector | None = None) -> Solution:
        thetas, _, _ = self._basis(start).solve(np.array([lam]))
        return self._certified(lam, thetas[0])

    def polish(self, answer: Solution) -> Solution | None:
        return proof.polished(answer, self.tol, self.clock)

    def along(self, lambdas: Vector, start: Vector | None = None) -> Iterator[Stretch | Solution]:
        basis = self._basis(start)
        on_kinks = self.problem.loss.value(self._kinks())
        while len(lambdas):
            thetas, gaps, values = basis.solve(lambdas)
            are_proven = list(map(self._is_proven, thetas, gaps, on_kinks + values))
            for is_proven, run in groupby(range(len(thetas)), are_proven.__getitem__):
                rows = np.array(list(run))
                if is_proven:
                    support = np.flatnonzero(thetas[rows].any(axis=0))
                    yield Stretch(lambdas[rows], support, thetas[np.ix_(rows, support)])
                else:
                    yield from (self._certified(float(lambdas[k]), thetas[k]) for k in rows)
            lambdas = lambdas[len(thetas) :]

    def _is_proven(self, theta: Vector, gap: float, value: float) -> bool:
        """The first bound on the part of the value that counts needs no pass over X."""
        problem = self.problem
        if not value > 0:
            return False
        if gap <= self.tol * problem.changeable_share * problem.magnitude(value, None):
            return True
        return gap <= self.tol * problem.magnitude(value, theta)

    def _certified(self, lam: float, theta: Vector) -> Solution:
        point = Solution(self.problem, lam, theta, self.name, timed_out=self.clock.expired)
        return proof.certify(point, self.clock)

    def _kinks(self) -> Vector:
        assert self.problem.loss.pieces is not None
        return np.zeros(self.problem.n) + self.problem.loss.pieces.breaks[0]

    def _basis(self, start: Vector | None) -> Basis:
        problem = self.problem
        design = problem.design
        assert problem.loss.pieces is not None
        slopes = np.zeros((2, problem.n))
        slopes[0], slopes[1] = problem.loss.pieces.slopes
        fixed, varying = problem.fixed.separable, problem.varying.separable
        zero = np.zeros(problem.size)
        return Basis(
            columns_of(design.matrix),
            self._kinks(),
            slopes,
            weights=np.stack([fixed.l1, fixed.l2, varying.l1, varying.l2]),
            row_lengths=design.row_lengths,
            noise=_ROUNDING * design.adjoint_sizes(np.abs(slopes).max(axis=0)),
            fit_rounding=problem.fit_rounding(zero) * np.append(design.rms, 1.0),
            start=zero if start is None else start,
            deadline=Deadline(self.clock),
        )
