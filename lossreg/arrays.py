"""Array types, and the few helpers that every layer uses."""

from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike, NDArray

Vector: TypeAlias = NDArray[np.float64]
Table: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]
Indices: TypeAlias = NDArray[np.intp]
Matrix: TypeAlias = Any  # A two-dimensional NumPy array, or a SciPy sparse array.

EPS = float(np.finfo(np.float64).eps)


def power_of_two(size: ArrayLike) -> Vector:
    """The power of two nearest to each size, or 1 for 0. Dividing by it never rounds."""
    size = np.asarray(size, dtype=np.float64)
    return np.ldexp(1.0, np.rint(np.log2(np.where(size > 0, size, 1.0))).astype(np.int32))


def dense(matrix: Matrix) -> Table:
    return matrix.toarray() if sp.issparse(matrix) else matrix


def scale_rows(factors: Vector, matrix: Matrix) -> Matrix:
    if sp.issparse(matrix):
        return sp.diags_array(factors) @ matrix
    return factors[:, None] * matrix


def stack_rows(blocks: list[Matrix]) -> Matrix:
    """The blocks one above the other; sparse if any of them is."""
    if any(map(sp.issparse, blocks)):
        return sp.vstack([sp.csr_array(block) for block in blocks], format="csc")
    return np.vstack(blocks)


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    array.setflags(write=False)
    return array
