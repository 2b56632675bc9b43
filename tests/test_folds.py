"""What a splitter is given, and how folds share threads."""

import os
import subprocess
import sys
import threading
from functools import partial

import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold, StratifiedKFold
from threadpoolctl import threadpool_info, threadpool_limits

import lossreg as lr
from lossreg import L1, Logistic, Squared, lam, parallel
from lossreg.clock import NO_LIMIT
from lossreg.errors import AccuracyWarning
from lossreg.validation.splits import split_rows

LASSO = Squared() + lam * L1()
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(90, 3)), columns=["day", "a", "b"])
Y = TABLE.a - TABLE.b + RNG.normal(size=90)
KINDS = pd.Series(np.digitize(Y, [-1, 1]))
PATIENCE = 30  # Seconds after which a thread that waits for another gives up.


class ByDay:
    def split(self, X, y, groups):
        self.given = X, y
        is_late = np.asarray(X["day"] > 0)
        yield np.flatnonzero(~is_late), np.flatnonzero(is_late)
        yield np.flatnonzero(is_late), np.flatnonzero(~is_late)


@pytest.mark.parametrize(
    ("call", "X", "y"),
    [
        (lambda X, y, cv: LASSO.cv(X, y, cv=cv), TABLE, Y),
        (lambda X, y, cv: LASSO.cv(X, y, cv=cv), dd.from_pandas(TABLE, 2), Y),
        (lambda X, y, cv: (lr.Cox() + lam * L1()).cv(X, y, cv=cv), TABLE, np.c_[np.exp(Y), Y < 1]),
        (lambda X, y, cv: lr.LossRegressor(cv=cv).fit(X, y), TABLE, Y),
        (lambda X, y, cv: lr.LossClassifier(cv=cv, lambdas=[1]).fit(X, y), TABLE, KINDS),
        (lambda X, y, cv: lr.SubsetSelector(cv=cv).fit(X, y), TABLE, Y),
    ],
)
def test_a_splitter_is_given_the_users_data(call, X, y):
    call(X, y, splitter := ByDay())
    assert splitter.given[0] is X and np.array_equal(splitter.given[1], y)


@pytest.mark.parametrize("make", [LASSO.path, lr.forward_stepwise])
def test_a_result_gives_a_splitter_its_own_rows(make):
    found = make(TABLE, Y).cv(cv=(splitter := ByDay()))
    pd.testing.assert_frame_equal(splitter.given[0], TABLE)
    np.testing.assert_allclose(found.mean, make(TABLE, Y).cv(cv=TABLE.day > 0).mean)


def test_scikit_learns_splitters_stratify_by_the_events():
    y = np.c_[np.exp(Y), Y < 1]
    objective = lr.Cox() + lam * L1()
    found, expected = (
        objective.cv(TABLE, y, cv=cv, lambdas=[1])
        for cv in (StratifiedKFold(3), StratifiedKFold(3).split(TABLE, Y < 1))
    )
    assert found.mean == expected.mean


@pytest.mark.parametrize("count", [2, 7, 10])
@pytest.mark.parametrize(("splitter", "stratified"), [(KFold, False), (StratifiedKFold, True)])
def test_a_number_of_folds_is_dealt_as_scikit_learn_deals_it(splitter, stratified, count):
    weight = np.arange(90) % 11
    rows = np.flatnonzero(weight)
    found = split_rows(KINDS.to_numpy(), weight, stratified, count, None, 3)
    expected = splitter(count, shuffle=True, random_state=3).split(rows, KINDS[rows])
    for ours, theirs in zip(found, expected, strict=True):
        assert [each.tolist() for each in ours] == [rows[each].tolist() for each in theirs]


def limits():
    pools = threadpool_info()
    return [each["num_threads"] for each in pools if each.get("threading_layer") == "pthreads"]


CONCURRENT_CALLS = """
import threading
from concurrent.futures import ThreadPoolExecutor
from threadpoolctl import threadpool_info
from lossreg import L1, Squared, lam

def cv(began, awaited):
    def score(*_):
        began.set()
        return awaited.wait(30)

    objective = Squared() + lam * L1()
    objective.cv([[0], [1], [2], [4]], [1, 2, 2, 5], cv=2, lambdas=[1], scoring=score)

first_began, second_began, first_ended = (threading.Event() for _ in range(3))
first_began.set()
cv(threading.Event(), first_began)  # It loads the libraries.
first_began.clear()
before = threadpool_info()
with ThreadPoolExecutor(2) as threads:
    first = threads.submit(cv, first_began, second_began)
    first_began.wait(30)
    second = threads.submit(cv, second_began, first_ended)
    first.result()
    first_ended.set()
    second.result()
assert threadpool_info() == before
"""


def test_concurrent_calls_restore_the_limits_of_blas():
    """The first call to begin is the first to end. This process has one BLAS thread anyway."""
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", CONCURRENT_CALLS], env=environment, check=True)


@pytest.fixture
def four_threads(monkeypatch):
    """On any machine, and however short the jobs are."""
    monkeypatch.setattr(joblib, "cpu_count", lambda: 4)
    monkeypatch.setattr(parallel, "_SHORT_JOB_SECONDS", 0.0)
    with threadpool_limits(4):
        yield


@pytest.mark.parametrize(
    "call",
    [
        lambda **how: LASSO.cv(TABLE, Y, **how).mean,
        lambda **how: (Logistic() + lam * L1()).cv(TABLE, Y > 0, cv=5, **how).mean,
        lambda **how: (lr.Absolute() + lam * L1()).cv(TABLE, Y, lambdas=[9, 1], **how).mean,
        lambda **how: (
            LASSO.cv(TABLE, Y, lambdas=[9, 1], solver="CLARABEL", scoring="r2", **how).mean
        ),
        lambda **how: LASSO.stability(TABLE, Y, subsamples=20, **how).frequency,
        lambda **how: lr.best_subset(TABLE, Y).cv(**how).mean,
        lambda **how: lr.LossClassifier(lam=1, **how).fit(TABLE, KINDS).coef_,
    ],
)
def test_threads_change_no_result(call, four_threads):
    assert np.array_equal(call(), call(n_jobs=1))


def test_each_class_passes_on_its_warnings(four_threads):
    model = lr.LossClassifier(lam=0.1, solver="descent", solver_options={"max_iter": 1})
    with pytest.warns(AccuracyWarning) as caught:
        model.fit(TABLE, KINDS)
    messages = [str(each.message) for each in caught]
    assert messages == sorted(messages) and messages[0].startswith("With the class 0 as True")
    assert {each.filename for each in caught} == {__file__}


def threads_used(count, job_bytes=1.0):
    """Each job waits until ``count`` of them run at once."""
    barrier = threading.Barrier(count, timeout=PATIENCE)

    def job():
        barrier.wait()
        return threading.get_ident()

    return len(set(parallel.run_jobs([job] * 12, None, job_bytes)))


def test_the_threads_keep_within_every_limit(four_threads):
    assert threads_used(4) == 4
    with threadpool_limits(2):
        assert threads_used(2) == 2
    with joblib.parallel_config(n_jobs=1):
        assert threads_used(1) == 1
    assert threads_used(1, job_bytes=1e18) == 1
    assert joblib.Parallel(2, "threading")([joblib.delayed(threads_used)(1)]) == [1]


def test_a_long_first_job_does_not_keep_later_ones_from_starting(four_threads):
    last_ran = threading.Event()
    jobs = [partial(last_ran.wait, PATIENCE), *[int] * 40, last_ran.set]
    assert parallel.run_jobs(jobs, None, 1.0) == [True, *[0] * 40, None]


def test_a_scorer_is_never_called_twice_at_once(four_threads):
    lock = threading.Lock()

    def score(model, X, y):
        assert lock.acquire(blocking=False)
        threading.Event().wait(0.002)
        lock.release()
        return model.score(X, y)

    found, expected = (LASSO.cv(TABLE, Y, lambdas=[9, 1], scoring=each) for each in (score, "r2"))
    np.testing.assert_allclose(found.mean, expected.mean)


def endless(began):
    began.set()
    while not NO_LIMIT.expired:  # Every solver reads its clock as it goes.
        threading.Event().wait(0.001)


def test_ctrl_c_stops_every_thread(four_threads, press_ctrl_c):
    before = set(threading.enumerate()), limits()
    press_ctrl_c(0.2)
    with pytest.raises(KeyboardInterrupt):
        parallel.run_jobs([partial(endless, threading.Event())] * 20, None, 1.0)
    assert set(threading.enumerate()) <= before[0] and limits() == before[1]


def test_the_first_error_is_raised_and_stops_the_rest(four_threads):
    last_began = threading.Event()

    def fail(message):
        assert last_began.wait(PATIENCE)
        raise ValueError(message)

    jobs = [partial(fail, "first"), partial(fail, "second"), partial(endless, last_began)]
    with pytest.raises(ValueError, match="first"):
        parallel.run_jobs(jobs, None, 1.0)
