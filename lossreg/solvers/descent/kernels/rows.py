"""Updating the matrix X'WX, and its factor, by the rows whose curvature has changed.

For Huber's loss and the squared hinge, few rows change their piece in one step.
"""

from typing import NamedTuple

import numpy as np

from lossreg.arrays import Indices, Table, Vector
from lossreg.solvers.descent.kernels.hessian import FLOOR, TINY
from lossreg.solvers.descent.kernels.model import Model
from lossreg.solvers.kernels.blas import add_rows, add_scaled, list_nonzero
from lossreg.solvers.kernels.compiler import entry, kernel
from lossreg.solvers.kernels.lines import Lines, copy_entries
from lossreg.solvers.kernels.triangular import add_outer_product

PANEL = 32  # The rows that update the matrix together.
FEW = 4  # Up to one row in so many, an update is quicker than a new matrix.
_COLUMNS_PER_UPDATE = 8  # A new factor costs as much as one update for every so many columns.


class Rows(NamedTuple):
    columns: Lines
    weights: Vector  # The W that the matrix has.
    changes: Vector  # What is to be added to W.
    # The rest is room to work in.
    changed: Indices
    panel: Table  # PANEL rows of X on the working set, and then two more vectors of that length.
    factors: Vector
    listed: Indices


def rows_of(columns: Lines, weights: Vector) -> Rows:
    """The panel is empty until there is a working set."""
    changes, changed = np.empty(len(weights)), np.empty(len(weights), np.intp)
    room = np.empty((PANEL + 2, 0)), np.empty(PANEL), np.empty(PANEL, np.intp)
    return Rows(columns, weights, changes, changed, *room)


@entry
def follow_rows(model: Model, rows: Rows, changed: Indices) -> None:
    """Even if there are none, it brings the diagonal up to date with the matrix."""
    for first in range(0, max(len(changed), 1), PANEL):
        add_panel(model, rows, changed, first)


@kernel
def add_panel(model: Model, rows: Rows, changed: Indices, first: int) -> None:
    """Apply the changes of up to PANEL rows, from ``changed[first]``. They stay in the panel."""
    some, entries, hessian = changed[first : first + PANEL], model.entries, model.hessian
    panel, factors, status = rows.panel, rows.factors[: len(some)], model.status[0]
    for k in range(len(entries)):
        copy_entries(rows.columns, entries[k], some, panel[:, k])
    for k in range(len(entries)):
        for r in range(len(some)):
            factors[r] = rows.changes[some[r]] * panel[r, k]
        used = rows.listed[: list_nonzero(factors, rows.listed)]
        add_rows(panel, used, factors, 1.0, hessian.lines.dense[k])

    # Eliminating the intercept centres the columns. Without one, the mass is infinite.
    sums, centred, mass = panel[PANEL], panel[PANEL + 1], status.root_mass**2
    for k in range(len(entries)):
        sums[k] = status.root_mass * hessian.means[entries[k]] if mass < np.inf else 0.0
    active, factor = model.active, model.active.status[0]
    may_update = factor.is_factored and _COLUMNS_PER_UPDATE * len(changed) <= factor.count
    for r in range(len(some)):
        change = rows.changes[some[r]]
        growth = max(1 + change / mass, FLOOR)
        if may_update and change != 0 and factor.waste < np.inf:
            for i in range(factor.count):
                k = hessian.places[active.order[i]]
                centred[i] = panel[r, k] - sums[k] / mass
            if not add_outer_product(active.upper, factor.count, change / growth, centred):
                factor.waste = np.inf
        add_scaled(sums, change, panel[r])
        rows.weights[some[r]] += change
        mass *= growth
    status.root_mass = np.sqrt(mass)
    for k in range(len(entries)):
        j, mean, square = entries[k], sums[k] / status.root_mass, hessian.lines.dense[k, k]
        hessian.means[j] = mean
        hessian.diagonal[j] = max(square - mean**2, FLOOR * abs(square) + TINY)
    status.spent += len(some) * status.cost
