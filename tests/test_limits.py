"""Solving under a limit such as ``L1() <= t``, against programs written by hand."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from direct import assert_proven, optimum
from formulas import noisy_data, target_for
from grids import assert_by_descent_alone
from test_multiplier_grids import EXPRESSIONS

import lossreg as lr
from benchmarks import cliffs
from lossreg import L1, L2, Bounds, GroupLasso, Squared, lam

P = 8
PAIRS = GroupLasso(np.arange(P) // 2)


def pairs(b):
    return np.sqrt(2) * cp.sum(cp.norm(cp.reshape(b, (-1, 2), order="C"), axis=1))


# The penalty and the limited term, each with its expression.
CASES = {
    "L1 limit": (L2(), cp.sum_squares, L1(), cp.norm1),
    "L2 limit": (L1(), cp.norm1, L2(), cp.sum_squares),
    "group limit": (L2(), cp.sum_squares, PAIRS, pairs),
    "sum limit": (PAIRS, pairs, L1() + L2(), lambda b: cp.norm1(b) + cp.sum_squares(b)),
    "same term": (L1(), cp.norm1, L1(), cp.norm1),
}
SMOOTH = [Squared(), lr.Logistic()]


def value_of(expression, b):
    return float(expression(cp.Constant(b)).value)


@pytest.mark.parametrize("is_bounded", [False, True])
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("loss", SMOOTH, ids=repr)
def test_a_grid_on_which_the_limit_starts_to_bind(loss, name, is_bounded):
    penalty, of_penalty, limited, of_limited = CASES[name]
    X, y = noisy_data(1, n=60, p=P)
    y = target_for(loss, y)
    lower = np.append(0.01, np.zeros(P - 1)) if is_bounded else np.full(P, -50.0)
    free = (loss + lam * penalty).subject_to(Bounds(lower))
    lambdas = np.geomspace(40, 0.04, 40)
    limit = value_of(of_limited, free.fit(X, y, lam=lambdas[15]).coef) * 1.001
    path = free.subject_to(limited <= limit).path(X, y, lambdas=lambdas)
    assert path._source == "descent"
    sizes = np.array([value_of(of_limited, coef) for coef in path.coefs])
    assert sizes[0] < limit and sizes.max() <= limit * (1 + 1e-12) and np.all(path.coefs >= lower)
    for k in (5, 16, 22, 39):
        least = optimum(
            X,
            lambda f: EXPRESSIONS[loss](y, f),
            lambda b, k=k: lambdas[k] * of_penalty(b),
            lambda b: [b >= lower, of_limited(b) <= limit],
        )
        f = cp.Constant(X @ path.coefs[k] + path.intercepts[k])
        value = EXPRESSIONS[loss](y, f).value.sum()
        value += lambdas[k] * value_of(of_penalty, path.coefs[k])
        assert value == pytest.approx(least, rel=2e-8)


@pytest.mark.parametrize("form", [np.asarray, sp.csc_array])
@pytest.mark.parametrize("name", ["L1 limit", "L2 limit"])
def test_wide_data_with_repeated_columns(name, form):
    penalty, of_penalty, limited, of_limited = CASES[name]
    X, y = noisy_data(2, n=30, p=500)
    X[:, 400:] = X[:, :100]
    objective = (Squared() + lam * penalty).subject_to(limited <= 0.3)
    least = optimum(
        X,
        lambda f: cp.sum_squares(y - f),
        lambda b: 2 * of_penalty(b),
        lambda b: [of_limited(b) <= 0.3],
    )
    fit = objective.fit(form(X), y, lam=2, solver="descent")
    assert_by_descent_alone(fit)
    assert_proven(fit, least)
    path = objective.path(form(X), y, lambdas=np.geomspace(60, 2, 30))
    coef = path.coefs[-1]
    value = np.sum((y - X @ coef - path.intercepts[-1]) ** 2) + 2 * value_of(of_penalty, coef)
    assert path._source == "descent" and value == pytest.approx(least, rel=2e-8)


def test_the_dual_of_a_limit_is_the_weight_of_the_same_penalty():
    X, y = noisy_data(3, n=60, p=P)
    y = y > np.median(y)
    penalized = (lr.Logistic() + L2() + 3 * L1()).fit(X, y)
    limit = L1() <= np.abs(penalized.coef).sum()
    fit = (lr.Logistic() + L2()).subject_to(limit).fit(X, y)
    assert_by_descent_alone(fit)
    np.testing.assert_allclose(fit.coef, penalized.coef, atol=1e-7)
    assert np.array_equal(fit.coef == 0, penalized.coef == 0)
    assert fit.duals.constraints[0] == pytest.approx(3, rel=1e-6)


def test_a_grid_may_end_at_zero():
    X, y = noisy_data(4, n=60, p=P)
    path = (Squared() + lam * L1()).subject_to(L2() <= 0.5).path(X, y, lambdas=[5, 3, 0])
    alone = Squared().subject_to(L2() <= 0.5).fit(X, y)
    np.testing.assert_allclose(path.coefs[-1], alone.coef, atol=1e-7)


def test_bounds_that_break_the_limit_are_infeasible():
    X, y = noisy_data(5, n=60, p=P)
    objective = (lr.Logistic() + lam * L1()).subject_to(Bounds(1), L2() <= 1)
    with pytest.raises(ValueError, match="infeasible"):
        objective.path(X, y > 0, lambdas=[2, 1])


FUSION = L1().of(lr.Differences())
SEQUENCE = np.linspace(1, 0.5, 60)


def slope(b):
    return cp.dotsort(cp.abs(b), SEQUENCE)


# The same for terms that descent does not take, with the limit.
TIED_CASES = {
    "limit on fusion": (L1(), cp.norm1, FUSION, cp.tv, 0.5),
    "fusion under L1": (FUSION, cp.tv, L1(), cp.norm1, 1.0),
    "fusion under L2": (FUSION, cp.tv, L2(), cp.sum_squares, 0.05),
    "limit on SLOPE": (L2(), cp.sum_squares, lr.SortedL1(SEQUENCE), slope, 0.5),
    "SLOPE under L1": (lr.SortedL1(SEQUENCE), slope, L1(), cp.norm1, 0.5),
    "limit on Linf": (L1(), cp.norm1, lr.Linf(), cp.norm_inf, 0.03),
    "limit on roughness": (
        L1(),
        cp.norm1,
        L2().of(lr.Differences()),
        lambda b: cp.sum_squares(cp.diff(b)),
        0.02,
    ),
}


@pytest.mark.one_in(2)
@pytest.mark.parametrize("n", [15, 90])
@pytest.mark.parametrize("name", TIED_CASES)
@pytest.mark.parametrize("loss", SMOOTH, ids=repr)
def test_a_limit_beside_a_penalty_that_ties_coefficients(loss, name, n):
    penalty, of_penalty, limited, of_limited, limit = TIED_CASES[name]
    X, y = cliffs.regression(n, 60)
    y = target_for(loss, y)
    objective = (loss + lam * penalty).subject_to(limited <= limit)
    path = objective.path(X, y, lambdas=np.geomspace(10, 0.3, 15))
    sizes = [value_of(of_limited, coef) for coef in path.coefs]
    assert max(sizes) <= limit * (1 + 1e-9) and sizes[-1] == pytest.approx(limit, rel=1e-6)
    least = optimum(
        X,
        lambda f: EXPRESSIONS[loss](y, f),
        lambda b: 0.3 * of_penalty(b),
        lambda b: [of_limited(b) <= limit],
    )
    f = cp.Constant(X @ path.coefs[-1] + path.intercepts[-1])
    value = EXPRESSIONS[loss](y, f).value.sum() + 0.3 * value_of(of_penalty, path.coefs[-1])
    assert value == pytest.approx(least, rel=2e-8)
    for fit in (path.at(path.lambdas[-1]), objective.fit(X, y, lam=0.3)):
        assert_proven(fit, least)
        weighted = loss + 0.3 * penalty + fit.duals.constraints[0] * limited
        excess = weighted.fit(X, y).objective - fit.duals.constraints[0] * limit
        assert excess == pytest.approx(least, rel=1e-6)
