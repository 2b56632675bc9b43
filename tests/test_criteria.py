"""Criteria on paths. Degrees of freedom are checked against their definition."""

import warnings
from itertools import product

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from sklearn.linear_model import LassoLarsIC

import lossreg as lr
from lossreg import L1, L2, Squared, lam
from lossreg.errors import AccuracyWarning
from lossreg.results.freedom import DegreesOfFreedom

LASSO, RIDGE = Squared() + lam * L1(), Squared() + lam * L2()


def draw(n=30, p=6):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p)) * rng.uniform(0.5, 3, p) + 1
    return X, X[:, :3] @ [1.0, -0.5, 0.3] + rng.standard_normal(n)


def freedom(fit):
    problem = fit._problem
    theta = problem.from_user(fit.coef, fit.intercept)
    return DegreesOfFreedom(problem, np.arange(problem.size))(theta, fit.lam)


@pytest.mark.parametrize("shape", [(14, 6), (6, 12)])
@pytest.mark.parametrize(
    "make",
    [
        lambda p: LASSO,
        lambda p: RIDGE,
        lambda p: Squared() + lam * L2(weights={0: 0, 1: 5}),
        lambda p: Squared() + lam * lr.ElasticNet(),
        lambda p: Squared() + lam * lr.Linf() + L2(),
        lambda p: Squared() + 9 * lam * lr.Linf(weights=np.arange(1, p + 1) / p),
        lambda p: Squared() + lam * lr.GroupLasso(np.arange(p) // 2),
        lambda p: RIDGE.subject_to(lr.Bounds(0, 0.5)),
        lambda p: LASSO.subject_to(lr.Linear(np.ones(p), upper=-1)),
        lambda p: lr.Absolute() + lam * L1(),
        lambda p: lr.Quantile(0.3) + lam * L2(),
        lambda p: lr.Poisson() + lam * L2(),
    ],
)
def test_the_degrees_of_freedom_are_the_divergence_of_the_fit(make, shape):
    (X, y), objective, step = draw(*shape), make(shape[1]), 1e-4
    y, weight = np.abs(y) + 0.1, np.linspace(0.5, 2.1, len(y))

    def fit(y):
        return objective.fit(X, y, lam=2, sample_weight=weight, standardize=True, tol=1e-12)

    here = fit(y)
    moves = [fit(y + step * unit).predict(X) - here.predict(X) for unit in np.eye(len(y))]
    assert freedom(here) == pytest.approx(np.trace(moves) / step, abs=5e-3)


def test_dependent_columns_count_once(monkeypatch):
    X, y = draw()
    for limit in (4000, 0):
        monkeypatch.setattr("lossreg.results.freedom._SHARED_LIMIT", limit)
        fit = (Squared() + lam * lr.Linf()).fit(np.hstack([X, X]), y, lam=0)
        problem = (LASSO)._problem(sp.csc_array(np.hstack([X, X])), y, None, True, False)
        assert DegreesOfFreedom(problem, np.arange(13))(np.ones(13), 1.0) == 7 == freedom(fit)


def test_cp_on_the_lasso_is_scikit_learns_aic(diabetes):
    X, y = diabetes
    np.testing.assert_allclose(LASSO.path(X, y).select("cp").coef, LassoLarsIC().fit(X, y).coef_)
    assert len(lr.lar(X, y).select("cp").selected) == 7  # As in Efron et al. (2004).


@pytest.mark.parametrize("criterion", ["aic", "bic"])
def test_a_logistic_path_is_scored_by_its_likelihood(criterion):
    X, y = draw(80)
    path, model = (lr.Logistic() + lam * L1()).path(X, y > 1), sm.Logit(y > 1, sm.add_constant(X))
    charge = {"aic": 2, "bic": np.log(80)}[criterion]
    scores = [
        -2 * model.loglike(np.append(level, coef)) + charge * np.count_nonzero(coef)
        for level, coef in zip(path.intercepts, path.coefs, strict=True)
    ]
    assert path.select(criterion).lam == path.lambdas[np.argmin(scores)]


def test_ridge_is_searched_over_every_lam_with_the_trace_of_its_smoother():
    X, y = draw()
    centred = X - X.mean(axis=0)

    def bic(value):
        smoother = centred @ np.linalg.solve(centred.T @ centred + value * np.eye(6), centred.T)
        return 30 * np.log(np.var(y - smoother @ y)) + np.log(30) * np.trace(smoother)

    chosen = RIDGE.path(X, y).select("bic").lam
    assert bic(chosen) <= min(map(bic, np.geomspace(1e-3, 1e3, 3000))) + 1e-10
    assert RIDGE.path(X, y, lam_min=2 * chosen).select("bic").lam == 2 * chosen


def test_the_path_of_a_cross_validation_gives_the_choice_of_a_whole_path():
    (X, y), objective = draw(60, 25), lr.Poisson() + lam * L1()
    y = np.random.default_rng(0).poisson(20 * np.exp(np.sin(9 * y)))  # The columns explain nothing.
    chosen = objective.cv(X, y, cv=3).path.select("aic")
    assert chosen.lam == pytest.approx(objective.path(X, y).select("aic").lam)


def test_the_l0_path_agrees_with_best_subset(diabetes):
    by_path = (Squared() + lam * lr.L0()).path(*diabetes).select("bic")
    assert by_path.selected == lr.best_subset(*diabetes).select("bic").selected


def test_what_a_criterion_cannot_do_is_said():
    X, y = draw()
    for objective, criterion, message in [
        (LASSO, "gcv", "none of"),
        (lr.Huber() + lam * L1(), "aic", "not a likelihood"),
        (RIDGE.subject_to(L1() <= 1), "aic", "degrees of freedom"),
    ]:
        with pytest.raises(ValueError, match=message):
            objective.path(X, y, lambdas=[1]).select(criterion)
    wide = LASSO.path(*draw(20, 50))
    with pytest.warns(AccuracyWarning, match="nearly exact"):
        wide.select("bic")
    assert 0 in wide.select("aicc").selected


@pytest.mark.parametrize("criterion", ["aic", "aicc", "bic", "ebic", "cp", "adjusted_r2"])
def test_relative_weights_are_scaled_to_sum_to_the_rows(criterion):
    (X, y), survey = draw(60, 10), np.random.default_rng(1).integers(500, 1500, 60)
    survey[:3] = 0
    scaled = LASSO.path(X, y, sample_weight=57 * survey / survey.sum()).select(criterion)
    for form, unit in product([np.asarray, da.from_array], [1, 1e-6]):
        path = LASSO.path(form(X), y, sample_weight=unit * survey)
        chosen = path.select(criterion, weights="relative")
        np.testing.assert_allclose(chosen.coef, scaled.coef, atol=1e-9)


@pytest.mark.parametrize("loss", [lr.Logistic(), lr.Cox("breslow")], ids=repr)
def test_counts_are_repeated_rows_and_a_choice_that_hangs_on_the_reading_warns(loss):
    (X, y), counts = draw(60, 8), np.random.default_rng(1).integers(20, 40, 60)
    y = y > 1 if loss.classification else np.c_[np.exp(-y / 2), np.arange(60) % 4 > 0]
    objective, lambdas = loss.mean() + lam * L1(), np.geomspace(0.5, 1e-3, 12)
    path = objective.path(X, y, sample_weight=counts, lambdas=lambdas)
    repeated = objective.path(X.repeat(counts, 0), y.repeat(counts, 0), lambdas=lambdas)
    scaled = objective.path(X, y, sample_weight=counts / counts.mean(), lambdas=lambdas)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*still falls")
        as_counts, as_relative = (path.select("bic", weights=x).lam for x in ("counts", "relative"))
        assert repeated.select("bic").lam == as_counts < as_relative == scaled.select("bic").lam
    with pytest.warns(AccuracyWarning) as caught:
        assert path.select("bic").lam == as_counts
    assert any("weights='relative'" in str(each.message) for each in caught)


def test_weights_that_change_no_choice_are_not_warned_of():
    X, y = draw(60, 3)
    path = LASSO.path(X, y, sample_weight=np.linspace(500, 1500, 60))
    assert path.select("bic").selected == [0, 1, 2]
    with pytest.raises(ValueError, match="'counts' or 'relative'"):
        path.select("bic", weights=np.ones(60))
