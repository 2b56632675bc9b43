"""A Dask input whose X is read anew in each pass. Its y, weights and offsets are held in memory.

They are read again with each block too, which tells which of the held rows each of its rows is.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from lossreg.arrays import Indices, Matrix, Vector, dense
from lossreg.data.blocks import Blocks, row_ranges
from lossreg.data.dataset import Dataset, Preparation
from lossreg.data.design import Design
from lossreg.data.features import read_features
from lossreg.data.reduction import Parts
from lossreg.data.row_order import RowOrder, row_keys
from lossreg.data.sample import Sample

Result = TypeVar("Result")

FITTED_COLUMNS = "y", "sample_weight", "offset"
_SUM_ROUNDING = 16.0  # A sum over millions of rows has more rounding error than a short one.
_GRAPH_WARNING = "distributed.admin.large-graph-warning-threshold"


@dataclass(frozen=True, eq=False)
class OrderedBlocks:
    """The blocks of X, with their rows always in the order of the held rows."""

    blocks: Blocks
    orders: list[RowOrder]

    def reduce(
        self,
        function: Callable[[Matrix, Any], Result],
        arguments: Callable[[slice], Any],
        combine: Callable[[list[Result]], Result],
    ) -> Result:
        """One pass: ``function(block as a matrix, arguments(its rows))``, combined over blocks."""
        from dask import config

        ranges = row_ranges([order.height for order in self.orders])
        tasks = [
            partial(_in_order, function, arguments(rows), order) if order.height else None
            for order, rows in zip(self.orders, ranges, strict=True)
        ]
        with config.set({_GRAPH_WARNING: "1 PB"}):  # The held rows go with every pass by design.
            return self.blocks.reduce(tasks, combine)


def _in_order(
    function: Callable[[Matrix, Any], Result],
    arguments: Any,
    order: RowOrder,
    block: Any,
    columns: dict[str, Any],
) -> Result:
    order.require_height(block.shape[0])
    matrix = read_features(block)[0]
    places = order.restoring(row_keys(order.height, list(columns.values()), matrix))
    return function(matrix if places is None else matrix[places], arguments)


@dataclass(frozen=True, eq=False)
class LazyDesign(Design):
    """``matrix`` is the identity, since the loss is a function of ``theta`` itself."""

    reduced: Design  # A few rows with the same cross products.
    blocks: OrderedBlocks

    def means(self) -> Vector:
        return self.reduced.means()

    def deviations(self) -> Vector:
        return self.reduced.deviations()

    def movement(self, step: Vector) -> float:
        """The root mean square of the change in the fitted values, for a step in ``theta``."""
        return float(np.sqrt(np.average((self.reduced @ step) ** 2, weights=self.reduced.weight)))

    def adjoint_sizes(self, u: Vector) -> Vector:
        """The gradient is a sum over the rows, whose weights add up to about ``len(u)``."""
        return _SUM_ROUNDING * len(u) * self.rms

    def without_blocks(self) -> "LazyDesign":
        """What a task needs of it."""
        return replace(self, blocks=OrderedBlocks(Blocks([], {}, {}, (), False), []))

    def scaled(self, block: Matrix) -> Matrix:
        """A block of X as the columns of the design."""
        width = len(self.centre)
        matrix = np.ones((block.shape[0], len(self.rms)), order="F")
        np.subtract(dense(block), self.centre, out=matrix[:, :width])
        matrix[:, :width] *= np.where(self.rms[:width] > 0, 1 / self.scale, 0.0)
        return matrix


@dataclass(frozen=True, eq=False)
class LazySample:
    blocks: OrderedBlocks
    rows: Sample  # Its matrix has no columns.
    parts: Parts  # The cross products of X, for each set of rows that all folds treat alike.
    examples: Indices  # One row of each such set.

    def dataset(self, preparation: Preparation, counts: Any = None) -> Dataset:
        """``counts`` says how often a fold trains on each row. Its weights keep their total."""
        rows = self.rows
        if counts is None:
            weight = rows.weight
            reduced = self.parts.merged()
        else:
            weight = rows.weight * counts
            weight *= rows.weight.sum() / weight.sum()
            reduced = self.parts.merged(counts[self.examples])
        if absent := rows.absent_class(weight > 0):
            raise ValueError(f"The class {absent} has no weight in the rows that are fitted.")
        data = preparation(reduced)
        own = data.design
        size = len(own.rms)
        return replace(
            data,
            design=LazyDesign(
                np.eye(size), own.centre, own.scale, own.rms, np.ones(size), own, self.blocks
            ),
            y=rows.y,
            y_origin=0.0,
            weight=weight,
            classes=rows.classes,
            offset=rows.offset,
            rows=np.arange(len(weight)),
        )
