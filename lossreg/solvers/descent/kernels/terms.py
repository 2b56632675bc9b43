"""The penalty and the bounds, block by block, and how far a point is from optimal under them."""

from typing import Any, NamedTuple

import numpy as np

from lossreg.arrays import Indices, Table, Vector
from lossreg.solvers.kernels.blas import either
from lossreg.solvers.kernels.compiler import entry, inlined, kernel, vectorized, view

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


@kernel
def penalty(terms: Terms, theta: Vector) -> float:
    total = 0.0
    for b in range(len(terms.starts) - 1):
        square = 0.0
        for j in block(terms, b):
            total += (terms.l1[j] + terms.l2[j] * abs(theta[j])) * abs(theta[j])
            square += (terms.norm[j] * theta[j]) ** 2
        total += np.sqrt(square)
    return total


@inlined
def projected(x: float, lower: float, upper: float, neg_gradient: float) -> float:
    """The negative gradient at ``x``, projected on the directions that the bounds allow."""
    pressed = ((neg_gradient > 0) & (x >= upper)) | ((neg_gradient < 0) & (x <= lower))
    return 0.0 if pressed else neg_gradient


@kernel
def kkt_error(
    terms: Terms,
    theta: Vector,
    neg_gradient: Vector,
    rounding: float,
    size: float,
    ratios: Vector,
) -> tuple[float, bool, float]:
    """The blocks' error in their KKT conditions, whether it bounds the relative gap, and R.

    Let e be the negative gradient less the nearest subgradient of the penalty R. By convexity, no
    move d lowers the objective by more than ``e @ d - l2 @ d**2``. Where e is at most ``worst``
    times the weight of a kink, that is at most ``worst`` times the sum of R before and after the
    move, and neither exceeds the objective. Elsewhere it is at most ``e**2 / (4 * l2)``. Only an
    unpenalized entry has no such bound. Entries without a kink are also held to first order,
    relative to the objective's usual ``size``, so that the coefficients are accurate too.

    ``ratios`` has room for every entry, and begins with the blocks' KKT ratios afterwards. For a
    block at zero, that is the dual norm of its gradient, so it meets its KKT condition if the ratio
    is at most 1. For any other block it is infinite.
    """
    worst, first_order, second_order, penalty, is_bound, has_norms = _entry_errors(
        terms, theta, neg_gradient, rounding, ratios
    )
    count = len(terms.starts) - 1
    for b in range(count if has_norms or count < len(terms.members) else 0):
        members, ratio, dual_square = block(terms, b), 0.0, 0.0
        for j in members:  # They are in order, so none comes before b.
            ratio = max(ratio, ratios[j])
        if terms.norm[members[0]] > 0:
            radius = length(terms.norm, members, theta)
            for j in members:
                pull = terms.norm[j] ** 2 * theta[j] / radius if radius > 0 else 0.0
                excess = _residual(terms, j, theta[j], neg_gradient[j] - pull, rounding)[1]
                dual_square += (excess / terms.norm[j]) ** 2
            ratio = np.inf if radius > 0 else np.sqrt(dual_square)
            worst, penalty = max(worst, np.sqrt(dual_square) - (radius == 0)), penalty + radius
        ratios[b] = ratio
    second_order = second_order / (penalty + second_order) if second_order else 0.0
    return 2 * worst + first_order / size + second_order, is_bound, penalty


@inlined
def _residual(
    terms: Terms, j: int, x: float, neg_gradient: float, rounding: float
) -> tuple[float, float]:
    """The size of the gradient with the penalty's, and its excess over a kink and rounding."""
    l1 = terms.l1[j]
    slope = 2 * terms.l2[j] * x + either(x > 0, l1, 0.0) - either(x < 0, l1, 0.0)
    net = abs(projected(x, terms.lower[j], terms.upper[j], neg_gradient - slope))
    return net, max(net - either(x == 0, l1, 0.0) - either(abs(x) < _MODERATE, rounding, 0.0), 0.0)


@vectorized
def _entry_errors(
    terms: Terms, theta: Vector, neg_gradient: Vector, rounding: float, ratios: Vector
) -> tuple[float, float, float, float, bool, bool]:
    """The parts of ``kkt_error`` that are due to the entries without a norm. It has no branches."""
    first_order = second_order = penalty = 0.0
    worst = unbounded = normed = 0
    for j in range(len(terms.members)):
        x, l1, l2, has_norm = theta[j], terms.l1[j], terms.l2[j], terms.norm[j] > 0
        net, excess = _residual(terms, j, x, neg_gradient[j], rounding)
        excess, has_kink = either(has_norm, 0.0, excess), l1 > 2 * l2 * abs(x)
        inverse, loose = 1 / either(has_kink, l1, 4 * l2), either(has_kink, 0.0, excess)
        ratios[j] = either((x != 0) | (loose > 0), np.inf, either(has_kink, net * inverse, 0.0))
        # Sizes are ordered as their bits are, and only a maximum of integers is vectorized.
        bits: Any = np.float64(either(has_kink, excess * inverse, 0.0)).view(np.int64)
        worst = max(worst, bits)
        first_order += either(l2 > 0, _CURVED, 1.0) * loose * (abs(x) + 1 / len(theta))
        second_order += either((l2 > 0) & (loose > 0), loose * loose * inverse, 0.0)
        penalty += (l1 + l2 * abs(x)) * abs(x)
        unbounded, normed = unbounded + ((l2 == 0) & (loose > 0)), normed + has_norm
    largest = np.int64(worst).view(np.float64)
    return largest, first_order, second_order, penalty, unbounded == 0, normed > 0


@entry
def kkt_ratios(terms: Terms, theta: Vector, neg_gradient: Vector, ratios: Vector) -> None:
    kkt_error(terms, theta, neg_gradient, 0.0, 1.0, ratios)
