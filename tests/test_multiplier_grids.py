"""Grids whose points are accepted by their KKT errors, against CVXPY and the certificate."""

from dataclasses import replace
from unittest.mock import Mock

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from direct import optimum
from formulas import LOSSES, data_in_mixed_units, noisy_data, target_for
from grids import assert_grid_is_optimal
from scipy.special import xlogy

import lossreg as lr
from lossreg import L1, L2, Differences, lam
from lossreg.clock import NO_LIMIT
from lossreg.solvers.choice import Chooser
from lossreg.solvers.lagrangian.model_grid import WholeObjective
from lossreg.solvers.lagrangian.polish import certified
from lossreg.solvers.lagrangian.row_screening import RowScreening

P = 6
GROUPS = [0, 0, 1, 1, 1, 2]
GRID = np.geomspace(40, 0.05, 30)
RISING = lr.Linear(np.diff(np.eye(P), axis=0)[:3], lower=0)
SEQUENCE = np.linspace(1, 0.5, P)
SHIFTED = lr.Penalty.from_formula(lambda b: cp.norm_inf(b - 0.1))
EXPRESSIONS = {
    lr.Squared(): lambda y, f: cp.square(y - f),
    lr.Huber(0.7): lambda y, f: cp.huber(y - f, 0.7),
    lr.Quantile(0.3): lambda y, f: cp.maximum(0.3 * (y - f), -0.7 * (y - f)),
    lr.Hinge(): lambda y, f: cp.pos(1 - cp.multiply(y, f)),
    lr.Logistic(): lambda y, f: cp.logistic(-cp.multiply(y, f)),
    lr.Exponential(): lambda y, f: cp.exp(-cp.multiply(y, f)),
}


def groups(b):
    return np.sqrt(2) * cp.norm(b[:2]) + np.sqrt(3) * cp.norm(b[2:5]) + cp.abs(b[5])


def berhu(b):
    return cp.sum(cp.abs(b) + cp.pos(cp.abs(b) - 0.2) ** 2)


def none(b):
    return []


# The terms, the constraints, and the same by hand at a value of lam.
CASES = {
    "sparse fusion": (
        lam * L1().of(Differences()) + 0.5 * L1(),
        [],
        lambda b, at: at * cp.tv(b) + 0.5 * cp.norm1(b),
        none,
    ),
    "monotone fusion": (
        lam * L1().of(Differences()),
        [RISING],
        lambda b, at: at * cp.tv(b),
        lambda b: [cp.diff(b)[:3] >= 0],
    ),
    "monotone groups": (
        lam * lr.GroupLasso(GROUPS),
        [RISING],
        lambda b, at: at * groups(b),
        lambda b: [cp.diff(b)[:3] >= 0],
    ),
    "simplex": (
        lam * L2(),
        [lr.Linear(np.ones(P), 1, 1), lr.Bounds(0.01, 0.5)],
        lambda b, at: at * cp.sum_squares(b),
        lambda b: [cp.sum(b) == 1, b >= 0.01, b <= 0.5],
    ),
    "limit": (
        lam * L2().of(Differences(2)),
        [L1() <= 0.4],
        lambda b, at: at * cp.sum_squares(cp.diff(b, 2)),
        lambda b: [cp.norm1(b) <= 0.4],
    ),
    "limit on roughness": (
        lam * L1(),
        [L2().of(Differences()) <= 0.05],
        lambda b, at: at * cp.norm1(b),
        lambda b: [cp.sum_squares(cp.diff(b)) <= 0.05],
    ),
    "limit on groups": (
        lam * L1().of(Differences()),
        [lr.GroupLasso(GROUPS) <= 0.6],
        lambda b, at: at * cp.tv(b),
        lambda b: [groups(b) <= 0.6],
    ),
    "limit on differences": (
        lam * L1(),
        [L1().of(Differences()) + SHIFTED <= 0.6],
        lambda b, at: at * cp.norm1(b),
        lambda b: [cp.tv(b) + cp.norm_inf(b - 0.1) <= 0.6],
    ),
    "groups of differences": (
        lam * lr.GroupLasso([0, 0, 1, 1, 1]).of(Differences()) + 0.5 * lr.GroupLasso(GROUPS),
        [],
        lambda b, at: (
            at * (np.sqrt(2) * cp.norm(cp.diff(b)[:2]) + np.sqrt(3) * cp.norm(cp.diff(b)[2:]))
            + 0.5 * groups(b)
        ),
        none,
    ),
    "max norms": (
        lam * lr.Linf() + lr.Linf().of(Differences()),
        [],
        lambda b, at: at * cp.norm_inf(b) + cp.norm_inf(cp.diff(b)),
        none,
    ),
    "berhu": (lam * lr.Penalty.from_formula(berhu), [], lambda b, at: at * berhu(b), none),
    "slope": (
        lam * (lr.SortedL1(SEQUENCE) + 0.1 * L2()),
        [],
        lambda b, at: at * (cp.dotsort(cp.abs(b), SEQUENCE) + 0.1 * cp.sum_squares(b)),
        none,
    ),
}


@pytest.mark.one_in(3)
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("loss", EXPRESSIONS, ids=repr)
def test_the_stored_points_are_optimal(loss, name, form):
    terms, constraints, penalty, by_hand = CASES[name]
    X, y = noisy_data(3, n=60, p=P)
    y, weight = target_for(loss, y), 1.0 + np.arange(60) % 3
    objective = (loss + terms).subject_to(*constraints)
    path = objective.path(form(X), y, lambdas=GRID, sample_weight=weight, solver="lagrangian")
    for k in [0, 14, 29]:
        coef, at = path.coefs[k], GRID[k]
        value = weight @ LOSSES[loss](y, X @ coef + path.intercepts[k])
        value += penalty(cp.Constant(coef), at).value
        best = optimum(
            X,
            lambda f: cp.multiply(weight, EXPRESSIONS[loss](y, f)),
            lambda b, at=at: penalty(b, at),
            by_hand,
        )
        assert value == pytest.approx(best, rel=2e-8)
        assert all(np.max(each.violation()) < 1e-10 for each in by_hand(cp.Constant(coef)))
        fit = path.at(at)
        assert fit.status == "optimal" and np.array_equal(fit.coef, coef)


@pytest.mark.one_in(4)
@pytest.mark.parametrize("is_tied", [False, True])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("name", [name for name in CASES if name != "slope"])
@pytest.mark.parametrize("loss", [lr.Quantile(0.3), lr.Hinge()], ids=repr)
def test_points_that_share_a_working_set_of_rows_are_optimal_on_all(loss, name, form, is_tied):
    terms, constraints, penalty, by_hand = CASES[name]
    X, y = noisy_data(3, n=2600, p=P)
    if is_tied:
        X, y = np.round(X), np.round(y)
    y, weight = target_for(loss, y), 1.0 + np.arange(2600) % 3
    objective = (loss + terms).subject_to(*constraints)
    grid = 40 * GRID
    path = objective.path(form(X), y, lambdas=grid, sample_weight=weight, solver="row_screening")
    values = [
        weight @ LOSSES[loss](y, X @ coef + intercept) + penalty(cp.Constant(coef), at).value
        for at, coef, intercept in zip(grid, path.coefs, path.intercepts, strict=True)
    ]
    for k in [3, 8, 25]:
        fit = objective.fit(X, y, lam=grid[k], sample_weight=weight)
        assert fit.status == "optimal" and values[k] == pytest.approx(fit.objective, rel=1e-8)
    best = optimum(
        X,
        lambda f: cp.multiply(weight, EXPRESSIONS[loss](y, f)),
        lambda b: penalty(b, grid[12]),
        by_hand,
    )
    assert values[12] == pytest.approx(best, rel=2e-8)


@pytest.mark.parametrize("loss", [lr.Squared(), lr.Logistic(), lr.Quantile(0.3)], ids=repr)
def test_a_long_chain_is_fused_as_cvxpy_fuses_it(loss):
    """From one lam to the next few of its links change, so the factor is updated."""
    X, y = noisy_data(3, n=120, p=48)
    y = target_for(loss, y)
    grid = np.geomspace(20, 0.5, 40)
    path = (loss + lam * L1().of(Differences())).path(X, y, lambdas=grid, solver="lagrangian")
    for k in [20, 39]:
        coef = path.coefs[k]
        value = LOSSES[loss](y, X @ coef + path.intercepts[k]).sum()
        best = optimum(X, lambda f: EXPRESSIONS[loss](y, f), lambda b, k=k: grid[k] * cp.tv(b))
        assert value + grid[k] * np.abs(np.diff(coef)).sum() == pytest.approx(best, rel=2e-8)


@pytest.mark.parametrize("n", [150, 3000])
def test_a_median_fit_with_standardized_groups_and_a_free_column(n):
    X, y = noisy_data(1, n=n, p=P)
    X *= [1, 30, 0.1, 1, 5, 2]
    objective = lr.Absolute() + n / 20 * lr.GroupLasso(GROUPS, weights=[1, 2, 0])
    fit = objective.fit(X, y, standardize=True, solver="lagrangian")
    assert fit.status == "optimal" and len(fit.attempts) == 1

    def penalty(b):
        return n / 20 * (np.sqrt(2) * cp.norm(b[:2]) + 2 * np.sqrt(3) * cp.norm(b[2:5]))

    best = optimum(X / X.std(axis=0), lambda f: cp.abs(y - f), penalty)
    assert fit.objective == pytest.approx(best, rel=2e-8)


@pytest.mark.parametrize("name", ["sparse fusion", "monotone groups", "limit", "slope"])
def test_zeros_and_ties_are_exact(name):
    terms, constraints, *_ = CASES[name]
    X, y = noisy_data(3, n=60, p=P)
    coefs = (lr.Logistic() + terms).subject_to(*constraints).path(X, y > 1, lambdas=GRID).coefs
    assert (coefs == 0).any() and not np.any((coefs != 0) & (np.abs(coefs) < 1e-9))
    if name == "sparse fusion":
        steps = np.abs(np.diff(coefs))
        assert (steps == 0).any() and not np.any((steps != 0) & (steps < 1e-9))


@pytest.mark.parametrize("level", [6.0, 0.3])
@pytest.mark.parametrize(("form", "spread"), [(np.asarray, 0.0), (sp.csr_array, 0.1)])
def test_a_formula_whose_optimum_is_within_its_domain_or_on_its_edge(level, form, spread):
    X, z = noisy_data(3, n=60, p=P)
    offset = spread * (np.arange(60) % 3)
    y = 1.0 * np.random.default_rng(0).poisson(np.maximum(z + level, 0.01))

    def deviance(y, f):
        return f - cp.multiply(y, cp.log(f))

    def total(f):
        return np.sum(f - xlogy(y, np.maximum(f, 0)))

    objective = lr.Loss.from_formula(deviance) + lam * L1()
    path = objective.path(form(X), y, lambdas=GRID, offset=offset)
    for k in [7, 29]:
        f = X @ path.coefs[k] + path.intercepts[k] + offset
        value = total(f) + GRID[k] * np.abs(path.coefs[k]).sum()
        best = optimum(X, lambda f: deviance(y, f + offset), lambda b, k=k: GRID[k] * cp.norm1(b))
        assert f.min() > -1e-9 and value == pytest.approx(best, rel=1e-7)
    assert level > 1 or f.min() < 1e-9


def test_a_grid_reports_that_there_is_no_minimizer_or_no_feasible_point():
    X, y = noisy_data(3, n=60, p=P)
    fused = lr.Logistic() + lam * L1().of(Differences())
    with pytest.raises(ValueError, match="no minimizer"):
        fused.path(X, X.sum(axis=1) > 0, lambdas=GRID)
    with pytest.raises(ValueError, match="infeasible"):
        fused.subject_to(lr.Linear(np.ones(P), 1), lr.Bounds(upper=0)).path(X, y > 1, lambdas=GRID)


@pytest.mark.parametrize("name", ["slope", "sparse fusion", "berhu"])
def test_each_point_of_a_logistic_grid_has_its_gap_without_a_polish(name):
    X, y = noisy_data(3, n=60, p=P)
    path = (lr.Logistic() + CASES[name][0]).path(X, y > np.median(y), lambdas=GRID)
    assert all(len(path.at(at).attempts) == 1 for at in GRID)


def test_a_method_that_diverges_leaves_its_start_for_the_next():
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((20, 3)), rng.standard_normal(20)
    problem = (lr.Absolute() + lam * L1())._problem(X, y, None, True, False)
    diverging = Mock(minimum=lambda *_: (np.full(4, 1e9), np.inf))
    grid = WholeObjective(problem, diverging, np.zeros(4), 1e-8, NO_LIMIT)
    thetas, has_failed = grid.solve(np.ones(1))
    assert has_failed and not len(thetas) and not grid.theta.any()


@pytest.mark.parametrize("loss", [lr.Squared(), lr.Logistic()], ids=repr)
@pytest.mark.parametrize("name", ["overlap", "bridge", "huber"])
def test_the_default_grid_of_overlapping_groups_or_of_curved_differences_is_optimal(name, loss):
    formula = {
        "overlap": lambda b: cp.norm2(b[:4]) + cp.norm2(b[2:]),
        "bridge": lambda b: cp.sum(cp.power(cp.abs(cp.diff(b)), 1.5)),
        "huber": lambda b: cp.sum(cp.huber(cp.diff(b) - 0.1, 0.2)),
    }[name]
    X, y = noisy_data(3, n=60, p=P)
    y = target_for(loss, y)
    path = (loss + lam * lr.Penalty.from_formula(formula)).path(X, y)
    for k in [0, 30, 60]:
        coef, at = path.coefs[k], path.lambdas[k]
        value = LOSSES[loss](y, X @ coef + path.intercepts[k]).sum()
        value += at * formula(cp.Constant(coef)).value
        best = optimum(X, lambda f: EXPRESSIONS[loss](y, f), lambda b, at=at: at * formula(b))
        assert value == pytest.approx(best, rel=2e-8)


@pytest.mark.parametrize("seed", [2, 8, 19])
def test_nested_groups_of_columns_in_very_different_units_have_optimal_points(seed):
    X, y = data_in_mixed_units(seed, spread=3)
    nested = lr.GroupLasso(np.arange(40) // 4) + lr.GroupLasso(np.arange(40) // 20)
    assert_grid_is_optimal((lr.Squared() + lam * nested + 0.1 * L1()).path(X, y), every=5)


@pytest.mark.parametrize("standardize", [False, True])
def test_a_limit_on_a_max_norm_has_the_rate_of_the_optimum_as_its_dual(standardize):
    X, y = noisy_data(3, n=60, p=P)
    y = y + X @ [0, 1, 0, -1, 1, 0]
    weights = np.array([0, 1, 2, 1, 0.5, 1])

    def limited(limit):
        return lr.Squared().subject_to(lr.Linf(weights=weights) <= limit, lr.Bounds(lower=-0.02))

    def fit(limit):
        return limited(limit).fit(X, y, standardize=standardize)

    scale = weights * (X.std(axis=0) if standardize else 1)

    def by_hand(b):
        return [cp.norm_inf(cp.multiply(scale, b)) <= 0.1, b >= -0.02]

    best = optimum(X, lambda f: cp.square(y - f), constraints=by_hand)
    assert fit(0.1).objective == pytest.approx(best, rel=1e-7)
    rate = (fit(0.1 - 1e-6).objective - fit(0.1 + 1e-6).objective) / 2e-6
    assert rate > 0 and fit(0.1).duals.constraints[0] == pytest.approx(rate, rel=1e-4)
    compiled = limited(0.1).compile(X, y, standardize=standardize)
    compiled.problem.solve("CLARABEL")
    assert compiled.duals.constraints[0] == pytest.approx(rate, rel=1e-3)


@pytest.mark.parametrize("norm", [lr.Linf(), lr.GroupLasso(np.arange(30) // 10)], ids=repr)
def test_a_norm_that_holds_a_contrast_at_zero_is_proven_at_once(norm, monkeypatch):
    """Only the constraint's multiplier takes the columns' common gradient off the norm."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300, 30)) + 2 * rng.standard_normal((300, 1))
    y = X.mean(axis=1) + rng.standard_normal(300)
    objective = (lr.Squared() + lam * norm).subject_to(lr.Linear(np.ones(30), 0, 0))
    monkeypatch.setattr("lossreg.solvers.lagrangian.solver.minimize", Mock(side_effect=OSError))
    fit = objective.fit(X, y, lam=2000, solver="lagrangian")
    assert fit.status == "optimal" and not fit.coef.any()


@pytest.mark.parametrize("seed", range(3))
def test_the_greatest_difference_of_wide_data_is_found_without_the_compiled_loop(seed, monkeypatch):
    """Most differences are tied there. If their zones are too narrow, Newton's steps zigzag."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((20, 70)) + 0.5 * rng.standard_normal((20, 1))
    y = np.sign(X[:, 0] - X[:, 1] + rng.standard_normal(20))
    monkeypatch.setattr("lossreg.solvers.lagrangian.solver.has_compiled_loop", lambda _: False)
    objective = lr.Logistic() + 0.3 * lr.Linf().of(Differences())
    fit = objective.fit(X, y, solver="lagrangian")
    best = optimum(
        X, lambda f: EXPRESSIONS[lr.Logistic()](y, f), lambda b: 0.3 * cp.norm_inf(cp.diff(b))
    )
    assert fit.status == "optimal" and fit.objective == pytest.approx(best, rel=1e-6)


def test_a_refit_lifts_a_limit_on_a_max_norm_but_keeps_its_ties():
    X, y = noisy_data(3, n=60, p=P)
    fit = lr.Squared().subject_to(lr.Linf() <= 0.05).fit(X, y + X @ [0, 1, 0, -1, 1, 0])
    at_limit = np.abs(fit.refit().coef[np.isclose(np.abs(fit.coef), 0.05)])
    assert len(at_limit) > 1 and at_limit.min() == at_limit.max() > 0.1


@pytest.mark.parametrize("classes", [3, 6])
def test_nearly_separable_classes_under_a_contrast_stay_in_the_compiled_loop(classes, monkeypatch):
    """The coefficients grow large, and the loss is flat along a shift of all classes."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 10)) + 2 * rng.standard_normal((200, 1))
    y = np.argmax(X[:, :classes] + 0.05 * rng.standard_normal((200, classes)), axis=1)
    objective = (lr.Multinomial() + lam * L1()).subject_to(lr.Linear(np.ones(10), 0, 0))
    with monkeypatch.context() as patch:
        patch.setattr("lossreg.solvers.lagrangian.solver.minimize", Mock(side_effect=OSError))
        path = objective.path(X, y, lambdas=np.geomspace(50, 0.002, 100))
    assert_grid_is_optimal(path, every=11)


def test_a_tiny_entry_that_gains_by_breaking_a_contrast_becomes_zero():
    """Just above the first knot, the method of multipliers can leave one."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 4))
    y = X.sum(axis=1) + rng.standard_normal(200)
    objective = (lr.Squared() + lam * L1()).subject_to(lr.Linear(np.ones(4), 0, 0))
    problem = objective._problem(X, y, None, True, False)
    null = Chooser().solve(problem, 200.0)
    noisy = replace(null, theta=null.theta + 1e-10 * np.eye(5)[0])
    assert noisy.value < null.value and not noisy.is_feasible
    point = certified(noisy, null.multipliers, NO_LIMIT)
    assert not point.theta[:4].any() and point.is_within(1e-8)


def test_a_working_set_grows_to_all_rows_if_most_are_near_a_kink(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 2, (6000, 4)).astype(float)
    y = X @ [1, -1, 2, 0] + 1e-7 * rng.standard_normal(6000)
    objective = lr.Quantile(0.5) + lam * lr.GroupLasso([0, 0, 1, 1])
    with monkeypatch.context() as patch:
        patch.setattr(RowScreening, "_on_working_rows", Mock(side_effect=OSError))
        path = objective.path(X, y, lambdas=np.geomspace(1000, 10, 30))
    assert_grid_is_optimal(path, every=7)


@pytest.mark.parametrize("seed", [2, 10])
def test_exact_ties_do_not_spoil_the_points_of_columns_in_very_different_units(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(20, 30))
    y = rng.poisson(np.exp(X[:, 5:10].sum(axis=1) / 3 + 1))
    X *= np.exp(4 * rng.normal(size=30))
    path = (lr.Poisson() + lam * L2() + 1e-3 * L1().of(Differences())).path(X, y)
    assert_grid_is_optimal(path, every=5)
