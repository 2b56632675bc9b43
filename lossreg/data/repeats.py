"""Columns of a design that repeat another, as fingerprints, rare indicators and rare words do."""

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Indices, Mask, Matrix, Table, Vector, scale_rows, slices, squared_lengths

_ROUNDING = 1e-14  # Centring and scaling may round equal columns differently.
_NEAR_KEYS = 1e-11  # Columns are compared if their products with one vector are this close.
_ENTRIES_AT_ONCE = 2**15


def first_like_columns(X: Matrix, sizes: Vector) -> Indices:
    """For each column, the first that equals it once both are divided by their positive sizes."""
    n, p = X.shape
    if not sp.issparse(X) and np.diff(np.sort(X[0] / sizes)).min(initial=np.inf) > _NEAR_KEYS:
        return np.arange(p)  # The first row tells all apart.
    keys = np.sin(np.arange(1, n + 1) ** 2.0) @ X / sizes
    order = np.argsort(keys)
    is_new = np.append(True, np.diff(keys[order]) > _NEAR_KEYS * np.abs(keys).max())
    firsts = np.empty(p, np.intp)
    firsts[order] = np.minimum.reduceat(order, is_new.nonzero()[0])[np.cumsum(is_new) - 1]
    later = (firsts != np.arange(p)).nonzero()[0]
    for part in slices(len(later), _ENTRIES_AT_ONCE * p // max(X.size, 1)):
        columns = later[part]
        own = scale_rows(1 / sizes[columns], X[:, columns].T)
        first = scale_rows(1 / sizes[firsts[columns]], X[:, firsts[columns]].T)
        differing = columns[squared_lengths(own - first) > _ROUNDING**2 * squared_lengths(own)]
        firsts[differing] = differing
    return firsts


def have_equal_weights(weights: Table, others: Table) -> Mask:
    """Whether two columns' penalty weights differ by rounding alone."""
    return np.abs(weights - others) <= _ROUNDING * weights
