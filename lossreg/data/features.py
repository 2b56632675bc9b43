"""X as a matrix of numbers: for fitting, and again in the same form for prediction."""

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Indices, Matrix
from lossreg.data.columns import Columns, Levels
from lossreg.data.levels import read_levels, tidy
from lossreg.data.numbers import as_matrix, as_reals, reject_non_finite

Named = dict[Hashable, Any]  # Narwhals series.


def read_features(X: Any) -> tuple[Matrix, Columns]:
    """X as a matrix, which may share its memory, and the columns that it has."""
    frame = _as_frame(X)
    if frame is None:
        matrix = as_matrix(X, "X")
        columns = Columns(range(matrix.shape[1]), is_float32=bool(matrix.dtype == np.float32))
    else:
        series = _complete(frame, frame.columns)
        columns = _describe(frame, series)
        matrix = _encode(series, columns, len(frame), "error")
    if len(columns) == 0:
        raise ValueError("X has no columns.")
    return matrix, columns


def read_features_like(X: Any, columns: Columns, wanted: Indices, unseen: str) -> Matrix:
    """Some encoded columns of new rows. A frame is matched by name if the fitted rows had names."""
    require_unseen(unseen)
    frame = _as_frame(X)
    if frame is not None and columns.frame_library is not None:
        found = columns.behind(wanted)
        matrix = _encode(_complete(frame, found.sources), found, len(frame), unseen)
        places = np.array([found.positions(columns.names[j], "X")[0] for j in wanted], np.intp)
    else:
        (matrix, found), places = read_features(X), wanted
        if matrix.shape[1] != len(columns):
            hint = " Pass a frame, so that categoricals can be encoded." if columns.levels else ""
            raise ValueError(
                f"X has {matrix.shape[1]} columns, but the model was fitted on {len(columns)}."
                + hint
            )
    matrix = matrix if len(places) == matrix.shape[1] else matrix[:, places]
    reject_non_finite(matrix, lambda k: found.describe(places[k]))
    return matrix


def require_unseen(unseen: str) -> None:
    if unseen not in ("error", "baseline"):
        raise ValueError(f"unseen must be 'error' or 'baseline', not {unseen!r}.")


def _as_frame(X: Any) -> nw.DataFrame[Any] | None:
    if isinstance(X, np.ndarray) or sp.issparse(X):
        return None
    if nw.dependencies.is_into_dataframe(X):
        names = X.column_names if nw.dependencies.is_pyarrow_table(X) else X.columns
        for name in [name for name, count in Counter(names).items() if count > 1][:1]:
            raise ValueError(f"X has more than one column named {name!r}. Rename or drop one.")
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise ValueError("X is a lazy frame. Load it into memory first, with collect().")
    return frame if isinstance(frame, nw.DataFrame) else None


def _complete(frame: nw.DataFrame[Any], names: Iterable[Hashable]) -> Named:
    """These columns, if they are all there and no value is missing."""
    if len(frame) == 0:
        raise ValueError("X has no rows.")
    present: Named = {series.name: series for series in frame.iter_columns()}
    for name in [name for name in names if name not in present][:1]:
        alike = [each for each in present if str(each).strip() == str(name).strip()]
        hint = f" It has {alike[0]!r}, which is not the same name." if alike else ""
        raise ValueError(f"X is missing column {name!r}, which the model uses.{hint}")
    series = {name: present[name] for name in names}
    gaps = {name: row for name in series if (row := _first_missing(series[name])) is not None}
    for name, row in list(gaps.items())[:1]:
        others = ", ".join(map(repr, list(gaps)[1:]))
        raise ValueError(
            f"Column {name!r} of X has a missing value (NaN or null) in row {row}."
            + f" Values are also missing in {others}." * bool(others)
            + " Impute them, or drop those rows."
        )
    return series


def _first_missing(series: nw.Series[Any]) -> int | None:
    """A blank cell of text is missing too."""
    if (stored := _sparse_array(series)) is not None and stored.fill_value == 0:
        rows = stored.sp_index.indices[stored.sp_values != stored.sp_values]
        return int(rows[0]) if len(rows) else None
    dtype = series.dtype
    if dtype.is_float():  # As an array, it has NaN for a null too.
        missing = np.isnan(series.to_numpy().astype(np.float64, copy=False))
    else:
        missing = np.array(series.is_null().to_numpy(), bool)
    if dtype == nw.String and not missing.any():
        values = series.to_list()
        if blanks := {each for each in set(map(str, values)) if not tidy(each)}:
            missing = np.array([str(each) in blanks for each in values])
    return int(np.argmax(missing)) if missing.any() else None


def _sparse_array(series: nw.Series[Any]) -> Any:
    """The storage of a sparse pandas column, or None for any other."""
    array = series.to_native().array if series.implementation.is_pandas() else None
    return array if hasattr(array, "sp_index") else None


def _describe(frame: nw.DataFrame[Any], series: Named) -> Columns:
    levels = {name: found for name, each in series.items() if (found := read_levels(each))}
    is_float32 = tuple(each.dtype == nw.Float32 for each in series.values())
    columns = Columns(tuple(series), levels, frame.implementation.value, is_float32)
    for name, count in Counter([*columns.names, *levels]).items():
        if count > 1:
            raise ValueError(f"With its categoricals as indicators, X has two columns {name!r}.")
    return columns


def _encode(series: Named, columns: Columns, n: int, unseen: str) -> Matrix:
    """A frame with a sparse column gives a sparse matrix."""
    is_sparse = any(_sparse_array(each) is not None for each in series.values())
    matrix = np.zeros((n, 0 if is_sparse else len(columns)), order="F")
    entries = []
    for source, each in series.items():
        what, places = f"Column {source!r} of X", np.array(columns.positions(source, "X"), np.intp)
        values: Any = 1.0
        if source in columns.levels:
            codes = _codes(each, columns.levels[source], what, unseen)
            rows, at = codes.nonzero()[0], places[codes[codes > 0] - 1]
        else:
            (rows, values), at = _numeric(each, what), places[0]
        if is_sparse:
            rows = np.arange(n) if isinstance(rows, slice) else rows
            entries.append(np.broadcast_arrays(values, rows, at))
        else:
            matrix[rows, at] = values
    if not is_sparse:
        return matrix
    values, rows, at = map(np.concatenate, zip(*entries, strict=True))
    stored = sp.csc_array((values.astype(np.float64), (rows, at)), shape=(n, len(columns)))
    stored.eliminate_zeros()
    return stored


def _numeric(series: nw.Series[Any], what: str) -> tuple[Any, Any]:
    """Some rows, or a slice of all, and the values there. The others are zero."""
    if (stored := _sparse_array(series)) is not None and stored.fill_value == 0:
        return stored.sp_index.indices, as_reals(stored.sp_values, what)
    if (dtype := series.dtype).is_nested() or dtype.is_temporal() or dtype == nw.Binary:
        raise ValueError(
            f"{what} has dtype {type(dtype).__name__.lower()}, which does not hold real "
            "numbers. Derive numbers from it, or drop it."
        )
    values = np.asarray(series.to_numpy())
    return slice(None), as_reals(values, what, " Make it all numbers, or all text.")


def _codes(series: nw.Series[Any], levels: Levels, what: str, unseen: str) -> Indices:
    """The place of each row's level. Padding around text is ignored."""
    known = {level: k for k, level in enumerate(levels.declared) if level in levels.seen}
    values, are_text = series.to_list(), {isinstance(level, str) for level in known}
    code = {}
    for value in dict.fromkeys(values):
        is_text = isinstance(value, str)
        level = tidy(value) if is_text and value not in known else value
        if level not in known and is_text not in are_text:
            raise ValueError(
                f"{what} has the unseen level {value!r}, of another type than the fitted levels, "
                f"such as {next(iter(known))!r}."
            )
        if level not in known and unseen == "error":
            raise ValueError(
                f"{what} has the unseen level {value!r}: no fitted row had it. With "
                "unseen='baseline', it is predicted as the first level."
            )
        code[value] = known.get(level, 0)
    return np.array([code[value] for value in values], np.intp)
