"""The points that descent accepts by their KKT error, against the duality gap."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from grids import assert_by_descent_alone, assert_descent_proves, assert_grid_is_optimal

import lossreg as lr
from benchmarks.workloads import Workload
from lossreg import L1, L2, ElasticNet, GroupLasso, lam
from lossreg.results.certificate import with_bound
from lossreg.results.solution import Solution


def assert_each_point_has_its_gap(path, tol=1e-8, every=1):
    """The certificate reads the multipliers from the point, and so trusts no solver."""
    assert path._source == "descent"
    for k in range(0, len(path.lambdas), every):
        point = Solution(path._problem, path.lambdas[k], path._curve.points.theta(k), "")
        assert with_bound(point).is_within(tol)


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
        bound = with_bound(Solution(problem, value, tight._curve.points.theta(k), "")).bound
        assert problem.value(path._curve.points.theta(k), value) <= bound * (1 + tol)


@pytest.mark.parametrize("tol", [1e-2, 1e-4, 1e-6])
@pytest.mark.parametrize(
    "loss", [lr.Logistic(), lr.Exponential(), lr.Poisson(), lr.Gamma(), lr.Binomial()], ids=repr
)
def test_pearsons_bound_accepts_no_point_with_a_wider_gap(loss, tol):
    rng = np.random.default_rng(0)
    X = rng.standard_t(3, (200, 5))
    mean = np.exp(np.tanh(X[:, 0]))
    y = {
        lr.Poisson(): rng.poisson(mean),
        lr.Gamma(): rng.exponential(mean),
        lr.Binomial(): rng.binomial(4, mean / (1 + mean)) / 4,
    }.get(loss, rng.random(200) < mean / (1 + mean))
    lambdas = np.geomspace(50, 0.01, 20)  # They are too far apart to predict each other.
    weight = rng.uniform(0.2, 3, 200)
    path = (loss + lam * L1()).path(X, y, sample_weight=weight, lambdas=lambdas, tol=tol)
    assert_each_point_has_its_gap(path, tol)


@pytest.mark.parametrize("shape", [(300, 8), (60, 500)], ids=["tall", "wide"])
@pytest.mark.parametrize(
    ("loss", "noise"),
    [
        (lr.Squared(), "normal"),
        (lr.Huber(0.5), "heavy"),
        (lr.Logistic(), "labels"),
        (lr.Multinomial(), "classes"),
        (lr.Cox(), "survival"),
    ],
    ids=str,
)
def test_a_grid_with_unpenalized_columns(loss, noise, shape):
    X, y = Workload(*shape, 0.5, 4, 0, noise).draw(0)
    penalty = L1(weights=np.minimum(np.arange(shape[1]) // 2, 1))
    assert_descent_proves((loss + lam * penalty).path(X, y, solver="descent"), every=9)


@pytest.mark.parametrize("form", [np.asarray, sp.csc_array])
@pytest.mark.parametrize(
    ("loss", "penalty"),
    [
        (lr.Logistic(), L1()),
        (lr.Logistic(), GroupLasso(np.arange(2400) // 3) + L1()),
        (lr.Multinomial(), L1()),
        (lr.Multinomial(), GroupLasso()),
    ],
    ids=["L1", "groups", "classes", "grouped classes"],
)
def test_no_column_outside_the_strong_set_is_missed(loss, penalty, form):
    """Crowds of like columns fill the strong set, so those that enter are often not in it."""
    rng = np.random.default_rng(0)
    crowds = np.repeat(rng.normal(size=(40, 4)), 450, axis=1) + rng.normal(0, 0.05, (40, 1800))
    X = np.hstack([crowds, rng.normal(size=(40, 600))]) * (rng.random((40, 1)) < 0.9)
    score = X[:, 0] - X[:, 500] + rng.normal(size=40)
    y = score > 0 if loss == lr.Logistic() else np.digitize(score, [-1, 1])
    path = (loss + lam * penalty).path(form(X), y, sample_weight=rng.uniform(0.2, 3, 40))
    assert_each_point_has_its_gap(path)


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
    assert_each_point_has_its_gap(path)


def fixed_effects(loss, levels, gap=0.0):
    """A full set of indicators, whose last is off by about ``gap``, and then five other columns."""
    rng = np.random.default_rng(0)
    n = 60 * levels
    X = np.hstack([np.eye(levels)[np.arange(n) % levels], rng.standard_normal((n, 5))])
    hidden = rng.standard_normal(n)
    X[:, levels - 1] += gap * hidden
    y = 0.3 * X @ rng.standard_normal(levels + 5) + hidden + rng.standard_normal(n)
    if isinstance(loss, lr.Cox):
        return X, np.column_stack([np.exp(-y), rng.random(n) < 0.8])
    return X, np.digitize(y, [-0.5, 0.5] if isinstance(loss, lr.Multinomial) else [0]) * 1.0


@pytest.mark.parametrize("form", [np.asarray, sp.csc_array])
@pytest.mark.parametrize("levels", [4, 70])
@pytest.mark.parametrize("loss", [lr.Logistic(), lr.Multinomial(), lr.Cox()], ids=repr)
def test_a_full_set_of_unpenalized_indicators_does_not_drift(loss, levels, form):
    X, y = fixed_effects(loss, levels)
    weights = np.arange(levels + 5) >= levels
    path = (loss + lam * L1(weights=weights)).path(form(X), y)
    assert np.abs(path.coefs).max() < 5 and np.ptp(path.coefs[:, levels - 1]) < 1e-9
    assert_each_point_has_its_gap(path, every=33)
    at = path.lambdas[30]
    fewer = (loss + at * L1(weights=weights[1:])).fit(X[:, 1:], y)
    assert path.at(at).objective == pytest.approx(fewer.objective, rel=2e-8)


@pytest.mark.parametrize("gap", [1e-4, 1e-7])
def test_an_indicator_that_is_only_nearly_dependent_is_still_fitted(gap):
    X, y = fixed_effects(lr.Logistic(), 4, gap)
    objective = lr.Logistic() + lam * L1(weights=np.arange(9) >= 4)
    apart = X.copy()
    apart[:, 3] = (X[:, :4].sum(axis=1) - 1) / gap
    with warnings.catch_warnings(action="ignore"):  # Rounding may keep the gap open.
        path = objective.path(X, y, lambdas=[3, 2, 1])
        assert path.at(1).objective == pytest.approx(objective.fit(apart, y, lam=1).objective, 1e-5)


@pytest.mark.parametrize("seed", range(1, 4))
def test_a_nearly_exact_fit_is_proven_although_its_active_columns_are_dependent(seed):
    """Both indicators of a factor are active, and y is a total in single precision."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((600, 8))
    X[:, 3] = rng.random(600) < 0.4
    X[:, 4] = 1 - X[:, 3]
    y = (X[:, 0] + X[:, 1]).astype(np.float32)
    for value in np.geomspace(1e-6, 1e-8, 8):
        objective = lr.Huber() + value * L1()
        assert_by_descent_alone(objective.fit(X, y, solver="descent", standardize=True))


@pytest.mark.parametrize("penalty", [L1(), ElasticNet(), ElasticNet(1, 1e-9)], ids=repr)
@pytest.mark.parametrize("loss", [lr.Squared(), lr.Huber(0.5)], ids=repr)
def test_a_grid_near_an_exact_fit_stores_optimal_points(loss, penalty):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 30)).cumsum(axis=1)
    y = X[:, :20].sum(axis=1) + 1e-7 * rng.normal(size=200)
    lambdas = np.geomspace(1e2, 1e-8, 100)
    path = (loss + lam * penalty).path(X, y, lambdas=lambdas, solver="descent")
    assert_grid_is_optimal(path, every=6)
