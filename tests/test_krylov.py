"""Sparse ridge from one Krylov space, against the closed form."""

import numpy as np
import pytest

import lossreg as lr
from benchmarks.workloads import Workload
from lossreg import L1, L2, lam
from lossreg.solvers.descent import krylov


@pytest.mark.parametrize("shape", [(60, 200), (200, 40)])
@pytest.mark.parametrize(("steps", "source"), [(2000, "krylov"), (6, "krylov and descent")])
@pytest.mark.parametrize("intercept", [True, False])
def test_a_grid_is_the_closed_form(shape, steps, source, intercept, monkeypatch):
    """With too few steps for the small values of lam, descent must take over."""
    monkeypatch.setattr(krylov, "_MOST_STEPS", steps)
    X, y = Workload(*shape, 0, 5, 0, density=0.1).draw(0)
    objective = lr.Squared() + lam * L2(weights=np.minimum(np.arange(shape[1]) // 2, 3))
    options = {"sample_weight": 1 + np.arange(shape[0]) % 3, "fit_intercept": intercept}
    lambdas = np.geomspace(1e7, 1e-1, 40)
    found = objective.path(X, y, lambdas=lambdas, solver="krylov", **options)
    right = objective.path(X.toarray(), y, lambdas=lambdas, solver="homotopy", **options)
    np.testing.assert_allclose(found.coefs, right.coefs, atol=1e-5 * np.abs(right.coefs).max())
    assert found._source == source


def test_one_fit_and_the_refusals():
    X, y = Workload(60, 200, 0, 5, 0, density=0.1).draw(0)
    ridge = lr.Squared() + lam * L2()
    fit = ridge.fit(X, y, lam=3, solver="krylov")
    assert (fit.solver, fit.status) == ("krylov", "optimal")
    np.testing.assert_allclose(fit.coef, ridge.fit(X.toarray(), y, lam=3).coef, atol=1e-6)
    with pytest.raises(ValueError, match="X is not sparse"):
        ridge.fit(X.toarray(), y, lam=3, solver="krylov")
    with pytest.raises(ValueError, match=r"it is not Squared\(\) \+ lam \* L2\(\)"):
        (lr.Squared() + lam * L1()).fit(X, y, lam=3, solver="krylov")
