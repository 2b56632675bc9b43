"""Least squares on tall data, reduced in one pass to p + 2 equivalent rows.

Squared loss depends on the rows only through the cross products of ``[1, X, y]``. Each block gives
their triangular factor, measured from its own mean, and factors merge by another QR decomposition.
Nothing is squared and no large mean is subtracted late, so no digits are lost. Only ``condense``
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
from lossreg.data.blocks import compute, map_blocks, require_known_categories
from lossreg.data.columns import Columns, Levels
from lossreg.data.numbers import reject_non_finite
from lossreg.data.sample import Sample, Tally, read_sample, require_rows, require_weight
from lossreg.data.targets import read_numbers
from lossreg.memory import require_memory

_FAN_IN = 8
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
    """The cross products of each set of rows of a Dask input."""

    summaries: dict[int, _Summary]  # By label.
    heights: tuple[int, ...]  # Of the blocks.
    examples: Indices  # One row of each set.
    has_offset: bool

    @property
    def columns(self) -> Columns:
        return _common_columns([each.columns for each in self.summaries.values()])

    def merged(self, counts: Indices | None = None) -> Sample:
        """Rows with the same total weight, means and cross products. ``counts`` repeat the sets."""
        parts = list(self.summaries.values())
        if counts is not None:
            parts = [
                part
                for part, count in zip(parts, counts.tolist(), strict=True)
                for _ in range(count)
            ]
        require_weight((summary := _merge(*parts)).factor)
        sample = _equivalent_rows(summary)
        return replace(sample, offset=0 * sample.y) if self.has_offset else sample

    def stacked(self) -> tuple[Sample, Indices]:
        """Equivalent rows for each set, one below the other, and for each an example of its set."""
        rows = [_equivalent_rows(each) for each in self.summaries.values()]
        origins = [each.origin for each in self.summaries.values()]
        table = np.vstack(
            [
                np.column_stack([x.matrix, x.y]) + origin
                for x, origin in zip(rows, origins, strict=True)
            ]
        )
        weight = np.concatenate([each.weight for each in rows])
        sample = Sample(table[:, :-1], self.columns, table[:, -1].copy(), weight)
        return sample, np.repeat(self.examples, [len(each.y) for each in rows])


def summarize_parts(
    X: Any, y: Any, sample_weight: Any, offset: Any, labels: Indices | None = None
) -> Parts:
    """One pass over the Dask collection X. Rows with the same label are summed together."""
    from dask import delayed

    require_known_categories(X)
    others = {"sample_weight": sample_weight, "offset": offset, "labels": labels}
    parts = map_blocks(
        _summarize, X, y=y, **{name: x for name, x in others.items() if x is not None}
    )
    require_memory(
        8.0 * (_FAN_IN + 1) * X.shape[1] ** 2 * (1 if labels is None else labels.max() + 1),
        f"Reducing a Dask input of {X.shape[1]:,} columns",
        "Dask suits tall data. Pass wide data as an array or a sparse matrix.",
    )
    while len(parts) > 1:
        batches = (parts[k : k + _FAN_IN] for k in range(0, len(parts), _FAN_IN))
        parts = list(map(delayed(_merge_blocks), batches))
    (whole,) = compute(*parts)
    if not whole.summaries:
        raise ValueError("X has no rows.")
    examples = np.zeros(1, np.intp)
    if labels is not None:
        weighted = np.flatnonzero(
            np.ones(len(labels)) if sample_weight is None else np.ravel(sample_weight)
        )
        examples = weighted[np.unique(labels[weighted], return_index=True)[1]][
            list(whole.summaries)
        ]
    return replace(whole, examples=examples, has_offset=offset is not None)


def condense(sample: Sample, parts: list[Indices]) -> tuple[Sample, Indices]:
    """Equivalent rows for each of these parts of a dense sample, and the part of each such row.

    They depend on their own part alone, so any union of parts can be trained on or held out.
    """
    rows, ends = np.concatenate(parts), np.cumsum([len(part) for part in parts])[:-1]
    whole = np.empty((len(rows), len(sample.columns) + 1), order="F")
    copy_rows(sample.matrix, rows, whole[:, :-1])
    whole[:, -1] = sample.net().y[rows]
    found = list(map(_condensed, np.split(whole, ends), np.split(sample.weight[rows], ends)))
    table, weight = map(np.concatenate, zip(*found, strict=True))
    owner = np.repeat(np.arange(len(parts)), [len(each) for each, _ in found])
    return replace(
        sample, matrix=table[:, :-1], y=table[:, -1].copy(), weight=weight, offset=None
    ), owner


def _condensed(table: Table, weight: Vector) -> tuple[Table, Vector]:
    """The table ``[X, y]`` and its weights, in at most p + 2 rows. It overwrites the table."""
    count, total = table.shape[1] + 1, weight.sum()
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
    table -= (rest := weight @ table / weight.sum())
    return first + rest


def _summarize(
    X: Any, y: Any, sample_weight: Any = None, offset: Any = None, labels: Any = None
) -> Parts:
    summaries = {}
    if X.shape[0] == 0:
        require_rows(0, {"y": len(y)})
    else:
        sample = read_sample(X, y, sample_weight, offset, read_numbers).net()
        reject_non_finite(sample.matrix, sample.columns.describe)
        for label in [0] if labels is None else np.unique(labels[sample.weight > 0]).tolist():
            weight = sample.weight if labels is None else sample.weight * (labels == label)
            summaries[label] = _of_sample(replace(sample, weight=weight))
    return Parts(summaries, (X.shape[0],), np.zeros(0, np.intp), False)


def _of_sample(sample: Sample) -> _Summary:
    kept, width = np.flatnonzero(sample.weight), len(sample.columns) + 1
    summary = _Summary(
        sample.columns, 0.0, np.zeros(width), np.empty((0, width + 1)), Tally(0, True)
    )
    height = max(_CHUNK_ROWS, 8 * width)
    for start in range(0, len(kept), height):
        summary = _merge(summary, _of_chunk(sample.take(kept[start : start + height])))
    return summary


def _of_chunk(chunk: Sample) -> _Summary:
    table = np.column_stack([np.ones(len(chunk.y)), dense(chunk.matrix), chunk.y])
    values, first = table[:, 1:], table[0, 1:].copy()
    origin = first + chunk.weight @ (values - first) / chunk.weight.sum()  # Exact for a constant.
    values -= origin
    table *= np.sqrt(chunk.weight)[:, None]
    return _Summary(
        chunk.columns, chunk.weight.sum(), origin, triangle([table]), Tally.of(chunk.weight)
    )


def _merge_blocks(parts: list[Parts]) -> Parts:
    labels = sorted({label for part in parts for label in part.summaries})
    summaries = {k: _merge(*(x.summaries[k] for x in parts if k in x.summaries)) for k in labels}
    return replace(parts[0], summaries=summaries, heights=sum((part.heights for part in parts), ()))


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
        name: Levels(each.declared, frozenset().union(*(part.levels[name].seen for part in parts)))
        for name, each in first.levels.items()
    }
    return replace(first, levels=levels)


def _layout(columns: Columns) -> tuple[Any, ...]:
    return columns.sources, {name: each.declared for name, each in columns.levels.items()}


def _equivalent_rows(summary: _Summary) -> Sample:
    """A rotation turns the factor's first column into ones, so that its rows read as data."""
    factor, count = summary.factor, len(summary.factor)
    rows = helmert(count, full=True).T @ factor * (np.sqrt(count) / factor[0, 0])
    weight = np.full(count, summary.weight / count)
    return Sample(
        rows[:, 1:-1],
        summary.columns,
        rows[:, -1].copy(),
        weight,
        None,
        summary.origin,
        summary.tally,
    )
