from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from formulas import noisy_data
from sklearn.linear_model import lars_path

from lossreg import L1, Absolute, Bounds, Linear, Squared, lam
from lossreg.solvers.conic import solver

X, Y = noisy_data(0)
LASSO = Squared() + lam * L1()


@pytest.mark.parametrize("backend", ["auto", "OSQP", "scs", "HIGHS"])
def test_all_three_forms_pass_a_right_answer(backend):
    path = LASSO.path(X, Y)
    check = path.cross_check(solver=backend)
    assert check.ok and check.max_objective_error < 1e-12 and check.max_coef_error < 1e-6
    assert len(check.to_frame()) == 2 * len(path.lambdas) - 1 and ": ok" in str(check)
    assert path.at(3).cross_check(solver=backend).ok
    assert LASSO.cross_check(X, Y, path.lambdas, path.coefs, path.intercepts, solver=backend).ok


def test_another_solvers_path_without_intercepts():
    alphas, _, coefs = lars_path(X - X.mean(axis=0), Y - Y.mean(), method="lasso")
    assert LASSO.cross_check(X, Y, 2 * len(Y) * alphas, coefs.T).ok
    assert (Squared().mean() / 2 + lam * L1()).cross_check(X, Y, lambdas=alphas, coefs=coefs.T).ok
    assert not LASSO.cross_check(X, Y, alphas, coefs.T).ok
    with pytest.raises(ValueError, match="one row for each"):
        LASSO.cross_check(X, Y, alphas, coefs)


def test_a_frame_of_coefficients_is_matched_by_name(diabetes):
    frame = LASSO.path(*diabetes).to_frame()
    assert LASSO.cross_check(*diabetes, frame["lam"], frame.iloc[:, ::-1], frame["intercept"]).ok


def test_a_damaged_path_fails():
    path = (Absolute() + lam * L1()).path(X, Y)
    coefs = path.coefs.copy()
    coefs[7] *= 1.01
    check = (Absolute() + lam * L1()).cross_check(X, Y, path.lambdas, coefs, path.intercepts)
    assert not check.ok and check.max_objective_error > 1e-6 and "not optimal" in str(check)
    assert np.flatnonzero(check.to_frame()["verdict"] != "agrees").tolist() == [7]
    fit = path.at(1)
    assert not replace(fit, intercept=fit.intercept + 0.1).cross_check().ok


def test_a_missing_knot_is_caught_between_the_others():
    path = LASSO.path(X, Y)
    vertices = path._curve.vertices.take(np.delete(np.arange(len(path.lambdas)), 1))
    damaged = replace(path, _curve=replace(path._curve, vertices=vertices))
    assert LASSO.cross_check(X, Y, damaged.lambdas, damaged.coefs, damaged.intercepts).ok
    assert not damaged.cross_check().ok


@pytest.mark.parametrize(
    "constraint", [Bounds(lower=0), Linear(np.eye(5), lower=0), lambda b: [b >= 0]]
)
def test_an_infeasible_path_fails(constraint):
    path = LASSO.path(X, Y)
    check = LASSO.subject_to(constraint).cross_check(
        X, Y, path.lambdas, path.coefs, path.intercepts
    )
    assert not check.ok and "infeasible" in str(check) and "backend is at fault" not in str(check)
    assert check.max_violation == pytest.approx(-path.coefs.min())


def test_another_minimizer_passes():
    path = LASSO.path(X[:, [0, 0, 1]], Y)
    swapped = path.coefs[:, [1, 0, 2]]
    check = LASSO.cross_check(X[:, [0, 0, 1]], Y, path.lambdas, swapped, path.intercepts)
    assert check.ok and check.max_coef_error > 0.01


def test_a_backend_that_fails_is_blamed(monkeypatch):
    def fail(*_, **__):
        raise cp.SolverError("It broke.")

    monkeypatch.setattr(cp.Problem, "solve", fail)
    check = LASSO.path(X, Y).cross_check(solver="SCS")
    assert (
        not check.ok and "backend is at fault" in str(check) and np.isnan(check.max_objective_error)
    )


def test_a_backend_that_falls_short_is_blamed(monkeypatch):
    monkeypatch.setattr(solver, "polish", lambda raw, clock: replace(raw, theta=raw.theta + 0.01))
    check = LASSO.fit(X, Y, lam=3).cross_check()
    assert not check.ok and "backend is at fault" in str(check) and "not optimal" not in str(check)


def test_a_native_solver_is_no_referee():
    with pytest.raises(ValueError, match="needs a CVXPY backend"):
        LASSO.path(X, Y).cross_check(solver="homotopy")
