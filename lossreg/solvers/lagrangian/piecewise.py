"""The wide stages of the method of multipliers for a loss with a kink, in a compiled loop.

Those stages take dozens of Newton steps, each of which puts a row or two on its kink. With few
columns, the steps cost less than Python's overhead on them.
"""

from collections.abc import Sequence

import numpy as np

from lossreg.arrays import compact, stack_rows
from lossreg.clock import Clock
from lossreg.model.norms import GroupNorm
from lossreg.model.pieces import Pieces
from lossreg.solvers.deadline import Deadline
from lossreg.solvers.lagrangian.augmented import Augmented
from lossreg.solvers.lagrangian.blocks import Block
from lossreg.solvers.lagrangian.envelopes import Envelopes
from lossreg.solvers.lagrangian.form_terms import ZERO, groups_of
from lossreg.solvers.lagrangian.semismooth import SemismoothNewton
from lossreg.solvers.lagrangian.without_pieces import WithoutPieces

_MOST_COLUMNS = 1500  # It holds three dense matrices of this size.
_FEW_COLUMNS = 500  # Beyond that, a wide X is better solved in the space of its rows.
_NARROWEST = 1e-7  # Narrower widths need the more accurate update of ``Augmented.minimize``.
_FLAT = 1e-11  # A gradient that counts as zero, relative to the objective's scale.
_NEAR = 1e-9  # The distance from the proximal points at which the wide stages are done.


def suits_dense_loop(rows: int, columns: int) -> bool:
    return columns <= min(_MOST_COLUMNS, max(_FEW_COLUMNS, 3 * rows))


def approach(augmented: Augmented, widths: Sequence[float], clock: Clock) -> Sequence[float]:
    """Minimize at the first widths, if the compiled loop takes every term. Returns the others."""
    if not _suits_loop(augmented):
        return widths
    size = len(augmented.theta)
    mapped = [augmented.rows, *augmented.mapped]
    groups = [groups_of(block.function, size) for block in augmented.norms]
    blocks = [*mapped, *augmented.norms, augmented.separable]
    terms = [_term(block) for block in mapped]
    terms += [(ZERO, each.matrix.shape[0]) for each in groups]
    terms.append(_term(augmented.separable))
    functions = Envelopes(terms)
    ends = np.cumsum([count for _, count in terms[:-1]])
    multipliers = dict(zip(blocks, np.split(functions.multipliers, ends), strict=True))
    # The rows of a norm are its coefficients, each times a share.
    rows_of = dict(zip(augmented.norms, (each.matrix for each in groups), strict=True))
    for block, u in multipliers.items():
        rows = rows_of.get(block)
        u[:] = block.multipliers if rows is None else rows @ block.multipliers / rows.data**2

    matrix = compact(stack_rows([block.matrix for block in mapped] + list(rows_of.values())))
    others = WithoutPieces(functions, int(ends[len(mapped) - 1]), groups, [], [])
    newton = SemismoothNewton(matrix, others, augmented.movable, Deadline(clock))
    newton.linear[:] = augmented.linear
    newton.move_to(augmented.theta)
    limit = min(augmented.limit, augmented.longest_move)
    # Without groups, a full step ends exactly at the minimum.
    goal = _FLAT * augmented.scale if groups else 0.0
    while widths and widths[0] >= _NARROWEST and not augmented.has_run_away:
        damping = augmented.smooth(widths[0])
        for block, steps in zip(blocks, np.split(functions.steps, ends), strict=True):
            steps[:] = block.step
        distance = newton.minimize(widths[0], damping, limit, augmented.most_steps, goal)
        augmented.theta = newton.point.copy()
        if distance <= _NEAR or clock.expired:
            break  # The last step is taken at this width too, since a narrower one rounds more.
        widths = widths[1:]
    for block, u in multipliers.items():
        block.multipliers = u @ rows_of[block] if block in rows_of else u
    return widths


def _term(block: Block) -> tuple[Pieces, int]:
    assert block.pieces is not None
    return block.pieces, len(block.multipliers)


def _suits_loop(augmented: Augmented) -> bool:
    """It takes piecewise quadratic terms and group norms."""
    if augmented.problem.loss.is_differentiable or augmented.budgets:
        return False
    if any(x.pieces is None for x in [augmented.rows, *augmented.mapped, augmented.separable]):
        return False
    norms = [block.function for block in augmented.norms]
    if not all(isinstance(norm, GroupNorm) and norm.weights.any() for norm in norms):
        return False
    return suits_dense_loop(len(augmented.rows.multipliers), len(augmented.theta))
