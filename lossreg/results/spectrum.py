"""A ridge path as a singular value decomposition, from which any ``lam`` is a small product."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lossreg.arrays import Matrix, Table, Vector, dense, power_of_two, scale_rows
from lossreg.model.quadratic import Quadratic
from lossreg.svd import thin_svd

_TINY_SCALE = 1e-12  # A column's length, relative to the greatest singular value.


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
    left: Table | None  # The singular vectors on the ``rows``. None for a tall, sparse X.
    rows: Rows
    least_square: float  # The least sum of squares of a penalized column, for a weight of 1.

    @property
    def interpolates(self) -> bool:
        """Whether the residuals fall to zero with ``lam``."""
        count = len(self.rows.target)
        return self.left is not None and len(self.values) + self.rows.free_basis.shape[1] == count

    @property
    def may_lack_columns(self) -> bool:
        """Whether some column is on so small a scale that it may pass for rounding error."""
        return bool(self.least_square < (_TINY_SCALE * self.values.max(initial=0.0)) ** 2)

    def residuals(self, lambdas: Vector, thetas: Table) -> Table:
        """Those of the exact solutions. The computed ``thetas`` leave the error of their products.

        They have a formula in the singular vectors. Without those, Newton's step predicts them.
        """
        curvatures = self.values**2 + lambdas[:, None]
        if self.left is not None:
            shares = lambdas[:, None] / curvatures
            return self._least_residuals + (shares * self.projection) @ self.left.T
        rows = self.rows
        residuals = rows.residuals(thetas)
        pulls = (rows.root_weight * residuals) @ rows.matrix @ self.directions.T
        pulls -= lambdas[:, None] * shrunk(self.values, self.projection, lambdas)
        return residuals - rows.root_weight * (
            (pulls / curvatures) @ self.directions @ rows.matrix.T
        )

    def change_left(self, lam: float, end: float) -> float:
        """How far the fit moves from ``lam`` down to ``end``."""
        coordinates = shrunk(self.values, self.projection, np.array([lam, end]))
        return float(np.linalg.norm(self.values * (coordinates[1] - coordinates[0])))

    @cached_property
    def _least_residuals(self) -> Vector:
        """The second projection removes what rounding has left of the first."""
        assert self.left is not None
        residuals = self.rows.residuals(self.start) * (not self.interpolates)
        for _ in range(2):
            residuals -= self.left @ (residuals @ self.left)
        return residuals


def shrunk(values: Vector, projection: Vector, lambdas: Vector) -> Table:
    """The coordinates of the solution along the singular vectors, a row for each ``lam``."""
    return values * projection / (values**2 + lambdas[:, None])
