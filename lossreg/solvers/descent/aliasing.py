"""Unpenalized columns that depend exactly on others, as a full set of indicators does.

Their coefficients can change together with no effect, and would drift along a grid. Descent holds
enough of them where they start, which leaves the least value of the objective as it is.
"""

from functools import cache

import numpy as np
from scipy.linalg import cho_solve
from scipy.linalg.lapack import dpstrf

from lossreg.arrays import Indices, Mask, Matrix, Vector, dense, gram
from lossreg.data.outputs import row_weights
from lossreg.model.problem import Problem

_MOST_COLUMNS = 1000
_SUSPECT = 1e-9  # The share of a column's sum of squares that the others may leave.
_EXACT = 1e-13  # The share of its length that they leave, if that is rounding error.
_TIE_BREAK = 1e-7  # Of like columns the earlier are kept, so that rounding does not choose.
_REFINEMENTS = 3


def aliased(problem: Problem, X: Matrix, columns: Indices, outputs: Indices) -> Mask:
    """The entries of ``theta`` to hold. Each has one of the ``columns`` of X, and an output."""
    region = problem.region
    is_free = ~problem.all_penalties.covered & np.isinf(region.lower) & np.isinf(region.upper)
    is_intercept = np.arange(problem.size) >= problem.width
    is_held = np.zeros(problem.size, bool)

    @cache
    def among(own: tuple[int, ...], is_centred: bool) -> Indices:
        return _dependent(X[:, list(own)], row_weights(problem.design), is_centred)

    for output in np.unique(outputs[is_free & ~is_intercept]):
        is_own = is_free & (outputs == output)
        entries = np.flatnonzero(is_own & ~is_intercept)
        if 1 < len(entries) <= _MOST_COLUMNS:
            is_centred = problem.data.kind.ignores_shift or (is_own & is_intercept).any()
            is_held[entries[among(tuple(columns[entries]), bool(is_centred))]] = True
    return is_held


def _dependent(X: Matrix, weight: Vector, is_centred: bool) -> Indices:
    """Cross products find the suspects, and their residuals then decide."""
    share = weight / weight.sum()
    products = gram(X, share)
    if is_centred:
        products -= np.outer(share @ X, share @ X)
    sizes = np.sqrt(np.where(products.diagonal() > 0, products.diagonal(), 1.0))
    sizes *= 1 + _TIE_BREAK * np.arange(len(sizes))
    factor, order, rank, _ = dpstrf(products / np.outer(sizes, sizes), tol=_SUSPECT)
    kept, suspects = np.split(order - 1, [rank])
    if not (len(kept) and len(suspects)):
        return np.empty(0, np.intp)
    others = X[:, kept]
    upper = factor[:rank, :rank] * sizes[kept]
    residuals = dense(X[:, suspects]) / sizes[suspects]
    for _ in range(_REFINEMENTS):
        residuals -= is_centred * (share @ residuals)
        residuals -= others @ cho_solve((upper, False), others.T @ (share[:, None] * residuals))
    residuals -= is_centred * (share @ residuals)
    return suspects[share @ residuals**2 <= _EXACT**2]
