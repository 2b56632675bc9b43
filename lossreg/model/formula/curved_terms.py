"""The terms of a penalty's formula that have no pieces.

A proximal operator takes one function of each coefficient, so several are added up into one.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Indices, Matrix, Vector
from lossreg.model.formula.expressions import UnderivedError
from lossreg.model.formula.general import GeneralSum
from lossreg.model.formula.nodes import Node, combination
from lossreg.model.formula.reading import point_inside
from lossreg.model.regularizer import Regularizer

_MOST_ADDED = 8  # With more terms on each coefficient, their sum would be slow to evaluate.


class CurvedTerms(NamedTuple):
    """``weights @ node(matrix @ coef)``"""

    node: Node
    weights: Vector
    matrix: Matrix

    def regularizer(self) -> Regularizer:
        inside = point_inside(self.node, [np.zeros(len(self.weights))])
        return Regularizer.mapped(GeneralSum.of(self.node, inside, self.weights), self.matrix)


def regularizers(parts: list[CurvedTerms]) -> list[Regularizer]:
    try:
        return [each.regularizer() for each in _added_up(parts)]
    except UnderivedError:  # The terms' domains may have too little in common to find a point.
        return [each.regularizer() for each in parts]


def _added_up(parts: list[CurvedTerms]) -> list[CurvedTerms]:
    """One part in place of these, if all of them are functions of the same single coefficients."""
    if not parts or not all(np.all(np.diff(part.matrix.indptr) == 1) for part in parts):
        return parts
    columns = np.unique(parts[0].matrix.indices)
    counts = [_rows_for_each(part, columns) for part in parts]
    if not (all(counts) and 1 < sum(counts) <= _MOST_ADDED):
        return parts
    nodes, weights = [], []
    for part, count in zip(parts, counts, strict=True):
        for rows in np.argsort(part.matrix.indices, stable=True).reshape(-1, count).T:
            nodes.append(part.node.take(rows).stretched(part.matrix.data[rows]))
            weights.append(part.weights[rows])
    total = np.sum(weights, axis=0)
    node = combination(nodes, [each / total for each in weights])
    identity = sp.eye_array(parts[0].matrix.shape[1], format="csr")
    return [CurvedTerms(node, total, identity[columns])]


def _rows_for_each(part: CurvedTerms, columns: Indices) -> int:
    """How many of its rows each of the columns has. It is 0 unless they share them all equally."""
    count = len(part.weights) // len(columns)
    return count if np.array_equal(np.sort(part.matrix.indices), columns.repeat(count)) else 0
