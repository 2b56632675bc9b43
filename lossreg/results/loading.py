"""Reading a saved model, of any format that has ever been written.

Each entry is checked by itself and then against the others, before anything of its size is built.
"""

import json
import math
import reprlib
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from lossreg.arrays import Table, Vector
from lossreg.data.columns import Columns, Levels
from lossreg.data.expansion import BandEdges, Basis, Expansion, Fill, SplineBasis
from lossreg.data.strata import Strata
from lossreg.model.hazards import Baseline
from lossreg.model.losses import SORTED
from lossreg.results.json_values import array_from_json, from_json
from lossreg.results.storage import (
    KIND,
    LINK_FORMATS,
    ONE_VS_REST,
    Origin,
    Response,
    Stored,
)
from lossreg.text import printable

Value = TypeVar("Value")

FORMAT = 3
_SINCE_FORMAT_2: dict[str, Any] = {"offset": False, "outputs": [], "baseline": None}
# These are written only where needed.
_SINCE_FORMAT_3: dict[str, Any] = {"expansion": None, "strata": None, "thresholds": None}
_STATUSES = None, "optimal", "inaccurate", "time_limit", "local", "unverified"
_LINKS_OF_CLASSES = "softmax", ONE_VS_REST  # With these, each class is an output.
_FAULTS = LookupError, TypeError, ValueError, ArithmeticError, AttributeError, RecursionError
_LONGEST_CAUSE = 300


def read_model(file: Any) -> Stored:
    is_open = hasattr(file, "read")
    name = "The file" if is_open else str(file)
    text = file.read() if is_open else Path(file).read_bytes()
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{name} is not a saved lossreg model, or it is truncated: it is not whole JSON."
        ) from error
    if not (isinstance(document, dict) and document.get("kind") == KIND):
        raise ValueError(f"{name} is JSON, but not a saved lossreg model.")
    version = document.get("format")
    if type(version) is int and version > FORMAT:
        raise ValueError(
            f"{name} has format {version}, which is newer than this lossreg's format {FORMAT}. "
            "Upgrade lossreg."
        )
    try:
        return _from_document(document)
    except ValueError as error:
        cause = printable(str(error), _LONGEST_CAUSE)
        raise ValueError(f"{name} is a damaged lossreg model: {cause}.") from error


def _from_document(document: dict[str, Any]) -> Stored:
    version = _entry(document, "format", partial(_one_of, range(1, FORMAT + 1)))
    if version == 1:
        _require(
            document.keys().isdisjoint(_SINCE_FORMAT_2), "it has entries that its format lacks"
        )
        document = document | _SINCE_FORMAT_2
    if version < 3:
        _require(
            document.keys().isdisjoint(_SINCE_FORMAT_3), "it has entries that its format lacks"
        )
    document = _SINCE_FORMAT_3 | document
    links = [link for link, first in LINK_FORMATS.items() if first <= version]
    strata, counts = _entry(document, "strata", partial(_strata, document.get("columns")))
    response = Response(
        _entry(document, "link", partial(_one_of, links)),
        _entry(document, "log_odds_factor", _factor),
        _entry(document, "offset", partial(_one_of, (False, True))),
        _entry(document, "outputs", _distinct),
        _entry(document, "baseline", partial(_baseline, strata, counts)),
        _entry(document, "thresholds", _thresholds),
    )
    count = len(response.outputs)
    coef = _entry(document, "coef", partial(_coefficients, count))
    intercept = _entry(document, "intercept", partial(_by_output, count))
    library = _entry(document, "frame_library", _library)
    expansion = _entry(document, "expansion", _expansion)
    left_out = () if strata is None else strata.columns
    columns = _entry(
        document, "columns", partial(_columns, library, expansion, left_out, len(coef))
    )
    classes = _entry(document, "classes", _classes)
    _require_consistent(response, classes)
    fits = count if response.link == ONE_VS_REST else None
    origin = Origin(
        _entry(document, "objective", partial(_of_type, str)),
        _entry(document, "lam", partial(_by_fit, fits, _size)),
        _entry(document, "status", partial(_by_fit, fits, partial(_one_of, _STATUSES))),
        _entry(document, "gap", partial(_by_fit, fits, _size)),
    )
    return Stored(coef, intercept, classes, columns, origin, response)


def _entry(document: dict[str, Any], key: str, read: Callable[[Any], Value]) -> Value:
    _require(key in document, f"it lacks the entry {key!r}")
    try:
        return read(document[key])
    except _FAULTS as error:
        cause = f"the entry {error} is missing" if isinstance(error, KeyError) else error
        raise ValueError(f"in its entry {key!r}, {cause}") from error


def _require_consistent(response: Response, classes: NDArray[Any] | None) -> None:
    link, factor, _, outputs, baseline, thresholds = response
    _require(len(outputs) != 1, "it lists a single output")
    _require(link != SORTED or outputs, f"its link is {link!r}, but it has one output")
    if thresholds is not None:
        has_levels = classes is not None and len(classes) == len(thresholds) + 1
        _require(has_levels and not outputs, "its thresholds do not lie between its classes")
        _require(link == "identity" and factor == 1, "it has thresholds, but f is no log odds")
    elif link in _LINKS_OF_CLASSES:
        _require(classes is not None, f"its link is {link!r}, but it has no classes")
        assert classes is not None
        _require(tuple(classes.tolist()) == outputs, "its classes are not its outputs")
    elif classes is not None:
        _require(len(classes) == 2 and not outputs, "it does not have two classes and one output")
        _require(link == "identity", f"it has classes, but its link is {link!r}")
    elif outputs:
        _require(
            link in ("identity", SORTED), f"it has several responses, but its link is {link!r}"
        )
    if factor is not None:
        _require(classes is not None, "it has a log_odds_factor, but no classes")
        _require(link != "softmax", "it has a log_odds_factor, but its link is 'softmax'")
    if baseline is not None:
        _require(link == "log", f"it has a baseline hazard, but its link is {link!r}")


def _columns(
    library: str | None,
    expansion: Expansion,
    left_out: tuple[Hashable, ...],
    count: int,
    entries: Any,
) -> Columns:
    """``count`` is the number of coefficients."""
    names: Sequence[Hashable]
    levels = {}
    if library is None:
        width = _of_type(int, entries)
        _require(0 < width <= count, f"{reprlib.repr(width)} columns have {count} coefficients")
        names = range(width)
        if left_out:
            names = tuple(j for j in range(width + len(left_out)) if j not in left_out)
    else:
        names = _distinct([_of_type(dict, entry)["name"] for entry in _of_type(list, entries)])
        for name, entry in zip(names, entries, strict=True):
            if entry.keys() & {"levels", "seen"}:
                levels[name] = _levels(entry)
    _require(not any(name in names for name in left_out), "a column is also among the strata")
    if expansion:
        _require_expandable(expansion, set(names), levels)
        names = *names, *expansion.products
    columns = Columns(names, levels, library, expansion, left_out)
    width = sum(map(columns.width_of, names)) if columns.groups else len(names)
    _require(width == count, f"{reprlib.repr(width)} columns have {count} coefficients")
    _require(len(set(columns.names)) == count, "two columns or indicators have one name")
    return columns


def _require_expandable(
    expansion: Expansion, names: set[Hashable], levels: dict[Hashable, Levels]
) -> None:
    parents = {name for each in expansion.products.values() for name in each}
    _require(names >= {*expansion.fills, *parents}, "the expansion names an unknown column")
    _require(names.isdisjoint(expansion.products), "an interaction has the name of a column")
    numeric = names - levels.keys()
    _require(numeric >= expansion.bases.keys(), "a spline or bands lack their numeric column")
    _require(numeric == expansion.ranges.keys(), "the ranges are not those of the numeric columns")
    for name, fill in expansion.fills.items():
        _require((fill.value is None) == (name in levels), "a fill does not suit its column")


def _expansion(entry: Any) -> Expansion:
    if entry is None:
        return Expansion()
    splines = _by_key(entry["splines"], "column", _spline)
    bands = _by_key(entry["bands"], "column", _bands)
    _require(splines.keys().isdisjoint(bands), "a column has both a spline and bands")
    return Expansion(
        splines | bands,
        _by_key(entry["fills"], "column", _fill),
        _by_key(entry["interactions"], "name", _parents),
        _by_key(entry["ranges"], "column", _range),
    )


def _by_key(entries: Any, key: str, read: Callable[[Any], Value]) -> dict[Hashable, Value]:
    keys = _distinct([_of_type(dict, entry)[key] for entry in _of_type(list, entries)])
    return dict(zip(keys, map(read, entries), strict=True))


def _spline(entry: dict[str, Any]) -> Basis:
    return SplineBasis(tuple(_numbers(entry["knots"]).tolist()), _of_type(int, entry["degree"]))


def _bands(entry: dict[str, Any]) -> Basis:
    return BandEdges(tuple(_numbers(entry["edges"]).tolist()))


def _fill(entry: dict[str, Any]) -> Fill:
    value = None if entry["value"] is None else _number(entry["value"])
    return Fill(value, _of_type(bool, entry["indicator"]))


def _parents(entry: dict[str, Any]) -> tuple[Hashable, ...]:
    _of_type(str, entry["name"])
    parents = _distinct(entry["columns"])
    _require(len(parents) >= 2, "an interaction has fewer than two columns")
    return parents


def _range(entry: dict[str, Any]) -> tuple[float, float]:
    low, high = _number(entry["low"]), _number(entry["high"])
    _require(low <= high, "a range ends before it starts")
    return low, high


def _levels(entry: dict[str, Any]) -> Levels:
    declared = _distinct(entry["levels"])
    is_seen = [_of_type(bool, each) for each in _of_type(list, entry["seen"])]
    _require(len(is_seen) == len(declared), "levels and seen differ in length")
    _require(any(is_seen), "a column has no seen level")
    seen = frozenset(level for level, has_rows in zip(declared, is_seen, strict=True) if has_rows)
    return Levels(declared, seen)


def _library(entry: Any) -> str | None:
    known = [each.value for each in nw.Implementation if each is not nw.Implementation.UNKNOWN]
    return _one_of([None, *known], entry)


def _classes(entry: Any) -> NDArray[Any] | None:
    if entry is None:
        return None
    classes = array_from_json(_of_type(dict, entry))
    labels = _distinct(entry["values"])
    _require(len(labels) >= 2 and None not in labels, "there are fewer than two labels")
    return classes


def _baseline(strata: Strata | None, counts: tuple[int, ...], entry: Any) -> Baseline | None:
    if entry is None:
        _require(strata is None, "there is none for the strata")
        return None
    times, log_hazards = (_numbers(_of_type(dict, entry)[k]) for k in ("times", "log_hazards"))
    _require(len(times) == len(log_hazards) > 0, "times and log_hazards do not pair up")
    _require(strata is None or sum(counts) == len(times), "the strata count other times")
    baseline = Baseline(times, log_hazards, strata, counts)
    for steps, logs in baseline.curves():
        is_rising = np.all(steps[1:] > steps[:-1]) and np.all(logs[1:] >= logs[:-1])
        _require(is_rising, "the hazard does not rise with time")
    return baseline


def _strata(columns: Any, entry: Any) -> tuple[Strata | None, tuple[int, ...]]:
    """They come with the number of each one's times. ``columns`` is the entry of that name."""
    if entry is None:
        return None, ()
    names = _distinct(_of_type(dict, entry)["columns"])
    rows = _of_type(list, entry["labels"])
    labels = tuple(tuple(map(from_json, _of_type(list, row))) for row in rows)
    counts = tuple(_of_type(int, count) for count in _of_type(list, entry["counts"]))
    _require(names and {len(label) for label in labels} == {len(names)}, "a label lacks a column")
    _require(len(set(labels)) == len(labels) == len(counts), "labels and counts do not pair up")
    _require(min(counts) >= 0, "a count is negative")
    width = columns + len(names) if type(columns) is int else None
    if width is not None:
        _require(all(0 <= _of_type(int, j) < width for j in names), "a position is out of range")
    return Strata(names, labels, width), counts


def _thresholds(entry: Any) -> Vector | None:
    """A level that had no weight makes one infinite, or two equal."""
    if entry is None:
        return None
    given = [from_json(each) for each in _of_type(list, entry)]
    values = np.array([each if each in (-np.inf, np.inf) else _number(each) for each in given])
    _require(np.isfinite(values).any() and np.all(values[1:] >= values[:-1]), "they do not rise")
    return values


def _coefficients(outputs: int, entry: Any) -> Table:
    _require(_of_type(list, entry), "there are no coefficients")
    return np.array([_by_output(outputs, row) for row in entry])


def _by_output(outputs: int, entry: Any) -> Any:
    """A number, or with several outputs one for each."""
    if not outputs:
        return _number(entry)
    values = _numbers(entry)
    _require(len(values) == outputs, f"{outputs} outputs have {len(values)} numbers")
    return values


def _by_fit(fits: int | None, read: Callable[[Any], Any], entry: Any) -> Any:
    """A fact of the fit, or of each of so many fits."""
    if fits is None:
        return read(entry)
    _require(len(_of_type(list, entry)) == fits, f"{fits} classes have {len(entry)} values")
    return tuple(map(read, entry))


def _factor(entry: Any) -> float | None:
    _require(entry is None or _number(entry) > 0, f"{reprlib.repr(entry)} is not positive")
    return entry


def _size(entry: Any) -> float | None:
    """It may be infinite or NaN, which is written as an object."""
    value = from_json(entry)
    is_size = value is None or (type(value) in (int, float) and not value < 0)
    _require(is_size, f"{reprlib.repr(value)} is no number of at least 0")
    return value


def _numbers(entry: Any) -> Vector:
    return np.array([_number(each) for each in _of_type(list, entry)])


def _number(entry: Any) -> float:
    if type(entry) not in (int, float) or not math.isfinite(entry):
        raise ValueError(f"{reprlib.repr(entry)} is no number")
    return float(entry)


def _distinct(entry: Any) -> tuple[Hashable, ...]:
    values = tuple(map(from_json, _of_type(list, entry)))
    _require(len(set(values)) == len(values), "a name, level or label is repeated")
    return values


def _one_of(choices: Any, entry: Any) -> Any:
    """Unlike Python, it tells 1 from true."""
    is_known = any(type(entry) is type(choice) and entry == choice for choice in choices)
    _require(is_known, f"{reprlib.repr(entry)} is unknown")
    return entry


def _of_type(kind: type[Value], entry: Any) -> Value:
    if type(entry) is not kind:
        raise ValueError(f"{reprlib.repr(entry)} is no {kind.__name__}")
    return entry


def _require(holds: Any, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)
