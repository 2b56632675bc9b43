"""A column of X in SQL: which of its values can be predicted, and its part in a term."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any, NamedTuple, final

import numpy as np
from sqlglot import exp

from lossreg.arrays import Table, Vector
from lossreg.data.columns import Columns, label
from lossreg.data.encoding import column_entries
from lossreg.data.expansion import BandEdges, SplineBasis
from lossreg.data.matching import MISSING, Interval, as_interval
from lossreg.data.numbers import is_number
from lossreg.data.spelling import tidy
from lossreg.results.sql.syntax import (
    Sql,
    Syntax,
    all_of,
    any_of,
    as_text,
    case,
    column_named,
    is_null,
    product,
    text,
    total,
)

# From the coefficients of a term's other factors to their SQL. With no others, from one number.
Rest = Callable[[Table], Sql]

_EXACT_INTEGERS = 2**53


@dataclass(frozen=True, eq=False)
class Input(ABC):
    name: Hashable
    columns: Columns
    syntax: Syntax

    @staticmethod
    def of(name: Hashable, columns: Columns, syntax: Syntax) -> "Input":
        kind = _Categorical if name in columns.levels else _Numeric
        return kind(name, columns, syntax)

    @property
    def column(self) -> Sql:
        return column_named(label(self.name))

    @abstractmethod
    def is_valid(self) -> Sql:
        """Whether ``predict`` would take the row's value."""

    @abstractmethod
    def times(self, coef: Table, rest: Rest) -> Sql:
        """For a valid value: the sum over its encoded columns j of each times ``rest(coef[j])``."""

    def _at(self, value: Any, coef: Table) -> Table:
        """The coefficients that are left where it has this number, or this code of a level."""
        return (column_entries(self.columns, self.name, np.array([value])) @ coef)[0]


@final
class _Numeric(Input):
    def is_valid(self) -> Sql:
        is_finite = self.syntax.is_finite(self.column)
        if self.name not in self.columns.expansion.fills:
            return is_finite
        return any_of([is_finite, self.syntax.is_missing_number(self.column)])

    def times(self, coef: Table, rest: Rest) -> Sql:
        expansion = self.columns.expansion
        basis = expansion.bases.get(self.name)
        x = self.syntax.as_number(self.column)
        if isinstance(basis, SplineBasis):
            present = self._spline(basis, x, coef[: basis.width], rest)
        elif isinstance(basis, BandEdges):
            present = self._bands(basis, x, coef[: basis.width], rest)
        else:
            present = product(rest(coef[0]), x)
        if self.name not in expansion.fills:
            return present
        is_missing = self.syntax.is_missing_number(self.column)
        return case([(is_missing, rest(self._at(np.nan, coef)))], present)

    def _bands(self, bands: BandEdges, x: Sql, coef: Table, rest: Rest) -> Sql:
        """Bands with equal coefficients are one branch."""
        effects = [np.zeros_like(coef[0]), *coef]
        branches = [
            (exp.LTE(this=x, expression=self.syntax.number(edge)), rest(effects[k]))
            for k, edge in enumerate(bands.edges)
            if not np.array_equal(effects[k], effects[k + 1])
        ]
        return case(branches, rest(effects[-1]))

    def _spline(self, spline: SplineBasis, x: Sql, coef: Table, rest: Rest) -> Sql:
        curves = [spline.pieces(each) for each in coef.reshape(len(coef), -1).T]
        origins = curves[0][0]
        powers = np.stack([each for _, each in curves], axis=-1)
        powers = powers.reshape(*powers.shape[:2], *coef.shape[1:])
        pieces = [self._polynomial(x, *each, rest) for each in zip(origins, powers, strict=True)]
        is_below = [exp.LT(this=x, expression=self.syntax.number(knot)) for knot in spline.knots]
        return case(list(zip(is_below, pieces[:-1], strict=True)), pieces[-1])

    def _polynomial(self, x: Sql, origin: float, powers: Vector, rest: Rest) -> Sql:
        """By Horner's rule."""
        distance = total([x, self.syntax.number(-origin)])
        degree = max((k for k, power in enumerate(powers) if np.any(power)), default=0)
        value = rest(powers[degree])
        for power in powers[:degree][::-1]:
            value = total([rest(power), product(distance, value)])
        return value


class _Match(NamedTuple):
    """A row has a level where ``key``, which is made from its column, equals ``value``."""

    key: Sql
    value: Sql


@final
class _Categorical(Input):
    def is_valid(self) -> Sql:
        if self._key is None:
            conditions = list(self._conditions.values())
        else:
            values = [match.value for match in self._matches.values()]
            conditions = [exp.In(this=self._key, expressions=values)]
        if self.columns.expansion.has_indicator(self.name):
            conditions.append(self._is_missing())
        return any_of(conditions)

    def times(self, coef: Table, rest: Rest) -> Sql:
        used = [code for code in self._matches if code > 0 and np.any(coef[code - 1])]
        if self._key is None:
            branches = [(self._conditions[code], rest(coef[code - 1])) for code in used]
        else:
            branches = [(self._matches[code].value, rest(coef[code - 1])) for code in used]
        present = case(branches, self.syntax.number(0.0), of=self._key)
        if not self.columns.expansion.has_indicator(self.name):
            return present
        return case([(self._is_missing(), rest(self._at(MISSING, coef)))], present)

    @cached_property
    def _levels(self) -> dict[int, Any]:
        """Those that a fitted row had, by their codes."""
        levels = self.columns.levels[self.name]
        return {code: level for code, level in enumerate(levels.declared) if level in levels.seen}

    @cached_property
    def _matches(self) -> dict[int, _Match]:
        return {code: self._match(level) for code, level in self._levels.items()}

    @cached_property
    def _key(self) -> Sql:
        """The key that all levels share, if they need no other test. Otherwise None."""
        keys = {match.key for match in self._matches.values()}
        has_intervals = any(as_interval(level) for level in self._levels.values())
        return keys.pop() if len(keys) == 1 and not has_intervals else None

    @cached_property
    def _conditions(self) -> dict[int, Sql]:
        """An interval is matched by its text, and by any value that it holds."""
        conditions = {}
        for code, match in self._matches.items():
            conditions[code] = exp.EQ(this=match.key, expression=match.value)
            if interval := as_interval(self._levels[code]):
                conditions[code] = any_of([conditions[code], *self._holds(interval)])
        return conditions

    @cached_property
    def _text(self) -> Sql:
        """Without its padding, unless padding tells some levels apart."""
        levels = self.columns.levels[self.name].declared
        is_tidy = all(level == tidy(level) for level in levels if isinstance(level, str))
        return exp.Trim(this=as_text(self.column)) if is_tidy else as_text(self.column)

    def _match(self, level: Any) -> _Match:
        """A number, or a time, is matched as such. Anything else is matched by its text."""
        syntax = self.syntax
        if isinstance(level, date):
            value = syntax.as_time(text(level.isoformat()), level)
            return _Match(syntax.as_time(self.column, level), value)
        is_long = isinstance(level, int) and abs(level) > _EXACT_INTEGERS
        if is_number(level) and not is_long and math.isfinite(level):
            return _Match(syntax.number_or_null(self.column), syntax.number(float(level)))
        return _Match(self._text, text(str(level)))

    def _holds(self, interval: Interval) -> list[Sql]:
        """The test of whether it holds the value. There is none for an interval of durations."""
        ends = [
            (interval.left, exp.GTE if interval.closed_left else exp.GT),
            (interval.right, exp.LTE if interval.closed_right else exp.LT),
        ]
        if is_number(interval.left):
            x = self.syntax.number_or_null(self.column)
            tests = [
                compare(this=x, expression=self.syntax.number(float(end)))
                for end, compare in ends
                if math.isfinite(end)
            ]
            return [all_of([self.syntax.is_finite(self.column), *tests])]
        if not isinstance(interval.left, date):
            return []
        matches = [(self._match(end), compare) for end, compare in ends]
        return [all_of([compare(this=key, expression=value) for (key, value), compare in matches])]

    def _is_missing(self) -> Sql:
        is_blank = exp.EQ(this=exp.Trim(this=as_text(self.column)), expression=text(""))
        return any_of([is_null(self.column), is_blank])
