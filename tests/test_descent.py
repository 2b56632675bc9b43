"""Descent against programs written by hand, the backends and the homotopy."""

import tracemalloc
import warnings
from itertools import product

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from by_hand import PENALTY_FORMS, minimize
from formulas import KINKED, LOSSES, PENALTIES, POISSON, SQUARED, loss_value, noisy_data, target_for
from grids import assert_by_descent_alone, assert_descent_proves, assert_grid_is_optimal
from hard_cases import cases
from sklearn.datasets import load_breast_cancer

import lossreg as lr
from benchmarks import cliffs
from benchmarks.workloads import Workload
from lossreg import L1, L2, Bounds, GroupLasso, lam
from lossreg.clock import Clock
from lossreg.errors import AccuracyWarning
from lossreg.results.solution import Solution
from lossreg.solvers.lagrangian import augmented, polish

LOGISTIC, EXPONENTIAL = lr.Logistic(), lr.Exponential()
SMOOTH = [loss for loss in LOSSES if loss not in KINKED]
SINGLE = ["L1", "L2", "ElasticNet", "GroupLasso"]
SUMS = [*SINGLE, "GroupLasso L1", "GroupLasso L2", "GroupLasso ElasticNet"]


def term(names, weights):
    return sum(PENALTIES[name][0](weights) for name in names.split())


@pytest.mark.parametrize("options", [False, True], ids=["plain", "options"])
@pytest.mark.parametrize("names", ["", *SUMS])
@pytest.mark.parametrize("loss", SMOOTH, ids=repr)
def test_every_pair_equals_a_program_written_by_hand(loss, names, options):
    X, y = noisy_data(len(names), n=60, p=7)
    X, y, w = X * (np.abs(X) > 1), target_for(loss, y), np.ones(7)
    weight, lower, upper, intercept = np.ones(60), np.full(7, -9.0), np.full(7, 9.0), True
    if options:
        w, weight = np.array([2, 2, 0, 0, 0.5, 0.5, 1]), 0.5 + np.arange(60) % 3
        lower[[1, 4, 5]], upper[0], intercept = [-0.05, 0.02, 0], 0.1, len(names) % 2 == 0
    coef, level = minimize(
        loss,
        X,
        y,
        lambda b: sum(3 * PENALTY_FORMS[name](b, w) for name in names.split()),
        lambda b: [b >= lower, b <= upper],
        weight,
        intercept,
    )
    best = loss_value(loss, X, y, coef, level, weight)
    best += sum(3 * PENALTIES[name][1](coef, w) for name in names.split())
    objective = loss + 3 * term(names, w) if names else loss
    objective = objective.subject_to(Bounds(lower, upper)) if options else objective
    for data in [X, sp.csr_array(X)]:
        fit = objective.fit(
            data, y, solver="descent", sample_weight=weight, fit_intercept=intercept
        )
        assert_by_descent_alone(fit)
        assert fit.objective == pytest.approx(best, rel=1e-7)
        np.testing.assert_allclose(fit.coef, coef, atol=3e-4)
        assert np.array_equal(fit.coef == 0, np.abs(coef) < 1e-6)


@pytest.mark.parametrize("names", SUMS[:5])
@pytest.mark.parametrize("loss", SMOOTH, ids=repr)
@pytest.mark.one_in(4)
def test_paths_on_real_data_cross_check(loss, names, diabetes):
    X, y = load_breast_cancer(return_X_y=True) if loss.classification else diabetes
    objective = loss + lam * term(names, np.ones(X.shape[1]))
    path = objective.path(X, y, solver="descent", standardize=True)
    assert len(path.lambdas) == 100
    picked = path.lambdas[[10, 55, 99]], path.coefs[[10, 55, 99]], path.intercepts[[10, 55, 99]]
    assert objective.cross_check(X, y, *picked, standardize=True).ok


@pytest.mark.parametrize("k", range(18), ids=[name for name, _, _ in cases()].__getitem__)
@pytest.mark.parametrize("loss", SMOOTH, ids=repr)
@pytest.mark.one_in(4)
def test_hard_cases(loss, k, hard_seed):
    _, X, y = list(cases(hard_seed))[k]
    y = target_for(loss, y - y.mean()) if loss == POISSON else target_for(loss, y)
    for turn, names in enumerate(SINGLE):
        objective = loss + lam * term(names, np.ones(X.shape[1]))
        first = objective.path(X, y, solver="descent", max_size=0).lambdas[0]
        path = objective.path(X, y, solver="descent", lambdas=first * np.logspace(0, -4, 9))
        assert_grid_is_optimal(path, every=2)  # Where rounding stalls descent, another solver ends.
        if (turn + k + hard_seed) % 4 == 0:
            picked = path.lambdas[4:5], path.coefs[4:5], path.intercepts[4:5]
            assert objective.cross_check(X, y, *picked).ok


def wide_data(loss, density):
    """Enough columns that most are screened out. Some are full, and far from zero."""
    rng = np.random.default_rng(0)
    X = rng.exponential(size=(150, 1500)) * (rng.random((150, 1500)) < density)
    X[:, :3] += 50 + rng.standard_normal((150, 3))
    f = X[:, :30] @ rng.standard_normal(30)
    return X, target_for(loss, (f - f.mean()) / f.std() + 0.3 * rng.standard_normal(150))


@pytest.mark.parametrize("names", ["L1", "L2", "ElasticNet", "GroupLasso", "GroupLasso L1"])
@pytest.mark.parametrize("loss", [SQUARED, lr.Huber(0.7), LOGISTIC, POISSON], ids=repr)
@pytest.mark.one_in(6)
def test_screened_paths_are_the_same_for_sparse_and_dense_data(loss, names):
    (X, y), w = wide_data(loss, 0.1), np.where(np.arange(1500) < 2, 0.0, 1.0)
    objective = (loss + lam * term(names, w)).subject_to(Bounds(lower={4: 0, 5: 0.01}))
    options = {"solver": "descent", "standardize": True, "sample_weight": 1 + np.arange(150) % 2}
    dense, sparse = (objective.path(data, y, **options) for data in [X, sp.csc_matrix(X)])
    np.testing.assert_allclose(sparse.lambdas, dense.lambdas, rtol=1e-6)
    np.testing.assert_allclose(sparse.coefs, dense.coefs, atol=1e-4 * np.abs(dense.coefs).max())
    assert_descent_proves(sparse, every=33)
    cold = objective.fit(sp.coo_array(X), y, lam=dense.lambdas[-1], **options)
    assert cold.status == "optimal"
    assert cold.objective == pytest.approx(dense.at(cold.lam).objective, rel=1e-8)


@pytest.mark.parametrize("loss", [SQUARED, lr.Huber(0.7), lr.SquaredHinge()], ids=repr)
def test_a_grid_lies_on_the_exact_path(loss):
    X, y = wide_data(loss, 1.0)
    grid = (loss + lam * L1()).path(X, y, solver="descent")
    exact = (loss + lam * L1()).path(X, y, solver="homotopy", lam_min=grid.lambdas[-1])
    assert grid.lambdas[0] == pytest.approx(exact.lambdas[0], rel=1e-7)
    np.testing.assert_allclose(grid.coefs, exact.coefs_at(grid.lambdas), atol=1e-5)


@pytest.mark.parametrize(
    ("names", "bounds"),
    list(
        product(
            ["L1", "ElasticNet", "GroupLasso", "GroupLasso L1"],
            [(None, None), (0, None), (-0.01, 0), ({4: 0.1}, 1)],
        )
    ),
    ids=str,
)
@pytest.mark.one_in(2)
def test_the_first_lam_is_where_the_model_starts_to_move(names, bounds):
    X, y = noisy_data(5, n=80, p=6)
    if names == "GroupLasso" and bounds[1] == 1:
        bounds = {4: 0.1, 5: 0}, 1  # Else column 5 follows its group's column 4 at every lam.
    w = np.array([0.0, 0.0, 1.0, 1.0, 2.0, 2.0])
    objective = (LOGISTIC + lam * term(names, w)).subject_to(Bounds(*bounds))
    path = objective.path(X, y > 1, solver="descent")
    above, below = (
        objective.fit(X, y > 1, lam=k * path.lambdas[0], solver="CLARABEL") for k in (1.001, 0.99)
    )
    np.testing.assert_allclose(above.coef, path.coefs[0], atol=1e-6)
    assert np.array_equal(above.coef[2:], path.coefs[0, 2:])
    assert not np.array_equal(below.coef[2:], path.coefs[0, 2:])


def test_max_size_and_points_off_the_grid():
    X, y = wide_data(LOGISTIC, 1.0)
    objective = LOGISTIC + lam * L1()
    whole, short = objective.path(X, y), objective.path(X, y, max_size=12)
    count = len(short.lambdas)
    assert np.count_nonzero(short.coefs[-1]) <= 12 < np.count_nonzero(whole.coefs[count])
    for value in [1e3 * whole.lambdas[0], 1.01 * whole.lambdas[5], whole.lambdas[-1] / 2]:
        fit = short.at(value)
        assert (fit.lam, fit.status, fit.solver) == (value, "optimal", "descent")
        assert fit.objective == pytest.approx(objective.fit(X, y, lam=value).objective, rel=1e-8)
    assert np.abs(short.at(norm=3).coef).sum() == pytest.approx(3)


def test_groups_that_overlap():
    X, y = noisy_data(0, n=60, p=6)
    objective = LOGISTIC + 2 * GroupLasso([0, 0, 0, 1, 1, 1]) + GroupLasso([0, 1, 1, 1, 2, 2])
    fit = objective.fit(X, y > 1, solver="descent")
    assert fit.status == "optimal" and fit.cross_check().ok


@pytest.mark.parametrize("p", [12, 600])
def test_a_grid_of_groups_that_ends_at_zero(p):
    X, y = noisy_data(0, n=2 * p, p=p)
    objective = SQUARED + lam * GroupLasso(np.arange(p) // 6) + 20 * L1()
    path = objective.path(X, y, lambdas=[30.0, 10.0, 0.0], solver="descent")
    assert_descent_proves(path)
    np.testing.assert_allclose(path.coefs[-1], (SQUARED + 20 * L1()).fit(X, y).coef, atol=1e-7)


@pytest.mark.parametrize("loss", [EXPONENTIAL, LOGISTIC, lr.BinomialDeviance()], ids=repr)
def test_separable_classes_and_large_margins(loss):
    X, _ = noisy_data(0, n=200, p=4)
    X[0] *= 1e5
    y = X[:, 0] - X[:, 1] > 0
    with pytest.raises(ValueError, match="no minimizer: the classes are separable"):
        loss.fit(X, y, solver="descent")
    for penalty in [L1(), L2()]:
        path = (loss + lam * penalty).path(X, y, solver="descent", lam_min=1e-7)
        assert len(path.lambdas) == 100
        assert np.array_equal(X @ path.coefs[-1] + path.intercepts[-1] > 0, y)
        assert_descent_proves(path, every=33)
        cold = (loss + lam * penalty).fit(X, y, lam=1e-7, solver="descent")
        assert cold.objective == pytest.approx(path.at(1e-7).objective, rel=1e-7)
    with pytest.raises(ValueError, match="no minimizer"):
        (loss + lam * L1(weights=[0, 0, 1, 1])).path(X, y, solver="descent")


def test_poisson_counts_over_many_orders_of_size():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300, 4))
    X[0, 0] = -500
    y = rng.poisson(np.exp(2 + 6 * X[:, 0] + X[:, 1]))
    for intercept in [True, False]:
        fit = (POISSON + L1()).fit(X, y, solver="descent", fit_intercept=intercept)
        pull = (y - fit.predict(X)) @ X
        assert fit.status == "optimal" and np.abs(pull).max() < 1 + 1e-6 * y.sum()
    assert (POISSON + L1()).fit(X, y).coef == pytest.approx([6, 1, 0, 0], abs=1e-2)


@pytest.mark.parametrize("loss", [LOGISTIC, EXPONENTIAL, lr.SquaredHinge(), POISSON], ids=repr)
@pytest.mark.parametrize("n", [1000, 5000])
def test_one_positive_in_a_thousand(loss, n):
    X = np.random.default_rng(n).standard_normal((n, 12))
    y = 1.0 * (np.arange(n) % 1000 == 0)
    X[y == 1, :2] += 2
    path = (loss + lam * L1()).path(X, y, solver="descent")
    assert len(path.lambdas) == 100 and not path.coefs[0].any() and path.coefs[1].any()
    assert_descent_proves(path, every=11)


def test_running_out_of_iterations_or_time_warns_with_a_true_gap():
    X, y = load_breast_cancer(return_X_y=True)
    objective, capped = (
        LOGISTIC + lam * L1(),
        {"solver": "descent", "solver_options": {"max_iter": 2}},
    )
    best = objective.fit(X, y, lam=1).objective
    for options, status in [(capped, "inaccurate"), ({"time_limit": 1e-9}, "time_limit")]:
        with pytest.warns(UserWarning, match="its proven gap is"):
            fit = objective.fit(X, y, lam=1, **options)
        assert fit.status == status and fit.objective - fit.gap <= best < fit.objective
    with pytest.warns(UserWarning, match="inaccurate at 2 of 2 points.*proven gap"):
        objective.path(X, y, lambdas=[10, 0.1], **capped)
    with pytest.warns(UserWarning, match="time limit ended the path"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "descent is inaccurate")
        objective.path(*wide_data(LOGISTIC, 1.0), time_limit=1e-9)


def test_a_distant_solution_on_sparse_data_with_flat_rows_needs_no_other_solver():
    X, y = Workload(1000, 10_000, 0.0, 10, 0.0, density=0.005).draw(0)
    objective = lr.Huber() + lam * L1()
    first = objective.path(X, y, max_size=0, solver="descent").lambdas[0]
    fit = objective.fit(X, y, lam=0.03 * first, solver="descent")
    assert_by_descent_alone(fit)
    assert len(fit.selected) > 300


def test_the_polish_takes_one_step_once_time_is_up(monkeypatch):
    steps, move = [], augmented.newton_move
    monkeypatch.setattr(augmented, "newton_move", lambda *given: steps.append(1) or move(*given))
    problem = (lr.Huber() + L1())._problem(*noisy_data(0), None, True, False)
    polish.polish(Solution(problem, 0.0, problem.region.projected_zero, ""), Clock(0))
    assert len(steps) == 1


def huge_and_sparse(n, p):
    rng = np.random.default_rng(0)
    X = sp.random_array((n, p), density=5 / n, rng=rng, format="csc")
    return X, X[:, :100] @ rng.standard_normal(100) + 0.1 * rng.standard_normal(n)


@pytest.mark.parametrize(
    "objective",
    [
        LOGISTIC + lam * L1(),
        SQUARED + lam * L2(),
        SQUARED + lam * GroupLasso(np.arange(30_000) // 3),
    ],
    ids=["L1", "L2", "GroupLasso"],
)
def test_sparse_data_is_never_made_dense(objective):
    X, y = huge_and_sparse(20_000, 30_000)
    y = y > 0 if "Logistic" in repr(objective) else y
    tracemalloc.start()
    first = objective.path(X, y, solver="descent", standardize=True, max_size=0).lambdas[0]
    fit = objective.path(X, y, lambdas=[0.7 * first], solver="descent", standardize=True).at(
        0.7 * first
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fit.status == "optimal" and fit.selected and peak < 40e6  # Dense, X is 4,800 MB.


def test_what_cannot_fit_in_memory_is_refused(monkeypatch):
    import psutil

    X, y = huge_and_sparse(2000, 20_000)
    objective = LOGISTIC + lam * L1()
    path = objective.path(X, y > 0, lam_min=0.3)
    small = psutil.virtual_memory()._replace(total=10**7)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: small)
    for request in [lambda: path.coefs, path.to_frame]:
        with pytest.raises(MemoryError, match=r"100 by 20,000 coefficients.*Use at\(lam\)"):
            request()
    for request in [objective.compile, lambda *data: objective.fit(*data, lam=1, solver="SCS")]:
        with pytest.raises(MemoryError, match=r"CVXPY problem.*descent"):
            request(X, y > 0)
    assert path.at(0.3).status == "optimal"


def test_a_new_smooth_loss_needs_no_kernel():
    from lossreg.model.losses import SmoothLoss

    class Cosh(lr.Loss, SmoothLoss):
        def expr(self, y, f):
            return (cp.exp(f - y) + cp.exp(y - f)) / 2

        formula = expr

        def row_values(self, y, f):
            return np.cosh(f - y)

        def derivatives(self, y, f):
            return np.sinh(f - y), np.cosh(f - y)

        def slope_range(self, y):
            return np.full_like(y, -np.inf), np.full_like(y, np.inf)

        def conjugate(self, y, u):
            return u * (y + np.arcsinh(u)) - np.hypot(1, u)

    fit = (Cosh() + 20 * L1()).fit(*noisy_data(0))
    assert (fit.solver, fit.status) == ("descent", "optimal") and fit.cross_check().ok


@pytest.mark.parametrize(
    ("objective", "options", "message"),
    [
        (lr.Absolute() + L1(), None, "(?s)has a kink.*can: homotopy, lagrangian, CLARABEL"),
        (SQUARED + lr.Linf(), None, "Linf ties"),
        (SQUARED.subject_to(lr.Linear(np.ones(5), 1)), None, "other than Bounds"),
        (SQUARED.subject_to(L1() <= 1), None, "only on coefficients that are penalized too"),
        ((SQUARED + L2()).subject_to(L1() <= 1, L2() <= 1), None, "takes one limit"),
        (SQUARED + lr.Dantzig(), None, "Dantzig"),
        (SQUARED + lr.L0(), None, "not convex"),
        (SQUARED + L1(), {"eps": 1}, "Unknown option 'eps'"),
        (SQUARED + L1(), {"max_iter": 0}, "positive integer"),
    ],
    ids=str,
)
def test_refusals(objective, options, message):
    with pytest.raises(ValueError, match=message):
        objective.fit(*noisy_data(0), solver="descent", solver_options=options)


def test_the_groups_of_a_spectrum_leave_in_newton_steps():
    """Sweeps alone take thousands of turns to empty a group whose neighbours are nearly equal."""
    rng = np.random.default_rng(0)
    peaks = np.exp(-((np.linspace(0, 1, 60) - rng.random((8, 1))) ** 2) / 0.05)
    amounts = rng.random((100, 8))
    X = amounts @ peaks + 1e-4 * rng.standard_normal((100, 60))
    y = amounts[:, 0] + 0.01 * rng.standard_normal(100)
    objective = lr.Squared() + lam * lr.GroupLasso(np.arange(60) // 4)
    path = objective.path(X, y, lambdas=np.geomspace(1, 1e-3, 30))
    assert_descent_proves(path, every=4)


@pytest.mark.parametrize("seed", range(3))
def test_groups_of_repeated_indicators_need_no_other_solver(seed):
    """As in chemical fingerprints, many groups are nearly copies of each other."""
    rng = np.random.default_rng(seed)
    X = (rng.random((60, 60)) < 0.15)[:, np.sort(rng.integers(0, 60, 480))] * 1.0
    X[rng.integers(0, 60, 60), rng.integers(0, 480, 60)] = 1.0
    y = X[:, ::40] @ rng.standard_normal(12) + rng.standard_normal(60)
    objective = lr.Squared() + lam * lr.GroupLasso(np.arange(480) // 4)
    assert_descent_proves(objective.path(X, y, standardize=True), every=10)


@pytest.mark.parametrize("kind", ["cox", "late entry", "ordinal"])
def test_coupled_rows_on_too_many_columns_for_a_matrix(kind):
    """Ridge sees X only through the products of its rows, so a square root of those will do."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((30, 4200)) + rng.standard_normal((30, 1))
    times, events = rng.exponential(size=30), rng.random(30) < 0.7
    loss, y = {
        "cox": (lr.Cox(), np.column_stack([times, events])),
        "late entry": (lr.Cox(), np.column_stack([times / 3, times, events])),
        "ordinal": (lr.Ordinal(), np.arange(30) % 4),
    }[kind]
    fit = (loss + 20 * L2()).fit(X, y, solver="descent", solver_options={"max_iter": 30})
    assert_by_descent_alone(fit)
    square = (loss + 20 * L2()).fit(np.linalg.cholesky(X @ X.T), y, solver="clarabel")
    assert fit.objective == pytest.approx(square.objective, rel=1e-7)


def test_a_rejected_point_on_a_strong_set_is_solved_again_on_all_columns():
    X, y = cliffs.labels(200, 420)
    objective = LOGISTIC + lam * lr.ElasticNet()
    with pytest.warns(AccuracyWarning, match="inaccurate at 1 of 1 points"):
        path = objective.path(X, y, lambdas=[1], solver="descent", solver_options={"max_iter": 2})
    margins = y * (X @ path.coefs[0] + path.intercepts[0])
    assert path.lambdas.tolist() == [1] and np.mean(margins > 0) > 0.95


@pytest.mark.parametrize("rows", [40, 1500])
def test_cox_on_indicators_is_the_same_sparse_and_dense(rows):
    rng = np.random.default_rng(0)
    X = np.hstack([rng.zipf(1.5, (rows, 1)) % 8 == np.arange(8) for _ in range(3)]) * 1.0
    times = rng.exponential(np.exp(-X @ rng.standard_normal(24)))
    y = np.column_stack([np.round(times, 1) + 0.1, rng.random(rows) < 0.8])
    objective = lr.Cox() + lam * L1()
    dense = objective.path(X, y)
    sparse = objective.path(sp.csr_array(X), y, lambdas=dense.lambdas)
    assert_descent_proves(sparse, every=20)
    for at in dense.lambdas[::20]:
        assert sparse.at(at).objective == pytest.approx(dense.at(at).objective, rel=2e-8)
