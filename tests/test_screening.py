"""With many columns a path is traced on a few at a time, and is optimal for all of them."""

import numpy as np
import pytest
import scipy.sparse as sp
from exact import PAIRS, Case, assert_optimal
from formulas import SQUARED
from grids import assert_descent_proves

import lossreg as lr


def assert_meets_kkt_conditions(path, X, y, cap=np.inf):
    """At every knot, for the lasso, or with residuals capped for Huber's loss."""
    residuals = y - path.intercepts[:, None] - path.coefs @ X.T
    pulls = 2 * np.clip(residuals, -cap, cap) @ X
    np.testing.assert_allclose(np.abs(pulls).max(axis=1), path.lambdas, atol=1e-9)
    signed = path.lambdas[:, None] * np.sign(path.coefs)
    np.testing.assert_allclose(pulls[path.coefs != 0], signed[path.coefs != 0], atol=1e-9)


@pytest.mark.parametrize(
    ("loss", "penalty"), [pair for pair in PAIRS if pair[1][:2] in ("L1", "Da")], ids=str
)
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.one_in(2)
def test_columns_that_never_enter_change_nothing(loss, penalty, sparse):
    rng = np.random.default_rng(5)
    X = rng.standard_normal((20, 900)).cumsum(axis=1) * (rng.random((20, 900)) < 0.45)
    y = X[:, ::300].sum(axis=1) + rng.standard_normal(20)
    weights = np.append(0.0, rng.uniform(0.5, 2, 899))
    lower = np.where(np.arange(900) % 3, -np.inf, 0)
    data = {"sample_weight": rng.uniform(0.2, 3, 20)}
    case = Case(loss, penalty, X, y, weights, (lower, np.inf), sparse, data)
    end = 1e-2 * case.path(max_size=1).lambdas[0]
    path = case.path(lam_min=end)
    assert_optimal(case, path, with_rival=False)
    if penalty == "Dantzig":  # Its other columns still bound the gradient.
        return
    used = path.coefs.any(axis=0)
    few = Case(loss, penalty, X[:, used], y, weights[used], (lower[used], np.inf), sparse, data)
    lambdas = np.geomspace(path.lambdas[0], end, 50)[1:-1]
    expected = few.path(lam_min=end).coefs_at(lambdas)
    np.testing.assert_allclose(path.coefs_at(lambdas)[:, used], expected, atol=1e-8)


@pytest.mark.parametrize("form", [np.asarray, sp.csc_array])
@pytest.mark.parametrize(("loss", "cap"), [(lr.Squared(), np.inf), (lr.Huber(0.5), 0.5)], ids=str)
def test_repeated_columns(loss, cap, form):
    """The last copy of each is cheaper, so it alone may be selected."""
    rng = np.random.default_rng(0)
    X, y = np.tile(rng.random((30, 250)) < 0.3, 4).astype(float), rng.standard_normal(30)
    assert_meets_kkt_conditions((loss + lr.lam * lr.L1()).path(form(X), y), X, y, cap)
    weights = np.repeat([1, 1, 1, 0.999], 250)
    path = (loss + lr.lam * lr.L1(weights=weights)).path(form(X), y)
    assert path.lambdas[-1] == 0 and not path.coefs[:, :750].any()


def test_an_intercept_that_starts_at_zero_is_kept():
    rng = np.random.default_rng(0)
    X = sp.random_array((21, 700), density=0.3, rng=rng).toarray()
    case = Case(SQUARED, "L1", X, np.repeat([-1.0, 0.0, 1.0], 7), sparse=True)
    assert_optimal(case, case.path())


@pytest.mark.parametrize("share", [0.0, 0.02, 0.3])
def test_tall_data_on_which_few_or_most_columns_enter(share):
    rng = np.random.default_rng(3)
    X = rng.standard_normal((750, 650))
    y = X[:, :5].sum(axis=1) + 3 * rng.standard_normal(750)
    first = np.abs(2 * (y - y.mean()) @ X).max()
    path = (SQUARED + lr.lam * lr.L1()).path(X, y, lam_min=share * first)
    assert path.lambdas[-1] == share * first
    assert_meets_kkt_conditions(path, X, y)


def clusters(rng, n, p):
    return np.repeat(rng.standard_normal((n, 4)), p // 4, axis=1) + rng.normal(0, 0.05, (n, p))


def random_walk(rng, n, p):
    X = rng.standard_normal((n, p)).cumsum(axis=1)
    return X / X.std(axis=0)


def low_rank(rng, n, p):
    return rng.standard_normal((n, 20)) @ rng.standard_normal((20, p))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("draw", [clusters, random_walk, low_rank])
@pytest.mark.parametrize(("loss", "cap"), [(lr.Squared(), np.inf), (lr.Huber(0.5), 0.5)], ids=str)
@pytest.mark.one_in(2)
def test_a_path_among_crowds_of_like_columns_reaches_zero(loss, cap, draw, seed):
    rng = np.random.default_rng(seed)
    X, y = draw(rng, 60, 20_000), rng.standard_normal(60)
    path = (loss + lr.lam * lr.L1()).path(X, y)
    assert path.lambdas[-1] == 0
    assert_meets_kkt_conditions(path, X, y, cap)


@pytest.mark.parametrize("form", [np.asarray, sp.csc_array])
@pytest.mark.parametrize("l2", [0.0, 0.3])
@pytest.mark.parametrize("loss", [SQUARED, lr.Logistic()], ids=str)
def test_descent_on_repeated_columns_equals_cvxpy(loss, l2, form):
    """Some copies have another weight or a bound, so they cannot be merged with the first."""
    rng = np.random.default_rng(0)
    X = np.tile(rng.random((40, 110)) < 0.3, 4).astype(float)
    y = np.sign(X[:, :3] @ [2, -2, 1] + rng.standard_normal(40))
    weights = np.where(np.arange(440) % 7, 1.0, 0.9)
    upper = np.select([np.arange(440) % 5 == 0, np.arange(440) % 11 == 0], [0.0, 0.01], np.inf)
    penalty = lr.L1(weights=weights) + l2 * lr.L2()
    objective = (loss + lr.lam * penalty).subject_to(lr.Bounds(upper=upper))
    path = objective.path(form(X), y, lambdas=[4.0, 2.0, 1.0], solver="descent")
    assert_descent_proves(path)
    reference = objective.fit(X, y, lam=1.0, solver="CLARABEL")
    np.testing.assert_allclose(X @ path.coefs[-1], X @ reference.coef, atol=1e-4)
    if l2:
        np.testing.assert_allclose(path.coefs[-1], reference.coef, atol=1e-4)


@pytest.mark.parametrize("form", [np.asarray, sp.csc_array])
@pytest.mark.parametrize("l2", [0.0, 0.3])
def test_standardized_multiples_of_a_column_act_as_its_copies(l2, form):
    rng = np.random.default_rng(2)
    base, y = (rng.random((40, 150)) < 0.2) * rng.random((40, 150)), rng.standard_normal(40)
    X = np.hstack([base, 3 * base, 0.7 * base])
    options = {"lambdas": [6.0, 3.0], "standardize": True}
    objective = SQUARED + lr.lam * (lr.L1() + l2 * lr.L2())
    path = objective.path(form(X), y, solver="descent", **options)
    single = (SQUARED + lr.lam * (lr.L1() + l2 / 3 * lr.L2())).path(base, y, **options).coefs
    shares = [1 / 3, 1 / 9, 1 / 2.1] if l2 else [1, 0, 0]
    np.testing.assert_allclose(path.coefs, np.hstack([each * single for each in shares]), atol=1e-6)


def test_a_multinomial_elastic_net_divides_each_class_equally_among_repeated_columns():
    rng = np.random.default_rng(1)
    X, y = np.tile(rng.standard_normal((45, 50)), 3), np.arange(45) % 3
    objective = lr.Multinomial() + lr.lam * lr.ElasticNet(l2=0.5)
    path = objective.path(X, y, lambdas=[3.0, 1.0], solver="descent")
    assert_descent_proves(path)
    single = lr.Multinomial() + lr.ElasticNet(l2=0.5 / 3)
    expected = np.asarray(single.fit(X[:, :50], y).coef) / 3
    axis = expected.shape.index(50)
    np.testing.assert_allclose(path.coefs[-1], np.concatenate([expected] * 3, axis), atol=1e-5)
