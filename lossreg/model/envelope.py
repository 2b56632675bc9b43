"""The Moreau envelope: a smooth approximation of a convex function."""

from dataclasses import dataclass

import numpy as np

from lossreg.arrays import Indices, Table, Vector


@dataclass(frozen=True, eq=False)
class MoreauEnvelope:
    """The derivatives of the Moreau envelope of ``h``, of width ``step``, at ``z + step * u``.

    ``slope`` is a subgradient of ``h`` at the proximal point ``z + step * (u - slope)``, so it
    equals ``u`` exactly when ``u`` is a subgradient at ``z``. The Hessian is ``diag(curvature)``
    minus, for each group, the outer product of that group's entries of ``coupling``.
    """

    slope: Vector
    curvature: Vector
    pinned_at: Vector  # Where the proximal point sits on a kink; NaN elsewhere.
    coupling: Vector | None = None
    group: Indices | None = None

    def hessian_times(self, direction: Vector) -> Vector:
        product = self.curvature * direction
        if self.coupling is not None and self.group is not None:
            sums = np.bincount(self.group, self.coupling * direction)
            product -= self.coupling * sums[self.group]
        return product

    def coupling_rows(self) -> Table:
        """The rank-one terms of the Hessian, one to a row."""
        if self.coupling is None or self.group is None:
            return np.empty((0, len(self.slope)))
        live = np.unique(self.group[self.coupling != 0])
        return (live[:, None] == self.group) * self.coupling
