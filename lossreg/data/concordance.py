"""Harrell's C: the chance that the earlier of two events has the higher risk.

A pair is an event and a row of its stratum that is at risk then, and has no event then. A tie in
risk counts half. The ranks of two rows' times first differ in one bit, so each bit gives its own
pairs, which one sort counts.

Times are ranked stratum by stratum. A row would then pair with every event before its stop, so a
copy of it with the opposite weight, censored at its start, takes back those before its start.
"""

import numpy as np

from lossreg.arrays import Indices, Table, Vector
from lossreg.data.times import EVENT, START, STOP, STRATUM
from lossreg.errors import UndefinedScoreError


def concordance(y: Table, weight: Vector, f: Table) -> Vector:
    """One value for each row of ``f``."""
    n = len(y)
    row = np.tile(np.arange(n), 2)
    sign = np.repeat([1.0, -1.0], n)
    event = np.append(y[:, EVENT], np.zeros(n))
    time_rank = _ranks(np.append(y[:, STOP], y[:, START]))
    key = 2 * (2 * n * y[row, STRATUM].astype(np.intp) + time_rank) + (event == 0)  # Events first.
    kept = (weight[row] > 0) & (key >= np.min(key[event > 0], initial=key.max()))
    row, sign, event = row[kept], sign[kept], event[kept]
    rank = _ranks(key[kept])
    if _pairs(rank, event, sign) == 0:
        raise UndefinedScoreError(
            "The concordance is undefined on held-out rows in which no row outlives an event."
        )
    signed = sign * weight[row]
    events = signed * event
    agreeing = [_agreeing(rank, _ranks(risks)[row], events, signed) for risks in f]
    return np.array(agreeing) / _pairs(rank, events, signed)


def _pairs(rank: Indices, events: Vector, weight: Vector) -> float:
    from_rank_on = np.cumsum(np.bincount(rank, weight)[::-1])[::-1]
    return float(events @ np.append(from_rank_on, 0.0)[rank + 1])


def _agreeing(rank: Indices, risk_rank: Indices, events: Vector, weight: Vector) -> float:
    """The weight of the pairs in which the event has the higher risk."""
    total = 0.0
    for bit in range(int(rank.max()).bit_length()):
        is_later = (rank >> bit) % 2 == 1
        is_earlier = ~is_later & (events > 0)
        group = (rank >> (bit + 1)) * (risk_rank.max() + 1)
        key = group + risk_rank
        order = np.argsort(key[is_later])
        later_keys = key[is_later][order]
        so_far = np.append(0.0, np.cumsum(weight[is_later][order]))
        before_group = so_far[later_keys.searchsorted(group[is_earlier])]
        below = so_far[later_keys.searchsorted(key[is_earlier])]
        up_to = so_far[later_keys.searchsorted(key[is_earlier] + 1)]
        total += events[is_earlier] @ ((below + up_to) / 2 - before_group)
    return total


def _ranks(values: Vector) -> Indices:
    return np.unique(values, return_inverse=True)[1]
