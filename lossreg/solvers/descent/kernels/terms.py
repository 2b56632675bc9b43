"""The penalty and the bounds, block by block, and how far a point is from optimal under them."""

from typing import NamedTuple

import numpy as np

from lossreg.arrays import Indices, Table, Vector
from lossreg.solvers.kernels.compiler import entry, inlined, kernel, view

_MODERATE = 1e3  # On a larger coefficient, even a gradient within rounding error widens the gap.
_CURVED = 1e-2  # The weight of the first-order error where an L2 term bounds the gap.


class Terms(NamedTuple):
    """``l1 |x| + l2 x**2`` within bounds, plus the length of ``norm * x`` on each block.

    Block ``b`` holds the entries ``members[starts[b]:starts[b + 1]]``. Its entries of ``norm`` are
    all positive or all zero.
    """

    l1: Vector
    l2: Vector
    norm: Vector
    lower: Vector
    upper: Vector
    members: Indices
    starts: Indices


@view
def block(terms: Terms, b: int) -> Indices:
    return terms.members[terms.starts[b] : terms.starts[b + 1]]


@kernel
def set_lam(terms: Terms, fixed: Table, varying: Table, lam: float) -> None:
    """The tables have a row for each of ``l1``, ``l2`` and ``norm``."""
    for j in range(len(terms.l1)):
        terms.l1[j] = fixed[0, j] + lam * varying[0, j]
        terms.l2[j] = fixed[1, j] + lam * varying[1, j]
        terms.norm[j] = fixed[2, j] + lam * varying[2, j]


@kernel
def length(norm: Vector, members: Indices, theta: Vector) -> float:
    total = 0.0
    for j in members:
        total += (norm[j] * theta[j]) ** 2
    return np.sqrt(total)


@inlined
def projected(x: float, lower: float, upper: float, neg_gradient: float) -> float:
    """The negative gradient at ``x``, projected on the directions that the bounds allow."""
    pressed = ((neg_gradient > 0) & (x >= upper)) | ((neg_gradient < 0) & (x <= lower))
    return 0.0 if pressed else neg_gradient


@kernel
def kkt_error(
    terms: Terms,
    blocks: Indices,
    theta: Vector,
    neg_gradient: Vector,
    rounding: float,
    size: float,
    ratios: Vector,
) -> tuple[float, bool]:
    """How far the blocks are from their KKT conditions, and whether that bounds the relative gap.

    Let e be the negative gradient less the nearest subgradient of the penalty R. By convexity, no
    move d lowers the objective by more than ``e @ d - l2 @ d**2``. Where e is at most ``worst``
    times the weight of a kink, that is at most ``worst`` times the sum of R before and after the
    move, and neither exceeds the objective. Elsewhere it is at most ``e**2 / (4 * l2)``. Only an
    unpenalized entry has no such bound. Entries without a kink are also held to first order,
    relative to the objective's usual ``size``, so that the coefficients are accurate too.

    Fills in each block's KKT ratio. For a block at zero, that is the dual norm of its gradient, so
    it meets its KKT condition if the ratio is at most 1. For any other block it is infinite.
    """
    l1, l2, norm, lower, upper = terms.l1, terms.l2, terms.norm, terms.lower, terms.upper
    worst = first_order = second_order = penalty = 0.0
    is_bound = True
    for b in blocks:
        members = block(terms, b)
        j = members[0]
        if len(members) == 1 and theta[j] == 0 and norm[j] == 0 and abs(neg_gradient[j]) < l1[j]:
            ratios[b] = abs(projected(0.0, lower[j], upper[j], neg_gradient[j])) / l1[j]
            continue
        radius = length(norm, members, theta) if norm[j] > 0 else 0.0
        ratio, dual_square = (np.inf if radius > 0 else 0.0), 0.0
        for j in members:
            x = theta[j]
            net = neg_gradient[j] - 2 * l2[j] * x - l1[j] * np.sign(x)
            net -= norm[j] ** 2 * x / radius if radius > 0 else 0.0
            net = abs(projected(x, lower[j], upper[j], net))
            excess = max(net - l1[j] * (x == 0) - rounding * (abs(x) < _MODERATE), 0.0)
            penalty += (l1[j] + l2[j] * abs(x)) * abs(x)
            if norm[j] > 0:
                dual_square += (excess / norm[j]) ** 2
            elif l1[j] > 2 * l2[j] * abs(x):
                worst, ratio = max(worst, excess / l1[j]), max(ratio, np.inf if x else net / l1[j])
            elif excess > 0 or x != 0:
                ratio, share = np.inf, _CURVED if l2[j] > 0 else 1.0
                first_order += share * excess * (abs(x) + 1 / len(theta))
                second_order += excess**2 / (4 * l2[j]) if l2[j] > 0 else 0.0
                is_bound &= l2[j] > 0 or excess == 0
        ratios[b] = max(ratio, np.sqrt(dual_square))
        worst, penalty = max(worst, np.sqrt(dual_square) - (radius == 0)), penalty + radius
    error = 2 * worst + first_order / size
    return error + (second_order / (penalty + second_order) if second_order else 0.0), is_bound


@entry
def kkt_ratios(
    terms: Terms, blocks: Indices, theta: Vector, neg_gradient: Vector, ratios: Vector
) -> None:
    kkt_error(terms, blocks, theta, neg_gradient, 0.0, 1.0, ratios)
