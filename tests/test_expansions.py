"""Splines, bands, interactions, missing values and monotone effects, against columns by hand."""

import io
import pickle
import tracemalloc

import cvxpy as cp
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from patsy import bs
from sklearn.isotonic import IsotonicRegression

import lossreg as lr
from lossreg import (
    L1,
    L2,
    Bands,
    Differences,
    GroupLasso,
    Impute,
    Interaction,
    Monotone,
    Spline,
    Squared,
    lam,
)
from lossreg.errors import AccuracyWarning

RNG = np.random.default_rng(0)
N = 240
X = pd.DataFrame(
    {
        "age": RNG.uniform(18, 80, N),
        "power": RNG.integers(4, 16, N),
        "sex": RNG.choice(["f", "m"], N),
        "size": pd.Categorical.from_codes(RNG.integers(3, size=N), ["S", "M", "L"], ordered=True),
        "noise": RNG.standard_normal(N),
    }
)
Y = (np.sin(X.age / 10) + 0.1 * X.power + 0.5 * (X.sex == "m")).to_numpy() + 0.3 * RNG.normal(
    size=N
)
GAPS = X.assign(
    age=X.age.mask(np.arange(N) % 7 == 0),
    sex=X.sex.mask(np.arange(N) % 9 == 0),
    power=X.power.astype("Int64").mask(np.arange(N) % 11 == 0),
)
TERMS = Impute(), Spline("age", 5), Bands("power", 4), Interaction("age", "sex")
RIDGE = Squared() + 0.1 * L2()


def columns_of(X, *expansions, new=None):
    fit = RIDGE.expand(*expansions).fit(X, Y)
    return fit.model.design_matrix(X if new is None else new)


@pytest.mark.parametrize(
    "options",
    [{"df": 8}, {"df": 3}, {"df": 4, "degree": 1}, {"knots": [30, 50], "degree": 2}],
    ids=str,
)
def test_a_spline_has_the_columns_of_patsy_and_is_linear_beyond_them(options):
    spline = Spline("age", **options)
    assert_allclose(columns_of(X[["age"]], spline), bs(X.age, **options), atol=1e-14)
    fit = Squared().expand(spline).fit(X[["age"]], Y)
    for end, outward in [(X.age.min(), -1), (X.age.max(), 1)]:
        steps = outward * np.array([-1e-6, 0, 5, 500])
        slopes = np.diff(fit.predict(pd.DataFrame({"age": end + steps}))) / np.diff(steps)
        assert_allclose(slopes, slopes[0], rtol=1e-4)


def test_ties_leave_a_spline_its_columns_and_no_band_empty():
    tied = pd.DataFrame({"a": np.maximum(X.age - 60, 0), "b": np.minimum(X.power, 5)})
    assert np.linalg.matrix_rank(columns_of(tied[["a"]], Spline("a", 6))) == 6
    for name in tied:
        bands = columns_of(tied[[name]], Bands(name, 10))
        assert bands.sum().min() > 0 and bands.sum().sum() < N


def test_bands_are_those_of_qcut_and_cut():
    for ours, theirs in [(6, pd.qcut(X.age, 6)), ([30, 55], pd.cut(X.age, [0, 30, 55, 99]))]:
        right = pd.get_dummies(theirs, drop_first=True)
        assert np.array_equal(columns_of(X[["age"]], Bands("age", ours)), right)
    new = pd.DataFrame({"age": [-5, 30, 30.01, 55, 1e9]})
    found = columns_of(X[["age"]], Bands("age", [30, 55]), new=new)
    assert found.to_dict("list") == {
        "age[(30, 55]]": [0, 0, 1, 1, 0],
        "age[(55, inf)]": [0, 0, 0, 0, 1],
    }
    with pytest.warns(AccuracyWarning, match=r"No row is in the band \(90, inf\)"):
        columns_of(X, Bands("age", [30, 90]))


def test_interactions_are_products_of_encodings():
    found = columns_of(
        X, Spline("age", 3), Interaction("size", "age"), Interaction("power", "sex", "noise")
    )
    assert_allclose(found["size[L]:age[2]"], (X["size"] == "L") * found["age[2]"])
    assert_allclose(found["power:sex[m]:noise"], X.power * (X.sex == "m") * X.noise)
    assert found.shape[1] == 8 + 6 + 1
    pairs = columns_of(X, Interaction(), Interaction("power", "age"))
    assert pairs.shape[1] == 6 + 14
    assert_allclose(pairs["power:age"], X.age * X.power)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.from_pandas])
def test_a_missing_number_is_the_median_and_a_missing_level_is_a_level(frame):
    fit = Squared().expand(Impute()).fit(frame(GAPS), Y)
    by_hand = GAPS.assign(
        age=GAPS.age.fillna(GAPS.age.median()),
        power=GAPS.power.astype(float).fillna(GAPS.power.median()),
        sex=GAPS.sex.fillna("unknown"),
        no_age=GAPS.age.isna(),
        no_power=GAPS.power.isna(),
    )
    right = Squared().fit(by_hand, Y)
    assert_allclose(fit.predict(frame(GAPS)), right.predict(by_hand))
    assert fit.selected[:2] == ["age", "age[missing]"] and len(fit.coef) == len(right.coef)
    assert_allclose(
        fit.predict(frame(GAPS[:1].assign(sex=None, age=None))), right.predict(by_hand[:1])
    )
    assert_allclose(fit.predict(frame(GAPS.fillna({"sex": " "}))), right.predict(by_hand))
    assert_allclose(
        fit.predict(frame(GAPS.assign(noise=np.nan))),
        fit.predict(frame(GAPS.assign(noise=X.noise.median()))),
    )
    with pytest.raises(ValueError, match=r"'size'.*missing.*unseen level"):
        fit.predict(frame(GAPS.assign(size=None)))


@pytest.mark.parametrize(
    "form", [np.asarray, sp.csr_array, np.ndarray.tolist, np.ma.masked_invalid]
)
def test_an_array_is_expanded_by_position(form):
    numbers = GAPS[["age", "power", "noise"]].astype(float)
    by_name = RIDGE.expand(*TERMS[:3], Interaction("age", "noise")).fit(numbers, Y)
    objective = RIDGE.expand(Impute(), Spline(0, 5), Bands(1, 4), Interaction(0, 2))
    fit = objective.fit(form(numbers.to_numpy()), Y)
    assert_allclose(fit.coef, by_name.coef, atol=1e-6)
    assert {"x0[1]", 2, "x0[1]:x2"} <= set(fit.selected)
    for model in (fit, by_name):
        for new in (numbers, form(numbers.to_numpy())):
            assert_allclose(model.predict(new), by_name.predict(numbers), atol=1e-6)


TARGETS = {
    lr.Huber(0.3): Y,
    lr.Quantile(0.8): Y,
    lr.Tweedie(): np.maximum(Y, 0),
    lr.Logistic(): Y > 1,
    lr.Cox(): np.column_stack([np.exp(-Y), np.arange(N) % 4 > 0]),
    lr.Multinomial(): np.digitize(Y, [0.5, 1.5]),
    Squared(): np.column_stack([Y, Y**2]),
}


@pytest.mark.parametrize("loss", TARGETS, ids=repr)
def test_every_loss_fits_the_written_out_columns_and_predicts_from_its_file(loss):
    y, written = TARGETS[loss], columns_of(GAPS, *TERMS)
    labels = [":".join(x.split("[")[0] for x in name.split(":")) for name in written]
    fit = (loss + 2 * GroupLasso()).expand(*TERMS).fit(GAPS, y)
    assert fit.objective == pytest.approx((loss + 2 * GroupLasso(labels)).fit(written, y).objective)
    fit.save(file := io.StringIO())
    for model in (lr.load(io.StringIO(file.getvalue())), pickle.loads(pickle.dumps(fit.model))):
        assert np.array_equal(model.decision_function(GAPS), fit.decision_function(GAPS))
        assert model.effect("age").equals(fit.effect("age"))


def test_every_call_takes_an_expansion():
    lasso, written = Squared() + lam * L1(), columns_of(GAPS, *TERMS)
    expanded = lasso.expand(*TERMS)
    options = {"cv": 3, "lambdas": [9, 3, 0], "scoring": "neg_mean_absolute_error"}
    assert_allclose(expanded.cv(GAPS, Y, **options).mean, lasso.cv(written, Y, **options).mean)
    assert (
        expanded.path(GAPS, Y).select("bic").selected
        == lasso.path(written, Y).select("bic").selected
    )
    assert expanded.compile(GAPS, Y, lam=3).problem.solve() == pytest.approx(
        lasso.fit(written, Y, lam=3).objective
    )
    assert len(expanded.stability(GAPS, Y, subsamples=2).frequency) == written.shape[1]
    best = lr.best_subset(X, Y, loss=Squared().expand(Spline("age", 5))).at(1)
    assert best.selected == [f"age[{k}]" for k in range(1, 6)]
    fit = expanded.fit(GAPS, Y, lam=3)
    assert_allclose(fit.predict(dd.from_pandas(GAPS, 2)), fit.predict(GAPS))
    with pytest.raises(ValueError, match="Dask"):
        expanded.fit(dd.from_pandas(GAPS, 2), Y, lam=3)
    assert eval(repr(expanded), vars(lr)) == expanded == pickle.loads(pickle.dumps(expanded))


def test_the_estimators_take_an_expansion():
    numbers = GAPS[["age", "power", "noise"]].to_numpy(float, na_value=np.nan)
    objective = RIDGE.expand(Impute(), Spline(0), Interaction(0, 1))
    regressor = lr.LossRegressor(objective).fit(numbers, Y)
    assert_allclose(regressor.predict(numbers), objective.fit(numbers, Y).predict(numbers))
    assert regressor.importances_.shape == (3,) and regressor.importances_.argmin() == 2
    selector = lr.SubsetSelector(1, loss=Squared().expand(Impute(), Spline(0))).fit(numbers, Y)
    assert selector.transform(numbers).shape == (N, 1) and selector.support_[0]


def test_names_reach_all_of_a_terms_coefficients_and_differences_its_chain_alone():
    smooth = 5 * L2().of(Differences(2, over="age")) + 3 * L1().of(Differences(over="power"))
    objective = Squared() + smooth + L1(weights={"age": 0, "power": 0, "age:sex": np.inf})
    fit = objective.expand(*TERMS).fit(GAPS, Y, standardize=True)
    written = fit.model.design_matrix(GAPS).to_numpy()
    coef, intercept, deviations = cp.Variable(15), cp.Variable(), written.std(axis=0)
    curve, bands = cp.hstack([0, coef[:5]]), cp.hstack([0, coef[6:9]])
    value = (
        cp.sum_squares(Y - intercept - written[:, :15] @ coef)
        + 5 * np.mean(deviations[:5] ** 2) * cp.sum_squares(cp.diff(curve, 2))
        + 3 * cp.norm1(cp.diff(bands))
        + deviations[10:15] @ cp.abs(coef[10:])
    )
    assert fit.objective == pytest.approx(cp.Problem(cp.Minimize(value)).solve())
    assert not fit.coef[15:].any()


@pytest.mark.parametrize("increasing", [True, False])
@pytest.mark.parametrize("solver", ["auto", "lagrangian", "CLARABEL"])
def test_monotone_bands_are_isotonic_regression_with_exact_ties(increasing, solver):
    age, weight = X[["age"]].round(-1), 1 + np.arange(N) % 3
    objective = (
        Squared().expand(Bands("age", range(20, 80, 10))).subject_to(Monotone("age", increasing))
    )
    fit = objective.fit(age, Y, sample_weight=weight, solver=solver)
    right = IsotonicRegression(increasing=increasing).fit(age, Y, weight).predict(age)
    assert_allclose(fit.predict(age), right, atol=1e-7)
    assert len(set(fit.effect("age").effect)) == len(set(right))


@pytest.mark.parametrize("loss", [Squared(), lr.Absolute(), lr.Tweedie(), lr.Cox()], ids=repr)
def test_a_monotone_constraint_holds_exactly_along_a_path(loss):
    y = Y if loss in (Squared(), lr.Absolute()) else TARGETS[loss]
    limits = Monotone("age"), Monotone("power", False), Monotone("size"), Monotone("noise")
    objective = (loss + lam * L1()).expand(*TERMS[:3]).subject_to(*limits)
    path = objective.path(GAPS, y, standardize=True, lambdas=[9, 3, 1, 0.1])
    fit = path.at(0.5)
    coefs = np.vstack([path.coefs, fit.coef])
    for chain in (coefs[:, :5], -coefs[:, 6:9], coefs[:, 12:14], coefs[:, 14:]):
        assert np.all(np.diff(chain, prepend=0) >= 0)
    assert np.diff(fit.effect("age", np.linspace(-50, 150, 500)).effect).min() > -1e-15
    assert fit.status == "optimal" and fit.cross_check().ok and len(fit.duals.constraints) == 4


def test_a_monotone_effect_is_so_at_each_level_that_it_interacts_with():
    terms = Bands("age", 5), Interaction("age", "sex"), Interaction("size", "age")
    fit = Squared().expand(*terms).subject_to(Monotone("age")).fit(X, Y)
    grid = pd.MultiIndex.from_product(
        [["f", "m"], ["S", "M", "L"], range(20, 80, 5), [5], [0]],
        names=["sex", "size", "age", "power", "noise"],
    ).to_frame(index=False)
    rows = fit.model.design_matrix(grid).to_numpy().reshape(6, 12, -1)
    written, coef = fit.model.design_matrix(X).to_numpy(), cp.Variable(len(fit.coef))
    rising = np.diff(rows, axis=1).reshape(66, -1) @ coef >= 0
    right = cp.Problem(cp.Minimize(cp.sum_squares(Y - cp.Variable() - written @ coef)), [rising])
    assert fit.objective == pytest.approx(right.solve("CLARABEL"))
    assert np.diff(fit.predict(grid).reshape(6, 12)).min() > -1e-9


def test_a_monotone_effect_is_so_where_its_partner_is_missing():
    terms = Impute(), Bands("age", 5), Bands("power", 3), Interaction("power", "age")
    fit = RIDGE.expand(*terms).subject_to(Monotone("age")).fit(GAPS[["age", "power"]], Y)
    for power in [4, 9, 15, np.nan]:
        predicted = fit.predict(pd.DataFrame({"age": range(20, 80), "power": power}))
        assert np.diff(predicted).min() > -1e-9


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.from_pandas])
def test_the_effects_add_up_to_the_fitted_values(frame):
    table = frame(GAPS)
    fit = (lr.Tweedie() + L2()).expand(*TERMS).fit(table, np.maximum(Y, 0))
    parts = [fit.effect(name, table[name]) for name in X] + [fit.effect("age:sex", table)]
    total = sum(np.asarray(part["effect"]) for part in parts)
    assert_allclose(fit.intercept + total, fit.decision_function(table))
    assert_allclose(parts[0]["ratio"], np.exp(parts[0]["effect"]))
    assert sorted(fit.effect("size")["value"]) == ["L", "M", "S"]
    assert list(fit.effect("power")["effect"]) == [0, *fit.coef[6:9]]
    assert len(fit.effect("sex")) == 3 and len(fit.effect("age:sex")) == 303


def test_a_fit_without_expansions_has_effects_too():
    fit = Squared().fit(X, np.column_stack([Y, -Y]))
    table = fit.effect("age")
    assert list(table) == ["value", "output", "effect"]
    assert_allclose([table.value.min(), table.value.max()], [X.age.min(), X.age.max()])
    assert_allclose(table.effect, table.value * np.tile(fit.coef[0], 101))
    assert_allclose(fit.model.effect("age", [1]).effect, fit.coef[0])


def test_the_plots_show_each_selected_term_in_its_own_units():
    table = GAPS.rename(columns={"noise": "$x$"})
    fit = (Squared() + L2(weights={"size": np.inf})).expand(*TERMS).fit(table, Y)
    figure = Figure()
    axes = fit.plot(ax=figure.subplots(2, 3))
    assert [ax.get_xlabel() for ax in axes] == ["age", "power", "sex", r"\$x\$", "age"]
    assert_allclose(axes[0].lines[0].get_xydata(), fit.effect("age"))
    assert len(axes[4].lines) == 3 and axes[4].get_title() == "age:sex"
    figure.draw_without_rendering()
    assert fit.model.plot("sex", axes[0]) is axes[0]


def test_a_standardized_path_is_drawn_in_standardized_coefficients():
    numbers = X[["age", "power"]]
    path = (Squared() + lam * L1()).path(numbers, Y, standardize=True)
    ax = path.plot(Figure().subplots(), against="lam")
    ends = [line.get_ydata()[-1] for line in ax.lines if line.get_label() in numbers]
    assert_allclose(ends, path.coefs[-1] * numbers.std(ddof=0))
    assert ax.get_ylabel() == "standardized coefficient"


def test_an_interaction_of_categoricals_stays_sparse():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({name: pd.Categorical(rng.integers(40, size=20_000)) for name in "ab"})
    objective = (Squared() + 30 * L1()).expand(Interaction())
    tracemalloc.start()
    fit = objective.fit(table, (table.a == 3) * (table.b == 5) * 9.0)
    fit.predict(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "a[3]:b[5]" in fit.selected and peak < 8 * 20_000 * 1599 / 10


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("Squared().expand(Spline('sex')).fit(X, Y)", "'sex' of X is text.*need numbers"),
        ("Squared().expand(Spline('power', 12)).fit(X, Y)", "13 distinct values.*'power' has 12"),
        ("Squared().expand(Spline('age', knots=[5])).fit(X, Y)", "inside the range"),
        ("Squared().expand(Bands('age')).fit(X.assign(age=1), Y)", "2 distinct values"),
        ("Squared().expand(Bands('age')).fit(X.assign(age=np.inf), Y)", "'age'.*infinite"),
        ("Squared().expand(Impute('agee')).fit(X, Y)", "Unknown column 'agee'"),
        ("Squared().expand(Spline('age')).fit(X[['age']].to_numpy(), Y)", "no column names"),
        ("Squared().expand(Impute('age', 'sex')).fit(GAPS, Y)", "'power'.*missing value"),
        ("Squared().expand(Impute()).fit(X.assign(age=np.nan), Y)", "'age'.*missing in all rows"),
        ("Squared().expand(Impute()).fit(X.assign(sex=None), Y)", "'sex'.*missing in all rows"),
        ("Squared().expand(Spline('age'), Bands('age'))", "expanded twice"),
        ("Squared().expand(Interaction()).fit(sp.eye_array(N, 10**5), Y)", "GB of memory"),
        ("Squared().expand(Interaction()).fit(X.assign(**{'age:sex': 1}), Y)", "two columns"),
        ("Bands('age', [3, 2])", "increasing order, but 2 follows 3"),
        ("Spline('age', df=2)", "df must be an integer of at least 3"),
        ("Interaction('age', 'age')", "different columns"),
        ("Squared().subject_to(Monotone('sex')).fit(X, Y)", "order of the levels"),
        ("Squared().subject_to(Monotone('size[M]')).fit(X, Y)", "part of 'size'"),
        ("lr.Multinomial().subject_to(Monotone('age')).fit(X, Y > 1)", "constrain nothing"),
        (
            "Squared().expand(Interaction('age', 'noise')).subject_to(Monotone('age')).fit(X, Y)",
            "numeric column 'noise'",
        ),
        ("Squared().fit(X, Y).effect('agee')", "Unknown column 'agee'"),
        ("Squared().fit(X, Y).effect('sex', ['x'])", "unseen level 'x'"),
        ("Squared().fit(X, Y).effect('age', [np.nan])", "missing value"),
    ],
)
def test_errors_name_their_cause(code, message):
    with pytest.raises(ValueError, match=message):
        eval(code)
