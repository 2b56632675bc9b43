"""The method of multipliers on wide data, whose equations are a band beside the rows of X."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from direct import optimum
from formulas import LOSSES, target_for
from test_multiplier_grids import EXPRESSIONS, none

import lossreg as lr
from benchmarks import cliffs
from lossreg import L1, L2, Differences, lam
from lossreg.solvers.lagrangian.band import band_of
from lossreg.solvers.lagrangian.piecewise_models import has_band

N, P = 15, 120
SHUFFLED = np.random.default_rng(0).permutation(P)
SMOOTHING = L2().of(Differences())


def fours(b):
    return 2 * cp.sum(cp.norm(cp.reshape(b, (-1, 4), order="C"), axis=1))


def roughness(b):
    return cp.sum_squares(cp.diff(b))


# The penalty of lam and the constraints, and the same by hand.
CASES = {
    "smooth lasso": (L1() + SMOOTHING, [], lambda b: cp.norm1(b) + roughness(b), none),
    "positive smoothing": (SMOOTHING, [lr.Bounds(0)], roughness, lambda b: [b >= 0]),
    "shuffled trend": (
        L1() + L1().of(Differences(2, over=SHUFFLED)),
        [],
        lambda b: cp.norm1(b) + cp.norm1(cp.diff(b[SHUFFLED], 2)),
        none,
    ),
    "ring of groups": (
        lr.GroupLasso(np.arange(P) // 4) + lr.GroupLasso((np.arange(P) + 2) % P // 4),
        [],
        lambda b: fours(b) + fours(cp.hstack([b[-2:], b[:-2]])),
        none,
    ),
    "a full column": (
        5 * lr.Linf() + L1().of(Differences()),
        [],
        lambda b: 5 * cp.norm_inf(b) + cp.tv(b),
        none,
    ),
    "a long row and a fixed entry": (
        L1() + SMOOTHING,
        [lr.Linear(np.ones(P), 1, 1), lr.Bounds({3: 0.0}, {3: 0.0})],
        lambda b: cp.norm1(b) + roughness(b),
        lambda b: [cp.sum(b) == 1, b[3] == 0],
    ),
}


@pytest.mark.one_in(2)
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(
    "loss", [lr.Squared(), lr.Logistic(), lr.Huber(0.7), lr.Quantile(0.3)], ids=repr
)
def test_the_stored_points_have_cvxpys_optimum(loss, name):
    penalty, constraints, of_penalty, by_hand = CASES[name]
    X, y = cliffs.regression(N, P)
    y = target_for(loss, y)
    objective = (loss + lam * penalty).subject_to(*constraints)
    path = objective.path(X, y, lambdas=np.geomspace(2, 0.1, 12), solver="lagrangian")
    assert has_band(path._problem)
    for k in (3, 11):
        at, coef = path.lambdas[k], path.coefs[k]
        value = LOSSES[loss](y, X @ coef + path.intercepts[k]).sum()
        least = optimum(
            X, lambda f: EXPRESSIONS[loss](y, f), lambda b, at=at: at * of_penalty(b), by_hand
        )
        assert value + at * of_penalty(cp.Constant(coef)).value == pytest.approx(least, rel=2e-8)


def test_more_columns_than_a_dense_factor_takes():
    """Without a kink, the solution is that of a linear system."""
    X, y = cliffs.regression(10, 2000)
    objective = (lr.Squared() + 50 * SMOOTHING + L2()).subject_to(lr.Bounds(-10, 10))
    fit = objective.fit(X, y, fit_intercept=False)
    D = cliffs.differences(2000)
    responses = sp.linalg.spsolve(sp.csc_array(50 * D.T @ D + sp.eye_array(2000)), X.T)
    expected = responses @ np.linalg.solve(np.eye(10) + X @ responses, y)
    assert fit.status == "optimal"
    np.testing.assert_allclose(fit.coef, expected, atol=1e-6 * np.abs(expected).max())


@pytest.mark.parametrize("seed", range(10))
def test_the_band_covers_every_pair_that_a_row_or_a_group_couples(seed):
    """The compiled factor does not check its indices."""
    rng = np.random.default_rng(seed)
    A = np.zeros((150, 200))
    for row, first in zip(A, np.sort(rng.integers(0, 196, 150)), strict=True):
        row[first + rng.integers(0, 5, rng.integers(0, 4))] = 1.0
    A[:60, -1] = A[0] = 1.0
    A = A[:, rng.permutation(200)]
    starts = np.array([100, 103, 104, 110])
    movable = rng.random(200) < 0.9
    band = band_of(A, starts, movable, np.ones((4, 200)))
    assert sorted(band.order) == list(np.flatnonzero(movable)) and list(band.long_rows) == [0]
    groups = [part.sum(axis=0) for part in np.split(A, starts)[1:-1]]
    cliques = np.vstack([A[1:], *groups])[:, band.order]
    later, earlier = np.nonzero(np.tril(cliques.T @ cliques))
    assert np.all(band.firsts[later] <= earlier)
