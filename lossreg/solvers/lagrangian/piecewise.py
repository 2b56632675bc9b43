"""The wide stages of the method of multipliers for a loss with a kink, in a compiled loop.

Those stages take dozens of Newton steps, each of which settles a row or two. With few columns, the
steps cost less than Python's overhead on them.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lossreg.arrays import dense
from lossreg.clock import Clock, paused
from lossreg.solvers.lagrangian.augmented import Augmented
from lossreg.solvers.lagrangian.blocks import Block

_MOST_COLUMNS = 200  # Beyond that, the products of BLAS are quicker.
_NARROWEST, _NEAR = 1e-7, 1e-9
_OPERATIONS = 1e9  # Between two looks at the clock, at most.


def approach(augmented: Augmented, widths: Sequence[float], clock: Clock) -> Sequence[float]:
    """Minimize at the first widths, if every term is piecewise quadratic. Returns the others."""
    blocks: list[Any] = augmented.blocks
    theta, size = augmented.theta.copy(), len(augmented.theta)
    has_pieces = all(isinstance(block, Block) and block.pieces for block in blocks)
    if not has_pieces or augmented.problem.loss.is_differentiable or size > _MOST_COLUMNS:
        return widths
    with paused():  # Importing the kernels loads Numba.
        from lossreg.solvers.lagrangian.kernels import piecewise
        from lossreg.solvers.lagrangian.kernels.envelope import graphs_of

    counts = [len(block.multipliers) for block in blocks]
    length, count = max(len(block.pieces.slopes) for block in blocks), sum(counts)
    matrices = [np.eye(size) if x.matrix is None else dense(x.matrix) for x in blocks]
    elements = piecewise.Elements(
        np.concatenate(matrices, out=np.empty((count, size))),
        np.concatenate([graphs_of(x.pieces, len(x.multipliers), length) for x in blocks]),
        np.empty(count),
        np.concatenate([block.multipliers for block in blocks]),
        np.empty((piecewise.VALUES, count)),
        np.empty((piecewise.PLACES, count), np.intp),
    )
    elements.values[piecewise.Z], work = elements.matrix @ theta, np.empty((size + 2, size))
    ends, widths = np.cumsum(counts[:-1], dtype=np.intp), list(widths)
    most_steps = int(min(augmented.most_steps, 5 + _OPERATIONS / elements.matrix.size))
    limit = min(augmented.limit, augmented.longest_move)
    while widths and widths[0] >= _NARROWEST and not augmented.has_run_away:
        damping = augmented.smooth(width := widths[0])
        for block, steps in zip(blocks, np.split(elements.steps, ends), strict=True):
            steps[:] = block.step
        parts = augmented.linear, augmented.movable, theta, work, width, damping, limit
        distance, augmented.theta = piecewise.minimize(elements, *parts, most_steps), theta
        if distance <= _NEAR or clock.expired:
            break  # The last step is taken at this width too, since a narrower one rounds more.
        del widths[0]
    for block, u in zip(blocks, np.split(elements.u, ends), strict=True):
        block.multipliers = u
    return widths
