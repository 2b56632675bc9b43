"""Block coordinate descent on a quadratic plus the penalty."""

import numpy as np

from lossreg.arrays import Indices, Mask, Table, Vector
from lossreg.solvers.descent.kernels.hessian import Hessian, push, settle, unsettled_product
from lossreg.solvers.descent.kernels.terms import Terms, block, length, projected
from lossreg.solvers.kernels.compiler import inlined, kernel

_RADIUS_STEPS = 60
_RADIUS_PRECISION = 1e-14
_MAJORIZATION_SLACK = 1.3
_START, _NEG_GRADIENT = range(2)


@inlined
def _least(terms: Terms, j: int, neg_gradient: float, curvature: float) -> float:
    """The minimizer of ``curvature * x**2 / 2 - neg_gradient * x`` plus the entry's penalty."""
    x = (
        np.sign(neg_gradient)
        * max(abs(neg_gradient) - terms.l1[j], 0.0)
        / (curvature + 2 * terms.l2[j])
    )
    return min(max(x, terms.lower[j]), terms.upper[j])


@kernel
def _shrink(
    terms: Terms,
    members: Indices,
    diagonal: Vector,
    majorization: float,
    work: Table,
    theta: Vector,
) -> None:
    """The block's minimizer if its Hessian were ``majorization`` times its diagonal.

    At a given length, the norm acts as a ridge term. The length is the root of a secular equation.
    """
    radius, outside = length(terms.norm, members, theta), 0.0
    for j in members:
        neg_gradient = work[_NEG_GRADIENT, j] + majorization * diagonal[j] * work[_START, j]
        allowed = projected(0.0, terms.lower[j], terms.upper[j], neg_gradient)
        outside += (max(abs(allowed) - terms.l1[j], 0) / terms.norm[j]) ** 2
        outside += np.inf if terms.lower[j] > 0 or terms.upper[j] < 0 else 0.0
        theta[j] = (
            _least(terms, j, neg_gradient, majorization * diagonal[j]) if outside > 0 else 0.0
        )
    if outside <= 1:
        for j in members:
            theta[j] = 0.0
        return
    low, high = 0.0, length(terms.norm, members, theta)
    for _ in range(_RADIUS_STEPS):
        radius = radius if low < radius <= high else (low + high) / 2
        square = rate = 0.0
        for j in members:
            own, ridge = majorization * diagonal[j], terms.norm[j] ** 2 / radius
            theta[j] = _least(terms, j, work[_NEG_GRADIENT, j] + own * work[_START, j], own + ridge)
            share = (terms.norm[j] * theta[j] / radius) ** 2
            inside = terms.lower[j] < theta[j] < terms.upper[j]
            square += share
            rate += share * (1 - inside * ridge / (own + 2 * terms.l2[j] + ridge))
        if abs(square - 1) <= _RADIUS_PRECISION:
            return
        low, high = (radius, high) if square > 1 else (low, radius)
        radius += radius * square * (np.sqrt(square) - 1) / rate


@kernel
def _move_block(
    hessian: Hessian,
    terms: Terms,
    members: Indices,
    majorization: Vector,
    neg_gradient: Vector,
    theta: Vector,
    image: Vector,
    work: Table,
) -> None:
    """Take a proximal step on a block, with backtracking."""
    for j in members:
        work[_START, j], work[_NEG_GRADIENT, j] = (
            theta[j],
            neg_gradient[j] - unsettled_product(hessian, j, image),
        )
    while True:
        _shrink(terms, members, hessian.diagonal, majorization[members[0]], work, theta)
        size = curvature_along = 0.0
        for j in members:
            if theta[j] != work[_START, j]:
                push(hessian, j, theta[j] - work[_START, j], image)
            size += hessian.diagonal[j] * (theta[j] - work[_START, j]) ** 2
        if size == 0 or majorization[members[0]] >= len(members):
            return
        for j in members:
            after = neg_gradient[j] - unsettled_product(hessian, j, image)
            curvature_along += (theta[j] - work[_START, j]) * (work[_NEG_GRADIENT, j] - after)
        if not curvature_along > _MAJORIZATION_SLACK * majorization[members[0]] * size:
            return
        majorization[members[0]] = min(curvature_along / size, len(members))
        for j in members:
            push(hessian, j, work[_START, j] - theta[j], image)


@kernel
def sweep(
    hessian: Hessian,
    terms: Terms,
    blocks: Indices,
    neg_gradient: Vector,
    theta: Vector,
    image: Vector,
    majorization: Vector,
    work: Table,
    relaxation: float,
    is_skipped: Mask,
) -> bool:
    """Move each block once. ``neg_gradient`` is that at the point whose ``image`` is zero.

    ``is_skipped`` marks entries to leave out, or is empty. It does not apply to groups, and neither
    does the result: whether any entry moved.
    """
    has_moved = False
    for b in blocks:
        members = block(terms, b)
        if terms.norm[members[0]] > 0:
            _move_block(hessian, terms, members, majorization, neg_gradient, theta, image, work)
            continue
        for j in members:
            if len(is_skipped) and is_skipped[j]:
                continue
            own, old = hessian.diagonal[j] / relaxation, theta[j]
            net = neg_gradient[j] - unsettled_product(hessian, j, image)
            theta[j] = _least(terms, j, net + own * old, own)
            if theta[j] != old:
                push(hessian, j, theta[j] - old, image)
                has_moved = True
    settle(hessian, image)
    return has_moved
