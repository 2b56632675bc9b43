"""Agreement with other libraries, by the tables in the docs, and with R's figures."""

import json
import re

import numpy as np
import pytest
from formulas import noisy_data
from r_conversions import ANSWERS, calls, table, values_for
from sklearn import linear_model, svm
from sklearn.datasets import load_breast_cancer

import lossreg as lr

TABLE = table("scikit-learn")


def test_the_table_covers_the_estimators():
    names = {"Lasso", "Ridge", "ElasticNet", "LogisticRegression", "SVC", "QuantileRegressor"}
    assert names <= {theirs.split("(")[0] for theirs, _ in TABLE}


@pytest.mark.parametrize(("theirs", "ours"), TABLE)
def test_the_documented_objective_reproduces_scikit_learn(theirs, ours):
    X, y = noisy_data(3, n=80)
    values = {"alpha": 0.13, "r": 0.4, "C": 0.7, "tau": 0.3, "K": 2}
    estimator = eval(theirs, {**vars(linear_model), "SVC": svm.SVC}, values)
    wanted = {"tol": 1e-12, "max_iter": 10**6} | (
        {"solver": "saga"} if "Logistic" in theirs else {}
    )
    estimator.set_params(**{k: v for k, v in wanted.items() if k in estimator.get_params()})
    objective = eval(ours, vars(lr), values)
    if hasattr(estimator, "decision_function"):
        y = np.digitize(y, [0, 2]) if "Multinomial" in ours else np.where(y > 1, "high", "low")
    y = np.column_stack([y, y**2]) if "MultiTask" in theirs else y
    y = np.exp(y / 3) if re.match("Poisson|Gamma|Tweedie", ours) else y
    fit = objective.fit(X, y)
    estimator.fit(X, y)
    np.testing.assert_allclose(fit.coef, np.squeeze(estimator.coef_.T), atol=2e-5)
    np.testing.assert_allclose(fit.intercept, estimator.intercept_, atol=2e-5)
    if fit.classes is not None:
        assert np.array_equal(fit.predict(X), estimator.predict(X))
    if "Logistic" in theirs:
        np.testing.assert_allclose(fit.predict_proba(X), estimator.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("call", list(json.loads(ANSWERS.read_text()))[1:])
def test_the_documented_call_reproduces_the_stored_answer(call):
    rows, answers = calls(), json.loads(ANSWERS.read_text())
    assert {"credit", *rows} == set(answers)
    values = values_for(call)
    fit = eval(rows[call], {"np": np, **vars(lr)}, values)
    if not call.startswith("lars"):
        options = {
            "standardize": call.startswith("glmnet"),
            "fit_intercept": not re.search("genlasso|cox", call),
            "offset": values["o"] if "offset" in call else None,
        }
        fit = fit.fit(values["X"], values["y"], tol=1e-13, **options)
    np.testing.assert_allclose(np.append(fit.intercept, fit.coef), answers[call], rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "trace"),
    [
        ("lasso", (lr.Squared() + lr.lam * lr.L1()).path),
        ("lar", lr.lar),
        ("stagewise", lr.stagewise),
    ],
)
def test_paths_equal_those_of_lars(diabetes, r_figures, name, trace):
    path = trace(*diabetes)
    np.testing.assert_allclose(path.lambdas, r_figures[name]["lambdas"], rtol=0, atol=1e-9)
    np.testing.assert_allclose(path.coefs, r_figures[name]["coefs"], rtol=0, atol=1e-9)
    assert np.array_equal(path.coefs == 0, np.array(r_figures[name]["coefs"]) == 0)


@pytest.mark.parametrize("solver", ["homotopy", "HIGHS"])
def test_quantile_regression_equals_quantreg(diabetes, r_figures, solver):
    for tau, optimum in zip(*r_figures["quantile"].values(), strict=True):
        assert lr.Quantile(tau).fit(*diabetes, solver=solver).objective == pytest.approx(
            optimum, rel=1e-11
        )


def test_logistic_regression_equals_glmnet(r_figures):
    X, y = load_breast_cancer(return_X_y=True)
    figures = r_figures["logistic"]
    path = (lr.Logistic() + lr.lam * lr.L1()).path(
        X, y, lambdas=figures["lambdas"], standardize=True
    )
    np.testing.assert_allclose(path.coefs * X.std(axis=0), figures["coefs"], atol=1e-4)
    np.testing.assert_allclose(
        path.intercepts + path.coefs @ X.mean(axis=0), figures["intercepts"], atol=1e-4
    )
