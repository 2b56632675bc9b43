"""A path needs little memory beyond its input and its result, however X is held."""

import tracemalloc

import numpy as np
import pytest

from benchmarks.workloads import Workload
from lossreg import L1, Logistic, Squared, lam

LASSO, LOGISTIC = Squared() + lam * L1(), Logistic() + lam * L1()


@pytest.mark.parametrize("form", [np.asfortranarray, np.ascontiguousarray, np.float32])
@pytest.mark.parametrize(
    ("objective", "workload", "weighted"),
    [
        (LASSO, Workload(200, 6000, 0.5, 10, 0), False),
        (LASSO, Workload(20_000, 100, 0.5, 10, 0), False),
        (LASSO, Workload(20_000, 100, 0.5, 10, 0), True),
        (LOGISTIC, Workload(200, 6000, 0.5, 10, 0, "labels"), False),
    ],
    ids=["wide", "tall", "weighted", "logistic"],
)
def test_a_path_keeps_one_copy_of_x_and_makes_no_other(objective, workload, weighted, form):
    X, y = workload.draw(0)
    X = X.astype(np.float32).astype(np.float64)
    options = {"max_size": 30, "sample_weight": 1 + weighted * np.arange(len(y)) % 3}
    clean, given = objective.path(X, y, **options), form(X)
    tracemalloc.start()
    path = objective.path(given, y, **options)
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 1.15 * X.nbytes and peak - held < 0.6 * X.nbytes
    np.testing.assert_array_equal(path.coefs, clean.coefs)
