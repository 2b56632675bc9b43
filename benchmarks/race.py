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
        parts = [X.data, X.indices, X.indptr] if sp.issparse(X) else [X]
        self.size_of_x = sum(part.nbytes for part in parts)

    def run(self, contestant: Contestant) -> Result:
        """At the loosest of its tolerances that gives the accuracy."""
        for tol in contestant.tolerances:
            answer = contestant.solve(self.X, self.y, self.grid, tol)
            if (error := self._error(answer)) <= ACCURACY:
                break
        seconds = answer.seconds or min(self._time(contestant, tol) for _ in range(_REPEATS))
        return Result(contestant.name, seconds, error, tol)

    def peak_memory(self, contestant: Contestant, tol: float) -> int:
        """In bytes, beyond the input and the table of coefficients."""
        tracemalloc.start()
        answer = contestant.solve(self.X, self.y, self.grid, tol)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak - answer.coefs.nbytes

    def _time(self, contestant: Contestant, tol: float) -> float:
        start = time.perf_counter()
        contestant.solve(self.X, self.y, self.grid, tol)
        return time.perf_counter() - start

    def _error(self, answer: Answer) -> float:
        """The largest relative excess over the proven bounds. A bound of 0 counts as the next."""
        X, bounds = self.X, self.bounds
        levels = answer.intercepts() if callable(answer.intercepts) else answer.intercepts
        points = zip(self.grid, answer.coefs, levels, strict=True)
        values = [self.row.value(X, self.y, X @ coef + b, coef, lam) for lam, coef, b in points]
        return float(np.max((values - bounds) / np.maximum(bounds, bounds[1:].min())))
