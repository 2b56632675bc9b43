"""Updating the matrix X'WX by the rows whose curvature has changed.

For Huber's loss and the squared hinge, few rows change their piece in one step.
"""

from typing import NamedTuple

import numpy as np

from lossreg.arrays import Indices, Table, Vector
from lossreg.solvers.descent.kernels.hessian import FLOOR, TINY
from lossreg.solvers.descent.kernels.model import Model
from lossreg.solvers.kernels.blas import add_rows, list_nonzero, total_size
from lossreg.solvers.kernels.compiler import entry, kernel
from lossreg.solvers.kernels.lines import Lines, copy_entries

PANEL = 32  # The rows that update the matrix together.
UNCHANGED = 1e-9  # A row's curvature that moved by less, relative to the mean, is kept.
_FEW = 4  # Up to one row in so many, an update is quicker than a new matrix.


class Rows(NamedTuple):
    columns: Lines
    weights: Vector  # The W that the matrix has.
    damping: Vector  # The part of that which is not the loss's curvature.
    # The rest is room to work in.
    changes: Vector
    changed: Indices
    panel: Table  # PANEL rows of X on the working set, and then the columns' weighted sums.
    factors: Vector
    listed: Indices


def rows_of(columns: Lines, weights: Vector) -> Rows:
    """The panel is empty until there is a working set."""
    (damping, changes), changed = np.empty((2, len(weights))), np.empty(len(weights), np.intp)
    room = np.empty((PANEL + 1, 0)), np.empty(PANEL), np.empty(PANEL, np.intp)
    return Rows(columns, weights, damping, changes, changed, *room)


@kernel
def follow(model: Model, rows: Rows, curvatures: Vector) -> bool:
    """Returns whether the changed rows are few. If not, it changes nothing."""
    weights, changes, entries, status = rows.weights, rows.changes, model.entries, model.status[0]
    least = UNCHANGED * total_size(weights) / len(weights)
    for i in range(len(weights)):
        change = curvatures[i] + rows.damping[i] - weights[i]
        changes[i] = change if abs(change) > least else 0.0
    changed = rows.changed[: list_nonzero(changes, rows.changed)]
    if _FEW * len(changed) >= len(weights):
        return False
    has_intercept, sums = status.root_mass < np.inf, rows.panel[PANEL]
    for k in range(len(entries)):
        sums[k] = status.root_mass * model.hessian.means[entries[k]] if has_intercept else 0.0
    for first in range(0, len(changed), PANEL):
        _add_panel(model, rows, changed[first : first + PANEL])
    if has_intercept:
        status.root_mass = np.sqrt(total_size(weights))
    for k in range(len(entries)):
        j, mean, square = entries[k], sums[k] / status.root_mass, model.hessian.lines.dense[k, k]
        model.hessian.means[j] = mean
        model.hessian.diagonal[j] = max(square - mean**2, FLOOR * abs(square) + TINY)
    status.spent += len(changed) * status.cost
    return True


@kernel
def _add_panel(model: Model, rows: Rows, some: Indices) -> None:
    entries, panel, factors = model.entries, rows.panel, rows.factors[: len(some)]
    for k in range(len(entries)):
        copy_entries(rows.columns, entries[k], some, panel[:, k])
    for k in range(len(entries)):
        for r in range(len(some)):
            factors[r] = rows.changes[some[r]] * panel[r, k]
            panel[PANEL, k] += factors[r]
        used = rows.listed[: list_nonzero(factors, rows.listed)]
        add_rows(panel, used, factors, 1.0, model.hessian.lines.dense[k])
    for i in some:
        rows.weights[i] += rows.changes[i]


@entry
def follow_rows(model: Model, rows: Rows, curvatures: Vector) -> bool:
    return follow(model, rows, curvatures)
