"""The solver arguments of a call, validated."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from numbers import Integral
from typing import Any

import numpy as np

from lossreg.arrays import Vector
from lossreg.data.numbers import as_lambdas, non_negative, positive
from lossreg.model.problem import Problem
from lossreg.results.vertices import Stretch
from lossreg.text import is_terminal

AUTO = "AUTO"


@dataclass(frozen=True)
class Settings:
    name: str = AUTO  # In upper case.
    spelling: str = "auto"  # As the user gave it.
    tol: float = 1e-8
    time_limit: float | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    accepts_infimum: bool = False  # Without a minimizer, a point near the infimum will do.

    @classmethod
    def read(
        cls, solver: str, tol: float, time_limit: float | None, options: Mapping[str, Any] | None
    ) -> "Settings":
        if not isinstance(solver, str):
            raise TypeError(f"solver must be a name, such as 'auto' or 'CLARABEL', not {solver!r}.")
        if not isinstance(options, Mapping | None):
            raise TypeError(f"solver_options must be a dict, not {options!r}.")
        seconds = None if time_limit is None else positive(time_limit, "time_limit")
        return cls(solver.upper(), solver, positive(tol, "tol"), seconds, dict(options or {}))


@dataclass(frozen=True, eq=False)
class Extent:
    """How much of a path is wanted."""

    lambdas: Vector | None = None  # Non-increasing.
    lam_min: float | None = None
    max_size: float = math.inf
    progress: bool | None = False
    # Where a grid would do as well, as in cv: how many exact paths follow if this one is exact.
    exact_paths: int | None = None
    # cv solves a default grid in stretches, for as long as its choice needs more.
    grid_points: int | None = None  # How many of the grid's first values are wanted for now.
    # It is shown each new stretch of the grid, and says how many of those points are wanted.
    count_needed: Callable[[Problem, Stretch], int] | None = None
    start: Vector | None = None  # The solution with which the last stretch ended.
    spent: float = 0.0  # The seconds of the time limit that earlier stretches took.
    # Whether a point that the native solvers cannot prove raises ``UnprovenError``.
    may_give_up: bool = False

    @classmethod
    def read(
        cls, lambdas: Any, lam_min: float | None, max_size: int | None, progress: bool | None
    ) -> "Extent":
        if lambdas is not None and lam_min is not None:
            raise ValueError("Give lambdas or lam_min, not both: each says where the path ends.")
        if max_size is not None and not (isinstance(max_size, Integral) and max_size >= 0):
            raise ValueError(f"max_size must be a non-negative integer, not {max_size!r}.")
        return cls(
            None if lambdas is None else np.sort(as_lambdas(lambdas))[::-1].copy(),
            None if lam_min is None else non_negative(lam_min, "lam_min"),
            math.inf if max_size is None else int(max_size),
            progress,
        )

    @property
    def will_grid_do(self) -> bool:
        """Whether the caller is content with a grid: it gave the values, or it is cv."""
        return self.lambdas is not None or self.exact_paths is not None

    @property
    def limit(self) -> str | None:
        """The argument that may end the path, if there is one."""
        if self.max_size < math.inf:
            return "max_size"
        if self.lambdas is not None:
            return "lambdas"
        return None if self.lam_min is None else "lam_min"

    def bar(self, **options: Any) -> Any:
        """A progress bar. By default it shows on a terminal, once a second has passed."""
        if not (self.progress or (self.progress is None and is_terminal())):
            return _silent_bar()
        from tqdm import tqdm

        return tqdm(**options) if self.progress else tqdm(delay=1.0, leave=False, **options)


@cache
def _silent_bar() -> Any:
    """Shared, since making one takes a twentieth of the time of a small path."""
    from tqdm import tqdm

    return tqdm(disable=True)
