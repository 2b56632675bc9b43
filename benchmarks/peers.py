"""Other solvers, each set to the same objective and grid. None is a dependency of lossreg."""

import shutil
import subprocess
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lossreg.arrays import Table, Vector


class Answer(NamedTuple):
    coefs: Table
    intercepts: Vector
    seconds: float | None = None  # Set by a peer that runs in another process.


@dataclass(frozen=True)
class Peer:
    """``tolerances`` are tried from the loosest on, until the answer is accurate enough."""

    name: str
    solve: Callable[[Table, Vector, Vector, float], Answer]
    tolerances: tuple[float, ...] = (0.0,)
    is_installed: Callable[[], bool] = lambda: True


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


def _quantreg(X: Table, y: Vector, lambdas: Vector, tol: float) -> Answer:
    with tempfile.TemporaryDirectory() as folder:
        given, found = Path(folder, "given"), Path(folder, "found")
        np.concatenate([[*X.shape, len(lambdas), tol], X.ravel("F"), y, lambdas]).tofile(given)
        script = Path(__file__).with_name("quantreg.R")
        subprocess.run(["Rscript", script, given, found], check=True)
        numbers = np.fromfile(found)
    table = numbers[1:].reshape(len(lambdas), -1)
    return Answer(table[:, 1:], table[:, 0], numbers[0])


def _has_quantreg() -> bool:
    command = ["Rscript", "-e", "library(quantreg)"]
    return (
        bool(shutil.which("Rscript"))
        and not subprocess.run(command, capture_output=True).returncode
    )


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


_LADDER = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8)
LARS_PATH = Peer("lars_path", _lars_path)
SKGLM = Peer("skglm", _skglm, _LADDER, lambda: bool(find_spec("skglm")))
QUANTILE_REGRESSOR = Peer("QuantileRegressor", _quantile_regressor)
QUANTREG = Peer("quantreg", _quantreg, _LADDER, _has_quantreg)
PYPRIMAL = Peer("pyprimal", _pyprimal, is_installed=lambda: bool(find_spec("pyprimal")))
WARM_HIGHS = Peer("CVXPY on HIGHS", _warm_highs)
SVC = Peer("SVC", _svc, (1e-4, 1e-5, 1e-6))
