"""Where the path goes next, judging by its last few points."""

from math import prod
from typing import NamedTuple

import numpy as np

from lossreg.arrays import Vector

_MEMORY = 3
_NEAR = 0.7  # Neighbours on a grid, at this ratio or closer, predict the next solution.


class Visit(NamedTuple):
    lam: float
    theta: Vector
    slopes: Vector  # Of the rows' losses at ``theta``.
    pull: Vector  # Minus the gradient of the loss at ``theta``.


class Forecast(NamedTuple):
    """A point that may have crossed kinks and bounds, and nearly the pull that it has."""

    theta: Vector
    pull: Vector


def extended(trail: list[Visit], visit: Visit) -> list[Visit]:
    """Only points that follow each other closely are kept."""
    return [*trail[1 - _MEMORY :], visit] if _leads_to(trail, visit.lam) else [visit]


def forecast(trail: list[Visit], lam: float) -> Forecast | None:
    """By the polynomial in ``lam`` through the trail."""
    if len(trail) < 2 or not _leads_to(trail, lam):
        return None
    lambdas = [each.lam for each in trail]
    shares = np.array([prod((lam - b) / (a - b) for b in lambdas if b != a) for a in lambdas])
    thetas, pulls = [each.theta for each in trail], [each.pull for each in trail]
    return Forecast(shares @ thetas, shares @ pulls)


def _leads_to(trail: list[Visit], lam: float) -> bool:
    if not (trail and _NEAR * trail[-1].lam <= lam < trail[-1].lam):
        return False
    return len(trail) < 2 or trail[-1].lam - lam <= 2 * (trail[-2].lam - trail[-1].lam)
