"""Cross-validation, against scikit-learn and against folds that are fitted by hand."""

import os
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import model_selection as ms
from sklearn.linear_model import LassoCV, Ridge
from sklearn.metrics import get_scorer, log_loss, roc_auc_score
from threadpoolctl import threadpool_info, threadpool_limits

import lossreg as lr
from lossreg import L0, L1, L2, Absolute, Hinge, Huber, Logistic, Squared, lam
from lossreg.errors import AccuracyWarning

LASSO, LOGIT = Squared() + lam * L1(), Logistic() + lam * L1()
FOLDS = ms.KFold(3, shuffle=True, random_state=0)
GRID = [30.0, 10.0, 3.0, 1.0, 0.1]


def draw(seed=0, n=40, p=6):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) * rng.uniform(0.5, 3, p) + 1
    return X, X[:, :2] @ [1.0, -0.5] + 1.5 * rng.standard_normal(n)


def fold_errors(objective, X, y, lambdas, error, weight=None, **options):
    """One fit for each fold and value, by the definition."""
    weight, table = np.ones(len(y)) if weight is None else weight, []
    for train, test in FOLDS.split(X):
        scaled = weight[train] * weight.sum() / weight[train].sum()
        fits = [
            objective.fit(X[train], y[train], lam=value, sample_weight=scaled, **options)
            for value in lambdas
        ]
        table.append([np.average(error(f, X[test], y[test]), weights=weight[test]) for f in fits])
    return np.array(table)


def squared(fit, X, y):
    return (y - fit.predict(X)) ** 2


@pytest.mark.parametrize("weighted", [False, True])
def test_the_curve_is_that_of_lasso_cv(diabetes, weighted):
    X, y = (each.to_numpy() for each in diabetes)
    weight = np.random.default_rng(0).uniform(0.5, 2, len(y)) if weighted else None
    peer = LassoCV(cv=ms.KFold(10, shuffle=True, random_state=0), tol=1e-13, max_iter=10**5)
    peer.fit(X, y, sample_weight=weight)
    total = weight.sum() if weighted else len(y)
    for objective, factor in [(Squared().mean() / 2 + lam * L1(), 1), (LASSO, 2 * total)]:
        cv = objective.cv(X, y, lambdas=factor * peer.alphas_, sample_weight=weight)
        np.testing.assert_allclose(cv.mean, peer.mse_path_.mean(axis=1), rtol=1e-9)
        np.testing.assert_allclose(cv.se, peer.mse_path_.std(axis=1, ddof=1) / 10**0.5, rtol=1e-7)
        assert cv.best.lam == pytest.approx(factor * peer.alpha_)
        np.testing.assert_allclose(cv.best.coef, peer.coef_, atol=1e-6)


@pytest.mark.parametrize("shape", [(40, 6), (14, 9)])
@pytest.mark.parametrize(
    "objective",
    [
        LASSO,
        LASSO + 2 * L2(),
        Squared() + lam * L2(),
        Squared() + lam * lr.Linf(),
        Squared() + lam * lr.Dantzig(),
        Squared() + lam * L0(),
        Huber(1) + lam * L1(),
        Absolute() + lam * L1(),
        Absolute() + lam * L2(),
    ],
    ids=repr,
)
def test_best_is_the_true_minimum_between_knots(objective, shape, hard_seed):
    X, y = draw(hard_seed, *shape)
    cv = objective.cv(X, y, cv=3, scoring="neg_mean_squared_error")
    best, simple = cv.best.lam, cv.one_se.lam
    near = best * (1 + np.linspace(-1e-2, 1e-2, 41))
    lambdas = np.concatenate([cv.lambdas, np.geomspace(1e4, 1e-4, 600), near])
    table = []
    for train, test in FOLDS.split(X):
        weight = np.full(len(train), len(y) / len(train))
        path = objective.path(X[train], y[train], sample_weight=weight)
        points = path._curve.at(lambdas)
        coefs, levels = path._problem.to_user(points.values, points.support)
        table.append(((y[test] - coefs @ X[test].T - levels[:, None]) ** 2).mean(axis=1))
    mean, k = np.mean(table, axis=0), np.argmin(cv.mean)
    np.testing.assert_allclose(cv.mean, mean[: len(cv.mean)], rtol=1e-8)
    assert cv.lambdas[k] == best <= simple and cv.mean[k] <= mean.min() * (1 + 1e-7)
    limit = cv.mean[k] + cv.se[k]
    assert cv.mean[cv.lambdas == simple] <= limit
    assert mean[lambdas > simple * 1.001].min(initial=np.inf) > limit or simple == cv.lambdas[0]
    assert cv.best.status == cv.one_se.status == "optimal"


def test_ridge_finds_a_minimum_far_below_the_grid_that_it_shows():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((60, 30))
    y = X @ rng.standard_normal(30) + 0.05 * rng.standard_normal(60)
    cv = (Squared() + lam * L2()).cv(X, y, cv=3)

    def peer(value):  # A fold has two thirds of the rows.
        scores = ms.cross_val_score(
            Ridge(value * 2 / 3), X, y, cv=FOLDS, scoring="neg_mean_squared_error"
        )
        return -scores.mean()

    assert cv.best.lam < cv.path.lambdas[-1]
    assert cv.mean.min() == pytest.approx(peer(cv.best.lam), rel=1e-9)
    assert cv.mean.min() <= min(map(peer, np.geomspace(1e-6, 1, 13))) * (1 + 1e-9)


@pytest.mark.parametrize("loss", [Squared(), Huber(0.7), lr.Poisson()], ids=repr)
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_weights_and_standardizing_are_applied_inside_each_fold(loss, layout):
    (X, y), objective = draw(), loss + lam * L1() + L2()
    y, weight = np.abs(y).round(), np.random.default_rng(1).integers(0, 4, len(y)).astype(float)
    cv = objective.cv(layout(X), y, cv=FOLDS, lambdas=GRID, sample_weight=weight, standardize=True)

    def error(fit, X, y):
        return loss.expr(y, fit.decision_function(X)).value

    table = fold_errors(objective, X, y, GRID, error, weight, standardize=True, solver="CLARABEL")
    np.testing.assert_allclose(cv.mean, table.mean(axis=0), rtol=1e-4)


@pytest.mark.parametrize("where", ["X", "y"])
@pytest.mark.parametrize("by_subsets", [False, True])
def test_nothing_leaks_from_a_held_out_fold(where, by_subsets):
    def models(X, y):
        seen = []

        def spy(model, X, y):
            seen.append([model.intercept_, *model.coef_])
            return 0.0

        options = {"cv": [(np.arange(30), np.arange(30, 40))], "scoring": spy}
        if by_subsets:
            lr.forward_stepwise(X, y, standardize=True).cv(**options)
        else:
            LASSO.cv(X, y, lambdas=GRID, standardize=True, **options)
        return seen

    data = dict(zip("Xy", draw(), strict=True))
    before = models(**data)
    data[where][35] = 1e4 * data[where][35]
    assert models(**data) == before and np.count_nonzero(before[-1]) == 7


@pytest.mark.parametrize("order", [["no", "yes"], ["yes", "no"]])
def test_scorers_see_the_users_labels(order):
    X, y = draw(n=60)
    labels = np.where(y > 0.5, "yes", "no")
    given = pd.Series(pd.Categorical(labels, order, ordered=True))
    errors = {
        None: lambda fit, X, y: np.full(len(y), log_loss(y, fit.predict_proba(X))),
        "neg_log_loss": lambda fit, X, y: np.full(len(y), log_loss(y, fit.predict_proba(X))),
        "misclassification": lambda fit, X, y: fit.predict(X) != y,
        get_scorer("accuracy"): lambda fit, X, y: -1.0 * (fit.predict(X) == y),
        "roc_auc": lambda fit, X, y: np.full(len(y), -roc_auc_score(y, fit.decision_function(X))),
    }
    for scoring, error in errors.items():
        cv = LOGIT.cv(X, given, cv=FOLDS, lambdas=[3, 1], scoring=scoring)
        table = fold_errors(LOGIT, X, labels, [3, 1], error)
        np.testing.assert_allclose(cv.mean, table.mean(axis=0), rtol=1e-5)


def test_a_scorer_gets_the_weights():
    (X, y), weight = draw(), np.arange(40.0)
    options = {"lambdas": GRID, "sample_weight": weight, "cv": 3}
    scored = (Absolute() + lam * L1()).cv(X, y, scoring="neg_mean_absolute_error", **options)
    np.testing.assert_allclose(scored.mean, (Absolute() + lam * L1()).cv(X, y, **options).mean)


@pytest.mark.parametrize(
    ("objective", "groups", "splitter"),
    [
        (LASSO, None, ms.KFold),
        (LASSO, np.arange(40) // 4, ms.GroupKFold),
        (Hinge() + lam * L2(), None, ms.StratifiedKFold),
        (Hinge() + lam * L2(), np.arange(40) // 4, ms.StratifiedGroupKFold),
    ],
)
def test_a_number_of_folds_is_shuffled_stratified_and_grouped(objective, groups, splitter):
    X, y = draw()
    y = y if objective is LASSO else y > 0.5
    by_number = objective.cv(X, y, cv=4, groups=groups, random_state=7)
    by_splitter = objective.cv(X, y, cv=splitter(4, shuffle=True, random_state=7), groups=groups)
    np.testing.assert_array_equal(by_number.mean, by_splitter.mean)
    assert by_number.one_se.lam >= by_number.best.lam


def test_rows_of_weight_zero_are_as_good_as_absent():
    (X, y), weight = draw(), np.arange(40) % 5 > 0
    with_them = LASSO.cv(X, y, cv=4, sample_weight=weight)
    np.testing.assert_allclose(with_them.mean, LASSO.cv(X[weight], y[weight], cv=4).mean)


def test_a_level_that_only_one_fold_has_is_no_error():
    X, y = draw()
    frame = pd.DataFrame({"a": X[:, 0], "site": pd.Categorical(["rare"] + ["p", "q", "r"] * 13)})
    cv = LASSO.cv(frame, y, cv=3)
    assert "a" in cv.best.selected and list(cv.to_frame()) == ["lam", "mean", "se"]
    assert list(lr.best_subset(frame, y).cv(3).lambdas) == [0, 1, 2]


@pytest.mark.filterwarnings("ignore:.*still falls")
def test_the_range_follows_the_arguments_of_path():
    X, y = draw()
    assert LASSO.cv(X, y, cv=3, lam_min=50).lambdas[-1] == 50
    assert (Squared() + lam * L2()).cv(X, y, cv=3, lam_min=500).best.lam == 500
    for objective in [LASSO, Squared() + lam * L0(), Huber() + lam * L1()]:
        assert len(objective.cv(X, y, cv=3, max_size=1).best.selected) == 1
    assert "smaller lam_min" in repr(LASSO.cv(X, y, cv=3, lam_min=100))


@pytest.mark.parametrize("objective", [LASSO, Squared() + lam * L2(), Huber() + lam * L1()])
def test_a_constant_target_is_no_error(objective):
    cv = objective.cv(draw()[0], np.full(40, 3.0), cv=3)
    assert cv.mean.max() < 1e-20 and cv.one_se.intercept == 3 and not cv.best.selected


def test_a_users_own_loss_is_cross_validated():
    class Square(lr.Loss):
        def expr(self, y, f):
            return (y - f) ** 2

    X, y = draw()
    own = (Square() + lam * L1()).cv(X, y, cv=2, lambdas=GRID)
    np.testing.assert_allclose(own.mean, LASSO.cv(X, y, cv=2, lambdas=GRID).mean, rtol=1e-4)


@pytest.mark.parametrize("search", [lr.best_subset, lr.forward_stepwise, lr.backward_stepwise])
def test_a_subset_search_is_repeated_in_each_fold(search):
    X, y = draw(3)
    subsets, table = search(X, y, keep=iter([5]), max_size=4), []
    for train, test in FOLDS.split(X):
        found = search(X[train], y[train], keep=[5])
        table.append([squared(found.at(k), X[test], y[test]).mean() for k in range(1, 5)])
    X[:] = 0  # The result has its own copy.
    cv = subsets.cv(3)
    np.testing.assert_allclose(cv.mean, np.mean(table, axis=0))
    assert cv.best.selected == subsets.at(1 + np.argmin(cv.mean)).selected
    assert len(cv.one_se.selected) <= len(cv.best.selected) and cv.path is subsets


def test_subsets_stop_at_the_size_that_every_fold_reaches():
    assert lr.forward_stepwise(*draw(n=9, p=20)).cv(3).lambdas[-1] == 5


def test_two_jobs_give_identical_results_and_pass_on_warnings():
    X, y = draw(n=300, p=40)
    for objective, target in [(LASSO, y), (Squared() + lam * L2(), y), (LOGIT, y > 0)]:
        one, two = (objective.cv(X, target, cv=3, n_jobs=k, lam_min=5) for k in (1, 2))
        two = pickle.loads(pickle.dumps(two))
        assert one.to_frame().equals(two.to_frame()) and (one.best.coef == two.best.coef).all()
    short = {"solver": "descent", "solver_options": {"max_iter": 1}, "lambdas": [0.1], "n_jobs": 2}
    with pytest.warns(AccuracyWarning) as caught:
        LOGIT.cv(X, y > 0, cv=3, **short)
    assert str(caught[-1].message).startswith("In fold 1 of 3 (and 2 more had warnings): descent")
    elsewhere = LASSO.cv(X, y, cv=2, lambdas=[1], n_jobs=2, scoring=lambda *_: os.getpid())
    assert -elsewhere.mean[0] != os.getpid()


def test_a_fold_has_one_blas_thread():
    def threads(*_):
        return max(each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas")

    with threadpool_limits(2):
        assert LASSO.cv(*draw(), cv=2, lambdas=[1], scoring=threads).mean[0] == -1
        assert threads() == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": 1}, "from 2 to the number of rows"),
        ({"cv": 41}, r"rows \(40\)"),
        ({"cv": 2.5}, "number of folds"),
        ({"cv": "loo"}, "number of folds"),
        ({"cv": []}, "no folds"),
        ({"cv": [([0, 1], [])]}, "no rows of positive weight to hold out"),
        ({"cv": [([0, 1], [2])], "groups": np.arange(40)}, "groups would have no effect"),
        ({"groups": [1, 2]}, "groups has length 2"),
        ({"scoring": "mse"}, "not 'mse'"),
        ({"scoring": "misclassification"}, "needs a classification loss"),
        ({"scoring": lambda *_: np.nan, "lambdas": [1]}, "NaN"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        LASSO.cv(*draw(), **options)


def test_folds_that_cannot_work_are_named():
    X, y = draw()
    with pytest.raises(ValueError, match="has no lam"):
        Squared().cv(X, y)
    with pytest.raises(ValueError, match="Fold 1 of 2 trains on only one class"):
        LOGIT.cv(X, np.arange(40) < 5, cv=ms.KFold(2))
    with pytest.raises(ValueError, match=r"(?s)use forward_stepwise.*in fold 1 of 2"):
        lr.backward_stepwise(X[:10], y[:10]).cv(2)
    single = LASSO.cv(X, y, cv=ms.ShuffleSplit(1, random_state=0))
    assert np.isnan(single.se).all() and single.best.status == "optimal"
    with pytest.raises(ValueError, match="at least two folds"):
        _ = single.one_se


def with_income(scale, n=300):
    """The first column's units decide where the default grid starts, but it says little."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, 3))
    f = 2 * X[:, 1] - 2 * X[:, 2] + rng.logistic(size=n)
    return np.column_stack([scale * (2.5 + X[:, 0] + 0.5 * X[:, 1]), X[:, 1:]]), f


@pytest.mark.parametrize("scale", [2e4, 1e9])
@pytest.mark.parametrize(
    ("objective", "scoring"),
    [
        (LOGIT, None),
        (LOGIT, "misclassification"),
        (Logistic() + lam * L2(), None),
        (Squared() + lam * lr.ElasticNet(), None),
        (Squared() + lam * L2(), "neg_mean_absolute_error"),
        (Huber() + lam * L1(), None),
    ],
    ids=str,
)
@pytest.mark.one_in(2)
def test_the_default_grid_goes_on_until_the_minimum_is_passed(objective, scoring, scale):
    X, f = with_income(scale)
    y = f > 0 if "Logistic" in repr(objective) else f
    cv = objective.cv(X, y, cv=3, scoring=scoring)
    even = objective.cv(X, y, cv=3, scoring=scoring, standardize=True)
    assert cv.mean.min() < 1.05 * even.mean.min() and cv.best.status == "optimal"
    assert cv.path.exact or np.array_equal(cv.path.lambdas, cv.lambdas)
    assert len(even.lambdas) <= 100


def test_the_grid_goes_on_where_one_column_explains_nearly_all():
    X, _ = draw()
    y = 1e6 * X[:, 0] + X[:, 1] + 0.1 * np.random.default_rng(1).standard_normal(40)
    assert LASSO.cv(X, y, cv=3, solver="descent", standardize=True).mean.min() < 0.1


@pytest.mark.parametrize("rule", ["cv", "one_se", "bic"])
def test_an_estimator_looks_below_the_default_grid(rule):
    X, f = with_income(2e4)
    assert lr.LossClassifier(lam=rule, cv=3).fit(X, f > 0).score(X, f > 0) > 0.8
    with pytest.warns(AccuracyWarning, match="still falls where lambdas ends the path"):
        lr.LossClassifier(lam=rule, cv=3, lambdas=[300, 60, 30]).fit(X, f > 0)


@pytest.mark.parametrize(
    "options", [{"lam_min": 100}, {"max_size": 1}, {"lambdas": [300, 200, 100]}]
)
def test_a_range_that_cuts_the_minimum_off_is_reported(options):
    with pytest.warns(AccuracyWarning, match=f"still falls where {next(iter(options))} ends"):
        LASSO.cv(*draw(), cv=3, **options)
