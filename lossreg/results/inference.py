"""Standard errors of an unpenalized fit. Sample weights count as repeated rows.

With W the weights, the covariance is ``s**2 (X'WX)^-1`` for least squares, and the inverse of the
Hessian for the logistic, Poisson, multinomial and Cox losses. Gamma and Tweedie use the expected
Hessian, and Pearson's estimate of the dispersion. For a quantile it is a sandwich, with the density
of the residuals at zero from an Epanechnikov kernel of Hall and Sheather's (1988) bandwidth.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lossreg.arrays import Indices, Table, Vector, reduce_tall
from lossreg.model.problem import Problem
from lossreg.results.freedom import square_root

_DEPENDENT = 1e-10  # A singular value that is zero, relative to the largest.
_ESTIMABLE = 1e-6  # The share of a coefficient that may lie along the dependent directions.
_NORMAL_IQR = 1.34
_CONFIDENCE = 0.975  # The level for which Hall and Sheather's bandwidth is best.


class Point(NamedTuple):
    """A fit in the user's units."""

    problem: Problem
    coef: Table
    intercept: Any

    @property
    def theta(self) -> Vector:
        return self.problem.from_user(self.coef, self.intercept)


def standard_errors(point: Point, used: Indices) -> tuple[Vector, Any]:
    """Those of the columns ``used`` and then of any intercept, and the degrees of freedom of their
    t distribution. An error is NaN where the data do not determine the coefficient.
    """
    problem, weight = point.problem, point.problem.data.weight
    f, likelihood = problem.fitted(point.theta), problem.user_loss.likelihood()
    assert likelihood is not None
    index, to_user = problem.layout.with_intercept(used), _jacobian(problem, used)
    if problem.outputs and problem.loss.least_squares:
        return _of_responses(problem, f, index, to_user)
    factor = problem.value_unit / problem.loss_factor * likelihood.weight / 2

    def root(weights: Vector) -> Table:
        return reduce_tall(problem.design.columns(index), np.sqrt(weights), np.zeros(len(f)))[
            :, :-1
        ]

    if problem.loss.is_lazy and likelihood.has_scale:  # The dispersion needs the rows.
        return np.full(len(to_user), np.nan), np.nan
    if problem.loss.is_coupled:
        information = square_root(factor * problem.loss.hessian(problem.design, f, index))
    elif (power := likelihood.variance_power) is not None:
        mean = np.exp(
            problem.fit_shift + f + (0.0 if problem.data.offset is None else problem.data.offset)
        )
        information = root(weight * mean ** (2 - power))
    else:
        information = root(
            weight if likelihood.has_scale else factor * problem.loss.derivatives(f)[1]
        )
    _, values, right = np.linalg.svd(information)
    rank = int(np.count_nonzero(values > _DEPENDENT * values[0]))
    half = right[:rank].T / values[:rank]
    spread, freedom = to_user @ half, weight.sum() - rank if likelihood.has_scale else np.inf
    if freedom <= 0:
        return np.full(len(to_user), np.nan), np.nan
    if problem.loss.least_squares:
        spread *= np.sqrt(weight @ (problem.loss.least_squares.target - f) ** 2 / freedom)
    elif likelihood.variance_power is not None:
        spread *= np.sqrt(weight @ ((problem.data.y - mean) ** 2 / mean**power) / freedom)
        freedom = np.inf
    elif likelihood.has_scale:
        spread = spread @ half.T @ root(weight * _quantile_variances(problem, f)).T
    lengths = np.linalg.norm(to_user, axis=1)
    is_estimable = np.linalg.norm(to_user @ right[rank:].T, axis=1) <= _ESTIMABLE * lengths
    return np.where(is_estimable, np.linalg.norm(spread, axis=1), np.nan), float(freedom)


def p_values(coef: Vector, errors: Vector, freedom: Any) -> Vector:
    """Two-sided, for the hypothesis that a coefficient is zero."""
    from scipy.special import stdtr

    with np.errstate(divide="ignore", invalid="ignore"):
        statistic = -np.abs(coef / errors)
    return 2 * stdtr(freedom, statistic)


def _jacobian(problem: Problem, used: Indices) -> Table:
    """Of the user's coefficients and intercepts, in those entries of ``theta``."""
    index, count = problem.layout.with_intercept(used), problem.design.outputs
    units = np.diag(problem.region.units[used])
    jacobian = np.pad(units, ((0, 0), (0, len(index) - len(used))))
    if problem.user_loss.link == "softmax":  # A column that has every class sums to zero over them.
        is_fellow = used[:, None] // count == index // count
        jacobian -= (
            is_fellow
            @ np.diag(problem.layout.padded(problem.region.units)[index])
            / count
            * (is_fellow.sum(axis=1) == count)[:, None]
        )
    if not problem.layout.has_intercept:
        return jacobian
    levels = replace(problem, fit_shift=0.0).intercepts(np.eye(len(index)), index)
    return np.vstack([jacobian, levels.reshape(len(index), count).T])


def _of_responses(
    problem: Problem, f: Vector, index: Indices, to_user: Table
) -> tuple[Vector, Any]:
    """Each of several responses has a variance of its own."""
    assert problem.loss.least_squares is not None
    weight, count = problem.data.weight, problem.design.outputs
    products = problem.design.gram(np.tile(weight, count), index)
    inverse = np.linalg.pinv(products, _DEPENDENT, hermitian=True)
    output, shares = index % count, np.diag(inverse @ products)
    freedoms = weight.sum() - np.bincount(output, shares, count).round()
    squares = weight @ problem.by_row(problem.loss.least_squares.target - f) ** 2
    variances = (
        np.vecdot(to_user @ inverse, to_user)
        * (squares / np.where(freedoms > 0, freedoms, np.nan))[output]
    )
    is_estimable = np.abs(to_user) @ (1 - shares) <= _ESTIMABLE * np.abs(to_user).sum(axis=1)
    return np.where(is_estimable, np.sqrt(variances), np.nan), np.roll(
        freedoms[output], problem.size - problem.width
    )


def _quantile_variances(problem: Problem, f: Vector) -> Vector:
    """Each row's squared slope of the check loss, over the squared density. NaN without one."""
    from scipy.special import ndtri

    pieces, weight = problem.loss.pieces, problem.data.weight
    assert pieces is not None
    y, (low, high), n = pieces.breaks[0], (np.sum(each) for each in pieces.slopes), weight.sum()
    tau, residuals = low / (low - high), y - f
    z = ndtri(tau)
    shape = 1.5 * np.exp(-(z**2)) / (2 * np.pi) / (2 * z**2 + 1)
    step = min((ndtri(_CONFIDENCE) ** 2 * shape / n) ** (1 / 3), 0.99 * min(tau, 1 - tau))
    deviation = np.sqrt(np.average((y - np.average(y, weights=weight)) ** 2, weights=weight))
    first, third = (_quantile(residuals, weight, share) for share in (0.25, 0.75))
    width = min(deviation, (third - first) / _NORMAL_IQR) * (ndtri(tau + step) - ndtri(tau - step))
    if not width > _DEPENDENT:  # Most residuals are equal, so they have no density.
        return np.full(len(f), np.nan)
    density = weight @ np.maximum(1 - (residuals / width) ** 2, 0.0) * 0.75 / (n * width)
    return (np.where(residuals > _DEPENDENT, tau, 1 - tau) / density) ** 2


def _quantile(values: Vector, counts: Vector, share: float) -> float:
    """The usual interpolated quantile, of the values repeated so many times."""
    order, place = np.argsort(values), share * max(counts.sum() - 1, 0.0)
    ranks = np.searchsorted(np.cumsum(counts[order]), np.floor(place) + np.arange(2), "right")
    below, above = values[order[np.minimum(ranks, len(values) - 1)]]
    return float(below + place % 1 * (above - below))
