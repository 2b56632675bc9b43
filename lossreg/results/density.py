"""The density of a quantile fit's residuals at zero, which its standard errors need.

It is the mean of an Epanechnikov kernel, with the bandwidth of Hall and Sheather (1988).
"""

import numpy as np

from lossreg.arrays import Vector

ON_FIT = 1e-10  # A residual this small is zero. Fitted values are of order 1.
_NORMAL_IQR = 1.34
_CONFIDENCE = 0.975  # The level for which the bandwidth is best.
_MOST_OF_TAIL = 0.99  # The bandwidth, as a probability, stays within this share of the nearer tail.


def kernel_at_zero(residuals: Vector, y: Vector, counts: Vector, tau: float) -> Vector:
    """Each row's kernel. It is NaN if most residuals are equal, so that they have no density."""
    from scipy.special import ndtri  # Slow to import.

    z = ndtri(tau)
    shape = 1.5 * np.exp(-(z**2)) / (2 * np.pi) / (2 * z**2 + 1)
    step = (ndtri(_CONFIDENCE) ** 2 * shape / counts.sum()) ** (1 / 3)
    step = min(step, _MOST_OF_TAIL * min(tau, 1 - tau))
    deviation = np.sqrt(np.average((y - np.average(y, weights=counts)) ** 2, weights=counts))
    interquartile = _quantile(residuals, counts, 0.75) - _quantile(residuals, counts, 0.25)
    spread = min(deviation, interquartile / _NORMAL_IQR)
    width = spread * (ndtri(tau + step) - ndtri(tau - step))
    if not width > ON_FIT:
        return np.full(len(residuals), np.nan)
    return 0.75 * np.maximum(1 - (residuals / width) ** 2, 0.0) / width


def _quantile(values: Vector, counts: Vector, share: float) -> float:
    """The usual interpolated quantile, of the values repeated so many times."""
    order = np.argsort(values)
    place = share * max(counts.sum() - 1, 0.0)
    ranks = np.searchsorted(np.cumsum(counts[order]), np.floor(place) + np.arange(2), "right")
    below, above = values[order[np.minimum(ranks, len(values) - 1)]]
    return float(below + place % 1 * (above - below))
