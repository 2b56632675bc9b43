"""Names, levels and labels as JSON, such that each comes back equal and of its own type.

Text, integers, finite floats, booleans and None are JSON's own. Any other value is an object with
a ``type`` from a fixed list, and a ``value``.
"""

import math
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class _Codec(NamedTuple):
    module: str
    write: Callable[[Any], Any]
    read: Callable[[Any, Any], Any]  # From the type and what ``write`` gave.


def _iso(value: Any) -> str:
    return value.isoformat()


def _from_iso(kind: Any, text: str) -> Any:
    return kind.fromisoformat(text)


def _parse(kind: Any, written: Any) -> Any:
    return kind(written)


def _from_parts(kind: Any, parts: list[Any]) -> Any:
    return kind(*map(from_json, parts))


def _parts(*names: str) -> Callable[[Any], list[Any]]:
    return lambda value: [to_json(getattr(value, name)) for name in names]


_CODECS = {
    "float": _Codec("builtins", repr, _parse),
    "bytes": _Codec("builtins", bytes.hex, lambda kind, text: kind.fromhex(text)),
    "tuple": _Codec(
        "builtins", lambda value: list(map(to_json, value)), lambda _, x: tuple(map(from_json, x))
    ),
    "Decimal": _Codec("decimal", str, _parse),
    "date": _Codec("datetime", _iso, _from_iso),
    "time": _Codec("datetime", _iso, _from_iso),
    "datetime": _Codec("datetime", _iso, _from_iso),
    "timedelta": _Codec("datetime", _parts("days", "seconds", "microseconds"), _from_parts),
    "Timestamp": _Codec("pandas", _iso, _parse),
    "Timedelta": _Codec("pandas", _parts("value"), _from_parts),
    "Interval": _Codec("pandas", _parts("left", "right", "closed"), _from_parts),
    "Period": _Codec("pandas", lambda value: [str(value), value.freqstr], _from_parts),
}


def to_json(value: Any) -> Any:
    value = value.item() if isinstance(value, np.number | np.bool_ | np.character) else value
    kind = type(value)
    if value is None or kind in (str, int, bool) or (kind is float and math.isfinite(value)):
        return value
    codec = _CODECS.get(kind.__name__)
    if codec is None or kind.__module__.split(".")[0] != codec.module:
        raise TypeError(
            f"The model cannot be saved: its name, level or label {value!r} has the type "
            f"{kind.__name__}, which the format does not hold. Use text or numbers for it."
        )
    return {"type": kind.__name__, "value": codec.write(value)}


def from_json(entry: Any) -> Any:
    if isinstance(entry, list):
        raise ValueError(f"{entry!r} is not a single value")
    if not isinstance(entry, dict):
        return entry
    codec = _CODECS[entry["type"]]
    return codec.read(getattr(import_module(codec.module), entry["type"]), entry["value"])


def array_to_json(array: NDArray[Any]) -> dict[str, Any]:
    """Dates and durations are written as counts of their dtype's unit."""
    values = array.astype(np.int64) if array.dtype.kind in "mM" else array
    dtype = "T" if array.dtype.kind == "T" else array.dtype.str
    return {"dtype": dtype, "values": list(map(to_json, values.tolist()))}


def array_from_json(entry: dict[str, Any]) -> NDArray[Any]:
    values = np.fromiter(map(from_json, entry["values"]), object)
    dtype = np.dtype(entry["dtype"])
    return (values.astype(np.int64) if dtype.kind in "mM" else values).astype(dtype)
