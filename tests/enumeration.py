"""The best subset by trying every one, each solved by a program written by hand."""

import warnings
from functools import cache
from itertools import combinations

import cvxpy as cp
import numpy as np
from by_hand import LOSS_FORMS
from formulas import LOSSES, POISSON, SQUARED

# With its usual longer steps, CLARABEL stalls on some exponential cones.
OPTIONS = {"tol_gap_abs": 1e-9, "tol_gap_rel": 1e-9, "max_step_fraction": 0.9}


def subsets_of(p, most=None):
    return [
        s for size in range(1 + (p if most is None else most)) for s in combinations(range(p), size)
    ]


def least_losses(loss, X, y, subsets, weight=None):
    """The loss alone. Columns are standardized, and a regression's target is first made small."""
    n, p = X.shape
    Z = np.column_stack([(X - X.mean(axis=0)) / X.std(axis=0), np.ones(n)])
    weight = np.ones(n) if weight is None else weight
    is_residual = not loss.classification and loss != POISSON
    coef, used, target = cp.Variable(p + 1), cp.Parameter(p + 1), cp.Parameter(n)
    rows = LOSS_FORMS[loss](target if is_residual else y, Z @ coef)
    program = cp.Problem(cp.Minimize(weight @ rows), [cp.multiply(1 - used, coef) == 0])
    values = []
    for subset in subsets:
        used.value, start = np.isin(np.arange(p + 1), [*subset, p]) * 1.0, np.zeros(n)
        if is_residual:
            columns, root = Z[:, [*subset, p]], np.sqrt(weight)
            start = columns @ np.linalg.lstsq(root[:, None] * columns, root * y, rcond=1e-10)[0]
            target.value = y - start
        if loss != SQUARED:
            with warnings.catch_warnings(action="ignore"):  # A poor point can only fail a test.
                program.solve(solver="CLARABEL", **OPTIONS)
            start = start + Z @ (used.value * coef.value)
        values.append(weight @ LOSSES[loss](y, start))
    return np.array(values)


@cache
def spread_out(loss, seed, p, duplicates):
    """Data whose true coefficients run from 1e-3 to 1e4, with every subset's loss."""
    rng = np.random.default_rng([seed, p])
    Z = rng.standard_normal((60, p)) + 0.6 * rng.standard_normal((60, 1))
    coef = np.append([1e4, 1e-3, 30.0, -0.5], np.zeros(p - 4))
    if loss.classification or loss == POISSON:
        X, f = Z / np.where(coef == 0, 1.0, np.abs(coef)), 0.4 * Z @ np.sign(coef)
        y = np.sign(f + rng.logistic(size=60)) if loss.classification else rng.poisson(np.exp(f))
    else:
        X = Z * np.where(coef == 1e-3, 300.0, 1.0)
        y = X @ coef + 0.5 * rng.standard_normal(60)
    if duplicates:
        X[:, -2:] = X[:, [2, 3]] * [1.0, -2.20462]
    subsets = subsets_of(p)
    return X, y * 1.0, np.array([len(s) for s in subsets]), least_losses(loss, X, y, subsets)
