"""Numbers, sums and tests in SQL, and the few ways in which databases differ in them."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

from sqlglot import Dialect, ErrorLevel, exp
from sqlglot.dialects.sqlite import SQLite

Sql = Any  # An expression of sqlglot.

_LARGEST_EXPONENT = 700.0  # Some databases raise an error where exp overflows or underflows.
_DOUBLE = exp.DataType.build("double")
_TEXT = exp.DataType.build("text")
_NUMERIC = exp.DataType(this=exp.DataType.Type.USERDEFINED, kind="NUMERIC")  # That of SQLite.


@dataclass(frozen=True)
class Syntax:
    dialect: Dialect

    @classmethod
    def read(cls, name: str) -> "Syntax":
        if not isinstance(name, str):
            raise TypeError(f"dialect must be a name, such as 'duckdb' or 'sqlite', not {name!r}.")
        return cls(Dialect.get_or_raise(name))

    @property
    def is_untyped(self) -> bool:
        """SQLite holds any value in any column, casts text to 0, and has no type of dates."""
        return isinstance(self.dialect, SQLite)

    @property
    def ignores_case(self) -> bool:
        """Whether even quoted names do."""
        return self.dialect.normalization_strategy.name.startswith("CASE_INSENSITIVE")

    def written(self, expression: Sql) -> str:
        """A dialect without TRY_CAST gets CAST, which raises an error where that gives NULL."""
        return expression.sql(dialect=self.dialect, unsupported_level=ErrorLevel.IGNORE)

    def number(self, value: float) -> Sql:
        """With an exponent, since it would otherwise be a decimal of limited digits."""
        digits = f"{abs(value):.17g}" if self.is_untyped else repr(abs(float(value)))
        literal = exp.Literal(this=digits if "e" in digits else f"{digits}e0", is_string=False)
        return exp.Neg(this=literal) if value < 0 else literal

    def as_number(self, column: Sql) -> Sql:
        """For a column that is known to hold a number."""
        return exp.Cast(this=column, to=_DOUBLE)

    def number_or_null(self, column: Sql) -> Sql:
        if not self.is_untyped:
            return exp.TryCast(this=column, to=_DOUBLE)
        # Beside a cast, text that spells a number is compared as that number.
        is_number = exp.EQ(this=exp.Cast(this=column, to=_NUMERIC), expression=column)
        return case([(is_number, self.as_number(column))])

    def is_finite(self, column: Sql) -> Sql:
        """It is not true of NULL, NaN or text either."""
        size = exp.Abs(this=self.number_or_null(column))
        return exp.LTE(this=size, expression=self.number(sys.float_info.max))

    def is_missing_number(self, column: Sql) -> Sql:
        """NaN fails both tests, whether it compares as IEEE has it or above all numbers."""
        x = self.as_number(column)
        zero = self.number(0.0)
        has_sign = [exp.LT(this=x, expression=zero), exp.LTE(this=exp.Neg(this=x), expression=zero)]
        return any_of([is_null(column), exp.Not(this=any_of(has_sign))])

    def as_time(self, value: Sql, like: date) -> Sql:
        """A column, or ISO 8601 text, such that it compares with times like this one."""
        if self.is_untyped:
            return exp.Anonymous(this="JULIANDAY", expressions=[value])
        has_zone = isinstance(like, datetime) and like.tzinfo is not None
        return exp.Cast(
            this=value, to=exp.DataType.build("timestamptz" if has_zone else "timestamp")
        )

    def bounded_exp(self, power: Sql) -> Sql:
        """For a term in a sum of at least 1."""
        below = self._extreme(exp.Least, [power, self.number(_LARGEST_EXPONENT)])
        return exp.Exp(this=self.greatest([below, self.number(-_LARGEST_EXPONENT)]))

    def greatest(self, values: Sequence[Sql]) -> Sql:
        return self._extreme(exp.Greatest, values)

    def _extreme(self, function: Any, values: Sequence[Sql]) -> Sql:
        """No value is NULL, so the dialect's own rule for those will do, and needs no code."""
        ignores_nulls = self.dialect.LEAST_GREATEST_IGNORES_NULLS and not self.is_untyped
        return function(this=values[0], expressions=list(values[1:]), ignore_nulls=ignores_nulls)


def column_named(name: str) -> Sql:
    return exp.Column(this=exp.Identifier(this=_without_nul(name), quoted=True))


def text(value: str) -> Sql:
    return exp.Literal.string(_without_nul(value))


def as_text(column: Sql) -> Sql:
    return exp.Cast(this=column, to=_TEXT)


def is_null(column: Sql) -> Sql:
    return exp.Is(this=column, expression=exp.Null())


def case(branches: Sequence[tuple[Sql, Sql]], default: Sql = None, of: Sql = None) -> Sql:
    """Each branch has a condition, or a value that ``of`` may equal, and then its result."""
    if not branches:
        return default
    ifs = [exp.If(this=condition, true=result) for condition, result in branches]
    return exp.Case(this=of, ifs=ifs, default=default)


def total(terms: Sequence[Sql]) -> Sql:
    return _joined(exp.Add, terms)


def product(left: Sql, right: Sql) -> Sql:
    return exp.Mul(this=left, expression=right)


def all_of(conditions: Sequence[Sql]) -> Sql:
    return _joined(exp.And, conditions)


def any_of(conditions: Sequence[Sql]) -> Sql:
    return _joined(exp.Or, conditions)


def _joined(operator: Any, parts: Sequence[Sql]) -> Sql:
    """In parentheses, and in halves, since databases limit the depth of an expression."""
    if len(parts) == 1:
        return parts[0]
    middle = len(parts) // 2
    left, right = _joined(operator, parts[:middle]), _joined(operator, parts[middle:])
    return exp.Paren(this=operator(this=left, expression=right))


def _without_nul(value: str) -> str:
    if "\0" in value:
        raise ValueError(f"SQL cannot hold {value!r}, which has a NUL character. Rename it.")
    return value
