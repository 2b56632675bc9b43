"""The likelihood of the negative binomial's theta, for given means.

Minus the log-likelihood of a row is half its deviance plus ``saturated``. Both are written so that
they keep their digits as theta grows, and the distribution tends to Poisson's.
"""

from functools import partial
from itertools import pairwise

import numpy as np

from lossreg.arrays import Vector
from lossreg.model.losses import x_log_x
from lossreg.roots import root

_SERIES_FROM = 100.0  # From here on, three terms of Stirling's series are exact to rounding.
_LARGEST_EXPONENT = 700.0
# The range of theta. The upper end is relative to the largest mean, and stands for infinity.
_LEAST, _MOST = 1e-10, 1e8
_FIRST_RATIO = 1.02  # By which theta is first moved, to bracket the maximum.
_SCAN_RATIO = 10.0
_ACCURACY = 1e-11


def half_deviances(y: Vector, f: Vector, theta: float) -> Vector:
    """``(y + theta) * log((mu + theta) / (y + theta)) + y * log(y / mu)``, with ``mu = exp(f)``.

    That is symmetric in y and theta. Written in the lesser of them, it cancels least.
    """
    excess = f - np.log(np.where(y > 0, y, 1.0))
    if theta == np.inf:
        with np.errstate(over="ignore", invalid="ignore"):
            return np.where(y > 0, y * (np.expm1(excess) - excess), np.exp(f))
    lesser = np.minimum(y, theta)
    z = np.where(y <= theta, excess, -excess)
    cut = np.minimum(z, _LARGEST_EXPONENT)
    logs = np.log1p(lesser / (y + theta) * np.expm1(cut)) + (z - cut)
    at_zero = theta * np.logaddexp(0.0, f - np.log(theta))
    return np.where(y > 0, (y + theta) * logs - lesser * z, at_zero)


def saturated(y: Vector, theta: float) -> Vector:
    """Minus each row's log-likelihood where its mean is y."""
    from scipy.special import gammaln  # Slow to import.

    of_poisson = gammaln(y + 1) - x_log_x(y) + y
    if theta == np.inf:
        return of_poisson
    remainders = _log_gamma_remainder(np.append(y, 0.0) + theta)
    return of_poisson + np.log1p(y / theta) / 2 - remainders[:-1] + remainders[-1]


def moment_estimate(y: Vector) -> float:
    """For rows that all have one mean."""
    excess = y.var() - y.mean()
    return float(y.mean() ** 2 / excess) if excess > 0 else np.inf


def likeliest_theta(y: Vector, weight: Vector, f: Vector, near: float) -> float:
    """The maximum likelihood estimate. It is infinite where the counts are not overdispersed."""
    mean = np.exp(np.clip(f, -_LARGEST_EXPONENT, _LARGEST_EXPONENT / 4))
    counts, place = np.unique(y, return_inverse=True)
    totals = np.bincount(place, weight).astype(np.float64)
    slope = partial(_slope, y, weight, mean, counts, totals)
    most = _MOST * max(float(mean.max()), 1.0)
    if weight @ ((y - mean) ** 2 - y) > 0:  # The likelihood falls towards Poisson's.
        return _climb(slope, near if near < most else float(mean.max()), most)
    # Poisson's is a local maximum. One large count that is fitted well can make it so.
    scan = np.geomspace(_LEAST**0.5, most, int(np.log(most / _LEAST**0.5) / np.log(_SCAN_RATIO)))
    points = [(theta, slope(theta)) for theta in scan.tolist()]
    pairs = pairwise(points)
    peaks = [root(slope, low, high, _ACCURACY) for low, high in pairs if low[1] > 0 >= high[1]]
    return min(
        [np.inf, *peaks],
        key=lambda theta: weight @ (half_deviances(y, f, theta) + saturated(y, theta)),
    )


def _climb(slope: partial[float], start: float, most: float) -> float:
    """The nearest maximum uphill from the start, bracketed in ever longer steps."""
    here = start, slope(start)
    ratio = _FIRST_RATIO if here[1] > 0 else 1 / _FIRST_RATIO
    while _LEAST < here[0] < most:
        theta = min(max(ratio * here[0], _LEAST), most)
        there = theta, slope(theta)
        if (there[1] > 0) != (here[1] > 0):
            return root(slope, min(here, there), max(here, there), _ACCURACY)
        here = there
        ratio = ratio**3
    return _LEAST if here[0] <= _LEAST else np.inf


def _slope(
    y: Vector, weight: Vector, mean: Vector, counts: Vector, totals: Vector, theta: float
) -> float:
    """Of the log-likelihood in log(theta). ``totals`` are the weights of the distinct counts."""
    ratios = (y + theta) / (mean + theta)
    changes = (y - mean) / (mean + theta)
    logs = np.where(ratios < 0.5, np.log(ratios), np.log1p(np.maximum(changes, -0.5)))
    remainders = _digamma_remainder(np.append(counts, 0.0) + theta)
    return theta * float(weight @ (logs - changes) + totals @ (remainders[-1] - remainders[:-1]))


def _log_gamma_remainder(x: Vector) -> Vector:
    """What the log of the gamma function has beyond Stirling's formula."""
    from scipy.special import gammaln

    direct = gammaln(x) - (x - 0.5) * np.log(x) + x - np.log(2 * np.pi) / 2
    inverse = 1 / np.maximum(x, _SERIES_FROM)
    series = inverse * (1 / 12 - inverse**2 * (1 / 360 - inverse**2 / 1260))
    return np.where(x < _SERIES_FROM, direct, series)


def _digamma_remainder(x: Vector) -> Vector:
    """``log(x) - digamma(x)``"""
    from scipy.special import digamma

    inverse = 1 / np.maximum(x, _SERIES_FROM)
    series = inverse / 2 + inverse**2 * (1 / 12 - inverse**2 * (1 / 120 - inverse**2 / 252))
    return np.where(x < _SERIES_FROM, np.log(x) - digamma(x), series)
