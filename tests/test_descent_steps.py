"""Descent's Hessian only steers, so a wrong one would be slow and right. These count its steps."""

from itertools import product

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from grids import assert_by_descent_alone, assert_descent_proves
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp

import lossreg as lr
from benchmarks.workloads import Workload
from lossreg import L1, L2, lam
from lossreg.solvers.settings import Extent

FORMS = [np.asarray, sp.csc_array]


def within(steps):
    """With a limit on its steps, no other solver follows descent, and falling short warns."""
    return {"solver": "descent", "solver_options": {"max_iter": steps}}


def target(loss, f, rng):
    n = len(f)
    if isinstance(loss, lr.Cox):  # Few distinct times, and some rows leave before the first event.
        time = np.ceil(3 * np.minimum(rng.exponential(np.exp(-f)), 2))
        return np.column_stack([time, (rng.random(n) < 0.7) & (time > 1)])
    if loss == lr.Multinomial():
        return np.digitize(f + rng.logistic(size=n), [-1, 0, 1])
    if loss.classification:
        return f + rng.logistic(size=n) > 0
    if loss == lr.Gamma():
        return rng.exponential(np.exp(f))
    return rng.poisson(np.exp(f))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "loss",
    [
        lr.Logistic(),
        lr.Poisson(),
        lr.Gamma(),
        lr.Tweedie(),
        lr.Multinomial(),
        lr.Cox("breslow"),
        lr.Cox("efron"),
    ],
    ids=repr,
)
def test_one_step_from_a_near_start_squares_the_error(loss, form):
    """The start is the solution under a penalty that is heavier by a thousandth."""
    rng = np.random.default_rng(0)
    X = rng.normal(1, 1, (600, 6)) * (rng.random((600, 6)) < np.linspace(0.1, 0.9, 6))
    y = target(loss, X @ rng.normal(0, 0.3, 6), rng)
    objective = loss + lam * L2()
    options = {"sample_weight": rng.uniform(0.5, 2, 600), "tol": 1e-14}
    near = objective.fit(X, y, lam=30.03, **options)
    right = objective.fit(X, y, lam=30, **options)
    options["tol"] = 1e-10
    found = objective.fit(form(X), y, lam=30, start=near, **options, **within(1))
    assert np.abs(found.coef - right.coef).max() < 1e-3 * np.abs(near.coef - right.coef).max()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("loss", [lr.Logistic(), lr.Multinomial()], ids=repr)
def test_the_hessian_through_the_columns_converges_as_newtons_method_does(loss, form):
    """These are too many columns for a matrix."""
    rng = np.random.default_rng(1)
    X = rng.exponential(size=(60, 700)) * (rng.random((60, 700)) < 0.3)
    y = target(loss, X[:, 0] - X[:, 1], rng)
    fit = (loss + L2()).fit(form(X), y, **within(12))
    assert_by_descent_alone(fit)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("loss", [lr.Huber(1), lr.SquaredHinge()], ids=repr)
def test_the_rows_that_change_their_piece_correct_the_model(loss, form, intercept):
    rng = np.random.default_rng(5)
    X = rng.normal(size=(1000, 20)) * (rng.random((1000, 20)) < 0.4)
    y = X @ rng.normal(size=20) + 0.5 + rng.standard_t(3, 1000)
    y = y > 0 if loss.classification else y
    options = {"sample_weight": rng.uniform(0.5, 2, 1000), "fit_intercept": intercept}
    path = (loss + lam * L1()).path(form(X), y, **options, **within(7))
    exact = (loss + lam * L1()).path(X, y, solver="homotopy", **options)
    np.testing.assert_allclose(path.coefs, exact.coefs_at(path.lambdas), atol=1e-7)


def test_a_loss_with_two_curvatures():
    expectile = lr.Loss.from_formula(lambda y, f: cp.square(y - f) + cp.square(cp.pos(y - f)))
    X, y = Workload(100, 8, 0.5, 3, 0).draw(0)
    path = (expectile + lam * L1()).path(X, y, solver="descent")
    exact = (expectile + lam * L1()).path(X, y, solver="homotopy")
    np.testing.assert_allclose(path.coefs, exact.coefs_at(path.lambdas), atol=1e-7)


def test_rare_columns_enter_hubers_grid_in_few_steps():
    """Each indicator enters while its three rows are on linear pieces."""
    rng = np.random.default_rng(3)
    X = np.hstack([rng.normal(size=(600, 3)), np.eye(600, 40).repeat(3, axis=0)[:600]])
    y = X @ rng.normal(0, 2, 43) + rng.normal(0, 0.3, 600)
    objective = lr.Huber(0.5) + lam * L1()
    path = objective.path(X, y, standardize=True, **within(25))
    exact = objective.path(X, y, solver="homotopy", standardize=True)
    np.testing.assert_allclose(path.coefs, exact.coefs_at(path.lambdas), atol=1e-6)


@pytest.mark.parametrize("seed", [1, 2, 4])
def test_a_step_along_a_column_without_curvature_is_always_searched(seed):
    """The gradient is bounded, so such a step can halve the KKT error, however long it is."""
    rng = np.random.default_rng(seed)
    X = np.hstack([rng.normal(size=(2000, 3)), np.eye(2000, 30).repeat(3, axis=0)[:2000]])
    y = X @ np.append([0.2] * 3, rng.normal(0, 1.5, 30)) + rng.normal(0, 0.1, 2000)
    objective = lr.Huber(1) + 1.0 * L1()
    fit = objective.fit(X, y, solver="descent", standardize=True)
    exact = objective.fit(X, y, solver="homotopy", standardize=True)
    assert_by_descent_alone(fit)
    np.testing.assert_allclose(fit.coef, exact.coef, atol=1e-6)


@pytest.mark.parametrize("loss", [lr.SquaredHinge(), lr.Huber(0.3)], ids=repr)
def test_a_stale_hessian_is_renewed_before_descent_gives_up(loss):
    X, y = Workload(500, 500, 0.5, 10, 0).draw(0)
    y = np.sign(y) if loss.classification else y
    objective = loss + lam * L1()
    first = objective.path(X, y, max_size=0).lambdas[0]
    path = objective.path(X, y, lambdas=np.geomspace(first, first / 200, 58), solver="descent")
    assert_descent_proves(path, every=19)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    ("loss", "width"),
    [
        *product([lr.Poisson(), lr.Gamma()], [30, 300, -300, 1000, -1000]),
        *product([lr.Tweedie()], [30, -30, 60]),  # Its optimum grows as exp(width / 6).
    ],
    ids=str,
)
def test_a_wide_offset_overflows_no_line_search(loss, width, intercept):
    """The reference minimizes over the one coefficient, with the best intercept for each."""
    x, y, offset = np.arange(4.0), np.array([1.0, 2, 1, 3]), np.array([0, 0, 0, width])
    if not intercept:  # The coefficient must then be able to cancel the offset.
        x = np.array([0, 0, 0, 3.0])
    fit = (loss + L1()).fit(x[:, None], y, offset=offset, fit_intercept=intercept, solver="descent")
    assert_by_descent_alone(fit)

    def objective(coef):
        f = coef * x + offset
        if intercept:
            f += logsumexp((1 - loss.power) * f, b=y) - logsumexp((2 - loss.power) * f)
        return loss.row_values(y, f).sum() + abs(coef)

    best = minimize_scalar(objective, (fit.coef[0] - 1, fit.coef[0] + 1), tol=1e-12).fun
    assert fit.objective == pytest.approx(best, rel=1e-8)


def test_cox_where_columns_are_nearly_dependent():
    X, y = Workload(400, 6, 0.5, 3, 0, "survival").draw(0)
    mixed = X.copy()
    mixed[:, 1] = X[:, 0] + 1e-5 * X[:, 1]
    fit = lr.Cox().fit(mixed, y, solver="descent")
    assert_by_descent_alone(fit)
    assert fit.objective == pytest.approx(lr.Cox().fit(X, y).objective, rel=1e-8)


def cox_by_hand(ties, time, is_event, weight, f):
    """The value, the gradient and the Hessian in f, with each draw taken on its own."""
    value = -weight * is_event @ f
    gradient = -weight * is_event
    hessian = np.zeros((len(f), len(f)))
    for t in np.unique(time[is_event]):
        tied = is_event & (time == t)
        for k in range(tied.sum()):
            removed = k / tied.sum() if ties == "efron" else 0.0
            shares = np.where(time >= t, weight * (1 - tied * removed), 0.0)
            total = logsumexp(f, b=shares)
            chances = shares * np.exp(np.where(time >= t, f - total, 0.0))
            mean = weight[tied].mean()
            value += mean * total
            gradient += mean * chances
            hessian += mean * (np.diag(chances) - np.outer(chances, chances))
    return value, gradient, hessian


@pytest.mark.parametrize("ties", ["breslow", "efron"])
@pytest.mark.parametrize("spread", [1.0, 400.0, 5000.0])
def test_coxs_derivatives_hold_however_far_apart_the_risks_are(ties, spread):
    """The first rows leave before any event."""
    rng = np.random.default_rng(6)
    time, weight = np.sort(rng.integers(1, 25, 60)), rng.uniform(0.5, 2, 60)
    is_event = (rng.random(60) < 0.7) & (time > 2)
    f = rng.normal(size=60) - spread * time / 25
    X, y = rng.normal(size=(60, 3)), np.column_stack([time, is_event])
    loss = lr.Cox(ties)._problem(X, y, weight, False, False).loss
    value, gradient, hessian = cox_by_hand(ties, time, is_event, loss.weight, f)
    assert loss.value(f) + loss.saturated == pytest.approx(value, rel=1e-10)
    np.testing.assert_allclose(loss.gradient(f), gradient, atol=1e-10)
    np.testing.assert_allclose(loss.hessian_product(f)(X[:, 0]), hessian @ X[:, 0], atol=1e-9)

    fit = (lr.Cox(ties) + L2()).fit(X, y, sample_weight=weight, offset=f, **within(12))
    gradient = cox_by_hand(ties, time, is_event, weight, f + X @ fit.coef)[1]
    np.testing.assert_allclose(gradient @ X, -2 * fit.coef, atol=1e-4)  # The gap is its square.


def test_cox_is_proven_where_it_ranks_the_events_almost_perfectly():
    rng = np.random.default_rng(7)
    X = rng.normal(size=(100, 85))
    time, is_event = rng.random(100), rng.random(100) < 0.7
    path = (lr.Cox() + lam * L1()).path(X, np.column_stack([time, is_event]), lam_min=1e-4)
    coef = path.coefs[-1]
    assert np.ptp(X @ coef) > 700 and path.at(1e-4).status == "optimal"
    pull = -cox_by_hand("efron", time, is_event, np.ones(100), X @ coef)[1] @ X / 1e-4
    assert np.abs(pull).max() < 1 + 1e-5
    np.testing.assert_allclose(pull[coef != 0], np.sign(coef[coef != 0]), atol=1e-5)


@pytest.mark.parametrize("penalty", [L1(), lr.ElasticNet(1, 0.01)], ids=repr)
def test_repeated_columns_that_outnumber_the_rows(penalty):
    """Conjugate gradients through the columns barely converge here, so descent forms the matrix."""
    rng = np.random.default_rng(8)
    X = np.repeat(1.0 * (rng.random((80, 150)) < 0.2), 4, axis=1)
    y = X[:, :40].sum(axis=1) + rng.normal(size=80)
    path = (lr.Squared() + lam * penalty).path(X, y, lam_min=1e-2, **within(8))
    assert_descent_proves(path, every=33)


@pytest.mark.parametrize(
    ("loss", "shape", "noise"),
    [(lr.Logistic(), (80, 600), "labels"), (lr.Cox(), (200, 10), "survival")],
    ids=str,
)
def test_a_grid_that_is_resumed_from_a_start_is_the_same(loss, shape, noise):
    X, y = Workload(*shape, 0.5, 4, 0, noise).draw(0)
    whole = (loss + lam * L1()).path(X, y)
    problem, chooser = whole._problem, whole._solver
    start = whole._curve.points.theta(59)
    rest = chooser.path(problem, Extent(whole.lambdas[60:], start=start))
    np.testing.assert_allclose(rest.coefs, whole.coefs[60:], atol=1e-4)


@pytest.mark.parametrize("loss", [lr.Logistic(), lr.Multinomial(), lr.SquaredHinge()], ids=repr)
def test_numbers_among_sparse_indicators_take_as_few_steps_as_a_dense_table(loss):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((700, 1)) + 0.3 * rng.standard_normal((700, 60))
    is_indicator = rng.random(60) < 0.7
    X[:, is_indicator] = X[:, is_indicator] > 0.8
    y = target(loss, X @ rng.standard_normal(60) / 4, rng)
    for form in FORMS:
        path = (loss + lam * L1()).path(form(X), y, lambdas=np.geomspace(50, 0.1, 40), **within(12))
        assert_descent_proves(path, every=13)
