"""Cox's target as people hold it, and the intercept that centres its risks."""

import io
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.model_selection import cross_val_score

import lossreg as lr
from lossreg import L1, Cox, lam

RNG = np.random.default_rng(0)
X = RNG.standard_normal((90, 3))
DAYS = np.floor(8 * RNG.exponential(np.exp(0.5 * X[:, 1] - 0.8 * X[:, 0])))
EVENT = RNG.random(90) < 0.7
Y = np.column_stack([DAYS, EVENT])
DURATIONS = [timedelta(days=days) for days in DAYS]
LASSO = Cox() + lam * L1()


@pytest.mark.parametrize(
    "y",
    [
        Y[:, ::-1],
        pd.DataFrame({"event": 1 * EVENT, "time": DAYS}),
        pd.DataFrame({"time": DURATIONS, "event": EVENT}),
        pl.DataFrame({"event": 1 * EVENT, "time": DURATIONS}),
        list(zip(DURATIONS, EVENT, strict=True)),
    ],
    ids=lambda y: type(y).__name__,
)
def test_the_columns_may_come_in_either_order_and_times_as_durations(y):
    fit, right = Cox().fit(X, y), Cox().fit(X, Y)
    assert_allclose(fit.coef, right.coef)
    weeks = [timedelta(weeks=1), timedelta(weeks=2)]
    assert_allclose(fit.survival(X, weeks), right.survival(X, [7, 14]))
    regressor = lr.LossRegressor(Cox())
    assert regressor.fit(X, y).score(X, y) == regressor.fit(X, Y).score(X, Y)


@pytest.mark.parametrize("ties", ["efron", "breslow"])
@pytest.mark.parametrize("origin", [40, 2000])
def test_times_that_differ_by_rounding_are_tied(ties, origin):
    entry = origin + np.arange(90) / 10
    years = (origin + (np.arange(90) + DAYS) / 10) - (entry + 0.1 - 0.1)
    assert len(set(years)) > len(set(DAYS))
    fit, right = Cox(ties).fit(X, np.column_stack([years, EVENT])), Cox(ties).fit(X, Y)
    assert_allclose(fit.coef, right.coef)
    assert_allclose(fit.survival(X, np.unique(DAYS) / 10), right.survival(X, np.unique(DAYS)))


@pytest.mark.parametrize(
    "times", [1.7e9 + DAYS, 1e-12 * DAYS, 2.0**DAYS], ids=["far", "small", "wide"]
)
def test_times_that_really_differ_are_not_tied(times):
    assert_allclose(Cox().fit(X, np.column_stack([times, EVENT])).coef, Cox().fit(X, Y).coef)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_every_result_measures_risks_from_the_average_row(form):
    columns = np.column_stack([2010 - X[:, 0], X[:, 1] > 0.5, X[:, 2]])
    weight = np.arange(90) % 3 / 2
    means = np.average(columns, 0, weight)
    data = {"X": form(columns), "y": Y, "sample_weight": weight}
    path = LASSO.path(**data, lambdas=[9, 3, 1])
    assert_allclose(path.intercepts, -path.coefs @ means)
    fits = [
        path.at(2),
        path.at(9).refit(),
        path.cv(3).best,
        lr.best_subset(**data, loss=Cox()).at(2),
    ]
    for fit in fits:
        assert fit.intercept == pytest.approx(-fit.coef @ means)
        fit.save(file := io.StringIO())
        model = lr.load(io.StringIO(file.getvalue()))
        assert_allclose(model.predict(columns), np.exp((columns - means) @ fit.coef))
    found = {"lambdas": path.lambdas, "coefs": path.coefs, "intercepts": path.intercepts}
    assert LASSO.cross_check(**data, **found).ok


def test_the_origin_of_a_column_changes_no_curve_and_no_score():
    shifted, regressor = X + np.array([2010, 0, 0]), lr.LossRegressor(Cox())
    assert_allclose(*(cross_val_score(regressor, each, Y, cv=3) for each in (shifted, X)))
    assert_allclose(*(LASSO.cv(each, Y, cv=3, lambdas=[5, 1]).mean for each in (shifted, X)))
    uncentred = Cox().fit(shifted, Y, fit_intercept=False)
    assert uncentred.intercept == 0
    assert_allclose(uncentred.survival(shifted, [3, 9]), Cox().fit(X, Y).survival(X, [3, 9]))
