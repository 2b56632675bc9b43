"""The wide stages of the method of multipliers for a loss with a kink, in a compiled loop.

Those stages take dozens of Newton steps, each of which puts a row or two on its kink. With few
columns, the steps cost less than Python's overhead on them.
"""

from collections.abc import Sequence

import numpy as np

from lossreg.arrays import compact, stack_rows
from lossreg.clock import Clock
from lossreg.solvers.deadline import Deadline
from lossreg.solvers.lagrangian.augmented import Augmented
from lossreg.solvers.lagrangian.envelopes import Envelopes, GroupEnvelopes
from lossreg.solvers.lagrangian.semismooth import SemismoothNewton

_MOST_COLUMNS = 500  # Beyond that, the products of BLAS are quicker.
_FEW_COLUMNS = 200  # Beyond that, a wide X is better solved in the space of its rows.
_NARROWEST = 1e-7  # Narrower widths need the more accurate update of ``Augmented.minimize``.
_NEAR = 1e-9  # The distance from the proximal points at which the wide stages are done.


def suits_dense_loop(rows: int, columns: int) -> bool:
    return columns <= min(_MOST_COLUMNS, max(_FEW_COLUMNS, 2 * rows))


def approach(augmented: Augmented, widths: Sequence[float], clock: Clock) -> Sequence[float]:
    """Minimize at the first widths, if every term is piecewise quadratic. Returns the others."""
    if augmented.problem.loss.is_differentiable:
        return widths
    if not suits_dense_loop(len(augmented.rows.multipliers), len(augmented.theta)):
        return widths
    mapped = [augmented.rows, *augmented.mapped]
    blocks = [*mapped, augmented.separable]
    terms = [(x.pieces, len(x.multipliers)) for x in blocks if x.pieces is not None]
    if len(terms) < len(blocks) or augmented.norms or augmented.budgets:
        return widths

    functions = Envelopes(terms)
    ends = np.cumsum([len(block.multipliers) for block in mapped])
    np.concatenate([block.multipliers for block in blocks], out=functions.multipliers)
    matrix = compact(stack_rows([block.matrix for block in mapped]))
    no_groups = GroupEnvelopes(functions, [0])
    newton = SemismoothNewton(matrix, no_groups, augmented.movable, Deadline(clock))
    newton.linear[:] = augmented.linear
    newton.move_to(augmented.theta)
    limit = min(augmented.limit, augmented.longest_move)
    while widths and widths[0] >= _NARROWEST and not augmented.has_run_away:
        damping = augmented.smooth(widths[0])
        for block, steps in zip(blocks, np.split(functions.steps, ends), strict=True):
            steps[:] = block.step
        distance = newton.minimize(widths[0], damping, limit, augmented.most_steps)
        augmented.theta = newton.point.copy()
        if distance <= _NEAR or clock.expired:
            break  # The last step is taken at this width too, since a narrower one rounds more.
        widths = widths[1:]
    for block, u in zip(blocks, np.split(functions.multipliers, ends), strict=True):
        block.multipliers = u
    return widths
