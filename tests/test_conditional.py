"""Intervals after the lasso, against enumeration of signs and by simulation. Refits to new rows."""

from itertools import product

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from matplotlib.figure import Figure
from scipy import optimize, special, stats

import lossreg as lr
from lossreg import L1, ElasticNet, Logistic, Squared, lam

LASSO = Squared() + lam * L1()
TESTS = ["p_value", "lower", "upper"]


def draw(seed, n=40, p=6, correlation=0.5):
    rng = np.random.default_rng(seed)
    X = np.sqrt(1 - correlation) * rng.standard_normal((n, p))
    X += np.sqrt(correlation) * rng.standard_normal((n, 1))
    return X, X[:, 0] - 0.6 * X[:, 1] + rng.standard_normal(n)


def polyhedra(products, score, move, l1, l2, active):
    """The t at which ``b' products b / 2 - (score + t move) @ b`` plus the penalty selects so."""
    inverse = np.linalg.inv((products + np.diag(2 * l2))[np.ix_(active, active)])
    cross = products[np.ix_(~active, active)]
    for signs in map(np.array, product(*[[-1, 1] if each else [0] for each in l1[active]])):
        coef, rate = inverse @ (score[active] - l1[active] * signs), inverse @ move[active]
        pull, change = score[~active] - cross @ coef, move[~active] - cross @ rate
        slack = np.r_[signs * coef, l1[~active] - pull, l1[~active] + pull]
        slope = np.r_[signs * rate, -change, change]
        slope[np.abs(slope) < 1e-9] = 0
        if (slack[slope == 0] >= 0).all():
            low = np.max(-slack[slope > 0] / slope[slope > 0], initial=-np.inf)
            high = np.min(-slack[slope < 0] / slope[slope < 0], initial=np.inf)
            if low < high:
                yield low, high


def log_mass(low, high):
    if low >= high:
        return -np.inf
    if low > 0:
        low, high = -high, -low
    larger = special.log_ndtr(high)
    return larger + np.log1p(-np.exp(special.log_ndtr(low) - larger))


def by_enumeration(products, score, variance, l1, l2, active, level=0.95, refit=None):
    """``score`` is normal with this variance. It gives a row of TESTS for each active column.

    The statistic is that of least squares, or a likelihood's ``refit``.
    """
    inverse = np.linalg.inv((products if refit is None else variance)[np.ix_(active, active)])
    for row, estimate in zip(
        inverse, inverse @ score[active] if refit is None else refit, strict=True
    ):
        error = np.sqrt(row @ variance[np.ix_(active, active)] @ row)
        found = list(polyhedra(products, score, variance[:, active] @ row / error, l1, l2, active))

        def log_odds(mean, found=found, estimate=estimate, error=error):
            z = (estimate - mean) / error
            above = [log_mass(z + max(low, 0), z + high) for low, high in found]
            below = [log_mass(z + low, z + min(high, 0)) for low, high in found]
            return special.logsumexp(above) - special.logsumexp(below)

        limits = estimate + 1e4 * error * np.array([-1, 1])
        ends = [
            optimize.brentq(lambda mean, tail=tail: log_odds(mean) - special.logit(tail), *limits)
            for tail in [(1 - level) / 2, (1 + level) / 2]
        ]
        yield 2 * special.expit(-abs(log_odds(0.0))), *ends


def assert_same_tests(table, right, rtol=1e-6):
    right = np.array(list(right))
    np.testing.assert_allclose(np.log(table["p_value"]), np.log(right[:, 0]), rtol, rtol)
    np.testing.assert_allclose(table[["lower", "upper"]], right[:, 1:], rtol, rtol)


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.long)])
@pytest.mark.parametrize("case", ["plain", "net", "weights", "standardize", "rows", "sparse"])
def test_least_squares_against_enumeration_of_signs(case, seed):
    X, y = draw(seed)
    X = X * [1, 1, 3, 1, 0.5, 1] + 1
    l2 = 0.7 if case == "net" else 0.0
    factors = np.array([1, 2, 0, 1, 0.5, np.inf]) if case == "weights" else np.ones(6)
    weight = 1.0 + np.arange(40) % 3 if case == "rows" else np.ones(40)
    offset = X[:, 3] ** 2 if case == "rows" else np.zeros(40)
    objective = Squared().mean() + lam * ElasticNet(1, l2, weights=factors)
    fit = objective.fit(
        sp.csr_array(X) if case == "sparse" else X,
        y + offset,
        lam=0.1,
        sample_weight=weight,
        offset=offset,
        standardize=case == "standardize",
    )
    Z = sm.add_constant(X)
    factors = np.r_[0, np.minimum(factors, 1e9) * (X.std(axis=0) if case == "standardize" else 1)]
    l1 = 0.1 * weight.sum() / 2 * factors
    products = Z.T * weight @ Z
    active = np.r_[True, fit.coef != 0]
    right = by_enumeration(products, weight * y @ Z, 1.3**2 * products, l1, l2 * l1, active, 0.9)
    assert_same_tests(fit.summary(sigma=1.3, level=0.9).to_frame(), right)


@pytest.mark.parametrize("name", ["Logistic", "Poisson", "Cox", "wide Cox"])
def test_other_likelihoods_against_enumeration_on_their_expansion(name):
    X, y = draw(1, 80) if name != "wide Cox" else draw(2, 12, 14)
    Z, offset = sm.add_constant(X), X[:, 2] / 3
    if name.endswith("Cox"):
        events = np.arange(len(y)) % 5 > 0
        fit = (lr.Cox() + 2 * L1()).fit(X, np.c_[np.exp(-y), events], offset=offset, tol=1e-13)
        peer, theta = sm.PHReg(np.exp(-y), X, events, offset=offset), fit.coef
    else:
        y = 1.0 * (y > 0) if name == "Logistic" else np.exp(y / 2).round()
        family = sm.families.Binomial() if name == "Logistic" else sm.families.Poisson()
        fit = (getattr(lr, name)() + 2 * L1()).fit(X, y, offset=offset, tol=1e-13)
        peer, theta = sm.GLM(y, Z, family, offset=offset), np.r_[fit.intercept, fit.coef]
    products = -peer.hessian(theta)
    l1 = np.r_[np.zeros(len(theta) - X.shape[1]), np.full(X.shape[1], 2.0)]
    score = products @ theta + peer.score(theta)
    table = fit.summary(errors="model").to_frame()
    active = theta != 0
    theta[active] = table["refit"]
    assert np.abs(peer.score(theta)[active]).max() < 1e-3
    right = by_enumeration(
        products, score, -peer.hessian(theta), l1, 0 * l1, active, refit=theta[active]
    )
    assert_same_tests(table, right, 1e-4)
    np.testing.assert_allclose(table["ratio_upper"], np.exp(table["upper"]))


def test_wide_data_against_enumeration():
    X, y = draw(0, 40, 800, 0.1)
    path = (LASSO + 2 * lr.L2()).path(X, y, max_size=5)
    fit = path.at(path.lambdas[-2:].mean())
    Z = sm.add_constant(X)
    l1, l2 = np.outer([fit.lam / 2, 1], np.arange(801) > 0)
    right = by_enumeration(Z.T @ Z, y @ Z, Z.T @ Z, l1, l2, np.r_[True, fit.coef != 0])
    assert_same_tests(fit.summary(sigma=1).to_frame(), right)


def test_clustered_errors_against_enumeration():
    X, y = draw(4, 90)
    clusters = np.arange(90) // 3
    fit = LASSO.fit(X, y, lam=14)
    Z = sm.add_constant(X)
    full = sm.OLS(y, Z).fit(cov_type="cluster", cov_kwds={"groups": clusters})
    widening = stats.t.ppf(0.975, 29) / stats.norm.ppf(0.975)
    variance = widening**2 * Z.T @ Z @ full.cov_params() @ Z.T @ Z
    l1 = np.r_[0, np.full(6, 7.0)]
    right = by_enumeration(Z.T @ Z, y @ Z, variance, l1, 0 * l1, np.r_[True, fit.coef != 0])
    assert_same_tests(fit.summary(clusters=clusters).to_frame(), right)


@pytest.mark.parametrize("size", [3.001, 9.0, 30.0, 35.0])
def test_far_tails(size):
    """One column is selected where its coefficient is beyond the threshold, on either side."""
    threshold = 3.0 if size < 10 else 29.0
    fit = LASSO.fit([[1.0], [0.0]], [size, 0.0], lam=2 * threshold, fit_intercept=False)
    ((p_value, lower, upper),) = fit.summary(sigma=1).to_frame()[TESTS].to_numpy()
    assert np.log(p_value) == pytest.approx(special.log_ndtr(-size) - special.log_ndtr(-threshold))
    for mean, tail in [(lower, 0.025), (upper, 0.975)]:
        total = np.logaddexp(
            special.log_ndtr(mean - threshold), special.log_ndtr(-mean - threshold)
        )
        assert np.exp(special.log_ndtr(mean - size) - total) == pytest.approx(tail)


def test_an_interval_that_is_unbounded_says_so():
    fit = LASSO.fit([[1.0], [0.0]], [3 + 1e-9, 0.0], lam=6, fit_intercept=False)
    summary = fit.summary(sigma=1)
    assert summary.to_frame()[TESTS].to_numpy().tolist() == [[1.0, -np.inf, np.inf]]
    assert "of x0 is unbounded" in repr(summary)
    summary.plot(Figure().subplots()).figure.draw_without_rendering()


def test_a_knot_is_no_evidence_and_a_refit_has_the_same_intervals():
    X, y = draw(5, 60)
    fit = (LASSO + 3 * lr.L2()).path(X, y).select("bic")
    table = fit.summary(errors="robust").to_frame()
    assert np.all((table["lower"] < table["refit"]) & (table["refit"] < table["upper"]))
    for refit in (fit.refit(), fit.refit(X, y)):
        np.testing.assert_allclose(refit.summary(errors="robust").to_frame()[TESTS], table[TESTS])
    lasso = LASSO.fit(X, y, lam=20)
    blocks = LASSO.fit(da.from_array(X, chunks=(20, 6)), y, lam=20)
    tables = [each.summary().to_frame()[TESTS] for each in (lasso, blocks)]
    np.testing.assert_allclose(*tables, rtol=1e-6)


def simulate(loss, respond, truth, value, draws, n=60):
    """For the selected columns, where those include the strong ones: are they covered?"""
    rows = []
    for seed in range(draws):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((n, len(truth)))
        fit = (loss + value * L1()).fit(X, respond(rng, X @ truth))
        if fit.coef[truth != 0].all():
            table = fit.summary().to_frame()[-len(fit.selected) :]
            rows.append(table.assign(truth=truth[fit.selected]))
    table = pd.concat(rows)
    table["covers"] = (table["lower"] <= table["truth"]) & (table["truth"] <= table["upper"])
    table["ordinary"] = (table["refit"] - table["truth"]).abs() <= 1.96 * table["std_error"]
    return table[table["truth"] == 0], table[table["truth"] != 0]


def survival(rng, f):
    time, end = rng.exponential(np.exp(-f)), rng.exponential(3, len(f))
    return np.c_[np.minimum(time, end), time < end]


MODELS = [
    pytest.param(Squared(), lambda rng, f: f + rng.standard_normal(len(f)), 22, 60, id="Squared"),
    pytest.param(
        Logistic(),
        lambda rng, f: rng.logistic(f) > 0,
        9,
        200,
        id="Logistic",
        marks=pytest.mark.long,
    ),
    pytest.param(
        lr.Poisson(),
        lambda rng, f: rng.poisson(np.exp(f)),
        18,
        100,
        id="Poisson",
        marks=pytest.mark.long,
    ),
    pytest.param(lr.Cox(), survival, 13, 120, id="Cox", marks=pytest.mark.long),
]


@pytest.mark.parametrize(("loss", "respond", "value", "n"), MODELS)
def test_coverage_and_uniform_p_values_where_ordinary_intervals_fail(loss, respond, value, n):
    truth = np.r_[0.7, -0.7, np.zeros(13)]
    null, strong = simulate(loss, respond, truth, value, 100, n)
    assert 0.9 < null["covers"].mean() < 0.99 and 0.9 < strong["covers"].mean() < 0.99
    assert stats.kstest(null["p_value"], "uniform").pvalue > 0.01
    assert null["ordinary"].mean() < 0.8


def test_what_has_no_conditional_intervals_says_why():
    X, y = draw(0)
    twins = (Squared() + ElasticNet(5, 1)).fit(np.c_[X, X[:, 0]], y)
    assert "linearly dependent" in repr(twins.summary())
    with pytest.raises(ValueError, match="linearly dependent"):
        twins.summary(sigma=1)
    with pytest.raises(ValueError, match="linearly dependent"):
        twins.refit(*map(np.flipud, (np.c_[X, X[:, 0]], y)))
    others = [
        Squared() + 9 * lr.GroupLasso([0, 0, 1, 1, 2, 2]),
        (Squared() + 9 * L1()).subject_to(lr.Bounds(0)),
        lr.Absolute() + L1(),
        Squared() + 9 * lr.Dantzig(),
        Squared() + L1() + 5 * lr.L0(),
    ]
    for fit in [*(each.fit(X, y) for each in others), lr.lar(X, y).at(9)]:
        assert "p_value" not in fit.summary().to_frame() and "refit(X, y)" in repr(fit.summary())
    with pytest.raises(ValueError, match="no use for it"):
        (Logistic() + L1()).fit(X, y > 0).summary(sigma=1)
    with pytest.raises(ValueError, match="take no sigma"):
        LASSO.fit(X, y, lam=9).summary(sigma=1, errors="robust")


def test_a_known_sigma_gives_normal_intervals():
    X, y = draw(0)
    table = Squared().fit(X, 50 * y).summary(sigma=40).to_frame()
    right = sm.OLS(50 * y, sm.add_constant(X)).fit(cov_type="fixed scale", cov_kwds={"scale": 1600})
    np.testing.assert_allclose(table[TESTS], np.c_[right.pvalues, right.conf_int()])


def test_an_unpenalized_column_is_called_biased():
    X, y = draw(0)
    shown = repr((Squared() + 20 * L1(weights={3: 0})).fit(X, y).summary())
    assert "(x3) is biased" in shown and "debiased(" in shown
    for fit in (LASSO.fit(X, y, lam=20), Squared().fit(X, y)):
        assert "biased" not in repr(fit.summary())


@pytest.mark.parametrize("name", ["Squared", "Logistic", "Cox"])
def test_a_refit_to_other_rows_has_ordinary_intervals(name):
    X, y = draw(6, 160)
    X = pd.DataFrame(X * 30 + 5).add_prefix("c")
    X["kind"] = np.where(y + np.resize([-2, 2], 160) > 0, "a", "b")
    y = {"Squared": y, "Logistic": y > 0, "Cox": np.c_[np.exp(-y), np.ones(160)]}[name]
    loss = getattr(lr, name)()
    fit = (loss + lam * lr.GroupLasso()).path(X[:60], y[:60], standardize=True, max_size=3)
    fit = fit.at(fit.lambdas[-1])
    used = [each.split("[")[0] for each in fit.selected]
    weight = 1.0 + np.arange(100) % 2
    ours = fit.refit(X[60:][used], y[60:], sample_weight=weight).summary().to_frame()
    right = loss.fit(X[60:][used], y[60:], sample_weight=weight).summary().to_frame()
    pd.testing.assert_frame_equal(ours, right, rtol=1e-4)


def test_a_refit_to_other_rows_keeps_ties_and_constraints():
    X, y = draw(7, 200)
    y = y + X[:, 2:].sum(axis=1)
    fit = (Squared() + 40 * L1().of(lr.Differences())).fit(X[:80], y[:80])
    levels, group = np.unique(fit.coef, return_inverse=True)
    merged = sm.add_constant(7 * X[80:] @ np.eye(len(levels))[group])
    right = sm.OLS(y[80:], merged).fit()
    table = fit.refit(7 * X[80:], y[80:]).summary().to_frame()[1:]
    assert len(levels) < 6
    np.testing.assert_allclose(table[["lower", "upper"]], right.conf_int()[1:][group], rtol=1e-6)
    limited = (Squared() + L1()).subject_to(lr.Bounds(upper=0.9), lr.Linear([[1] * 6], 3, 3))
    again = limited.fit(X[:80], y[:80]).refit(X[80:] / 9, y[80:])
    assert again.coef.max() <= 0.9 and again.coef.sum() == pytest.approx(3)
    with pytest.raises(ValueError, match="needs as many rows"):
        Squared().fit(X, y).refit(X[:5], y[:5])
    with pytest.raises(ValueError, match="column 0 is constant"):
        Squared().fit(X, y).refit(X * [0, 1, 1, 1, 1, 1], y)
