"""Harrell's C: the chance that the earlier of two events has the higher risk.

A pair is an event and a row that outlives it, or is censored at that time. A tie in risk counts
half. The ranks of two rows' times first differ in one bit, so each bit gives its own pairs, which
one sort counts.
"""

import numpy as np

from lossreg.arrays import Indices, Table, Vector
from lossreg.errors import UndefinedScoreError


def concordance(y: Table, weight: Vector, f: Table) -> Vector:
    """One value for each row of ``f``. ``y`` holds the times and the events."""
    time, event = y.T
    rank = _ranks(2 * _ranks(time) + 1 - event)  # At one time, the events come first.
    events = weight * event
    outliving = np.maximum(weight.sum() - np.cumsum(np.bincount(rank, weight)), 0.0)
    outliving[-1] = 0.0
    pairs = events @ outliving[rank]
    if pairs == 0:
        raise UndefinedScoreError(
            "The concordance is undefined on held-out rows in which no row outlives an event."
        )
    return np.array([_agreeing(rank, _ranks(risks), events, weight) for risks in f]) / pairs


def _agreeing(rank: Indices, risk_rank: Indices, events: Vector, weight: Vector) -> float:
    """The weight of the pairs in which the event has the higher risk."""
    total = 0.0
    for bit in range(int(rank.max()).bit_length()):
        is_later = (rank >> bit) % 2 == 1
        group = (rank >> (bit + 1)) * len(rank)
        key = group + risk_rank
        order = np.argsort(key[is_later])
        later_keys = key[is_later][order]
        so_far = np.append(0.0, np.cumsum(weight[is_later][order]))
        before_group = so_far[later_keys.searchsorted(group[~is_later])]
        below = so_far[later_keys.searchsorted(key[~is_later])]
        up_to = so_far[later_keys.searchsorted(key[~is_later] + 1)]
        total += events[~is_later] @ ((below + up_to) / 2 - before_group)
    return total


def _ranks(values: Vector) -> Indices:
    return np.unique(values, return_inverse=True)[1]
