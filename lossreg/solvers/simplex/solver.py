"""The simplex method for ``minimize sum of h_i(a_i @ theta - b_i) + l2 @ theta**2``.

Each ``h_i`` is linear on either side of one kink at zero. The terms are the rows of a ``Program``,
which stand for the loss, the penalties and the constraints, and then the coefficients' L1 terms.

A basis holds some terms on their kinks. The point is optimal if those have multipliers between
their two slopes that cancel the gradient of everything else.

A pivot frees one term, and follows that edge past any number of kinks to the least value (Barrodale
and Roberts). So a grid costs far fewer pivots than the exact path has knots. With a ridge term the
least value may lie between two kinks. The edge then stays free, and Newton's method moves all the
free edges together. Pivots see only those rows of the loss that are nearest to their kinks, and all
are checked afterwards.

A smooth formula of single coefficients takes the ridge term's place, through its quadratic models.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import groupby

import numpy as np

from lossreg.arrays import Table, Vector, clip
from lossreg.model.formula.entrywise import EntrywiseFormula
from lossreg.model.formula.general import GeneralSum
from lossreg.model.norms import MaxNorm
from lossreg.model.pieces import Pieces
from lossreg.model.problem import Problem
from lossreg.model.regularizer import Regularizer
from lossreg.model.separable import padded
from lossreg.model.sorted_norm import SortedNorm
from lossreg.model.subgradient import loss_subdifferential
from lossreg.results.solution import Solution
from lossreg.results.vertices import Stretch
from lossreg.solvers import proof
from lossreg.solvers.deadline import Deadline
from lossreg.solvers.exact_ties import with_exact_ties
from lossreg.solvers.interface import Solver
from lossreg.solvers.lagrangian.polish import certified
from lossreg.solvers.lagrangian.term_kinds import has_groups, is_piecewise
from lossreg.solvers.linalg.columns import columns_of
from lossreg.solvers.multiplier_search import (
    MultiplierSearch,
    searched_limit,
    suits_search,
    unlimited,
)
from lossreg.solvers.simplex.basis import Basis
from lossreg.solvers.simplex.program import Program

_MOST_COLUMNS = 1000
_MOST_ENTRIES = 5_000_000  # Of the rows beside the loss, all of which are in every working set.
_MOST_KINKS = 4  # With more than one, the rows are copied once for each.


def _is_plain(problem: Problem) -> bool:
    """Whether it has only L1 and L2 terms, so that all the rows are those of the loss."""
    is_separable = problem.fixed.is_separable and problem.varying.is_separable
    return is_separable and problem.region.is_everywhere


def _without_formula(problem: Problem) -> Problem:
    def rest(penalty: Regularizer) -> Regularizer:
        others = (x for x in penalty.composites if not isinstance(x.function, GeneralSum))
        return replace(penalty, composites=tuple(others))

    return replace(problem, fixed=rest(problem.fixed), varying=rest(problem.varying))


class Simplex(Solver):
    name = "simplex"

    def declines(self, lam: float | None) -> str | None:
        problem = self.problem
        pieces = problem.loss.pieces if problem.is_known and not problem.outputs else None
        if pieces is None or not _has_few_kinks_only(pieces):
            return f"it is for a finite loss that is linear between at most {_MOST_KINKS} kinks"
        if self._takes_search:
            problem = unlimited(problem)
        if formula := EntrywiseFormula.of(problem.fixed, problem.varying):
            function = formula.function
            if function.has_kink or function.closed_edges is not None or function.floor == -np.inf:
                return "a formula without pieces must be smooth, and bounded below"
            problem = _without_formula(problem)
        if problem.floor < 0:
            return "it takes no piecewise term that can be negative"
        mapped = [x.function.pieces for x in problem.fixed.composites + problem.varying.composites]
        are_linear = all(each is None or _has_few_kinks_only(each) for each in mapped)
        if not (are_linear and is_piecewise(problem, (MaxNorm, SortedNorm))) or has_groups(problem):
            return (
                "but for L2 and smooth formulas of single coefficients, it takes only piecewise "
                "linear penalties and constraints"
            )
        count = sum(isinstance(x, SortedNorm) for x in problem.all_penalties.norms)
        if count > (0 if problem.design.is_sparse else 1):
            return "it takes one SortedL1, and only on a dense X"
        if problem.size > _MOST_COLUMNS:
            return f"it takes at most {_MOST_COLUMNS:,} columns"
        rows = sum(map(len, problem.mapped_terms(problem.all_penalties)[1:]))
        if rows * problem.size > _MOST_ENTRIES:
            return "its penalties and constraints have too many rows to hold as a dense table"
        return None

    @cached_property
    def _takes_search(self) -> bool:
        """Where other constraints exclude zero, the multiplier can outgrow their finite slopes."""
        problem = self.problem
        if not (suits_search(problem) and searched_limit(problem).penalty.is_separable):
            return False
        return problem.region.violation(np.zeros(problem.size)).absolute == 0

    def solve(self, lam: float, start: Vector | None = None) -> Solution:
        if self._takes_search:
            return self._search(lam, start).solve(lam, self.tol)
        program = Program(self.problem, lam)
        basis = self._basis(program, start)
        lambdas = np.array([lam])
        (theta,) = self._thetas(lambdas, basis.solve(lambdas, self.tol)[0])
        point = Solution(self.problem, lam, theta, self.name, timed_out=self.clock.expired)
        return certified(point, program.multipliers(point, basis.multipliers()), self.clock)

    def certify_tied(self, point: Solution) -> Solution | None:
        """The same point with a bound, if more rows are on kinks than coefficients are nonzero.

        Their multipliers then solve a linear program, which pivots from that point do quickly.
        """
        problem = self.problem
        if problem.is_combinatorial or self.declines(point.lam):
            return None
        low, high = loss_subdifferential(problem, point.theta)
        if np.count_nonzero(low < high) <= np.count_nonzero(point.theta):
            return None
        found = self.solve(point.lam, point.theta)
        bounded = replace(
            point, bound=found.bound, budget_duals=found.budget_duals, multipliers=found.multipliers
        )
        return bounded if bounded.is_within(self.tol) else None

    def polish(self, answer: Solution) -> Solution | None:
        return proof.polished(answer, self.tol, self.clock)

    def along(self, lambdas: Vector, start: Vector | None = None) -> Iterator[Stretch | Solution]:
        if not self._takes_search:
            return self._by_pivots(lambdas, start)
        return self._search(float(lambdas[0]), start).along(lambdas, self.tol)

    def _search(self, highest: float, start: Vector | None) -> MultiplierSearch:
        """The limit's multiplier adds to the fixed weights, which the basis reads at each lam."""
        problem = self.problem
        program = Program(unlimited(problem), highest)
        basis = self._basis(program, start)
        limited = searched_limit(problem).penalty.separable
        rates = np.array([padded(each, program.size) for each in (limited.l1, limited.l2)])
        fixed = program.weights[:2].copy()

        def minimize(lam: float, mu: float, aim: float, least: float) -> tuple[Vector, bool]:
            program.weights[:2] = fixed + mu * rates
            points, (gap,), _ = basis.solve(np.array([lam]), aim)
            return self._thetas(np.array([lam]), points)[0], bool(gap <= aim * least / 2)

        first = problem.region.projected_zero if start is None else start
        return MultiplierSearch(problem, minimize, first, self.name, self.clock)

    def _by_pivots(self, lambdas: Vector, start: Vector | None) -> Iterator[Stretch | Solution]:
        """Constraints can be infeasible or redundant. Their grid is left at the first failure."""
        problem = self.problem
        basis = self._basis(Program(problem, float(lambdas[0])), start)
        while len(lambdas):
            points, gaps, values = basis.solve(lambdas, self.tol)
            thetas = self._thetas(lambdas, points)
            are_proven = list(map(self._is_proven, lambdas, thetas, gaps, problem.floor + values))
            for is_proven, run in groupby(range(len(thetas)), are_proven.__getitem__):
                rows = np.array(list(run))
                if is_proven:
                    yield Stretch.of_table(lambdas[rows], thetas[rows])
                elif _is_plain(problem) or self.clock.expired:
                    yield from (self._certified(float(lambdas[k]), thetas[k]) for k in rows)
                else:
                    return
            lambdas = lambdas[len(thetas) :]

    def _thetas(self, lambdas: Vector, points: Table) -> Table:
        """Without the levels, and exactly on their bounds and ties."""
        problem = self.problem
        if _is_plain(problem):
            return points
        thetas = with_exact_ties(problem, lambdas, points[:, : problem.size])
        for bound in (problem.region.lower, problem.region.upper):
            thetas = np.where(np.abs(thetas - bound) <= problem.region.slack, bound, thetas)
        return thetas

    def _is_proven(self, lam: float, theta: Vector, gap: float, least: float) -> bool:
        """The first test needs no pass over X, but only the ``least`` that the value can be."""
        problem = self.problem
        if gap == np.inf:
            return False
        share = self.tol * problem.changeable_share
        if least > 0 and gap <= share * problem.magnitude(least, None):
            return True
        bound = problem.value(theta, lam) - gap
        return Solution(problem, lam, theta, self.name, bound).is_within(self.tol)

    def _certified(self, lam: float, theta: Vector) -> Solution:
        point = Solution(self.problem, lam, theta, self.name, timed_out=self.clock.expired)
        return proof.certify(point, self.clock)

    def _basis(self, program: Program, start: Vector | None) -> Basis:
        problem = self.problem
        design, region = problem.design, problem.region
        sizes = np.append(design.rms, np.ones(program.size - problem.size + 1))
        theta = clip(0.0 if start is None else start, region.lower, region.upper)
        return Basis(
            columns_of(program.matrix),
            program,
            row_lengths=np.resize(design.row_lengths, program.loss_rows),
            fit_rounding=problem.fit_rounding(np.zeros(problem.size)) * sizes,
            slack=region.slack,
            start=padded(theta, program.size),
            deadline=Deadline(self.clock),
        )


def _has_few_kinks_only(pieces: Pieces) -> bool:
    is_finite = all(np.isfinite(each).all() for each in (*pieces.breaks, *pieces.slopes))
    return is_finite and not pieces.is_curved and 1 <= len(pieces.breaks) <= _MOST_KINKS
