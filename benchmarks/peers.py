"""Peers in Python, each set to the same objective and grid. None is a dependency of lossreg."""

import warnings
from importlib.util import find_spec

import numpy as np
from scipy.special import ndtri

from benchmarks.contestant import Answer, Contestant, ladder
from lossreg.arrays import Table, Vector


def _between_knots(knots: Vector, coefs: Table, lambdas: Vector) -> Table:
    """Linear interpolation in decreasing knots; ``coefs`` has a column for each."""
    place = np.interp(-lambdas, -knots, np.arange(len(knots)))
    low = np.minimum(place.astype(int), max(len(knots) - 2, 0))
    start, end = coefs[:, low], coefs[:, np.minimum(low + 1, len(knots) - 1)]
    return (start + (place - low) * (end - start)).T


def _lars_path(X: Table, y: Vector, lambdas: Vector, tol: float) -> Answer:
    from sklearn.linear_model import lars_path

    alphas = lambdas / (2 * len(y))
    knots, _, coefs = lars_path(
        X, y - y.mean(), method="lasso", alpha_min=alphas[-1], max_iter=10**5
    )
    return Answer(_between_knots(knots, coefs, alphas), np.full(len(lambdas), y.mean()))


def _lasso_path(X: Table, y: Vector, lambdas: Vector, tol: float) -> Answer:
    from sklearn.linear_model import lasso_path

    alphas = lambdas / (2 * len(y))
    coefs = lasso_path(X, y - y.mean(), alphas=alphas, tol=tol, max_iter=10**6)[1]
    return Answer(coefs.T, np.full(len(lambdas), y.mean()))


def _celer(X: Table, y: Vector, lambdas: Vector, tol: float) -> Answer:
    from celer import celer_path

    alphas = lambdas / (2 * len(y))
    coefs = celer_path(X, y - y.mean(), "lasso", alphas=alphas, tol=tol, max_iter=1000)[1]
    return Answer(coefs.T, np.full(len(lambdas), y.mean()))


def _skglm(X: Table, y: Vector, lambdas: Vector, tol: float) -> Answer:
    from skglm.datafits import Huber
    from skglm.penalties import L1
    from skglm.solvers import AndersonCD
    from skglm.utils.jit_compilation import compiled_clone

    alphas = lambdas / (2 * len(y))
    loss, penalty = compiled_clone(Huber(1.0)), compiled_clone(L1(alphas[0]))
    with warnings.catch_warnings(action="ignore"):  # Its path needs the terms that it warns of.
        found = AndersonCD(tol=tol, max_iter=1000).path(X, y, loss, penalty, alphas)[1]
    return Answer(found[:-1].T, found[-1])


def _quantile_regressor(X: Table, y: Vector, lambdas: Vector, tol: float) -> Answer:
    from sklearn.linear_model import QuantileRegressor

    fits = [QuantileRegressor(alpha=lam / (2 * len(y))).fit(X, y) for lam in lambdas]
    return Answer(np.array([fit.coef_ for fit in fits]), np.array([fit.intercept_ for fit in fits]))


def _pyprimal(X: Table, y: Vector, lambdas: Vector, tol: float) -> Answer:
    from pyprimal import dantzig_solver

    found = dantzig_solver(
        X, y - y.mean(), max_it=20 * X.shape[1], lambda_threshold=lambdas[-1] / 2
    )
    coefs = _between_knots(found.lambda_, found.beta, lambdas / 2)
    return Answer(coefs, np.full(len(lambdas), y.mean()))


def _warm_highs(X: Table, y: Vector, lambdas: Vector, tol: float) -> Answer:
    import cvxpy as cp

    coef, intercept, lam = cp.Variable(X.shape[1]), cp.Variable(), cp.Parameter(nonneg=True)
    shortfall = cp.Variable(len(y), nonneg=True)
    margins = (y[:, None] * X) @ coef + y * intercept
    objective = cp.Minimize(cp.sum(shortfall) + lam * cp.norm1(coef))
    problem, rows = cp.Problem(objective, [margins + shortfall >= 1]), []
    for lam.value in lambdas:
        problem.solve(solver="HIGHS", warm_start=True)
        rows.append(np.append(coef.value, intercept.value))
    return Answer(np.array(rows)[:, :-1], np.array(rows)[:, -1])


def _svc(X: Table, y: Vector, lambdas: Vector, tol: float) -> Answer:
    from sklearn.svm import SVC

    fits = [SVC(kernel="linear", C=1 / (2 * lam), tol=tol).fit(X, y) for lam in lambdas]
    return Answer(
        np.vstack([fit.coef_ for fit in fits]), np.hstack([fit.intercept_ for fit in fits])
    )


def _linear_svc(X: Table, y: Vector, lambdas: Vector, tol: float) -> Answer:
    from sklearn.svm import LinearSVC

    options = {"loss": "hinge", "fit_intercept": False, "max_iter": 10**8, "random_state": 0}
    fits = [LinearSVC(C=1 / (2 * lam), tol=tol, **options).fit(X, y) for lam in lambdas]
    return Answer(np.vstack([fit.coef_ for fit in fits]), np.zeros(len(lambdas)))


LARS_PATH = Contestant("lars_path", _lars_path)
LASSO_PATH = Contestant("lasso_path", _lasso_path, ladder(2, 10))
CELER = Contestant("celer", _celer, ladder(2, 10), lambda: bool(find_spec("celer")))
SKGLM = Contestant("skglm", _skglm, ladder(2, 8), lambda: bool(find_spec("skglm")))
QUANTILE_REGRESSOR = Contestant("QuantileRegressor", _quantile_regressor)
PYPRIMAL = Contestant("pyprimal", _pyprimal, is_installed=lambda: bool(find_spec("pyprimal")))
WARM_HIGHS = Contestant("CVXPY on HIGHS", _warm_highs)
SVC = Contestant("SVC", _svc, ladder(4, 6))
LINEAR_SVC = Contestant("LinearSVC", _linear_svc, ladder(2, 8))


def _sortedl1(X: Table, y: Vector, lambdas: Vector, tol: float) -> Answer:
    from sortedl1 import Slope

    model = Slope(lam=slope_sequence(X.shape[1]), tol=tol)
    coefs, intercepts, *_ = model.path(X, y, alphas=lambdas / (2 * len(y)))
    return Answer(coefs[:, 0].T, intercepts[0])


def slope_sequence(p: int) -> Vector:
    return -ndtri(0.1 * np.arange(1, p + 1) / (2 * p))


SORTEDL1 = Contestant("sortedl1", _sortedl1, ladder(3, 9), lambda: bool(find_spec("sortedl1")))
