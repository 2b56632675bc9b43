"""The penalty and the bounds, block by block, and how far a point is from optimal under them."""

from typing import NamedTuple

import numpy as np

from lossreg.arrays import Indices, Vector
from lossreg.solvers.kernels.compiler import entry, kernel, view


class Terms(NamedTuple):
    """``l1 |x| + l2 x**2`` within bounds, plus the length of ``norm * x`` on each block.

    Block ``b`` holds the entries ``members[starts[b]:starts[b + 1]]``. Either all its entries of
    ``norm`` are positive, or it has a single entry.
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
def length(terms: Terms, members: Indices, theta: Vector) -> float:
    total = 0.0
    for j in members:
        total += (terms.norm[j] * theta[j]) ** 2
    return np.sqrt(total)


@view
def projected(terms: Terms, j: int, x: float, neg_gradient: float) -> float:
    """The negative gradient at ``x``, projected on the directions that the bounds allow."""
    pressed = ((neg_gradient > 0) & (x >= terms.upper[j])) | (
        (neg_gradient < 0) & (x <= terms.lower[j])
    )
    return 0.0 if pressed else neg_gradient


@entry
def kkt_violations(terms: Terms, theta: Vector, neg_gradient: Vector, violations: Vector) -> float:
    """A first-order estimate of the duality gap, given the negative gradient of the loss.

    Fills in each block's KKT ratio. For a block at zero, that is the dual norm of its gradient, so
    it meets its KKT condition if the ratio is at most 1. For any other block it is infinite.
    """
    slack = worst = held = 0.0
    for b in range(len(violations)):
        j = terms.members[terms.starts[b]]
        if (
            theta[j] == 0 and terms.norm[j] == 0 and abs(neg_gradient[j]) < terms.l1[j]
        ):  # Most blocks have one entry and no norm.
            violations[b] = abs(projected(terms, j, 0.0, neg_gradient[j])) / terms.l1[j]
            continue
        members = block(terms, b)
        radius, violation, outside = length(terms, members, theta), 0.0, 0.0
        for j in members:
            x, l1, norm = theta[j], terms.l1[j], terms.norm[j]
            net = neg_gradient[j] - 2 * terms.l2[j] * x - l1 * np.sign(x)
            net = abs(projected(terms, j, x, net - norm**2 * x / radius if radius > 0 else net))
            excess = net if x != 0 else max(net - l1, 0.0)
            if norm > 0 and radius == 0:
                outside += (excess / norm) ** 2
            elif l1 + norm > 0:
                worst, slack = max(worst, excess / (l1 + norm)), slack + excess * abs(x)
                violation = max(violation, np.inf if x != 0 else net / (l1 + norm))
            elif excess > 0 or x != 0:
                violation, slack = np.inf, slack + excess * (abs(x) + 1 / len(theta))
            held += l1 * abs(x)
        violations[b] = max(violation, np.sqrt(outside))
        worst, held = max(worst, np.sqrt(outside) - 1), held + radius
    return slack + worst * held + max(worst, 0.0) ** 2 * (held == 0)
