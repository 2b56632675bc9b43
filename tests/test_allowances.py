"""Nothing but rounding at the returned point may excuse a gap, however the data are scaled."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import minimize, minimize_scalar
from scipy.special import logsumexp

import lossreg as lr
from lossreg import L1, L2, lam
from lossreg.results.solution import Solution

X = np.arange(4.0)[:, None]
COUNTS, LABELS = np.array([1.0, 2, 1, 3]), np.array([1.0, -1, 1, -1])
POISSON = lr.Loss.from_formula(lambda y, f: cp.exp(f) - cp.multiply(y, f) + y * np.log(y) - y)
EXPONENTIALS = {
    "poisson": (lr.Poisson(), COUNTS),
    "gamma": (lr.Gamma(), COUNTS),
    "tweedie": (lr.Tweedie(), COUNTS),
    "formula": (POISSON, COUNTS),
    "exponential": (lr.Exponential(), LABELS),
    "logistic": (lr.Logistic(), LABELS),
}


def row_losses(name, y, f):
    with np.errstate(over="ignore"):
        return {
            "poisson": np.exp(f) - y * f + np.abs(y) * np.log(np.abs(y)) - y,
            "formula": np.exp(f) - y * f + np.abs(y) * np.log(np.abs(y)) - y,
            "gamma": y * np.exp(-f) + f - np.log(np.abs(y)) - 1,
            "tweedie": 2 * y * np.exp(-f / 2) + 2 * np.exp(f / 2) - 4 * np.sqrt(np.abs(y)),
            "exponential": np.exp(-y * f),
            "logistic": np.logaddexp(0, -y * f),
        }[name]


def least_objective(name, y, offset, has_intercept):
    """By nested searches in one variable, on the log of the objective."""

    def lowest(function):
        return minimize_scalar(function, bounds=(-330, 330), options={"xatol": 1e-9}).fun

    def log_objective(coef, intercept):
        f = np.clip(offset + intercept + coef * X[:, 0], -700, 700)
        return np.log(row_losses(name, y, f).sum() + abs(coef))

    if not has_intercept:
        return np.exp(lowest(lambda coef: log_objective(coef, 0.0)))
    return np.exp(lowest(lambda coef: lowest(lambda level: log_objective(coef, level))))


@pytest.mark.parametrize("has_intercept", [True, False])
@pytest.mark.parametrize("wide", [300, 40, -300])
@pytest.mark.parametrize("name", EXPONENTIALS)
def test_a_wide_offset_is_solved(name, wide, has_intercept):
    """As when days of exposure are given without their log."""
    (loss, y), offset = EXPONENTIALS[name], np.array([0, 0, 0, wide])
    fit = (loss + L1()).fit(X, y, offset=offset, fit_intercept=has_intercept)
    assert fit.status == "optimal" and fit.gap <= 1e-8 * fit.objective
    assert fit.objective <= least_objective(name, y, offset, has_intercept) * (1 + 1e-6)
    f = offset + fit.intercept + X @ fit.coef
    assert fit.objective == pytest.approx(row_losses(name, y, f).sum() + abs(fit.coef[0]))


@pytest.mark.parametrize("name", ["poisson", "gamma", "tweedie", "formula"])
@pytest.mark.parametrize("wide", [300, -300])
def test_a_cross_check_rejects_a_wrong_point_under_a_wide_offset(name, wide):
    objective = EXPONENTIALS[name][0] + lam * L1()
    intercept = -2 * wide / 3
    assert not objective.cross_check(X, COUNTS, [1], [[0]], [intercept], offset=[0, 0, 0, wide]).ok


@pytest.mark.parametrize("loss", [lr.Poisson(), lr.Gamma(), lr.Tweedie()], ids=repr)
@pytest.mark.parametrize("size", [1e-40, 1e40])
def test_a_column_of_ones_stands_for_the_intercept_at_any_size_of_y(loss, size):
    usual = loss.fit(X, COUNTS)
    fit = loss.fit(np.c_[X, np.ones(4)], size * COUNTS, fit_intercept=False)
    assert fit.status == "optimal" and fit.gap <= 1e-8 * fit.objective
    np.testing.assert_allclose(fit.coef, [usual.coef[0], usual.intercept + np.log(size)], rtol=1e-3)


def test_a_path_under_a_wide_offset_is_not_the_null_model_throughout():
    offset = np.array([0, 0, 0, 300])
    path = (lr.Poisson() + lam * L2()).path(X, COUNTS, offset=offset)

    def profile(coef, value):
        f = offset + coef[0] * X[:, 0]
        return COUNTS.sum() * logsumexp(f) - COUNTS @ f + value * coef[0] ** 2

    for k in [0, 50, -1]:
        right = minimize(profile, [-1.0], args=(path.lambdas[k],), method="Nelder-Mead", tol=1e-10)
        np.testing.assert_allclose(path.coefs[k], right.x, rtol=1e-3)


def test_a_straight_trend_without_loss_is_proven():
    """Its whole objective is the rounding error of its second differences."""
    objective = lr.SquaredHinge() + L1().of(lr.Differences(2))
    fit = objective.fit(np.eye(7), np.arange(7) > 2)
    assert fit.status == "optimal" and fit.objective < 1e-13


def test_a_heavy_penalty_of_exact_ties_excuses_nothing():
    objective = lr.Squared() + lam * L1().of(lr.Differences())
    problem = objective._problem(np.eye(4), COUNTS, None, False, False)
    off = Solution(problem, 1e15, problem.from_user(np.full(4, COUNTS.mean() + 1e-3), 0.0), "")
    assert off.rounding < 1e-12 * off.value
