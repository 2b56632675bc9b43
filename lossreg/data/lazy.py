"""A Dask input whose X is read anew in each pass. Its y, weights and offsets are held in memory."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lossreg.arrays import Indices, Matrix, Vector, dense
from lossreg.data.blocks import compute, is_dask, row_blocks
from lossreg.data.columns import Columns
from lossreg.data.dataset import Dataset, Preparation
from lossreg.data.design import Design
from lossreg.data.features import read_features
from lossreg.data.reduction import Parts, summarize_parts
from lossreg.data.sample import Sample, read_weight, require_rows
from lossreg.data.targets import Target, read_offset

_SUM_ROUNDING = 16.0  # A sum over millions of rows has more rounding error than a short one.


@dataclass(frozen=True, eq=False)
class LazyDesign(Design):
    """``matrix`` is the identity, since the loss is a function of ``theta`` itself."""

    reduced: Design  # A few rows with the same cross products.
    X: Any
    heights: tuple[int, ...]  # Of the blocks.

    def deviations(self) -> Vector:
        return self.reduced.deviations()

    def movement(self, step: Vector) -> float:
        """The root mean square of the change in the fitted values, for a step in ``theta``."""
        return float(np.sqrt(np.average((self.reduced @ step) ** 2, weights=self.reduced.weight)))

    def adjoint_sizes(self, u: Vector) -> Vector:
        """The gradient is a sum over the rows, whose weights add up to about ``len(u)``."""
        return _SUM_ROUNDING * len(u) * self.rms

    def map_blocks(
        self, function: Callable[..., Any], arguments: Callable[[slice], Any]
    ) -> list[Any]:
        """One pass: ``function(block as a matrix, arguments(its rows))``, delayed, by block."""
        from dask import delayed

        ends = np.cumsum(self.heights).tolist()
        return [
            delayed(_Task(function, arguments(slice(end - height, end))).run)(block)
            for block, height, end in zip(row_blocks(self.X), self.heights, ends, strict=True)
            if height
        ]

    def scaled(self, block: Matrix) -> Matrix:
        """A block of X as the columns of the design."""
        matrix = np.ones((block.shape[0], len(self.rms)), order="F")
        np.subtract(dense(block), self.centre, out=matrix[:, : len(self.centre)])
        matrix[:, : len(self.centre)] *= (self.rms[: len(self.centre)] > 0) / self.scale
        return matrix


@dataclass(frozen=True, eq=False)
class _Task:
    """It holds its arguments, so that Dask does not search them for tasks."""

    function: Callable[..., Any]
    arguments: Any

    def run(self, block: Any) -> Any:
        return self.function(read_features(block)[0], self.arguments)


@dataclass(frozen=True, eq=False)
class LazySample:
    """``rows`` has no columns. ``parts`` has the cross products of X, for each set of rows."""

    X: Any
    rows: Sample
    parts: Parts

    def dataset(self, preparation: Preparation, counts: Any = None) -> Dataset:
        """``counts`` says how often a fold trains on each row. Its weights keep their total."""
        rows, times = self.rows, None if counts is None else counts[self.parts.examples]
        weight = rows.weight if counts is None else rows.weight * counts
        weight = weight * (rows.weight.sum() / weight.sum())
        reduced = self.parts.merged(times)
        if absent := rows.absent_class(weight > 0):
            raise ValueError(f"The class {absent} has no weight in the rows that are fitted.")
        data = preparation(reduced)
        own, size = data.design, len(data.design.rms)
        facts = own.centre, own.scale, own.rms, np.ones(size), own
        design = LazyDesign(np.eye(size), *facts, self.X, self.parts.heights)
        given = {"y": rows.y, "weight": weight, "classes": rows.classes, "offset": rows.offset}
        return replace(data, design=design, y_origin=0.0, rows=np.arange(len(weight)), **given)


def read_rows(
    y: Any, sample_weight: Any, offset: Any, read_target: Callable[[Any], Target]
) -> Sample:
    """Everything but X, in memory."""
    y, sample_weight, offset = (
        compute(y, sample_weight, offset)
        if any(map(is_dask, [y, sample_weight, offset]))
        else (y, sample_weight, offset)
    )
    target = read_target(y)
    n = len(target.y)
    offset = None if offset is None else read_offset(offset, n, target.outputs)
    return Sample(
        np.empty((n, 0)),
        Columns(()),
        weight=read_weight(sample_weight, n),
        offset=offset,
        **target._asdict(),
    )


def read_lazily(X: Any, rows: Sample, labels: Indices | None = None) -> LazySample:
    """The first pass. Rows with the same label are summed together."""
    parts = summarize_parts(X, np.zeros(len(rows.y)), rows.weight, None, labels)
    require_rows(sum(parts.heights), {"y": len(rows.y)})
    return LazySample(X, replace(rows, columns=parts.columns), parts)
