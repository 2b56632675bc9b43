"""Saved models predict exactly as before, and bad files are named."""

import datetime
import enum
import io
import json
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp

import lossreg as lr
from lossreg import L1, L2, Logistic, Squared, lam

FORMAT_1 = Path(__file__).parent / "saved" / "format_1.json"
RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(40, 3)) * [1e-7, 1, 1e9], RNG.normal(size=40)
FRAME = pd.DataFrame({"a": X[:, 0], "é<b>": list("xyzw") * 10, "c": X[:, 2]})


def again(model):
    model.save(stream := io.StringIO())
    return lr.load(io.StringIO(stream.getvalue()))


@pytest.mark.parametrize("data", [X, sp.csr_array(X), FRAME, pl.from_pandas(FRAME)], ids=type)
@pytest.mark.parametrize(
    "make",
    [
        lambda X: (lr.Huber() + 0.1 * L1()).fit(X, Y, standardize=True, fit_intercept=False),
        lambda X: (lr.Poisson() + L2()).fit(X, np.abs(Y), standardize=True),
        lambda X: lr.BinomialDeviance().fit(X, np.where(Y > 0, "up", "down")),
        lambda X: (lr.Hinge() + L2()).fit(X, Y > 0, standardize=True),
        lambda X: (Squared() + lam * L1()).cv(X, Y, cv=2, relaxed=True, standardize=True).best,
        lambda X: lr.forward_stepwise(X, Y).at(2),
        lambda X: lr.lar(X, Y, standardize=True).at(0.1),
    ],
)
def test_every_kind_of_fit_comes_back_exactly(make, data, tmp_path):
    fit = make(data)
    fit.save(file := tmp_path / "model.json")
    model, document = lr.load(str(file)), json.loads(file.read_text())
    assert np.array_equal(model.coef, fit.coef) and model.selected == fit.selected
    assert np.array_equal(model.decision_function(data), fit.decision_function(data))
    assert np.array_equal(model.predict(data), fit.predict(data))
    assert model.predict(data).dtype == fit.predict(data).dtype
    assert [document[key] for key in ("lam", "status", "gap")] == [fit.lam, fit.status, fit.gap]
    model.save(second := tmp_path / "second.json")
    assert second.read_text() == file.read_text() and len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(
    "pair",
    [
        [1, 2**62],
        [0.1, np.inf],
        [False, True],
        ["1", "nan"],
        [b"a", b"\xff"],
        [Decimal("1.10"), Decimal("2")],
        [datetime.date(2024, 1, 1), datetime.date(2024, 2, 1)],
        [datetime.time(1), datetime.time(2, 30)],
        pd.date_range("2024-01-01", periods=2, tz="Europe/Paris"),
        pd.date_range("2024-01-01", periods=2),
        pd.to_timedelta([1, 10**12]),
        pd.period_range("2024", periods=2, freq="Q"),
        pd.IntervalIndex.from_breaks([0.5, 2, np.inf]),
        pd.Index([("a", 1), ("b", 2)], tupleize_cols=False),
    ],
    ids=str,
)
def test_names_levels_and_labels_come_back_equal(pair):
    levels = pd.Categorical.from_codes([0, 1] * 4, pair)
    frame = pd.DataFrame({"g": levels, "x": np.arange(8.0)})
    y = pd.Series(pair)[[0, 1, 0, 1, 0, 1, 1, 0]].reset_index(drop=True)
    fit = (Logistic() + L2()).fit(frame, [0, 1] * 4 if np.inf in list(pair) else y)
    model = again(fit)
    assert model.columns == fit.model.columns and model._columns.levels == fit.model._columns.levels
    assert (
        model.classes.dtype == fit.classes.dtype and model.classes.tolist() == fit.classes.tolist()
    )
    assert np.array_equal(model.predict_proba(frame), fit.predict_proba(frame))


def test_the_objective_is_recorded_in_full():
    objective = Squared() + L1(weights=np.linspace(1, 2, 60))
    objective.fit(RNG.normal(size=(5, 60)), Y[:5]).save(stream := io.StringIO())
    assert json.loads(stream.getvalue())["objective"] == repr(objective)


def test_format_1_loads_for_good_and_needs_no_solver():
    script = f"""
import sys, lossreg, pandas
X = pandas.DataFrame({{"dose": [2.0, 0.0], "site": ["south", "west"]}})
X["age"] = [pandas.Interval(40, 90)] * 2
model = lossreg.load({str(FORMAT_1)!r})
print(model.selected, model.decision_function(X, unseen="baseline"), model.predict(X[:1]))
print(model.predict_proba(X[:1]).round(6), {{"cvxpy", "numba"}} & set(sys.modules))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.splitlines() == [
        "['dose', 'site[south]', 'age[(40, 90]]'] [ 2.25 -0.75] ['ill']",
        "[[0.095349 0.904651]] set()",
    ], done.stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-30], "truncated"),
        (lambda text: "", "truncated"),
        (lambda text: "[1]", "not a saved lossreg model"),
        (lambda text: '{"format": 1}', "not a saved lossreg model"),
        (lambda text: text.replace('"format": 1', '"format": 4'), "format 4.*Upgrade"),
        (lambda text: text.replace('"intercept"', '"level"'), "lacks the entry 'intercept'"),
        (lambda text: text.replace("0.75,", "NaN,"), "is no number"),
        (lambda text: text.replace("0.75,", ""), "5 columns have 4 coefficients"),
        (lambda text: text.replace('"Interval"', '"eval"'), "damaged"),
        (lambda text: text.replace('"pandas"', '"os.path"'), "damaged"),
    ],
)
def test_a_bad_file_is_named(change, message, tmp_path):
    (file := tmp_path / "bad.json").write_text(change(FORMAT_1.read_text()))
    with pytest.raises(ValueError, match=rf"bad\.json .*{message}"):
        lr.load(file)


def test_a_failed_write_leaves_the_old_file_whole(tmp_path, monkeypatch):
    (file := tmp_path / "model.json").write_text("old")
    colour = enum.Enum("Colour", "RED BLUE")
    odd = Squared().fit(pd.DataFrame({"g": pd.Categorical([*colour] * 2, [*colour])}), [1, 2, 1, 3])
    with pytest.raises(TypeError, match="has the type Colour"):
        odd.save(file)

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match=r"No space.*model\.json"):
        Squared().fit(X, Y).save(file)
    assert file.read_text() == "old" and list(tmp_path.iterdir()) == [file]
