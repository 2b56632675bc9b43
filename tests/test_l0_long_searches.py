"""L0 searches that run out of time, are hopeless, or are interrupted."""

import io
import itertools
import time
import warnings

import numpy as np
import pytest
from formulas import ABSOLUTE, HUBER, SQUARED, loss_value

import lossreg as lr
from lossreg import L0, lam
from lossreg.clock import Clock

NATIVE = "branch_and_bound"


def noise(n, p):
    rng = np.random.default_rng(0)
    return rng.standard_normal((n, p)) + rng.standard_normal((n, 1)), rng.standard_normal(n)


@pytest.mark.parametrize(
    ("loss", "solver", "shape", "seconds"),
    [
        (SQUARED, NATIVE, (150, 120), 0.3),
        (HUBER, NATIVE, (80, 40), 0.3),
        (ABSOLUTE, "HIGHS", (60, 25), 1e-3),  # Before the coefficients' limits are proven.
        (SQUARED, "SCIP", (80, 50), 3),
    ],
    ids=str,
)
def test_a_time_limit_gives_the_best_model_and_its_gap(loss, solver, shape, seconds):
    (X, y), objective = noise(*shape), loss.subject_to(L0() <= 10)
    with pytest.warns(UserWarning, match="time limit"):
        fit = objective.fit(X, y, solver=solver, time_limit=seconds)
    assert fit.status == "time_limit" and len(fit.selected) <= 10
    assert fit.objective == pytest.approx(loss_value(loss, X, y, fit.coef, fit.intercept))
    other = lr.forward_stepwise(X, y, loss=loss, max_size=10).at(10)
    assert loss.fit(X, y).objective * (1 - 1e-7) <= fit.objective - fit.gap < other.objective


def test_bounds_at_any_moment_are_true(monkeypatch):
    """The time runs out at ever later readings of the clock, until the search ends first."""
    X, y = noise(30, 24)
    best = [fit.objective for fit in map(lr.best_subset(X, y).at, range(25))]
    total_gaps = set()
    for last in itertools.count(0, 4):
        readings = itertools.chain([False] * last, itertools.repeat(True))
        monkeypatch.setattr(Clock, "expired", property(lambda _, each=readings: next(each)))
        with warnings.catch_warnings(action="ignore"):
            fits = list(map(lr.best_subset(X, y, time_limit=1).at, range(25)))
        for fit, optimum in zip(fits, best, strict=True):
            assert fit.objective - fit.gap <= optimum <= fit.objective * (1 + 1e-9)
        if all(fit.status == "optimal" for fit in fits):
            break
        total_gaps.add(sum(fit.gap for fit in fits))
    assert len(total_gaps) > 5


@pytest.mark.parametrize(
    "search",
    [
        lambda: lr.best_subset(*noise(300, 100)),
        lambda: lr.best_subset(*noise(50, 2000), max_size=5),
        lambda: lr.best_subset(*noise(300, 60), loss=HUBER),
        lambda: (SQUARED + 0.1 * L0()).fit(*noise(50, 500)),
        lambda: (SQUARED + 0.1 * L0()).fit(*noise(200, 150)),
        lambda: (HUBER + 0.1 * L0()).fit(*noise(30, 100)),
        lambda: (SQUARED + lam * L0()).path(*noise(50, 500)),
    ],
)
def test_a_hopeless_search_is_refused(search):
    with pytest.raises(ValueError, match=r"hopeless.*max_size.*time_limit.*forward_stepwise"):
        search()


def test_a_wide_path_says_that_it_leaves_out_larger_models():
    with pytest.warns(UserWarning, match=r"path of .*subject_to\(L0\(\) <= 2\)"):
        path = (SQUARED + lam * L0()).path(*noise(30, 200), max_size=2)
    assert np.count_nonzero(path.coefs[-1]) == 2


def test_ctrl_c_stops_a_search(press_ctrl_c):
    press_ctrl_c(0.5)
    start = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        lr.best_subset(*noise(200, 120), time_limit=60)
    assert time.monotonic() - start < 30  # Well before the search would have ended by itself.


def test_a_long_search_shows_progress_on_a_terminal(monkeypatch, ticking_clock):
    screen = io.StringIO()
    screen.isatty = lambda: True
    monkeypatch.setattr("sys.stderr", screen)
    with pytest.warns(UserWarning, match="time limit"):
        lr.best_subset(*noise(150, 80), time_limit=200)
    assert "nodes" in screen.getvalue()
