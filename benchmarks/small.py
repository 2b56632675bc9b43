"""Fixed costs: starting up, a tiny path, and lossreg's own share of a solve by CVXPY."""

import argparse
import os
import subprocess
import sys
import timeit
from collections.abc import Callable
from functools import partial

import cvxpy as cp
import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.linear_model import lars_path
from threadpoolctl import threadpool_limits

from benchmarks.workloads import Workload
from lossreg import L1, Squared, lam
from lossreg.arrays import Table, Vector

_LASSO = Squared() + lam * L1()
_BACKENDS = ("CLARABEL", "ECOS", "HIGHS", "OSQP", "SCS")
_FIRST_PATH = """
from lossreg import L1, Squared, lam
(Squared() + lam * L1()).path([[1, 0], [0, 2], [3, 1], [2, 2]], [1, 2, 4, 3])
"""


def start_up(rounds: int) -> str:
    """Each is a new process. Python's bytecode is cached, as it is once pip has installed."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    own, peer = (
        partial(subprocess.run, [sys.executable, "-c", script], check=True, env=environment)
        for script in (_FIRST_PATH, "import sklearn")
    )
    return "import and a first path: " + _compared(own, peer, "import sklearn", rounds)


def diabetes(rounds: int) -> str:
    X, y = load_diabetes(return_X_y=True)
    peer = partial(lars_path, X, y - y.mean(), method="lasso")
    return "diabetes: " + _compared(lambda: _LASSO.path(X, y).coefs, peer, "lars_path", rounds)


def through_cvxpy(backend: str, rounds: int) -> str:
    X, y = Workload(1000, 100, 0.5, 10, 0.1).draw(0)
    value = 0.2 * np.abs(y @ X).max()
    own = partial(_LASSO.fit, X, y, lam=value, solver=backend)
    by_hand = partial(_by_hand, X, y, value, backend)
    return f"1000 x 100 lasso on {backend}: " + _compared(own, by_hand, "by hand", rounds)


def _by_hand(X: Table, y: Vector, value: float, backend: str) -> None:
    coef, intercept = cp.Variable(X.shape[1]), cp.Variable()
    objective = cp.sum_squares(y - X @ coef - intercept) + value * cp.norm1(coef)
    cp.Problem(cp.Minimize(objective)).solve(solver=backend)


def _compared(own: Callable[[], object], peer: Callable[[], object], name: str, rounds: int) -> str:
    """They take turns, so that both meet the same state of the machine."""
    times = [[timeit.timeit(call, number=1) for call in (own, peer)] for _ in range(rounds)]
    ours, theirs = 1000 * np.min(times, axis=0)
    return f"lossreg {ours:.1f} ms, {name} {theirs:.1f} ms, {theirs / ours:.2f} times as fast"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.small", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--warm", action="store_true", help="leave out the start-up")
    options = parser.parse_args(arguments)
    with threadpool_limits(1):
        print(diabetes(40 * options.rounds))
        for backend in _BACKENDS:
            print(through_cvxpy(backend, options.rounds))
    if not options.warm:
        print(start_up(options.rounds))


if __name__ == "__main__":
    main()
