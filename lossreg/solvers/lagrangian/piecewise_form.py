"""Penalties and constraints as piecewise quadratic functions of single rows, and other terms.

The variable x is ``theta``, followed by the levels of any max norms and limits.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Mask, Matrix, Vector
from lossreg.model.composite import Composite
from lossreg.model.formula.general import GeneralSum
from lossreg.model.mapped import ShiftedNorm
from lossreg.model.norms import GroupNorm, Norm
from lossreg.model.pieces import Pieces
from lossreg.model.problem import Problem
from lossreg.model.regularizer import Regularizer
from lossreg.model.separable import Separable, padded
from lossreg.model.sorted_norm import SortedNorm
from lossreg.results.multipliers import Multipliers, from_rows, with_budgets
from lossreg.results.solution import Solution
from lossreg.solvers.lagrangian.form_terms import (
    FormulaRows,
    Groups,
    Origin,
    SortedRows,
    Term,
    groups_of,
    sorted_rows_of,
    widened,
)
from lossreg.solvers.lagrangian.levels import Levels, l1_norms, max_norms

Kind = TypeVar("Kind", bound=Norm)
Rows = TypeVar("Rows", Groups, SortedRows)


class Source(NamedTuple):
    """The term from which some rows without pieces come. They are ``rows`` times its argument."""

    is_mapped: bool  # If not, it is a norm of the coefficients.
    place: int  # Among the mapped terms after the loss, or among the norms.
    rows: Matrix


class PiecewiseForm(NamedTuple):
    """``linear @ x``, the terms with pieces and without, and a ``separable`` function of x."""

    terms: list[Term]
    groups: list[Groups]
    sorted_norms: list[SortedRows]
    formulas: list[FormulaRows]
    sources: list[Source]  # One for each term without pieces.
    separable: Pieces
    linear: Vector
    movable: Mask

    @property
    def without_pieces(self) -> list[Groups | SortedRows | FormulaRows]:
        return [*self.groups, *self.sorted_norms, *self.formulas]

    def multipliers(
        self, point: Solution, of_loss: Vector, of_terms: list[Vector], of_others: Vector
    ) -> Multipliers:
        """Those of the problem, from those of the loss, of ``terms``, and of the other rows.

        The terms under a limit count only where its multiplier is positive.
        """
        sums: dict[Origin, Any] = {}
        for term, own in zip(self.terms, of_terms, strict=True):
            if term.origin is not None:
                sums[term.origin] = sums.get(term.origin, 0.0) + term.scale * own
        for place, own in self.of_sources(of_others, is_mapped=True).items():
            sums[Origin(-1, place)] = own
        limits = sorted(origin for origin in sums if origin.place < 0)
        duals = tuple(max(sums.pop(origin).item(), 0.0) for origin in limits)
        kept = [origin for origin in sorted(sums) if origin.budget < 0 or duals[origin.budget] > 0]
        u = np.concatenate([of_loss, *(sums[origin] for origin in kept)])
        penalty = with_budgets(point.problem, point.lam, duals)[0]
        of_norms = self.of_sources(of_others, is_mapped=False)
        return from_rows(point.problem, penalty, point.theta, u, duals, of_norms)

    def of_sources(self, multipliers: Vector, is_mapped: bool) -> dict[int, Vector]:
        """From those of the rows without pieces, to those of one kind of source by its place."""
        found = {}
        for source in self.sources:
            own, multipliers = np.split(multipliers, [source.rows.shape[0]])
            if source.is_mapped == is_mapped:
                found[source.place] = own @ source.rows
        return found


def piecewise_form(problem: Problem, lam: float) -> PiecewiseForm:
    region = problem.region
    penalty = problem.penalty(lam)
    mapped = problem.mapped_terms(penalty)[1:]
    norms = max_norms(mapped, penalty)
    limited = [
        (max_norms(x.penalty.composites, x.penalty, k), l1_norms(x.penalty, k), x.limit)
        for k, x in enumerate(region.budgets)
    ]
    count = len(norms)
    for greatest, summed, _ in limited:
        count += len(greatest) + sum(len(norm.weights) for norm in summed)
    levels = Levels(problem.size, problem.size + count)
    size = levels.size
    terms = [
        Term(term.function.pieces, widened(term.matrix, size), Origin(-1, place))
        for place, term in enumerate(mapped)
        if term.function.pieces is not None
    ]
    linear = sum(map(levels.of_max_norm, norms), np.zeros(size))
    for k, (greatest, summed, limit) in enumerate(limited):
        parts = [*map(levels.of_max_norm, greatest), *map(levels.of_l1, summed)]
        levels.limit(np.sum(parts, axis=0), limit, k)
    separable = Separable(padded(penalty.separable.l1, size), padded(penalty.separable.l2, size))
    unbounded = np.full(count, np.inf)
    boxed = separable.within(
        np.append(region.lower, -unbounded), np.append(region.upper, unbounded)
    )
    movable = np.append((region.lower < region.upper) & ~problem.idle, np.ones(count, bool))
    groups, of_groups = _rows_under(GroupNorm, groups_of, penalty, mapped, size)
    sorted_norms, of_sorted = _rows_under(SortedNorm, sorted_rows_of, penalty, mapped, size)
    formulas, sources = [], of_groups + of_sorted
    for place, term in enumerate(mapped):
        if isinstance(term.function, GeneralSum):
            formulas.append(FormulaRows(term.function, widened(term.matrix, size)))
            sources.append(Source(True, place, sp.eye_array(len(term))))
    terms += levels.terms
    others = groups, sorted_norms, formulas, sources
    return PiecewiseForm(terms, *others, boxed.pieces, linear, movable)


def _rows_under(
    kind: type[Kind],
    rows_of: Callable[[Kind, int], Rows],
    penalty: Regularizer,
    mapped: list[Composite[Any]],
    size: int,
) -> tuple[list[Rows], list[Source]]:
    """Those of the norms of this kind: first of the coefficients, and then of their linear maps."""
    found, sources = [], []
    for place, norm in enumerate(penalty.norms):
        if isinstance(norm, kind) and norm.weights.any():
            own = rows_of(norm, len(norm.weights))
            found.append(own._replace(matrix=widened(own.matrix, size)))
            sources.append(Source(False, place, own.matrix))
    for place, term in enumerate(mapped):
        if isinstance(term.function, ShiftedNorm) and isinstance(term.function.norm, kind):
            own = rows_of(term.function.norm, len(term))
            matrix, shift = own.matrix @ term.matrix, own.matrix @ term.function.shift
            found.append(own._replace(matrix=widened(matrix, size), shift=shift))
            sources.append(Source(True, place, own.matrix))
    return found, sources
