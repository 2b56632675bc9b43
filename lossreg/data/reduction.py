"""Least squares on tall data, reduced in one pass to p + 2 equivalent rows.

Squared loss depends on the rows only through the cross products of ``[1, X, y]``. Each block gives
their triangular factor, measured from its own mean, and factors merge by another QR decomposition.
Nothing is squared and no large mean is subtracted late, so no digits are lost. Only condensing
squares, where that is safe: its rows serve the folds of cross-validation, and no returned fit.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import helmert

from lossreg.arrays import (
    Indices,
    Table,
    Vector,
    copy_rows,
    dense,
    quick_triangle,
    row_chunks,
    triangle,
)
from lossreg.data.columns import Columns
from lossreg.data.sample import Sample, Tally, require_weight

_CHUNK_ROWS = 4096


@dataclass(frozen=True, eq=False)
class _Summary:
    """``factor' factor`` holds the weighted cross products of ``[1, (X, y) - origin]``."""

    columns: Columns
    weight: float
    origin: Vector
    factor: Table
    tally: Tally

    def measured_from(self, origin: Vector) -> Table:
        return self.factor + np.outer(self.factor[:, 0], np.append(0.0, self.origin - origin))


@dataclass(frozen=True, eq=False)
class Parts:
    """The cross products of each set of rows of a Dask input. The sets are numbered from 0."""

    summaries: dict[int, _Summary]
    has_offset: bool = False

    @classmethod
    def of(cls, sample: Sample, labels: Indices | None = None) -> "Parts":
        """Rows with the same label are summed together."""
        if labels is None:
            return cls({0: _of_rows(sample, np.flatnonzero(sample.weight))})
        is_kept = sample.weight > 0
        present = np.unique(labels[is_kept]).tolist() or [0]
        return cls({k: _of_rows(sample, np.flatnonzero(is_kept & (labels == k))) for k in present})

    @classmethod
    def union(cls, blocks: list["Parts"]) -> "Parts":
        summaries = {}
        for k in sorted({label for block in blocks for label in block.summaries}):
            summaries[k] = _merge(*(each.summaries[k] for each in blocks if k in each.summaries))
        return cls(summaries)

    @property
    def columns(self) -> Columns:
        return _common_columns([each.columns for each in self.summaries.values()])

    def merged(self, counts: Indices | None = None) -> Sample:
        """Rows with the same total weight, means and cross products. ``counts`` repeat the sets."""
        parts = list(self.summaries.values())
        if counts is not None:
            parts = [parts[k] for k in np.repeat(np.arange(len(parts)), counts)]
        summary = _merge(*parts)
        require_weight(summary.factor)
        sample = _equivalent_rows(summary)
        return replace(sample, offset=np.zeros_like(sample.y)) if self.has_offset else sample

    def stacked(self) -> tuple[Sample, Indices]:
        """Equivalent rows for each set, one below the other, and the set of each such row."""
        samples = [_equivalent_rows(each) for each in self.summaries.values()]
        origins = [each.origin for each in self.summaries.values()]
        pairs = zip(samples, origins, strict=True)
        table = np.vstack([np.column_stack([x.matrix, x.y]) + origin for x, origin in pairs])
        weight = np.concatenate([each.weight for each in samples])
        owner = np.repeat(np.arange(len(samples)), [len(each.y) for each in samples])
        return Sample(table[:, :-1], self.columns, table[:, -1].copy(), weight), owner


def condense(sample: Sample) -> Sample:
    """Equivalent rows for those of a dense sample."""
    return joined_parts(sample, [condensed_part(sample.net(), np.flatnonzero(sample.weight))])[0]


def joined_parts(sample: Sample, parts: list[tuple[Table, Vector]]) -> tuple[Sample, Indices]:
    """The sample on the rows of these condensed parts, and the part of each such row.

    They depend on their own part alone, so any union of parts can be trained on or held out.
    """
    table, weight = map(np.concatenate, zip(*parts, strict=True))
    owner = np.repeat(np.arange(len(parts)), [len(each) for each, _ in parts])
    X, y = table[:, :-1], table[:, -1].copy()
    return replace(sample, matrix=X, y=y, weight=weight, offset=None), owner


def condensed_part(sample: Sample, rows: Indices) -> tuple[Table, Vector]:
    """The table ``[X, y]`` of these rows and its weights, in at most p + 2 rows."""
    table = np.empty((len(rows), len(sample.columns) + 1), order="F")
    copy_rows(sample.matrix, rows, table[:, :-1])
    table[:, -1] = sample.y[rows]
    weight = sample.weight[rows]
    count = table.shape[1] + 1
    total = weight.sum()
    if len(table) <= count:
        return table, weight
    mean = _centre(table, weight)
    if np.ptp(weight):
        table *= np.sqrt(weight / weight[0])[:, None]
    factor = quick_triangle(lambda: (table[part] for part in row_chunks(table, count)))
    spread = helmert(count).T @ factor * np.sqrt(count * weight[0] / total)
    return mean + spread, np.full(count, total / count)


def _centre(table: Table, weight: Vector) -> Vector:
    """Subtract the means in place, and return them. A constant column becomes exactly zero."""
    first = table[0].copy()
    table -= first
    rest = weight @ table / weight.sum()
    table -= rest
    return first + rest


def _of_rows(sample: Sample, kept: Indices) -> _Summary:
    width = len(sample.columns) + 1
    summary = _Summary(
        sample.columns, 0.0, np.zeros(width), np.empty((0, width + 1)), Tally(0, True)
    )
    height = max(_CHUNK_ROWS, 8 * width)
    for start in range(0, len(kept), height):
        summary = _merge(summary, _of_chunk(sample.take(kept[start : start + height])))
    return summary


def _of_chunk(chunk: Sample) -> _Summary:
    table = np.column_stack([np.ones(len(chunk.y)), dense(chunk.matrix), chunk.y])
    values = table[:, 1:]
    first = values[0].copy()
    origin = first + chunk.weight @ (values - first) / chunk.weight.sum()  # Exact for a constant.
    values -= origin
    table *= np.sqrt(chunk.weight)[:, None]
    return _Summary(
        chunk.columns, chunk.weight.sum(), origin, triangle([table]), Tally.of(chunk.weight)
    )


def _merge(*parts: _Summary) -> _Summary:
    origin = max(parts, key=lambda part: part.weight).origin
    columns = _common_columns([part.columns for part in parts])
    factor = triangle(part.measured_from(origin) for part in parts)
    rows, are_counts = zip(*(part.tally for part in parts), strict=True)
    weight = sum(part.weight for part in parts)
    return _Summary(columns, weight, origin, factor, Tally(sum(rows), all(are_counts)))


def _common_columns(parts: list[Columns]) -> Columns:
    first = parts[0]
    if any(_layout(other) != _layout(first) for other in parts[1:]):
        raise ValueError(
            "The partitions of X differ in their columns, or in their categories. If X has text, "
            "call categorize() first."
        )
    levels = {
        name: replace(each, seen=frozenset().union(*(part.levels[name].seen for part in parts)))
        for name, each in first.levels.items()
    }
    return replace(first, levels=levels)


def _layout(columns: Columns) -> tuple[Any, ...]:
    return columns.sources, {name: each.declared for name, each in columns.levels.items()}


def _equivalent_rows(summary: _Summary) -> Sample:
    """A rotation turns the factor's first column into ones, so that its rows read as data."""
    factor = summary.factor
    count = len(factor)
    rows = helmert(count, full=True).T @ factor * (np.sqrt(count) / factor[0, 0])
    weight = np.full(count, summary.weight / count)
    return Sample(
        rows[:, 1:-1],
        summary.columns,
        rows[:, -1].copy(),
        weight,
        origin=summary.origin,
        tally=summary.tally,
    )
