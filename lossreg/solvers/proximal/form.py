"""A problem as ``h(A @ theta) + g(theta)``, where both h and g have exact proximal operators.

g takes the bounds and the piecewise quadratic functions of single entries. Beside those, it takes
one norm, or one formula without pieces, or the functions of the differences along chains. The rows
of A are those of X, followed by any other linear constraints.

g has three parts: the fixed penalty, that of ``lam``, and one that has a limit. The last counts
with a multiplier, for which the solver searches.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import EPS, Indices, Mask, Matrix, Table
from lossreg.model.chains import Chains
from lossreg.model.formula.entrywise import EntrywiseFormula, has_curved_formula
from lossreg.model.formula.general import GeneralSum
from lossreg.model.norms import GroupNorm, MaxNorm, Norm
from lossreg.model.pieces import Pieces
from lossreg.model.problem import Problem
from lossreg.model.region import Region
from lossreg.model.regularizer import Regularizer
from lossreg.model.sorted_norm import SortedNorm
from lossreg.solvers.proximal import operators

PARTS = 3


class NoOperatorError(Exception):
    """The message says why the penalties and constraints have no exact proximal operator."""


class _Single(NamedTuple):
    """Function i of ``pieces`` is one of ``theta[entries[i]]``. No entry is listed twice."""

    entries: Indices
    pieces: Pieces


class _Links(NamedTuple):
    """Functions of rows with two entries, each of which is linear on both sides of zero."""

    rows: Matrix
    slopes: Table  # Their sizes below zero and above, in each part of g.


class Form:
    """It raises ``NoOperatorError`` if the problem has no such form."""

    def __init__(self, problem: Problem, takes_orders: bool = True) -> None:
        """If it ``takes_orders``, constraints on the signs of differences are part of g."""
        limited = [budget.penalty for budget in problem.region.budgets]
        if len(limited) > 1 or any(map(has_curved_formula, limited)):
            raise NoOperatorError("it takes one limit, and none on a formula without pieces")
        self._problem = problem
        self._parts = [problem.fixed, problem.varying, *limited]
        self.norm = _only_norm(problem.region, self._parts)
        self._formula = EntrywiseFormula.of(problem.fixed, problem.varying)
        if self._formula is None and has_curved_formula(problem.all_penalties):
            raise NoOperatorError(
                "a formula without pieces must be one function of each coefficient"
            )
        self._singles: list[list[_Single]] = []
        self._links: list[_Links] = []
        for part, penalty in enumerate(self._parts):
            singles, links = _split(penalty, part)
            self._singles.append([_elastic_net(penalty), *singles])
            self._links += links
        self.other_rows = np.ones(len(problem.region.rows), bool)  # Those that g does not take.
        if takes_orders and self.norm is None and self._formula is None and self.other_rows.any():
            is_order, orders = _order_constraints(problem)
            self.other_rows = ~is_order
            self._links += orders
        self.chains = None
        if self._links and self._formula is not None:
            raise NoOperatorError("beside a formula without pieces, it takes no differences")
        if self._links:
            self.chains = Chains.of(sp.vstack([each.rows for each in self._links], format="csr"))
            if self.chains is None:
                raise NoOperatorError("the differences are not those of neighbours along chains")

    def operator(self) -> operators.Operator:
        """That of g."""
        problem, norm, chains = self._problem, self.norm, self.chains
        singles = _tables(problem.size, self._singles), problem.region.lower, problem.region.upper
        if chains is not None:
            links = _summed_slopes(chains, self._links)
            return operators.Chain(*singles, chains.order, chains.scale, links)
        if self._formula is not None:
            function, entries, links, shares = self._formula
            return operators.Formula(*singles, function.term.node.compiled, entries, links, shares)
        if norm is None:
            return operators.Operator(*singles)
        factors = [0.0] * PARTS
        factors[next(k for k, part in enumerate(self._parts) if part.norms)] = 1.0
        if isinstance(norm, GroupNorm):
            return operators.Groups(*singles, norm.weights, factors, norm.group)
        if isinstance(norm, SortedNorm):
            return operators.Sorted(*singles, norm.weights, factors, norm.sequence)
        assert isinstance(norm, MaxNorm)
        return operators.Maximum(*singles, norm.weights, factors)


def _split(penalty: Regularizer, part: int) -> tuple[list[_Single], list[_Links]]:
    """Its terms with pieces. ``part`` is its place among the parts of g."""
    singles = []
    links = []
    for term in penalty.composites:
        if isinstance(term.function, GeneralSum):
            continue
        pieces = term.function.pieces
        if pieces is None or not all(np.isfinite(slope).all() for slope in pieces.slopes):
            raise NoOperatorError("a penalty is not made of finite quadratic pieces")
        if not (pieces.breaks or pieces.is_curved):
            slopes = np.broadcast_to(pieces.slopes[0], len(term)) @ term.matrix
            singles.append(_Single(np.arange(len(slopes)), Pieces([], [slopes], [0.0])))
            continue
        matrix = sp.csr_array(term.matrix, copy=True)
        matrix.eliminate_zeros()
        counts = np.diff(matrix.indptr)
        if counts.max(initial=0) > 2:
            raise NoOperatorError("a row of a penalty's matrix has more than two entries")
        if len(rows := np.flatnonzero(counts == 1)):
            singles += _singles(matrix[rows], pieces.take(rows))
        if len(rows := np.flatnonzero(counts == 2)):
            links.append(_fusions(matrix[rows], pieces.take(rows), part))
    return singles, links


def _elastic_net(penalty: Regularizer) -> _Single:
    l1, l2 = penalty.separable.l1, penalty.separable.l2
    breaks, slopes = ([0.0], [-l1, l1]) if l1.any() else ([], [l1])
    return _Single(np.arange(len(l1)), Pieces(breaks, slopes, [2 * l2] * len(slopes)))


def _singles(matrix: Matrix, pieces: Pieces) -> list[_Single]:
    """Each row of the matrix has one entry."""
    table = pieces.in_unit(matrix.data).table(len(matrix.data))
    flipped = matrix.data < 0
    table[flipped, :-1, 0] = table[flipped, :-1, 0][:, ::-1]
    table[flipped, :, 1:] = table[flipped, ::-1, 1:]
    singles = []
    rows = np.arange(len(table))
    while len(rows):
        entries, firsts = np.unique(matrix.indices[rows], return_index=True)
        ends, slopes, curvatures = table[rows[firsts]].transpose(2, 1, 0)
        singles.append(_Single(entries, Pieces(list(ends[:-1]), list(slopes), list(curvatures))))
        rows = np.delete(rows, firsts)
    return singles


def _tables(size: int, parts: Sequence[list[_Single]]) -> Table:
    """The sums of the functions of each part, on pieces that are common to all."""
    terms = [(k, *term) for k, part in enumerate(parts) for term in part]
    ends = np.full((size, 1 + sum(len(pieces.breaks) for *_, pieces in terms)), np.inf)
    columns = iter(ends.T)
    for _, entries, pieces in terms:
        for point in pieces.breaks:
            next(columns)[entries] = point
    ends.sort(axis=1)
    ends[:, 1:][ends[:, 1:] == ends[:, :-1]] = np.inf
    ends.sort(axis=1)
    ends = ends[:, : 1 + np.isfinite(ends).sum(axis=1).max()]
    tables = np.zeros((PARTS, *ends.shape, 3))
    tables[..., 0] = ends
    for k, entries, pieces in terms:
        own = pieces.table(len(entries))
        place = np.sum(own[:, None, :, 0] < ends[entries, :, None], axis=2)
        tables[k, entries, :, 1:] += np.take_along_axis(own[:, :, 1:], place[:, :, None], axis=1)
    return tables


def _fusions(matrix: Matrix, pieces: Pieces, part: int) -> _Links:
    """Each row of the matrix has two entries."""
    if len(pieces.breaks) != 1 or np.any(pieces.breaks[0]) or pieces.is_curved:
        raise NoOperatorError("a function of differences is not linear on each side of zero")
    slopes = np.zeros((PARTS, matrix.shape[0], 2))
    slopes[part, :, 0] = -pieces.slopes[0]
    slopes[part, :, 1] = pieces.slopes[1]
    if np.any(slopes < 0):
        raise NoOperatorError("a function of differences is not least at zero")
    return _Links(matrix, slopes)


def _order_constraints(problem: Problem) -> tuple[Mask, list[_Links]]:
    """The linear constraints that fix the sign of a difference, and their links."""
    rows = problem.region.rows
    sides = np.stack([rows.function.lower, rows.function.upper], axis=1)
    is_order = (rows.matrix != 0).sum(axis=1) == 2
    is_order &= ((sides == 0) | np.isinf(sides)).all(axis=1)
    if not is_order.any():
        return is_order, []
    slopes = np.zeros((PARTS, np.count_nonzero(is_order), 2))
    slopes[0] = np.where(sides[is_order] == 0, np.inf, 0.0)
    return is_order, [_Links(sp.csr_array(rows.matrix)[is_order], slopes)]


def _summed_slopes(chains: Chains, parts: list[_Links]) -> Table:
    """Those of each link of the chains, as ``operators.Chain`` takes them."""
    factor = chains.factor[:, None]
    slopes = np.concatenate([part.slopes for part in parts], axis=1)
    slopes = np.abs(factor) * np.where(factor > 0, slopes, slopes[:, :, ::-1])
    sums = np.zeros((PARTS, len(chains.order), 2))
    for total, own in zip(sums, slopes, strict=True):
        np.add.at(total, chains.link, own)
    return sums


def _only_norm(region: Region, penalties: list[Regularizer]) -> Norm | None:
    norms = [norm for each in penalties for norm in each.norms]
    if not norms:
        return None
    if len(norms) > 1 or any(each.composites for each in penalties):
        raise NoOperatorError("beside a norm, it takes no other penalty than L1 and L2")
    (norm,) = norms
    if not isinstance(norm, GroupNorm | MaxNorm | SortedNorm):
        raise NoOperatorError("its norm has no proximal operator")
    covered = norm.covered
    bounds = np.array([region.lower, region.upper])[:, covered]
    if not isinstance(norm, SortedNorm):
        if np.any(np.isfinite(bounds) & (bounds != 0)):
            raise NoOperatorError("a coefficient under the norm has a bound other than zero")
        return norm
    ridges = np.array([each.separable.l2 for each in penalties])[:, covered]
    ridges /= norm.weights[covered] ** 2
    if np.any(np.abs(ridges - ridges[:, :1]) > 8 * EPS * ridges):
        raise NoOperatorError("the weights of L2 are not the squares of those of SortedL1")
    return norm
