"""Tables as people hold them give the result of clean data, or a message that names the cause."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp

import lossreg as lr
from lossreg import L0, L1, GroupLasso, Squared, lam
from lossreg.errors import AccuracyWarning

LASSO = Squared() + lam * L1()


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    site = rng.choice(["north", "east", "south"], 60)
    X = pd.DataFrame(
        {"u": rng.normal(size=60).round(3), "site": site, "v": rng.random(60).round(3)}
    )
    return X, 3 * X["u"] + 2 * (site == "south") + 0.1 * rng.normal(size=60)


def padded(X):
    return X.assign(site=[" " * (k % 2) + x + "\u00a0" * (k % 3) for k, x in enumerate(X["site"])])


@pytest.mark.parametrize(
    "form",
    [
        lambda X: X,
        lambda X: X.astype({"site": object}),
        lambda X: X.astype({"site": "string"}),
        lambda X: X.astype(object),
        lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
        lambda X: pa.Table.from_pandas(X.astype({"site": "category"})).to_pandas(
            types_mapper=pd.ArrowDtype
        ),
        lambda X: X.astype({"u": pd.SparseDtype(float, 0), "v": pd.SparseDtype(float, np.nan)}),
        pl.from_pandas,
        pa.Table.from_pandas,
        padded,
    ],
)
def test_every_form_of_a_table_gives_the_same_model(form, table):
    X, y = table
    by_hand = np.column_stack([X["u"], X["site"] == "north", X["site"] == "south", X["v"]])
    fit, right = (LASSO.fit(each, y.to_numpy(), lam=0.01) for each in (form(X), by_hand))
    assert fit.model.columns == ["u", "site[north]", "site[south]", "v"]
    np.testing.assert_allclose(fit.coef, right.coef, atol=1e-10)
    np.testing.assert_allclose([fit.predict(form(X)), fit.predict(X)], [right.predict(by_hand)] * 2)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        *((each, "as numbers") for each in ["{}", "{},5", "{}%", "${}", "-€ {}", "1.{}00,25"]),
        *((each, "as numbers") for each in [" {}.5 ", "({})", "1 {}00", "{}e-3", "<{}", "{} %"]),
        *((each, "as dates") for each in ["2024-01-0{}", "{}/1/24", "Jan {}, 2024", "1{}:30"]),
        ("2024-03-0{}T10:00:00+01:00", "as dates"),
    ],
)
def test_numbers_and_dates_held_as_text_never_become_levels(pattern, message):
    column = [pattern.format(1 + k % 3) for k in range(30)]
    for values in [column, ["?"] * 20 + column[:10], ["stray", *column[1:]]]:
        for frame in (pd.DataFrame, pl.DataFrame):
            with pytest.raises(ValueError, match=f"Column 'a' of X holds text.*{message}"):
                Squared().fit(frame({"a": values}), np.arange(30))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([f"{k % 12} kg" for k in range(50)], "as numbers"),
        ([f"id{k // 2 + k % 2}" for k in range(50)], "26 different values in 50 rows"),
        (["a", " "] * 25, "missing value .* in row 1"),
        (["a", 1] * 25, "holds text"),
        (pd.date_range("2024", periods=50), "has dtype datetime"),
        (pd.period_range("2024", periods=50), "non-numeric"),
        ([[1, 2]] * 50, "non-numeric"),
        (np.arange(50) * 1j, "complex"),
    ],
)
def test_a_column_that_cannot_be_read_is_named(values, message):
    with pytest.raises(ValueError, match=f"Column 'a' of X.*{message}"):
        Squared().fit(pd.DataFrame({"a": values}), np.arange(50))


@pytest.mark.parametrize(
    "levels",
    [
        ["18-25", "26-35"],
        ["1st", "2nd", "3rd"],
        ["2-door", "4-door"],
        ["Jan", "May"],
        ["None", "B2"],
    ],
)
def test_text_with_digits_can_be_levels(levels):
    fit = Squared().fit(pd.DataFrame({"a": levels * 5}), np.arange(5 * len(levels)))
    assert fit.model.columns == [f"a[{level}]" for level in sorted(levels)[1:]]


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sep": ";"}, "';' seems to separate"),
        ({"sep": "\t"}, "separate"),
        ({"decimal": ","}, "decimal commas"),
    ],
)
def test_a_file_that_was_read_wrongly_says_how(read, options, message, table):
    X, y = table
    with pytest.raises(ValueError, match=message):
        LASSO.fit(read(io.BytesIO(X.to_csv(index=False, **options).encode())), y.to_numpy(), lam=1)


def test_every_column_with_missing_values_is_listed_and_a_repeated_name_is_named(table):
    X, y = table[0].copy(), table[1]
    with pytest.raises(ValueError, match="more than one column named 'u'"):
        Squared().fit(X[["u", "v", "u"]], y)
    X.loc[3, "u"], X.loc[5, "site"], X.loc[0, "v"] = np.nan, None, np.nan
    for form in (X, pl.from_pandas(X, nan_to_null=False)):
        with pytest.raises(ValueError, match=r"'u' of X has a missing.* row 3.* in 'site', 'v'"):
            Squared().fit(form, y)


def test_the_chunks_of_an_arrow_categorical_may_have_different_levels():
    chunks = [pa.array(each * 3).dictionary_encode() for each in (["b", "a"], ["c", "a"])]
    table, y = pa.table({"g": pa.chunked_array(chunks)}), np.array([2, 1] * 3 + [5, 1] * 3)
    for X in (table, table.to_pandas(types_mapper=pd.ArrowDtype)):
        fit = Squared().fit(X, y)
        assert fit.model.columns == ["g[a]", "g[c]"]
        np.testing.assert_allclose(fit.predict(X), y)


def test_a_sparse_frame_stays_sparse():
    matrix = sp.random(300, 40, density=0.05, random_state=0, format="csc")
    X = pd.DataFrame(matrix.toarray()).astype(pd.SparseDtype(float, 0))
    y = matrix @ np.arange(40.0)
    fit, right = (LASSO.fit(each, y, lam=1) for each in (X, matrix))
    assert fit._problem.design.is_sparse and fit._problem.design.stored == matrix.nnz + 300
    np.testing.assert_allclose(fit.predict(X), right.predict(matrix))


def test_prediction_needs_only_the_selected_columns(table):
    X, y = table
    fit = LASSO.fit(X, y, lam=100)
    right = fit.intercept + fit.coef[0] * X["u"]
    assert fit.selected == ["u"]
    for new in [X[["u"]], X.assign(site="west", v=np.nan), np.c_[X["u"], np.full((60, 3), np.nan)]]:
        np.testing.assert_allclose(fit.predict(new), right)
    assert len(LASSO.fit(X, y, lam=1e9).predict(X[[]])) == 60
    with pytest.raises(ValueError, match=r"missing column 'u'.*It has ' u'"):
        fit.predict(X.rename(columns={"u": " u"}))


def test_an_unseen_level_is_an_error_or_the_baseline(table):
    X, y = table
    fit, new = (lr.Logistic() + 0.1 * L1()).fit(X, y > 1), X.assign(site="west")
    for method in (fit.predict, fit.decision_function, fit.predict_proba):
        with pytest.raises(ValueError, match=r"'west'.*unseen='baseline'"):
            method(new)
        assert np.array_equal(method(new, unseen="baseline"), method(X.assign(site="east")))
    with pytest.raises(ValueError, match="another type"):
        fit.predict(X.assign(site=1), unseen="baseline")
    with pytest.raises(ValueError, match="unseen must be"):
        fit.predict(X, unseen="ignore")


def test_an_empty_baseline_is_reported_once():
    X = pd.DataFrame({"g": pd.Categorical(list("abc") * 4, list("zabc"))})
    with pytest.warns(AccuracyWarning, match="No row has 'z'") as found:
        LASSO.cv(X, np.arange(12) % 3, cv=2)
    assert len(found) == 1


@pytest.mark.parametrize("solver", ["auto", "CLARABEL"])
@pytest.mark.parametrize(
    "make",
    [
        lambda w: lam * L1(weights=w),
        lambda w: lam * lr.L2(weights=w),
        lambda w: lam * lr.Linf(weights=w),
        lambda w: lam * GroupLasso(range(len(w)), weights=w),
        lambda w: lam * lr.ElasticNet(weights=w),
    ],
)
def test_an_infinite_weight_leaves_a_column_out(make, solver):
    rng = np.random.default_rng(1)
    X, y = rng.normal(size=(30, 4)), rng.normal(size=30)
    whole, part = Squared() + make([1, np.inf, 0.5, np.inf]), Squared() + make([1, 0.5])
    for value in (0, 1):
        coef = whole.fit(X, y, lam=value, solver=solver).coef
        np.testing.assert_allclose(coef[::2], part.fit(X[:, ::2], y, lam=value).coef, atol=1e-6)
        assert not coef[1::2].any()
    np.testing.assert_allclose(whole.path(X, y).lambdas, part.path(X[:, ::2], y).lambdas, 1e-6)


def test_an_infinite_weight_in_a_limit_and_where_it_has_no_meaning():
    X, y = np.eye(3), [3.0, 2.0, 1.0]
    for limit in [L0(weights=[np.inf, 1, 1]) <= 1, L1(weights=[np.inf, 1, 1]) <= 1]:
        assert Squared().subject_to(limit).fit(X, y, fit_intercept=False).selected == [1]
    with pytest.raises(ValueError, match="infinite weight"):
        lr.Dantzig(weights=[np.inf, 1])
