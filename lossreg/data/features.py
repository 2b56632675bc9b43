"""X as a matrix of numbers: for fitting, and again in the same form for prediction."""

from collections import Counter
from collections.abc import Container, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Indices, Mask, Matrix, Table
from lossreg.data.columns import Columns
from lossreg.data.frames import Frame, as_frame, sparse_storage
from lossreg.data.levels import read_levels
from lossreg.data.matching import level_codes
from lossreg.data.numbers import as_matrix, as_reals, reject_non_finite
from lossreg.data.spelling import is_blank

# From here on float32 holds whole numbers only. Those are dates or counts, and no rounding error.
_WHOLE_IN_FLOAT32 = 2.0**23


@dataclass(frozen=True, eq=False)
class _Values:
    """Some columns of a frame, with no value missing."""

    block: Table  # The columns of plain numbers, which are read at once.
    block_names: Sequence[Hashable]
    series: dict[Hashable, nw.Series[Any]]  # The others.


def read_features(X: Any) -> tuple[Matrix, Columns]:
    """X as a matrix, which may share its memory, and the columns that it has."""
    frame = as_frame(X)
    if frame is None:
        matrix = as_matrix(X, "X")
        columns = Columns(range(matrix.shape[1]))
        is_float32 = np.full(len(columns), matrix.dtype == np.float32)
    else:
        values = _read_values(frame, frame.names, ())
        columns = _describe(frame, values)
        matrix = _encode(values, columns, "error")
        is_float32 = np.repeat(frame.is_float32(), columns.widths)
    if len(columns) == 0:
        raise ValueError("X has no columns.")
    if is_float32.any():
        columns = columns.with_float32(is_float32 & _has_fractions(matrix))
    return matrix, columns


def read_features_like(X: Any, columns: Columns, wanted: Indices, unseen: str) -> Matrix:
    """Some encoded columns of new rows. A frame is matched by name if the fitted rows had names."""
    require_unseen(unseen)
    frame = as_frame(X)
    if frame is not None and columns.frame_library is not None:
        found = columns.behind(wanted)
        matrix = _encode(_read_values(frame, found.sources, found.levels), found, unseen)
        places = np.array([found.position[columns.names[j]] for j in wanted.tolist()], np.intp)
    else:
        matrix, found = read_features(X)
        places = wanted
        if matrix.shape[1] != len(columns):
            hint = " Pass a frame, so that categoricals can be encoded." if columns.levels else ""
            raise ValueError(
                f"X has {matrix.shape[1]} columns, but the model was fitted on {len(columns)}."
                + hint
            )
    if len(places) < matrix.shape[1]:
        matrix = matrix[:, places]
    reject_non_finite(matrix, lambda k: found.describe(places[k]))
    return matrix


def require_unseen(unseen: str) -> None:
    if unseen not in ("error", "baseline"):
        raise ValueError(f"unseen must be 'error' or 'baseline', not {unseen!r}.")


def _has_fractions(matrix: Matrix) -> Mask:
    first_row = matrix[[0]].toarray()[0] if sp.issparse(matrix) else matrix[0]
    return np.abs(first_row) < _WHOLE_IN_FLOAT32


def _read_values(
    frame: Frame, names: Sequence[Hashable], categorical: Container[Hashable]
) -> _Values:
    if len(frame) == 0:
        raise ValueError("X has no rows.")
    frame.require(names)
    block_names = frame.plain_numbers([name for name in names if name not in categorical])
    block = frame.block(block_names)
    is_complete = ~np.isnan(block).any(axis=0)
    complete = {name for name, whole in zip(block_names, is_complete, strict=True) if whole}
    series = {name: frame.series(name) for name in names if name not in complete}
    _reject_missing(series)
    _reject_blank(series)
    return _Values(block, block_names, series)


def _reject_missing(series: dict[Hashable, nw.Series[Any]]) -> None:
    rows = {name: _missing_rows(each) for name, each in series.items()}
    names = [name for name in rows if len(rows[name])]
    if not names:
        return
    first, *others = names
    more = f" Values are also missing in {', '.join(map(repr, others))}." if others else ""
    raise ValueError(
        f"Column {first!r} of X has a missing value (NaN or null) in row {rows[first][0]}.{more} "
        "Impute them, or drop those rows."
    )


def _missing_rows(series: nw.Series[Any]) -> Indices:
    stored = sparse_storage(series)
    if stored is not None and stored.fill_value == 0:
        return stored.sp_index.indices[stored.sp_values != stored.sp_values]
    if series.dtype.is_float():  # As an array, it has NaN for a null too.
        return np.flatnonzero(np.isnan(series.to_numpy().astype(np.float64, copy=False)))
    return np.flatnonzero(np.array(series.is_null().to_numpy(), bool))


def _reject_blank(series: dict[Hashable, nw.Series[Any]]) -> None:
    for name, each in series.items():
        values = each.to_list() if each.dtype in (nw.String, nw.Object) else []
        texts = {value for value in values if isinstance(value, str)}
        if any(map(is_blank, texts)):
            row = next(k for k, value in enumerate(values) if is_blank(value))
            raise ValueError(
                f"Column {name!r} of X has a missing value (a blank cell) in row {row}. That is "
                f"the text {values[row]!r} and not NaN, so dropna() keeps it. Replace such cells "
                "by NaN, and then impute them or drop those rows."
            )


def _describe(frame: Frame, values: _Values) -> Columns:
    found = {name: read_levels(each, name) for name, each in values.series.items()}
    levels = {name: each for name, each in found.items() if each is not None}
    columns = Columns(frame.names, levels, frame.library)
    if levels:
        name, count = Counter([*columns.names, *levels]).most_common(1)[0]
        if count > 1:
            raise ValueError(f"With its categoricals as indicators, X has two columns {name!r}.")
    return columns


def _encode(values: _Values, columns: Columns, unseen: str) -> Matrix:
    """A frame with a sparse column gives a sparse matrix."""
    if not values.series:
        return values.block
    n = len(values.block)
    block_places = np.array([columns.position[name] for name in values.block_names], np.intp)
    entries = (_entries(name, each, columns, unseen) for name, each in values.series.items())
    if all(sparse_storage(each) is None for each in values.series.values()):
        matrix = np.zeros((n, len(columns)), order="F")
        matrix[:, block_places] = values.block
        for numbers, rows, places in entries:
            matrix[rows, places] = numbers
        return matrix
    block = sp.coo_array(values.block)
    parts = [(block.data, block.row, block_places[block.col])]
    parts += [np.broadcast_arrays(*each) for each in entries]  # type: ignore[misc]
    numbers, rows, places = map(np.concatenate, zip(*parts, strict=True))
    stored = sp.csc_array((numbers.astype(np.float64), (rows, places)), shape=(n, len(columns)))
    stored.eliminate_zeros()
    return stored


def _entries(
    name: Hashable, series: nw.Series[Any], columns: Columns, unseen: str
) -> tuple[Any, Indices, Any]:
    """The values of one column of a frame, with their rows and encoded columns. The rest are 0."""
    what = f"Column {name!r} of X"
    places = np.array(columns.positions(name, "X"), np.intp)
    if name in columns.levels:
        codes = level_codes(series.to_list(), columns.levels[name], what, unseen)
        rows = np.flatnonzero(codes)
        return 1.0, rows, places[codes[rows] - 1]
    stored = sparse_storage(series)
    if stored is not None and stored.fill_value == 0:
        return as_reals(stored.sp_values, what), stored.sp_index.indices, places[0]
    dtype = series.dtype
    if dtype.is_nested() or dtype.is_temporal() or dtype == nw.Binary:
        raise ValueError(
            f"{what} has dtype {type(dtype).__name__.lower()}, which does not hold real "
            "numbers. Derive numbers from it, or drop it."
        )
    numbers = as_reals(np.asarray(series.to_numpy()), what, " Make it all numbers, or all text.")
    return numbers, np.arange(len(numbers)), places[0]
