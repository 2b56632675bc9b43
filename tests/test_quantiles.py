"""Quantile with a list, against the same quantiles fitted apart."""

import io
import sqlite3
from contextlib import closing

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.metrics import d2_pinball_score, mean_pinball_loss

import lossreg as lr
from lossreg import L1, Quantile, lam

TAUS = [0.1, 0.5, 0.9]


def widening(seed=0, n=91, p=4):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 2, (n, p))
    return X, 100 + 2 * X[:, 0] + (0.2 + X[:, 1]) * rng.normal(size=n)


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_penalty_that_splits_gives_the_fits_apart(convert, fit_intercept):
    X, y = widening()
    weight = np.random.default_rng(0).uniform(0.5, 2, len(y))
    options = {"sample_weight": weight, "offset": X[:, 2], "fit_intercept": fit_intercept}
    fit = (Quantile(TAUS) + 2 * L1()).fit(convert(X), y, **options)
    apart = [(Quantile(tau) + 2 * L1()).fit(X, y, **options) for tau in TAUS]
    assert fit.status == "optimal" and fit.solver == "lagrangian"
    assert_allclose(fit.objective, sum(each.objective for each in apart), 1e-8)
    assert_allclose(fit.coef.T, [each.coef for each in apart], atol=1e-6)
    known = np.sort([each.predict(X, offset=X[:, 2]) for each in apart], axis=0).T
    assert_allclose(fit.predict(X, offset=X[:, 2]), known, atol=1e-5)


@pytest.mark.parametrize(
    "objective",
    [
        Quantile(TAUS) + 3 * lr.GroupLasso(),
        Quantile(TAUS).mean() + 0.01 * lr.ElasticNet(),
        Quantile(TAUS) + L1().of(lr.Differences()),
        Quantile(TAUS).subject_to(lr.Bounds(lower=0), L1() <= 4),
        (Quantile(TAUS) + lr.L2()).expand(lr.Spline(0, df=4)).subject_to(lr.Monotone(0)),
    ],
    ids=repr,
)
def test_it_composes_and_a_backend_agrees(objective):
    fit = objective.fit(*widening(1))
    assert fit.status == "optimal" and fit.cross_check().ok


def test_predictions_never_cross_also_after_saving_and_in_sql():
    X, y = widening(2)
    fit = Quantile([0.3, 0.4, 0.5, 0.6]).fit(X, y)
    new = np.random.default_rng(0).uniform(-3, 5, (200, 4))
    assert np.any(np.diff(fit.decision_function(new)) < 0)
    file = io.StringIO()
    fit.save(file)
    for model in [fit, lr.load(io.StringIO(file.getvalue()))]:
        assert np.array_equal(model.predict(new), np.sort(fit.decision_function(new)))
    with closing(sqlite3.connect(":memory:")) as database:
        pd.DataFrame(new).add_prefix("x").to_sql("t", database)
        rows = database.execute(f"SELECT {', '.join(fit.model.to_sql('sqlite'))} FROM t").fetchall()
    assert_allclose(rows, fit.predict(new), 1e-12)


@pytest.mark.parametrize("far", [None, 1e15])
def test_cv_scores_the_sorted_predictions_and_a_fill_value_costs_no_digits(far):
    X, y = widening(3)
    y[0] = 1000
    fold = np.arange(len(y)) % 3
    errors = []
    for k in range(3):
        fit = (Quantile(TAUS) + 0.1 * L1()).fit(
            X, y, sample_weight=(fold != k) / np.mean(fold != k)
        )
        pairs = zip(TAUS, fit.predict(X[fold == k]).T, strict=True)
        errors.append(sum(mean_pinball_loss(y[fold == k], own, alpha=tau) for tau, own in pairs))
    near = (Quantile(TAUS) + 0.1 * L1()).fit(X, y)
    y[0] = far or y[0]
    cv = (Quantile(TAUS) + lam * L1()).cv(X, y, cv=fold, lambdas=[0.1])
    assert_allclose(cv.mean, np.mean(errors) + sum(TAUS) * (y[0] - 1000) / 31 / 3, 1e-7)
    assert_allclose(cv.best.coef, near.coef, atol=1e-6)


@pytest.mark.parametrize("errors", ["model", "robust"])
def test_each_quantile_has_the_errors_that_it_has_alone(errors):
    X, y = widening(4, 201, 2)
    summary = Quantile(TAUS).fit(X, y).summary(errors=errors)
    table = summary.to_frame()
    for tau in TAUS:
        alone = Quantile(tau).fit(X, y).summary(errors=errors).to_frame()
        own = np.array(table["output"]) == str(tau)
        assert_allclose(np.array(table["std_error"])[own], alone["std_error"], 1e-5)
    assert summary.cov[0, 1] > 0  # The intercepts of two quantiles move together.


def test_a_path_selects_columns_for_all_quantiles_and_the_regressor_scores_it():
    X, y = widening(5, 150)
    model = lr.LossRegressor(
        Quantile(TAUS) + lam * lr.GroupLasso(), lam="bic", lambdas=[30, 8, 4, 0]
    )
    predicted = model.fit(X, y).predict(X)
    assert {0, 1} <= set(model.fit_.selected) and predicted.shape == (150, 3)
    assert set(np.count_nonzero(model.coef_, axis=0)) <= {0, 3}
    shares = [d2_pinball_score(y, predicted[:, k], alpha=tau) for k, tau in enumerate(TAUS)]
    assert_allclose(model.score(X, y), np.mean(shares))
    losses = [mean_pinball_loss(y, predicted[:, k], alpha=tau) for k, tau in enumerate(TAUS)]
    assert_allclose(model.fit_.score(X, y), sum(losses))


def test_the_expression_has_a_column_for_each_quantile():
    X, y = widening(6, 30)
    coef = cp.Variable((4, 3))
    value = cp.Problem(cp.Minimize(cp.sum(Quantile(TAUS).expr(y, X @ coef)))).solve()
    assert_allclose(value, Quantile(TAUS).fit(X, y, fit_intercept=False).objective, 1e-6)


def test_bad_quantiles_are_named():
    with pytest.raises(ValueError, match="between 0 and 1, not 90, as entry 1 is"):
        Quantile([0.1, 90])
    for taus in [[], [0.9, 0.1], [0.5, 0.5]]:
        with pytest.raises(ValueError, match="increasing list"):
            Quantile(taus)
    assert Quantile([0.3]) == Quantile(0.3) and repr(Quantile(TAUS)) == f"Quantile(tau={TAUS})"
    X, y = widening()
    with pytest.raises(ValueError, match="one-dimensional"):
        Quantile(TAUS).fit(X, np.column_stack([y, y, y]))


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(
    "rest",
    [
        lambda loss: loss + lam * L1(weights=[1, 0, 2, 1]),
        lambda loss: loss + lam * lr.L2() + L1(),
        lambda loss: (loss + lam * lr.ElasticNet()).subject_to(lr.Bounds(-0.1, [1, 2, 3, 4])),
        lambda loss: loss + lam * L1().of(lr.Differences()) + lr.L2().of(lr.Differences(2)),
        lambda loss: (loss + lam * L1()).subject_to(lr.Linear([1, 1, 1, 0], 1, 2)),
        lambda loss: (loss + lam * L1()).expand(lr.Bands(1, 4)).subject_to(lr.Monotone(1)),
    ],
)
def test_a_path_that_splits_has_the_optima_of_a_backend(convert, fit_intercept, rest):
    X, y = widening()
    y = y.round()  # Many rows then sit on their kinks at once.
    y[0] = 1e20
    options = {"offset": X[:, 2], "fit_intercept": fit_intercept, "standardize": True}
    path = rest(Quantile(TAUS)).path(convert(X), y, lambdas=[9, 6, 4, 0], **options)
    assert path.cross_check().ok
    for k, each in enumerate(path.lambdas):
        fit = path.at(each)
        assert fit.status == "optimal"
        assert_allclose(fit.coef, path.coefs[k], atol=1e-9)


def test_a_path_that_splits_starts_at_the_null_model_and_counts_columns_once():
    X, y = widening()
    path = (Quantile(TAUS) + lam * L1()).path(X, y, max_size=2)
    sizes = path.coefs.any(axis=2).sum(axis=1)
    assert sizes[0] == 0 and sizes[1] > 0 and sizes.max() == 2
    with pytest.warns(UserWarning) as caught:
        short = (Quantile(TAUS) + lam * L1()).path(X, y, lambdas=[9, 6, 4], time_limit=1e-9)
    assert len(short.lambdas) == 1 and any("time limit" in str(each.message) for each in caught)
