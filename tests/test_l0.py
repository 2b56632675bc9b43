"""L0 as a penalty and as a limit, by both routes, against enumeration."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from by_hand import PENALTY_FORMS, minimize
from enumeration import least_losses, spread_out, subsets_of
from formulas import (
    ABSOLUTE,
    HINGE,
    HUBER,
    LOSSES,
    PENALTIES,
    SQUARED,
    loss_value,
    noisy_data,
    target_for,
)
from hard_cases import cases

import lossreg as lr
from lossreg import L0, L1, L2, Bounds, Linear, lam

NATIVE = "branch_and_bound"
LOGISTIC = lr.Logistic()


def assert_best(fit, value, best):
    """``value`` is the fit's objective by the written-out formulas."""
    assert fit.status == "optimal"
    assert fit.objective == pytest.approx(value, rel=1e-9)
    assert value == pytest.approx(best, rel=1e-7) and fit.objective - fit.gap <= best * (1 + 1e-10)


@pytest.mark.parametrize("solver", [NATIVE, "SCIP", "HIGHS"])
@pytest.mark.parametrize("duplicates", [False, True])
@pytest.mark.parametrize("loss", LOSSES, ids=repr)
@pytest.mark.one_in(12)
def test_both_routes_equal_enumeration(loss, duplicates, solver, hard_seed):
    p = 10 if loss == SQUARED or (hard_seed % 5 == 1) else 7
    X, y, sizes, losses = spread_out(loss, hard_seed, p, duplicates)
    for objective, price, most in [(loss + 0.8 * L0(), 0.8, p), (loss.subject_to(L0() <= 3), 0, 3)]:
        if duplicates and solver != NATIVE:
            with pytest.raises(ValueError, match="Add Bounds or an L2 term"):
                objective.fit(X, y, solver=solver)
            reach = 1e3 * y.std() / X.std(axis=0)
            objective = objective.subject_to(Bounds(-reach, reach))
        fit = objective.fit(X, y, solver=solver)
        count = np.count_nonzero(fit.coef)
        value = loss_value(loss, X, y, fit.coef, fit.intercept) + price * count
        assert_best(fit, value, np.min((losses + price * sizes)[sizes <= most]))
        assert count <= most and fit.solver == solver


@pytest.mark.parametrize(
    ("loss", "seed"), [(lr.Quantile(0.3), 8), (SQUARED, 15), (lr.Huber(0.7), 13)], ids=repr
)
def test_a_search_that_rounding_defeats_is_tried_with_other_options(loss, seed):
    """HiGHS fails in the first two. In the last it reports a wrong subset as optimal."""
    test_both_routes_equal_enumeration(loss, True, "HIGHS", seed)


X6, Y6 = noisy_data(2, n=30, p=6)
WEIGHTS = np.array([1.0, 1.0, 2.0, 2.0, 0.5, 0.5])
COUNTS = np.array([1.0, 0.0, 2.0, 0.5, 1.0, 1.0])
ROW_WEIGHT = 0.5 + np.arange(30) % 3
CONSTRAINTS = {
    "none": ([], lambda b: []),
    "bounds": (
        [Bounds([0, -0.1, 0, 0.05, -1, -1], 0.3)],
        lambda b: [b >= [0, -0.1, 0, 0.05, -1, -1], b <= 0.3],
    ),
    "simplex": ([Bounds(lower=0), Linear(np.ones(6), 1, 1)], lambda b: [b >= 0, cp.sum(b) == 1]),
    "budget": ([L1() <= 0.4], lambda b: [cp.norm1(b) <= 0.4]),
}


@pytest.mark.parametrize(
    ("loss", "penalty", "constraint"),
    [
        *((SQUARED, name, "none") for name in PENALTIES),
        *((SQUARED, "L2", name) for name in ["bounds", "simplex", "budget"]),
        (ABSOLUTE, "L1", "simplex"),
        (HINGE, "L2", "bounds"),
        (HUBER, "Linf", "budget"),
        (LOGISTIC, "GroupLasso", "bounds"),
        (LOGISTIC, "ElasticNet", "simplex"),
    ],
    ids=str,
)
@pytest.mark.one_in(4)
def test_with_other_penalties_weights_and_constraints(loss, penalty, constraint):
    y, (ours, theirs), best = target_for(loss, Y6), CONSTRAINTS[constraint], np.inf

    def value(coef, intercept):
        convex = loss_value(loss, X6, y, coef, intercept, ROW_WEIGHT)
        return convex + 2 * PENALTIES[penalty][1](coef, WEIGHTS) + 0.7 * COUNTS @ (coef != 0)

    for subset in subsets_of(6):
        used = np.isin(np.arange(6), subset)
        impossible = {"bounds": not used[3], "simplex": not subset}.get(constraint)
        if WEIGHTS @ used <= 3.5 and not impossible:
            coef, intercept = minimize(
                loss,
                X6,
                y,
                lambda b: 2 * PENALTY_FORMS[penalty](b, WEIGHTS),
                lambda b, used=used: [*theirs(b), cp.multiply(1.0 - used, b) == 0],
                ROW_WEIGHT,
            )
            best = min(best, value(coef * used, intercept))
    objective = loss + 2 * PENALTIES[penalty][0](WEIGHTS) + 0.7 * L0(weights=COUNTS)
    objective = objective.subject_to(L0(weights=WEIGHTS) <= 3.5, *ours)
    for solver in [NATIVE, "SCIP", *["HIGHS"] * (penalty != "GroupLasso")]:
        fit = objective.fit(X6, y, sample_weight=ROW_WEIGHT, solver=solver)
        assert fit.status == "optimal" and WEIGHTS @ (fit.coef != 0) <= 3.5
        assert fit.objective == pytest.approx(value(fit.coef, fit.intercept), rel=1e-9)
        assert fit.objective == pytest.approx(best, rel=2e-7)


def ridge_losses(X, y, subsets, ridge):
    X, y = X - X.mean(axis=0), y - y.mean()
    X = X / np.where(ridge == 0, np.linalg.norm(X, axis=0) + 1e-300, 1.0)
    values = []
    for subset in subsets:
        A = np.vstack([X[:, subset], np.sqrt(ridge) * np.eye(len(subset))])
        b = np.append(y, np.zeros(len(subset)))
        values.append(np.sum((b - A @ np.linalg.lstsq(A, b, rcond=1e-10)[0]) ** 2))
    return np.array(values)


@pytest.mark.parametrize("k", range(18), ids=[name for name, _, _ in cases()].__getitem__)
def test_hard_cases(k, hard_seed):
    _, X, y = list(cases(hard_seed))[k]
    X = X[:, :22]
    subsets = subsets_of(X.shape[1], most := 3 if X.shape[1] > 12 else None)
    sizes, losses = np.array([len(s) for s in subsets]), ridge_losses(X, y, subsets, 0.0)
    found = lr.best_subset(X, y, max_size=most)
    for size in found.sizes:
        fit = found.at(size)
        assert fit.status == "optimal" and len(fit.selected) <= size
        assert fit.objective == pytest.approx(losses[sizes <= size].min(), 1e-8, 1e-20 * losses[0])


@pytest.mark.parametrize("seed", range(12))
def test_the_compiled_search_on_random_designs(seed):
    """Tall and wide, with dependent columns, ridge terms, and uneven prices and loads."""
    rng = np.random.default_rng(seed)
    n, p, ridge = rng.choice([7, 10, 40]), 11, rng.choice([0.0, 0.05, 3.0])
    X = rng.standard_normal((n, p)) + rng.uniform(0, 2) * rng.standard_normal((n, 1))
    if seed % 2:
        X[:, -3:] = X[:, :4] @ rng.integers(-1, 2, (4, 3))
    y = X[:, :5] @ rng.standard_normal(5) + rng.standard_normal(n)
    subsets = subsets_of(p)
    used = np.array([np.isin(np.arange(p), subset) for subset in subsets])
    losses = ridge_losses(X, y, subsets, ridge)
    for _ in range(8):
        price, load = rng.choice([0.0, 0.03, 1.0]) * rng.uniform(0.5, 2, p), rng.integers(0, 3, p)
        load, cap = (
            (load, rng.integers(1, 8)) if rng.random() < 0.5 else (np.ones(p), rng.integers(12))
        )
        objective = SQUARED + ridge * L2() + L0(weights=price)
        fit = objective.subject_to(L0(weights=load) <= cap).fit(
            sp.csr_array(X) if seed % 3 else X, y
        )
        best = np.min((losses + used @ price)[used @ load <= cap])
        assert fit.status == "optimal" and fit.solver == NATIVE
        assert fit.objective == pytest.approx(best, rel=1e-8, abs=1e-18)


def test_a_cap_of_zero_leaves_the_columns_without_weight_to_the_search():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((40, 5))
    X[:, 2] = X[:, 1] + 0.05 * X[:, 2]  # Forward selection takes neither, but together they fit.
    y = 20 * (X[:, 1] - X[:, 2]) + 0.1 * rng.standard_normal(40)
    X[:, 3] += 2 * y
    objective = (SQUARED + 4 * L0()).subject_to(L0(weights=[1, 0, 0, 0, 0]) <= 0)
    subsets = subsets_of(4)
    best = np.min(ridge_losses(X[:, 1:], y, subsets, 0.0) + [4 * len(s) for s in subsets])
    assert objective.fit(X, y).objective == pytest.approx(best)


def test_many_more_columns_than_rows():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((50, 300))
    y = X[:, [3, 70, 150, 299]] @ [2, -2, 2, 2] + 0.3 * rng.standard_normal(50)
    for objective in [SQUARED + 10 * L2() + 15 * L0(), (SQUARED + 10 * L2()).subject_to(L0() <= 4)]:
        fit = objective.fit(X, y)
        assert fit.status == "optimal" and fit.selected == [3, 70, 150, 299]
    assert lr.best_subset(X[:, :80], y, max_size=2).at(2).selected == [3, 70]


def test_a_tracking_portfolio():
    rng = np.random.default_rng(0)
    returns = 0.01 * (rng.standard_normal((250, 1)) + rng.standard_normal((250, 30)))
    index = returns @ rng.dirichlet(np.ones(30))
    tracker = SQUARED.subject_to(L0() <= 5, Bounds(lower=0), Linear(np.ones(30), lower=1, upper=1))
    fit = tracker.fit(returns, index, fit_intercept=False)
    assert fit.status == "optimal" and fit.coef.min() == 0 and fit.coef.sum() == pytest.approx(1)
    # The best five that sum to one happen to be long, so they are the best long-only five too.
    errors = returns - index[:, None]
    fives = np.array(subsets_of(30, 5)[-142506:])
    blocks = (errors.T @ errors)[fives[:, :, None], fives[:, None, :]]
    totals = np.linalg.solve(blocks, np.ones(5)).sum(axis=1)
    assert fit.selected == fives[totals.argmax()].tolist()
    assert fit.objective == pytest.approx(1 / totals.max(), rel=1e-9)


@pytest.mark.parametrize("loss", [SQUARED, ABSOLUTE, HINGE], ids=repr)
def test_compile_gives_a_mixed_integer_problem_for_every_lam(loss):
    y, subsets = target_for(loss, Y6), subsets_of(6)
    sizes, losses = np.array([len(s) for s in subsets]), least_losses(loss, X6, y, subsets)
    compiled = (loss + lam * L0()).compile(X6, y)
    assert compiled.problem.is_mixed_integer() and compiled.problem.is_dpp()
    for compiled.lam.value in [0.0, 1.0, 50.0]:
        best = np.min(losses + compiled.lam.value * sizes)
        assert compiled.problem.solve(solver="SCIP") == pytest.approx(best, rel=1e-5)
    assert np.abs(compiled.coef.value).max() < 1e-6
    assert lr.Logistic().subject_to(L0() <= 2).compile(X6, Y6 > 1).problem.is_mixed_integer()


def test_a_limit_that_holds_at_one_lam_makes_the_others_infeasible():
    X, objective = X6[:, [0, 1, 0]], ABSOLUTE + lam * (L0() + L1())
    with pytest.raises(ValueError, match=r"column 0: it depends .* Add Bounds or an L2 term"):
        objective.compile(X, Y6)
    compiled = objective.compile(X, Y6, lam=2)
    assert compiled.problem.solve(solver="HIGHS") == pytest.approx(
        objective.fit(X, Y6, lam=2).objective
    )
    compiled.lam.value = 0.01
    assert compiled.problem.solve(solver="HIGHS") == np.inf


@pytest.mark.parametrize("weights", [None, COUNTS])
def test_the_squared_path_is_exact(weights):
    subsets, counts = subsets_of(6), np.ones(6) if weights is None else weights
    losses = least_losses(SQUARED, X6, Y6, subsets)
    sizes = np.array([counts[list(subset)].sum() for subset in subsets])
    objective = SQUARED + lam * L0(weights=weights)
    path = objective.path(X6, Y6)
    assert path.exact and path.lambdas[-1] == 0 and path.coefs[-1].all()
    assert np.array_equal(path.lambdas[:-1:2], path.lambdas[1::2])
    assert not path.coefs[0][counts > 0].any() and str(path.events[0]).endswith("enters")

    def objective_of(coef, intercept, value):
        return loss_value(SQUARED, X6, Y6, coef, intercept) + value * counts @ (coef != 0)

    for value, coef, intercept in zip(path.lambdas, path.coefs, path.intercepts, strict=True):
        best = np.min(losses + value * sizes)
        assert objective_of(coef, intercept, value) == pytest.approx(best, rel=1e-7)
    for value in np.geomspace(1e-4, 1e3, 40):
        fit = path.at(value)
        assert np.array_equal(fit.coef, path.coefs[np.count_nonzero(path.lambdas > value)])
        own = objective_of(fit.coef, fit.intercept, value)
        assert_best(fit, own, np.min(losses + value * sizes))
    assert np.array_equal(path.at(path.lambdas[2]).coef, path.coefs[2])
    for size in [1, 2, 3, 4]:
        fit = path.at(norm=size)
        own = loss_value(SQUARED, X6, Y6, fit.coef, fit.intercept)
        assert own == pytest.approx(losses[sizes <= size].min())
    short = objective.path(X6, Y6, max_size=3)
    assert np.array_equal(short.coefs, path.coefs[: len(short.coefs)])
    assert np.count_nonzero(short.coefs[-1]) <= 3 < np.count_nonzero(path.coefs[len(short.coefs)])
    assert objective.path(X6, Y6, lam_min=2).lambdas[-1] == 2
    assert short.cross_check().ok
    assert not objective.cross_check(X6, Y6, [path.lambdas[0] / 2], path.coefs[:1]).ok


@pytest.mark.parametrize(
    ("objective", "options"),
    [
        (LOGISTIC + lam * L0(), {}),
        (ABSOLUTE + lam * L0(), {"solver": "HIGHS", "lambdas": [0.1, 1, 3, 100]}),
        (SQUARED + lam * (L0() + L1()), {}),
        ((SQUARED + lam * L2()).subject_to(L0() <= 2), {}),
    ],
    ids=str,
)
def test_other_paths_are_grids(objective, options):
    X, y = X6[:, :4], Y6 > 1 if "Logistic" in repr(objective) else Y6
    path = objective.path(X, y, **options)
    assert not path.exact and len(path.lambdas) == len(options.get("lambdas", range(100)))
    assert path.coefs[-1].any() and ("L2" in repr(objective) or not path.coefs[0].any())
    for value, coef in zip(path.lambdas[1::19], path.coefs[1::19], strict=True):
        np.testing.assert_allclose(coef, objective.fit(X, y, lam=value).coef, atol=1e-4)
    between = 1.01 * path.lambdas[2]
    fit, fresh = path.at(between), objective.fit(X, y, lam=between)
    assert fit.status == "optimal" and fit.objective == pytest.approx(fresh.objective, rel=1e-8)


def test_separable_classes():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((30, 5))
    y = X[:, :3].sum(axis=1) > 0
    fit = LOGISTIC.subject_to(L0() <= 2).fit(X, y)
    best = least_losses(LOGISTIC, X, 2.0 * y - 1, subsets_of(5, 2)).min()
    assert fit.status == "optimal" and fit.objective == pytest.approx(best, rel=1e-7)
    for objective in [LOGISTIC.subject_to(L0() <= 3), LOGISTIC + L0()]:
        with pytest.raises(ValueError, match="no minimizer"):
            objective.fit(X, y)
    with pytest.raises(ValueError, match="Add Bounds or an L2 term"):
        LOGISTIC.subject_to(L0() <= 2).fit(X, y, solver="SCIP")
    with pytest.warns(UserWarning, match="no minimizer"):
        assert np.count_nonzero((LOGISTIC + lam * L0()).path(X, y).coefs[0]) == 0


def test_a_user_written_loss():
    class Tube(lr.Loss):
        def expr(self, y, f):
            return cp.abs(y - f)

    expected = (ABSOLUTE + 2 * L0()).fit(X6[:, :4], Y6)
    for solver in [NATIVE, "HIGHS"]:
        fit = (Tube() + 2 * L0()).fit(X6[:, :4], Y6, solver=solver)
        assert fit.status == "unverified" and fit.selected == expected.selected
        assert fit.objective == pytest.approx(expected.objective, rel=1e-7)


def test_names_refits_and_edge_cases():
    X = pd.DataFrame(X6, columns=list("abcdef"))
    fit = (LOGISTIC + 5 * L2() + 100 * L0(weights={"c": 0})).fit(X, Y6 > 1, solver="SCIP")
    assert fit.selected == ["c"] and fit.cross_check().ok
    assert fit.refit().objective == pytest.approx(LOGISTIC.fit(X[["c"]], Y6 > 1).objective)
    for solver in [NATIVE, "SCIP"]:
        assert SQUARED.subject_to(L0() <= 0).fit(X, Y6, solver=solver).selected == []
        assert (SQUARED + L0()).fit(X, np.ones(30), solver=solver).objective == 0
        free = (SQUARED + 0 * L0()).fit(X, Y6, solver=solver)
        assert free.objective == pytest.approx(SQUARED.fit(X, Y6).objective)
        for limits in [(Bounds(lower=1),), (Bounds(0, 0.3), Linear(np.ones(6), 1, 1))]:
            with pytest.raises(ValueError, match="infeasible"):
                SQUARED.subject_to(L0() <= 2, *limits).fit(X, Y6, solver=solver)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: (SQUARED + L0()).fit(X6, Y6, solver="CLARABEL"),
            "(?s)no integer.*branch_and_bound.*SCIP",
        ),
        (
            lambda: (SQUARED + L0()).fit(X6, Y6, solver="homotopy"),
            "(?s)not convex.*branch_and_bound",
        ),
        (lambda: (SQUARED + L1()).fit(X6, Y6, solver=NATIVE), "no L0 term"),
        (lambda: L0() + L1() <= 3, "cannot share a limit"),
        (lambda: L0().expr(cp.Variable(2)), "not convex"),
        (lambda: (SQUARED + lr.Dantzig()).subject_to(L0() <= 1).fit(X6, Y6), "no limit on L0"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def correlated(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(40, 8)) + 1.5 * rng.normal(size=(40, 1))
    return X, X @ (0.5 * rng.normal(size=8)) + rng.normal(size=40)


@pytest.mark.parametrize(
    ("solver", "options"),
    [
        ("SCIPY", {"scipy_options": {"mip_rel_gap": 0.3}}),
        ("HIGHS", {"mip_rel_gap": 0.3}),
        ("SCIP", {"scip_params": {"limits/gap": 0.3}}),
    ],
)
def test_a_backends_own_tolerance_is_no_proof(solver, options):
    (X, y), objective = correlated(1), ABSOLUTE + 2 * L0()
    with pytest.warns(UserWarning, match="proven gap"):
        fit = objective.fit(X, y, solver=solver, solver_options=options)
    assert fit.status == "inaccurate" and fit.objective - fit.gap <= objective.fit(X, y).objective


@pytest.mark.parametrize(("solver", "loss"), [("ECOS_BB", ABSOLUTE), ("GLPK_MI", HUBER)], ids=str)
def test_a_backend_without_a_dual_bound_claims_no_proof(solver, loss):
    if solver == "ECOS_BB":
        pytest.importorskip("ecos")
    objective = loss + 2 * L0()
    fit = objective.fit(X6[:, :4], Y6, solver=solver)
    assert (fit.status, fit.gap) == ("unverified", None)
    assert fit.objective == pytest.approx(objective.fit(X6[:, :4], Y6).objective, rel=1e-7)


def test_a_users_nested_options_join_ours(monkeypatch):
    seen, solve, chosen = [], cp.Problem.solve, {"scipy_options": {"presolve": False}}
    monkeypatch.setattr(cp.Problem, "solve", lambda p, **kw: seen.append(kw) or solve(p, **kw))
    fit = (ABSOLUTE + 2 * L0()).fit(X6, Y6, solver="SCIPY", solver_options=chosen, time_limit=99)
    options = seen[-1]["scipy_options"]
    assert fit.status == "optimal" and chosen == {"scipy_options": {"presolve": False}}
    assert (options["mip_rel_gap"], options["presolve"]) == (0, False) and "time_limit" in options
