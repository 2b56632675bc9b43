"""Exact paths on nearly dependent columns, checked in exact arithmetic where that is needed."""

import warnings
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
from exact import GAP, PAIRS, Case
from formulas import SQUARED, noisy_data
from grids import assert_grid_is_optimal
from scipy.special import logsumexp

from benchmarks.census_tables import Case as CensusCase
from lossreg import (
    L1,
    L2,
    Cox,
    ElasticNet,
    GroupLasso,
    Huber,
    Linear,
    Logistic,
    Multinomial,
    Squared,
    Tweedie,
    lam,
    lar,
)
from lossreg.clock import NO_LIMIT
from lossreg.model.ties import on_kinks
from lossreg.results.certificate import with_bound
from lossreg.results.solution import Solution
from lossreg.solvers.lagrangian import polish
from lossreg.solvers.newton_bound import with_newton_bound

LASSO = Squared() + lam * L1()


def spectra(n=60, p=24):
    """Smooth curves, whose condition number is about a million."""
    rng = np.random.default_rng(0)
    distances = np.subtract.outer(np.linspace(0, 1, 8), np.linspace(0, 1, p))
    amounts = rng.standard_normal((n, 8))
    X = amounts @ np.exp(-(distances**2) / 0.3) + 2e-5 * rng.standard_normal((n, p))
    return X, amounts[:, 2] + 0.1 * rng.standard_normal(n)


def shares(digits, n=40):
    """Percentages that sum to 100 but for their rounding."""
    rng = np.random.default_rng(1)
    X = np.round(100 * rng.dirichlet(np.ones(5), n), digits)
    return X, X[:, 0] - X[:, 1] / 2 + 5 * rng.standard_normal(n)


def solved(matrix, right):
    """Gaussian elimination on fractions, for a positive definite matrix."""
    table = np.column_stack([matrix, right])
    for k in range(len(table)):
        table[k] = table[k] / table[k, k]
        others = np.arange(len(table)) != k
        table[others] -= np.outer(table[others, k], table[k])
    return table[:, -1]


def relative_excess(X, y, lam_value, coef, intercept):
    """A bound on how far a lasso point is above the optimum, with no rounding at all."""
    X, y, coef = (np.vectorize(Fraction)(each) for each in (X, y, coef))
    lam_value = Fraction(lam_value)
    residuals = y - X @ coef - Fraction(intercept)
    value = residuals @ residuals + lam_value * np.abs(coef).sum()
    X, y = X - X.mean(axis=0), y - y.mean()
    active = X[:, coef != 0]
    signs = np.sign(coef[coef != 0])
    u = 2 * (y - active @ solved(active.T @ active, y @ active - lam_value * signs / 2))
    largest = np.abs(u @ X).max()
    if largest > lam_value:
        u = u * lam_value / largest
    return float((value - (u @ y - u @ u / 4)) / value)


@pytest.mark.parametrize("form", [np.asarray, sp.csc_array])
def test_the_path_on_spectra_is_whole_and_right_on_its_last_edges(form):
    X, y = spectra(40, 12)
    path = LASSO.path(form(X), y)
    assert path.lambdas[-1] == 0
    for k in range(-6, -1):
        ends = slice(k - 1, k + 1)
        middle = path.lambdas[ends].mean(), path.coefs[ends].mean(axis=0)
        assert relative_excess(X, y, *middle, path.intercepts[ends].mean()) < 1e-8
    least_squares = np.linalg.lstsq(X - X.mean(axis=0), y)[0]
    np.testing.assert_allclose(path.coefs[-1], least_squares, atol=1e-7 * abs(least_squares).max())


def test_the_exact_check_can_fail():
    X, y = spectra(40, 12)
    path = LASSO.path(X, y)
    assert relative_excess(X, y, path.lambdas[-4], path.coefs[-5], path.intercepts[-5]) > 1e-8


@pytest.mark.parametrize(
    "trace", [LASSO.path, (Huber(0.1) + lam * L1()).path, lar], ids=["lasso", "huber", "lar"]
)
def test_paths_on_spectra_end_in_the_unpenalized_fit(trace):
    X, y = spectra()
    path = trace(X, y)
    loss = path._problem.user_loss
    basis = np.linalg.qr(X - X.mean(axis=0))[0]  # The same span, well conditioned.
    value = loss.row_values(y, path.intercepts[-1] + X @ path.coefs[-1]).sum()
    assert path.lambdas[-1] == 0 and value == pytest.approx(loss.fit(basis, y).objective, rel=1e-8)


@pytest.mark.parametrize(("loss", "penalty"), [x for x in PAIRS if x != (SQUARED, "L2")], ids=str)
@pytest.mark.parametrize("digits", [4, 7, 10])
@pytest.mark.one_in(3)
def test_shares_give_a_long_path_with_at_most_one_warning(loss, penalty, digits):
    case = Case(loss, penalty, *shares(digits))
    with warnings.catch_warnings(record=True, action="always") as caught:
        path = case.path()
        assert len(caught) == (path.lambdas[-1] > 0)
        assert all("last proven knot" in str(each.message) for each in caught)
        # A ridge path may end at a knot below which it is constant to many digits.
        assert penalty == "L2" or path.lambdas[-1] < 1e-4 * path.lambdas[0]
    points = list(zip(path.lambdas, path.coefs, path.intercepts, strict=True))
    rivals = [
        (point, case.rival(point[0]))
        for point in [*points[: -3 : 1 + len(points) // 3], *points[-3:]]
    ]
    assert any(np.isfinite(rival) for _, rival in rivals)
    for point, rival in rivals:
        assert case.is_feasible(*point)
        assert case.value(*point) <= (1 + GAP) * rival + case.rounding(*point)


def test_cv_does_not_warn_of_an_end_far_below_its_choice():
    X, y = shares(10)
    with pytest.warns(UserWarning, match="last proven knot"):
        LASSO.path(X, y)
    with warnings.catch_warnings(action="error"):
        assert LASSO.cv(X, y, cv=4).best.status == "optimal"


@pytest.mark.parametrize("loss", [Squared(), Huber(1)], ids=repr)
def test_huge_weights_leave_the_path_of_the_other_columns_as_it_is(loss):
    X, y = noisy_data(0, n=50, p=8)
    weights = [0.3, 0.5, 1]
    path = (loss + lam * L1(weights=[*weights, *[4.5e15] * 5])).path(X, y)
    alone = (loss + lam * L1(weights=weights)).path(X[:, :3], y)
    count = len(alone.lambdas) - 1
    assert path.lambdas[-1] == 0 and not path.coefs[:count, 3:].any()
    np.testing.assert_allclose(path.lambdas[:count], alone.lambdas[:count], rtol=1e-10)
    np.testing.assert_allclose(path.coefs[:count, :3], alone.coefs[:count], atol=1e-10)
    np.testing.assert_allclose(path.coefs[-1], loss.fit(X, y).coef, atol=1e-7)


def accounts(n=300):
    """A total of some of the columns, as it is after rounding to six decimals."""
    X = np.random.default_rng(2).lognormal(size=(n, 8))
    return X, np.round(X[:, :3] @ [1.0, 1.0, -1 / 3], 6)


@pytest.mark.parametrize("solver", ["descent", "homotopy"])
def test_a_point_near_an_exact_fit_needs_no_further_solver(solver, monkeypatch):
    X, y = accounts()
    monkeypatch.setattr(polish, "minimize", None)
    fit = LASSO.fit(X, y, lam=1e-6, solver=solver)
    assert (fit.status, fit.solver) == ("optimal", solver) and fit.gap < 1e-10 * fit.objective
    assert relative_excess(X, y, 1e-6, fit.coef, fit.intercept) < 1e-10


@pytest.mark.parametrize("l1", [0.0, 1e-6])
def test_groups_near_an_exact_fit_need_no_further_solver(l1, monkeypatch):
    X, y = accounts()
    groups = np.arange(8) // 4
    monkeypatch.setattr(polish, "minimize", None)
    fit = (Squared() + 1e-6 * GroupLasso(groups) + l1 * L1()).fit(X, y)
    assert fit.status == "optimal" and [each.solver for each in fit.attempts] == ["descent"]

    def value(coef):
        residuals = y - X @ coef
        norms = np.linalg.norm(coef.reshape(2, 4), axis=1)
        return len(y) * residuals.var() + 2e-6 * norms.sum() + l1 * np.abs(coef).sum()

    on_sum = np.append(np.linalg.lstsq(X[:, :3] - X[:, :3].mean(axis=0), y)[0], np.zeros(5))
    assert fit.objective == pytest.approx(value(fit.coef), rel=1e-8)
    assert (1 - 1e-4) * value(on_sum) < fit.objective - fit.gap <= value(on_sum)


def test_a_contrast_of_columns_in_different_units_needs_no_backend():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((600, 8)) * [4e4, 6, 0.5, 0.4, 4e3, 2, 0.3, 0.3]
    y = rng.random(600) < 1 / (1 + np.exp(2 - X[:, 0] / 8e4 - X[:, 2]))
    objective = (Logistic() + lam * L1()).subject_to(Linear(np.ones(8), 0, 0))
    path = objective.path(X, y, standardize=True)
    assert path._source == "lagrangian" and not path.coefs[0].any() and path.coefs[1].any()
    assert_grid_is_optimal(path, every=20)
    noisy = path._curve.vertices.theta(0) + 4e-13 * (np.arange(9) == 2)
    point = Solution(path._problem, path.lambdas[0], noisy, "")
    assert not point.is_feasible and polish.polish(point).is_within(1e-8)
    assert not on_kinks(path._problem, noisy[None, :])[0, :8].any()


def test_newtons_bound_is_the_optimum_and_proves_no_other_point():
    X, y = accounts()
    problem = LASSO._problem(X, y, None, True, False)
    fit = LASSO.fit(X, y, lam=1e-6)
    theta = problem.from_user(fit.coef, fit.intercept)
    theta[0] += 1e-8
    assert 1e-8 < relative_excess(X, y, 1e-6, *problem.point_to_user(theta, np.arange(9))) < 1e-2
    point = with_bound(Solution(problem, 1e-6, theta, ""))
    assert not with_newton_bound(point, 1e-8, NO_LIMIT).is_within(1e-8)
    bound = with_newton_bound(point, 1e-2, NO_LIMIT).bound * problem.objective_unit
    assert bound == pytest.approx(fit.objective, rel=1e-9)


def with_a_rounded_total(n=400):
    """A total that was stored as float32, and a target that its rounding error predicts."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, 5))
    exact = X[:, :3].sum(axis=1)
    error = exact.astype(np.float32) - exact
    signal = X[:, 0] + error / error.std() + rng.logistic(size=n)
    return np.column_stack([X, exact + error]), error / error.std(), signal


@pytest.mark.parametrize(
    ("loss", "target"),
    [
        (Logistic(), lambda signal: signal > 0),
        (Huber(2), lambda signal: signal),
        (Multinomial(), lambda signal: np.digitize(signal, [-1, 1])),
        (Cox(), lambda signal: np.column_stack([np.exp(-signal), signal < 3])),
    ],
    ids=["logistic", "huber", "multinomial", "cox"],
)
def test_descent_follows_a_column_that_differs_from_a_total_by_its_rounding(loss, target):
    X, error, signal = with_a_rounded_total()
    y = target(signal)
    fit = (loss + 1e-10 * L1()).fit(X, y, solver="descent")
    assert fit.status == "optimal" and [each.solver for each in fit.attempts] == ["descent"]
    # These columns span the same fitted values, and are far from dependent.
    least = loss.fit(np.column_stack([X[:, :5], error]), y).objective
    penalty = 1e-10 * np.abs(fit.coef).sum()
    assert least <= fit.objective - penalty + 1e-5 and fit.objective <= least + 1.01 * penalty


def test_a_light_ridge_term_is_not_taken_for_rounding_error():
    """School scores with their means and centred copies, in units that span a factor of 1e6."""
    X, y = CensusCase("Multinomial", "mlmRev/bdf", ("denomina",), ()).read()
    fit = (Multinomial() + ElasticNet(0.05, 0.025)).fit(X, y, time_limit=30)
    assert fit.status == "optimal" and fit.gap < 1e-9 * fit.objective
    f = fit.decision_function(X)
    loss = np.sum(logsumexp(f, axis=1) - f[np.arange(len(y)), y.astype(int)])
    penalty = 0.05 * np.abs(fit.coef).sum() + 0.025 * np.sum(fit.coef**2)
    assert fit.objective == pytest.approx(loss + penalty, rel=1e-9)


@pytest.mark.parametrize("power", [1.1, 1.5, 1.9])
@pytest.mark.parametrize("noise", [1e-4, 1e-6])
def test_the_bound_of_a_nearly_exact_tweedie_fit_keeps_its_digits(power, noise):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 3))
    logs = 9 + X @ [0.3, 0.2, 0.0] + noise * rng.standard_normal(200)
    fit = Tweedie(power).fit(X, np.exp(logs))
    # To second order, the loss is weighted least squares in the logs.
    roots = np.exp(logs * (2 - power) / 2)
    squares = np.linalg.lstsq(roots[:, None] * np.column_stack([X, np.ones(200)]), roots * logs)[1]
    assert fit.status == "optimal" and fit.objective == pytest.approx(squares[0] / 2, rel=1e-3)
    assert fit._solution.bound <= fit._solution.value + fit._solution.rounding


@pytest.mark.parametrize("digits", [6, 9, 15])
def test_cv_follows_an_identity_down_to_its_rounding(digits):
    X, _ = accounts()
    y = np.round(X[:, :3] @ [1.0, 1.0, -1 / 3], digits)
    cv = LASSO.cv(X, y)
    assert cv.best.status == "optimal" and cv.mean.min() < max(100.0**-digits, 1e-15)


def test_cv_goes_on_towards_a_distant_end_that_rounding_has_set():
    X, _ = shares(10, 80)
    rng = np.random.default_rng(0)
    X = np.column_stack([X, 1e6 * rng.standard_normal(80), 1e-3 * rng.standard_normal(80)])
    y = 1e-6 * X[:, 5] + 1e3 * X[:, 6] + 0.01 * rng.standard_normal(80)
    with pytest.warns(UserWarning, match="last proven knot"):
        LASSO.path(X, y)
    cv = LASSO.cv(X, y)
    assert cv.mean.min() < 2e-4 and cv.best.coef[6] == pytest.approx(1e3, rel=0.01)


def wide_and_dense(n=30, p=1200):
    """Each column is a noisy measure of y. That noise shrinks enough, so ridge adds only bias."""
    rng = np.random.default_rng(0)
    factors = rng.standard_normal((n, 5))
    return factors @ rng.standard_normal((5, p)) + rng.standard_normal((n, p)), factors[:, 0]


@pytest.mark.parametrize("weight", [1e-9, 1e-12])
def test_wide_ridge_near_an_exact_fit_needs_no_further_solver(weight, monkeypatch):
    X, y = wide_and_dense()
    monkeypatch.setattr(polish, "minimize", None)
    fit = (Squared() + weight * L2()).fit(X, y)
    X, y = X - X.mean(axis=0), y - y.mean()
    optimum = weight * y @ np.linalg.lstsq(X @ X.T + weight * np.eye(len(y)), y, rcond=1e-12)[0]
    assert fit.status == "optimal"
    assert fit.objective - fit.gap == pytest.approx(optimum, rel=1e-9, abs=0)


def test_cv_of_wide_ridge_chooses_zero_where_its_error_falls_all_the_way():
    X, y = wide_and_dense()
    cv = (Squared() + lam * L2()).cv(X, y)
    assert np.all(np.diff(cv.mean) < 0)
    assert (cv.best.lam, cv.best.status) == (0.0, "optimal")
    shortest = np.linalg.lstsq(X - X.mean(axis=0), y - y.mean(), rcond=1e-10)[0]
    np.testing.assert_allclose(cv.best.coef, shortest, atol=1e-12)


def test_least_squares_on_powers_of_the_year_has_the_digits_of_orthogonal_columns():
    rng = np.random.default_rng(0)
    years = np.linspace(1990, 2020, 150)
    y, weight = rng.standard_normal(150), rng.uniform(0.5, 4, 150)
    X = years[:, None] ** [1, 2, 3]
    expected = np.polynomial.Legendre.fit(years, y, 3, w=np.sqrt(weight))(years)
    fit = Squared().fit(X, y, sample_weight=weight)
    np.testing.assert_allclose(fit.predict(X), expected, rtol=0, atol=1e-8)
