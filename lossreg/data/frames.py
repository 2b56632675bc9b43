"""A table's columns: the plain numbers as one block, and the others one by one.

Columns are found by position, since a library may read a name as a pattern or as a row.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any, Self, final

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Matrix
from lossreg.data.numbers import as_array, as_matrix


class Frame(ABC):
    def __init__(self, table: Any, names: Sequence[Hashable]) -> None:
        self.names = tuple(names)
        self._table = table
        self._position = dict(zip(names, range(len(names)), strict=True))
        self._dtypes = self._read_dtypes()

    def __len__(self) -> int:
        return self._table.shape[0]

    def renamed(self, names: Sequence[Hashable]) -> Self:
        return type(self)(self._table, names)

    def without(self, names: Sequence[Hashable]) -> Self:
        kept = [j for j, name in enumerate(self.names) if name not in names]
        return type(self)(self._columns(kept), [self.names[j] for j in kept])

    def require(self, names: Sequence[Hashable]) -> None:
        for name in names:
            if name not in self._position:
                alike = [each for each in self.names if str(each).strip() == str(name).strip()]
                hint = f" It has {alike[0]!r}, which is not the same name." if alike else ""
                raise ValueError(f"X is missing column {name!r}, which the model uses.{hint}")

    def plain_numbers(self, names: Sequence[Hashable]) -> list[Hashable]:
        """Those of these columns that ``block`` can read."""
        dtypes, position = self._dtypes, self._position
        return [name for name in names if self._is_plain(dtypes[position[name]])]

    def block(self, names: Sequence[Hashable]) -> Matrix:
        """As float64, with NaN for a missing value. It may share the table's memory."""
        if not names:
            return np.empty((len(self), 0))
        matrix = self._numbers([self._position[name] for name in names])
        if sp.issparse(matrix):
            return sp.csc_array(matrix, dtype=np.float64)
        return np.asfortranarray(matrix, np.float64)

    def is_float32(self) -> list[bool]:
        """For each column."""
        return list(map(self._is_float32, self._dtypes))

    def series(self, name: Hashable) -> nw.Series[Any]:
        return self._series(self._position[name])

    @property
    @abstractmethod
    def library(self) -> str | None: ...

    @abstractmethod
    def _read_dtypes(self) -> list[Any]: ...

    def _columns(self, places: list[int]) -> Any:
        return self._table if self._is_whole(places) else self._table[:, places]

    def _is_whole(self, places: list[int]) -> bool:
        return places == list(range(len(self.names)))

    def _is_plain(self, dtype: Any) -> bool:
        return isinstance(dtype, np.dtype) and dtype.kind in "biuf"

    def _is_float32(self, dtype: Any) -> bool:
        return dtype.type is np.float32

    @abstractmethod
    def _numbers(self, places: list[int]) -> Matrix: ...

    @abstractmethod
    def _series(self, place: int) -> nw.Series[Any]: ...


@final
class _NarwhalsFrame(Frame):
    @property
    def library(self) -> str:
        return self._table.implementation.value

    def _read_dtypes(self) -> list[Any]:
        return self._table.schema.dtypes()

    def _is_plain(self, dtype: Any) -> bool:
        return dtype.is_float() or dtype.is_integer()

    def _is_float32(self, dtype: Any) -> bool:
        return isinstance(dtype, nw.Float32)

    def _numbers(self, places: list[int]) -> Matrix:
        return self._columns(places).to_numpy()

    def _series(self, place: int) -> nw.Series[Any]:
        return self._table.get_column(self._own_names[place])

    @cached_property
    def _own_names(self) -> list[str]:
        return self._table.columns


@final
class _PandasFrame(Frame):
    """It asks pandas directly, since Narwhals would make a series of each column."""

    library = "pandas"

    def _read_dtypes(self) -> list[Any]:
        return self._table.dtypes.tolist()

    def _columns(self, places: list[int]) -> Any:
        return self._table if self._is_whole(places) else self._table.iloc[:, places]

    def _is_plain(self, dtype: Any) -> bool:
        return dtype.kind in "biuf" and (isinstance(dtype, np.dtype) or _is_sparse(dtype))

    def _is_float32(self, dtype: Any) -> bool:
        """Also of a nullable or an Arrow column."""
        return getattr(dtype, "numpy_dtype", dtype).type is np.float32

    def _numbers(self, places: list[int]) -> Matrix:
        table = self._columns(places)
        if all(isinstance(self._dtypes[j], np.dtype) for j in places):
            return table.to_numpy(np.float64)
        rows, values = zip(*(_stored(column.array) for _, column in table.items()), strict=True)
        starts = np.cumsum([0, *map(len, rows)])
        return sp.csc_array((np.concatenate(values), np.concatenate(rows), starts), table.shape)

    def _series(self, place: int) -> nw.Series[Any]:
        return nw.from_native(self._table.iloc[:, place], series_only=True)


@final
class _ArrayFrame(Frame):
    library = None

    def _read_dtypes(self) -> list[Any]:
        return [self._table.dtype] * len(self.names)

    def _numbers(self, places: list[int]) -> Matrix:
        return self._table[:, places]

    def _series(self, place: int) -> nw.Series[Any]:
        raise NotImplementedError("Every column of an array is in its block.")


def as_frame(X: Any) -> Frame | None:
    """None for anything but a data frame."""
    if isinstance(X, np.ndarray) or sp.issparse(X):
        return None
    if nw.dependencies.is_pandas_dataframe(X):
        names = X.columns.tolist()
        if X.columns.nlevels > 1 or X.columns.hasnans:
            names = list(map(_findable, names))
        return _PandasFrame(X, _distinct(names))
    if nw.dependencies.is_pyarrow_table(X):
        _distinct(X.column_names)
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise ValueError("X is a lazy frame. Load it into memory first, with collect().")
    return _NarwhalsFrame(frame, frame.columns) if isinstance(frame, nw.DataFrame) else None


def array_as_frame(X: Any) -> Frame:
    """Its columns are named by position. None and a masked entry are missing values."""
    if not sp.issparse(X):
        X = X.astype(np.float64).filled(np.nan) if np.ma.is_masked(X) else as_array(X, "X")
        if X.dtype == object:
            X = np.where(np.equal(X, None), np.nan, X)  # type: ignore[call-overload]
    matrix = as_matrix(X, "X")
    return _ArrayFrame(matrix, range(matrix.shape[1]))


def _findable(name: Hashable) -> Hashable:
    """NaN equals nothing, so a column of that name, as ``get_dummies`` makes, goes by its text."""
    if isinstance(name, tuple):
        return tuple(map(_findable, name))
    return str(name) if name is not None and nw.dependencies.get_pandas().isna(name) else name


def _distinct(names: list[Hashable]) -> list[Hashable]:
    if len(set(names)) < len(names):
        name, _ = Counter(names).most_common(1)[0]
        raise ValueError(f"X has more than one column named {name!r}. Rename or drop one.")
    return names


def _is_sparse(dtype: Any) -> bool:
    return isinstance(dtype, nw.dependencies.get_pandas().SparseDtype)


def _stored(array: Any) -> tuple[Any, Any]:
    """The rows of a pandas column that may not be zero, and its values there."""
    if _is_sparse(array.dtype) and array.fill_value == 0:
        return array.sp_index.indices, array.sp_values.astype(np.float64)
    values = np.asarray(array, np.float64)
    rows = np.flatnonzero(values)
    return rows, values[rows]
