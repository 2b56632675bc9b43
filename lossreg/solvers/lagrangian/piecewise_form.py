"""Penalties and constraints as piecewise quadratic functions of single rows, and group norms.

The variable x is ``theta``, followed by the levels of any max norms and limits.
"""

from typing import Any, NamedTuple

import numpy as np

from lossreg.arrays import Mask, Vector
from lossreg.model.mapped import Mapped, ShiftedNorm
from lossreg.model.norms import GroupNorm, MaxNorm, Norm
from lossreg.model.pieces import Pieces
from lossreg.model.problem import Problem
from lossreg.model.separable import Separable, padded
from lossreg.solvers.lagrangian.form_terms import Groups, Origin, Term, groups_of, widened
from lossreg.solvers.lagrangian.levels import (
    Levels,
    is_max_norm,
    is_polyhedral,
    l1_norms,
    max_norms,
)


class PiecewiseForm(NamedTuple):
    """``linear @ x``, the terms, the groups, and a ``separable`` function of x."""

    terms: list[Term]
    groups: list[Groups]
    separable: Pieces
    linear: Vector
    movable: Mask

    def of_mapped(self, multipliers: list[Vector]) -> tuple[Vector, tuple[float, ...]]:
        """From those of ``terms``: those of the mapped terms after the loss, and of the limits.

        The terms under a limit count only where its multiplier is positive.
        """
        sums: dict[Origin, Any] = {}
        for term, own in zip(self.terms, multipliers, strict=True):
            if term.origin is not None:
                sums[term.origin] = sums.get(term.origin, 0.0) + term.scale * own
        limits = sorted(origin for origin in sums if origin.place < 0)
        duals = tuple(max(sums.pop(origin).item(), 0.0) for origin in limits)
        kept = [origin for origin in sorted(sums) if origin.budget < 0 or duals[origin.budget] > 0]
        return np.concatenate([[], *(sums[origin] for origin in kept)]), duals


def is_piecewise(problem: Problem, norms: tuple[type[Norm], ...] = (MaxNorm, GroupNorm)) -> bool:
    """Whether the penalties and the constraints have this form, with these kinds of norm."""
    for penalty in (problem.fixed, problem.varying):
        others = [x.function for x in penalty.composites if x.function.pieces is None]
        if not all(is_max_norm(x) or _group_norm(x) for x in others):
            return False
        if not all(isinstance(norm, norms) for norm in penalty.norms):
            return False
    return problem.is_known and all(is_polyhedral(x.penalty) for x in problem.region.budgets)


def has_groups(problem: Problem) -> bool:
    norms = problem.fixed.norms + problem.varying.norms
    has_own = any(isinstance(norm, GroupNorm) and norm.covered.any() for norm in norms)
    return has_own or has_mapped_groups(problem)


def has_mapped_groups(problem: Problem) -> bool:
    terms = problem.fixed.composites + problem.varying.composites
    return any(_group_norm(term.function) for term in terms)


def group_pairs(problem: Problem) -> int:
    """The sum of the squared sizes of the coefficients' groups."""
    norms = [x for x in problem.fixed.norms + problem.varying.norms if isinstance(x, GroupNorm)]
    return sum(int(np.sum(np.bincount(x.group[x.covered]) ** 2)) for x in norms)


def max_norm_entries(problem: Problem) -> int:
    """The number of entries of all the max norms, each of which is tied to a level."""
    penalty = problem.fixed + problem.varying
    return sum(len(norm.weights) for norm in max_norms(penalty.composites, penalty))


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
    groups = [
        groups_of(x, size) for x in penalty.norms if isinstance(x, GroupNorm) and x.weights.any()
    ]
    for term in penalty.composites:
        if norm := _group_norm(term.function):
            own = groups_of(norm, len(term))
            groups.append(own._replace(matrix=widened(own.matrix @ term.matrix, size)))
    return PiecewiseForm(terms + levels.terms, groups, boxed.pieces, linear, movable)


def _group_norm(function: Mapped) -> GroupNorm | None:
    """The function's norm, if it is a group norm without a shift."""
    if isinstance(function, ShiftedNorm) and isinstance(function.norm, GroupNorm):
        return None if function.shift.any() else function.norm
    return None
