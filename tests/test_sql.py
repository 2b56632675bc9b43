"""The SQL of a model, run in SQLite and DuckDB, gives the model's own predictions."""

import datetime
import sqlite3
from contextlib import closing
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
import sqlglot
from numpy.testing import assert_allclose

import lossreg as lr
from lossreg import L1, L2, Logistic, Squared, lam
from lossreg.terms.expansions import Bands, Impute, Interaction, Spline

N = 120
RNG = np.random.default_rng(0)
AGE, SITE = 'a"ge; --', "地域'[`"
TABLE = pd.DataFrame(
    {
        AGE: RNG.uniform(18, 80, N),
        "select": RNG.integers(1, 9, N) / 10,
        SITE: RNG.choice(["O'Hare", 'x"); --', "back\\", "Ελλάς"], N),
        "is_new": RNG.random(N) < 0.5,
        "doors": pd.Categorical(RNG.choice([2, 3, 5], N)),
    }
)
F = np.sin(TABLE[AGE].to_numpy() / 9) + (TABLE[SITE] == "O'Hare").to_numpy() + RNG.normal(size=N)
KINDS = np.array(["it's", "b", "c"])[np.digitize(F, [0, 1])]
SAVED = Path(__file__).parent / "saved"

pytestmark = pytest.mark.parametrize("dialect", ["sqlite", "duckdb"])


def run(model, table, dialect, **options):
    """A row for each row of the table, and a column for each expression if there is a list."""
    sql = model.to_sql(dialect, **options)
    query = f"SELECT {sql if isinstance(sql, str) else ', '.join(sql)} FROM rows"
    with closing({"sqlite": sqlite3, "duckdb": duckdb}[dialect].connect(":memory:")) as database:
        if dialect == "sqlite":
            table.to_sql("rows", database, index=False)
        else:
            database.register("rows", table)
        found = np.array(database.execute(query).fetchall(), object)
    return found[:, 0] if isinstance(sql, str) else found


def assert_same(found, expected):
    assert_allclose(found.astype(float), expected, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize(
    ("loss", "y"),
    [
        (Squared(), F),
        (Squared(), np.c_[F, F**2]),
        (lr.Poisson(), np.round(F**2)),
        (lr.Binomial(), (F > 0) / 2),
        (lr.Cox(), np.c_[np.exp(F), F < 2]),
    ],
)
def test_a_regression(loss, y, dialect):
    model = (loss + L2()).fit(TABLE, y).model
    assert_same(run(model, TABLE, dialect), model.predict(TABLE))


@pytest.mark.parametrize(
    ("loss", "y"),
    [
        (Logistic(), F > 0),
        (lr.Exponential(), F > 0),
        (lr.Multinomial(), KINDS),
        (Logistic(), KINDS),
    ],
)
def test_probabilities_also_where_exp_would_overflow(loss, y, dialect):
    model = lr.LossClassifier(loss + lam * L2(), lam=1).fit(TABLE, y).model_
    table = TABLE.assign(select=TABLE["select"] * np.resize([1, 1e6, -1e6], N))
    expected = model.predict_proba(table)
    assert_same(run(model, table, dialect), expected[:, 1] if y.dtype == bool else expected)


@pytest.mark.parametrize("y", [F > 0.3, KINDS, np.digitize(F, [0, 1]) - 1], ids=lambda y: y.dtype)
def test_a_classifier_without_probabilities_gives_its_label(y, dialect):
    model = lr.LossClassifier(lr.SquaredHinge() + lam * L2(), lam=1).fit(TABLE, y).model_
    assert run(model, TABLE, dialect).tolist() == model.predict(TABLE).tolist()


def test_offsets_are_read_from_columns(dialect):
    table = TABLE.assign(u=np.cos(np.arange(N)), v=1.0, w=np.arange(N) % 2)
    model = (lr.Poisson() + L2()).fit(TABLE, np.round(F**2), offset=table.u).model
    assert_same(run(model, table, dialect, offset="u"), model.predict(table, offset=table.u))
    with pytest.raises(ValueError, match="needs offset="):
        model.to_sql(dialect)
    for loss, offset in [(Logistic(), "u"), (lr.Multinomial(), ["u", "v", "w"])]:
        estimator = lr.LossClassifier(loss + L2()).fit(TABLE, KINDS, offset=table[offset])
        expected = estimator.predict_proba(TABLE, table[offset])
        assert_same(run(estimator.model_, table, dialect, offset=offset), expected)


@pytest.mark.parametrize(
    "expansions",
    [
        [Spline(AGE), Bands("select", 4)],
        [Spline(AGE, 3, degree=1), Bands("select", 3), Interaction()],
        [Spline(AGE, 4), Spline("select", 3, degree=2), Interaction(AGE, "select", SITE)],
    ],
    ids=["main effects", "pairs", "three factors"],
)
def test_an_expanded_model_with_missing_values(expansions, dialect):
    holed = TABLE.drop(columns="doors")
    for k, name in enumerate([AGE, "select", SITE]):
        holed[name] = holed[name].mask(np.arange(N) % (5 + k) == 0)
    model = (Squared() + 0.1 * L2()).expand(Impute(), *expansions).fit(holed, F).model
    beyond = holed.assign(**{AGE: 3 * holed[AGE] - 90, SITE: holed[SITE].fillna(" ")})
    table = pd.concat([holed, beyond], ignore_index=True)
    assert_same(run(model, table, dialect), model.predict(table))


def test_what_predict_refuses_is_null(dialect):
    doors = TABLE.doors.cat.add_categories(4)
    model = (Logistic() + L2()).fit(TABLE.assign(doors=doors), F > 0).model
    table = TABLE[:8].astype({"doors": int})
    bad = [(AGE, np.nan), (AGE, np.inf), (SITE, "new"), (SITE, None), (SITE, ""), ("doors", 4)]
    for row, (name, value) in enumerate(bad):
        table.loc[row, name] = value
        with pytest.raises(ValueError):
            model.predict(table[row : row + 1])
    table.loc[6, SITE] = f" {table.loc[6, SITE]} "
    found = run(model, table, dialect)
    assert found[:6].tolist() == [None] * 6
    assert_same(found[6:], model.predict_proba(table[6:])[:, 1])
    assert run(model, table.assign(select="many"), dialect).tolist() == [None] * 8


DAYS = pd.date_range("2024-01-01", periods=3, freq="150D")


@pytest.mark.parametrize(
    ("levels", "values"),
    [
        ([True, False], [False, True]),
        ([0.1, -0.3, 1e-9], [1e-9, 0.1, -0.3]),
        ([2**60, 2**60 + 1], [2**60 + 1, 2**60]),
        (["a", "a ", "A"], ["A", "a ", "a"]),
        (["1", "2", "3+"], [2, 1]),
        (DAYS, DAYS[::-1]),
        (DAYS.tz_localize("Europe/Berlin"), DAYS.tz_localize("Europe/Berlin").tz_convert("UTC")),
        ([datetime.date(2024, 1, 1), datetime.date(2024, 1, 2)], ["2024-01-02", "2024-01-01"]),
        (pd.IntervalIndex.from_breaks([-np.inf, 18, 65, np.inf]), [18, 18.5, 99, -1]),
        (pd.IntervalIndex.from_breaks([0, 18, 65], "left"), ["[18, 65)", "[0, 18)"]),
        (pd.IntervalIndex.from_breaks(DAYS), DAYS[1:]),
    ],
    ids=lambda levels: str(levels[0]),
)
@pytest.mark.filterwarnings("ignore:.*differ only in letter case")
def test_each_kind_of_level(levels, values, dialect):
    codes = np.arange(len(levels))
    model = (
        Squared().fit(pd.DataFrame({"g": pd.Categorical.from_codes(codes, levels)}), codes).model
    )
    table = pd.DataFrame({"g": values})
    assert_same(run(model, table, dialect), model.predict(table))


@pytest.mark.long
def test_a_wide_array_and_a_model_of_no_columns(dialect):
    X = np.random.default_rng(0).normal(size=(5, 1100))
    table = pd.DataFrame(X).add_prefix("x")
    for penalty in [L2(), 1e9 * L1()]:
        model = (Squared() + penalty).fit(X, F[:5]).model
        assert_same(run(model, table, dialect), model.predict(X))


def test_old_files(dialect):
    table = pd.DataFrame({"dose": [2.0, 0.0], "site": ["south", "east"], "age": [41, 40], "x0": 3})
    model = lr.load(SAVED / "format_1.json")
    assert_same(run(model, table, dialect), model.predict_proba(table)[:, 1])
    model = lr.load(SAVED / "format_2_classes.json")
    assert_same(run(model, table, dialect), model.predict_proba([[3], [3]]))
    model = lr.load(SAVED / "format_2_cox.json")
    assert_same(run(model, table, dialect, offset="dose"), np.exp([3.5, 1.5]))


def test_what_sql_cannot_say_is_refused(dialect):
    for names, message in [(["age", "Age"], "cannot tell"), (["a\0", "b"], "NUL")]:
        model = Squared().fit(TABLE[[AGE, "select"]].set_axis(names, axis=1), F).model
        with pytest.raises(ValueError, match=message):
            model.to_sql(dialect)
    with pytest.raises(ValueError, match="Unknown dialect"):
        model.to_sql(dialect + "x")


def test_names_and_levels_stay_text_in_other_dialects(dialect):
    model = (Squared() + L2()).fit(TABLE, F).model
    for other in [dialect, "postgres", "mysql", "bigquery", "snowflake", "spark"]:
        (tree,) = sqlglot.parse(model.to_sql(other), other)
        assert {each.name for each in tree.find_all(sqlglot.exp.Column)} == set(TABLE)
        assert {each.name for each in tree.find_all(sqlglot.exp.Literal)} >= set(TABLE[SITE])
