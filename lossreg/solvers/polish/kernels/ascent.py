"""Dual coordinate ascent for a piecewise quadratic loss, with L1 and L2 terms and bounds.

The columns are scaled so that the L2 term is ``|theta|**2 / 2``. Then ``theta`` is ``v = -X'u``,
soft-thresholded and clipped. Each step maximizes a bound on the dual objective in one row's
multiplier, which is a proximal step on that row's loss.
"""

from lossreg.arrays import Indices, Table, Vector
from lossreg.solvers.kernels.compiler import entry, inlined
from lossreg.solvers.kernels.lines import Lines, add_line, dot_line
from lossreg.solvers.polish.kernels.envelope import envelope


@entry
def sweep(
    rows: Lines,
    order: Indices,
    graphs: Table,
    steps: Vector,
    u: Vector,
    reach: float,
    limits: Table,
    v: Vector,
    theta: Vector,
) -> tuple[float, int]:
    """Visit these rows. Returns the largest distance of a fitted value from its proximal point.

    It also counts the rows to visit again, and moves them to the front of ``order``. The others
    are within a linear piece by more than ``reach``.

    ``steps[i]`` is the change in the fitted value of row i for a unit change in its multiplier.
    ``limits`` has each column's L1 weight and bounds. If it is empty, ``theta`` is ``v`` itself.
    """
    largest, kept = 0.0, 0
    for i in order:
        fitted, order[kept] = dot_line(rows, i, theta), i
        change = envelope(graphs, i, fitted, u[i], steps[i])[0] - u[i]
        if change == 0:
            low = envelope(graphs, i, fitted - reach, u[i], steps[i])[0]
            kept += low != envelope(graphs, i, fitted + reach, u[i], steps[i])[0]
            continue
        kept += 1
        u[i], largest = u[i] + change, max(largest, abs(change) * steps[i])
        add_line(rows, i, -change, v)
        if len(limits) and len(rows.starts):
            for k in range(rows.starts[i], rows.starts[i + 1]):
                theta[rows.places[k]] = _shrunk(limits, rows.places[k], v)
        else:
            for j in range(len(limits)):
                theta[j] = _shrunk(limits, j, v)
    return largest, kept


@inlined
def _shrunk(limits: Table, j: int, v: Vector) -> float:
    return min(max(v[j] - min(max(v[j], -limits[j, 0]), limits[j, 0]), limits[j, 1]), limits[j, 2])
