"""A ridge path as a singular value decomposition, from which any ``lam`` is a small product."""

from dataclasses import dataclass
from typing import NamedTuple

from lossreg.arrays import Matrix, Table, Vector
from lossreg.model.quadratic import Quadratic


class Rows(NamedTuple):
    """The loss is ``sum((target - root_weight * (matrix @ theta))**2)``. Tall rows are reduced."""

    matrix: Matrix
    root_weight: Vector
    target: Vector
    penalty: Quadratic


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The solution is ``start + shrunk(values, projection, lam) @ directions``."""

    values: Vector  # The singular values of the penalized columns.
    projection: Vector  # Of the target on the left singular vectors.
    start: Vector
    directions: Table
    left: Table | None  # None for a tall X, whose singular vectors only leave-one-out needs.
    rows: Rows


def shrunk(values: Vector, projection: Vector, lambdas: Vector) -> Table:
    """The coordinates of the solution along the singular vectors, a row for each ``lam``."""
    return values * projection / (values**2 + lambdas[:, None])
