"""Whether ``cv`` chooses as well as with its whole grid: ``python -m benchmarks.early_ends``.

Each run of the census whose curve ends early or skips values is repeated on the whole default
grid, with the same folds. Its choice is then judged on that whole curve, in standard errors above
the least error. ``--penalties`` does the same for other penalties, on the tables where they skip.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.census_tables import CASES
from benchmarks.cliffs import CENSUS_LOSSES, ON_CENSUS
from lossreg import CrossValidation
from lossreg.arrays import Vector
from lossreg.solvers.grid import default_grid
from lossreg.validation.stretches import FEW_COLUMNS

Runs = Iterator[tuple[str, Callable[..., CrossValidation]]]


def census_runs() -> Runs:
    for case in CASES:
        X, y = case.read()
        for alpha in (1.0, 0.5):
            yield f"{case.name:18}{case.source:31}{alpha:<4}", case.cv(X, y, alpha)


def penalty_runs() -> Runs:
    for case in CASES:
        X, y = case.read()
        if case.loss in CENSUS_LOSSES and X.shape[1] > FEW_COLUMNS:
            for name, penalized in ON_CENSUS.items():
                objective = penalized(CENSUS_LOSSES[case.loss], X.shape[1])
                yield f"{name:18}{case.source:35}", partial(objective.cv, X, y, standardize=True)


def whole_grid(cv: CrossValidation) -> Vector:
    """The default grid, and any values by which ``cv`` has carried it on at either end."""
    first = cv.path.lambdas[0]
    usual = default_grid(cv.path._problem, first, None)
    return np.concatenate([cv.lambdas[cv.lambdas > first], usual, cv.path.lambdas[len(usual) :]])


def excess(cv: CrossValidation, whole: CrossValidation) -> float:
    chosen = np.argmin(np.abs(whole.lambdas - cv.lambdas[np.argmin(cv.mean)]))
    best = np.argmin(whole.mean)
    return float((whole.mean[chosen] - whole.mean[best]) / whole.se[best])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--penalties", action="store_true", help="not the lasso and the net")
    runs = penalty_runs() if parser.parse_args().penalties else census_runs()
    excesses = []
    count = 0
    with threadpool_limits(1):
        for name, validate in runs:
            count += 1
            cv = validate()
            if not cv.path.exact and len(cv.lambdas) < len(grid := whole_grid(cv)):
                excesses.append(excess(cv, validate(lambdas=grid)))
                print(f"{name}{len(cv.lambdas):4}{excesses[-1]:7.3f}", flush=True)
    print(
        f"Of {count} curves, {len(excesses)} leave out values, and {np.count_nonzero(excesses)} of "
        f"those change the choice, by at most {max(excesses):.3f} standard errors."
    )


if __name__ == "__main__":
    main()
