"""A piecewise linear problem as rows with one kink each, beside L1 and L2 terms of single entries.

The variable is ``theta``, followed by the levels of any max norms and limits. A constraint becomes
an exact penalty: its infinite slope is replaced by a finite one that no multiplier should reach.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import EPS, Indices, Table, Vector, stack_rows
from lossreg.model.pieces import Pieces
from lossreg.model.problem import Problem
from lossreg.model.separable import Boxed, padded
from lossreg.results.multipliers import Multipliers, from_rows, with_budgets
from lossreg.solvers.lagrangian.form_terms import Term, widened
from lossreg.solvers.lagrangian.piecewise_form import PiecewiseForm, piecewise_form

_STEEP = 1e6  # The slope outside a constraint, relative to the sum of all other slopes.
_ROUNDING = 8 * EPS  # The error in a gradient, relative to the lengths of its factors.


class _Rows(NamedTuple):
    """Row i is zero at its kink, and has the slopes ``slopes[:, i]`` below and above that."""

    source: Indices  # The row of the term's matrix that each one repeats.
    kinks: Vector
    slopes: Table


class Program:
    """It holds at ``lam``, and if that is positive, at all smaller values.

    The first ``loss_rows`` rows are those of the loss. The slopes of the others are ``slopes`` plus
    ``lam`` times ``rates``. ``weights`` has the fixed L1 and L2 weights, and then their rates.
    """

    def __init__(self, problem: Problem, lam: float) -> None:
        pieces = problem.loss.pieces
        assert pieces is not None
        self._problem = problem
        form = self._form = piecewise_form(problem, lam)
        self.size = len(form.linear)
        terms = [*form.terms, *_bounds(problem, self.size)]
        self._rows = [_rows_of(term) for term in terms]
        pairs = zip(terms, self._rows, strict=True)
        further = [sp.csr_array(term.matrix)[rows.source] for term, rows in pairs]
        copies = [widened(problem.design.matrix, self.size)] * len(pieces.breaks)
        self.matrix = stack_rows(copies + further)
        self.loss_rows = problem.n * len(copies)
        loss_kinks, loss_slopes = _split(pieces, problem.n)
        self.kinks = np.concatenate([loss_kinks, *(each.kinks for each in self._rows)])

        slopes = np.hstack([np.empty((2, 0)), *(each.slopes for each in self._rows)])
        sizes = np.abs(np.nan_to_num(slopes, posinf=0.0, neginf=0.0)).max(axis=0)
        of_loss = np.abs(loss_slopes).max(axis=0).reshape(-1, problem.n).sum(axis=0)
        of_entries = form.linear.sum() + problem.penalty(lam).separable.l1.sum()
        self.steep = _STEEP * (of_loss.sum() + sizes.sum() + of_entries)

        # Each slope and each level's cost either doubles with lam, or stays as it is.
        doubled = piecewise_form(problem, 2 * lam) if form.terms else form
        per_lam = 1 / lam if lam > 0 else 0.0
        varying = _varying_slopes(doubled, slopes)
        self.slopes = np.hstack([loss_slopes, np.clip(slopes - varying, -self.steep, self.steep)])
        self.rates = per_lam * varying
        penalties = problem.fixed.separable, problem.varying.separable
        self.weights = np.array([padded(w, self.size) for x in penalties for w in (x.l1, x.l2)])
        varying_costs = doubled.linear - form.linear
        self.weights[0] += form.linear - varying_costs  # No level is negative, so these are L1.
        self.weights[2] += per_lam * varying_costs

        entries = abs(self.matrix[self.loss_rows :])
        self.largest_entry = float(entries.max()) if len(sizes) else 0.0
        of_further = np.where(sizes > 0, sizes, of_loss.sum()) @ entries
        of_design = padded(problem.design.adjoint_sizes(of_loss), self.size)
        self.noise = _ROUNDING * (of_design + of_further)

    def multipliers(self, lam: float, theta: Vector, slopes: Vector) -> Multipliers:
        """Those of the problem, from the ``slopes`` of these rows."""
        problem = self._problem
        ends = np.cumsum([self.loss_rows, *(len(each.kinks) for each in self._rows)])
        of_loss, *others = np.split(slopes, ends)
        of_terms = [
            np.bincount(rows.source, own, term.matrix.shape[0]).astype(np.float64)
            for term, rows, own in zip(self._form.terms, self._rows, others, strict=False)
        ]
        of_mapped, duals = self._form.of_mapped(of_terms)
        u = np.append(of_loss.reshape(-1, problem.n).sum(axis=0), of_mapped)
        return from_rows(problem, with_budgets(problem, lam, duals)[0], theta, u, duals)


def _varying_slopes(doubled: PiecewiseForm, slopes: Table) -> Table:
    """The bounds come last, and have none."""
    later = slopes.copy()
    of_terms = np.hstack([np.empty((2, 0)), *(_rows_of(x).slopes for x in doubled.terms)])
    later[:, : of_terms.shape[1]] = of_terms
    return np.where(later != slopes, slopes, 0.0)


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
    return _Rows(kept % count, kinks[kept], slopes[:, kept])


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
