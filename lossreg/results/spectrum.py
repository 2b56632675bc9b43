"""A ridge path as a singular value decomposition, from which any ``lam`` is a small product."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lossreg.arrays import Matrix, Table, Vector, dense, power_of_two, scale_rows
from lossreg.model.quadratic import Quadratic
from lossreg.svd import thin_svd


@dataclass(frozen=True, eq=False)
class Rows:
    """The loss is ``sum((target - root_weight * (matrix @ theta))**2)``. Tall rows are reduced."""

    matrix: Matrix
    root_weight: Vector
    target: Vector
    penalty: Quadratic

    def residuals(self, thetas: Table) -> Table:
        return self.target - self.root_weight * (thetas @ self.matrix.T)

    @cached_property
    def free_columns(self) -> Table:
        """The weighted columns that have no penalty."""
        return dense(scale_rows(self.root_weight, self.penalty.free_columns(self.matrix)))

    @cached_property
    def free_basis(self) -> Table:
        """An orthonormal one."""
        free = self.free_columns
        return thin_svd(free / power_of_two(np.linalg.norm(free, axis=0)))[0]


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The solution is ``start + shrunk(values, projection, lam) @ directions``."""

    values: Vector  # The singular values of the penalized columns.
    projection: Vector  # Of the target on the left singular vectors.
    start: Vector
    directions: Table
    left: Table | None  # None for a tall X, whose singular vectors only leave-one-out needs.
    rows: Rows

    @property
    def interpolates(self) -> bool:
        """Whether the residuals fall to zero with ``lam``."""
        count = len(self.rows.target)
        return self.left is not None and len(self.values) + self.rows.free_basis.shape[1] == count


def shrunk(values: Vector, projection: Vector, lambdas: Vector) -> Table:
    """The coordinates of the solution along the singular vectors, a row for each ``lam``."""
    return values * projection / (values**2 + lambdas[:, None])
