"""A ``Sigmoid`` in compiled form, with an exponential that runs on vector registers."""

import math

import numpy as np

from lossreg.arrays import Vector
from lossreg.model.sigmoid import LARGEST_EXPONENT, Sigmoid
from lossreg.solvers.kernels.compiler import vectorized

_LOG_TWO = math.log(2.0)
# Taylor's series of exp, from the highest power. It is exact to rounding up to log(2) / 2.
_SERIES = tuple(1 / math.factorial(power) for power in range(13, -1, -1))


@vectorized
def evaluate(sigmoid: Sigmoid, f: Vector, values: Vector, derivatives: Vector) -> None:
    rate, shift, scale, offset, saturation = sigmoid
    for i in range(len(f)):
        z = min(max(rate[i] * f[i] + shift[i], -LARGEST_EXPONENT), LARGEST_EXPONENT)
        doublings = np.floor(z * (1 / _LOG_TWO) + 0.5)
        rest, e = z - doublings * _LOG_TWO, 0.0
        for coefficient in _SERIES:
            e = e * rest + coefficient
        derivatives[i] = e * np.int64((np.int32(doublings) + 1023) << 52).view(np.float64)
    for i in range(len(f)):
        inverse = 1 / (1 + saturation * derivatives[i])
        term = scale[i] * derivatives[i] * inverse
        values[i], derivatives[i] = offset[i] + term, rate[i] * term * inverse
