"""Newton's method for a loss of quadratic pieces, whose model is exact while no row changes piece.

The rows that do change correct the model, so a step needs the fitted values but no gradient from X.
"""

from typing import Any

from lossreg.arrays import Vector
from lossreg.solvers.descent.kernels import ramps
from lossreg.solvers.descent.kernels.model import CURRENT, Model
from lossreg.solvers.descent.kernels.rows import FEW, PANEL, Rows, add_panel
from lossreg.solvers.descent.kernels.state import (
    ANCHOR,
    NEG_GRADIENT,
    THETA,
    Run,
    copy,
    start_here,
)
from lossreg.solvers.descent.kernels.terms import Terms, penalty
from lossreg.solvers.kernels.blas import list_nonzero
from lossreg.solvers.kernels.compiler import kernel


@kernel
def may_follow(status: Any, model: Model) -> bool:
    return status.may_follow and status.steps < status.max_steps and not len(model.hessian.weights)


@kernel
def follow_pieces(
    run: Run, model: Model, rows: Rows, terms: Terms, row_gradient: Vector, errors: Vector
) -> bool:
    """Search along the step, and expand the model where that ends. ``errors`` is overwritten.

    Returns False if no rows or too many changed their piece, or if the search is left to Python.
    Then ``theta`` and ``f`` stay at the end of the whole step, and the derivatives are spoilt.
    """
    status, start = run.status[0], run.anchor_f
    theta, anchor, neg_gradient = run.work[THETA], run.work[ANCHOR], run.work[NEG_GRADIENT]
    rise = penalty(terms, theta) - penalty(terms, anchor)
    length = ramps.step_length(run.ramps, start, run.f, rise)
    if length < 1 and not status.searches_left:
        return False
    status.searches_left -= length < 1
    found = row_gradient, rows.changes, errors
    ramps.move_anchor(run.ramps, rows.weights, start, run.f, length, *found)
    changed = rows.changed[: list_nonzero(errors, rows.changed)]
    if not 0 < FEW * len(changed) < len(start):
        status.has_searched = length == 1
        return False
    for j in range(len(theta) * (length < 1)):
        theta[j] = anchor[j] + length * (theta[j] - anchor[j])
    for j in model.entries:
        neg_gradient[j] += length * (model.work[CURRENT, j] - neg_gradient[j])
    if len(terms.members) < len(theta):
        neg_gradient[-1] *= 1 - length
        for i in changed:
            neg_gradient[-1] -= errors[i]
    for first in range(0, len(changed), PANEL):
        add_panel(model, rows, changed, first)
        for r, i in enumerate(changed[first : first + PANEL]):
            for k, j in enumerate(model.entries):
                neg_gradient[j] -= errors[i] * rows.panel[r, k]
    status.goal = status.shift = 0.0
    copy(start, run.f)
    start_here(run)
    return True
