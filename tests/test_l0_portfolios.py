"""L0 at the sizes of portfolios: the start of a search, and the perspective bound."""

import warnings
from itertools import combinations

import cvxpy as cp
import numpy as np
import pytest
from by_hand import minimize
from formulas import ABSOLUTE, HUBER, SQUARED, loss_value, target_for

import lossreg as lr
from lossreg import L0, L1, L2, Bounds, Linear
from lossreg.clock import NO_LIMIT
from lossreg.errors import AccuracyWarning
from lossreg.solvers.choice import Chooser
from lossreg.solvers.subsets.candidates import Candidates, Incumbents
from lossreg.solvers.subsets.perspective import PerspectiveSearch
from lossreg.solvers.subsets.refit import Refitter
from lossreg.solvers.subsets.start import Start


def market(n, p, seed=0):
    rng = np.random.default_rng(seed)
    loadings = np.c_[np.ones(p), np.zeros((p, 2))] + 0.4 * rng.standard_normal((p, 3))
    returns = rng.standard_normal((n, 3)) * [0.01, 0.004, 0.004] @ loadings.T
    returns += 0.012 * rng.standard_normal((n, p))
    return returns, returns @ rng.dirichlet(np.ones(p))


def tracker(p, most, *constraints):
    invested = Bounds(lower=0), Linear(np.ones(p), lower=1, upper=1)
    return SQUARED.subject_to(L0() <= most, *invested, *constraints)


def search_of(objective, X, y, fit_intercept=True):
    """The parts of a search, so that each can be run to its end, however slow the machine is."""
    problem = objective._problem(X, y, None, fit_intercept, False)
    incumbents = Incumbents(Candidates.of(problem, 0.0), by_size=False, tol=1e-8)
    return problem, incumbents, Refitter(problem.convex(), 0.0, 1e-8, Chooser())


def start_of(objective, X, y):
    problem, incumbents, refitter = search_of(objective, X, y, fit_intercept=False)
    Start(incumbents, refitter, NO_LIMIT).find()
    return incumbents.best[-1].theta * problem.region.units


@pytest.mark.parametrize("as_function", [False, True])
def test_the_start_meets_a_limit_on_turnover(as_function):
    """Any five at equal weights are feasible, but no small subset of those that a dive meets is."""
    (X, y), held = market(120, 30), np.full(30, 1 / 30)
    limit = L1().around(held) <= 1.7
    if as_function:
        limit = lambda weights: [cp.norm1(weights - held) <= 1.7]  # noqa: E731
    weights = start_of(tracker(30, 5, limit), X, y)
    assert np.count_nonzero(weights) <= 5 and np.abs(weights - held).sum() <= 1.7 + 1e-6
    assert weights.sum() == pytest.approx(1) and weights.min() >= 0


@pytest.mark.parametrize("seed", range(2))
def test_the_start_finds_one_of_the_few_feasible_subsets(seed):
    """The limit leaves little more than keeping the three largest holdings."""
    (X, y), held = market(80, 14, seed), np.random.default_rng(seed).dirichlet(np.ones(14))
    most = 2.04 * np.sort(held)[:-3].sum()
    weights = start_of(tracker(14, 3, L1().around(held) <= most), X, y)
    assert np.count_nonzero(weights) <= 3 and np.abs(weights - held).sum() <= most + 1e-8


def test_the_start_beats_dropping_the_smallest_weights():
    X, y = market(150, 100)
    kept = np.arange(100)
    while len(kept) > 10:
        weights = cp.Variable(len(kept), nonneg=True)
        error = cp.sum_squares(100 * (X[:, kept] @ weights - y))
        cp.Problem(cp.Minimize(error), [cp.sum(weights) == 1]).solve(solver="CLARABEL")
        kept = kept[np.argsort(-weights.value)[: max(int(0.9 * len(kept)), 10)]]
    by_dropping = tracker(10, 10).fit(X[:, kept], y, fit_intercept=False).objective
    weights = start_of(tracker(100, 10), X, y)
    assert np.count_nonzero(weights) == 10 and np.sum((y - X @ weights) ** 2) < by_dropping


TERMS = {
    "ridge": (8 * L2(), [], lambda b: 8 * cp.sum_squares(b), lambda b: []),
    "bounds": (None, [Bounds(-0.2, 0.4)], lambda b: 0, lambda b: [b >= -0.2, b <= 0.4]),
    "both": (
        lr.ElasticNet(1, 3),
        [Bounds(upper=0.3)],
        lambda b: cp.norm1(b) + 3 * cp.sum_squares(b),
        lambda b: [b <= 0.3],
    ),
    "simplex": (
        20 * L2(),
        [Bounds(lower=0), Linear(np.ones(6), 1, 1)],
        lambda b: 20 * cp.sum_squares(b),
        lambda b: [b >= 0, cp.sum(b) == 1],
    ),
    "limit": (
        5 * L2(),
        [L1() <= 0.5],
        lambda b: 5 * cp.sum_squares(b),
        lambda b: [cp.norm1(b) <= 0.5],
    ),
}


@pytest.mark.parametrize(("price", "most"), [(1.0, 6), (0.0, 2), (0.3, 3)])
@pytest.mark.parametrize("terms", TERMS)
@pytest.mark.parametrize("loss", [SQUARED, HUBER, ABSOLUTE, lr.Logistic()], ids=repr)
@pytest.mark.one_in(10)
def test_the_perspective_search_equals_enumeration(loss, terms, price, most):
    rng = np.random.default_rng(most)
    X = rng.standard_normal((25, 6)) + 0.5 * rng.standard_normal((25, 1))
    y = target_for(loss, X @ [0.8, -0.5, 0.4, 0.2, 0, 0] + rng.standard_normal(25))
    penalty, constraints, their_penalty, their_constraints = TERMS[terms]
    best = np.inf
    for size in range(terms == "simplex", most + 1):
        for subset in combinations(range(6), size):
            unused = 1.0 - np.isin(np.arange(6), subset)
            coef, intercept = minimize(
                loss,
                X,
                y,
                their_penalty,
                lambda b, unused=unused: [*their_constraints(b), cp.multiply(unused, b) == 0],
            )
            value = loss_value(loss, X, y, coef, intercept) + price * size
            best = min(best, value + (cp.Constant(0) + their_penalty(coef)).value)

    objective = loss + price * L0() if penalty is None else loss + price * L0() + penalty
    problem, incumbents, refitter = search_of(
        objective.subject_to(L0() <= most, *constraints), X, y
    )
    search, unit = PerspectiveSearch(incumbents, refitter), problem.objective_unit
    while not search.is_finished:
        search.step()
        assert unit * min(incumbents.floor, incumbents.cutoffs[-1]) <= best * (1 + 1e-7)
    assert unit * incumbents.best[-1].value == pytest.approx(best, rel=1e-6)
    assert unit * incumbents.floor >= best * (1 - 1e-6)


def test_the_first_bound_is_that_of_the_perspective_program():
    X, y = market(100, 40)
    X, y = 100 * X, 100 * y
    coef, shares = cp.Variable(40), cp.Variable(40, bounds=[0, 1])
    ridge = sum(cp.quad_over_lin(coef[j], shares[j]) for j in range(40))
    program = cp.Problem(
        cp.Minimize(cp.sum_squares(y - X @ coef) + 50 * ridge), [cp.sum(shares) <= 4]
    )
    objective = (SQUARED + 50 * L2()).subject_to(L0() <= 4)
    problem, incumbents, refitter = search_of(objective, X, y, fit_intercept=False)
    PerspectiveSearch(incumbents, refitter).step()
    bound = problem.objective_unit * incumbents.floor
    assert 0.995 * program.solve(solver="CLARABEL") <= bound <= program.value * (1 + 1e-7)


def test_a_ridge_term_lets_a_wide_search_end():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 600))
    y = X[:, ::75].sum(axis=1) + rng.standard_normal(200)
    fit = (SQUARED + 60 * L2()).subject_to(L0() <= 8).fit(X, y, time_limit=60)
    assert fit.status == "optimal" and fit.selected == list(range(0, 600, 75))


def test_a_search_that_may_not_end_says_so(monkeypatch):
    monkeypatch.setattr("lossreg.solvers.subsets.search._PATIENCE_SECONDS", 0.0)
    X, y = market(250, 100)
    with (
        warnings.catch_warnings(action="error"),
        pytest.raises(AccuracyWarning, match="time_limit"),
    ):
        tracker(100, 10).fit(X, y, fit_intercept=False)
    assert tracker(12, 3).fit(X[:, :12], y, fit_intercept=False).status == "optimal"
