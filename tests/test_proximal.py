"""The exact proximal operators, and the solver that is built on them, against CVXPY."""

from unittest.mock import Mock

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from direct import assert_proven, optimum
from formulas import LOSSES, target_for
from grids import assert_grid_is_optimal
from scipy.optimize import isotonic_regression
from test_dependent_columns import spectra
from test_multiplier_grids import EXPRESSIONS, berhu, none

import lossreg as lr
from benchmarks.census_tables import CASES as CENSUS
from lossreg import L1, L2, Bounds, Differences, Linear, lam
from lossreg.clock import NO_LIMIT
from lossreg.model.chains import Chains
from lossreg.solvers.deadline import Deadline
from lossreg.solvers.lagrangian.model_grid import ProximalNewton
from lossreg.solvers.lagrangian.warm_start import WarmStarted
from lossreg.solvers.proximal.form import Form
from lossreg.solvers.proximal.gradient import ProximalGradient

N, P = 14, 24
FUSION = L1().of(Differences())
WEIGHTS = np.random.default_rng(0).choice([0.0, 0.5, 1.0, 3.0], P)
LOWER = np.where(np.arange(P) % 5 == 0, 0.05, -0.3)
SEQUENCE = np.linspace(1, 0.4, P)
CAPS = np.resize([0.05, 0.1, 0.0, 0.1, 0.3, 5.0, 0.02], P)
FLOORS = np.resize([0.05, -0.2, 0.1, -0.02, 0.0], P)
# Two chains that alternate, with the second written from right to left.
SKIPS = (np.eye(P, k=2) - np.eye(P))[:-2] * np.resize([1.0, -2.0], P - 2)[:, None]
ASYMMETRIC = lr.Penalty.from_formula(lambda b: cp.sum(cp.maximum(2 * b, -0.5 * b)))


def groups(b):
    return np.sqrt(3) * cp.sum(cp.norm(cp.reshape(b, (-1, 3), order="C"), axis=1))


def bridge(b):
    return cp.sum(cp.power(cp.abs(b), 1.5))


def entropy(b):
    return cp.sum(cp.kl_div(b, 0.05))


def several_terms(b):
    both_sides = cp.logistic(3 * b) + cp.logistic(-3 * b[::-1])
    return (1 + WEIGHTS) @ both_sides + cp.sum(cp.power(cp.abs(0.1 - b), 1.5)) + cp.norm1(b)


def mirrored_cube(b):
    return cp.sum(cp.maximum(cp.pos(0.1 - 2 * b) ** 3, b))


def kinked_cube(b):
    return cp.sum(cp.abs(0.1 - 2 * b[2:]) + cp.power(cp.pos(b[2:]), 3))


# The terms, the constraints, and the same by hand at a value of lam.
CASES = {
    "sparse fusion": (lam * (FUSION + L1()), [], lambda b, t: t * (cp.tv(b) + cp.norm1(b)), none),
    "weighted fusion": (
        lam * FUSION + L1(weights=WEIGHTS) + 0.1 * L2(),
        [],
        lambda b, t: t * cp.tv(b) + WEIGHTS @ cp.abs(b) + 0.1 * cp.sum_squares(b),
        none,
    ),
    "bounded fusion": (
        lam * FUSION,
        [Bounds(LOWER, 0.2)],
        lambda b, t: t * cp.tv(b),
        lambda b: [b >= LOWER, b <= 0.2],
    ),
    "two chains": (
        lam * ASYMMETRIC.of(SKIPS) + 0.3 * lr.Penalty.from_formula(berhu),
        [],
        lambda b, t: t * cp.sum(cp.maximum(2 * SKIPS @ b, -0.5 * SKIPS @ b)) + 0.3 * berhu(b),
        none,
    ),
    "rising": (
        lam * L1(),
        [Linear(Differences(), lower=0)],
        lambda b, t: t * cp.norm1(b),
        lambda b: [cp.diff(b) >= 0],
    ),
    "falling steps": (
        lam * FUSION,
        [Linear(Differences(), upper=0), Bounds(-0.1), Linear(np.arange(P) % 3, 0.5, 0.5)],
        lambda b, t: t * cp.tv(b),
        lambda b: [cp.diff(b) <= 0, b >= -0.1, (np.arange(P) % 3) @ b == 0.5],
    ),
    "mirrored formula": (
        lam * ASYMMETRIC.of(np.vstack([-np.eye(P), 2 * np.eye(P)[:5]])),
        [],
        lambda b, t: (
            t * cp.sum(cp.maximum(-2 * b, 0.5 * b)) + t * cp.sum(cp.maximum(4 * b, -b)[:5])
        ),
        none,
    ),
    "simplex": (
        lam * L2(),
        [Linear(np.ones(P), 1, 1), Bounds(0)],
        lambda b, t: t * cp.sum_squares(b),
        lambda b: [b.sum() == 1, b >= 0],
    ),
    "sparse groups": (
        lam * lr.GroupLasso(np.arange(P) // 3)
        + 0.2 * L1(weights=WEIGHTS)
        + 0.1 * L2(weights=WEIGHTS),
        [],
        lambda b, t: t * groups(b) + 0.2 * WEIGHTS @ cp.abs(b) + 0.1 * WEIGHTS @ b**2,
        none,
    ),
    "max norm": (
        4 * lam * lr.Linf() + 0.1 * L1(weights=WEIGHTS),
        [Bounds(upper=np.where(np.arange(P) % 4, np.inf, 0.0))],
        lambda b, t: 4 * t * cp.norm_inf(b) + 0.1 * WEIGHTS @ cp.abs(b),
        lambda b: [b[::4] <= 0],
    ),
    "sorted": (
        lam * lr.SortedL1(SEQUENCE) + 0.1 * L2(),
        [Bounds(0)],
        lambda b, t: t * cp.dotsort(cp.abs(b), SEQUENCE) + 0.1 * cp.sum_squares(b),
        lambda b: [b >= 0],
    ),
    "capped sorted": (
        lam * lr.SortedL1(SEQUENCE) + 0.1 * L1(weights=WEIGHTS),
        [Bounds(-CAPS[::-1], CAPS)],
        lambda b, t: t * cp.dotsort(cp.abs(b), SEQUENCE) + 0.1 * WEIGHTS @ cp.abs(b),
        lambda b: [b >= -CAPS[::-1], b <= CAPS],
    ),
    "floored sorted": (
        lam * lr.SortedL1(SEQUENCE) + 0.1 * L1(weights=WEIGHTS),
        [Bounds(FLOORS, FLOORS + CAPS)],
        lambda b, t: t * cp.dotsort(cp.abs(b), SEQUENCE) + 0.1 * WEIGHTS @ cp.abs(b),
        lambda b: [b >= FLOORS, b <= FLOORS + CAPS],
    ),
    "bounded bridge": (
        lam * lr.Penalty.from_formula(bridge) + 0.3 * ASYMMETRIC,
        [Bounds(LOWER, 0.2)],
        lambda b, t: t * bridge(b) + 0.3 * cp.sum(cp.maximum(2 * b, -0.5 * b)),
        lambda b: [b >= LOWER, b <= 0.2],
    ),
    "entropy": (
        lam * lr.Penalty.from_formula(entropy),
        [Linear(np.ones(P), 1, 1)],
        lambda b, t: t * entropy(b),
        lambda b: [b.sum() == 1],
    ),
    "several terms": (
        lam * lr.Penalty.from_formula(several_terms),
        [Bounds(LOWER, 0.5)],
        lambda b, t: t * several_terms(b),
        lambda b: [b >= LOWER, b <= 0.5],
    ),
    "mirrored cube": (
        lam * lr.Penalty.from_formula(mirrored_cube) + 0.5 * lr.Penalty.from_formula(berhu),
        [],
        lambda b, t: t * mirrored_cube(b) + 0.5 * berhu(b),
        none,
    ),
    "fixed cube": (
        lam * L1() + lr.Penalty.from_formula(kinked_cube),
        [],
        lambda b, t: t * cp.norm1(b) + kinked_cube(b),
        none,
    ),
}


def columns(seed, n=N, p=P):
    """Neighbours are correlated, their scales differ, and one column is repeated."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    X = (X + np.roll(X, 1, axis=1)) * rng.choice([0.2, 1.0, 5.0], p)
    X[:, 7] = X[:, 0]
    return X, X[:, 4:12].sum(axis=1) / 8 + rng.standard_normal(n)


def objective_of(loss, name):
    terms, constraints, *_ = CASES[name]
    return (loss + terms).subject_to(*constraints)


def operator_and_pull(name, seed):
    """The operator acts on the coefficients over their units, and on no intercept."""
    fit = objective_of(lr.Squared(), name).fit(*columns(seed), lam=1.0, fit_intercept=False)
    problem = fit._solution.problem
    pull = np.random.default_rng(seed).standard_normal(P) * 4
    return problem, Form(problem), pull


@pytest.mark.parametrize("name", CASES)
def test_an_operator_gives_the_minimizer(name, hard_seed):
    problem, form, pull = operator_and_pull(name, hard_seed)
    theta, stiffness, _ = form.operator().at(0.7, 3.0, pull)
    _, _, penalty, by_hand = CASES[name]
    x = cp.Variable(P)
    coef = cp.multiply(problem.region.units, x)
    constraints = [each for each in by_hand(coef) if not isinstance(each, cp.constraints.Equality)]
    value = penalty(coef, 0.7) / problem.objective_unit + stiffness @ x**2 / 2 - pull @ x
    cp.Problem(cp.Minimize(value), constraints).solve("CLARABEL", tol_gap_abs=1e-9)
    best = value.value
    x.value = theta
    assert value.value <= best + 1e-7
    assert all(np.max(each.violation()) <= 1e-14 for each in constraints)


@pytest.mark.parametrize("name", CASES)
def test_an_operator_gives_its_jacobian(name, hard_seed):
    _, form, pull = operator_and_pull(name, hard_seed)
    operator = form.operator()
    theta, _, factor = operator.at(0.7, 3.0, pull)
    changes = [operator.at(0.7, 3.0, pull + step)[0] - theta for step in 1e-7 * np.eye(P)]
    np.testing.assert_allclose(factor @ factor.T, np.array(changes) / 1e-7, atol=1e-5)


def assert_last_point_matches_cvxpy(path, last, loss, name, X, y):
    _, _, penalty, by_hand = CASES[name]
    value = LOSSES[loss](y, X @ path.coefs[-1] + path.intercepts[-1]).sum()
    value += penalty(cp.Constant(path.coefs[-1]), last).value
    best = optimum(X, lambda f: EXPRESSIONS[loss](y, f), lambda b: penalty(b, last), by_hand)
    assert value == pytest.approx(best, rel=2e-8)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("loss", EXPRESSIONS, ids=repr)
def test_a_wide_grid_is_optimal_without_other_help(loss, name, monkeypatch):
    X, f = columns(1)
    y = target_for(loss, f)
    alone = Mock(side_effect=WarmStarted.solve)
    monkeypatch.setattr(WarmStarted, "solve", lambda *arguments: alone(*arguments))
    grid = np.geomspace(8, 0.1, 20)
    path = objective_of(loss, name).path(X, y, lambdas=grid, solver="proximal")
    assert alone.call_count <= 1
    assert_grid_is_optimal(path, every=6)
    assert_last_point_matches_cvxpy(path, grid[-1], loss, name, X, y)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("loss", [lr.Squared(), lr.Logistic(), lr.Quantile(0.3)], ids=repr)
def test_a_fit_is_proven(loss, name, layout):
    X, f = columns(2)
    y = target_for(loss, f)
    _, _, penalty, by_hand = CASES[name]
    fit = objective_of(loss, name).fit(layout(X), y, lam=0.5, solver="proximal")
    best = optimum(X, lambda f: EXPRESSIONS[loss](y, f), lambda b: penalty(b, 0.5), by_hand)
    assert_proven(fit, best)


@pytest.mark.parametrize("is_spectrum", [False, True])
@pytest.mark.parametrize("loss", [lr.Squared(), lr.Logistic()], ids=repr)
def test_a_tall_grid_is_optimal_however_dependent_the_columns_are(loss, is_spectrum):
    X, f = columns(3, 160, 110)
    X = np.cumsum(np.cumsum(X, axis=1), axis=1) / 100 if is_spectrum else X
    y = target_for(loss, f)
    path = (loss + lam * FUSION + 0.01 * L1()).path(X, y, lambdas=np.geomspace(50, 0.5, 20))
    assert path._source == "proximal"
    assert_grid_is_optimal(path, every=6)


@pytest.mark.parametrize("loss", [lr.Squared(), lr.Logistic()], ids=repr)
def test_coefficients_at_their_bounds_keep_their_ranks_on_a_working_set_of_columns(loss):
    X, f = columns(5, 30, 400)
    y = target_for(loss, f)
    objective = (loss + lam * lr.SortedL1(np.geomspace(1, 1e-3, 400))).subject_to(
        Bounds(-0.002, 0.001)
    )
    path = objective.path(X, y, lambdas=np.geomspace(500, 20, 12))
    assert path._source == "proximal"
    assert_grid_is_optimal(path)
    assert [each.solver for each in objective.fit(X, y, lam=100).attempts] == ["proximal"]


@pytest.mark.parametrize("loss", [lr.Quantile(0.3), lr.Hinge()], ids=repr)
def test_a_sorted_grid_on_a_working_set_of_rows_is_optimal_on_all(loss):
    X, f = columns(4, 900, 12)
    y = target_for(loss, f)
    weight = np.random.default_rng(4).choice([0.5, 1.0, 3.0], len(y))
    sequence, grid = SEQUENCE[::2], np.geomspace(200, 2, 20)
    objective = loss + lam * lr.SortedL1(sequence)
    path = objective.path(X, y, sample_weight=weight, lambdas=grid, solver="proximal")
    assert path._source == "proximal"
    assert_grid_is_optimal(path, every=3)

    def penalty(b):
        return grid[-1] * cp.dotsort(cp.abs(b), sequence)

    def by_hand(f):
        return cp.multiply(weight, EXPRESSIONS[loss](y, f))

    value = weight @ LOSSES[loss](y, X @ path.coefs[-1] + path.intercepts[-1])
    value += penalty(cp.Constant(path.coefs[-1])).value
    assert value == pytest.approx(optimum(X, by_hand, penalty), rel=2e-8)


@pytest.mark.parametrize("name", ["bounded bridge", "entropy", "fixed cube", "several terms"])
@pytest.mark.parametrize("loss", [lr.Squared(), lr.Logistic(), lr.Quantile(0.3)], ids=repr)
def test_a_tall_grid_of_a_formula_without_pieces_is_optimal(loss, name):
    X, f = columns(6, 150)
    y = target_for(loss, f)
    grid = np.geomspace(30, 0.3, 12)
    path = objective_of(loss, name).path(X, y, lambdas=grid)
    assert_grid_is_optimal(path, every=4)
    assert_last_point_matches_cvxpy(path, grid[-1], loss, name, X, y)


def test_fused_coefficients_are_exactly_equal():
    X, y = columns(4, 30, 200)
    coef = (lr.Squared() + 20 * FUSION + L1()).fit(X, y, solver="proximal").coef
    steps = np.abs(np.diff(coef))
    assert 0 < np.count_nonzero(steps) < 30 and steps[steps > 0].min() > 1e-6


def test_several_outputs_have_a_chain_each():
    X, f = columns(5)
    Y = np.column_stack([f, X[:, 0] - f])
    fit = (lr.Squared() + 2 * FUSION + L1()).fit(X, Y, solver="proximal")
    for k in range(2):
        alone = (lr.Squared() + 2 * FUSION + L1()).fit(X, Y[:, k], solver="homotopy")
        np.testing.assert_allclose(fit.coef[:, k], alone.coef, atol=1e-6)


@pytest.mark.parametrize(
    ("terms", "reason"),
    [
        (L1().of(Differences(2)), "more than two entries"),
        (L2().of(Differences()) + L1(), "not linear on each side"),
        (L1().of(np.eye(P)[1:] - np.eye(P)[0]), "not those of neighbours"),
        (L1().of(np.eye(P)[1:] + np.eye(P)[:-1]), "not those of neighbours"),
        (FUSION + lr.Linf(), "no other penalty than L1 and L2"),
        (lr.SortedL1() + L2(weights=WEIGHTS), "not the squares"),
        (lr.Penalty.from_formula(bridge).of(Differences()), "one function of each coefficient"),
        (lr.Penalty.from_formula(bridge) + FUSION, "it takes no differences"),
    ],
)
def test_it_says_which_penalties_have_no_operator(terms, reason):
    with pytest.raises(ValueError, match=reason):
        (lr.Squared() + terms).fit(*columns(0), solver="proximal")


def test_the_multipliers_of_a_chain_meet_conditions_that_can_be_met(hard_seed):
    rng = np.random.default_rng(hard_seed)
    links = rng.permutation(np.r_[0:8, 9:19, 3:6])
    rows = np.diff(np.eye(20), axis=0)[links] * rng.normal(size=(len(links), 1))
    rows = rows * 2.0 ** rng.integers(-3, 3, 20)
    u = rng.normal(size=len(links))
    intervals = u + np.array([[-1], [1]]) * rng.choice([0.0, 0.1, np.inf], (2, len(links)))
    low, high = u @ rows + np.array([[-1], [1]]) * rng.choice([0.0, 0.0, 0.3, np.inf], (2, 20))
    found = Chains.of(sp.csr_array(rows)).multipliers(intervals, low, high)
    assert np.all((intervals[0] - 1e-12 <= found) & (found <= intervals[1] + 1e-12))
    assert np.all((low - 1e-12 <= found @ rows) & (found @ rows <= high + 1e-12))


def test_order_constraints_on_many_columns_stay_sparse():
    y = np.sort(np.random.default_rng(0).standard_normal(20_000)) + np.resize([0.01, -0.01], 20_000)
    isotonic = lr.Squared().subject_to(Linear(Differences(), lower=0))
    fit = isotonic.fit(sp.eye_array(len(y)), y, fit_intercept=False)
    assert fit.status == "optimal"
    assert fit.objective == pytest.approx(np.sum((y - isotonic_regression(y).x) ** 2), rel=1e-7)


@pytest.mark.parametrize("solver", ["proximal", "lagrangian"])
def test_a_constraint_may_force_an_objective_far_above_that_of_zero(solver, monkeypatch):
    X, y = columns(6)
    alone = Mock(side_effect=WarmStarted.solve)
    monkeypatch.setattr(WarmStarted, "solve", lambda *arguments: alone(*arguments))
    objective = objective_of(lr.Squared(), "simplex")
    path = objective.path(X, y, lambdas=np.geomspace(1e9, 1e8, 5), solver=solver)
    assert alone.call_count == 0
    np.testing.assert_allclose(path.coefs, 1 / P, rtol=1e-4)


def test_a_grid_is_right_after_one_of_its_models_has_failed():
    """Least squares proves a point by its model alone, which must not keep an older gradient."""
    X, y = columns(3, 60, 30)
    objective = lr.Squared() + lam * FUSION + 0.01 * L1()
    best = objective.fit(X, y, lam=1e5, solver="homotopy")._solution
    problem = best.problem
    models = ProximalGradient(Form(problem).operator(), 12, Deadline(NO_LIMIT))
    grid = ProximalNewton(problem, models, np.zeros(problem.size), 1e-8, NO_LIMIT)
    assert grid.solve(np.array([0.01]))[1]
    (theta,), _ = grid._points(np.array([1e5]), best.value)
    assert problem.value(theta, 1e5) == pytest.approx(best.value, rel=1e-8)


@pytest.mark.parametrize(
    "name", ["sparse fusion", "bounded fusion", "rising", "mirrored formula", "max norm", "sorted"]
)
def test_few_gradient_steps_follow_a_grid_on_spectra(name):
    X, y = spectra(60, P)
    objective = objective_of(lr.Squared(), name)
    problem = objective._problem(X, y, None, True, False)
    models = ProximalGradient(Form(problem).operator(), 200, Deadline(NO_LIMIT))
    grid = ProximalNewton(problem, models, problem.region.projected_zero, 1e-8, NO_LIMIT)
    thetas, has_failed = grid.solve(np.geomspace(1, 1e-3, 30))
    assert not has_failed
    _, _, penalty, by_hand = CASES[name]
    best = optimum(X, lambda f: cp.sum_squares(y - f), lambda b: penalty(b, 1e-3), by_hand)
    assert problem.objective_unit * problem.value(thetas[-1], 1e-3) == pytest.approx(best, rel=2e-8)


@pytest.mark.parametrize("value", [2.33, 23.3])
def test_a_model_without_curvature_does_not_spoil_the_next_one(value):
    """Few rows are where Huber's loss is quadratic, so the first model's minimizer is at 1e11."""
    X, y = next(case for case in CENSUS if case.source == "causaldata/castle").read()
    X = X.loc[:, X.std() > 0]
    X, y = (X - X.mean()) / X.std(ddof=0), (y - y.mean()) / y.std()
    fit = (lr.Huber(0.5) + value * lr.SortedL1()).fit(X, y, time_limit=20)
    assert fit.status == "optimal"
    assert [attempt.solver for attempt in fit.attempts] == ["proximal"]


def test_a_root_that_is_bracketed_to_rounding_error_is_not_taken_for_a_kink():
    test_an_operator_gives_its_jacobian("entropy", 18)


def test_a_row_that_stays_on_a_smooth_join_does_not_stop_a_grid():
    X, y = next(case for case in CENSUS if "permeability" in case.source).read()
    objective = lr.Huber(float(np.median(np.abs(y - np.median(y))))) + lam * lr.Linf()
    first = objective.path(X, y, standardize=True, solver="proximal", max_size=0).lambdas[0]
    grid = first * np.geomspace(1, 1e-2, 100)[1:51]
    path = objective.path(X, y, standardize=True, solver="proximal", lambdas=grid)
    assert path._source == "proximal"
    assert_grid_is_optimal(path, every=10)
