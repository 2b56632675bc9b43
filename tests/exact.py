"""Every pair with an exact path, and a check of such a path that does not trust the engine."""

import warnings
from dataclasses import dataclass, field

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from by_hand import LOSS_FORMS, PENALTY_FORMS
from formulas import KINKED, PENALTIES, PIECEWISE, SQUARED, loss_value, target_for

import lossreg as lr

GAP = 1e-7
PAIRS = [
    *((loss, penalty) for loss in PIECEWISE for penalty in ["L1", "L1 + L2", "Linf"]),
    *((loss, "L2") for loss in [SQUARED, *KINKED]),
    (SQUARED, "Dantzig"),
]
RIDGE = 0.3


@dataclass
class Case:
    loss: lr.Loss
    penalty: str
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None = None
    bounds: tuple | None = None
    sparse: bool = False
    data: dict = field(default_factory=dict)

    def __post_init__(self):
        self.y = target_for(self.loss, self.y)
        self.w = np.ones(self.X.shape[1]) if self.weights is None else self.weights
        self.name = self.penalty.split()[0]
        self.term = (
            lr.Dantzig(weights=self.w)
            if self.name == "Dantzig"
            else PENALTIES[self.name][0](self.w)
        )
        self.objective = self.loss + lr.lam * self.term
        if "+" in self.penalty:
            self.objective += RIDGE * lr.L2()
        if self.bounds:
            self.objective = self.objective.subject_to(lr.Bounds(*self.bounds))

    def path(self, **options):
        X = sp.csc_array(self.X) if self.sparse else self.X
        return self.objective.path(X, self.y, solver="homotopy", **self.data, **options)

    def value(self, lam, coef, intercept):
        if self.name == "Dantzig":
            return self.w @ np.abs(coef)
        loss = loss_value(
            self.loss, self.X, self.y, coef, intercept, self.data.get("sample_weight")
        )
        ridge = RIDGE * coef @ coef if "+" in self.penalty else 0.0
        return loss + ridge + lam * PENALTIES[self.name][1](coef, self.w)

    def rounding(self, lam, coef, intercept):
        """What an error of a few units in the last place of the fit does to the objective."""
        error = 1e-14 * (np.abs(self.X) @ np.abs(coef) + abs(intercept) + np.abs(self.y)).max()
        if self.name == "Dantzig":
            used = (coef != 0) & self.X.any(axis=0)
            return error * np.sum(self.w[used] / np.abs(self.X[:, used]).max(axis=0))
        here = self.value(lam, coef, intercept)
        rows = np.arange(len(self.y)) % 2 * 2 - 1
        moved = [
            self.value(lam, coef, intercept + error * way)
            for way in (1, -1, rows, -rows, np.sign(self.y - intercept - self.X @ coef) * -1)
        ]
        return max(moved) - here + len(self.y) * (100 * error) ** 2

    def rival(self, lam):
        """The value of a feasible point from a CVXPY program that the library has no part in.

        It is an upper bound on the optimum, however inaccurate the backend is. The program is
        written on standardized columns. Where even so the backend fails, the bound is infinite.
        """
        weight = self.data.get("sample_weight", np.ones(len(self.y)))
        has_intercept = self.data.get("fit_intercept", True)
        centre = np.average(self.X, axis=0, weights=weight) * has_intercept
        X = self.X - centre
        spread = np.where(X.any(axis=0), np.abs(X).max(axis=0), 1.0)
        theta, shift = cp.Variable(X.shape[1]), cp.Variable()
        coef, f = theta / spread, (X / spread) @ theta + shift * has_intercept
        lower, upper = (np.full(len(spread), side) for side in self.bounds or (-np.inf, np.inf))
        low, high = np.isfinite(lower), np.isfinite(upper)
        region = [coef[low] >= lower[low]] * low.any().item()
        region += [coef[high] <= upper[high]] * high.any().item()
        if self.name == "Dantzig":
            objective, u = self.w @ cp.abs(coef), 2 * cp.multiply(weight, self.y - f)
            region.append(cp.abs(u @ (X / spread)) <= (1 - GAP) * lam * self.w / spread)
            region += [cp.sum(u) == 0] * has_intercept
        else:
            objective = weight @ LOSS_FORMS[self.loss](self.y, f)
            objective += lam * PENALTY_FORMS[self.name](coef, self.w)
            objective += RIDGE * ("+" in self.penalty) * cp.sum_squares(coef)
        try:
            with warnings.catch_warnings(action="ignore"):
                cp.Problem(cp.Minimize(objective), region).solve(solver="CLARABEL")
        except cp.SolverError:
            return np.inf
        if theta.value is None:
            return np.inf
        coef = np.clip(coef.value, lower, upper)
        intercept = has_intercept * (shift.value - centre @ coef)
        if not self.is_feasible(lam, coef, intercept, allowance=0.0):
            return np.inf
        return self.value(lam, coef, intercept) + self.rounding(lam, coef, intercept)

    def is_feasible(self, lam, coef, intercept, allowance=1.0):
        """``allowance`` multiplies the tolerance of the Dantzig selector's constraints."""
        if self.bounds and not np.all((coef >= self.bounds[0]) & (coef <= self.bounds[1])):
            return False
        if self.name != "Dantzig":
            return True
        weight = self.data.get("sample_weight", np.ones(len(self.y)))
        X, residual = self.X, self.y - intercept - self.X @ coef
        noise = 1e-13 * weight * (np.abs(X) @ np.abs(coef) + abs(intercept) + np.abs(self.y))
        if self.data.get("fit_intercept", True):
            if not abs(weight @ residual) <= 10 * noise.sum():
                return False
            X = X - np.average(X, axis=0, weights=weight)
        tolerance = GAP * lam * self.w + 20 * noise @ (np.abs(X) + 1e-3 * np.abs(self.X))
        return np.all(np.abs(2 * (weight * residual) @ X) <= lam * self.w + allowance * tolerance)


def points_of(case, path):
    """Every knot, the middle of every edge, and a point above the first knot."""
    lambdas, coefs, intercepts = path.lambdas, path.coefs, path.intercepts
    yield from zip(lambdas, coefs, intercepts, strict=True)
    if case.name != "L2":
        yield 3 * lambdas[0] + 1, coefs[0], intercepts[0]
    if case.name == "L2" and case.loss == SQUARED:
        return
    for k in range(len(lambdas) - 1):
        high, low = lambdas[k : k + 2]
        middle = 2 * high * low / (high + low) if case.name == "L2" and low else (high + low) / 2
        yield middle, coefs[k : k + 2].mean(axis=0), intercepts[k : k + 2].mean()


def assert_optimal(case, path, unless_warned=(), with_rival=True):
    """The stored coefficients, valued by the written-out formulas, against two references.

    The library's dual bound is the reference at every point, and an independent rival at one.
    ``unless_warned`` is a list that records warnings. If a point's proof adds to it, the point
    must instead be as good as the rival and as the library's own fresh solution.
    """
    assert path.exact
    assert np.all(np.isfinite(path.lambdas)) and np.all(np.diff(path.lambdas) <= 0)
    points, references = list(points_of(case, path)), {}
    for lam, coef, intercept in points:
        if lam not in references:
            count, fit = len(unless_warned), path.at(lam)
            is_proven = len(unless_warned) == count
            references[lam] = fit.objective - fit.gap * is_proven
            if len(fit.attempts) > 1 and case.name == "Dantzig":
                # Another solver's point may owe a lower value to the tolerance of the constraints.
                references[lam] = min(case.rival(lam), (1 + 10 * GAP) * fit.objective)
            if not is_proven or (with_rival and lam == points[len(points) // 4][0]):
                references[lam] = min(references[lam], case.rival(lam))
        assert case.is_feasible(lam, coef, intercept)
        value = case.value(lam, coef, intercept)
        excess = value - references[lam] - GAP * value
        assert np.isfinite(references[lam])
        assert excess <= 0 or excess <= case.rounding(lam, coef, intercept), (lam, value, excess)


def stored_fit(path, k):
    """The fit at the path's k-th point. ``at`` could repair a wrong point, so it must not have."""
    fit = path.at(path.lambdas[k])
    np.testing.assert_allclose(fit.coef, path.coefs[k], rtol=1e-12, atol=1e-300)
    return fit


def with_options(loss, penalty, X, y, rng):
    """A case with a random mix of weights, bounds, no intercept and sparse storage."""
    n, p = X.shape
    case = Case(loss, penalty, X, y)
    data, weights, bounds = {}, None, None
    if rng.random() < 0.5:
        data["sample_weight"] = rng.choice([0.5, 1.0, 3.0], n)
    if rng.random() < 0.3:
        data["fit_intercept"] = False
    if rng.random() < 0.5:
        weights = rng.choice([0.0, 0.5, 1.0, 2.0], p, p=[0.1, 0.3, 0.3, 0.3])
    if rng.random() < 0.5:
        size = np.abs(case.y).mean() / np.maximum(
            X.std(axis=0), 1e-3 * np.abs(X).max(axis=0) + 1e-9
        )
        lower = rng.choice([-np.inf, -0.3, 0.0, 0.05], p, p=[0.35, 0.3, 0.3, 0.05])
        bounds = size * lower, size * rng.choice([0.2, 0.5, np.inf], p)
    return Case(loss, penalty, X, y, weights, bounds, rng.random() < 0.3, data)
