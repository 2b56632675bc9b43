"""What the harness asks of lossreg and of each peer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from lossreg.arrays import Matrix, Table, Vector


class Answer(NamedTuple):
    coefs: Table | Callable[[], Table]  # A function is called only to check the answer.
    intercepts: Vector | Callable[[], Vector]
    seconds: float | None = None  # The best of three, from a peer that runs in another process.


@dataclass(frozen=True)
class Contestant:
    """``solve`` takes X, y, the grid and a tolerance. ``tolerances`` begin with the loosest."""

    name: str
    solve: Callable[[Matrix, Vector, Vector, float], Answer]
    tolerances: tuple[float, ...] = (0.0,)
    is_installed: Callable[[], bool] = lambda: True


def ladder(loosest: int, tightest: int) -> tuple[float, ...]:
    return tuple(10.0**-digits for digits in range(loosest, tightest + 1))
