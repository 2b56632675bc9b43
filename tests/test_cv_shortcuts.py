"""Each way in which cv saves work gives what fitting every fold by the definition gives."""

import tracemalloc
from functools import partial

import cvxpy as cp
import joblib
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import model_selection as ms
from sklearn.linear_model import RidgeCV
from sklearn.metrics import get_scorer

import lossreg as lr
import lossreg.validation.folds
from benchmarks.workloads import Workload
from lossreg import L1, L2, ElasticNet, GroupLasso, Huber, Logistic, Squared, lam
from lossreg.data import design
from lossreg.solvers import ridge
from lossreg.solvers.lagrangian import polish
from lossreg.validation import exact as exact_route
from lossreg.validation.validator import Validator

LASSO, RIDGE = Squared() + lam * L1(), Squared() + lam * L2()
GRID = [3000.0, 100.0, 3.0, 0.1]


def draw(seed, n, p):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) * rng.uniform(0.5, 3, p) + 1
    return X, X[:, :2] @ [1.0, -0.5] + 1.5 * rng.standard_normal(n)


def by_definition(objective, X, y, splits, lambdas, weight, power=2, **options):
    table = []
    for train, test in splits:
        scaled = weight[train] * weight.sum() / weight[train].sum()
        fits = [
            objective.fit(X[train], y[train], lam=value, sample_weight=scaled, tol=1e-12, **options)
            for value in lambdas
        ]
        errors = [np.abs(y[test] - fit.predict(X[test])) ** power for fit in fits]
        table.append(np.average(errors, axis=1, weights=weight[test]))
    return np.mean(table, axis=0), np.std(table, axis=0, ddof=1) / len(table) ** 0.5


def count_calls(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: calls.append(1) or function(*given))
    return calls


def awkward(X):
    """A rare indicator, a constant, a large mean, and a column that is nearly another."""
    X = X.copy()
    X[:, 2], X[:, 3], X[:, 4] = np.arange(len(X)) % 250 == 0, 0.1, X[:, 4] + 1e6
    X[:, 5] = X[:, 0] + 1e-4 * X[:, 5]
    return X


@pytest.mark.parametrize("is_awkward", [False, True])
@pytest.mark.parametrize(
    ("penalty", "splitter", "options"),
    [
        (L1(), ms.KFold(4, shuffle=True, random_state=0), {"standardize": True}),
        (L2(), ms.TimeSeriesSplit(3, gap=3), {"fit_intercept": False}),
        (ElasticNet(1, 1), ms.ShuffleSplit(3, test_size=0.3, random_state=0), {}),
        (GroupLasso([0, 0, 1, 1, 2, 2]), ms.KFold(3), {"standardize": True}),
    ],
    ids=["L1", "L2", "ElasticNet", "GroupLasso"],
)
def test_tall_least_squares_reads_each_row_once(
    penalty, splitter, options, is_awkward, monkeypatch
):
    (X, y), objective = draw(0, 600, 6), Squared() + lam * penalty
    X, weight = awkward(X) if is_awkward else X, np.arange(600) % 4 * 0.7
    if not options.get("fit_intercept", True):
        X[:, 4] -= X[:, 4].mean()
    calls = count_calls(monkeypatch, lossreg.validation.folds, "condensed_part")
    for scoring, power in [(None, 2), ("neg_mean_absolute_error", 1)]:
        given = {"cv": splitter, "sample_weight": weight, "scoring": scoring, "tol": 1e-12}
        cv = objective.cv(X, y, lambdas=[*GRID, 0.0999], **given, **options)
        mean, se = by_definition(objective, X, y, splitter.split(X), GRID, weight, power, **options)
        np.testing.assert_allclose(cv.mean[:-1], mean, rtol=1e-7)
        np.testing.assert_allclose(cv.se[:-1], se, rtol=1e-5)
        assert calls and cv.best.status == "optimal" and cv.best._problem.n == 450


def test_nothing_leaks_through_the_reduced_rows():
    def models(X, y):
        seen = []

        def spy(model, X, y):
            seen.append([model.intercept_, *model.coef_])
            return 0.0

        split = [(np.arange(300), np.arange(300, 400))]
        LASSO.cv(X, y, cv=split, lambdas=GRID, scoring=spy, standardize=True)
        return seen

    X, y = draw(0, 400, 5)
    before = models(X, y)
    X[350], y[351] = 1e4, -1e4
    assert models(X, y) == before and np.count_nonzero(before[-1]) == 6


@pytest.mark.parametrize("objective", [LASSO, RIDGE, Huber(1) + lam * L1()], ids=repr)
def test_two_jobs_give_identical_results_on_tall_data(objective):
    X, y = draw(1, 1500, 5)
    with joblib.parallel_config("threading"):
        one, two = (objective.cv(X, y, cv=4, n_jobs=jobs) for jobs in (1, 2))
    assert np.array_equal(one.lambdas, two.lambdas) and np.array_equal(one.mean, two.mean)


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("shape", [(14, 4), (9, 20), (8, 7)])
@pytest.mark.parametrize("is_plain", [True, False])
def test_ridge_leaves_one_out_with_one_decomposition(layout, shape, is_plain, monkeypatch):
    (X, y), (n, p) = draw(2, *shape), shape
    weight = np.ones(n) if is_plain else 0.5 + np.arange(n) % 3
    objective = RIDGE if is_plain else Squared().mean() + lam * L2(weights=np.arange(p) / 2)
    calls = count_calls(monkeypatch, ridge, "decompose")
    cv = objective.cv(layout(X), y, cv=ms.LeaveOneOut(), sample_weight=weight)
    again = objective.cv(layout(X), y, cv=n, sample_weight=weight, lambdas=cv.lambdas[[0, -1]])
    assert len(calls) == 2
    some = [0, 50, int(np.argmin(cv.mean)), -1]
    mean, se = by_definition(objective, X, y, ms.LeaveOneOut().split(X), cv.lambdas[some], weight)
    np.testing.assert_allclose([cv.mean[some], cv.se[some]], [mean, se], rtol=1e-6)
    np.testing.assert_allclose(again.mean, mean[[0, -1]], rtol=1e-6)


def test_ridge_leave_one_out_is_that_of_ridge_cv_on_many_rows():
    X, y = draw(3, 30_000, 8)
    cv = RIDGE.cv(X, y, cv=len(y))
    peer = RidgeCV(cv.lambdas * (1 - 1 / len(y)), store_cv_results=True).fit(X, y)
    np.testing.assert_allclose(cv.mean, peer.cv_results_.mean(axis=0), rtol=1e-10)


def test_standardized_leave_one_out_scales_each_fold_by_itself():
    X, y = draw(4, 12, 3)
    cv = RIDGE.cv(X, y, cv=12, standardize=True)
    splits, some = ms.LeaveOneOut().split(X), cv.lambdas[::40]
    mean, _ = by_definition(RIDGE, X, y, splits, some, np.ones(12), standardize=True)
    np.testing.assert_allclose(cv.mean[::40], mean, rtol=1e-9)


@pytest.mark.parametrize("scoring", ["roc_auc", "accuracy"])
def test_the_quick_scores_are_scikit_learns_with_ties_and_weights(scoring):
    X, y = draw(5, 90, 3)
    X, y, weight = X.round(), np.where(y > 0.5, "no", "yes"), 1.0 + np.arange(90) % 4
    quick, peer = (
        (Logistic() + lam * L1()).cv(
            X, y, cv=3, lambdas=[*GRID, 0.0999], sample_weight=weight, scoring=each
        )
        for each in (scoring, get_scorer(scoring))
    )
    np.testing.assert_allclose([quick.mean, quick.se], [peer.mean, peer.se], atol=1e-12)
    assert np.ptp(quick.mean) > 0.1


@pytest.mark.parametrize("loss", [Squared(), Huber(1)], ids=repr)
@pytest.mark.parametrize(
    "scoring", ["r2", "neg_mean_absolute_error", "neg_root_mean_squared_error"]
)
def test_the_quick_scores_of_residuals_are_scikit_learns(scoring, loss):
    X, y = draw(5, 90, 3)
    y[:30] = 1.0  # One fold holds out a constant.
    options = {"sample_weight": 1.0 + np.arange(90) % 4, "offset": X[:, 2], "lambdas": [*GRID, 0]}
    quick, peer = (
        (loss + lam * L1()).cv(X, y, cv=ms.KFold(3), scoring=each, **options)
        for each in (scoring, get_scorer(scoring))
    )
    np.testing.assert_allclose([quick.mean, quick.se], [peer.mean, peer.se], rtol=1e-12)


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("folds", [5, 60])
@pytest.mark.parametrize("scale", [1.0, 1e5])
def test_ridge_needs_no_polish_beside_a_sum_that_was_rounded(layout, folds, scale, monkeypatch):
    X, y = draw(6, 60, 12)
    X[:, 4] *= scale
    X[:, -1] = (X[:, 0] + X[:, 1]).astype(np.float32)
    splits = ms.LeaveOneOut() if folds == 60 else ms.KFold(folds)
    polishes = count_calls(monkeypatch, polish, "minimize")
    cv = RIDGE.cv(layout(X), y, cv=splits)
    assert not polishes
    some = [0, int(np.argmin(cv.mean)), -1]
    mean, _ = by_definition(RIDGE, X, y, splits.split(X), cv.lambdas[some], np.ones(60))
    np.testing.assert_allclose(cv.mean[some], mean, rtol=1e-6)
    around = cv.best.lam * np.geomspace(1e-4, 1e4, 9)
    assert (
        mean[1] <= by_definition(RIDGE, X, y, splits.split(X), around, np.ones(60))[0].min() + 1e-9
    )


def test_sparse_ridge_needs_no_polish_where_the_scales_differ_widely(monkeypatch):
    X, y = draw(8, 80, 40)
    X *= np.geomspace(1e-4, 1e4, 40)
    polishes = count_calls(monkeypatch, polish, "minimize")
    sparse, dense = (RIDGE.cv(layout(X), y, cv=4) for layout in (sp.csr_array, np.asarray))
    assert not polishes and sparse.mean.min() == pytest.approx(dense.mean.min(), rel=1e-7)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_table_of_indicators_gives_the_errors_of_dense_folds(fit_intercept, monkeypatch):
    X, y = draw(7, 1500, 70)
    X[:, 6:] = np.random.default_rng(7).random((1500, 64)) < 0.02
    X[:, :6] = awkward(X[:, :6]) if fit_intercept else X[:, :6]
    weight = np.random.default_rng(8).integers(0, 3, 1500) / 1.5
    objective, lambdas = lr.Poisson() + lam * ElasticNet(), [300.0, 30.0, 3.0]
    y = np.round(np.exp(y / 4 + X[:, 6]))
    splits = list(ms.KFold(3).split(X))
    options = {"standardize": True, "fit_intercept": fit_intercept}
    sparse_designs = count_calls(monkeypatch, design, "centred_columns")
    scoring = "neg_mean_squared_error"
    cv = objective.cv(
        X, y, cv=splits, lambdas=lambdas, sample_weight=weight, scoring=scoring, **options
    )
    assert sparse_designs and not cv.path._problem.design.is_sparse
    expected = by_definition(objective, X, y, splits, lambdas, weight, **options)
    np.testing.assert_allclose([cv.mean, cv.se], expected, rtol=1e-6)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float16, ">f8"])
def test_indicators_of_any_type_give_the_same_curve(dtype):
    rng = np.random.default_rng(9)
    X = rng.random((1500, 60)) < 0.03
    y = rng.random(1500) < 0.2 + 0.6 * X[:, :5].any(axis=1)
    run = partial((Logistic() + lam * L1()).cv, y=y, cv=3, lambdas=[9.0, 3.0, 0.1])
    np.testing.assert_allclose(run(X.astype(dtype)).mean, run(X.astype(float)).mean, rtol=1e-9)


def test_cv_takes_a_grid_where_the_knots_are_many():
    (X, y), objective = draw(6, 6000, 8), Huber(0.5) + lam * L1()
    cv = objective.cv(X, y, cv=3)
    assert not cv.path.exact and objective.cv(X[:300], y[:300], cv=3).path.exact
    exact = objective.cv(X, y, cv=3, lambdas=cv.lambdas[:60], solver="homotopy")
    np.testing.assert_allclose(cv.mean[:60], exact.mean, rtol=1e-8)


def test_a_grid_that_takes_over_from_exact_paths_never_makes_the_choice_worse(monkeypatch):
    X, y = draw(9, 60, 8)
    whole = LASSO.cv(X, y)
    down_to = exact_route._down_to
    monkeypatch.setattr(exact_route, "_down_to", lambda *x: (down_to(*x)[0], np.inf))
    stretches = count_calls(monkeypatch, Validator, "stretch")
    assert LASSO.cv(X, y).best.lam == whole.best.lam and stretches


def test_cv_of_a_large_wide_lasso_takes_a_grid_and_chooses_as_well():
    X, y = Workload(330, 340, 0.5, 10, 0).draw(0)
    grid, exact = (LASSO.cv(X, y, cv=4, solver=name) for name in ("auto", "homotopy"))
    assert exact.path.exact and not grid.path.exact
    assert grid.mean.min() == pytest.approx(exact.mean.min(), rel=1e-3)


@pytest.mark.parametrize("form", [np.asfortranarray, np.ascontiguousarray])
@pytest.mark.parametrize(
    ("objective", "workload"),
    [
        (LASSO, Workload(20_000, 50, 0.5, 10, 0)),
        (RIDGE, Workload(20_000, 50, 0.5, 10, 0)),
        (LASSO, Workload(100, 10_000, 0.5, 10, 0)),
        (lr.Logistic() + lam * L1(), Workload(20_000, 50, 0.5, 10, 0, "labels")),
    ],
    ids=["tall", "ridge", "wide", "logistic"],
)
def test_cv_takes_at_most_three_times_the_memory_of_x(objective, workload, form):
    X, y = workload.draw(0)
    X = form(X)
    objective.cv(X[:100, :20], y[:100], cv=2)
    tracemalloc.start()
    objective.cv(X, y, cv=5, standardize=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= 3 * X.nbytes


def test_the_folds_share_one_reading_of_a_formula_but_later_calls_do_not(diabetes):
    weight = [1.0]
    calls = []

    def scaled(coef):
        calls.append(coef)
        return weight[0] * cp.norm1(coef)

    objective = lr.Squared() + lr.lam * lr.Penalty.from_formula(scaled)
    first = objective.cv(*diabetes).best
    assert len(calls) < 10
    weight[0] = 4.0
    assert objective.cv(*diabetes).best.lam == pytest.approx(first.lam / 4)


def test_folds_that_condense_to_few_rows_solve_the_whole_grid_at_once():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1500, 12))
    y = X[:, 0] + 5 * rng.standard_normal(1500)
    objective = Squared() + lam * lr.ElasticNet(1, 0.01)
    cv = objective.cv(X, y, cv=5)
    on_all_rows = objective.cv(sp.csc_array(X), y, cv=5, lambdas=cv.lambdas)
    assert len(cv.lambdas) == 100 and cv.best.lam == on_all_rows.best.lam
    np.testing.assert_allclose(cv.mean, on_all_rows.mean, rtol=1e-6)
