"""Held-out predictions, CV+, scores, tuning and nested errors, each by its definition."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from matplotlib.figure import Figure
from sklearn import metrics
from sklearn.model_selection import GroupKFold, KFold, RepeatedKFold, TimeSeriesSplit

import lossreg as lr
from lossreg import L1, ElasticNet, Logistic, Squared, lam, tune

LASSO = Squared() + lam * L1()


def draw(seed=0, n=60, p=6):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    return X * np.resize([1, 3], p) + 2, X[:, 0] - X[:, 1] + rng.standard_normal(n)


def net(l2):
    return Squared() + lam * ElasticNet(1, l2)


def fold_fits(objective, X, y, value, folds, **options):
    """A fold's loss is scaled to the weight of all the rows."""
    for train, test in folds.split(X):
        weight = np.full(len(train), len(y) / len(train))
        own = {name: each[train] if name == "offset" else each for name, each in options.items()}
        yield test, objective.fit(X[train], y[train], lam=value, sample_weight=weight, **own)


@pytest.mark.parametrize(
    ("loss", "target"),
    [
        (Squared(), lambda y: y),
        (Squared(), lambda y: np.c_[y, y**2]),
        (lr.Poisson(), lambda y: np.exp(y / 2).round()),
        (Logistic(), lambda y: np.where(y > 0, "yes", "no")),
        (lr.Cox(), lambda y: np.c_[np.exp(-y), np.arange(len(y)) % 4 > 0]),
    ],
    ids=["Squared", "responses", "Poisson", "Logistic", "Cox"],
)
def test_held_out_is_what_each_fold_predicts_and_score_is_its_error(loss, target):
    (X, y), objective, folds = draw(), loss + lam * L1(), KFold(3)
    y = target(y)
    cv = objective.cv(X, y, cv=folds, standardize=True)
    errors = []
    for test, fit in fold_fits(objective, X, y, cv.best.lam, folds, standardize=True):
        if fit.classes is None:
            np.testing.assert_allclose(cv.held_out[test], fit.predict(X[test]), 1e-3, 1e-3)
        else:
            assert list(cv.held_out[test]) == list(fit.predict(X[test]))
        if isinstance(loss, lr.Cox):  # Its score sets the new rows among the training rows.
            rest = np.delete(X, test, 0), np.delete(y, test, 0)
            fit = (1.5 * loss + lam * L1()).fit(*rest, lam=cv.best.lam, standardize=True)
        errors.append(fit.score(X[test], y[test]))
    assert np.mean(errors) == pytest.approx(cv.mean.min(), rel=1e-3)


@pytest.mark.parametrize(
    "validate",
    [
        lambda X, y: LASSO.cv(X, y, cv=4, relaxed=True),
        lambda X, y: LASSO.cv(sp.csr_array(X), y, cv=4, offset=X[:, 0]),
        lambda X, y: (Squared() + lam * lr.L2()).cv(X, y, cv=len(y)),
        lambda X, y: LASSO.expand(lr.Spline(0, 4)).cv(X, y, cv=4),
        lambda X, y: lr.lar(X, y).cv(4),
        lambda X, y: lr.forward_stepwise(X, y).cv(4),
    ],
    ids=["relaxed", "sparse", "ridge", "spline", "lar", "subsets"],
)
def test_every_cross_validation_can_be_repeated(validate):
    X, y = draw(1, 24, 3)
    cv = pickle.loads(pickle.dumps(validate(X, y)))
    assert np.mean((y - cv.held_out) ** 2) == pytest.approx(cv.mean.min())
    assert cv.assess(2).shape == (2,)


def test_rows_that_no_fold_or_several_hold_out():
    X, y = draw()
    assert np.isnan(LASSO.cv(X, y, cv=TimeSeriesSplit(3)).held_out).sum() == 15
    weight = np.arange(60) % 3
    cv = (Logistic() + lam * L1()).cv(X, y > 0, cv=3, sample_weight=weight)
    assert [each is None for each in cv.held_out] == list(weight == 0)
    with pytest.raises(ValueError, match="more than once"):
        LASSO.cv(X, y, cv=RepeatedKFold(n_splits=2, n_repeats=2)).predict_interval(X)


def test_the_intervals_are_those_of_the_formula_and_of_mapie():
    X, y = draw()
    new = draw(1, 3)[0]
    cv = LASSO.cv(X, y, cv=KFold(5), lambdas=[12.0])
    centres, errors = np.empty((60, 3)), np.empty((60, 1))
    for test, fit in fold_fits(LASSO, X, y, 12.0, KFold(5)):
        centres[test] = fit.predict(new)
        errors[test, 0] = np.abs(y[test] - fit.predict(X[test]))
    ends = np.sort(centres - errors, axis=0)[6 - 1], np.sort(centres + errors, axis=0)[55 - 1]
    np.testing.assert_allclose(cv.predict_interval(new), np.transpose(ends), rtol=1e-12)
    # MAPIE 1.6.0: CrossConformalRegressor(Lasso(alpha=0.1), 0.9, method="plus", cv=KFold(5)).
    mapie = [[-2.1692175, 0.8539715], [-2.7597051, 0.2091981], [-2.0513762, 0.8740225]]
    np.testing.assert_allclose(cv.predict_interval(new), mapie, atol=1e-6)
    twice = LASSO.cv(X, np.c_[y, y], cv=KFold(5), lambdas=[12.0]).predict_interval(new)
    np.testing.assert_allclose(twice, np.stack([mapie, mapie], axis=1), atol=1e-3)


def test_the_intervals_cover_new_rows_where_the_training_residuals_do_not():
    covered = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((340, 60))
        y = X[:, :10].sum(axis=1) + rng.standard_t(3, 340)
        cv = LASSO.cv(X[:40], y[:40], cv=5)
        lower, upper = cv.predict_interval(X[40:]).T
        errors = np.abs(y - cv.best.predict(X))
        is_inside = (lower <= y[40:]) & (y[40:] <= upper)
        covered.append([is_inside.mean(), np.mean(errors[40:] <= np.quantile(errors[:40], 0.9))])
    ours, naive = np.mean(covered, axis=0)
    assert 0.87 < ours < 0.96 and naive < 0.75


def test_what_has_no_intervals_says_why():
    X, y = draw(n=18)
    cv = LASSO.cv(X, y, cv=3)
    assert np.isfinite(cv.predict_interval(X, 18 / 19)).all()
    with pytest.raises(ValueError, match="at least 19 held-out rows, but there are 18"):
        cv.predict_interval(X, 0.95)
    with pytest.raises(ValueError, match="level must be"):
        cv.predict_interval(X, 90)
    with pytest.raises(ValueError, match="predict_proba"):
        (Logistic() + lam * L1()).cv(X, y > 0, cv=3).predict_interval(X)
    with pytest.raises(ValueError, match="keeps no rows"):
        LASSO.cv(da.from_array(X, chunks=(9, 6)), y, cv=3).assess()


def test_a_score_reads_new_rows_as_predict_does():
    X, y = draw()
    table = pd.DataFrame(X).add_prefix("c").assign(kind=np.resize(["a", "b", "c"], 60))
    labels, weight = np.where(y > 0, "up", "down"), 1.0 + np.arange(60) % 3
    fit = (Logistic() + 3 * L1()).fit(table, labels)
    chances = fit.predict_proba(table)
    right = metrics.log_loss(labels, chances, sample_weight=weight)
    assert fit.score(table.iloc[:, ::-1], labels, sample_weight=weight) == pytest.approx(right)
    area = metrics.roc_auc_score(labels, chances[:, 1])
    assert fit.score(table, labels, "roc_auc") == pytest.approx(-area)
    balanced = metrics.balanced_accuracy_score(labels, fit.predict(table))
    assert fit.score(table, labels, "balanced_accuracy") == pytest.approx(-balanced)
    assert fit.score(table[y > 0], labels[y > 0]) == pytest.approx(
        -np.log(chances[y > 0, 1]).mean()
    )
    with pytest.raises(ValueError, match="the label 'flat'"):
        fit.score(table, ["flat"] * 60)
    with pytest.raises(ValueError, match="need offset="):
        Squared().fit(X, y, offset=X[:, 0]).score(X, y)


def test_tuning_is_its_cross_validations_apart():
    X, y = draw(2, 50, 12)
    values = [3.0, 0.0, 0.1]
    apart = [net(l2).cv(X, y, cv=4, standardize=True) for l2 in values]
    tuning = tune(net, X, y, {"l2": values}, cv=4, standardize=True)
    winner = int(np.argmin([each.mean.min() for each in apart]))
    assert tuning.params == {"l2": values[winner]} and winner > 0
    np.testing.assert_array_equal(tuning.cv.mean, apart[winner].mean)
    np.testing.assert_array_equal(tuning.best.coef, apart[winner].best.coef)
    frame = tuning.to_frame()
    assert list(frame) == ["l2", "lam", "mean", "se"]
    assert list(frame["mean"]) == [each.mean.min() for each in apart]
    limit = frame["mean"][winner] + frame["se"][winner]
    simplest = [x.path.at(x.lambdas[x.mean <= limit][0]) for x in apart if x.mean.min() <= limit]
    assert len(tuning.one_se.selected) == min(len(fit.selected) for fit in simplest)
    assert len(tuning.plot(Figure().subplots()).lines) == 3 and "l2=" in repr(tuning)
    blocks = tune(net, da.from_array(X, chunks=(25, 12)), y, {"l2": values}, cv=4, standardize=True)
    np.testing.assert_allclose(blocks.to_frame()["mean"], frame["mean"], rtol=1e-4)


def test_tuning_reads_the_table_once_and_shares_unseeded_folds():
    X, y = draw()
    reads = []

    class Counted:
        def __array__(self, dtype=None, copy=None):
            reads.append(1)
            return X

    def make(delta, copy):
        return lr.Huber(delta) + lam * L1()

    over = {"delta": [1.0, 3.0], "copy": ["a", "b"]}
    options = {"cv": 3, "random_state": None, "lambdas": [30, 3, 0.3, 0]}
    means = tune(make, Counted(), y, over, scoring="r2", **options).to_frame()["mean"]
    assert means[0] == means[1] != means[2] == means[3]
    once = len(reads)
    LASSO.fit(Counted(), y, lam=1)
    assert len(reads) == 2 * once


def test_tuning_over_expansions():
    X, y = draw(n=150, p=2)
    y = np.sin(4 * X[:, 0]) + y / 10
    tuning = tune(lambda df: LASSO.expand(lr.Spline(0, df)), X, y, {"df": [3, 12]}, cv=3)
    assert tuning.params == {"df": 12} and tuning.assess(2).max() < y.var() / 2


@pytest.mark.parametrize(
    ("make", "over", "message"),
    [
        (lambda d: lr.Huber(d) + lam * L1(), {"d": [1, 2]}, "cannot be compared"),
        (lambda d: Squared() + d * L1(), {"d": [1]}, "has no lam"),
        (lambda d: d, {"d": [1]}, "must return an objective"),
        (LASSO, {"d": [1]}, "must be a function"),
        (net, {"l2": 1}, "must be a list"),
        (net, {"l2": []}, "no values"),
        (net, [0, 1], "must map"),
    ],
)
def test_bad_arguments_of_tune(make, over, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tune(make, *draw(), over)


def test_assess_repeats_the_whole_choice_within_groups():
    X, y = draw(3, 60, 8)
    groups = np.arange(60) // 3
    tuning = tune(net, X, y, {"l2": [0, 0.3]}, cv=3, groups=groups)
    tuned, plain = [], []
    for train, test in GroupKFold(4, shuffle=True, random_state=0).split(X, y, groups):
        inner = {"cv": 3, "groups": groups[train]}
        best = tune(net, X[train], y[train], {"l2": [0, 0.3]}, **inner).best
        tuned.append(np.mean((y[test] - best.predict(X[test])) ** 2))
        best = net(**tuning.params).cv(X[train], y[train], **inner).best
        plain.append(np.mean(np.abs(y[test] - best.predict(X[test]))))
    np.testing.assert_allclose(tuning.assess(4), tuned, rtol=1e-3)
    np.testing.assert_allclose(tuning.cv.assess(4, "neg_mean_absolute_error"), plain, rtol=1e-3)


def test_folds_that_were_listed_keep_their_remaining_rows():
    X, y = draw()
    labels = np.arange(60) % 4
    right = []
    for train, test in KFold(3).split(X):
        best = LASSO.cv(X[train], y[train], cv=labels[train]).best
        right.append(best.score(X[test], y[test]))
    np.testing.assert_allclose(LASSO.cv(X, y, cv=labels).assess(KFold(3)), right)


@pytest.mark.long
def test_on_noise_the_nested_error_is_chance_and_the_best_of_the_curve_is_not():
    errors = []
    for seed in range(3):
        X = np.random.default_rng(seed).standard_normal((40, 5000))
        objective = Logistic() + lam * L1()
        cv = objective.cv(X, np.arange(40) % 2, cv=4, scoring="misclassification")
        errors.append([cv.assess(4).mean(), cv.mean.min()])
    nested, least = np.mean(errors, axis=0)
    assert abs(nested - 0.5) < 0.1 and least < nested
