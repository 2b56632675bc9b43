"""What each argument of ``subject_to`` became, so that its multipliers can be reported."""

from typing import NamedTuple

from lossreg.arrays import Vector
from lossreg.model.regularizer import Regularizer


class BoundsArgument(NamedTuple):
    lower: Vector  # In the user's units.
    upper: Vector


class Chain(NamedTuple):
    """Columns whose coefficients, times ``sign``, never fall from 0 on."""

    places: tuple[int, ...]
    sign: float


class LinearArgument(NamedTuple):
    rows: slice
    chain: Chain | None = None  # For ``Monotone``.


class LimitArgument(NamedTuple):
    # The number of its budget. A limit of zero has its penalty instead, and one on L0 has None.
    budget: int | Regularizer | None


class FunctionArgument(NamedTuple):
    number: int


Argument = BoundsArgument | LinearArgument | LimitArgument | FunctionArgument
