"""Measuring one contestant on one row."""

import time
import tracemalloc
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from benchmarks.contestant import Answer, Contestant
from benchmarks.rows import Row
from lossreg.arrays import Matrix, Vector

ACCURACY = 1e-6
_REPEATS = 3


class Result(NamedTuple):
    name: str
    seconds: float
    error: float
    tol: float

    def __str__(self) -> str:
        remarks = f"   tol {self.tol:g}" * (self.tol > 0)
        remarks += "   (misses the accuracy)" * (not self.error <= ACCURACY)
        return f"{self.name:<18} {self.seconds:8.4f} s   error {self.error:8.1e}{remarks}"


class Race:
    def __init__(self, row: Row, X: Matrix, y: Vector) -> None:
        self.row, self.X, self.y, self.grid = row, X, y, row.grid(X, y)
        self.bounds = row.bounds(X, y, self.grid)

    def run(self, contestants: list[Contestant]) -> list[Result]:
        """Those in this process take turns, so that all meet the same states of the machine."""
        results = [self._calibrate(each) for each in contestants]
        timed = [k for k, result in enumerate(results) if result.seconds == np.inf]
        for k in timed * _REPEATS:
            seconds = self._time(contestants[k], results[k].tol)
            results[k] = results[k]._replace(seconds=min(seconds, results[k].seconds))
        return results

    def memory(self, tol: float) -> str:
        """lossreg's peak beyond its result, and the result itself, for X in three forms."""
        X = self.X
        by_rows = X.tocsr() if sp.issparse(X) else np.ascontiguousarray(X)
        forms, found = {"by columns": X, "by rows": by_rows, "float32": by_rows.astype("f4")}, []
        for name, form in forms.items():
            tracemalloc.start()
            result = self.row.result(form, self.y, self.grid, tol)
            held, peak = tracemalloc.get_traced_memory()
            tracemalloc.stop()
            del result
            parts = [form.data, form.indices, form.indptr] if sp.issparse(form) else [form]
            size = sum(part.nbytes for part in parts)
            found.append(f"{name} {(peak - held) / size:.2f} + {held / size:.2f}")
        return f"{(peak - held) / 1e6:.1f} MB; in sizes of X, plus the result: {', '.join(found)}"

    def _calibrate(self, contestant: Contestant) -> Result:
        """At the loosest of its tolerances that gives the accuracy."""
        for tol in contestant.tolerances:
            answer = contestant.solve(self.X, self.y, self.grid, tol)
            if (error := self._error(answer)) <= ACCURACY:
                break
        return Result(contestant.name, answer.seconds or np.inf, error, tol)

    def _time(self, contestant: Contestant, tol: float) -> float:
        start = time.perf_counter()
        contestant.solve(self.X, self.y, self.grid, tol)
        return time.perf_counter() - start

    def _error(self, answer: Answer) -> float:
        """The largest relative excess over the proven bounds. A bound of 0 counts as the next."""
        X, bounds = self.X, self.bounds
        coefs, levels = (
            each() if callable(each) else each for each in (answer.coefs, answer.intercepts)
        )
        points = zip(self.grid, coefs, levels, strict=True)
        values = [self.row.value(X, self.y, X @ coef + b, coef, lam) for lam, coef, b in points]
        return float(np.max((values - bounds) / np.maximum(bounds, bounds[bounds > 0].min())))
