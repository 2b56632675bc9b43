"""Grids on wide data, whose points share a working set of columns, against CVXPY on all columns."""

from unittest.mock import Mock

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from direct import optimum
from formulas import LOSSES, target_for
from grids import assert_grid_is_optimal
from test_multiplier_grids import EXPRESSIONS, berhu, none
from test_substitution import coupled_target

import lossreg as lr
from benchmarks import cliffs
from lossreg import L1, lam
from lossreg.solvers.lagrangian.warm_start import WarmStarted

N, P = 40, 320
SEQUENCE = np.linspace(1, 0.6, P)
GROUPS = np.arange(P) // 2
CONTRAST = lr.Linear(np.ones(P), 0, 0)
GRID = np.geomspace(60, 2, 36)


def groups(b):
    return np.sqrt(2) * cp.sum(cp.norm(cp.reshape(b, (-1, 2), order="C"), axis=1))


# The terms, the constraints, and the same by hand at a value of lam.
CASES = {
    "slope": (lam * lr.SortedL1(SEQUENCE), [], None, none),
    "berhu": (lam * lr.Penalty.from_formula(berhu), [], lambda b, at: at * berhu(b), none),
    "contrast": (lam * L1(), [CONTRAST], lambda b, at: at * cp.norm1(b), lambda b: [b.sum() == 0]),
    "positive total": (
        lam * L1(),
        [lr.Linear(np.arange(P) % 3, 0.5, 0.5), lr.Bounds(0)],
        lambda b, at: at * cp.norm1(b),
        lambda b: [(np.arange(P) % 3) @ b == 0.5, b >= 0],
    ),
    "groups": (
        lam * lr.GroupLasso(GROUPS),
        [CONTRAST],
        lambda b, at: at * groups(b),
        lambda b: [b.sum() == 0],
    ),
    "weak fusion": (
        lam * L1() + 0.2 * L1().of(lr.Differences()),
        [],
        lambda b, at: at * cp.norm1(b) + 0.2 * cp.tv(b),
        none,
    ),
}


def wide_data(loss):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((N, P))
    X[:, 7] = X[:, 0]
    return X, target_for(loss, X[:, :4] @ [1, -1, 1, 0.5] + rng.standard_normal(N))


@pytest.mark.one_in(3)
@pytest.mark.parametrize("solver", ["lagrangian", "proximal"])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("loss", [lr.Squared(), lr.Logistic(), lr.Huber(0.7)], ids=repr)
def test_the_stored_points_are_optimal_on_all_columns(loss, name, form, solver, monkeypatch):
    terms, constraints, penalty, by_hand = CASES[name]
    X, y = wide_data(loss)
    alone = Mock(side_effect=WarmStarted.solve)
    monkeypatch.setattr(WarmStarted, "solve", lambda *arguments: alone(*arguments))
    grid = GRID / 3 if loss == lr.Logistic() else GRID
    objective = (loss + terms).subject_to(*constraints)
    path = objective.path(form(X), y, lambdas=grid, solver=solver)
    assert alone.call_count < len(grid) / 2
    assert 0 < np.count_nonzero(path.coefs[-1]) < P / 2
    assert_grid_is_optimal(path, every=5)
    if penalty is not None:
        coef, at = path.coefs[-1], grid[-1]
        value = LOSSES[loss](y, X @ coef + path.intercepts[-1]).sum()
        best = optimum(X, lambda f: EXPRESSIONS[loss](y, f), lambda b: penalty(b, at), by_hand)
        assert value + penalty(cp.Constant(coef), at).value == pytest.approx(best, rel=2e-8)


@pytest.mark.parametrize("solver", ["lagrangian", "proximal"])
@pytest.mark.parametrize("name", ["berhu", "contrast"])
def test_a_loss_with_a_kink_gives_the_rows_multipliers(name, solver):
    terms, constraints, *_ = CASES[name]
    X, y = wide_data(lr.Quantile(0.3))
    objective = (lr.Quantile(0.3) + terms).subject_to(*constraints)
    path = objective.path(X, y, lambdas=GRID / 3, solver=solver)
    assert_grid_is_optimal(path, every=4)


@pytest.mark.parametrize("center", [np.zeros(P), np.cos(np.arange(P)) / 4], ids=["zero", "waves"])
def test_smoothing_pulls_on_the_columns_outside_the_working_set(center):
    X, y = wide_data(lr.Squared())
    objective = lr.Squared() + lam * L1() + 3 * lr.L2().of(lr.Differences()).around(center)
    path = objective.path(X, y, lambdas=GRID)
    assert_grid_is_optimal(path, every=7)
    best = optimum(
        X,
        lambda f: (y - f) ** 2,
        lambda b: GRID[-1] * cp.norm1(b) + 3 * cp.sum_squares(cp.diff(b - center)),
    )
    assert path.at(GRID[-1]).objective == pytest.approx(best, rel=2e-8)


@pytest.mark.parametrize("bounds", [[], [lr.Bounds(0)]], ids=["free", "positive"])
@pytest.mark.parametrize("loss", [lr.Cox(), lr.Ordinal(), lr.Multinomial()], ids=repr)
def test_fusion_beside_an_l1_term_with_coupled_rows(loss, bounds):
    X, y = cliffs.regression(N, P)
    y = coupled_target(loss, y)
    objective = (loss + lam * (L1() + 2 * L1().of(lr.Differences()))).subject_to(*bounds)
    path = objective.path(X, y, lambdas=np.geomspace(4, 0.8, 16))
    assert path._source == "proximal" and 0 < np.count_nonzero(path.coefs[-1]) < path.coefs[0].size
    assert_grid_is_optimal(path, every=5)
    fit = objective.fit(X, y, lam=0.8, solver="proximal")
    assert fit.attempts == (("proximal", None),)
    assert fit.objective == pytest.approx(objective.fit(X, y, lam=0.8, solver="clarabel").objective)


def test_a_column_that_helps_only_beside_another_is_found():
    X, y = wide_data(lr.Squared())
    X[:, -1] = 10 * np.roll(X[:, 9], 1)
    X[:, -1] -= np.polyval(np.polyfit(y, X[:, -1], 1), y)  # Its gradient starts at zero.
    X[:, -2] = X[:, -1] + 3 * y
    path = (lr.Squared() + lam * lr.SortedL1()).path(X, y, lambdas=np.geomspace(200, 20, 30))
    assert path.coefs[-1, -1] < 0
    assert_grid_is_optimal(path)


@pytest.mark.parametrize(
    ("loss", "copies"), [(lr.Cox(), 310), (lr.Ordinal(), 310), (lr.Multinomial(), 105)], ids=repr
)
def test_coupled_rows_take_newton_steps_on_over_6000_coefficients(loss, copies):
    """Ridge shares a column's effect equally among its copies."""
    X, y = cliffs.regression(30, 20)
    y = coupled_target(loss, y)

    def fit(copies, solver):
        total = lr.Linear(np.ones(20 * copies), 1, 1)
        objective = (loss + copies * lr.L2()).subject_to(total)
        return objective.fit(np.repeat(X, copies, axis=1), y, solver=solver)

    wide = fit(copies, "lagrangian")
    assert wide.attempts == (("lagrangian", None),) and wide.status == "optimal"
    assert wide.objective == pytest.approx(fit(1, "clarabel").objective, rel=1e-7)


@pytest.mark.parametrize("loss", [lr.Squared(), lr.Logistic()], ids=repr)
@pytest.mark.parametrize("outer", ["nested", "overlapping"])
def test_several_group_norms_share_a_working_set(loss, outer):
    X, y = cliffs.regression(25, 320)
    columns = np.arange(320)
    groups = columns // 16 if outer == "nested" else (columns + 2) // 4
    objective = loss + lam * (lr.GroupLasso(groups) + lr.GroupLasso(columns // 4))
    y = y > 0 if isinstance(loss, lr.Logistic) else y
    grid = objective.path(X, y, max_size=1).lambdas[0] * np.geomspace(0.8, 0.2, 8)
    path = objective.path(X, y, lambdas=grid)
    assert 0 < np.count_nonzero(path.coefs[-1]) < 320
    assert_grid_is_optimal(path, every=3)


@pytest.mark.parametrize("upper", [None, 0])
def test_constraints_that_keep_two_entries_on_the_working_set(upper):
    """There they look like an order, whose multipliers a proximal operator would not give."""
    X, y = wide_data(lr.Logistic())
    A = np.zeros((3, P))
    A[[0, 0, 0, 1, 1, 1, 2, 2, 2], [0, 1, 100, 1, 2, 200, 1, 3, 300]] = [-1, 1, 3] * 3
    objective = (lr.Logistic() + lam * L1()).subject_to(lr.Linear(A, 0, upper))
    path = objective.path(X, y, lambdas=GRID[::2] / 6, solver="proximal")
    assert_grid_is_optimal(path, every=3)
    expected = objective.fit(X, y, lam=1, solver="clarabel").objective
    assert objective.fit(X, y, lam=1).objective == pytest.approx(expected)
