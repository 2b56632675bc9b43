"""Levels, labels and column names as files and data frames really have them."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import lossreg as lr
from lossreg import Squared
from lossreg.errors import AccuracyWarning


def fitted_to(levels):
    """A model that predicts 10, 20, ... for these levels, after a way through its file."""
    frame = levels if hasattr(levels, "columns") else pd.DataFrame({"a": levels})
    Squared().fit(frame, 10 * np.arange(1, len(frame) + 1)).save(file := io.StringIO())
    return lr.load(io.StringIO(file.getvalue()))


@pytest.mark.parametrize("odd", ["HOUSE", "house.", "\uff48\uff4f\uff55\uff53\uff45"])
@pytest.mark.parametrize("dtype", [object, "category"])
def test_levels_that_look_alike_are_named(odd, dtype):
    levels = pd.Series([odd, *["flat", "house"] * 5], dtype=dtype)
    with pytest.warns(AccuracyWarning, match=f"'kind'.*{odd}"):
        Squared().fit(pd.DataFrame({"kind": levels}), np.arange(11))
    with pytest.warns(AccuracyWarning, match=f"y has levels.*{odd}"):
        (lr.Multinomial() + lr.L2()).fit(np.arange(11)[:, None], levels)
    model, new = fitted_to(["flat", "house"]), pd.DataFrame({"a": [odd]})
    with pytest.raises(ValueError, match="means the level 'house'"):
        model.predict(new)
    with pytest.warns(AccuracyWarning, match="means the level 'house'"):
        assert_allclose(model.predict(new, unseen="baseline"), [10])


@pytest.mark.parametrize(
    ("levels", "new", "right"),
    [
        (pd.Categorical(["1", "2", "3+"]), [2, 1], [20, 10]),
        (pd.Categorical(["01", "02.50", "x"]), [2.5, 1.0], [20, 10]),
        (pd.Categorical([1, 2, 3]), ["3", " 2.0"], [30, 20]),
        (["False", "True", "unknown"], [True, False], [20, 10]),
        (pd.cut([5, 30, 70], [0, 18, 65, 99]), [18, 18.5, 99], [10, 20, 30]),
        (pd.cut([5, 30, 70], [0, 18, 65, 99], right=False), [0, 18, 65], [10, 20, 30]),
        (pd.cut([5, 30, 70], [0, 18, 65, 99]), ["(65, 99]", "(0, 18]"], [30, 10]),
        (pd.Categorical(["(-inf, 5]", "(5, inf]"]), [1e9, 5], [20, 10]),
    ],
)
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_value_matches_the_level_that_spells_or_holds_it(levels, new, right, frame):
    new = frame({"a": np.array(new)})
    assert_allclose(fitted_to(levels).predict(new, unseen="baseline"), right)


def test_a_value_that_matches_no_level_or_two_is_refused():
    for levels, new, message in [
        (pd.cut([5, 30], [0, 18, 99]), 120, "none of the fitted intervals"),
        (pd.Categorical(["01", "1"]), 1, "could be the level '01' or '1'"),
        (["east", "west"], 1, "another type"),
    ]:
        with pytest.raises(ValueError, match=message):
            fitted_to(levels).predict(pd.DataFrame({"a": [new]}), unseen="baseline")
    model, new = fitted_to(pd.Categorical(["1", "2", "3+"])), pd.DataFrame({"a": [4]})
    with pytest.raises(ValueError, match="unseen level 4"):
        model.predict(new)
    assert_allclose(model.predict(new, unseen="baseline"), [10])


def test_a_blank_cell_is_called_blank_wherever_it_is():
    numbers, X = ["29.85", " ", "108.15"], [[1], [2], [4]]
    for call in [
        lambda: Squared().fit(pl.DataFrame({"a": numbers}), [1, 2, 3]),
        lambda: Squared().fit(pd.DataFrame({"a": [1.5, "", 2]}), [1, 2, 3]),
        lambda: Squared().fit(X, pd.Series(numbers)),
        lambda: Squared().fit(X, [1, 2, 3], sample_weight=numbers),
        lambda: lr.Multinomial().fit(X, ["a", "\xa0", "b"]),
        lambda: fitted_to(["a", "b"]).predict(pd.DataFrame({"a": ["a", ""]}), unseen="baseline"),
    ]:
        with pytest.raises(ValueError, match=r"blank cell\) in row 1"):
            call()


@pytest.mark.parametrize("dtype", ["float64", "Int64", object, "datetime64[s]"])
@pytest.mark.parametrize("sparse", [False, True])
def test_a_column_may_be_named_nan(dtype, sparse):
    values = pd.Series([1, 2, None] * 2, dtype=dtype)
    X = pd.get_dummies(values, dummy_na=True, drop_first=True, sparse=sparse)
    fit = Squared().fit(X, [1, 3, 7] * 2)
    assert_allclose(fit.predict(X.iloc[:3, ::-1]), [1, 3, 7])
    assert len(fit.to_frame()) == len(fit.summary().to_frame()) == 3
    assert_allclose(Squared().fit(X.to_numpy(float), X.astype(float)).coef, np.eye(2), atol=1e-9)


ORDERED = pa.DictionaryArray.from_arrays([0, 0, 1, 0, 1, 1], ["low", "high"], ordered=True)


@pytest.mark.parametrize(
    "y",
    [
        ORDERED,
        pa.chunked_array([ORDERED[:2], ORDERED[2:]]),
        pa.table({"y": ORDERED}),
        pd.Series(ORDERED, dtype=pd.ArrowDtype(ORDERED.type)),
        ORDERED.to_pandas(),
        ORDERED.to_pandas().array,
        pl.Series(ORDERED.to_pylist(), dtype=pl.Enum(["low", "high"])),
    ],
    ids=lambda y: type(y).__name__,
)
def test_ordered_labels_keep_their_order(y):
    fit = lr.Logistic().fit(np.arange(6)[:, None], y)
    assert list(fit.classes) == ["low", "high"] and fit.coef[0] > 0


def test_the_levels_of_a_polars_enum_keep_their_order():
    sizes = pl.Series(["S", "M", "L"], dtype=pl.Enum(["S", "M", "L"]))
    model = fitted_to(pl.DataFrame({"a": sizes}))
    assert model.columns == ["a[M]", "a[L]"]
    assert_allclose(model.predict(pl.DataFrame({"a": sizes[::-1]})), [30, 20, 10])


@pytest.mark.parametrize("form", [np.asarray, sp.csc_array, pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(("first", "step", "count"), [(1.7e9, 128, 2), (1.9, 2.0**-23, 8)])
def test_neighbouring_values_of_float32_are_not_taken_for_a_constant(form, first, step, count):
    steps = np.arange(40) % count
    X = (np.float32(first) + step * steps).astype(np.float32)[:, None]
    assert Squared().fit(form(X), steps).coef[0] == pytest.approx(1 / step)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_plain_columns_keep_their_places_among_the_others(frame):
    rng = np.random.default_rng(0)
    table = {
        "^a.*$": rng.integers(9, size=30),
        "site": ["x", "y", "z"] * 10,
        "*": rng.random(30).astype(np.float32),
        "flag": rng.random(30) > 0.5,
        "b": rng.random(30),
    }
    a, site, star, flag, b = map(np.array, table.values())
    y = np.column_stack([a, site == "y", site == "z", star, flag, b]) @ np.arange(1.0, 7)
    fit = Squared().fit(frame(table), y)
    assert_allclose(fit.coef, np.arange(1, 7))
    assert_allclose(fit.predict(frame(dict(reversed(table.items())))), y)
