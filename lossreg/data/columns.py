"""The columns of X: their names, their encoding, and values given per column."""

import math
from collections.abc import Container, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import EPS, Indices, Mask, Matrix, Vector
from lossreg.data.expansion import BandEdges, Expansion, SplineBasis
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
    """The terms of the model (``sources``), and their columns after encoding (``names``).

    The terms are the columns of X, and then any interactions. An array's columns are named by their
    positions.
    """

    sources: Sequence[Hashable]
    levels: Mapping[Hashable, Levels] = field(default_factory=dict)
    frame_library: str | None = None
    expansion: Expansion = field(default_factory=Expansion)
    left_out: tuple[Hashable, ...] = ()  # The columns of X that the loss reads, as Cox's strata.
    is_float32: Mask | None = field(default=None, compare=False)  # For each encoded column.
    # What ``standardize=True`` multiplies each coefficient by, before a penalty is applied.
    penalty_scale: Vector | None = field(default=None, compare=False)

    @cached_property
    def inputs(self) -> Sequence[Hashable]:
        """The columns of X that the terms are made from."""
        if not self.expansion.products:
            return self.sources
        return tuple(dict.fromkeys(x for source in self.sources for x in self.parents(source)))

    @cached_property
    def groups(self) -> frozenset[Hashable]:
        """The terms that are anything but one column of X as it is."""
        expansion = self.expansion
        with_indicator = (name for name, fill in expansion.fills.items() if fill.has_indicator)
        return frozenset([*self.levels, *expansion.bases, *expansion.products, *with_indicator])

    @cached_property
    def names(self) -> Sequence[Hashable]:
        if not self.groups:
            return self.sources
        return [name for source in self.sources for name in self.names_of(source)]

    @cached_property
    def position(self) -> dict[Hashable, int]:
        """That of each encoded column, by name."""
        return {name: j for j, name in enumerate(self.names)}

    @cached_property
    def widths(self) -> Indices:
        """The number of encoded columns of each source."""
        if not self.groups:
            return np.ones(len(self.sources), np.intp)
        return np.array(list(map(self.width_of, self.sources)), np.intp)

    @cached_property
    def is_indicator(self) -> Mask:
        """For each encoded column, whether it belongs to a categorical or to bands."""
        if not self.groups:
            return np.zeros(len(self), bool)
        return np.repeat(list(map(self.has_levels, self.sources)), self.widths)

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

    def as_encoded(self) -> "Columns":
        """The encoded columns, as if X had them."""
        return Columns(self.names, frame_library=self.frame_library)

    def take(self, index: Indices) -> "Columns":
        """Some of the encoded columns, under the same names."""
        if isinstance(self.names, range):
            return Columns(index.tolist())
        return Columns([self.names[j] for j in index.tolist()])

    def behind(self, index: Indices) -> "Columns":
        """The terms that these encoded columns belong to, with all their columns."""
        numbers = np.unique(self._owners[index])
        if len(numbers) == len(self.sources):
            return self
        sources = [self.sources[k] for k in numbers.tolist()]
        inputs = (x for source in sources for x in self.parents(source))
        levels = {name: self.levels[name] for name in inputs if name in self.levels}
        return Columns(sources, levels, self.frame_library, self.expansion)

    def fellows(self, index: Indices) -> Indices:
        """The positions here of the encoded columns of ``behind(index)``."""
        return np.flatnonzero(np.isin(self._owners, self._owners[index]))

    def parents(self, source: Hashable) -> tuple[Hashable, ...]:
        """The columns of X that a term is made from."""
        return self.expansion.products.get(source, (source,))

    def has_levels(self, source: Hashable) -> bool:
        return source in self.levels or isinstance(self.expansion.bases.get(source), BandEdges)

    def splines(self) -> list[list[int]]:
        """The positions of each spline's basis functions."""
        bases = self.expansion.bases.items()
        return [self.in_order(name, "X") for name, each in bases if isinstance(each, SplineBasis)]

    def width_of(self, source: Hashable) -> int:
        """The number of a term's encoded columns."""
        expansion = self.expansion
        if source in expansion.products:
            return math.prod(map(self.width_of, self.parents(source)))
        width = 1
        if source in self.levels:
            width = len(self.levels[source].declared) - 1
        elif source in expansion.bases:
            width = expansion.bases[source].width
        return width + 1 if expansion.has_indicator(source) else width

    def entries_per_row(self, source: Hashable) -> int:
        """The most of a term's encoded columns that are stored for one row."""
        expansion = self.expansion
        if source in expansion.products:
            return math.prod(map(self.entries_per_row, self.parents(source)))
        count = expansion.bases[source].entries_per_row if source in expansion.bases else 1
        return count + 1 if expansion.has_indicator(source) else count

    def names_of(self, source: Hashable) -> list[Hashable]:
        """Those of a term's encoded columns."""
        if source not in self.groups:
            return [source]
        expansion = self.expansion
        if source in expansion.products:
            factors = (map(label, self.names_of(parent)) for parent in self.parents(source))
            return [":".join(each) for each in product(*factors)]
        stem = label(source)
        every: list[Hashable] = [source]  # With the first level, which has no column.
        if source in self.levels:
            stem = str(source)
            every = [f"{stem}[{level}]" for level in self.levels[source].declared]
        elif source in expansion.bases:
            every = [f"{stem}[{each}]" for each in expansion.bases[source].labels()]
        if expansion.has_indicator(source):
            every.append(unused(f"{stem}[missing]", every))
        return every[len(every) - self.width_of(source) :]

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
        if name in self.groups:
            return [self.position[each] for each in self.names_of(name)]
        if name in self.position:
            return [self.position[name]]
        if self.frame_library is None:
            raise ValueError(
                f"Unknown column {name!r} in {what}: X has no column names, "
                f"only the positions 0 to {len(self.inputs) - 1}."
            )
        shown = ", ".join(map(repr, self.names[:_MOST_NAMED]))
        if len(self) > _MOST_NAMED:
            shown += ", ..."
        raise ValueError(f"Unknown column {name!r} in {what}. The columns are {shown}.")

    def require_term(self, name: Hashable, what: str) -> None:
        """Raise unless this names a whole term."""
        places = self.positions(name, what)
        if name not in self.sources:
            owner = self.sources[self._owners[places[0]]]
            raise ValueError(f"{what} takes a whole column, and {name!r} is part of {owner!r}.")

    def in_order(self, name: Hashable, what: str) -> list[int]:
        """The positions of a column's levels, bands or basis functions, or of its one number.

        The indicator of its missing values has no place in that order.
        """
        self.require_term(name, what)
        places = self.positions(name, what)
        if name in self.expansion.products and len(places) > 1:
            raise ValueError(
                f"{what} needs an order, which the interaction {name!r} does not have."
            )
        if name in self.levels and not self.levels[name].is_ordered:
            first = ", ".join(map(repr, self.levels[name].declared[:3]))
            raise ValueError(
                f"{what} needs the order of the levels of column {name!r}, and none is declared: "
                f"they would be taken as {first} and so on. Declare it with "
                "pandas.Categorical(values, categories, ordered=True) or polars.Enum(categories)."
            )
        return places[:-1] if self.expansion.has_indicator(name) else places

    def involving(self, name: Hashable) -> list[int]:
        """The encoded columns that depend on a column of X, with those of its interactions."""
        products = [each for each, parents in self.expansion.products.items() if name in parents]
        return [j for term in [name, *products] for j in self.positions(term, "X")]

    def source_numbers(self) -> Indices:
        """For each encoded column, a number that it shares only with its fellow indicators."""
        return np.repeat(np.cumsum(self.widths > 0) - 1, self.widths)

    def locate(self, values: Sequence[Any] | Mapping[Hashable, Any], what: str) -> Indices:
        """For each encoded column, which entry of ``values`` applies to it, or -1 for none.

        A categorical's own entry stands for all its indicators, except those named one by one.
        """
        if isinstance(values, Mapping):
            entry = np.full(len(self), -1, dtype=np.intp)
            for k, name in sorted(enumerate(values), key=lambda item: item[1] not in self.groups):
                entry[self.positions(name, what)] = k
            return entry
        if len(values) == len(self):
            return np.arange(len(self))
        if len(values) == len(self.sources):
            return self.locate(dict.fromkeys(self.sources), what)
        has = f"{len(self.inputs)} columns"
        if self.expansion.products:
            has = f"{len(self.sources)} terms with its interactions"
        if self.groups:
            has += f" ({len(self)} columns once they are encoded)"
        raise ValueError(f"{what} has length {len(values)}, but X has {has}.")

    def numbers(self, values: Any, default: float, what: str) -> Vector:
        """One number per encoded column, from None, a number, a sequence or a mapping by name."""
        if values is None or isinstance(values, float):
            return np.full(len(self), default if values is None else values)
        entries = values.values() if isinstance(values, Mapping) else values
        return np.array([*entries, default], dtype=np.float64)[self.locate(values, what)]

    @cached_property
    def _owners(self) -> Indices:
        """For each encoded column, the position of its term."""
        return np.repeat(np.arange(len(self.sources)), self.widths)


def label(name: Hashable) -> str:
    """A column's name as text. Columns known by position are x0, x1, ..."""
    return f"x{name}" if isinstance(name, int) else str(name)


def unused(name: str, taken: Container[Hashable]) -> str:
    """The name, with enough underscores to differ from the user's own columns."""
    return unused(name + "_", taken) if name in taken else name
