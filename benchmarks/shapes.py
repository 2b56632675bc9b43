"""The census's race on simulated tables that are larger: ``python -m benchmarks.shapes``.

Few real tables of the census have hundreds of both rows and columns. Here either 20 of the columns
matter and they share ten factors, or half of them matter and they are independent.
"""

import os

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import cliffs
from benchmarks.census import glmnet_in_r, time_ours
from benchmarks.census_tables import Case
from lossreg.arrays import Table

SHAPES = [(20_000, 200), (3000, 600), (1000, 1000), (2000, 2000), (400, 4000), (1500, 6000)]


def few_effects(n: int, p: int) -> tuple[Table, Table]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p))
    X += 0.5 * rng.standard_normal((n, 10)) @ rng.standard_normal((10, p))
    signal = X[:, :20] @ rng.standard_normal(20)
    return X, 1.5 * signal / signal.std() + rng.standard_normal(n)


DRAWS = {"20 effects": few_effects, "half": cliffs.regression}


def main() -> None:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # For R.
    print(f"{'':36}{'lossreg':>9}{'glmnet':>9}{'speed-up':>10}")
    with threadpool_limits(1), glmnet_in_r() as glmnet:
        for shape in SHAPES:
            for name, draw in DRAWS.items():
                X, y = draw(*shape)
                for loss, target in [("Squared", y), ("Logistic", (y > 0).astype(np.float64))]:
                    case = Case(loss, name, ("y",), ())
                    theirs = glmnet(case, X, target, 1.0)
                    ours, trouble = time_ours(case.cv(X, target, 1.0))
                    times = f"{ours:9.2f}{theirs:9.2f}{theirs / ours:10.1f}"
                    print(f"{shape!s:15}{name:12}{loss:9}{times}  {trouble}", flush=True)


if __name__ == "__main__":
    main()
