"""An upper bound on the conjugate ``h*(u) = sup(u * z - h(z))`` of a formula, row by row."""

import numpy as np

from lossreg.arrays import Table, Vector
from lossreg.model.formula.nodes import Node


def tails(node: Node, n: int) -> tuple[Table, Table]:
    """The least and the greatest slope, and the conjugate at each."""
    left, right = node.tails
    slopes = np.array([np.zeros(n) - left.slope, np.zeros(n) + right.slope])
    values = np.array([np.zeros(n) - left.level, np.zeros(n) - right.level])
    return slopes, np.where(np.isinf(slopes) | np.isnan(values), np.inf, values)


def conjugate(node: Node, u: Vector, z: Vector) -> tuple[Vector, Vector]:
    """The bound, and a point near the maximizer. The start ``z`` must be in the domain."""
    bound, point = node.compiled.conjugate(u, z, z, *tails(node, len(u)))
    return bound, point
