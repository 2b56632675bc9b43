"""Penalties and constraints as piecewise quadratic functions of single rows, and group norms.

The variable x is ``theta``, followed by some levels. A max norm is the least level that the size of
no entry exceeds. A limit on an L1 norm is a limit on the sum of one level for each coefficient.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Indices, Mask, Matrix, Table, Vector, clip, scale_rows
from lossreg.model.mapped import ShiftedNorm
from lossreg.model.norms import GroupNorm, MaxNorm
from lossreg.model.pieces import Pieces, box_indicator
from lossreg.model.problem import Problem
from lossreg.model.region import Budget
from lossreg.model.regularizer import Regularizer
from lossreg.model.separable import Separable, padded
from lossreg.model.ties import Ties
from lossreg.solvers.lagrangian.envelopes import Envelopes, GroupEnvelopes

_ON_KINK = 1e-11  # Relative to the usual size of a coefficient.
ZERO = Pieces([], [0.0], [0.0])


class Term(NamedTuple):
    """The sum over i of function i of ``pieces``, at ``matrix[i] @ x``."""

    pieces: Pieces
    matrix: Matrix
    origin: int | None = None  # The place in ``Problem.mapped_terms`` of the term that it is from.
    scale: Any = 1.0  # The rows of that term were multiplied by this.


class Groups(NamedTuple):
    """The sum of ``weights`` times the lengths of consecutive parts of ``matrix @ x``."""

    weights: Vector
    sizes: Indices
    matrix: Matrix


class _MaxNorm(NamedTuple):
    """The greatest entry of ``weights * |matrix @ theta + shift|``."""

    weights: Vector
    matrix: Matrix
    shift: Vector
    origin: int | None


class PiecewiseForm(NamedTuple):
    """``linear @ x``, the terms, the groups, and a ``separable`` function of x."""

    terms: list[Term]
    groups: list[Groups]
    separable: Pieces
    linear: Vector
    movable: Mask

    def of_mapped(self, multipliers: list[Vector]) -> Vector:
        """Those of ``Problem.mapped_terms`` after the loss, from those of ``terms``."""
        sums: dict[int, Any] = {}
        for term, own in zip(self.terms, multipliers, strict=True):
            if term.origin is not None:
                sums[term.origin] = sums.get(term.origin, 0.0) + term.scale * own
        return np.concatenate([[], *(sums[origin] for origin in sorted(sums))])


def is_piecewise(problem: Problem) -> bool:
    """Whether the penalties and the constraints have this form."""
    for penalty in (problem.fixed, problem.varying):
        others = [x.function for x in penalty.composites if x.function.pieces is None]
        if not all(isinstance(x, ShiftedNorm) and isinstance(x.norm, MaxNorm) for x in others):
            return False
        if not all(isinstance(norm, MaxNorm | GroupNorm) for norm in penalty.norms):
            return False
    return problem.is_known and all(map(_is_l1, problem.region.budgets))


def max_norm_entries(problem: Problem) -> int:
    """The number of entries of all the max norms, each of which is tied to a level."""
    return sum(len(norm.weights) for norm in _max_norms(problem, problem.fixed + problem.varying))


def piecewise_form(problem: Problem, lam: float) -> PiecewiseForm:
    region = problem.region
    penalty = problem.penalty(lam)
    norms = _max_norms(problem, penalty)
    levels = len(norms) + sum(int(x.penalty.covered.sum()) for x in region.budgets)
    size = problem.size + levels
    identity = sp.eye_array(size, format="csr") if levels else None
    terms = [
        Term(term.function.pieces, widened(term.matrix, size), origin)
        for origin, term in enumerate(problem.mapped_terms(penalty))
        if origin > 0 and term.function.pieces is not None
    ]
    linear = np.zeros(size)
    level = problem.size
    for weights, matrix, shift, origin in norms:
        assert identity is not None
        shares = weights / weights.max()
        entries = widened(scale_rows(shares, matrix), size)
        sides = _at_most(entries, shares * shift, identity[np.full(len(shares), level)])
        terms += [side._replace(origin=origin, scale=shares) for side in sides]
        linear[level] = weights.max()
        level += 1
    for budget in region.budgets:
        assert identity is not None
        l1 = budget.penalty.separable.l1
        used = np.flatnonzero(l1)
        own = identity[level : level + len(used)]
        terms += _at_most(identity[used], np.zeros(len(used)), own)
        total = sp.csr_array(l1[None, used] / l1.max()) @ own
        terms.append(Term(_up_to(np.array([budget.limit / l1.max()])), total))
        level += len(used)
    separable = Separable(padded(penalty.separable.l1, size), padded(penalty.separable.l2, size))
    unbounded = np.full(levels, np.inf)
    boxed = separable.within(
        np.append(region.lower, -unbounded), np.append(region.upper, unbounded)
    )
    movable = np.append((region.lower < region.upper) & ~problem.idle, np.ones(levels, bool))
    groups = [
        groups_of(x, size) for x in penalty.norms if isinstance(x, GroupNorm) and x.weights.any()
    ]
    return PiecewiseForm(terms, groups, boxed.pieces, linear, movable)


def widened(matrix: Matrix, size: int) -> Matrix:
    """With columns of zeros for the levels."""
    count, width = matrix.shape
    if width == size:
        return matrix
    if sp.issparse(matrix):
        return sp.hstack([matrix, sp.csr_array((count, size - width))], format="csr")
    return np.hstack([matrix, np.zeros((count, size - width))])


def on_kinks(problem: Problem, thetas: Table) -> Table:
    """The points, with what is zero or tied up to rounding error made exactly so."""
    region = problem.region
    reach = _ON_KINK * region.extent.min()
    penalty = problem.fixed + problem.varying
    for budget in region.budgets:
        thetas = np.where(budget.penalty.covered & (np.abs(thetas) <= reach), 0.0, thetas)
    if len(region.rows):
        # A violation is relative to the point, so noise alone would be a large one.
        is_noise = np.abs(thetas[:, : problem.width]).max(axis=1, keepdims=True) <= reach
        thetas = np.where(is_noise & (penalty.separable.l1 > 0), 0.0, thetas)
    for norm in penalty.norms:
        if isinstance(norm, MaxNorm):
            top = np.max(norm.weights * np.abs(thetas), axis=1, keepdims=True)
            sizes = top / np.where(norm.covered, norm.weights, 1.0)
            thetas = np.where(norm.at_top(thetas), np.copysign(sizes, thetas), thetas)
    thetas = clip(thetas, region.lower, region.upper)
    if not (penalty.composites or penalty.norms):
        return thetas
    return Ties.of_kinks(problem).within(thetas, reach)


def _is_l1(budget: Budget) -> bool:
    penalty = budget.penalty
    has_l1 = bool(penalty.separable.l1.any())
    return has_l1 and penalty.is_separable and not penalty.separable.is_curved


def _max_norms(problem: Problem, penalty: Regularizer) -> list[_MaxNorm]:
    found = [
        _MaxNorm(term.function.weight, term.matrix, term.function.shift, origin)
        for origin, term in enumerate(problem.mapped_terms(penalty))
        if isinstance(term.function, ShiftedNorm)
    ]
    for norm in penalty.norms:
        used = np.flatnonzero(norm.weights)
        if isinstance(norm, MaxNorm) and len(used):
            entries = sp.eye_array(problem.size, format="csr")[used]
            found.append(_MaxNorm(norm.weights[used], entries, np.zeros(len(used)), None))
    return found


def groups_of(norm: GroupNorm, size: int) -> Groups:
    used = np.flatnonzero(norm.weights)
    used = used[np.argsort(norm.group[used], kind="stable")]
    _, starts, sizes = np.unique(norm.group[used], return_index=True, return_counts=True)
    weights = np.maximum.reduceat(norm.weights[used], starts)
    shares = norm.weights[used] / np.repeat(weights, sizes)
    matrix = sp.csr_array((shares, used, np.arange(len(used) + 1)), (len(used), size))
    return Groups(weights, sizes, matrix)


def group_envelopes(functions: Envelopes, first: int, groups: list[Groups]) -> GroupEnvelopes:
    """Their rows follow one another among the functions, from the ``first`` on."""
    starts = np.cumsum(np.concatenate([[first], *(each.sizes for each in groups)]))
    envelopes = GroupEnvelopes(functions, starts)
    envelopes.weights[:] = np.concatenate([[], *(each.weights for each in groups)])
    return envelopes


def _at_most(entries: Matrix, shift: Vector, levels: Matrix) -> list[Term]:
    """``|entries @ x + shift| <= levels @ x``."""
    return [Term(_up_to(-shift), entries - levels), Term(_from(-shift), entries + levels)]


def _up_to(limits: Vector) -> Pieces:
    return box_indicator(np.full(len(limits), -np.inf), limits)


def _from(limits: Vector) -> Pieces:
    return box_indicator(limits, np.full(len(limits), np.inf))
