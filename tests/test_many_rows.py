"""Losses with kinks on many rows: the method of multipliers, against independent solvers."""

import tracemalloc
from functools import partial

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from direct import assert_proven, optimum
from scipy.optimize import linprog
from scipy.special import expit
from sklearn.svm import LinearSVC

import lossreg as lr
from benchmarks.workloads import Workload, documents
from lossreg import L1, L2, Absolute, Hinge, Quantile, lam

ROWS = 4000
NATIVE = "row_screening", "lagrangian"


def continuous(rng):
    X = rng.standard_normal((ROWS, 6)) * np.logspace(-2, 3, 6) + 5
    return X, X[:, 2] - X[:, 3] / 10 + rng.standard_t(2, ROWS)


def counts(rng):
    """Indicators alone, the last of which is in a few rows."""
    X = 1.0 * (rng.random((ROWS, 6)) < np.geomspace(0.5, 0.001, 6))
    return X, 1.0 * rng.poisson(np.exp(X @ rng.normal(0, 0.6, 6)))


def repeated(rng):
    X, y = continuous(rng)
    return np.round(X[:, [2, 2, 3, 1, 1, 4]]), np.round(y)


def exact(rng):
    """Most rows are fitted exactly."""
    X = rng.standard_normal((ROWS, 6))
    return X, X[:, 0] - X[:, 1] + (rng.random(ROWS) < 0.2) * rng.exponential(5, ROWS)


def quantile_optimum(X, y, weight, tau, value):
    """By the dual program: the greatest y @ u with sum(u) = 0 and |X' u| <= value."""
    bounds = np.column_stack([(tau - 1) * weight, tau * weight])
    limits = np.vstack([X.T, -X.T]), np.full(2 * X.shape[1], value)
    return -linprog(-y, *limits, np.ones((1, len(y))), [0.0], bounds).fun


@pytest.mark.one_in(2)
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(("tau", "value"), [(0.5, 0.0), (0.7, 20.0), (0.999, 0.5), (0.002, 0.0)])
@pytest.mark.parametrize("draw", [continuous, counts, repeated, exact])
def test_a_quantile_fit_solves_the_linear_program(draw, tau, value, form, hard_seed):
    X, y = draw(np.random.default_rng(hard_seed))
    weight = 1.0 + np.arange(ROWS) % 3
    fit = (Quantile(tau) + value * L1()).fit(form(X), y, sample_weight=weight)
    assert fit.attempts[0].solver == "row_screening" and fit.solver in NATIVE
    assert_proven(fit, quantile_optimum(X, y, weight, tau, value))


TUBE = lr.Loss.from_formula(lambda y, f: cp.pos(cp.abs(y - f) - 0.5) + cp.pos(y - f - 3) ** 2)
CASES = {
    "groups": (
        Absolute() + 300 * lr.GroupLasso([0, 0, 1, 1, 2, 2]),
        lambda y, f: cp.abs(y - f),
        lambda b: 300 * np.sqrt(2) * sum(cp.norm(b[k : k + 2]) for k in (0, 2, 4)),
        lambda b: [],
    ),
    "simplex": (
        Absolute().subject_to(lr.Linear([[1] * 6], 1, 1), lr.Bounds(0)),
        lambda y, f: cp.abs(y - f),
        lambda b: 0,
        lambda b: [cp.sum(b) == 1, b >= 0],
    ),
    "limit": (
        (Absolute() + 50 * lr.Linf()).subject_to(L1() <= 0.5),
        lambda y, f: cp.abs(y - f),
        lambda b: 50 * cp.norm_inf(b),
        lambda b: [cp.norm1(b) <= 0.5],
    ),
    "formula": (
        TUBE + 100 * L1().of(lr.Differences()) + 10 * L2(),
        lambda y, f: cp.pos(cp.abs(y - f) - 0.5) + cp.pos(y - f - 3) ** 2,
        lambda b: 100 * cp.tv(b) + 10 * cp.sum_squares(b),
        lambda b: [],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_any_penalty_and_constraint(name):
    objective, loss, penalty, constraints = CASES[name]
    X, y = Workload(ROWS, 6, 0.5, 3, 0, "heavy").draw(0)
    fit = objective.fit(X, y)
    assert fit.attempts[0].solver == "row_screening" and fit.solver in NATIVE
    assert_proven(fit, optimum(X, lambda f: loss(y, f), penalty, constraints))


def test_a_rare_class():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((ROWS, 6))
    y = np.where(6 * X[:, 0] + rng.logistic(size=ROWS) > 14, 1.0, -1.0)
    fit = (Hinge() + L1()).fit(X, y)
    assert np.count_nonzero(y > 0) < ROWS / 50 and fit.coef[0] > 1
    assert_proven(fit, optimum(X, lambda f: cp.pos(1 - cp.multiply(y, f)), cp.norm1))


def test_thousands_of_rows_on_a_kink_leave_the_gap_closed():
    rng = np.random.default_rng(0)
    X = 1.0 * (rng.random((100_000, 20)) < np.geomspace(0.5, 0.0002, 20))
    fit = (Quantile(0.7) + L1()).fit(X, rng.poisson(np.exp(X @ rng.normal(0, 0.4, 20))))
    assert fit.status == "optimal"
    np.testing.assert_allclose(fit.coef, np.round(2 * fit.coef) / 2, atol=1e-9)


def test_a_grid_has_the_zeros_and_values_of_the_exact_path():
    X, y = Workload(ROWS, 8, 0.5, 3, 0, "heavy").draw(0)
    objective = Quantile(0.3) + lam * L1()
    knots = objective.path(X, y, solver="homotopy")
    grid = objective.path(X, y, lambdas=np.geomspace(900, 5, 12), solver="lagrangian")
    assert knots.exact and not grid.exact
    np.testing.assert_allclose(grid.coefs, knots.coefs_at(grid.lambdas), atol=1e-7)
    np.testing.assert_array_equal(grid.coefs != 0, knots.coefs_at(grid.lambdas) != 0)


def test_the_default_cv_takes_a_grid():
    X, y = Workload(12_000, 4, 0.5, 2, 0, "heavy").draw(0)
    found = (Absolute() + lam * L1()).cv(X, y, cv=2, lambdas=[3000, 300])
    assert not found.path.exact and found.best.status == "optimal"
    assert found.mean[0] > found.mean[-1]


@pytest.mark.parametrize("fit_intercept", [False, True])
def test_the_svm_on_sparse_text(fit_intercept):
    X, y = documents(np.random.default_rng(0), 2100, 3000, 40)
    y = np.where(y > 0.3, 1.0, -1.0)
    fit = (Hinge() + 0.5 * L2()).fit(X, y, fit_intercept=fit_intercept)
    assert fit.status == "optimal" and [each.solver for each in fit.attempts] == ["dual_ascent"]
    options = {"loss": "hinge", "tol": 1e-7, "max_iter": 10**6, "intercept_scaling": 10}
    peer = LinearSVC(fit_intercept=fit_intercept, random_state=0, **options).fit(X, y)
    value = np.maximum(1 - y * peer.decision_function(X), 0).sum() + np.sum(peer.coef_**2) / 2
    assert fit.objective - fit.gap <= value and fit.objective == pytest.approx(value, rel=1e-6)


@pytest.mark.parametrize("penalty", [1e4 * L2(), 1e7 * L2(), 1e4 * L2() + L1()], ids=repr)
def test_the_svms_intercept_reaches_the_margin_under_a_heavy_penalty(penalty):
    """The null model predicts the larger class, at a loss of 2 for each row of the other."""
    X, y = documents(np.random.default_rng(0), 2100, 3000, 40)
    fit = (Hinge() + penalty).fit(X, y > 0.3, solver="lagrangian")
    assert fit.status == "optimal" and fit.intercept == pytest.approx(-1, abs=1e-3)
    assert fit.objective == pytest.approx(2 * np.sum(y > 0.3), rel=1e-4)


@pytest.mark.parametrize("form", [np.asarray, sp.csc_array])
@pytest.mark.parametrize(("l1", "bound"), [(0.0, np.inf), (0.3, np.inf), (0.3, 0.2)])
def test_dual_ascent_takes_weights_l1_and_bounds(l1, bound, form):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(31, 50)) * (rng.random((31, 50)) < 0.2) * np.logspace(-1, 0.5, 50)
    X[[0, -1]] = X[:, [0, -1]] = 0
    y, weight = X[:, -2] + rng.normal(size=31), rng.uniform(0.5, 2, 31)
    objective = (Quantile(0.3) + L2() + l1 * L1()).subject_to(lr.Bounds(-bound, bound))
    fit = objective.fit(form(X), y, sample_weight=weight, solver="dual_ascent")
    assert fit.attempts == (("dual_ascent", None),)
    best = optimum(
        X,
        lambda f: cp.multiply(weight, cp.maximum(0.3 * (y - f), -0.7 * (y - f))),
        lambda b: cp.sum_squares(b) + l1 * cp.norm1(b),
        lambda b: [cp.abs(b) <= min(bound, 100)],
    )
    assert_proven(fit, best)


def test_a_grid_of_dual_ascent_is_finished_at_zero_by_the_method_of_multipliers():
    X, y = Workload(40, 5, 0.5, 3, 0, "heavy").draw(0)
    path = (Absolute() + lam * L2()).path(X, y, lambdas=[9, 7, 5, 0], solver="dual_ascent")
    for value, coef in zip(path.lambdas, path.coefs, strict=True):
        exact = (Absolute() + value * L2()).fit(X, y, solver="CLARABEL")
        np.testing.assert_allclose(coef, exact.coef, atol=1e-3)
    assert path.at(7).attempts[0].solver == "dual_ascent"
    left, *_ = path.at(0).attempts
    assert "needs an L2 term" in left.reason and path.at(0).solver == "lagrangian"


@pytest.mark.parametrize("shape", [(60, 12), (20, 301)])
@pytest.mark.parametrize("loss", [lr.Squared(), lr.Logistic()], ids=repr)
def test_slope_meets_the_kkt_conditions(loss, shape):
    X, y = Workload(*shape, 0.5, 3, 0).draw(0)
    y = y > 0 if loss.classification else y
    sequence = np.linspace(1, 0.5, shape[1])
    objective = loss + lam * lr.SortedL1(sequence) + 0.1 * L2()
    path = objective.path(X, y, lambdas=[8, 6, 3, 0])
    assert "by proximal" in repr(path)
    coef = path.coefs[2]
    f = X @ coef + path.intercepts[2]
    slopes = expit(f) - y if loss.classification else 2 * (f - y)
    subgradient = -(slopes @ X + 0.2 * coef) / 3
    greatest = np.cumsum(np.sort(np.abs(subgradient))[::-1])
    assert coef.any() and np.all(greatest <= (1 + 1e-5) * np.cumsum(sequence))
    assert subgradient @ coef == pytest.approx(np.sort(np.abs(coef))[::-1] @ sequence, rel=1e-5)
    ridge = (loss + 0.1 * L2()).fit(X, y)
    np.testing.assert_allclose(path.coefs[3], ridge.coef, atol=1e-3)


def test_it_needs_under_three_times_the_memory_of_x():
    X, y = Workload(60_000, 20, 0.5, 10, 0, "heavy").draw(0)
    tracemalloc.start()
    fit = Quantile(0.5).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fit.status == "optimal" and peak < 3 * X.nbytes


def test_the_svm_on_text_needs_under_three_times_the_memory_of_x():
    X, y = documents(np.random.default_rng(0), 5000, 20_000)
    fit = partial((Hinge() + 0.5 * L2()).fit, X, y > 0, fit_intercept=False)
    fit()
    tracemalloc.start()
    status = fit().status
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert status == "optimal" and peak < 3 * (X.data.nbytes + X.indices.nbytes)


def test_it_keeps_to_a_time_limit(ticking_clock):
    X, y = continuous(np.random.default_rng(0))
    with pytest.warns(UserWarning, match="time limit"):
        fit = Absolute().fit(X, y, time_limit=5)
    assert fit.status == "time_limit"
    assert fit.objective - fit.gap <= 2 * quantile_optimum(X, y, np.ones(ROWS), 0.5, 0.0) + 1e-6


def test_ctrl_c_ends_a_long_grid(press_ctrl_c):
    X, y = continuous(np.random.default_rng(0))
    press_ctrl_c(0.3)
    with pytest.raises(KeyboardInterrupt):
        (Absolute() + lam * L1()).path(
            X, y, lambdas=np.geomspace(1e3, 1, 10**4), solver="lagrangian"
        )
