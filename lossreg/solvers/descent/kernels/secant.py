"""The BFGS update, by which a Hessian that is held as a matrix follows the loss between renewals.

With a move s and the change y of the gradient along it, H becomes ``H - Hs (Hs)' / s'Hs + y y' /
s'y``. It then has ``H s = y``, and stays positive semidefinite. H includes the intercept.
"""

import numpy as np

from lossreg.arrays import Vector
from lossreg.solvers.descent.kernels.hessian import FLOOR, TINY, find_image
from lossreg.solvers.descent.kernels.model import Model
from lossreg.solvers.kernels.compiler import kernel, vectorized

_PLAUSIBLE = 4.0  # A curvature that changed by more than this factor is left to a renewal.


@kernel
def update(model: Model, move: Vector, change: Vector, room: Vector) -> None:
    """All three vectors are overwritten."""
    hessian, status, entries = model.hessian, model.status[0], model.entries
    find_image(hessian, entries, move, model.image, model.active.listed, room)
    image, has_intercept = model.image[:-1], status.root_mass < np.inf
    # The intercept's parts of the three vectors. Its row of H is root_mass * [means, root_mass].
    root = status.root_mass if has_intercept else 0.0
    shift, rise = move[-1] * has_intercept, change[-1] * has_intercept
    level = root * (model.image[-1] + root * shift)
    before, after = level * shift, rise * shift
    for k in range(len(entries)):
        j = entries[k]
        image[k], room[k] = image[k] + hessian.means[j] * root * shift, change[j]
        before, after = before + image[k] * move[j], after + change[j] * move[j]
    if not (0 < before / _PLAUSIBLE < after < _PLAUSIBLE * before):
        return
    if has_intercept:
        status.root_mass = np.sqrt(root**2 - level**2 / before + rise**2 / after)
    for k in range(len(entries)):
        j, old, new, row = entries[k], -image[k] / before, room[k] / after, hessian.lines.dense[k]
        _add_two(row, old, image, new, room)
        hessian.means[j] = (root * hessian.means[j] + old * level + new * rise) / status.root_mass
        hessian.diagonal[j] = max(row[k] - hessian.means[j] ** 2, FLOOR * row[k] + TINY)
    status.is_updated = True


@vectorized
def _add_two(target: Vector, p: float, a: Vector, q: float, b: Vector) -> None:
    for i in range(len(target)):
        target[i] += p * a[i] + q * b[i]
