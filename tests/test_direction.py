"""The lasso along a direction in y, against fits at the moved targets."""

import numpy as np
import pytest
import scipy.sparse as sp

from lossreg import L1, L2, Squared, lam
from lossreg.solvers.homotopy.direction import along_directions


@pytest.mark.parametrize("form", [np.asarray, sp.csc_array])
@pytest.mark.parametrize("ridge", [0.0, 2.0])
@pytest.mark.parametrize(("n", "p"), [(30, 8), (12, 25), (10, 1), (8, 620)])
@pytest.mark.one_in(3)
def test_the_selection_changes_at_the_knots(n, p, ridge, form):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p))
    y = X[:, 0] + rng.standard_normal(n)
    objective = Squared() + lam * L1() + ridge * L2()
    weight = rng.uniform(0.5, 2, n)
    fit = objective.fit(form(X), y, lam=6, sample_weight=weight)
    problem = fit._problem
    theta = problem.from_user(fit.coef, fit.intercept)
    # The second direction moves one selected coefficient, and leaves every gradient as it is.
    directions = [10 * rng.standard_normal(n), -10 * X[:, 0]]
    found = along_directions(problem, 6, theta, [each / problem.fit_unit for each in directions])
    for direction, (knots, is_same) in zip(directions, found, strict=True):
        assert knots[0] == 0 and knots[-1] == 1 and not is_same.all()
        for low, high, same in zip(knots[:-1], knots[1:], is_same, strict=True):
            for t in [0.999 * low + 0.001 * high, 0.001 * low + 0.999 * high]:
                moved = objective.fit(X, y + t * direction, lam=6, sample_weight=weight)
                assert (moved.selected == fit.selected) == same
