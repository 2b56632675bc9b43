"""Long calls answer time_limit and Ctrl-C, and no call changes the process's warning filters."""

import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
import scipy.sparse as sp
from formulas import noisy_data

import lossreg as lr
from lossreg import L0, L1, L2, Absolute, Squared, clock, lam
from lossreg.solvers import ridge
from lossreg.solvers.lagrangian import augmented

X, Y = noisy_data(0, n=60)
LAD, RIDGE = Absolute() + lam * L1(), Squared() + lam * L2()


def noise(n, p):
    rng = np.random.default_rng(0)
    return rng.standard_normal((n, p)), rng.standard_normal(n)


def test_backends_in_threads_never_touch_the_warning_filters(monkeypatch):
    def fits(value):
        LAD.fit(X, Y, lam=value, solver="CLARABEL")
        (Absolute() + value * L0()).fit(X[:20, :2], Y[:20], solver="HIGHS")

    fits(1)  # Importing a backend may add filters.
    before, ignored, simplefilter = list(warnings.filters), [], warnings.simplefilter

    def watched(action, category=Warning, *rest, **options):
        ignored.append((action, category) == ("ignore", Warning))
        simplefilter(action, category, *rest, **options)

    monkeypatch.setattr(warnings, "simplefilter", watched)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(fits, range(1, 9)))
    with joblib.parallel_config(backend="threading"):
        LAD.cv(X, Y, cv=4, lambdas=[1], solver="CLARABEL", n_jobs=4)
    assert warnings.filters == before and not any(ignored)


@pytest.mark.parametrize(
    ("solver", "objective", "shape", "options"),
    [
        ("SCIP", Squared().subject_to(L0() <= 10, lr.Bounds(-1, 1)), (60, 40), {}),
        ("OSQP", Absolute() + L1(), (300, 40), {"eps_abs": 0, "eps_rel": 1e-30, "max_iter": 10**7}),
        ("SCS", Absolute() + L1(), (300, 40), {"eps_abs": 0, "eps_rel": 0, "max_iters": 10**7}),
        ("ECOS", Absolute() + L1(), (1500, 250), {}),
        ("CLARABEL", Absolute() + L1(), (1500, 150), {}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_ctrl_c_inside_a_backend(solver, objective, shape, options, monkeypatch, press_ctrl_c):
    from cvxpy.reductions.solvers.solving_chain import SolvingChain

    if solver == "ECOS":
        pytest.importorskip("ecos")
    solve, returned, threads = SolvingChain.solve_via_data, [], set()

    def interrupted(chain, *arguments):
        if chain.solver.name() != solver:
            return solve(chain, *arguments)
        press_ctrl_c(0.3)
        threads.add(threading.current_thread())
        returned.append(solve(chain, *arguments))
        return returned[-1]

    monkeypatch.setattr(SolvingChain, "solve_via_data", interrupted)
    with pytest.raises(KeyboardInterrupt):
        objective.fit(*noise(*shape), solver=solver, solver_options=options)
    assert solver != "CLARABEL" or not returned  # It ignores Ctrl-C, so it was left behind.
    for thread in threads - {threading.current_thread()}:
        thread.join()  # If it returned while Python shuts down, the process would abort.


@pytest.fixture
def endless_decomposition(monkeypatch):
    """Like LAPACK, it returns to Python only when it is done."""
    done = threading.Event()
    monkeypatch.setattr(ridge, "operations", lambda problem: np.inf)
    monkeypatch.setattr(ridge, "thin_svd", lambda *_: done.wait(60) / 0)
    yield
    done.set()


def test_a_ridge_decomposition_can_be_left(endless_decomposition, press_ctrl_c):
    with pytest.warns(UserWarning, match="time limit"):
        assert RIDGE.fit(X, Y, lam=1, time_limit=0.01).status == "time_limit"
    with pytest.warns(UserWarning, match="time limit ended the path .* before its first"):
        assert len(RIDGE.path(X, Y, time_limit=0.01).lambdas) == 1

    press_ctrl_c(0.1)
    with pytest.raises(KeyboardInterrupt):
        RIDGE.path(X, Y)


def test_a_large_sparse_ridge_path_needs_no_decomposition():
    text = sp.random_array((2100, 4000), density=1e-3, rng=0)
    y = noise(2100, 1)[1]
    path = RIDGE.path(text, y, lambdas=[10, 1])
    assert "by homotopy" not in repr(path)
    residuals = y - path.intercepts[1] - text @ path.coefs[1]
    np.testing.assert_allclose(residuals @ text, path.coefs[1], atol=1e-3)


def test_a_ridge_path_under_bounds_keeps_to_its_time_limit():
    with pytest.warns(UserWarning, match="time limit|inaccurate"):
        assert len(RIDGE.subject_to(lr.Bounds(0)).path(X, Y, time_limit=1e-9).lambdas) == 1


def test_every_polish_gets_the_calls_clock(monkeypatch):
    clocks, move = [], augmented.newton_move
    monkeypatch.setattr(augmented, "newton_move", lambda *a: clocks.append(a[-1]) or move(*a))
    twins = np.column_stack([X, X[:, 0] + 1e-9 * noise(60, 1)[1]])[:16]
    calls = [
        lambda: (Squared() + lam * L1()).path(twins, Y[:16], time_limit=1e3),
        lambda: (Squared() + lam * lr.Dantzig()).path(twins, Y[:16], time_limit=1e3),
        lambda: (Squared() + lr.Dantzig()).fit(X, Y, solver="HIGHS", time_limit=1e3),
        lambda: (lr.Huber() + lr.Linf() + L0()).fit(X[:, :2], Y, time_limit=1e3),
    ]
    for call in calls:
        with warnings.catch_warnings(action="ignore"):
            call()
    assert clocks and all(each.is_limited for each in clocks)


def test_a_stepwise_search_stops_within_a_step(monkeypatch):
    ticks = iter(range(10**6))
    monkeypatch.setattr(
        clock.Clock, "expired", property(lambda c: c.is_limited and next(ticks) > 9)
    )
    wide, y = noise(40, 500)
    with pytest.warns(UserWarning, match="time limit ended forward_stepwise .* size 0"):
        lr.forward_stepwise(wide, y > 0, loss=lr.Logistic(), time_limit=1)


def test_a_local_dantzig_fit_says_that_it_ran_out_of_time():
    with pytest.warns(UserWarning, match="reached its time limit"):
        fit = (lr.Huber() + lr.Dantzig()).fit(X, Y, time_limit=1e-9)
    assert fit.status == "time_limit"


@pytest.fixture
def endless():
    """A step that, like a library call, returns only once the test is over."""
    done, started = threading.Event(), []

    def step(*arguments, **options):
        started.append(True)
        assert done.wait(20), "The step was waited for."
        raise clock.CancelledError

    yield step
    done.set()
    assert started


@pytest.mark.parametrize(
    ("step", "solver"),
    [
        ("lossreg.model.bound_loss.BoundLoss.hessian", "lagrangian"),
        ("lossreg.results.certificate.read_multipliers", "CLARABEL"),
        ("lossreg.solvers.existence._recession_direction", "CLARABEL"),
        ("cvxpy.Problem.get_problem_data", "SCS"),
    ],
)
def test_a_long_step_is_left_at_the_time_limit(step, solver, endless, monkeypatch):
    objective = lr.Multinomial() + lr.SortedL1().of(lr.Differences())
    labels = np.digitize(Y, [0, 2])
    best = objective.fit(X, labels, solver=solver).objective
    monkeypatch.setattr(step, endless)
    monkeypatch.setattr(clock, "_LONG_CALL", 0)
    seconds = 1e-9 if step.endswith("multipliers") else 0.1
    with pytest.warns(UserWarning, match="time limit"):
        fit = objective.fit(X, labels, solver=solver, time_limit=seconds)
    assert fit.status == "time_limit" and fit.objective - fit.gap <= best <= fit.objective


def test_work_that_is_left_behind_is_cancelled():
    ended = threading.Event()

    def work():
        try:
            while not clock.NO_LIMIT.expired:
                time.sleep(0.01)
        finally:
            ended.set()

    with pytest.raises(clock.OutOfTimeError):
        clock.Clock(0.05).call(work, np.inf, daemon=True)
    assert ended.wait(20)


@pytest.mark.parametrize(
    ("objective", "solver"),
    [(lr.Hinge() + 1e-3 * L2(), "dual_ascent"), (Squared() + 1e-3 * lr.SortedL1(), "proximal")],
)
def test_a_compiled_loop_keeps_to_the_time_limit(objective, solver, ticking_clock):
    A, y = noise(400, 280)
    with pytest.warns(UserWarning, match="time limit"):
        fit = objective.fit(A + 30 * A[:, :1], y > 0, solver=solver, time_limit=0.5)
    assert fit.attempts == ((solver, "the time limit was reached"),) and fit.gap > 0


def test_paused_time_is_not_counted():
    limited = clock.Clock(0.05)
    with clock.paused():
        time.sleep(0.1)
    assert limited.left > -0.05


@pytest.mark.parametrize("penalty", [lr.ElasticNet, L2, lr.Linf, lr.Dantzig])
@pytest.mark.parametrize(
    "loss", [lr.SquaredHinge(), lr.Hinge(), lr.Huber(), lr.Poisson()], ids=repr
)
def test_a_path_ends_when_unpenalized_columns_leave_no_loss(loss, penalty):
    A = noise(10, 4)[0]
    y = A[:, 0] > 0 if loss.classification else np.exp(A[:, 0]) if loss == lr.Poisson() else A[:, 0]
    path = (loss + lam * penalty(weights={0: 0})).path(A, y, time_limit=20)
    assert not path.coefs[:, 1:].any() and path.lambdas[0] in (0, 1)
