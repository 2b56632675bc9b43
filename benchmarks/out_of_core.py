"""The lasso and the logistic lasso, on a Dask array that is larger than the workers' memory."""

import argparse
import resource
import sys
import tempfile
import time

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

from lossreg import L1, Fit, Logistic, Squared, lam

_COLUMNS, _BLOCK_ROWS = 100, 100_000
_MEMORY = 2e9  # Bytes for each worker.
_ACCURACY = 1e-9


def peak_memory() -> int:
    """Of this process, in bytes."""
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def squared(client: Client, rows: int) -> bool:
    rng = da.random.default_rng(0)
    X = rng.standard_normal((rows, _COLUMNS), chunks=(_BLOCK_ROWS, -1))
    y = X @ 0.8 ** np.arange(_COLUMNS) + rng.standard_normal(rows, chunks=_BLOCK_ROWS)
    start = time.perf_counter()
    path = (Squared() + lam * L1()).path(X, y)
    seconds, peak = time.perf_counter() - start, max(client.run(peak_memory).values())
    print(f"{rows:,} x {_COLUMNS} ({X.nbytes / 1e9:.3g} GB): {len(path.lambdas)} knots")
    print(f"{seconds:.1f} s, with at most {peak / 1e9:.2f} GB in a worker")

    fit = path.at(path.lambdas[0] / 100)
    return _is_optimal(fit, 2 * (y - X @ fit.coef - fit.intercept) @ X) and peak < _MEMORY


def logistic(client: Client, rows: int, points: int) -> bool:
    rng, columns = da.random.default_rng(0), _COLUMNS // 2
    X = rng.standard_normal((rows, columns), chunks=(_BLOCK_ROWS, -1))
    y = (X @ 0.8 ** np.arange(columns) > rng.logistic(size=rows, chunks=_BLOCK_ROWS)).compute()
    lambdas = rows * np.geomspace(0.2, 0.002, points)
    with tempfile.NamedTemporaryFile() as log:
        name = log.name

        def counted(block: np.ndarray) -> np.ndarray:
            with open(name, "ab") as file:
                file.write(b".")
            return block

        start = time.perf_counter()
        path = (Logistic() + lam * L1()).path(X.map_blocks(counted, meta=X), y, lambdas=lambdas)
        seconds, passes = time.perf_counter() - start, len(log.read()) / X.npartitions
        fit = path.at(lambdas[-1])
    peak = max(client.run(peak_memory).values())
    print(f"Logistic, {rows:,} x {columns} ({X.nbytes / 1e9:.3g} GB): {points} points")
    print(f"{passes:g} passes in {seconds:.1f} s, with at most {peak / 1e9:.2f} GB in a worker")
    print(f"and {peak_memory() / 1e9:.2f} GB in the client")
    residuals = da.from_array(y, _BLOCK_ROWS) - 1 / (1 + da.exp(-X @ fit.coef - fit.intercept))
    return _is_optimal(fit, residuals @ X) and peak < _MEMORY


def _is_optimal(fit: Fit, neg_gradient: da.Array) -> bool:
    """One more pass checks the KKT conditions on the rows themselves."""
    pull = neg_gradient.compute() / fit.lam
    error = np.where(fit.coef != 0, np.abs(pull - np.sign(fit.coef)), np.abs(pull) - 1).max()
    print(f"At lam = {fit.lam:.3g}: {fit.status}, and the gradient is off by {error:.1e} of lam")
    return bool(error <= _ACCURACY and fit.status == "optimal")


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.out_of_core", description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args(arguments)
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=options.workers, threads_per_worker=1, memory_limit=_MEMORY, **local
        ) as cluster,
        Client(cluster) as client,
    ):
        return int(not (squared(client, options.rows) and logistic(client, options.rows, 20)))


if __name__ == "__main__":
    raise SystemExit(main())
