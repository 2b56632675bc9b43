"""Summaries against statsmodels, relaxed cv against refits, and stability by simulation."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from sklearn.model_selection import KFold

import lossreg as lr
from lossreg import L1, Logistic, Squared, lam

LASSO = Squared() + lam * L1()


def draw(seed=0, n=120, p=4):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    y = X[:, 0] - X[:, 1] + rng.standard_normal(n)
    return X * np.resize([1, 30, 0.01], p) + 2, y


def glm(family):
    return lambda y, X: sm.GLM(y, X, family()).fit(tol=1e-13)


def quantile(tau):
    return lambda y, X: sm.QuantReg(y, X).fit(tau, max_iter=10**4, p_tol=1e-10)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    ("loss", "target", "peer", "rtol"),
    [
        (Squared().mean(), lambda y: 1e3 * y, lambda y, X: sm.OLS(y, X).fit(), 1e-8),
        (3 * Logistic(), lambda y: 1.0 * (y > 0), glm(sm.families.Binomial), 1e-6),
        (lr.Poisson(), lambda y: np.exp(y / 2).round(), glm(sm.families.Poisson), 1e-6),
        (lr.Absolute(), lambda y: y, quantile(0.5), 1e-4),
    ],
    ids=["Squared", "Logistic", "Poisson", "Absolute"],
)
def test_standard_errors_are_those_of_statsmodels(loss, target, peer, rtol, intercept):
    (X, y), counts = draw(), 1 + np.arange(120) % 3 // 2
    y, rows = target(y), np.repeat(np.arange(120), counts)
    fit = loss.fit(X, y, sample_weight=counts, fit_intercept=intercept)
    table = fit.summary(errors="counts").to_frame()
    right = peer(y[rows], sm.add_constant(X[rows]) if intercept else X[rows])
    assert list(table)[:6] == ["term", "coef", "standardized", "refit", "std_error", "p_value"]
    np.testing.assert_allclose(table["refit"], right.params, rtol=min(rtol, 1e-4))
    np.testing.assert_allclose(table["std_error"], right.bse, rtol=rtol)
    np.testing.assert_allclose(np.log(table["p_value"]), np.log(right.pvalues), rtol=3 * rtol)
    np.testing.assert_allclose(table["standardized"][-4:], fit.coef * X[rows].std(axis=0))


def test_the_errors_of_another_quantile_are_those_of_statsmodels():
    """It puts each exactly fitted row on the side that rounding gives, so the rows are many."""
    X, y = draw(n=2000, p=2)
    right = quantile(0.3)(y, sm.add_constant(X))
    errors = lr.Quantile(0.3).fit(X, y).summary().to_frame()["std_error"]
    np.testing.assert_allclose(errors, right.bse, rtol=0.01)


def test_the_deviance_loss_has_half_the_logistic_errors_and_r_squared_is_right():
    X, y = draw()
    half, whole = (
        each.fit(X, y > 0).summary().to_frame() for each in (lr.BinomialDeviance(), Logistic())
    )
    np.testing.assert_allclose(2 * half["std_error"], whole["std_error"], rtol=1e-6)
    right = sm.OLS(y, sm.add_constant(X)).fit()
    assert f"loss {right.ssr:.6g}, R-squared {right.rsquared:.4f}" in repr(
        Squared().fit(X, y).summary()
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda X, y: (Squared() + 60 * lr.GroupLasso()).fit(X, y, standardize=True),
        lambda X, y: (Squared() + 60 * lr.GroupLasso()).fit(X, y, standardize=True).refit(),
        lambda X, y: lr.best_subset(X, y).at(2),
        lr.stepwise,
    ],
)
def test_after_a_selection_by_other_than_the_lasso_there_are_no_p_values(make):
    X, y = draw()
    summary = make(X, y).summary()
    table, right = summary.to_frame(), sm.OLS(y, sm.add_constant(X[:, :2])).fit()
    assert list(table["term"]) == ["intercept", "x0", "x1"] and "p_value" not in table
    np.testing.assert_allclose(table[["refit", "std_error"]].T, [right.params, right.bse])
    assert "ignore the selection" in repr(summary)


def test_what_the_data_do_not_determine_is_blank():
    X, y = draw()
    twins = (Squared() + lr.L2()).fit(np.c_[X, X[:, 0]], y)
    assert twins.refit().coef[[0, 4]].sum() == pytest.approx(Squared().fit(X, y).coef[0])
    assert list(twins.summary().to_frame()["std_error"].isna()) == [0, 1, 0, 0, 0, 1]
    separated = (Logistic() + L1()).fit(X, X[:, 0] > 2).summary()
    assert separated.to_frame()["refit"].isna().all() and "no minimizer" in repr(separated)
    assert list((lr.Hinge() + L1()).fit(X, y > 0).summary().to_frame()) == [
        "term",
        "coef",
        "standardized",
    ]


def test_every_term_is_shown_and_names_stay_text():
    X, y = draw(p=30)
    frame = pd.DataFrame(X, columns=[f"<b>${k}$</b>" for k in range(30)])
    stability = LASSO.stability(frame, y, subsamples=4)
    for shown in (Squared().fit(frame, y).summary(), stability):
        assert "<b>" not in shown._repr_html_() and "&lt;b&gt;$1$" in shown._repr_html_()
    assert repr(Squared().fit(frame, y).summary()).count("<b>") == 30
    ax = stability.plot(Figure().subplots())
    assert sorted(bar.get_width() for bar in ax.patches) == sorted(stability.frequency)
    assert all(r"\$" in label.get_text() for label in ax.get_yticklabels())


@pytest.mark.parametrize("loss", [Squared(), lr.Absolute(), lr.Poisson()], ids=repr)
def test_relaxed_cv_scores_and_returns_refits(loss):
    (X, y), objective, folds = draw(1, 60, 5), loss + lam * L1(), KFold(3)
    y, table = np.exp(y / 2), []
    cv = objective.cv(X, y, cv=folds, relaxed=True, standardize=True)
    for train, test in folds.split(X):
        path = objective.path(X[train], y[train], sample_weight=np.full(40, 1.5), standardize=True)
        fitted = [path.at(value).refit().decision_function(X[test]) for value in cv.lambdas[3::20]]
        table.append([loss.expr(y[test], f).value.mean() for f in fitted])
    np.testing.assert_allclose(cv.mean[3::20], np.mean(table, axis=0), rtol=1e-6)
    used = cv.path.at(cv.best.lam).selected
    assert cv.best.selected == used and cv.best.lam == cv.lambdas[np.argmin(cv.mean)]
    np.testing.assert_allclose(cv.best.coef[used], loss.fit(X[:, used], y).coef, rtol=1e-5)


def test_relaxed_cv_passes_over_refits_that_separate():
    X, y = draw(2, 40, 12)
    cv = (Logistic() + lam * L1()).cv(X, y > 0, cv=3, relaxed=True, standardize=True)
    assert np.isinf(cv.mean[-1]) and cv.best.status == "optimal" and cv.best.selected


def test_stability_keeps_the_signal_and_its_bound_on_false_selections_holds():
    false = []
    for seed in range(12):
        X, y = draw(seed, 80, 60)
        found = LASSO.stability(X, y, max_size=6, subsamples=20, threshold=0.6, standardize=True)
        assert {0, 1} <= set(found.selected) and found.frequency.sum() == pytest.approx(6)
        false.append(len(found.selected) - 2)
    assert 0 < np.mean(false) <= found.expected_false == pytest.approx(36 / (0.2 * 60))


def test_stability_with_a_classifier_unpenalized_columns_and_bad_arguments():
    X, y = draw(3, 200, 8)
    objective = Logistic() + lam * L1(weights={7: 0})
    found = objective.stability(X, y > 0, max_size=2, subsamples=6, standardize=True)
    assert found.selected == [0, 1] and list(found.to_frame()["selected"]).count(True) == 2
    assert list(np.flatnonzero(found.to_frame()["unpenalized"])) == [7]
    assert "no finding: x7" in repr(found)
    assert (Squared() + lam * lr.L0()).stability(X, y, max_size=2, subsamples=3).selected == [0, 1]
    for options in [{"threshold": 0.5}, {"expected_false": 0}, {"subsamples": 1}, {"max_size": 0}]:
        with pytest.raises(ValueError, match=next(iter(options))):
            LASSO.stability(X, y, **options)
    with pytest.raises(ValueError, match="selects no columns"):
        (Squared() + lam * lr.L2()).stability(X, y)


@pytest.mark.parametrize(("expected_false", "size"), [(1, 3), (4, 6), (0.01, 1)])
def test_the_bound_on_false_selections_sets_the_size(expected_false, size):
    X, y = draw(4, 80, 45)
    found = LASSO.stability(X, y, expected_false=expected_false, subsamples=4, standardize=True)
    assert found.frequency.sum() == pytest.approx(size)
    assert found.expected_false == pytest.approx(size**2 / (0.2 * 45))


def test_stability_counts_a_group_once_with_all_its_levels_and_outputs():
    X, y = draw(5, 200, 10)
    level = np.arange(200) % 5
    table = pd.DataFrame(X).add_prefix("c").assign(kind=pd.Categorical(level))
    targets = [
        (Squared(), np.c_[y + level, y - 2 * level]),
        (lr.Multinomial(), np.digitize(y, [-1, 1])),
    ]
    found = [
        (loss + lam * lr.GroupLasso()).stability(
            table, target, max_size=size, subsamples=4, standardize=True
        )
        for (loss, target), size in zip(targets, [3, 2], strict=True)
    ]
    assert found[0].selected == ["c0", "c1", *(f"kind[{k}]" for k in range(1, 5))]
    assert found[0].expected_false == pytest.approx(9 / (0.2 * 11))
    assert found[1].selected == ["c0", "c1"] and len(found[1].to_frame()) == 14
