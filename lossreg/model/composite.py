"""Terms of the form g(A theta): a convex function of a linear map of the coefficients.

The loss is one, with the design as A. So is a penalty of ``D @ coef``. So is a linear constraint,
where g is zero within a box and infinite outside it. The certificate and the polish treat all such
terms alike.
"""

from dataclasses import dataclass, replace
from typing import Generic, Self, TypeVar

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Indices, Matrix, Vector
from lossreg.data.linear_map import LinearMap

Function = TypeVar("Function", covariant=True)


@dataclass(frozen=True, eq=False)
class Composite(Generic[Function]):
    function: Function
    map: LinearMap

    def __len__(self) -> int:
        return self.map.shape[0]

    @property
    def matrix(self) -> Matrix:
        return self.map.matrix

    def column_sizes(self) -> Vector:
        """The sum of the sizes in each column of A, or infinity if it is all zeros."""
        sizes = abs(self.matrix).sum(axis=0)
        return np.where(sizes > 0, sizes, np.inf)

    def in_units(self, units: Vector) -> Self:
        """The same term as a function of ``theta / units``, which may have further entries."""
        scaling = sp.diags_array(units, format="csr")[: self.map.shape[1]]
        return replace(self, map=LinearMap(self.matrix @ scaling))

    def take(self, index: Indices) -> Self:
        """The term as a function of some entries of ``theta``, with the others at zero."""
        return replace(self, map=LinearMap(self.map.columns(index)))
