"""What users ask of a path."""

import io
import pickle

import numpy as np
import pytest
from exact import stored_fit
from formulas import LOSSES, PENALTIES, PIECEWISE, noisy_data, target_for

import lossreg as lr
from lossreg import L1, L2, Absolute, Bounds, Hinge, Huber, Linear, Linf, Logistic, Squared, lam

X, Y = noisy_data(2, n=30)
LASSO = Squared() + lam * L1()


def test_events_name_the_columns(diabetes):
    path = LASSO.path(*diabetes)
    told = [(event.column, event.kind) for event in path.events]
    assert told[:3] == [("bmi", "enters"), ("s5", "enters"), ("bp", "enters")]
    assert told[-2:] == [("s3", "leaves"), ("s3", "enters")]
    assert [event.lam for event in path.events] == path.lambdas[:-1].tolist()
    bounded = LASSO.subject_to(Bounds(upper={"bmi": 300})).path(*diabetes)
    (meeting,) = [event for event in bounded.events if "bound" in event.kind]
    assert str(meeting).endswith("bmi meets its upper bound")
    assert bounded.coefs[meeting.knot, 2] == 300 > bounded.coefs[meeting.knot - 1, 2]


def test_events_name_the_rows_by_their_place_in_x():
    path = (Huber(1) + lam * L1()).path(X, Y, sample_weight=np.arange(30) % 3)
    crossings = [event for event in path.events if event.row is not None]
    assert crossings and all(event.kind == "crosses a knot of the loss" for event in crossings)
    for event in crossings:
        residual = (
            Y[event.row] - path.intercepts[event.knot] - X[event.row] @ path.coefs[event.knot]
        )
        assert abs(residual) == pytest.approx(1) and event.row % 3


@pytest.mark.parametrize("penalty", [L1(), Linf(), L2(), lr.Dantzig()], ids=repr)
@pytest.mark.parametrize("loss", PIECEWISE, ids=repr)
def test_every_knot_has_an_event(loss, penalty):
    path = (loss + lam * penalty).path(
        X, target_for(loss, Y), lambdas=None if is_traced(loss, penalty) else [1]
    )
    knots = {event.knot for event in path.events}
    assert path.exact == is_traced(loss, penalty)
    assert knots >= set(range(len(path.lambdas) - 1)) if path.exact else not knots


def is_traced(loss, penalty):
    kinked = type(loss) in (Absolute, lr.Quantile, Hinge)
    return {L2(): kinked, lr.Dantzig(): loss == Squared()}.get(penalty, True)


def test_at_a_jump_the_smaller_penalty_is_returned():
    path = (Absolute() + lam * L1()).path(X, Y)
    jumps = np.flatnonzero(np.diff(path.lambdas) == 0)
    assert len(jumps) > 5
    for k in jumps:
        assert np.abs(path.coefs[k]).sum() < np.abs(path.coefs[k + 1]).sum()
        stored_fit(path, int(np.argmax(path.lambdas == path.lambdas[k])))


def test_the_svm_path_keeps_moving_above_its_first_knot():
    objective, y = Hinge() + lam / 2 * L2(), Y > 1.5
    path = objective.path(X, y)
    high = 5 * path.lambdas[0]
    np.testing.assert_allclose(
        path.coefs_at([high])[0], objective.fit(X, y, lam=high, solver="CLARABEL").coef, atol=1e-10
    )
    np.testing.assert_allclose(path.coefs_at([high])[0], path.coefs[0] / 5)


@pytest.mark.parametrize(
    "objective", [LASSO, Absolute() + lam * Linf(), Absolute() + lam * L2()], ids=repr
)
def test_lam_min_and_lambdas(objective):
    whole = objective.path(X, Y)
    end = 0.31 * whole.lambdas[0]
    part = objective.path(X, Y, lam_min=end)
    assert part.exact and part.lambdas.tolist() == pytest.approx(
        [*whole.lambdas[whole.lambdas > end], end]
    )
    assert part.lambdas[-1] == end
    wanted = [end / 3, 2 * whole.lambdas[0], end]
    np.testing.assert_allclose(part.coefs_at(wanted), whole.coefs_at(wanted), atol=1e-10)
    grid = objective.path(X, Y, lambdas=wanted)
    assert (
        not grid.exact
        and grid.lambdas.tolist() == sorted(wanted, reverse=True)
        and grid.events == ()
    )
    np.testing.assert_allclose(grid.coefs, whole.coefs_at(grid.lambdas), atol=1e-10)
    np.testing.assert_allclose(grid.at(end / 2).coef, whole.coefs_at([end / 2])[0], atol=1e-10)
    assert objective.path(X, Y, lam_min=wanted[1]).lambdas.tolist() == [wanted[1]]


@pytest.mark.parametrize("size", [0, 3])
def test_max_size(diabetes, size):
    whole, part = LASSO.path(*diabetes), LASSO.path(*diabetes, max_size=size)
    assert np.array_equal(part.coefs, whole.coefs[: size + 1])
    for solver in ["homotopy", "CLARABEL"]:
        grid = LASSO.path(
            *diabetes, max_size=size, lambdas=[2000, 1000, 700, 300, 10], solver=solver
        )
        assert len(grid.lambdas) == {0: 1, 3: 3}[size]


@pytest.mark.parametrize("name", PENALTIES)
@pytest.mark.parametrize("loss", [Squared(), Absolute(), Logistic()], ids=repr)
def test_at_a_norm_is_the_constrained_problem(loss, name):
    (make, value), y, ones = PENALTIES[name], target_for(loss, Y), np.ones(5)
    objective = loss + lam * make(ones)
    traced = loss != Logistic() and name in ("L1", "L2", "Linf")
    path = objective.path(X, y, lambdas=None if traced else [1.0])
    fit = path.at(norm=0.2)
    assert fit.status == "optimal" and value(fit.coef, ones) == pytest.approx(0.2, rel=1e-9)
    for solver in ["auto", "CLARABEL"]:
        constrained = loss.subject_to(make(ones) <= 0.2).fit(X, y, solver=solver)
        assert (constrained.solver == "homotopy") == (traced and solver == "auto")
        assert constrained.objective == pytest.approx(fit.objective - 0.2 * fit.lam, rel=1e-9)
    assert path.at(norm=1e4).lam == 0
    assert stored_fit(path, -1).status == "optimal"
    if name in ("L1", "Linf", "GroupLasso"):
        assert not path.at(norm=0).coef.any()


def test_ridge_is_exact_everywhere():
    path = (Squared() + lam * L2(weights=[0, 1, 1, 2, 3])).path(X, Y)
    A = np.column_stack([np.ones(30), X])
    assert path.exact and len(path.lambdas) == 100 and path.events == ()
    for value in [0, 1e-7, 3.3, 1e9]:
        expected = np.linalg.solve(A.T @ A + value * np.diag([0, 0, 1, 1, 2, 3]), A.T @ Y)
        np.testing.assert_allclose(path.coefs_at([value])[0], expected[1:], rtol=1e-9)
    with pytest.raises(ValueError, match="No finite lam"):
        path.at(norm=0)


@pytest.mark.parametrize("loss", PIECEWISE, ids=repr)
def test_a_backends_grid_starts_at_the_first_knot(loss):
    objective = (loss + lam * L1(weights={0: 0})).subject_to(Bounds(upper={1: 0}))
    exact, grid = (
        objective.path(X, target_for(loss, Y), solver=name, max_size=2)
        for name in ["auto", "CLARABEL"]
    )
    assert not grid.exact and grid.lambdas[0] == pytest.approx(exact.lambdas[0], rel=1e-4)
    assert not grid.coefs[0, 1:].any() and grid.coefs[1, 1:].any()


@pytest.mark.parametrize(("k", "loss"), list(enumerate(LOSSES)), ids=repr)
def test_default_grids(k, loss):
    name = ["GroupLasso", "ElasticNet"][k % 2] if loss in PIECEWISE else list(PENALTIES)[k % 5]
    A, y = (
        (X[:8].repeat(2, axis=1) + X[8:16].repeat(2, axis=1)[:, ::-1], Y[:8]) if k == 0 else (X, Y)
    )
    path = (loss + lam * PENALTIES[name][0](np.ones(A.shape[1]))).path(A, target_for(loss, y))
    assert not path.exact and path.coefs.shape == (100, A.shape[1])
    np.testing.assert_allclose(
        path.lambdas, path.lambdas[0] * np.geomspace(1, 1e-2 if k == 0 else 1e-4, 100)
    )
    assert path.coefs[1].any() and (name == "L2" or not path.coefs[0].any())
    assert stored_fit(path, 40).status == path.at(0.99 * path.lambdas[40]).status == "optimal"


@pytest.mark.parametrize("loss", [Squared(), Absolute()], ids=repr)
def test_a_grid_with_many_knots_between_its_values_agrees_with_the_whole_path(loss):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((60, 150))
    y = X[:, :20].sum(axis=1) + rng.standard_normal(60)
    objective = loss + lam * L1()
    whole = objective.path(X, y, solver="homotopy")
    on_knots = whole.lambdas[[10, 11, 50]]
    values = np.sort([*on_knots, *(whole.lambdas[0] * np.array([0.9, 0.3, 0.02]))])[::-1]
    grid = objective.path(X, y, lambdas=values, solver="homotopy")
    for value in [*values, *(values[1:] + values[:-1]) / 2]:
        assert grid.at(value).objective == pytest.approx(whole.at(value).objective, rel=1e-9)


def test_a_grid_under_a_constraint_that_excludes_zero():
    objective = (Squared() + lam * L1()).subject_to(Linear(np.ones(5), 0.3, 0.3))
    path = objective.path(X, Y, lam_min=0)
    np.testing.assert_allclose(path.coefs.sum(axis=1), 0.3)
    norms = np.abs(path.coefs).sum(axis=1)
    assert norms[0] == pytest.approx(0.3) and norms[1] > 0.3001 and path.lambdas[-1] == 0


def test_tables_and_pickles(diabetes):
    A = diabetes[0].rename(columns={"age": "lam"})
    for objective in [LASSO, Squared() + lam * L2(), Absolute() + lam * L2()]:
        path = pickle.loads(pickle.dumps(objective.path(A, diabetes[1])))
        frame = path.to_frame()
        assert list(frame.columns) == ["lam_", "intercept", *A.columns]
        assert np.array_equal(frame.iloc[:, 2:], path.coefs)
        assert stored_fit(path, -1).status == "optimal"
    with pytest.raises(ValueError, match="read-only"):
        path.coefs[0, 0] = 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Squared().path(X, Y), "no lam"),
        (lambda: LASSO.path(X, Y, lambdas=[1, -1]), "non-negative"),
        (lambda: LASSO.path(X, Y, lambdas=[]), "empty"),
        (lambda: LASSO.path(X, Y, lambdas=[1], lam_min=1), "not both"),
        (lambda: LASSO.path(X, Y, max_size=1.5), "non-negative integer"),
        (lambda: LASSO.path(X, Y).at(), "either lam or norm"),
        (lambda: LASSO.path(X, Y).at(-1), "non-negative"),
        (lambda: LASSO.subject_to(Bounds(lower=1)).path(X, Y).at(norm=1), "infeasible"),
    ],
)
def test_bad_requests(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.fixture(scope="module")
def long_path():
    """It would take minutes."""
    rng = np.random.default_rng(0)
    A, y = rng.standard_normal((20_000, 300)), rng.standard_normal(20_000)
    return lambda **options: (Absolute() + lam * L1()).path(A, y, solver="homotopy", **options)


def test_the_time_limit_ends_a_path_at_a_proven_knot(long_path, ticking_clock):
    with pytest.warns(UserWarning, match="time limit"):
        path = long_path(time_limit=20)
    assert path.exact and path.lambdas[-1] > 0


def test_ctrl_c_ends_a_long_path(long_path, press_ctrl_c):
    press_ctrl_c(0.5)
    with pytest.raises(KeyboardInterrupt):
        long_path()


def test_long_paths_show_progress_on_a_terminal_only(long_path, monkeypatch, ticking_clock):
    for on_terminal in [True, False]:
        screen = io.StringIO()
        screen.isatty = lambda on_terminal=on_terminal: on_terminal
        monkeypatch.setattr("sys.stderr", screen)
        with pytest.warns(UserWarning, match="time limit"):
            long_path(time_limit=20)
        assert ("knots" in screen.getvalue()) == on_terminal
    LASSO.path(X, Y, progress=True)
    assert "knots" in screen.getvalue()
