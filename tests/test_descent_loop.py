"""What descent's compiled loop decides by itself, against NumPy and the duality gap."""

from itertools import product

import numba
import numpy as np
import pytest
import scipy.sparse as sp

import lossreg as lr
from benchmarks.workloads import Workload
from lossreg import L1, L2, ElasticNet, GroupLasso, lam
from lossreg.results.solution import Solution
from lossreg.solvers.descent import krylov
from lossreg.solvers.descent.kernels.sigmoid import evaluate, gap_share
from lossreg.solvers.proof import certify


@pytest.mark.parametrize("loss", [lr.Logistic(), lr.Exponential(), lr.Poisson()], ids=repr)
def test_the_compiled_derivatives_are_those_of_the_losss_values(loss):
    f, y = np.linspace(-30, 30, 1001), np.arange(1001) % 2
    bound = loss._problem(f[:, None], y, 1.0 + np.arange(1001) % 3, True, False).loss
    first, second = np.empty((2, len(f)))
    numba.njit(lambda *given: evaluate(*given))(bound.sigmoid, f, first, second)
    np.testing.assert_allclose([first, second], bound.derivatives(f), rtol=1e-13, atol=1e-15)
    above, below = (bound.weight * bound.term.row_values(bound.y, f + h) for h in (1e-5, -1e-5))
    np.testing.assert_allclose(first, (above - below) / 2e-5, rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize("tol", [1e-2, 1e-5, 1e-8])
@pytest.mark.parametrize(
    "penalty",
    [L1(), L2(), ElasticNet(1, 2), GroupLasso(np.arange(12) // 3)],
    ids=["L1", "L2", "ElasticNet", "GroupLasso"],
)
@pytest.mark.parametrize("loss", [lr.Squared(), lr.Logistic(), lr.Huber(0.3)], ids=repr)
def test_a_point_accepted_by_its_kkt_error_is_within_tol_of_the_optimum(loss, penalty, tol):
    X, y = Workload(80, 12, 0.9, 4, 0, "labels").draw(0)
    objective = loss + lam * penalty
    path = objective.path(X, y, solver="descent", tol=tol)
    tight = objective.path(X, y, solver="descent", tol=1e-12, lambdas=path.lambdas)
    for k in range(0, 100, 7):
        value, problem = path.lambdas[k], path._problem
        bound = certify(Solution(problem, value, tight._curve.points.theta(k), "")).bound
        assert problem.value(path._curve.points.theta(k), value) <= bound * (1 + tol)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "loss", [lr.Logistic(), lr.Exponential(), lr.Poisson(), lr.Gamma(), lr.Binomial()], ids=repr
)
def test_a_sigmoids_share_of_the_kkt_error_bounds_the_duality_gap(loss, seed):
    """The points are optimal at another lam, and the dual point is their scaled gradient."""
    rng = np.random.default_rng(seed)
    X = rng.standard_t(3, (200, 5))
    mean = np.exp(np.tanh(X[:, 0]))
    y = {
        lr.Poisson(): rng.poisson(mean),
        lr.Gamma(): rng.exponential(mean),
        lr.Binomial(): rng.binomial(4, mean / (1 + mean)) / 4,
    }.get(loss, rng.random(200) < mean / (1 + mean))
    path = (loss + lam * L1()).path(X, y, sample_weight=rng.uniform(0.2, 3, 200), tol=1e-12)
    problem, shares = path._problem, []
    for k, excess in product(range(5, 100, 15), [0.3, 1e-2, 1e-4]):
        theta, value = path._curve.points.theta(k), path.lambdas[k] / (1 + excess)
        f, penalty = problem.fitted(theta), problem.penalty(value).value(theta)
        u, curvatures = problem.loss.derivatives(f)
        gap = 1 + problem.loss.conjugate(u / (1 + excess), f) / problem.value(theta, value)
        shares.append(gap_share.py_func(problem.loss.sigmoid, u, curvatures, 2 * excess, penalty))
        assert gap <= 2 * excess * shares[-1]
    assert min(shares) < 0.1  # The share is of some use.


@pytest.mark.parametrize("loss", [lr.SquaredHinge(), lr.Huber(0.3)], ids=repr)
def test_a_stale_hessian_is_renewed_before_descent_gives_up(loss, monkeypatch):
    monkeypatch.setattr("lossreg.solvers.descent.pathwise.polish", None)
    X, y = Workload(500, 500, 0.5, 10, 0).draw(0)
    objective, y = loss + lam * L1(), np.sign(y) if loss == lr.SquaredHinge() else y
    first = objective.path(X, y, max_size=0).lambdas[0]
    path = objective.path(X, y, lambdas=np.geomspace(first, first / 200, 58), solver="descent")
    assert path.at(path.lambdas[-1]).status == "optimal"


@pytest.mark.parametrize("shape", [(60, 200), (200, 40)])
@pytest.mark.parametrize("steps", [2000, 6])
@pytest.mark.parametrize("intercept", [True, False])
def test_sparse_ridge_from_one_krylov_space_is_the_closed_form(
    shape, steps, intercept, monkeypatch
):
    """With too few steps for the small values of lam, the loop must take over."""
    monkeypatch.setattr(krylov, "_MOST_STEPS", steps)
    patches, along = [], krylov.along
    monkeypatch.setattr(krylov, "along", lambda *given: patches.extend(along(*given)) or patches)
    X, y = Workload(*shape, 0, 5, 0, density=0.1).draw(0)
    objective = lr.Squared() + lam * L2(weights=np.minimum(np.arange(shape[1]) // 2, 3))
    options = {"sample_weight": 1 + np.arange(shape[0]) % 3, "fit_intercept": intercept}
    lambdas = np.geomspace(1e7, 1e-1, 40)
    found = objective.path(X, y, lambdas=lambdas, solver="descent", **options)
    right = objective.path(X.toarray(), y, lambdas=lambdas, solver="homotopy", **options)
    np.testing.assert_allclose(found.coefs, right.coefs, atol=1e-5 * np.abs(right.coefs).max())
    proven = sum(len(patch.lambdas) for patch in patches)
    assert proven == 40 if steps > 6 else 0 < proven < 40


@pytest.mark.parametrize("form", [np.asarray, sp.csc_array])
@pytest.mark.parametrize(
    "penalty", [L1(), ElasticNet(1, 2), GroupLasso(np.arange(8) // 2)], ids=repr
)
@pytest.mark.parametrize("loss", [lr.Logistic(), lr.Poisson()], ids=repr)
def test_every_point_of_a_grid_has_its_gap_without_a_polish(loss, penalty, form):
    """Without a signal the penalty is a tiny share of the objective. Some weights underflow."""
    rng = np.random.default_rng(0)
    X, y = rng.exponential(size=(3000, 8)) * (rng.random((3000, 8)) < 0.3), rng.random(3000) < 0.3
    weight = np.exp(-(np.linspace(0, 1, 3000) ** 8) * 740)
    path = (loss + lam * penalty).path(form(X), y, sample_weight=weight)
    for k, value in enumerate(path.lambdas):
        point = Solution(path._problem, value, path._curve.points.theta(k), "")
        assert certify(point).is_within(1e-8)
