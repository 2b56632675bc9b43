"""Names, levels and labels as JSON, such that each comes back equal and of its own type.

Text, integers, finite floats, booleans and None are JSON's own. Any other value is an object with
a ``type`` from a fixed list, and a ``value``.
"""

import math
import re
import reprlib
from collections.abc import Callable
from datetime import datetime
from importlib import import_module
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
from numpy.typing import NDArray

_DTYPE = re.compile(r"T|[<>|=]?([biufcOSU]\d{0,9}|[mM]8(\[\w+\])?)")
_DATE = re.compile(r"-?\d")  # pandas would also read "now".
# A dtype of text may pad its labels to so many bytes in all, and to so many times their length.
_PADDED_BYTES = 2**22
_PADDING_FACTOR = 1000


class _Codec(NamedTuple):
    module: str
    written_as: type  # Text, or a list of values.
    write: Callable[[Any], Any]
    read: Callable[[Any, Any], Any]  # From the type and what ``write`` gave.


def _iso(value: Any) -> str:
    return value.isoformat()


def _from_iso(kind: Any, text: str) -> Any:
    return kind.fromisoformat(text)


def _parse(kind: Any, written: Any) -> Any:
    return kind(written)


def _from_date(kind: Any, text: str, *others: Any) -> Any:
    if not _DATE.match(text):
        raise ValueError(f"{reprlib.repr(text)} is no date")
    return kind(text, *others)


def _from_integers(kind: Any, parts: list[Any]) -> Any:
    if not parts or any(type(part) is not int for part in parts):
        raise ValueError(f"{reprlib.repr(parts)} is no duration")
    return kind(*parts)


def _from_ends(kind: Any, parts: list[Any]) -> Any:
    """Without their zone's name, ends on either side of a change of the clocks differ in zone."""
    left, right, closed = parts
    if getattr(left, "tz", None) is not None:
        right = right.tz_convert(left.tz)
    return kind(left, right, closed)


def _parts(*names: str) -> Callable[[Any], list[Any]]:
    return lambda value: [getattr(value, name) for name in names]


_CODECS = {
    "float": _Codec("builtins", str, repr, _parse),
    "bytes": _Codec("builtins", str, bytes.hex, lambda kind, text: kind.fromhex(text)),
    "tuple": _Codec("builtins", list, list, _parse),
    "Decimal": _Codec("decimal", str, str, _parse),
    "date": _Codec("datetime", str, _iso, _from_iso),
    "time": _Codec("datetime", str, _iso, _from_iso),
    "datetime": _Codec("datetime", str, _iso, _from_iso),
    "timedelta": _Codec(
        "datetime", list, _parts("days", "seconds", "microseconds"), _from_integers
    ),
    "Timestamp": _Codec("pandas", str, _iso, _from_date),
    "Timedelta": _Codec("pandas", list, _parts("value"), _from_integers),
    "Interval": _Codec("pandas", list, _parts("left", "right", "closed"), _from_ends),
    "Period": _Codec(
        "pandas",
        list,
        lambda value: [str(value), value.freqstr],
        lambda kind, parts: _from_date(kind, *parts),
    ),
}


def to_json(value: Any) -> Any:
    """Time zones are named only where the value would not come back as it is without them."""
    value = _as_python(value)
    try:
        entry = _written(value, names_zones=False)
        if not isinstance(entry, dict) or _is_same(from_json(entry), value, in_text_too=True):
            return entry
        entry = _written(value, names_zones=True)
        if _is_same(from_json(entry), value, in_text_too=False):
            return entry
    except (ValueError, OverflowError) as error:
        raise _cannot_save(value, "would not be read back") from error
    raise _cannot_save(value, "would be read back as another value")


def from_json(entry: Any) -> Any:
    if isinstance(entry, list) or (isinstance(entry, float) and not math.isfinite(entry)):
        raise ValueError(f"{reprlib.repr(entry)} is not a single value of JSON")
    if not isinstance(entry, dict):
        return entry
    name = entry["type"]
    written: Any = entry["value"]
    codec = _CODECS.get(name)
    if codec is None or type(written) is not codec.written_as:
        raise ValueError(f"{reprlib.repr(entry)} is no value of a known type")
    if isinstance(written, list):
        written = [from_json(part) for part in written]
    kind = getattr(import_module(codec.module), name)
    value = codec.read(kind, written)
    if type(value) is not kind:
        raise ValueError(f"{reprlib.repr(entry)} is no {name}")
    return value.astimezone(_zone(entry["zone"])) if "zone" in entry else value


def names_a_zone(entry: Any) -> bool:
    """Whether any value in this JSON does."""
    if isinstance(entry, dict):
        return "zone" in entry or any(map(names_a_zone, entry.values()))
    return isinstance(entry, list) and any(map(names_a_zone, entry))


def array_to_json(array: NDArray[Any]) -> dict[str, Any]:
    """Dates and durations are written as counts of their dtype's unit."""
    if _is_overly_padded(array.dtype, array.tolist()):
        array = np.array(array.tolist())
    dtype = "T" if array.dtype.kind == "T" else array.dtype.str
    return {"dtype": dtype, "values": [to_json(value) for value in _listed(array)]}


def array_from_json(entry: dict[str, Any]) -> NDArray[Any]:
    name = entry["dtype"]
    if not (isinstance(name, str) and _DTYPE.fullmatch(name)):
        raise ValueError(f"{reprlib.repr(name)} is no dtype of labels")
    if not isinstance(entry["values"], list):
        raise ValueError("its values are not a list")
    dtype = np.dtype(name)
    values = [from_json(value) for value in entry["values"]]
    if _is_overly_padded(dtype, values):
        raise ValueError(f"the dtype {name!r} is far wider than its values")
    array = np.fromiter(values, object)
    with np.errstate(all="ignore"):
        array = (array.astype(np.int64) if dtype.kind in "mM" else array).astype(dtype)
    if _listed(array) != values:
        raise ValueError(f"the dtype {name!r} does not hold the values {reprlib.repr(values)}")
    return array


def _as_python(value: Any) -> Any:
    is_scalar = isinstance(value, np.integer | np.floating | np.bool_ | np.character)
    return value.item() if is_scalar and not isinstance(value, np.timedelta64) else value


def _written(value: Any, names_zones: bool) -> Any:
    value = _as_python(value)
    kind = type(value)
    if value is None or kind in (str, int, bool) or (kind is float and math.isfinite(value)):
        return value
    codec = _CODECS.get(kind.__name__)
    if codec is None or kind.__module__.split(".")[0] != codec.module:
        raise _cannot_save(value, f"has the type {kind.__name__}, which the format does not hold")
    written = codec.write(value)
    if codec.written_as is list:
        written = [_written(part, names_zones) for part in written]
    entry = {"type": kind.__name__, "value": written}
    if names_zones and isinstance(value, datetime):
        zone = getattr(value.tzinfo, "key", None) or getattr(value.tzinfo, "zone", None)
        if zone is not None:
            entry["zone"] = zone
    return entry


def _is_same(found: Any, value: Any, in_text_too: bool) -> bool:
    """Levels are matched by their hash, and indicators are named by their text."""
    if value != value:
        return bool(found != found)
    if found != value or hash(found) != hash(value):
        return False
    return not in_text_too or str(found) == str(value)


def _zone(name: Any) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, OSError) as error:
        raise ValueError(f"the time zone {reprlib.repr(name)} is unknown") from error


def _listed(array: NDArray[Any]) -> list[Any]:
    return (array.astype(np.int64) if array.dtype.kind in "mM" else array).tolist()


def _is_overly_padded(dtype: np.dtype[Any], values: list[Any]) -> bool:
    length = sum(len(str(value)) for value in values)
    return dtype.itemsize * len(values) > _PADDED_BYTES + _PADDING_FACTOR * length


def _cannot_save(value: Any, reason: str) -> TypeError:
    return TypeError(
        f"The model cannot be saved: its name, level or label {value!r} {reason}. Use text or "
        "numbers for it."
    )
