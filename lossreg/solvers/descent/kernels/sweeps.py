"""Coordinate descent on a quadratic plus the penalty."""

from typing import NamedTuple

import numpy as np

from lossreg.arrays import Indices, Table, Vector
from lossreg.solvers.descent.kernels.terms import Terms, block, length, projected
from lossreg.solvers.kernels.compiler import entry, kernel
from lossreg.solvers.kernels.lines import (
    Lines,
    add_line,
    add_lines,
    add_weighted_line,
    dot_line,
    weighted_square,
)

_RADIUS_STEPS = 60
_RADIUS_PRECISION = 1e-14
_MAJORIZATION_SLACK = 1.3
# Where plain sweeps converge slowly, over-relaxation takes over.
_PLAIN_SWEEPS, _OVERRELAXATION = 2, 1.4
_START, _NEG_GRADIENT = range(2)


class Hessian(NamedTuple):
    """``X'WX - outer(means, means)``. The second term lets the intercept follow every move.

    Entry ``j`` has line ``places[j]``. The lines are columns of X, and the state is then
    ``W X move``. Or they are those of ``X'WX`` itself, ``weights`` is empty, and the state is
    ``X'WX move``. The last entry of a state is ``means @ move``.
    """

    lines: Lines
    places: Indices
    weights: Vector
    means: Vector
    diagonal: Vector


@kernel
def _product(hessian: Hessian, j: int, state: Vector) -> float:
    """Entry ``j`` of the Hessian times the move."""
    k = hessian.places[j]
    plain = dot_line(hessian.lines, k, state) if len(hessian.weights) else state[k]
    return plain - hessian.means[j] * state[-1]


@kernel
def _push(hessian: Hessian, j: int, change: float, state: Vector) -> None:
    if change == 0:
        return
    if len(hessian.weights):
        add_weighted_line(hessian.lines, hessian.places[j], change, hessian.weights, state)
    else:
        add_line(hessian.lines, hessian.places[j], change, state)
    state[-1] += change * hessian.means[j]


@kernel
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
    radius, outside = length(terms, members, theta), 0.0
    for j in members:
        neg_gradient = work[_NEG_GRADIENT, j] + majorization * diagonal[j] * work[_START, j]
        outside += (
            max(abs(projected(terms, j, 0.0, neg_gradient)) - terms.l1[j], 0) / terms.norm[j]
        ) ** 2
        outside += np.inf if terms.lower[j] > 0 or terms.upper[j] < 0 else 0.0
        theta[j] = (
            _least(terms, j, neg_gradient, majorization * diagonal[j]) if outside > 0 else 0.0
        )
    if outside <= 1:
        for j in members:
            theta[j] = 0.0
        return
    low, high = 0.0, length(terms, members, theta)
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
    state: Vector,
    work: Table,
) -> float:
    """Take a proximal step on a block, with backtracking. Returns its squared length."""
    for j in members:
        work[_START, j], work[_NEG_GRADIENT, j] = (
            theta[j],
            neg_gradient[j] - _product(hessian, j, state),
        )
    while True:
        _shrink(terms, members, hessian.diagonal, majorization[members[0]], work, theta)
        size = curvature_along = 0.0
        for j in members:
            _push(hessian, j, theta[j] - work[_START, j], state)
            size += hessian.diagonal[j] * (theta[j] - work[_START, j]) ** 2
        if size == 0 or majorization[members[0]] >= len(members):
            return size
        for j in members:
            after = neg_gradient[j] - _product(hessian, j, state)
            curvature_along += (theta[j] - work[_START, j]) * (work[_NEG_GRADIENT, j] - after)
        if not curvature_along > _MAJORIZATION_SLACK * majorization[members[0]] * size:
            return size
        majorization[members[0]] = min(curvature_along / size, len(members))
        for j in members:
            _push(hessian, j, work[_START, j] - theta[j], state)


@entry
def sweep(
    hessian: Hessian,
    terms: Terms,
    blocks: Indices,
    neg_gradient: Vector,
    theta: Vector,
    state: Vector,
    majorization: Vector,
    work: Table,
    goal: float,
    sweeps: int,
) -> float:
    """Sweep until the moves' total squared length in one sweep is below ``goal``. Returns it."""
    size = 0.0
    for turn in range(sweeps):
        size, relaxation = 0.0, 1.0 if turn < _PLAIN_SWEEPS else _OVERRELAXATION
        for b in blocks:
            members = block(terms, b)
            j = members[0]
            if terms.norm[j] > 0:
                size += _move_block(
                    hessian, terms, members, majorization, neg_gradient, theta, state, work
                )
                continue
            own, old = hessian.diagonal[j] / relaxation, theta[j]
            theta[j] = _least(
                terms, j, neg_gradient[j] - _product(hessian, j, state) + own * old, own
            )
            _push(hessian, j, theta[j] - old, state)
            size += own * (theta[j] - old) ** 2
        if size <= goal:
            break
    return size


@entry
def push_all(hessian: Hessian, entries: Indices, changes: Vector, state: Vector) -> None:
    for k in range(len(entries)):
        _push(hessian, entries[k], changes[k], state)


@entry
def read_all(hessian: Hessian, entries: Indices, state: Vector, products: Vector) -> None:
    for k in range(len(entries)):
        products[k] = _product(hessian, entries[k], state)


@entry
def combine(columns: Lines, entries: Indices, factors: Vector, total: Vector) -> None:
    add_lines(columns, entries, factors, 1.0, total)


@entry
def moments(columns: Lines, entries: Indices, weights: Vector, found: Table) -> None:
    """The weighted sum of each column, and that of its squares."""
    for k in range(len(entries)):
        found[0, k] = dot_line(columns, entries[k], weights)
        found[1, k] = weighted_square(columns, entries[k], weights)
