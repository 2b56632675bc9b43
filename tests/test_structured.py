"""Penalties of ``D @ coef``, formula penalties, SLOPE and linear constraints."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from direct import assert_proven, optimum
from exact import stored_fit
from formulas import LOSSES, PIECEWISE, noisy_data, target_for
from hard_cases import cases
from scipy.signal import lfilter
from scipy.stats import norm
from sklearn.isotonic import isotonic_regression

import lossreg as lr
from lossreg import L1, L2, Bounds, Differences, Linear, Penalty, SortedL1, Squared, lam
from lossreg.results.freedom import DegreesOfFreedom

X, Y = noisy_data(1, 50, 8)
FUSED, STEP = L1().of(Differences()), np.diff(np.eye(8), axis=0)
SMOOTH = [loss for loss in LOSSES if loss not in PIECEWISE[3:]]
NATIVE = "homotopy", "descent", "lagrangian", "proximal", "interior_point"


def ring(p):
    """Differences around a circle, whose rows are dependent. The first is repeated."""
    D = np.eye(p) - np.roll(np.eye(p), 1, axis=1)
    return np.vstack([D, 2 * D[:1]])


def structures(p, size):
    """By name: the penalty, and the constraints for coefficients of about this size."""
    ones = np.ones((1, p))
    return {
        "fused": (lam * FUSED, []),
        "trend": (lam * L1().of(Differences(2)), []),
        "sparse fused": (lam * FUSED + 0.5 * lam * L1(), []),
        "ring": (lam * L1().of(ring(p)), [Bounds(-size, 2 * size)]),
        "zero sum": (lam * L1(), [Linear(np.vstack([ones, -2 * ones]), 0, 0)]),
        "portfolio": (lam * L1(), [Linear(ones, size, size), Linear(np.eye(p)[0], upper=size / 4)]),
        "fused simplex": (lam * FUSED, [Linear(np.arange(1, p + 1), size, size), Bounds(0)]),
    }


@pytest.mark.parametrize("name", ["fused", "trend"])
def test_the_paths_of_genlasso(name, diabetes, r_figures):
    theirs, order = r_figures[name], 1 + (name == "trend")
    path = (Squared() + lam * L1().of(Differences(order))).path(*diabetes)
    np.testing.assert_allclose(path.lambdas[:-1], theirs["lambdas"], rtol=1e-9)
    np.testing.assert_allclose(path.coefs[:-1], theirs["coefs"], atol=1e-8)


@pytest.mark.one_in(14)
@pytest.mark.parametrize("case", range(len(list(cases()))), ids=[name for name, *_ in cases()])
@pytest.mark.parametrize("structure", structures(2, 1.0))
@pytest.mark.parametrize("loss", PIECEWISE, ids=repr)
def test_exact_paths_on_degenerate_inputs(loss, structure, case, hard_seed):
    _, X, y = list(cases(hard_seed))[case]
    y = target_for(loss, y)
    penalty, constraints = structures(X.shape[1], float(np.abs(y).mean()))[structure]
    if X.shape[1] == 1 and structure == "portfolio":
        constraints = constraints[:1]
    weight = 1 + np.arange(len(y)) % 3 * (case % 2)
    path = (loss + penalty).subject_to(*constraints).path(X, y, sample_weight=weight)
    assert path.exact and path.lambdas[-1] == 0
    lambdas, coefs = path.lambdas, path.coefs
    points = [(3 * lambdas[0] + 1, coefs[0])]
    # The first vertex at each knot, and the middles of some edges that are no jumps.
    knots = np.unique(lambdas, return_index=True)[1]
    points += [(lambdas[k], coefs[k]) for k in knots[:: 1 + len(knots) // 4]]
    edges = np.flatnonzero(np.diff(lambdas) < 0)[::5]
    points += [(lambdas[k : k + 2].mean(), coefs[k : k + 2].mean(axis=0)) for k in edges]
    for at, stored in points:
        fit = path.at(at)
        assert fit.status == "optimal"
        np.testing.assert_allclose(fit.coef, stored, atol=1e-7 * np.abs(stored).max())
    check = path.at(points[len(points) // 2][0]).cross_check()
    assert check.ok, check


@pytest.mark.parametrize("seed", [12, 17])
def test_a_path_goes_on_past_a_knot_that_refinement_moves_up(seed):
    case = [name for name, *_ in cases()].index("mixed column scales")
    test_exact_paths_on_degenerate_inputs(lr.Hinge(), "sparse fused", case, seed)


def test_a_jump_among_nearly_equal_columns_stays_at_one_lam():
    case = [name for name, *_ in cases()].index("correlation 0.999")
    test_exact_paths_on_degenerate_inputs(lr.Hinge(), "fused", case, 16)


PENALTIES = {
    "fused": (FUSED, lambda b: cp.norm1(STEP @ b)),
    "smooth": (L2().of(Differences(2)), lambda b: cp.sum_squares(cp.diff(b, 2))),
    "net": (
        lr.ElasticNet(1, 2).of(sp.csc_array(ring(8))),
        lambda b: cp.sum(cp.abs(z := ring(8) @ b) + 2 * z**2),
    ),
    "widest step": (lr.Linf().of(STEP), lambda b: cp.norm_inf(STEP @ b)),
    "grouped steps": (
        lr.GroupLasso([0] * 4 + [1] * 3).of(STEP),
        lambda b: 2 * cp.norm2(STEP[:4] @ b) + 3**0.5 * cp.norm2(STEP[4:] @ b),
    ),
    "sorted steps": (
        SortedL1(range(7, 0, -1)).of(STEP),
        lambda b: cp.dotsort(cp.abs(STEP @ b), np.arange(1, 8)),
    ),
    "linf": (lr.Linf(), cp.norm_inf),
    "slope": (SortedL1(), lambda b: cp.dotsort(cp.abs(b), norm.ppf(1 - np.arange(1, 9) / 160))),
    **{
        name: (Penalty.from_formula(formula), formula)
        for name, formula in {
            "berhu": lambda b: cp.sum(cp.abs(b) + cp.pos(cp.abs(b) - 0.1) ** 2 / 2),
            "one-sided": lambda b: np.arange(1, 9) @ cp.pos(b) + cp.sum(cp.neg(b + 0.2)),
            "monotone": lambda b: cp.sum(cp.pos(cp.diff(b))) + cp.norm2(b) ** 2 / 10,
            "prior": lambda b: cp.norm2(b - 0.1) + cp.sum(cp.huber(b[:3] - b[3:6], 0.2)) - 3,
            "overlap": lambda b: cp.norm2(b[:5]) + cp.norm2(b[3:]) + cp.max(cp.abs(b[1::2] + 1)),
            "image": lambda b: (
                cp.tv(cp.reshape(b, (2, 4), order="F")) + 0.1 * cp.sum(b) + cp.norm1(b)
            ),
        }.items()
    },
}


@pytest.mark.one_in(3)
@pytest.mark.parametrize("name", PENALTIES)
@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_every_loss_with_every_structured_penalty(loss, name):
    (penalty, formula), y = PENALTIES[name], target_for(loss, Y)
    fit = (loss + 1.5 * penalty).fit(X, y)
    assert_proven(fit, optimum(X, lambda f: loss.expr(y, f), lambda b: 1.5 * formula(b)))
    assert fit.solver in NATIVE or loss not in SMOOTH
    assert fit.cross_check().ok


@pytest.mark.parametrize("name", PENALTIES)
def test_a_smooth_loss_gets_a_native_grid_and_limits(name):
    (penalty, formula), y = PENALTIES[name], target_for(lr.Logistic(), Y)
    path = (lr.Logistic() + lam * penalty).path(X, y)
    assert path._source in NATIVE and len(path.lambdas) == 100
    assert np.abs(path.coefs[50] - path.coefs[0]).max() > 1e-3

    def loss(f):
        return cp.logistic(-cp.multiply(y, f))

    fit = stored_fit(path, 30)
    assert_proven(fit, optimum(X, loss, lambda b: fit.lam * formula(b)))
    if (limit := float(formula(cp.Constant(fit.coef)).value)) > 0:
        limited = lr.Logistic().subject_to(penalty <= limit).fit(X, y)
        assert_proven(limited, fit.objective - fit.lam * limit)
        assert limited.duals.constraints[0] == pytest.approx(fit.lam, rel=1e-4)


@pytest.mark.parametrize("solver", ["auto", "lagrangian", "CLARABEL"])
@pytest.mark.parametrize("loss", [Squared(), lr.Poisson()], ids=repr)
def test_fused_and_clustered_coefficients_are_exactly_equal(loss, solver):
    for penalty in [12 * FUSED, SortedL1([60, 20, 9, 8, 4, 3, 2, 1])]:
        sizes = np.abs((loss + penalty).fit(X, target_for(loss, Y), solver=solver).coef)
        gaps = np.diff(np.sort(sizes[sizes > 0]))
        assert np.any(gaps == 0) and np.all((gaps == 0) | (gaps > 1e-6))


def test_events_name_the_columns_and_the_path_is_exactly_fused(diabetes):
    path = (Squared() + lam * FUSED).path(*diabetes)
    assert str(path.events[0]) == "lam = 1183.1: s3 and s4 split"
    assert [len(set(coef)) for coef in path.coefs] == list(range(1, 11))
    assert len(set(path.coefs_at([700])[0])) == 3
    assert np.array_equal(
        path.coefs, (Squared() + lam * Penalty.from_formula(cp.tv)).path(*diabetes).coefs
    )


def test_the_levels_of_a_categorical_merge_with_their_neighbours():
    rng, levels = np.random.default_rng(0), ["none", "low", "mid", "high", "top"]
    code = rng.integers(5, size=300)
    frame = pd.DataFrame(
        {"dose": pd.Categorical.from_codes(code, levels, True), "x": rng.random(300)}
    )
    y = np.array([0, 0, 2, 2, 2])[code] + frame["x"] + 0.1 * rng.standard_normal(300)
    coef = (Squared() + 30 * L1().of(Differences(over="dose"))).fit(frame, y).coef
    assert coef[0] == 0 < coef[1] == coef[2] == coef[3] and coef[4] == pytest.approx(1, abs=0.1)
    by_name = pd.DataFrame({"x": [0, 1], "dose[top]": [1, -1], "dose[high]": [-1, 0]})
    by_place = [[0, 0, -1, 1, 0], [0, 0, 0, -1, 1]]
    named, placed = ((Squared() + 30 * L1().of(D)).fit(frame, y).coef for D in (by_name, by_place))
    assert np.array_equal(named, placed)


def test_d_acts_on_the_standardized_coefficients():
    fit, scale = (Squared() + 9 * FUSED).fit(X, Y, standardize=True), X.std(axis=0)
    np.testing.assert_allclose(fit.coef * scale, (Squared() + 9 * FUSED).fit(X / scale, Y).coef)


@pytest.mark.parametrize(
    "penalty",
    [SortedL1(np.repeat([3, 2, 1], [3, 7, 390])), PENALTIES["berhu"][0], L1() + FUSED],
    ids=["slope", "berhu", "fused"],
)
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_wide_data_is_solved_on_a_working_set(penalty, form):
    X, y = noisy_data(2, 30, 400)
    fit = (lr.Logistic() + 1.5 * penalty).fit(form(X), y > 1)
    assert fit.solver in NATIVE and 0 < len(fit.selected) < 200
    signs = np.where(y > 1, 1, -1)
    assert_proven(
        fit, optimum(X, lambda f: lr.Logistic().expr(signs, f), lambda b: 1.5 * penalty.expr(b))
    )


@pytest.mark.parametrize(
    "objective",
    [
        Squared() + 12 * FUSED,
        Squared() + 25 * L1().of(Differences(2)),
        Squared() + 6 * FUSED + 6 * L1(),
        Squared() + 30 * L2().of(Differences()),
        Squared() + 4 * SortedL1(np.linspace(5, 0.1, 8)),
        (Squared() + 9 * L1()).subject_to(Linear(np.ones(8), 0, 0)),
    ],
    ids=repr,
)
def test_degrees_of_freedom_are_the_divergence_of_the_fit(objective):
    fit, step = objective.fit(X, Y), 1e-5
    moved = [objective.fit(X, Y + step * unit).predict(X) @ unit for unit in np.eye(len(Y))]
    problem = fit._problem
    freedom = DegreesOfFreedom(problem, np.arange(9))(problem.from_user(fit.coef, fit.intercept), 0)
    assert freedom == pytest.approx((moved - fit.predict(X)).sum() / step, abs=1e-2)


def test_criteria_and_cross_validation_choose_along_a_fused_path():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 12))
    y = X @ np.repeat([1, -1, 2], 4) + 0.5 * rng.standard_normal(200)
    path = (Squared() + lam * FUSED).path(X, y)
    assert 3 <= len(set(path.select("bic").coef)) <= 6
    assert np.abs(path.cv().one_se.coef - np.repeat([1, -1, 2], 4)).max() < 0.15


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("(Squared() + L1().of(np.eye(3))).fit(X, Y)", "D has 3 columns, but X has 8"),
        ("L1().of([[1, np.nan]])", "Column 1 of D has a missing"),
        ("lr.L0().of(STEP)", "needs a convex function"),
        ("Differences(0)", "positive integer"),
        ("(Squared() + L1().of(Differences(over=[0, 9]))).fit(X, Y)", "Unknown column 9"),
        ("(Squared() + L1(weights=[1, 2]).of(STEP)).fit(X, Y)", "7 rows of D"),
        ("SortedL1([2, 1, 3])", "non-increasing, but it rises from 1 to 3"),
        ("(Squared() + SortedL1([2, 1])).fit(X, Y)", "length 2, but there are 8"),
        (
            "(Squared() + lam * L1()).subject_to(Linear([1] * 8, 1, 1), Bounds(upper=0))"
            ".path(X, Y)",
            "infeasible",
        ),
        (
            "lr.Logistic().subject_to(Linear([[1] * 8] * 2, [0, 1], [0, 1])).fit(X, Y > 1)",
            "infeasible",
        ),
        (
            "(Squared() + lam * FUSED).path(sp.eye(2500), range(2500), solver='homotopy')",
            "at most 2,000",
        ),
        ("(lr.Logistic() + FUSED).fit(X, X.sum(axis=1) > 0)", "no minimizer"),
        ("(Squared() + Penalty.from_formula(cp.abs)).fit(X, Y)", "Use cp.sum"),
    ],
)
def test_errors_name_their_cause(code, message):
    with pytest.raises(ValueError, match=message):
        eval(code)


@pytest.mark.parametrize("order", [1, 2, 3])
def test_a_trend_filter_stays_on_its_kkt_conditions_as_lam_falls(order):
    """Its multipliers shrink a millionfold, so early rounding error must not be carried along."""
    y = np.sin(np.arange(200) / 22) + 0.3 * np.random.default_rng(0).standard_normal(200)
    path = (Squared() + lam * L1().of(Differences(order))).path(np.eye(200), y, fit_intercept=False)
    assert path.lambdas[-1] == 0
    assert order > 1 or len(path.lambdas) == 200  # Each pair splits once.
    D = np.diff(np.eye(200), order, axis=0)
    for k in range(-20, -1):
        multipliers = np.linalg.lstsq(D.T, 2 * (y - path.coefs[k]))[0]
        steps = D @ path.coefs[k]
        is_split = np.abs(steps) > 1e-9
        assert np.abs(multipliers).max() <= path.lambdas[k] * (1 + 1e-5)
        expected = path.lambdas[k] * np.sign(steps[is_split])
        np.testing.assert_allclose(multipliers[is_split], expected, rtol=1e-5)


@pytest.mark.parametrize("order", [1, 2, 3])
def test_smoothing_of_wide_spectra_solves_the_normal_equations(order):
    rng = np.random.default_rng(0)
    X = np.cumsum(rng.standard_normal((20, 150)), axis=1)
    y = X[:, 40:60].mean(axis=1) + rng.standard_normal(20)
    path = (Squared() + lam * L2().of(Differences(order))).path(X, y)
    D = np.diff(np.eye(150), order, axis=0)
    for at in [1e6, 1e2, 1e-2]:
        rows = np.vstack([X - X.mean(axis=0), np.sqrt(at) * D])
        expected = np.linalg.lstsq(rows, np.append(y - y.mean(), np.zeros(len(D))))[0]
        fit = path.at(at)
        assert fit.status == "optimal"
        np.testing.assert_allclose(fit.coef, expected, atol=1e-7 * np.abs(expected).max())
    np.testing.assert_allclose(path.at(0).predict(X), y, atol=1e-10)


def test_a_trend_on_wide_correlated_columns_is_proven_without_a_polish():
    rng = np.random.default_rng(0)
    X = lfilter([0.2], [1, -0.98], rng.standard_normal((40, 500)), axis=1)
    y = X[:, 100:200].mean(axis=1) + 0.3 * rng.standard_normal(40) > 0
    path = (lr.Logistic() + lam * L1().of(Differences(2))).path(X, y, lambdas=[2000, 200])
    for at in path.lambdas:
        assert [attempt.reason for attempt in path.at(at).attempts] == [None]


def test_a_sparse_matrix_of_constraints_stays_sparse():
    """As a dense table, this one would take 3 GB."""
    size = 20_000
    y = np.linspace(0, 5, size) + np.random.default_rng(0).standard_normal(size)
    rising = Linear(sp.eye_array(size - 1, size, k=1) - sp.eye_array(size - 1, size), lower=0)
    assert repr(rising) == "Linear(A=<19999 x 20000 matrix>, lower=0)"
    fit = Squared().subject_to(rising).fit(sp.eye_array(size), y, fit_intercept=False)
    np.testing.assert_allclose(fit.coef, isotonic_regression(y), atol=1e-6)
