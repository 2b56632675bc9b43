"""A data frame's columns: the plain numbers as one block, and the others one by one."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, final

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Table


class Frame:
    """Columns are found by position, since a library may read a name as a pattern or a row."""

    def __init__(self, frame: nw.DataFrame[Any], names: Sequence[Hashable]) -> None:
        self.names = tuple(names)
        self.library: str = frame.implementation.value
        self._frame = frame
        self._position = {name: j for j, name in enumerate(names)}

    def __len__(self) -> int:
        return len(self._frame)

    def require(self, names: Sequence[Hashable]) -> None:
        for name in names:
            if name not in self._position:
                alike = [each for each in self.names if str(each).strip() == str(name).strip()]
                hint = f" It has {alike[0]!r}, which is not the same name." if alike else ""
                raise ValueError(f"X is missing column {name!r}, which the model uses.{hint}")

    def is_float32(self) -> list[bool]:
        return [dtype == nw.Float32 for dtype in self._frame.schema.values()]

    def plain_numbers(self, names: Sequence[Hashable]) -> list[Hashable]:
        """Those of these columns that ``block`` can read."""
        dtypes = list(self._frame.schema.values())
        is_plain = [dtype.is_float() or dtype.is_integer() for dtype in dtypes]
        return [name for name in names if is_plain[self._position[name]]]

    def block(self, names: Sequence[Hashable]) -> Table:
        """A missing value is NaN. The table may share the frame's memory."""
        if not names:
            return np.empty((len(self), 0))
        return np.asfortranarray(self._numbers([self._position[x] for x in names]), np.float64)

    def series(self, name: Hashable) -> nw.Series[Any]:
        return self._frame.get_column(name)  # type: ignore[arg-type]

    def _numbers(self, places: list[int]) -> Table:
        return self._frame[:, places].to_numpy()


@final
class _PandasFrame(Frame):
    """It asks pandas directly, since Narwhals would make a series of each column."""

    def is_float32(self) -> list[bool]:
        return [dtype.kind == "f" and _item_size(dtype) == 4 for dtype in self._dtypes()]

    def plain_numbers(self, names: Sequence[Hashable]) -> list[Hashable]:
        is_plain = [isinstance(each, np.dtype) and each.kind in "biuf" for each in self._dtypes()]
        return [name for name in names if is_plain[self._position[name]]]

    def series(self, name: Hashable) -> nw.Series[Any]:
        column = self._frame.to_native().iloc[:, self._position[name]]
        return nw.from_native(column, series_only=True)

    def _numbers(self, places: list[int]) -> Table:
        return self._frame.to_native().iloc[:, places].to_numpy(np.float64)

    def _dtypes(self) -> list[Any]:
        return self._frame.to_native().dtypes.tolist()


def as_frame(X: Any) -> Frame | None:
    """None for anything but a frame."""
    if isinstance(X, np.ndarray) or sp.issparse(X):
        return None
    if nw.dependencies.is_pandas_dataframe(X):
        names = _distinct(list(map(_findable, X.columns.tolist())))
        return _PandasFrame(nw.from_native(X, eager_only=True), names)
    if nw.dependencies.is_pyarrow_table(X):
        _distinct(X.column_names)
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise ValueError("X is a lazy frame. Load it into memory first, with collect().")
    return Frame(frame, frame.columns) if isinstance(frame, nw.DataFrame) else None


def sparse_storage(series: nw.Series[Any]) -> Any:
    """That of a sparse pandas column, or None for any other."""
    array = series.to_native().array if series.implementation.is_pandas() else None
    return array if hasattr(array, "sp_index") else None


def _findable(name: Hashable) -> Hashable:
    """NaN equals nothing, so a column of that name, as ``get_dummies`` makes, goes by its text."""
    if isinstance(name, tuple):
        return tuple(map(_findable, name))
    if name is None or isinstance(name, str):
        return name
    return str(name) if nw.dependencies.get_pandas().isna(name) else name


def _distinct(names: list[Hashable]) -> list[Hashable]:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"X has more than one column named {name!r}. Rename or drop one.")
    return names


def _item_size(dtype: Any) -> int:
    """A sparse dtype keeps it in its subtype."""
    return getattr(dtype, "subtype", dtype).itemsize
