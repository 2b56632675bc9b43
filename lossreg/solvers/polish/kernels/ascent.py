"""Dual coordinate ascent for a piecewise quadratic loss, with L1 and L2 terms and bounds.

With an L2 term on every coefficient, ``theta`` is a function of ``v = -X'u``. Each step maximizes a
bound on the dual objective in one row's multiplier, which is a proximal step on that row's loss.
"""

from lossreg.arrays import Indices, Table, Vector
from lossreg.solvers.kernels.compiler import entry, inlined
from lossreg.solvers.kernels.lines import Lines, add_line, dot_line

L1, INVERSE, LOWER, UPPER, V, THETA = range(6)  # The rows of the table of the columns.


@entry
def sweep(
    rows: Lines, order: Indices, graphs: Table, steps: Vector, u: Vector, columns: Table
) -> float:
    """Visit these rows. Returns the largest distance of a fitted value from its proximal point.

    ``graphs[i]`` holds the breaks, slopes and curvatures of row i, and ``steps[i]`` the change in
    its fitted value for a unit change in its multiplier.
    """
    largest = 0.0
    for i in order:
        change = _slope(graphs, i, dot_line(rows, i, columns[THETA]), u[i], steps[i]) - u[i]
        if change == 0:
            continue
        u[i], largest = u[i] + change, max(largest, abs(change) * steps[i])
        add_line(rows, i, -change, columns[V])
        if len(rows.starts):
            for k in range(rows.starts[i], rows.starts[i + 1]):
                _update(columns, rows.places[k])
        else:
            for j in range(columns.shape[1]):
                _update(columns, j)
    return largest


@inlined
def _update(columns: Table, j: int) -> None:
    v, l1 = columns[V, j], columns[L1, j]
    free = (v - min(max(v, -l1), l1)) * columns[INVERSE, j]
    columns[THETA, j] = min(max(free, columns[LOWER, j]), columns[UPPER, j])


@inlined
def _slope(graphs: Table, i: int, z: float, u: float, step: float) -> float:
    """That of the Moreau envelope: each piece's own, unless the break before it holds the point."""
    held = slope = 0.0
    for k in range(graphs.shape[2]):
        point, curvature = graphs[i, 0, k], graphs[i, 2, k]
        slope = (curvature * (z + step * u) + graphs[i, 1, k]) / (1 + curvature * step)
        if k and held <= slope:
            return held
        held = u + (z - point) / step
        if held <= slope:
            break
    return slope
