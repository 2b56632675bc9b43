"""Finding the fitted level that a value in a new row stands for.

A reader infers each file's types anew, so a level "2" can come back as the number 2, and the
reverse. And a column that was cut into intervals for fitting can come back uncut.
"""

import re
from collections.abc import Hashable, Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lossreg.arrays import Indices
from lossreg.data.columns import Levels
from lossreg.data.numbers import is_number
from lossreg.data.spelling import folded, tidy
from lossreg.errors import warn

MISSING = -1  # The code of a missing level.
_INTERVAL = re.compile(r"([(\[])([^,]+),([^,]+)([)\]])")


class Interval(NamedTuple):
    left: Any
    right: Any
    closed_left: bool
    closed_right: bool

    def holds(self, value: Any) -> bool:
        is_above = value >= self.left if self.closed_left else value > self.left
        is_below = value <= self.right if self.closed_right else value < self.right
        return bool(is_above and is_below)


def level_codes(values: Sequence[Any], levels: Levels, what: str, unseen: str | None) -> Indices:
    """The place of each value's level. ``unseen`` is None where the user cannot set it."""
    matcher = _Matcher(levels, what, unseen)
    code = {value: matcher.code(value) for value in dict.fromkeys(values)}
    return np.array([code[value] for value in values], np.intp)


class _Matcher:
    def __init__(self, levels: Levels, what: str, unseen: str | None) -> None:
        self.levels = levels
        self.what = what
        self.unseen = unseen
        self.places = {level: k for k, level in enumerate(levels.declared)}

    def code(self, value: Any) -> int:
        found = self._candidates(value)
        if len(found) > 1:
            raise ValueError(
                f"{self.what} has the value {value!r}, which could be the level {found[0]!r} or "
                f"{found[1]!r}. Pass the levels themselves."
            )
        if found and found[0] in self.levels.seen:
            return self.places[found[0]]
        if not found:
            self._require_same_kind(value)
        self._report_unseen(value)
        return 0

    def _candidates(self, value: Any) -> list[Hashable]:
        if value in self.places:
            return [value]
        if not isinstance(value, str):
            return self._holding(value) or self._by_meaning.get(_meaning(value), [])
        if tidy(value) in self.places:
            return [tidy(value)]
        # Text that differs from a level of text is another level, as "01" is not "1".
        spelled = self._by_meaning.get(_meaning(value), [])
        return [level for level in spelled if not isinstance(level, str)]

    def _holding(self, value: Any) -> list[Hashable]:
        with suppress(TypeError):
            return [level for level, interval in self._intervals.items() if interval.holds(value)]
        return []

    def _require_same_kind(self, value: Any) -> None:
        """The first level cannot stand in for a value that is no level at all."""
        declared = self.levels.declared
        is_text = isinstance(value, str)
        if self._intervals and not is_text and as_interval(value) is None:
            raise ValueError(
                f"{self.what} has the value {value!r}, which is in none of the fitted intervals, "
                f"from {declared[0]} to {declared[-1]}."
            )
        if any(isinstance(level, str) == is_text for level in declared):
            return
        if isinstance(_meaning(value), Decimal) and Decimal in map(type, self._by_meaning):
            return
        raise ValueError(
            f"{self.what} has the unseen level {value!r}, of another type than the fitted levels, "
            f"such as {declared[0]!r}."
        )

    def _report_unseen(self, value: Any) -> None:
        message = f"{self.what} has the unseen level {value!r}: no fitted row had it."
        alike = self._by_spelling.get(folded(value)) if isinstance(value, str) else None
        if alike is not None:
            message += f" If it means the level {alike!r}, spell it so."
        if self.unseen is None:
            raise ValueError(message)
        if self.unseen == "error":
            raise ValueError(
                f"{message} With unseen='baseline', it is predicted as the first level."
            )
        if alike is not None:
            warn(f"{message} It is predicted as the first level.")

    @cached_property
    def _intervals(self) -> dict[Hashable, Interval]:
        found = {level: as_interval(level) for level in self.levels.declared}
        return {level: interval for level, interval in found.items() if interval is not None}

    @cached_property
    def _by_meaning(self) -> dict[Hashable, list[Hashable]]:
        levels: dict[Hashable, list[Hashable]] = {}
        for level in self.levels.declared:
            levels.setdefault(_meaning(level), []).append(level)
        return levels

    @cached_property
    def _by_spelling(self) -> dict[str, str]:
        seen = (level for level in self.levels.declared if level in self.levels.seen)
        return {folded(level): level for level in seen if isinstance(level, str)}


def _meaning(value: Any) -> Hashable:
    """The number that a value is or spells. Anything else gives its text, as True gives "true"."""
    text = tidy(str(value)).casefold()
    if isinstance(value, str) or is_number(value):
        with suppress(InvalidOperation):
            if Decimal(text).is_finite():
                return Decimal(text)
    return text


def as_interval(level: Any) -> Interval | None:
    """An interval of pandas, or its text, which is also what Polars' ``cut`` gives."""
    if hasattr(level, "closed_left"):
        return Interval(level.left, level.right, level.closed_left, level.closed_right)
    found = _INTERVAL.fullmatch(level) if isinstance(level, str) else None
    if found is None:
        return None
    opening, left, right, closing = found.groups()
    try:
        return Interval(float(left), float(right), opening == "[", closing == "]")
    except ValueError:
        return None
