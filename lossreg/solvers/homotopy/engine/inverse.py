"""The inverse from which the updates of a bordered system start."""

from typing import Any

import numpy as np

from lossreg.arrays import Table, Vector


def scaled_inverse(matrix: Table, sizes: Vector) -> Table:
    """``sizes`` are the usual sizes of the unknowns after ``t``, whose own is worked out.

    The matrix is overwritten.
    """
    terms = (np.abs(matrix[:, 1:]) * sizes).max(axis=1, initial=0.0)
    by_t = np.abs(matrix[:, 0])
    both = (terms > 0) & (by_t > 0)
    t_size = np.min(terms[both] / by_t[both]) if both.any() else 1.0
    columns = np.append(t_size, sizes)
    rows = np.maximum(terms, by_t * t_size)
    if not rows.all():
        raise np.linalg.LinAlgError
    matrix *= columns
    matrix /= rows[:, None]
    inverse: Any = np.linalg.inv(matrix)
    inverse *= columns[:, None]
    inverse /= rows
    return inverse
