"""The derivative of the logistic, exponential, Poisson and related losses, in one form."""

from typing import NamedTuple

import numpy as np

from lossreg.arrays import Table, Vector, clip

LARGEST_EXPONENT = 200.0  # Larger ones are cut, since a line search may go far from any optimum.


class Sigmoid(NamedTuple):
    """``offset + scale * e / (1 + saturation * e)``, with ``e = exp(rate * f + shift)``.

    The first four are vectors, with an entry for each row of the data. For a sum of several such
    terms they are tables, with one such vector for each term.
    """

    rate: Table
    shift: Table
    scale: Table
    offset: Table
    saturation: float  # With 0 it is an exponential.

    def times(self, weight: Vector) -> "Sigmoid":
        return self._replace(scale=weight * self.scale, offset=weight * self.offset)

    def __call__(self, f: Vector) -> tuple[Vector, Vector]:
        """Its values and its derivatives."""
        e = np.exp(clip(self.rate * f + self.shift, -LARGEST_EXPONENT, LARGEST_EXPONENT))
        denominator = 1 + self.saturation * e
        term = self.scale * e / denominator
        values = self.offset + term
        derivatives = self.rate * term / denominator
        if self.rate.ndim == 1:
            return values, derivatives
        return values.sum(axis=0), derivatives.sum(axis=0)
