"""The matrix D of a penalty of ``D @ coef``: given entry by entry, or as differences."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, final

import narwhals as nw
import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Matrix
from lossreg.data.columns import Columns
from lossreg.data.numbers import as_array, as_matrix, reject_non_finite
from lossreg.terms.frozen import Value, code, named_entries, plain

_MOST_SHOWN = 100  # A matrix with more entries is shown by its shape.


class ColumnMap(Value, ABC):
    @abstractmethod
    def matrix(self, columns: Columns) -> Matrix:
        """Sparse, with one column for each coefficient."""

    @abstractmethod
    def named_columns(self) -> Sequence[Hashable]:
        """Columns that it could apply to, for a plot without data."""


@final
@dataclass(frozen=True, eq=False, repr=False)
class Differences(ColumnMap):
    """The differences of neighbouring coefficients, for ``penalty.of``.

    ``order=2`` takes differences of differences. ``over`` lists the columns in their order, or
    names a categorical, whose first level counts as 0. By default it is every column.

    >>> from lossreg import L1, Squared
    >>> fused = Squared() + 2 * L1().of(Differences())
    >>> fused.fit([[1, 0, 0], [0, 1, 0], [0, 0, 1]], [1, 2, 6], fit_intercept=False).coef
    array([2., 2., 5.])
    """

    order: int = 1
    over: Any = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if not (isinstance(self.order, Integral) and self.order >= 1):
            raise ValueError(f"Differences' order must be a positive integer, not {self.order!r}.")
        self._set(order=int(self.order))
        if isinstance(self.over, set | frozenset):
            raise TypeError("over must list the columns in order, which a set does not have.")
        if isinstance(self.over, Iterable) and not isinstance(self.over, str):
            self._set(over=tuple(map(plain, self.over)))

    def matrix(self, columns: Columns) -> Matrix:
        places, p = self._places(columns), len(columns)
        if len(places) <= self.order and self.over is not None:
            raise ValueError(
                f"{self!r} needs more than {self.order} columns or levels, but has {len(places)}."
            )
        chosen = sp.eye_array(p + 1, p, format="csr")[places]
        count, offsets = max(len(places) - self.order, 0), range(self.order + 1)
        steps = [(-1.0) ** (self.order - k) * math.comb(self.order, k) for k in offsets]
        return sum(step * chosen[k : k + count] for k, step in enumerate(steps))

    def named_columns(self) -> Sequence[Hashable]:
        return self.over if isinstance(self.over, tuple) else range(self.order + 1)

    def _places(self, columns: Columns) -> list[int]:
        """The position of each coefficient in the chain. A first level has one past the last."""
        if self.over is None:
            return list(range(len(columns)))
        names = self.over if isinstance(self.over, tuple) else (self.over,)
        places = [j for name in names for j in columns.positions(name, "Differences' over")]
        if len(set(places)) < len(places):
            raise ValueError(f"{self!r} lists a column twice.")
        return [len(columns)] * (len(names) == 1 and names[0] in columns.levels) + places


@final
class GivenMatrix(ColumnMap):
    """A copy of a user's matrix. One with names is matched by name, with zeros for the others."""

    def __init__(self, given: Any, what: str) -> None:
        frame = nw.from_native(given, pass_through=True)
        entries: Any = frame.to_dict(as_series=False) if isinstance(frame, nw.DataFrame) else None
        entries = entries or named_entries(given)
        given = given if entries is None else as_array(list(entries.values()), what).T
        if not sp.issparse(given):
            given = np.atleast_2d(as_array(given, what))
        self._entries = sp.csr_array(as_matrix(given, what).astype(np.float64), copy=True)
        self._entries.sum_duplicates()
        self._entries.eliminate_zeros()
        reject_non_finite(self._entries, lambda j: f"Column {j} of {what}")
        self._names = None if entries is None else tuple(map(plain, entries))
        self._what = what

    def __len__(self) -> int:
        return self._entries.shape[0]

    def matrix(self, columns: Columns) -> Matrix:
        width = self._entries.shape[1]
        if self._names is None and width != len(columns):
            raise ValueError(f"{self._what} has {width} columns, but X has {len(columns)}.")
        entry = columns.locate(
            dict.fromkeys(self._names) if self._names else range(width), self._what
        )
        return self._entries @ sp.eye_array(width, width + 1, format="csc")[:, entry]

    def named_columns(self) -> Sequence[Hashable]:
        return self._names or range(self._entries.shape[1])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, GivenMatrix):
            return NotImplemented
        ours, theirs = self._entries, other._entries
        return (self._names, ours.shape) == (other._names, theirs.shape) and not (
            ours != theirs
        ).nnz

    __hash__ = Value.__hash__

    def __repr__(self) -> str:
        rows, width = self._entries.shape
        if rows * width > _MOST_SHOWN:
            return f"<{rows} x {width} matrix>"
        table = self._entries.toarray()
        if self._names is None:
            return code(tuple(map(tuple, table.tolist())))
        pairs = zip(self._names, map(tuple, table.T.tolist()), strict=True)
        return "{" + ", ".join(f"{name!r}: {code(column)}" for name, column in pairs) + "}"


def read_map(D: Any) -> ColumnMap:
    return D if isinstance(D, ColumnMap) else GivenMatrix(D, "D")
