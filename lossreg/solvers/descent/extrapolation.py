"""Warm starts by extrapolation from the last few points of the path."""

from math import prod
from typing import NamedTuple

import numpy as np

from lossreg.arrays import Vector

_MEMORY = 3
_NEAR = 0.7  # Neighbours on a grid, at this ratio or closer, predict the next solution.


class Iterate(NamedTuple):
    lam: float
    theta: Vector
    row_gradient: Vector  # The gradient of the loss in the fitted values.
    neg_gradient: Vector  # Minus the gradient of the loss at ``theta``.


class Extrapolation(NamedTuple):
    """A predicted point, which may have crossed kinks and bounds, and its predicted gradient."""

    theta: Vector
    neg_gradient: Vector


def extended(history: list[Iterate], iterate: Iterate) -> list[Iterate]:
    """Add a point to the history. Only points that are close in ``lam`` are kept."""
    return [*history[1 - _MEMORY :], iterate] if _leads_to(history, iterate.lam) else [iterate]


def extrapolate(history: list[Iterate], lam: float) -> Extrapolation | None:
    """Predict the solution at ``lam`` by the polynomial through the points of the history."""
    if len(history) < 2 or not _leads_to(history, lam):
        return None
    lambdas = [each.lam for each in history]
    shares = np.array([prod((lam - b) / (a - b) for b in lambdas if b != a) for a in lambdas])
    thetas = [each.theta for each in history]
    neg_gradients = [each.neg_gradient for each in history]
    return Extrapolation(shares @ thetas, shares @ neg_gradients)


def _leads_to(history: list[Iterate], lam: float) -> bool:
    if not (history and _NEAR * history[-1].lam <= lam < history[-1].lam):
        return False
    return len(history) < 2 or history[-1].lam - lam <= 2 * (history[-2].lam - history[-1].lam)
