"""The baseline hazard of a fitted Cox model, and the survival curves that follow from it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lossreg.arrays import Table, Vector
from lossreg.data.strata import Strata
from lossreg.data.times import count_reached, read_times


@dataclass(frozen=True, eq=False)
class Baseline:
    """The log of the cumulative hazard where f is 0, at each time with an event.

    With ``strata``, their curves follow one another, and ``counts`` has the length of each.
    """

    times: Vector
    log_hazards: Vector
    strata: Strata | None = None
    counts: tuple[int, ...] = ()

    def curves(self) -> list[tuple[Vector, Vector]]:
        """The times and log hazards of each stratum."""
        ends = np.cumsum(self.counts[:-1], dtype=np.intp)
        return list(zip(np.split(self.times, ends), np.split(self.log_hazards, ends), strict=True))

    def survival(self, X: Any, f: Vector, times: Any) -> Table:
        """For the rows of X, which have these fitted values."""
        times = read_times(times, "times")
        numbers = np.zeros(1, np.intp) if self.strata is None else self.strata.numbers_in(X)
        used, place = np.unique(numbers, return_inverse=True)
        curves = self.curves()
        table = np.array([_log_hazards_at(times, *curves[k]) for k in used.tolist()])
        with np.errstate(over="ignore"):
            return np.exp(-np.exp(f[:, None] + table[place]))


def _log_hazards_at(times: Vector, steps: Vector, log_hazards: Vector) -> Vector:
    return np.append(-np.inf, log_hazards)[count_reached(steps, times)]
