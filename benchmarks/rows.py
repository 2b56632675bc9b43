"""The rows of the benchmark: an objective, a workload, and the peers that solve it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks import peers
from benchmarks.peers import Peer
from lossreg import L1, L2, Absolute, Dantzig, Hinge, Huber, Squared, lam
from lossreg.arrays import Table, Vector

Formula = Callable[[Table, Vector, Vector, Vector, float], float]  # Of X, y, f, coef and lam.
_GRADIENT_SLACK = 1e-6


@dataclass(frozen=True)
class Row:
    objective: Any
    workload: str
    value: Formula
    peers: tuple[Peer, ...]
    span: tuple[float, float] | None = None  # The range of lam, where no value is the largest.


def _lasso(X: Table, y: Vector, f: Vector, coef: Vector, lam: float) -> float:
    return np.sum((y - f) ** 2) + lam * np.abs(coef).sum()


def _huber(X: Table, y: Vector, f: Vector, coef: Vector, lam: float) -> float:
    size = np.abs(y - f)
    return np.where(size <= 1, size**2, 2 * size - 1).sum() + lam * np.abs(coef).sum()


def _absolute(X: Table, y: Vector, f: Vector, coef: Vector, lam: float) -> float:
    return np.abs(y - f).sum() + lam * np.abs(coef).sum()


def _dantzig(X: Table, y: Vector, f: Vector, coef: Vector, lam: float) -> float:
    feasible = np.abs(2 * (y - f) @ X).max() <= lam * (1 + _GRADIENT_SLACK)
    return np.abs(coef).sum() if feasible else np.inf


def _hinge_l1(X: Table, y: Vector, f: Vector, coef: Vector, lam: float) -> float:
    return np.maximum(1 - y * f, 0).sum() + lam * np.abs(coef).sum()


def _hinge_l2(X: Table, y: Vector, f: Vector, coef: Vector, lam: float) -> float:
    return np.maximum(1 - y * f, 0).sum() + lam * float(coef @ coef)


ROWS = {
    "wide": Row(Squared() + lam * L1(), "wide", _lasso, (peers.LARS_PATH,)),
    "correlated": Row(Squared() + lam * L1(), "correlated", _lasso, (peers.LARS_PATH,)),
    "huber": Row(Huber(1) + lam * L1(), "outliers", _huber, (peers.SKGLM,)),
    "absolute": Row(
        Absolute() + lam * L1(),
        "small_outliers",
        _absolute,
        (peers.QUANTREG, peers.QUANTILE_REGRESSOR),
    ),
    "dantzig": Row(Squared() + lam * Dantzig(), "small_outliers", _dantzig, (peers.PYPRIMAL,)),
    "hinge_l1": Row(Hinge() + lam * L1(), "small_labels", _hinge_l1, (peers.WARM_HIGHS,)),
    "hinge_l2": Row(Hinge() + lam * L2(), "small_labels", _hinge_l2, (peers.SVC,), (1000, 1)),
}
