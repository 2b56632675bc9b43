"""The matrix D of a penalty of ``D @ coef``: given entry by entry, or as differences."""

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

_MOST_SHOWN = 100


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

    ``order=2`` takes differences of differences. ``over`` lists the columns in their order, and
    by default is every column. Each categorical, ``Bands`` or ``Spline`` among them is a chain of
    its own, whose first member counts as 0. Differences of levels are never standardized.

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
        chains = self._chains(columns)
        shortest = min(map(len, chains), default=0)
        if shortest <= self.order and self.over is not None:
            raise ValueError(
                f"{self!r} needs more than {self.order} columns or levels, but has {shortest}."
            )
        factors = np.ones(len(columns))
        if columns.penalty_scale is not None:
            factors[columns.is_indicator] = 1 / columns.penalty_scale[columns.is_indicator]
        entries = sp.diags_array(factors, shape=(len(columns) + 1, len(columns)), format="csr")
        return sp.vstack([self._differences(entries[chain]) for chain in chains], format="csr")

    def named_columns(self) -> Sequence[Hashable]:
        return self.over if isinstance(self.over, tuple) else range(self.order + 1)

    def _differences(self, rows: Matrix) -> Matrix:
        for _ in range(self.order):
            rows = rows[1:] - rows[:-1]
        return rows

    def _chains(self, columns: Columns) -> list[list[int]]:
        """The positions of the coefficients in each chain. A first level has one past the last.

        The plain numeric columns form one chain, which comes first.
        """
        if self.over is None and not columns.groups:
            return [list(range(len(columns)))]
        if self.over is None:
            names = columns.sources
        else:
            names = self.over if isinstance(self.over, tuple) else (self.over,)
        numeric: list[int] = []
        chains = []
        for name in names:
            if name not in columns.groups:
                numeric += columns.positions(name, "Differences' over")
            elif name in columns.levels or name in columns.expansion.bases:
                chains.append([len(columns), *columns.in_order(name, repr(self))])
            else:
                numeric += columns.in_order(name, repr(self))
        every = numeric + [j for chain in chains for j in chain[1:]]
        if len(set(every)) < len(every):
            raise ValueError(f"{self!r} lists a column twice.")
        return [numeric, *chains] if numeric else chains


@final
class GivenMatrix(ColumnMap):
    """A copy of a user's matrix. One with names is matched by name, with zeros for the others.

    With more entries than ``most_shown``, its ``repr`` gives only its shape.
    """

    def __init__(self, given: Any, what: str, most_shown: int = _MOST_SHOWN) -> None:
        matrix, self._names = _read_matrix(given, what)
        self._entries = sp.csr_array(matrix, copy=True)
        self._entries.sum_duplicates()
        self._entries.eliminate_zeros()
        self._what = what
        self._most_shown = most_shown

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
        if self._names != other._names or ours.shape != theirs.shape:
            return False
        return (ours != theirs).nnz == 0

    __hash__ = Value.__hash__

    def __repr__(self) -> str:
        rows, width = self._entries.shape
        if rows * width > self._most_shown:
            return f"<{rows} x {width} matrix>"
        table = self._entries.toarray()
        if self._names is None:
            return code(tuple(map(tuple, table.tolist())))
        pairs = zip(self._names, map(tuple, table.T.tolist()), strict=True)
        return "{" + ", ".join(f"{name!r}: {code(column)}" for name, column in pairs) + "}"


def _read_matrix(given: Any, what: str) -> tuple[Matrix, tuple[Hashable, ...] | None]:
    """A matrix or a single row, and the names of its columns if it is a frame or a mapping."""
    frame = nw.from_native(given, pass_through=True)
    entries: Any = frame.to_dict(as_series=False) if isinstance(frame, nw.DataFrame) else None
    entries = entries or named_entries(given)
    if entries is not None:
        given = as_array(list(entries.values()), what).T
    if not sp.issparse(given):
        given = np.atleast_2d(as_array(given, what))
    matrix = as_matrix(given, what).astype(np.float64)
    reject_non_finite(matrix, lambda j: f"Column {j} of {what}")
    return matrix, None if entries is None else tuple(map(plain, entries))


def read_map(D: Any) -> ColumnMap:
    return D if isinstance(D, ColumnMap) else GivenMatrix(D, "D")
