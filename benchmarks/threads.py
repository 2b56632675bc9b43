"""What threads gain on the census's longer runs of the lasso: ``python -m benchmarks.threads``.

The gain is the wall-clock time of ``cv`` on one thread over that with its default.
"""

import time
from collections.abc import Callable

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.census_tables import CASES
from lossreg import CrossValidation

_SHORTEST = 0.3  # Seconds on one thread. Shorter runs are left out.
_REPEATS = 3


def seconds(cv: Callable[[], CrossValidation]) -> float:
    start = time.perf_counter()
    cv()
    return time.perf_counter() - start


def on_one_thread(cv: Callable[[], CrossValidation]) -> float:
    with threadpool_limits(1):
        return seconds(cv)


def main() -> None:
    for case in CASES:
        cv = case.cv(*case.read(), 1.0)
        if on_one_thread(cv) < _SHORTEST:
            continue
        one, many = np.min([(on_one_thread(cv), seconds(cv)) for _ in range(_REPEATS)], axis=0)
        print(f"{case.name:17}{case.source:31}{one:7.2f}{many:7.2f}{one / many:6.2f}", flush=True)


if __name__ == "__main__":
    main()
