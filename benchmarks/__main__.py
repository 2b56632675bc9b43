"""Time lossreg's exact path and each peer on the same grid, and check every answer."""

import argparse
import os
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.peers import Answer
from benchmarks.rows import ROWS, Row
from benchmarks.workloads import WORKLOADS
from lossreg.arrays import Table, Vector

ACCURACY = 1e-6
_GRID_SIZE = 100
_REPEATS = 3


def best_time(solve: Callable[[], object]) -> float:
    times = []
    for _ in range(_REPEATS):
        start = time.perf_counter()
        answer = solve()
        elapsed = time.perf_counter() - start
        times.append(answer.seconds or elapsed if isinstance(answer, Answer) else elapsed)
    return min(times)


def worst_error(
    row: Row, X: Table, y: Vector, lambdas: Vector, bounds: Vector, answer: Answer
) -> float:
    """The largest relative excess over the proven lower bounds. A bound of 0 counts as the next."""
    points = zip(lambdas, answer.coefs, answer.intercepts, strict=True)
    values = np.array([row.value(X, y, X @ coef + level, coef, lam) for lam, coef, level in points])
    return float(np.max((values - bounds) / np.maximum(bounds, bounds[1:].min())))


def run(name: str, seed: int, scale: float) -> bool:
    """Print one row. Returns whether lossreg's own answer was accurate."""
    row = ROWS[name]
    workload = WORKLOADS[row.workload]
    X, y = workload.draw(seed, scale)
    first = row.span[0] if row.span else row.objective.path(X, y, max_size=0).lambdas[0]
    lambdas = np.geomspace(first, row.span[1] if row.span else workload.floor * first, _GRID_SIZE)

    def trace() -> Table:
        return row.objective.path(X, y, lam_min=lambdas[-1], progress=False).coefs_at(lambdas)

    path = row.objective.path(X, y, lam_min=lambdas[-1])
    fits = [path.at(lam) for lam in lambdas]
    error_of = partial(
        worst_error, row, X, y, lambdas, np.array([fit.objective - fit.gap for fit in fits])
    )
    error = error_of(Answer(trace(), np.array([fit.intercept for fit in fits])))
    seconds = best_time(trace)
    print(
        f"{name}: {row.objective!r} on {row.workload} ({len(y)} x {X.shape[1]}), "
        f"{len(path.lambdas)} knots"
    )
    print(f"  {'lossreg':<18} {seconds:8.4f} s   error {error:8.1e}")
    times = []
    for peer in row.peers:
        if not peer.is_installed():
            print(f"  {peer.name:<18} skipped: not installed")
            continue
        for tol in peer.tolerances:
            if (peer_error := error_of(peer.solve(X, y, lambdas, tol))) <= ACCURACY:
                break
        times.append(best_time(partial(peer.solve, X, y, lambdas, tol)))
        remarks = f"   tol {tol:g}" * (tol > 0) + "   (misses the accuracy)" * (
            not peer_error <= ACCURACY
        )
        print(f"  {peer.name:<18} {times[-1]:8.4f} s   error {peer_error:8.1e}{remarks}")
    if times:
        print(f"  {min(times) / seconds:.1f} times as fast as the fastest peer that ran")
    return error <= ACCURACY


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"default: all of {', '.join(ROWS)}")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the rows and columns")
    options = parser.parse_args(arguments)
    for name in set(options.rows) - set(ROWS):
        parser.error(f"unknown row {name!r}; the rows are {', '.join(ROWS)}")
    os.environ["OPENBLAS_NUM_THREADS"] = str(options.threads)  # For R, and libraries loaded later.
    with threadpool_limits(options.threads):
        accurate = [run(name, options.seed, options.scale) for name in options.rows or ROWS]
    return int(not all(accurate))


if __name__ == "__main__":
    raise SystemExit(main())
