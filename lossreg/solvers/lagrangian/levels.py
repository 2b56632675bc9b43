"""Max norms and L1 norms as linear functions of further variables, which are called levels.

A max norm is the least level that the size of no entry exceeds. An L1 norm under a limit has a
level for each entry, and the limit is on their sum.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Indices, Matrix, Vector, scale_rows
from lossreg.model.composite import Composite
from lossreg.model.mapped import Mapped, is_norm
from lossreg.model.norms import MaxNorm
from lossreg.model.pieces import Pieces, box_indicator
from lossreg.model.regularizer import Regularizer
from lossreg.solvers.lagrangian.form_terms import Origin, Term, widened


class Sizes(NamedTuple):
    """The entries ``weights * |matrix @ theta + shift|`` of a max norm or of an L1 norm."""

    weights: Vector
    matrix: Matrix
    shift: Vector
    origin: Origin | None


class Levels:
    """Hands out the entries of x from ``first`` on, and collects the ``terms`` that bound them.

    Each norm becomes the returned vector times x.
    """

    def __init__(self, first: int, size: int) -> None:
        self.size = size
        self.terms: list[Term] = []
        self._next = first

    def of_max_norm(self, norm: Sizes) -> Vector:
        top = norm.weights.max()
        places = np.full(len(norm.weights), self._next)
        return self._bounded(norm, norm.weights / top, places, top)

    def of_l1(self, norm: Sizes) -> Vector:
        count = len(norm.weights)
        return self._bounded(norm, np.ones(count), self._next + np.arange(count), norm.weights)

    def limit(self, total: Vector, limit: float, budget: int) -> None:
        """``total @ x <= limit``."""
        scale = 1 / total.max()
        row = sp.csr_array(scale * total[None, :])
        self.terms.append(Term(_at_most(np.array([scale * limit])), row, Origin(budget, -1), scale))

    def _bounded(self, norm: Sizes, shares: Vector, places: Indices, weights: Any) -> Vector:
        """``shares * |matrix @ theta + shift| <= x[places]``."""
        self._next = places[-1] + 1
        entries = widened(scale_rows(shares, norm.matrix), self.size)
        levels = sp.eye_array(self.size, format="csr")[places]
        ends = -shares * norm.shift
        self.terms.append(Term(_at_most(ends), entries - levels, norm.origin, shares))
        self.terms.append(Term(_at_least(ends), entries + levels, norm.origin, shares))
        total = np.zeros(self.size)
        total[places] = weights
        return total


def is_polyhedral(penalty: Regularizer) -> bool:
    """Whether it is a sum of L1 norms and max norms."""
    if penalty.separable.is_curved or not penalty.involved.any():
        return False
    are_maps_so = all(
        is_norm(x.function, MaxNorm) or _is_l1(x.function) for x in penalty.composites
    )
    return are_maps_so and all(isinstance(norm, MaxNorm) for norm in penalty.norms)


def max_norms(
    terms: Sequence[Composite[Any]], penalty: Regularizer, budget: int = -1
) -> list[Sizes]:
    """Those among the ``terms``, and then those of the coefficients themselves."""
    found = [
        Sizes(term.function.weight, term.matrix, term.function.shift, Origin(budget, place))
        for place, term in enumerate(terms)
        if is_norm(term.function, MaxNorm)
    ]
    weights = [x.weights for x in penalty.norms if isinstance(x, MaxNorm)]
    return found + [_of_coefficients(each) for each in weights if each.any()]


def l1_norms(penalty: Regularizer, budget: int) -> list[Sizes]:
    found = [_of_coefficients(penalty.separable.l1)] if penalty.separable.l1.any() else []
    for place, term in enumerate(penalty.composites):
        if (pieces := term.function.pieces) is not None:
            zeros = np.zeros(len(term))
            shift = zeros - pieces.breaks[0]
            found.append(Sizes(zeros + pieces.slopes[1], term.matrix, shift, Origin(budget, place)))
    return found


def _is_l1(function: Mapped) -> bool:
    """Whether it is a weighted sum of absolute values, about any centres."""
    pieces = function.pieces
    if pieces is None or len(pieces.breaks) != 1 or pieces.is_curved or function.floor != 0:
        return False
    centres = np.broadcast_to(pieces.breaks[0], len(function.weight))
    return np.array_equal(pieces.slopes[0], -pieces.slopes[1]) and function.value(centres) == 0


def _of_coefficients(weights: Vector) -> Sizes:
    used = np.flatnonzero(weights)
    entries = sp.eye_array(len(weights), format="csr")[used]
    return Sizes(weights[used], entries, np.zeros(len(used)), None)


def _at_most(limits: Vector) -> Pieces:
    return box_indicator(np.full(len(limits), -np.inf), limits)


def _at_least(limits: Vector) -> Pieces:
    return box_indicator(limits, np.full(len(limits), np.inf))
