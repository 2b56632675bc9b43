"""A problem as the engine takes it: blocks of coefficients that can move independently."""

from typing import NamedTuple

import numpy as np

from lossreg.arrays import Indices, Mask, Table, Vector, ranges
from lossreg.data.outputs import columns_of as columns_and_outputs
from lossreg.model.norms import GroupNorm
from lossreg.model.problem import Problem
from lossreg.model.regularizer import Regularizer
from lossreg.solvers.deadline import Deadline
from lossreg.solvers.descent import engine
from lossreg.solvers.linalg.columns import columns_of

_PROPORTIONAL = 1e-12  # Weights whose ratios differ by less are multiples of each other.


class Part(NamedTuple):
    """Some whole blocks."""

    entries: Indices  # Of ``theta``, in the order of the other two.
    design: engine.Design
    penalty: engine.GridPenalty


class Blocks:
    """Each group is a block, as is each other coefficient and each intercept.

    Block b has ``entries[starts[b] : starts[b + 1]]`` of ``theta``. Groups that overlap in part
    form no blocks. Then ``overlap`` is set, and the blocks only approximate the penalty.
    """

    def __init__(self, problem: Problem, deadline: Deadline) -> None:
        self.problem = problem
        self.deadline = deadline
        leaders, self.overlap = _leaders(problem)
        self.entries = np.argsort(leaders, kind="stable")
        is_first = np.diff(leaders[self.entries], prepend=-1) > 0
        self.starts = np.append(np.flatnonzero(is_first), problem.size)
        self.count = len(self.starts) - 1
        self._matrix, (columns, first_rows) = columns_and_outputs(problem.design)
        self._X = columns_of(self._matrix)
        self._columns = columns[self.entries]
        self._outputs = first_rows[self.entries] // self._matrix.shape[0]

    def whole(self) -> Part:
        return self._part(slice(None), self.starts)

    def part(self, chosen: Mask) -> Part:
        """Some of the blocks. A single intercept stays the last.

        Sparse columns go in the order of their lengths, where the processor can predict them.
        """
        blocks = np.flatnonzero(chosen)
        if self.problem.design.is_sparse:
            columns = self._columns[self.starts[blocks]]
            lengths = self._matrix.indptr[columns + 1] - self._matrix.indptr[columns]
            blocks = blocks[np.argsort(lengths, kind="stable")]
        sizes = self.starts[blocks + 1] - self.starts[blocks]
        return self._part(ranges(self.starts[blocks], sizes), np.append(0, np.cumsum(sizes)))

    def _part(self, places: Indices | slice, starts: Indices) -> Part:
        problem = self.problem
        entries = self.entries[places]
        columns, outputs = self._columns[places], self._outputs[places]
        design = engine.design_of(self._X, columns, outputs, problem.design.outputs, self.deadline)
        penalty = engine.GridPenalty(
            _weights(problem.fixed, entries),
            _weights(problem.varying, entries),
            problem.region.lower[entries],
            problem.region.upper[entries],
            starts,
        )
        return Part(entries, design, penalty)


def _leaders(problem: Problem) -> tuple[Indices, bool]:
    """For each entry, the first of its block. And whether some groups overlap in part."""
    leaders = np.arange(problem.size)
    shape = np.zeros(problem.size)
    overlap = False
    for norm in (*problem.fixed.norms, *problem.varying.norms):
        if isinstance(norm, GroupNorm):
            used = np.flatnonzero(norm.covered)
            _, first, group = np.unique(norm.group[used], return_index=True, return_inverse=True)
            own = used[first][group]
            overlap |= not _agree(leaders, shape, used, own, norm.weights[used])
            leaders[used] = own
            shape[used] = norm.weights[used]
    return leaders, overlap


def _agree(leaders: Indices, shape: Vector, used: Indices, own: Indices, weights: Vector) -> bool:
    """Whether each new group is apart from all earlier ones, or a multiple of one of them."""
    is_known = shape[used] > 0
    if not is_known.any():
        return True
    ratios = np.zeros(len(leaders))
    ratios[used] = shape[used] / weights
    is_same = np.array_equal(leaders[used[is_known]], own[is_known])
    is_whole = np.count_nonzero(np.isin(leaders, own[is_known])) == np.count_nonzero(is_known)
    return is_same and is_whole and np.allclose(ratios[used], ratios[own], _PROPORTIONAL, 0.0)


def _weights(penalty: Regularizer, entries: Indices) -> Table:
    """The weights of the L1, L2 and group terms, a row each."""
    table = np.zeros((3, len(entries)))
    table[0] = penalty.separable.l1[entries]
    table[1] = penalty.separable.l2[entries]
    for norm in penalty.norms:
        table[2] += norm.weights[entries]
    return table
