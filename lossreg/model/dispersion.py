"""The negative binomial's likelihood. dispersion.pxi maximizes it over theta.

Minus the log-likelihood of a row is half its deviance plus ``saturated``. Both are written so that
they keep their digits as theta grows, and the distribution tends to Poisson's.
"""

import numpy as np

from lossreg.arrays import Vector
from lossreg.model.losses import x_log_x

_SERIES_FROM = 100.0  # From here on, three terms of Stirling's series are exact to rounding.
_LARGEST_EXPONENT = 700.0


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


def _log_gamma_remainder(x: Vector) -> Vector:
    """What the log of the gamma function has beyond Stirling's formula."""
    from scipy.special import gammaln

    direct = gammaln(x) - (x - 0.5) * np.log(x) + x - np.log(2 * np.pi) / 2
    inverse = 1 / np.maximum(x, _SERIES_FROM)
    series = inverse * (1 / 12 - inverse**2 * (1 / 360 - inverse**2 / 1260))
    return np.where(x < _SERIES_FROM, direct, series)
