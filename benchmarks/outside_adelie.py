"""Runs adelie for outside.py, in an environment of its own: it needs NumPy 1."""

import os
import sys
import time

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

threads, is_squared = int(os.environ["OPENBLAS_NUM_THREADS"]), task == "adelie_squared"
wrap, times = adelie.matrix.sparse if stored else adelie.matrix.dense, []
for _ in range(3):
    start = time.perf_counter()
    state = adelie.grpnet(
        wrap(X, n_threads=threads),
        adelie.glm.gaussian(y) if is_squared else adelie.glm.binomial(1.0 * (y > 0)),
        lmda_path=lambdas / (2 * n if is_squared else n),
        tol=tol,
        irls_tol=tol,
        max_iters=10**8,
        early_exit=False,
        adev_tol=1.0,
        ddev_tol=0.0,
        n_threads=threads,
        progress_bar=False,
    )
    times.append(time.perf_counter() - start)
np.append(min(times), np.column_stack([state.intercepts, state.betas.toarray()])).tofile(found)
