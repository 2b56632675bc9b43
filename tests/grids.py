"""Checks of the coefficients that a path on a grid holds."""

import numpy as np


def assert_descent_proves(path, every=1):
    assert not path.exact and path._source == "descent"
    assert_grid_is_optimal(path, every)


def assert_grid_is_optimal(path, every=1, tol=1e-8):
    """The path's own coefficients are within ``tol`` of a lower bound.

    ``path.at`` would repair a wrong point, so it supplies only the bound.
    """
    problem = path._problem
    for k in range(0, len(path.lambdas), every):
        lam = path.lambdas[k]
        theta = problem.from_user(path.coefs[k], path.intercepts[k])
        value = problem.objective_unit * problem.value(theta, lam) + problem.constant
        rounding = problem.objective_unit * problem.rounding(theta)
        fit = path.at(lam)
        assert fit.status == "optimal"
        assert np.abs(value - fit.objective) <= tol * abs(fit.objective) + rounding


def assert_by_descent_alone(fit):
    assert fit.status == "optimal"
    assert [attempt.solver for attempt in fit.attempts] == ["descent"]
