"""Every exact pair is optimal at every knot and between knots, on degenerate data."""

import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from exact import PAIRS, Case, assert_optimal, with_options
from formulas import ABSOLUTE, HINGE, HUBER, SQUARED, noisy_data
from hard_cases import cases
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.optimize import linprog

import lossreg as lr

every_pair = pytest.mark.parametrize(("loss", "penalty"), PAIRS, ids=str)
NAMES = [name for name, _, _ in cases()]


@every_pair
@pytest.mark.parametrize("name", NAMES)
def test_hard_cases(loss, penalty, name, hard_seed):
    case = Case(loss, penalty, *list(cases(hard_seed))[NAMES.index(name)][1:])
    path = case.path()
    assert path.lambdas[-1] == 0 or (loss, penalty) == (SQUARED, "L2")
    turn = NAMES.index(name) + PAIRS.index((loss, penalty))
    assert_optimal(case, path, with_rival=hard_seed > 0 or turn % 4 == 0)


def test_a_path_whose_last_proven_knot_is_optimal_at_zero_reaches_zero():
    test_hard_cases(lr.Absolute(), "L2", "all levels of a factor", 14)


@every_pair
@pytest.mark.one_in(5)
def test_hard_cases_cross_check(loss, penalty, hard_seed):
    _, X, y = list(cases(hard_seed))[-(PAIRS.index((loss, penalty)) + hard_seed) % len(NAMES)]
    assert Case(loss, penalty, X, y).path().cross_check().ok


@every_pair
@pytest.mark.parametrize("k", [1, 2, 6, 7, 10, 17], ids=NAMES.__getitem__)
@pytest.mark.one_in(3)
def test_weights_bounds_no_intercept_and_sparse_input(loss, penalty, k, hard_seed):
    rng = np.random.default_rng([hard_seed, k, PAIRS.index((loss, penalty))])
    case = with_options(loss, penalty, *list(cases(hard_seed))[k][1:], rng)
    try:
        path = case.path()
    except ValueError:  # Bounds can leave the selector no feasible point at all.
        assert penalty == "Dantzig"
        compiled = case.objective.compile(case.X, case.y, lam=1e6, **case.data)
        assert compiled.problem.solve(solver="HIGHS") == np.inf
    else:
        assert_optimal(case, path)


def test_a_path_that_rounding_turns_back_keeps_only_proven_points():
    test_nearly_duplicate_columns(lr.Quantile(0.3), "L2", 1e-8, 8)


def test_equal_rows_on_a_kink_are_proven_without_a_warning():
    case = Case(HINGE, "L2", *list(cases(17))[NAMES.index("duplicate rows")][1:])
    assert_optimal(case, case.path())


def test_the_three_way_tie():
    _, X, y = next(cases())
    path = (lr.Squared() + lr.lam * lr.L1()).path(X, y)
    np.testing.assert_allclose(path.coefs, [[0, 0, 0], [1, 1, 1]], rtol=1e-14)
    assert path.lambdas.tolist() == [16, 0]
    assert [str(event) for event in path.events] == [f"lam = 16: x{j} enters" for j in range(3)]


@st.composite
def small_integers(draw):
    n, p = draw(st.integers(2, 8)), draw(st.integers(1, 5))
    entries = st.integers(-2, 2).map(float)
    X = draw(arrays(float, (n, p), elements=entries, fill=st.nothing()))
    y = draw(
        arrays(float, n, elements=entries, fill=st.nothing()).filter(
            lambda y: y.max() > np.median(y)
        )
    )
    return X, y


@every_pair
@settings(max_examples=25)
@given(small_integers(), st.booleans(), st.sampled_from([None, (0.0, np.inf), (-1.0, 1.0)]))
@pytest.mark.one_in(6)
def test_small_integer_matrices(loss, penalty, data, fit_intercept, bounds):
    bounds = None if penalty == "L2" and loss == SQUARED else bounds
    case = Case(loss, penalty, *data, bounds=bounds, data={"fit_intercept": fit_intercept})
    assert_optimal(case, case.path())


@pytest.mark.parametrize(
    ("loss", "penalty"),
    [(SQUARED, "L1"), (SQUARED, "L2"), (SQUARED, "Dantzig"), (HINGE, "L1"), (HINGE, "L2")],
    ids=str,
)
@pytest.mark.parametrize("sparse", [False, True])
def test_far_more_columns_than_rows(loss, penalty, sparse):
    rng = np.random.default_rng(0)
    X = sp.random_array((20, 1500), density=0.3, rng=rng).toarray()
    case = Case(loss, penalty, X, X[:, :3].sum(axis=1) + rng.standard_normal(20), sparse=sparse)
    assert_optimal(case, case.path(), with_rival=False)  # A backend would take minutes.


@pytest.mark.parametrize("loss", [SQUARED, lr.Huber(0.7)], ids=repr)
def test_a_fixed_l1_term_makes_duplicates_jump(loss):
    X, y = noisy_data(0, p=2)
    objective = loss + lr.lam * lr.L1(weights=[1, 1, 2]) + 0.5 * lr.L1(weights=[1, 0, 0])
    path = objective.path(X[:, [0, 1, 0]], y)
    before, after = path.coefs[np.isclose(path.lambdas, 0.5)]
    assert before[2] == after[0] == 0 and before[0] == pytest.approx(after[2]) != 0
    assert path.cross_check().ok


def assert_right_or_warned(case):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        path = case.path()
        if path.exact and path.lambdas[-1] > 0 and (case.loss, case.penalty) != (SQUARED, "L2"):
            assert "last proven knot" in str(caught[0].message)
        if path.exact:
            assert_optimal(case, path, unless_warned=caught)
        else:
            assert caught


@every_pair
@pytest.mark.parametrize("distance", [1e-4, 1e-6, 1e-8, 1e-10, 1e-12])
@pytest.mark.one_in(6)
def test_nearly_duplicate_columns(loss, penalty, distance, hard_seed):
    X, y = noisy_data(hard_seed, n=16, p=3)
    twin = X[:, 0] + distance * np.random.default_rng(hard_seed + 100).standard_normal(16)
    assert_right_or_warned(Case(loss, penalty, np.column_stack([X, twin]), y))


@every_pair
@pytest.mark.parametrize(
    "scales", [[1e-8] * 4, [1e8] * 4, [1e-8, 1e8, 1, 1e4], [1e8, 1e-8, 1e-3, 1]], ids=str
)
@pytest.mark.one_in(4)
def test_extreme_column_scales(loss, penalty, scales, hard_seed):
    X, y = noisy_data(hard_seed, n=16, p=4)
    assert_right_or_warned(Case(loss, penalty, X * scales, y))


def test_a_path_that_rounding_defeats_names_the_columns_and_solves_below_by_other_means(diabetes):
    X, y = diabetes
    X = X.assign(twin=X["bmi"] + 1e-13 * np.random.default_rng(0).standard_normal(len(y)))
    match = "last proven knot: the columns 'bmi', 'twin' are too close"
    with pytest.warns(UserWarning, match=match) as caught:
        path = (lr.Squared() + lr.lam * lr.L1()).path(X, y)
    assert len(caught) == 1 and path.exact and 0 < path.lambdas[-1] < 1e-6
    assert_optimal(Case(SQUARED, "L1", X.to_numpy(), y.to_numpy()), path, with_rival=False)
    apart = X.assign(twin=1e13 * (X["twin"] - X["bmi"]))  # The same span, well conditioned.
    with warnings.catch_warnings(action="ignore"):
        end = path.at(0)
    assert end.objective - end.gap <= (1 + 1e-8) * lr.Squared().fit(apart, y).objective


@every_pair
def test_invariances(loss, penalty):
    X, y = noisy_data(4, n=25)
    rng, counts = np.random.default_rng(0), np.arange(25) % 3
    case = Case(loss, penalty, X, y)
    objective, y, base = case.objective, case.y, case.path(sample_weight=counts)
    lambdas = base.lambdas[0] * np.geomspace(0.93, 1e-3, 25)
    expected, rows, columns = base.coefs_at(lambdas), rng.permutation(25), rng.permutation(5)
    shuffled = objective.path(X[rows][:, columns], y[rows], sample_weight=counts[rows])
    np.testing.assert_allclose(shuffled.coefs_at(lambdas), expected[:, columns], atol=1e-9)
    repeated = objective.path(np.repeat(X, counts, axis=0), np.repeat(y, counts))
    np.testing.assert_allclose(repeated.coefs_at(lambdas), expected, atol=1e-9)
    if loss.classification or "+" in penalty:
        return
    for scale in [3e-7, 7e5]:
        if isinstance(loss, lr.Huber):
            objective = Case(SQUARED, penalty, X, y).term * lr.lam + lr.Huber(scale * loss.delta)
        degree = (2 if loss in (SQUARED, lr.Huber(0.7)) else 1) - (2 if penalty == "L2" else 1)
        scaled = objective.path(X, scale * y, sample_weight=counts).coefs_at(
            scale**degree * lambdas
        )
        np.testing.assert_allclose(scaled / scale, expected, atol=1e-9)


def test_an_exact_fit_at_the_least_norm_is_the_whole_path():
    pair = HUBER, "Linf"
    k = NAMES.index("more columns than rows")
    rng = np.random.default_rng([6, k, PAIRS.index(pair)])
    case = with_options(*pair, *list(cases(6))[k][1:], rng)
    assert_optimal(case, case.path())


@pytest.mark.parametrize("seed", [2, 11])
def test_a_selector_on_near_twins_does_not_trade_feasibility_for_its_objective(seed):
    test_nearly_duplicate_columns(SQUARED, "Dantzig", 1e-6, seed)


def test_polishing_an_exact_fit_does_not_bend_the_edge_before_it():
    test_extreme_column_scales(lr.SquaredHinge(), "Linf", [1e8, 1e-8, 1e-3, 1], 6)


@pytest.mark.parametrize("noise", [1e-5, 1e-7])
def test_a_close_fit_keeps_the_knots_far_below_it(noise):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((30, 8))
    y = X[:, :3] @ [1.0, -2.0, 3.0] + noise * rng.standard_normal(30)
    path = (SQUARED + lr.lam * lr.L1()).path(X, y)
    least_squares = np.linalg.lstsq(np.column_stack([X, np.ones(30)]), y)[0][:-1]
    assert path.lambdas[-1] == 0 and len(path.lambdas) >= 9
    np.testing.assert_allclose(path.coefs[-1], least_squares, rtol=0, atol=1e-12)


def test_a_knot_far_below_the_last_keeps_its_digits():
    test_extreme_column_scales(SQUARED, "Dantzig", [1e8, 1e-8, 1e-3, 1], 2)


@pytest.mark.parametrize("seed", [0, 1, 5])
@pytest.mark.parametrize("form", [np.asarray, sp.csc_array])
def test_drift_along_a_long_path_does_not_hide_its_exact_fit(seed, form):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((50, 800)).cumsum(axis=1) * (rng.random((50, 800)) < 0.4)
    y, weights = rng.standard_normal(50), rng.uniform(0.01, 5, 50)
    path = (SQUARED + lr.lam * lr.Dantzig()).path(form(X), y, sample_weight=weights)
    rows, target = X[1:] - X[0], y[1:] - y[0]
    least = linprog(np.ones(1600), A_eq=np.hstack([rows, -rows]), b_eq=target).fun
    assert path.lambdas[-1] == 0
    assert np.abs(path.coefs[-1]).sum() == pytest.approx(least, rel=1e-8)
    np.testing.assert_allclose(path.intercepts[-1] + X @ path.coefs[-1], y, atol=1e-9)


@pytest.mark.parametrize(
    ("loss", "penalty", "shape"),
    [(SQUARED, "L1", (100, 90)), (HUBER, "L1", (70, 60)), (HINGE, "L2", (60, 50))],
    ids=str,
)
def test_a_path_with_many_active_columns(loss, penalty, shape):
    rng = np.random.default_rng(1)
    X = rng.standard_normal(shape)
    case = Case(loss, penalty, X, X[:, 0] + rng.standard_normal(len(X)))
    path = case.path()
    assert path.lambdas[-1] == 0 and path.coefs[-1].all()
    assert_optimal(case, path)


@pytest.mark.parametrize(
    ("loss", "penalty"), [(ABSOLUTE, "L1"), (HINGE, "L1"), (HINGE, "L2")], ids=str
)
def test_more_than_a_third_of_the_rows_on_kinks(loss, penalty):
    rng = np.random.default_rng(2)
    X = rng.standard_normal((30, 14))
    case = Case(loss, penalty, X, X[:, 0] + 3 * rng.standard_normal(30))
    path = case.path()
    assert_optimal(case, path)
    assert np.isclose(path.intercepts[-1] + X @ path.coefs[-1], case.y).sum() > 10


@every_pair
def test_the_check_of_a_path_can_fail_without_the_librarys_bound(loss, penalty):
    case = Case(loss, penalty, *noisy_data(0))
    path = case.path()
    middle = len(path.lambdas) // 2
    lam = path.lambdas[middle]
    value = case.value(lam, path.coefs[middle], path.intercepts[middle])
    assert case.rival(lam) == pytest.approx(value, rel=1e-5)
    # The points of a larger lam, with a library that calls them all optimal.
    order = np.maximum(np.arange(len(path.lambdas)) - len(path.lambdas) // 3, 0)
    wrong = SimpleNamespace(
        exact=True,
        lambdas=path.lambdas,
        coefs=path.coefs[order],
        intercepts=path.intercepts[order],
        at=lambda lam: SimpleNamespace(objective=1e300, gap=0.0, attempts=()),
    )
    with pytest.raises(AssertionError):
        assert_optimal(case, wrong)
