"""Data as people hold it gives the result of clean data, or an error that names the cause."""

from decimal import Decimal
from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp

from lossreg import (
    L1,
    L2,
    Bounds,
    GroupLasso,
    Hinge,
    Linear,
    Logistic,
    Poisson,
    Squared,
    best_subset,
    lam,
    lar,
    stepwise,
)

RNG = np.random.default_rng(0)
X = RNG.integers(0, 5, (30, 3)) * (RNG.random((30, 3)) < [0.9, 0.4, 0.4]) * 1.0
Y = np.round(X @ [2, -1, 0] + 3 * RNG.standard_normal(30))
NAMES = ["age", "dose", "mass"]
FRAME = pd.DataFrame(X, columns=NAMES)
SITE = RNG.choice(["B", "C", "A"], 30)
LASSO = Squared() + 4 * L1()


def with_duplicate_entries(matrix):
    coo = sp.coo_array(matrix / 2)
    return sp.coo_array(
        (np.tile(coo.data, 2), (np.tile(coo.row, 2), np.tile(coo.col, 2))), coo.shape
    )


def read_only(array):
    array = array.copy()
    array.setflags(write=False)
    return array


FORMS = {
    **{
        dtype: X.astype(dtype)
        for dtype in ["int8", "uint64", "float16", "float32", ">f8", "longdouble", "object"]
    },
    "fortran": np.asfortranarray(X),
    "strided": np.repeat(X, 2, axis=1)[:, ::2],
    "read-only": read_only(X),
    "masked": np.ma.masked_invalid(X),
    "lists": X.tolist(),
    "decimals": [[Decimal(int(value)) for value in row] for row in X],
    **{
        form.__name__: form(X)
        for form in [sp.csr_matrix, sp.csc_array, sp.lil_matrix, sp.dok_array]
    },
    "sparse integers": sp.csr_array(X.astype("int8")),
    "sparse with duplicates": with_duplicate_entries(X),
    "pandas": FRAME,
    "pandas without names": pd.DataFrame(X),
    "pandas mixed": FRAME.astype(
        {"age": "Int64", "dose": object, "mass": pd.SparseDtype(float, 0)}
    ),
    "pandas with other labels": FRAME.set_axis(range(100, 130)),
    "polars": pl.DataFrame(X, schema=NAMES),
    "polars mixed": pl.DataFrame(X, schema=NAMES).cast({"age": pl.UInt8, "dose": pl.Decimal(9, 2)}),
}


@pytest.mark.parametrize("solver", ["homotopy", "CLARABEL"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_x_gives_the_same_fit(form, solver):
    clean, fit = (LASSO.fit(each, Y, solver=solver, standardize=True) for each in (X, FORMS[form]))
    np.testing.assert_allclose(fit.coef, clean.coef, rtol=1e-10)
    np.testing.assert_allclose(
        fit.predict(FORMS[form]), clean.intercept + X @ clean.coef, atol=1e-10
    )


@pytest.mark.parametrize(
    "y",
    [
        Y.tolist(),
        Y.astype("int16"),
        Y[:, None],
        pd.Series(Y),
        pd.DataFrame({"y": Y}),
        pl.Series(Y),
        pl.DataFrame({"y": Y}),
    ],
    ids=lambda y: type(y).__name__,
)
def test_every_form_of_y_gives_the_same_fit(y):
    assert np.array_equal(LASSO.fit(FRAME, y).coef, LASSO.fit(X, Y).coef)


def test_booleans_are_numbers():
    assert np.array_equal(
        LASSO.fit(X > 1, Y > 0).coef, LASSO.fit(1.0 * (X > 1), 1.0 * (Y > 0)).coef
    )
    assert np.array_equal(LASSO.fit(FRAME > 1, Y).coef, LASSO.fit(X > 1, Y).coef)


@pytest.mark.parametrize("form", [np.asfortranarray, sp.csc_array])
def test_input_is_neither_changed_nor_kept(form):
    A, y, weight = form(X.copy()), Y.copy(), np.ones(30)
    path = (Squared() + lam * L1()).path(A, y, sample_weight=weight, standardize=True)
    assert np.array_equal(sp.csc_array(A).toarray(), X) and np.array_equal(y, Y)
    before = path.at(3).objective
    A *= 7
    y[:], weight[:] = 0, 5
    assert path.at(3).objective == before


CATEGORICALS = [
    FRAME.assign(site=pd.Categorical(SITE)),
    pl.DataFrame(X, schema=NAMES).with_columns(site=pl.Series(SITE, dtype=pl.Categorical)),
    pl.DataFrame(X, schema=NAMES).with_columns(
        site=pl.Series(SITE, dtype=pl.Enum(["A", "B", "C"]))
    ),
]


@pytest.mark.parametrize("frame", CATEGORICALS)
def test_a_categorical_becomes_indicators(frame):
    encoded = np.column_stack([X, SITE == "B", SITE == "C"])
    expected = (Squared() + 900 * L1(weights=[1, 1, 1, 0, 0])).fit(encoded, Y)
    for weights in [{"site": 0}, {"site[C]": 0, "site[B]": 0}, [1, 1, 1, 0]]:
        fit = (Squared() + 900 * L1(weights=weights)).fit(frame, Y)
        assert fit.selected == ["site[B]", "site[C]"]
        np.testing.assert_allclose(fit.coef, expected.coef)
    rows = np.flatnonzero(SITE == "C")
    new = pd.DataFrame({"extra": "text", "site": SITE[rows], **FRAME.iloc[rows, ::-1]})
    np.testing.assert_allclose(fit.predict(new), expected.predict(encoded[rows]))
    assert type(fit.to_frame()) is type(frame)
    with pytest.raises(ValueError, match="Column 'site' of X has the unseen level 'D'"):
        fit.predict(new.assign(site="D"))
    with pytest.raises(ValueError, match="missing column 'site'"):
        fit.predict(new.drop(columns="site"))


def test_levels_keep_their_declared_order_and_an_absent_one_is_unseen():
    frame = FRAME.assign(site=pd.Categorical(SITE, ["C", "A", "B"]))
    fit = LASSO.fit(frame[SITE != "B"], Y[SITE != "B"])
    assert list(fit.to_frame()["name"]) == ["intercept", *NAMES, "site[A]", "site[B]"]
    with pytest.raises(ValueError, match="unseen level 'B'"):
        fit.predict(frame)


def test_names_make_column_order_irrelevant():
    penalty = GroupLasso({"age": "a", "dose": "b", "mass": "b"}, weights={"b": 2}) + L2(
        weights={"age": 5}
    )
    objective = (Squared() + penalty).subject_to(
        Bounds(upper={"age": 1}), Linear(pd.DataFrame({"mass": [1], "dose": [-1]}), upper=0.1)
    )
    by_position = (
        Squared() + GroupLasso([1, 0, 0], weights=[2, 1]) + L2(weights=[5, 1, 1])
    ).subject_to(Bounds(upper=[1, None, None]), Linear([0, -1, 1], upper=0.1))
    np.testing.assert_allclose(
        objective.fit(FRAME.iloc[:, ::-1], Y).coef[::-1], by_position.fit(X, Y).coef
    )


POSITIVE = Y > 2
LABELS = [
    (np.where(POSITIVE, "yes", "no"), ["no", "yes"]),
    (POSITIVE.tolist(), [False, True]),
    (np.where(POSITIVE, 7, 3), [3, 7]),
    (pl.Series(np.where(POSITIVE, "b", "a"), dtype=pl.Categorical), ["a", "b"]),
    (pd.Series(pd.Categorical(np.where(POSITIVE, "b", "a"), ["b", "a"])), ["a", "b"]),
    (
        pd.Series(
            pd.Categorical(np.where(POSITIVE, "high", "low"), ["low", "mid", "high"], ordered=True)
        ),
        ["low", "high"],
    ),
    (
        pd.Categorical(np.where(POSITIVE, "high", "low"), ["low", "high"], ordered=True),
        ["low", "high"],
    ),
    (pl.Series(np.where(POSITIVE, "high", "low"), dtype=pl.Enum(["low", "high"])), ["low", "high"]),
]


@pytest.mark.parametrize(("y", "classes"), LABELS)
def test_any_two_labels(y, classes):
    objective = Hinge() + L2()
    fit, signed = objective.fit(X, y), objective.fit(X, 2.0 * POSITIVE - 1)
    assert fit.classes.tolist() == classes and np.array_equal(fit.coef, signed.coef)
    assert fit.predict(X).tolist() == [classes[int(f > 0)] for f in signed.decision_function(X)]


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_standardize_is_scaling_by_the_weighted_deviation(form, fit_intercept):
    weight = np.arange(30) % 4
    deviation = np.sqrt(np.diag(np.cov(X.T, aweights=weight, ddof=0)))
    options = {"sample_weight": weight, "fit_intercept": fit_intercept}
    objective = (Squared() + 3 * L2()).subject_to(L1() <= 2)
    fit = objective.subject_to(Bounds(upper=0.9)).fit(form(X), Y, standardize=True, **options)
    scaled = objective.subject_to(Bounds(upper=0.9 * deviation)).fit(X / deviation, Y, **options)
    np.testing.assert_allclose(fit.coef * deviation, scaled.coef, atol=1e-10)
    assert fit.objective == pytest.approx(scaled.objective, rel=1e-10)


@pytest.mark.parametrize("solver", ["homotopy", "CLARABEL"])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_constants_are_not_errors(form, solver):
    wider, options = (
        form(np.column_stack([X, np.full(30, 0.1), np.zeros(30)])),
        {"solver": solver, "standardize": True},
    )
    fit = Squared().fit(wider, Y, **options)
    np.testing.assert_allclose(fit.coef, [*Squared().fit(X, Y).coef, 0, 0], rtol=1e-9)
    path = (Squared() + lam * L1()).path(wider, np.full(30, 0.1), **options)
    assert (
        not path.coefs.any()
        and np.allclose(path.intercepts, 0.1)
        and path.at(1).status == "optimal"
    )
    assert LASSO.fit(form(X[:1]), [3], **options).intercept == pytest.approx(3)


def damaged(value, frame=FRAME):
    frame = frame.astype(object if not isinstance(value, float) else float)
    frame.loc[4, "dose"] = value
    return frame


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": damaged(np.nan)}, "Column 'dose' of X has a missing value .* row 4"),
        ({"X": damaged(None)}, "Column 'dose' of X has a missing value .* row 4"),
        ({"X": damaged(np.inf)}, "Column 'dose' of X has an infinite value in row 4"),
        ({"X": damaged("n/a")}, "Column 'dose' of X holds text .*'n/a' in row 4"),
        ({"X": damaged(np.nan).to_numpy()}, "Column 1 of X has a missing value .* row 4"),
        ({"X": damaged("7").to_numpy().tolist()}, "Column 1 of X holds text"),
        ({"X": sp.csr_array(damaged(-np.inf).to_numpy())}, "Column 1 of X has an infinite value"),
        ({"X": np.ma.masked_invalid(damaged(np.nan).to_numpy())}, "masked.* row 4, column 1"),
        (
            {"X": pl.DataFrame({"a": [1.0] * 29 + [None]})},
            "Column 'a' of X has a missing .* row 29",
        ),
        ({"X": FRAME.assign(site=pd.Categorical([None, *SITE[1:]]))}, "'site' of X has a missing"),
        (
            {"X": FRAME.assign(day=pd.Timestamp("2020-01-01"))},
            "Column 'day' of X has dtype datetime",
        ),
        ({"X": FRAME.set_axis(["a", "b", "a"], axis=1)}, "'a'"),
        ({"X": pl.DataFrame(X).lazy()}, "lazy frame"),
        ({"X": X + 0j}, "complex"),
        ({"X": X * [1, 1e200, 1]}, "Column 1 of X has values of a size outside"),
        ({"X": X * [1, 1, 1e-200]}, "Column 2 of X has values of a size outside"),
        ({"X": X[:, 0]}, "two-dimensional"),
        ({"X": [[1, 2], [3]]}, "differ in length"),
        ({"X": X[:0], "y": []}, "no rows"),
        ({"X": FRAME[:0], "y": []}, "no rows"),
        ({"X": X[:, :0]}, "no columns"),
        ({"y": Y[:-1]}, "X has 30 rows, but y has length 29"),
        ({"y": np.append(Y[1:], np.nan)}, "y has a missing value .* row 29"),
        ({"y": SITE}, "y holds text"),
        ({"y": X[:, :, None]}, "y must be one-dimensional"),
        ({"X": FRAME, "y": pd.Series(Y)[::-1]}, "same index labels in different orders"),
        ({"sample_weight": np.append(np.ones(29), -1)}, "sample_weight is negative .* row 29"),
        ({"sample_weight": np.zeros(30)}, "zero in every row"),
        ({"sample_weight": [1, 2]}, "sample_weight has length 2"),
        ({"objective": Logistic(), "y": SITE}, "two classes, but y has 3 classes"),
        ({"objective": Logistic(), "y": ["a"] * 30}, "y has one class"),
        ({"objective": Logistic(), "y": [None, *SITE[1:]]}, "y has a missing value"),
        ({"objective": Logistic(), "y": [1, "a"] * 15}, "mixes labels"),
        ({"objective": Logistic(), "y": POSITIVE, "sample_weight": POSITIVE}, "only one class"),
        ({"objective": Poisson()}, "needs y >= 0"),
        ({"objective": Squared() + L1(weights={"agee": 0}), "X": FRAME}, "Unknown column 'agee'"),
        ({"objective": Squared() + L1(weights={"age": 0})}, "X has no column names"),
        ({"objective": Squared() + L1(weights=[1, 2])}, "length 2, but X has 3 columns"),
        ({"objective": Squared() + GroupLasso({"age": 0}), "X": FRAME}, "'dose' of X has no label"),
        ({"objective": Squared() + GroupLasso([0, 0, 1], weights={2: 1})}, "Unknown group 2"),
        ({"objective": Squared().subject_to(Linear([1, 1], 0))}, "A has 2 columns, but X has 3"),
        ({"objective": Squared() + lam * L1()}, "needs a value for lam"),
        ({"objective": Squared() + lam * L1(), "lam": -1}, "lam must be finite and non-negative"),
        ({"objective": L1() + L2()}, "has no loss"),
        ({"objective": 0 * Squared()}, "nothing to fit"),
        ({"lam": 1}, "has no lam"),
        ({"tol": 0}, "tol must be finite and positive"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_names_the_cause(changes, message):
    arguments = {"objective": LASSO, "X": X, "y": Y} | changes
    with pytest.raises(ValueError, match=message):
        arguments.pop("objective").fit(**arguments)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1.5", "2", "#DIV/0!"], r"'#DIV/0!' in row 2.*numeric dtype"),
        (["1.5", "2", "3"], r"'1.5' in row 0.*numeric dtype"),
        (["1", "?", "?"], r"'\?' in row 1.*categorical dtype"),
    ],
)
def test_an_error_about_text_names_the_cell_at_fault(cells, message):
    for library in [pd, pl]:
        with pytest.raises(ValueError, match=f"'dose'.*{message}"):
            Squared().fit(library.DataFrame({"dose": cells}), [1, 2, 3])


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("form", [np.asfortranarray, np.float32, sp.csc_array])
@pytest.mark.parametrize(
    "call",
    [
        partial(LASSO.fit, fit_intercept=False),
        partial(LASSO.fit, standardize=True),
        partial(LASSO.fit, sample_weight=np.arange(30) % 2),
        partial(LASSO.fit, sample_weight=np.arange(1, 31) % 2),
        LASSO.compile,
        (Squared() + lam * L1()).cv,
        best_subset,
        stepwise,
        lar,
    ],
)
def test_every_call_names_a_value_that_is_not_finite(call, form, value):
    with pytest.raises(ValueError, match=r"Column 1 of X has .* in row 4"):
        call(form(damaged(value).to_numpy()), Y)


@pytest.mark.parametrize(
    "form",
    [np.asarray, np.asfortranarray, sp.csr_array, pd.DataFrame, pl.DataFrame, da.from_array],
    ids=lambda form: f"{form.__module__}.{form.__name__}",
)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_column_that_is_constant_up_to_rounding_is_constant(form, dtype):
    shares = np.random.default_rng(1).random((30, 9)).astype(dtype)
    total = 7 * (shares / shares.sum(axis=1, keepdims=True)).sum(axis=1)
    wider = form(np.column_stack([X.astype(dtype), total]))
    assert np.ptp(total) > 0
    for call in [
        partial(LASSO.fit, standardize=True),
        Squared().fit,
        lambda *d: best_subset(*d).at(3),
    ]:
        np.testing.assert_allclose(call(wider, Y).coef, [*call(X, Y).coef, 0], rtol=1e-9)
    through_zero = [
        LASSO.fit(each, Y + 9, standardize=True, fit_intercept=False).coef
        for each in (wider, np.column_stack([X, np.full(30, 7)]))
    ]
    np.testing.assert_allclose(*through_zero, rtol=1e-5)


def test_a_small_real_spread_is_kept():
    np.testing.assert_allclose(Squared().fit(X + 1e12, Y).coef, Squared().fit(X, Y).coef, rtol=1e-9)
