"""What the search is asked for, and its stack of nodes.

A node has fixed features, which are projected out of its factor, and free features in an order. It
stands for all subsets between the fixed features and all of its features. The leading free features
give a subset of each size at no cost. Child ``j`` drops free feature ``j`` and fixes those before
it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lossreg.arrays import Indices, Table, Vector

# Entries of ``sizes``: the numbers of fixed features, free features and rows, and the next child.
FIXED, FREE, ROWS, CURSOR = range(4)
UNOPENED = -2
# Entries of ``lows``: the value with all the node's features, and the bound that gains are added
# to.
FLOOR, BASE = range(2)
# First index of ``scores``. Dropping a set of features costs at least the sum of their GAINs, and
# at least the value ALONE of each. TAIL sums the gains from a feature on.
GAIN, ALONE, TAIL, KEY = range(4)
LEVEL, PROPOSED, NODES = range(3)  # Entries of ``counters``.


class Task(NamedTuple):
    feature: Indices  # The feature that each column belongs to.
    lengths: Vector
    noise: Vector
    ridge: Vector  # Each column's L2 weight, or empty if bounds should not come from those.
    cost_table: Table  # For each feature, its L0 cost and then its weight in each cap.
    least: Vector  # The least of each kind of cost.
    caps: Vector  # The limit on each kind of cost. That on the L0 cost is infinite.
    cutoffs: Vector  # The value to beat, for each number of features.
    is_exact: bool  # False if the factor leaves out constraints, so that its values are bounds.


class Stack(NamedTuple):
    """Most arrays have one entry for each level."""

    factor: NDArray[np.float64]
    columns: Indices
    heights: Indices
    starts: Indices  # The first column of each free feature.
    sizes: Indices
    lows: Table
    scores: NDArray[np.float64]
    spent: NDArray[np.float64]  # The costs of the fixed features with the first few free ones.
    fixed: Indices
    counters: Indices


class Scratch(NamedTuple):
    square: Table
    vectors: Table
    order: Indices
    moved: Indices


class Proposals(NamedTuple):
    """Subsets that may beat the best so far. A row of ``features`` begins with its length."""

    values: Vector
    features: Indices
