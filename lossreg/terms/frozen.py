"""Terms' arguments as immutable values that compare, hash, pickle and print as code."""

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import MISSING, fields, is_dataclass
from functools import lru_cache
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from lossreg.data.numbers import as_column, as_reals, is_number


class ByName(Mapping[Hashable, Any]):
    """A mapping that cannot change."""

    def __init__(self, entries: Mapping[Hashable, Any]) -> None:
        self._entries = {plain(name): value for name, value in entries.items()}

    def __getitem__(self, name: Hashable) -> Any:
        return self._entries[name]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return "{" + ", ".join(f"{name!r}: {code(value)}" for name, value in self.items()) + "}"


def plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def named_entries(values: Any) -> Mapping[Hashable, Any] | None:
    """The entries of a mapping, or of a pandas Series with labels of its own."""
    if nw.dependencies.is_pandas_series(values) and list(values.index) != list(range(len(values))):
        if not values.index.is_unique:
            raise ValueError(f"A label occurs twice in {list(values.index)}.")
        return dict(values.items())
    return values if isinstance(values, Mapping) else None


def freeze_numbers(values: Any, what: str, missing: float | None = None) -> Any:
    """None, a float, a tuple of floats or a ``ByName`` of floats. ``missing`` replaces None."""
    if values is None:
        return None
    entries = named_entries(values)
    if entries is not None:
        numbers = freeze_numbers(list(entries.values()), what, missing)
        return ByName(dict(zip(entries, numbers, strict=True)))
    if is_number(values):
        return freeze_numbers([float(values)], what)[0]
    if missing is not None and isinstance(values, list | tuple):
        values = [missing if value is None else value for value in values]
    array = as_reals(as_column(values, what), what).astype(np.float64)
    if np.isnan(array).any():
        raise ValueError(f"{what} has a missing value (NaN).")
    return tuple(array.tolist())


def entries_of(frozen: Any) -> Iterator[tuple[Hashable, float]]:
    """Each number in the result of ``freeze_numbers``, with its name or position."""
    if isinstance(frozen, float):
        return iter([(None, frozen)])
    return iter(frozen.items()) if isinstance(frozen, Mapping) else enumerate(frozen or ())


def code(value: Any) -> str:
    """Python source for an argument."""
    if isinstance(value, tuple) and set(map(type, value)) == {float}:
        written = {number: code(number) for number in set(value)}  # A long row repeats a few.
        return "[" + ", ".join(map(written.__getitem__, value)) + "]"
    if isinstance(value, tuple):
        return "[" + ", ".join(map(code, value)) + "]"
    if isinstance(value, float) and math.isinf(value):
        return f"float('{value}')"
    return repr(value).removesuffix(".0") if isinstance(value, float) else repr(value)


class Value:
    """Equality, hashing and ``repr`` from an object's public attributes."""

    def __init_subclass__(cls) -> None:
        for base in cls.__bases__:
            if vars(base).get("__final__"):
                raise TypeError(
                    f"{base.__name__} cannot be subclassed: solvers would go on using what it "
                    "states about itself. Subclass Loss or Penalty instead."
                )

    def _set(self, **attributes: Any) -> None:
        for name, value in attributes.items():
            object.__setattr__(self, name, value)

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        ours = vars(self)
        theirs = vars(other)
        return ours.keys() == theirs.keys() and all(_same(ours[k], theirs[k]) for k in ours)

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        kind: Any = type(self)
        declared = _declared(kind)
        if declared is None:
            shown = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        else:
            given = ((name, getattr(self, name), is_required) for name, is_required in declared)
            shown = {name: value for name, value, always in given if always or value is not None}
        arguments = ", ".join(f"{name}={code(value)}" for name, value in shown.items())
        return f"{type(self).__name__}({arguments})"


@lru_cache
def _declared(kind: Any) -> list[tuple[str, bool]] | None:
    """A dataclass's fields in the order of its arguments, and whether each is required."""
    if not is_dataclass(kind):
        return None
    ordered = sorted(fields(kind), key=lambda each: each.kw_only is True)
    return [(each.name, each.default is MISSING) for each in ordered]


def _same(a: Any, b: Any) -> bool:
    arrays = hasattr(a, "__array__") or hasattr(b, "__array__")
    return np.array_equal(a, b) if arrays else bool(a == b)


def require_formula(formula: Any, arguments: str) -> None:
    if not callable(formula):
        raise TypeError(
            f"from_formula takes a function, as in lambda {arguments}: ..., not {formula!r}."
        )


def formula_label(base: str, formula: Any, name: str | None) -> str:
    if name is not None:
        return str(name)
    return f"{base}.from_formula({getattr(formula, '__name__', type(formula).__name__)})"
