"""A path needs little memory beyond its input and its result, however X is held."""

import gc
import threading
import tracemalloc

import numpy as np
import pytest
import scipy.sparse.linalg
from scipy.optimize import linprog

from benchmarks import cliffs
from benchmarks.workloads import Workload
from lossreg import (
    L1,
    L2,
    Absolute,
    Cox,
    Dantzig,
    Huber,
    Logistic,
    Multinomial,
    Ordinal,
    Squared,
    best_subset,
    lam,
    lar,
)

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


def test_a_wide_huber_path_needs_little_even_beside_float32():
    X, y = Workload(500, 2000, 0.5, 20, 0, "heavy").draw(0)
    objective, X = Huber(1) + lam * L1(), X.astype(np.float32)
    first = objective.path(X, y, max_size=1).lambdas[0]
    tracemalloc.start()
    path = objective.path(X, y, lam_min=first / 20)
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert np.count_nonzero(path.coefs[-1]) > 400 and peak - held < 1.5 * X.nbytes


@pytest.mark.parametrize(
    ("loss", "draw", "shape", "most"),
    [
        (Squared(), cliffs.regression, (64, 6000), 3),
        (Logistic(), cliffs.labels, (4000, 100), 2),
        (Huber(), cliffs.regression, (4000, 100), 2),
        (Cox(), cliffs.durations, (4000, 100), 2.5),
        (Ordinal(), cliffs.classes, (4000, 100), 2.5),
        (Multinomial(), cliffs.classes, (64, 6000), 5),
        (Logistic(), cliffs.labels, (630, 630), 3),
        (Multinomial(), cliffs.classes, (200, 2000), 3),
    ],
    ids=["squared", "logistic", "huber", "cox", "ordinal", "multinomial", "square", "wide classes"],
)
def test_cv_on_one_thread_holds_one_copy_of_x_at_a_time(loss, draw, shape, most):
    X, y = draw(*shape)
    objective = loss + lam * L1()
    objective.cv(X[:60, :5], y[:60], cv=2)  # Importing takes memory too.
    tracemalloc.start()
    objective.cv(X, y, n_jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < most * X.nbytes


@pytest.mark.parametrize(
    ("loss", "draw"),
    [(Logistic(), cliffs.labels), (Cox(), cliffs.durations), (Multinomial(), cliffs.classes)],
    ids=["logistic", "cox", "multinomial"],
)
def test_the_rows_that_cv_set_aside_come_back_exactly_and_are_its_own(loss, draw):
    X, y = draw(3000, 50)
    options = {"lambdas": [100, 30], "standardize": True, "sample_weight": np.arange(3000) % 11}
    path = (loss + lam * L1()).path(X, y, **options)
    cv = (loss + lam * L1()).cv(X, y, cv=3, n_jobs=1, **options)
    X[:] = 0
    np.testing.assert_array_equal(cv.path.at(5).coef, path.at(5).coef)
    assert cv.path.at(5).gap == path.at(5).gap


CALLS = {
    "exact path": lambda X, y: LASSO.path(X, y).at(norm=0.1).gap,
    "fit": lambda X, y: LASSO.fit(X, y, lam=10),
    "cv": lambda X, y: LASSO.cv(X, y),
    "ridge": lambda X, y: (Squared() + lam * L2()).path(X, y),
    "descent": lambda X, y: LOGISTIC.path(X, y > 0, lambdas=[20, 10]),
    "polish": lambda X, y: LASSO.fit(X, y, lam=2000, solver="SCS"),
    "lar": lar,
    "subsets": best_subset,
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_memory_is_free_as_soon_as_a_result_is_dropped(call):
    X, y = Workload(10_000, 10, 0.5, 3, 0).draw(0)
    call(X, y)
    gc.disable()
    tracemalloc.start()
    try:
        call(X, y)
        left = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
        gc.enable()
    assert left < 0.1 * X.nbytes


@pytest.mark.parametrize("value", [0, 1e-7])
@pytest.mark.parametrize(
    "objective", [Absolute() + lam * L1(), Squared() + lam * Dantzig()], ids=repr
)
def test_the_proof_of_an_exact_fit_holds_no_square_of_the_columns(objective, value):
    X, y = Workload(20, 4000, 0.5, 5, 0).draw(0)
    objective.path(X[:, :700], y)  # Compiling takes memory too.
    tracemalloc.start()
    fit = objective.path(X, y).at(value)
    status, peak = fit.status, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert status == "optimal" and peak < 4 * X.shape[1] ** 2
    rows = X[1:] - X[0]
    least = linprog(np.ones(8000), A_eq=np.hstack([rows, -rows]), b_eq=y[1:] - y[0]).fun
    assert np.abs(fit.coef).sum() == pytest.approx(least, rel=1e-6)


def test_a_sparse_factor_is_freed_by_the_thread_that_made_it(monkeypatch):
    """SciPy leaks a factor that another thread drops."""
    threads, splu = [], scipy.sparse.linalg.splu

    class Watched:
        def __init__(self, *arguments):
            self.factor, self.maker = splu(*arguments), threading.current_thread()

        def __getattr__(self, name):
            return getattr(self.factor, name)

        def __del__(self):
            threads.append((self.maker, threading.current_thread()))

    monkeypatch.setattr(scipy.sparse.linalg, "splu", Watched)
    X, y = cliffs.image(2500, 2500)
    fit = (Squared() + L1().of(cliffs.lattice(2500))).fit(X, y, fit_intercept=False)
    assert fit.status == "optimal"
    assert any(maker is not threading.current_thread() for maker, _ in threads)
    assert all(maker is dropper for maker, dropper in threads)
