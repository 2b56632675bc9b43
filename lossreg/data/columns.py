"""The columns of X: their names, their encoding, and values given per column."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import EPS, Indices, Mask, Matrix, Vector
from lossreg.data.spelling import warn_of_look_alikes
from lossreg.errors import warn

_FLOAT64_ROUNDING = 64 * EPS  # This covers a long sum, or 15 printed digits.
_FLOAT32_ROUNDING = float(np.finfo(np.float32).eps)  # It has fewer digits to spare.
_MOST_NAMED = 12


@dataclass(frozen=True)
class Levels:
    """A categorical column. Each level after the first has an indicator."""

    declared: tuple[Hashable, ...]
    seen: frozenset[Hashable]
    is_ordered: bool = field(default=True, compare=False)  # If not, they follow the alphabet.


@dataclass(frozen=True)
class Columns:
    """The columns as the user passed them (``sources``) and after encoding (``names``).

    An array's columns are named by their positions.
    """

    sources: Sequence[Hashable]
    levels: Mapping[Hashable, Levels] = field(default_factory=dict)
    frame_library: str | None = None
    is_float32: Mask | None = field(default=None, compare=False)  # For each encoded column.
    # What ``standardize=True`` multiplies each coefficient by, before a penalty is applied.
    penalty_scale: Vector | None = field(default=None, compare=False)

    @cached_property
    def names(self) -> Sequence[Hashable]:
        if not self.levels:
            return self.sources
        return [name for source in self.sources for name in self._encoded(source)]

    @cached_property
    def position(self) -> dict[Hashable, int]:
        """That of each encoded column, by name."""
        return {name: j for j, name in enumerate(self.names)}

    @cached_property
    def widths(self) -> Indices:
        """The number of encoded columns of each source."""
        return np.array([len(self._encoded(source)) for source in self.sources], np.intp)

    @cached_property
    def is_indicator(self) -> Mask:
        """For each encoded column, whether it belongs to a categorical."""
        return np.repeat([source in self.levels for source in self.sources], self.widths)

    def __len__(self) -> int:
        return len(self.names)

    @property
    def base(self) -> "Columns":
        """Those of X, without repeats for several outputs."""
        return self

    @property
    def outputs(self) -> tuple[Hashable, ...]:
        """Their names, if there are several."""
        return ()

    def like(self, count: int) -> "Columns":
        """So many columns without names, for the same outputs."""
        return Columns(range(count))

    def for_each_output(self, matrix: Matrix) -> Matrix:
        """From a map of one output's coefficients to the map of all, one output at a time."""
        return sp.kron(matrix, sp.eye_array(len(self.outputs)), "csr") if self.outputs else matrix

    def with_float32(self, is_float32: Mask) -> "Columns":
        return replace(self, is_float32=is_float32)

    def take(self, index: Indices) -> "Columns":
        """Some of the encoded columns, under the same names."""
        if isinstance(self.names, range):
            return Columns(index.tolist())
        return Columns([self.names[j] for j in index.tolist()])

    def behind(self, index: Indices) -> "Columns":
        """The sources that these encoded columns come from, with all their indicators."""
        numbers = np.unique(np.repeat(np.arange(len(self.sources)), self.widths)[index])
        sources = [self.sources[k] for k in numbers.tolist()]
        levels = {name: self.levels[name] for name in sources if name in self.levels}
        return Columns(sources, levels, self.frame_library)

    def warn_of_levels(self) -> None:
        """Warn of levels that are probably one, and of a first level without rows."""
        for name, each in self.levels.items():
            seen = [level for level in each.declared if level in each.seen]
            warn_of_look_alikes(seen, f"Column {name!r} of X")
            if each.declared[0] not in each.seen:
                warn(
                    f"No row has {each.declared[0]!r}, the first level of column {name!r}. So "
                    "every level with rows has an indicator, and a penalty shrinks them all. To "
                    "make one of them the baseline, remove the unused levels."
                )

    def describe(self, j: int) -> str:
        return f"Column {self.names[j]!r} of X"

    def rounding(self) -> Vector:
        """For each column, the largest relative standard deviation that rounding can explain."""
        if self.is_float32 is None:
            return np.full(len(self), _FLOAT64_ROUNDING)
        return np.where(self.is_float32, _FLOAT32_ROUNDING, _FLOAT64_ROUNDING)

    def positions(self, name: Hashable, what: str) -> list[int]:
        """The encoded columns that a name stands for."""
        if name in self.levels:
            return [self.position[indicator] for indicator in self._encoded(name)]
        if name in self.position:
            return [self.position[name]]
        if self.frame_library is None:
            raise ValueError(
                f"Unknown column {name!r} in {what}: X has no column names, "
                f"only the positions 0 to {len(self) - 1}."
            )
        shown = ", ".join(map(repr, self.names[:_MOST_NAMED]))
        if len(self) > _MOST_NAMED:
            shown += ", ..."
        raise ValueError(f"Unknown column {name!r} in {what}. The columns are {shown}.")

    def source_numbers(self) -> Indices:
        """For each encoded column, a number that it shares only with its fellow indicators."""
        return np.repeat(np.cumsum(self.widths > 0) - 1, self.widths)

    def locate(self, values: Sequence[Any] | Mapping[Hashable, Any], what: str) -> Indices:
        """For each encoded column, which entry of ``values`` applies to it, or -1 for none.

        A categorical's own entry stands for all its indicators, except those named one by one.
        """
        if isinstance(values, Mapping):
            entry = np.full(len(self), -1, dtype=np.intp)
            for k, name in sorted(enumerate(values), key=lambda item: item[1] not in self.levels):
                entry[self.positions(name, what)] = k
            return entry
        if len(values) == len(self):
            return np.arange(len(self))
        if len(values) == len(self.sources):
            return self.locate(dict.fromkeys(self.sources), what)
        encoded = f" ({len(self)} with its categoricals as indicators)" if self.levels else ""
        raise ValueError(
            f"{what} has length {len(values)}, but X has {len(self.sources)} columns{encoded}."
        )

    def numbers(self, values: Any, default: float, what: str) -> Vector:
        """One number per encoded column, from None, a number, a sequence or a mapping by name."""
        if values is None or isinstance(values, float):
            return np.full(len(self), default if values is None else values)
        entries = values.values() if isinstance(values, Mapping) else values
        return np.array([*entries, default], dtype=np.float64)[self.locate(values, what)]

    def _encoded(self, source: Hashable) -> list[Hashable]:
        if source not in self.levels:
            return [source]
        return [f"{source}[{level}]" for level in self.levels[source].declared[1:]]
