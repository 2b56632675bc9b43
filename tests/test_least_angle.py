import numpy as np
import pytest
import scipy.sparse as sp
from formulas import noisy_data
from hard_cases import cases

from lossreg import L1, Squared, lam, lar, stagewise


def correlations(X, y, path):
    return 2 * (y - path.intercepts[:, None] - path.coefs @ X.T) @ (X - X.mean(axis=0))


def test_all_three_coincide_on_an_orthogonal_design():
    rng = np.random.default_rng(0)
    X, y = (
        np.linalg.qr(np.column_stack([np.ones(20), rng.standard_normal((20, 6))]))[0][:, 1:],
        rng.standard_normal(20),
    )
    lasso = (Squared() + lam * L1()).path(X, y)
    np.testing.assert_allclose(lasso.lambdas, [*sorted(2 * abs(y @ X), reverse=True), 0])
    for path in [lar(X, y), stagewise(X, y)]:
        np.testing.assert_allclose(path.lambdas, lasso.lambdas)
        np.testing.assert_allclose(path.coefs, lasso.coefs, atol=1e-13)


@pytest.mark.parametrize("trace", [lar, stagewise])
def test_the_defining_properties_hold_on_hard_cases(trace, hard_seed):
    for name, X, y in cases(hard_seed):
        path = trace(X, y)
        pulls, moves = correlations(X, y, path), np.diff(path.coefs, axis=0)
        noise = 1e-9 * np.linalg.norm(X - X.mean(axis=0), axis=0) * np.linalg.norm(y)
        assert path.exact and path.lambdas[-1] == 0, name
        assert np.all(np.abs(pulls) <= path.lambdas[:, None] + noise), name
        for end in [
            slice(None, -1),
            slice(1, None),
        ]:  # A moving column is among the most correlated.
            along = np.sign(moves) * pulls[end] if trace is stagewise else np.abs(pulls[end])
            assert np.all((along >= path.lambdas[end, None] - noise) | (moves == 0)), name
        assert trace is stagewise or all(e.kind == "enters" for e in path.events if e.lam > 0)


def test_rounding_does_not_move_a_stagewise_coefficient_that_stands_still():
    test_the_defining_properties_hold_on_hard_cases(stagewise, 17)


@pytest.mark.parametrize(
    "trace", [lar, stagewise, lambda *data, **options: stagewise(*data, 0.01, **options)]
)
def test_the_data_arguments(trace):
    X, y = noisy_data(0)
    X, counts = X * (np.quantile(X, 0.6, axis=0) < X), np.arange(30) % 3
    A, b = np.repeat(X, counts, axis=0), np.repeat(y, counts)
    path, plain = (
        trace(sp.csr_array(X), y, sample_weight=counts, standardize=True),
        trace(A / A.std(axis=0), b),
    )
    np.testing.assert_allclose(path.lambdas, plain.lambdas)
    np.testing.assert_allclose(path.coefs * A.std(axis=0), plain.coefs, atol=1e-10)
    np.testing.assert_allclose(path.intercepts, plain.intercepts)


def test_wide_data_are_screened():
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((25, 900)), rng.standard_normal(25)
    for path in [lar(X, y), stagewise(X, y)]:
        np.testing.assert_allclose(
            np.abs(correlations(X, y, path)).max(axis=1), path.lambdas, atol=1e-8
        )
        assert path.lambdas[-1] == 0


def test_finite_steps(diabetes):
    X, y = diabetes[0].to_numpy(), diabetes[1].to_numpy()
    path = stagewise(X, y, step=0.5)
    pulls, moves = correlations(X, y, path), np.diff(path.coefs, axis=0)
    assert not path.exact and np.allclose(np.abs(moves).sum(axis=1), 0.5)
    assert np.array_equal(np.abs(moves).argmax(axis=1), np.abs(pulls[:-1]).argmax(axis=1))
    np.testing.assert_allclose(
        path.lambdas, np.minimum.accumulate(np.abs(pulls).max(axis=1)), atol=1e-8
    )
    assert np.abs(pulls[-1]).max() <= 0.5 < np.abs(pulls[-2]).max()  # The columns have length 1.
    first = np.argmax(path.lambdas <= 50)
    np.testing.assert_array_equal(path.at(50).coef, path.coefs[first])
    np.testing.assert_allclose(path.coefs[first], stagewise(X, y).coefs_at([50])[0], atol=3)
    assert np.abs(path.at(norm=1000).coef).sum() == pytest.approx(1000)
    with pytest.raises(ValueError, match="step=None"):
        stagewise(X, y, step=1e-9)


def test_a_procedure_claims_no_proof(diabetes):
    path = lar(*diabetes)
    fit = path.at(1)
    assert (fit.gap, fit.status) == (None, "unverified") and fit.refit().status == "optimal"
    assert fit.objective == pytest.approx(np.sum((diabetes[1] - fit.predict(diabetes[0])) ** 2))
    with pytest.raises(ValueError, match="minimizes no objective"):
        path.cross_check()
