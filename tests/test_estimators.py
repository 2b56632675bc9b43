"""The estimators keep scikit-learn's contract, and give the answers of the calls beneath them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import Lasso, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import lossreg as lr
from lossreg import L1, L2, LossClassifier, LossRegressor, Squared, SubsetSelector, lam

LASSO = Squared() + lam * L1()
# scikit-learn's own remark on some checks' data, in which y is noise.
NOTHING_SELECTED = pytest.mark.filterwarnings("ignore:No features were selected")


@NOTHING_SELECTED
@parametrize_with_checks(
    [LossRegressor(cv=3), LossClassifier(cv=2, lambdas=[3.0, 0.3]), SubsetSelector(cv=3)]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.long
@NOTHING_SELECTED
@parametrize_with_checks([LossRegressor(), LossClassifier(), SubsetSelector()])
def test_scikit_learns_checks_with_every_default(estimator, check):
    check(estimator)


def test_each_way_to_set_lam(diabetes):
    cv, X = LASSO.cv(*diabetes), diabetes[0]
    fits = {"cv": cv.best, "one_se": cv.one_se, "bic": cv.path.select("bic"), 50: cv.path.at(50)}
    for rule, fit in fits.items():
        model = LossRegressor(lam=rule).fit(*diabetes)
        assert model.lam_ == fit.lam and model.fit_.selected == fit.selected
        np.testing.assert_allclose(model.predict(X), fit.predict(X))
    assert list(model.feature_names_in_) == list(X) and model.cv_ is None
    peer = Lasso(0.1, tol=1e-12).fit(*diabetes)
    unused = LossRegressor(Squared().mean() / 2 + 0.1 * L1(), lam="unused").fit(*diabetes)
    np.testing.assert_allclose(unused.coef_, peer.coef_, atol=1e-6)


def test_one_against_the_rest_is_scikit_learns():
    data = load_iris()
    X, y = data.data, data.target_names[data.target]
    model = LossClassifier(lr.Logistic() + lam / 2 * L2(), 1.0, tol=1e-13).fit(sp.csr_array(X), y)
    peer = OneVsRestClassifier(LogisticRegression(solver="newton-cholesky", tol=1e-12)).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X), peer.predict_proba(X), atol=1e-6)
    assert (model.predict(X) == peer.predict(X)).all() and model.coef_.shape == (3, 4)
    machine = LossClassifier(lr.Hinge() + lam * L2(), cv=3).fit(X, y)
    assert not hasattr(machine, "predict_proba") and machine.score(X, y) > 0.9


def test_the_default_folds_fit_a_rare_class_and_few_groups():
    X = np.random.default_rng(0).standard_normal((30, 2))
    assert LossClassifier(lambdas=[1]).fit(X, np.arange(30) < 3).cv_[0]._folds == 3
    assert LossRegressor().fit(X, X[:, 0], groups=np.arange(30) % 4).cv_._folds == 4


def test_in_a_pipeline_and_a_grid_of_whole_objectives(diabetes):
    objectives = [lr.Huber(delta).mean() + lam * L1() for delta in (1e-3, 100)]
    pipeline = make_pipeline(StandardScaler(), SubsetSelector(4), LossRegressor())
    grid = {"lossregressor__objective": objectives, "lossregressor__lam": [0.1, 1e3]}
    search = GridSearchCV(pipeline.set_output(transform="pandas"), grid, cv=3).fit(*diabetes)
    assert list(search.best_params_.values()) == [0.1, objectives[1]]
    assert search.best_estimator_[-1].fit_.selected == ["bmi", "bp", "s1", "s5"]
    assert clone(search.best_estimator_[-1]).objective == objectives[1]


def test_select_from_model(diabetes):
    X, y = diabetes
    selector = SelectFromModel(LossRegressor(lam=700), threshold=1e-12)
    assert list(selector.fit(X, y).get_feature_names_out()) == ["bmi", "bp", "s5"]
    assert selector.fit_transform(sp.csr_matrix(X), y).shape == (442, 3)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_categorical_is_selected_whole(library):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.standard_normal((60, 3)), columns=list("abc"))
    X.insert(1, "site", pd.Categorical(rng.choice(list("pqr"), 60)))
    y = 4.0 * (X["site"] == "r") + 2 * X["c"] + 0.1 * rng.standard_normal(60)
    X, y = (X, y) if library == "pandas" else (pl.from_pandas(X), pl.from_pandas(y))
    for size, search in [("one_se", "forward"), ("bic", "backward"), (3, "best")]:
        selector = SubsetSelector(size, search=search, keep=["a"]).set_output(transform=library)
        assert list(selector.fit_transform(X, y).columns) == ["a", "site", "c"]
    assert make_pipeline(selector, LossRegressor()).fit(X, y).score(X, y) > 0.99


def test_a_selector_takes_a_classification_loss(diabetes):
    X, y = diabetes
    selector = SubsetSelector(loss=lr.Logistic(), max_size=2, cv=2)
    assert list(selector.fit(X, np.where(y > 140, "b", "a")).get_feature_names_out()) == [
        "bmi",
        "s5",
    ]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (LossRegressor(lr.Hinge() + L1()), "for LossClassifier"),
        (LossClassifier(LASSO), "for LossRegressor"),
        (LossRegressor("lasso"), "objective must be like"),
        (LossRegressor(lam="min"), "'one_se'"),
        (LossRegressor(lam=-1), "non-negative"),
        (SubsetSelector(0.5), "non-negative integer"),
        (SubsetSelector(search="both"), "'forward'"),
    ],
)
def test_bad_parameters_are_named(model, message, diabetes):
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(*diabetes)


def test_an_index_in_another_order_is_refused(diabetes):
    with pytest.raises(ValueError, match="different orders"):
        LossClassifier().fit(diabetes[0], diabetes[1][::-1] > 100)
