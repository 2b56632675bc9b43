"""Minimizing the quadratic model with the penalty, on a working set.

Coordinate sweeps find the active set. Newton steps on that set then converge however
ill-conditioned the model is.
"""

from typing import Any, NamedTuple

import numpy as np

from lossreg.arrays import EPS, Indices, Mask, Table, Vector
from lossreg.clock import WORK_PER_CALL
from lossreg.solvers.descent.kernels import active as equations
from lossreg.solvers.descent.kernels.active import MOVE, RADIAL, RESIDUAL, RIDGE, ActiveSet
from lossreg.solvers.descent.kernels.hessian import FLOOR, Hessian, find_image, find_products
from lossreg.solvers.descent.kernels.sweeps import sweep
from lossreg.solvers.descent.kernels.terms import Terms, block, kkt_error, length
from lossreg.solvers.kernels.blas import add_scaled
from lossreg.solvers.kernels.compiler import kernel, merged

# The rows of ``Model.work``. Sweeps use the first two.
_AT_ANCHOR, CURRENT, _LOW, _HIGH, _CHANGE, _ROOM, ROWS = range(2, 9)
STATUS = np.dtype(
    [("root_mass", float), ("cost", float), ("spent", float), ("is_updated", bool)], align=True
)

# A Newton step solves its equations, brings a coefficient to a kink or a bound, or does neither.
_SOLVED, _BLOCKED, _MOVED = range(3)

_TURNS = 100
# A model that lets the penalty grow by this factor lacks curvature, which a line search must find.
_UNBOUNDED = 1e3
_BUDGET = 4 * WORK_PER_CALL
_SWEEPS, _OVERRELAXATION = 4, 1.4  # For a model without a factor.
_ITERATIONS = 200  # Of conjugate gradients.
_MARGIN = 0.3  # They aim this far below the goal, since they measure the residual differently.
_HALVINGS = 6
_FORCING = 0.03  # The share of the error that a first Newton step may leave.
# A step has succeeded if it halves the error, and leaves at most this multiple of its aim.
_SUCCESS = 5.0


class Model(NamedTuple):
    hessian: Hessian
    active: ActiveSet
    is_held: Mask  # Whether each block is in the working set.
    blocks: Indices  # The working set.
    entries: Indices  # The members of its blocks.
    image: Vector  # Of the move from the anchor.
    majorization: Vector
    work: Table
    # One record of the type STATUS: the root of the intercept's curvature, the operations of one
    # product with the Hessian, a count of operations, and whether BFGS has changed the Hessian.
    status: Any


@merged
def minimize(
    model: Model,
    terms: Terms,
    anchor: Vector,
    neg_gradient: Vector,
    theta: Vector,
    size: float,
    goal: float,
) -> None:
    """Move ``theta`` until its KKT error in the model is within ``goal``.

    The model has the negative gradient ``neg_gradient`` at ``anchor``. Its negative gradient at the
    final ``theta`` is left in the row CURRENT, which is zero outside the working set.
    """
    hessian, work, status, active = model.hessian, model.work, model.status[0], model.active
    has_intercept, at_anchor, resolution = status.root_mass < np.inf, work[_AT_ANCHOR], 0.0
    level = neg_gradient[-1] / status.root_mass
    for j in model.entries:
        at_anchor[j] = neg_gradient[j] - level * hessian.means[j]
        work[_CHANGE, j] = theta[j] - anchor[j]
        resolution = max(
            resolution, EPS * (hessian.diagonal[j] * abs(theta[j]) + abs(at_anchor[j]))
        )
    find_image(hessian, model.entries, work[_CHANGE], model.image, active.listed, work[_ROOM])
    is_newtons_turn = active.status[0].is_factored or active.status[0].is_settled
    end = status.spent + _BUDGET
    forcing, expected, outcome, ceiling = _FORCING, 0.0, _MOVED, np.inf
    for turn in range(_TURNS + 1):
        find_products(hessian, model.entries, model.image, work[CURRENT])
        for j in model.entries:
            work[CURRENT, j] = at_anchor[j] - work[CURRENT, j]
        error = kkt_error(terms, theta, work[CURRENT], resolution, size, work[_ROOM])
        ceiling = ceiling if turn else _UNBOUNDED * (error[2] + size)
        if error[0] <= goal or error[2] > ceiling or turn == _TURNS or status.spent > end:
            break
        has_succeeded, expected = error[0] < expected, 0.0
        if is_newtons_turn or has_succeeded:
            # Accuracy is wasted on a wrong active set, so it rises only while the steps succeed.
            forcing = forcing**2 if has_succeeded else _FORCING
            reduction = max(_MARGIN * goal / error[0], forcing)
            outcome = _newton_step(model, terms, theta, reduction)
            is_newtons_turn = outcome == _BLOCKED and active.status[0].is_factored
            expected = min(_SUCCESS * reduction, 0.5) * error[0]
            continue
        is_newtons_turn, may_skip = True, outcome == _SOLVED and active.status[0].is_factored
        parts = (
            hessian,
            terms,
            model.blocks,
            at_anchor,
            theta,
            model.image,
            model.majorization,
            work,
        )
        if may_skip and sweep(*parts, 1.0, active.is_active):  # The active entries are optimal.
            continue
        for count in range(1 if active.status[0].is_factored else _SWEEPS):
            relaxation = _OVERRELAXATION if 0 < count < _SWEEPS - 1 else 1.0
            sweep(*parts, relaxation, active.is_active[:0])
            status.spent += status.cost
            active.status[0].waste += status.cost * (count > 0)
    if has_intercept:
        theta[-1] = anchor[-1] + (level - model.image[-1]) / status.root_mass


@merged
def _newton_step(model: Model, terms: Terms, theta: Vector, reduction: float) -> int:
    """Step on the active set, and return how that ended."""
    active, work, status = model.active, model.work, model.status[0]
    _linearize(model, terms, theta)
    equations.update(active, model.hessian, model.entries, status.cost)
    limit = int(min(_ITERATIONS, 2 + _BUDGET / status.cost / 2))
    iterations = equations.solve(active, model.hessian, max(reduction, 1e-8), limit)
    status.spent += (iterations + 1) * status.cost
    active.status[0].waste += (iterations - 1) * status.cost
    entries, move, room = active.order[: active.status[0].count], active.work[MOVE], np.inf
    for j in entries:
        if move[j] != 0:
            room = min(room, (work[_HIGH if move[j] > 0 else _LOW, j] - theta[j]) / move[j])
    if room > 1 and not active.status[0].has_groups:  # The model is one quadratic all the way.
        for j in entries:
            theta[j] = min(max(theta[j] + move[j], work[_LOW, j]), work[_HIGH, j])
        add_scaled(model.image, 1.0, active.image_of_move)
        return _SOLVED
    # Steps beyond the first kink are projected, so many coefficients can leave at once.
    step, room = 1.0, room * (1 + 1e-12)
    for halving in range(_HALVINGS + 1):
        if _descends(model, terms, theta, step):
            for j in entries:
                theta[j] = min(max(theta[j] + step * move[j], work[_LOW, j]), work[_HIGH, j])
            add_scaled(model.image, 1.0, active.image)
            return _BLOCKED if step >= room else _MOVED
        is_last = halving == _HALVINGS - 1
        step = room if room < step and (is_last or room > step / 4) else step / 4
    return _MOVED


@kernel
def _linearize(model: Model, terms: Terms, theta: Vector) -> None:
    """Find the active set, the range of each entry in it, and the penalty's derivatives there."""
    active, work = model.active, model.work
    for b in model.blocks:
        members = block(terms, b)
        radius = length(terms.norm, members, theta) if terms.norm[members[0]] > 0 else 0.0
        for j in members:
            x, ridge = theta[j], 2 * terms.l2[j]
            has_kink = terms.l1[j] > 0 or (terms.norm[j] > 0 and radius == 0)
            work[_LOW, j] = max(terms.lower[j], 0.0 if has_kink and x >= 0 else -np.inf)
            work[_HIGH, j] = min(terms.upper[j], 0.0 if has_kink and x <= 0 else np.inf)
            active.is_active[j], active.work[RADIAL, j] = work[_LOW, j] < x < work[_HIGH, j], 0.0
            if radius > 0:
                ridge += terms.norm[j] ** 2 / radius
                active.work[RADIAL, j] = terms.norm[j] ** 2 / radius * x / np.sqrt(radius)
            active.work[RIDGE, j] = ridge + FLOOR * model.hessian.diagonal[j]
            active.work[RESIDUAL, j] = work[CURRENT, j] - terms.l1[j] * np.sign(x) - ridge * x


@kernel
def _descends(model: Model, terms: Terms, theta: Vector, step: float) -> bool:
    """Whether this multiple of the move, within the ranges, lowers the model with the penalty."""
    active, work, change, rise = model.active, model.work, model.work[_CHANGE], 0.0
    entries = active.order[: active.status[0].count]
    for j in model.entries:
        moved = theta[j] + step * active.work[MOVE, j] if active.is_active[j] else theta[j]
        change[j] = min(max(moved, work[_LOW, j]), work[_HIGH, j]) - theta[j]
    find_image(model.hessian, entries, change, active.image, active.listed, work[_ROOM])
    find_products(model.hessian, entries, active.image, work[_ROOM])
    for j in entries:
        slope = terms.l1[j] * np.sign(theta[j]) + terms.l2[j] * (2 * theta[j] + change[j])
        slope += work[_ROOM, j] / 2 - work[CURRENT, j]
        rise += change[j] * slope
    for b in model.blocks:
        members = block(terms, b)
        if terms.norm[members[0]] > 0:
            radius, growth = length(terms.norm, members, theta), 0.0
            for j in members:
                growth += terms.norm[j] ** 2 * change[j] * (2 * theta[j] + change[j])
            rise += growth / (np.sqrt(max(radius**2 + growth, 0.0)) + radius + 1e-300)
    return rise < 0
