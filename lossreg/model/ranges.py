"""The ranges of event times over which Cox's rows are at risk, as the graph of risk_sums.pxi."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Indices, Mask, Vector
from lossreg.cvx import Expression, cp
from lossreg.model.coupled import join_ranges


class Ranges(NamedTuple):
    """The leaves come first. Each further node joins two earlier ones, ``left`` and ``right``."""

    nodes: Indices  # Of each row. It is ``size`` for one that is never at risk.
    left: Indices
    right: Indices
    leaves: int

    @classmethod
    def of(cls, first: Indices, last: Indices, is_event: Mask, time_count: int) -> "Ranges":
        """An event's range is the times that it outlasts, joined to the events' leaf of its own."""
        leaves = 2 * time_count
        outlasted = last - is_event
        rows = np.flatnonzero(outlasted >= first)
        rows = rows[np.argsort(outlasted[rows])]
        nodes = np.where(is_event, time_count + last, -1)
        nodes[rows], left, right = join_ranges(first[rows], outlasted[rows], leaves)
        events = rows[is_event[rows]]
        # A range ends at one time, so it also fixes the leaf that it is joined to.
        joined, example, place = np.unique(nodes[events], return_index=True, return_inverse=True)
        nodes[events] = leaves + len(left) + place
        left = np.append(left, joined)
        right = np.append(right, time_count + last[events[example]])
        nodes[nodes < 0] = leaves + len(left)
        return cls(nodes, left, right, leaves)

    @property
    def size(self) -> int:
        return self.leaves + len(self.left)

    def log_totals(self, logs: Expression) -> tuple[Expression, Indices, list[Any]]:
        """Upper bounds on the log of the total of ``exp(logs)`` over the rows that reach a node.

        Returns a vector, each node's place in it, and the constraints. The place is -1 for a node
        that no row reaches. One with a single source shares the place of that source.
        """
        n = len(self.nodes)
        sources, targets = self._edges()
        counts = np.bincount(targets, minlength=self.size)
        summed = np.flatnonzero(counts > 1)
        owner = np.arange(n + self.size)
        is_single = counts[targets] == 1
        owner[n + targets[is_single]] = sources[is_single]
        while not np.array_equal(owner[owner], owner):
            owner = owner[owner]
        place = np.append(np.arange(n), np.full(self.size, -1))
        place[n + summed] = n + np.arange(len(summed))
        place = place[owner]
        if not len(summed):
            return logs, place[n:], []
        totals = cp.hstack([logs, cp.Variable(len(summed))])
        parts, wholes = place[sources[~is_single]], place[n + targets[~is_single]]
        by_node = sp.eye_array(len(summed), format="csc")[:, wholes - n]
        return totals, place[n:], [by_node @ cp.exp(totals[parts] - totals[wholes]) <= 1]

    def below_leaves(self, leaders: Indices) -> tuple[Indices, Indices, Callable[[Vector], Vector]]:
        """Pairs that say that no row exceeds the leader, which is a row, of a leaf that it reaches.

        They index the rows, and then a variable for each node that is no leaf. The greater of each
        pair comes first. Last is a function from the rows' values to the best of those variables.
        """
        n = len(self.nodes)
        sources, targets = self._edges()
        place = np.concatenate([np.arange(n), leaders, n + np.arange(len(self.left))])
        return place[n + targets], place[sources], partial(self._least, leaders)

    def _least(self, leaders: Indices, values: Vector) -> Vector:
        least = values[leaders].tolist()
        for left, right in zip(self.left.tolist(), self.right.tolist(), strict=True):
            least.append(min(least[left], least[right]))
        return np.array(least[self.leaves :])

    def _edges(self) -> tuple[Indices, Indices]:
        """From a row, or from a node after all the rows, to the node that its risks flow to."""
        rows = np.flatnonzero(self.nodes < self.size)
        joins = len(self.nodes) + np.arange(self.leaves, self.size)
        sources = np.concatenate([rows, joins, joins])
        return sources, np.concatenate([self.nodes[rows], self.left, self.right])
