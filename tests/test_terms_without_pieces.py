"""Sorted norms and curved formulas beside other terms, in the compiled method of multipliers."""

from unittest.mock import Mock

import cvxpy as cp
import numpy as np
import pytest
from direct import optimum
from formulas import LOSSES, data_in_mixed_units, noisy_data, target_for
from grids import assert_grid_is_optimal
from test_multiplier_grids import EXPRESSIONS

import lossreg as lr
from lossreg import L1, L2, Differences, lam
from lossreg.errors import InfeasibleError

P = 6
GRID = np.geomspace(40, 0.05, 30)
SEQUENCE = np.linspace(1, 0.3, P)
CENTRE = np.linspace(0.1, 0.4, P)
SLOPE = lr.SortedL1(SEQUENCE)


def slope(b):
    return cp.dotsort(cp.abs(b), SEQUENCE[: b.size])


def bridge(b):
    return cp.sum(cp.power(cp.abs(b), 1.5))


def kinked(b):
    return cp.sum(cp.abs(b - 0.1) + cp.power(cp.abs(b), 3))


def entropy(b):
    return -cp.sum(cp.entr(b))


def formula(function):
    return lr.Penalty.from_formula(function)


# The terms and the constraints, and the same by hand.
CASES = {
    "slope and smoothing": (
        lam * SLOPE + L2().of(Differences()),
        [],
        lambda b, at: at * slope(b) + cp.sum_squares(cp.diff(b)),
        lambda b: [],
    ),
    "slope and groups": (
        lam * SLOPE + lr.GroupLasso([0, 0, 0, 0, 1, 1]),
        [],
        lambda b, at: at * slope(b) + 2 * cp.norm(b[:4]) + np.sqrt(2) * cp.norm(b[4:]),
        lambda b: [],
    ),
    "slope of both kinds": (
        lam * lr.SortedL1(SEQUENCE[:-1]).of(Differences()) + 0.5 * SLOPE,
        [lr.Linear(np.ones(P), 1, 1)],
        lambda b, at: at * slope(cp.diff(b)) + 0.5 * slope(b),
        lambda b: [cp.sum(b) == 1],
    ),
    "norms about a centre": (
        lam * SLOPE.around(CENTRE) + lr.GroupLasso([0] * P).around(-CENTRE),
        [],
        lambda b, at: at * slope(b - CENTRE) + np.sqrt(P) * cp.norm(b + CENTRE),
        lambda b: [],
    ),
    "ball beside a total": (
        lam * SLOPE,
        [L2() <= 0.25, lr.Linear(np.ones(P), 1, 1)],
        lambda b, at: at * slope(b),
        lambda b: [cp.sum_squares(b) <= 0.25, cp.sum(b) == 1],
    ),
    "ball without zero": (
        lam * L1().of(Differences()),
        [L2().around(CENTRE) <= 0.05],
        lambda b, at: at * cp.tv(b),
        lambda b: [cp.sum_squares(b - CENTRE) <= 0.05],
    ),
    "three limits": (
        lam * SLOPE,
        [L1().of(Differences()) <= 0.6, L2() <= 0.2, lr.Linf() <= 0.3],
        lambda b, at: at * slope(b),
        lambda b: [cp.tv(b) <= 0.6, cp.sum_squares(b) <= 0.2, cp.norm_inf(b) <= 0.3],
    ),
    "limit on slope": (
        lam * L2().of(Differences()),
        [SLOPE <= 0.5],
        lambda b, at: at * cp.sum_squares(cp.diff(b)),
        lambda b: [slope(b) <= 0.5],
    ),
    "bridge and slope": (
        lam * formula(bridge) + SLOPE,
        [lr.Linf() <= 0.4],
        lambda b, at: at * bridge(b) + slope(b),
        lambda b: [cp.norm_inf(b) <= 0.4],
    ),
    "two formulas": (
        lam * formula(kinked) + formula(bridge).of(Differences()),
        [],
        lambda b, at: at * kinked(b) + bridge(cp.diff(b)),
        lambda b: [],
    ),
    "entropy and fusion": (
        lam * formula(entropy) + L1().of(Differences()),
        [lr.Linear(np.ones(P), 1, 1)],
        lambda b, at: at * entropy(b) + cp.tv(b),
        lambda b: [cp.sum(b) == 1],
    ),
}


def _forbid_steps_in_python(monkeypatch):
    steps = Mock(side_effect=AssertionError("The compiled loop did not prove a point."))
    monkeypatch.setattr("lossreg.solvers.lagrangian.solver.minimize", steps)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("loss", [lr.Squared(), lr.Quantile(0.3), lr.Logistic()], ids=repr)
def test_the_compiled_loop_finds_the_optimum_of_cvxpy(loss, name, monkeypatch):
    terms, constraints, penalty, by_hand = CASES[name]
    X, y = noisy_data(3, n=60, p=P)
    y = target_for(loss, y)
    objective = (loss + terms).subject_to(*constraints)
    with monkeypatch.context() as patch:
        _forbid_steps_in_python(patch)
        path = objective.path(X, y, lambdas=GRID)
    for k in [3, 25]:
        coef, at = path.coefs[k], GRID[k]
        value = LOSSES[loss](y, X @ coef + path.intercepts[k]).sum()
        value += penalty(cp.Constant(coef), at).value
        best = optimum(X, lambda f: EXPRESSIONS[loss](y, f), lambda b, t=at: penalty(b, t), by_hand)
        assert value == pytest.approx(best, rel=2e-8)
        assert all(np.max(each.violation()) < 1e-10 for each in by_hand(cp.Constant(coef)))


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("loss", [lr.Squared(), lr.Logistic()], ids=repr)
def test_its_own_multipliers_prove_a_single_fit(loss, name, monkeypatch):
    terms, constraints, *_ = CASES[name]
    X, y = noisy_data(3, n=60, p=P)
    _forbid_steps_in_python(monkeypatch)
    objective = (loss + terms).subject_to(*constraints)
    fit = objective.fit(X, target_for(loss, y), lam=2.0)
    assert fit.status == "optimal" and len(fit.attempts) == 1


def test_the_clusters_of_slope_beside_smoothing_are_exact():
    X, y = noisy_data(3, n=60, p=P)
    coefs = (lr.Squared() + CASES["slope and smoothing"][0]).path(X, y).coefs
    sizes = np.sort(np.abs(coefs), axis=1)
    steps = np.diff(sizes, axis=1, prepend=0.0)
    assert np.any((steps == 0) & (sizes > 0))
    assert not np.any((steps > 0) & (steps < 1e-9))


@pytest.mark.parametrize("loss", [lr.Cox(), lr.Multinomial()], ids=repr)
def test_slope_under_an_order_with_a_loss_that_couples_its_rows(loss):
    X, y = noisy_data(3, n=60, p=P)
    if isinstance(loss, lr.Cox):
        y = np.column_stack([np.exp(-y), np.arange(60) % 4 > 0])
    else:
        y = np.digitize(y, np.quantile(y, [0.3, 0.7]))
    objective = (loss + lam * lr.SortedL1()).subject_to(lr.Linear(Differences(), lower=0))
    assert_grid_is_optimal(objective.path(X, y, lambdas=GRID), every=7)


def test_a_limit_that_the_other_constraints_break_is_reported_as_infeasible():
    X, y = noisy_data(3, n=60, p=P)
    objective = (lr.Squared() + lam * SLOPE).subject_to(L2() <= 0.1, lr.Linear(np.ones(P), 1, 1))
    with pytest.raises(InfeasibleError):
        objective.path(X, y, lambdas=GRID)
    with pytest.raises(InfeasibleError):
        objective.fit(X, y, lam=1.0)


@pytest.mark.parametrize("seed", [7, 8, 10])
def test_a_huge_weight_leaves_no_tiny_entries_that_raise_the_objective(seed):
    X, y = data_in_mixed_units(seed, spread=4)
    path = (lr.Squared() + lam * lr.SortedL1() + L2().of(Differences())).path(X, y)
    assert_grid_is_optimal(path, every=5)


@pytest.mark.parametrize("loss", [lr.Squared(), lr.Logistic()], ids=repr)
def test_slope_alone_on_columns_in_different_units(loss):
    X, y = noisy_data(3, n=200, p=12)
    X = X.cumsum(axis=1) * np.geomspace(1, 1e5, 12)
    objective = loss + lam * lr.SortedL1()
    lambdas = np.geomspace(1e6, 1e-2, 100)
    assert_grid_is_optimal(objective.path(X, target_for(loss, y), lambdas=lambdas), every=9)
