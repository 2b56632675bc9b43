"""Whether ``cv`` chooses as well as with its whole grid: ``python -m benchmarks.early_ends``.

Each run of the census whose curve ends early is repeated on the whole default grid, with the same
folds. Its choice is then judged on that whole curve, in standard errors above the least error.
"""

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.census_tables import CASES
from lossreg import CrossValidation
from lossreg.results.extension import default_ratio
from lossreg.solvers.grid import GRID_SIZE


def excess(early: CrossValidation, whole: CrossValidation) -> float:
    best = np.argmin(whole.mean)
    return float((whole.mean[np.argmin(early.mean)] - whole.mean[best]) / whole.se[best])


def main() -> None:
    excesses = []
    runs = 0
    with threadpool_limits(1):
        for case in CASES:
            X, y = case.read()
            for alpha in (1.0, 0.5):
                runs += 1
                cv = case.cv(X, y, alpha)
                early = cv()
                if early.path.exact or len(early.lambdas) >= GRID_SIZE:
                    continue
                ratios = np.geomspace(1, default_ratio(early.path._problem), GRID_SIZE)
                excesses.append(excess(early, cv(lambdas=early.lambdas[0] * ratios)))
                points = len(early.lambdas)
                print(f"{case.name:17}{case.source:31}{alpha:<4}{points:4}{excesses[-1]:7.2f}")
    print(
        f"Of {runs} curves, {len(excesses)} end early, and {np.count_nonzero(excesses)} of those "
        f"change the choice, by at most {max(excesses):.2f} standard errors."
    )


if __name__ == "__main__":
    main()
