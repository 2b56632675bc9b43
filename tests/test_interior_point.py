"""The interior-point method, against CVXPY programs that are written out directly."""

import warnings

import cvxpy as cp
import numpy as np
import pytest
from direct import assert_proven, optimum
from formulas import noisy_data, target_for
from test_multiplier_grids import CASES, EXPRESSIONS, P
from test_substitution import coupled_target

import lossreg as lr
from benchmarks import cliffs
from lossreg import L1, Differences, Squared, lam
from lossreg.semidefinite import damped_solver
from lossreg.solvers.interior.cones import Cones

DECLINED = "slope", "groups of differences", "limit on roughness", "limit on groups"


@pytest.mark.one_in(2)
@pytest.mark.parametrize("name", [x for x in CASES if x not in DECLINED])
@pytest.mark.parametrize("loss", EXPRESSIONS, ids=repr)
def test_every_kind_of_loss_and_segment(loss, name):
    terms, constraints, penalty, by_hand = CASES[name]
    X, y = noisy_data(3, n=60, p=P)
    y = target_for(loss, y)
    fit = (loss + terms).subject_to(*constraints).fit(X, y, lam=2, solver="interior_point")
    assert fit.attempts == (("interior_point", None),)
    assert_proven(
        fit, optimum(X, lambda f: EXPRESSIONS[loss](y, f), lambda b: penalty(b, 2), by_hand)
    )
    assert not np.any((fit.coef != 0) & (np.abs(fit.coef) < 1e-9))


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("name", ["fused signal", "quadratic trend", "median trend", "image"])
def test_a_long_signal(name, fit_intercept):
    case = cliffs.FITS[name]
    X, y = case.draw(900, 900)
    fit = case.objective(900).fit(X, y, fit_intercept=fit_intercept)
    assert fit.attempts == (("interior_point", None),)
    assert_proven(fit, cliffs.in_cvxpy(case, X, y))
    if name == "fused signal":
        steps = np.abs(np.diff(fit.coef))
        assert np.count_nonzero(steps) < 200 and not np.any((steps != 0) & (steps < 1e-9))


@pytest.mark.parametrize("weight", [5e4, 5e6])
def test_a_quadratic_trend_whose_knots_are_hard_to_tell_from_their_neighbours(weight):
    X, y = cliffs.series(20_000, 20_000)
    fit = (Squared() + weight * L1().of(Differences(3))).fit(X, y, fit_intercept=False)
    assert fit.attempts == (("interior_point", None),)
    multipliers = np.cumsum(np.cumsum(np.cumsum(2 * (y - fit.coef))))
    assert np.abs(multipliers).max() == pytest.approx(weight, rel=1e-2)


def test_a_gap_that_only_rounding_keeps_open_is_left_to_no_other_solver():
    X, y = cliffs.series(5000, 5000)
    with warnings.catch_warnings(action="ignore"):
        fit = (Squared() + 5e7 * L1().of(Differences(4))).fit(X, y, fit_intercept=False)
    assert len(fit.attempts) == 1 and fit.gap < 1e-6 * fit.objective


def test_the_greatest_difference_of_several_responses():
    case = cliffs.FITS["greatest difference"]
    X, y = case.draw(15, 30)
    fit = case.objective(30).fit(X, y)
    assert fit.attempts == (("interior_point", None),)
    assert_proven(fit, cliffs.in_cvxpy(case, X, y))


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("loss", [Squared(), lr.Logistic(), lr.Absolute()], ids=repr)
@pytest.mark.parametrize("is_smooth", [False, True])
def test_a_wide_x_whose_columns_are_in_order(loss, order, is_smooth):
    X, y = cliffs.regression(25, 300)
    X = np.cumsum(X, axis=1) / 10 if is_smooth else X
    y = np.sign(y) if loss == lr.Logistic() else y
    fit = (loss + 2 * L1().of(Differences(order)) + 0.05 * L1()).fit(X, y, solver="interior_point")
    assert fit.attempts == (("interior_point", None),)
    D = cliffs.differences(300, order)
    typed = {Squared(): cliffs.squares, lr.Logistic(): cliffs.logistic}.get(loss, cliffs.absolute)
    assert_proven(
        fit, optimum(X, lambda f: typed(y, f), lambda b: 2 * cp.norm1(D @ b) + 0.05 * cp.norm1(b))
    )


@pytest.mark.parametrize("solver", ["interior_point", "proximal"])
def test_a_wide_x_may_have_more_columns_than_a_dense_factor(solver):
    X, y = cliffs.labels(12, 6500)
    fit = (lr.Logistic() + 3 * L1().of(Differences())).fit(X, y, solver=solver)
    assert fit.attempts == ((solver, None),)
    multipliers = np.cumsum((y / (1 + np.exp(y * (X @ fit.coef + fit.intercept)))) @ X)
    steps = np.diff(fit.coef)
    assert 0 < np.count_nonzero(steps) < 12 and np.abs(multipliers).max() < 3 + 1e-6
    np.testing.assert_allclose(multipliers[:-1][steps != 0], -3 * np.sign(steps[steps != 0]), 1e-6)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("shape", [(25, 170), (200, 12)], ids=["wide", "tall"])
@pytest.mark.parametrize(
    ("penalty", "constraints"),
    [
        (0.5 * L1().of(Differences(2)) + 0.1 * L1(), []),
        (2 * lr.Linf(), []),
        (L1().of(Differences()), [lr.Bounds(0)]),
        (0.2 * L1(), [L1().of(Differences()) <= 0.5]),
        (0.2 * L1(), [lr.Linf() <= 0.1]),
    ],
    ids=["trend", "linf", "positive fusion", "limit on fusion", "limit on linf"],
)
@pytest.mark.parametrize("loss", [lr.Cox(), lr.Ordinal(), lr.Multinomial()], ids=repr)
def test_a_loss_that_couples_its_rows(loss, penalty, constraints, shape):
    X, y = cliffs.regression(*shape)
    y = coupled_target(loss, y)
    objective = (loss + penalty).subject_to(*constraints)
    fit = objective.fit(X, y, solver="interior_point")
    assert fit.attempts == (("interior_point", None),)
    assert_proven(fit, objective.fit(X, y, solver="clarabel").objective)


@pytest.mark.parametrize("share", [0.5, 0.01])
def test_a_heavy_trend_on_thousands_of_correlated_columns(share):
    """The multipliers are the gradient's double sums, which reach lam where the trend bends."""
    rng = np.random.default_rng(0)
    X = np.cumsum(rng.standard_normal((30, 7000)), axis=1) / 100 + rng.standard_normal((30, 7000))
    y = X @ np.sin(np.arange(7000) / 1000) / 2000 + rng.standard_normal(30)
    sums = np.cumsum(np.cumsum(X[:, ::-1], axis=1), axis=1)[:, ::-1]
    free = np.c_[np.ones(30), sums[:, :2]]
    weight = share * np.abs(2 * (y - free @ np.linalg.lstsq(free, y)[0]) @ sums).max()
    fit = (Squared() + weight * L1().of(Differences(2))).fit(X, y)
    assert fit.attempts == (("interior_point", None),)
    multipliers = 2 * (y - fit.predict(X)) @ sums[:, 2:]
    assert np.abs(multipliers).max() == pytest.approx(weight, rel=1e-4)


def test_the_stored_points_of_a_long_signal_are_proven_as_they_are():
    X, y = cliffs.series(5000, 5000)
    trend = Squared() + lam * L1().of(Differences(2))
    path = trend.path(X, y, lambdas=[2000, 500], fit_intercept=False)
    fit = path.at(500)
    assert fit.attempts == (("interior_point", None),) and np.array_equal(fit.coef, path.coefs[1])


def test_it_reports_that_there_is_no_minimizer_or_no_feasible_point():
    X, y = noisy_data(3, n=60, p=P)
    fused = lr.Logistic() + L1().of(Differences())
    with pytest.raises(ValueError, match="no minimizer"):
        fused.fit(X, X.sum(axis=1) > 0, solver="interior_point")
    with pytest.raises(ValueError, match="infeasible"):
        contradictory = fused.subject_to(lr.Linear(np.ones(P), 1), lr.Bounds(upper=0))
        contradictory.fit(X, y > 1, solver="interior_point")


def test_it_keeps_to_a_time_limit(ticking_clock):
    X, y = cliffs.series(300, 300)
    objective = Squared() + 50 * L1().of(Differences(2))
    with pytest.warns(UserWarning, match="time limit"):
        fit = objective.fit(X, y, time_limit=4)
    assert fit.status == "time_limit" and fit.objective - fit.gap <= objective.fit(X, y).objective


def test_a_looser_tolerance_is_proven_by_the_same_solver():
    rng = np.random.default_rng(0)
    X, Y = rng.standard_normal((15, 250)), rng.standard_normal((15, 4))
    objective = lr.Squared() + lr.Linf().of(lr.Differences())
    fit = objective.fit(X, Y, tol=1e-4, time_limit=60)
    assert fit.status == "optimal"
    assert [attempt.solver for attempt in fit.attempts] == ["interior_point"]


@pytest.mark.parametrize("solver", ["interior_point", "proximal"])
@pytest.mark.parametrize("weight", [0.5, 50.0, 5000.0])
def test_a_max_norm_on_wide_data_has_cvxpys_optimum_and_exact_ties(weight, solver):
    X, y = cliffs.labels(30, 120)
    fit = (lr.Logistic() + weight * lr.Linf()).fit(X, y, solver=solver)
    coef, intercept = cp.Variable(120), cp.Variable()
    objective = cliffs.logistic(y, X @ coef + intercept) + weight * cp.norm_inf(coef)
    assert fit.attempts == ((solver, None),) and fit.status == "optimal"
    assert fit.objective == pytest.approx(cp.Problem(cp.Minimize(objective)).solve("CLARABEL"))
    assert np.count_nonzero(np.abs(fit.coef) == np.abs(fit.coef).max()) >= 120 - 30


def test_margins_may_grow_far_in_one_step():
    X, y = cliffs.labels(40, 400)
    fit = (lr.Logistic() + 0.01 * lr.L2().of(Differences(2))).fit(
        10 * X, y, solver="interior_point"
    )
    assert fit.attempts == (("interior_point", None),)
    D = cliffs.differences(400, 2)
    pull = (y / (1 + np.exp(y * fit.decision_function(10 * X)))) @ (10 * X)
    np.testing.assert_allclose(0.02 * D.T @ (D @ fit.coef), pull, atol=1e-3 * np.abs(pull).max())


def staggered(p, size, shift=0):
    return lr.GroupLasso((np.arange(p) + shift) // size)


WIDE_GROUPS = {
    "overlap": lambda p: staggered(p, 4) + staggered(p, 4, 2),
    "nested": lambda p: staggered(p, 12) + staggered(p, 3) + 0.1 * L1(),
    "fusion": lambda p: staggered(p, 4) + L1().of(Differences()),
    "max norm": lambda p: staggered(p, 4) + 5 * lr.Linf(),
}


@pytest.mark.parametrize("solver", ["auto", "interior_point"])
@pytest.mark.parametrize("name", WIDE_GROUPS)
@pytest.mark.parametrize("loss", [Squared(), lr.Absolute(), lr.Logistic()], ids=repr)
def test_groups_that_no_operator_takes_on_wide_data(loss, name, solver):
    X, y = cliffs.regression(30, 324)
    X, y = X * np.geomspace(0.3, 3, 324), target_for(loss, y)
    objective = loss + lam * WIDE_GROUPS[name](324)
    fit = objective.fit(X, y, lam=0.7, solver=solver)
    assert fit.solver in ("interior_point", "lagrangian")
    assert_proven(fit, objective.compile(X, y, lam=0.7).problem.solve("CLARABEL"))
    assert 0 < len(fit.selected) < 324 and not np.any((fit.coef != 0) & (np.abs(fit.coef) < 1e-10))


def test_the_algebra_of_the_cones():
    rng = np.random.default_rng(0)
    group = np.array([0, 0, 0, 1, 2, 2])
    inside, other = (Cones(rng.uniform(4, 5, 3), rng.standard_normal(6), group) for _ in "ab")
    np.testing.assert_allclose(other.over(inside).times(inside).tail, other.tail)
    unit = inside.scaled(1 / inside.norms())
    np.testing.assert_allclose(other.boosted(unit).norms(), other.norms())
    move = other.scaled(-np.ones(3))
    edge = inside.plus(1 / inside.fastest_exit(move), move)
    assert (edge.head - edge.lengths()).min() == pytest.approx(0, abs=1e-12)


def test_a_matrix_that_rounding_has_left_indefinite_is_refused():
    with pytest.raises(np.linalg.LinAlgError):
        damped_solver(np.array([[-1.0, 5e3], [5e3, 1e-3]]))


def test_overlapping_groups_that_are_nearly_all_zero():
    X, y = cliffs.regression(60, 400)
    columns = np.arange(400)
    penalty = lr.GroupLasso(columns // 4) + lr.GroupLasso((columns + 2) % 400 // 4)
    fit = (Squared() + 12 * penalty).fit(X, y, solver="interior_point")
    expected = (Squared() + 12 * penalty).fit(X, y, solver="clarabel").objective
    assert_proven(fit, expected)
