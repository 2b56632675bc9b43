"""Dask input gives the answer of the same rows in memory, and folds survive a cluster."""

import os

import dask.array as da
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest

import lossreg as lr
from benchmarks import out_of_core
from lossreg import L1, L2, Squared, lam

LASSO = Squared() + lam * L1()


def draw(n=300, p=6, mean=0.0):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p)) + np.linspace(0, 2, n)[:, None]  # The blocks' means differ.
    return X + mean, X[:, :3] @ [1.0, -0.5, 0.3] + rng.standard_normal(n) + mean


def assert_same_path(found, expected):
    np.testing.assert_allclose(found.lambdas, expected.lambdas, rtol=1e-9, atol=1e-10)
    np.testing.assert_allclose(found.coefs, expected.coefs, rtol=1e-9, atol=1e-11)
    np.testing.assert_allclose(found.intercepts, expected.intercepts, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("mean", [0.0, 1e6, 1e10])
@pytest.mark.parametrize("shape", [(300, 6), (9000, 4), (5, 12)])
@pytest.mark.parametrize("standardize", [False, True])
def test_the_path_is_that_in_memory(mean, shape, standardize):
    X, y = draw(*shape, mean)
    X[:, -1] = 0.1
    weight = np.arange(len(y)) % 4 * (np.arange(len(y)) > len(y) // 4 - 1)
    for w in (None, weight):
        blocks = da.from_array(X, (len(y) // 2 + 1 if w is None else len(y) // 11 + 1, 4))
        found = LASSO.path(blocks, da.from_array(y, 700), sample_weight=w, standardize=standardize)
        assert_same_path(found, LASSO.path(X, y, sample_weight=w, standardize=standardize))


@pytest.mark.parametrize("fit_intercept", [False, True])
def test_every_call_for_squared_loss_takes_it(fit_intercept):
    (X, y), options = draw(mean=2.0), {"fit_intercept": fit_intercept, "standardize": True}
    blocks = da.from_array(X, 70)
    calls = [
        lambda X: (Squared().mean() + 0.1 * L1() + 0.1 * L2()).fit(X, y, **options),
        lambda X: LASSO.fit(X, y, lam=20, solver="CLARABEL", **options),
        lambda X: (Squared() + lam * L2()).path(X, y, **options).at(20),
        lambda X: (Squared() + lam * lr.Dantzig()).path(X, y, **options).at(20),
        lambda X: lr.lar(X, y, **options).select("cp"),
        lambda X: lr.best_subset(X, y, **options).select("bic"),
        lambda X: lr.forward_stepwise(X, y, **options).select("adjusted_r2"),
        lambda X: lr.backward_stepwise(X, y, **options).at(2),
        lambda X: lr.stepwise(X, y, **options),
        lambda X: lr.LossRegressor(lam="bic", **options).fit(X, y).fit_,
    ]
    for call in calls:
        found, expected = call(blocks), call(X)
        assert found.status == expected.status and found.selected == expected.selected
        assert found.objective == pytest.approx(expected.objective, rel=1e-8)
        np.testing.assert_allclose(found.predict(blocks), expected.predict(X), atol=1e-9, rtol=0)


def test_duplicate_columns_and_an_exact_fit():
    X, _ = draw()
    X, y = np.hstack([X, X[:, :2]]), X[:, 0] - X[:, 3]
    found, expected = LASSO.path(da.from_array(X, 70), y), LASSO.path(X, y)
    for value in (100, 1, 0):
        assert found.at(value).status == "optimal"
        np.testing.assert_allclose(
            found.at(value).predict(X), expected.at(value).predict(X), 0, 1e-9
        )


def test_a_frame_keeps_its_names_and_categoricals():
    X, y = draw()
    table = pd.DataFrame(X, columns=list("abcdef")).assign(
        y=y, row=range(300), w=np.arange(300) % 3
    )
    table["site"] = pd.Categorical(np.repeat(list("pqr"), 100))
    frame, names = dd.from_pandas(table, npartitions=7), [*"abcdef", "site"]
    frame, table = frame[frame.row >= 50], table[50:]  # The first partition is now empty.
    expected = LASSO.path(table[names], table.y, sample_weight=table.w)
    for y in (frame.y, table.y, frame.y.repartition(npartitions=3), frame.y.to_dask_array()):
        found = LASSO.path(frame[names], y, sample_weight=frame.w)
        assert_same_path(found, expected)
    assert list(found.to_frame()) == list(expected.to_frame())
    np.testing.assert_allclose(found.at(1).predict(frame), expected.at(1).predict(table))


def test_each_block_is_read_once():
    reads = []

    def read(block):
        reads.append(len(block))
        return block

    X = da.from_array(draw()[0], (100, 6)).map_blocks(read, meta=np.empty((0, 0)))
    LASSO.path(X, X[:, 0] + X[:, 1], standardize=True).at(1).refit()
    assert reads == [100] * 3


def test_what_dask_input_cannot_do_is_said():
    X, y = draw()
    blocks, holed = da.from_array(X, 100), X.copy()
    holed[105, 2] = np.nan
    sites = dd.from_pandas(pd.DataFrame({"site": np.repeat(list("pqr"), 100)}), npartitions=3)
    for call, message in [
        (lambda: lr.best_subset(blocks, y > 0, loss=lr.Logistic()), r"only Squared\(\)"),
        (lambda: lr.best_subset(blocks, y).cv(), "needs the rows"),
        (lambda: LASSO.path(blocks, y[1:]), "y has length 299"),
        (lambda: LASSO.path(blocks, y, sample_weight=0 * y), "zero in every row"),
        (lambda: LASSO.path(blocks[:, 0], y), "two-dimensional"),
        (lambda: LASSO.path(blocks[:0], y[:0]), "no rows"),
        (lambda: LASSO.path(da.from_array(holed, 100), y), "block 1.*Column 2.*NaN.* row 5"),
        (lambda: LASSO.path(sites.astype("category"), y), "'site'.*categorize"),
        (lambda: LASSO.path(da.ones((300, 10**6)), y), "GB of memory"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_a_cluster_reduces_the_blocks(client):
    X, y = draw(mean=1e6)
    with client.as_current():
        assert_same_path(LASSO.path(da.from_array(X, 30), y), LASSO.path(X, y))
    assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) >= 10


def test_the_benchmark_runs_at_a_tiny_size(client, capsys):
    with client.as_current():
        assert out_of_core.squared(client, 3000) and out_of_core.logistic(client, 3000, points=4)
    assert capsys.readouterr().out.count("optimal") == 2


def test_folds_on_a_cluster_are_identical_even_if_a_worker_dies(client, tmp_path):
    (X, y), home, grave = draw(), os.getpid(), tmp_path / "died"

    def deadly(model, X, y):
        """Kills the first worker that calls it."""
        if os.getpid() != home and not grave.exists():
            grave.touch()
            os._exit(1)
        return model.score(X, y)

    for options in [{}, {"scoring": deadly, "lambdas": [30, 3]}]:
        with joblib.parallel_config(backend="dask", client=client):
            spread = LASSO.cv(X, y, **options)
        assert spread.to_frame().equals(LASSO.cv(X, y, **options).to_frame())
    assert grave.exists()


def test_estimators_keep_the_names_of_a_dask_frame():
    X, y = draw()
    table = pd.DataFrame(X, columns=list("abcdef"))
    frame, reordered = (
        dd.from_pandas(each, npartitions=3) for each in (table, table.iloc[:, ::-1])
    )
    model, selector = lr.LossRegressor(lam=9).fit(frame, y), lr.SubsetSelector(2).fit(frame, y)
    assert list(model.feature_names_in_) == list("abcdef")
    np.testing.assert_allclose(model.predict(frame), model.predict(table))
    assert list(selector.get_feature_names_out()) == list(selector.transform(frame)) == ["a", "b"]
    for given in (reordered, reordered.compute()):
        with pytest.raises(ValueError, match="same order"):
            selector.transform(given)
