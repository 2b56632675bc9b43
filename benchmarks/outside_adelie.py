"""Runs adelie for outside.py, in an environment of its own: it needs NumPy 1."""

import os
import sys
import time
from typing import Any

import adelie
import numpy as np
import scipy.sparse as sp

task, given, found = sys.argv[1:]
with open(given, "rb") as file:
    *sizes, tol = np.fromfile(file, count=5)
    n, p, count, stored = map(int, sizes)
    if stored:
        values, rows, starts = (np.fromfile(file, count=k) for k in (stored, stored, p + 1))
        X = sp.csc_matrix((values, rows.astype(np.int32), starts.astype(np.int32)), shape=(n, p))
    else:
        X = np.fromfile(file, count=n * p).reshape(p, n).T
    y, lambdas = np.fromfile(file, count=n), np.fromfile(file, count=count)

threads, family = int(os.environ["OPENBLAS_NUM_THREADS"]), task.split("_")[-1]
outputs = int(y.max()) + 1 if family in ("classes", "grouped") else 1
wrap = adelie.matrix.sparse if stored else adelie.matrix.dense


def loss() -> Any:
    if family == "logistic":
        return adelie.glm.binomial(1.0 * (y > 0))
    if family in ("classes", "grouped"):
        return adelie.glm.multinomial(np.eye(outputs)[y.astype(int)])
    if family == "cox":
        return adelie.glm.cox(0 * y, np.abs(y), 1.0 * (y > 0), tie_method="breslow")
    return adelie.glm.gaussian(y) if family == "squared" else adelie.glm.poisson(y)


def path() -> Any:
    return adelie.grpnet(
        wrap(X, n_threads=threads),
        loss(),
        lmda_path=lambdas / (2 * n if family == "squared" else n * outputs),
        intercept=family != "cox",
        tol=tol,
        irls_tol=tol,
        max_iters=10**8,
        early_exit=False,
        adev_tol=1.0,
        ddev_tol=0.0,
        n_threads=threads,
        progress_bar=False,
    )


def cv() -> Any:
    """With the folds and the range of lam that glmnet and lossreg have by default."""
    return adelie.cv_grpnet(
        np.asfortranarray((X - X.mean(axis=0)) / X.std(axis=0)),
        loss(),
        groups=lambdas.astype(int),
        alpha=tol,
        n_folds=10,
        min_ratio=1e-2 if p > n else 1e-4,
        seed=0,
        n_threads=threads,
        progress_bar=False,
    )


times: list[float] = []
while len(times) < 3 and sum(times) < 10:
    start = time.perf_counter()
    state = cv() if "_cv_" in task else path()
    times.append(time.perf_counter() - start)
table: Any = [] if "_cv_" in task else np.column_stack([state.intercepts, state.betas.toarray()])
np.append(min(times), table).tofile(found)
