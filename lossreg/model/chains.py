"""Rows that link neighbouring coefficients, such as first differences, and their multipliers.

The multipliers of a chain's links are flows along it. Each coefficient's KKT condition bounds the
net flow at it.
"""

from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import EPS, Indices, Matrix, Table, Vector
from lossreg.model.flows import chain_flows

_WIDEST_SCALES = 100.0  # The logarithm of the greatest ratio between two scales.
_MARGIN = 100.0  # Inequalities are met with this multiple of the error in the equations to spare.


class Chains(NamedTuple):
    """With ``z = scale * theta[order]``, row r is ``factor[r] * (z[k + 1] - z[k])``.

    There, k is ``link[r]``. Several rows may have the same link.
    """

    order: Indices
    scale: Vector
    link: Indices
    factor: Vector

    @classmethod
    def of(cls, rows: Matrix) -> Self | None:
        """None unless the rows, which are sparse and have two entries each, are of that form."""
        from scipy.sparse.csgraph import connected_components

        rows = sp.csr_array(rows).sorted_indices()
        size = rows.shape[1]
        first, second = rows.indices.reshape(-1, 2).T
        first_factor, second_factor = rows.data.reshape(-1, 2).T
        graph = sp.coo_array((np.ones(len(first)), (first, second)), shape=(size, size))
        order = np.argsort(connected_components(graph, directed=False)[1], kind="stable")
        place = np.argsort(order)
        link = place[first]
        growth = -second_factor / first_factor
        if np.any(place[second] != link + 1) or np.any(growth <= 0):
            return None
        steps = np.ones(size)
        steps[link + 1] = growth
        if not np.allclose(steps[link + 1], growth, rtol=8 * EPS, atol=0):
            return None
        if np.ptp(np.cumsum(np.log(steps))) > _WIDEST_SCALES:
            return None
        scale: Vector = steps.cumprod()
        return cls(order, scale, link, second_factor / scale[link + 1])

    def directions(self) -> Matrix:
        """A column for each chain: the direction of ``theta`` in which its rows stay constant."""
        is_first = np.ones(len(self.order), bool)
        is_first[self.link + 1] = False
        return sp.csc_array((1 / self.scale, (self.order, np.cumsum(is_first) - 1)))

    def multipliers(self, intervals: Table, low: Vector, high: Vector) -> Vector:
        """A ``u`` within the intervals that has ``low <= u @ rows <= high``, or nearly so.

        What a whole chain lacks of that is shared equally among its coefficients. A certificate
        corrects that error, and the margin keeps its correction from breaking the inequalities.
        """
        directions = self.directions()
        lack = np.clip(0.0, low @ directions, high @ directions)
        shift = directions @ (lack / (directions**2).sum(axis=0))
        margin = np.minimum(_MARGIN * np.abs(shift).max(), (high - low) / 2)
        net = (np.array([low + margin, high - margin]) - shift)[:, self.order] / self.scale
        ranges = np.sort(self.factor * intervals, axis=0)
        limits = np.array([np.bincount(self.link, side, len(net.T)) for side in ranges], float)
        return _shared(chain_flows(net, limits), self.link, ranges) / self.factor


def _shared(totals: Vector, group: Indices, ranges: Table) -> Vector:
    """Values within their ranges, whose sum over each group is its total."""
    values = np.clip(0.0, *ranges)
    lack = totals - np.bincount(group, values, len(totals))
    waiting = np.arange(len(group))
    while len(waiting):
        groups, firsts = np.unique(group[waiting], return_index=True)
        rows = waiting[firsts]
        moved = np.clip(values[rows] + lack[groups], *ranges[:, rows])
        lack[groups] -= moved - values[rows]
        values[rows] = moved
        waiting = np.delete(waiting, firsts)
    return values
