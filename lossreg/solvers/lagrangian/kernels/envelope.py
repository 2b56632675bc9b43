"""The Moreau envelope of a piecewise quadratic function, in compiled form."""

import numpy as np

from lossreg.arrays import Table
from lossreg.model.pieces import Pieces
from lossreg.solvers.kernels.compiler import inlined


def graphs_of(pieces: Pieces, count: int, length: int) -> Table:
    """For each of ``count`` elements, the upper end, slope and curvature of ``length`` pieces."""
    graphs = np.full((count, 3, length), np.inf)
    for row, part in enumerate([pieces.breaks, pieces.slopes, pieces.curvatures]):
        for k, values in enumerate(part):
            graphs[:, row, k] = values
    return graphs


@inlined
def envelope(graphs: Table, i: int, z: float, u: float, step: float) -> tuple[float, float, int]:
    """The slope, the curvature, and the number of the piece or break with the proximal point."""
    held = 0.0
    for k in range(graphs.shape[2]):
        slope, curvature = graphs[i, 1, k], graphs[i, 2, k]
        if curvature:
            damping = 1 + curvature * step
            slope, curvature = (curvature * (z + step * u) + slope) / damping, curvature / damping
        if k and held <= slope:
            return held, 1 / step, 2 * k - 1
        held = u + (z - graphs[i, 0, k]) / step
        if not held > slope:
            break
    return slope, curvature, 2 * k
