"""Differences of a categorical's levels, and refits that keep what a penalty has tied."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold

import lossreg as lr
from lossreg import L1, Differences, Squared, lam

RNG = np.random.default_rng(0)
NAMES = [f"band {k}" for k in range(1, 13)]
BAND = RNG.choice(12, 300, p=np.arange(3, 15) / 102)
X = pd.DataFrame(
    {
        "band": pd.Categorical.from_codes(BAND, NAMES, ordered=True),
        "u": 50 * RNG.standard_normal(300),
        "size": pd.Categorical.from_codes(np.arange(300) % 3, ["S", "M", "L"]),
        "v": RNG.standard_normal(300),
    }
)
Y = 2.0 * (BAND >= 4) - (BAND >= 9) + X["v"].to_numpy() + 0.5 * RNG.standard_normal(300)
STEPS = L1().of(Differences(over="band"))
LOSSES = {
    Squared(): Y,
    lr.Absolute(): Y,
    lr.Poisson(): np.exp(Y / 2).round(),
    lr.Cox(): np.column_stack([np.exp(-Y), np.arange(300) % 4 > 0]),
}


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_standardizing_leaves_the_differences_of_levels_alone(loss):
    plain, standardized = (
        (loss + 15 * STEPS).fit(X, LOSSES[loss], standardize=flag) for flag in (False, True)
    )
    assert standardized.objective == pytest.approx(plain.objective)
    assert len(set(standardized.coef[:11])) == len(set(plain.coef[:11])) < 8


def test_other_penalties_beside_the_differences_are_still_standardized():
    objective = Squared() + lam * (STEPS + L1())
    fit = objective.path(X, Y, standardize=True).at(30)
    columns = fit.model.design_matrix(X).to_numpy()
    steps = np.abs(np.diff(fit.coef[:11], prepend=0)).sum()
    penalty = steps + columns.std(axis=0) @ np.abs(fit.coef)
    assert fit.objective == pytest.approx(np.sum((Y - fit.predict(X)) ** 2) + 30 * penalty)
    assert fit.status == "optimal" and fit.cross_check().ok
    limited = Squared().subject_to(STEPS <= 2).fit(X, Y, standardize=True)
    assert np.abs(np.diff(limited.coef[:11], prepend=0)).sum() == pytest.approx(2)


@pytest.mark.parametrize("over", [None, ["size", "u", "band", "v"]])
def test_each_categorical_is_its_own_chain(over):
    fit = (Squared() + 9 * L1().of(Differences(over=over))).fit(X, Y)
    band, u, size, v = np.split(fit.coef, [11, 12, 14])
    steps = np.concatenate([np.diff(band, prepend=0), np.diff(size, prepend=0), v - u])
    assert fit.objective == pytest.approx(np.sum((Y - fit.predict(X)) ** 2) + 9 * abs(steps).sum())


def test_levels_need_an_order():
    text = X["band"].astype(str)
    for frame in [
        pd.DataFrame({"band": text}),
        pd.DataFrame({"band": text.astype("category")}),
        pd.DataFrame({"band": pd.Categorical(np.array(["low", "mid", "high"])[BAND % 3])}),
        pl.DataFrame({"band": pl.Series(text.tolist(), dtype=pl.Categorical)}),
    ]:
        for over in ["band", None]:
            with pytest.raises(ValueError, match=r"order of the levels.*ordered=True"):
                (Squared() + L1().of(Differences(over=over))).fit(frame, Y)
    right = (Squared() + 20 * STEPS).fit(X[["band"]], Y).coef
    for frame in [
        pl.DataFrame({"band": pl.Series(text.tolist(), dtype=pl.Enum(NAMES))}),
        pd.DataFrame({"band": pd.Categorical(text, NAMES)}),
        pd.DataFrame({"band": pd.Categorical(BAND)}),
        pd.DataFrame({"band": pd.Categorical(np.array(list("ABCDEFGHIJKL"))[BAND])}),
    ]:
        assert_allclose((Squared() + 20 * STEPS).fit(frame, Y).coef, right)


def merged_columns(fit, columns):
    """A column for each size that the coefficients have, and the map back to them."""
    sizes = np.unique(np.abs(fit.coef[fit.coef != 0]))
    spread = (np.abs(fit.coef)[:, None] == sizes) * np.sign(fit.coef)[:, None]
    return columns @ spread, spread


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
@pytest.mark.parametrize("is_limit", [False, True])
def test_a_refit_is_the_fit_to_the_merged_levels(loss, is_limit):
    y = LOSSES[loss]
    objective = loss.subject_to(STEPS <= 1) if is_limit else loss + 15 * STEPS
    fit = objective.fit(X, y, standardize=True)
    merged, spread = merged_columns(fit, fit.model.design_matrix(X).to_numpy())
    refit, right = fit.refit(), loss.fit(merged, y)
    assert refit.status == "optimal" and refit.objective == pytest.approx(right.objective)
    assert len(set(refit.coef)) == len(set(fit.coef)) < 13
    assert_allclose(refit.coef, spread @ right.coef, atol=1e-5)
    used = np.flatnonzero(fit.coef)
    for errors in ["model", "robust"]:
        cov = right.summary(errors=errors).cov[-len(right.coef) :, -len(right.coef) :]
        for each in (fit, refit):
            found = each.summary(errors=errors).cov[-len(used) :, -len(used) :]
            assert_allclose(found, spread[used] @ cov @ spread[used].T, rtol=1e-3, atol=1e-9)


@pytest.mark.parametrize("penalty", [60 * lr.SortedL1([9, 4, 2, 1]), 400 * lr.Linf()], ids=repr)
def test_a_refit_keeps_clusters_of_one_size(penalty):
    columns = np.random.default_rng(1).standard_normal((300, 4))
    y = columns @ [3, -3, 2.9, 0.5] + np.sin(np.arange(300))
    fit = (Squared() + penalty).fit(columns, y)
    merged, spread = merged_columns(fit, columns)
    assert merged.shape[1] < np.count_nonzero(fit.coef)
    assert_allclose(fit.refit().coef, spread @ Squared().fit(merged, y).coef)
    assert fit.refit().coef[0] == -fit.refit().coef[1]


def test_the_refit_of_a_trend_keeps_its_knots_where_columns_outnumber_rows():
    times = np.arange(40)
    y, seen = np.abs(times - 15) + np.sin(times), times % 4 != 2
    trend = Squared() + 60 * L1().of(Differences(order=2))
    fit = trend.fit(np.eye(40)[seen], y[seen], fit_intercept=False)
    knots = 1 + np.flatnonzero(np.abs(np.diff(fit.coef, 2)) > 1e-9)
    basis = np.column_stack([np.ones(40), times, np.maximum(times[:, None] - knots, 0)])
    right = sm.OLS(y[seen], basis[seen]).fit().get_prediction(basis)
    table = fit.summary().to_frame()
    assert_allclose(table.refit, right.predicted_mean)
    assert_allclose(table.std_error, right.se_mean)


def test_relaxed_cv_scores_refits_on_the_face():
    objective, folds, lambdas = Squared().mean() + lam * STEPS, KFold(3), [0.3, 0.1]
    cv = objective.cv(X, Y, cv=folds, lambdas=lambdas, relaxed=True)
    for value, mean in zip(lambdas, cv.mean, strict=True):
        errors = []
        for train, test in folds.split(X):
            refit = objective.fit(X.iloc[train], Y[train], lam=value).refit()
            errors.append(np.mean((Y[test] - refit.predict(X.iloc[test])) ** 2))
        assert mean == pytest.approx(np.mean(errors))
    assert len(set(cv.best.coef[:11])) < 6
