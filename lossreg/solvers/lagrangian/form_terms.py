"""The kinds of term that the compiled loops take: functions of single rows, and norms."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Indices, Matrix, Vector
from lossreg.model.formula.general import GeneralSum
from lossreg.model.norms import GroupNorm
from lossreg.model.pieces import Pieces
from lossreg.model.regularizer import Regularizer
from lossreg.model.sorted_norm import SortedNorm

ZERO = Pieces([], [0.0], [0.0])


class Origin(NamedTuple):
    """The mapped term from which some rows come."""

    budget: int  # The number of the limit that it is under, or -1 if it is under none.
    place: int  # Among the mapped terms of that. The row of the limit itself has -1.


class Term(NamedTuple):
    """The sum over i of function i of ``pieces``, at ``matrix[i] @ x``."""

    pieces: Pieces
    matrix: Matrix
    origin: Origin | None = None
    scale: Any = 1.0  # The rows of that term were multiplied by this.


class Groups(NamedTuple):
    """The sum of ``weights`` times the lengths of consecutive parts of ``matrix @ x + shift``."""

    weights: Vector
    sizes: Indices
    matrix: Matrix
    shift: Any = 0.0


class SortedRows(NamedTuple):
    """``weights[0] * sequence``, times the sorted sizes of ``matrix @ x + shift``."""

    weights: Vector
    sequence: Vector
    matrix: Matrix
    shift: Any = 0.0


class FormulaRows(NamedTuple):
    """A formula without pieces, at ``matrix @ x + shift``."""

    function: GeneralSum
    matrix: Matrix

    @property
    def weights(self) -> Vector:
        return self.function.weight

    @property
    def shift(self) -> Vector:
        return -self.function.y


def widened(matrix: Matrix, size: int) -> Matrix:
    """With columns of zeros for the levels."""
    count, width = matrix.shape
    if width == size:
        return matrix
    if sp.issparse(matrix):
        return sp.hstack([matrix, sp.csr_array((count, size - width))], format="csr")
    return np.hstack([matrix, np.zeros((count, size - width))])


def group_norms(penalty: Regularizer) -> list[GroupNorm]:
    return [norm for norm in penalty.norms if isinstance(norm, GroupNorm)]


def has_several_group_norms(penalty: Regularizer) -> bool:
    """Whether it has those, and no other norm. A gradient then does not show their subgradients."""
    has_pieces = all(term.function.pieces is not None for term in penalty.composites)
    return has_pieces and len(group_norms(penalty)) == len(penalty.norms) > 1


def groups_of(norm: GroupNorm, size: int) -> Groups:
    """A group's weight lies midway among its columns', so that no row is far too soft or stiff."""
    used = np.flatnonzero(norm.weights)
    used = used[np.argsort(norm.group[used], kind="stable")]
    _, starts, sizes = np.unique(norm.group[used], return_index=True, return_counts=True)
    own = norm.weights[used]
    least, greatest = np.minimum.reduceat(own, starts), np.maximum.reduceat(own, starts)
    weights = greatest * np.sqrt(least / greatest)
    shares = own / np.repeat(weights, sizes)
    matrix = sp.csr_array((shares, used, np.arange(len(used) + 1)), (len(used), size))
    return Groups(weights, sizes, matrix)


def sorted_rows_of(norm: SortedNorm, size: int) -> SortedRows:
    used = np.flatnonzero(norm.weights)
    weights = norm.weights.max(keepdims=True)
    shares = norm.weights[used] / weights
    matrix = sp.csr_array((shares, used, np.arange(len(used) + 1)), (len(used), size))
    return SortedRows(weights, norm.sequence[: len(used)], matrix)


def joined(groups: list[Groups], size: int) -> Groups:
    """They have no shifts."""
    none = Groups(np.empty(0), np.empty(0, np.intp), sp.csr_array((0, size)))
    weights, sizes, matrices, _ = zip(none, *groups, strict=True)
    return Groups(np.concatenate(weights), np.concatenate(sizes), sp.vstack(matrices, format="csr"))


def group_starts(first: int, groups: list[Groups]) -> Indices:
    """Their rows follow one another, from the ``first`` on. The last entry is where they end."""
    return np.cumsum(np.concatenate([[first], *(each.sizes for each in groups)]))
