"""The gap never understates, wherever it is evaluated and whatever multipliers are suggested."""

import tracemalloc
from dataclasses import replace
from unittest.mock import Mock

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from by_hand import PENALTY_FORMS, minimize
from formulas import LOSSES, PENALTIES, loss_value, noisy_data, target_for

import lossreg as lr
from benchmarks import cliffs
from lossreg.results.certificate import dual_point, with_bound
from lossreg.results.multipliers import read_multipliers
from lossreg.results.solution import Solution
from lossreg.solvers.lagrangian import augmented
from lossreg.solvers.lagrangian.polish import refine

ROW = np.array([1.0, 1.0, 0.0, -1.0, 2.0])
LOWER, UPPER = np.array([-0.2, 0, -np.inf, 0.1, -np.inf]), np.array([0.3, np.inf, 0, 1, np.inf])
ONES = np.ones(5)
CONSTRAINTS = {
    "none": ([], lambda b: []),
    "bounds": (
        [lr.Bounds(LOWER, UPPER)],
        lambda b: [b >= np.maximum(LOWER, -99), b <= np.minimum(UPPER, 99)],
    ),
    "linear": (
        [lr.Linear([ROW, ONES], [1, None], [1, 0.2])],
        lambda b: [ROW @ b == 1, cp.sum(b) <= 0.2],
    ),
    **{
        f"{name} limit": (
            [PENALTIES[name][0](ONES) <= 0.15],
            lambda b, name=name: [PENALTY_FORMS[name](b, ONES) <= 0.15],
        )
        for name in PENALTIES
    },
    "limit on a sum": (
        [lr.L1() + 2 * lr.Linf() <= 0.5],
        lambda b: [cp.norm1(b) + 2 * cp.norm_inf(b) <= 0.5],
    ),
}


def draws():
    for i, loss in enumerate(LOSSES):
        for j, name in enumerate(PENALTIES):
            for k in range(3):
                yield (
                    loss,
                    name,
                    list(CONSTRAINTS)[(i + 2 * j + 3 * k) % len(CONSTRAINTS)],
                    [i, j, k],
                )


@pytest.mark.parametrize(("loss", "name", "constraint", "seed"), list(draws()), ids=str)
def test_the_bound_is_below_the_optimum_and_tight_at_it(loss, name, constraint, seed):
    rng = np.random.default_rng(seed)
    X, y = noisy_data(seed, n=40)
    y, weight, lam = target_for(loss, y), rng.uniform(0.2, 2, len(y)), rng.choice([0.0, 0.3, 5.0])
    w, intercept = np.repeat(rng.choice([0.0, 1.0, 2.0], 3), 2)[:5], bool(rng.random() < 0.7)
    ours, theirs = CONSTRAINTS[constraint]
    coef, level = minimize(
        loss, X, y, lambda b: lam * PENALTY_FORMS[name](b, w), theirs, weight, intercept
    )
    optimum = loss_value(loss, X, y, coef, level, weight) + lam * PENALTIES[name][1](coef, w)

    objective = (loss + lr.lam * PENALTIES[name][0](w)).subject_to(*ours)
    fit = objective.fit(
        X, y, lam=lam, sample_weight=weight, fit_intercept=intercept, solver="CLARABEL"
    )
    assert fit.status == "optimal" and fit.objective == pytest.approx(optimum, rel=1e-6)
    assert all(np.max(each.violation()) < 1e-9 for each in theirs(cp.Constant(fit.coef)))

    # The fit is feasible, so no lower bound may exceed its value.
    problem = fit._problem
    best = problem.from_user(fit.coef, fit.intercept)
    ceiling = (1 + 1e-12) * (
        loss_value(loss, X, y, fit.coef, fit.intercept, weight)
        + lam * PENALTIES[name][1](fit.coef, w)
    )
    prices = tuple(rng.exponential(10, len(problem.region.budgets)))
    near = read_multipliers(problem, lam, best, prices)
    for size in [1e-9, 1e-6, 1e-3, 0.1, 3.0]:

        def shaken(values, size=size):
            return values + size * rng.standard_normal(len(values))

        theta = shaken(best)
        guess = replace(
            near,
            rows=shaken(near.rows),
            norms=tuple(map(shaken, near.norms)),
        )
        assert problem.value_unit * with_bound(Solution(problem, lam, theta, "")).bound <= ceiling
        assert problem.value_unit * dual_point(problem, lam, theta, guess)[0] <= ceiling


def test_the_gap_away_from_the_optimum_is_informative():
    X, y = noisy_data(0)
    fit = (lr.Squared() + 5 * lr.L1(weights=[0, 1, 1, 1, 1])).fit(X, y)
    problem = fit._problem
    off = with_bound(Solution(problem, 0.0, problem.from_user(fit.coef + 1e-4, fit.intercept), ""))
    true_gap = problem.value_unit * off.value - fit.objective
    assert 0 < true_gap <= problem.value_unit * off.gap < 1e-2 * fit.objective
    assert off.status(1e-8) == "inaccurate"


def test_an_exact_fit_of_wide_data_is_proven_without_a_matrix_of_columns_by_columns():
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((20, 3000)), rng.standard_normal(20)
    path = (lr.Squared() + lr.lam * lr.L1()).path(X, y)
    tracemalloc.start()
    status = path.at(0).status
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert status == "optimal" and peak < 20 * X.nbytes


@pytest.mark.parametrize("weights", [None, [0, 0, 0, 1]])
@pytest.mark.parametrize("form", [sp.csc_array, sp.coo_array.toarray])
@pytest.mark.parametrize("loss", [lr.Logistic(), lr.Multinomial(), lr.Poisson()], ids=repr)
def test_the_rounding_of_a_long_sum_does_not_void_the_bound(loss, form, weights):
    """With the rows in order of their class, a plain sum of the gradient errs most."""
    X, y = form(sp.random_array((50_000, 4), density=0.01, rng=0)), 1 * (np.arange(50_000) < 20_000)
    fit = (loss + 50 * lr.L1(weights=weights)).fit(X, y, solver="descent")
    point = fit._solution
    assert with_bound(Solution(point.problem, point.lam, point.theta, "")).is_within(1e-8)


@pytest.mark.parametrize(
    "loss",
    [
        lr.Squared(),
        lr.Logistic(),
        lr.Exponential(),
        lr.Poisson(),
        lr.Gamma(),
        lr.Tweedie(1.5),
        lr.NegativeBinomial(0.7),
        lr.NegativeBinomial(40.0),
    ],
    ids=repr,
)
def test_a_conjugate_meets_fenchels_equality_at_a_gradient(loss):
    """The gradient does not sum to zero here. With an intercept it does, which hides a term."""
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=30) if loss.classification else rng.integers(1, 9, size=30)
    function = loss._problem(rng.normal(size=(30, 2)), y, None, False, False).loss
    f = rng.normal(size=30)
    u = function.gradient(f)
    assert function.conjugate(u, f) == pytest.approx(u @ f - function.value(f), rel=1e-10)


def test_a_scaled_gradient_of_many_like_rows_has_a_finite_conjugate():
    y = np.repeat([0, 1, 2], [100_000, 60_000, 40_000])
    loss = lr.Multinomial()._problem(np.arange(len(y))[:, None], y, None, True, False).loss
    f = np.repeat([0.0, 0.1, -0.2], len(y))
    u = loss.gradient(f)
    for share in 1 - np.geomspace(1e-2, 1e-10, 9):
        assert loss.conjugate(share * u, f) == pytest.approx(share * (u @ f - loss.value(f)))


def test_a_great_many_tied_events_keep_the_digits_of_the_gradient():
    """Efron's gradient sums to zero over tied events, if no other row is at risk with them."""
    n = 300_000
    y = np.column_stack([np.repeat([1, 2], n // 2), np.ones(n)])
    loss = lr.Cox()._problem(np.arange(n)[:, None], y, None, True, False).loss
    f = np.where(y[:, 0] == 1, 60.1, 0.1)  # The later rows are a negligible risk at first.
    assert np.abs(loss.gradient(f - 0.3 * (np.arange(n) % 2)).reshape(2, -1).mean(1)).max() < 1e-14


@pytest.mark.parametrize("weight", [1e-10, 1e-14])
@pytest.mark.parametrize("loss", [lr.Squared(), lr.Absolute()], ids=repr)
@pytest.mark.parametrize("norm", [lr.GroupLasso([0, 0, 1, 1, 2, 2]), lr.SortedL1()], ids=repr)
def test_a_very_light_norm_beside_ridge_is_proven(norm, loss, weight):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 6))
    y = X[:, :3] @ [1, -1, 0.5] + rng.standard_normal(200)
    fit = (loss + weight * norm + 3 * lr.L2()).fit(X, y)
    ridge = (loss + 3 * lr.L2()).fit(X, y, solver="CLARABEL")
    assert fit.status == "optimal" and fit.objective == pytest.approx(ridge.objective, rel=1e-8)


def test_the_polish_of_a_nearly_proven_point_starts_from_its_multipliers(monkeypatch):
    X, y = cliffs.classes(300, 12)
    objective = lr.Multinomial() + 3 * (lr.L1() + lr.L1().of(lr.Differences()))
    solution = objective.fit(X, y)._solution
    near = with_bound(replace(solution, theta=solution.theta * (1 + 1e-6)))
    steps = Mock(side_effect=augmented.newton_move)
    monkeypatch.setattr(augmented, "newton_move", steps)
    assert not near.is_within(1e-8) and refine(near, 1e-8).is_within(1e-8)
    assert steps.call_count < 8
