"""Least squares with ``lam * L2().of(D)``, against its normal equations."""

import numpy as np
import pytest
import scipy.sparse as sp
from grids import assert_grid_is_optimal
from sklearn.model_selection import KFold, LeaveOneOut

from benchmarks import cliffs
from lossreg import L1, L2, Bounds, Differences, Squared, lam
from lossreg.solvers import ridge
from lossreg.solvers.choice import Chooser

P = 12
FIRST, SECOND = (np.diff(np.eye(P), order, axis=0) for order in (1, 2))
CYCLE = np.eye(P) - np.roll(np.eye(P), 1, axis=1)
SOME = np.arange(P) < 3

# Each penalty, with the A for which it is |A coef|**2.
PENALTIES = {
    "second": (L2().of(Differences(2)), SECOND),
    "dependent rows": (L2().of(CYCLE), CYCLE),
    "some columns": (L2().of(FIRST[4:8]), FIRST[4:8]),
    "sum": (4 * L2().of(SECOND) + L2().of(FIRST), np.vstack([2 * SECOND, FIRST])),
    "with ridge": (
        L2().of(SECOND[1:]) + L2(weights=9.0 * SOME),
        np.vstack([SECOND[1:], 3 * np.diag(SOME)]),
    ),
}


def draw(seed, n):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, P)) * 10 ** rng.uniform(-1, 1, P) + 2
    X[:, 6] = 5.0  # Only the penalty decides its coefficient.
    return X, X @ np.sin(np.arange(P) / 2) + 3 * rng.standard_normal(n), rng.uniform(0.5, 2, n)


def solved(X, y, weight, A, value):
    """The coefficients, followed by the intercept."""
    root = np.sqrt(weight)
    rows = root[:, None] * np.column_stack([X, np.ones(len(X))])
    matrix = np.vstack([rows, np.sqrt(value) * np.pad(A, ((0, 0), (0, 1)))])
    return np.linalg.lstsq(matrix, np.append(root * y, np.zeros(len(A))))[0]


def held_out_errors(X, y, weight, A, splits, value):
    errors = []
    for train, test in splits:
        inflated = weight[train] * weight.sum() / weight[train].sum()
        theta = solved(X[train], y[train], inflated, A, value)
        squares = (y[test] - X[test] @ theta[:-1] - theta[-1]) ** 2
        errors.append(np.average(squares, weights=weight[test]))
    return np.mean(errors)


@pytest.mark.parametrize("n", [11, 20, 200])
@pytest.mark.parametrize("name", PENALTIES)
def test_the_path_is_exact_at_every_lam(name, n):
    (penalty, A), (X, y, weight) = PENALTIES[name], draw(n, n)
    path = (Squared() + lam * penalty).path(X, y, sample_weight=weight)
    assert path.exact
    for value in (1e6, 317.0, 0.02):
        fit = path.at(value)
        assert (fit.status, fit.solver) == ("optimal", "homotopy")
        expected = solved(X, y, weight, A, value)
        np.testing.assert_allclose([*fit.coef, fit.intercept], expected, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("splitter", [KFold(4), LeaveOneOut()])
@pytest.mark.parametrize("n", [25, 150])
@pytest.mark.parametrize("name", PENALTIES)
def test_cv_finds_the_least_held_out_error(name, n, splitter):
    (penalty, A), (X, y, weight) = PENALTIES[name], draw(n, n)
    cv = (Squared() + lam * penalty).cv(X, y, cv=splitter, sample_weight=weight)
    splits = list(splitter.split(X))
    best = cv.best.lam
    here, *others = (held_out_errors(X, y, weight, A, splits, best * k) for k in (1, 0.9, 1.1))
    assert cv.mean.min() == pytest.approx(here, rel=1e-7) and here <= min(others) * (1 + 1e-7)


def test_a_wrong_decomposition_is_not_believed(monkeypatch):
    X, y, weight = draw(0, 40)
    shrunk = ridge.shrunk
    monkeypatch.setattr(ridge, "shrunk", lambda *given: 0.99 * shrunk(*given))
    path = (Squared() + lam * L2().of(SECOND)).path(X, y, sample_weight=weight, lambdas=[50, 5])
    expected = [solved(X, y, weight, SECOND, value)[:-1] for value in (50, 5)]
    np.testing.assert_allclose(path.coefs, expected, atol=1e-5)


def test_columns_of_very_different_scales_are_right():
    X, y, _ = draw(1, 60)
    X *= 10.0 ** np.linspace(-5, 5, P)
    path = (Squared() + lam * L2().of(Differences(2))).path(X, y)
    assert path.cross_check().ok


def test_a_limit_on_the_roughness_is_met():
    X, y, weight = draw(2, 60)
    expected = solved(X, y, weight, SECOND, 40.0)[:-1]
    limit = L2().of(SECOND) <= np.sum((SECOND @ expected) ** 2)
    fit = Squared().subject_to(limit).fit(X, y, sample_weight=weight)
    np.testing.assert_allclose(fit.coef, expected, atol=1e-6)


def test_other_terms_and_a_sparse_x_get_a_grid():
    X, y, _ = draw(3, 40)
    smooth = Squared() + lam * L2().of(SECOND)
    paths = [
        smooth.path(sp.csr_array(X), y),
        smooth.subject_to(Bounds(0)).path(X, y),
        (smooth + L1()).path(X, y),
    ]
    assert all(not path.exact and path.cross_check().ok for path in paths)


def test_smoothing_around_a_center_is_exact_too():
    X, y, _ = draw(3, 40)
    path = (Squared() + lam * L2().of(SECOND).around(np.arange(P) ** 2.0)).path(X, y)
    assert path.exact and path.cross_check().ok


@pytest.mark.parametrize("order", [1, 2])
def test_the_grid_of_a_smooth_lasso_starts_where_the_lassos_does(order):
    X, y = cliffs.regression(30, 60)
    path = (Squared() + lam * (L1() + L2().of(Differences(order)))).path(X, y)
    assert path.lambdas[0] == pytest.approx(2 * np.abs((y - y.mean()) @ X).max())
    assert not path.coefs[0].any() and path.coefs[1].any()


@pytest.mark.parametrize("other", [L2(), L2().of(Differences()), L1(weights=np.arange(60) > 2)])
def test_a_grid_starts_where_the_sum_of_its_terms_lets_the_fit_move(other):
    X, y = cliffs.regression(30, 60)
    objective = Squared() + lam * (L2().of(Differences(3)) + other)
    path = objective.path(X, y)
    limit = objective.fit(X, y, lam=1e4 * path.lambdas[0]).predict(X)
    first, last = (np.std(X @ path.coefs[k] - limit) / np.std(y) for k in (0, -1))
    assert first < 0.15 and last > 0.2


@pytest.mark.parametrize("penalty", [L2(), L2().of(Differences(2))], ids=repr)
def test_nearly_dependent_columns_need_no_duality_gap_at_ordinary_values(penalty, monkeypatch):
    """The singular vector of their tiny value is far from orthogonal to the free columns."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((60, 8))
    X[:, 7] = X[:, 0] - X[:, 1] + 1e-13 * rng.standard_normal(60)
    y = X @ np.arange(8) + rng.standard_normal(60)
    forced = np.column_stack([y + rng.standard_normal(60), X])
    objective = Squared() + lam * penalty.of(np.eye(9)[1:])
    lambdas = np.geomspace(1e3, 1e-2, 20)
    with monkeypatch.context() as patch:
        patch.delattr(Chooser, "prove")
        path = objective.path(forced, y, lambdas=lambdas)
    assert_grid_is_optimal(path, every=4)
