"""Ridge on wide data, which is solved in the span of the rows, against the columns themselves."""

import numpy as np
import pytest
from formulas import target_for
from grids import assert_grid_is_optimal

import lossreg as lr
from lossreg import L2, lam
from lossreg.clock import NO_LIMIT
from lossreg.solvers.row_space import row_space
from lossreg.svd import thin_svd

N, P = 24, 70
LOSSES = [lr.Logistic(), lr.Huber(), lr.Poisson(), lr.Hinge(), lr.Multinomial(), lr.Cox()]


def wide_data(loss, flaw=None):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((N, P)) + rng.standard_normal((N, 1))
    y = X[:, :10].sum(axis=1) / 5 + rng.standard_normal(N)
    if flaw == "repeats":
        X[1], X[:, 5], X[:, 3], X[:, 40] = X[0], X[:, 4], 0.0, 7.0
    if flaw == "scales":
        X *= np.geomspace(1e-2, 1e2, P)
    if loss == lr.Multinomial():
        return X, np.digitize(y, np.quantile(y, [1 / 3, 2 / 3]))
    if loss == lr.Cox():
        return X, np.column_stack([np.exp(-y), np.arange(N) % 4 > 0])
    return X, target_for(loss, y)


@pytest.mark.parametrize("flaw", [None, "repeats", "scales"])
@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_each_point_is_that_of_a_fit_on_all_columns(loss, flaw):
    X, y = wide_data(loss, flaw)
    weights = np.where(np.arange(P) == 30, 0, 1 + np.arange(P) % 4)
    objective = loss + lam * (L2() if flaw else L2(weights=weights))
    options = {"sample_weight": 0.5 + np.arange(N) % 3, "standardize": flaw == "repeats"}
    path = objective.path(X, y, **options)
    assert row_space(path._problem, NO_LIMIT).problem.size < path._problem.size / 2
    value, points = path._problem.value, path._curve.points
    for k in np.flatnonzero(points.lambdas > 0)[::17]:
        at = points.lambdas[k]
        fit = objective.fit(X, y, lam=at, **options)
        assert fit.status == "optimal"
        assert value(points.theta(k), at) == pytest.approx(fit._solution.value, rel=2e-8)
    if flaw == "repeats":
        assert not path.coefs[:, [3, 40]].any()


@pytest.mark.parametrize("loss", [lr.Logistic(), lr.Multinomial()], ids=repr)
def test_cv_has_the_grid_and_the_errors_of_the_columns_themselves(loss, monkeypatch):
    X, y = wide_data(loss)
    cv = (loss + lam * L2()).cv(X, y, cv=3)
    monkeypatch.setattr("lossreg.solvers.choice.row_space", lambda *_: None)
    plain = (loss + lam * L2()).cv(X, y, cv=3)
    np.testing.assert_allclose(cv.lambdas, plain.lambdas, rtol=1e-9)
    np.testing.assert_allclose(cv.mean, plain.mean, rtol=1e-4)
    assert len(cv.lambdas) > 51 and cv.best.status == "optimal"


def test_several_responses_have_the_paths_that_each_has_alone():
    X, y = wide_data(lr.Squared())
    responses, ridge = np.column_stack([y, np.roll(y, 1)]), lr.Squared() + lam * L2()
    path = ridge.path(X, responses)
    assert row_space(path._problem, NO_LIMIT) is not None
    for k, alone in enumerate(responses.T):
        expected = ridge.path(X, alone).coefs_at(path.lambdas)
        np.testing.assert_allclose(path.coefs[..., k], expected, atol=1e-6)


def test_a_point_keeps_its_value_in_the_new_variables():
    path = (lr.Multinomial() + lam * L2()).path(*wide_data(lr.Multinomial()))
    theta, at = path._curve.points.theta(50), path.lambdas[50]
    change = row_space(path._problem, NO_LIMIT)
    expected = path._problem.value(theta, at)
    assert change.problem.value(change.to_t(theta), at) == pytest.approx(expected, rel=1e-12)


def test_a_column_that_would_drown_the_others_keeps_its_own_variables():
    X, y = wide_data(lr.Logistic())
    X[:, 0] *= 1e13
    path = (lr.Logistic() + lam * L2()).path(X, y, lambdas=[10, 3, 1])
    assert_grid_is_optimal(path)


def test_an_unpenalized_column_that_separates_the_classes_is_named():
    X, y = wide_data(lr.Logistic())
    X[:, 60] = y
    with pytest.raises(ValueError, match=r"no minimizer.*\(60\)"):
        (lr.Logistic() + lam * L2(weights=np.arange(P) != 60)).path(X, y, lambdas=[2, 1])


@pytest.mark.parametrize("least", [1.0, 1e-2, 1e-4, 1e-9])
def test_the_decomposition_keeps_small_singular_values(least):
    rng = np.random.default_rng(1)
    left, right = (np.linalg.qr(rng.standard_normal((size, 9)))[0] for size in (12, 50))
    expected = np.geomspace(1, least, 9)
    matrix = left * expected @ right.T
    left, values, right = thin_svd(matrix)
    np.testing.assert_allclose(values, expected, rtol=1e-11, atol=1e-15)
    np.testing.assert_allclose(left * values @ right, matrix, atol=1e-14)
    np.testing.assert_allclose(right @ right.T, np.eye(9), atol=1e-11)
