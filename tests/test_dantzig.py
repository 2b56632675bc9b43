import numpy as np
import pytest
from exact import stored_fit
from formulas import KINKED, LOSSES, SQUARED, noisy_data, target_for
from hard_cases import cases
from scipy.optimize import linprog

from lossreg import L1, Bounds, Dantzig, Linear, Squared, lam

X, Y = noisy_data(6, n=40)
X = X + 0.8 * X[:, :1]
WEIGHTS = np.array([1.0, 0.5, 2.0, 1.0, 0.0])
SELECTOR = Squared() + lam * Dantzig(weights=WEIGHTS)


def least_norm(bound):
    centred = X - X.mean(axis=0)
    gram, pull = 2 * centred.T @ np.hstack([centred, -centred]), 2 * centred.T @ Y
    limits = np.append(bound * WEIGHTS + pull, bound * WEIGHTS - pull)
    return linprog(np.tile(WEIGHTS, 2), np.vstack([gram, -gram]), limits).fun


@pytest.mark.parametrize(
    "solver", ["homotopy", "CLARABEL", "ECOS", "OSQP", "SCS", "HIGHS", "SCIP", "SCIPY"]
)
@pytest.mark.parametrize("bound", [0, 12, 1e4])
def test_least_squares_is_one_linear_program(solver, bound):
    if solver == "ECOS":
        pytest.importorskip("ecos")
    fit = SELECTOR.fit(X, Y, lam=bound, solver=solver)
    assert fit.status == "optimal" and fit.solver == solver
    assert fit.objective == pytest.approx(least_norm(bound), abs=1e-9) == WEIGHTS @ np.abs(fit.coef)
    assert np.all((fit.coef == 0) | (np.abs(fit.coef) > 1e-6))
    polish = [] if solver == "homotopy" else ["polish"]
    assert [attempt.solver for attempt in fit.attempts] == [solver, *polish]


def test_the_whole_multiplier_is_the_bound():
    expected = least_norm(12)
    for objective, value in [
        (Squared() + 12 * Dantzig(weights=WEIGHTS), None),
        (SELECTOR / 2, 12),
        (Squared().mean() + lam / 10 * Dantzig(weights=WEIGHTS), 3),
    ]:
        assert objective.fit(X, Y, lam=value).objective == pytest.approx(expected)
        assert objective.compile(X, Y, lam=value).problem.solve(solver="HIGHS") == pytest.approx(
            expected
        )


def test_paths_norms_and_checks():
    path, grid = SELECTOR.path(X, Y), SELECTOR.path(X, Y, solver="HIGHS")
    norms = np.abs(path.coefs) @ WEIGHTS
    np.testing.assert_allclose(norms, [least_norm(bound) for bound in path.lambdas], atol=1e-9)
    assert path.exact and grid.lambdas[0] == pytest.approx(path.lambdas[0])
    np.testing.assert_allclose(grid.coefs, path.coefs_at(grid.lambdas), atol=1e-8)
    assert grid.at(norm=0.3).lam == pytest.approx(path.at(norm=0.3).lam)
    assert path.at(norm=0.3).objective == pytest.approx(0.3)
    assert path.cross_check().ok and path.at(12).refit().status == "optimal"
    shrunk = SELECTOR.cross_check(X, Y, path.lambdas, 0.9 * path.coefs)
    assert not shrunk.ok and "infeasible" in str(shrunk)


def test_bounds_end_the_path_where_it_becomes_infeasible():
    objective = (Squared() + lam * Dantzig()).subject_to(Bounds(lower=0))
    end = objective.path(X, Y).lambdas[-1]
    for solver in ["homotopy", "HIGHS"]:
        assert objective.fit(X, Y, lam=1.001 * end, solver=solver).status == "optimal"
        with pytest.raises(ValueError, match="infeasible"):
            objective.fit(X, Y, lam=0.999 * end, solver=solver)


def test_a_linear_constraint():
    fit = (Squared() + 60 * Dantzig()).subject_to(Linear(np.ones(5), 0.5, 0.5)).fit(X, Y)
    assert fit.status == "optimal" and fit.coef.sum() == pytest.approx(0.5)


def smallest_bound(loss, y, fit):
    """The least bound that any subgradient meets, from one-sided differences of the formula."""
    f, step = fit.intercept + X @ fit.coef, 1e-6
    left, right = ((LOSSES[loss](y, f + h) - LOSSES[loss](y, f)) / h for h in (-step, step))
    rows = np.vstack([np.column_stack([sign * X.T, -WEIGHTS]) for sign in (1, -1)])
    box = [*zip(left - 1e-8, right + 1e-8, strict=True), (0, None)]
    return linprog([0] * len(y) + [1], rows, np.zeros(10), [[1] * len(y) + [0]], [0], box).fun


@pytest.mark.parametrize("solver", ["auto", "HIGHS"])
@pytest.mark.parametrize("loss", [loss for loss in LOSSES if loss != SQUARED], ids=repr)
@pytest.mark.one_in(2)
def test_any_other_loss_gives_a_verified_local_point(loss, solver):
    y, objective = target_for(loss, Y), loss + lam * Dantzig(weights=WEIGHTS)
    for bound in [1.0, 4.0]:
        fit = objective.fit(X, y, lam=bound, solver=solver)
        lasso = (loss + bound * L1(weights=WEIGHTS)).fit(X, y, tol=1e-13)
        assert (fit.status, fit.gap) == ("local", None) and fit.cross_check().ok
        assert fit.attempts[-1].solver == "polish"
        assert smallest_bound(loss, y, fit) <= bound * (1 + 1e-7)
        assert fit.objective == pytest.approx(WEIGHTS @ np.abs(fit.coef))
        assert fit.objective <= WEIGHTS @ np.abs(lasso.coef) + 1e-9
        compiled = objective.compile(X, y, lam=bound).problem
        value = compiled.solve(solver="HIGHS")
        assert compiled.is_lp() and value <= WEIGHTS @ np.abs(lasso.coef) + 1e-7
        assert loss not in KINKED or value == pytest.approx(fit.objective, abs=1e-7)
    with pytest.raises(ValueError, match="around the L1 solution"):
        objective.compile(X, y)


@pytest.mark.parametrize("loss", [list(LOSSES)[k] for k in (2, 9)], ids=repr)
@pytest.mark.one_in(2)
def test_the_local_search_improves_on_the_l1_solution(loss):
    A, y = noisy_data(1, n=40, p=12)
    A, y = A @ np.random.default_rng(0).standard_normal((12, 12)) / 3, target_for(loss, y)
    path = (loss + lam * Dantzig()).path(A, y, lambdas=[8, 4, 2, 1])
    norms = np.abs(path.coefs).sum(axis=1) / np.abs(
        (loss + lam * L1()).path(A, y, lambdas=path.lambdas).coefs
    ).sum(axis=1)
    assert norms.max() <= 1 + 1e-9 and norms.min() < 0.999 and stored_fit(path, 1).status == "local"


def test_a_backend_gives_exact_zeros_at_the_first_knot():
    X, y = next(case[1:] for case in cases(2) if case[0] == "huge target")
    selector = Squared() + lam * Dantzig()
    fit = selector.fit(X, y, lam=selector.path(X, y).lambdas[0], solver="CLARABEL")
    assert fit.status == "optimal" and not fit.coef.any()


def test_the_polish_prefers_a_feasible_point_to_a_lower_one():
    X, y = next(case[1:] for case in cases(17) if case[0] == "correlation 0.999")
    selector = Squared() + lam * Dantzig()
    path = selector.path(X, y)
    knot = path.lambdas[np.argmin(np.abs(path.lambdas - 0.667872))]
    fit = selector.fit(X, y, lam=knot, solver="CLARABEL")
    assert fit.status == "optimal"
    assert fit.objective == pytest.approx(np.abs(path.coefs_at([knot])).sum(), rel=1e-9)


@pytest.mark.parametrize("loss", [list(LOSSES)[k] for k in (1, 2, 9)], ids=repr)
def test_a_compiled_local_program_is_infeasible_at_any_other_lam(loss):
    compiled = (loss + lam * Dantzig()).compile(X, target_for(loss, Y), lam=2)
    assert np.isfinite(compiled.problem.solve(solver="CLARABEL"))
    compiled.lam.value = 10
    assert compiled.problem.solve(solver="CLARABEL") == np.inf


def test_a_multiplier_that_must_vanish_is_made_exactly_zero():
    """Between these knots, only that of the intercept's equation is in the intercept's gradient."""
    X, y = next(each[1:] for each in cases(1) if each[0] == "correlation 0.999")
    path = (Squared() + lam * Dantzig()).path(X, y)
    for value in (path.lambdas[:-1] + path.lambdas[1:]) / 2:
        assert path.at(value).status == "optimal"
