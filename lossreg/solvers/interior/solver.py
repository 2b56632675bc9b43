"""The interior-point method for ``minimize L(X theta) + sum of h_k(A_k theta)``.

The penalties and constraints ``h_k`` are piecewise quadratic or group norms. The loss is piecewise
quadratic or smooth. The KKT conditions are those of the method of multipliers, which finds about
one kink in each step. This method takes some twenty steps however many there are, and then crosses
over to the exact kinks. See docs/multipliers.md.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Indices, Vector, clip
from lossreg.clock import OutOfTimeError
from lossreg.model.bound_loss import LARGEST_ROOT
from lossreg.model.norms import GroupNorm
from lossreg.model.problem import Problem
from lossreg.model.separable import padded
from lossreg.results.multipliers import Multipliers
from lossreg.results.solution import Solution
from lossreg.semidefinite import is_thin
from lossreg.solvers.interior.balls import Balls, same_group
from lossreg.solvers.interior.equations import Stack, is_banded
from lossreg.solvers.interior.iterate import Iterate
from lossreg.solvers.interior.segments import segments_of
from lossreg.solvers.lagrangian.column_screening import on_working_columns
from lossreg.solvers.lagrangian.form_terms import ZERO, Term, groups_of, joined, widened
from lossreg.solvers.lagrangian.newton import SIZE_LIMIT
from lossreg.solvers.lagrangian.piecewise_form import piecewise_form
from lossreg.solvers.lagrangian.polish import certified
from lossreg.solvers.lagrangian.term_kinds import group_pairs, has_mapped_groups, is_piecewise
from lossreg.solvers.lagrangian.warm_start import Start, WarmStarted

_MOST_STEPS = 100
_PAIRS_PER_ENTRY = 200  # Each group has a dense block in the equations.
_MOST_CROSSOVERS = 10
_GAP_SHARE = 1e-3  # It crosses over at this share of the tolerance and of the rounding error,
_WIDEST_GAP = 1e-11  # and never at a wider gap, at which it could mistake the active set.
_RESIDUAL_SHARE = 1e-8  # And once only this share of the first residuals is left.


class InteriorPoint(WarmStarted):
    name = "interior_point"

    def declines(self, lam: float | None) -> str | None:
        problem = self.problem
        loss = problem.loss
        if reason := super().declines(lam):
            return reason
        if loss.pieces is None and not loss.is_differentiable:
            return "the loss is neither piecewise quadratic nor smooth"
        if loss.is_coupled and min(problem.n, problem.size) > LARGEST_ROOT:
            return "the loss couples its rows, and its dense Hessian would be too large"
        if has_mapped_groups(problem):
            return "it takes no groups of the rows of a matrix"
        if group_pairs(problem) > _PAIRS_PER_ENTRY * problem.size:
            return "its groups are too large"
        if not is_piecewise(problem):
            return "a penalty is not piecewise quadratic, or a limit is not on L1 and Linf"
        if problem.size > SIZE_LIMIT and not self._takes_all_columns:
            return f"X is neither sparse nor wide enough for more than {SIZE_LIMIT:,} columns"
        return None

    def is_final(self, answer: Solution) -> bool:
        """Under a huge weight on high differences, their rounding error is most of the gap."""
        if answer.is_within(self.tol):
            return True
        rounding = answer.problem.penalty_rounding(answer.theta, answer.lam)
        return answer.is_feasible and answer.gap is not None and answer.gap <= 2 * rounding

    @cached_property
    def _takes_all_columns(self) -> bool:
        """Whether the equations are sparse or banded, so that all cost no more than some."""
        terms = self.problem.mapped_terms(self.problem.all_penalties)
        matrices = [term.matrix for term in terms]
        for norm in self.problem.all_penalties.norms:
            if isinstance(norm, GroupNorm):
                groups = groups_of(norm, self.problem.size)
                group = np.repeat(np.arange(len(groups.sizes)), groups.sizes)
                matrices.append(same_group(group) @ groups.matrix)
        return all(map(is_thin, matrices)) or (self.problem.n <= SIZE_LIMIT and is_banded(matrices))

    def _solve_from(self, start: Start) -> Solution:
        if self._takes_all_columns:
            return self._on_columns(start)
        return on_working_columns(self._on_columns, start, self.tol, self.clock)

    def _on_columns(self, start: Start) -> Solution:
        """A crossover that mistakes the active set is made again after a further step."""
        found = []
        crossovers = islice(self._crossovers(start.problem, start.lam), _MOST_CROSSOVERS)
        with np.errstate(all="ignore"):  # Without a solution, the iterates diverge.
            for point, guess in crossovers:
                found.append(certified(point, guess, self.clock))
                if self.is_final(found[-1]):
                    break
        return min(found, key=lambda each: each.rank(self.tol))

    def _crossovers(self, problem: Problem, lam: float) -> Iterator[tuple[Solution, Multipliers]]:
        """The points with their multipliers. Without any crossover, it is the last iterate."""
        loss = problem.loss
        form = piecewise_form(problem, lam)
        size = len(form.linear)
        terms = [Term(loss.pieces or ZERO, widened(problem.design.matrix, size)), *form.terms]
        own = _with_own_terms(problem, lam)
        terms.append(Term(form.separable.take(own), sp.eye_array(size, format="csr")[own]))
        groups = joined(form.groups, size)
        terms.append(Term(ZERO, groups.matrix))
        stack = Stack([sp.csr_array(x.matrix) if is_thin(x.matrix) else x.matrix for x in terms])
        segments = segments_of([(term.pieces, term.matrix.shape[0]) for term in terms])
        x = padded(problem.region.projected_zero, size)
        balls = Balls(groups.weights, groups.sizes)
        iterate = Iterate(problem, stack, segments, balls, form.linear, x, self.clock)

        def answer(x: Vector, multipliers: Vector) -> tuple[Solution, Multipliers]:
            of_loss, *of_terms, _, of_groups = stack.split(multipliers)
            point = self._point(problem, lam, x)
            return point, form.multipliers(point, of_loss, of_terms, of_groups)

        last = x, iterate.multipliers
        has_crossed = False
        with suppress(OutOfTimeError, np.linalg.LinAlgError):
            for _ in range(_MOST_STEPS):
                self.clock.require_time()
                iterate.step()
                if not np.isfinite(iterate.x.sum() + iterate.complementarity):
                    break
                last = iterate.x, iterate.multipliers
                if self._is_near(iterate, self._point(problem, lam, iterate.x)):
                    x, multipliers, kinks = iterate.crossed_over()
                    if not np.isfinite(x.sum() + multipliers.sum()):
                        continue
                    *_, of_own, of_groups = stack.split(kinks)
                    x[own] = np.where(np.isnan(of_own), x[own], of_own)
                    x[groups.matrix.indices[of_groups == 0]] = 0.0
                    has_crossed = True
                    yield answer(x, multipliers)
        if not has_crossed:
            yield answer(*last)

    def _is_near(self, iterate: Iterate, point: Solution) -> bool:
        if iterate.infeasibility > _RESIDUAL_SHARE:
            return False
        gap = min(_GAP_SHARE * self.tol, _WIDEST_GAP)
        return iterate.complementarity <= gap * point.magnitude + _GAP_SHARE * point.rounding

    def _point(self, problem: Problem, lam: float, x: Vector) -> Solution:
        region = problem.region
        theta = clip(np.where(problem.idle, 0.0, x[: problem.size]), region.lower, region.upper)
        return Solution(problem, lam, theta, self.name)


def _with_own_terms(problem: Problem, lam: float) -> Indices:
    """The coefficients that have a bound, or a penalty of their own."""
    is_bounded = np.isfinite(problem.region.lower) | np.isfinite(problem.region.upper)
    return np.flatnonzero(is_bounded | problem.penalty(lam).separable.covered)
