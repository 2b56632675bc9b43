"""The levels of a categorical or text column, or why its text cannot be read as levels."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

import narwhals.stable.v2 as nw

from lossreg.data.columns import Levels

_FEW_LEVELS = 20  # So few levels are never an identifier's.
_FEW_AMOUNTS = 8  # So few numbers with one unit, such as "2-door" and "4-door", are levels.
_INVISIBLE = dict.fromkeys(map(ord, "\0\u200b\ufeff"))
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


def read_levels(series: nw.Series[Any]) -> Levels | None:
    """None for a column that is neither categorical nor text. It has no missing values."""
    if (dtype := series.dtype) in (nw.Categorical, nw.Enum):
        seen = frozenset(series.to_list())
        return Levels(_declared(series, seen), seen)
    if dtype not in (nw.String, nw.Object):
        return None
    values = series.to_list()
    if not all(isinstance(value, str) for value in values):
        return None
    counts: Counter[str] = Counter()
    for value, count in Counter(values).items():
        counts[tidy(value)] += count
    if reason := _ambiguity(counts, values, series.name):
        raise ValueError(f"Column {series.name!r} of X holds text, {reason}")
    return Levels(tuple(sorted(counts)), frozenset(counts))


def tidy(text: str) -> str:
    """Without padding, with one plain space between words, and with accents in one encoding."""
    return " ".join(unicodedata.normalize("NFC", text).translate(_INVISIBLE).split())


def _declared(series: nw.Series[Any], seen: frozenset[Any]) -> tuple[Hashable, ...]:
    if series.dtype == nw.Categorical and series.implementation.is_polars():
        return tuple(sorted(seen))  # Polars shares one unordered pool among all its Categoricals.
    if series.implementation.is_pandas() and not hasattr(series.to_native(), "cat"):
        array = series.to_arrow()  # Each chunk of an Arrow column has its own dictionary.
        chunks = getattr(array, "chunks", [array])
        return tuple(dict.fromkeys(x for chunk in chunks for x in chunk.dictionary.to_pylist()))
    return tuple(series.cat.get_categories().to_list())


def _ambiguity(counts: Counter[str], values: list[str], name: Hashable) -> str | None:
    """Why this text may not be a set of levels, and what to do."""
    rows = counts.total()
    for separator in _SEPARATORS:
        if separator in str(name) and all(separator in value for value in values):
            return (
                f"in which {separator!r} seems to separate several columns. Read the file with "
                f"that separator. {_IF_LEVELS}"
            )
    counts = Counter(
        {k: count for k, count in counts.items() if k.lower() not in _PLACEHOLDERS} or counts
    )
    units = Counter(found["unit"].strip() for found in map(_AMOUNT.fullmatch, counts) if found)
    unit = next((k for k, count in units.most_common(1) if count > _FEW_AMOUNTS), "")
    readers: dict[str, Callable[[str], Any]] = {
        "numbers": lambda value: _NUMBER.fullmatch(value.removesuffix(unit)),
        "dates or times": _DATE.fullmatch,
    }
    for kind, reads in reversed(readers.items()):
        matches = [value for value in counts if reads(value)]
        if (
            2 * len(matches) > len(counts)
            or 2 * sum(map(counts.__getitem__, matches)) > counts.total()
        ):
            row = next((k for k, value in enumerate(values) if not reads(tidy(value))), 0)
            return (
                f"such as {values[row]!r} in row {row}, but most of its values read as {kind}. "
                "Convert it to a numeric dtype, minding padding, decimal commas, units and stray "
                f"cells. {_IF_LEVELS}"
            )
    if len(counts) > max(_FEW_LEVELS, rows / 2):
        return (
            f"with {len(counts):,} different values in {rows:,} rows, as an identifier has. Drop "
            f"it. {_IF_LEVELS}"
        )
    return None
