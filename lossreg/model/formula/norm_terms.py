"""The norms in a penalty's formula, each of an affine function of the coefficients."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Indices, Mask, Matrix, Vector
from lossreg.model.mapped import ShiftedNorm
from lossreg.model.norms import GroupNorm, MaxNorm, Norm
from lossreg.model.regularizer import Regularizer
from lossreg.model.sorted_norm import SortedNorm


class Norms(NamedTuple):
    """A weighted sum of norms of ``matrix @ coef + shift``, each of one group of its entries."""

    matrix: Matrix
    shift: Vector
    group: Indices
    weights: Vector  # One for each group.

    @property
    def is_of_coefficients(self) -> bool:
        """Whether each entry is a multiple of a coefficient of its own."""
        is_single = np.all(np.diff(self.matrix.indptr) <= 1)
        are_distinct = len(np.unique(self.matrix.indices)) == self.matrix.nnz
        return bool(is_single and are_distinct and not self.shift.any())

    def euclidean(self) -> Regularizer:
        return self._penalty(GroupNorm(self.weights[self.group], self.group))

    def largest(self, sequence: Vector) -> Iterator[Regularizer]:
        """Each norm is the product of a falling sequence with the group's sorted sizes."""
        sequence = np.append(sequence, np.zeros(len(self.group)))
        for k in np.flatnonzero(self.weights * sequence[0]):
            weights = np.where(self.group == k, self.weights[k] * sequence[0], 0.0)
            if sequence[1] == 0:
                yield self._penalty(MaxNorm(weights))
            else:
                yield self._penalty(SortedNorm(weights, sequence[: len(weights)] / sequence[0]))

    def _penalty(self, norm: Norm) -> Regularizer:
        if not self.shift.any():
            return replace(Regularizer.zero(len(self.group)), norms=(norm,)).of(self.matrix)
        rows = np.flatnonzero(norm.covered)
        return Regularizer.mapped(ShiftedNorm(norm.take(rows), self.shift[rows]), self.matrix[rows])


def joined(terms: list[Norms]) -> Iterator[Norms]:
    """The same sum in few terms. Those of distinct coefficients then still need no map."""
    mapped = []
    disjoint: list[tuple[Mask, list[Norms]]] = []
    for term in terms:
        if not term.is_of_coefficients:
            mapped.append(term)
            continue
        columns = term.matrix.indices
        place = next((each for each in disjoint if not each[0][columns].any()), None)
        if place is None:
            place = np.zeros(term.matrix.shape[1], bool), []
            disjoint.append(place)
        taken, members = place
        taken[columns] = True
        members.append(term)
    yield from (_stacked(members) for _, members in disjoint)
    if mapped:
        yield _stacked(mapped)


def _stacked(terms: list[Norms]) -> Norms:
    matrices, shifts, groups, weights = zip(*terms, strict=True)
    firsts = np.cumsum([0, *map(len, weights[:-1])])
    group = np.concatenate([first + each for first, each in zip(firsts, groups, strict=True)])
    matrix = sp.vstack(matrices, format="csr")
    return Norms(matrix, np.concatenate(shifts), group, np.concatenate(weights))
