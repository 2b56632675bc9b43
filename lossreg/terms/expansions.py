"""The arguments of ``expand``: how columns of X become columns of the model."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any, final

import numpy as np

from lossreg.data import planning
from lossreg.data.numbers import as_vector, is_number
from lossreg.data.planning import BasisMaker, Plan
from lossreg.terms.frozen import Value, plain


class Expander(Value):
    """An expanded column keeps its name for all its coefficients, as a categorical does."""


@final
@dataclass(frozen=True, eq=False, repr=False)
class Spline(Expander):
    """A smooth curve in a numeric column: ``df`` B-splines, after the first, which counts as 0.

    The inner knots are quantiles. ``knots`` gives your own, and then sets ``df``. Beyond the range
    of the fitted rows the curve is a straight line.

    >>> from lossreg import Squared
    >>> curve = Squared().expand(Spline(0, df=2, degree=2))
    >>> curve.fit([[0], [1], [2], [3]], [0, 1, 4, 9]).predict([[1.5], [4]]).round(6)
    array([ 2.25, 15.  ])
    """

    column: Hashable
    df: int = 8
    degree: int = 3
    knots: Any = None

    def __post_init__(self) -> None:
        degree = _at_least(1, self.degree, "Spline's degree")
        self._set(column=read_column(self.column, "Spline"), degree=degree)
        if self.knots is None:
            self._set(df=_at_least(degree, self.df, f"With degree {degree}, Spline's df"))
        else:
            knots = _rising(self.knots, "Spline's knots")
            self._set(knots=knots, df=len(knots) + degree)

    def _basis_maker(self) -> BasisMaker:
        if self.knots is None:
            return partial(planning.spline_on_quantiles, self.df, self.degree)
        return partial(planning.spline_on_knots, self.knots, self.degree)


@final
@dataclass(frozen=True, eq=False, repr=False)
class Bands(Expander):
    """A numeric column as an ordered categorical.

    ``edges`` is a number of quantile bands, or a list of the inner edges. Bands are closed on the
    right, and the outer ones have no end. Tied values can leave fewer quantile bands.

    >>> from lossreg import Squared
    >>> steps = Squared().expand(Bands(0, [18]))
    >>> steps.fit([[5], [18], [30], [50]], [1, 1, 4, 4]).predict([[0], [99]]).round(6)
    array([1., 4.])
    """

    column: Hashable
    edges: Any = 10

    def __post_init__(self) -> None:
        self._set(column=read_column(self.column, "Bands"))
        if is_number(self.edges):
            self._set(edges=_at_least(2, self.edges, "The number of Bands"))
            return
        self._set(edges=_rising(self.edges, "Bands' inner edges"))
        if not self.edges:
            raise ValueError("Bands needs at least one inner edge, but edges is empty.")

    def _basis_maker(self) -> BasisMaker:
        if isinstance(self.edges, int):
            return partial(planning.bands_on_quantiles, self.edges)
        return partial(planning.bands_on_edges, self.edges)


class _OfColumns(Expander):
    columns: tuple[Hashable, ...]

    def __init__(self, *columns: Hashable) -> None:
        self._set(columns=tuple(read_column(each, type(self).__name__) for each in columns))

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"{self!r} cannot be changed. Make a new one.")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.columns))})"


@final
class Interaction(_OfColumns):
    """The products of these columns' encodings, beside their main effects, named ``"age:sex"``.

    With no columns, it is every pair.

    >>> from lossreg import Squared
    >>> X = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> Squared().expand(Interaction()).fit(X, [1, 2, 3, 9]).coef.round(6)
    array([2., 1., 5.])
    """

    def __init__(self, *columns: Hashable) -> None:
        super().__init__(*columns)
        if len(columns) == 1 or len(set(self.columns)) < len(columns):
            raise ValueError(
                f"{self!r} needs two or more different columns, or none for every pair. For a "
                "curve in one column, use Spline."
            )


@final
class Impute(_OfColumns):
    """A missing number becomes the median, with an indicator. A missing level becomes a level.

    With no columns, it applies to all. Only a column with missing values gets the indicator.

    >>> from lossreg import Squared
    >>> fit = Squared().expand(Impute()).fit([[0], [1], [2], [None]], [0, 1, 2, 7])
    >>> fit.selected, fit.coef.round(6)
    ([0, 'x0[missing]'], array([1., 6.]))
    """


def plan_of(expanders: Sequence[Expander]) -> Plan | None:
    """None if there is nothing to expand."""
    if not expanders:
        return None
    bases: dict[Hashable, Spline | Bands] = {}
    imputed = []
    products = []
    for each in expanders:
        if isinstance(each, Spline | Bands):
            if bases.setdefault(each.column, each) != each:
                raise ValueError(
                    f"Column {each.column!r} is expanded twice, by {bases[each.column]!r} and "
                    f"{each!r}. To use both, give X a copy of it under another name."
                )
        elif isinstance(each, Impute):
            imputed.append(each.columns)
        elif isinstance(each, Interaction):
            products.append(each.columns)
        else:
            raise TypeError(
                f"{each!r} is not an expansion. expand takes Spline(...), Bands(...), "
                "Interaction(...) and Impute(...)."
            )
    return Plan(
        bases={name: each._basis_maker() for name, each in bases.items()},
        imputed=[name for columns in imputed for name in columns],
        imputes_all=() in imputed,
        products=[columns for columns in products if columns],
        has_all_pairs=() in products,
    )


def read_column(column: Any, owner: str) -> Hashable:
    if not isinstance(column, Hashable):
        raise TypeError(
            f"{owner} takes a column's name or position, not a {type(column).__name__}."
        )
    return plain(column)


def _at_least(least: int, value: Any, what: str) -> int:
    if not (isinstance(value, Integral) and int(value) >= least):
        raise ValueError(f"{what} must be an integer of at least {least}, not {value!r}.")
    return int(value)


def _rising(values: Any, what: str) -> tuple[float, ...]:
    numbers = as_vector(values, what)
    falls = np.flatnonzero(np.diff(numbers) <= 0)
    if len(falls):
        before, after = numbers[falls[0] : falls[0] + 2]
        raise ValueError(
            f"{what} must be in strictly increasing order, but {after:g} follows {before:g}."
        )
    return tuple(numbers.tolist())
