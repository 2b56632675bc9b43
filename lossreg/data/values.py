"""The values in some columns of a table, as numbers or as the codes of levels."""

from collections.abc import Container, Hashable, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Indices, Vector, dense
from lossreg.data.columns import Levels
from lossreg.data.frames import Frame
from lossreg.data.levels import read_levels
from lossreg.data.matching import MISSING, level_codes
from lossreg.data.numbers import as_reals
from lossreg.data.spelling import is_blank


class Values:
    """The columns ``names`` of a frame. Those that are ``categorical`` are not taken for numbers.

    Attributes:
        block: The columns of plain numbers, which are read at once. It is sparse if any of them is.
        place: That of each such column in the block, by name.
        gaps: For each column that has any, the rows in which its value is missing or blank.
    """

    def __init__(
        self, frame: Frame, names: Sequence[Hashable], categorical: Container[Hashable] = ()
    ) -> None:
        self.n = len(frame)
        if self.n == 0:
            raise ValueError("X has no rows.")
        frame.require(names)
        plain = frame.plain_numbers([name for name in names if name not in categorical])
        self.block = frame.block(plain)
        self.place = dict(zip(plain, range(len(plain)), strict=True))
        self._series = {name: frame.series(name) for name in names if name not in self.place}
        gaps = {name: _gaps_in(series) for name, series in self._series.items()}
        with np.errstate(invalid="ignore", over="ignore"):
            suspects = np.flatnonzero(np.isnan(np.ones(self.n) @ self.block))
        for j in suspects.tolist():
            gaps[plain[j]] = np.flatnonzero(np.isnan(self._of_block(j)))
        self.gaps = {name: gaps[name] for name in names if name in gaps and len(gaps[name])}

    def reject_gaps(self, filled: Container[Hashable]) -> None:
        """Raise if a value is missing in a column other than these."""
        names = [name for name in self.gaps if name not in filled]
        if not names:
            return
        first, *others = names
        row = int(self.gaps[first][0])
        more = f" Values are also missing in {', '.join(map(repr, others))}." if others else ""
        value = self._series[first][row] if first in self._series else None
        if is_blank(value):
            raise ValueError(
                f"Column {first!r} of X has a missing value (a blank cell) in row {row}. That is "
                f"the text {value!r} and not NaN, so dropna() keeps it.{more} Replace such cells "
                "by NaN and drop those rows, or fit with expand(Impute())."
            )
        raise ValueError(
            f"Column {first!r} of X has a missing value (NaN or null) in row {row}.{more} "
            "Drop those rows, or fit with expand(Impute())."
        )

    def reject_empty_columns(self) -> None:
        for name, rows in self.gaps.items():
            if len(rows) == self.n:
                raise ValueError(
                    f"Column {name!r} of X is missing in all rows, so there is nothing to impute "
                    "it from. Drop it."
                )

    def levels(self) -> dict[Hashable, Levels]:
        """Those of each column of text or of categorical dtype."""
        found = {name: read_levels(self._without_gaps(name), name) for name in self._series}
        return {name: levels for name, levels in found.items() if levels is not None}

    def numbers(self, name: Hashable) -> Vector:
        """NaN where one is missing."""
        what = f"Column {name!r} of X"
        if name in self.place:
            numbers = self._of_block(self.place[name])
        elif len(self.gaps.get(name, ())) == self.n:
            numbers = np.full(self.n, np.nan)
        else:
            numbers = _numbers_in(self._without_gaps(name), what)
            numbers[self.gaps.get(name, [])] = np.nan
        if np.isinf(numbers).any():
            raise ValueError(f"{what} has an infinite value in row {np.isinf(numbers).argmax()}.")
        return numbers

    def codes(self, name: Hashable, levels: Levels, unseen: str) -> Indices:
        """The place of each row's level, or ``MISSING``."""
        if len(self.gaps.get(name, ())) == self.n:
            return np.full(self.n, MISSING)
        values = self._without_gaps(name).to_list()
        codes = level_codes(values, levels, f"Column {name!r} of X", unseen)
        codes[self.gaps.get(name, [])] = MISSING
        return codes

    def median(self, name: Hashable) -> float:
        if name in self.place and sp.issparse(self.block):
            j = self.place[name]
            if 2 * (self.block.indptr[j + 1] - self.block.indptr[j]) < self.n:
                return 0.0
        numbers = self.numbers(name)
        return float(np.median(numbers[~np.isnan(numbers)]))

    def ranges(self, names: Sequence[Hashable]) -> dict[Hashable, tuple[float, float]]:
        """The least and the greatest value of each of these numeric columns."""
        if sp.issparse(self.block) and self.place:
            low, high = self.block.nanmin(axis=0).toarray(), self.block.nanmax(axis=0).toarray()
        else:
            low, high = np.nanmin(self.block, axis=0), np.nanmax(self.block, axis=0)
        in_block = list(zip(low.ravel().tolist(), high.ravel().tolist(), strict=True))
        ranges = {}
        for name in names:
            if name in self.place:
                ranges[name] = in_block[self.place[name]]
            else:
                numbers = self.numbers(name)
                ranges[name] = float(np.nanmin(numbers)), float(np.nanmax(numbers))
        return ranges

    def _of_block(self, j: int) -> Vector:
        return dense(self.block[:, j : j + 1])[:, 0]

    def _without_gaps(self, name: Hashable) -> nw.Series[Any]:
        """Its first value stands in for the missing ones, so that rows keep their places."""
        if name not in self.gaps:
            return self._series[name]
        rows = np.arange(self.n)
        rows[self.gaps[name]] = np.delete(rows, self.gaps[name])[0]
        return self._series[name][rows]


def _gaps_in(series: nw.Series[Any]) -> Indices:
    dtype = series.dtype
    if dtype.is_float():  # As an array, it has NaN for a null too.
        return np.flatnonzero(np.isnan(series.to_numpy().astype(np.float64, copy=False)))
    is_missing = np.array(series.is_null().to_numpy(), bool)
    if dtype in (nw.String, nw.Object):
        values = series.to_list()
        if any(map(is_blank, {value for value in values if isinstance(value, str)})):
            is_missing |= np.array(list(map(is_blank, values)))
    return np.flatnonzero(is_missing)


def _numbers_in(series: nw.Series[Any], what: str) -> Vector:
    dtype = series.dtype
    if dtype.is_nested() or dtype.is_temporal() or dtype == nw.Binary:
        raise ValueError(
            f"{what} has dtype {type(dtype).__name__.lower()}, which does not hold real "
            "numbers. Derive numbers from it, or drop it."
        )
    numbers = as_reals(np.asarray(series.to_numpy()), what, " Make it all numbers, or all text.")
    return numbers.astype(np.float64)
