"""The arguments of an estimator's methods that have an entry for each row."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from lossreg.arrays import Vector
from lossreg.data.blocks import Blocks, in_memory, is_dask, is_shuffled, map_rows
from lossreg.data.numbers import as_column
from lossreg.data.sample import pandas_indexes, read_weight, reject_shuffled_index


class Rows(NamedTuple):
    X: Any
    y: Any
    sample_weight: Any = None
    offset: Any = None
    groups: Any = None

    @property
    def columns(self) -> dict[str, Any]:
        """All that are given beside X, by name."""
        named = self._asdict().items()
        return {name: value for name, value in named if name != "X" and value is not None}

    def computed(self) -> "Rows":
        """With all but X in memory, and so paired with it by position."""
        columns = self.columns
        rows = self._replace(**dict(zip(columns, in_memory(**columns), strict=True)))
        reject_shuffled_index(rows._asdict())
        return rows


def predictions(predict: Callable[..., Any], rows: Rows) -> tuple[Any, Any, Any]:
    """The predictions, y and the weights, in one order."""
    if not is_dask(rows.X):
        rows = rows.computed()
        return predict(rows.X, offset=rows.offset), rows.y, rows.sample_weight
    predicted, y, weight = map_rows(partial(_predict_block, predict), rows.X, rows.columns)
    return predicted, y, weight


def _predict_block(predict: Callable[..., Any], block: Any, columns: dict[str, Any]) -> list[Any]:
    weight = columns.get("sample_weight", np.ones(block.shape[0]))
    return [predict(block, offset=columns.get("offset")), columns["y"], weight]


class LabelledRows(NamedTuple):
    """A classifier's rows, whose y and weights can be compared and multiplied entry by entry."""

    rows: Rows
    labels: NDArray[Any]  # All of y, in memory.
    weight: Any  # The sample weights in the order of ``labels``, or None.

    @classmethod
    def read(cls, rows: Rows) -> "LabelledRows":
        """After a Dask shuffle, only what is computed with X's own blocks pairs up with them."""
        if is_shuffled(rows.X):
            held = Blocks.of(rows.X, rows.columns).gather(["y", "sample_weight"]).columns
            rows = rows._replace(y=_lazy_column(rows.y))
            if rows.sample_weight is not None:
                rows = rows._replace(sample_weight=_lazy_column(rows.sample_weight))
            return cls(rows, as_column(held["y"], "y"), held.get("sample_weight"))
        rows = rows.computed()
        labels = as_column(rows.y, "y")
        weight = rows.sample_weight
        if weight is not None:
            weight = with_index(as_column(weight, "sample_weight"), weight, rows.X)
        rows = rows._replace(y=with_index(labels, rows.y, rows.X), sample_weight=weight)
        return cls(rows, labels, weight)

    def weighted(self, classes: NDArray[Any], factors: Vector) -> "LabelledRows":
        """With each row's weight multiplied by the factor of its class."""
        rows = self.rows
        weight = read_weight(self.weight, len(self.labels))
        weight *= factors[np.searchsorted(classes, self.labels)]
        if not is_dask(rows.y):
            given = with_index(weight, rows.sample_weight, rows.X)
        else:
            pairs = zip(classes.tolist(), factors.tolist(), strict=True)
            given = sum((rows.y == label) * factor for label, factor in pairs)
            if rows.sample_weight is not None:
                given = given * rows.sample_weight
        return LabelledRows(rows._replace(sample_weight=given), self.labels, weight)


def _lazy_column(column: Any) -> Any:
    """One-dimensional, and without the order that a categorical's labels may have."""
    column = column.squeeze() if column.ndim == 2 else column
    return column.astype(column.dtype.categories.dtype) if column.dtype == "category" else column


def with_index(values: NDArray[Any], given: Any, X: Any) -> Any:
    """With the index that they were given with, which a Dask X is checked against when read."""
    if not (is_dask(X) and pandas_indexes({"given": given})):
        return values
    return nw.dependencies.get_pandas().Series(values, given.index, values.dtype)
