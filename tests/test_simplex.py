"""The simplex method's grids, against the exact path and against programs written by hand."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from direct import optimum
from exact import Case
from formulas import KINKED, LOSSES, noisy_data, target_for
from grids import assert_grid_is_optimal
from hard_cases import cases

import lossreg as lr
from benchmarks import census_tables
from lossreg import L1, L2, Bounds, Loss, Quantile, Squared, lam
from lossreg.solvers.simplex.solver import Simplex

SEQUENCE = np.array([1, 0.8, 0.8, 0.5, 0.1, 0])
NAMES = [name for name, _, _ in cases()]


def assert_as_good_as_the_exact_path(case, X):
    exact = case.path()
    lambdas = np.append((exact.lambdas[0] or 1.0) * np.geomspace(1.1, 1e-3, 12), 0.0)
    grid = case.objective.path(X, case.y, lambdas=lambdas, solver="simplex", **case.data)
    for value, coef, intercept in zip(lambdas, grid.coefs, grid.intercepts, strict=True):
        least = exact.at(value).objective
        excess = case.value(value, coef, intercept) - least
        assert excess <= 1e-8 * least + case.rounding(value, coef, intercept)
    return grid


@pytest.mark.parametrize("loss", KINKED, ids=repr)
@pytest.mark.parametrize("penalty", ["L1", "L1 + L2", "L2"])
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.one_in(6)
def test_hard_cases(loss, penalty, name, hard_seed):
    case = Case(loss, penalty, *list(cases(hard_seed))[NAMES.index(name)][1:])
    assert_as_good_as_the_exact_path(case, case.X)


@pytest.mark.parametrize("loss", KINKED, ids=repr)
@pytest.mark.parametrize("penalty", ["L1", "L1 + L2"])
@pytest.mark.parametrize("form", [np.asarray, sp.csc_array])
@pytest.mark.parametrize("is_tied", [False, True])
@pytest.mark.one_in(3)
def test_many_rows_with_rare_columns_weights_and_ties(loss, penalty, form, is_tied):
    rng = np.random.default_rng(0)
    X = rng.poisson([3, 1, 0.3, 0.1, 0.02, 0.01], (900, 6)).astype(float)
    y = X @ [1, -1, 0, 2, 3, 0] + 2 * rng.standard_normal(900)
    data = {"sample_weight": rng.choice([0.5, 1.0, 3.0], 900)}
    weights = np.array([1, 0, 2, 1, 1, 0.5])
    case = Case(loss, penalty, X, np.round(y) if is_tied else y, weights, data=data)
    grid = assert_as_good_as_the_exact_path(case, form(X))
    assert grid.at(grid.lambdas[5]).solver == "simplex"
    value = case.value(grid.lambdas[5], grid.coefs[5], grid.intercepts[5])
    assert value <= (1 + 1e-8) * case.rival(grid.lambdas[5])


@pytest.mark.parametrize("loss", KINKED, ids=repr)
def test_an_ordinary_fit_is_proven_without_a_polish(loss):
    """A polish repairs wrong pivots, so the objective alone would not show them."""
    X, y = noisy_data(0, n=400, p=8)
    fit = (loss + 5 * L1()).fit(X, target_for(loss, y), solver="simplex")
    assert fit.status == "optimal"
    assert [attempt.solver for attempt in fit.attempts] == ["simplex"]


def insensitive(y, f):
    return cp.pos(cp.abs(y - f) - 0.5)


def uneven(y, f):
    return cp.maximum(3 * (y - f) - 2, y - f, 0.2 * (f - y), f - y - 1)


@pytest.mark.parametrize("formula", [insensitive, uneven])
@pytest.mark.parametrize("ridge", [0.0, 3.0])
@pytest.mark.parametrize(("form", "decimals"), [(np.asarray, 8), (sp.csc_array, 0)])
def test_a_loss_with_several_kinks(formula, ridge, form, decimals):
    X, y = (np.round(each, decimals) for each in noisy_data(0, n=400, p=8))
    weight = 1.0 + np.arange(400) % 3
    objective = Loss.from_formula(formula) + lam * L1() + ridge * L2()
    lambdas = np.geomspace(300, 0.3, 15)
    path = objective.path(form(X), y, lambdas=lambdas, sample_weight=weight, solver="simplex")
    for k in [2, 14]:

        def penalty(b, k=k):
            return lambdas[k] * cp.norm1(b) + ridge * cp.sum_squares(b)

        f = cp.Constant(X @ path.coefs[k] + path.intercepts[k])
        value = (weight @ formula(y, f) + penalty(cp.Constant(path.coefs[k]))).value
        best = optimum(X, lambda f: cp.multiply(weight, formula(y, f)), penalty)
        assert value == pytest.approx(best, rel=1e-8)
    fit = objective.fit(X, y, lam=5.0, sample_weight=weight, solver="simplex")
    assert fit.status == "optimal" and len(fit.attempts) == 1


def test_cv_on_many_rows_chooses_as_it_does_with_exact_paths():
    X, y = noisy_data(0, n=1500, p=8)
    objective = Quantile(0.3) + lam * L1()
    lambdas = np.geomspace(300, 0.3, 20)
    quick = objective.cv(X, y, cv=3, lambdas=lambdas)
    exact = objective.cv(X, y, cv=3, lambdas=lambdas, solver="homotopy")
    assert quick.best.solver == "simplex" and quick.best.status == "optimal"
    np.testing.assert_allclose(quick.mean[3:], exact.mean[3:], rtol=1e-4)
    np.testing.assert_allclose(quick.best.coef, exact.best.coef, atol=1e-3)


@pytest.mark.parametrize(
    ("objective", "reason"),
    [
        (Squared() + L1(), "linear between"),
        ((Quantile() + L1()).subject_to(lr.GroupLasso([0, 0, 1, 1, 1]) <= 1), "piecewise linear"),
        (Quantile() + lr.SortedL1() + lr.SortedL1(q=0.5), "one SortedL1"),
        (Quantile() + L2().of(lr.Differences()), "piecewise linear"),
    ],
    ids=repr,
)
def test_it_says_what_it_cannot_solve(objective, reason):
    with pytest.raises(ValueError, match=reason):
        objective.fit(*noisy_data(0), solver="simplex")


@pytest.mark.parametrize("noise", [1e-7, 1e-9, 1e-11])
@pytest.mark.parametrize("penalty", [L1(), L1() + 1e-3 * L2()], ids=repr)
def test_residuals_as_small_as_the_tie_breaking_shifts_need_no_polish(penalty, noise, monkeypatch):
    """A total that was stored in single precision has such residuals."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((400, 15))
    y = X[:, :3].sum(axis=1) + noise * rng.standard_normal(400)
    objective = Quantile(0.5) + lam * penalty
    with monkeypatch.context() as patch:
        patch.delattr(Simplex, "_certified")
        path = objective.path(X, y, lambdas=np.geomspace(10, 0.01, 20), solver="simplex")
    assert_grid_is_optimal(path, every=6)


P = 6
D = lr.Differences
ONES = np.ones(P)
# The terms, the constraints, and the same by hand at a value of lam.
LINEAR = {
    "sparse fusion": (
        lam * L1().of(D()) + 0.5 * L1(),
        [],
        lambda b, at: at * cp.tv(b) + 0.5 * cp.norm1(b),
        lambda b: [],
    ),
    "max norms": (
        lam * lr.Linf() + lr.Linf().of(D()),
        [],
        lambda b, at: at * cp.norm_inf(b) + cp.norm_inf(cp.diff(b)),
        lambda b: [],
    ),
    "dead zone": (
        lam * lr.Penalty.from_formula(lambda b: cp.sum(cp.pos(cp.abs(b - 0.1) - 0.2))),
        [Bounds(-0.3, 0.4)],
        lambda b, at: at * cp.sum(cp.pos(cp.abs(b - 0.1) - 0.2)),
        lambda b: [b >= -0.3, b <= 0.4],
    ),
    "positive contrast": (
        lam * L1(),
        [lr.Linear([1, 1, 1, -1, -1, -1], 0, 0), Bounds(0)],
        lambda b, at: at * cp.norm1(b),
        lambda b: [cp.sum(b[:3]) == cp.sum(b[3:]), b >= 0],
    ),
    "portfolio": (
        lam * L2(),
        [lr.Linear(ONES, 1, 1), Bounds(0.01, 0.5)],
        lambda b, at: at * cp.sum_squares(b),
        lambda b: [cp.sum(b) == 1, b >= 0.01, b <= 0.5],
    ),
    "monotone trend": (
        lam * L1().of(D(2)) + 0.1 * L2(),
        [lr.Linear(np.diff(np.eye(P), axis=0), 0, 0.3)],
        lambda b, at: at * cp.norm1(cp.diff(b, 2)) + 0.1 * cp.sum_squares(b),
        lambda b: [cp.diff(b) >= 0, cp.diff(b) <= 0.3],
    ),
    "slope": (
        lam * lr.SortedL1(SEQUENCE),
        [],
        lambda b, at: at * cp.dotsort(cp.abs(b), SEQUENCE),
        lambda b: [],
    ),
    "bounded slope": (
        lam * L2() + 5 * lr.SortedL1(SEQUENCE) + L1(),
        [Bounds([0.01, 0, -0.1, -1, -1, -1], 0.3)],
        lambda b, at: at * cp.sum_squares(b) + 5 * cp.dotsort(cp.abs(b), SEQUENCE) + cp.norm1(b),
        lambda b: [b >= [0.01, 0, -0.1, -1, -1, -1], b <= 0.3],
    ),
    "limit": (
        lam * L1(),
        [L1().of(D()) + lr.Linf() <= 0.6],
        lambda b, at: at * cp.norm1(b),
        lambda b: [cp.tv(b) + cp.norm_inf(b) <= 0.6],
    ),
}
BY_HAND = {
    Quantile(0.3): lambda y, f: cp.maximum(0.3 * (y - f), -0.7 * (y - f)),
    lr.Hinge(): lambda y, f: cp.pos(1 - cp.multiply(y, f)),
}


@pytest.mark.one_in(3)
@pytest.mark.parametrize("n", [40, 700])
@pytest.mark.parametrize(("form", "decimals"), [(np.asarray, 8), (sp.csc_array, 0)])
@pytest.mark.parametrize("name", LINEAR)
@pytest.mark.parametrize("loss", BY_HAND, ids=repr)
def test_other_penalties_and_constraints_need_no_other_solver(
    loss, name, form, decimals, n, hard_seed
):
    terms, constraints, penalty, by_hand = LINEAR[name]
    form = np.asarray if "slope" in name else form
    X, y = (np.round(each, decimals) for each in noisy_data(hard_seed, n=n, p=P))
    y, weight = target_for(loss, y), 1.0 + np.arange(n) % 3
    objective = (loss + terms).subject_to(*constraints)
    grid = np.append(n * np.geomspace(1, 1e-3, 20), 0.0)
    path = objective.path(form(X), y, lambdas=grid, sample_weight=weight, solver="simplex")
    assert path._source == "simplex"
    for k in [0, 9, 20]:
        coef = cp.Constant(path.coefs[k])
        value = weight @ LOSSES[loss](y, X @ path.coefs[k] + path.intercepts[k])
        best = optimum(
            X,
            lambda f: cp.multiply(weight, BY_HAND[loss](y, f)),
            lambda b, k=k: penalty(b, grid[k]),
            by_hand,
        )
        assert value + penalty(coef, grid[k]).value == pytest.approx(best, rel=2e-8)
        assert all(np.max(each.violation()) < 1e-11 for each in by_hand(coef))
        fit = objective.fit(form(X), y, lam=grid[k], sample_weight=weight, solver="simplex")
        assert fit.status == "optimal" and len(fit.attempts) == 1
        assert fit.objective == pytest.approx(best, rel=2e-8)


@pytest.mark.parametrize("ridge", [0.0, 2.0])
@pytest.mark.parametrize("loss", BY_HAND, ids=repr)
def test_slope_on_many_columns_whose_ranks_keep_changing(loss, ridge, hard_seed):
    rng = np.random.default_rng(hard_seed)
    X = rng.standard_normal((150, 40)) + rng.standard_normal((150, 1))
    y = target_for(loss, X @ rng.choice([-0.3, 0, 0.3], 40) + rng.standard_normal(150))
    sequence = np.sort(np.round(rng.uniform(0, 1, 40), 1))[::-1]
    grid = np.geomspace(60, 0.1, 40)
    objective = loss + lam * lr.SortedL1(sequence) + ridge * L2()
    path = objective.path(X, y, lambdas=grid, solver="simplex")
    assert path._source == "simplex"
    assert_grid_is_optimal(path, every=5)

    def penalty(b):
        return grid[25] * cp.dotsort(cp.abs(b), sequence) + ridge * cp.sum_squares(b)

    value = LOSSES[loss](y, X @ path.coefs[25] + path.intercepts[25]).sum()
    best = optimum(X, lambda f: BY_HAND[loss](y, f), penalty)
    assert value + penalty(cp.Constant(path.coefs[25])).value == pytest.approx(best, rel=2e-8)


@pytest.mark.parametrize(("source", "target"), [("plm/Produc", "gsp"), ("modeldata/meats", "fat")])
def test_slope_on_correlated_tables_needs_no_other_solver(source, target, spy):
    """Each fold's later stretches start from a point whose ties are off by rounding."""
    X, y = census_tables.Case("Quantile", source, (target,), ()).read()
    verdicts = spy(Simplex, "_is_proven")
    result = (Quantile(0.75) + lam * lr.SortedL1()).cv(X, y, standardize=True, n_jobs=1)
    assert verdicts and all(is_proven for _, is_proven in verdicts)
    assert result.best.status == "optimal"


SMOOTH = {
    "bridge": lambda b: cp.sum(cp.power(cp.abs(b), 1.5)),
    "shifted quartic": lambda b: cp.sum(cp.power(2 * b[1:] - 0.1, 4)),
    "log cosh": lambda b: cp.sum(cp.logistic(3 * b) + cp.logistic(-3 * b)),
    "lasso and cubes": lambda b: cp.sum(cp.abs(b) + cp.power(cp.abs(b), 3)),
}


@pytest.mark.one_in(2)
@pytest.mark.parametrize("is_fixed", [False, True])
@pytest.mark.parametrize(("n", "decimals"), [(30, 8), (700, 0)])
@pytest.mark.parametrize("name", SMOOTH)
@pytest.mark.parametrize("loss", BY_HAND, ids=repr)
def test_a_smooth_formula_needs_no_other_solver(loss, name, n, decimals, is_fixed, hard_seed):
    X, y = (np.round(each, decimals) for each in noisy_data(hard_seed, n=n, p=P))
    y, formula = target_for(loss, y), lr.Penalty.from_formula(SMOOTH[name])
    terms = lam * L1().of(D()) + 2 * formula if is_fixed else lam * formula + 0.1 * L2()
    objective = (loss + terms).subject_to(Bounds(-0.2))

    def penalty(b, at):
        own = SMOOTH[name](b)
        return at * cp.tv(b) + 2 * own if is_fixed else at * own + 0.1 * cp.sum_squares(b)

    grid = np.append(n * np.geomspace(1, 1e-3, 20), 0.0)
    path = objective.path(X, y, lambdas=grid, solver="simplex")
    assert path._source == "simplex"
    for k in [2, 12, 20]:
        value = LOSSES[loss](y, X @ path.coefs[k] + path.intercepts[k]).sum()
        value += penalty(cp.Constant(path.coefs[k]), grid[k]).value
        best = optimum(
            X,
            lambda f: BY_HAND[loss](y, f),
            lambda b, k=k: penalty(b, grid[k]),
            lambda b: [b >= -0.2],
        )
        assert value == pytest.approx(best, rel=2e-8)
        fit = objective.fit(X, y, lam=grid[k], solver="simplex")
        assert fit.status == "optimal" and len(fit.attempts) == 1
        assert fit.objective == pytest.approx(best, rel=2e-8)


def test_a_point_at_which_a_formula_overflows_is_not_accepted():
    X, y = noisy_data(0, n=40, p=P)
    formula = lr.Penalty.from_formula(lambda b: cp.sum(cp.exp(b) + cp.exp(-b)))
    objective = Quantile(0.3) + lam * formula
    path = objective.path(X, 1e8 * y, lambdas=np.geomspace(20, 0.02, 5), solver="simplex")
    assert np.abs(path.coefs).max() < 10
    assert_grid_is_optimal(path)


@pytest.mark.parametrize("penalty", [L1(), L2(), L1().of(D())], ids=repr)
def test_a_point_with_thousands_of_rows_on_their_kinks_is_proven_as_it_is(penalty):
    """With a rare class, the best model has only an intercept, which puts the other on its kink."""
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((4000, P)), rng.random(4000) < 0.1
    fit = (lr.Hinge() + lam * penalty).path(X, y, lambdas=[30, 20, 10]).at(20)
    assert fit.status == "optimal" and len(fit.attempts) == 1
    assert fit.objective == pytest.approx(2 * y.sum(), rel=1e-9)


def test_fused_and_greatest_coefficients_are_tied_exactly():
    X, y = noisy_data(3, n=300, p=P)
    objective = Quantile() + lam * (L1().of(D()) + lr.Linf())
    coefs = objective.path(X, y, lambdas=np.geomspace(100, 1, 30), solver="simplex").coefs
    below_top = np.abs(coefs).max(axis=1, keepdims=True) - np.abs(coefs)
    for gaps in (np.abs(np.diff(coefs)), below_top):
        assert (gaps == 0).sum() > 30 and not np.any((gaps > 0) & (gaps < 1e-9))


def test_contradictory_constraints_are_reported():
    X, y = noisy_data(3, n=300, p=P)
    objective = (Quantile() + lam * L1()).subject_to(lr.Linear(ONES, 1), Bounds(upper=0))
    with pytest.raises(ValueError, match="infeasible"):
        objective.path(X, y, lambdas=[3, 2, 1], solver="simplex")
    with pytest.raises(ValueError, match="infeasible"):
        objective.cv(X, y)


@pytest.mark.parametrize("scale", [1.0, 2e-7])
def test_redundant_or_badly_scaled_constraints_give_the_optimum(scale):
    """A tiny entry needs a multiplier beyond the slope that stands for the constraint."""
    X, y = noisy_data(3, n=300, p=P)
    rows = np.array([ONES, 2 * ONES, [-1, scale, 0, 0, 0, 0]])
    levels = np.array([1, 2, 3 * scale])
    constraints = lr.Linear(rows, levels, levels), Bounds([0] + [-np.inf] * (P - 1))
    objective = (Quantile() + lam * L1()).subject_to(*constraints)
    path = objective.path(X, y, lambdas=np.geomspace(50, 0.5, 10), solver="simplex")
    np.testing.assert_allclose(path.coefs @ rows.T, np.tile(levels, (10, 1)), rtol=1e-9)
    assert_grid_is_optimal(path, every=3)
    assert scale == 1 or path._source == "lagrangian"


def test_too_many_rows_of_constraints_are_refused(monkeypatch):
    monkeypatch.setattr("lossreg.solvers.simplex.solver._MOST_ENTRIES", 50)
    X, y = noisy_data(0, p=P)
    objective = Quantile() + L1()
    few, many = (lr.Linear(np.ones((count, P)), upper=1) for count in (7, 8))
    assert objective.subject_to(few).fit(X, y, solver="simplex").status == "optimal"
    with pytest.raises(ValueError, match="too many rows"):
        objective.subject_to(many).fit(X, y, solver="simplex")


@pytest.mark.parametrize("penalty", ["L1", "fusion"])
@pytest.mark.parametrize("l1", [0, 1])
@pytest.mark.parametrize("loss", BY_HAND, ids=repr)
def test_a_grid_on_which_a_limit_on_l2_starts_to_bind(loss, l1, penalty, hard_seed):
    X, y = noisy_data(hard_seed, n=300, p=P)
    y = target_for(loss, y)
    term, by_hand = {"L1": (L1(), cp.norm1), "fusion": (L1() + L1().of(D()), None)}[penalty]
    by_hand = by_hand or (lambda b: cp.norm1(b) + cp.tv(b))
    grid = np.geomspace(200, 0.5, 30)

    def size(b):
        return cp.sum_squares(b) + l1 * cp.norm1(b)

    limit = size((loss + lam * term).fit(X, y, lam=0.5).coef).value / 3
    objective = (loss + lam * term).subject_to(L2() + l1 * L1() <= limit, Bounds(-0.1))
    path = objective.path(X, y, lambdas=grid)
    sizes = np.array([size(coef).value for coef in path.coefs])
    assert path._source == "simplex" and sizes[0] < limit and sizes.max() <= limit * (1 + 1e-12)
    for k in [5, 15, 29]:
        value = LOSSES[loss](y, X @ path.coefs[k] + path.intercepts[k]).sum()
        best = optimum(
            X,
            lambda f: BY_HAND[loss](y, f),
            lambda b, k=k: grid[k] * by_hand(b),
            lambda b: [size(b) <= limit, b >= -0.1],
        )
        assert value + grid[k] * by_hand(path.coefs[k]).value == pytest.approx(best, rel=2e-8)
        assert path.at(grid[k]).status == "optimal"


def test_a_limit_that_keeps_the_fit_tiny_beside_y_is_met():
    X, y = noisy_data(0, n=40, p=P)
    objective = (lr.Absolute() + lam * L1()).subject_to(L2() <= 0.3)
    path = objective.path(X, 1e8 * y, lambdas=np.geomspace(3, 0.01, 5))
    assert np.sum(path.coefs[-1] ** 2) == pytest.approx(0.3)
    assert_grid_is_optimal(path)
