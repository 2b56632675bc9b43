"""Smooth losses and cross-validation on Dask input give the answers of the rows in memory."""

import os

import cvxpy as cp
import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import ShuffleSplit, TimeSeriesSplit

import lossreg as lr
from lossreg import L1, L2, Logistic, Squared, lam

RNG = np.random.default_rng(0)
X = RNG.standard_normal((400, 8)) * np.arange(1, 9) + np.linspace(3, 5, 400)[:, None]
F = (X[:, :3] - 4) @ [0.5, -0.3, 0.1]
Y = F + RNG.standard_normal(400)
BLOCKS = da.from_array(X, (150, 8))
OPTIONS = {"sample_weight": np.arange(400) % 3, "offset": np.sin(np.arange(400)) / 3}
LOG_COSH = lr.Loss.from_formula(lambda y, f: cp.logistic(2 * (y - f)) - (y - f))
LOSSES = {
    "logistic": (Logistic(), np.where(Y > 0, "yes", "no")),
    "poisson": (lr.Poisson(), RNG.poisson(np.exp(F))),
    "huber": (lr.Huber(0.5), 10 + Y),
    "gamma": (lr.Gamma(), np.exp(Y)),
    "tweedie": (lr.Tweedie(), np.exp(Y) * (Y > -1)),
    "binomial": (lr.Binomial(), RNG.binomial(4, 1 / (1 + np.exp(-F))) / 4),
    "squared hinge": (lr.SquaredHinge(), Y > 0),
    "exponential": (lr.Exponential(), Y > 0),
    "formula": (LOG_COSH, Y),
}
PENALTIES = {
    "lasso": lambda loss: loss + lam * L1(),
    "net": lambda loss: loss + lam * L1(weights=[0] + [1] * 7) + 2 * L2(),
    "groups": lambda loss: loss + lam * lr.GroupLasso(np.arange(8) // 3),
    "fused": lambda loss: loss + lam * L1().of(lr.Differences()),
    "bounds": lambda loss: (loss + lam * L2()).subject_to(lr.Bounds(0.01, 0.2)),
    "sum": lambda loss: (loss + lam * L1()).subject_to(lr.Linear(np.ones((1, 8)), 1, 1)),
}


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="sync"):
        yield


def counted(reads):
    def read(block):
        reads.append(len(block))
        return block

    return BLOCKS.map_blocks(read, meta=np.empty((0, 0)))


@pytest.mark.one_in(3)
@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("name", LOSSES)
def test_a_fit_is_that_in_memory(name, penalty):
    loss, y = LOSSES[name]
    objective = PENALTIES[penalty](loss)
    found, expected = (
        objective.fit(each, y, lam=15, standardize=True, **OPTIONS) for each in (BLOCKS, X)
    )
    assert found.status == "optimal" and found.selected == expected.selected
    assert found.objective == pytest.approx(expected.objective, rel=1e-9)
    np.testing.assert_allclose(found.coef, expected.coef, atol=1e-6)
    assert found.intercept == pytest.approx(expected.intercept, abs=1e-5)


@pytest.mark.parametrize("fit_intercept", [False, True])
def test_a_default_path_is_that_in_memory_and_shares_its_passes(fit_intercept):
    objective, reads = Logistic() + lam * L1(), []
    found = objective.path(counted(reads), da.from_array(Y > 0, 90), fit_intercept=fit_intercept)
    expected = objective.path(X, Y > 0, fit_intercept=fit_intercept)
    assert len(found.lambdas) == 100 and len(reads) <= 3 * 22
    np.testing.assert_allclose(found.lambdas, expected.lambdas, rtol=1e-7)
    np.testing.assert_allclose(found.coefs, expected.coefs, atol=1e-7)
    np.testing.assert_array_equal(found.coefs != 0, expected.coefs != 0)
    assert found.select("bic").selected == expected.select("bic").selected
    np.testing.assert_allclose(found.at(7.0).coef, expected.at(7.0).coef, atol=1e-7)


@pytest.mark.parametrize(
    ("name", "scoring"),
    [("logistic", None), ("logistic", "accuracy"), ("poisson", None), ("huber", None)],
)
def test_cv_is_that_in_memory(name, scoring):
    loss, y = LOSSES[name]
    options = {"lambdas": [60, 20, 5, 1], "cv": 3, "scoring": scoring, "standardize": True}
    found, expected = ((loss + lam * L1()).cv(x, y, **options, **OPTIONS) for x in (BLOCKS, X))
    pd.testing.assert_frame_equal(found.to_frame(), expected.to_frame(), rtol=1e-7)
    np.testing.assert_allclose(found.best.coef, expected.best.coef, atol=1e-7)


@pytest.mark.parametrize(
    "cv", [5, np.arange(400) % 4, TimeSeriesSplit(3), ShuffleSplit(3, random_state=0)]
)
@pytest.mark.parametrize("penalty", [L1(), lr.ElasticNet(1, 0.5)])
def test_cv_of_squared_loss_takes_one_pass(cv, penalty):
    objective, reads = Squared() + lam * penalty, []
    found, expected = (
        objective.cv(each, Y, cv=cv, standardize=True, **OPTIONS) for each in (counted(reads), X)
    )
    assert sorted(reads) == [100, 150, 150]
    assert found.best.lam == pytest.approx(expected.best.lam, rel=1e-6)
    assert found.mean.min() == pytest.approx(expected.mean.min(), rel=1e-9)
    np.testing.assert_allclose(found.best.coef, expected.best.coef, atol=1e-7)


def test_a_frame_with_a_categorical_and_a_repeated_column():
    table = pd.DataFrame(X[:, :3], columns=list("abc")).assign(again=X[:, 0], y=Y > 0)
    table["site"] = pd.Categorical(np.repeat(list("pqrs"), 100))
    frame, names = dd.from_pandas(table, npartitions=3), ["a", "b", "c", "again", "site"]
    for value in (0, 3):
        found, expected = (
            (Logistic() + lam * L1()).fit(each[names], each.y, lam=value) for each in (frame, table)
        )
        assert found.status == "optimal"
        np.testing.assert_allclose(
            found.predict_proba(frame), expected.predict_proba(table), atol=1e-7
        )


@pytest.mark.parametrize("rows", [slice(None), slice(3)])
def test_separated_classes_have_no_minimizer(rows):
    marker = np.zeros(400)
    marker[rows] = Y[rows]
    blocks = da.from_array(np.column_stack([X[:, :2], marker]), (150, 3))
    with pytest.raises(ValueError, match="separate"):
        Logistic().fit(blocks, Y > 0)
    assert (Logistic() + 1e-3 * L1()).fit(blocks, Y > 0).status == "optimal"


def test_the_time_limit_ends_the_passes(ticking_clock):
    with pytest.warns(UserWarning):
        assert Logistic().fit(BLOCKS, Y > 0, time_limit=2).status == "time_limit"


def test_what_cannot_be_done_is_refused_before_any_pass():
    reads, smooth = [], Logistic() + lam * L1()
    blocks, y = counted(reads), Y > 0
    for call, message in [
        (lambda: (lr.Quantile(0.3) + L1()).fit(blocks, Y), "kink"),
        (lambda: lr.Multinomial().fit(blocks, np.arange(400) % 3), "Dask"),
        (lambda: lr.Cox().fit(blocks, np.column_stack([np.exp(Y), y])), "Dask"),
        (lambda: (Logistic() + lr.L0()).fit(blocks, y), "Dask"),
        (lambda: smooth.fit(blocks, y, lam=1, solver="CLARABEL"), "in memory"),
        (lambda: smooth.compile(blocks, y), "in memory"),
        (lambda: smooth.cross_check(blocks, y, [1.0], np.zeros((1, 8))), "in memory"),
        (lambda: smooth.cv(blocks, y, scoring="roc_auc"), "mean over rows"),
        (lambda: smooth.cv(blocks, y, relaxed=True), "in memory"),
        (lambda: smooth.expand(lr.Spline(0)).cv(blocks, y), "expand finds its knots"),
        (lambda: smooth.stability(blocks, y), "Dask"),
        (lambda: smooth.path(blocks, y[1:]), "399"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
        assert not reads, message


def test_a_cluster_gives_the_same_cv_though_a_worker_dies(client, tmp_path):
    home, log = os.getpid(), tmp_path / "reads"

    def read(block):
        """The tenth read, which is in the fourth pass, kills its worker."""
        with log.open("a") as file:
            file.write("x")
        if os.getpid() != home and log.stat().st_size >= 10 and not log.with_name("died").exists():
            log.with_name("died").touch()
            os._exit(1)
        return block

    objective, options = Logistic() + lam * L1(), {"lambdas": [30, 3], "cv": 3}
    with dask.config.set(scheduler=None), client.as_current():
        found = objective.cv(BLOCKS.map_blocks(read, meta=np.empty((0, 0))), Y > 0, **options)
    assert log.with_name("died").exists() and found.best.status == "optimal"
    pd.testing.assert_frame_equal(found.to_frame(), objective.cv(X, Y > 0, **options).to_frame())
