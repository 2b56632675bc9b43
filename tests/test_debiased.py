"""The debiased lasso against its formula, unpenalized fits and DoubleML, and by simulation."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from matplotlib.figure import Figure
from scipy import stats
from statsmodels.stats.multitest import multipletests

import lossreg as lr
from lossreg import L1, Logistic, Squared, lam

LASSO = Squared() + lam * L1()


def confounded(seed, n, p, effect=1.0):
    """Column 0 is a treatment. The next four move both it and y."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    X[:, 0] += X[:, 1:5].sum(axis=1) / 2
    return rng, X, effect * X[:, 0] + X[:, 1:5].sum(axis=1) / 2


def draw(seed=0, n=90, p=6):
    rng, X, f = confounded(seed, n, p)
    return X * np.resize([1, 20, 0.1], p) + 3, f + rng.standard_normal(n)


@pytest.mark.parametrize(
    "storage", [np.asarray, pytest.param(sp.csr_array, marks=pytest.mark.long)]
)
def test_the_formula_with_weights_clusters_and_an_unpenalized_column(storage):
    X, y = draw(1, 90, 9)
    counts, weight, clusters = np.exp(y / 3).round(), 1.0 + np.arange(90) % 3, np.arange(90) // 2
    objective = lr.Poisson() + lam * L1(weights={8: 0})
    options = {"cv": 3, "sample_weight": weight, "offset": X[:, 2] / 9, "standardize": True}
    summary = objective.debiased(storage(X), counts, [1], clusters=clusters, level=0.9, **options)
    fit = objective.cv(X, counts, groups=clusters, **options).best
    mean = fit.predict(X, offset=X[:, 2] / 9)
    g, h = weight * (mean - counts), weight * mean
    others = np.delete(X, 1, axis=1)
    inner = (Squared() + lam * L1(weights={7: 0})).cv(
        others, X[:, 1], cv=3, groups=clusters, sample_weight=h, standardize=True
    )
    z = X[:, 1] - inner.best.refit().predict(others)
    denominator = z @ (h * X[:, 1])
    coef = fit.coef[1] - z @ g / denominator
    error = np.linalg.norm(np.bincount(clusters, z * g)) / denominator
    (row,) = summary.to_frame().itertuples()
    right = coef, error, coef + stats.t.ppf(0.95, 44) * error, np.exp(coef)
    assert (row.coef, row.std_error, row.upper, row.ratio) == pytest.approx(right, rel=1e-4)
    assert row.term == "x1" and summary.cov[0, 0] == pytest.approx(row.std_error**2)


def test_in_the_limit_it_is_least_squares():
    X, y = draw()
    right = sm.OLS(y, sm.add_constant(X)).fit(cov_type="HC0")
    summary = Squared().debiased(X, y)
    table = summary.to_frame()
    assert list(table) == ["term", "coef", "std_error", "lower", "upper", "p_value", "adjusted_p"]
    np.testing.assert_allclose(table[["lower", "upper"]], right.conf_int()[1:])
    np.testing.assert_allclose(summary.cov, right.cov_params()[1:, 1:])
    np.testing.assert_allclose(
        table["adjusted_p"], multipletests(right.pvalues[1:], method="holm")[1]
    )
    nearly = LASSO.debiased(X, y, [0, 1], lam=1e-7, cv=3).to_frame()
    np.testing.assert_allclose(nearly["coef"], right.params[1:3], rtol=1e-6)
    assert len(summary.plot(Figure().subplots()).get_yticklabels()) == 6


@pytest.mark.parametrize(
    ("loss", "target"),
    [
        (Squared(), lambda y: np.c_[y, np.abs(y)]),
        (Logistic(), lambda y: y > 0),
        (lr.Gamma(), lambda y: np.exp(y / 3)),
        (lr.Multinomial(), lambda y: np.digitize(y, [-1, 1])),
        (lr.Cox(), lambda y: np.c_[np.exp(-y).round(1), np.arange(len(y)) % 4 > 0]),
    ],
    ids=["responses", "Logistic", "Gamma", "Multinomial", "Cox"],
)
def test_it_undoes_a_penalty_for_every_smooth_likelihood(loss, target):
    X, y = draw(2, 400, 5)
    y = target(y + np.random.default_rng(0).logistic(size=400))
    right = loss.fit(X, y).summary(errors="robust").to_frame().query("term == 'x1'")
    plain = loss.debiased(X, y, 1).to_frame()
    np.testing.assert_allclose(plain["coef"], right["coef"], rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose(plain["std_error"], right["std_error"], rtol=0.03)
    objective = loss + lam * L1()
    shrunken = objective.fit(X, y, lam=8, standardize=True).coef[1]
    table = objective.debiased(X, y, 1, lam=8, cv=3, standardize=True).to_frame()
    before = np.abs(shrunken - right["coef"].to_numpy()).max()
    after = np.abs(table["coef"] - right["coef"].to_numpy()).max()
    assert after < before / 2


def test_against_double_machine_learning():
    """DoubleML 0.11.4: DoubleMLPLR with LassoCV for both learners, 10 folds and 3 repetitions."""
    rng, X, f = confounded(0, 400, 60)
    table = LASSO.debiased(X, f + rng.standard_normal(400), 0).to_frame()
    coef, error = 0.9392, 0.0512
    assert abs(table["coef"][0] - coef) < error  # It cross-fits lassos, and refits none.
    # Its residuals are of held-out rows, and so larger than those of the fitted rows.
    assert 0.8 * error < table["std_error"][0] < error


@pytest.mark.long
def test_coverage_with_more_columns_than_rows_where_a_forced_column_fails():
    tables, naive = [], []
    for seed in range(50):
        rng, X, f = confounded(seed, 100, 120)
        y = f + rng.standard_normal(100)
        tables.append(LASSO.debiased(X, y, [0, 7, 8], cv=4).to_frame())
        forced = (Squared() + 60 * L1(weights={0: 0})).fit(X, y)
        naive.append(forced.coef[0])
    strong, null = (pd.concat(tables).query(f"term {sign} 'x0'") for sign in ("==", "!="))
    assert np.mean((strong["lower"] < 1) & (strong["upper"] > 1)) > 0.85
    assert 0.9 < np.mean((null["lower"] < 0) & (null["upper"] > 0)) < 0.995
    assert stats.kstest(null["p_value"], "uniform").pvalue > 0.01
    assert np.mean(np.abs(np.array(naive) - 1) < 1.96 * strong["std_error"]) < 0.5


def test_clusters_are_needed_where_rows_share_their_noise():
    covered = []
    clusters = np.arange(240) // 6
    for seed in range(30):
        rng, X, f = confounded(seed, 40, 6)
        X, y = X[clusters], (f + rng.standard_normal(40))[clusters] + rng.standard_normal(240) / 3
        for each in (clusters, None):
            table = LASSO.debiased(X, y, 0, lam=20, cv=2, clusters=each).to_frame()
            covered.append(table["lower"][0] < 1 < table["upper"][0])
    clustered, plain = np.mean(covered[::2]), np.mean(covered[1::2])
    assert clustered > 0.85 and plain < 0.7


def test_names_and_what_cannot_be_debiased():
    X, y = draw()
    table = pd.DataFrame(X).add_prefix("c").assign(kind=np.resize(["a", "b", "c"], 90))
    terms = LASSO.debiased(table, y, ["kind", "c0"], cv=3).to_frame()["term"]
    assert list(terms) == ["kind[b]", "kind[c]", "c0"]
    twins = np.c_[X[:, :3], 2 * X[:, 0], np.ones(90)]
    summary = LASSO.debiased(twins, y, cv=3)
    assert list(summary.to_frame()["coef"].isna()) == [True, False, False, True, True]
    assert "linear combination" in repr(summary)
    calls = {
        "Column 0 of X is constant, or a linear": lambda: LASSO.debiased(twins, y, 0, cv=3),
        "Unknown column 'age'": lambda: LASSO.debiased(table, y, "age"),
        "names no columns": lambda: LASSO.debiased(X, y, []),
        "fixes the coefficient": lambda: (Squared() + L1(weights={0: np.inf})).debiased(X, y, 0),
        "smooth likelihood": lambda: (lr.Absolute() + lam * L1()).debiased(X, y),
        "no lam": lambda: (Squared() + L1()).debiased(X, y, lam=1),
        "level must": lambda: LASSO.debiased(X, y, level=95),
        "Dask": lambda: LASSO.debiased(da.from_array(X), y),
    }
    for message, call in calls.items():
        with pytest.raises(ValueError, match=message):
            call()
