"""Roots and minima of functions of one variable."""

from collections.abc import Callable

import numpy as np

from lossreg.arrays import EPS, Vector

_DIPS = 3
_ROUNDING = 1e-12


def root(
    function: Callable[[float], float],
    low: tuple[float, float],
    high: tuple[float, float],
    rtol: float = 4 * EPS,
) -> float:
    """By Brent's method, between two points ``(x, function(x))`` whose values differ in sign.

    The values given are used as they are, so rounding noise cannot spoil the bracket.
    """
    from scipy.optimize import brentq

    ends = dict([low, high])
    return brentq(
        lambda x, f: ends[x] if x in ends else f(x),
        low[0],
        high[0],
        args=(function,),  # SciPy leaves its callable in a cycle, which must not hold the data.
        xtol=1e-300,
        rtol=rtol,
        disp=False,
    )


def with_minima(function: Callable[[Vector], Vector], scan: Vector) -> Vector:
    """A fine, decreasing scan of a smooth function, with the bottoms of its deepest dips added.

    A bottom must be lower than the scan around it, so that a minimum at an end stays at that end.
    """
    from scipy.optimize import minimize_scalar

    values = function(scan)
    dips = np.flatnonzero((values[1:-1] < values[:-2]) & (values[1:-1] <= values[2:])) + 1
    starts = set(dips[np.argsort(values[dips])[:_DIPS]])
    if len(scan) > 2:
        starts.add(np.clip(np.argmin(values), 1, len(scan) - 2))
    bottoms = []
    for k in starts:
        bottom = minimize_scalar(
            lambda x: min(function(np.array([x]))[0], 1e150),  # Its arithmetic fails on infinity.
            bounds=(scan[k + 1], scan[k - 1]),
            method="bounded",
            options={"xatol": 1e-9 * scan[k]},
        )
        least = values[k - 1 : k + 2].min()
        if bottom.fun < least * (1 - np.copysign(_ROUNDING, least)):
            bottoms.append(bottom.x)
    return np.unique([*scan, *bottoms])[::-1]
