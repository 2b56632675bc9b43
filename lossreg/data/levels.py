"""The levels of a categorical or text column, or why its text cannot be read as levels."""

import re
from collections import Counter
from collections.abc import Callable, Hashable
from itertools import pairwise
from typing import Any

import narwhals.stable.v2 as nw

from lossreg.data.columns import Levels
from lossreg.data.spelling import tidy

_FEW_LEVELS = 20  # So few levels are never an identifier's.
_FEW_AMOUNTS = 8  # So few numbers with one unit, such as "2-door" and "4-door", are levels.
_SEPARATORS = ";\t|,"
_PLACEHOLDERS = {"?", "-", "--", ".", "na", "n/a", "#n/a", "nan", "null", "none", "missing"}
_SIGNS = r"[-+\u2212(<>~$\u00a2-\u00a5\u20a0-\u20bf\s]*"
_DIGITS = r"[.,]?\d[\d.,'_\u2019\s]*(e[-+]?\d+)?"
_NUMBER = re.compile(rf"(r\$|usd|eur|gbp|chf)?{_SIGNS}({_DIGITS}|inf)[%)]?{_SIGNS}", re.IGNORECASE)
_AMOUNT = re.compile(rf"{_SIGNS}{_DIGITS}(?P<unit>\D+)", re.IGNORECASE)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"\d{1,2}:\d\d[\d:.,]*\s*([ap]m|z|utc|[-+][\d:]+)?"
_DAY = (
    r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{4}[-/]\d\d?|\d\d?/\d{4}"
    rf"|(\d\d?(st|nd|rd|th)?[-\s])?{_MONTH}[-\s](\d\d?(st|nd|rd|th)?,?\s)?\d{{2,4}}"
)
_DATE = re.compile(rf"({_DAY})([t\s]+{_TIME})?|{_TIME}", re.IGNORECASE)
_IF_LEVELS = "If they are levels, give the column a categorical dtype."


def read_levels(series: nw.Series[Any], name: Hashable) -> Levels | None:
    """None for a column that is neither categorical nor text. It has no missing values."""
    if series.dtype in (nw.Categorical, nw.Enum):
        return _of_categorical(series)
    if series.dtype not in (nw.String, nw.Object):
        return None
    values = series.to_list()
    if not all(isinstance(value, str) for value in values):
        return None
    counts: Counter[str] = Counter()
    for value, count in Counter(values).items():
        counts[tidy(value)] += count
    if reason := _ambiguity(counts, values, name):
        raise ValueError(f"Column {name!r} of X holds text, {reason}")
    return Levels(tuple(sorted(counts)), frozenset(counts), is_ordered=False)


def declared_order(values: Any) -> tuple[Hashable, ...] | None:
    """The levels of an ordered categorical of pandas, Polars or Arrow. Anything else has None."""
    if isinstance(values, nw.Series):
        if isinstance(values.dtype, nw.Enum):
            return tuple(values.dtype.categories)
        if values.dtype != nw.Categorical or values.implementation.is_polars():
            return None
        values = values.to_arrow() if _is_arrow(values) else values.to_native().array
    if getattr(values, "ordered", False):
        return tuple(values.categories)
    if getattr(getattr(values, "type", None), "ordered", False):
        return _arrow_levels(values)
    return None


def _of_categorical(series: nw.Series[Any]) -> Levels:
    seen = frozenset(series.to_list())
    order = declared_order(series)
    if order is not None:
        return Levels(order, seen)
    if series.implementation.is_polars():  # All its Categoricals share one unordered pool.
        return Levels(tuple(sorted(seen)), seen, is_ordered=False)
    if _is_arrow(series):  # Its levels stand in the order of their first rows.
        return Levels(_arrow_levels(series.to_arrow()), seen, is_ordered=False)
    declared = tuple(series.cat.get_categories().to_list())
    return Levels(declared, seen, is_ordered=not _follow_the_alphabet_alone(declared))


def _is_arrow(series: nw.Series[Any]) -> bool:
    return not hasattr(series.to_native(), "cat")


def _arrow_levels(array: Any) -> tuple[Hashable, ...]:
    """Each chunk of an Arrow column has its own dictionary."""
    chunks = getattr(array, "chunks", [array])
    return tuple(dict.fromkeys(x for chunk in chunks for x in chunk.dictionary.to_pylist()))


def _follow_the_alphabet_alone(levels: tuple[Any, ...]) -> bool:
    """Whether they are sorted text, as ``astype("category")`` leaves it.

    For single letters, and for text whose numbers rise, the alphabet is the order that is meant.
    """
    if not all(isinstance(level, str) for level in levels) or list(levels) != sorted(levels):
        return False
    numbers = [list(map(float, re.findall(r"\d+\.?\d*", level))) for level in levels]
    numbers_rise = all(numbers) and all(a < b for a, b in pairwise(numbers))
    return not (numbers_rise or all(len(level) == 1 for level in levels))


def _ambiguity(counts: Counter[str], values: list[str], name: Hashable) -> str | None:
    """Why this text may not be a set of levels, and what to do."""
    for separator in _SEPARATORS:
        if separator in str(name) and all(separator in value for value in values):
            return (
                f"in which {separator!r} seems to separate several columns. Read the file with "
                f"that separator. {_IF_LEVELS}"
            )
    filled = Counter({x: count for x, count in counts.items() if x.lower() not in _PLACEHOLDERS})
    counts = filled or counts
    unit = _common_unit(counts)
    readers: dict[str, Callable[[str], Any]] = {
        "dates or times": _DATE.fullmatch,
        "numbers": lambda value: _NUMBER.fullmatch(value.removesuffix(unit)),
    }
    for kind, reads in readers.items():
        matches = [value for value in counts if reads(value)]
        matching_rows = sum(counts[value] for value in matches)
        if 2 * len(matches) > len(counts) or 2 * matching_rows > counts.total():
            row = next((k for k, value in enumerate(values) if not reads(tidy(value))), 0)
            return (
                f"such as {values[row]!r} in row {row}, but most of its values read as {kind}. "
                "Convert it to a numeric dtype, minding padding, decimal commas, units and stray "
                f"cells. {_IF_LEVELS}"
            )
    if len(counts) > max(_FEW_LEVELS, len(values) / 2):
        return (
            f"with {len(counts):,} different values in {len(values):,} rows, as an identifier "
            f"has. Drop it. {_IF_LEVELS}"
        )
    return None


def _common_unit(counts: Counter[str]) -> str:
    """The text that follows the number in many of the values, or "" if there is none."""
    units = Counter(found["unit"].strip() for found in map(_AMOUNT.fullmatch, counts) if found)
    commonest = max(units, key=units.__getitem__, default="")
    return commonest if units[commonest] > _FEW_AMOUNTS else ""
