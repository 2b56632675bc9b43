"""The root of a monotone function of one variable."""

from collections.abc import Callable

from lossreg.arrays import EPS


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
        lambda x: ends[x] if x in ends else function(x),
        low[0],
        high[0],
        xtol=1e-300,
        rtol=rtol,
        disp=False,
    )
