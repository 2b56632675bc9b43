"""Follow-up times: as numbers or durations, and equal where only rounding tells them apart."""

from datetime import timedelta
from typing import Any

import numpy as np

from lossreg.arrays import EPS, Indices, Vector
from lossreg.data.numbers import as_column, as_vector, is_number

# The columns of y as Cox's loss holds it. A row is at risk where ``start < t <= stop``.
STOP, EVENT, START, STRATUM = range(4)

# A time is often a difference of much larger ages or dates, and so has lost half its digits.
_TIED = EPS**0.5
_ZERO = 1e-12  # Relative to the median time.


def read_times(values: Any, what: str) -> Vector:
    """One time, or a column of them. Durations are counted in days."""
    if is_number(values) or isinstance(values, timedelta):
        values = [values]
    column = as_column(values, what)
    if column.dtype == object and all(isinstance(each, timedelta) for each in column):
        column = column.astype("timedelta64[us]")
    if column.dtype.kind == "m":
        column = column / np.timedelta64(1, "D")
    return as_vector(column, what)


def with_exact_ties(times: Vector) -> Vector:
    """Each run of times that are equal up to rounding takes the least of them."""
    if len(times) == 0:
        return times
    if times.min() <= 0:
        times = np.where(np.abs(times) <= _ZERO * np.median(np.abs(times)), 0.0, times)
    distinct, place = np.unique(times, return_inverse=True)
    starts_run = np.diff(distinct, prepend=-np.inf) > _rounding(distinct)
    return distinct[starts_run][np.cumsum(starts_run) - 1][place]


def count_reached(steps: Vector, times: Vector) -> Indices:
    """How many of the increasing ``steps`` each time has reached, up to rounding."""
    earliest = steps - _rounding(steps)
    return np.searchsorted(earliest, times, "right")


def _rounding(times: Vector) -> Vector:
    """Times on a distant origin, such as seconds since 1970, are judged by their range."""
    sizes = np.abs(times)
    span = np.ptp(times) if len(times) else 0.0
    return _TIED * np.minimum(sizes, span) + 8 * EPS * sizes
