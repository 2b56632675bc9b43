"""A Dask array or frame as blocks of whole rows. Dask is imported only when one is given."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from lossreg.data.numbers import as_column
from lossreg.data.sample import require_rows

Result = TypeVar("Result")


def is_dask(value: Any) -> bool:
    return type(value).__module__.partition(".")[0] == "dask"


def map_blocks(function: Callable[..., Any], X: Any, **columns: Any) -> list[Any]:
    """For each block of X, a delayed ``function(block, **columns)`` on the same rows.

    ``columns`` have one entry per row, and may be in memory.
    """
    from dask import delayed

    if X.ndim != 2:
        raise ValueError(f"X must be two-dimensional (rows by columns), but has {X.ndim}.")
    if not all(_is_split_like(X, column) for column in columns.values()):
        heights = _heights(X)
        columns = {name: _split(column, heights, name) for name, column in columns.items()}
    blocks = zip(*map(row_blocks, [X, *columns.values()]), strict=True)
    return [
        delayed(_on_block)(function, k, block, **dict(zip(columns, others, strict=True)))
        for k, (block, *others) in enumerate(blocks)
    ]


def require_known_categories(X: Any) -> None:
    for name, dtype in getattr(X, "dtypes", {}).items():
        if dtype == "category" and not X[name].cat.known:
            raise ValueError(
                f"Column {name!r} of X has unknown categories, which may differ between its "
                "partitions. Find them first, with X.categorize()."
            )


def compute(*delayed: Any) -> tuple[Any, ...]:
    from dask.base import compute

    return compute(*delayed)


def count_rows(X: Any) -> int:
    return int(sum(_heights(X)))


def _on_block(function: Callable[..., Result], k: int, block: Any, **columns: Any) -> Result:
    try:
        return function(block, **columns)
    except ValueError as error:
        raise ValueError(f"In block {k} of the Dask input: {error}") from error


def _chunks(value: Any) -> tuple[float, ...]:
    """The height of each block, or NaN where only computing it would tell."""
    return value.chunks[0] if hasattr(type(value), "chunks") else (math.nan,) * value.npartitions


def _is_split_like(X: Any, column: Any) -> bool:
    """Blocks of unknown height are taken to pair up. Each pair is checked when it is read."""
    return is_dask(column) and np.array_equal(_chunks(X), _chunks(column), equal_nan=True)


def _heights(value: Any) -> tuple[int, ...]:
    from dask import delayed

    if np.isnan(_chunks(value)).any():
        return compute(*map(delayed(len), row_blocks(value)))
    return value.chunks[0]


def _split(column: Any, heights: tuple[int, ...], name: str) -> Any:
    from dask.array.core import asarray

    if not is_dask(column):
        array = asarray(as_column(column, name), chunks=-1)
    elif hasattr(type(column), "chunks"):
        array = column.copy().compute_chunk_sizes() if math.isnan(column.shape[0]) else column
    else:
        array = column.to_dask_array(lengths=True)
    require_rows(sum(heights), {name: len(array)})
    return array.rechunk({0: heights})


def row_blocks(value: Any) -> list[Any]:
    """The graph is left as it is, so that what X and y share is computed once."""
    if hasattr(type(value), "chunks") and value.ndim == 2:
        value = value.rechunk({1: -1})
    blocks = value.to_delayed(optimize_graph=False)
    return blocks if isinstance(blocks, list) else blocks.ravel().tolist()
