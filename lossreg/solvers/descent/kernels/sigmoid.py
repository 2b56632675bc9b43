"""A ``Sigmoid`` in compiled form, with an exponential that runs on vector registers."""

import math

import numpy as np

from lossreg.arrays import Vector
from lossreg.model.sigmoid import LARGEST_EXPONENT, Sigmoid
from lossreg.solvers.kernels.compiler import vectorized

_LOG_TWO = math.log(2.0)
# Taylor's series of exp, from the highest power. It is exact to rounding up to log(2) / 2.
# Its odd and even terms are summed apart, so that neither sum waits for the other.
_SERIES = tuple((1 / math.factorial(k + 1), 1 / math.factorial(k)) for k in range(12, -1, -2))
_LEAST_SHARE = 1e-4  # It keeps the coefficients accurate where the penalty is all but zero.


@vectorized
def evaluate(sigmoid: Sigmoid, f: Vector, values: Vector, derivatives: Vector) -> None:
    rate, shift, scale, offset, saturation = sigmoid
    for i in range(len(f)):
        z = min(max(rate[i] * f[i] + shift[i], -LARGEST_EXPONENT), LARGEST_EXPONENT)
        doublings = np.floor(z * (1 / _LOG_TWO) + 0.5)
        rest, odd, even = z - doublings * _LOG_TWO, 0.0, 0.0
        square = rest * rest
        for pair in _SERIES:
            odd, even = odd * square + pair[0], even * square + pair[1]
        e = even + rest * odd
        derivatives[i] = e * np.int64((np.int32(doublings) + 1023) << 52).view(np.float64)
    for i in range(len(f)):
        inverse = 1 / (1 + saturation * derivatives[i]) if saturation else 1.0
        term = scale[i] * derivatives[i] * inverse
        values[i], derivatives[i] = offset[i] + term, rate[i] * term * inverse


@vectorized
def gap_share(
    sigmoid: Sigmoid, values: Vector, derivatives: Vector, error: float, penalty: float
) -> float:
    """A bound on the relative gap, as a share of the KKT error. See docs/descent.md."""
    pearson = least_loss = 0.0
    for i in range(len(values)):
        u, h = values[i], derivatives[i]
        pearson += u * u / h
        least_loss += u * u / (2 * (h + abs(sigmoid.rate[i] * u)))
    share = (penalty + error * (pearson + 2 * penalty)) / (penalty + least_loss)
    return max(share, _LEAST_SHARE) if share < 1 else 1.0
