"""The rows of the benchmark: an objective, a workload, and the peers that solve it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np

from benchmarks import outside, peers
from benchmarks.contestant import Answer, Contestant, ladder
from benchmarks.workloads import WORKLOADS
from lossreg import (
    L1,
    L2,
    Absolute,
    Cox,
    Dantzig,
    Differences,
    GroupLasso,
    Hinge,
    Huber,
    Linf,
    Logistic,
    Loss,
    Multinomial,
    Quantile,
    SortedL1,
    Squared,
    best_subset,
    lam,
)
from lossreg.arrays import Matrix, Table, Vector

Formula = Callable[[Table, Vector, Vector, Vector, float], float]  # Of X, y, f, coef and lam.

_GRID_SIZE = 100
_GRADIENT_SLACK = 1e-6


@dataclass(frozen=True)
class Row:
    """lossreg traces the whole exact path, and reads it at the grid."""

    objective: Any
    workload: str
    value: Formula
    peers: tuple[Contestant, ...]
    span: tuple[float, float] | None = None  # The range of lam, where no value is the largest.
    fit_intercept: bool = True

    @property
    def own(self) -> Contestant:
        return Contestant("lossreg", self._solve)

    @property
    def by_default(self) -> list[Contestant]:
        """lossreg at its default tolerance, where that is not what ``own`` runs at."""
        return [Contestant("default tol", self._solve, (1e-8,))] * (len(self.own.tolerances) > 1)

    def grid(self, X: Matrix, y: Vector) -> Vector:
        if self.span:
            return np.geomspace(*self.span, _GRID_SIZE)
        first = self.objective.path(X, y, max_size=0).lambdas[0]
        return np.geomspace(first, WORKLOADS[self.workload].floor * first, _GRID_SIZE)

    def bounds(self, X: Matrix, y: Vector, grid: Vector) -> Vector:
        """A proven lower bound on the optimum at each point."""
        path = self.result(X, y, grid)
        return np.array([fit.objective - fit.gap for fit in map(path.at, grid)])

    def result(self, X: Matrix, y: Vector, grid: Vector, tol: float = 1e-8) -> Any:
        return self.objective.path(
            X, y, lam_min=grid[-1], fit_intercept=self.fit_intercept, progress=False
        )

    def _solve(self, X: Matrix, y: Vector, grid: Vector, tol: float) -> Answer:
        path = self.result(X, y, grid)
        return Answer(path.coefs_at(grid), lambda: np.array([path.at(x).intercept for x in grid]))


class GridRow(Row):
    """lossreg solves at the grid alone, so it has a tolerance as its peers do."""

    @property
    def own(self) -> Contestant:
        return Contestant("lossreg", self._solve, ladder(2, 8))

    def result(self, X: Matrix, y: Vector, grid: Vector, tol: float = 1e-8) -> Any:
        return self.objective.path(X, y, lambdas=grid, tol=tol, progress=False)

    def _solve(self, X: Matrix, y: Vector, grid: Vector, tol: float) -> Answer:
        path = self.result(X, y, grid, tol)
        return Answer(path.coefs, path.intercepts)


class FitRow(GridRow):
    """One fit, at the first value of ``span``."""

    def grid(self, X: Matrix, y: Vector) -> Vector:
        assert self.span
        return np.array(self.span[:1], float)

    def bounds(self, X: Matrix, y: Vector, grid: Vector) -> Vector:
        fit = self.result(X, y, grid)
        return np.array([fit.objective - fit.gap])

    def result(self, X: Matrix, y: Vector, grid: Vector, tol: float = 1e-8) -> Any:
        return self.objective.fit(X, y, lam=grid[0], tol=tol, fit_intercept=self.fit_intercept)

    def _solve(self, X: Matrix, y: Vector, grid: Vector, tol: float) -> Answer:
        fit = self.result(X, y, grid, tol)
        return Answer(fit.coef[None], np.array([fit.intercept]))


class SubsetsRow(Row):
    """The grid holds every size of subset. The search is timed without the refits, as R's are."""

    def grid(self, X: Matrix, y: Vector) -> Vector:
        return np.arange(1.0, X.shape[1] + 1)

    def result(self, X: Matrix, y: Vector, grid: Vector, tol: float = 1e-8) -> Any:
        return best_subset(X, y)

    def bounds(self, X: Matrix, y: Vector, grid: Vector) -> Vector:
        fits = map(best_subset(X, y).at, grid.astype(int).tolist())
        return np.array([fit.objective - (fit.gap or 0.0) for fit in fits])

    def _solve(self, X: Matrix, y: Vector, grid: Vector, tol: float) -> Answer:
        subsets, sizes = best_subset(X, y), grid.astype(int).tolist()
        return Answer(
            lambda: np.array([subsets.at(size).coef for size in sizes]),
            lambda: np.array([subsets.at(size).intercept for size in sizes]),
        )


def _lasso(X: Table, y: Vector, f: Vector, coef: Vector, lam: float) -> float:
    return np.sum((y - f) ** 2) + lam * np.abs(coef).sum()


def _huber(X: Table, y: Vector, f: Vector, coef: Vector, lam: float) -> float:
    size = np.abs(y - f)
    return np.where(size <= 1, size**2, 2 * size - 1).sum() + lam * np.abs(coef).sum()


def _absolute(X: Table, y: Vector, f: Vector, coef: Vector, lam: float) -> float:
    return np.abs(y - f).sum() + lam * np.abs(coef).sum()


def _median(X: Table, y: Vector, f: Vector, coef: Vector, lam: float) -> float:
    return _absolute(X, y, f, coef, 2 * lam) / 2


def _dantzig(X: Table, y: Vector, f: Vector, coef: Vector, lam: float) -> float:
    feasible = np.abs(2 * (y - f) @ X).max() <= lam * (1 + _GRADIENT_SLACK)
    return np.abs(coef).sum() if feasible else np.inf


def _hinge_l1(X: Table, y: Vector, f: Vector, coef: Vector, lam: float) -> float:
    return np.maximum(1 - y * f, 0).sum() + lam * np.abs(coef).sum()


def _hinge_l2(X: Table, y: Vector, f: Vector, coef: Vector, lam: float) -> float:
    return np.maximum(1 - y * f, 0).sum() + lam * float(coef @ coef)


def _logistic(X: Table, y: Vector, f: Vector, coef: Vector, lam: float) -> float:
    return np.logaddexp(0, -y * f).sum() + lam * np.abs(coef).sum()


def _subset(X: Table, y: Vector, f: Vector, coef: Vector, size: float) -> float:
    return np.sum((y - f) ** 2) if np.count_nonzero(coef) <= size else np.inf


def _fused(X: Table, y: Vector, f: Vector, coef: Vector, lam: float) -> float:
    return np.sum((y - f) ** 2) + lam * np.abs(np.diff(coef)).sum()


def _slope(X: Table, y: Vector, f: Vector, coef: Vector, lam: float) -> float:
    return np.sum((y - f) ** 2) + lam * np.sort(np.abs(coef))[::-1] @ peers.slope_sequence(
        len(coef)
    )


def _linf(X: Table, y: Vector, f: Vector, coef: Vector, lam: float) -> float:
    return _logistic(X, y, f, coef, 0.0) + lam * np.abs(coef).max()


def _classes(X: Table, y: Vector, f: Table, coef: Table, lam: float) -> float:
    own = f[np.arange(len(y)), y.astype(int)]
    return np.sum(np.logaddexp.reduce(f, axis=1) - own) + lam * np.abs(coef).sum()


def _grouped(X: Table, y: Vector, f: Table, coef: Table, lam: float) -> float:
    lengths = np.sqrt(f.shape[1]) * np.linalg.norm(coef, axis=1)
    return _classes(X, y, f, coef, 0.0) + lam * lengths.sum()


def _cox(X: Table, y: Table, f: Vector, coef: Vector, lam: float) -> float:
    order = np.argsort(-y[:, 0])
    at_risk = np.logaddexp.accumulate(f[order])[
        np.searchsorted(-y[order, 0], -y[:, 0], "right") - 1
    ]
    return y[:, 1] @ (at_risk - f) + lam * np.abs(coef).sum()


def _restated(row: Row, formula: Any) -> Row:
    """The row with its loss as a formula, against the built-in loss."""
    loss = Loss.from_formula(formula, classification=row.objective._is_classifier())
    built_in = replace(row.own, name="built-in")
    return replace(row, objective=loss + lam * L1(), peers=(built_in,))


_LASSO, _LOGISTIC = Squared() + lam * L1(), Logistic() + lam * L1()
_MEDIAN, _SVM = Quantile(0.5) + lam * L1(), Hinge() + lam * L2()
_NETS = {
    task: (outside.adelie(task), outside.glmnet(task))
    for task in ("squared", "logistic", "grouped", "cox")
}
_WIDE_PEERS = (peers.LARS_PATH, peers.CELER, *_NETS["squared"])

ROWS = {
    "wide": Row(_LASSO, "wide", _lasso, _WIDE_PEERS),
    "correlated": Row(_LASSO, "correlated", _lasso, _WIDE_PEERS),
    "tall": Row(_LASSO, "tall", _lasso, (peers.LASSO_PATH, *_NETS["squared"])),
    "sparse": GridRow(_LASSO, "sparse", _lasso, _NETS["squared"]),
    "huber": Row(Huber(1) + lam * L1(), "outliers", _huber, (peers.SKGLM, outside.HQREG)),
    "absolute": Row(
        Absolute() + lam * L1(),
        "small_outliers",
        _absolute,
        (outside.QUANTREG, peers.QUANTILE_REGRESSOR),
    ),
    "dantzig": Row(Squared() + lam * Dantzig(), "small_outliers", _dantzig, (peers.PYPRIMAL,)),
    "hinge_l1": Row(Hinge() + lam * L1(), "small_labels", _hinge_l1, (peers.WARM_HIGHS,)),
    "hinge_l2": Row(Hinge() + lam * L2(), "small_labels", _hinge_l2, (peers.SVC,), (1000, 1)),
    # LinearSVC would penalize an intercept, so this row has none.
    "hinge_l2_origin": Row(
        Hinge() + lam * L2(), "small_labels", _hinge_l2, (peers.LINEAR_SVC,), (1000, 1), False
    ),
    "logistic_wide": GridRow(_LOGISTIC, "wide_labels", _logistic, _NETS["logistic"]),
    "logistic_tall": GridRow(_LOGISTIC, "tall_labels", _logistic, _NETS["logistic"]),
    "subsets": SubsetsRow(Squared(), "subsets", _subset, (outside.LMSUBSETS, outside.LEAPS)),
    "huber_formula": _restated(
        Row(Huber(1) + lam * L1(), "small_outliers", _huber, ()), lambda y, f: cp.huber(y - f)
    ),
    "logistic_formula": _restated(
        GridRow(_LOGISTIC, "small_labels", _logistic, ()),
        lambda y, f: cp.logistic(-cp.multiply(y, f)),
    ),
    "fused": Row(Squared() + lam * L1().of(Differences()), "fused", _fused, (outside.GENLASSO,)),
    "slope": GridRow(Squared() + lam * SortedL1(), "wide", _slope, (peers.SORTEDL1,)),
    "linf": GridRow(Logistic() + lam * Linf(), "small_labels", _linf, ()),
    "multinomial": GridRow(
        Multinomial() + lam * L1(), "classes", _classes, (outside.glmnet("classes"),)
    ),
    "multinomial_groups": GridRow(
        Multinomial() + lam * GroupLasso(), "classes", _grouped, _NETS["grouped"]
    ),
    "cox": GridRow(Cox("breslow") + lam * L1(), "survival", _cox, _NETS["cox"]),
    "quantile": FitRow(_MEDIAN, "million", _median, (outside.PFN,), (0, 0)),
    "quantile_grid": GridRow(_MEDIAN, "many_rows", _median, (outside.PFN,)),
    "hinge_tall": FitRow(_SVM, "many_labels", _hinge_l2, (peers.LINEAR_SVC,), (10, 10), False),
    "hinge_text": FitRow(_SVM, "documents", _hinge_l2, (peers.LINEAR_SVC,), (0.5, 0.5), False),
    "nci60": Row(_LASSO, "gene", _lasso, _WIDE_PEERS),
    "nci60_logistic": GridRow(_LOGISTIC, "melanoma", _logistic, _NETS["logistic"]),
    "caravan": Row(_LASSO, "purchase", _lasso, (peers.LASSO_PATH, *_NETS["squared"])),
    "caravan_logistic": GridRow(_LOGISTIC, "purchase", _logistic, _NETS["logistic"]),
}
