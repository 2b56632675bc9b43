"""Folds, searches and estimators on data with rare classes, rare levels and few rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.base import clone
from sklearn.metrics import brier_score_loss, log_loss, make_scorer
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline

import lossreg as lr
from lossreg import L1, Huber, Logistic, LossClassifier, LossRegressor, Squared, lam
from lossreg.errors import AccuracyWarning

LASSO, LOGIT = Squared() + lam * L1(), Logistic() + lam * L1()
GRID = {"lambdas": [3.0, 1.0]}


def draw(seed=0, n=60, p=4):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    return X, X[:, 0] - X[:, 1] + rng.standard_normal(n)


def rare(y, count):
    return np.where(y >= np.sort(y)[-count], "fraud", "fine")


def test_the_default_number_of_folds_is_what_the_data_allow():
    X, y = draw()
    assert LASSO.cv(X, y)._folds == 10 and LASSO.cv(X[:7], y[:7])._folds == 7
    assert LASSO.cv(X, y, groups=np.arange(60) % 3)._folds == 3
    assert LOGIT.cv(X, rare(y, 5), sample_weight=y < y.max(), **GRID)._folds == 4
    assert lr.forward_stepwise(X[:8], y[:8]).cv()._folds == 8
    with pytest.raises(ValueError, match="no row of the class 'fraud'"):
        LOGIT.cv(X, rare(y, 1), cv=KFold(3))
    with pytest.raises(ValueError, match="class 'fraud' has only one row"):
        LOGIT.cv(X, rare(y, 1))
    with pytest.raises(ValueError, match="the class 'c' as True"):
        LossClassifier(cv=KFold(3)).fit(X, ["a", "b"] * 29 + ["c"] * 2)


@pytest.mark.parametrize("form", [list, np.array, pd.Series, pd.Categorical])
def test_fold_labels(form):
    (X, y), labels = draw(), np.array(["x", "y", "z"] * 20)
    pairs = [(np.flatnonzero(labels != k), np.flatnonzero(labels == k)) for k in "xyz"]
    assert np.array_equal(
        LASSO.cv(X, y, cv=form(labels.tolist())).mean, LASSO.cv(X, y, cv=pairs).mean
    )
    with pytest.raises(ValueError, match="fold label for each row, has length 59"):
        LASSO.cv(X, y, cv=form(labels[1:].tolist()))


@pytest.mark.parametrize("loss", [Logistic(), lr.Poisson()], ids=repr)
def test_a_fold_without_a_minimizer_is_left_out(loss):
    X, y = draw()
    X[:, 3], y = np.arange(60) % 10 == 0, 1.0 * (y > 0)
    y[::10], y[20] = 0, 1
    objective, splits = loss + lam * L1(weights={3: 0}), list(KFold(4).split(X))
    with pytest.warns(AccuracyWarning, match="Fold 2 of 4 is left out.*no minimizer"):
        cv = objective.cv(X, y, cv=splits, **GRID)
    others = objective.cv(X, y, cv=splits[:1] + splits[2:], **GRID)
    assert np.array_equal([cv.mean, cv.se], [others.mean, others.se])


def test_scores_on_held_out_rows_of_one_class():
    X, y = draw()
    y, weight, splits = rare(y, 4), 1.0 + np.arange(60) % 3, list(KFold(10).split(X))
    options = {"cv": splits, "sample_weight": weight, **GRID}
    for name, metric in [("neg_log_loss", log_loss), ("neg_brier_score", brier_score_loss)]:

        def by_hand(model, X, y, sample_weight, metric=metric):
            y, chance = (
                np.append(y == "fraud", [0, 1]),
                np.append(model.predict_proba(X)[:, 1], [0.5] * 2),
            )
            return -metric(y, chance, sample_weight=np.append(sample_weight, [0, 0]))

        quick, right = (LOGIT.cv(X, y, scoring=each, **options) for each in (name, by_hand))
        np.testing.assert_allclose(quick.mean, right.mean)
    mixed = sum("fraud" in y[test] for _, test in splits)
    for scoring in ["roc_auc", make_scorer(log_loss, response_method="predict_proba")]:
        with pytest.warns(AccuracyWarning, match="of 10 are left out.*the class 'f"):
            assert LOGIT.cv(X, y, scoring=scoring, **options)._folds == mixed


@pytest.mark.parametrize("scoring", ["neg_max_error", lambda m, X, y: -abs(m.predict(X) - y).max()])
def test_a_scorer_that_takes_no_weights(scoring):
    with pytest.warns(AccuracyWarning, match="takes no sample_weight"):
        assert LASSO.cv(
            *draw(), cv=3, sample_weight=1 + np.arange(60) % 3, scoring=scoring, **GRID
        ).best


@pytest.mark.parametrize("search", [lr.forward_stepwise, lr.backward_stepwise, lr.best_subset])
@pytest.mark.parametrize("loss", [Logistic(), lr.Poisson()], ids=repr)
def test_a_search_goes_on_without_a_column_that_separates(search, loss):
    X, y = draw(n=100)
    y = 1.0 * (np.random.default_rng(1).random(100) < expit(y))
    frame = pd.DataFrame(X, columns=list("abcd"))
    leaky = frame.assign(leak=np.where((y == 0) & (np.arange(100) < 60), "yes", "no"))
    with pytest.warns(AccuracyWarning, match="leaves out column 'leak'"):
        found = search(leaky, y, loss=loss)
    right = search(frame, y, loss=loss)
    for size in range(5):
        np.testing.assert_allclose(found.at(size).coef, [*right.at(size).coef, 0], atol=1e-5)


@pytest.mark.parametrize("make", [LossRegressor, LossClassifier, lr.SubsetSelector])
def test_an_estimator_without_its_data_is_small_and_predicts_the_same(make):
    X, y = draw(n=5000)
    y = np.digitize(y, [-1, 1])
    whole, small = (make(cv=2, keep_data=keeps).fit(X, y) for keeps in (True, False))
    assert len(text := pickle.dumps(small)) < 4000 and whole.fit_ is not None
    method = "transform" if make is lr.SubsetSelector else "predict"
    assert np.array_equal(getattr(pickle.loads(text), method)(X), getattr(whole, method)(X))
    with pytest.raises(AttributeError, match="keep_data=False"):
        _ = whole.set_params(keep_data=False).fit(X, y).cv_


@pytest.mark.parametrize("class_weight", ["balanced", {"fraud": 4.0}])
def test_class_weights_multiply_the_sample_weights(class_weight):
    (X, y), weight = draw(), 1.0 + np.arange(60) % 2
    y = rare(y, 12)
    factors = {k: weight.sum() / 2 / weight[y == k].sum() for k in ("fine", "fraud")}
    factors = factors if class_weight == "balanced" else {"fine": 1, "fraud": 4}
    model = LossClassifier(lam=1, class_weight=class_weight).fit(X, y, weight)
    right = LOGIT.fit(X, y, lam=1, sample_weight=weight * [factors[k] for k in y])
    np.testing.assert_allclose(model.coef_[0], right.coef)
    with pytest.raises(ValueError, match="class_weight has 'frau'"):
        LossClassifier(class_weight={"frau": 2}).fit(X, y)


def test_importances_are_the_spread_of_each_columns_part():
    X, y = draw()
    frame = pd.DataFrame(
        {"a": 100 * X[:, 0], "g": np.array(list("pqr"))[np.digitize(X[:, 1], [-1, 1])]}
    )
    model = LossRegressor(lam=0.1, unseen="baseline").fit(frame, y)
    parts = [model.predict(frame.assign(g="new")), model.predict(frame.assign(a=0.0))]
    np.testing.assert_allclose(model.importances_, np.std(parts, axis=1))


def test_the_arguments_of_terms_are_nested_parameters():
    objective = (Huber().mean() + lam * lr.ElasticNet() + L1()).subject_to(lr.Bounds(0))
    pipeline = make_pipeline(LossRegressor(objective))
    changed = clone(pipeline).set_params(
        lossregressor__objective__delta=3, lossregressor__objective__l2=2
    )
    right = (Huber(3).mean() + lam * lr.ElasticNet(l2=2) + L1()).subject_to(lr.Bounds(0))
    assert changed[0].objective == right and pipeline[0].get_params()["objective__delta"] == 1
    for name, message in [("weights", "More than one term"), ("tau", "No term")]:
        with pytest.raises(ValueError, match=message):
            pipeline[0].set_params(**{f"objective__{name}": 1})


def test_score_refuses_a_shuffled_index():
    X, y = pd.DataFrame(draw()[0]), pd.Series(draw()[1] > 0)
    for model in (LossRegressor(lam=1), LossClassifier(lam=1)):
        with pytest.raises(ValueError, match="same index labels"):
            model.fit(X, y).score(X, y[::-1])
