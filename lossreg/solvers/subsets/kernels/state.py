"""What the search is asked for, and its stack of nodes.

A node has *fixed* items, which are projected out of its factor, and free items in an order. It
stands for all subsets between the fixed items and all of its items. The leading free items give a
subset of each size for nothing. Child ``j`` drops free item ``j`` and fixes those before it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lossreg.arrays import Indices, Table, Vector

# Entries of ``sizes``: the numbers of fixed items, free items and rows, and the next child.
FIXED, FREE, ROWS, CURSOR = range(4)
UNOPENED = -2
# Entries of ``lows``: the value with all the node's items, and the bound that gains are added to.
FLOOR, BASE = range(2)
# First index of ``merits``. Dropping a set of items costs at least the sum of their GAINs, and at
# least the value ALONE of each. TAIL sums the gains from an item on.
GAIN, ALONE, TAIL, KEY = range(4)
LEVEL, PROPOSED, NODES = range(3)  # Entries of ``counters``.


class Task(NamedTuple):
    item: Indices  # Of each column.
    lengths: Vector
    noise: Vector
    ridge: Vector  # Each column's L2 weight, or empty if bounds should not come from those.
    costs: Table  # For each item, its price and then its loads.
    least: Vector  # The least of each kind of cost.
    caps: Vector  # Infinite for the price.
    to_beat: Vector  # By the number of items.
    is_exact: bool  # False if the factor leaves out constraints, so that its values are bounds.


class Stack(NamedTuple):
    """Most arrays have one entry for each level."""

    factor: NDArray[np.float64]
    columns: Indices
    heights: Indices
    starts: Indices  # The first column of each free item.
    sizes: Indices
    lows: Table
    merits: NDArray[np.float64]
    spent: NDArray[np.float64]  # The costs of the fixed items with the first few free ones.
    fixed: Indices
    counters: Indices


class Scratch(NamedTuple):
    square: Table
    vectors: Table
    order: Indices
    moved: Indices


class Proposals(NamedTuple):
    """Subsets that may beat the best so far. A row of ``items`` begins with its length."""

    values: Vector
    items: Indices
