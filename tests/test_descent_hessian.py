"""Descent's Hessian only steers, so a wrong one would be slow and right. These test it directly."""

import numba
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp

import lossreg as lr
from benchmarks.workloads import Workload
from lossreg import L1, lam
from lossreg.solvers.descent import pathwise
from lossreg.solvers.descent.blocks import Blocks
from lossreg.solvers.descent.kernels import loop, ramps
from lossreg.solvers.descent.quadratic import Quadratic


def whole_model(problem, curvatures, coupling=None):
    model = Quadratic(problem, Blocks(problem))
    model.renew(curvatures, 0.0, coupling)
    model.include(np.arange(problem.width))
    return model


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("form", [np.asarray, sp.csc_array])
def test_the_changed_rows_and_damping_update_the_matrix_exactly(form, intercept):
    """Some sparse columns are full enough to be centred."""
    rng = np.random.default_rng(0)
    X = rng.normal(1, 1, (400, 9)) * (rng.random((400, 9)) < np.linspace(0.02, 0.95, 9))
    problem = lr.Huber(1)._problem(form(X), rng.normal(size=400), None, intercept, False)
    model = whole_model(problem, curvatures := rng.integers(2, size=400) * 2.0)
    A = sp.csc_array(problem.design.matrix).toarray()[:, :9]
    for count, damping in [(1, 0.0), (70, 0.0), (33, 0.5), (0, 0.0), (150, 0.0)]:
        rows = rng.choice(400, count, replace=False)
        curvatures[rows] = 2 - curvatures[rows]
        assert model.renew(curvatures, damping) == (count < 100)
        weights = curvatures + damping * problem.loss.weight
        means = intercept * weights @ A / np.sqrt(weights.sum())
        np.testing.assert_allclose(model.gram, A.T * weights @ A, atol=1e-10)
        expected = means, weights @ A**2 - means**2
        np.testing.assert_allclose(model.moments[:, :9], expected, atol=1e-10)


@pytest.mark.parametrize("intercept", [True, False])
def test_the_changed_rows_update_the_factor_too(intercept):
    rng = np.random.default_rng(4)
    X, order = rng.normal(1, 1, (200, 40)), rng.permutation(40)[:33]
    problem = lr.Huber(1)._problem(X, rng.normal(size=200), None, intercept, False)
    model = whole_model(problem, curvatures := rng.integers(2, size=200) * 2.0)
    A, active = problem.design.matrix[:, order], model.arrays.active

    def factor():
        centred = A - intercept * np.average(A, axis=0, weights=curvatures)
        return np.linalg.cholesky(centred.T * curvatures @ centred).T

    active.order[:33], active.upper[:33, :33] = order, factor()
    active.status["count"], active.status["is_factored"] = 33, True
    for rows in np.split(rng.permutation(200)[:20], 5):
        curvatures[rows] = 2 - curvatures[rows]
        model.renew(curvatures, 0.0)
        np.testing.assert_allclose(active.upper[:33, :33], factor(), atol=1e-10)


@pytest.mark.parametrize(
    ("ties", "times", "error"), [("breslow", 8, 1e-5), ("efron", 10**6, 1e-5), ("efron", 8, 0.05)]
)
def test_coxs_running_deviations_give_its_hessian(ties, times, error):
    """The reference is the change in the gradient. Some rows leave before the first event."""
    rng = np.random.default_rng(1)
    X, time = rng.normal(size=(300, 6)), rng.integers(times, size=300) + 1
    y = np.column_stack([time, (rng.random(300) < 0.7) & (time > times / 8)])
    problem = lr.Cox(ties)._problem(X, y, rng.uniform(0.5, 2, 300), False, False)
    A, loss = problem.design.matrix, problem.loss
    f = A @ rng.normal(0, 0.3, 6)
    right = [(loss.gradient(f + 1e-5 * x) - loss.gradient(f - 1e-5 * x)) @ A / 2e-5 for x in A.T]
    found = whole_model(problem, loss.derivatives(f)[1], loss.coupling(f)).gram
    np.testing.assert_allclose(found, right, atol=error * np.max(right))


def test_cox_leaves_single_precision_where_columns_are_nearly_dependent(monkeypatch):
    monkeypatch.setattr(pathwise, "polish", None)
    X, y = Workload(400, 6, 0.5, 3, 0, "survival").draw(0)
    mixed = X.copy()
    mixed[:, 1] = X[:, 0] + 1e-5 * X[:, 1]
    plain, fit = (lr.Cox().fit(each, y, solver="descent") for each in (X, mixed))
    assert fit.status == "optimal" and fit.objective == pytest.approx(plain.objective, rel=1e-8)


@pytest.mark.parametrize("loss", [lr.Huber(0.3), lr.SquaredHinge(), lr.Squared()], ids=repr)
def test_ramps_have_the_losss_derivatives_and_find_its_least_value_on_a_line(loss):
    rng = np.random.default_rng(2)
    X, (f, move) = rng.normal(size=(200, 1)), rng.normal(size=(2, 200))
    y, weight = np.sign(rng.normal(size=200)), rng.uniform(0.5, 2, 200)
    bound = loss._problem(X, y, weight, True, False, rng.normal(size=200)).loss
    found = np.empty((2, 200))
    numba.njit(lambda *given: ramps.evaluate(*given))(bound.ramps, f, *found)
    np.testing.assert_allclose(found, bound.derivatives(f), atol=1e-14)

    step_length = numba.njit(lambda *given: ramps.step_length(*given))
    move = move / 10 - found[0]
    best = minimize_scalar(lambda t: bound.value(f + t * move) + 3 * t, (0, 1)).x
    assert step_length(bound.ramps, f, f + 1e9 * move, 3e9) == pytest.approx(best / 1e9, rel=1e-3)
    assert step_length(bound.ramps, f, f + 0.99 * best * move, 0.99 * 3 * best) == 1


def test_a_loss_with_two_curvatures_or_a_kink_has_no_ramps():
    import cvxpy as cp

    expectile = lr.Loss.from_formula(lambda y, f: cp.square(y - f) + cp.square(cp.pos(y - f)))
    for loss in expectile, lr.Absolute():
        assert not loss._problem(np.eye(4), np.arange(4.0), None, True, False).loss.ramps.size


def test_rare_columns_cost_hubers_grid_few_returns_to_python(spy):
    """Each indicator enters while its three rows are on linear pieces."""
    rng = np.random.default_rng(3)
    X = np.hstack([rng.normal(size=(600, 3)), np.eye(600, 40).repeat(3, axis=0)[:600]])
    y = X @ rng.normal(0, 2, 43) + rng.normal(0, 0.3, 600)
    calls = spy(loop, "advance")
    path = (lr.Huber(0.5) + lam * L1()).path(X, y, solver="descent", standardize=True)
    exact = (lr.Huber(0.5) + lam * L1()).path(X, y, solver="homotopy", standardize=True)
    assert len(calls) < len(path.lambdas) / 2
    for value in path.lambdas[::9]:
        assert path.at(value).objective == pytest.approx(exact.at(value).objective, rel=1e-8)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("form", [np.asarray, sp.csc_array])
@pytest.mark.parametrize("loss", [lr.Huber(1), lr.SquaredHinge()], ids=repr)
def test_a_grid_point_needs_one_gradient_while_the_changed_rows_correct_it(
    loss, form, intercept, monkeypatch
):
    """A second gradient would show that the model was wrong, and so ask for a new Hessian."""
    rng = np.random.default_rng(5)
    X = rng.normal(size=(1000, 20)) * (rng.random((1000, 20)) < 0.4)
    y = X @ rng.normal(size=20) + 0.5 + rng.standard_t(3, 1000)
    y = y if isinstance(loss, lr.Huber) else y > 0
    options = {"sample_weight": rng.uniform(0.5, 2, 1000), "fit_intercept": intercept}
    objective, renew, renewals = loss + lam * L1(), Quadratic.renew, []
    monkeypatch.setattr(Quadratic, "renew", lambda *given: renewals.append(renew(*given)))
    path = objective.path(form(X), y, solver="descent", **options)
    assert len(renewals) < 15
    exact = objective.path(X, y, solver="homotopy", **options)
    np.testing.assert_allclose(path.coefs, exact.coefs_at(path.lambdas), atol=1e-7)


@pytest.mark.parametrize("seed", [1, 2, 4])
def test_a_step_along_a_column_without_curvature_is_always_searched(seed, monkeypatch):
    """The gradient is bounded, so such a step can halve the KKT error, however long it is."""
    monkeypatch.setattr(pathwise, "polish", None)
    rng = np.random.default_rng(seed)
    X = np.hstack([rng.normal(size=(2000, 3)), np.eye(2000, 30).repeat(3, axis=0)[:2000]])
    y = X @ np.append([0.2] * 3, rng.normal(0, 1.5, 30)) + rng.normal(0, 0.1, 2000)
    objective, names = lr.Huber(1) + 1.0 * L1(), ("descent", "homotopy")
    fit, exact = (objective.fit(X, y, solver=name, standardize=True) for name in names)
    np.testing.assert_allclose(fit.coef, exact.coef, atol=1e-6)


@pytest.mark.parametrize("ties", ["breslow", "efron"])
@pytest.mark.parametrize("spread", [1.0, 400.0, 5000.0])
def test_coxs_derivatives_hold_however_far_apart_the_risks_are(ties, spread):
    """The reference takes each draw on its own. The first rows leave before any event."""
    rng = np.random.default_rng(6)
    time, weight = np.sort(rng.integers(1, 25, 60)), rng.uniform(0.5, 2, 60)
    is_event, f = (rng.random(60) < 0.7) & (time > 2), rng.normal(size=60) - spread * time / 25
    X, y = rng.normal(size=(60, 3)), np.column_stack([time, is_event])
    problem = lr.Cox(ties)._problem(X, y, weight, False, False)
    loss, weight = problem.loss, problem.loss.weight
    value, gradient, hessian = -weight * is_event @ f, -weight * is_event, np.zeros((60, 60))
    for t in np.unique(time[is_event]):
        tied = is_event & (time == t)
        for k in range(tied.sum()):
            shares = weight * (time >= t) * (1 - tied * (ties == "efron") * k / tied.sum())
            total = logsumexp(f, b=shares)
            chances = shares * np.exp(np.where(time >= t, f - total, 0.0))
            mean = weight[tied].mean()
            value, gradient = value + mean * total, gradient + mean * chances
            hessian += mean * (np.diag(chances) - np.outer(chances, chances))
    assert loss.value(f) + loss.saturated == pytest.approx(value, rel=1e-10)
    found, diagonal = loss.derivatives(f)
    np.testing.assert_allclose(found, gradient, atol=1e-10)
    A, coupling = problem.design.matrix, loss.coupling(f)
    products = diagonal * A[:, 0] - coupling.times(A[:, 0])
    np.testing.assert_allclose(products, hessian @ A[:, 0], atol=1e-9)
    if spread > 1:  # Otherwise the matrix is an approximation in single precision.
        gram = whole_model(problem, diagonal, coupling).gram
        np.testing.assert_allclose(gram, A.T @ hessian @ A, atol=1e-8)


def test_cox_is_proven_where_it_ranks_the_events_almost_perfectly(monkeypatch):
    monkeypatch.setattr(pathwise, "polish", None)
    rng = np.random.default_rng(7)
    X, y = rng.normal(size=(100, 85)), np.column_stack([rng.random(100), rng.random(100) < 0.7])
    path = (lr.Cox() + lam * L1()).path(X, y, lam_min=1e-4)
    fit = path.at(1e-4)
    assert np.ptp(X @ fit.coef) > 700 and fit.status == "optimal"
