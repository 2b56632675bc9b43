"""A Dask input as blocks of whole rows. Dask is imported only when one is given.

A block of X reaches its task together with the same rows of y and of every other argument, from
one computation. ``row_order.py`` says why nothing less will do.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, TypeVar

import narwhals.stable.v2 as nw
import numpy as np

from lossreg.data.numbers import as_array, as_column
from lossreg.data.row_order import (
    CHANGED_ROWS,
    RowOrder,
    cannot_pair,
    index_differences,
    require_same_order,
    row_keys,
    shuffles,
)
from lossreg.data.sample import require_rows

Result = TypeVar("Result")
Task = Callable[[Any, dict[str, Any]], Result]  # Of a block of X, and its rows of each column.

FAN_IN = 8  # The results of so many blocks are combined at a time.


def is_dask(value: Any) -> bool:
    return type(value).__module__.partition(".")[0] == "dask"


def is_shuffled(value: Any) -> bool:
    return is_dask(value) and bool(shuffles(_row_blocks(value)[0].dask))


def in_memory(**arguments: Any) -> list[Any]:
    """The arguments that go with an X in memory. Those that are Dask collections are computed."""
    lazy = {name: value for name, value in arguments.items() if is_dask(value)}
    if not lazy:
        return list(arguments.values())
    for name, value in lazy.items():
        if is_shuffled(value):
            raise cannot_pair(name)
    (computed,) = _compute(lazy)
    return list((arguments | computed).values())


class Gathered(NamedTuple):
    """Some columns in memory, and for each block the order in which their rows came."""

    columns: dict[str, Any]
    orders: list[RowOrder]


@dataclass(frozen=True, eq=False)
class Blocks:
    """The delayed blocks of X, and for each column its rows of each block.

    A column is any argument with an entry for each row, such as y.
    """

    X: list[Any]
    lazy: dict[str, list[Any]]  # The columns that are Dask collections.
    held: dict[str, list[Any]]  # Those in memory.
    heights: tuple[int, ...] | None  # None if only computing the blocks would tell.
    is_shuffled: bool

    @classmethod
    def of(cls, X: Any, columns: dict[str, Any]) -> "Blocks":
        """Blocks of unknown height are taken to pair up. Each pair is checked when it is read."""
        if X.ndim != 2:
            raise ValueError(f"X must be two-dimensional (rows by columns), but has {X.ndim}.")
        blocks = _row_blocks(X)
        lazy = {name: _row_blocks(value) for name, value in columns.items() if is_dask(value)}
        own_shuffles = shuffles(blocks[0].dask)
        for name in columns:
            if own_shuffles != (shuffles(lazy[name][0].dask) if name in lazy else set()):
                raise cannot_pair(name)
        heights = _known_heights(X)
        held = {}
        for name, value in columns.items():
            has_as_many = name in lazy and len(lazy[name]) == len(blocks)
            if has_as_many and _known_heights(value) == _known_heights(X):
                continue
            heights = heights or _count_rows(blocks)
            if name in lazy:
                own_heights = _known_heights(value) or _count_rows(lazy[name])
                require_rows(sum(heights), {name: sum(own_heights)})
                lazy[name] = _regrouped(lazy[name], own_heights, heights)
            else:
                held[name] = _split(value, heights, name)
        return cls(blocks, lazy, held, heights, bool(own_shuffles))

    def only(self, names: Collection[str]) -> "Blocks":
        """With those of the Dask columns that have these names, and no other column."""
        return replace(self, lazy={k: v for k, v in self.lazy.items() if k in names}, held={})

    def reduce(
        self, tasks: Sequence[Task[Result] | None], combine: Callable[[list[Result]], Result]
    ) -> Result:
        """One pass, with a task for each block that is not to be skipped.

        ``combine`` gets results in the order of the blocks, and then its own results.
        """
        from dask import delayed

        results = []
        for k, task in enumerate(tasks):
            if task is not None:
                held = {name: parts[k] for name, parts in self.held.items()}
                lazy = {name: parts[k] for name, parts in self.lazy.items()}
                results.append(delayed(_Visit(task, k, held).run)(self.X[k], **lazy))
        while len(results) > 1:
            batches = [results[k : k + FAN_IN] for k in range(0, len(results), FAN_IN)]
            results = [delayed(_Combination(combine).run)(*batch) for batch in batches]
        (whole,) = _compute(*results)
        require_same_order(whole.index_differences)
        return whole.result

    def gather(self, names: Collection[str]) -> Gathered:
        """Those of the Dask columns that have these names. X is read only to count its rows."""
        from dask import delayed

        lazy = self.only(names).lazy
        if not lazy:
            heights = self.heights or _count_rows(self.X)
            return Gathered({}, [RowOrder.of(row_keys(each, []), False) for each in heights])
        blocks = zip(*lazy.values(), strict=True)
        found = _compute(*(delayed(_with_order)(list(lazy), not self.held, *x) for x in blocks))
        columns = {name: concatenate([block[name] for block, _ in found]) for name in lazy}
        return Gathered(columns, [order for _, order in found])


def map_rows(function: Task[list[Any]], X: Any, columns: dict[str, Any]) -> list[Any]:
    """One pass. For each block with rows, the function gives some arrays, which are joined."""

    def task(block: Any, columns: dict[str, Any]) -> list[list[Any]]:
        return [function(block, columns)] if block.shape[0] else []

    blocks = Blocks.of(X, columns)
    found = blocks.reduce([task] * len(blocks.X), _chained)
    if not found:
        raise ValueError("X has no rows.")
    return [concatenate(list(parts)) for parts in zip(*found, strict=True)]


def concatenate(parts: list[Any]) -> Any:
    """Arrays, or pandas objects with their index, one below the other."""
    if not hasattr(parts[0], "iloc"):
        return np.concatenate(parts)
    return nw.dependencies.get_pandas().concat([part for part in parts if len(part)] or parts[:1])


def row_ranges(heights: Sequence[int]) -> list[slice]:
    return [slice(start, stop) for start, stop in pairwise(accumulate(heights, initial=0))]


@dataclass(frozen=True, eq=False)
class _Visited:
    result: Any
    index_differences: dict[tuple[str, str], int]


@dataclass(frozen=True, eq=False)
class _Visit:
    """It holds its arguments, so that Dask does not search them for tasks."""

    task: Task[Any]
    number: int
    held: dict[str, Any]

    def run(self, block: Any, **lazy: Any) -> _Visited:
        columns = lazy | self.held
        try:
            require_rows(block.shape[0], {name: len(each) for name, each in columns.items()})
            return _Visited(self.task(block, columns), index_differences({"X": block, **columns}))
        except ValueError as error:
            raise ValueError(f"In block {self.number} of the Dask input: {error}") from error


@dataclass(frozen=True, eq=False)
class _Combination:
    combine: Callable[[list[Any]], Any]

    def run(self, *parts: _Visited) -> _Visited:
        differences: Counter[tuple[str, str]] = Counter()
        for part in parts:
            differences.update(part.index_differences)
        return _Visited(self.combine([part.result for part in parts]), differences)


def _chained(lists: list[list[Any]]) -> list[Any]:
    return [entry for each in lists for entry in each]


def _with_order(names: list[str], may_move: bool, *parts: Any) -> tuple[dict[str, Any], RowOrder]:
    columns = dict(zip(names, parts, strict=True))
    for name, part in columns.items():
        if len(part) != len(parts[0]):
            raise ValueError(f"The Dask blocks of {names[0]} and {name} differ in their lengths.")
    return columns, RowOrder.of(row_keys(len(parts[0]), list(parts)), may_move)


def _compute(*delayed: Any) -> tuple[Any, ...]:
    from dask.base import compute

    return compute(*delayed)


def _is_array(collection: Any) -> bool:
    return hasattr(type(collection), "chunks")


def _row_blocks(collection: Any) -> list[Any]:
    """The graph is left as it is. Optimized apart, X and y would each get a shuffle of its own."""
    if not _is_array(collection):
        return collection.to_delayed(optimize_graph=False)
    if collection.ndim == 2:
        collection = collection.rechunk({1: -1})
    return collection.to_delayed(optimize_graph=False).ravel().tolist()


def _known_heights(collection: Any) -> tuple[int, ...] | None:
    is_known = _is_array(collection) and not math.isnan(collection.shape[0])
    return collection.chunks[0] if is_known else None


def _count_rows(blocks: list[Any]) -> tuple[int, ...]:
    return _compute(*(block.shape[0] for block in blocks))


def _split(column: Any, heights: tuple[int, ...], name: str) -> list[Any]:
    """A column in memory, in parts of these heights. A frame or series stays one."""
    table = nw.from_native(column, allow_series=True, pass_through=True)
    is_table = isinstance(table, nw.DataFrame | nw.Series)
    if not is_table:
        table = as_array(column, name)
        table = table if table.ndim == 2 else as_column(column, name)
    require_rows(sum(heights), {name: len(table)})
    parts = [table[rows] for rows in row_ranges(heights)]
    return [part.to_native() for part in parts] if is_table else parts


def _regrouped(blocks: list[Any], heights: tuple[int, ...], wanted: tuple[int, ...]) -> list[Any]:
    """The same rows, in blocks of the wanted heights."""
    from dask import delayed

    ranges = row_ranges(heights)
    regrouped = []
    for rows in row_ranges(wanted):
        parts = [
            delayed(_cut)(block, height, max(rows.start - own.start, 0), rows.stop - own.start)
            for block, height, own in zip(blocks, heights, ranges, strict=True)
            if own.start < rows.stop and rows.start < own.stop
        ]
        regrouped.append(
            delayed(concatenate)(parts or [delayed(_cut)(blocks[0], heights[0], 0, 0)])
        )
    return regrouped


def _cut(block: Any, height: int, start: int, stop: int) -> Any:
    if len(block) != height:
        raise ValueError(CHANGED_ROWS)
    return getattr(block, "iloc", block)[start:stop]
