"""Optima from CVXPY programs that are written out directly, with no help from the library."""

import warnings

import cvxpy as cp
import numpy as np
import pytest


def optimum(
    X, loss, penalty=lambda coef: 0, constraints=lambda coef: [], intercept=True, outputs=()
):
    """``loss`` takes the fitted values. They are variables, so CVXPY infers no bounds for them."""
    coef, level = cp.Variable((X.shape[1], *outputs)), cp.Variable((1, *outputs))
    f = cp.Variable((X.shape[0], *outputs))
    ties = [f == X @ coef + intercept * np.ones((X.shape[0], 1)) @ level, *constraints(coef)]
    program = cp.Problem(cp.Minimize(cp.sum(loss(f)) + penalty(coef)), ties)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program.solve("CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10, accept_unknown=True)
        if program.status != cp.OPTIMAL:  # It stalls on some exponential cones.
            stalled = program.value
            program.solve("SCS", eps=1e-10)
            return program.value if program.status == cp.OPTIMAL else stalled
    # The point may be just outside a domain, where only the solver's own value is finite.
    return program.solution.opt_val if program.value == np.inf else program.value


def assert_proven(fit, expected):
    assert fit.status == "optimal"
    assert fit.objective == pytest.approx(expected, rel=1e-6, abs=1e-7)
    assert fit.objective - fit.gap <= expected + 1e-7 * (1 + abs(expected))
