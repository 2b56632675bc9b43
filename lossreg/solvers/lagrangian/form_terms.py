"""The kinds of term that the compiled loops take: functions of single rows, and group norms."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Indices, Matrix, Vector
from lossreg.model.norms import GroupNorm
from lossreg.model.pieces import Pieces
from lossreg.solvers.lagrangian.envelopes import Envelopes, GroupEnvelopes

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
    """The sum of ``weights`` times the lengths of consecutive parts of ``matrix @ x``."""

    weights: Vector
    sizes: Indices
    matrix: Matrix


def widened(matrix: Matrix, size: int) -> Matrix:
    """With columns of zeros for the levels."""
    count, width = matrix.shape
    if width == size:
        return matrix
    if sp.issparse(matrix):
        return sp.hstack([matrix, sp.csr_array((count, size - width))], format="csr")
    return np.hstack([matrix, np.zeros((count, size - width))])


def groups_of(norm: GroupNorm, size: int) -> Groups:
    used = np.flatnonzero(norm.weights)
    used = used[np.argsort(norm.group[used], kind="stable")]
    _, starts, sizes = np.unique(norm.group[used], return_index=True, return_counts=True)
    weights = np.maximum.reduceat(norm.weights[used], starts)
    shares = norm.weights[used] / np.repeat(weights, sizes)
    matrix = sp.csr_array((shares, used, np.arange(len(used) + 1)), (len(used), size))
    return Groups(weights, sizes, matrix)


def joined(groups: list[Groups], size: int) -> Groups:
    none = Groups(np.empty(0), np.empty(0, np.intp), sp.csr_array((0, size)))
    weights, sizes, matrices = zip(none, *groups, strict=True)
    return Groups(np.concatenate(weights), np.concatenate(sizes), sp.vstack(matrices, format="csr"))


def group_envelopes(functions: Envelopes, first: int, groups: list[Groups]) -> GroupEnvelopes:
    """Their rows follow one another among the functions, from the ``first`` on."""
    starts = np.cumsum(np.concatenate([[first], *(each.sizes for each in groups)]))
    envelopes = GroupEnvelopes(functions, starts)
    envelopes.weights[:] = np.concatenate([[], *(each.weights for each in groups)])
    return envelopes
