"""A piecewise linear problem as rows with one kink each, beside L1 and L2 terms of single entries.

The variable is ``theta``, followed by the levels of any max norms and limits. A constraint becomes
an exact penalty: its infinite slope is replaced by a finite one that no multiplier should reach.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import EPS, Indices, Matrix, Table, Vector, dense, stack_rows
from lossreg.model.formula.entrywise import EntrywiseFormula
from lossreg.model.pieces import Pieces
from lossreg.model.problem import Problem
from lossreg.model.separable import Boxed, padded
from lossreg.results.multipliers import Multipliers
from lossreg.results.solution import Solution
from lossreg.solvers.lagrangian.form_terms import SortedRows, Term, widened
from lossreg.solvers.lagrangian.piecewise_form import PiecewiseForm, piecewise_form

_STEEP = 1e6  # The slope outside a constraint, relative to the sum of all other slopes.
_ROUNDING = 8 * EPS  # The error in a gradient, relative to the lengths of its factors.


class _Rows(NamedTuple):
    """Row i is zero at its kink, and has the slopes ``slopes[:, i]`` below and above that."""

    source: Indices  # The row of the term's matrix that each one repeats.
    matrix: Matrix
    kinks: Vector
    slopes: Table


class Program:
    """It holds at ``lam``, and if that is positive, at all smaller values.

    The first ``loss_rows`` rows are those of the loss. The slopes of the others are ``slopes`` plus
    ``lam`` times ``rates``. ``weights`` has the fixed L1 and L2 weights, and then their rates.
    A sorted norm has a row for each of its ``ranked_weights``, from ``first_ranked`` on.
    """

    def __init__(self, problem: Problem, lam: float) -> None:
        pieces = problem.loss.pieces
        assert pieces is not None
        self._problem = problem
        form = self._form = piecewise_form(problem, lam)
        self.size = len(form.linear)
        self.formula = EntrywiseFormula.of(problem.fixed, problem.varying)
        further = self._further = _further_rows(problem, form)
        self.loss_rows = problem.n * len(pieces.breaks)
        self.first_ranked = self.loss_rows + sum(len(x.kinks) for x in further[: len(form.terms)])
        shares = (norm.matrix.sum(axis=0) for norm in form.sorted_norms)  # There is at most one.
        self.ranked_weights = sum(shares, np.zeros(self.size))

        copies = [widened(problem.design.matrix, self.size)] * len(pieces.breaks)
        self.matrix = stack_rows(copies + [rows.matrix for rows in further])
        if self.ranked_weights.any():
            self.matrix = np.asfortranarray(dense(self.matrix))
        loss_kinks, loss_slopes = _split(pieces, problem.n)
        self.kinks = np.concatenate([loss_kinks, *(rows.kinks for rows in further)])
        slopes = _slopes_of(further)
        self._find_sizes(lam, loss_slopes, slopes)

        # Each slope and each level's cost either doubles with lam, or stays as it is.
        doubled = piecewise_form(problem, 2 * lam) if form.terms or form.sorted_norms else form
        is_varying = _slopes_of(_further_rows(problem, doubled)) != slopes
        fixed = np.clip(np.where(is_varying, 0.0, slopes), -self.steep, self.steep)
        per_lam = 1 / lam if lam > 0 else 0.0
        self.slopes = np.hstack([loss_slopes, fixed])
        self.rates = per_lam * np.where(is_varying, slopes, 0.0)
        penalties = problem.fixed.separable, problem.varying.separable
        self.weights = np.array([padded(w, self.size) for x in penalties for w in (x.l1, x.l2)])
        varying_costs = doubled.linear - form.linear
        self.weights[0] += form.linear - varying_costs  # No level is negative, so these are L1.
        self.weights[2] += per_lam * varying_costs

    def multipliers(self, point: Solution, slopes: Vector) -> Multipliers:
        """Those of the problem, from the ``slopes`` of these rows and of the formula's."""
        ends = np.cumsum([self.loss_rows, *(len(rows.kinks) for rows in self._further)])
        of_loss, *others, of_formula = np.split(slopes, ends)
        of_terms = [
            np.bincount(rows.source, own, term.matrix.shape[0]).astype(np.float64)
            for term, rows, own in zip(self._form.terms, self._further, others, strict=False)
        ]
        used = np.flatnonzero(self.ranked_weights)
        ranked = slice(self.first_ranked, self.first_ranked + len(used))
        of_sorted = (slopes[ranked] @ self.matrix[ranked])[used] / self.ranked_weights[used]
        of_loss = of_loss.reshape(-1, point.problem.n).sum(axis=0)
        return self._form.multipliers(point, of_loss, of_terms, np.append(of_sorted, of_formula))

    def _find_sizes(self, lam: float, loss_slopes: Table, slopes: Table) -> None:
        """Set the ``steep`` slope, the rounding error of a gradient, and the largest entry."""
        problem = self._problem
        of_loss = np.abs(loss_slopes).max(axis=0).reshape(-1, problem.n).sum(axis=0)
        finite = np.abs(np.nan_to_num(slopes, posinf=0.0, neginf=0.0)).max(axis=0)
        of_entries = self._form.linear.sum() + problem.penalty(lam).separable.l1.sum()
        self.steep = _STEEP * (of_loss.sum() + finite.sum() + of_entries)
        entries = abs(self.matrix[self.loss_rows :])
        self.largest_entry = float(entries.max()) if len(finite) else 0.0
        sizes = padded(problem.design.adjoint_sizes(of_loss), self.size)
        sizes += np.where(finite > 0, finite, of_loss.sum()) @ entries
        sizes += self._form.linear  # The multipliers of a level's rows add up to its cost.
        sizes += finite.max(initial=0.0) * self.ranked_weights  # A column may come to any rank.
        self.noise = _ROUNDING * sizes


def _further_rows(problem: Problem, form: PiecewiseForm) -> list[_Rows]:
    """Those of the form's terms, of a sorted norm and of the bounds."""
    terms = [*form.terms, *map(_ranked, form.sorted_norms), *_bounds(problem, len(form.linear))]
    return list(map(_rows_of, terms))


def _slopes_of(further: list[_Rows]) -> Table:
    return np.hstack([np.empty((2, 0)), *(rows.slopes for rows in further)])


def _ranked(norm: SortedRows) -> Term:
    """A sorted norm for one ranking of the coefficients, which ranking.pxi goes on to change."""
    count = len(norm.sequence)
    differences = sp.eye_array(count) - sp.eye_array(count, k=1)
    slopes = norm.weights * np.cumsum(norm.sequence)
    return Term(Pieces([0.0], [-np.inf, slopes], [0.0, 0.0]), differences @ norm.matrix)


def _bounds(problem: Problem, size: int) -> list[Term]:
    region = problem.region
    bounded = np.flatnonzero(np.isfinite(region.lower) | np.isfinite(region.upper))
    if not len(bounded):
        return []
    pieces = Boxed.indicator(region.lower[bounded], region.upper[bounded]).pieces
    return [Term(pieces, sp.eye_array(size, format="csr")[bounded])]


def _rows_of(term: Term) -> _Rows:
    """Without those that are zero everywhere."""
    count = term.matrix.shape[0]
    kinks, slopes = _split(term.pieces, count)
    kept = np.flatnonzero(np.isfinite(kinks) & slopes.any(axis=0))
    source = kept % count
    return _Rows(source, sp.csr_array(term.matrix)[source], kinks[kept], slopes[:, kept])


def _split(pieces: Pieces, count: int) -> tuple[Vector, Table]:
    """The kinks and the slopes of a row for each break, of functions that have a least value.

    A row takes the jump in the negative part of the derivative, and that in its positive part.
    """
    slopes = _table(pieces.slopes, count)
    falls, rises = np.minimum(slopes, 0.0), np.maximum(slopes, 0.0)
    jumps = np.zeros((2, len(slopes) - 1, count))
    np.subtract(falls[:-1], falls[1:], out=jumps[0], where=falls[:-1] < falls[1:])
    np.subtract(rises[1:], rises[:-1], out=jumps[1], where=rises[:-1] < rises[1:])
    return _table(pieces.breaks, count).ravel(), jumps.reshape(2, -1)


def _table(numbers: Sequence[Any], count: int) -> Table:
    return np.array([np.broadcast_to(each, count) for each in numbers], np.float64)
