"""Time and gap of a search with L0 and L2 terms, beside l0bnb and a program written for SCIP.

All minimize ``|y - X b|**2 / 2 + l0 * |b|_0 + l2 * |b|**2`` with ``|b| <= M``, to a gap of 1%,
which is l0bnb's default. Each objective is recomputed here, and each gap is the solver's own.
"""

import argparse
import time
import warnings
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
import pyscipopt
from threadpoolctl import threadpool_limits

from lossreg import L0, L2, Bounds, Squared
from lossreg.arrays import Table, Vector

_ROWS = 1000
_TRUE_COLUMNS = 10
_CORRELATION = 0.1
_SIGNAL_TO_NOISE = 5.0
_L0 = 0.06
_M = 1.5
_GAP = 0.01


class Instance(NamedTuple):
    X: Table
    y: Vector
    l2: float

    @classmethod
    def draw(cls, p: int, l2: float) -> "Instance":
        rng = np.random.default_rng(0)
        shared = rng.standard_normal((_ROWS, 1))
        X = np.sqrt(1 - _CORRELATION) * rng.standard_normal((_ROWS, p))
        X += np.sqrt(_CORRELATION) * shared
        X /= np.linalg.norm(X, axis=0)
        f = X[:, :: p // _TRUE_COLUMNS].sum(axis=1)
        return cls(X, f + rng.normal(0, f.std() / np.sqrt(_SIGNAL_TO_NOISE), _ROWS), l2)

    def objective(self, coef: Vector) -> float:
        residuals = self.y - self.X @ coef
        penalty = _L0 * np.count_nonzero(coef) + self.l2 * coef @ coef
        return float(residuals @ residuals / 2 + penalty)


def by_lossreg(instance: Instance, seconds: float) -> tuple[Vector, float]:
    objective = (Squared() / 2 + _L0 * L0() + instance.l2 * L2()).subject_to(Bounds(-_M, _M))
    fit = objective.fit(instance.X, instance.y, fit_intercept=False, tol=_GAP, time_limit=seconds)
    assert fit.gap is not None
    return fit.coef, fit.gap / fit.objective


def by_l0bnb(instance: Instance, seconds: float) -> tuple[Vector, float]:
    vars(np)["Inf"] = np.inf  # l0bnb still uses this name, which NumPy 2 removed.
    from l0bnb import BNBTree

    tree = BNBTree(instance.X, instance.y)
    found = tree.solve(_L0, instance.l2, _M, gap_tol=_GAP, time_limit=seconds)
    return found.beta, found.gap


def by_scip(instance: Instance, seconds: float) -> tuple[Vector, float]:
    """The perspective formulation, with X reduced to its triangular factor."""
    p = instance.X.shape[1]
    triangle = np.linalg.qr(np.column_stack([instance.X, instance.y]), mode="r")
    model = pyscipopt.Model()
    model.hideOutput()
    model.setParams({"limits/time": seconds, "limits/gap": _GAP})
    coef = [model.addVar(lb=-_M, ub=_M) for _ in range(p)]
    is_in = [model.addVar(vtype="B") for _ in range(p)]
    squares = [model.addVar() for _ in range(p)]
    for b, z, square in zip(coef, is_in, squares, strict=True):
        model.addConss([b <= _M * z, -b <= _M * z, b * b <= square * z])
    losses = []
    for k, row in enumerate(triangle):
        residual, loss = model.addVar(lb=None), model.addVar()
        fitted = pyscipopt.quicksum(row[j] * coef[j] for j in range(k, p))
        model.addConss([residual == row[-1] - fitted, residual * residual <= loss])
        losses.append(loss)
    total = pyscipopt.quicksum
    model.setObjective(total(losses) / 2 + _L0 * total(is_in) + instance.l2 * total(squares))
    model.optimize()
    found = np.zeros(p)
    if model.getNSols():
        found = np.array(
            [model.getVal(b) * round(model.getVal(z)) for b, z in zip(coef, is_in, strict=True)]
        )
    return found, 1 - max(model.getDualbound(), 0.0) / instance.objective(found)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cardinality", description=__doc__)
    parser.add_argument("--columns", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--seconds", type=float, default=20.0, help="the limit for each solver")
    options = parser.parse_args(arguments)
    solvers = {"lossreg": by_lossreg, "SCIP": by_scip}
    if find_spec("l0bnb"):
        by_l0bnb(Instance.draw(_TRUE_COLUMNS, 0.1), 60.0)  # It compiles on its first call.
        solvers["l0bnb"] = by_l0bnb
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        for p in options.columns:
            for l2 in (0.01, 0.1):
                instance = Instance.draw(p, l2)
                print(f"{_ROWS} x {p}, l2 = {l2}")
                for name, solve in solvers.items():
                    start = time.perf_counter()
                    coef, gap = solve(instance, options.seconds)
                    seconds = time.perf_counter() - start
                    value = instance.objective(coef)
                    print(f"  {name:8}{seconds:7.2f} s   objective {value:.5f}   gap {gap:.2%}")


if __name__ == "__main__":
    main()
