"""X as a matrix of numbers: for fitting, and again in the same form for prediction."""

from collections import Counter
from collections.abc import Hashable
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from lossreg.arrays import Matrix, Table
from lossreg.data.columns import Columns, Levels
from lossreg.data.numbers import as_matrix, as_reals, reject_non_finite, reject_nulls


def read_features(X: Any) -> tuple[Matrix, Columns]:
    """X as a matrix, which may share its memory, and the columns that it has."""
    frame = _as_frame(X)
    if frame is None:
        matrix = as_matrix(X, "X")
        columns = Columns(range(matrix.shape[1]), is_float32=bool(matrix.dtype == np.float32))
    else:
        columns = _describe(frame)
        matrix = _encode(frame, columns)
    if len(columns) == 0:
        raise ValueError("X has no columns.")
    return matrix, columns


def read_features_like(X: Any, columns: Columns) -> Matrix:
    """New rows, encoded as the fitted ones were. A frame is matched by name if they had names."""
    frame = _as_frame(X)
    if frame is not None and columns.frame_library is not None:
        matrix = _encode(frame, columns)
        reject_non_finite(matrix, columns.describe)
        return matrix
    matrix, found = read_features(X)
    reject_non_finite(matrix, found.describe)
    if matrix.shape[1] != len(columns):
        hint = " Pass a frame, so that categoricals can be encoded." if columns.levels else ""
        raise ValueError(
            f"X has {matrix.shape[1]} columns, but the model was fitted on {len(columns)}.{hint}"
        )
    return matrix


def _declared_levels(series: nw.Series[Any]) -> tuple[Hashable, ...] | None:
    """A categorical's levels in their order, or None for any other column."""
    if series.dtype not in (nw.Categorical, nw.Enum):
        return None
    if series.dtype == nw.Categorical and series.implementation.is_polars():
        # Polars shares one unordered pool of levels among all its Categorical columns.
        return tuple(sorted(series.drop_nulls().unique().to_list()))
    return tuple(series.cat.get_categories().to_list())


def _as_frame(X: Any) -> nw.DataFrame[Any] | None:
    frame = X if isinstance(X, np.ndarray) else nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise ValueError("X is a lazy frame. Load it into memory first, with collect().")
    return frame if isinstance(frame, nw.DataFrame) else None


def _describe(frame: nw.DataFrame[Any]) -> Columns:
    levels: dict[Hashable, Levels] = {}
    for series in map(frame.get_column, frame.columns):
        if (declared := _declared_levels(series)) is not None:
            levels[series.name] = Levels(declared, frozenset(series.unique().to_list()))
    is_float32 = tuple(dtype == nw.Float32 for dtype in frame.schema.values())
    columns = Columns(tuple(frame.columns), levels, frame.implementation.value, is_float32)
    for name, count in Counter([*columns.names, *levels]).items():
        if count > 1:
            raise ValueError(f"With its categoricals as indicators, X has two columns {name!r}.")
    return columns


def _encode(frame: nw.DataFrame[Any], columns: Columns) -> Table:
    if len(frame) == 0:
        raise ValueError("X has no rows.")
    present: dict[Hashable, Any] = {series.name: series for series in frame.iter_columns()}
    matrix = np.empty((len(frame), len(columns)), order="F")
    for source in columns.sources:
        what = f"Column {source!r} of X"
        if source not in present:
            raise ValueError(f"X is missing column {source!r}, which the model was fitted on.")
        series = present[source]
        reject_nulls(series, what)
        if source in columns.levels:
            block = _indicators(series, columns.levels[source], what)
        else:
            block = _numeric(series, what)[:, None]
        matrix[:, columns.positions(source, "X")] = block
    return matrix


def _numeric(series: nw.Series[Any], what: str) -> Any:
    values = series.to_numpy()
    if values.ndim != 1:
        raise ValueError(f"{what} has dtype {series.dtype}, which does not hold single numbers.")
    return as_reals(values, what, " Give it a categorical dtype to use its levels as indicators.")


def _indicators(series: nw.Series[Any], levels: Levels, what: str) -> Any:
    values = series.to_list()
    for value in dict.fromkeys(values):
        if value not in levels.seen:
            raise ValueError(f"{what} has the unseen level {value!r}: no fitted row had it.")
    code = {level: k for k, level in enumerate(levels.declared)}
    return np.array([code[value] for value in values])[:, None] == np.arange(1, len(code))
