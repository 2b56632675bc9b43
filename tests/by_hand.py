"""The documented objectives as CVXPY programs, written out with no help from the library."""

import warnings

import cvxpy as cp
import numpy as np
from formulas import LOSSES, pairs_of

_LOSS_FORMS = [
    lambda y, f: cp.square(y - f),
    lambda y, f: cp.abs(y - f),
    lambda y, f: cp.huber(y - f, 0.7),
    lambda y, f: 0.3 * cp.pos(y - f) + 0.7 * cp.neg(y - f),
    lambda y, f: cp.exp(f) - cp.multiply(y, f),
    lambda y, f: cp.pos(1 - cp.multiply(y, f)),
    lambda y, f: cp.square(cp.pos(1 - cp.multiply(y, f))),
    lambda y, f: cp.exp(-cp.multiply(y, f)),
    lambda y, f: cp.logistic(-2 * cp.multiply(y, f)),
    lambda y, f: cp.logistic(-cp.multiply(y, f)),
]
LOSS_FORMS = dict(zip(LOSSES, _LOSS_FORMS, strict=True))


def _group_lasso(coef, w):
    members = [np.flatnonzero(pairs_of(len(w)) == g) for g in range((len(w) + 1) // 2)]
    return sum(w[group[0]] * np.sqrt(len(group)) * cp.norm(coef[group]) for group in members)


PENALTY_FORMS = {
    "L1": lambda coef, w: w @ cp.abs(coef),
    "L2": lambda coef, w: w @ cp.square(coef),
    "Linf": lambda coef, w: cp.max(cp.abs(cp.multiply(w, coef))),
    "ElasticNet": lambda coef, w: w @ (0.6 * cp.abs(coef) + 0.3 * cp.square(coef)),
    "GroupLasso": _group_lasso,
}


def minimize(loss, X, y, penalty, constraints=lambda coef: [], weight=None, fit_intercept=True):
    """The coefficients and the intercept. ``penalty`` is a function of the coefficients."""
    coef, intercept = cp.Variable(X.shape[1]), cp.Variable()
    rows = LOSS_FORMS[loss](y, X @ coef + intercept)
    objective = (cp.sum(rows) if weight is None else weight @ rows) + penalty(coef)
    fixed = [] if fit_intercept else [intercept == 0]
    problem = cp.Problem(cp.Minimize(objective), [*constraints(coef), *fixed])
    for step in [0.99, 0.9]:  # Shorter steps get it through exponential cones where it stalls.
        with warnings.catch_warnings(action="ignore"):
            problem.solve(solver="CLARABEL", max_step_fraction=step)
        if problem.status == "optimal":
            break
    assert problem.status == "optimal"
    return coef.value, float(intercept.value)
