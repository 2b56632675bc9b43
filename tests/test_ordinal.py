"""Ordinal(), against statsmodels, Logistic() and its own definition."""

import io
import pickle
import sqlite3
from contextlib import closing

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.metrics import log_loss
from statsmodels.miscmodels.ordinal_model import OrderedModel

import lossreg as lr
from lossreg import L1, Logistic, Ordinal, lam

LEVELS = ["none", "mild", "severe", "fatal"]


def graded(seed=0, n=120, p=4):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) * np.resize([1, 2, 0.5], p) + 1
    return X, np.digitize(X[:, 0] - X[:, 1] / 2 + rng.logistic(size=n), [-0.7, 0.5, 1.8])


def named(y):
    return pd.Series(pd.Categorical.from_codes(y, LEVELS, ordered=True))


def chances(thresholds, f):
    return np.diff(expit(thresholds - f[:, None]), prepend=0.0, append=1.0)


def test_it_agrees_with_statsmodels():
    X, y = graded()
    offset = np.cos(np.arange(len(y)))
    model = OrderedModel(y, X, offset=offset, distr="logit")
    known = model.fit(method="bfgs", disp=False, gtol=1e-8)
    fit = Ordinal().fit(X, named(y), offset=offset, tol=1e-13)
    assert fit.status == "optimal" and fit.intercept == 0 and fit.classes.tolist() == LEVELS
    assert_allclose(fit.coef, known.params[:4], atol=1e-6)
    assert_allclose(fit.thresholds, model.transform_threshold_params(known.params)[1:-1], atol=1e-6)
    assert_allclose(fit.objective, -known.llf, 1e-10)
    assert_allclose(fit.predict_proba(X, offset=offset), known.predict(), atol=1e-6)
    assert fit.predict(X, offset=offset).tolist() == [LEVELS[k] for k in known.predict().argmax(1)]


def test_the_summary_has_the_thresholds_and_their_errors():
    X, y = graded(1)
    model = OrderedModel(y, X, distr="logit")
    known = model.fit(method="bfgs", disp=False, gtol=1e-8)
    # statsmodels has the first threshold, and then the logs of their distances.
    jacobian = np.zeros((7, 7))
    jacobian[:3, 4:] = np.tril(np.tile([1, *np.exp(known.params[5:])], (3, 1)))
    jacobian[3:, :4] = np.eye(4)
    fit = Ordinal().fit(X, named(y), tol=1e-13)
    summary = fit.summary()
    assert list(summary.to_frame()["term"])[:4] == [
        "none|mild",
        "mild|severe",
        "severe|fatal",
        "x0",
    ]
    assert_allclose(summary.cov, jacobian @ known.cov_params() @ jacobian.T, 1e-3, 1e-6)
    clusters = np.arange(len(y)) // 3
    sums = pd.DataFrame(model.score_obs(known.params)).groupby(clusters).sum().to_numpy()
    influences = sums @ known.cov_params() @ jacobian.T
    factor = 40 / 39 * 119 / 113
    assert_allclose(
        fit.summary(clusters=clusters).cov, factor * influences.T @ influences, 1e-3, 1e-5
    )


def test_two_levels_are_logistic_regression():
    X, y = graded(2)
    y, weight = y > 1, 1 + np.arange(len(y)) % 3
    ours, theirs = (
        (loss + lam * L1()).cv(X, y, sample_weight=weight) for loss in (Ordinal(), Logistic())
    )
    count = min(len(ours.mean), len(theirs.mean))
    assert_allclose(ours.mean[:count], theirs.mean[:count], 1e-6)
    assert_allclose(ours.best.coef, theirs.best.coef, atol=1e-6)
    assert_allclose(ours.best.thresholds, [-theirs.best.intercept], atol=1e-6)
    assert_allclose(ours.best.predict_proba(X), theirs.best.predict_proba(X), atol=1e-6)
    for criterion in ["aicc", "ebic"]:
        chosen = (each.path.select(criterion, weights="counts").lam for each in (ours, theirs))
        assert_allclose(*chosen)
    errors = (each.best.summary().to_frame()["std_error"] for each in (ours, theirs))
    assert_allclose(*errors, 1e-5)


@pytest.mark.parametrize("convert", [np.asarray, sp.csc_array])
@pytest.mark.parametrize(
    "objective",
    [
        Ordinal() + 3 * L1(),
        Ordinal().mean() + 0.02 * lr.GroupLasso([0, 0, 1, 1]) + 0.01 * lr.L2(),
        Ordinal() + 2 * L1().of(lr.Differences()),
        Ordinal() + lr.SortedL1([4, 3, 2, 1]),
        Ordinal().subject_to(lr.Bounds(lower=0), lr.Linf() <= 0.5),
        (Ordinal() + lr.L2()).expand(lr.Bands(0, 4)).subject_to(lr.Monotone(0)),
    ],
    ids=repr,
)
def test_it_composes_and_a_backend_agrees(objective, convert):
    X, y = graded(3, 70)
    weight = np.random.default_rng(0).uniform(0.5, 2, len(y))
    fit = objective.fit(convert(X * (X > 0.8)), y, sample_weight=weight, offset=X[:, 2] + 50)
    assert fit.status == "optimal" and fit.cross_check().ok and np.all(np.diff(fit.thresholds) > 0)


def test_the_expression_is_the_documented_loss():
    X, y = graded(4, 50)
    coef = cp.Variable(4)
    program = cp.Problem(cp.Minimize(Ordinal().expr(y, X @ coef)))
    program.solve("CLARABEL")
    fit = Ordinal().fit(X, y)
    own = chances(fit.thresholds, X @ fit.coef)[np.arange(len(y)), y]
    assert_allclose([program.value, fit.objective], -np.log(own).sum(), 1e-6)


@pytest.mark.parametrize("scoring", [None, "misclassification", "neg_mean_absolute_error"])
def test_cv_scores_each_fold_with_its_own_thresholds(scoring):
    X, y = graded(5)
    fold = np.arange(len(y)) % 3
    errors = []
    for k in range(3):
        fit = (Ordinal() + 2 * L1()).fit(X, y, sample_weight=1.5 * (fold != k))
        table, own = chances(fit.thresholds, X[fold == k] @ fit.coef), y[fold == k]
        by_name = {
            None: -np.log(table[np.arange(len(own)), own]),
            "misclassification": table.argmax(axis=1) != own,
            "neg_mean_absolute_error": np.abs(table.argmax(axis=1) - own),
        }
        errors.append(by_name[scoring].mean())
    cv = (Ordinal() + lam * L1()).cv(X, y, cv=fold, lambdas=[2], scoring=scoring)
    assert_allclose(cv.mean, np.mean(errors), 1e-6)


@pytest.mark.parametrize("rare", [-1, 1.5, 4])
def test_a_level_that_a_fold_lacks_is_survived(rare):
    X, y = graded(6)
    y = y.astype(float)
    y[0] = rare
    cv = (Ordinal() + lam * L1()).cv(X, y)
    assert np.isfinite(cv.mean).all() and cv.best.predict_proba(X).shape == (len(y), 5)
    assert "in 10 folds" in repr(cv) and {0, 1} <= set(cv.best.selected)
    without = Ordinal().fit(X, y, sample_weight=y != rare)
    table = without.predict_proba(X)
    assert not table[:, without.classes == rare].any()
    assert_allclose(table[:, without.classes != rare], Ordinal().fit(X[1:], y[1:]).predict_proba(X))
    file = io.StringIO()
    without.save(file)
    assert np.array_equal(lr.load(io.StringIO(file.getvalue())).predict_proba(X), table)


def test_a_far_row_and_a_rare_level_cost_no_proof():
    X, y = graded(7)
    X[y.argmax(), 0] = 1e5
    weight = np.where(y == 2, 1e-6, 1.0)
    fit = Ordinal().fit(X, y, sample_weight=weight)
    others = Ordinal().fit(X, y, sample_weight=weight * (X[:, 0] < 1e5))
    assert fit.status == "optimal"
    assert_allclose(fit.coef, others.coef, atol=1e-4)


def test_wide_data_searches_and_saving():
    X, y = graded(8, 80, 500)
    path = (Ordinal() + lam * L1()).path(X, named(y))
    assert path.at(path.lambdas[-1]).status == "optimal" and not path.coefs[0].any()
    assert {0, 1} == set(lr.forward_stepwise(X[:, :6], y, loss=Ordinal()).at(2).selected)
    fit = (Ordinal() + 4 * lr.L0()).fit(
        X[:, :6], pl.Series(named(y).tolist(), dtype=pl.Enum(LEVELS))
    )
    assert fit.selected == [0, 1] and "(threshold):mild|severe" in repr(fit)
    assert list(fit.to_frame()["coef"][:3]) == fit.thresholds.tolist()
    file = io.StringIO()
    fit.save(file)
    for model in [lr.load(io.StringIO(file.getvalue())), pickle.loads(pickle.dumps(fit))]:
        assert np.array_equal(model.predict_proba(X[:, :6]), fit.predict_proba(X[:, :6]))
        assert np.array_equal(model.predict(X[:, :6]), fit.predict(X[:, :6]))


def test_the_classifier_keeps_the_order_and_sorts_its_columns():
    X, y = graded(9)
    model = lr.LossClassifier(Ordinal() + lam * L1(), lam=1.0).fit(X, named(y))
    fit = (Ordinal() + L1()).fit(X, y)
    assert model.classes_.tolist() == sorted(LEVELS)
    assert_allclose(log_loss(named(y), model.predict_proba(X)), log_loss(y, fit.predict_proba(X)))
    assert np.array_equal(model.classes_[model.decision_function(X).argmax(1)], model.predict(X))
    assert model.score(X, named(y)) == np.mean(fit.predict(X) == y)


def test_bad_input_names_its_cause():
    X, y = graded()
    for text in [np.array(LEVELS)[y], named(y).cat.as_unordered(), pl.Series(named(y).tolist())]:
        with pytest.raises(ValueError, match=r"labels with an order, but y holds text.* in row 0"):
            Ordinal().fit(X, text)
    with pytest.raises(ValueError, match="looks continuous"):
        Ordinal().fit(X, X[:, 0])
    with pytest.raises(ValueError, match="only one level"):
        Ordinal().fit(X, y, sample_weight=y == 1)
    with pytest.raises(ValueError, match=r"levels are separable by unpenalized columns \(.*4"):
        Ordinal().fit(np.column_stack([X, y == 3]), y)
    with pytest.raises(ValueError, match="levels are separable"):
        Ordinal().fit(np.arange(12)[:, None], np.arange(12) // 4)


def test_new_rows_debiasing_and_sql():
    X, y = graded(10, 160)
    X = pd.DataFrame(X, columns=list("abcd"))
    objective = Ordinal() + lam * L1()
    fit = objective.fit(X[:80], named(y[:80]), lam=6)
    own = fit.predict_proba(X[80:])[np.arange(80), y[80:]]
    assert_allclose(fit.score(X[80:], named(y[80:])), -np.log(own).mean())
    refit, known = fit.refit(X[80:], named(y[80:])), Ordinal().fit(X[80:][fit.selected], y[80:])
    assert_allclose(refit.summary().cov, known.summary().cov, 1e-4)
    assert_allclose(fit.summary().to_frame()["refit"][:3], fit.refit().thresholds)
    debiased = objective.debiased(X, y, of="a", cv=3).to_frame()
    assert_allclose(debiased["coef"], Ordinal().fit(X, y).coef[0], 0.1)
    with closing(sqlite3.connect(":memory:")) as database:
        X.to_sql("t", database)
        rows = database.execute(f"SELECT {', '.join(fit.model.to_sql('sqlite'))} FROM t").fetchall()
    assert_allclose(rows, fit.predict_proba(X), 1e-10)
