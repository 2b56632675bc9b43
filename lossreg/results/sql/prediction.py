"""A model's prediction as SQL: ``CASE WHEN every value is valid THEN inverse link of f END``."""

from collections import Counter
from collections.abc import Hashable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from sqlglot import exp

from lossreg.arrays import Table, Vector
from lossreg.data.columns import label
from lossreg.model.cumulative import padded
from lossreg.model.losses import SORTED
from lossreg.results.sql.inputs import Input
from lossreg.results.sql.syntax import (
    Sql,
    Syntax,
    all_of,
    case,
    column_named,
    product,
    text,
    total,
)
from lossreg.results.storage import ONE_VS_REST, Stored


def to_sql(model: Stored, dialect: str, offset: Any) -> str | list[str]:
    writer = _Writer(model, Syntax.read(dialect), offset)
    written = [writer.syntax.written(writer.guarded(each)) for each in writer.predictions()]
    return written if len(written) > 1 else written[0]


class _Writer:
    def __init__(self, model: Stored, syntax: Syntax, offset: Any) -> None:
        self.model = model
        self.syntax = syntax
        self.coef = model.coef.reshape(len(model.coef), -1)  # A column for each output.
        self.intercept = np.atleast_1d(model.intercept)
        self.offsets = _offset_columns(model, offset)
        used = model.columns.behind(np.flatnonzero(self.coef.any(axis=1)))
        self.terms = {name: model.columns.positions(name, "X") for name in used.sources}
        self.inputs = {name: Input.of(name, model.columns, syntax) for name in used.inputs}
        _require_distinct(model.columns.inputs, used.inputs, syntax)

    def guarded(self, prediction: Sql) -> Sql:
        conditions = [each.is_valid() for each in self.inputs.values()]
        conditions += [self.syntax.is_finite(column_named(k)) for k in dict.fromkeys(self.offsets)]
        return case([(all_of(conditions), prediction)]) if conditions else prediction

    def predictions(self) -> list[Sql]:
        link = self.model.response.link
        factor = self.model.response.log_odds_factor or 1.0
        outputs = np.eye(len(self.intercept))
        if self.model.classes is not None and not self.model.response.has_probabilities:
            return [self._label([self._fitted(each) for each in outputs])]
        if self.model.response.thresholds is not None:
            return self._level_probabilities(self.model.response.thresholds)
        if link == SORTED:
            return [self._ranked(rank) for rank in range(len(outputs))]
        if link == "softmax":
            return [self._share([self._fitted(row) for row in _less(outputs, k)]) for k in outputs]
        if link == ONE_VS_REST:
            return self._scaled_probabilities([self._fitted(factor * each) for each in outputs])
        if link == "logit" or self.model.classes is not None:
            return [self._share([self._fitted(-factor * each)]) for each in outputs]
        fitted = [self._fitted(each) for each in outputs]
        return [exp.Exp(this=f) for f in fitted] if link == "log" else fitted

    def _fitted(self, mixture: Vector) -> Sql:
        """The sum of the outputs' fitted values, each times its entry of ``mixture``."""
        syntax = self.syntax
        coef = self.coef @ mixture
        parts = [syntax.number(self.intercept @ mixture)]
        parts += [self._term(name, coef[at]) for name, at in self.terms.items() if coef[at].any()]
        for name, weight in zip(self.offsets, mixture, strict=False):
            if weight:
                parts.append(product(syntax.number(weight), syntax.as_number(column_named(name))))
        return total(parts)

    def _term(self, name: Hashable, coef: Vector) -> Sql:
        columns = self.model.columns
        parents = columns.parents(name)
        return self._factors(parents, coef.reshape([columns.width_of(each) for each in parents]))

    def _factors(self, names: Sequence[Hashable], coef: Table) -> Sql:
        """``coef`` has an axis for the encoded columns of each of these factors."""
        if not np.any(coef):
            return self.syntax.number(0.0)
        if not names:
            return self.syntax.number(float(coef))
        return self.inputs[names[0]].times(coef, partial(self._factors, names[1:]))

    def _share(self, log_odds: list[Sql]) -> Sql:
        """A class's probability, from the log odds of each other class against it."""
        one = self.syntax.number(1.0)
        return exp.Div(this=one, expression=total([one, *map(self.syntax.bounded_exp, log_odds)]))

    def _scaled_probabilities(self, log_odds: list[Sql]) -> list[Sql]:
        """Each class's probability against the rest, over their sum. Logs keep it defined."""
        zero, one = self.syntax.number(0.0), self.syntax.number(1.0)
        minus_logs = []
        for z in log_odds:
            remainder = total([one, self.syntax.bounded_exp(exp.Neg(this=exp.Abs(this=z)))])
            minus_z = exp.Neg(this=exp.Paren(this=z))
            minus_logs.append(
                total([self.syntax.greatest([minus_z, zero]), exp.Ln(this=remainder)])
            )
        shares = []
        for k, own in enumerate(minus_logs):
            others = minus_logs[:k] + minus_logs[k + 1 :]
            shares.append(self._share([exp.Sub(this=own, expression=each) for each in others]))
        return shares

    def _level_probabilities(self, thresholds: Vector) -> list[Sql]:
        """Of each ordered level, or of the second of two. Each is a product that cannot cancel."""
        number = self.syntax.number
        probabilities = []
        for lower, upper in pairwise(padded(thresholds).tolist()):
            chance = number(-np.expm1(lower - upper) if lower < upper else 0.0)
            for sign, end in [(1.0, upper), (-1.0, lower)]:
                if np.isfinite(end):
                    against = total([self._fitted(np.array([sign])), number(-sign * end)])
                    chance = product(chance, exp.Paren(this=self._share([against])))
            probabilities.append(chance)
        return probabilities if len(probabilities) > 2 else probabilities[1:]

    def _ranked(self, rank: int) -> Sql:
        """The fitted value that has so many below it. Of equal ones, the first is the lower."""
        outputs = np.eye(len(self.intercept))
        one, zero = self.syntax.number(1.0), self.syntax.number(0.0)
        branches = []
        for k in sorted(range(len(outputs)), key=lambda k: abs(k - rank)):
            below = []
            for j in np.flatnonzero(outputs[k] == 0):
                relation = exp.LTE if j < k else exp.LT
                is_below = relation(
                    this=self._fitted(outputs[j]), expression=self._fitted(outputs[k])
                )
                below.append(case([(is_below, one.copy())], zero.copy()))
            has_rank = exp.EQ(this=total(below), expression=self.syntax.number(rank))
            branches.append((has_rank, self._fitted(outputs[k])))
        return case(branches[:-1], branches[-1][1])

    def _label(self, fitted: list[Sql]) -> Sql:
        assert self.model.classes is not None
        labels = [self._literal(each) for each in self.model.classes]
        if len(fitted) > 1:
            return case(list(zip(fitted, labels, strict=True)), of=self.syntax.greatest(fitted))
        is_second = exp.GT(this=fitted[0], expression=self.syntax.number(0.0))
        return case([(is_second, labels[1])], labels[0])

    def _literal(self, value: Any) -> Sql:
        """A label that is no number or boolean is given as its text."""
        if isinstance(value, bool | np.bool_):
            return exp.Boolean(this=bool(value))
        if isinstance(value, float | np.floating):
            return self.syntax.number(float(value))
        if isinstance(value, int | np.integer) and not isinstance(value, np.timedelta64):
            return exp.Literal.number(int(value))
        return text(str(value))


def _less(outputs: Table, own: Vector) -> Table:
    """Each other output, less this one."""
    return outputs[own == 0] - own


def _offset_columns(model: Stored, offset: Any) -> list[str]:
    """The name of each output's column of offsets. There may be none."""
    response = model.response
    if offset is None and response.has_offset:
        raise ValueError(
            "The model was fitted with an offset, so to_sql needs offset=, the name of the column "
            "that holds it. For a unit of exposure, give that column zeros."
        )
    if offset is None:
        return []
    count = len(response.outputs)
    if count and not response.shares_offset:
        is_list = isinstance(offset, list | tuple) and len(offset) == count
        if not (is_list and all(isinstance(name, str) for name in offset)):
            raise ValueError(f"offset must be a list of {count} column names, not {offset!r}.")
        return list(offset)
    if not isinstance(offset, str):
        raise TypeError(f"offset must be the name of a column, not {offset!r}.")
    return [offset] * max(count, 1)


def _require_distinct(names: Sequence[Hashable], used: Sequence[Hashable], syntax: Syntax) -> None:
    """The table that the SQL reads may have all the columns of X."""

    def key(name: Hashable) -> bytes:
        spelled = label(name).encode(errors="replace")
        return spelled.lower() if syntax.ignores_case else spelled

    counts = Counter(map(key, names))
    for name in used:
        if counts[key(name)] > 1:
            alike = " and ".join(repr(each) for each in names if key(each) == key(name))
            raise ValueError(f"This SQL dialect cannot tell the columns {alike} apart. Rename one.")
